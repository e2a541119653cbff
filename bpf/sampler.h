/* What the eBPF programs and the observer share. The /proc sampler fills the same records. */
#pragma once

#include <linux/types.h>

#define SAMPLER_MAX_JOBS 65536
#define COMMAND_BYTES 16
#define RECENT_PROGRAMS 4 /* a power of two */

/* An eventfd takes this many bytes, and no other way of waking an event loop takes more. */
#define WAKEUP_MAX_BYTES 8

/* Of packets to the sandbox's own relay, which takes them whether or not their server is there. */
#define RELAYED_MARK 0x53470001

enum task_state {
    TASK_ASLEEP,
    TASK_RUNNABLE,
    TASK_IN_DISK_WAIT,
    TASK_SUSPENDED, /* by a signal */
};

/* As in /proc/PID/io. */
struct io_counters {
    __s64 read_bytes, written_bytes;
    __s64 read_calls, write_calls;
    __s64 fetched_bytes; /* from storage */
    __s64 dirtied_bytes; /* in the page cache, through a mapping too */
};

/* One thread of a job. Ids are as the observer sees them. */
struct task_record {
    __u32 slot;
    __u32 state;
    __s32 tid, pid;
    __s64 start_ns;        /* of the process, on the monotonic clock */
    __s64 run_ns, wait_ns; /* on a CPU, and queued for one */
    __s64 sleeps;          /* voluntary context switches */
    __s64 private_pages;   /* of the process: anonymous and swapped */
    __s64 swapped_pages;   /* of those */
    __s64 shared_pages;    /* of the process: mapped from tmpfs or other shared memory */
    __s64 alarm_ns;        /* of a main thread: when a timer will next signal its process; else 0 */
    __u64 pc, sp, fp, lr;  /* in user mode, as it last entered the kernel */
    struct io_counters io;
    struct io_counters gone; /* of the process's exited threads and reaped children */
};

/* Whether a job has done a thing before. */
enum recurrence {
    SEEN_SAME,       /* in data, times of day aside */
    SEEN_RENUMBERED, /* with other numbers */
    SEEN_NEVER,
    RECURRENCES,
};

/* What happens in a job between samples, where no counter of the kernel's would show it. */
struct job_events {
    __u32 slot;
    __u32 execs;
    __u32 steps[RECURRENCES]; /* the execs, by their arguments and folder */
    __s64 net_bytes;
    __s64 file_changes;  /* to folders, and to files that hold data */
    __s64 faint_changes; /* to empty or mapped files: progress only along with a write() */
    char programs[RECENT_PROGRAMS][COMMAND_BYTES]; /* a ring, indexed by `execs` */
};
