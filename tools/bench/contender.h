/*
 * One way to run a job to its end, so that several can be timed alike. On the command line:
 *
 *     rpc SOCKET PARAMS ;     job.run on a connection that stays open
 *     spawn PATH [ARG...] ;   posix_spawn, then wait
 *
 * A job that fails ends the driver, so that a quick failure never counts as a quick run.
 */
#pragma once

struct contender {
    char **words;
    struct sandglass *client;
};

/* Takes one contender from the front of *words, and connects it if it needs that. */
void contender_open(struct contender *contender, char ***words);
void contender_run(const struct contender *contender);
void contender_close(struct contender *contender);
