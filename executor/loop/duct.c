#include "executor/loop/duct.h"

#include <fcntl.h>

#include "executor/loop/internal.h"
#include "executor/loop/typing.h"
#include "lib/io.h"

#define USUAL_PIPE_BYTES (64 * (size_t)KIB)
/* A read this large shows a flood, which moves in far fewer wake-ups through a larger pipe. */
#define FLOOD_BYTES (32 * KIB)
#define LARGE_PIPE_BYTES ((size_t)MIB)
/* A flood is gathered for this long, so that it costs the loop one turn and not one a write. */
#define GATHER_MS 2
#define GATHER_GAP_NS 200000
/* The writer waits while a read holds the pipe's lock, so several short reads beat a long one. */
#define READ_BYTES (32 * (size_t)KIB)
/* Pipe memory counts against a user's quota, past which all of its new pipes are tiny. */
#define MAX_ENLARGED 8
/* A terminal cannot tell how much it holds, but it is less than this. */
#define TERMINAL_BYTES (256 * (int)KIB)
/* While memory is short. */
#define SMALL_READ_BYTES (4 * (size_t)KIB)
#define NO_MEMORY_PAUSE_US 1000
#define MAX_RETRY_MS 64

struct duct {
    struct fd_watch watch;
    struct lane *lane;
    duct_answer *answer; /* NULL once closed */
    void *owner;
    bool calling;
    struct timer retry; /* of typing that has to wait for the reader */
    int64_t retry_ms;

    /* A worker's, while `calling`. */
    struct task task;
    struct buffer bytes;
    struct winsize size;
    struct typing typing;
    bool terminal, flooded, enlarged;
};

static int enlarged_count;

static struct duct *duct_of(struct task *task)
{
    return CONTAINER_OF(task, struct duct, task);
}

/* On a worker, so the loop goes on. To give up would lose bytes from the middle of a stream. */
static char *wait_for_room(struct buffer *bytes, size_t wanted)
{
    char *room;

    while (!(room = buffer_reserve(bytes, wanted))) {
        bytes->failed = false;
        usleep(NO_MEMORY_PAUSE_US);
    }
    return room;
}

static int read_some(struct duct *duct, size_t wanted)
{
    ssize_t got = read(duct->watch.fd, wait_for_room(&duct->bytes, wanted), wanted);

    if (got < 0)
        return -errno;
    buffer_commit(&duct->bytes, (size_t)got);
    return (int)got;
}

static bool more_follows(const struct duct *duct)
{
    struct pollfd state = {.fd = duct->watch.fd, .events = POLLIN};

    return duct->flooded && ppoll(&state, 1, &(struct timespec){0, GATHER_GAP_NS}, NULL) > 0;
}

static int work_read(struct task *task)
{
    struct duct *duct = duct_of(task);
    size_t most = duct->flooded ? LARGE_PIPE_BYTES : USUAL_PIPE_BYTES;
    int64_t until_ms = clock_now_ms() + GATHER_MS;
    int got;

    if (duct->flooded && !duct->enlarged)
        fcntl(duct->watch.fd, F_SETPIPE_SZ, (int)LARGE_PIPE_BYTES);
    duct->enlarged = duct->flooded;
    if (!buffer_reserve(&duct->bytes, most))
        most = SMALL_READ_BYTES;
    do
        got = read_some(duct, MIN(most - duct->bytes.length, READ_BYTES));
    while (duct->bytes.length < most && clock_now_ms() < until_ms &&
           (got > 0 || (got == -EAGAIN && more_follows(duct))));
    return duct->bytes.length ? (int)duct->bytes.length : got;
}

/* Only what is there now, as whoever else holds the other end could write on for ever. */
static int work_drain(struct task *task)
{
    struct duct *duct = duct_of(task);
    int left = TERMINAL_BYTES, got = 1;

    if (!isatty(duct->watch.fd) && ioctl(duct->watch.fd, FIONREAD, &left) < 0)
        return -errno;
    for (; left > 0 && got > 0; left -= got)
        got = read_some(duct, (size_t)left);
    return (int)duct->bytes.length;
}

static int work_write(struct task *task)
{
    struct duct *duct = duct_of(task);
    ssize_t sent;

    if (duct->bytes.failed) {
        usleep(NO_MEMORY_PAUSE_US);
        return -EAGAIN;
    }
    if (duct->terminal)
        return typing_write(&duct->typing, duct->watch.fd, duct->bytes.data, duct->bytes.length);
    sent = write(duct->watch.fd, duct->bytes.data, duct->bytes.length);
    return sent < 0 ? -errno : (int)sent;
}

static int work_resize(struct task *task)
{
    return ioctl(duct_of(task)->watch.fd, TIOCSWINSZ, &duct_of(task)->size) < 0 ? -errno : 0;
}

static void call(struct duct *duct)
{
    duct->calling = true;
    lane_submit(duct->lane, &duct->task);
}

static void retry(struct timer *timer)
{
    call(CONTAINER_OF(timer, struct duct, retry));
}

static void destroy(struct duct *duct)
{
    timer_stop(&duct->retry);
    fd_watch_set(&duct->watch, 0);
    lane_close(duct->lane, duct->watch.fd);
    enlarged_count -= duct->flooded;
    buffer_free(&duct->bytes);
    free(duct);
}

/* The owner may close the duct, or make its next request, from inside the answer. */
static void answer_owner(struct duct *duct, int result)
{
    CLEANUP_BUFFER struct buffer lent = duct->bytes;

    duct->bytes = (struct buffer){0};
    duct->answer(duct->owner, result, &lent);
}

static void call_done(struct task *task, int result)
{
    struct duct *duct = duct_of(task);

    duct->calling = false;
    if (!duct->answer) {
        destroy(duct);
        return;
    }
    if (task->work == work_write && result == -EINPROGRESS) {
        duct->retry_ms = MIN(2 * duct->retry_ms + 1, MAX_RETRY_MS);
        /* To the owner this is a request that found no room, and it asks again. */
        answer_owner(duct, -EAGAIN);
        return;
    }
    duct->retry_ms = 0;
    if (task->work == work_read && result >= FLOOD_BYTES && !duct->flooded &&
        enlarged_count < MAX_ENLARGED) {
        duct->flooded = true;
        enlarged_count++;
    }
    answer_owner(duct, result);
}

static unsigned poll_now(const struct duct *duct)
{
    struct pollfd state = {.fd = duct->watch.fd, .events = POLLIN};

    return poll(&state, 1, 0) < 0 ? POLLIN : (unsigned)state.revents;
}

static void ready(struct fd_watch *watch, unsigned revents)
{
    struct duct *duct = CONTAINER_OF(watch, struct duct, watch);
    bool reading = duct->task.work == work_read;
    bool over = revents & (POLLHUP | POLLERR);

    /* The kernel looks for data first and a hang-up second, so last words can fall between. */
    if (reading && over)
        over = !(revents & POLLIN) && !(poll_now(duct) & POLLIN);
    fd_watch_set(watch, 0);
    if (over)
        answer_owner(duct, reading ? 0 : -EPIPE);
    else
        call(duct);
}

struct duct *duct_open(struct lane *lane, int fd, duct_answer *answer, void *owner)
{
    struct duct *duct = loop_allocate(sizeof(*duct));

    *duct = (struct duct){.lane = lane, .answer = answer, .owner = owner, .task.done = call_done};
    fd_watch_init(&duct->watch, lane->loop, fd, ready);
    timer_init(&duct->retry, lane->loop, retry);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    return duct;
}

void duct_close(struct duct *duct)
{
    if (duct && duct->calling && !lane_withdraw(&duct->task))
        duct->answer = NULL;
    else if (duct)
        destroy(duct);
}

void duct_read(struct duct *duct)
{
    duct->task.work = work_read;
    fd_watch_set(&duct->watch, POLLIN);
}

bool duct_drain(struct duct *duct)
{
    if (!(poll_now(duct) & POLLIN))
        return false;
    duct->task.work = work_drain;
    call(duct);
    return true;
}

void duct_write(struct duct *duct, const char *data, size_t length)
{
    buffer_append(&duct->bytes, data, MIN(length, USUAL_PIPE_BYTES));
    duct->task.work = work_write;
    if (duct->retry_ms)
        timer_set(&duct->retry, clock_now_ms() + duct->retry_ms);
    else
        fd_watch_set(&duct->watch, POLLOUT);
}

void duct_set_terminal(struct duct *duct)
{
    duct->terminal = true;
}

void duct_resize(struct duct *duct, struct winsize size)
{
    duct->size = size;
    duct->task.work = work_resize;
    call(duct);
}

bool duct_recall(struct duct *duct)
{
    if (duct->calling)
        return false;
    timer_stop(&duct->retry);
    fd_watch_set(&duct->watch, 0);
    buffer_free(&duct->bytes);
    return true;
}

bool duct_is_empty(const struct duct *duct)
{
    return !duct->calling && !(poll_now(duct) & POLLIN);
}

bool duct_is_hung_up(const struct duct *duct)
{
    return poll_now(duct) & POLLHUP;
}

bool duct_is_flooded(const struct duct *duct)
{
    return duct->flooded;
}
