#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "executor/observer/flow.h"

#define SETTLE_MS 500
#define MS_NS INT64_C(1000000)

static struct task_changes take(struct task_table *table, const struct task_record *records,
                                size_t count, int64_t now_ms)
{
    struct task_changes change;

    task_table_update(table, records, count, now_ms, SETTLE_MS, &change);
    return change;
}

static void a_reaped_child_s_writes_are_counted_once(void **state)
{
    struct task_record tasks[] = {
        {.pid = 10, .tid = 10},
        {.pid = 11, .tid = 11, .io.written_bytes = 100},
    };
    struct task_table table = {0};

    (void)state;
    assert_int_equal(take(&table, tasks, 2, 1000).io.written_bytes, 100);
    tasks[0].gone.written_bytes = 130;
    assert_int_equal(take(&table, tasks, 1, 2000).io.written_bytes, 30);
    assert_false(take(&table, tasks, 1, 3000).ran);
    task_table_free(&table);
}

static void a_reused_pid_is_a_new_process(void **state)
{
    struct task_record task = {.pid = 10, .tid = 10};
    struct task_table table = {0};

    (void)state;
    take(&table, &task, 1, 1000);
    take(&table, &task, 1, 2000);
    assert_true(table.processes[0].settled);
    task.start_ns = 2500 * MS_NS;
    take(&table, &task, 1, 3000);
    assert_false(table.processes[0].settled);
    task_table_free(&table);
}

static void waiting_for_a_cpu_is_starvation_unless_it_follows_a_sleep(void **state)
{
    struct task_record task = {.pid = 10, .tid = 10, .run_ns = 1};
    struct task_table table = {0};

    (void)state;
    take(&table, &task, 1, 1000);
    task.wait_ns += 400 * MS_NS;
    task.sleeps += 100;
    assert_int_equal(take(&table, &task, 1, 2000).starved_us, 0);
    task.wait_ns += 400 * MS_NS;
    task.state = TASK_RUNNABLE;
    assert_int_equal(take(&table, &task, 1, 3000).starved_us, 400000);
    assert_true(take(&table, &task, 1, 4000).held);
    task_table_free(&table);
}

static void paced_or_throttled_work_counts_for_more_than_its_cpu(void **state)
{
    struct task_record task = {.pid = 10, .tid = 10, .run_ns = 1};
    struct task_table table = {0};

    (void)state;
    take(&table, &task, 1, 1000);
    task.run_ns += 60 * MS_NS;
    task.sleeps += 60;
    assert_int_equal(take(&table, &task, 1, 2000).starved_us, 0);
    task.run_ns += 60 * MS_NS;
    task.sleeps += 2;
    task.state = TASK_SUSPENDED;
    assert_int_equal(take(&table, &task, 1, 3000).starved_us, 180000);
    assert_false(take(&table, &task, 1, 4000).held);
    task.run_ns += MS_NS;
    assert_true(take(&table, &task, 1, 5000).held);
    task_table_free(&table);
}

static void disk_wait_counts_only_while_requests_complete(void **state)
{
    struct task_record task = {.pid = 10, .tid = 10, .state = TASK_IN_DISK_WAIT};
    struct task_table table = {0};

    (void)state;
    take(&table, &task, 1, 1000);
    assert_false(take(&table, &task, 1, 2000).held);
    task.sleeps++;
    assert_true(take(&table, &task, 1, 3000).held);
    task_table_free(&table);
}

static void data_is_told_from_noise(void **state)
{
    static const struct {
        const char *name;
        struct io_counters own, others;
        bool young, writes_seen, waker, inner_pipe;
        bool moved;
        int64_t unsure_bytes;
    } rows[] = {
        {"a write to who knows where", .own = {.written_bytes = 2, .write_calls = 1},
         .unsure_bytes = 2},
        {"a write that changed no file", .own = {.written_bytes = 2, .write_calls = 1},
         .writes_seen = true},
        {"wake-ups", .own = {80, 80, 10, 10}, .waker = true},
        {"a short write among wake-ups", .own = {80, 82, 10, 11}, .waker = true,
         .unsure_bytes = 82},
        {"$(cat status)", .own.read_bytes = 8, .others = {5000, 8}, .inner_pipe = true,
         .writes_seen = true},
        {"$(ps aux)", .own.read_bytes = 9000, .others.written_bytes = 9000},
        {"a pipeline", .own = {8, 8}, .inner_pipe = true, .writes_seen = true, .moved = true},
        {"a status file read again", .own.read_bytes = 80, .inner_pipe = true},
        {"steady reads", .own.read_bytes = 8192, .moved = true},
        {"a new program's reads", .own.read_bytes = 8192, .young = true},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct descriptor_snapshot snapshot = {.waker = rows[i].waker,
                                               .inner_pipe = rows[i].inner_pipe};
        struct process process = {
            .settled = !rows[i].young,
            .own = rows[i].own,
            .reaped_written_bytes = rows[i].others.written_bytes,
            .snapshot = &snapshot,
        };
        struct task_table table = {.processes = &process, .process_count = 1};
        struct flow_evidence evidence = {.io = rows[i].own,
                                         .span_ms = 1000,
                                         .window_ms = 3000,
                                         .fresh_snapshots = true,
                                         .writes_seen = rows[i].writes_seen};
        struct activity activity = {0};

        io_counters_add(&evidence.io, &rows[i].others, NULL);
        flow_judge(&table, &evidence, &(struct flow_memory){0}, &activity);
        if (activity.moved != rows[i].moved || activity.unsure_bytes != rows[i].unsure_bytes)
            fail_msg("%s: moved %d, unsure of %jd bytes", rows[i].name, activity.moved,
                     (intmax_t)activity.unsure_bytes);
    }
}

/* Of 300 one-second samples, how many show progress if `io` is done in every `period`th. */
static int seconds_with_progress(struct io_counters io, int period)
{
    struct flow_memory memory = {0};
    int count = 0;

    for (int second = 1; second <= 300; second++) {
        struct flow_evidence evidence = {.span_ms = 1000, .window_ms = 300000};
        struct activity activity = {0};

        if (second % period == 0)
            evidence.io = io;
        flow_judge(&(struct task_table){0}, &evidence, &memory, &activity);
        count += activity.moved;
    }
    return count;
}

static void paging_counts_only_when_it_is_steady(void **state)
{
    (void)state;
    /* A hung JVM's statistics, and the libraries of a retry loop on a machine short of memory. */
    assert_int_equal(seconds_with_progress((struct io_counters){.dirtied_bytes = 32 * KIB}, 15), 0);
    assert_int_equal(seconds_with_progress((struct io_counters){.fetched_bytes = 2 * MIB}, 15), 0);
    assert_int_equal(seconds_with_progress((struct io_counters){.dirtied_bytes = 4 * KIB}, 1), 300);
    assert_int_equal(seconds_with_progress((struct io_counters){.fetched_bytes = 4 * KIB}, 1), 298);
}

/* Of 300 one-second samples of a process that grows by steps, how many show progress. */
static int seconds_with_growth(int64_t private_bytes, int64_t shared_bytes,
                               int steps_before_freeing)
{
    struct flow_memory memory = {0};
    struct task_table table = {0};
    int count = 0;

    for (int second = 1; second <= 300; second++) {
        int64_t steps = second % steps_before_freeing;
        struct task_record task = {.pid = 10,
                                   .tid = 10,
                                   .private_pages = steps * private_bytes / getpagesize(),
                                   .shared_pages = steps * shared_bytes / getpagesize()};
        struct flow_evidence evidence = {.span_ms = 1000, .window_ms = 300000};
        struct activity activity = {0};

        take(&table, &task, 1, second * INT64_C(1000));
        flow_judge(&table, &evidence, &memory, &activity);
        count += activity.moved || activity.grew;
    }
    task_table_free(&table);
    return count;
}

static void memory_counts_only_while_it_reaches_new_heights(void **state)
{
    (void)state;
    assert_int_equal(seconds_with_growth(MIB, 0, 1000), 299);
    assert_int_equal(seconds_with_growth(0, 64 * KIB, 1000), 299);
    assert_int_equal(seconds_with_growth(128 * KIB, 0, 1000), 0);
    assert_int_equal(seconds_with_growth(MIB, MIB, 10), 8);
}

#define MOUNT_TABLE                                                                                \
    "20 1 8:1 / / ro,relatime shared:1 - xfs /dev/sda1 rw\n"                                       \
    "21 20 0:40 / /mnt/my\\040files rw - fuse.sshfs host:/ rw\n"

static void a_path_is_on_the_deepest_mount_above_it(void **state)
{
    char tables[3][sizeof MOUNT_TABLE] = {MOUNT_TABLE, MOUNT_TABLE, MOUNT_TABLE};
    struct mount_line mount;

    (void)state;
    assert_true(mounts_find_path(tables[0], "/mnt/my files/a", &mount));
    assert_true(mount.id == 21 && mount.writable && mount_class(&mount) == FILESYSTEM_REMOTE);
    assert_true(mounts_find_path(tables[1], "/mnt/my files2", &mount));
    assert_true(mount.id == 20 && !mount.writable && mount_class(&mount) == FILESYSTEM_STAMPED);
    assert_false(mounts_find_id(tables[2], 22, &mount));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reaped_child_s_writes_are_counted_once),
        cmocka_unit_test(a_reused_pid_is_a_new_process),
        cmocka_unit_test(waiting_for_a_cpu_is_starvation_unless_it_follows_a_sleep),
        cmocka_unit_test(paced_or_throttled_work_counts_for_more_than_its_cpu),
        cmocka_unit_test(disk_wait_counts_only_while_requests_complete),
        cmocka_unit_test(data_is_told_from_noise),
        cmocka_unit_test(paging_counts_only_when_it_is_steady),
        cmocka_unit_test(memory_counts_only_while_it_reaches_new_heights),
        cmocka_unit_test(a_path_is_on_the_deepest_mount_above_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
