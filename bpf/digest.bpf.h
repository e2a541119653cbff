/*
 * Tells whether a job has sent, read or run the same bytes before. Only hashes are kept, so that no
 * privileged process reads a job's data. A hash that is evicted makes old bytes seem new, which can
 * only spare a job.
 */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "bpf/kernel.h"
#include "bpf/sampler.h"

/* A larger message is news. A command is known by this much of each end of its arguments. */
#define DIGEST_MAX_BYTES 1024
#define SEEN_MAX 16384
#define EPOCH_DIGITS 10 /* a number this long is a time */
#define CLOCK_COLONS 2

/* The exec program can interrupt the other. */
enum digest_user {
    DIGEST_STEP,
    DIGEST_CALL,
    DIGEST_USERS,
};

struct digest {
    __u64 exact, wordy; /* hashes: without times of day, and without any number */
    __u64 number;       /* the hash of the number being read, or 0 */
    __u32 digits, colons;
    bool is_time, masks_times;
    __u8 last;
    __u32 changes; /* bytes that differ from the one before */
    __u32 unprintable;
    __u8 data[DIGEST_MAX_BYTES];
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, DIGEST_USERS);
    __type(key, __u32);
    __type(value, struct digest);
} digests SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, SEEN_MAX);
    __type(key, __u64);
    __type(value, __u8);
} seen SEC(".maps");

/* The compiler must check the very register that is then used, or the verifier sees no bound. */
#define IS_BELOW(index, limit)                                                                     \
    ({                                                                                             \
        barrier_var(index);                                                                        \
        (index) < (limit);                                                                         \
    })

static __always_inline __u64 mix(__u64 hash, __u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return (hash ^ hash >> 32) + 1;
}

static __always_inline __u64 key_for_job(__u64 hash)
{
    return mix(hash, bpf_get_current_cgroup_id());
}

/* Returns true if the current job had this hash before. */
static __always_inline bool recall(__u64 hash)
{
    __u64 key = key_for_job(hash);

    if (bpf_map_lookup_elem(&seen, &key))
        return true;
    bpf_map_update_elem(&seen, &key, &(__u8){0}, BPF_ANY);
    return false;
}

static __always_inline void forget(__u64 hash)
{
    __u64 key = key_for_job(hash);

    bpf_map_delete_elem(&seen, &key);
}

static __always_inline struct digest *digest_begin(__u32 user, __u64 seed)
{
    struct digest *digest = bpf_map_lookup_elem(&digests, &user);

    if (digest) {
        __builtin_memset(digest, 0, __builtin_offsetof(struct digest, data));
        digest->exact = digest->wordy = mix(user, seed);
        digest->masks_times = user == DIGEST_CALL; /* in a command, they may be ids or offsets */
    }
    return digest;
}

static __always_inline void end_number(struct digest *digest)
{
    if (digest->number && !(digest->is_time && digest->masks_times))
        digest->exact = mix(digest->exact, digest->number);
    digest->number = digest->digits = digest->colons = 0;
    digest->is_time = false;
}

static long digest_byte(__u32 index, struct digest **context)
{
    struct digest *digest = *context;
    __u8 byte = digest->data[index % DIGEST_MAX_BYTES];

    digest->changes += byte != digest->last;
    digest->last = byte;
    if (byte >= '0' && byte <= '9') {
        digest->number = mix(digest->number, byte);
        digest->is_time |= ++digest->digits >= EPOCH_DIGITS || digest->colons >= CLOCK_COLONS;
    } else if (digest->number && digest->digits > 0 && (byte == ':' || byte == '.')) {
        digest->colons += byte == ':';
        digest->digits = 0;
    } else {
        end_number(digest);
        digest->unprintable += byte < '\t' || byte > '~';
        digest->exact = mix(digest->exact, byte);
        digest->wordy = mix(digest->wordy, byte);
    }
    return 0;
}

/* Adds bytes of the job's memory. It is not static, so that the verifier reads it only once. */
__noinline int digest_add(__u32 user, __u64 address, __u64 length)
{
    struct digest *digest = bpf_map_lookup_elem(&digests, &user);

    if (!digest || !IS_BELOW(length, DIGEST_MAX_BYTES + 1) ||
        bpf_probe_read_user(digest->data, length, (void *)address) < 0)
        return -1;
    bpf_loop(length, digest_byte, &digest, 0);
    end_number(digest);
    return 0;
}

static __always_inline enum recurrence digest_recall(struct digest *digest)
{
    bool had_words = recall(mix(digest->wordy, SEEN_RENUMBERED));

    if (recall(mix(digest->exact, SEEN_SAME)))
        return SEEN_SAME;
    return had_words ? SEEN_RENUMBERED : SEEN_NEVER;
}
