/*
 * The files of one job in the spool, which is the session's current folder: ID.stdout and ID.stderr
 * in the layout of capture.h, and ID.index. None is synced: what is missing counts as dropped.
 *
 * The index is JSON: `version`; for each stream `limit`, `bytes` once it has ended, and `lost_from`
 * and `lost_to` if it has a gap; `order`, as pairs of a stream and the offset at which its turn
 * ends; and `prompt`. With no index, the files lie in order.
 */
#pragma once

#include "executor/session/job.h"

struct spool_name {
    char text[16];
};

struct spool_name spool_name(const struct job *job, const char *ending);
/* For a job that is not done, it records only the heads of streams whose files have wrapped. */
void spool_index_save(struct job *job);
/* Leaves an empty index, with which none of the job's files is trusted. */
int spool_index_void(const struct job *job);
/*
 * Points a job's captures at whatever an earlier session left. The rest counts as dropped, and so
 * does everything if there is an index that cannot be read.
 */
void spool_index_load(struct job *job);
