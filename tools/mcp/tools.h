/* The tools that a model is offered: one table gives their schemas and checks their arguments. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "lib/error.h"

enum mcp_tool_id {
    TOOL_RUN,
    TOOL_WAIT,
    TOOL_READ,
    TOOL_WRITE,
    TOOL_KILL,
    TOOL_LIST,
    TOOL_VIEW_IMAGE,
    TOOL_REQUEST_ACCESS,
    TOOL_UNDO,
    TOOL_COUNT
};

enum mcp_type {
    TYPE_STRING,
    TYPE_DATA, /* a string that means something even if it is empty */
    TYPE_BOOLEAN,
    TYPE_SECONDS,
    TYPE_INTEGER,
    TYPE_COUNT,
    TYPE_STRINGS,
    TYPE_PORTS,
    TYPE_VARIABLES
};

enum mcp_role {
    ROLE_SUBJECT,   /* names the job or the file that the call is about, and is required */
    ROLE_LOCAL,     /* is for this server alone */
    ROLE_FORWARDED, /* goes to the daemon as it is; nothing else that a model sends does */
};

struct mcp_parameter {
    const char *name; /* NULL ends a list */
    enum mcp_type type;
    enum mcp_role role;
    const char *description;
};

struct mcp_tool {
    const char *name, *title, *description;
    const struct mcp_parameter *parameters;
    bool read_only;
};

/* Indexed by enum mcp_tool_id. */
extern const struct mcp_tool mcp_tools[TOOL_COUNT];

/* The `tools` of tools/list. `setting` tells of this server's sandbox, in `run`'s description. */
json_t *mcp_tools_describe(const char *setting, bool online);

/*
 * Returns 0, or -EINVAL with a message for the model. `arguments` may be NULL. Null and empty
 * members, which models send for unused ones, are removed.
 */
int mcp_tool_check(const struct mcp_tool *tool, json_t *arguments, struct error *error);

/* A new object of the forwarded arguments. */
json_t *mcp_tool_forward(const struct mcp_tool *tool, const json_t *arguments);
