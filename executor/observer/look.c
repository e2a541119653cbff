/* The errand that looks at a job's descriptors, when its counters have shown no progress. */
#include <string.h>

#include "executor/observer/observer.h"
#include "executor/observer/packets.h"

#define LOOK_EVERY_MAX_MS 3000 /* well inside the time after which a job is called quiet */
#define LOOKS_PER_WINDOW 16
#define LOOK_MAX_PROCESSES 64
#define COUNT_LOCAL_FOR_MS 30000

/* The answer is this, and then the holdings of each process that was seen. */
struct findings {
    struct terrain terrain;
    int64_t private_packets;
    bool seen[LOOK_MAX_PROCESSES];
};

static size_t processes_in_view(const struct subject *subject)
{
    return MIN(subject->census.process_count, LOOK_MAX_PROCESSES);
}

bool look_is_stale(const struct subject *subject)
{
    for (size_t i = 0; i < processes_in_view(subject) && !subject->look_failed; i++)
        if (!subject->census.processes[i].holdings)
            return true;
    return subject->look_due;
}

bool look_is_needed(const struct subject *subject)
{
    const struct watch_terms *terms = &subject->job.terms;
    const struct activity *activity = &subject->draft.activity;
    int64_t every_ms = terms->interval_ms < INTERVAL_MAX_MS
                           ? 0
                           : MIN(terms->window_ms / LOOKS_PER_WINDOW, LOOK_EVERY_MAX_MS);

    /* It is plainly alive, or has just ended. */
    if (activity->moved || activity->cpu_us * 2 > activity->span_us ||
        subject->census.process_count == 0)
        return false;
    if (!subject->draft.asked && subject->sampled_ms - subject->looked_ms < every_ms)
        return false;
    return look_is_stale(subject);
}

static int look(const struct observer *observer, struct subject *subject, struct buffer *answer)
{
    struct process *processes = subject->census.processes;
    struct findings findings = {.terrain = subject->terrain, .private_packets = -1};

    for (size_t i = 0; i < processes_in_view(subject); i++) {
        terrain_survey(&findings.terrain, processes[i].pid);
        /* The first look is only for the second to compare with, so it comes early. */
        findings.seen[i] =
            subject->sampled_ms - processes[i].born_ms >= subject_settle_ms(subject) / 4;
        if (findings.seen[i])
            holdings_look(&subject->census, &processes[i], subject->job.terms.stdin_inode,
                          &findings.terrain);
    }
    /* Without eBPF, the job's own network namespace shows even connections that have closed. */
    if (!observer->sampler->ebpf)
        findings.private_packets = packets_in_private_network(processes->pid);

    buffer_append(answer, &findings, sizeof findings);
    for (size_t i = 0; i < processes_in_view(subject); i++)
        if (findings.seen[i])
            buffer_append(answer, processes[i].holdings, holdings_bytes(processes[i].holdings));
    return 0;
}

/* Counts the traffic that the sampler cannot. */
static void count_sockets(struct observer *observer, struct subject *subject,
                          const struct holdings *holdings)
{
    struct activity *activity = &subject->draft.activity;

    if (holdings->local_socket)
        observer->count_local_until_ms = subject->sampled_ms + COUNT_LOCAL_FOR_MS;
    /* Without a count there is no telling whether a message woke it, or a timer. */
    if (!observer->sampler->can_count_local)
        activity->moved |= holdings->local_peer && holdings->loop_woke;
    if (!observer->sampler->ebpf) {
        subject->net_bytes += holdings->net_bytes;
        activity->moved |= holdings->net_bytes > 0;
    }
}

static void take_findings(struct observer *observer, struct subject *subject, const char *data)
{
    const struct findings *findings = (const struct findings *)data;

    subject->terrain = findings->terrain;
    subject->draft.activity.moved |= findings->private_packets > subject->private_packets;
    subject->private_packets = MAX(findings->private_packets, subject->private_packets);
    data += sizeof *findings;
    for (size_t i = 0; i < processes_in_view(subject); i++) {
        struct process *process = &subject->census.processes[i];

        if (!findings->seen[i])
            continue;
        size_t bytes = holdings_bytes((const struct holdings *)data);

        process->holdings = memcpy(xreallocarray(process->holdings, bytes, 1), data, bytes);
        count_sockets(observer, subject, process->holdings);
        data += bytes;
    }
}

static void looked(struct observer *observer, struct subject *subject, struct errand_answer answer)
{
    subject->look_failed = answer.status < 0;
    if (!subject->look_failed)
        take_findings(observer, subject, answer.data);
    /* What could not be observed counts as alive, if it has run at all. */
    subject->draft.activity.moved |= subject->look_failed && subject->look_due;
    subject->looked_ms = subject->sampled_ms;
    subject->look_due = false;
    subject_judge(observer, subject, !subject->look_failed);
}

const struct errand_calls look_errand = {READ_PATIENCE_MS, look, looked};
