/* The descriptors that a process holds, compared between two looks to see whether data moved. */
#pragma once

#include "executor/observer/census.h"
#include "executor/observer/terrain.h"

struct holding {
    int fd;
    uint8_t type; /* an enum descriptor_type, by which a FIFO is a pipe */
    bool readable;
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

/* Replaces the process's snapshot. The job can block this, so call it only in a probe. */
void holdings_look(const struct census *census, struct process *process, uint64_t stdin_inode,
                   const struct terrain *terrain);
size_t holdings_bytes(const struct holdings *holdings);
