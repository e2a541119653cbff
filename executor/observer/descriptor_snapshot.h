/* A process's open descriptors. Comparing two snapshots shows whether data moved. */
#pragma once

#include "executor/observer/diagnosis/mounts.h"
#include "executor/observer/task_table.h"

struct descriptor_state {
    int fd;
    uint8_t type; /* an enum descriptor_type; a FIFO counts as a pipe */
    bool readable;
    bool lasting;   /* the same inode was open in the previous snapshot */
    bool paired;    /* a connected unix socket with no name */
    bool uncounted; /* a socket with no byte count and no SO_RCVTIMEO */
    uint64_t inode;
    int64_t level; /* a file's position, the bytes in a pipe, or those that a socket has carried */
};

struct descriptor_snapshot {
    /* Since the previous snapshot. */
    bool advanced; /* a level changed, or a read of a lasting descriptor returned data */
    int64_t net_bytes;

    bool waker;        /* an eventfd, or both ends of a pipe */
    bool inner_pipe;   /* a lasting pipe or terminal that others in the job can write to */
    bool still_file;   /* a lasting file at position 0, as one that is read with pread() stays */
    bool socket;       /* a lasting socket */
    bool listens;      /* for TCP */
    bool local_socket; /* a unix socket */
    bool local_peer;   /* a connected unix socket with a name at either end */
    bool local_pair;   /* one with no name, whose other end is open in another process */
    bool local_other;  /* such a pair that is no standard stream, or one that is not connected */
    bool incomplete;   /* it has descriptors that could not be measured */
    bool ran;          /* since the previous snapshot, as are these: */
    bool loop_woke;    /* a thread has run, and is back in poll(), select() or epoll */
    bool loop_served;  /* with no timeout, so it is unlikely to have woken for nothing */
    bool handed_over;  /* a thread has run, and waits on a futex that processes can share */

    int64_t taken_ms;
    size_t count;
    struct descriptor_state items[];
};

/* Replaces the process's snapshot. The job can block this, so call it only in a probe. */
void descriptor_snapshot_take(const struct task_table *table, struct process *process,
                              uint64_t stdin_inode, const struct mount_classes *mounts);
size_t descriptor_snapshot_bytes(const struct descriptor_snapshot *snapshot);
