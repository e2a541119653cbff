#include "executor/observer/commands.h"

#include <ctype.h>
#include <string.h>

#include "executor/observer/diagnosis/procfs.h"

#define ARGUMENTS_MAX_BYTES (64 * KIB)
/* A small program takes up to this many to exit. Even a subshell takes more to start. */
#define EXIT_FAULTS 10
#define FNV_BASIS 2166136261U
#define FNV_PRIME 16777619U

static int compare_pids(const void *left, const void *right)
{
    return ((const struct command *)left)->pid - ((const struct command *)right)->pid;
}

static const struct command *find_before(const struct commands *commands, const struct command *now)
{
    size_t count = commands->last.length / sizeof *now;
    const struct command *found =
        count ? bsearch(now, commands->last.data, count, sizeof *now, compare_pids) : NULL;

    return found && found->start_ticks == now->start_ticks ? found : NULL;
}

static void add_to_hashes(struct command *command, const char *text, size_t length)
{
    for (const uint8_t *byte = (const uint8_t *)text; length-- > 0; byte++) {
        command->exact = (command->exact ^ *byte) * FNV_PRIME;
        if (!isdigit(*byte))
            command->wordy = (command->wordy ^ *byte) * FNV_PRIME;
    }
}

/* False in the middle of an exec, when there are no arguments. */
static bool hash_step(pid_t tid, struct command *command)
{
    static char text[ARGUMENTS_MAX_BYTES];
    ssize_t length = proc_read(tid, text, sizeof text, "cmdline");

    if (length <= 0)
        return false;
    command->exact = FNV_BASIS;
    command->wordy = ~FNV_BASIS;
    add_to_hashes(command, text, (size_t)length);
    proc_link(tid, "cwd", text, sizeof text);
    add_to_hashes(command, text, strlen(text));
    return true;
}

static struct command read_command(const struct commands *commands,
                                   const struct task_record *thread)
{
    char stat[1024];
    bool unreadable = proc_read(thread->tid, stat, sizeof stat, "io") < 0;

    proc_read(thread->tid, stat, sizeof stat, "stat");
    struct command command = {
        .pid = thread->pid,
        /* The files of a process that is exiting are closed too, and it has no memory. */
        .closed = unreadable && io_stat_field(stat, STAT_VIRTUAL_SIZE) > 0,
        .ignores_children = proc_ignores_children(stat),
        .start_ticks = io_stat_field(stat, STAT_START_TICKS),
        .stack = io_stat_field(stat, STAT_STACK),
        .faults = io_stat_field(stat, STAT_FAULTS) + io_stat_field(stat, STAT_MAJOR_FAULTS),
        .reaped_faults =
            io_stat_field(stat, STAT_CHILD_FAULTS) + io_stat_field(stat, STAT_CHILD_MAJOR_FAULTS),
    };
    const struct command *before = find_before(commands, &command);

    /* Only an exec moves the stack. A process that changes its title has taken no step. */
    if ((!before || before->stack != command.stack) && !hash_step(thread->tid, &command))
        command.stack = 0;
    return command;
}

void commands_read(const struct commands *commands, struct task_list tasks, struct buffer *out)
{
    for (size_t i = 0; i < tasks.count; i++) {
        if (i > 0 && tasks.records[i].pid == tasks.records[i - 1].pid)
            continue;
        struct command command = read_command(commands, &tasks.records[i]);

        buffer_append(out, &command, sizeof command);
    }
}

/* True if it was known. One that has been forgotten seems new, which can only spare a job. */
static bool recall(struct commands *commands, uint32_t hash)
{
    uint32_t *steps = (uint32_t *)commands->steps.data;

    for (size_t i = 0; i < commands->steps.length / sizeof hash; i++)
        if (steps[i] == hash)
            return true;
    if (commands->steps.length < STEP_MEMORY * sizeof hash)
        buffer_append(&commands->steps, &hash, sizeof hash);
    else
        steps[commands->step_count % STEP_MEMORY] = hash;
    commands->step_count++;
    return false;
}

static enum grade grade_step(struct commands *commands, const struct command *command)
{
    if (!command->exact)
        return GRADE_NOTHING;
    bool same = recall(commands, command->exact), alike = recall(commands, command->wordy);

    return same ? GRADE_REPEATED : alike ? GRADE_COUNTED : GRADE_NEW;
}

/* True if more faults have been reaped than the processes that samples found can account for. */
static bool missed_children(struct commands *commands, const struct command *now, size_t count)
{
    const struct command *last = (const struct command *)commands->last.data;
    int64_t reaped = 0, exited = 0;

    for (size_t i = 0; i < commands->last.length / sizeof *last; i++)
        exited += last[i].faults + last[i].reaped_faults + EXIT_FAULTS;
    for (size_t i = 0; i < count; i++) {
        const struct command *before = find_before(commands, &now[i]);

        reaped += now[i].reaped_faults - (before ? before->reaped_faults : 0);
        exited -= before ? before->faults + before->reaped_faults + EXIT_FAULTS : 0;
    }
    int64_t surplus = reaped - exited - commands->owed_faults;

    commands->owed_faults = MAX(MIN(-surplus, exited), 0);
    return surplus > 0;
}

void commands_update(struct commands *commands, const struct command *now,
                     const struct task_table *table, struct activity *activity)
{
    bool unseen = missed_children(commands, now, table->process_count);
    enum grade step = GRADE_NOTHING;

    for (size_t i = 0; i < table->process_count; i++) {
        const struct command *before = find_before(commands, &now[i]);
        enum grade grade = grade_step(commands, &now[i]);

        step = MAX(step, grade);
        unseen |= now[i].closed && process_has_run(table, &table->processes[i]);
        /* After a fork(), the parent faults on the first page that it writes. */
        unseen |= now[i].ignores_children && before && now[i].faults > before->faults;
    }
    if (commands->sampled) {
        activity->step = step;
        activity->unseen |= unseen;
    }
    commands->sampled = true;
    buffer_truncate(&commands->last, 0);
    buffer_append(&commands->last, now, table->process_count * sizeof *now);
}

void commands_free(struct commands *commands)
{
    buffer_free(&commands->last);
    buffer_free(&commands->steps);
}
