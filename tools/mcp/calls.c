#include "tools/mcp/calls.h"

#include <string.h>

#include "lib/alloc.h"
#include "lib/io.h"
#include "lib/units.h"
#include "tools/mcp/publish.h"
#include "tools/mcp/read.h"
#include "tools/mcp/report.h"
#include "tools/mcp/tools.h"

#define MAX_CALLS 256
/* A waiting call polls job.status this often. Output has settled if two polls see the same. */
#define LOOK_MS 200
/* How long to let output that keeps coming settle. */
#define SETTLE_MS SECOND_MS
/* The default wait for a response that may never come: to input, a signal or a server's start. */
#define RESPONSE_MS (3 * SECOND_MS)
#define PROGRESS_MS SECOND_MS

struct mcp_call {
    TAILQ_ENTRY(mcp_call) link;
    struct mcp_request request;
    enum mcp_tool_id tool;
    struct mcp_job *job;
    int64_t began_ms, deadline_ms, look_ms, progress_ms;
    int64_t write_request; /* a job.write that has not been answered */
    int64_t seen_bytes;    /* new output at the last look */
    bool until_output;
    struct mcp_read read;
};

static json_t *argument(const struct mcp_call *call, const char *name)
{
    return json_object_get(call->request.arguments, name);
}

/* The arguments that the daemon takes, with the job's id. */
static json_t *job_params(const struct mcp_call *call)
{
    json_t *params = mcp_tool_forward(call->request.tool, call->request.arguments);

    json_object_set_new(params, "id", json_string(call->job->id));
    return params;
}

/* The model names only its own port: the host's is any that is free. */
static void tell_urls(struct mcp_session *session, const struct mcp_call *call)
{
    json_t *port = argument(call, "port");
    CLEANUP_BUFFER struct buffer text = {0};

    if (port && session->options->publishes_servers) {
        json_auto_t *any = json_sprintf("0:%.0f", json_number_value(port));

        mcp_publish_add(session, any);
    }
    if (!port && !call->until_output && !(session->renewal && json_object_size(session->ports)))
        return;
    mcp_publish_tell(session, &text);
    json_array_append_new(call->job->notes, json_string(text.data));
}

static int begin_run(struct mcp_calls *calls, struct mcp_call *call, struct error *error)
{
    json_auto_t *params = mcp_tool_forward(call->request.tool, call->request.arguments);

    if (!argument(call, "command") && !argument(call, "argv") && !argument(call, "tool"))
        return error_set(error, EINVAL, "run needs the argument \"command\" or \"argv\"");
    call->until_output = json_is_true(argument(call, "background"));
    call->job = mcp_jobs_start(&calls->jobs, params, error);
    if (!call->job)
        return -EINVAL;
    tell_urls(calls->jobs.session, call);
    return 0;
}

/* Any job of this workspace will do: the store outlasts our list, and the server. */
static int begin_undo(struct mcp_calls *calls, struct mcp_call *call, struct error *error)
{
    json_auto_t *params = mcp_tool_forward(call->request.tool, call->request.arguments);

    if (!json_is_true(json_object_get(calls->jobs.session->job, "undo")))
        return error_set(error, EINVAL, "there is no undo, as this server runs without --undo");
    json_object_set(params, "id", argument(call, "id"));
    call->job = mcp_jobs_start(&calls->jobs, params, error);
    return call->job ? 0 : -EINVAL;
}

static int begin_wait(struct mcp_calls *calls, struct mcp_call *call, struct error *error)
{
    CLEANUP_MESSAGE struct sandglass_message *reply = NULL;

    call->until_output = json_is_true(argument(call, "until_output"));
    if (!json_is_true(argument(call, "stacks")))
        return 0;
    /* The daemon may have forgotten a job that has ended, which is no failure. */
    if (mcp_session_call(calls->jobs.session, "job.stacks", job_params(call), &reply, error) < 0 &&
        !call->job->done)
        return -EIO;
    const char *stacks = reply ? sandglass_get_string(reply, "stacks") : NULL;

    json_array_append_new(call->job->notes,
                          stacks ? json_sprintf("Stacks, innermost first:\n%s", stacks)
                                 : json_string("No stacks could be read."));
    return 0;
}

size_t mcp_calls_watch(const struct mcp_calls *calls, struct pollfd fds[MCP_MAX_SEARCHES])
{
    const struct mcp_call *call;
    size_t count = 0;

    TAILQ_FOREACH (call, &calls->list, link)
        if (call->read.search.child)
            fds[count++] = (struct pollfd){call->read.search.socket, POLLIN, 0};
    return count;
}

static int begin_read(struct mcp_calls *calls, struct mcp_call *call, struct error *error)
{
    struct pollfd fds[MCP_MAX_SEARCHES];

    if (argument(call, "pattern") && mcp_calls_watch(calls, fds) == MCP_MAX_SEARCHES)
        return error_set(error, EBUSY, "too many searches are in progress; wait for one to return");
    mcp_job_refresh(&calls->jobs, call->job);
    return mcp_read_begin(&call->read, &calls->jobs, call->job, call->request.arguments, error);
}

static int begin_write(struct mcp_calls *calls, struct mcp_call *call, struct error *error)
{
    if (!argument(call, "data") && !argument(call, "eof"))
        return error_set(error, EINVAL, "write needs the argument \"data\" or \"eof\"");
    if (call->job->done)
        return error_set(error, EPIPE, "job %s has ended; wait tells how", call->job->id);
    if (!call->job->interactive)
        return error_set(error, EPIPE, "job %s takes no input; run it with stdin_open or pty",
                         call->job->id);
    call->until_output = true;
    call->job->input_ms = call->began_ms;
    call->write_request =
        mcp_session_send(calls->jobs.session, "job.write", job_params(call), error);
    return call->write_request < 0 ? (int)call->write_request : 0;
}

static int begin_kill(struct mcp_calls *calls, struct mcp_call *call, struct error *error)
{
    int result;

    if (call->job->done)
        return 0;
    call->until_output = argument(call, "signal") != NULL;
    result = mcp_session_call(calls->jobs.session, call->until_output ? "job.signal" : "job.cancel",
                              job_params(call), NULL, error);
    /* A job that ended just before is no failure. */
    mcp_job_refresh(&calls->jobs, call->job);
    return call->job->done ? 0 : result;
}

static int (*const begin_tool[])(struct mcp_calls *, struct mcp_call *, struct error *) = {
    [TOOL_RUN] = begin_run,     [TOOL_WAIT] = begin_wait, [TOOL_READ] = begin_read,
    [TOOL_WRITE] = begin_write, [TOOL_KILL] = begin_kill, [TOOL_UNDO] = begin_undo,
};

static int64_t patience_ms(const struct mcp_calls *calls, const struct mcp_call *call)
{
    int64_t limit_ms = calls->jobs.session->options->wait_ms;
    json_t *asked = argument(call, "wait");
    double asked_ms = json_number_value(asked) * SECOND_MS;

    if (json_is_true(argument(call, "stacks")))
        return 0;
    if (!asked)
        return call->until_output && call->tool != TOOL_WAIT ? MIN(limit_ms, RESPONSE_MS)
                                                             : limit_ms;
    /* A write waits at least LOOK_MS, so that an error from job.write can reach the model. */
    return MAX(asked_ms < (double)limit_ms ? (int64_t)asked_ms : limit_ms,
               call->tool == TOOL_WRITE ? LOOK_MS : 0);
}

static int call_prepare(struct mcp_calls *calls, struct mcp_call *call, struct error *error)
{
    int result;

    if (call->tool != TOOL_RUN && call->tool != TOOL_UNDO) {
        call->job = mcp_jobs_find(&calls->jobs, argument(call, "id"), error);
        if (!call->job)
            return -ENOENT;
    }
    result = begin_tool[call->tool](calls, call, error);
    call->deadline_ms = call->began_ms + patience_ms(calls, call);
    call->look_ms = call->began_ms + (call->tool == TOOL_WAIT ? 0 : LOOK_MS);
    call->progress_ms = call->began_ms + PROGRESS_MS;
    return result;
}

static void answer(const struct mcp_request *request, const struct buffer *text, json_t *report,
                   bool is_error)
{
    mcp_answer_call(request, buffer_string(text), report, is_error);
    json_decref(report);
}

static void call_free(struct mcp_calls *calls, struct mcp_call *call)
{
    TAILQ_REMOVE(&calls->list, call, link);
    calls->count--;
    call->job->callers--;
    mcp_read_free(&call->read);
    mcp_request_release(&call->request);
    free(call);
}

void mcp_calls_begin(struct mcp_calls *calls, const struct mcp_request *request)
{
    CLEANUP_BUFFER struct buffer text = {0};
    struct error error;
    struct mcp_call *call;

    if (request->tool == &mcp_tools[TOOL_LIST]) {
        answer(request, &text, mcp_report_list(&calls->jobs, &text), false);
        return;
    }
    if (request->tool == &mcp_tools[TOOL_VIEW_IMAGE]) {
        mcp_images_begin(&calls->images, request);
        return;
    }
    if (calls->count == MAX_CALLS) {
        mcp_answer_call(request, "too many calls are in progress; wait for one to return", NULL,
                        true);
        return;
    }
    call = xcalloc(1, sizeof(*call));
    *call = (struct mcp_call){.request = *request,
                              .tool = (enum mcp_tool_id)(request->tool - mcp_tools),
                              .began_ms = clock_now_ms()};
    if (call_prepare(calls, call, &error) < 0) {
        mcp_answer_call(request, error.message, NULL, true);
        mcp_read_free(&call->read);
        free(call);
        return;
    }
    mcp_request_hold(request);
    call->job->callers++;
    calls->count++;
    TAILQ_INSERT_TAIL(&calls->list, call, link);
}

void mcp_calls_cancel(struct mcp_calls *calls, const json_t *id)
{
    struct mcp_call *call;
    struct error ignored;

    mcp_images_cancel(&calls->images, id);
    TAILQ_FOREACH (call, &calls->list, link) {
        if (!json_equal(call->request.id, id))
            continue;
        if (call->tool == TOOL_RUN && !call->job->done)
            mcp_session_send(calls->jobs.session, "job.cancel",
                             json_pack("{s:s}", "id", call->job->id), &ignored);
        call_free(calls, call);
        return;
    }
}

static void call_finish(struct mcp_calls *calls, struct mcp_call *call)
{
    CLEANUP_BUFFER struct buffer text = {0};
    struct mcp_job *job = call->job;
    bool succeeded = strcmp(member_string(job->view, "reason"), "exited") == 0 &&
                     member_int(job->view, "exit_code") == 0;

    if (call->write_request && !job->done)
        json_array_append_new(job->notes, json_string("It has not read all of that input yet, "
                                                      "which stays queued. Do not send it again."));
    mcp_job_fetch(&calls->jobs, job);
    job->told_suspect = mcp_job_is_suspect(job);
    answer(&call->request, &text,
           mcp_report_job(&calls->jobs, job, buffer_string(&job->unread), &text),
           job->done && !succeeded && call->tool != TOOL_KILL);
    buffer_free(&job->unread);
}

/* Whether waiting longer would be in vain, because only the model or a person can move the job. */
static bool needs_attention(const struct mcp_call *call, int64_t now_ms)
{
    const struct mcp_job *job = call->job;
    const char *kind = mcp_job_diagnosis(job, "kind");

    /* A diagnosis from before the last write says nothing of what the job does now. */
    if (strcmp(kind, "input") == 0 && call->tool != TOOL_KILL)
        return now_ms - member_int(job->view, "quiet_ms") >= job->input_ms;
    if (mcp_job_is_suspect(job) && !job->told_suspect && call->tool != TOOL_KILL)
        return true;
    return call->tool == TOOL_RUN &&
           (strcmp(kind, "listening") == 0 ||
            strcmp(member_string(job->view, "state"), "pending_approval") == 0);
}

static bool output_settled(struct mcp_call *call, int64_t now_ms)
{
    int64_t before = call->seen_bytes;

    call->seen_bytes = mcp_job_unfetched(call->job);
    if (call->seen_bytes > 0 && before == 0)
        call->deadline_ms = MIN(call->deadline_ms, now_ms + SETTLE_MS);
    return before > 0 && call->seen_bytes == before;
}

static void report_progress(struct mcp_calls *calls, struct mcp_call *call, int64_t now_ms)
{
    CLEANUP_BUFFER struct buffer text = {0};

    call->progress_ms = now_ms + PROGRESS_MS;
    buffer_printf(&text, "job %s, %s of output, ", call->job->id,
                  units_size(call->job->written[0] + call->job->written[1]).text);
    mcp_report_state(call->job, &text);
    mcp_send_progress(calls->protocol, &call->request, (now_ms - call->began_ms) / SECOND_MS,
                      buffer_string(&text));
}

static bool call_is_due(struct mcp_calls *calls, struct mcp_call *call, int64_t now_ms)
{
    if (call->job->done)
        return true;
    if (now_ms < MIN(call->look_ms, call->deadline_ms))
        return false;
    call->look_ms = now_ms + LOOK_MS;
    mcp_job_refresh(&calls->jobs, call->job);
    return call->job->done || now_ms >= call->deadline_ms || needs_attention(call, now_ms) ||
           (call->until_output && output_settled(call, now_ms));
}

/* Returns true once the call has been answered. */
static bool call_advance(struct mcp_calls *calls, struct mcp_call *call, int64_t now_ms)
{
    CLEANUP_BUFFER struct buffer text = {0};
    struct error error;

    if (call->tool != TOOL_READ) {
        if (!call_is_due(calls, call, now_ms))
            return false;
        call_finish(calls, call);
        return true;
    }
    int result = mcp_read_advance(&call->read, now_ms >= call->deadline_ms, &error);
    call->look_ms = now_ms + LOOK_MS;
    if (result < 0)
        mcp_answer_call(&call->request, error.message, NULL, true);
    else if (result == 0)
        answer(&call->request, &text,
               mcp_report_job(&calls->jobs, call->job, call->read.output.data, &text), false);
    return result <= 0;
}

static void receive_write(struct mcp_calls *calls, struct sandglass_message *message)
{
    struct mcp_call *call;

    TAILQ_FOREACH (call, &calls->list, link) {
        if (!call->write_request || call->write_request != sandglass_message_id(message))
            continue;
        call->write_request = 0;
        if (sandglass_message_error(message)) {
            mcp_answer_call(&call->request,
                            sandglass_get_string(message, "message") ?: "the write failed", NULL,
                            true);
            call_free(calls, call);
        }
        return;
    }
}

/* Returns whether anything came. */
static bool receive_all(struct mcp_calls *calls)
{
    struct mcp_session *session = calls->jobs.session;
    bool any = false;

    while (session->client) {
        CLEANUP_MESSAGE struct sandglass_message *message = NULL;
        int result = sandglass_receive(session->client, 0, &message);

        if (result == 0)
            break;
        any = true;
        if (result > 0) {
            receive_write(calls, message);
            mcp_images_receive(&calls->images, message);
            mcp_jobs_receive(&calls->jobs, message);
        } else if (result != -EINTR) {
            log_line("%s", sandglass_error(session->client));
            mcp_images_end(&calls->images, sandglass_error(session->client));
            mcp_session_disconnect(session);
            mcp_jobs_lose(&calls->jobs);
        }
    }
    return any;
}

int mcp_calls_advance(struct mcp_calls *calls)
{
    int64_t next_ms;

    receive_all(calls);
    /* sandglass_call() queues the other messages that it reads, and those never wake poll(). */
    do {
        int64_t now_ms = clock_now_ms();

        next_ms = mcp_images_advance(&calls->images, now_ms);
        for (struct mcp_call *call = TAILQ_FIRST(&calls->list), *next; call; call = next) {
            next = TAILQ_NEXT(call, link);
            if (call_advance(calls, call, now_ms)) {
                call_free(calls, call);
                continue;
            }
            if (call->request.progress_token && now_ms >= call->progress_ms)
                report_progress(calls, call, now_ms);
            next_ms = MIN(next_ms, MIN(call->look_ms, call->deadline_ms) - now_ms);
        }
    } while (receive_all(calls));
    return next_ms == INT64_MAX ? -1 : (int)next_ms;
}

void mcp_calls_init(struct mcp_calls *calls, struct mcp_protocol *protocol,
                    struct mcp_session *session)
{
    *calls = (struct mcp_calls){.protocol = protocol, .images.session = session};
    TAILQ_INIT(&calls->list);
    mcp_jobs_init(&calls->jobs, session);
}

void mcp_calls_free(struct mcp_calls *calls)
{
    for (struct mcp_call *call = TAILQ_FIRST(&calls->list), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        call_free(calls, call);
    }
    mcp_images_end(&calls->images, NULL);
    mcp_jobs_free(&calls->jobs);
}
