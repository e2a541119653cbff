/* The probe that takes a job's descriptor snapshots, when its counters show no progress. */
#include <string.h>

#include "executor/observer/observer.h"

#define SNAPSHOT_EVERY_MAX_MS 3000 /* well inside the time after which a job is called quiet */
#define SNAPSHOTS_PER_WINDOW 16
#define SNAPSHOT_MAX_PROCESSES 64
#define PING_MAX_BYTES 2048
#define COUNT_LOCAL_FOR_MS 30000

/* The probe sends this, and then the snapshot of each process that is marked in `seen`. */
struct findings {
    struct mount_classes mounts;
    struct packet_counts packets;
    bool searched;
    enum folder_finding folders;
    bool seen[SNAPSHOT_MAX_PROCESSES];
};

static size_t processes_in_view(const struct watched_job *job)
{
    return MIN(job->tasks.process_count, SNAPSHOT_MAX_PROCESSES);
}

bool snapshot_is_stale(const struct watched_job *job)
{
    for (size_t i = 0; i < processes_in_view(job) && !job->snapshot_failed; i++)
        if (!job->tasks.processes[i].snapshot)
            return true;
    return job->snapshot_due;
}

static int64_t unsearched_since_ms(const struct watched_job *job)
{
    return MAX(job->question.quiet_since_ms, job->searched_ms);
}

static bool must_search_folders(const struct observer *observer, const struct watched_job *job)
{
    if (observer->sampler->ebpf || !job->draft.asked)
        return false;
    for (size_t i = 0; i < job->tasks.thread_count; i++)
        if (job->tasks.threads[i].history.ran_before_ms > unsearched_since_ms(job))
            return true;
    return false;
}

bool snapshot_is_needless(const struct watched_job *job)
{
    const struct activity *activity = &job->draft.activity;

    return activity->moved || activity->cpu_us * 2 > activity->span_us ||
           job->tasks.process_count == 0;
}

bool snapshot_is_needed(const struct observer *observer, const struct watched_job *job)
{
    const struct watch_terms *terms = &job->sampled.terms;
    int64_t every_ms = terms->interval_ms < INTERVAL_MAX_MS
                           ? 0
                           : MIN(terms->window_ms / SNAPSHOTS_PER_WINDOW, SNAPSHOT_EVERY_MAX_MS);

    if (snapshot_is_needless(job))
        return false;
    if (!job->draft.asked && job->sampled_ms - job->snapshot_ms < every_ms)
        return false;
    return snapshot_is_stale(job) || must_search_folders(observer, job);
}

static int take_snapshots(const struct observer *observer, struct watched_job *job,
                          struct buffer *answer)
{
    struct process *processes = job->tasks.processes;
    struct findings findings = {.mounts = job->mounts};

    for (size_t i = 0; i < processes_in_view(job); i++) {
        mount_classes_read(&findings.mounts, processes[i].pid);
        /* The first snapshot is only a baseline, so it is taken before the process has settled. */
        findings.seen[i] = job->sampled_ms - processes[i].born_ms >= watched_job_settle_ms(job) / 4;
        if (findings.seen[i])
            descriptor_snapshot_take(&job->tasks, &processes[i], job->sampled.terms.stdin_inode,
                                     &findings.mounts);
    }
    if (!observer->sampler->ebpf)
        findings.packets = packet_counts_read(job->tasks.threads->history.tid);
    findings.searched = must_search_folders(observer, job);
    if (findings.searched)
        findings.folders = folders_search(&job->tasks, job->sampled.terms.caller, &findings.mounts,
                                          unsearched_since_ms(job));

    buffer_append(answer, &findings, sizeof findings);
    for (size_t i = 0; i < processes_in_view(job); i++)
        if (findings.seen[i])
            buffer_append(answer, processes[i].snapshot,
                          descriptor_snapshot_bytes(processes[i].snapshot));
    return 0;
}

/* Counts the traffic that the sampler cannot. */
static void count_sockets(struct observer *observer, struct watched_job *job,
                          const struct descriptor_snapshot *snapshot)
{
    struct activity *activity = &job->draft.activity;

    if (snapshot->local_socket)
        observer->count_local_until_ms = job->sampled_ms + COUNT_LOCAL_FOR_MS;
    if (observer->sampler->ebpf) {
        /* Without count_local, a message that woke the event loop looks the same as a timer. */
        activity->moved |=
            !observer->sampler->can_count_local && snapshot->local_peer && snapshot->loop_woke;
        return;
    }
    job->net_bytes += snapshot->net_bytes;
    job->draft.net_bytes += snapshot->net_bytes;
    activity->moved |= snapshot->local_peer && snapshot->loop_served;
    /* Nothing in /proc counts what send() and recv() move through a unix socket. */
    bool uncounted = snapshot->local_peer || snapshot->local_other || snapshot->incomplete;

    activity->unseen |= (uncounted && snapshot->ran) ||
                        (snapshot->local_pair && snapshot->loop_woke) || snapshot->handed_over;
}

/* If not, all that it sends through TCP goes to the proxy. */
static bool may_have_server(const struct watched_job *job)
{
    for (size_t i = 0; i < job->tasks.process_count; i++)
        if (job->tasks.processes[i].snapshot && job->tasks.processes[i].snapshot->listens)
            return true;
    return !job->sampled.terms.alone;
}

/*
 * A namespace's counters show even connections that have closed, but not whose they were. Nor do
 * they say whether a server took what went to the proxy. Returns the bytes of packets with payload,
 * and of those beside them.
 */
static int64_t count_packets(struct watched_job *job, const struct packet_counts *now)
{
    const struct packet_counts *before = &job->packets;
    struct activity *activity = &job->draft.activity;
    bool segments = now->segments > before->segments;
    bool received = now->received_datagrams > before->received_datagrams;
    bool sent = now->sent_datagrams > before->sent_datagrams;
    int64_t bytes = 0;

    if (!now->known)
        return 0;
    if (!now->own) {
        activity->unseen |= before->known && job->snapshot_due &&
                            (now->connections > before->connections || received || sent);
    } else if (job->relayed) {
        activity->unseen |= segments && may_have_server(job);
    } else {
        bytes = segments || received ? MAX(now->bytes - before->bytes, 1) : 0;
        activity->unseen |= sent;
    }
    activity->refused = now->own && before->known && now->refusals > before->refusals;
    job->packets = *now;
    job->relayed = false;
    return bytes;
}

/* Messages cannot be read, so a few bytes that come again in the same number may be only a ping. */
static void count_traffic(struct watched_job *job, int64_t bytes)
{
    bool again = false;

    if (bytes == 0)
        return;
    for (size_t i = 0; i < TRAFFIC_MEMORY; i++)
        again |= job->traffic_bytes[i] == bytes;
    if (!again && bytes <= PING_MAX_BYTES)
        job->traffic_bytes[job->traffic_count++ % TRAFFIC_MEMORY] = bytes;
    job->draft.activity.unseen |= again;
    job->draft.activity.moved |= !again;
}

static void take_findings(struct observer *observer, struct watched_job *job, const char *data)
{
    const struct findings *findings = (const struct findings *)data;
    struct activity *activity = &job->draft.activity;

    job->mounts = findings->mounts;
    int64_t packet_bytes = count_packets(job, &findings->packets);

    if (findings->searched) {
        job->searched_ms = job->sampled_ms;
        job->folders = findings->folders;
        activity->moved |= job->folders == FOLDERS_CHANGED;
        activity->unseen |= job->folders == FOLDERS_UNKNOWN;
    }
    for (size_t i = processes_in_view(job);
         !observer->sampler->ebpf && i < job->tasks.process_count; i++)
        activity->unseen |= process_has_run(&job->tasks, &job->tasks.processes[i]);
    data += sizeof *findings;
    for (size_t i = 0; i < processes_in_view(job); i++) {
        struct process *process = &job->tasks.processes[i];

        if (!findings->seen[i])
            continue;
        size_t bytes = descriptor_snapshot_bytes((const struct descriptor_snapshot *)data);

        process->snapshot = memcpy(xreallocarray(process->snapshot, bytes, 1), data, bytes);
        count_sockets(observer, job, process->snapshot);
        data += bytes;
    }
    if (!observer->sampler->ebpf)
        count_traffic(job, job->draft.net_bytes ? job->draft.net_bytes : packet_bytes);
}

static void snapshots_done(struct observer *observer, struct watched_job *job,
                           struct probe_answer answer)
{
    job->snapshot_failed = answer.status < 0;
    if (!job->snapshot_failed)
        take_findings(observer, job, answer.data);
    /* What could not be observed counts as alive, if it has run at all. */
    job->draft.activity.moved |= job->snapshot_failed && job->snapshot_due;
    job->snapshot_ms = job->sampled_ms;
    job->snapshot_due = false;
    watched_job_judge(observer, job, !job->snapshot_failed);
}

const struct probe_calls snapshot_probe = {PROBE_TIMEOUT_MS, take_snapshots, snapshots_done};
