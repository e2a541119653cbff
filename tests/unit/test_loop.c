#include "tests/unit/loop_support.h"

#include <fcntl.h>
#include <liburing.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "executor/loop/timers.h"
#include "lib/io.h"

#define TIMER_COUNT 200

static void heap_always_gives_the_soonest_timer(void **state)
{
    static struct timer timers[TIMER_COUNT];
    struct timers heap = {0};

    (void)state;
    for (int step = 0; step < 20000; step++) {
        struct timer *timer =
            heap.soonest && step % 4 == 0 ? heap.soonest : &timers[chance_below(TIMER_COUNT)];
        int64_t soonest_ms = INT64_MAX;

        if (timer->armed) {
            timers_remove(&heap, timer);
        } else {
            timer->due_ms = (int64_t)chance_below(1000);
            timers_insert(&heap, timer);
        }
        timer->armed = !timer->armed;
        for (int i = 0; i < TIMER_COUNT; i++)
            if (timers[i].armed)
                soonest_ms = MIN(soonest_ms, timers[i].due_ms);
        assert_int_equal(heap.soonest ? heap.soonest->due_ms : INT64_MAX, soonest_ms);
    }
}

struct reader {
    struct fd_watch watch;
    struct reader *rival;
    int *calls;
};

static struct reader *reader_new(struct loop *loop, int *calls,
                                 void (*ready)(struct fd_watch *watch, unsigned revents))
{
    struct reader *reader = test_calloc(1, sizeof(*reader));
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    assert_int_equal(io_write_all(ends[1], "abc", 3), 0);
    close(ends[1]);
    reader->calls = calls;
    fd_watch_init(&reader->watch, loop, ends[0], ready);
    fd_watch_set(&reader->watch, POLLIN);
    return reader;
}

static void reader_free(struct reader *reader)
{
    fd_watch_close(&reader->watch);
    test_free(reader);
}

static void read_one_byte(struct fd_watch *watch, unsigned revents)
{
    char byte;

    (void)revents;
    *CONTAINER_OF(watch, struct reader, watch)->calls += (int)read(watch->fd, &byte, 1);
}

static void set_again(struct timer *timer)
{
    timer_set(timer, 0);
}

static void timer_that_is_always_due_does_not_starve_a_descriptor(void **state)
{
    int bytes = 0;
    struct reader *reader = reader_new(*state, &bytes, read_one_byte);
    struct timer timer;

    timer_init(&timer, *state, set_again);
    timer_set(&timer, 0);
    for (int turn = 0; turn < 10; turn++)
        assert_int_equal(loop_turn(*state), 0);
    assert_int_equal(bytes, 3);
    timer_stop(&timer);
    reader_free(reader);
}

struct nagger {
    struct timer timer, nagged;
    int answers;
};

static void nag(struct timer *timer)
{
    timer_set(timer, 0);
    timer_set(&CONTAINER_OF(timer, struct nagger, timer)->nagged, 0);
}

static void answer_nagging(struct timer *timer)
{
    CONTAINER_OF(timer, struct nagger, nagged)->answers++;
}

static void timer_that_another_keeps_setting_still_fires(void **state)
{
    struct nagger nagger = {0};

    timer_init(&nagger.timer, *state, nag);
    timer_init(&nagger.nagged, *state, answer_nagging);
    timer_set(&nagger.timer, 0);
    for (int turn = 0; turn < 10; turn++)
        assert_int_equal(loop_turn(*state), 0);
    timer_stop(&nagger.timer);
    timer_stop(&nagger.nagged);
    assert_in_range(nagger.answers, 4, 10);
}

static void free_both(struct fd_watch *watch, unsigned revents)
{
    struct reader *reader = CONTAINER_OF(watch, struct reader, watch);

    (void)revents;
    ++*reader->calls;
    reader_free(reader->rival);
    reader_free(reader);
}

static void watch_freed_with_its_event_pending_is_not_called(void **state)
{
    int calls = 0;
    struct reader *first = reader_new(*state, &calls, free_both);

    first->rival = reader_new(*state, &calls, free_both);
    first->rival->rival = first;
    assert_int_equal(loop_turn(*state), 0);
    assert_int_equal(loop_turn(*state), 0);
    assert_int_equal(calls, 1);
}

struct outcome {
    struct task task;
    int result;
};

static void keep_result(struct task *task, int result)
{
    CONTAINER_OF(task, struct outcome, task)->result = result;
}

static void task_reports_the_error_of_its_system_call(void **state)
{
    struct outcome outcome = {{.done = keep_result}, 1};

    loop_rmdir(*state, &outcome.task, AT_FDCWD, "/no/such/folder");
    while (outcome.result == 1)
        assert_int_equal(loop_turn(*state), 0);
    assert_int_equal(outcome.result, -ENOENT);
}

static void task_that_hangs_holds_up_no_other(void **state)
{
    static const char more_than_a_pipe_holds[2 * MIB];
    struct outcome stuck = {{.done = keep_result}, 1}, quick = {{.done = keep_result}, 1};
    int ends[2];

    signal(SIGPIPE, SIG_IGN);
    assert_int_equal(pipe(ends), 0);
    loop_write(*state, &stuck.task, ends[1], more_than_a_pipe_holds,
               sizeof(more_than_a_pipe_holds));
    loop_fsync(*state, &quick.task, -1);
    while (quick.result == 1)
        assert_int_equal(loop_turn(*state), 0);
    assert_int_equal(quick.result, -EBADF);
    assert_int_equal(stuck.result, 1);
    close(ends[0]);
    while (stuck.result == 1)
        assert_int_equal(loop_turn(*state), 0);
    close(ends[1]);
}

/* Reads a byte from `gate`, so it hangs until the test lets it through. */
struct gated {
    struct task task;
    int gate;
    bool done;
};

static int pass_gate(struct task *task)
{
    return (int)read(CONTAINER_OF(task, struct gated, task)->gate, &(char){0}, 1);
}

static void note_passed(struct task *task, int result)
{
    CONTAINER_OF(task, struct gated, task)->done = result >= 0;
}

static void full_lane_holds_up_its_own_tasks_and_no_others(void **state)
{
    struct gated tasks[4];
    struct lane full, other;
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    lane_init(&full, *state, 1);
    lane_init(&other, *state, 1);
    for (int i = 0; i < 4; i++) {
        tasks[i] = (struct gated){{.work = pass_gate, .done = note_passed},
                                  i == 0 ? ends[0] : open("/dev/null", O_RDONLY),
                                  false};
        lane_submit(i < 3 ? &full : &other, &tasks[i].task);
    }
    while (!tasks[3].done)
        assert_int_equal(loop_turn(*state), 0);
    assert_false(tasks[0].done || tasks[1].done);
    close(ends[1]);
    finish_tasks(*state);
    assert_true(tasks[0].done && tasks[1].done && tasks[2].done);
    for (int i = 0; i < 4; i++)
        close(tasks[i].gate);
}

static void close_on_a_lane_waits_for_the_stopped_poll(void **state)
{
    struct fd_watch watch;
    struct lane lane;
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    lane_init(&lane, *state, 1);
    fd_watch_init(&watch, *state, ends[0], NULL);
    fd_watch_set(&watch, POLLIN);
    fd_watch_set(&watch, 0);
    lane_close(&lane, ends[0]);
    assert_int_equal(lane.running, 0);
    finish_tasks(*state);
    assert_int_equal(fcntl(ends[0], F_GETFD), -1);
    close(ends[1]);
}

/* The peer's shutdown wakes the poll, which finds nothing to report and would wait on. */
static void poll_stopped_just_after_an_idle_wake_up_lets_go(void **state)
{
    struct fd_watch watch;
    struct timer hurry;
    struct lane lane;
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    lane_init(&lane, *state, 1);
    timer_init(&hurry, *state, set_again);
    timer_set(&hurry, 0);
    fd_watch_init(&watch, *state, ends[0], NULL);
    fd_watch_set(&watch, POLLIN);
    assert_int_equal(loop_turn(*state), 0);
    assert_int_equal(shutdown(ends[1], SHUT_RD), 0);
    fd_watch_set(&watch, 0);
    lane_close(&lane, ends[0]);
    for (int turn = 0; turn < 10 && !lane.running; turn++)
        assert_int_equal(loop_turn(*state), 0);
    timer_stop(&hurry);
    assert_int_equal(lane.running, 1);
    finish_tasks(*state);
    close(ends[1]);
}

struct moved {
    struct transfer transfer;
    int result;
};

static void keep_count(struct transfer *transfer, int result)
{
    CONTAINER_OF(transfer, struct moved, transfer)->result = result;
}

static int await(struct loop *loop, struct moved *moved)
{
    assert_true(moved->transfer.busy);
    while (moved->transfer.busy)
        assert_int_equal(loop_turn(loop), 0);
    return moved->result;
}

static void ring_reads_and_writes_at_an_offset(void **state)
{
    CLEANUP_CLOSE int file = memfd_create("spool", MFD_CLOEXEC);
    struct moved moved = {.transfer.done = keep_count};
    char text[16] = "";
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    assert_int_equal(io_write_all(ends[1], "abcdef", 6), 0);
    close(ends[1]);
    loop_read(*state, &moved.transfer, ends[0], text, 2);
    assert_int_equal(await(*state, &moved), 2);
    loop_write_at(*state, &moved.transfer, file, 4, text, 2);
    assert_int_equal(await(*state, &moved), 2);
    loop_read(*state, &moved.transfer, ends[0], text, sizeof(text));
    assert_int_equal(await(*state, &moved), 4);
    loop_write_at(*state, &moved.transfer, file, 0, text, 4);
    assert_int_equal(await(*state, &moved), 4);
    loop_read(*state, &moved.transfer, ends[0], text, sizeof(text));
    assert_int_equal(await(*state, &moved), 0);
    assert_int_equal(pread(file, text, sizeof(text), 0), 6);
    assert_string_equal(text, "cdefab");
    close(ends[0]);
}

static void send_to_a_closed_peer_fails_without_a_signal(void **state)
{
    struct moved moved = {.transfer.done = keep_count};
    int ends[2];

    signal(SIGPIPE, SIG_DFL);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    loop_send(*state, &moved.transfer, ends[0], "abc", 3);
    assert_int_equal(await(*state, &moved), 3);
    assert_int_equal(read(ends[1], (char[8]){0}, 8), 3);
    close(ends[1]);
    loop_send(*state, &moved.transfer, ends[0], "abc", 3);
    assert_int_equal(await(*state, &moved), -EPIPE);
    close(ends[0]);
}

static void send_that_waits_for_room_can_be_cancelled(void **state)
{
    static const char filling[4 * KIB];
    struct moved moved = {.transfer.done = keep_count};
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    while (send(ends[0], filling, sizeof(filling), MSG_DONTWAIT) > 0)
        continue;
    loop_send(*state, &moved.transfer, ends[0], filling, sizeof(filling));
    loop_cancel(*state, &moved.transfer);
    assert_int_equal(await(*state, &moved), -ECANCELED);
    close(ends[0]);
    close(ends[1]);
}

/* Makes the operation on a file of the test's own. The ring is the first member of a loop. */
static int try_operation(struct loop *loop, int operation, unsigned flags)
{
    struct io_uring *ring = (struct io_uring *)loop;
    CLEANUP_CLOSE int file = memfd_create("target", MFD_CLOEXEC);
    struct io_uring_sqe *entry = io_uring_get_sqe(ring);
    struct io_uring_cqe *completion;
    int result;

    io_uring_prep_rw(operation, entry, file, NULL, 0, 0);
    io_uring_sqe_set_flags(entry, flags);
    io_uring_sqe_set_data(entry, entry);
    assert_true(io_uring_submit(ring) > 0);
    assert_int_equal(io_uring_wait_cqe(ring, &completion), 0);
    assert_ptr_equal(io_uring_cqe_get_data(completion), entry);
    result = completion->res;
    io_uring_cqe_seen(ring, completion);
    return result;
}

static void ring_refuses_what_is_not_on_its_allow_list(void **state)
{
    static const int refused[] = {IORING_OP_NOP,    IORING_OP_FSYNC,   IORING_OP_OPENAT,
                                  IORING_OP_SOCKET, IORING_OP_CONNECT, IORING_OP_SENDMSG};

    assert_int_equal(try_operation(*state, IORING_OP_WRITE, 0), 0);
    assert_int_equal(try_operation(*state, IORING_OP_WRITE, IOSQE_IO_LINK), -EACCES);
    for (size_t i = 0; i < ARRAY_LENGTH(refused); i++)
        assert_int_equal(try_operation(*state, refused[i], 0), -EACCES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(heap_always_gives_the_soonest_timer),
        WITH_LOOP(timer_that_is_always_due_does_not_starve_a_descriptor),
        WITH_LOOP(timer_that_another_keeps_setting_still_fires),
        WITH_LOOP(watch_freed_with_its_event_pending_is_not_called),
        WITH_LOOP(full_lane_holds_up_its_own_tasks_and_no_others),
        WITH_LOOP(close_on_a_lane_waits_for_the_stopped_poll),
        WITH_LOOP(poll_stopped_just_after_an_idle_wake_up_lets_go),
        WITH_LOOP(ring_reads_and_writes_at_an_offset),
        WITH_LOOP(send_to_a_closed_peer_fails_without_a_signal),
        WITH_LOOP(send_that_waits_for_room_can_be_cancelled),
        WITH_LOOP(ring_refuses_what_is_not_on_its_allow_list),
        WITH_LOOP(task_that_hangs_holds_up_no_other),
        WITH_LOOP(task_reports_the_error_of_its_system_call),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
