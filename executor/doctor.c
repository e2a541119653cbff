#include "executor/doctor.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "executor/job/record.h"
#include "executor/liveness/bpf_check.h"
#include "executor/sandbox/cgroup.h"
#include "executor/sandbox/landlock_abi.h"
#include "executor/sandbox/privilege.h"
#include "executor/trial.h"
#include "lib/io.h"
#include "lib/jsonwrite.h"
#include "lib/text.h"

#define KERNEL_FLOOR "6.1"
#define NEEDS_ROOT "run `sudo sandglass doctor` to try it"

/* With a warning jobs still run, on a fallback. */
enum verdict {
    VERDICT_OK,
    VERDICT_WARNING,
    VERDICT_FAILED,
    VERDICT_SKIPPED
};
static const char *const verdict_names[] = {"ok", "warning", "failed", "skipped"};

/* What earlier checks found, for later ones. */
struct doctor {
    bool privileged, has_cgroups, has_ebpf;
    struct controllers controllers;
    struct loop *loop;
};

static enum verdict check_kernel(struct doctor *doctor, struct error *detail)
{
    struct utsname system = {0};

    (void)doctor;
    uname(&system);
    if (strverscmp(system.release, KERNEL_FLOOR) < 0) {
        error_set(detail, 0, "Linux %s is too old: use " KERNEL_FLOOR " or later", system.release);
        return VERDICT_FAILED;
    }
    error_set(detail, 0, "Linux %s", system.release);
    return VERDICT_OK;
}

static enum verdict check_root(struct doctor *doctor, struct error *detail)
{
    if (privilege_check(detail) < 0)
        return VERDICT_FAILED;
    doctor->privileged = true;
    error_set(detail, 0, "root, with the capabilities needed; no user namespaces are used");
    return VERDICT_OK;
}

static enum verdict check_io_uring(struct doctor *doctor, struct error *detail)
{
    if (loop_new(&doctor->loop, detail) < 0)
        return VERDICT_FAILED;
    error_set(detail, 0, "a ring was set up");
    return VERDICT_OK;
}

static enum verdict check_cgroups(struct doctor *doctor, struct error *detail)
{
    struct cgroup_tree tree;

    int result = cgroup_tree_open(&tree, detail);
    if (result == -EACCES && !doctor->privileged) {
        error_set(detail, 0, "cgroup v2 is mounted; " NEEDS_ROOT);
        return VERDICT_SKIPPED;
    }
    if (result < 0)
        return VERDICT_FAILED;
    doctor->has_cgroups = true;
    doctor->controllers = tree.controllers;
    cgroup_tree_close(&tree);
    error_set(detail, 0, "cgroup v2 is writable, and has cgroup.kill");
    return VERDICT_OK;
}

static enum verdict check_limits(struct doctor *doctor, struct error *detail)
{
    struct controllers have = doctor->controllers;

    if (!doctor->has_cgroups) {
        error_set(detail, 0, "needs a cgroup of our own");
        return VERDICT_SKIPPED;
    }
    if (have.memory && have.pids && have.cpu) {
        error_set(detail, 0, "the kernel enforces memory, pids and cpus");
        return VERDICT_OK;
    }
    error_set(detail, 0,
              "cgroup v2 lacks controllers, so memory is enforced by %s, pids by %s, and cpus is "
              "%s: boot with systemd.unified_cgroup_hierarchy=1, or delegate them to the daemon",
              have.memory ? "the kernel" : "the sampler", have.pids ? "the kernel" : "the sampler",
              have.cpu ? "enforced by the kernel" : "refused");
    return VERDICT_WARNING;
}

static enum verdict check_sandbox(struct doctor *doctor, struct error *detail)
{
    if (!doctor->privileged || !doctor->loop || !doctor->has_cgroups) {
        error_set(detail, 0, "needs root, io_uring and cgroups");
        return VERDICT_SKIPPED;
    }
    return trial_run(doctor->loop, detail) ? VERDICT_OK : VERDICT_FAILED;
}

static enum verdict check_landlock(struct doctor *doctor, struct error *detail)
{
    long abi = landlock_abi();

    (void)doctor;
    if (abi >= LANDLOCK_ABI_SOCKET_FILES) {
        error_set(detail, 0, "ABI %ld: the host's socket files and abstract sockets are closed",
                  abi);
        return VERDICT_OK;
    }
    error_set(detail, 0,
              "%s, so a job can connect to a socket file in a folder that it is shown%s: keep "
              "sockets out of those folders, or use a kernel with Landlock ABI %d",
              abi < 1 ? "not enabled" : "too old",
              abi < LANDLOCK_ABI_ABSTRACT_SOCKETS
                  ? ", and with network `host` to the host's abstract sockets"
                  : "",
              LANDLOCK_ABI_SOCKET_FILES);
    return VERDICT_WARNING;
}

static enum verdict check_ebpf(struct doctor *doctor, struct error *detail)
{
    struct error cause;

    if (geteuid() != 0) {
        error_set(detail, 0, NEEDS_ROOT);
        return VERDICT_SKIPPED;
    }
    if (bpf_sampler_check(&cause) < 0) {
        error_set(detail, 0, "%s; until then the /proc sampler is used, which sees less",
                  cause.message);
        return VERDICT_WARNING;
    }
    doctor->has_ebpf = true;
    error_set(detail, 0, "the eBPF sampler loaded and ran");
    return VERDICT_OK;
}

static const struct {
    const char *name;
    enum verdict (*run)(struct doctor *doctor, struct error *detail);
} checks[] = {
    {"kernel", check_kernel},     {"root", check_root},     {"io_uring", check_io_uring},
    {"cgroups", check_cgroups},   {"limits", check_limits}, {"sandbox", check_sandbox},
    {"landlock", check_landlock}, {"ebpf", check_ebpf},
};

static void put_finding(struct buffer *out, bool json, const char *name, enum verdict verdict,
                        const char *detail)
{
    if (!json) {
        buffer_printf(out, "%-8s %-9s ", verdict_names[verdict], name);
        text_append_printable(out, detail, strlen(detail));
        buffer_append_byte(out, '\n');
        return;
    }
    json_put_object(out, NULL);
    json_put_string(out, "name", name);
    json_put_string(out, "status", verdict_names[verdict]);
    json_put_string(out, "detail", detail);
    json_end_object(out);
}

static void put_summary(struct buffer *out, bool json, const struct doctor *doctor, bool ready)
{
    const char *sampler = doctor->has_ebpf ? "ebpf" : "proc";
    const char *enforced_by = record_enforcer(doctor->controllers);

    if (json) {
        json_end_array(out);
        json_put_bool(out, "ok", ready);
        json_put_string(out, "sampler", ready ? sampler : NULL);
        json_put_string(out, "enforced_by", ready ? enforced_by : NULL);
        json_end_object(out);
    } else if (ready) {
        buffer_printf(out, "\nJobs can run here. Sampler: %s. Limits enforced by: %s.", sampler,
                      enforced_by);
    } else {
        buffer_append_string(out, "\nA daemon cannot run here until what failed is put right.");
    }
    buffer_append_byte(out, '\n');
}

int doctor_main(bool json)
{
    CLEANUP_BUFFER struct buffer out = {0};
    struct doctor doctor = {0};
    bool ready = true;

    if (json) {
        json_put_object(&out, NULL);
        json_put_array(&out, "checks");
    }
    for (size_t i = 0; i < ARRAY_LENGTH(checks); i++) {
        struct error detail = {0};
        enum verdict verdict = checks[i].run(&doctor, &detail);

        ready &= verdict != VERDICT_FAILED;
        put_finding(&out, json, checks[i].name, verdict, detail.message);
    }
    put_summary(&out, json, &doctor, ready);
    loop_free(doctor.loop);
    if (out.failed || io_write_all(STDOUT_FILENO, out.data, out.length) < 0)
        return EXIT_FAILURE;
    return ready ? EXIT_SUCCESS : EXIT_FAILURE;
}
