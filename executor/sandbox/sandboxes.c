/* What all sandboxes share: the cgroup tree and the launcher. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "executor/loop/helper.h"
#include "executor/sandbox/cgroup_limits.h"
#include "executor/sandbox/internal.h"
#include "executor/sandbox/privilege.h"

#ifndef MFD_EXEC
#define MFD_EXEC 0x10U
#endif

#define LAUNCHER_NAME "sandglass-launcher"
#define STOP_WAIT_MS 3000

extern const char launcher_image[], launcher_image_end[];

/* Sealed and in memory, so that an init's /proc/PID/exe leads to no file of the host's. */
static int open_launcher_image(struct error *error)
{
    const unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    CLEANUP_CLOSE int image = memfd_create(LAUNCHER_NAME, flags | MFD_EXEC);

    if (image < 0 && errno == EINVAL) /* before Linux 6.3 */
        image = memfd_create(LAUNCHER_NAME, flags);
    if (image < 0 && errno == EACCES)
        return error_set(error, EACCES,
                         "cannot run the launcher from memory: set vm.memfd_noexec to 0 or 1");
    int result = image < 0
                     ? -errno
                     : io_write_all(image, launcher_image,
                                    (uintptr_t)launcher_image_end - (uintptr_t)launcher_image);
    if (result == 0 &&
        fcntl(image, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) < 0)
        result = -errno;
    if (result < 0)
        return error_system(error, -result, "cannot load the launcher");
    return fd_take(&image);
}

static int start_launcher(struct sandboxes *sandboxes, struct error *error)
{
    const struct message setup = {
        .type = MESSAGE_SETUP,
        .value = sandboxes->job_open_files,
        .fds = {{sandboxes->tree.dir}, 1},
    };
    CLEANUP_CLOSE int image = open_launcher_image(error);

    if (image < 0)
        return image;
    int fd = helper_start(image, (const char *const[]){LAUNCHER_NAME, NULL}, error);
    if (fd < 0)
        return fd;
    channel_open(&sandboxes->launcher, sandboxes->loop, fd);
    int result = channel_send(&sandboxes->launcher, &setup);
    if (result < 0) {
        channel_close(&sandboxes->launcher);
        return error_system(error, -result, "cannot set the launcher up");
    }
    return 0;
}

int launcher_start_init(struct sandboxes *sandboxes, int channel, bool pid_namespace,
                        struct error *error)
{
    const struct message launch = {
        .type = MESSAGE_INIT,
        .value = pid_namespace,
        .fds = {{channel}, 1},
    };
    int result = channel_send(&sandboxes->launcher, &launch);

    if (result == -EPIPE) {
        channel_close(&sandboxes->launcher);
        result = start_launcher(sandboxes, error);
        if (result < 0)
            return result;
        sandboxes->counters.launcher_restarts++;
        result = channel_send(&sandboxes->launcher, &launch);
    }
    return result < 0 ? error_system(error, -result, "cannot reach the launcher") : 0;
}

/* The launcher answers on each init's channel, never on its own. */
static void on_launcher_message(struct channel *channel, struct message *message)
{
    (void)message;
    channel_finish(channel);
}

static void on_launcher_closed(struct channel *channel)
{
    (void)channel;
    log_line("the launcher has died; the next job will restart it");
}

static void on_stop_timer(struct timer *timer)
{
    struct sandboxes *sandboxes = CONTAINER_OF(timer, struct sandboxes, stop_timer);
    void (*stopped)(void *owner) = sandboxes->stopped;

    sandboxes->stopped = NULL;
    stopped(sandboxes->stop_owner);
}

/* Jobs keep the soft limit that we were started with: select() breaks past 1,024. */
static int raise_open_files(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    int inherited = (int)MIN(limit.rlim_cur, INT_MAX);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    return inherited;
}

int sandboxes_open(struct loop *loop, struct sandboxes **opened, struct error *error)
{
    int result = privilege_check(error);
    if (result < 0)
        return result;
    struct sandboxes *sandboxes = calloc(1, sizeof(*sandboxes));
    if (!sandboxes)
        return error_system(error, ENOMEM, "cannot set sandboxes up");
    result = cgroup_tree_open(&sandboxes->tree, error);
    if (result < 0) {
        free(sandboxes);
        return result;
    }
    sandboxes->loop = loop;
    sandboxes->job_open_files = raise_open_files();
    sandboxes->launcher.received = on_launcher_message;
    sandboxes->launcher.closed = on_launcher_closed;
    channel_open(&sandboxes->launcher, loop, -1);
    timer_init(&sandboxes->stop_timer, loop, on_stop_timer);
    sandboxes->spares = spares_new(sandboxes);
    result = sandboxes->spares ? start_launcher(sandboxes, error)
                               : error_system(error, ENOMEM, "cannot set sandboxes up");
    if (result < 0) {
        sandboxes_free(sandboxes);
        return result;
    }
    *opened = sandboxes;
    return 0;
}

void sandboxes_sandbox_freed(struct sandboxes *sandboxes)
{
    if (sandboxes->stopped && LIST_EMPTY(&sandboxes->sandboxes))
        timer_set(&sandboxes->stop_timer, 0);
}

void sandboxes_stop(struct sandboxes *sandboxes, void (*done)(void *owner), void *owner)
{
    spares_drop(sandboxes->spares);
    sandboxes->stopped = done;
    sandboxes->stop_owner = owner;
    timer_set(&sandboxes->stop_timer,
              LIST_EMPTY(&sandboxes->sandboxes) ? 0 : clock_now_ms() + STOP_WAIT_MS);
}

void sandboxes_free(struct sandboxes *sandboxes)
{
    if (!sandboxes)
        return;
    spares_free(sandboxes->spares);
    while (!LIST_EMPTY(&sandboxes->sandboxes))
        sandbox_destroy(LIST_FIRST(&sandboxes->sandboxes));
    quotas_free(sandboxes);
    timer_stop(&sandboxes->stop_timer);
    channel_close(&sandboxes->launcher);
    cgroup_tree_close(&sandboxes->tree);
    free(sandboxes);
}

int sandboxes_configure(struct sandboxes *sandboxes, const struct limits *totals,
                        struct error *error)
{
    const struct cgroup_tree *tree = &sandboxes->tree;
    struct limits selected;

    int result = cgroup_limits_select(tree->controllers, totals, &selected, error);
    if (result < 0)
        return result;
    spares_drop(sandboxes->spares);
    result = cgroup_limits_write(tree->dir, &selected, tree->controllers, error);
    return result < 0 ? result : quotas_configure(sandboxes, selected.pids, error);
}

struct controllers sandboxes_controllers(const struct sandboxes *sandboxes)
{
    return sandboxes->tree.controllers;
}

int sandboxes_cgroup_dir(const struct sandboxes *sandboxes)
{
    return sandboxes->tree.dir;
}

struct sandbox_counters sandboxes_counters(const struct sandboxes *sandboxes)
{
    struct sandbox_counters counters = sandboxes->counters;

    counters.spares = spares_count(sandboxes->spares);
    return counters;
}

int sandbox_check_outside(pid_t pid)
{
    CLEANUP_BUFFER struct buffer text = {0};
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/cgroup", pid);
    int result = io_read_file(AT_FDCWD, path, MIB, &text);
    if (result < 0)
        return result;
    return cgroup_inside_a_tree(buffer_string(&text)) ? -EACCES : 0;
}
