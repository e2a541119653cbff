/*
 * Claude Code's shell prefix. Claude calls it with one shell line, after its permission rules have
 * passed the command. With no line it is the PostToolUse hook, and reads the event on stdin.
 */
#pragma once

#include "tools/cli/command.h"

int claude_run(struct invocation *call);
