/* The options that every host's sandbox gets, besides those of the command line. */
#pragma once

#include "tools/cli/command.h"

/* Adds one of confinement_options, as if it had been given. A switch has the value "". */
void wiring_add_option(struct invocation *call, const char *name, const char *value);

/*
 * Makes the workspace the current folder: that of --workspace, or else `project`. Then adds --undo,
 * unless --no-undo was given, and --read for what the host trusts because of Sandglass and a job
 * could otherwise write: our programs, and the `files` in the host's `settings` folder, a list that
 * ends with NULL. Returns the workspace's real path, or reports and gives NULL.
 */
const char *wiring_enter(struct invocation *call, const char *project, const char *settings,
                         const char *const files[]);

/* `variable` if it is set and not empty, else the home; with `name` or `name_in_home` added. */
const char *wiring_folder(struct invocation *call, const char *variable, const char *name,
                          const char *name_in_home);
