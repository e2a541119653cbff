/* Puts the end of a job's wait chain into words. */
#include "executor/observer/diagnosis/diagnosis.h"

#include "executor/observer/diagnosis/links.h"
#include "executor/observer/diagnosis/places.h"
#include "executor/observer/diagnosis/words.h"
#include "lib/alloc.h"

static const char *const kind_names[] = {
    [WAIT_NOTHING] = "idle",    [WAIT_IDLE] = "idle",           [WAIT_FUTEX] = "lock",
    [WAIT_CHILD] = "idle",      [WAIT_SLEEP] = "sleep",         [WAIT_RUNNING] = "polling",
    [WAIT_POLLING] = "polling", [WAIT_LISTENING] = "listening", [WAIT_PIPE] = "pipe",
    [WAIT_NETWORK] = "network", [WAIT_INPUT] = "input",         [WAIT_LOCK] = "lock",
    [WAIT_DISK] = "disk",       [WAIT_STOPPED] = "stopped",     [WAIT_ALARM] = "sleep",
};

static void put_repeated(struct buffer *out, const struct family *family,
                         const struct member *member)
{
    const struct member *child = NULL;

    for (size_t i = 0; i < family->count; i++)
        if (family->members[i].waiter == member)
            child = &family->members[i];
    if (family->job->programs[0]) {
        buffer_printf(out, ", running %s over and over", family->job->programs);
        return;
    }
    buffer_append_string(out, child ? ", running `" : ", in `");
    words_put_command_line(out, child ? child : member);
    buffer_append_string(out, child ? "` over and over" : "`");
}

static void put_wait(struct buffer *out, const struct member *member)
{
    const struct wait *wait = &member->wait;

    buffer_append_string(out, wait->text);
    if (!member->searched)
        return;
    buffer_append_string(out, words_held(wait));
    if (!member->opposite) {
        buffer_append_string(out, "outside the job");
    } else if (member->opposite == member) {
        buffer_append_string(out, "by the same process");
    } else {
        buffer_append_string(out, "by ");
        words_put_name(out, member->opposite);
    }
}

static const char *kind_of(const struct job_history *job, const struct wait *wait)
{
    return wait->kind == WAIT_RUNNING && wait->busy && !job->is_refused ? "spin"
                                                                        : kind_names[wait->kind];
}

static void summarize(const struct family *family, const struct member *cause, const char *link,
                      const struct places *places, struct diagnosis *diagnosis)
{
    CLEANUP_BUFFER struct buffer text = {0};
    const struct member *waiter = cause->waiter;

    words_put_name(&text, cause);
    buffer_append_string(&text, " waits for ");
    if (link[0])
        buffer_append_string(&text, cause->wait.text);
    else
        put_wait(&text, cause);
    if (cause->wait.kind == WAIT_POLLING)
        put_repeated(&text, family, cause);
    buffer_append_string(&text, link);
    if (family->job->failing && family->job->failing[0])
        buffer_printf(&text, "; %s", family->job->failing);
    while (waiter && waiter->wait.kind != WAIT_PIPE)
        waiter = waiter->waiter;
    if (waiter && cause->wait.kind != WAIT_PIPE) {
        buffer_append_string(&text, ", while ");
        words_put_name(&text, waiter);
        buffer_append_string(&text, " waits on a pipe for its output");
    }
    if (cause->wait.kind == WAIT_LISTENING)
        buffer_append_string(&text, ": a server never finishes, so start it with --detach");
    if (places->count > 0 && cause->wait.kind != WAIT_POLLING && words_has_plain_arguments(cause)) {
        buffer_append_string(&text, "; its command is `");
        words_put_command_line(&text, cause);
        buffer_append_byte(&text, '`');
    }
    places_summarize(places, cause, &text);
    words_store(diagnosis->kind, sizeof diagnosis->kind, kind_of(family->job, &cause->wait));
    words_store(diagnosis->summary, sizeof diagnosis->summary, buffer_string(&text));
}

/* Lists a member after those that wait for it, keeping `reserved` places for the ones to follow. */
static void list(const struct member *member, size_t reserved, struct diagnosis *diagnosis)
{
    CLEANUP_BUFFER struct buffer text = {0};

    for (size_t i = 0; i < diagnosis->process_count; i++)
        if (diagnosis->processes[i].pid == member->shown_pid)
            return;
    size_t room = DIAGNOSIS_MAX_PROCESSES - diagnosis->process_count;

    if (room <= reserved)
        return;
    bool waiter_fits = member->waiter && room > reserved + 1;

    if (waiter_fits)
        list(member->waiter, reserved + 1, diagnosis);

    struct diagnosis_process *entry = &diagnosis->processes[diagnosis->process_count++];

    entry->pid = member->shown_pid;
    entry->parent = waiter_fits ? member->waiter->shown_pid : 0;
    words_store(entry->command, sizeof entry->command, member->name);
    put_wait(&text, member);
    words_store(entry->waits_for, sizeof entry->waits_for, buffer_string(&text));
}

/* The child that the sample listed has ended, and the next has started since. */
static bool has_moved_on(const struct family *family, const struct member *cause)
{
    for (size_t i = 0; i < family->count; i++)
        if (family->members[i].parent_pid == cause->pid)
            return false;
    return cause->wait.kind == WAIT_CHILD && !family->truncated;
}

static void note_cause(struct family *family, const struct member *cause, struct prospect *prospect)
{
    struct chain_evidence *chain = &prospect->chain;
    int64_t blocked_ms = family_blocked_ms(family, cause);

    prospect->running |= has_moved_on(family, cause);
    prospect->awaits_input = cause->wait.kind == WAIT_INPUT;
    chain->awaits_peer = cause->wait.kind == WAIT_NETWORK && !cause->guessed;
    chain->polls |= cause->guessed;
    chain->deadlocked = cause->wait.deadlocked;
    chain->blocked_ms = chain->jobs[0][0] || cause->guessed ? 0 : blocked_ms;
}

/* Stacks are the job's to forge, so they bear on the words and never on the verdict. */
static void describe(const struct family *family, struct member *cause, const char *link,
                     struct diagnosis *diagnosis)
{
    CLEANUP_FREE struct places *places = xcalloc(1, sizeof *places);

    if (family->job->stacks_until_ms > 0)
        places_read(places, family, cause);
    /* However a loop that is being refused spends the time between its tries, that is not its wait.
     */
    if (family->job->is_refused && cause->wait.kind <= WAIT_SLEEP)
        wait_offer(&cause->wait, WAIT_POLLING, WAIT_POLLING_TEXT);
    else if (!link[0] && !family->job->is_refused)
        cause = places_revise_cause(places, cause);
    summarize(family, cause, link, places, diagnosis);
    places_list(places, diagnosis->stacks, sizeof diagnosis->stacks);
    list(cause, 0, diagnosis);
    if (cause->opposite)
        list(cause->opposite, 0, diagnosis);
    for (size_t i = 0; i < family->count; i++)
        list(&family->members[i], 0, diagnosis);
}

int diagnose(const struct job_history *job, struct diagnosis *diagnosis, struct prospect *prospect)
{
    CLEANUP_BUFFER struct buffer link = {0};
    struct family family;

    family_read(job, job->terms->window_ms, &family, prospect);
    struct member *cause = family_find_cause(&family);

    if (cause) {
        links_follow(&family, cause, prospect, &link);
        note_cause(&family, cause, prospect);
        describe(&family, cause, buffer_string(&link), diagnosis);
    }
    free(family.members);
    return cause ? 0 : -ESRCH;
}

void diagnose_blindly(bool in_disk_wait, struct diagnosis *diagnosis)
{
    *diagnosis = (struct diagnosis){0};
    words_store(diagnosis->kind, sizeof diagnosis->kind,
                kind_names[in_disk_wait ? WAIT_DISK : WAIT_IDLE]);
    words_store(diagnosis->summary, sizeof diagnosis->summary,
                in_disk_wait
                    ? "a process waits for I/O that cannot be interrupted, and cannot be inspected"
                    : "the job does nothing, and its processes could not be inspected");
}
