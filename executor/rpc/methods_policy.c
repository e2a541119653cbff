/* The policy.* methods. */
#include <string.h>

#include "executor/rpc/encode_policy.h"
#include "executor/rpc/params.h"

/* The daemon runs as root, so its owner is root too. */
static bool is_operator(const struct request *request)
{
    return request->caller->identity.uid == 0;
}

/* Answers with the description, or with the failure to make it, and frees it. */
static void answer(struct request *request, int result, const struct error *error,
                   struct description *description,
                   void (*put)(struct buffer *out, struct description *description))
{
    if (result < 0) {
        request_fail_with(request, result, error);
    } else {
        struct buffer *out = request_begin(request);

        put(out, description);
        out->failed |= description->arena.failed;
        encode_policy_files(out, request->host->policy);
        request_end(request);
    }
    arena_free(&description->arena);
}

static const struct viewpoint *complete_viewpoint(const struct request *request, void *params)
{
    struct viewpoint *viewpoint = params;

    viewpoint->caller = &request->caller->identity;
    viewpoint->trusted = is_operator(request);
    return viewpoint;
}

static void handle_list(struct request *request, void *params)
{
    struct description description = {0};
    struct error error;
    int result = policy_summarize(request->host->policy, complete_viewpoint(request, params),
                                  &description, &error);

    answer(request, result, &error, &description, encode_policy_lists);
}

static void handle_get(struct request *request, void *params)
{
    struct description description = {0};
    struct error error;
    int result = policy_describe(request->host->policy, complete_viewpoint(request, params),
                                 &description, &error);

    answer(request, result, &error, &description, encode_policy);
}

static void handle_explain(struct request *request, void *untyped)
{
    struct job_params *params = untyped;
    struct description description = {0};
    struct error error;
    int result = params->call.sandbox
                     ? error_set(&error, EINVAL,
                                 "sandbox: give that sandbox's profile and workspace instead")
                     : job_params_complete(request, params, &error);

    if (result == 0)
        result = policy_explain(request->host->policy, &params->context, &params->call,
                                is_operator(request), &description, &error);
    answer(request, result, &error, &description, encode_explanation);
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

static void handle_reload(struct request *request, void *params)
{
    CLEANUP_BUFFER struct buffer report = {0};

    (void)params;
    if (host_reload(request->host, &report) < 0) {
        buffer_truncate(&report, report.length - 1); /* the last newline */
        request_fail(request, RPC_WRONG_STATE, "the old policy stays in force:\n%s",
                     buffer_string(&report));
        return;
    }
    struct buffer *out = request_begin(request);

    encode_policy_files(out, request->host->policy);
    put_lines(out, "warnings", buffer_string(&report));
    request_end(request);
}

static const struct field viewpoint_fields[] = {
    FIELD("profile", FIELD_STRING, struct viewpoint, profile,
          "Only this profile, and the tools that it offers."),
    FIELD("tool", FIELD_STRING, struct viewpoint, tool, "Only this tool."),
    {0},
};

const struct method policy_methods[] = {
    {"policy.list", "The tools and profiles that the caller can use.", handle_list, "PolicyList",
     .fields = {viewpoint_fields}, sizeof(struct viewpoint)},
    {"policy.get", "The policy in force, and where each value was set.", handle_get, "Policy",
     .fields = {viewpoint_fields}, sizeof(struct viewpoint)},
    {"policy.explain", "The job that a call would become, and where each value came from.",
     handle_explain, "PolicyExplanation",
     .fields = {confinement_fields, job_fields, stream_fields, delivery_fields},
     sizeof(struct job_params), .prepare = job_params_prepare},
    {"policy.reload", "Reads the policy files again, all or nothing.", handle_reload, "PolicyFiles",
     .root_only = true},
    {0},
};
