/* A job's memory, its listeners, and what others may read of it. life.c moves it along. */
#include "executor/job/internal.h"

#include <string.h>

#include "executor/bounds.h"
#include "executor/job/named.h"
#include "executor/job/registry.h"
#include "lib/text.h"

#define COMMAND_BYTES 4096
#define NAME_BYTES 256

static const char *keep_shortened(struct arena *arena, const char *text, size_t max_bytes)
{
    if (!text || strnlen(text, max_bytes + 1) <= max_bytes)
        return arena_string(arena, text);
    return arena_printf(arena, "%.*s...", (int)utf8_whole_length(text, max_bytes), text);
}

/* Quoted as for a shell, so that a reader can tell where each argument ends. */
static void append_argument(struct buffer *out, const char *argument)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+=.,:/@%";

    if (*argument && !argument[strspn(argument, plain)]) {
        buffer_append_string(out, argument);
        return;
    }
    buffer_append_byte(out, '\'');
    for (; *argument && out->length <= COMMAND_BYTES; argument++)
        if (*argument == '\'')
            buffer_append_string(out, "'\\''");
        else
            buffer_append_byte(out, *argument);
    buffer_append_byte(out, '\'');
}

static const char *keep_command(struct arena *arena, const char *line, const struct strings *argv)
{
    CLEANUP_BUFFER struct buffer joined = {0};

    for (size_t i = 0; !line && i < argv->count && joined.length <= COMMAND_BYTES; i++) {
        if (i > 0)
            buffer_append_byte(&joined, ' ');
        append_argument(&joined, argv->items[i]);
    }
    arena->failed |= joined.failed;
    return keep_shortened(arena, line ? line : buffer_string(&joined), COMMAND_BYTES);
}

/* Takes over `arena`, which holds the texts of `names`. No job runs under half a description. */
static struct job *job_make(struct host *host, const struct caller *caller, struct job_spec *spec,
                            const struct job_record *names, struct arena *arena)
{
    struct job *job = arena->failed ? NULL : calloc(1, sizeof(*job));

    if (!job) {
        arena_free(arena);
        return NULL;
    }
    job->arena = *arena;
    job->host = host;
    job->account = caller->account;
    job->spec = spec;
    job->record = (struct job_record){
        .state = STATE_PENDING_APPROVAL,
        .uid = caller->identity.uid,
        .caller_pid = caller->pid,
        .tool = names->tool,
        .profile = names->profile,
        .command = names->command,
        .workspace = names->workspace,
        .sandbox = names->sandbox,
        .spec = spec,
        .approver = NO_APPROVER,
        .exit_code = NO_EXIT_CODE,
        .submitted_ms = clock_now_ms(),
        .enforced_by = record_enforcer(sandboxes_controllers(host->sandboxes)),
    };
    TAILQ_INIT(&job->listeners);
    timer_init(&job->timer, host->loop, life_timer_expired);
    registry_add(host->registry, job);
    job->account->unfinished_jobs++;
    host->counters.jobs_accepted++;
    host->counters.jobs_in_state[job->record.state]++;
    return job;
}

static int check_bounds(const struct host *host, const struct account *account, struct error *error)
{
    if (host->stopping)
        return error_set(error, ESHUTDOWN, "the daemon is stopping, and takes no new jobs");
    if (account->unfinished_jobs >= MAX_UNFINISHED_JOBS)
        return error_set(error, ENOBUFS,
                         "the queue is full: uid %u has %d unfinished jobs, which is the limit",
                         account->uid, MAX_UNFINISHED_JOBS);
    if (lane_is_stuck(&account->io_lane))
        return error_set(error, ENOBUFS,
                         "the daemon waits on %d pipes or sockets of uid %u that are held locked, "
                         "which is the limit; end the processes that hold them",
                         MAX_STREAM_CALLS, account->uid);
    return account_check_memory(account, error);
}

static struct job *job_make_admitted(struct host *host, const struct caller *caller,
                                     struct job_spec *spec, struct named *named)
{
    struct arena arena = {0};
    struct job_record names = {
        .tool = spec->tool, .profile = spec->profile, .workspace = spec->confinement.workspace};

    names.command =
        keep_command(&arena, spec->shell_line ? spec->argv.items[2] : NULL, &spec->argv);
    names.sandbox = named ? arena_string(&arena, named_facts(named).name) : NULL;
    return job_make(host, caller, spec, &names, &arena);
}

int job_new(struct host *host, const struct caller *caller, struct job_spec *spec,
            const struct job_setup *setup, struct job **out, struct error *error)
{
    int result = check_bounds(host, caller->account, error);
    struct job *job = result == 0 ? job_make_admitted(host, caller, spec, setup->named) : NULL;

    if (!job) {
        host->counters.jobs_refused++;
        job_spec_free(spec);
        return result < 0 ? result : error_system(error, ENOMEM, "cannot make the job");
    }
    job->setup = *setup;
    job->record.detached = setup->detach;
    job->record.timeout_ms = spec->deadlines.timeout_ms;
    if (setup->named)
        named_enter(setup->named);
    console_init(job);
    job_recharge(job);
    *out = job;
    return 0;
}

struct job *job_new_refused(struct host *host, const struct caller *caller, const struct call *call,
                            enum reason reason, const char *message)
{
    struct arena arena = {0};
    struct job_record names = {0};
    struct job *job;

    names.tool = keep_shortened(&arena, call->tool ? call->tool : DEFAULT_TOOL, NAME_BYTES);
    names.profile =
        keep_shortened(&arena, call->profile ? call->profile : DEFAULT_PROFILE, NAME_BYTES);
    names.workspace = keep_shortened(&arena, call->workspace, COMMAND_BYTES);
    names.command = keep_command(&arena, call->command, &call->argv);
    job = job_make(host, caller, NULL, &names, &arena);
    if (!job)
        return NULL;
    console_init(job);
    outcome_decide(job, reason, "%s", message);
    return job;
}

void job_hold(struct job *job)
{
    job->references++;
}

void job_release(struct job *job)
{
    if (--job->references > 0)
        return;
    account_charge(job->account, &job->charged_bytes, 0);
    console_free(job);
    buffer_free(&job->record.message);
    arena_free(&job->arena);
    if (job->spec)
        job_spec_free(job->spec);
    free(job);
}

void job_recharge(struct job *job)
{
    size_t bytes = sizeof(*job) + job->arena.bytes + job->inlet.pending.capacity;

    if (job->spec)
        bytes += job->spec->arena.bytes;
    for (int i = 0; i < STREAM_COUNT; i++)
        bytes += job->streams[i].capture.capacity + outlet_held_bytes(&job->streams[i].outlet);
    account_charge(job->account, &job->charged_bytes, bytes);
}

void job_listen(struct job *job, struct job_listener *listener,
                void (*notify)(struct job_listener *listener, enum job_event event))
{
    listener->notify = notify;
    listener->job = job;
    TAILQ_INSERT_TAIL(&job->listeners, listener, link);
    job_hold(job);
}

void job_unlisten(struct job_listener *listener)
{
    struct job *job = listener->job;

    if (!job)
        return;
    listener->job = NULL;
    TAILQ_REMOVE(&job->listeners, listener, link);
    job_release(job);
}

void job_notify(struct job *job, enum job_event event)
{
    struct job_listener *listener = TAILQ_FIRST(&job->listeners);

    while (listener) {
        struct job_listener *next = TAILQ_NEXT(listener, link);

        listener->notify(listener, event);
        listener = next;
    }
}

void job_set_state(struct job *job, enum job_state state)
{
    job->host->counters.jobs_in_state[job->record.state]--;
    job->host->counters.jobs_in_state[state]++;
    job->record.state = state;
}

const struct job_record *job_record(const struct job *job)
{
    return &job->record;
}

struct job_progress job_progress(const struct job *job)
{
    struct job_progress progress = {.stalled = job->stalled};

    if (job->record.state == STATE_DONE)
        progress.usage = job->record.usage;
    else if (job->phase >= PHASE_WORKING)
        progress.usage = launch_usage(job->cell);
    if (job->watch)
        progress.watch = watch_status(job->watch);
    progress.usage.memory_peak = MAX(progress.usage.memory_peak, progress.watch.memory_peak);
    return progress;
}

bool job_take_quiet_news(struct job *job)
{
    bool news = job->quiet_is_news;

    job->quiet_is_news = false;
    return news;
}
