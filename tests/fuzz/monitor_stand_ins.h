/* For fuzz_monitor.c: its users, and what takes the place of executor/sandbox/ and the observer. */
#pragma once

#include <signal.h>

#include "executor/monitor/job.h"
#include "lib/alloc.h"
#include "lib/units.h"
#include "tests/fuzz/fuzz.h"

enum {
    ROOT,
    ALICE,
    BOB,
    APPROVER,
    USER_COUNT
};

static const struct identity identities[USER_COUNT] = {
    [ROOT] = {.name = "root", .home = "/root"},
    [ALICE] = {.uid = 1000, .gid = 1000, .name = "alice", .home = "/home/alice"},
    [BOB] = {.uid = 1001, .gid = 1001, .name = "bob", .home = "/home/bob"},
    [APPROVER] = {.uid = 1002, .gid = 1002, .name = "carol", .home = "/home/carol"},
};

struct shared {
    const struct shared_events *events;
    void *owner;
    uid_t uid;
    int launches;
    bool ready;
};

struct launch {
    const struct launch_events *events;
    struct job *job;
    struct shared *shared;
    int signals;
    enum {
        BUILDING,
        STARTED,
        EXITED
    } stage;
};

struct watch {
    struct watch_owner *owner;
};

/* Whose request is being served, or NULL. */
static const struct account *serving;
static struct shared *newest_shared;

static void check_spec(const struct job_spec *spec, uid_t caller)
{
    REQUIRE(caller == 0 || (spec->user.uid == caller && spec->user.gid == caller));
    REQUIRE(caller == 0 || caller == identities[BOB].uid ||
            (strcmp(spec->profile, "default") == 0 && spec->confinement.network == NETWORK_NONE));
    REQUIRE(spec->confinement.mode != MODE_NONE && spec->confinement.workspace[0] == '/');
    REQUIRE(spec->deadlines.cap_ms > 0 && spec->deadlines.cap_ms <= 24 * HOUR_MS);
}

int shared_open(struct sandboxes *sandboxes, const struct job_spec *spec,
                const struct shared_events *events, void *owner, struct shared **opened,
                struct error *error)
{
    (void)sandboxes, (void)error;
    check_spec(spec, serving->uid);
    *opened = newest_shared = xcalloc(1, sizeof(**opened));
    **opened = (struct shared){.events = events, .owner = owner, .uid = serving->uid};
    return 0;
}

void shared_release(struct shared *shared)
{
    REQUIRE(shared->launches == 0);
    if (shared == newest_shared)
        newest_shared = NULL;
    free(shared);
}

int launch_start(struct sandboxes *sandboxes, struct shared *shared, const struct job_spec *spec,
                 const struct launch_events *events, void *owner, struct launch **started,
                 struct error *error)
{
    struct job *job = owner;

    (void)sandboxes, (void)error;
    check_spec(spec, job->account->uid);
    REQUIRE(spec->argv.count > 0 && !job->decided);
    REQUIRE(strcmp(spec->tool, "deploy") != 0 || job->record.approver == 0 ||
            job->record.approver == identities[APPROVER].uid);
    REQUIRE(!shared || (shared->ready && shared->uid == job->account->uid));
    if (shared)
        shared->launches++;
    *started = xcalloc(1, sizeof(**started));
    **started = (struct launch){.events = events, .job = job, .shared = shared};
    return 0;
}

void launch_forbid_retry(struct launch *launch)
{
    REQUIRE(launch->job->prepared);
}

void launch_signal(struct launch *launch, int signal)
{
    REQUIRE(launch->stage != BUILDING && signal >= 1 && signal <= SIGRTMAX);
    launch->signals++;
}

void launch_kill(struct launch *launch)
{
    launch_signal(launch, SIGKILL);
}

struct launch_usage launch_usage(const struct launch *launch)
{
    REQUIRE(launch->stage != BUILDING);
    return (struct launch_usage){0};
}

void launch_release(struct launch *launch)
{
    if (launch && launch->shared)
        launch->shared->launches--;
    free(launch);
}

struct watch *watch_start(struct watches *watches, struct watch_terms terms,
                          struct watch_owner *owner)
{
    struct watch *watch = xcalloc(1, sizeof(*watch));

    (void)watches;
    REQUIRE(terms.caller == owner->record->uid);
    watch->owner = owner;
    return watch;
}

void watch_ask(struct watch *watch, struct question question)
{
    (void)question;
    REQUIRE(watch->owner->record->uid == serving->uid);
}

void watch_end(struct watch *watch)
{
    free(watch);
}

/* clang-format off */
#define UNUSED __attribute__((unused))
int sandboxes_configure(UNUSED struct sandboxes *sandboxes, UNUSED const struct limits *totals,
                        UNUSED struct error *error) { return 0; }
struct controllers sandboxes_controllers(UNUSED const struct sandboxes *sandboxes)
    { return (struct controllers){0}; }
int sandboxes_cgroup_dir(UNUSED const struct sandboxes *sandboxes) { return -1; }
struct sandbox_counters sandboxes_counters(UNUSED const struct sandboxes *sandboxes)
    { return (struct sandbox_counters){0}; }
bool launch_total_refused_forks(UNUSED const struct launch *launch) { return false; }
int launch_wait_status(UNUSED const struct launch *launch) { return 0; }
void launch_put_published(UNUSED struct launch *launch, UNUSED struct buffer *out) {}
int shared_publish(UNUSED struct shared *shared, UNUSED const struct job_spec *spec,
                   UNUSED struct error *error) { return 0; }
void shared_put_published(UNUSED const struct shared *shared, struct buffer *out)
    { buffer_append_string(out, "[]"); }
void watch_relayed(UNUSED struct watch *watch, UNUSED int64_t bytes) {}
void watch_look(UNUSED struct watch *watch, UNUSED bool wanted) {}
void watch_read_stacks(UNUSED struct watch *watch, struct stacks_waiter *waiter)
{
    LIST_HEAD(, stacks_waiter) waiting = {0};

    LIST_INSERT_HEAD(&waiting, waiter, entry);
    waiter->answered(waiter, NULL);
}
const char *launch_changes(UNUSED const struct launch *launch) { return NULL; }
const char *launch_note(UNUSED const struct launch *launch) { return ""; }
const char *watches_sampler(UNUSED const struct watches *watches) { return "proc"; }
void watches_set_totals(UNUSED struct watches *watches, UNUSED const struct limits *totals) {}
int64_t watch_tasks_peak(UNUSED const struct watch *watch) { return -1; }
struct watch_status watch_status(UNUSED const struct watch *watch)
    { return (struct watch_status){0}; }
/* clang-format on */

static void advance_launch(struct launch *launch, bool fails)
{
    if (fails && launch->stage != EXITED) {
        launch->events->failed(launch->job, 0, "it failed");
    } else if (launch->stage == BUILDING) {
        launch->stage = STARTED;
        launch->events->prepared(launch->job, &(struct passed_fds){{-1}, 1});
        launch->events->started(launch->job, &(struct launch_began){0, "", 0, false});
    } else if (launch->stage == STARTED) {
        launch->stage = EXITED;
        launch->events->exited(launch->job, &(struct launch_exit){0});
    } else {
        launch->events->emptied(launch->job);
    }
}
