/* The descriptors that a process holds, compared between two looks to see whether data moved. */
#pragma once

#include "executor/liveness/diagnosis/mounts.h"
#include "executor/liveness/observer/census.h"

struct holding {
    int fd;
    uint8_t type; /* an enum descriptor_type, by which a FIFO is a pipe */
    bool readable, writable;
    bool lasting;   /* it was there at the look before */
    bool uncounted; /* a socket whose `level` says nothing */
    uint64_t inode;
    int64_t level; /* a file's position, the bytes in a pipe, or those that a socket has carried */
};

struct holdings {
    /* Since the look before. */
    bool advanced; /* a level changed, or a thread was served on a lasting descriptor */
    int64_t net_bytes;

    bool waker;        /* an eventfd, or both ends of a pipe */
    bool inlet;        /* a lasting pipe or terminal that others in the job can write to */
    bool still_file;   /* a lasting file at position 0, as one that is read with pread() stays */
    bool socket;       /* a lasting one */
    bool local_socket; /* a unix one */
    bool local_peer;   /* a unix one that is connected to a named one */
    bool loop_woke;    /* a thread has run, and is back in poll(), select() or epoll */

    size_t count;
    struct holding items[];
};

#define REMOTE_MOUNTS_MAX 8

/* What a job's mount table means for sampling it. It is read when first needed. */
struct terrain {
    bool known;
    enum filesystem_class writable; /* the most doubtful class that the job can write to */
    size_t remote_count;            /* may exceed what is listed */
    int64_t remote_ids[REMOTE_MOUNTS_MAX];
};

void terrain_survey(struct terrain *terrain, pid_t pid);

/* Replaces the process's holdings, or leaves them if it cannot. */
void holdings_look(const struct census *census, struct process *process, uint64_t stdin_inode,
                   struct terrain *terrain);
