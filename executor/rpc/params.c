#include "executor/rpc/params.h"

#include <stdio.h>
#include <string.h>

#include "executor/job/named.h"
#include "executor/job/settings.h"
#include "executor/job/users.h"

#define JOB(name, type, member, ...) FIELD(name, type, struct job_params, member, __VA_ARGS__)

const char *const pipe_names[] = {
    [PIPE_STDIN] = "stdin", [PIPE_STDOUT] = "stdout", [PIPE_STDERR] = "stderr", NULL};

const struct field confinement_fields[] = {
    JOB("profile", FIELD_STRING, call.profile, "A profile of the policy; `default`."),
    JOB("workspace", FIELD_STRING, call.workspace, "The writable folder, at its host path."),
    JOB("user", FIELD_WORD, user, "For root callers: the name or uid to run as."),
    JOB("sandbox_mode", FIELD_CHOICE, call.sandbox_mode, "No wider than the profile's.",
        .choices = sandbox_mode_names),
    JOB("network", FIELD_CHOICE, call.network, "No wider than the profile's.",
        .choices = network_names),
    JOB("hidden_paths", FIELD_STRINGS, call.hidden_paths, "Paths to hide, besides the profile's."),
    JOB("tmp_size", FIELD_SIZE, call.limits.tmp_bytes, "The limit on temporary space."),
    JOB("caller_env", FIELD_ENV, call.caller_env, "Passed on as far as the profile allows."),
    {0},
};

const struct field job_fields[] = {
    JOB("argv", FIELD_STRINGS, call.argv, "A program and its arguments, or a tool's arguments."),
    JOB("command", FIELD_STRING, call.command, "A shell line, in place of `argv`."),
    JOB("tool", FIELD_STRING, call.tool, "A tool of the policy; `shell`."),
    JOB("cwd", FIELD_STRING, call.cwd, "Where to start; the workspace."),
    JOB("timeout", FIELD_DURATION, call.timeout_ms, "Time from the start, by the tool's mode."),
    JOB("stall", FIELD_DURATION, call.stall_ms, "How long it may go without progress."),
    JOB("on_stall", FIELD_CHOICE, call.on_stall, "What a stall leads to.",
        .choices = on_stall_names),
    JOB("liveness", FIELD_CHOICE, call.liveness, "What counts as progress.",
        .choices = liveness_names),
    JOB("memory", FIELD_SIZE, call.limits.memory_bytes, "The limit on memory."),
    JOB("pids", FIELD_COUNT, call.limits.pids, "The limit on processes and threads."),
    JOB("cpus", FIELD_CPUS, call.limits.cpu_millis, "The limit on the rate of CPU use."),
    JOB("cpu_time", FIELD_DURATION, call.limits.cpu_time_ms, "The limit on CPU time in all."),
    JOB("max_iterations", FIELD_COUNT, call.max_iterations, "Lowers the profile's."),
    JOB("max_output", FIELD_SIZE, call.max_output_bytes, "Bytes kept of each stream."),
    JOB("max_result_chars", FIELD_COUNT, call.max_result_chars, "The longest `text`."),
    JOB("merge_output", FIELD_BOOL, call.merge_output, "Send stderr to stdout, in order."),
    JOB("env", FIELD_ENV, call.env, "Variables to add."),
    JOB("stdin", FIELD_DATA, input, "Its input."),
    JOB("stdin_open", FIELD_BOOL, call.stdin_open, "Keep stdin open for job.write."),
    JOB("pty", FIELD_BOOL, call.pty, "Run on a terminal."),
    JOB("rows", FIELD_COUNT, rows, "The terminal's height; 24."),
    JOB("cols", FIELD_COUNT, cols, "The terminal's width; 80."),
    JOB("background", FIELD_BOOL, call.background,
        "As a server: it may idle, and in a named sandbox it lives while any of its processes "
        "does."),
    JOB("sandbox", FIELD_STRING, sandbox, "The named sandbox to run in."),
    {0},
};

const struct field delivery_fields[] = {
    JOB("detach", FIELD_BOOL, call.detach, "Outlive the connection."),
    JOB("notify", FIELD_BOOL, notify, "Send job.state at every change before the end."),
    JOB("stream", FIELD_BOOL, stream, "Follow the job from its start, as job.attach does."),
    JOB("pipes", FIELD_CHOICES, pipes, "Streams to hand over as descriptors, with job.pipes.",
        .choices = pipe_names),
    {0},
};

void job_params_prepare(void *params)
{
    call_init(&((struct job_params *)params)->call);
}

static bool names_identity(const char *text, const struct identity *identity)
{
    char uid[sizeof("4294967295")];

    snprintf(uid, sizeof(uid), "%u", identity->uid);
    return strcmp(text, identity->name) == 0 || strcmp(text, uid) == 0;
}

/* The user database can be slow, so only root makes the loop wait for it. */
static int choose_user(struct request *request, struct job_params *params, struct error *error)
{
    const struct identity *caller = &request->caller->identity;
    struct identity *user = &params->run_as;

    *user = params->named && caller->uid == 0 ? named_facts(params->named).spec->user : *caller;
    if (!params->user)
        return 0;
    if (caller->uid == 0)
        return users_find(&request->arena, params->user, user, error);
    if (!names_identity(params->user, caller))
        return error_set(error, EACCES, "user: only root may run a job as another user");
    return 0;
}

int job_params_complete(struct request *request, struct job_params *params, struct error *error)
{
    const struct caller *caller = request->caller;
    struct call *call = &params->call;

    if (params->sandbox) {
        params->named = named_find(request->host, caller->identity.uid, params->sandbox);
        if (!params->named)
            return error_set(error, ENOENT,
                             "there is no sandbox \"%.100s\": it was never opened, or has closed",
                             params->sandbox);
        named_complete_call(params->named, call);
    }
    if (!call->workspace && (!call->cwd || call->cwd[0] != '/'))
        call->workspace = caller->folder;
    if (!call->workspace && !call->cwd)
        return error_set(error, EINVAL, "workspace: is required, as your folder is not known");
    params->context = (struct call_context){
        .caller = &caller->identity,
        .user = &params->run_as,
        .global_timeout_ms =
            settings_timeout(request->host->settings, request->host->policy).effective_ms,
        .umask = caller->umask,
    };
    return choose_user(request, params, error);
}

int terminal_size_check(int64_t rows, int64_t cols, struct error *error)
{
    bool rows_fit = rows >= 1 && rows <= USHRT_MAX, cols_fit = cols >= 1 && cols <= USHRT_MAX;

    if (rows_fit && cols_fit)
        return 0;
    return error_set(error, EINVAL, "%s: must be from 1 to %d", rows_fit ? "cols" : "rows",
                     USHRT_MAX);
}
