/*
 * The messages between the daemon and the observer, which are the same binary. Each packet holds
 * one or more structs of one type. A watch is named by its slot, and by a serial number that tells
 * it from the slot's earlier users.
 */
#pragma once

#include "executor/liveness/chain.h"
#include "executor/liveness/diagnosis.h"
#include "executor/liveness/verdict.h"
#include "executor/observer/stores.h"
#include "lib/error.h"

#define PACKET_BYTES (32 * KIB)

/* `sandglassd` with this as its only argument runs observer_main(). */
#define OBSERVER_ARGUMENT "--observer"
int observer_main(void);

enum sampler_choice {
    SAMPLER_AUTO,
    SAMPLER_EBPF,
    SAMPLER_PROC
};

enum limit_kind {
    LIMIT_MEMORY,
    LIMIT_PIDS,
    LIMIT_CPU_TIME
};

struct limit_breach {
    enum limit_kind kind;
    bool total; /* the limit on all jobs together */
    int64_t limit, seen;
    int64_t own; /* for a total: the job's peak of memory, or its tasks */
};

struct watch_id {
    uint32_t slot, serial;
};

enum observer_request_type {
    OBSERVER_BEGIN, /* the first, which carries the folder of the jobs' cgroups if they have any */
    OBSERVER_TOTALS,
    OBSERVER_WATCH,
    OBSERVER_FORGET,
    OBSERVER_DIAGNOSE,
    OBSERVER_RELAYED, /* the job's network namespace has had packets to or from the proxy */
    OBSERVER_READ_STACKS,
    OBSERVER_LOOK,
};

struct watch_terms {
    uid_t caller;
    char job_id[CHAIN_JOB_ID_BYTES];
    uint64_t cgroup_id, stdin_inode;
    struct members members;
    int64_t started_ms, window_ms, interval_ms, rest_ms;
    struct limits limits;
    struct ledger ledger; /* as the job began */
    bool terminal, alone;
};

struct sampling {
    enum sampler_choice choice;
    int look_percent; /* of their time, that looks (look.h) may cost other programs */
};

struct question {
    uint32_t number;
    int64_t at_ms, quiet_since_ms;
    bool stacks;
};

struct observer_request {
    enum observer_request_type type;
    struct watch_id id;
    union {
        struct sampling sampling;
        struct limits totals;
        struct watch_terms terms;
        struct question question;
        bool look;
    };
};

enum report_type {
    REPORT_READY,
    REPORT_SAMPLE,
    REPORT_DIAGNOSIS,
    REPORT_STACKS, /* a struct diagnosis_report */
    REPORT_BREACH,
};

/* Every report starts with one. */
struct report_header {
    enum report_type type;
    struct watch_id id;
};

struct ready_report {
    struct report_header header;
    bool ebpf;
};

struct gauges {
    int64_t cpu_ms, io_bytes, net_bytes, memory_bytes, memory_peak, tasks;
};

struct sample_report {
    struct report_header header;
    struct activity activity;
    struct gauges gauges;
};

struct diagnosis_report {
    struct report_header header;
    uint32_t question;
    struct prospect prospect;
    struct diagnosis diagnosis;
};

struct breach_report {
    struct report_header header;
    struct limit_breach breach;
};
