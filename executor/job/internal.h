/* The inside of a job, shared by the files that run it. */
#pragma once

#include "executor/job/inlet.h"
#include "executor/job/job.h"
#include "executor/job/outlet.h"

/* The steps inside `running` and `stopping`. Each gives the job's one timer its meaning. */
enum phase {
    PHASE_WAITING,   /* for approval or a slot */
    PHASE_LAUNCHING, /* its sandbox is being built */
    PHASE_WORKING,
    PHASE_GRACE, /* asked to end, or its main process has */
    PHASE_KILLED,
    PHASE_LAST_READ, /* its processes are gone, and its streams still hold something */
};

struct job_stream {
    struct job *job;
    struct outlet outlet;
    struct capture capture;
    bool hung_up;
};

struct job {
    struct job_record record;
    struct host *host;
    struct account *account;
    struct job_spec *spec;
    struct job_setup setup;
    struct arena arena; /* the record's strings */
    unsigned references;
    size_t charged_bytes;
    TAILQ_HEAD(, job_listener) listeners;

    enum phase phase;
    struct timer timer;
    int64_t watch_began_ms;
    struct launch *cell;
    struct watch *watch;
    bool decided; /* the record has its reason */
    bool stalled, quiet_is_news;

    struct job_stream streams[STREAM_COUNT];
    struct order order;
    size_t order_charged_bytes;
    struct inlet inlet;
    struct passed_fds pipes;
    bool lingering; /* done, but a slow client is still taking its output */

    /* For the queue and the registry. */
    TAILQ_ENTRY(job) line; /* in its account's queue, and later on a shelf */
    TAILQ_ENTRY(job) age;
    LIST_ENTRY(job) bucket;
    struct tool_use *tool_use, *own_tool_use; /* by all callers, and by its own */
    bool holds_slot;
    enum shelf shelf;
    size_t shelved_bytes; /* 0 while on no shelf */
};

/* job.c: memory, listeners and state. */
void job_recharge(struct job *job);
void job_notify(struct job *job, enum job_event event);
void job_set_state(struct job *job, enum job_state state);

/* life.c: the state machine. */
void life_timer_expired(struct timer *timer);
/* The queue has given it a slot. */
void life_launch(struct job *job);
/* All its streams have closed. */
void life_console_settled(struct job *job);
/* job_cancel(), with any reason. */
void life_end(struct job *job, enum reason reason, const char *why);

/* console.c: its standard streams. */
void console_init(struct job *job);
/* Takes over the ports' descriptors. *stdin_inode is that of a pipe on stdin, or 0. */
int console_start(struct job *job, const struct launch_ports *ports, uint64_t *stdin_inode);
/* Closes the pipes that no listener took. */
void console_drop_pipes(struct job *job);
/* True if no output is on its way from the job. */
bool console_is_caught_up(const struct job *job);
/* Takes in the last output. False if that takes time: life_console_settled() then follows. */
bool console_finish(struct job *job);
void console_close(struct job *job);
void console_free(struct job *job);

/* outcome.c: the reason and the words for it. Only the first decision counts. */
PRINTF_LIKE(3) void outcome_decide(struct job *job, enum reason reason, const char *format, ...);
/* Adds a sentence to the message. */
PRINTF_LIKE(2) void outcome_add(struct job *job, const char *format, ...);
/* `remedy` is the setting that was too short. */
void outcome_stalled(struct job *job, int64_t quiet_for_ms, const char *remedy);
void outcome_timed_out(struct job *job);
void outcome_over_limit(struct job *job, const struct limit_breach *breach);
void outcome_exited(struct job *job, const struct launch_exit *exit);
/* Once the usage is final: adds what the kernel's counters show. */
void outcome_conclude(struct job *job);
