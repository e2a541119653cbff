/* `sandglass mcp`: a Model Context Protocol server on stdin and stdout. */
#pragma once

#include "tools/cli/command.h"

extern const struct command mcp_command;
