/* The watches: feeds each one's verdict, and turns its rulings into the owner's events. */
#include "executor/liveness/liveness.h"

#include <stdio.h>
#include <string.h>

#include "executor/liveness/link.h"
#include "executor/observer/bpf_check.h"
#include "executor/observer/sampler.h"
#include "executor/sandbox/cgroup_limits.h"
#include "lib/io.h"
#include "lib/text.h"

/* A job that ends sooner than this never costs the observer anything. */
#define ENLIST_AFTER_MS 200
/* Memory and CPU time can run out faster. */
#define ENLIST_LIMITED_AFTER_MS 5
#define FIRST_SLOTS 16

struct monitor {
    struct loop *loop;
    struct link link;
    struct limits totals;
    bool ebpf;
    struct watch **slots; /* the watches that the observer is told of */
    uint32_t slot_count, enlisted;
    uint32_t first_free; /* no slot below this one is free */
    uint32_t last_serial;
};

struct watch {
    struct monitor *monitor;
    const struct watch_events *events;
    void *owner;
    struct watch_id id; /* the serial is 0 until it is enlisted */
    struct watch_terms terms;
    struct timer timer; /* enlists the watch; later, delivers events that had to wait */
    struct verdict verdict;
    struct novelty novelty;
    struct gauges gauges;
    struct diagnosis *diagnosis; /* of this quiet spell or, until `resumed`, of the last */
    bool resumed_due, stalled_due;
};

static void send_watch(struct watch *watch)
{
    struct observer_request request = {
        .type = OBSERVER_WATCH, .id = watch->id, .terms = watch->terms};

    link_send(&watch->monitor->link, &request);
}

static void send_totals(struct monitor *monitor)
{
    link_send(&monitor->link,
              &(struct observer_request){.type = OBSERVER_TOTALS, .totals = monitor->totals});
}

static int grow_slots(struct monitor *monitor)
{
    uint32_t count = MAX(2 * monitor->slot_count, FIRST_SLOTS);
    struct watch **slots = reallocarray(monitor->slots, count, sizeof(struct watch *));

    if (!slots)
        return -ENOMEM;
    for (uint32_t i = monitor->slot_count; i < count; i++)
        slots[i] = NULL;
    monitor->slots = slots;
    monitor->slot_count = count;
    return 0;
}

static void enlist(struct watch *watch)
{
    struct monitor *monitor = watch->monitor;

    if (monitor->enlisted == monitor->slot_count && grow_slots(monitor) < 0) {
        timer_set(&watch->timer, clock_now_ms() + ENLIST_AFTER_MS);
        return;
    }
    while (monitor->slots[monitor->first_free])
        monitor->first_free++;
    monitor->last_serial = monitor->last_serial % UINT32_MAX + 1;
    watch->id = (struct watch_id){monitor->first_free, monitor->last_serial};
    monitor->slots[watch->id.slot] = watch;
    monitor->enlisted++;
    send_watch(watch);
    link_set_needed(&monitor->link, true);
}

/* One event at a time, since the owner may end the watch in any of them. */
static void on_timer(struct timer *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, timer);

    if (watch->id.serial == 0) {
        enlist(watch);
    } else if (watch->resumed_due) {
        watch->resumed_due = watch->stalled_due = false;
        free(watch->diagnosis);
        watch->diagnosis = NULL;
        watch->events->resumed(watch->owner);
    } else if (watch->stalled_due) {
        watch->stalled_due = false;
        watch->events->stalled(watch->owner);
    }
}

static void notice_progress(struct watch *watch)
{
    if (watch->diagnosis && !watch->resumed_due && !verdict_is_quiet(&watch->verdict)) {
        watch->resumed_due = true;
        timer_set(&watch->timer, 0);
    }
}

static void take_sample(struct watch *watch, const struct sample_report *report)
{
    int64_t now_ms = clock_now_ms();
    /* Asking takes system calls, so a job that has written nothing is spared it. */
    bool caught_up = report->activity.unsure_bytes > 0 && watch->events->is_caught_up(watch->owner);
    int64_t at_ms = verdict_sample(&watch->verdict, &report->activity, caught_up, now_ms);
    int64_t peak = MAX(watch->gauges.memory_peak, report->gauges.memory_peak);

    watch->gauges = report->gauges;
    watch->gauges.memory_peak = peak;
    novelty_renew_budget(&watch->novelty);
    notice_progress(watch);
    if (at_ms == VERDICT_NO_QUESTION)
        return;

    struct observer_request request = {
        .type = OBSERVER_DIAGNOSE,
        .id = watch->id,
        .question = {watch->verdict.question, at_ms, now_ms - watch->verdict.quiet_ms},
    };
    link_send(&watch->monitor->link, &request);
}

/* Only the daemon has seen the job's output. */
static void add_prompt(struct watch *watch)
{
    char *summary = watch->diagnosis->summary;
    size_t room = sizeof watch->diagnosis->summary - 1;
    char line[NOVELTY_TAIL_BYTES + 1];
    CLEANUP_BUFFER struct buffer text = {0};

    novelty_last_line(&watch->novelty, line);
    if (strcmp(watch->diagnosis->kind, "input") != 0 || !line[0])
        return;
    buffer_printf(&text, "%s, after the prompt \"", summary);
    text_append_printable(&text, line, strlen(line));
    buffer_append_byte(&text, '"');
    if (!text.failed)
        snprintf(summary, room + 1, "%.*s",
                 (int)utf8_whole_length(text.data, MIN(text.length, room)), text.data);
}

static void take_diagnosis(struct watch *watch, const struct diagnosis_report *report)
{
    struct diagnosis *room = watch->diagnosis ? watch->diagnosis : calloc(1, sizeof *room);

    if (!room) {
        verdict_drop_question(&watch->verdict);
        return;
    }
    enum ruling ruling =
        verdict_diagnosed(&watch->verdict, report->question, &report->prospect, clock_now_ms());

    if (ruling == RULING_VOID) {
        if (room != watch->diagnosis)
            free(room);
        return;
    }
    bool news = strcmp(room->kind, report->diagnosis.kind) != 0;

    *room = report->diagnosis;
    watch->diagnosis = room;
    add_prompt(watch);
    if (ruling == RULING_STALLED) {
        watch->stalled_due = true;
        timer_set(&watch->timer, 0);
    }
    if (news)
        watch->events->quiet(watch->owner);
}

static void on_report(struct link *link, const struct report_header *report)
{
    struct monitor *monitor = CONTAINER_OF(link, struct monitor, link);
    struct watch *watch =
        report->id.slot < monitor->slot_count ? monitor->slots[report->id.slot] : NULL;

    if (report->type == REPORT_READY)
        monitor->ebpf = ((const struct ready_report *)report)->ebpf;
    else if (!watch || watch->id.serial != report->id.serial)
        return;
    else if (report->type == REPORT_SAMPLE)
        take_sample(watch, (const struct sample_report *)report);
    else if (report->type == REPORT_DIAGNOSIS)
        take_diagnosis(watch, (const struct diagnosis_report *)report);
    else
        watch->events->over_limit(watch->owner, &((const struct breach_report *)report)->breach);
}

static void on_observer_started(struct link *link)
{
    struct monitor *monitor = CONTAINER_OF(link, struct monitor, link);

    send_totals(monitor);
    for (uint32_t slot = 0; slot < monitor->slot_count; slot++) {
        if (!monitor->slots[slot])
            continue;
        verdict_drop_question(&monitor->slots[slot]->verdict);
        send_watch(monitor->slots[slot]);
    }
}

int monitor_new(struct loop *loop, int cgroup_dir, enum sampler_choice choice,
                struct monitor **result, struct error *error)
{
    static const struct link_events events = {on_observer_started, on_report};
    int refusal = choice == SAMPLER_PROC ? 0 : bpf_sampler_probe(error);

    /* Whoever insists on eBPF would rather wait for a real load than run jobs unwatched. */
    if (refusal == 0 && choice == SAMPLER_EBPF)
        refusal = bpf_sampler_check(error);
    if (refusal < 0 && choice == SAMPLER_EBPF)
        return refusal;
    struct monitor *monitor = calloc(1, sizeof *monitor);

    if (!monitor)
        return error_system(error, ENOMEM, "cannot watch jobs");
    monitor->loop = loop;
    monitor->ebpf = choice != SAMPLER_PROC && refusal == 0;
    link_init(&monitor->link, loop, cgroup_dir, monitor->ebpf ? choice : SAMPLER_PROC, &events);
    *result = monitor;
    return 0;
}

void monitor_free(struct monitor *monitor)
{
    if (!monitor)
        return;
    link_close(&monitor->link);
    free(monitor->slots);
    free(monitor);
}

const char *monitor_sampler(const struct monitor *monitor)
{
    return monitor->ebpf ? "ebpf" : "proc";
}

void monitor_set_totals(struct monitor *monitor, const struct limits *totals)
{
    monitor->totals = *totals;
    send_totals(monitor);
}

/* The observer may first look too late to tell what the job found from what it stored. */
static void open_ledger(const struct monitor *monitor, struct watch_terms *terms)
{
    int64_t total = monitor->totals.memory_bytes;
    int cgroup_dir = monitor->link.cgroup_dir;
    CLEANUP_BUFFER struct buffer pids = {0};
    struct stores stores;

    /* Against a total as large as the default, a job's first moments are not worth the time. */
    if (terms->alone ||
        (!terms->limits.memory_bytes && (!total || cgroup_total_spares_swap(total))))
        return;
    if (sampled_job_pids(cgroup_dir, &(struct sampled_job){.terms = *terms}, &pids) == 0 &&
        stores_read(cgroup_dir, terms->cgroup_name, &pids, false, &stores) == 0)
        ledger_enter(&terms->ledger, &stores);
}

int watch_start(struct monitor *monitor, const struct watch_config *config,
                const struct watch_events *events, void *owner, struct watch **result)
{
    bool limited = config->limits.memory_bytes > 0 || config->limits.cpu_time_ms > 0;
    size_t name_length = strlen(config->cgroup_name);
    int64_t now_ms = clock_now_ms();

    if (name_length >= CGROUP_NAME_BYTES)
        return -ENAMETOOLONG;
    struct watch *watch = calloc(1, sizeof *watch);

    if (!watch)
        return -ENOMEM;
    watch->monitor = monitor;
    watch->events = events;
    watch->owner = owner;
    verdict_init(&watch->verdict, config->liveness, config->stall_ms, config->period_ms, now_ms);
    watch->verdict.interactive = config->interactive;
    watch->terms = (struct watch_terms){
        .caller = config->caller,
        .cgroup_id = config->cgroup_id,
        .stdin_inode = config->stdin_inode,
        .started_ms = now_ms,
        .window_ms = watch->verdict.window_ms,
        .interval_ms = watch->verdict.interval_ms,
        .limits = config->limits,
        .terminal = config->terminal,
        .alone = config->alone,
    };
    memcpy(watch->terms.cgroup_name, config->cgroup_name, name_length + 1);
    open_ledger(monitor, &watch->terms);
    timer_init(&watch->timer, monitor->loop, on_timer);
    timer_set(&watch->timer, now_ms + (limited ? ENLIST_LIMITED_AFTER_MS
                                               : MIN(ENLIST_AFTER_MS, watch->terms.interval_ms)));
    *result = watch;
    return 0;
}

void watch_end(struct watch *watch)
{
    if (!watch)
        return;
    struct monitor *monitor = watch->monitor;

    if (watch->id.serial != 0) {
        link_send(&monitor->link,
                  &(struct observer_request){.type = OBSERVER_FORGET, .id = watch->id});
        monitor->slots[watch->id.slot] = NULL;
        monitor->first_free = MIN(monitor->first_free, watch->id.slot);
        link_set_needed(&monitor->link, --monitor->enlisted > 0);
    }
    timer_stop(&watch->timer);
    free(watch->diagnosis);
    free(watch);
}

void watch_output(struct watch *watch, int stream, const char *data, size_t length)
{
    if (length == 0)
        return;
    verdict_output(&watch->verdict, novelty_feed(&watch->novelty, stream, data, length), length,
                   clock_now_ms());
    notice_progress(watch);
}

void watch_input(struct watch *watch)
{
    verdict_progress(&watch->verdict, clock_now_ms());
    notice_progress(watch);
}

void watch_set_blocked(struct watch *watch, bool blocked)
{
    verdict_set_blocked(&watch->verdict, blocked, clock_now_ms());
    notice_progress(watch);
}

struct watch_status watch_status(const struct watch *watch)
{
    return (struct watch_status){
        .quiet_ms = verdict_quiet_ms(&watch->verdict, clock_now_ms()),
        .diagnosis = watch->resumed_due ? NULL : watch->diagnosis,
        .suspect =
            link_is_broken(&watch->monitor->link)
                ? "it is not being watched: the observer keeps failing (see the daemon's log)"
                : verdict_suspect(&watch->verdict),
        .io_bytes = watch->gauges.io_bytes,
        .net_bytes = watch->gauges.net_bytes,
        .memory_bytes = watch->gauges.memory_bytes,
        .memory_peak = watch->gauges.memory_peak,
        .tasks = watch->gauges.tasks,
    };
}

int64_t watch_tasks_peak(const struct watch *watch)
{
    char path[CGROUP_NAME_BYTES + sizeof "/pids.peak"], text[32];

    snprintf(path, sizeof path, "%s/pids.peak", watch->terms.cgroup_name);
    if (io_read_small(watch->monitor->link.cgroup_dir, path, text, sizeof text) <= 0)
        return -1;
    return strtoll(text, NULL, 10);
}
