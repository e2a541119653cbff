/* Counts what one system call of a job in doubt says: whether its data or its failure is new. */
#pragma once

#include <linux/errno.h>
#include <linux/fcntl.h>

#include <bpf/bpf_endian.h>

#include "bpf/targets.bpf.h"
#include "bpf/ties.bpf.h"

#define DNS_PORT 53
#define QUOTA_CALLS 2048 /* of one job, that are read in each epoch of about a quarter second */
#define QUOTA_EPOCH_SHIFT 28
#define SPIN_GAP_NS 10000 /* failures that come closer together leave no time for work */
#define SPIN_STREAK 1024
#define STARTUP_NS 500000000
#define TURN_GAP_NS 20000000
#define POLL_MAX_CALLS 10 /* on files and paths, in one turn of a loop that only polls */
#define VECTORS_MAX 4
#define FILLER_MIN_BYTES 64
#define STAT_BYTES 128 /* of a struct stat or statx: as far as the times */

struct user_vector {
    __u64 base, length;
};

struct user_message {
    __u64 name, name_length, vectors;
};

enum layout {
    LAYOUT_FLAT,
    LAYOUT_VECTORS,
    LAYOUT_MESSAGE,
    LAYOUT_UNSEEN, /* copied inside the kernel */
};

__noinline int count_data(__u64 channel, __u64 recurrence)
{
    struct job_look *look = current_look();

    if (look && IS_BELOW(channel, CHANNELS) && IS_BELOW(recurrence, RECURRENCES))
        __sync_fetch_and_add(&look->counts.data[channel][recurrence], 1);
    return 0;
}

/* The call in hand has been made before. */
__noinline int note_repeat(__u64 repeat)
{
    struct repeated_call *target = current_target();
    struct job_look *look = current_look();

    if (!look || !target || !IS_BELOW(repeat, REPEATS))
        return 0;
    target->at_ns = bpf_ktime_get_ns();
    bpf_probe_read_kernel(&look->last[repeat], sizeof *target, target);
    __sync_fetch_and_add(&look->counts.repeats[repeat], 1);
    tie_current(repeat >= REPEAT_REFUSAL ? TIE_REFUSED : TIE_POLL);
    return 0;
}

/* Returns NULL once the job's quota is spent. */
static __always_inline struct repeated_call *begin_call(struct job_look *look, enum call_kind call,
                                                        long result)
{
    struct repeated_call *target = current_target();
    __u64 epoch = bpf_ktime_get_ns() >> QUOTA_EPOCH_SHIFT;

    look->quota_spent = look->quota_epoch == epoch ? look->quota_spent + 1 : 0;
    look->quota_epoch = epoch;
    if (!target || look->quota_spent >= QUOTA_CALLS)
        return NULL;
    *target = (struct repeated_call){.call = call, .result = result < 0 ? -result : 0};
    return target;
}

static __always_inline bool is_starting(void)
{
    return bpf_ktime_get_ns() - bpf_get_current_task_btf()->group_leader->start_time < STARTUP_NS;
}

static __always_inline void count_turn(struct job_look *look)
{
    if (look->looker != (__s32)bpf_get_current_pid_tgid())
        return;
    __s64 now_ns = bpf_ktime_get_ns();

    if (now_ns - look->looker_ns > TURN_GAP_NS) {
        look->turn_before = look->turn_calls;
        look->turn_calls = 0;
    }
    look->turn_calls++;
    look->looker_ns = now_ns;
}

/* A thread that does much else in each turn is not waiting for the path that it looks at. */
static __always_inline bool only_polls(struct job_look *look)
{
    __s32 tid = (__s32)bpf_get_current_pid_tgid();

    if (look->looker != tid)
        look->turn_calls = look->turn_before = 0;
    look->looker = tid;
    return look->turn_before + look->turn_calls <= POLL_MAX_CALLS;
}

/* Times a run of one failure. Returns true, now and then, while it goes on at full speed. */
static __always_inline bool spins(struct job_look *look, __u64 failure)
{
    __s64 now_ns = bpf_ktime_get_ns(), gap_ns = now_ns - look->failed_ns;

    look->failed_ns = now_ns;
    if (look->failure != failure) {
        look->failure = failure;
        look->failure_streak = 0;
        return false;
    }
    if (gap_ns >= SPIN_GAP_NS)
        return false;
    look->counts.spun_ns += gap_ns;
    return ++look->failure_streak % SPIN_STREAK == 0;
}

static __always_inline bool is_refusal(enum call_kind call, int error)
{
    switch (error) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EADDRINUSE:
    case EEXIST:
        return true;
    case EAGAIN:
    case EACCES:
        return call == CALL_FLOCK || call == CALL_FCNTL;
    case ECONNREFUSED:
    case ENETUNREACH:
    case EHOSTUNREACH:
    case ETIMEDOUT:
        return call == CALL_CONNECT;
    case ENOENT: /* a starting program tries libc's own sockets */
        return call == CALL_CONNECT && !is_starting();
    default:
        return false;
    }
}

/*
 * Notes the result of the call in hand. Any success on the same target makes the next refusal a
 * first one: that is a lock that is shared, or the stat() with which `mkdir -p` forgives EEXIST.
 */
__noinline int note_result(__u64 detail)
{
    struct repeated_call *target = current_target();
    struct job_look *look = current_look();

    if (!look || !target)
        return 0;
    __u64 hash = mix(target_hash(target), detail);

    if (!is_refusal(target->call, target->result)) {
        if (target->result == 0 && target->call != CALL_CHANGE)
            forget(hash);
        else if (target->result && recall(mix(hash, target->result)))
            note_repeat(REPEAT_MISS);
    } else if (recall(hash)) {
        note_repeat(REPEAT_REFUSAL);
    } else {
        __sync_fetch_and_add(&look->counts.first_refusals, 1);
        if (target->call != CALL_MKDIR)
            tie_current(TIE_POLL);
    }
    return 0;
}

/* A call on a descriptor that failed, or a read that found the end. */
__noinline int take_failure(__u32 call, __u32 fd, long result, __u64 detail)
{
    struct job_look *look = current_look();
    bool is_lock = call == CALL_FLOCK || call == CALL_FCNTL;

    if (!look || (result == -EAGAIN && !is_lock) || result == -EINTR || result < -EHWPOISON)
        return 0;
    bool spinning = spins(look, mix(mix(call, fd), result));

    if (spinning)
        look->quota_spent = 0;
    else if (result == 0 && (fd != 0 || is_starting()))
        return 0;
    if (!begin_call(look, call, result))
        return 0;
    name_descriptor(fd);
    /* It has moved the file's time stamp. */
    if (call == CALL_WRITE && is_refusal(call, -result))
        count_data(CHANNEL_WRITTEN, SEEN_SAME);
    if (spinning) {
        note_repeat(REPEAT_SPIN);
        look->quota_spent = QUOTA_CALLS / 2;
    } else if (result < 0) {
        note_result(detail);
    } else if (recall(mix(call, bpf_get_current_pid_tgid()))) {
        note_repeat(REPEAT_MISS);
    }
    return 0;
}

__noinline int digest_transfer(__u32 layout, __u64 address, __u64 length)
{
    struct user_message message = {.vectors = address};

    if (layout == LAYOUT_FLAT)
        return digest_add(DIGEST_CALL, address, length);
    if (layout == LAYOUT_MESSAGE)
        bpf_probe_read_user(&message, sizeof message, (void *)address);
    for (int i = 0; i < VECTORS_MAX && length > 0; i++) {
        struct user_vector vector = {0};

        bpf_probe_read_user(&vector, sizeof vector, (struct user_vector *)message.vectors + i);
        vector.length = vector.length < length ? vector.length : length;
        length -= vector.length;
        if (digest_add(DIGEST_CALL, vector.base, vector.length) < 0)
            return -1;
    }
    return 0;
}

/*
 * Only what is small can be a ping or a line of a log. Encrypted or masked bytes never recur, so a
 * message of those is known by its size. In a file, anything but a line or a rewrite is data.
 */
__noinline int recall_transfer(__u32 channel, __u32 fd, __u32 layout, __u64 address, __u64 length)
{
    struct file *file = file_of(fd);
    bool in_file = channel == CHANNEL_READ || channel == CHANNEL_WRITTEN;
    __u64 name = in_file ? BPF_CORE_READ(file, f_path.dentry, d_name.hash) : 0;
    __u64 position = in_file ? BPF_CORE_READ(file, f_pos) : 0;
    struct repeated_call *target = current_target();
    /* What one of its processes sends, another may receive. */
    __u64 seed = mix(mix(channel, name), target ? target->call : 0);
    struct digest *digest = digest_begin(DIGEST_CALL, seed);

    if (channel == CHANNEL_READ && length > DIGEST_MAX_BYTES)
        return position && recall(mix(name, position)) ? SEEN_SAME : SEEN_NEVER;
    if (!digest || layout == LAYOUT_UNSEEN || length > DIGEST_MAX_BYTES ||
        digest_transfer(layout, address, length) < 0)
        return SEEN_NEVER;
    if (channel == CHANNEL_READ)
        digest->exact = mix(digest->exact, position);
    else if (length >= FILLER_MIN_BYTES && digest->changes <= 1)
        return SEEN_NEVER;
    else if (channel == CHANNEL_WRITTEN && digest->last != '\n' && position > length)
        return SEEN_NEVER;
    else if (channel == CHANNEL_SOCKET && digest->unprintable * 4 >= length)
        digest->exact = digest->wordy = mix(seed, length);
    return digest_recall(digest);
}

__noinline int take_transfer(__u32 call, __u32 fd, __u32 layout, __u64 address, long result)
{
    struct job_look *look = current_look();

    if (look)
        count_turn(look);
    if (result < 0 || (result == 0 && call == CALL_READ))
        return take_failure(call, fd, result, 0);
    if (!look || result == 0 || !begin_call(look, call, result))
        return 0;
    enum file_class class = class_of(fd);

    if (call == CALL_WRITE && (class == FILE_PIPE || class == FILE_REGULAR))
        note_print();
    /* Its server changes the real file, from outside the job. */
    if (call == CALL_WRITE && class == FILE_REGULAR && is_on_fuse(fd))
        __sync_fetch_and_add(&look->counts.unseen_moves, 1);
    /* The numbers that a monitor prints are not its own. */
    if (class == FILE_KERNEL && !is_starting())
        tie_current(TIE_POLL);
    if (class == FILE_KERNEL)
        return count_data(CHANNEL_READ, SEEN_SAME);
    if (class == FILE_REGULAR && call == CALL_WRITE)
        return count_data(CHANNEL_WRITTEN,
                          recall_transfer(CHANNEL_WRITTEN, fd, layout, address, result));
    if (class == FILE_REGULAR && (result <= DIGEST_MAX_BYTES || !is_starting()))
        return count_data(CHANNEL_READ, recall_transfer(CHANNEL_READ, fd, layout, address, result));
    if (class == FILE_PIPE && call == CALL_READ) {
        tie_current(TIE_RELAY);
        return count_data(CHANNEL_PIPE, recall_transfer(CHANNEL_PIPE, fd, layout, address, result));
    }
    if (class != FILE_SOCKET)
        return 0;
    struct repeated_call *target = current_target();

    name_descriptor(fd);
    if (target && target->port == bpf_htons(DNS_PORT))
        return 0;
    int recurrence = recall_transfer(CHANNEL_SOCKET, fd, layout, address, result);

    if (recurrence == SEEN_SAME && target && (result > WAKEUP_MAX_BYTES || target->port))
        note_repeat(REPEAT_MESSAGE);
    return count_data(CHANNEL_SOCKET, recurrence);
}

__noinline int take_lock(__u32 call, __u32 fd, __u64 detail, long result)
{
    struct job_look *look = current_look();

    if (result < 0)
        return take_failure(call, fd, result, detail);
    if (look && begin_call(look, call, result)) {
        name_descriptor(fd);
        note_result(detail);
    }
    return 0;
}

static __always_inline int take_fcntl(__u32 fd, __u32 command, __u64 address, long result)
{
    struct flock lock;

    if ((command != F_SETLK && command != F_OFD_SETLK) ||
        bpf_probe_read_user(&lock, sizeof lock, (void *)address) < 0)
        return 0;
    return take_lock(CALL_FCNTL, fd, mix(lock.l_start, lock.l_type), result);
}

__noinline int take_address(__u32 call, __u32 fd, __u64 address, long result)
{
    struct job_look *look = current_look();
    struct repeated_call *target = look ? begin_call(look, call, result) : NULL;

    /* Datagrams are for logs and metrics, which a program does without. */
    if (call == CALL_CONNECT && !is_stream(fd))
        return 0;
    if (look && result < 0 && result != -EINPROGRESS)
        spins(look, mix(call, result));
    if (target && result != -EINPROGRESS && name_address(target, (const char *)address))
        note_result(call == CALL_BIND);
    return 0;
}

/* This is how a connect() that did not wait is heard of. */
static __always_inline int take_socket_error(__u32 fd, __u64 address)
{
    struct job_look *look = current_look();
    int error;

    if (look && bpf_probe_read_user(&error, sizeof error, (void *)address) == 0 &&
        begin_call(look, CALL_CONNECT, -error)) {
        name_descriptor(fd);
        note_result(0);
    }
    return 0;
}

/* `found` is the address of what a stat() found, or for open() its flags. */
__noinline int take_path(__u32 call, __u64 path, __u64 found, long result)
{
    struct job_look *look = current_look();
    struct repeated_call *target = look ? begin_call(look, call, result) : NULL;
    bool looks_up = call == CALL_STAT || (call == CALL_OPEN && !(found & (O_ACCMODE | O_CREAT)));

    if (look)
        count_turn(look);
    if (!target || bpf_probe_read_user_str(target->text, sizeof target->text, (void *)path) <= 1)
        return 0;
    if (result >= 0)
        note_result(0);
    /* A program that is starting searches many folders for its own parts and settings. */
    if (looks_up && (is_system_path(target->text) || (target->text[0] == '.' && !target->text[1]) ||
                     (result < 0 && target->text[0] == '/' && is_starting())))
        return 0;
    if (result < 0)
        return note_result(0);
    if (!looks_up && is_system_path(target->text))
        return 0;

    __u64 hash = mix(target_hash(target), call), state[STAT_BYTES / sizeof hash] = {0};

    if (!looks_up)
        return count_data(CHANNEL_WRITTEN, recall(hash) ? SEEN_SAME : SEEN_NEVER);
    if (target->text[0] == '/' && is_starting())
        return 0;
    if (call == CALL_STAT && found)
        bpf_probe_read_user(state, sizeof state, (void *)found);
    bool known = recall(hash);

    for (unsigned i = 0; i < sizeof state / sizeof hash; i++)
        hash = mix(hash, state[i]);
    bool polls = only_polls(look);

    if (recall(hash))
        return polls ? note_repeat(REPEAT_LOOKUP) : 0;
    return known ? 0 : count_data(CHANNEL_LOOKUP, SEEN_NEVER);
}

/* A semaphore or lock in shared memory has gone to a process that waited for it. */
__noinline int take_handover(void)
{
    struct job_look *look = current_look();

    if (look)
        __sync_fetch_and_add(&look->counts.unseen_moves, 1);
    return 0;
}
