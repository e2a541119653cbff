/* Says what a quiet job waits for. It reads the job's memory and can hang: call it in a child. */
#pragma once

#include "executor/observer/protocol.h"

/* In user mode, as it last entered the kernel before the sample. All 0 without eBPF. */
struct thread_registers {
    uint64_t pc, sp, fp, lr;
};

/* When a thread ran, as far as samples can tell. */
struct thread_history {
    int32_t tid, pid;
    int64_t born_ms;                     /* when its process started */
    int64_t ran_after_ms, ran_before_ms; /* its last run lies between these */
    int64_t earlier_run_ms;              /* the run before that came after this; 0 if unknown */
    int64_t alarm_ms;                    /* of a main thread: when a timer will signal it; else 0 */
    int64_t worked_ms;                   /* the last sample in which it moved data or was busy */
    struct thread_registers registers;
};

struct neighbour;

/* What the samples say of a watched job. */
struct job_history {
    const struct watch_terms *terms;
    int64_t quiet_since_ms;
    const struct thread_history *threads; /* ordered by process */
    size_t thread_count;
    bool no_alarms;           /* it is known that no timer will signal any of its processes */
    bool alarms_unseen;       /* without eBPF */
    const char *programs;     /* those that it started lately, or "" */
    const char *failing;      /* a clause on the call that keeps failing; NULL or "" if none does */
    bool is_refused;          /* that call is a refusal, and so what the job waits for */
    int64_t stacks_until_ms;  /* how long stacks may be read; 0 if they are not wanted */
    const char *refused_lock; /* if that is for a lock: how the file's path ends; else NULL or "" */
    struct neighbour *neighbours; /* all its caller's jobs, itself among them */
    size_t neighbour_count;
};

int diagnose(const struct job_history *job, struct diagnosis *diagnosis, struct prospect *prospect);

/* What to say when diagnose() did not return. */
void diagnose_blindly(bool in_disk_wait, struct diagnosis *diagnosis);
