#include "executor/doctor.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "executor/doctor_container.h"
#include "executor/loop/user_namespace.h"
#include "executor/monitor/job.h"
#include "executor/observer/bpf_check.h"
#include "executor/sandbox/cgroup.h"
#include "executor/sandbox/cgroup_place.h"
#include "executor/sandbox/landlock_abi.h"
#include "executor/sandbox/privilege.h"
#include "executor/sandbox/sandbox.h"
#include "lib/checkup.h"
#include "lib/io.h"

#define KERNEL_FLOOR "6.1"
#define TRIAL_WAIT_MS 20000

/* What earlier checks found, for later ones. */
struct doctor {
    bool rootless, privileged, has_cgroups, shares_cgroup, has_ebpf;
    struct controllers controllers;
    struct loop *loop;
};

static enum finding check_kernel(struct doctor *doctor, struct error *detail)
{
    struct utsname system = {0};

    (void)doctor;
    uname(&system);
    if (strverscmp(system.release, KERNEL_FLOOR) < 0) {
        error_set(detail, 0, "Linux %s is too old: use " KERNEL_FLOOR " or later", system.release);
        return FINDING_FAILED;
    }
    error_set(detail, 0, "Linux %s", system.release);
    return FINDING_OK;
}

static int try_user_namespace(struct error *detail)
{
    pid_t pid = fork();
    int status = 0;

    if (pid == 0)
        _exit(-user_namespace_enter());
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return error_system(detail, errno, "cannot try a user namespace");
    return status == 0 ? 0 : user_namespace_explain(WEXITSTATUS(status) ?: EPERM, detail);
}

static enum finding check_root(struct doctor *doctor, struct error *detail)
{
    if (doctor->rootless) {
        error_set(detail, 0, "not root, so sandboxes are made in a user namespace of your own");
        doctor->privileged = try_user_namespace(detail) == 0;
        return doctor->privileged ? FINDING_OK : FINDING_FAILED;
    }
    if (privilege_check(detail) < 0)
        return FINDING_FAILED;
    doctor->privileged = true;
    error_set(detail, 0, "root, with the capabilities needed; no user namespaces are used");
    return FINDING_OK;
}

static enum finding check_seccomp(struct doctor *doctor, struct error *detail)
{
    (void)doctor;
    return doctor_check_filter(detail);
}

static enum finding check_io_uring(struct doctor *doctor, struct error *detail)
{
    if (loop_new(&doctor->loop, detail) < 0)
        return FINDING_FAILED;
    error_set(detail, 0, "a ring was set up");
    return FINDING_OK;
}

static enum finding check_cgroups(struct doctor *doctor, struct error *detail)
{
    struct cgroup_tree tree;

    int result = cgroup_tree_open(&tree, detail);
    if (cgroup_is_dispensable(result)) {
        error_set(detail, 0,
                  "none is delegated to you, so a job is killed through its PID namespace, or in a "
                  "named sandbox and mode `none` by a reaper: for cgroups, start Sandglass under "
                  "`systemd-run --user --scope -p Delegate=yes`");
        return FINDING_WARNING;
    }
    if (result < 0)
        return FINDING_FAILED;
    doctor->has_cgroups = true;
    doctor->controllers = tree.controllers;
    doctor->shares_cgroup = cgroup_withholds(tree.parent);
    cgroup_tree_close(&tree);
    error_set(detail, 0, "cgroup v2 is writable, and has cgroup.kill");
    return FINDING_OK;
}

static enum finding check_limits(struct doctor *doctor, struct error *detail)
{
    struct controllers have = doctor->controllers;

    if (!doctor->has_cgroups && doctor->rootless) {
        error_set(
            detail, 0,
            "with no cgroup, memory and pids are enforced by the sampler, and cpus is refused");
        return FINDING_WARNING;
    }
    if (!doctor->has_cgroups) {
        error_set(detail, 0, "needs a cgroup of our own");
        return FINDING_SKIPPED;
    }
    if (have.memory && have.pids && have.cpu) {
        error_set(detail, 0, "the kernel enforces memory, pids and cpus");
        return FINDING_OK;
    }
    error_set(detail, 0,
              "our cgroup %s, so memory is enforced by %s, pids by %s, and cpus is %s: %s",
              doctor->shares_cgroup ? "is shared or not delegated" : "lacks controllers",
              have.memory ? "the kernel" : "the sampler", have.pids ? "the kernel" : "the sampler",
              have.cpu ? "enforced by the kernel" : "refused",
              doctor->shares_cgroup
                  ? "use the service, or start Sandglass under `systemd-run --scope -p "
                    "Delegate=yes`, with --user if you are not root"
                  : "boot with systemd.unified_cgroup_hierarchy=1, or delegate them to the daemon");
    return FINDING_WARNING;
}

/* One real job in a real sandbox, with no daemon. */
struct trial {
    struct loop *loop;
    struct passed_fds fds;
    struct timer timer;
    struct error *detail;
    bool passed, step_over;
};

static void on_trial_prepared(void *owner, struct passed_fds *fds)
{
    io_close_fds(&((struct trial *)owner)->fds);
    ((struct trial *)owner)->fds = *fds;
    io_send(fds->fds[0], "", 1, NULL, 0);
}

static void on_trial_started(void *owner, const struct launch_began *began)
{
    (void)owner;
    (void)began;
}

static void on_trial_failed(void *owner, int exit_code, const char *message)
{
    struct trial *trial = owner;

    (void)exit_code;
    error_set(trial->detail, 0, "%s", message);
    trial->step_over = true;
}

static void on_trial_exited(void *owner, const struct launch_exit *exit)
{
    struct trial *trial = owner;

    trial->passed = exit->wait_status == 0;
    if (trial->passed)
        error_set(trial->detail, 0, "a job ran with its namespaces, mounts and seccomp filter");
    else
        error_set(trial->detail, 0, "a trial job ended with wait status %#x", exit->wait_status);
}

static void on_trial_keeping(void *owner)
{
    (void)owner;
}

static void on_trial_checking(void *owner, struct passed_fds *fds)
{
    (void)owner;
    io_close_fds(fds);
}

static void on_trial_emptied(void *owner)
{
    ((struct trial *)owner)->step_over = true;
}

static void on_trial_blocked(void *owner, const struct blocked_report *report)
{
    (void)owner;
    (void)report;
}

static void on_trial_timer(struct timer *timer)
{
    on_trial_failed(CONTAINER_OF(timer, struct trial, timer), 0,
                    "a trial job did not end: look for a file system that hangs");
}

static void await_step(struct trial *trial)
{
    trial->step_over = false;
    while (!trial->step_over && loop_turn(trial->loop) == 0)
        continue;
}

static void run_trial(struct trial *trial, struct sandboxes *sandboxes)
{
    static const struct launch_events events = {
        on_trial_prepared, on_trial_started, on_trial_failed,
        on_trial_exited,   on_trial_keeping, on_trial_checking,
        on_trial_emptied,  on_trial_blocked, NULL};
    const char *system[] = {"/usr", "/bin", "/lib", "/lib64", "/etc", "/nix/store"};
    const char *argv[] = {"/bin/sh", "-c", ":"};
    static gid_t groups[NGROUPS_MAX];
    const struct job_spec spec = {
        .user = {.uid = geteuid(),
                 .gid = getegid(),
                 .groups = groups,
                 .group_count = MAX(getgroups(NGROUPS_MAX, groups), 0),
                 .name = "doctor",
                 .home = "/root"},
        .argv = {argv, ARRAY_LENGTH(argv)},
        .cwd = "/",
        .confinement = {.mode = MODE_READ_ONLY,
                        .workspace = "/usr",
                        .read_only_paths = {system, ARRAY_LENGTH(system)},
                        .system_paths = {system, geteuid() == 0 ? ARRAY_LENGTH(system) : 0}},
    };
    struct launch *launch;

    if (launch_start(sandboxes, NULL, &spec, &events, trial, &launch, trial->detail) < 0)
        return;
    timer_init(&trial->timer, trial->loop, on_trial_timer);
    timer_set(&trial->timer, clock_now_ms() + TRIAL_WAIT_MS);
    await_step(trial);
    timer_stop(&trial->timer);
    launch_release(launch);
    io_close_fds(&trial->fds);
    sandboxes_stop(sandboxes, on_trial_emptied, trial);
    await_step(trial);
}

static enum finding check_sandbox(struct doctor *doctor, struct error *detail)
{
    struct trial trial = {.loop = doctor->loop, .detail = detail};
    struct sandboxes *sandboxes;

    if (!doctor->privileged || !doctor->loop || !(doctor->has_cgroups || doctor->rootless)) {
        error_set(detail, 0, "needs what failed above");
        return FINDING_SKIPPED;
    }
    if (sandboxes_open(doctor->loop, &sandboxes, detail) < 0)
        return FINDING_FAILED;
    if (sandboxes_start_launcher(sandboxes, detail) < 0) {
        sandboxes_free(sandboxes);
        return FINDING_FAILED;
    }
    run_trial(&trial, sandboxes);
    sandboxes_free(sandboxes);
    if (!trial.passed)
        doctor_add_suspects(detail);
    return trial.passed ? FINDING_OK : FINDING_FAILED;
}

static enum finding check_landlock(struct doctor *doctor, struct error *detail)
{
    long abi = landlock_abi();

    (void)doctor;
    if (abi >= LANDLOCK_ABI_SOCKET_FILES) {
        error_set(detail, 0, "ABI %ld: the host's socket files and abstract sockets are closed",
                  abi);
        return FINDING_OK;
    }
    error_set(
        detail, 0,
        "%s, so a job can connect to a socket that is bound after it starts, or by a relative "
        "path, in a folder that it is shown%s: keep sockets out of those folders, or use a "
        "kernel with Landlock ABI %d",
        abi < 1 ? "not enabled, or refused by a seccomp filter" : "too old",
        abi < LANDLOCK_ABI_ABSTRACT_SOCKETS
            ? ", and with network `host` to the host's abstract sockets"
            : "",
        LANDLOCK_ABI_SOCKET_FILES);
    return FINDING_WARNING;
}

static enum finding check_guards(struct doctor *doctor, struct error *detail)
{
    CLEANUP_CLOSE int fuse = checked(open("/dev/fuse", O_RDWR | O_CLOEXEC));
    CLEANUP_CLOSE int group = checked(fanotify_init(FAN_CLOEXEC | FAN_REPORT_FID, O_RDONLY));

    if (doctor->rootless) {
        fd_close(&group);
        group = -EPERM; /* to watch a whole file system */
    }
    if (fuse < 0)
        error_set(
            detail, 0,
            "cannot open /dev/fuse (%s), so jobs cannot change .git/config, and part of .git "
            "is guarded only as a job ends: load the fuse module, or give the container or user "
            "that device",
            strerror(-fuse));
    else if (group < 0)
        error_set(detail, 0,
                  "no fanotify (%s), so the workspace is searched before and after every job",
                  strerror(-group));
    else
        error_set(detail, 0, "FUSE and fanotify are there");
    return fuse < 0 || group < 0 ? FINDING_WARNING : FINDING_OK;
}

static enum finding check_ebpf(struct doctor *doctor, struct error *detail)
{
    struct error cause;

    if (doctor->rootless) {
        error_set(detail, 0, "it needs root, so the /proc sampler is used, which sees less");
        return FINDING_WARNING;
    }
    if (bpf_sampler_check(&cause) < 0) {
        error_set(detail, 0, "%s; until then the /proc sampler is used, which sees less",
                  cause.message);
        return FINDING_WARNING;
    }
    doctor->has_ebpf = true;
    error_set(detail, 0, "the eBPF sampler loaded and ran");
    return FINDING_OK;
}

static const struct {
    const char *name;
    enum finding (*run)(struct doctor *doctor, struct error *detail);
} checks[] = {
    {"kernel", check_kernel},     {"root", check_root},         {"seccomp", check_seccomp},
    {"io_uring", check_io_uring}, {"cgroups", check_cgroups},   {"limits", check_limits},
    {"sandbox", check_sandbox},   {"landlock", check_landlock}, {"guards", check_guards},
    {"ebpf", check_ebpf},
};

int doctor_main(bool json)
{
    struct checkup checkup = checkup_begin(json);
    struct doctor doctor = {.rootless = geteuid() != 0};

    for (size_t i = 0; i < ARRAY_LENGTH(checks); i++) {
        struct error detail = {0};

        checkup_add(&checkup, checks[i].name, checks[i].run(&doctor, &detail), detail.message);
    }
    checkup_add_passed(&checkup, "hosts");
    loop_free(doctor.loop);
    return checkup_finish(&checkup, doctor.has_ebpf ? "ebpf" : "proc",
                          job_enforcer(doctor.controllers),
                          "A daemon cannot run here until what failed is put right.");
}
