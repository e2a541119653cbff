/*
 * A sandbox cannot reach the host's directory services or, often, DNS. So that `whoami` and
 * `hostname -f` still work, a name that the files in /etc lack is added to the sandbox's copy.
 */
#pragma once

#include "executor/launcher/layout.h"

void names_survey(struct layout *layout);
