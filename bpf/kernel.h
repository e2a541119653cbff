/*
 * The few kernel structures that the programs read. CO-RE finds each member by name in the running
 * kernel's BTF, so order and omissions do not matter. A ___suffix marks another kernel's layout.
 */
#pragma once

#include <linux/types.h>

#define TASK_UNINTERRUPTIBLE 0x0002
#define TASK_NOLOAD 0x0400

#define MM_ANONPAGES 1
#define MM_SWAPENTS 2
#define MM_SHMEMPAGES 3

#define S_IFMT 0170000
#define S_IFDIR 0040000
#define S_IFREG 0100000

#define HRTIMER_STATE_ENQUEUED 1

#define AF_UNIX 1
#define MSG_PEEK 2

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct task_io_accounting {
    __u64 rchar, wchar, syscr, syscw, read_bytes, write_bytes;
};

struct hrtimer_clock_base {
    __s64 offset;
};

/* A kernel has either `state` or `is_queued`. */
struct hrtimer {
    struct hrtimer_clock_base *base;
    __s64 _softexpires;
    __u8 state;
    _Bool is_queued;
};

/* Stands for a list_head, or for the hlist types that replaced it. Each starts with the next. */
struct list_head {
    struct list_head *next;
};

struct k_itimer {
    struct list_head list;
    int it_clock;
    union {
        struct {
            struct hrtimer timer;
        } real;
    } it;
};

struct signal_struct {
    struct list_head posix_timers;
    struct hrtimer real_timer;
    struct task_io_accounting ioac;
};

struct kernfs_node {
    __u64 id;
};

struct cgroup {
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

struct upid {
    int nr;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct percpu_counter {
    __s64 count;
};

struct mm_struct {
    struct percpu_counter rss_stat[4];
};

/* Before Linux 6.2. */
struct mm_rss_stat {
    struct {
        __s64 counter;
    } count[4];
};

struct mm_struct___atomic {
    struct mm_rss_stat rss_stat;
};

struct sched_entity {
    __u64 sum_exec_runtime;
};

struct sched_info {
    unsigned long long run_delay;
};

struct task_struct {
    unsigned int __state;
    struct sched_entity se;
    struct sched_info sched_info;
    struct mm_struct *mm;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    unsigned long nvcsw;
    __u64 start_time;
    struct signal_struct *signal;
    struct task_io_accounting ioac;
    struct css_set *cgroups;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

struct address_space {
    struct inode *host;
    struct {
        int counter;
    } i_mmap_writable;
};

struct super_block {
    unsigned long s_magic;
};

struct inode {
    unsigned short i_mode;
    struct super_block *i_sb;
    struct address_space *i_mapping;
    long long i_size;
};

struct sock_common {
    unsigned short skc_family;
};

struct sock {
    struct sock_common __sk_common;
};

#pragma clang attribute pop
