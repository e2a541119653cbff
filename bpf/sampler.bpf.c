/*
 * The eBPF sampler. The iterator runs only when the observer reads it, and the packet programs only
 * for the jobs' sockets. Only calls.bpf.h sits on a path that every system call takes, and only
 * while a job is in doubt.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/magic.h>
#include <linux/tcp.h>
#include <linux/time.h>
#include <linux/udp.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "bpf/calls.bpf.h"

#define PACKET_PASS 1
#define MAX_EXTENSION_HEADERS 4
#define MAX_POSIX_TIMERS 4 /* of one process, newest first */

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* By cgroup id. The observer adds and removes the entries. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, SAMPLER_MAX_JOBS);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, __u64);
    __type(value, struct job_events);
} jobs SEC(".maps");

static __always_inline struct job_events *job_of(__u64 cgroup_id)
{
    return bpf_map_lookup_elem(&jobs, &cgroup_id);
}

static __always_inline void copy_io(struct io_counters *to, struct task_io_accounting *from)
{
    to->read_bytes = from->rchar;
    to->written_bytes = from->wchar;
    to->read_calls = from->syscr;
    to->write_calls = from->syscw;
    to->fetched_bytes = from->read_bytes;
    to->dirtied_bytes = from->write_bytes;
}

/* The task's id in the observer's PID namespace, which need not be the first one. */
static __always_inline int visible_id(struct task_struct *task)
{
    unsigned level = bpf_get_current_task_btf()->thread_pid->level;
    char *numbers = (char *)task->thread_pid + bpf_core_field_offset(struct pid, numbers);
    struct upid *id = (struct upid *)(numbers + level * bpf_core_type_size(struct upid));

    return BPF_CORE_READ(id, nr);
}

/* For a missing type, as against a field, libbpf searches the modules: that needs CAP_SYS_ADMIN. */
#define PAGES_OF(mm, kind)                                                                         \
    (bpf_core_field_exists(((struct mm_struct___atomic *)(mm))->rss_stat.count)                    \
         ? BPF_CORE_READ((struct mm_struct___atomic *)(mm), rss_stat.count[kind].counter)          \
         : BPF_CORE_READ((mm), rss_stat[kind].count))

/* When it is due, on the monotonic clock; 0 if it is not set. */
static __always_inline __s64 due_ns(struct hrtimer *timer)
{
    bool set = bpf_core_field_exists(timer->is_queued)
                   ? BPF_CORE_READ(timer, is_queued)
                   : BPF_CORE_READ(timer, state) & HRTIMER_STATE_ENQUEUED;

    return set ? BPF_CORE_READ(timer, _softexpires) - BPF_CORE_READ(timer, base, offset) : 0;
}

/* The first of the timers from alarm(), setitimer() and timer_create() that run in real time. */
static __always_inline __s64 next_alarm_ns(struct signal_struct *signal)
{
    char *head = (char *)signal + bpf_core_field_offset(struct signal_struct, posix_timers);
    char *node = head;
    __s64 first_ns = due_ns(&signal->real_timer);

    for (int i = 0; i < MAX_POSIX_TIMERS; i++) {
        if (bpf_probe_read_kernel(&node, sizeof node, node) || !node || node == head)
            break;
        struct k_itimer *timer = (void *)(node - bpf_core_field_offset(struct k_itimer, list));
        int clock = BPF_CORE_READ(timer, it_clock);

        if (clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC && clock != CLOCK_BOOTTIME)
            continue;
        __s64 at_ns = due_ns(&timer->it.real.timer);

        if (at_ns > 0 && (first_ns == 0 || at_ns < first_ns))
            first_ns = at_ns;
    }
    return first_ns;
}

static __always_inline enum task_state state_of(unsigned state)
{
    if (state == 0)
        return TASK_RUNNABLE;
    if ((state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE)
        return TASK_IN_DISK_WAIT;
    return state & TASK_STOPPED ? TASK_SUSPENDED : TASK_ASLEEP;
}

static __always_inline void copy_registers(struct task_record *record, struct task_struct *task)
{
    struct pt_regs___x86 *x86 = (void *)bpf_task_pt_regs(task);
    struct pt_regs___arm64 *arm64 = (void *)x86;

    if (bpf_core_field_exists(x86->orig_ax)) {
        record->pc = x86->ip;
        record->sp = x86->sp;
        record->fp = x86->bp;
    } else if (bpf_core_field_exists(arm64->orig_x0)) {
        record->pc = BPF_CORE_READ(arm64, pc);
        record->sp = BPF_CORE_READ(arm64, sp);
        record->fp = BPF_CORE_READ(arm64, regs[29]);
        record->lr = BPF_CORE_READ(arm64, regs[30]);
    }
}

SEC("iter/task")
int list_tasks(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;

    if (!task)
        return 0;
    struct job_events *job = job_of(task->cgroups->dfl_cgrp->kn->id);
    if (!job)
        return 0;

    struct mm_struct *mm = task->mm;
    struct task_record record = {
        .slot = job->slot,
        .state = state_of(task->__state),
        .tid = visible_id(task),
        .pid = visible_id(task->group_leader),
        .start_ns = task->group_leader->start_time,
        .run_ns = task->se.sum_exec_runtime,
        .wait_ns = task->sched_info.run_delay,
        .sleeps = task->nvcsw,
        .private_pages = PAGES_OF(mm, MM_ANONPAGES) + PAGES_OF(mm, MM_SWAPENTS),
        .swapped_pages = PAGES_OF(mm, MM_SWAPENTS),
        .shared_pages = PAGES_OF(mm, MM_SHMEMPAGES),
    };
    copy_registers(&record, task);
    if (record.tid == record.pid)
        record.alarm_ns = next_alarm_ns(BPF_CORE_READ(task, signal));
    copy_io(&record.io, &task->ioac);
    copy_io(&record.gone, &task->signal->ioac);
    bpf_seq_write(context->meta->seq, &record, sizeof record);
    return 0;
}

/* Finds the transport header. Returns its protocol, or -1. */
static __always_inline int find_transport(struct __sk_buff *packet, __u32 *offset)
{
    if (packet->protocol == bpf_htons(ETH_P_IP)) {
        struct iphdr ip;

        if (bpf_skb_load_bytes(packet, 0, &ip, sizeof ip))
            return -1;
        *offset = ip.ihl * 4;
        return ip.protocol;
    }

    struct ipv6hdr ip;

    if (bpf_skb_load_bytes(packet, 0, &ip, sizeof ip))
        return -1;
    int next = ip.nexthdr;
    *offset = sizeof ip;
    for (int i = 0; i < MAX_EXTENSION_HEADERS; i++) {
        struct ipv6_opt_hdr extension;

        if (next != IPPROTO_HOPOPTS && next != IPPROTO_ROUTING && next != IPPROTO_DSTOPTS)
            break;
        if (bpf_skb_load_bytes(packet, *offset, &extension, sizeof extension))
            return -1;
        next = extension.nexthdr;
        *offset += (extension.hdrlen + 1) * 8;
    }
    return next;
}

/* Only bytes that are new to the stream: retransmitting to a dead peer is no progress. */
static __always_inline __s64 tcp_payload(struct __sk_buff *packet, __u32 offset, bool outgoing)
{
    struct bpf_sock *socket = packet->sk;
    struct tcphdr header;

    if (!socket || bpf_skb_load_bytes(packet, offset, &header, sizeof header))
        return 0;
    __s64 length = (__s64)packet->len - offset - header.doff * 4;
    struct bpf_tcp_sock *stream = bpf_tcp_sock(socket);

    if (length <= 0 || header.rst)
        return 0;
    if (!stream || socket->state == BPF_TCP_LISTEN)
        return length;
    __u32 end = bpf_ntohl(header.seq) + length;
    __u32 known = outgoing ? stream->snd_nxt : stream->rcv_nxt;

    return (__s32)(end - known) > 0 ? length : 0;
}

/* A name look-up is part of the handshake: every turn of a retry loop makes one. */
static __always_inline __s64 udp_payload(struct __sk_buff *packet, __u32 offset)
{
    struct udphdr header;

    if (bpf_skb_load_bytes(packet, offset, &header, sizeof header))
        return 0;
    if (header.source == bpf_htons(DNS_PORT) || header.dest == bpf_htons(DNS_PORT))
        return 0;
    return (__s64)packet->len - offset - sizeof header;
}

static __always_inline int count_packet(struct __sk_buff *packet, bool outgoing)
{
    struct job_events *job = job_of(bpf_skb_cgroup_id(packet));
    __s64 payload = 0;
    __u32 offset = 0;

    if (!job || (outgoing && packet->mark == RELAYED_MARK))
        return PACKET_PASS;
    int protocol = find_transport(packet, &offset);

    if (protocol == IPPROTO_TCP)
        payload = tcp_payload(packet, offset, outgoing);
    else if (protocol == IPPROTO_UDP)
        payload = udp_payload(packet, offset);
    if (payload > 0)
        __sync_fetch_and_add(&job->net_bytes, payload);
    return PACKET_PASS;
}

SEC("cgroup_skb/ingress")
int count_incoming(struct __sk_buff *packet)
{
    return count_packet(packet, false);
}

SEC("cgroup_skb/egress")
int count_outgoing(struct __sk_buff *packet)
{
    return count_packet(packet, true);
}

/* Linux 6.3. It runs for every recv() on the machine, so it is attached only while needed. */
SEC("tp_btf/sock_recv_length")
int BPF_PROG(count_local, struct sock *socket, int length, int flags)
{
    if (length <= WAKEUP_MAX_BYTES || (flags & MSG_PEEK))
        return 0;
    struct job_events *job = job_of(bpf_get_current_cgroup_id());

    if (job && socket->__sk_common.skc_family == AF_UNIX)
        __sync_fetch_and_add(&job->net_bytes, length);
    return 0;
}

/*
 * A change to an empty file may be only a retry loop's `>out`, and one to a mapped file only the
 * statistics that a hung runtime goes on keeping.
 */
static __always_inline int count_change(struct inode *inode)
{
    struct job_events *job = job_of(bpf_get_current_cgroup_id());

    if (!job)
        return 0;
    unsigned type = inode->i_mode & S_IFMT;
    unsigned long filesystem = inode->i_sb->s_magic;

    if (filesystem == PROC_SUPER_MAGIC || filesystem == SYSFS_MAGIC)
        return 0;
    if (type == S_IFREG && (inode->i_size == 0 || inode->i_mapping->i_mmap_writable.counter > 0))
        __sync_fetch_and_add(&job->faint_changes, 1);
    else if (type == S_IFREG || type == S_IFDIR)
        __sync_fetch_and_add(&job->file_changes, 1);
    return 0;
}

/* Linux 6.13. It fires when a time stamp moves: about once a tick for a file being written. */
SEC("tp_btf/ctime_ns_xchg")
int BPF_PROG(count_stamped, struct inode *inode)
{
    return count_change(inode);
}

/* Before Linux 6.13. XFS and Btrfs do not call this tracepoint. */
SEC("tp_btf/writeback_mark_inode_dirty")
int BPF_PROG(count_dirtied, struct inode *inode)
{
    return count_change(inode);
}

/*
 * Goes with count_dirtied. tmpfs marks an inode dirty only when a write moves its time stamp, and
 * one in the tick that made or emptied the file does not.
 */
SEC("fentry/shmem_write_begin")
int BPF_PROG(count_tmpfs, void *file, struct address_space *mapping)
{
    return count_change(mapping->host);
}

/* A long command line is known by its two ends. */
static __always_inline enum recurrence recall_step(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 start = task->mm->arg_start, end = task->mm->arg_end;
    __u64 length = end - start < DIGEST_MAX_BYTES ? end - start : DIGEST_MAX_BYTES;
    struct digest *digest =
        digest_begin(DIGEST_STEP, BPF_CORE_READ(task, fs, pwd.dentry, d_name.hash));

    if (!digest || digest_add(DIGEST_STEP, end - length, length) < 0)
        return SEEN_NEVER;
    if (end - start > length)
        digest_add(DIGEST_STEP, start, length);
    return digest_recall(digest);
}

/* The programs of a polling loop live too briefly to be sampled, and a diagnosis names them. */
SEC("tp_btf/sched_process_exec")
int BPF_PROG(note_program)
{
    struct job_events *job = job_of(bpf_get_current_cgroup_id());

    if (!job)
        return 0;
    bpf_get_current_comm(job->programs[job->execs++ % RECENT_PROGRAMS], COMMAND_BYTES);

    __u64 recurrence = recall_step();

    if (IS_BELOW(recurrence, RECURRENCES))
        __sync_fetch_and_add(&job->steps[recurrence], 1);
    if (recurrence == SEEN_RENUMBERED)
        note_print();
    return 0;
}
