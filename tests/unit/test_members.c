/* A job with no cgroup: the descendants of a real subreaper. */
#include "tests/unit/unit.h"

#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#include "executor/observer/members.h"
#include "lib/io.h"

#define BURN_US INT64_C(60000)
#define TICKS_US INT64_C(20000) /* /proc rounds down the user's time and the system's */

static int ready[2], release[2];

static void burn(void)
{
    for (struct timespec used = {0}; used.tv_sec * 1000000 + used.tv_nsec / 1000 < BURN_US;)
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
}

static _Noreturn void report_and_stay(void)
{
    pid_t pid = getpid();

    _exit(write(ready[1], &pid, sizeof pid) < 0 || read(release[0], &pid, 1) != 0);
}

static struct members start_reaper(void (*job)(void))
{
    assert_true(pipe(ready) == 0 && pipe(release) == 0);
    pid_t reaper = fork();

    if (reaper == 0) {
        close(release[1]);
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        if (fork() == 0)
            job();
        while (wait(NULL) > 0)
            continue;
        _exit(0);
    }
    return (struct members){.reaper = reaper};
}

static pid_t next_ready(void)
{
    pid_t pid;

    assert_int_equal(read(ready[0], &pid, sizeof pid), sizeof pid);
    return pid;
}

static void end_reaper(const struct members *members)
{
    for (int i = 0; i < 2; i++) {
        close(ready[i]);
        close(release[i]);
    }
    assert_int_equal(waitpid(members->reaper, NULL, 0), members->reaper);
}

static void *fork_from_thread(void *unused)
{
    if (fork() == 0)
        report_and_stay();
    pause();
    return unused;
}

static void leave_a_daemon_and_fork_from_a_thread(void)
{
    pthread_t thread;

    if (fork() == 0) {
        if (setsid() > 0 && fork() == 0)
            report_and_stay();
        _exit(0);
    }
    wait(NULL);
    pthread_create(&thread, NULL, fork_from_thread, NULL);
    report_and_stay();
}

static void orphans_and_children_of_threads_are_members_and_the_reaper_is_not(void **state)
{
    struct members members = start_reaper(leave_a_daemon_and_fork_from_a_thread);
    pid_t expected[] = {next_ready(), next_ready(), next_ready()};
    CLEANUP_BUFFER struct buffer pids = {0};

    (void)state;
    for (int round = 0; round < 2; round++) {
        buffer_truncate(&pids, 0);
        assert_int_equal(members_pids(-1, &members, &pids), 0);
        assert_int_equal(pids.length, sizeof expected);
        for (size_t i = 0; i < ARRAY_LENGTH(expected); i++)
            assert_non_null(memmem(pids.data, pids.length, &expected[i], sizeof(pid_t)));
    }
    end_reaper(&members);
    assert_true(members_pids(-1, &members, &pids) < 0);
    assert_true(members_cpu_us(-1, &members, NULL) < 0);
}

static void burn_in_a_child_and_then_here(void)
{
    if (fork() == 0) {
        burn();
        _exit(0);
    }
    wait(NULL);
    burn();
    report_and_stay();
}

static void cpu_time_counts_the_living_and_the_reaped(void **state)
{
    struct members members = start_reaper(burn_in_a_child_and_then_here);

    (void)state;
    next_ready();
    int64_t living_us = members_cpu_us(-1, &members, NULL);

    assert_in_range(living_us, BURN_US, 2 * BURN_US - 1);
    members.reaped_us = members_reaped(&members).cpu_us;
    assert_in_range(members.reaped_us, BURN_US - TICKS_US, 2 * BURN_US - TICKS_US - 1);
    assert_true(members_cpu_us(-1, &members, NULL) >= living_us + members.reaped_us);
    end_reaper(&members);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(orphans_and_children_of_threads_are_members_and_the_reaper_is_not),
        cmocka_unit_test(cpu_time_counts_the_living_and_the_reaped),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
