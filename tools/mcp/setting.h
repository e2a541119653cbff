/* What the model is told of its sandbox, from the daemon's answers to policy.explain. */
#pragma once

#include <jansson.h>

#include "lib/buffer.h"
#include "tools/mcp/tools.h"

/* A few sentences for `run`'s description. `tools` are the policy's, less those that are missing.
 */
void mcp_setting_describe(const json_t *job, const json_t *tools, struct buffer *text);
/* The `tools` of tools/list, without what cannot work for such a job and `named` tools. */
json_t *mcp_setting_tools(const json_t *job, const json_t *named, const char *description);
void mcp_setting_omit(json_t *tools, enum mcp_tool_id tool, const char *parameter);
/* False only if the program of such a job is certainly not on this machine. */
bool mcp_setting_has_program(const json_t *job);
