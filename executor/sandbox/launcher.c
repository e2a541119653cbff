/* Runs the launcher program, and asks it for inits. */
#include <fcntl.h>
#include <sys/mman.h>

#include "executor/loop/helper.h"
#include "executor/sandbox/internal.h"

#ifndef MFD_EXEC
#define MFD_EXEC 0x10U
#endif

#define LAUNCHER_NAME "sandglass-launcher"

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

int launcher_open(struct sandboxes *sandboxes, struct error *error)
{
    sandboxes->launcher.received = on_launcher_message;
    sandboxes->launcher.closed = on_launcher_closed;
    channel_open(&sandboxes->launcher, sandboxes->loop, -1);
    return start_launcher(sandboxes, error);
}
