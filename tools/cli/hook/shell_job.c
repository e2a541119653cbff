#include "tools/cli/hook/shell_job.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/client/argument.h"
#include "lib/io.h"
#include "lib/jsonwrite.h"
#include "tools/cli/commands.h"
#include "tools/cli/hook/keeper.h"
#include "tools/cli/hook/wiring.h"
#include "tools/cli/news.h"
#include "tools/cli/params.h"
#include "tools/cli/remote.h"
#include "tools/cli/view.h"

/* Well within the shortest stall window, which is a second. */
#define MARK_CHECK_MS 250
/* How long leftovers get to end by themselves, as those of `tee >(sort)` do. */
#define SETTLE_MS 50
#define SINK_MAX_BYTES (64 * KIB)
/* Enough to open the sandbox, to replace it and to go without the host's files. */
#define MAX_STARTS 4

const struct command_option hook_options[] = {
    {"no-undo", OPTION_SWITCH, .help = "do not track changes"},
    {"stall", OPTION_DURATION, "TIME", "stall", .help = "how long a job may make no progress"},
    {"memory", OPTION_SIZE, "SIZE", "memory", .help = "limit each job's memory"},
    {"pids", OPTION_COUNT, "N", "pids", .help = "limit each job's processes and threads"},
    {"cpus", OPTION_CPUS, "N", "cpus", .help = "limit each job's share of the CPUs"},
    {0},
};

struct follower {
    struct invocation *call;
    const struct shell_job *job;
    const char *id;
    struct sandglass_message *status; /* the latest */
    int64_t offsets[2];               /* of stdout and stderr: what has been passed on */
    bool in_line;                     /* the output so far does not end with a newline */
    bool may_idle, told_stall;
};

static bool has_value(struct sandglass_message *message, const char *path, const char *wanted)
{
    return strcmp(sandglass_get_string(message, path) ?: "", wanted) == 0;
}

/* A host can have several projects, and can move to another. Each gets a sandbox. */
static const char *name_sandbox(struct invocation *call, const struct shell_job *job)
{
    struct stat workspace = {0};

    stat(".", &workspace);
    return arena_printf(&call->arena, "%s-%d-%jx.%jx", job->host_name, job->host,
                        (uintmax_t)workspace.st_dev, (uintmax_t)workspace.st_ino);
}

static int put_sandbox(struct invocation *call, const char *name, struct buffer *params)
{
    json_put_object(params, NULL);
    json_put_string(params, "name", name);
    json_put_bool(params, "reuse", true);
    json_put_bool(params, "ephemeral", true);

    int status = params_put_confinement(call, params);
    json_end_object(params);
    return status;
}

static int put_job(struct invocation *call, const struct shell_job *job, const char *sandbox,
                   bool with_host_files, struct buffer *params)
{
    struct given_option *given = call->given;
    size_t given_count = call->given_count;

    for (size_t i = 0; with_host_files && i < job->readable.count; i++)
        wiring_add_option(call, "read", job->readable.items[i]);
    for (size_t i = 0; with_host_files && i < job->writable.count; i++)
        wiring_add_option(call, "write", job->writable.items[i]);
    json_put_object(params, NULL);

    int status =
        params_put_confinement(call, params) ?: params_put_options(call, hook_options, params);
    call->given = given;
    call->given_count = given_count;
    json_put_string(params, "sandbox", sandbox);
    argument_put(params, "cwd", job->cwd);
    json_put_array(params, "argv");
    for (size_t i = 0; i < job->argv.count; i++)
        argument_put(params, NULL, job->argv.items[i]);
    json_end_array(params);
    if (job->input)
        argument_put(params, "stdin", job->input);
    if (job->background)
        json_put_string(params, "on_stall", "notify");
    json_put_bool(params, "keep_leftovers", true);
    json_put_bool(params, "stream", true);
    json_end_object(params);
    return status;
}

/* Closes the sandbox if a reloaded policy, or other options, ask for another confinement. */
static bool close_if_outdated(struct invocation *call, const char *name, const char *open_params)
{
    CLEANUP_BUFFER struct buffer params = {0};

    if (sandglass_call(call->client, "sandbox.open", open_params, NULL) == 0 ||
        sandglass_error_code(call->client) != RPC_FORBIDDEN)
        return false;
    json_put_object(&params, NULL);
    json_put_string(&params, "name", name);
    json_end_object(&params);
    if (sandglass_call(call->client, "sandbox.close", params.data, NULL) < 0)
        return false;
    log_line(
        "the policy has changed, so this is a new sandbox: /tmp is empty and servers are gone");
    return true;
}

/* The usual case takes one call: the sandbox is open, and the job is admitted. */
static int start(struct invocation *call, const struct shell_job *job,
                 struct sandglass_message **status)
{
    CLEANUP_BUFFER struct buffer open_params = {0};
    const char *name = name_sandbox(call, job);
    bool with_host_files = job->readable.count + job->writable.count > 0;

    for (int starts = 1;; starts++) {
        CLEANUP_BUFFER struct buffer params = {0};

        if (put_job(call, job, name, with_host_files, &params) != 0)
            return EXIT_ERROR;

        int code = sandglass_call(call->client, "job.start", params.data, status);
        if (code < 0 &&
            (sandglass_error_code(call->client) != RPC_NOT_FOUND || starts == MAX_STARTS))
            return remote_fail(call, code);
        if (code == 0 && (!has_value(*status, "reason", "denied") || starts == MAX_STARTS))
            return 0;
        if (!open_params.length && put_sandbox(call, name, &open_params) != 0)
            return EXIT_ERROR;
        if (code < 0 || close_if_outdated(call, name, open_params.data)) {
            if (keeper_open(call, job->host, open_params.data) != 0)
                return EXIT_ERROR;
        } else if (with_host_files) {
            with_host_files = false;
        } else {
            return 0;
        }
        sandglass_message_free(*status);
        *status = NULL;
    }
}

/* So that a line of ours does not continue one of the job's. */
static void end_line(struct follower *follower)
{
    if (follower->in_line)
        io_write_all(STDERR_FILENO, "\n", 1);
    follower->in_line = false;
}

static int take_output(struct follower *follower, struct sandglass_message *chunk)
{
    struct buffer *sink = follower->job->stderr_sink;
    bool is_stderr = has_value(chunk, "stream", "stderr");
    int64_t dropped = sandglass_get_int(chunk, "dropped", 0);
    size_t length = 0;
    const char *data = sandglass_get_bytes(chunk, "", &length);

    follower->offsets[is_stderr] = sandglass_get_int(chunk, "next_offset", 0);
    if (dropped > 0) {
        end_line(follower);
        log_line("%" PRId64 " bytes of output were not kept", dropped);
    }
    if (!data || length == 0)
        return 0;
    if (is_stderr && sink) {
        if (sink->length > SINK_MAX_BYTES)
            buffer_truncate(sink, 0);
        buffer_append(sink, data, length);
        return 0;
    }
    follower->in_line = data[length - 1] != '\n';

    int code = io_write_all(is_stderr ? STDERR_FILENO : STDOUT_FILENO, data, length);
    return code < 0 ? command_fail("cannot pass on the output: %s", strerror(-code)) : 0;
}

/* A stall that is only reported would otherwise look like work. */
static void tell_state(struct follower *follower)
{
    struct sandglass_message *status = follower->status;
    const char *summary = sandglass_get_string(status, "diagnosis.summary");

    if (follower->told_stall || !summary || !sandglass_get_int(status, "stalled", 0))
        return;
    follower->told_stall = true;
    if (has_value(status, "diagnosis.kind", "listening"))
        return;
    end_line(follower);
    log_line("no progress for %s, and it carries on: %s",
             view_duration(sandglass_get_int(status, "quiet_ms", 0)).text, summary);
}

/* Takes the next message, if one comes within `timeout_ms`. Returns 0 or EXIT_ERROR. */
static int take_message(struct follower *follower, int timeout_ms)
{
    CLEANUP_MESSAGE struct sandglass_message *message = NULL;
    int code = sandglass_receive(follower->call->client, timeout_ms, &message);

    if (code < 0 && code != -EINTR) {
        end_line(follower);
        return remote_fail(follower->call, code);
    }
    /* A job that was denied before this one has news too. */
    if (code <= 0 || !sandglass_message_method(message) || !has_value(message, "id", follower->id))
        return 0;
    if (strcmp(sandglass_message_method(message), "job.output") == 0)
        return take_output(follower, message);
    sandglass_message_free(follower->status);
    follower->status = message;
    message = NULL;
    tell_state(follower);
    return 0;
}

static int call_about_job(struct follower *follower, const char *method,
                          struct sandglass_message **answer)
{
    CLEANUP_BUFFER struct buffer params = {0};

    remote_begin_job(&params, follower->id);
    return remote_call(follower->call, method, &params, answer);
}

static int look_for_mark(struct follower *follower)
{
    const char *mark = follower->job->background_mark;

    if (follower->may_idle || !mark || access(mark, F_OK) < 0)
        return 0;
    follower->may_idle = true;
    return call_about_job(follower, "job.allow_idle", NULL);
}

/* The last status of a job that is streamed follows all of its output. */
static bool is_done(const struct follower *follower)
{
    return follower->status && has_value(follower->status, "state", "done");
}

static int64_t main_status(const struct follower *follower)
{
    return follower->status ? sandglass_get_int(follower->status, "main_status", -1) : -1;
}

static void tell_advice(const struct follower *follower)
{
    json_auto_t *blocked = answer_parse(follower->status, "blocked");

    if (json_array_size(blocked) > 0)
        log_line("only the user can allow more, in a terminal outside this session");
    if (has_value(follower->status, "reason", "stalled"))
        log_line("in this session, if a command is meant to idle, %s", follower->job->idle_advice);
}

static bool has_news(struct sandglass_message *status)
{
    json_auto_t *blocked = answer_parse(status, "blocked");

    return json_array_size(blocked) > 0 || sandglass_get_string(status, "result.error.message") ||
           sandglass_get_int(status, "result.changes.created", 0) ||
           sandglass_get_int(status, "result.changes.modified", 0) ||
           sandglass_get_int(status, "result.changes.deleted", 0);
}

static int report_ending(struct follower *follower)
{
    int status = sandglass_exit_status(follower->status);

    if (has_news(follower->status))
        end_line(follower);
    news_tell_ending(follower->status);
    /* Models end commands with `| tail`, which hides a failure. */
    if (status == 0)
        news_tell_blocked(follower->status);
    tell_advice(follower);
    return status < 0 ? EXIT_ERROR : status;
}

/* The shell has exited, and the daemon has detached what it left. Passes on the output so far. */
static int leave_running(struct follower *follower)
{
    CLEANUP_MESSAGE struct sandglass_message *now = NULL;
    int status = (int)main_status(follower);
    int64_t until_ms = clock_now_ms() + SETTLE_MS;

    for (int64_t left_ms; !is_done(follower) && (left_ms = until_ms - clock_now_ms()) > 0;) {
        if (take_message(follower, (int)left_ms) != 0)
            return EXIT_ERROR;
    }
    if (call_about_job(follower, "job.status", &now) != 0)
        return EXIT_ERROR;
    while (!is_done(follower) &&
           (has_value(now, "state", "done") ||
            follower->offsets[0] < sandglass_get_int(now, "output.stdout", 0) ||
            follower->offsets[1] < sandglass_get_int(now, "output.stderr", 0))) {
        if (take_message(follower, -1) != 0)
            return EXIT_ERROR;
    }
    if (is_done(follower))
        return report_ending(follower);
    end_line(follower);
    log_line("what the command left running carries on as job %s; its further output is not shown",
             follower->id);
    news_tell_blocked(follower->status);
    tell_advice(follower);
    return status;
}

static int follow(struct follower *follower)
{
    while (!is_done(follower) && main_status(follower) < 0) {
        bool awaits_mark = follower->job->background_mark && !follower->may_idle;

        if (take_message(follower, awaits_mark ? MARK_CHECK_MS : -1) != 0 ||
            look_for_mark(follower) != 0)
            return EXIT_ERROR;
    }
    return is_done(follower) ? report_ending(follower) : leave_running(follower);
}

int shell_job_run(struct invocation *call, const struct shell_job *job)
{
    CLEANUP_MESSAGE struct sandglass_message *started = NULL;

    if (remote_connect(call, REMOTE_START) != 0 || start(call, job, &started) != 0)
        return EXIT_ERROR;
    news_tell_clamps(started);
    news_tell_approval(started);

    struct follower follower = {call, job, .id = sandglass_get_string(started, "id") ?: ""};
    int status = follow(&follower);
    sandglass_message_free(follower.status);
    return status;
}
