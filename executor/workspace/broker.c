#include "executor/workspace/broker.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "executor/launcher/lookups.h"
#include "executor/launcher/refused.h"
#include "executor/launcher/trace.h"
#include "executor/workspace/undo/tracker.h"
#include "lib/alloc.h"

/* Since Linux 6.6: the job and the init hand one processor back and forth. */
#define NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define NOTIF_SYNC_WAKE_UP 1UL

#define NEVER INT64_MAX

/* In the order in which they see a call. One that only looks goes before one that answers. */
static const struct broker_handler *const handlers[BROKER_MAX_HANDLERS + 1] = {
    &undo_handler,
    &trace_handler,
    &refused_handler,
    NULL,
};

void broker_note(struct broker_job *job, const char *format, ...)
{
    va_list arguments;

    if (job->note.length >= WIRE_INLINE_BYTES)
        return;
    if (job->note.length)
        buffer_append_string(&job->note, "; ");
    va_start(arguments, format);
    buffer_vprintf(&job->note, format, arguments);
    va_end(arguments);
}

void broker_send(const struct broker_job *job, enum message_type type, const void *body,
                 size_t length)
{
    const struct message message = {
        .type = type, .stub = job->stub, .body = body, .length = length};

    /* If a message is lost, shutdown() keeps the daemon from giving a result without it. */
    if (wire_send(job->broker->channel, &message, 0) < 0)
        shutdown(job->broker->channel, SHUT_RDWR);
}

void broker_wake_at(struct broker_job *job, const void *state, int64_t when_ms)
{
    for (size_t i = 0; handlers[i]; i++)
        if (job->handlers[i].state == state)
            job->handlers[i].wake_ms = when_ms;
}

void *broker_state(const struct broker_job *job, const struct broker_handler *handler)
{
    for (size_t i = 0; handlers[i]; i++)
        if (handlers[i] == handler)
            return job->handlers[i].state;
    return NULL;
}

static int consult(struct broker_job *job, const struct call_seen *call)
{
    int answer = BROKER_CONTINUE;

    for (size_t i = 0; handlers[i] && answer == BROKER_CONTINUE; i++)
        if (handlers[i]->call && (job->handlers[i].wanted & call->operation))
            answer = handlers[i]->call(job, job->handlers[i].state, call);
    return answer;
}

void broker_announce(struct broker_job *job, enum broker_op operation, const char *from,
                     const char *path)
{
    const struct call_seen call = {.operation = operation, .from = from ? from : "", .path = path};

    for (size_t i = 0; handlers[i]; i++)
        if (handlers[i]->announced && (job->handlers[i].wanted & operation))
            handlers[i]->announced(job, job->handlers[i].state, &call);
}

unsigned broker_wanted(const struct layout *layout)
{
    unsigned wanted = 0;

    for (size_t i = 0; handlers[i] && layout->plan->confinement.mode != MODE_NONE; i++)
        wanted |= handlers[i]->wants(layout);
    return wanted;
}

int broker_add(struct broker *broker, uint64_t stub, struct broker_job **added, int *stub_socket)
{
    bool listens = broker_wanted(broker->layout) != 0;
    int pair[2] = {-1, -1};

    if (listens && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    struct broker_job *job = *added = xcalloc(1, sizeof(*job));
    *job = (struct broker_job){.broker = broker, .stub = stub, .socket = pair[0], .listener = -1};
    *stub_socket = pair[1];
    for (size_t i = 0; handlers[i]; i++) {
        job->handlers[i].wake_ms = NEVER;
        job->handlers[i].wanted = listens ? handlers[i]->wants(broker->layout) : 0;
        if (job->handlers[i].wanted)
            job->handlers[i].state = xcalloc(1, MAX(handlers[i]->state_bytes, 1));
    }
    LIST_INSERT_HEAD(&broker->jobs, job, link);
    return 0;
}

static void hear_stub(struct broker_job *job)
{
    while (job->socket >= 0) {
        struct passed_fds passed = {0};
        ssize_t length =
            io_receive(job->socket, &job->undo, sizeof(job->undo), &passed, MSG_DONTWAIT);

        if (length == -EAGAIN)
            return;
        if (length > 0 && passed.count == 1 && !job->attended) {
            job->listener = fd_take(&passed.fds[0]);
            job->attended = true;
            ioctl(job->listener, NOTIF_SET_FLAGS, NOTIF_SYNC_WAKE_UP);
            if (job->broker->lulls.history && job->broker->lulls.history->count == 0)
                lulls_note_call(&job->broker->lulls, job->broker->proc, 0);
        } else {
            fd_close(&job->socket);
        }
        io_close_fds(&passed);
    }
}

static void serve_call(struct broker_job *job)
{
    static struct call_paths paths;
    struct seccomp_notif request = {0};
    struct call_seen call;

    /* ENOENT: a signal took the call back. */
    if (ioctl(job->listener, SECCOMP_IOCTL_NOTIF_RECV, &request) < 0)
        return;
    struct broker *broker = job->broker;

    if (broker->lulls.history && calls_may_change(request.data.nr))
        lulls_note_call(&broker->lulls, broker->proc, (pid_t)request.pid);
    const struct thread thread = {broker->proc, broker->anchor, (pid_t)request.pid,
                                  broker->layout->plan->confinement.nested_namespaces};
    calls_read(&thread, &request, &paths, &call);
    /* Had the thread died, its id could be another's, and so could what was read. */
    if (ioctl(job->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &request.id) < 0)
        return;
    lookups_recognize(&call);
    int answer = consult(job, &call);
    if (call.operation == OP_REFUSED && request.data.nr != SYS_seccomp)
        answer = -calls_refusal(&request.data);
    struct seccomp_notif_resp response = {
        .id = request.id,
        .error = MIN(answer, 0),
        .flags = answer == BROKER_CONTINUE ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0,
    };
    ioctl(job->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

static void serve(struct broker_job *job, int events)
{
    bool of_listener = job->attended;

    hear_stub(job);
    if (of_listener && (events & POLLIN))
        serve_call(job);
    else if (of_listener && (events & POLLHUP))
        job->deserted = true; /* a close takes long enough to be left until after the result */
}

/* Returns when the next is due. */
static int64_t wake_handlers(struct broker *broker, int64_t now_ms)
{
    int64_t next_ms = lulls_check(&broker->lulls, broker->proc, now_ms);
    struct broker_job *job;

    LIST_FOREACH (job, &broker->jobs, link) {
        for (size_t i = 0; handlers[i]; i++) {
            if (job->handlers[i].wake_ms <= now_ms) {
                job->handlers[i].wake_ms = NEVER;
                handlers[i]->wake(job, job->handlers[i].state);
            }
            next_ms = MIN(next_ms, job->handlers[i].wake_ms);
        }
    }
    return next_ms;
}

/* Puts `watched` and then a descriptor for each job in `polled`, and returns how many. */
static size_t list_polled(struct broker *broker, const struct pollfd *watched, size_t count)
{
    size_t total = count;
    struct broker_job *job;

    LIST_FOREACH (job, &broker->jobs, link)
        total++;
    if (total > broker->polled_capacity) {
        broker->polled = xreallocarray(broker->polled, total, sizeof(*broker->polled));
        broker->polled_capacity = total;
    }
    memcpy(broker->polled, watched, count * sizeof(*watched));
    LIST_FOREACH (job, &broker->jobs, link)
        broker->polled[count++] = (struct pollfd){job->deserted   ? -1
                                                  : job->attended ? job->listener
                                                                  : job->socket,
                                                  POLLIN, 0};
    return total;
}

int broker_poll(struct broker *broker, struct pollfd *watched, size_t count, int wait_ms)
{
    int64_t now_ms = clock_now_ms();
    int64_t end_ms = wait_ms < 0 ? NEVER : now_ms + wait_ms;
    int ready = 0;

    do {
        int64_t next_ms = wake_handlers(broker, now_ms);
        int64_t until_ms = MIN(next_ms, end_ms);
        size_t total = list_polled(broker, watched, count);
        const struct pollfd *polled = broker->polled;
        struct broker_job *job;

        if (poll(broker->polled, total, until_ms == NEVER ? -1 : (int)MAX(until_ms - now_ms, 0)) <
            0)
            return -1;
        for (size_t i = 0; i < count; i++, polled++) {
            watched[i].revents = polled->revents;
            ready += polled->revents != 0;
        }
        LIST_FOREACH (job, &broker->jobs, link) {
            if (polled->revents)
                serve(job, polled->revents);
            polled++;
        }
        now_ms = clock_now_ms();
    } while (ready == 0 && now_ms < end_ms);
    return ready;
}

void broker_finish(struct broker_job *job)
{
    hear_stub(job);
    for (size_t i = BROKER_MAX_HANDLERS; i-- > 0;) {
        if (handlers[i] && job->handlers[i].wanted && handlers[i]->finish)
            handlers[i]->finish(job, job->handlers[i].state);
        job->handlers[i].wanted = 0;
        job->handlers[i].wake_ms = NEVER;
    }
}

void broker_remove(struct broker_job *job)
{
    for (size_t i = 0; i < BROKER_MAX_HANDLERS; i++)
        free(job->handlers[i].state);
    LIST_REMOVE(job, link);
    fd_close(&job->socket);
    fd_close(&job->listener);
    buffer_free(&job->note);
    free(job);
}
