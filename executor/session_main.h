/*
 * A session: the process that serves one calling uid. It reads that caller's JSON and its jobs'
 * output, so it has no capability, is not uid 0, sees no file but its spool, and has a seccomp
 * allow-list. The monitor starts it, and believes nothing that it says.
 */
#pragma once

/* Returns only if it could not start, with the exit status. */
int session_main(void);
