#include "executor/session/rpc/visit.h"

#include <string.h>
#include <sys/socket.h>

#include "executor/bounds.h"
#include "executor/loop/socket.h"
#include "executor/session/rpc/encode.h"
#include "lib/alloc.h"
#include "lib/jsonread.h"
#include "lib/jsonscan.h"

#define READ_BYTES (64 * KIB)
#define MAX_ANSWER_DEPTH 128
/* For an answer that is due at once. The other session may have been stopped. */
#define PATIENCE_MS (3 * SECOND_MS)

/* One socket, for one job and one of root's connections. It closes when nothing is awaited. */
struct visit {
    LIST_ENTRY(visit) link;
    struct attachment attachment;
    struct session *session;
    char id[JOB_ID_BYTES];
    struct fd_watch socket;
    struct inbox inbox;
    struct outbox outbox;
    TAILQ_HEAD(, passed) requests;
    int follows; /* each job.attach that was passed on, until the job's end comes back for it */
    struct timer timer;
    struct ask ask;
};

struct passed {
    TAILQ_ENTRY(passed) link;
    struct request *request;
    struct visit *visit;
};

static void visit_free(struct visit *visit)
{
    while (!TAILQ_EMPTY(&visit->requests))
        request_fail(TAILQ_FIRST(&visit->requests)->request, RPC_WRONG_STATE,
                     "the session of the job's owner has ended; try again");
    fd_watch_set(&visit->socket, 0);
    socket_close(visit->outbox.lane, visit->socket.fd);
    timer_stop(&visit->timer);
    session_drop_ask(visit->session, &visit->ask);
    connection_detach(&visit->attachment);
    buffer_free(&visit->inbox.bytes);
    outbox_free(&visit->outbox);
    LIST_REMOVE(visit, link);
    free(visit);
}

static bool spells(struct json_span span, const char *json)
{
    return span.data && span.length == strlen(json) && memcmp(span.data, json, span.length) == 0;
}

static void put_members(struct buffer *out, struct json_span object)
{
    json_scan_compact(out, (struct json_span){object.data + 1, object.length - 2});
}

static bool pass_answer(struct visit *visit, struct json_span line)
{
    struct json_span result = json_scan_member(line, "result");
    json_auto_t *refusal = result.data ? NULL : json_read(line.data, line.length, 0, NULL);
    const json_t *error = json_object_get(refusal, "error");
    struct passed *passed;

    TAILQ_FOREACH (passed, &visit->requests, link)
        if (spells(json_scan_member(line, "id"), passed->request->id))
            break;
    if (passed && result.data && result.data[0] == '{') {
        put_members(request_begin(passed->request), result);
        request_end(passed->request);
    } else if (passed) {
        visit->follows -=
            visit->follows && strcmp(passed->request->method->name, "job.attach") == 0;
        request_fail(passed->request, (int)json_integer_value(json_object_get(error, "code")), "%s",
                     json_string_value(json_object_get(error, "message")) ?: "");
    }
    return true;
}

/* An object may repeat a key, and parsers differ on which counts, so the first and last must do. */
static bool pass_notification(struct visit *visit, struct json_span line)
{
    struct json_span method = json_scan_member(line, "method");
    struct json_span params = json_scan_member(line, "params"), id = json_scan_member(params, "id");
    json_auto_t *parsed =
        json_read(params.data ?: "", params.length, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    const char *last_id = json_string_value(json_object_get(parsed, "id"));
    bool is_state = spells(method, "\"job.state\"");

    if (!visit->follows || !(is_state || spells(method, "\"job.output\"")) || !last_id ||
        strcmp(last_id, visit->id) != 0 || id.length != JOB_ID_LENGTH + 2 ||
        memcmp(id.data + 1, visit->id, JOB_ID_LENGTH) != 0)
        return false;
    visit->follows -= is_state && spells(json_scan_member(params, "state"), "\"done\"");
    put_members(
        notification_begin(visit->attachment.connection, is_state ? "job.state" : "job.output"),
        params);
    notification_end(visit->attachment.connection, NULL);
    return true;
}

/* False once the other session has gone, or has said what it should not. */
static bool take_lines(struct visit *visit)
{
    ssize_t got = socket_receive(visit->socket.fd, buffer_reserve(&visit->inbox.bytes, READ_BYTES),
                                 READ_BYTES);
    bool sound = got > 0 || got == -EAGAIN;

    buffer_commit(&visit->inbox.bytes, (size_t)MAX(got, 0));
    for (struct line line; sound && inbox_take(&visit->inbox, MAX_UNSENT_ANSWER_BYTES, &line);) {
        struct json_span text = {line.data, line.length};

        sound =
            line.whole && json_scan_check(text, MAX_ANSWER_DEPTH) == 0 &&
            (json_scan_member(text, "method").data ? pass_notification : pass_answer)(visit, text);
    }
    return sound;
}

/* A follower whose visit has broken off still hears of the job's end, from the monitor. */
static void status_replied(struct ask *ask, enum event_type type, struct bytes body,
                           struct passed_fds *fds)
{
    struct visit *visit = CONTAINER_OF(ask, struct visit, ask);
    struct job *job = type == EVENT_REPLY ? job_unpack(visit->session, &body) : NULL;

    (void)fds;
    visit->follows *= job != NULL;
    for (; visit->follows && job_is_done(job); visit->follows--) {
        encode_status(notification_begin(visit->attachment.connection, "job.state"), job, true);
        notification_end(visit->attachment.connection, NULL);
    }
    if (job)
        job_release(job);
    timer_set(&visit->timer, clock_now_ms() + (visit->follows ? SECOND_MS : 0));
}

static void check(struct timer *timer)
{
    struct visit *visit = CONTAINER_OF(timer, struct visit, timer);
    bool broken = visit->socket.fd < 0;

    if (broken && visit->follows)
        session_send(visit->session, REQUEST_STATUS, NO_CONNECTION,
                     &(struct params){.id = visit->id}, &visit->ask);
    else if (broken || (TAILQ_EMPTY(&visit->requests) && !visit->follows &&
                        outbox_waiting(&visit->outbox) == 0))
        visit_free(visit);
}

static void exchange(struct attachment *attachment)
{
    struct visit *visit = CONTAINER_OF(attachment, struct visit, attachment);

    if (outbox_flush(&visit->outbox, visit->socket.fd, true) < 0 || !take_lines(visit))
        socket_close(visit->outbox.lane, fd_take(&visit->socket.fd));
    else
        fd_watch_set(&visit->socket, POLLIN | (outbox_waiting(&visit->outbox) ? POLLOUT : 0));
    timer_set(&visit->timer, 0);
}

static void socket_ready(struct fd_watch *watch, unsigned revents)
{
    (void)revents;
    fd_watch_set(watch, 0);
    connection_when_writable(&CONTAINER_OF(watch, struct visit, socket)->attachment);
}

static void connection_lost(struct attachment *attachment)
{
    visit_free(CONTAINER_OF(attachment, struct visit, attachment));
}

static void request_released(struct request *request)
{
    struct passed *passed = request->state;

    TAILQ_REMOVE(&passed->visit->requests, passed, link);
    if (passed->visit->socket.fd >= 0)
        timer_set(&passed->visit->timer, 0);
}

static void lose_patience(struct timer *timer)
{
    struct request *request = CONTAINER_OF(timer, struct request, timer);

    if (!request->listener.job) {
        request_fail(request, RPC_WRONG_STATE, "the session of the job's owner does not answer");
        return;
    }
    encode_status(request_begin(request), request->listener.job, true);
    request_end(request);
}

static void pass_on(struct visit *visit, struct request *request)
{
    const char *method = request->method->name;
    int64_t wait_ms = strcmp(method, "job.wait") == 0    ? request->params.timeout_ms
                      : strcmp(method, "job.write") == 0 ? FIELD_UNSET
                                                         : 0;
    struct passed *passed = arena_alloc(&request->arena, 1, sizeof(*passed));

    buffer_append(&visit->outbox.bytes, request->line.data, request->line.length);
    buffer_append_byte(&visit->outbox.bytes, '\n');
    visit->follows += strcmp(method, "job.attach") == 0;
    if (!visit->attachment.waiting)
        fd_watch_set(&visit->socket, POLLIN | POLLOUT);
    if (!request->id) {
        request_free(request);
        return;
    }
    *passed = (struct passed){.request = request, .visit = visit};
    TAILQ_INSERT_TAIL(&visit->requests, passed, link);
    request->state = passed;
    request->release = request_released;
    timer_init(&request->timer, visit->session->loop, lose_patience);
    if (wait_ms != FIELD_UNSET)
        timer_set(&request->timer, clock_now_ms() + MIN(wait_ms, INT32_MAX) + PATIENCE_MS);
}

static void connected(struct request *request, struct bytes reply, struct passed_fds *fds)
{
    struct session *session = request->session;
    struct visit *visit;

    (void)reply;
    if (fds->count == 0) {
        request_fail(request, RPC_LIMIT, "your session has reached its limit on open files");
        return;
    }
    visit = xcalloc(1, sizeof(*visit));
    *visit = (struct visit){
        .attachment = {.cut = connection_lost, .write = exchange, .owes_message = true},
        .session = session,
        .ask.replied = status_replied,
    };
    memcpy(visit->id, request->params.common.id, JOB_ID_LENGTH);
    TAILQ_INIT(&visit->requests);
    fd_watch_init(&visit->socket, session->loop, fds->fds[--fds->count], socket_ready);
    socket_refuse_fds(visit->socket.fd);
    outbox_init(&visit->outbox, loop_stray_lane(session->loop));
    timer_init(&visit->timer, session->loop, check);
    connection_attach(request->attachment.connection, &visit->attachment);
    LIST_INSERT_HEAD(&session->visits, visit, link);
    pass_on(visit, request);
}

void visit_job(struct request *request)
{
    struct visit *visit;

    LIST_FOREACH (visit, &request->session->visits, link)
        if (visit->attachment.connection == request->attachment.connection &&
            visit->socket.fd >= 0 && strcmp(visit->id, request->params.common.id) == 0)
            break;
    if (visit)
        pass_on(visit, request);
    else
        request_ask(request, REQUEST_VISIT, &request->params.common, connected);
}

struct job *visit_unless_own(struct request *request)
{
    struct job *job = session_find_job(request->session, request->params.common.id);
    struct error error;

    if (!job && request->session->setup.caller_uid == 0) {
        request_keep_line(request);
        visit_job(request);
    } else if (!job) {
        request_fail_with(request, refuse_job(request->params.common.id, &error), &error);
    }
    return job;
}
