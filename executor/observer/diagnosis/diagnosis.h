/* Says what a quiet job waits for. It reads the job's memory and can hang: call it in a child. */
#pragma once

#include "executor/observer/protocol.h"

/* When a thread ran, as far as samples can tell. */
struct thread_history {
    int32_t tid, pid;
    int64_t born_ms;                     /* its process */
    int64_t ran_after_ms, ran_before_ms; /* the last time lies between these */
    int64_t earlier_run_ms;              /* the time before that lies after this; 0 if unknown */
    int64_t alarm_ms;                    /* of a main thread: when a timer will signal it; else 0 */
};

struct patient {
    const struct watch_terms *terms;
    int64_t quiet_since_ms;
    const struct thread_history *threads; /* ordered by process */
    size_t thread_count;
    bool no_alarms;       /* it is known that no timer will signal any of its processes */
    const char *programs; /* those that it started lately, or "" */
};

int diagnose(const struct patient *patient, struct diagnosis *diagnosis, struct prospect *prospect);

/* What to say when diagnose() did not return. */
void diagnose_blindly(bool in_disk_wait, struct diagnosis *diagnosis);
