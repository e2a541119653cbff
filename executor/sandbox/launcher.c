/* Runs the launcher program, and asks it for inits. */
#include <pthread.h>
#include <sys/socket.h>

#include "executor/loop/helper.h"
#include "executor/sandbox/internal.h"

#define LAUNCHER_NAME "sandglass-launcher"

extern const char launcher_image[], launcher_image_end[];

static struct {
    pthread_t thread;
    bool started;
    int image;
    struct error error;
} copier;

static void *copy_image(void *unused)
{
    copier.image =
        helper_open_image(LAUNCHER_NAME, launcher_image, launcher_image_end, &copier.error);
    return unused;
}

/* On another CPU, or not at all: a new thread is often queued behind the one that made it. */
void sandboxes_prepare_launcher(void)
{
    pthread_attr_t attributes;
    cpu_set_t others;

    if (sched_getaffinity(0, sizeof(others), &others) < 0 || pthread_attr_init(&attributes) != 0)
        return;
    CPU_CLR(sched_getcpu(), &others);
    copier.started = pthread_attr_setaffinity_np(&attributes, sizeof(others), &others) == 0 &&
                     pthread_create(&copier.thread, &attributes, copy_image, NULL) == 0;
    pthread_attr_destroy(&attributes);
}

static int open_image(struct error *error)
{
    if (copier.started)
        pthread_join(copier.thread, NULL);
    else
        copy_image(NULL);
    copier.started = false;
    if (copier.image < 0)
        *error = copier.error;
    return copier.image;
}

int sandboxes_start_launcher(struct sandboxes *sandboxes, struct error *error)
{
    const struct message setup = {
        .type = MESSAGE_SETUP,
        .value = sandboxes->job_open_files,
        .stub = sandboxes->tree.dir >= 0,
        .fds = {{sandboxes->tree.dir}, sandboxes->tree.dir >= 0},
    };
    pid_t pid;
    CLEANUP_CLOSE int image = open_image(error);
    CLEANUP_CLOSE int fd = helper_start_image(LAUNCHER_NAME, image, &pid, error);
    int result = fd < 0 ? fd : cgroup_admit_launcher(&sandboxes->tree, pid, error);

    if (result < 0)
        return result;
    channel_open(&sandboxes->launcher, sandboxes->loop, fd_take(&fd));
    result = channel_send(&sandboxes->launcher, &setup);
    if (result < 0) {
        channel_close(&sandboxes->launcher);
        return error_system(error, -result, "cannot set the launcher up");
    }
    return 0;
}

static int ask_for_init(struct sandboxes *sandboxes, int channel, bool pid_namespace, int requests,
                        struct error *error)
{
    const struct message launch = {
        .type = MESSAGE_INIT,
        .value = pid_namespace,
        .fds = {{channel, requests}, requests < 0 ? 1 : 2},
    };
    int result = channel_send(&sandboxes->launcher, &launch);

    if (result == -EPIPE) {
        channel_close(&sandboxes->launcher);
        result = sandboxes_start_launcher(sandboxes, error);
        if (result < 0)
            return result;
        sandboxes->counters.launcher_restarts++;
        result = channel_send(&sandboxes->launcher, &launch);
    }
    return result < 0 ? error_system(error, -result, "cannot reach the launcher") : 0;
}

/* The plan goes first, if there is one yet: the init then need not wait for it. */
static int start_init(struct sandboxes *sandboxes, const struct message *plan, bool pid_namespace,
                      int requests, struct error *error)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(error, errno, "cannot make a sandbox's channel");
    CLEANUP_CLOSE int ours = pair[0];
    CLEANUP_CLOSE int theirs = pair[1];
    int result = plan ? wire_send(ours, plan, MSG_DONTWAIT) : 0;

    if (result < 0)
        return error_system(error, -result, "cannot send a sandbox its plan");
    result = ask_for_init(sandboxes, theirs, pid_namespace, requests, error);
    return result < 0 ? result : fd_take(&ours);
}

void sandboxes_expect_launch(struct sandboxes *sandboxes)
{
    struct error ignored; /* the launch fails in the same way, and reports it */
    int channel = start_init(sandboxes, NULL, true, -1, &ignored);

    sandboxes->early_init = channel < 0 ? -1 : channel;
}

int launcher_start_init(struct sandboxes *sandboxes, const struct message *plan, bool pid_namespace,
                        struct error *error)
{
    CLEANUP_CLOSE int early = fd_take(&sandboxes->early_init);

    if (early >= 0 && pid_namespace && wire_send(early, plan, MSG_DONTWAIT) >= 0)
        return fd_take(&early);
    return start_init(sandboxes, plan, pid_namespace, -1, error);
}

int launcher_start_template(struct sandboxes *sandboxes, const struct message *plan, int requests,
                            struct error *error)
{
    return start_init(sandboxes, plan, false, requests, error);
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

void launcher_init(struct sandboxes *sandboxes)
{
    sandboxes->early_init = -1;
    sandboxes->launcher.received = on_launcher_message;
    sandboxes->launcher.closed = on_launcher_closed;
    channel_open(&sandboxes->launcher, sandboxes->loop, -1);
}
