/*
 * The messages between the daemon, the launcher, a sandbox's init and its stubs.
 *
 * A stub is a process that waits, fully confined and inside its cgroup, for a command to execute.
 * The daemon sends INIT, PLAN, STUB and COMMAND without waiting for an answer to any of them.
 * Both ends come from one build, so numbers travel as they lie in memory.
 */
#pragma once

#include "executor/sandbox/sandbox.h"
#include "lib/io.h"

enum message_type {
    /* To the launcher. */
    /* value: the jobs' soft limit on open files; stub: not 0 if there is a cgroup tree; fd: that */
    MESSAGE_SETUP,
    /* value: whether to make a PID namespace; fds: the init's channel and, if it is to come from a
       new template, that one's. A template takes this message too. */
    MESSAGE_INIT,
    MESSAGE_LEAVE, /* the daemon is stopping, and will reap what the launcher leaves */
    /* To an init. */
    /* body: a plan; fds: `value` lasting parts, of the sandbox that it replaces; stub: not 0 if
       jobs still use those */
    MESSAGE_PLAN,
    MESSAGE_STUB,   /* body: struct limits; fd: the stub's socket */
    MESSAGE_SIGNAL, /* value: the signal */
    MESSAGE_MAKER,  /* fd: see PROXY_MAKER in proxy_wire.h */
    /* To a stub, on its socket. Closing that calls the command off. */
    MESSAGE_COMMAND, /* body: a command */
    /* To the daemon, on the init's channel. */
    MESSAGE_BORN,    /* fd: the init's pidfd, or for now its template's; value: 1 from a template */
    MESSAGE_GATEWAY, /* value: a bit for each enum gateway_socket; fds: those sockets */
    MESSAGE_LASTING, /* fds: `value` lasting parts, of a sandbox for many stubs */
    MESSAGE_READY,   /* a sandbox for many stubs is built; or a template is idle, with its pidfd */
    MESSAGE_BROKEN,  /* value: 0 or FAILED_STALE; body: why the sandbox could not be built */
    MESSAGE_PREPARED, /* fds: a pty's master, or stdout, stderr, [stdin] */
    MESSAGE_STARTED,  /* body: a struct start_report; fd: with no cgroup, its reaper's pidfd */
    MESSAGE_FAILED,   /* value: 0, 126, 127 or FAILED_STALE; body: why */
    MESSAGE_NOTE,     /* body: something that the job's result should say */
    MESSAGE_CHANGES, /* body: the result's `changes`, as JSON; before its cgroup is said to be empty
                      */
    MESSAGE_BLOCKED, /* body: a struct blocked_report; before its cgroup is said to be empty */
    MESSAGE_EXITED,  /* value: the wait status; body: struct exit_report, cut after its leftovers */
    MESSAGE_KEEPING, /* its processes are gone, and its strays are being copied */
    MESSAGE_CHECKING, /* after that; fd: for the command and output, see launcher/checker.h */
    MESSAGE_EMPTY, /* all of a job is gone, unless its exit report said so; body: int64_t cpu_ms */
};

/* What a shared sandbox hands on to the one that replaces it, in the order of the descriptors. */
enum lasting_part {
    LASTING_SCRATCH,  /* a detached mount */
    LASTING_PROC,     /* likewise */
    LASTING_LIFELINE, /* a socket: see launcher/anchor.h */
    LASTING_PID,      /* the rest are namespaces */
    LASTING_IPC,
    LASTING_NETWORK, /* unless it is the host's */
};

#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127
#define FAILED_STALE (-1) /* the host changed meanwhile, so another try may work */

/* A longer body travels in a memfd, which only the daemon may send. */
#define WIRE_INLINE_BYTES (16 * KIB)

struct message {
    enum message_type type;
    int value;
    uint64_t stub;
    const void *body;
    size_t length;
    struct passed_fds fds;
};

/* Where a received message's body lies. It is followed by a NUL. */
struct inbox {
    _Alignas(uint64_t) char bytes[WIRE_INLINE_BYTES + 64];
};

/* `flags` are sendmsg()'s. The descriptors stay the caller's. */
int wire_send(int socket, const struct message *message, int flags);
/*
 * 1 for a message, 0 at the end, or a negative errno. Without `arena` long bodies are refused. If
 * there is no room for its descriptors, a message arrives with none.
 */
int wire_receive(int socket, struct inbox *inbox, struct arena *arena, struct message *message,
                 int flags);

struct start_report {
    uint64_t cgroup_id;
    uint64_t has_fuse;
};

struct exit_report {
    int64_t largest_rss_bytes, cpu_ms; /* of the processes that have been reaped */
    uint32_t empty;
    uint32_t leftover_count;
    struct leftover leftovers[LAUNCH_MAX_LEFTOVERS];
};

enum sandbox_use {
    SANDBOX_FOR_ONE,
    SANDBOX_SPARE, /* for one job too, but built ahead, so its stub checks the host */
    SANDBOX_SHARED
};

/* What an init builds. */
struct plan {
    struct identity user;
    struct confinement confinement;
    int64_t use; /* enum sandbox_use */
    bool trace;
    const char *host_name; /* only so that a new name makes another plan */
};

/* What a stub makes sure of, if its sandbox was not built for it alone. */
enum check {
    CHECK_HOST,    /* that nothing which shaped the sandbox has changed */
    CHECK_LAG,     /* that too, and that no cache can hide a change */
    CHECK_NOTHING, /* the sandbox is newer than the job */
};

/* What a stub executes. */
struct command {
    struct strings argv, env;
    const char *id, *cwd;
    int64_t umask;
    int64_t check;                    /* enum check */
    int64_t memory_bytes, cpu_millis; /* its limits, whatever enforces them */
    bool builtin, transfer, shell_line, pty, stdin_open, merge_output;
};

/* Equal plans encode to equal bytes. What is decoded points into `arena`. */
void plan_encode(struct buffer *out, const struct plan *plan);
int plan_decode(const struct message *message, struct arena *arena, struct plan *plan);
void command_encode(struct buffer *out, const struct command *command);
int command_decode(const struct message *message, struct arena *arena, struct command *command);
