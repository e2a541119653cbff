/* Finds a job a stub, and turns what the stub reports into the owner's events. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "executor/sandbox/cgroup_limits.h"
#include "executor/sandbox/internal.h"
#include "executor/sandbox/landlock_abi.h"
#include "executor/sandbox/launch_network.h"

#define MAX_ATTEMPTS 4
#define REMAINS_RECHECK_MS 20

enum launch_state {
    LAUNCH_STARTING,
    LAUNCH_RUNNING,
    LAUNCH_EXITED,
    LAUNCH_OVER
};

struct launch {
    struct sandboxes *sandboxes;
    struct shared *shared;
    const struct job_spec *spec;
    struct limits limits; /* those that its cgroup enforces */
    const struct quota *quota;
    struct timer wait_timer;
    struct stub *stub;   /* NULL while it waits for its user's remains to end, or for a sandbox */
    bool stub_is_reused; /* it was parked, or is from a template */
    int attempts;
    int64_t asked_us;
    int64_t refused_before; /* forks, by the totals */
    struct buffer note, changes;
    struct launch_network network;
    struct buffer exec_failure; /* held until the init has said what was blocked */
    int exec_status;
    enum launch_state state;
    int wait_status;
    int64_t largest_rss_bytes, cpu_ms;
    const struct launch_events *events;
    void *owner;
};

static void on_report(void *owner, struct message *message);

static int send_command(const struct launch *launch, const struct stub *stub, int socket,
                        struct passed_fds fds, struct error *error)
{
    const struct job_spec *spec = launch->spec;
    const struct command command = {
        .argv = spec->argv,
        .env = spec->env,
        .id = spec->id,
        .cwd = spec->cwd,
        .umask = spec->umask,
        .check = launch->shared ? shared_check(stub->sandbox, launch->asked_us, stub) : CHECK_HOST,
        .memory_bytes = spec->limits.memory_bytes,
        .cpu_millis = spec->limits.cpu_millis,
        .builtin = spec->builtin,
        .transfer = spec->transfer,
        .shell_line = spec->shell_line,
        .pty = spec->pty,
        .stdin_open = spec->stdin_open,
        .merge_output = spec->merge_output,
    };
    CLEANUP_BUFFER struct buffer body = {0};

    command_encode(&body, &command);
    const struct message message = {
        .type = MESSAGE_COMMAND,
        .body = body.data,
        .length = body.length,
        .fds = fds,
    };
    int result = wire_send(socket, &message, MSG_DONTWAIT);
    /* If the stub is gone, the init is about to say why. */
    if (result < 0 && result != -EPIPE && result != -ECONNRESET)
        return error_system(error, -result, "cannot pass the command to its sandbox");
    return 0;
}

static int open_fresh_stub(const struct launch *launch, struct stub **stub, struct error *error)
{
    if (launch->shared)
        return stub_open(shared_sandbox(launch->shared), &launch->limits, stub, error);
    struct sandbox_order order = sandbox_order_for(launch->spec, SANDBOX_FOR_ONE);
    int result = sandbox_start_with_stub(launch->sandboxes, &order, &launch->limits, stub, error);

    buffer_free(&order.plan);
    return result;
}

/* Moves it to `stub`, or to a fresh one if that is NULL. On failure it stays where it was. */
static int take_stub(struct launch *launch, struct stub *stub, struct error *error)
{
    launch->attempts++;
    launch->stub_is_reused = stub;
    int result = stub ? 0 : open_fresh_stub(launch, &stub, error);
    if (result < 0)
        return result;
    result = send_command(launch, stub, stub->socket, (struct passed_fds){0}, error);
    if (result < 0) {
        stub_abandon(stub);
        return result;
    }
    if (launch->stub)
        stub_abandon(launch->stub);
    launch->stub = stub;
    stub->report = on_report;
    stub->owner = launch;
    return 0;
}

static void set_state(struct launch *launch, enum launch_state state)
{
    if (launch->state == LAUNCH_STARTING)
        launch->sandboxes->launches_starting--;
    launch->state = state;
}

static void fail(struct launch *launch, int exit_code, const char *why)
{
    set_state(launch, LAUNCH_OVER);
    launch->events->failed(launch->owner, exit_code, why);
}

static void add_note(struct launch *launch, const char *text)
{
    if (launch->note.length > 0)
        buffer_append_string(&launch->note,
                             launch->note.data[launch->note.length - 1] == '.' ? " " : ". ");
    buffer_append_string(&launch->note, text);
}

static int renew_sandbox(struct launch *launch, struct error *error)
{
    const struct sandbox *stale = launch->stub->sandbox;

    if (stale == shared_sandbox(launch->shared) && sandbox_has_jobs(stale, launch->stub)) {
        add_note(launch,
                 "A path that the named sandbox shows or guards had changed, so from "
                 "this job on it is seen afresh. Jobs that were running keep the old view.");
        add_note(
            launch,
            landlock_abi() < LANDLOCK_ABI_SANDBOXES_APART
                ? "This kernel lacks Landlock, so their processes are now out of sight."
                : "Their processes can be listed and signalled, but not traced or found by lsof.");
    }
    return shared_renew(launch->shared, stale, error);
}

/* Another launch may have changed a shared sandbox's plan meanwhile, and be waiting for it. */
static int try_again(struct launch *launch, bool stale, struct error *error)
{
    int result = launch->shared && stale ? renew_sandbox(launch, error) : 0;

    if (result == 0 && launch->shared)
        result = shared_follow_plan(launch->shared, launch->spec, error);
    if (result <= 0)
        return result < 0 ? result : take_stub(launch, NULL, error);
    stub_abandon(launch->stub);
    launch->stub = NULL;
    timer_set(&launch->wait_timer, clock_now_ms() + REMAINS_RECHECK_MS);
    return 0;
}

/* Nothing has run, so a parked stub, a race or a dead launcher can be given another try. */
static void on_false_start(struct launch *launch, const struct message *message)
{
    bool explained = message->type == MESSAGE_FAILED || message->type == MESSAGE_BROKEN;
    bool stale = message->type == MESSAGE_FAILED && message->value == FAILED_STALE;
    const struct sandbox *sandbox = launch->stub->sandbox;
    struct error error;

    if (stale && !launch->shared) {
        launch->sandboxes->counters.spare_stale++;
        spares_drop_kind(launch->sandboxes->spares, launch->spec, &launch->limits);
    }
    if (launch->attempts < MAX_ATTEMPTS && (stale || launch->stub_is_reused || sandbox->raced ||
                                            (!sandbox->born && !sandbox->failure))) {
        if (try_again(launch, stale, &error) < 0)
            fail(launch, 0, error.message);
    } else if (explained) {
        fail(launch, 0, message->body);
    } else if (launch_usage(launch).oom_kills > 0) {
        fail(launch, 0, "the memory limit is too small for any program to start: raise it");
    } else {
        fail(launch, 0, "the job was killed before its program could start");
    }
}

void launch_put_published(struct launch *launch, struct buffer *out)
{
    if (!LIST_EMPTY(&launch->network.gateway->publications))
        publish_put_json(launch->network.gateway, out);
}

static void on_prepared(struct launch *launch, struct message *message)
{
    const char *failure = launch->stub->sandbox->failure;
    struct passed_fds fds = {.count = 1};

    /* We have refused its sandbox, whose init would kill the job on hearing of that. */
    if (failure) {
        on_false_start(launch, &(struct message){.type = MESSAGE_BROKEN, .body = failure});
        return;
    }
    if (message->fds.count != (launch->spec->pty ? 1U : 2U + launch->spec->stdin_open) ||
        launch->stub->socket < 0) {
        fail(launch, 0, "the daemon has run out of descriptors: raise its limit on open files");
        return;
    }
    launch_network_join(&launch->network);
    fds.fds[0] = fd_take(&launch->stub->socket);
    for (size_t i = 0; i < message->fds.count; i++)
        fds.fds[fds.count++] = message->fds.fds[i];
    message->fds.count = 0;
    launch->events->prepared(launch->owner, &fds);
}

/* Negative if it is gone, or if we had no room for the descriptor. */
static pid_t pid_of(const struct passed_fds *pidfd)
{
    char path[48], text[512];

    snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", pidfd->count == 1 ? pidfd->fds[0] : -1);
    return io_read_small(AT_FDCWD, path, text, sizeof(text)) > 0
               ? (pid_t)io_keyed_number(text, "Pid")
               : -1;
}

static void on_started(struct launch *launch, const struct message *message)
{
    struct start_report report = {0};

    memcpy(&report, message->body, MIN(message->length, sizeof(report)));
    struct launch_began began = {report.cgroup_id, launch->stub->cgroup_name,
                                 launch->sandboxes->tree.dir < 0 ? pid_of(&message->fds) : 0,
                                 report.has_fuse};

    if (launch->stub->built_ahead && !launch->shared)
        launch->sandboxes->counters.spare_hits++;
    set_state(launch, LAUNCH_RUNNING);
    launch->events->started(launch->owner, &began);
}

static void on_exited(struct launch *launch, const struct message *message)
{
    struct exit_report report = {0};

    memcpy(&report, message->body, MIN(message->length, sizeof(report)));
    for (size_t i = 0; i < report.leftover_count; i++)
        report.leftovers[i].command[LEFTOVER_COMMAND_BYTES - 1] = '\0';
    struct launch_exit exit = {
        .wait_status = message->value,
        .leftovers = report.leftovers,
        .leftover_count = report.leftover_count,
    };
    if (WIFSIGNALED(exit.wait_status) && WTERMSIG(exit.wait_status) == SIGSYS &&
        launch->spec->confinement.mode != MODE_NONE)
        add_note(launch,
                 "the sandbox sends SIGSYS to a program that makes system calls of a foreign "
                 "ABI, such as a 32-bit one: use a native build");
    launch->wait_status = exit.wait_status;
    launch->largest_rss_bytes = report.largest_rss_bytes;
    launch->cpu_ms = report.cpu_ms;
    set_state(launch, LAUNCH_EXITED);
    launch->events->exited(launch->owner, &exit);
}

static void on_checking(struct launch *launch, struct message *message)
{
    static const char *const socket_tables[] = {"/proc/self/net/tcp", "/proc/self/net/tcp6"};
    struct passed_fds tables = {0};
    struct error ignored; /* the checker then gives up */

    /* The checker is in the sandbox's network namespace, and cannot open the host's. */
    while (tables.count < ARRAY_LENGTH(socket_tables) &&
           (tables.fds[tables.count] = open(socket_tables[tables.count], O_RDONLY | O_CLOEXEC)) >=
               0)
        tables.count++;
    if (message->fds.count == 1 &&
        send_command(launch, launch->stub, message->fds.fds[0], tables, &ignored) == 0 &&
        !launch->exec_status)
        launch->events->checking(launch->owner, &message->fds);
    io_close_fds(&tables);
}

static void on_report(void *owner, struct message *message)
{
    struct launch *launch = owner;

    if (launch->state == LAUNCH_STARTING) {
        if (message->type == MESSAGE_PREPARED)
            on_prepared(launch, message);
        else if (message->type == MESSAGE_STARTED)
            on_started(launch, message);
        else
            on_false_start(launch, message);
    } else if (message->type == MESSAGE_CHANGES && launch->changes.length == 0) {
        buffer_append_string(&launch->changes, message->body);
    } else if (message->type == MESSAGE_NOTE) {
        add_note(launch, message->body);
    } else if (message->type == MESSAGE_BLOCKED && launch->state != LAUNCH_OVER) {
        struct blocked_report report = {0};

        memcpy(&report, message->body, MIN(message->length, sizeof(report)));
        launch->events->blocked(launch->owner, &report);
    } else if (message->type == MESSAGE_CHECKING && launch->state != LAUNCH_OVER) {
        on_checking(launch, message);
    } else if (launch->exec_status) {
        if (message->type == MESSAGE_EMPTY && launch->state != LAUNCH_OVER)
            fail(launch, launch->exec_status, buffer_string(&launch->exec_failure));
    } else if (launch->state == LAUNCH_RUNNING && message->type == MESSAGE_FAILED) {
        buffer_append_string(&launch->exec_failure, message->body);
        launch->exec_status = message->value;
        if (!launch->exec_status)
            fail(launch, 0, message->body);
    } else if (launch->state == LAUNCH_RUNNING && message->type == MESSAGE_EXITED) {
        on_exited(launch, message);
    } else if (launch->state == LAUNCH_RUNNING && message->type == MESSAGE_BROKEN) {
        set_state(launch, LAUNCH_EXITED);
        launch->wait_status = SIGKILL;
        add_note(launch, message->body);
        launch->events->exited(launch->owner, &(struct launch_exit){.wait_status = SIGKILL});
    } else if (launch->state == LAUNCH_EXITED && message->type == MESSAGE_BROKEN) {
        add_note(launch, "The sandbox's init died before it had tidied up after the job.");
    } else if (launch->state == LAUNCH_EXITED && message->type == MESSAGE_KEEPING) {
        launch->events->keeping(launch->owner);
    } else if (launch->state == LAUNCH_EXITED && message->type == MESSAGE_EMPTY) {
        if (message->length == sizeof(launch->cpu_ms))
            memcpy(&launch->cpu_ms, message->body, sizeof(launch->cpu_ms));
        set_state(launch, LAUNCH_OVER);
        launch_network_settle(&launch->network, launch->wait_status == 0);
    }
}

static int stub_or_wait(struct launch *launch, struct error *error)
{
    int must_wait = launch->quota->stub_remains >= MAX_REMAINS;

    if (!must_wait && launch->shared)
        must_wait = shared_follow_plan(launch->shared, launch->spec, error);
    if (must_wait < 0)
        return must_wait;
    if (must_wait) {
        timer_set(&launch->wait_timer, clock_now_ms() + REMAINS_RECHECK_MS);
        return 0;
    }
    struct stub *parked =
        launch->shared ? sandbox_take_parked(shared_sandbox(launch->shared), &launch->limits)
                       : spares_take(launch->sandboxes->spares, launch->spec, &launch->limits);
    return take_stub(launch, parked, error);
}

static void on_wait_timer(struct timer *timer)
{
    struct launch *launch = CONTAINER_OF(timer, struct launch, wait_timer);
    struct error error;

    if (stub_or_wait(launch, &error) < 0)
        fail(launch, 0, error.message);
}

int launch_start(struct sandboxes *sandboxes, struct shared *shared, const struct job_spec *spec,
                 const struct launch_events *events, void *owner, struct launch **started,
                 struct error *error)
{
    struct limits limits;
    struct quota *quota;

    int result = cgroup_limits_select(sandboxes->tree.controllers, &spec->limits, &limits, error);
    if (result < 0)
        return result;
    result = quotas_find(sandboxes, spec->user.uid, &quota, error);
    if (result < 0)
        return result;
    struct launch *launch = xcalloc(1, sizeof(*launch));
    *launch = (struct launch){
        .sandboxes = sandboxes,
        .shared = shared,
        .asked_us = clock_now_us(),
        .refused_before = cgroup_refused_by_totals(&sandboxes->tree, spec->user.uid),
        .spec = spec,
        .limits = limits,
        .quota = quota,
        .network = {.spec = spec, .events = events, .owner = owner, .stub = &launch->stub},
        .events = events,
        .owner = owner,
    };
    timer_init(&launch->wait_timer, sandboxes->loop, on_wait_timer);
    result = launch_network_open(&launch->network, sandboxes, shared, error);
    if (result == 0)
        result = stub_or_wait(launch, error);
    if (result < 0) {
        launch_network_close(&launch->network);
        free(launch);
        return result;
    }
    sandboxes->launches_starting++;
    *started = launch;
    return 0;
}

void launch_signal(struct launch *launch, int signal)
{
    stub_signal(launch->stub, signal);
}

void launch_forbid_retry(struct launch *launch)
{
    launch->attempts = MAX_ATTEMPTS;
}

void launch_kill(struct launch *launch)
{
    stub_kill(launch->stub);
}

struct launch_usage launch_usage(const struct launch *launch)
{
    const struct cgroup_tree *tree = &launch->sandboxes->tree;
    struct launch_usage usage = cgroup_usage(tree, launch->stub->cgroup_name);

    if (tree->dir < 0)
        usage.cpu_ms = launch->cpu_ms;
    if (!tree->controllers.memory)
        usage.memory_peak = launch->largest_rss_bytes;
    return usage;
}

bool launch_total_refused_forks(const struct launch *launch)
{
    return cgroup_refused_by_totals(&launch->sandboxes->tree, launch->spec->user.uid) >
           launch->refused_before;
}

int launch_wait_status(const struct launch *launch)
{
    return launch->wait_status;
}

const char *launch_note(const struct launch *launch)
{
    return buffer_string(&launch->note);
}

const char *launch_changes(const struct launch *launch)
{
    return launch->changes.data;
}

void launch_release(struct launch *launch)
{
    if (!launch)
        return;
    set_state(launch, LAUNCH_OVER);
    timer_stop(&launch->wait_timer);
    launch_network_close(&launch->network);
    if (launch->stub)
        stub_abandon(launch->stub);
    if (launch->shared)
        sandbox_park_now(shared_sandbox(launch->shared));
    else
        spares_refill_now(launch->sandboxes->spares);
    buffer_free(&launch->note);
    buffer_free(&launch->changes);
    buffer_free(&launch->exec_failure);
    free(launch);
}
