/* --help, made from a command's table. */
#pragma once

#include "tools/cli/command.h"

/* Prints the help of call->command, and returns an exit status. */
int help_print(const struct invocation *call);
