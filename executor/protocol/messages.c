#include "executor/protocol/messages.h"

#define PARAM(name, type, member, ...) FIELD(name, type, struct params, member, __VA_ARGS__)
/* For a field that no client names. */
#define INNER(type, member, ...) PARAM(#member, type, member, NULL, __VA_ARGS__)
#define TABLE(...)                                                                                 \
    (const struct field[])                                                                         \
    {                                                                                              \
        __VA_ARGS__,                                                                               \
        {                                                                                          \
            0                                                                                      \
        }                                                                                          \
    }

const struct field id_fields[] = {
    PARAM("id", FIELD_STRING, id, "The job.", .required = true),
    {0},
};

static const struct field name_fields[] = {
    PARAM("name", FIELD_STRING, name, "The sandbox.", .required = true),
    {0},
};

static const struct field open_fields[] = {
    PARAM("idle_timeout", FIELD_DURATION, idle_timeout_ms,
          "Close it after this long without a job, if that is sooner than the policy does."),
    PARAM("reuse", FIELD_BOOL, reuse, "Accept one that is open already."),
    PARAM("ephemeral", FIELD_BOOL, ephemeral, "Close it when this connection closes."),
    {0},
};

static const struct field viewpoint_fields[] = {
    PARAM("profile", FIELD_STRING, call.profile,
          "Only this profile, and the tools that it offers."),
    PARAM("tool", FIELD_STRING, call.tool, "Only this tool."),
    {0},
};

#define GRANT(type, member, name, help, ...) PARAM(name, FIELD_##type, call.member, help),

static const struct field grant_fields[] = {
    PARAM("workspace", FIELD_STRING, call.workspace, "Whose grants, by its real path."),
    PARAM("user", FIELD_WORD, call.user, "For root callers: whom the jobs will run as."),
    GRANT_OPTIONS(GRANT){0},
};

static const struct field settings_fields[] = {
    PARAM("tool_timeout", FIELD_DURATION, tool_timeout_ms,
          "The global timeout: whole seconds from 1 to 3600."),
    PARAM("reset", FIELD_BOOL, reset,
          "Forget the saved value, so that the policy's applies again."),
    {0},
};

static const struct field progress_fields[] = {
    INNER(FIELD_SIZE, progress.output_bytes[STREAM_STDOUT], .required = true),
    INNER(FIELD_SIZE, progress.output_bytes[STREAM_STDERR], .required = true),
    INNER(FIELD_COUNT, progress.progressed_ms, .required = true),
    INNER(FIELD_CHOICE, progress.suspect, .choices = suspicions),
    INNER(FIELD_BOOL, progress.quiet),
    INNER(FIELD_BOOL, progress.stalled),
    INNER(FIELD_BOOL, progress.final),
    INNER(FIELD_BOOL, progress.vain),
    INNER(FIELD_BOOL, progress.look),
    {0},
};

const struct field *const request_tables[REQUEST_TYPES][MAX_TABLES] = {
    [REQUEST_SUBMIT] = {job_fields, confinement_fields, detach_fields,
                        TABLE(INNER(FIELD_BOOL, in_batch), INNER(FIELD_BOOL, call.builtin),
                              INNER(FIELD_BOOL, call.transfer), INNER(FIELD_STRING, message))},
    [REQUEST_STATUS] = {id_fields},
    [REQUEST_LIST] = {TABLE(
        PARAM("all", FIELD_BOOL, all, "Include the finished jobs that are still kept."))},
    [REQUEST_SIGNAL] = {id_fields, TABLE(INNER(FIELD_COUNT, signal, .required = true))},
    [REQUEST_EXTEND] = {id_fields,
                        TABLE(PARAM("by", FIELD_DURATION, by_ms,
                                    "How much later the timeout should be.", .required = true))},
    [REQUEST_DETACH] = {id_fields},
    [REQUEST_ALLOW_IDLE] = {id_fields},
    [REQUEST_CANCEL] = {id_fields},
    [REQUEST_APPROVE] = {id_fields},
    [REQUEST_REJECT] = {id_fields, TABLE(PARAM("message", FIELD_STRING, message,
                                               "Why, for the job's result."))},
    [REQUEST_VISIT] = {id_fields},
    [REQUEST_STACKS] = {id_fields},
    [REQUEST_SANDBOX_OPEN] = {name_fields, confinement_fields, open_fields},
    [REQUEST_SANDBOX_CLOSE] = {name_fields, TABLE(PARAM("uid", FIELD_COUNT, uid,
                                                        "For root callers: whose it is."))},
    [REQUEST_POLICY_LIST] = {viewpoint_fields},
    [REQUEST_POLICY_GET] = {viewpoint_fields},
    [REQUEST_POLICY_EXPLAIN] = {job_fields, confinement_fields, detach_fields},
    [REQUEST_GRANTS_LIST] = {TABLE(
        PARAM("workspace", FIELD_STRING, call.workspace, "Only this one's."))},
    [REQUEST_GRANTS_ADD] = {grant_fields},
    [REQUEST_GRANTS_REMOVE] = {grant_fields,
                               TABLE(PARAM("all", FIELD_BOOL, all, "All of this workspace's."))},
    [REQUEST_SETTINGS_SET] = {settings_fields},
    [NOTICE_PROGRESS] = {id_fields, progress_fields},
    [NOTICE_DIAGNOSE] = {id_fields, TABLE(INNER(FIELD_COUNT, question, .required = true),
                                          INNER(FIELD_COUNT, question_at_ms, .required = true),
                                          INNER(FIELD_COUNT, quiet_since_ms, .required = true),
                                          INNER(FIELD_BOOL, stacks))},
    [NOTICE_ABORT] = {id_fields, TABLE(INNER(FIELD_STRING, message, .required = true))},
    [NOTICE_COLLECTED] = {id_fields},
    [NOTICE_FORGET] = {id_fields},
};

bool request_unpack(uint32_t type, struct bytes body, struct arena *arena, struct params *params)
{
    *params = (struct params){0};
    call_init(&params->call);
    return type < REQUEST_TYPES && fields_unpack(request_tables[type], params, &body, arena) &&
           body.length == 0;
}
