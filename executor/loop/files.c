/* The daemon's own slow system calls, as tasks. */
#include <fcntl.h>
#include <string.h>

#include "executor/loop/internal.h"
#include "lib/alloc.h"

/* Apart from the caller's task, so that a call that hangs can outlive it. */
struct file_call {
    struct task task;
    struct task *caller;
    int fd;
    const void *data;
    size_t length;
    unsigned microseconds;
    char name[];
};

static struct file_call *call_of(struct task *task)
{
    return CONTAINER_OF(task, struct file_call, task);
}

static int write_file(struct task *task)
{
    const struct file_call *call = call_of(task);
    ssize_t written = write(call->fd, call->data, MIN(call->length, INT_MAX));

    return written < 0 ? -errno : (int)written;
}

static int sync_file(struct task *task)
{
    return fsync(call_of(task)->fd) < 0 ? -errno : 0;
}

static int remove_folder(struct task *task)
{
    return unlinkat(call_of(task)->fd, call_of(task)->name, AT_REMOVEDIR) < 0 ? -errno : 0;
}

static int sleep_briefly(struct task *task)
{
    return usleep(call_of(task)->microseconds) < 0 ? -errno : 0;
}

static void report(struct task *task, int result)
{
    struct task *caller = call_of(task)->caller;

    free(call_of(task));
    caller->done(caller, result);
}

static struct file_call *call_new(int (*work)(struct task *task), struct task *caller, int fd,
                                  const char *name)
{
    struct file_call *call = xcalloc(1, sizeof(*call) + strlen(name) + 1);

    *call = (struct file_call){.task = {.work = work, .done = report}, .caller = caller, .fd = fd};
    memcpy(call->name, name, strlen(name) + 1);
    return call;
}

void loop_write(struct loop *loop, struct task *task, int fd, const void *data, size_t length)
{
    struct file_call *call = call_new(write_file, task, fd, "");

    call->data = data;
    call->length = length;
    lane_submit(loop_own_lane(loop), &call->task);
}

void loop_fsync(struct loop *loop, struct task *task, int fd)
{
    lane_submit(loop_own_lane(loop), &call_new(sync_file, task, fd, "")->task);
}

void loop_rmdir(struct loop *loop, struct task *task, int dir, const char *name)
{
    lane_submit(loop_own_lane(loop), &call_new(remove_folder, task, dir, name)->task);
}

void loop_sleep(struct loop *loop, struct task *task, unsigned microseconds)
{
    struct file_call *call = call_new(sleep_briefly, task, -1, "");

    call->microseconds = microseconds;
    lane_submit(loop_own_lane(loop), &call->task);
}
