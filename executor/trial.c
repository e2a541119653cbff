#include "executor/trial.h"

#include "executor/sandbox/sandbox.h"
#include "lib/io.h"

#define TRIAL_WAIT_MS 20000

struct trial {
    struct loop *loop;
    struct launch_ports ports;
    struct timer timer;
    struct error *detail;
    bool passed, step_over;
};

static void on_trial_started(void *owner, const struct launch_ports *ports)
{
    ((struct trial *)owner)->ports = *ports;
    io_send(ports->gate, "", 1, NULL, 0);
    close(ports->gate);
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

static void on_trial_emptied(void *owner)
{
    ((struct trial *)owner)->step_over = true;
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
    static const struct launch_events events = {on_trial_started, on_trial_failed, on_trial_exited,
                                                on_trial_keeping, on_trial_emptied};
    const char *system[] = {"/usr", "/bin", "/lib", "/lib64", "/etc", "/nix/store"};
    const char *argv[] = {"/bin/sh", "-c", ":"};
    const struct job_spec spec = {
        .user = {.name = "root", .home = "/root"},
        .argv = {argv, ARRAY_LENGTH(argv)},
        .cwd = "/",
        .confinement = {.mode = MODE_READ_ONLY,
                        .workspace = "/usr",
                        .read_only_paths = {system, ARRAY_LENGTH(system)},
                        .system_paths = {system, ARRAY_LENGTH(system)}},
    };
    struct launch *cell;

    if (launch_start(sandboxes, NULL, &spec, &events, trial, &cell, trial->detail) < 0)
        return;
    timer_init(&trial->timer, trial->loop, on_trial_timer);
    timer_set(&trial->timer, clock_now_ms() + TRIAL_WAIT_MS);
    await_step(trial);
    timer_stop(&trial->timer);
    launch_release(cell);
    fd_close(&trial->ports.output[0]);
    fd_close(&trial->ports.output[1]);
    sandboxes_stop(sandboxes, on_trial_emptied, trial);
    await_step(trial);
}

bool trial_run(struct loop *loop, struct error *detail)
{
    struct trial trial = {.loop = loop, .ports.output = {-1, -1}, .detail = detail};
    struct sandboxes *sandboxes;

    if (sandboxes_open(loop, &sandboxes, detail) < 0)
        return false;
    run_trial(&trial, sandboxes);
    sandboxes_free(sandboxes);
    return trial.passed;
}
