/*
 * Jobs write git's files, and an init that is building still has capabilities permitted. So a child
 * with none runs git_survey(), and sends back what it added to the layout. The init checks that,
 * opens each source itself as the caller, and never looks into a file's text.
 */
#pragma once

#include "executor/launcher/layout.h"

/* Has the effect of git_survey(). Forks only if there is something to parse. */
int git_parser_run(struct layout *layout, struct error *error);
