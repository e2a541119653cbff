#include "tests/unit/loop_support.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>

#include "executor/loop/share.h"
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
    assert_false(lane_withdraw(&tasks[0].task));
    assert_true(lane_withdraw(&tasks[1].task));
    close(ends[1]);
    finish_tasks(*state);
    assert_true(tasks[0].done && !tasks[1].done && tasks[2].done);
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

struct glutton {
    struct claim claim;
    struct share *share;
    int runs;
};

static void use_up_share(struct claim *claim)
{
    struct glutton *glutton = CONTAINER_OF(claim, struct glutton, claim);

    glutton->runs++;
    while (share_has_time(glutton->share))
        continue;
    share_queue(glutton->share, claim);
}

static void many_claims_on_one_share_get_no_more_turns_than_one(void **state)
{
    struct glutton gluttons[4];
    struct share crowded, single;

    share_init(&crowded, *state);
    share_init(&single, *state);
    for (int i = 0; i < 4; i++) {
        gluttons[i] = (struct glutton){{.run = use_up_share}, i < 3 ? &crowded : &single, 0};
        share_queue(gluttons[i].share, &gluttons[i].claim);
    }
    for (int turn = 0; turn < 6; turn++)
        assert_int_equal(loop_turn(*state), 0);
    for (int i = 0; i < 4; i++) {
        assert_int_equal(gluttons[i].runs, i < 3 ? 2 : 6);
        share_withdraw(gluttons[i].share, &gluttons[i].claim);
    }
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
        WITH_LOOP(many_claims_on_one_share_get_no_more_turns_than_one),
        WITH_LOOP(task_that_hangs_holds_up_no_other),
        WITH_LOOP(task_reports_the_error_of_its_system_call),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
