/* Executes a command as a shell would find it, and says exactly why when it cannot. */
#pragma once

#include "executor/sandbox/wire.h"

/* Returns only on failure: EXIT_NOT_FOUND or EXIT_NOT_EXECUTABLE. It may alter the command. */
int program_execute(struct command *command, struct arena *arena, struct error *error);
