#include "executor/launcher/init.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "executor/launcher/anchor.h"
#include "executor/launcher/caches.h"
#include "executor/launcher/cloner.h"
#include "executor/launcher/credentials.h"
#include "executor/launcher/furniture.h"
#include "executor/launcher/git_parser.h"
#include "executor/launcher/grants.h"
#include "executor/launcher/landlock.h"
#include "executor/launcher/mounts.h"
#include "executor/launcher/network.h"
#include "executor/launcher/parking.h"
#include "executor/launcher/proc.h"
#include "executor/launcher/process.h"
#include "executor/launcher/sockets.h"
#include "executor/launcher/stage.h"
#include "executor/launcher/supervise.h"
#include "executor/launcher/survey.h"
#include "executor/launcher/template.h"
#include "executor/sandbox/landlock_abi.h"
#include "executor/sandbox/mountinfo.h"
#include "executor/sandbox/process_names.h"
#include "executor/workspace/undo/store.h"

struct build {
    struct init *init;
    const struct plan *plan;
    /* By enum lasting_part: of the sandbox that this one replaces, then ours. */
    struct passed_fds lasting;
    bool replaces, beside_jobs;
    struct git_parser parser;
    struct template_state as_template;
};

static int receive_plan(struct build *build, struct error *error)
{
    struct init *init = build->init;
    struct message message;

    int result = wire_receive(init->channel, init->inbox, &init->arena, &message, 0);
    if (result >= 0)
        result =
            result > 0 && message.type == MESSAGE_PLAN && message.fds.count == (size_t)message.value
                ? plan_decode(&message, &init->arena, &init->plan)
                : -EBADMSG;
    if (result < 0)
        return error_system(error, -result, "cannot read the sandbox's plan");
    build->lasting = message.fds;
    build->replaces = message.fds.count > 0;
    build->beside_jobs = message.stub != 0;
    return 0;
}

static int witness_host(struct build *build, struct error *error)
{
    struct init *init = build->init;

    if ((init->host_root = open("/", O_PATH | O_CLOEXEC)) < 0 ||
        (init->plan.use == SANDBOX_SPARE &&
         (init->host_mounts = open(MOUNTINFO_PATH, O_RDONLY | O_CLOEXEC)) < 0))
        return error_system(error, errno, "cannot watch the host's files");
    int result =
        init->plan.confinement.mode == MODE_NONE ? 0 : sockets_open_list(&init->host_sockets);
    return result < 0 ? error_system(error, -result, "cannot read the host's sockets") : 0;
}

static int leave_host_namespaces(struct build *build, struct error *error)
{
    const struct passed_fds *lasting = &build->lasting;

    for (size_t i = LASTING_IPC; i < lasting->count; i++)
        if (setns(lasting->fds[i], 0) < 0)
            return error_system(error, errno, "cannot join the sandbox's namespaces");
    /* A template leaves the others to its inits. */
    int others = CLONE_NEWUTS | (build->replaces ? 0 : CLONE_NEWIPC);
    if (unshare(CLONE_NEWNS | (build->as_template.requests < 0 ? others : 0)) < 0)
        return error_system(error, errno, "cannot make namespaces (see `sandglass doctor`)");
    /* Before any mount, or ours would appear on the host. */
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_system(error, errno, "cannot detach from the host's mounts");
    return 0;
}

static int set_up_network(struct build *build, struct error *error)
{
    bool exists = build->replaces || build->init->to_template >= 0;

    if (build->plan->confinement.network == NETWORK_HOST)
        return 0;
    return credentials_raise_for_network(true, error)
               ?: (exists ? 0 : network_make(error))
               ?: network_open_gateway(build->plan, build->replaces, build->init->channel, error)
               ?: credentials_raise_for_network(false, error);
}

static int make_template_network(struct build *build, struct error *error)
{
    return template_make_network(&build->as_template, build->plan, error);
}

static int open_lasting_namespaces(struct build *build, struct error *error)
{
    static const char *const paths[] = {
        [LASTING_IPC] = "/proc/self/ns/ipc", [LASTING_NETWORK] = "/proc/self/ns/net"};
    size_t last = build->plan->confinement.network == NETWORK_HOST ? LASTING_IPC : LASTING_NETWORK;
    struct passed_fds *lasting = &build->lasting;

    if (build->replaces)
        return 0;
    while (lasting->count < LASTING_IPC)
        lasting->fds[lasting->count++] = -1;
    for (; lasting->count <= last; lasting->count++)
        if ((lasting->fds[lasting->count] = open(paths[lasting->count], O_RDONLY | O_CLOEXEC)) < 0)
            return error_system(error, errno, "cannot open %s", paths[lasting->count]);
    return 0;
}

static int stand_in_for_namespaces(struct build *build, struct error *error)
{
    (void)build;
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return error_system(error, errno, "cannot become a subreaper");
    /* No filter will stop keyctl here, so a keyring must not be shared with other callers. */
    return process_leave_keyring(error);
}

static int prepare_guard(struct build *build, struct error *error)
{
    return guard_link_prepare(&build->init->guard, &build->init->layout, error);
}

static int attach_guard(struct build *build, struct error *error)
{
    return guard_link_attach(&build->init->guard, &build->init->layout, error);
}

static int start_guarding(struct build *build, struct error *error)
{
    struct init *init = build->init;

    return (init->to_template < 0 ? guard_link_give_proc(&init->guard, init->proc, error)
                                  : guard_link_take_over(&init->guard, error))
               ?: guard_link_ready(&init->guard, init->lifeline, error);
}

static int become_caller(struct build *build, struct error *error)
{
    return credentials_assume(&build->plan->user, error);
}

static int find_workspace(struct build *build, struct error *error)
{
    return survey_workspace(&build->init->layout, error);
}

static int open_undo_store(struct build *build, struct error *error)
{
    struct init *init = build->init;

    return init->plan.confinement.undo ? store_open(&init->layout, init->host_root, error) : 0;
}

static int find_what_is_shown(struct build *build, struct error *error)
{
    struct layout *layout = &build->init->layout;

    grants_sift(layout, &build->init->plan.confinement);
    return survey_shown(layout, error) ?: git_parser_start(layout, &build->parser, error);
}

static int find_what_is_hidden(struct build *build, struct error *error)
{
    struct init *init = build->init;

    return git_parser_finish(&init->layout, &build->parser, error)
               ?: survey_hidden(&init->layout, &init->plan.confinement.hidden_paths,
                                init->host_sockets, error);
}

static int open_undo_git(struct build *build, struct error *error)
{
    struct init *init = build->init;

    return init->plan.confinement.undo ? store_open_git(&init->layout, init->host_root, error) : 0;
}

static int raise_for_mounting(struct build *build, struct error *error)
{
    (void)build;
    return credentials_raise_for_mounting(error);
}

static int set_stage(struct build *build, struct error *error)
{
    int result =
        build->as_template.requests < 0 ? stage_enter() : template_enter_stage(build->plan);

    return result < 0 ? error_system(error, -result, "cannot make the sandbox's root") : 0;
}

static int mount_scratch(struct build *build, struct error *error)
{
    int *scratch = &build->init->strays.scratch;
    int result = stage_mount_scratch(build->replaces ? build->lasting.fds[LASTING_SCRATCH] : -1,
                                     build->plan->confinement.tmp_bytes);

    if (result == 0)
        result = *scratch = checked(open(SCRATCH, O_PATH | O_CLOEXEC));
    return result < 0 ? error_system(error, -result, "cannot make the sandbox's /tmp") : 0;
}

static int mount_outer_proc(struct build *build, struct error *error)
{
    int proc = build->init->proc = build->init->strays.proc =
        proc_open_outer(build->init->host_root);

    return proc < 0 ? error_system(error, -proc, "cannot mount a /proc for the init") : 0;
}

static int start_anchor(struct build *build, struct error *error)
{
    return anchor_start(&build->plan->user, &build->lasting, error);
}

static int find_anchor(struct build *build, struct error *error)
{
    if (!build->replaces)
        return start_anchor(build, error);
    if (mkdir(PIDS, 0555) < 0 || move_mount(build->lasting.fds[LASTING_PROC], "", AT_FDCWD, PIDS,
                                            MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_system(error, errno, "cannot mount the sandbox's /proc");
    return 0;
}

static int hand_on(struct build *build, struct error *error)
{
    static const char *const mounts[] = {[LASTING_SCRATCH] = SCRATCH, [LASTING_PROC] = PIDS};
    struct passed_fds *lasting = &build->lasting;
    int result = 0;

    for (size_t i = 0; result >= 0 && i < ARRAY_LENGTH(mounts); i++) {
        fd_close(&lasting->fds[i]);
        result = lasting->fds[i] =
            checked(open_tree(AT_FDCWD, mounts[i], OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
    }
    const struct message message = {
        .type = MESSAGE_LASTING, .value = (int)lasting->count, .fds = *lasting};
    if (result >= 0)
        result = wire_send(build->init->channel, &message, 0);
    return result < 0 ? error_system(error, -result, "cannot hand on the sandbox's /tmp") : 0;
}

/* Without Landlock, a job could ptrace() one in the old sandbox: so use a new PID namespace. */
static int join_anchor(struct build *build, struct error *error)
{
    int result = 0;

    if (build->replaces && landlock_abi() < LANDLOCK_ABI_SANDBOXES_APART)
        result = start_anchor(build, error);
    build->init->lifeline = fd_take(&build->lasting.fds[LASTING_LIFELINE]);
    return result;
}

static int mount_layout(struct build *build, struct error *error)
{
    if (build->plan->use == SANDBOX_SHARED)
        furniture_renew(&build->init->layout, build->init->strays.scratch, build->beside_jobs);
    int result = mounts_build(&build->init->layout, build->init->setup.user_namespace, error);

    /* A path has gone or been replaced since the survey, so the daemon may try again. */
    if (result == -ENOENT || result == -ENOTDIR || result == -ELOOP || result == -ESTALE)
        host_fail(&build->init->host, ESTALE, "a mount point");
    return result;
}

static int clone_inits(struct build *build, struct error *error)
{
    return template_serve(&build->as_template, build->init, error);
}

static int unpark_layout(struct build *build, struct error *error)
{
    return parking_unpark(&build->init->layout, error);
}

static int enter_root(struct build *build, struct error *error)
{
    return mounts_enter(&build->init->layout, error);
}

static int drop_capabilities(struct build *build, struct error *error)
{
    return credentials_settle(&build->plan->user, error);
}

static int close_host_sockets(struct build *build, struct error *error)
{
    return landlock_confine(&build->init->layout, build->replaces, error);
}

static int open_proc(struct build *build, struct error *error)
{
    struct init *init = build->init;

    init->proc = init->strays.proc = open("/proc", O_PATH | O_CLOEXEC);
    return init->proc < 0 ? error_system(error, errno, "cannot open /proc") : 0;
}

static int note_built(struct build *build, struct error *error)
{
    (void)error;
    strays_note_built(&build->init->strays);
    return 0;
}

static int drop_host_stdio(struct build *build, struct error *error)
{
    CLEANUP_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    (void)build;
    for (int fd = STDIN_FILENO; fd <= LAST_DROPPED_FD; fd++)
        if (null < 0 || dup2(null, fd) < 0)
            return error_system(error, errno, "cannot open /dev/null");
    return 0;
}

static int start_cloner(struct build *build, struct error *error)
{
    /* On the host's network, the servers of the sandbox's own jobs will be in that list too. */
    if (build->plan->confinement.network == NETWORK_HOST)
        fd_close(&build->init->host_sockets);
    return cloner_start(build->init, build->lasting.fds[LASTING_PID], error);
}

enum {
    DIRECT = 1,
    TEMPLATE = 2,
    SHARED = 4,
    UNCONFINED = 8,
    ALONE = DIRECT | TEMPLATE,
    CONFINED = ALONE | SHARED,
    BOTH = CONFINED | UNCONFINED
};

static const struct {
    int (*take)(struct build *build, struct error *error);
    int modes;
} steps[] = {
    /* First, so that no change can fall between copying the host's mounts and watching them. */
    {witness_host, BOTH},
    /* While /dev/fuse can still be opened as root. */
    {prepare_guard, BOTH},
    /* Before any source is opened: Linux 6.1 cannot mount from another namespace. */
    {leave_host_namespaces, CONFINED},
    {stand_in_for_namespaces, UNCONFINED},
    /* Before any path is looked at: a caller gets nothing that it could not open itself. */
    {become_caller, BOTH},
    {find_workspace, BOTH},
    /* Before the rest: it makes the store, which only then can be hidden. */
    {open_undo_store, CONFINED},
    {find_what_is_shown, CONFINED},
    /* While git's files are parsed, which takes as long. It opens no path of the caller's. */
    {set_up_network, DIRECT | SHARED},
    {make_template_network, TEMPLATE},
    {open_lasting_namespaces, SHARED},
    {find_what_is_hidden, CONFINED},
    {open_undo_git, CONFINED},
    /* Those for mounting become effective only now that every source is an open descriptor. */
    {raise_for_mounting, CONFINED},
    {set_stage, CONFINED},
    {mount_scratch, CONFINED},
    {mount_outer_proc, SHARED},
    {find_anchor, SHARED},
    /* At once: a detached mount can be attached only one time, and a later step may fail. */
    {hand_on, SHARED},
    {join_anchor, SHARED},
    {attach_guard, CONFINED},
    {mount_layout, CONFINED},
    /* A template stays here. Each init that it clones takes the steps below. */
    {clone_inits, TEMPLATE},
    {set_up_network, TEMPLATE},
    {raise_for_mounting, TEMPLATE},
    {mount_scratch, TEMPLATE},
    {unpark_layout, TEMPLATE},
    {enter_root, CONFINED},
    {drop_capabilities, ALONE | UNCONFINED},
    /* Here and not in each stub, so that the jobs of a shared sandbox can reach each other. */
    {close_host_sockets, CONFINED},
    {open_proc, ALONE | UNCONFINED},
    {start_guarding, CONFINED},
    {note_built, ALONE},
    /* Late, for the sandbox's /dev/null. Our stderr was the daemon's log, or a user's terminal. */
    {drop_host_stdio, BOTH},
    /* Last, as stubs are copies of it. It drops our capabilities. */
    {start_cloner, SHARED},
};

static int build_sandbox(struct init *init, int requests, struct error *error)
{
    struct build build = {.init = init, .plan = &init->plan, .as_template.requests = requests};
    int result = receive_plan(&build, error);
    int mode = init->plan.confinement.mode == MODE_NONE ? UNCONFINED
               : init->plan.use == SANDBOX_SHARED       ? SHARED
               : requests >= 0                          ? TEMPLATE
                                                        : DIRECT;

    umask(0); /* a stub sets the job's */
    for (size_t i = 0; result == 0 && i < ARRAY_LENGTH(steps); i++)
        if (steps[i].modes & mode)
            result = steps[i].take(&build, error);
    if (result < 0 && !caches_stand(&init->layout))
        host_fail(&init->host, ESTALE, "the cache");
    if (result < 0 && init->host.failure == E2BIG)
        error_set(error, E2BIG,
                  "the sandbox for %s is too complex to build: look for long chains of symlinks or "
                  "very deep folders in its .git, and in the profile's paths",
                  init->plan.confinement.workspace);
    for (size_t i = 0; i < init->layout.count; i++)
        fd_close(&init->layout.entries[i].source);
    io_close_fds(&build.lasting);
    fd_close(&init->setup.user_namespace);
    return result;
}

void init_main(const struct launcher_setup *setup, const struct guard_link *guard, int channel,
               int requests)
{
    static struct inbox inbox;
    struct init init = {
        .setup = *setup,
        .channel = channel,
        .inbox = &inbox,
        .host = {.arena = &init.arena},
        .layout = {.arena = &init.arena,
                   .host = &init.host,
                   .plan = &init.plan,
                   .real_home = -1,
                   .cache = -1,
                   .undo_store = -1,
                   .undo_workspace = -1,
                   .undo_git = -1},
        .strays = {.layout = &init.layout, .scratch = -1},
        .guard = *guard,
        .cloner = -1,
        .lifeline = -1,
        .to_template = -1,
        .host_root = -1,
        .host_sockets = -1,
        .host_mounts = -1,
    };
    struct error error;

    prctl(PR_SET_NAME, requests < 0 ? INIT_PROCESS : TEMPLATE_PROCESS);
    signal(SIGCHLD, SIG_DFL);
    process_keep_fds((const int[]){setup->cgroup_tree, setup->user_namespace, setup->tickets,
                                   guard->socket, channel, requests},
                     6);
    if (build_sandbox(&init, requests, &error) == 0 && supervise(&init, &error) == 0)
        _exit(EXIT_SUCCESS);
    process_report(init.channel, MESSAGE_BROKEN, 0, init.host.failure == ESTALE ? FAILED_STALE : 0,
                   &error);
    _exit(EXIT_FAILURE);
}
