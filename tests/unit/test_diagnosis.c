/* Diagnoses of jobs that move on between the sample and the inspection, or during it. */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "executor/observer/diagnosis/family.h"

#define WINDOW_MS INT64_C(3000)
#ifdef __SANITIZE_ADDRESS__
#define NAP_ROUNDS 100 /* a fork() takes twenty times as long */
#else
#define NAP_ROUNDS 1000
#endif

static const struct watch_terms terms = {.window_ms = WINDOW_MS, .interval_ms = WINDOW_MS / 12};

struct job {
    bool repeats;  /* its shell keeps waking */
    bool subshell; /* the shell reads from a child, which does the reading in its place */
};

/* Runs in a child, and never returns. */
static void act_as_shell(int source, bool subshell)
{
    int ends[2];
    char byte;

    if (subshell && pipe(ends) == 0) {
        if (fork() == 0)
            dup2(ends[1], STDOUT_FILENO);
        else
            source = ends[0];
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* If the tests run in the background, this would pass for a shell's background job. */
    signal(SIGINT, SIG_DFL);
    dup2(source, STDIN_FILENO);
    closefrom(STDERR_FILENO + 1);
    _exit(read(STDIN_FILENO, &byte, 1) != 0);
}

static struct thread_history once_it_reads(pid_t pid, int64_t born_ms, int64_t earlier_run_ms)
{
    struct blocked_call call;

    assert_true(pid > 0);
    while (proc_blocked_call(pid, &call) < 0 || call.number != SYS_read || call.arguments[0] != 0)
        usleep(1000);
    return (struct thread_history){
        .tid = pid, .pid = pid, .born_ms = born_ms, .earlier_run_ms = earlier_run_ms};
}

static pid_t child_of(pid_t pid)
{
    char children[32] = "";

    proc_read(pid, children, sizeof children, "task/%d/children", pid);
    return (pid_t)strtol(children, NULL, 10);
}

/* The job reads `source`, whose writer is this process, which no sample lists. */
static struct diagnosis diagnose_reader(int source, struct job job)
{
    int64_t quiet_since_ms = clock_now_ms() - WINDOW_MS;
    int64_t before_ms = quiet_since_ms - 1, since_ms = quiet_since_ms + 1;
    struct thread_history threads[2];
    struct job_history history = {
        .terms = &terms,
        .quiet_since_ms = quiet_since_ms,
        .threads = threads,
        .thread_count = job.subshell ? 2 : 1,
        .programs = "cat",
    };
    struct diagnosis diagnosis = {0};
    pid_t shell = fork();

    if (shell == 0)
        act_as_shell(source, job.subshell);
    threads[0] = once_it_reads(shell, before_ms, job.repeats ? since_ms : before_ms);
    if (job.subshell)
        threads[1] = once_it_reads(child_of(shell), since_ms, before_ms);
    int status = diagnose(&history, &diagnosis, &(struct prospect){0});

    kill(shell, SIGKILL);
    waitpid(shell, NULL, 0);
    assert_int_equal(status, 0);
    return diagnosis;
}

static struct diagnosis diagnose_pipe_reader(struct job job)
{
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    struct diagnosis diagnosis = diagnose_reader(ends[0], job);

    close(ends[0]);
    close(ends[1]);
    return diagnosis;
}

static void loop_that_reads_from_a_new_command_is_polling(void **state)
{
    (void)state;
    struct diagnosis diagnosis = diagnose_pipe_reader((struct job){.repeats = true});

    assert_string_equal(diagnosis.kind, "polling");
    assert_non_null(strstr(diagnosis.summary, "running cat over and over"));
}

static void so_is_one_whose_subshell_does(void **state)
{
    (void)state;
    struct diagnosis diagnosis =
        diagnose_pipe_reader((struct job){.repeats = true, .subshell = true});

    assert_string_equal(diagnosis.kind, "polling");
}

static void reader_that_does_not_wake_waits_for_its_pipe(void **state)
{
    (void)state;
    for (int subshell = 0; subshell < 2; subshell++) {
        struct diagnosis diagnosis = diagnose_pipe_reader((struct job){.subshell = subshell});

        assert_string_equal(diagnosis.kind, "pipe");
    }
}

static void fifo_may_really_be_held_outside_the_job(void **state)
{
    (void)state;
    char path[64];

    snprintf(path, sizeof path, "/tmp/sandglass-test-fifo-%d", getpid());
    assert_int_equal(mkfifo(path, 0600), 0);
    CLEANUP_CLOSE int writer = open(path, O_RDWR);
    CLEANUP_CLOSE int reader = open(path, O_RDONLY);

    unlink(path);
    assert_true(writer >= 0 && reader >= 0);
    struct diagnosis diagnosis = diagnose_reader(reader, (struct job){.repeats = true});

    assert_string_equal(diagnosis.kind, "pipe");
    assert_non_null(strstr(diagnosis.summary, "outside the job"));
}

/* Of a shell that waits for a child, which the sample may have come too early to list. */
static struct prospect prospect_of_waiting_shell(bool child_is_listed)
{
    int64_t quiet_since_ms = clock_now_ms() - WINDOW_MS;
    struct thread_history threads[2];
    struct job_history history = {
        .terms = &terms,
        .quiet_since_ms = quiet_since_ms,
        .threads = threads,
        .thread_count = child_is_listed ? 2 : 1,
        .programs = "",
    };
    struct prospect prospect = {0};
    struct blocked_call call;
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    pid_t shell = fork();

    assert_true(shell >= 0);
    if (shell == 0) {
        if (fork() == 0)
            act_as_shell(ends[0], false);
        _exit(wait(NULL) < 0);
    }
    while (proc_blocked_call(shell, &call) < 0 || call.number != SYS_wait4)
        usleep(1000);
    threads[0] = (struct thread_history){.tid = shell, .pid = shell, .born_ms = 1};
    threads[1] = once_it_reads(child_of(shell), 2, 0);
    int status = diagnose(&history, &(struct diagnosis){0}, &prospect);

    kill(threads[1].pid, SIGKILL);
    waitpid(shell, NULL, 0);
    close(ends[0]);
    close(ends[1]);
    assert_int_equal(status, 0);
    return prospect;
}

static void shell_that_started_a_command_after_the_sample_gets_another_sample(void **state)
{
    (void)state;
    assert_true(prospect_of_waiting_shell(false).running);
    assert_false(prospect_of_waiting_shell(true).running);
}

/* Of a shell that loops, and whose command of that age waits for the disk. */
static enum wait_kind cause_with_command_aged(int64_t age_ms)
{
    int64_t now_ms = clock_now_ms();
    struct job_history history = {.terms = &terms, .quiet_since_ms = now_ms - WINDOW_MS};
    struct member members[] = {
        {.pid = 2, .repeats = true, .has_waiter = true, .wait.kind = WAIT_CHILD},
        {.pid = 3, .parent_pid = 2, .born_ms = now_ms - age_ms, .wait.kind = WAIT_DISK},
    };
    struct family family = {.job = &history, .members = members, .count = 2};

    return family_find_cause(&family)->wait.kind;
}

static void command_that_is_still_being_loaded_is_not_the_cause(void **state)
{
    (void)state;
    assert_int_equal(cause_with_command_aged(terms.interval_ms + 1), WAIT_POLLING);
    assert_int_equal(cause_with_command_aged(WINDOW_MS / 2), WAIT_DISK);
}

/* Runs in a child, and never returns. */
static void nap_then_reuse_the_timer(bool on_futex)
{
    volatile struct timespec nap = {.tv_nsec = 1000000};

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (on_futex)
        syscall(SYS_futex, &(uint32_t){0}, FUTEX_WAIT, 0, &nap);
    else
        syscall(SYS_nanosleep, &nap, NULL);
    nap.tv_sec = 1000;
    _exit(0);
}

static void inspect_naps_as_they_end(bool on_futex)
{
    for (int round = 0; round < NAP_ROUNDS; round++) {
        pid_t pid = fork();

        assert_true(pid >= 0);
        if (pid == 0)
            nap_then_reuse_the_timer(on_futex);
        struct waiter waiter = {
            .job = &(struct job_history){.terms = &terms},
            .thread = &(struct thread_history){.tid = pid, .pid = pid},
            .leads = true,
            .window_ms = WINDOW_MS,
        };
        struct wait wait;

        do {
            wait_inspect(&waiter, &wait);
            assert_in_range(wait.timer.length_ms, 0, 1);
            assert_int_not_equal(wait.kind, WAIT_IDLE);
            assert_int_not_equal(wait.kind, WAIT_FUTEX);
        } while (waitpid(pid, NULL, WNOHANG) == 0);
    }
}

static void timer_of_a_sleep_that_has_just_ended_is_not_believed(void **state)
{
    (void)state;
    inspect_naps_as_they_end(false);
}

static void nor_is_that_of_a_futex(void **state)
{
    (void)state;
    inspect_naps_as_they_end(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loop_that_reads_from_a_new_command_is_polling),
        cmocka_unit_test(so_is_one_whose_subshell_does),
        cmocka_unit_test(reader_that_does_not_wake_waits_for_its_pipe),
        cmocka_unit_test(fifo_may_really_be_held_outside_the_job),
        cmocka_unit_test(shell_that_started_a_command_after_the_sample_gets_another_sample),
        cmocka_unit_test(command_that_is_still_being_loaded_is_not_the_cause),
        cmocka_unit_test(timer_of_a_sleep_that_has_just_ended_is_not_believed),
        cmocka_unit_test(nor_is_that_of_a_futex),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
