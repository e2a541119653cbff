/*
 * Lets a job commit, without letting it plant what git would later run outside the sandbox: hooks,
 * configuration, or a pointer to another repository's.
 */
#pragma once

#include "executor/launcher/layout.h"

/* Shows the workspace's repository, guards it, and brings in the caller's git settings. Only
 * git_parser.c may call it. */
void git_survey(struct layout *layout);
