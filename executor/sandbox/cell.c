/* Finds a job a seat, and turns what the seat reports into the owner's events. */
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "executor/sandbox/cgroup_limits.h"
#include "executor/sandbox/internal.h"
#include "executor/sandbox/landlock_abi.h"

#define MAX_ATTEMPTS 4
#define REMAINS_RECHECK_MS 20

enum cell_state {
    CELL_STARTING,
    CELL_RUNNING,
    CELL_EXITED,
    CELL_OVER
};

struct launch {
    struct sandboxes *sandboxes;
    struct shared *shared;
    const struct job_spec *spec;
    struct limits limits; /* those that its cgroup enforces */
    const struct quota *quota;
    struct timer wait_timer;
    struct seat *seat; /* NULL while it waits for its user's remains to end, or for a box */
    bool seat_was_parked;
    int attempts;
    int64_t asked_us;
    int64_t refused_before; /* forks, by the totals */
    struct buffer note;
    enum cell_state state;
    int wait_status;
    int64_t largest_rss_bytes;
    const struct launch_events *events;
    void *owner;
};

static void on_report(void *owner, struct message *message);

static int send_command(const struct launch *cell, const struct seat *seat, struct error *error)
{
    const struct job_spec *spec = cell->spec;
    const struct command command = {
        .argv = spec->argv,
        .env = spec->env,
        .cwd = spec->cwd,
        .umask = spec->umask,
        .check = cell->shared ? shared_check(seat->box, cell->asked_us, seat) : CHECK_HOST,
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
    };
    int result = body.failed ? -ENOMEM : wire_send(seat->socket, &message, MSG_DONTWAIT);
    /* If the seat is gone, the init is about to say why. */
    if (result < 0 && result != -EPIPE && result != -ECONNRESET)
        return error_system(error, -result, "cannot pass the command to its sandbox");
    return 0;
}

static int open_fresh_seat(const struct launch *cell, struct seat **seat, struct error *error)
{
    if (cell->shared)
        return seat_open(shared_box(cell->shared), &cell->limits, seat, error);
    struct box_order order = box_order_for(cell->spec, BOX_FOR_ONE);
    int result = seat_open_alone(cell->sandboxes, &order, &cell->limits, seat, error);

    buffer_free(&order.plan);
    return result;
}

/* Moves the cell to `seat`, or to a fresh one if that is NULL. On failure it stays where it was. */
static int take_seat(struct launch *cell, struct seat *seat, struct error *error)
{
    cell->attempts++;
    cell->seat_was_parked = seat;
    int result = seat ? 0 : open_fresh_seat(cell, &seat, error);
    if (result < 0)
        return result;
    result = send_command(cell, seat, error);
    if (result < 0) {
        seat_abandon(seat);
        return result;
    }
    if (cell->seat)
        seat_abandon(cell->seat);
    cell->seat = seat;
    seat->report = on_report;
    seat->owner = cell;
    return 0;
}

static void set_state(struct launch *cell, enum cell_state state)
{
    if (cell->state == CELL_STARTING)
        cell->sandboxes->cells_starting--;
    cell->state = state;
}

static void fail(struct launch *cell, int exit_code, const char *why)
{
    set_state(cell, CELL_OVER);
    cell->events->failed(cell->owner, exit_code, why);
}

static void add_note(struct launch *cell, const char *text)
{
    if (cell->note.length > 0)
        buffer_append_string(&cell->note,
                             cell->note.data[cell->note.length - 1] == '.' ? " " : ". ");
    buffer_append_string(&cell->note, text);
}

static int renew_box(struct launch *cell, struct error *error)
{
    const struct box *stale = cell->seat->box;

    if (stale == shared_box(cell->shared) && box_has_jobs(stale, cell->seat)) {
        add_note(cell,
                 "The host had changed a path that the named sandbox shows or guards, so from "
                 "this job on it is seen afresh. Jobs that were running keep the old view.");
        add_note(
            cell,
            landlock_abi() < LANDLOCK_ABI_BOXES_APART
                ? "This kernel lacks Landlock, so their processes are now out of sight."
                : "Their processes can be listed and signalled, but not traced or found by lsof.");
    }
    return shared_renew(cell->shared, stale, error);
}

/* Nothing has run, so a parked seat, a race or a dead launcher can be given another try. */
static void on_false_start(struct launch *cell, const struct message *message)
{
    bool explained = message->type == MESSAGE_FAILED || message->type == MESSAGE_BROKEN;
    bool stale = message->type == MESSAGE_FAILED && message->value == FAILED_STALE;
    const struct box *box = cell->seat->box;
    struct error error;

    if (stale && !cell->shared)
        cell->sandboxes->counters.spare_stale++;
    if (cell->attempts < MAX_ATTEMPTS &&
        (stale || cell->seat_was_parked || box->raced || (!box->born && !box->failure))) {
        if ((cell->shared &&
             (stale ? renew_box(cell, &error) : shared_follow_plan(cell->shared, &error)) < 0) ||
            take_seat(cell, NULL, &error) < 0)
            fail(cell, 0, error.message);
    } else if (explained) {
        fail(cell, 0, message->body);
    } else if (launch_usage(cell).oom_kills > 0) {
        fail(cell, 0, "the memory limit is too small for any program to start: raise it");
    } else {
        fail(cell, 0, "the job was killed before its program could start");
    }
}

static void on_started(struct launch *cell, struct message *message)
{
    struct launch_ports ports = {.input = -1, .output = {-1, -1}, .terminal = -1};
    size_t expected = cell->spec->pty ? 1 : 2 + cell->spec->stdin_open;
    int *fds = message->fds.fds;

    if (message->fds.count != expected || message->length != sizeof(ports.cgroup_id)) {
        fail(cell, 0, "the daemon has run out of descriptors: raise its limit on open files");
        return;
    }
    if (cell->spec->pty) {
        ports.terminal = fd_take(&fds[0]);
    } else {
        ports.output[0] = fd_take(&fds[0]);
        ports.output[1] = fd_take(&fds[1]);
        ports.input = cell->spec->stdin_open ? fd_take(&fds[2]) : -1;
    }
    memcpy(&ports.cgroup_id, message->body, sizeof(ports.cgroup_id));
    memcpy(ports.cgroup_name, cell->seat->cgroup_name, sizeof(ports.cgroup_name));
    if (cell->seat_was_parked && !cell->shared)
        cell->sandboxes->counters.spare_hits++;
    set_state(cell, CELL_RUNNING);
    ports.gate = fd_take(&cell->seat->socket);
    cell->events->started(cell->owner, &ports);
}

static void on_exited(struct launch *cell, const struct message *message)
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
        cell->spec->confinement.mode != MODE_NONE)
        add_note(cell, "the sandbox sends SIGSYS to a program that makes system calls of a foreign "
                       "ABI, such as a 32-bit one: use a native build");
    cell->wait_status = exit.wait_status;
    cell->largest_rss_bytes = report.largest_rss_bytes;
    set_state(cell, CELL_EXITED);
    cell->events->exited(cell->owner, &exit);
}

static void on_report(void *owner, struct message *message)
{
    struct launch *cell = owner;

    if (cell->state == CELL_STARTING) {
        if (message->type == MESSAGE_STARTED)
            on_started(cell, message);
        else
            on_false_start(cell, message);
    } else if (message->type == MESSAGE_NOTE) {
        add_note(cell, message->body);
    } else if (cell->state == CELL_RUNNING && message->type == MESSAGE_FAILED) {
        fail(cell, message->value, message->body);
    } else if (cell->state == CELL_RUNNING && message->type == MESSAGE_EXITED) {
        on_exited(cell, message);
    } else if (cell->state == CELL_RUNNING && message->type == MESSAGE_BROKEN) {
        set_state(cell, CELL_EXITED);
        cell->wait_status = SIGKILL;
        add_note(cell, message->body);
        cell->events->exited(cell->owner, &(struct launch_exit){.wait_status = SIGKILL});
    } else if (cell->state == CELL_EXITED && message->type == MESSAGE_BROKEN) {
        add_note(cell, "The sandbox's init died before it had tidied up after the job.");
    } else if (cell->state == CELL_EXITED && message->type == MESSAGE_KEEPING) {
        cell->events->keeping(cell->owner);
    } else if (cell->state == CELL_EXITED && message->type == MESSAGE_EMPTY) {
        set_state(cell, CELL_OVER);
        cell->events->emptied(cell->owner);
    }
}

static int seat_or_wait(struct launch *cell, struct error *error)
{
    int must_wait = cell->quota->seat_remains >= MAX_REMAINS;

    if (!must_wait && cell->shared)
        must_wait = shared_follow_plan(cell->shared, error);
    if (must_wait < 0)
        return must_wait;
    if (must_wait) {
        timer_set(&cell->wait_timer, clock_now_ms() + REMAINS_RECHECK_MS);
        return 0;
    }
    struct seat *parked = cell->shared
                              ? box_take_parked(shared_box(cell->shared), &cell->limits)
                              : spares_take(cell->sandboxes->spares, cell->spec, &cell->limits);
    return take_seat(cell, parked, error);
}

static void on_wait_timer(struct timer *timer)
{
    struct launch *cell = CONTAINER_OF(timer, struct launch, wait_timer);
    struct error error;

    if (seat_or_wait(cell, &error) < 0)
        fail(cell, 0, error.message);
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
    struct launch *cell = malloc(sizeof(*cell));
    if (!cell)
        return error_system(error, ENOMEM, "cannot start the job");
    *cell = (struct launch){
        .sandboxes = sandboxes,
        .shared = shared,
        .asked_us = clock_now_us(),
        .refused_before = cgroup_refused_by_totals(&sandboxes->tree, spec->user.uid),
        .spec = spec,
        .limits = limits,
        .quota = quota,
        .events = events,
        .owner = owner,
    };
    timer_init(&cell->wait_timer, sandboxes->loop, on_wait_timer);
    result = seat_or_wait(cell, error);
    if (result < 0) {
        free(cell);
        return result;
    }
    sandboxes->cells_starting++;
    *started = cell;
    return 0;
}

void launch_signal(struct launch *cell, int signal)
{
    seat_signal(cell->seat, signal);
}

void launch_kill(struct launch *cell)
{
    seat_kill(cell->seat);
}

struct launch_usage launch_usage(const struct launch *cell)
{
    const struct cgroup_tree *tree = &cell->sandboxes->tree;
    struct launch_usage usage = cgroup_usage(tree, cell->seat->cgroup_name);

    if (!tree->controllers.memory)
        usage.memory_peak = cell->largest_rss_bytes;
    return usage;
}

bool launch_total_refused_forks(const struct launch *cell)
{
    return cgroup_refused_by_totals(&cell->sandboxes->tree, cell->spec->user.uid) >
           cell->refused_before;
}

int launch_wait_status(const struct launch *cell)
{
    return cell->wait_status;
}

const char *launch_note(const struct launch *cell)
{
    return buffer_message(&cell->note);
}

void launch_release(struct launch *cell)
{
    if (!cell)
        return;
    set_state(cell, CELL_OVER);
    timer_stop(&cell->wait_timer);
    if (cell->seat)
        seat_abandon(cell->seat);
    if (cell->shared)
        box_park_now(shared_box(cell->shared));
    else
        spares_refill_now(cell->sandboxes->spares);
    buffer_free(&cell->note);
    free(cell);
}
