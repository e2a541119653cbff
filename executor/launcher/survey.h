/* Turns a plan into a layout, by looking at the host as the caller. */
#pragma once

#include "executor/launcher/layout.h"

/* Finds the workspace and checks it against the plan's roots: all that mode `none` needs. */
int survey_workspace(struct layout *layout, struct error *error);
/* What the plan shows. Git's files are to be surveyed next: see git_parser.h. */
int survey_shown(struct layout *layout, struct error *error);
/* The rest, down to a finished layout. `hidden_paths` is the plan's, and may grow. */
int survey_hidden(struct layout *layout, struct strings *hidden_paths, int host_sockets,
                  struct error *error);
