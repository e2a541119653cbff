/*
 * Sandboxes built ahead, each with its stub parked, for the kinds of job that have come more than
 * once, and the templates that they come from. A kind is everything that shapes a sandbox:
 * identity, confinement and limits. Whether the host has changed under a spare is for its stub to
 * check, at the last moment.
 */
#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "executor/sandbox/internal.h"
#include "executor/sandbox/mountinfo.h"

#define MAX_KINDS 8
#define SPARES_PER_KIND 2
/* One serves a job, or is being readied for one, until its sandbox has ended. */
#define TEMPLATES_PER_CPU 5

struct kind {
    struct sandbox_order order; /* with an empty plan if this entry is free */
    struct limits limits;
    int64_t used_ms;
    size_t wanted; /* grows with each job that found none waiting */
    bool refill;
    struct stub *stubs[SPARES_PER_KIND];
    struct template_pool templates;
};

struct spares {
    struct sandboxes *sandboxes;
    size_t cpus;
    struct kind kinds[MAX_KINDS];
    struct timer refill_timer, expiry_timer;
    struct fd_watch mount_table;
};

static void drop_built(struct kind *kind)
{
    for (size_t i = 0; i < SPARES_PER_KIND; i++)
        stub_drop_parked(&kind->stubs[i]);
    templates_drop(&kind->templates);
}

static void forget_kind(struct kind *kind)
{
    drop_built(kind);
    buffer_free(&kind->order.plan);
    *kind = (struct kind){0};
}

void spares_drop(struct spares *spares)
{
    for (size_t i = 0; i < MAX_KINDS; i++)
        forget_kind(&spares->kinds[i]);
    timer_stop(&spares->refill_timer);
    timer_stop(&spares->expiry_timer);
    fd_watch_close(&spares->mount_table);
}

/* A spare would keep alive a file system that the host has just unmounted. */
static void on_mounts_changed(struct fd_watch *watch, unsigned revents)
{
    (void)revents;
    spares_drop(CONTAINER_OF(watch, struct spares, mount_table));
}

static void on_expiry_timer(struct timer *timer)
{
    struct spares *spares = CONTAINER_OF(timer, struct spares, expiry_timer);
    int64_t next_ms = INT64_MAX;

    for (struct kind *kind = spares->kinds; kind < spares->kinds + MAX_KINDS; kind++) {
        if (kind->wanted == 0)
            continue;
        if (kind->used_ms + UNUSED_LIFE_MS <= clock_now_ms())
            forget_kind(kind);
        else
            next_ms = MIN(next_ms, kind->used_ms + UNUSED_LIFE_MS);
    }
    if (next_ms == INT64_MAX)
        spares_drop(spares);
    else
        timer_set(timer, next_ms);
}

/* NULL on failure, which the next job meets in the same way, and reports. */
static struct stub *build(struct spares *spares, struct kind *kind)
{
    struct error ignored;
    struct stub *stub;

    if (spares->mount_table.fd < 0) {
        fd_watch_init(&spares->mount_table, spares->sandboxes->loop,
                      open(MOUNTINFO_PATH, O_RDONLY | O_CLOEXEC), on_mounts_changed);
        if (spares->mount_table.fd < 0)
            return NULL;
        fd_watch_set(&spares->mount_table, POLLPRI);
    }
    if (!spares->expiry_timer.armed)
        timer_set(&spares->expiry_timer, clock_now_ms() + UNUSED_LIFE_MS);
    return sandbox_start_with_stub(spares->sandboxes, &kind->order, &kind->limits, &stub,
                                   &ignored) == 0
               ? stub
               : NULL;
}

static void refill_kind(struct spares *spares, struct kind *kind)
{
    struct stub *stub;

    kind->refill = false;
    for (size_t i = 0; i < kind->wanted; i++)
        if (!kind->stubs[i] && (stub = build(spares, kind)))
            stub_park(stub, &kind->stubs[i]);
}

static void on_refill_timer(struct timer *timer)
{
    struct spares *spares = CONTAINER_OF(timer, struct spares, refill_timer);

    /* With every CPU building for a job that waits, a spare would only delay those. */
    if (spares->sandboxes->launches_starting >= spares->cpus)
        return;
    for (struct kind *kind = spares->kinds; kind < spares->kinds + MAX_KINDS; kind++)
        if (kind->refill)
            refill_kind(spares, kind);
}

void spares_refill_now(struct spares *spares)
{
    for (const struct kind *kind = spares->kinds; kind < spares->kinds + MAX_KINDS; kind++)
        if (kind->refill)
            timer_set(&spares->refill_timer, 0);
}

/* The one that was asked for first is the furthest along. */
static struct stub *take_oldest(struct kind *kind)
{
    size_t oldest = 0;

    for (size_t i = 1; i < SPARES_PER_KIND; i++)
        if (kind->stubs[i] &&
            (!kind->stubs[oldest] || kind->stubs[i]->id < kind->stubs[oldest]->id))
            oldest = i;
    struct stub *stub = kind->stubs[oldest];
    kind->stubs[oldest] = NULL;
    return stub;
}

static struct stub *take_known(struct spares *spares, struct kind *kind)
{
    struct stub *stub = take_oldest(kind);

    if (!stub && kind->wanted < SPARES_PER_KIND)
        kind->wanted++;
    kind->used_ms = clock_now_ms();
    kind->refill = true;
    if (!spares->refill_timer.armed)
        timer_set(&spares->refill_timer, kind->used_ms + BUILD_AHEAD_DELAY_MS);
    if (!stub && kind->order.templates && templates_have_room(&kind->templates))
        stub = build(spares, kind);
    return stub;
}

static struct kind *find_kind(struct spares *spares, const struct buffer *plan,
                              const struct limits *limits)
{
    for (struct kind *kind = spares->kinds; kind < spares->kinds + MAX_KINDS; kind++)
        if (kind->order.plan.length == plan->length &&
            memcmp(kind->order.plan.data, plan->data, plan->length) == 0 &&
            memcmp(&kind->limits, limits, sizeof(*limits)) == 0)
            return kind;
    return NULL;
}

struct stub *spares_take(struct spares *spares, const struct job_spec *spec,
                         const struct limits *limits)
{
    struct sandbox_order order = sandbox_order_for(spec, SANDBOX_SPARE);
    struct kind *known = find_kind(spares, &order.plan, limits), *coldest = spares->kinds;

    if (known) {
        buffer_free(&order.plan);
        return take_known(spares, known);
    }
    for (struct kind *kind = spares->kinds; kind < spares->kinds + MAX_KINDS; kind++)
        if (kind->used_ms < coldest->used_ms)
            coldest = kind;
    forget_kind(coldest);
    order.templates = order.pid_namespace ? &coldest->templates : NULL;
    *coldest = (struct kind){
        order, *limits, .used_ms = clock_now_ms(),
        .templates = {spares->sandboxes, .max_count = TEMPLATES_PER_CPU * spares->cpus}};
    return NULL;
}

void spares_drop_kind(struct spares *spares, const struct job_spec *spec,
                      const struct limits *limits)
{
    struct sandbox_order order = sandbox_order_for(spec, SANDBOX_SPARE);
    struct kind *kind = find_kind(spares, &order.plan, limits);

    if (kind)
        drop_built(kind);
    buffer_free(&order.plan);
}

int64_t spares_count(const struct spares *spares)
{
    int64_t count = 0;

    for (size_t kind = 0; kind < MAX_KINDS; kind++)
        for (size_t i = 0; i < SPARES_PER_KIND; i++)
            count += spares->kinds[kind].stubs[i] != NULL;
    return count;
}

struct spares *spares_new(struct sandboxes *sandboxes)
{
    struct spares *spares = xcalloc(1, sizeof(*spares));
    cpu_set_t cpus;

    spares->sandboxes = sandboxes;
    spares->cpus = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
    timer_init(&spares->refill_timer, sandboxes->loop, on_refill_timer);
    timer_init(&spares->expiry_timer, sandboxes->loop, on_expiry_timer);
    fd_watch_init(&spares->mount_table, sandboxes->loop, -1, on_mounts_changed);
    return spares;
}

void spares_free(struct spares *spares)
{
    spares_drop(spares);
    free(spares);
}
