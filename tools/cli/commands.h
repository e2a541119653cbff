/* The commands that main.c lists, each defined in the file that carries it out. */
#pragma once

#include "tools/cli/command.h"

extern const struct command run_command;
extern const struct command ps_command;
extern const struct command top_command;
extern const struct command logs_command;
extern const struct command why_command;
extern const struct command diff_command;
extern const struct command undo_command;
extern const struct command wait_command;
extern const struct command kill_command;
extern const struct command extend_command;
extern const struct command allow_command;
extern const struct command approve_command;
extern const struct command reject_command;
extern const struct command sandbox_command;
extern const struct command cp_command;
extern const struct command cache_command;
extern const struct command policy_command;
extern const struct command settings_command;
extern const struct command status_command;
extern const struct command doctor_command;
extern const struct command setup_command;
extern const struct command mcp_command;
extern const struct command hook_command;

/* What `hook` takes besides confinement_options and socket_options. */
extern const struct command_option hook_options[];
extern const struct command rpc_command;

int mcp_run(struct invocation *call, bool as_hook);
