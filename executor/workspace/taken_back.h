/*
 * A sandbox that starts beside another's job notes what that job has planted as if it were the
 * user's. When the other's guard has taken it back, this one must not restore it. So each guard
 * leaves word of what belongs at the path.
 *
 * The folder "taken-back" of the user's store has a file for each of a fixed number of slots. It
 * holds "1", the path, and "FROM TO MODE", each ending with NUL, and then the rightful text. A
 * version whose ctime in nanoseconds is from FROM to TO was a job's. MODE is 0 if nothing belongs.
 */
#pragma once

#include "executor/workspace/sweep_judge.h"

/* What has been at `path` since the last sweep, up to its ctime of `last`, was a job's. */
void taken_back_note(const struct sweep *sweep, const char *path, struct timespec last,
                     const struct noted *rightful);
/* `noted` itself, unless that has been taken back: then what belongs there, which may be NULL. */
const struct noted *taken_back_correct(const struct sweep *sweep, const struct noted *noted);
