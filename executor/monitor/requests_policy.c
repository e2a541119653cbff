/* The requests behind the policy.* methods. Root, who owns the daemon, is shown everything. */
#include <string.h>

#include "executor/monitor/encode_policy.h"
#include "executor/monitor/request.h"
#include "lib/jsonwrite.h"

/* Replies with the description, unless `result` is a failure, and frees it. */
static int reply(struct request *request, int result, struct description *description,
                 void (*put)(struct buffer *out, struct description *description))
{
    if (result == 0) {
        put(&request->reply, description);
        encode_policy_files(&request->reply, request->executor->policy);
    }
    arena_free(&description->arena);
    return result;
}

static struct viewpoint viewpoint_of(const struct request *request)
{
    return (struct viewpoint){
        .caller = &request->caller->identity,
        .trusted = request->account->uid == geteuid(),
        .profile = request->params.call.profile,
        .tool = request->params.call.tool,
    };
}

int answer_policy_list(struct request *request)
{
    struct viewpoint viewpoint = viewpoint_of(request);
    struct description description = {0};
    int result =
        policy_summarize(request->executor->policy, &viewpoint, &description, &request->error);

    return reply(request, result, &description, encode_policy_lists);
}

int answer_policy_get(struct request *request)
{
    struct viewpoint viewpoint = viewpoint_of(request);
    struct description description = {0};
    int result =
        policy_describe(request->executor->policy, &viewpoint, &description, &request->error);

    return reply(request, result, &description, encode_policy);
}

int answer_policy_explain(struct request *request)
{
    struct description description = {0};
    struct resolution resolution = {0};
    int result = request->params.call.sandbox
                     ? error_set(&request->error, EINVAL,
                                 "sandbox: give that sandbox's profile and workspace instead")
                     : request_check_memory(request);

    if (result == 0)
        result = request_complete_call(request, &resolution);
    if (result == 0)
        result =
            policy_explain(request->executor->policy, &resolution.context, &request->params.call,
                           request->account->uid == geteuid(), &description, &request->error);
    return reply(request, result, &description, encode_explanation);
}

static void put_lines(struct buffer *out, const char *key, const char *lines)
{
    json_put_array(out, key);
    for (; *lines; lines += *lines == '\n') {
        size_t length = strcspn(lines, "\n");

        json_put_text(out, NULL, lines, length);
        lines += length;
    }
    json_end_array(out);
}

int answer_policy_reload(struct request *request)
{
    CLEANUP_BUFFER struct buffer report = {0};

    if (executor_reload(request->executor, &report) < 0) {
        buffer_truncate(&report, report.length - 1); /* the last newline */
        buffer_printf(&request->reply, "the old policy stays in force:\n%s",
                      buffer_string(&report));
        return -EALREADY;
    }
    encode_policy_files(&request->reply, request->executor->policy);
    put_lines(&request->reply, "warnings", buffer_string(&report));
    return 0;
}
