/* What policy says of itself, as JSON. Each of these puts members into an open object. */
#pragma once

#include "policy/describe.h"

void encode_policy(struct buffer *out, struct description *description);
void encode_explanation(struct buffer *out, struct description *description);
void encode_policy_lists(struct buffer *out, struct description *description);
void encode_policy_files(struct buffer *out, const struct policy *policy);
