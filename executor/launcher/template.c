#include "executor/launcher/template.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/network.h"
#include "executor/launcher/parking.h"
#include "executor/launcher/process.h"
#include "executor/launcher/stage.h"
#include "executor/launcher/sysfs.h"
#include "executor/sandbox/process_names.h"

#define INIT_NAMESPACES (CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS)

static int copy_proc(void)
{
    return checked(
        open_tree(AT_FDCWD, "/proc", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE));
}

/* In a user namespace, an init may mount a /proc or /sys only if it can see a whole one. */
int template_enter_stage(const struct plan *plan)
{
    CLEANUP_CLOSE int proc = copy_proc();
    int result = MIN(proc, 0)
                     ?: stage_enter()
                     ?: checked(mkdir("proc", 0555))
                     ?: checked(move_mount(proc, "", AT_FDCWD, "proc", MOVE_MOUNT_F_EMPTY_PATH));

    return result ?: sysfs_mount(plan, "sys");
}

/* Lets go of the scratch space and the host's mounts. The guard's pids are those of our /proc. */
static int settle(struct init *init, struct error *error)
{
    fd_close(&init->strays.scratch);
    fd_close(&init->setup.user_namespace);
    for (struct entry *at = init->layout.entries; at < init->layout.entries + init->layout.count;
         at++)
        if (!at->sockets)
            fd_close(&at->source);
    int result = parking_park(&init->layout, error);
    if (result < 0)
        return result;
    /* A detached one, or its ".." would let the guard into the stage. */
    CLEANUP_CLOSE int proc = stage_leave() ?: copy_proc();
    return proc < 0 ? error_system(error, -proc, "cannot leave the host's mounts")
                    : guard_link_give_proc(&init->guard, proc, error);
}

int template_make_network(struct template_state *state, const struct plan *plan,
                          struct error *error)
{
    struct buffer *unused = &state->unused_network;

    buffer_free(unused);
    if (plan->confinement.network == NETWORK_HOST)
        return 0;
    int result = credentials_raise_for_network(true, error)
                     ?: network_make(error)
                     ?: credentials_raise_for_network(false, error);
    if (result == 0 && !network_is_redirected(&plan->confinement) &&
        network_describe_use(unused) < 0)
        buffer_free(unused);
    return result;
}

static int renew_network(struct template_state *state, const struct plan *plan, struct error *error)
{
    CLEANUP_BUFFER struct buffer now = {0};

    if (state->unused_network.length > 0 && network_describe_use(&now) == 0 &&
        strcmp(buffer_string(&now), buffer_string(&state->unused_network)) == 0)
        return 0;
    return template_make_network(state, plan, error) ?: credentials_raise_for_mounting(error);
}

static int remount(const char *path, const char *access)
{
    CLEANUP_CLOSE int context = checked(fspick(AT_FDCWD, path, FSPICK_CLOEXEC));

    return MIN(context, 0) ?: checked(fsconfig(context, FSCONFIG_SET_FLAG, access, NULL, 0))
        ?: checked(fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0));
}

/* FUSE and overlays keep what a job has looked up, whatever the host does. A remount drops that. */
static int drop_lookups(const struct layout *layout, struct error *error)
{
    int result = layout->fuse ? remount(layout->fuse, "rw") : 0;

    for (size_t i = 0; result == 0 && i < layout->overlays.count; i++)
        result = remount(layout->overlays.items[i], "ro");
    return result < 0 ? error_system(error, -result, "cannot refresh the sandbox's files") : 0;
}

/* Returns 0 in the init, and in the template the pipe from it. The launcher is its parent. */
static int clone_init(struct template_state *state, struct init *init, struct error *error)
{
    CLEANUP_CLOSE int pidfd = -1;
    struct clone_args arguments = {.flags = INIT_NAMESPACES | CLONE_PARENT | CLONE_PIDFD,
                                   .pidfd = (uintptr_t)&pidfd};
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(error, errno, "cannot start a sandbox");
    CLEANUP_CLOSE int ours = ends[0];
    pid_t pid = process_clone(&arguments);
    if (pid == 0) {
        prctl(PR_SET_NAME, INIT_PROCESS);
        fd_close(&state->requests);
        init->to_template = ends[1];
        return 0;
    }
    close(ends[1]);
    if (pid < 0)
        return error_system(error, -pid, "cannot start a sandbox");
    wire_send(init->channel,
              &(struct message){.type = MESSAGE_BORN, .value = 1, .fds = {{pidfd}, 1}}, 0);
    fd_close(&init->channel);
    return fd_take(&ours);
}

static bool await_request(struct template_state *state, struct init *init, int from_init)
{
    CLEANUP_CLOSE int self = pidfd_open(getpid(), 0);
    const struct message ready = {.type = MESSAGE_READY, .fds = {{self}, 1}};
    struct message request;

    if (TEMP_FAILURE_RETRY(read(from_init, &(char){0}, 1)) != 1 ||
        wire_send(state->requests, &ready, 0) < 0 ||
        wire_receive(state->requests, init->inbox, NULL, &request, 0) <= 0 ||
        request.fds.count != 1)
        return false;
    init->channel = request.fds.fds[0];
    return true;
}

int template_serve(struct template_state *state, struct init *init, struct error *error)
{
    int result = settle(init, error);

    while (result == 0) {
        CLEANUP_CLOSE int from_init = clone_init(state, init, error);

        if (from_init <= 0)
            return fd_take(&from_init);
        if (!await_request(state, init, from_init))
            _exit(EXIT_SUCCESS);
        result = renew_network(state, &init->plan, error) ?: drop_lookups(&init->layout, error);
    }
    return result;
}

void template_hand_back(struct init *init, bool ran_job)
{
    if (init->to_template >= 0 && ran_job && guard_link_hand_on(&init->guard))
        io_write_all(init->to_template, "", 1);
    fd_close(&init->to_template);
}
