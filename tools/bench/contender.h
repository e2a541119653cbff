/*
 * One way to run a job to its end, so that several can be timed alike. On the command line:
 *
 *     rpc SOCKET PARAMS ;     job.run on a connection that stays open
 *     spawn PATH [ARG...] ;   posix_spawn, then wait
 *     warm PATH [ARG...] ;    a program that stays: for each byte that it reads on descriptor 3, it
 *                             runs a job and sends the byte back
 *
 * A job that fails ends the driver, so that a quick failure never counts as a quick run.
 */
#pragma once

#include <sys/types.h>

struct contender {
    char **words;
    struct sandglass *client;
    pid_t warm_pid;
    int warm_socket;
};

/* Takes one contender from the front of *words, and connects it if it needs that. */
void contender_open(struct contender *contender, char ***words);
void contender_run(const struct contender *contender);
void contender_close(struct contender *contender);
