#include "executor/job/registry.h"

#include <string.h>

#include "executor/bounds.h"
#include "executor/job/internal.h"

#define BUCKETS 1024

struct registry {
    struct host *host;
    struct job_list by_age;
    LIST_HEAD(, job) buckets[BUCKETS];
    int64_t shelved_bytes[SHELF_COUNT];
    /* Not counted, so that output larger than the bound can still be read after its result. */
    const struct job *last_collected;
    struct timer tidy;
    uint32_t next_number;
};

static size_t bucket_of(const char *id)
{
    size_t hash = 0;

    for (; *id; id++)
        hash = hash * 31 + (unsigned char)*id;
    return hash % BUCKETS;
}

static struct job *look_up(const struct registry *registry, const char *id)
{
    struct job *job;

    LIST_FOREACH (job, &registry->buckets[bucket_of(id)], bucket)
        if (strcmp(job->record.id, id) == 0)
            break;
    return job;
}

/*
 * A counter with a random start, scrambled one-to-one: no id repeats within 2^30 jobs, and
 * neighbours differ enough that a typing mistake names no job. The digits leave out i, l, o and u.
 */
static void next_id(struct registry *registry, char *id)
{
    static const char digits[] = "0123456789abcdefghjkmnpqrstvwxyz";
    const uint32_t mask = (1U << (5 * JOB_ID_LENGTH)) - 1;
    uint32_t bits = registry->next_number++ * 0x9e3779b1U & mask;

    bits ^= bits >> 15;
    for (int i = 0; i < JOB_ID_LENGTH; i++, bits >>= 5)
        id[i] = digits[bits & 31];
}

void registry_add(struct registry *registry, struct job *job)
{
    do
        next_id(registry, job->record.id);
    while (look_up(registry, job->record.id));
    LIST_INSERT_HEAD(&registry->buckets[bucket_of(job->record.id)], job, bucket);
    TAILQ_INSERT_TAIL(&registry->by_age, job, age);
    job_hold(job);
}

static void put_on_shelf(struct registry *registry, struct job *job)
{
    job->shelved_bytes = job->charged_bytes;
    TAILQ_INSERT_TAIL(&job->account->finished[job->shelf], job, line);
    job->account->finished_bytes[job->shelf] += (int64_t)job->shelved_bytes;
    registry->shelved_bytes[job->shelf] += (int64_t)job->shelved_bytes;
    if (job->shelf == SHELF_COLLECTED)
        registry->last_collected = job;
    timer_set(&registry->tidy, 0);
}

static void take_off_shelf(struct registry *registry, struct job *job)
{
    TAILQ_REMOVE(&job->account->finished[job->shelf], job, line);
    job->account->finished_bytes[job->shelf] -= (int64_t)job->shelved_bytes;
    registry->shelved_bytes[job->shelf] -= (int64_t)job->shelved_bytes;
    job->shelved_bytes = 0;
    if (registry->last_collected == job)
        registry->last_collected = NULL;
}

static void forget(struct registry *registry, struct job *job)
{
    take_off_shelf(registry, job);
    LIST_REMOVE(job, bucket);
    TAILQ_REMOVE(&registry->by_age, job, age);
    job_release(job);
}

static bool is_expired(const struct job *job, int64_t now_ms)
{
    return job->record.state == STATE_DONE && now_ms - job->record.ended_ms > FINISHED_KEEP_MS;
}

/* Room is taken from the caller that holds most, so that one cannot push out another's results. */
static struct job *next_to_forget(const struct registry *registry, enum shelf shelf, int64_t now_ms)
{
    int64_t bound = shelf == SHELF_COLLECTED ? MAX_COLLECTED_BYTES : MAX_UNCOLLECTED_BYTES;
    struct account *account, *largest = NULL;

    if (shelf == SHELF_COLLECTED && registry->last_collected)
        bound += (int64_t)registry->last_collected->shelved_bytes;
    LIST_FOREACH (account, &registry->host->accounts, link) {
        struct job *oldest = TAILQ_FIRST(&account->finished[shelf]);

        if (oldest && is_expired(oldest, now_ms))
            return oldest;
        if (!largest || account->finished_bytes[shelf] > largest->finished_bytes[shelf])
            largest = account;
    }
    if (!largest || registry->shelved_bytes[shelf] <= bound)
        return NULL;
    return TAILQ_FIRST(&largest->finished[shelf]);
}

/* Runs from the loop, so that no job disappears under code that is walking the jobs. */
static void tidy(struct timer *timer)
{
    struct registry *registry = CONTAINER_OF(timer, struct registry, tidy);
    int64_t now_ms = clock_now_ms();

    for (enum shelf shelf = 0; shelf < SHELF_COUNT; shelf++)
        for (struct job *job; (job = next_to_forget(registry, shelf, now_ms));)
            forget(registry, job);
}

void registry_shelve(struct registry *registry, struct job *job)
{
    job_recharge(job);
    put_on_shelf(registry, job);
}

void job_collect(struct job *job)
{
    bool moves = job->shelved_bytes && job->shelf != SHELF_COLLECTED;

    if (moves)
        take_off_shelf(job->host->registry, job);
    job->shelf = SHELF_COLLECTED;
    if (moves)
        put_on_shelf(job->host->registry, job);
}

struct job *job_find(struct host *host, const char *id)
{
    struct job *job = look_up(host->registry, id);

    return job && !is_expired(job, clock_now_ms()) ? job : NULL;
}

struct job *job_next(struct host *host, struct job *job)
{
    int64_t now_ms = clock_now_ms();

    do
        job = job ? TAILQ_NEXT(job, age) : TAILQ_FIRST(&host->registry->by_age);
    while (job && is_expired(job, now_ms));
    return job;
}

struct registry *registry_new(struct host *host)
{
    struct registry *registry = calloc(1, sizeof(*registry));

    if (!registry)
        return NULL;
    registry->host = host;
    registry->next_number = arc4random();
    TAILQ_INIT(&registry->by_age);
    timer_init(&registry->tidy, host->loop, tidy);
    return registry;
}

void registry_free(struct registry *registry)
{
    struct job *job = registry ? TAILQ_FIRST(&registry->by_age) : NULL;

    while (job) {
        struct job *next = TAILQ_NEXT(job, age);

        job->references = 1; /* a client may not have drained it */
        job_release(job);
        job = next;
    }
    if (registry)
        timer_stop(&registry->tidy);
    free(registry);
}
