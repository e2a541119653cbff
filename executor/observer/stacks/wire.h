/*
 * What passes between a probe and the stack reader. The reader is a program of its own, run once
 * for each process. It reads one stack_request from stdin, and writes one stack_answer to stdout.
 * It parses what the job wrote, so it has no capability, and no files but those it is started with.
 */
#pragma once

#include <stdbool.h>

#include "lib/util.h"

#define STACK_READER_NAME "sandglass-stack"
#define STACK_THREADS_MAX 256
#define STACK_MODULES_MAX 256
#define STACK_SOCKETS_MAX 32
#define STACK_PATH_BYTES 256

struct stack_thread {
    int32_t tid; /* as the job sees it */
    char name[16];
    bool is_main;
    bool leads;              /* it is the main thread, or the one which that is joining */
    bool is_cause;           /* its wait is the one that the diagnosis names */
    bool running;            /* so its registers are those of a moment ago */
    bool parked;             /* on a private futex with no timeout, for some time */
    uint64_t pc, sp, fp, lr; /* each 0 if unknown */
};

/* A file of which some part is mapped as code. */
struct stack_module {
    int fd;
    uint64_t start;
    char path[STACK_PATH_BYTES];
};

struct stack_socket {
    int fd; /* the job's number for it */
    bool listening;
    char address[128];
};

struct stack_request {
    int memory; /* /proc/PID/mem, for reading */
    char folder[STACK_PATH_BYTES];
    size_t thread_count, module_count, socket_count;
    struct stack_thread threads[STACK_THREADS_MAX];
    struct stack_module modules[STACK_MODULES_MAX];
    struct stack_socket sockets[STACK_SOCKETS_MAX];
};

/* What the job's own code is doing, where the kernel sees only a futex. */
enum stack_stance {
    STANCE_UNKNOWN,
    STANCE_UNTIMED, /* an event loop, none of whose timers is the program's */
    STANCE_WAITING, /* all of it, for something that is no sleep and no I/O */
    STANCE_LOCKED,  /* some of it waits for a lock, a queue or a channel, and not for a worker */
};

/* Whoever reads this must not trust it, not even to end its strings. */
struct stack_answer {
    char brief[400];  /* such as "is at app.py:4 in load"; "" if there is nothing to say */
    char lines[1600]; /* one for each stack */
    uint8_t is_own;   /* `brief` is about the job's own code, and not a library's */
    uint8_t has_lines;
    uint8_t stance;
};
