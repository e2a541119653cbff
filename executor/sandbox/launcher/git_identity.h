/* The caller's own git configuration can hold tokens, so a job gets only two keys of it. */
#pragma once

#include "executor/sandbox/launcher/host.h"

/*
 * A configuration file with just the user.name and user.email that are set under `home`, or NULL.
 * `repository` is the git folder that includeIf is tested against, and may be NULL.
 */
const char *git_identity(struct host_files *host, const char *home, const char *repository);
