/* The system calls that a broker can be told of: the filter for them, and what each one names. */
#pragma once

#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>

#include "executor/workspace/resolve.h"
#include "lib/buffer.h"

/* Bits, so that a set of them is an unsigned. */
enum broker_op {
    OP_WRITE = 1,   /* truncate(), or an open() that may write, create or truncate */
    OP_CREATE = 2,  /* mkdir(), mknod(), symlink() */
    OP_REMOVE = 4,  /* unlink(), rmdir() */
    OP_RENAME = 8,  /* `flags` are renameat2()'s */
    OP_LINK = 16,   /* link() */
    OP_CHMOD = 32,  /* also by descriptor */
    OP_REFUSED = 64 /* what the filter refuses anyway, but for ENOSYS. It has no paths. */
};

struct call_seen {
    enum broker_op operation;        /* 0 if it proves to change nothing */
    const struct seccomp_data *data; /* its number and arguments */
    pid_t thread;                    /* in the init's PID namespace */
    uint64_t flags;
    /*
     * Absolute and normal, with each symlink followed that the call would follow. The last part
     * need not exist. "" for none: a bad address, a missing folder, or a pipe behind /dev/stdout.
     */
    const char *path;
    const char *from; /* the old name, for OP_RENAME and OP_LINK */
    /*
     * An errno if a path is "" though the call may succeed: EPERM for a process that is not
     * dumpable, or ENAMETOOLONG for a file deeper than PATH_MAX.
     */
    int unreadable;
};

struct call_paths {
    char path[PATH_MAX], from[PATH_MAX];
};

/* Makes a filter that notifies for `operations`, and is otherwise the same as `plain`. */
void calls_filter(unsigned operations, uint32_t arch, const struct sock_filter *plain,
                  size_t length, struct buffer *code);
/* True for the number of a call that can have an operation other than OP_REFUSED. */
bool calls_may_change(int number);
/* The errno that `plain` has for an OP_REFUSED. */
int calls_refusal(const struct seccomp_data *data);

/* `call` points into `request` and `paths`. */
void calls_read(const struct thread *thread, const struct seccomp_notif *request,
                struct call_paths *paths, struct call_seen *call);
