/* The commands that main.c lists, each defined in the file that carries it out. */
#pragma once

#include "tools/cli/command.h"

extern const struct command run_command;
