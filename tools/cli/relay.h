/*
 * Copies one stream between a job's pipe and our stdin, stdout or stderr.
 *
 * Those three are shared with other processes, so they must not be made non-blocking. Instead each
 * relay blocks in a thread of its own, which starts only once there is something to copy.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* A zeroed relay is finished. */
struct relay {
    int from;
    int to;
    int job_pipe; /* whichever of the two is ours to close */
    int finish_event;
    bool waiting;
    bool has_thread;
    pthread_t thread;
    atomic_bool copying;
    atomic_bool stopping;
    atomic_uint_fast64_t moved_bytes;
    uint64_t moved_when_checked;
    /* Read these after relay_stop(). */
    int error;      /* a negative errno */
    bool contested; /* see lend_input() */
};

/* Takes `job_pipe`. The eventfd `finish_event` is raised when the relay's thread finishes. */
void relay_init(struct relay *relay, int standard_fd, int job_pipe, int finish_event);

/* The descriptor to poll for input, or -1. Pass what poll() found on it to relay_wake(). */
int relay_watched_fd(const struct relay *relay);
void relay_wake(struct relay *relay, short events);

bool relay_is_finished(const struct relay *relay);

/* True if the destination is full and has taken nothing since the last such check. */
bool relay_is_stuck(struct relay *relay);

/* Ends the relay wherever it is, and closes the job's pipe. */
void relay_stop(struct relay *relay);

/* True if `fd` can take a line without blocking. */
bool fd_has_room(int fd);
