/*
 * Runs one of a host's shell commands in its session's sandbox, and stands in for that shell: the
 * output and exit status are ours, and the daemon cancels the job if we are killed.
 */
#pragma once

#include "tools/cli/command.h"

struct shell_job {
    const char *host_name;
    pid_t host;      /* the sandbox lasts as long as this process */
    const char *cwd; /* absolute */
    struct strings argv;
    const char *input;                 /* for its stdin, or NULL */
    struct strings readable, writable; /* the host's own files: shown if the policy allows that */
    const char *idle_advice;           /* how this host's model lets a command idle */

    bool background;             /* nobody waits for it, so it may idle */
    const char *background_mark; /* the same holds once this file exists; or NULL */
    struct buffer *stderr_sink;  /* takes the end of stderr, in place of ours; or NULL */
};

/* For a call that has been through wiring_enter(). Returns the exit status. */
int shell_job_run(struct invocation *call, const struct shell_job *job);
