#include "executor/monitor/watches.h"

#include <stdio.h>
#include <string.h>

#include "executor/monitor/observer_link.h"
#include "executor/observer/bpf_check.h"
#include "executor/observer/sampler.h"
#include "executor/sandbox/cgroup_limits.h"
#include "lib/alloc.h"

/* A job that ends sooner than this never costs the observer anything. */
#define ENLIST_AFTER_MS 200
/* Memory and CPU time can run out faster. */
#define ENLIST_LIMITED_AFTER_MS 5
#define FIRST_SLOTS 16
/* A session that is this far behind gets no samples. */
#define MAX_UNSENT_BYTES MIB

struct watches {
    struct loop *loop;
    struct observer_link link;
    struct limits totals;
    bool ebpf;
    struct watch **slots; /* the watches that the observer is told of */
    uint32_t slot_count, enlisted;
    uint32_t first_free; /* no slot below this one is free */
    uint32_t last_serial;
};

struct watch {
    struct watches *watches;
    struct watch_owner *owner;
    struct watch_id id; /* the serial is 0 until it is enlisted */
    struct watch_terms terms;
    struct timer timer; /* enlists the watch */
    struct gauges gauges;
    int64_t sampled_ms;
    int64_t relayed_bytes;
    bool relay_moved, relay_told, relay_shared; /* since the last sample */
    bool may_ask, may_look;
    bool look_wanted, looking;
    struct diagnosis *diagnosis;
    LIST_HEAD(, stacks_waiter) stacks_waiters;
};

static void send_stacks_request(struct watch *watch)
{
    if (!LIST_EMPTY(&watch->stacks_waiters))
        observer_link_send(
            &watch->watches->link,
            &(struct observer_request){.type = OBSERVER_READ_STACKS, .id = watch->id});
}

static void send_watch(struct watch *watch)
{
    struct observer_request request = {
        .type = OBSERVER_WATCH, .id = watch->id, .terms = watch->terms};

    observer_link_send(&watch->watches->link, &request);
    send_stacks_request(watch);
}

static void send_totals(struct watches *watches)
{
    observer_link_send(&watches->link, &(struct observer_request){.type = OBSERVER_TOTALS,
                                                                  .totals = watches->totals});
}

static void grow_slots(struct watches *watches)
{
    uint32_t count = MAX(2 * watches->slot_count, FIRST_SLOTS);

    watches->slots = xreallocarray(watches->slots, count, sizeof(struct watch *));
    while (watches->slot_count < count)
        watches->slots[watches->slot_count++] = NULL;
}

static void enlist(struct timer *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, timer);
    struct watches *watches = watch->watches;

    if (watches->enlisted == watches->slot_count)
        grow_slots(watches);
    while (watches->slots[watches->first_free])
        watches->first_free++;
    watches->last_serial = watches->last_serial % UINT32_MAX + 1;
    watch->id = (struct watch_id){watches->first_free, watches->last_serial};
    watches->slots[watch->id.slot] = watch;
    watches->enlisted++;
    send_watch(watch);
    observer_link_set_needed(&watches->link, true);
}

static void tell_session(const struct watch *watch, enum event_type type, char *id, size_t length)
{
    memcpy(id, watch->owner->record->id, JOB_ID_LENGTH + 1);
    link_send(watch->owner->session, (struct frame){.type = type}, id, length, NULL);
}

static void take_sample(struct watch *watch, const struct sample_report *report)
{
    struct sample_event event = {.report = *report};

    event.report.gauges.memory_peak = MAX(watch->gauges.memory_peak, report->gauges.memory_peak);
    event.report.gauges.net_bytes += watch->relayed_bytes;
    event.report.activity.moved |= watch->relay_moved;
    event.report.activity.unseen |= watch->relay_shared;
    watch->relay_moved = watch->relay_told = watch->relay_shared = false;
    watch->gauges = event.report.gauges;
    watch->sampled_ms = clock_now_ms();
    watch->may_ask = watch->may_look = true;
    watch_look(watch, watch->look_wanted);
    if (outbox_waiting(&watch->owner->session->outbox) < MAX_UNSENT_BYTES)
        tell_session(watch, EVENT_SAMPLE, (char *)&event, sizeof(event));
}

static void take_diagnosis(struct watch *watch, const struct diagnosis_report *report)
{
    struct diagnosis_event event = {.report = *report};

    if (!watch->diagnosis)
        watch->diagnosis = xcalloc(1, sizeof(*watch->diagnosis));
    watch->owner->reword(watch->owner, &event.report.diagnosis);
    *watch->diagnosis = event.report.diagnosis;
    tell_session(watch, EVENT_DIAGNOSIS, (char *)&event, sizeof(event));
}

/* Without cgroups, the proxy can only guess which job of a named sandbox made a connection. */
static void share_relayed(const struct watch *watch)
{
    for (uint32_t slot = 0; slot < watch->watches->slot_count; slot++) {
        struct watch *other = watch->watches->slots[slot];

        if (other && other->owner->named == watch->owner->named)
            other->relay_shared = true;
    }
}

void watch_relayed(struct watch *watch, int64_t bytes)
{
    if (bytes > 0 && watch->terms.members.reaper && watch->owner->named)
        share_relayed(watch);
    watch->relayed_bytes += bytes;
    watch->relay_moved |= bytes > 0;
    if (watch->relay_told || watch->id.serial == 0)
        return;
    watch->relay_told = true;
    observer_link_send(&watch->watches->link,
                       &(struct observer_request){.type = OBSERVER_RELAYED, .id = watch->id});
}

void watch_ask(struct watch *watch, struct question question)
{
    struct observer_request request = {.type = OBSERVER_DIAGNOSE, .id = watch->id};
    int64_t now_ms = clock_now_ms();

    if (!watch->may_ask)
        return;
    watch->may_ask = false;
    request.question =
        (struct question){question.number, MIN(question.at_ms, now_ms + watch->terms.window_ms),
                          MIN(question.quiet_since_ms, now_ms), question.stacks};
    observer_link_send(&watch->watches->link, &request);
}

void watch_look(struct watch *watch, bool wanted)
{
    struct observer_request request = {.type = OBSERVER_LOOK, .id = watch->id, .look = wanted};

    watch->look_wanted = wanted;
    if (!watch->may_look || watch->looking == wanted)
        return;
    watch->may_look = false;
    watch->looking = wanted;
    observer_link_send(&watch->watches->link, &request);
}

void watch_read_stacks(struct watch *watch, struct stacks_waiter *waiter)
{
    LIST_INSERT_HEAD(&watch->stacks_waiters, waiter, entry);
    if (watch->id.serial != 0)
        send_stacks_request(watch);
}

static void take_stacks(struct watch *watch, const char *stacks)
{
    for (struct stacks_waiter *waiter; (waiter = LIST_FIRST(&watch->stacks_waiters));)
        waiter->answered(waiter, stacks);
}

static void take_stacks_report(struct watch *watch, const struct diagnosis_report *report)
{
    struct diagnosis diagnosis = report->diagnosis;

    watch->owner->reword(watch->owner, &diagnosis);
    take_stacks(watch, diagnosis.stacks);
}

static void on_report(struct observer_link *link, const struct report_header *report)
{
    struct watches *watches = CONTAINER_OF(link, struct watches, link);
    struct watch *watch =
        report->id.slot < watches->slot_count ? watches->slots[report->id.slot] : NULL;

    if (report->type == REPORT_READY)
        watches->ebpf = ((const struct ready_report *)report)->ebpf;
    else if (!watch || watch->id.serial != report->id.serial)
        return;
    else if (report->type == REPORT_SAMPLE)
        take_sample(watch, (const struct sample_report *)report);
    else if (report->type == REPORT_DIAGNOSIS)
        take_diagnosis(watch, (const struct diagnosis_report *)report);
    else if (report->type == REPORT_STACKS)
        take_stacks_report(watch, (const struct diagnosis_report *)report);
    else
        watch->owner->over_limit(watch->owner, &((const struct breach_report *)report)->breach);
}

static void on_observer_started(struct observer_link *link)
{
    struct watches *watches = CONTAINER_OF(link, struct watches, link);

    send_totals(watches);
    for (uint32_t slot = 0; slot < watches->slot_count; slot++) {
        struct watch *watch = watches->slots[slot];
        char id[JOB_ID_BYTES] = "";

        if (!watch)
            continue;
        tell_session(watch, EVENT_OBSERVER, id, sizeof(id));
        send_watch(watch);
        watch->looking = false;
    }
}

int watches_new(struct loop *loop, int cgroup_dir, struct sampling sampling,
                struct watches **result, struct error *error)
{
    static const struct observer_link_events events = {on_observer_started, on_report};
    enum sampler_choice choice = sampling.choice;
    int refusal = choice == SAMPLER_PROC ? 0 : bpf_sampler_probe(error);

    if (refusal == 0 && cgroup_dir < 0)
        refusal = error_set(error, EOPNOTSUPP, "the eBPF sampler needs a cgroup for each job");
    /* Whoever insists on eBPF would rather wait for a real load than run jobs unwatched. */
    if (refusal == 0 && choice == SAMPLER_EBPF)
        refusal = bpf_sampler_check(error);
    if (refusal < 0 && choice == SAMPLER_EBPF)
        return refusal;
    struct watches *watches = xcalloc(1, sizeof *watches);

    watches->loop = loop;
    watches->ebpf = choice != SAMPLER_PROC && refusal == 0;
    sampling.choice = watches->ebpf ? choice : SAMPLER_PROC;
    observer_link_init(&watches->link, loop, cgroup_dir, sampling, &events);
    *result = watches;
    return 0;
}

void watches_free(struct watches *watches)
{
    if (!watches)
        return;
    observer_link_close(&watches->link);
    free(watches->slots);
    free(watches);
}

const char *watches_sampler(const struct watches *watches)
{
    return watches->ebpf ? "ebpf" : "proc";
}

void watches_set_totals(struct watches *watches, const struct limits *totals)
{
    watches->totals = *totals;
    send_totals(watches);
}

/* The observer may first look too late to tell what the job found from what it stored. */
static void open_ledger(const struct watches *watches, struct watch_terms *terms)
{
    int64_t total = watches->totals.memory_bytes;
    const struct stores_reader reader = {watches->link.cgroup_dir, &terms->members, false};
    CLEANUP_BUFFER struct buffer pids = {0};
    struct stores stores;

    /* Against a total as large as the default, a job's first moments are not worth the time. */
    if (terms->alone ||
        (!terms->limits.memory_bytes && (!total || cgroup_total_spares_swap(total))))
        return;
    if (members_pids(reader.cgroup_dir, &terms->members, &pids) == 0 &&
        stores_read(&reader, &pids, false, &stores) == 0)
        ledger_enter(&terms->ledger, &stores);
}

struct watch *watch_start(struct watches *watches, struct watch_terms terms,
                          struct watch_owner *owner)
{
    const struct job_record *record = owner->record;
    bool limited = terms.limits.memory_bytes > 0 || terms.limits.cpu_time_ms > 0;
    struct watch *watch = xcalloc(1, sizeof *watch);
    struct verdict verdict;

    snprintf(terms.job_id, sizeof terms.job_id, "%s", record->id);
    terms.started_ms = clock_now_ms();
    verdict_init(&verdict, (enum liveness)record->liveness, record->stall_ms, record->period_ms,
                 terms.started_ms);
    terms.window_ms = verdict.window_ms;
    terms.interval_ms = verdict.interval_ms;
    /* A job that can be given input may be at a prompt, which its caller should hear of at once. */
    terms.rest_ms = terms.terminal || terms.stdin_inode ? verdict.interval_ms : verdict.rest_ms;
    open_ledger(watches, &terms);
    *watch = (struct watch){
        .watches = watches, .owner = owner, .terms = terms, .sampled_ms = terms.started_ms};
    timer_init(&watch->timer, watches->loop, enlist);
    timer_set(&watch->timer,
              terms.started_ms +
                  (limited ? ENLIST_LIMITED_AFTER_MS : MIN(ENLIST_AFTER_MS, terms.interval_ms)));
    return watch;
}

void watch_end(struct watch *watch)
{
    if (!watch)
        return;
    struct watches *watches = watch->watches;

    if (watch->id.serial != 0) {
        observer_link_send(&watches->link,
                           &(struct observer_request){.type = OBSERVER_FORGET, .id = watch->id});
        watches->slots[watch->id.slot] = NULL;
        watches->first_free = MIN(watches->first_free, watch->id.slot);
        observer_link_set_needed(&watches->link, --watches->enlisted > 0);
    }
    take_stacks(watch, NULL);
    timer_stop(&watch->timer);
    free(watch->diagnosis);
    free(watch);
}

struct watch_status watch_status(const struct watch *watch)
{
    return (struct watch_status){
        .gauges = watch->gauges,
        .diagnosis = watch->diagnosis,
        .observed_to_ms = MIN(clock_now_ms(), watch->sampled_ms + watch->terms.rest_ms +
                                                  watch->terms.interval_ms + LATE_SAMPLE_MS),
        .trouble =
            observer_link_is_broken(&watch->watches->link)
                ? "it is not being watched: the observer keeps failing (see the daemon's log)"
                : NULL,
    };
}

int64_t watch_tasks_peak(const struct watch *watch)
{
    char path[CGROUP_NAME_BYTES + sizeof "/pids.peak"], text[32];

    snprintf(path, sizeof path, "%s/pids.peak", watch->terms.members.cgroup_name);
    if (watch->terms.members.reaper ||
        io_read_small(watch->watches->link.cgroup_dir, path, text, sizeof text) <= 0)
        return -1;
    return strtoll(text, NULL, 10);
}
