/*
 * Jobs write git's files, and an init that is building still has capabilities permitted. So a child
 * with none runs git_survey(), and sends back what it added to the layout. The init checks that,
 * opens each source itself as the caller, and never looks into a file's text.
 */
#pragma once

#include "executor/launcher/layout.h"

struct git_parser {
    pid_t pid; /* 0 if there was nothing to parse */
    int report;
};

/* Together these have the effect of git_survey(). The layout must not change between them. */
int git_parser_start(struct layout *layout, struct git_parser *parser, struct error *error);
int git_parser_finish(struct layout *layout, const struct git_parser *parser, struct error *error);
