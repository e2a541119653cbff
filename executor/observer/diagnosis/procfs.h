/*
 * Reads a job's processes through /proc. Nothing here calls into the job's own file systems, which
 * may hang, but all except proc_status() and the lists can wait for a lock that the job holds.
 * Any process can vanish at any time, so every failure is an ordinary one.
 */
#pragma once

#include "lib/io.h"

#define SYSCALL_ARGUMENTS 6
#define DESCRIPTOR_PATH_BYTES 256
#define DESCRIPTORS_MAX 256

/* For io_stat_field(). */
enum stat_field {
    STAT_FAULTS = 10,
    STAT_CHILD_FAULTS,
    STAT_MAJOR_FAULTS,
    STAT_CHILD_MAJOR_FAULTS,
    STAT_CHILD_USER_TICKS = 16,
    STAT_CHILD_SYSTEM_TICKS,
    STAT_START_TICKS = 22,
    STAT_VIRTUAL_SIZE,
    STAT_STACK = 28,
    STAT_IGNORED_SIGNALS = 33,
};

/* True if it ignores SIGCHLD, so that its children's counts never reach it. */
bool proc_ignores_children(const char *stat);

/* io_read_small() of /proc/PID/ followed by the formatted name. */
PRINTF_LIKE(4) ssize_t proc_read(pid_t pid, char *data, size_t capacity, const char *format, ...);
/* Appends the whole of /proc/PID/NAME. */
int proc_read_whole(pid_t pid, const char *name, struct buffer *text);
/* A thread's status, or "", kept in `text`. Its list of groups makes it any length. */
const char *proc_status(pid_t tid, struct buffer *text);
/* Its state, as the letter that ps shows; 'X' if it has gone. */
char proc_state(pid_t tid);
/* A thread's id as its own pid namespace has it; 0 if it has gone. */
int32_t proc_shown_id(pid_t tid);
/* False if the process is root's, or has forbidden debuggers, unless `caller` is root too. */
bool proc_allows_debuggers(pid_t pid, uid_t caller);
/* `path` without the thread's current folder in front. */
const char *proc_short_path(pid_t tid, const char *path);
/* The target of the link /proc/PID/NAME, cut to fit. */
int proc_link(pid_t pid, const char *name, char *target, size_t capacity);

/* True if the link /proc/PID/NAME, such as "ns/net", can be read and differs from ours. */
bool proc_has_own_namespace(pid_t pid, const char *name);

/* The text after "KEY:" and its blanks at the start of a line, or "". */
const char *proc_field(const char *text, const char *key);

/* Lists a folder of numbers, such as "fd" or "task". proc_next() returns -1 after the last. */
DIR *proc_list(pid_t pid, const char *name);
int proc_next(DIR *list);

struct blocked_call {
    long number; /* -1 if it is blocked outside any system call, as in a page fault */
    uint64_t arguments[SYSCALL_ARGUMENTS];
    uint64_t sp, pc;
};

/* -EBUSY if the thread is running. */
int proc_blocked_call(pid_t tid, struct blocked_call *call);

enum descriptor_type {
    DESCRIPTOR_OTHER,
    DESCRIPTOR_FILE, /* or a FIFO, which has a path too */
    DESCRIPTOR_PIPE,
    DESCRIPTOR_SOCKET,
    DESCRIPTOR_TERMINAL,
    DESCRIPTOR_EVENT,
    DESCRIPTOR_TIMER,
    DESCRIPTOR_EPOLL,
    DESCRIPTOR_INOTIFY,
};

struct descriptor {
    int fd;
    enum descriptor_type type;
    char path[DESCRIPTOR_PATH_BYTES];
    uint64_t inode;
    /* Of files and pipes only. */
    int64_t position, mount_id;
    bool readable, writable, locked;
};

int proc_descriptor(pid_t pid, int fd, struct descriptor *descriptor);

/* Walks the first DESCRIPTORS_MAX that a process holds. Set `pid`, and leave the rest zero. */
struct descriptor_walk {
    pid_t pid;
    DIR *list;
    int count;
};

bool descriptor_walk_next(struct descriptor_walk *walk, struct descriptor *descriptor);
void descriptor_walk_end(struct descriptor_walk *walk);

#define CLEANUP_WALK __attribute__((cleanup(descriptor_walk_end)))

/* pidfd_getfd(). close() on the copy flushes, so never copy a file on FUSE or NFS. */
int proc_copy_descriptor(pid_t pid, int fd);
/* A socket's integer option at SOL_SOCKET, or -1. */
int socket_option(int socket, int name);
