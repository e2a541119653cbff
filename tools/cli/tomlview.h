/* Shows settings as a policy file would hold them, each with its source as a comment. */
#pragma once

#include <jansson.h>

#include "lib/buffer.h"

/* `sources` maps the dotted path of each value in `document` to where it came from. */
void tomlview_append(struct buffer *out, json_t *document, const json_t *sources);
