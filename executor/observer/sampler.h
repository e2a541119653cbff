/* Where the observer's figures come from: eBPF, or /proc on a host that refuses it. */
#pragma once

#include "bpf/look.h"
#include "executor/observer/diagnosis/mounts.h"
#include "executor/observer/protocol.h"
#include "lib/io.h"

struct sampled_job {
    struct watch_id id;
    struct watch_terms terms;
};

/* Ordered by process and thread. It lasts until the sampler's next call. */
struct task_list {
    const struct task_record *records;
    size_t count;
};

enum listing {
    LIST_SIZES,      /* ids and memory */
    LIST_EVERYTHING, /* through /proc, the job can block this */
};

struct sampler {
    int (*list)(struct sampler *sampler, const struct sampled_job *job, enum listing listing,
                struct task_list *tasks);
    void (*close)(struct sampler *sampler);
    /* It counts `job_events`, and after a pass a job's tasks cost nothing to list. */
    bool ebpf;
    /* eBPF reports every change to file systems of a class below this one. */
    enum filesystem_class unseen_class;
    bool can_count_local; /* what unix sockets receive */
};

/* With no `cgroup_dir`, the packet programs are loaded and not attached. */
int sampler_open_bpf(int cgroup_dir, struct sampler **sampler, struct error *error);
struct sampler *sampler_open_proc(int cgroup_dir);

/* For the eBPF sampler only. A pass comes before the jobs of one round are listed. */
int sampler_add(struct sampler *sampler, const struct sampled_job *job);
void sampler_remove(struct sampler *sampler, const struct sampled_job *job);
int sampler_pass(struct sampler *sampler);
void sampler_events(struct sampler *sampler, const struct sampled_job *job,
                    struct job_events *events);
/* Whether to count what unix sockets receive, which costs every process a little. */
void sampler_count_local(struct sampler *sampler, bool wanted);

/* Starts or ends gathering a job's system calls. That goes on only while calls are being read. */
int sampler_open_look(struct sampler *sampler, const struct sampled_job *job,
                      const struct job_look *look);
void sampler_close_look(struct sampler *sampler, const struct sampled_job *job);
int sampler_look(struct sampler *sampler, const struct sampled_job *job, struct job_look *look);
/* Whether to read calls, which costs every process a little. Returns true if they are being read.
 */
bool sampler_read_calls(struct sampler *sampler, bool wanted);
/* The most calls that one CPU has made, since the last time, for processes with no look. */
int64_t sampler_bystander_calls(struct sampler *sampler);

/* Without eBPF: what the counters of a process's network namespace say. */
struct packet_counts {
    bool known, own;  /* the namespace is not the host's */
    int64_t segments; /* of TCP, with data */
    int64_t bytes;    /* received, with their headers */
    int64_t connections, refusals, received_datagrams, sent_datagrams;
};

struct packet_counts packet_counts_read(pid_t pid);

/* Orders a buffer of task records by job, process and thread. */
struct task_list task_list_sort(struct buffer *records);
