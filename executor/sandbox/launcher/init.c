#include "executor/sandbox/launcher/init.h"

#include <fcntl.h>
#include <linux/keyctl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "executor/sandbox/launcher/credentials.h"
#include "executor/sandbox/launcher/landlock.h"
#include "executor/sandbox/launcher/mounts.h"
#include "executor/sandbox/launcher/process.h"
#include "executor/sandbox/launcher/supervise.h"
#include "executor/sandbox/launcher/survey.h"
#include "executor/sandbox/mountinfo.h"

static int receive_plan(struct init *init, struct error *error)
{
    struct message message;

    int result = wire_receive(init->channel, init->inbox, &init->arena, &message, 0);
    if (result >= 0)
        result = result > 0 && message.type == MESSAGE_PLAN
                     ? plan_decode(&message, &init->arena, &init->plan)
                     : -EBADMSG;
    return result < 0 ? error_system(error, -result, "cannot read the sandbox's plan") : 0;
}

static int open_witness(struct init *init, int which, const char *path, int flags,
                        struct error *error)
{
    if (!init->plan.ahead)
        return 0;
    init->witnesses[which] = open(path, flags | O_CLOEXEC);
    return init->witnesses[which] < 0 ? error_system(error, errno, "cannot open %s", path) : 0;
}

static int raise_loopback(struct error *error)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    CLEANUP_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request) < 0)
        return error_system(error, errno, "cannot bring loopback up (CAP_NET_ADMIN needed)");
    /* Nobody else is on this network. Where /proc/sys is read-only, low ports just stay closed. */
    io_write_small(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    return 0;
}

static int leave_host_namespaces(enum network network, struct error *error)
{
    int flags = CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS;

    if (unshare(network == NETWORK_HOST ? flags : flags | CLONE_NEWNET) < 0)
        return error_system(error, errno, "cannot make namespaces (see `sandglass doctor`)");
    /* Before any mount, or ours would appear on the host. */
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_system(error, errno, "cannot detach from the host's mounts");
    return network == NETWORK_HOST ? 0 : raise_loopback(error);
}

/* Every step gives 0 or a failure, so the first that fails ends the chain. */
static bool build_confined(struct init *init, struct layout *layout, struct error *error)
{
    const struct plan *plan = &init->plan;
    CLEANUP_BUFFER struct buffer mount_table = {0};

    /* First, so that no change to the host can fall between copying its mounts and watching. */
    if (open_witness(init, WITNESS_HOST_MOUNTS, MOUNTINFO_PATH, O_RDONLY, error) < 0 ||
        /* Before any source is opened: Linux 6.1 cannot mount from another namespace. */
        leave_host_namespaces(plan->confinement.network, error) < 0)
        return false;
    int result = io_read_file(AT_FDCWD, MOUNTINFO_PATH, MOUNTINFO_MAX_BYTES, &mount_table);
    if (result < 0)
        return error_system(error, -result, "cannot read the host's mounts") == 0;
    char *table = arena_copy(&init->arena, mount_table.data, mount_table.length);

    /* The caller gets nothing mounted that it could not open itself. */
    return credentials_assume(&plan->user, error) == 0 && survey_workspace(layout, error) == 0 &&
           survey_tree(layout, table, error) == 0 &&
           /* From here on there are only descriptors, and no path of the caller's is followed. */
           credentials_raise_for_mounting(error) == 0 && mounts_build(layout, error) == 0 &&
           /* The kernel takes a mount away if the host deletes what it stands on. */
           open_witness(init, WITNESS_OWN_MOUNTS, MOUNTINFO_PATH, O_RDONLY, error) == 0 &&
           credentials_settle(&plan->user, error) == 0 &&
           /* In the init, so that all the jobs of a shared box can reach each other's sockets. */
           landlock_confine(layout, error) == 0;
}

static bool build_unconfined(struct init *init, struct layout *layout, struct error *error)
{
    /* No filter will stop keyctl here, so a keyring must not be shared with other callers. */
    if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 && errno != ENOSYS &&
        errno != EPERM)
        return error_system(error, errno, "cannot make a keyring") == 0;
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return error_system(error, errno, "cannot become a subreaper") == 0;
    return credentials_assume(&init->plan.user, error) == 0 &&
           survey_workspace(layout, error) == 0 && credentials_settle(&init->plan.user, error) == 0;
}

static bool build(struct init *init, struct error *error)
{
    struct layout layout = {.arena = &init->arena, .host = &init->host, .plan = &init->plan};

    if (receive_plan(init, error) < 0 ||
        open_witness(init, WITNESS_HOST_ROOT, "/", O_PATH, error) < 0)
        return false;
    mode_t inherited_mask = umask(0);
    bool built = init->plan.confinement.mode == MODE_NONE ? build_unconfined(init, &layout, error)
                                                          : build_confined(init, &layout, error);
    umask(inherited_mask);
    for (size_t i = 0; i < layout.count; i++)
        fd_close(&layout.entries[i].source);
    init->forbidden = layout.forbidden;
    return built;
}

/* The daemon's stderr is its log, or its user's terminal. */
static bool drop_host_stdio(struct error *error)
{
    CLEANUP_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (null < 0 || dup2(null, fd) < 0)
            return error_system(error, errno, "cannot open /dev/null") == 0;
    return true;
}

void init_main(const struct launch_setup *setup, int channel)
{
    static struct inbox inbox;
    struct init init = {
        .setup = *setup,
        .channel = channel,
        .inbox = &inbox,
        .host = {.arena = &init.arena},
        .witnesses = {-1, -1, -1},
    };
    struct error error;

    prctl(PR_SET_NAME, "sandglass-init");
    signal(SIGCHLD, SIG_DFL);
    process_keep_fds((const int[]){setup->cgroup_tree, channel}, 2);
    if (build(&init, &error) && drop_host_stdio(&error) && supervise(&init, &error) == 0)
        _exit(EXIT_SUCCESS);
    process_report(channel, MESSAGE_BROKEN, 0, init.host.failure == ESTALE ? FAILED_STALE : 0,
                   &error);
    _exit(EXIT_FAILURE);
}
