/* What a job's mount table means for sampling it. */
#pragma once

#include "executor/observer/diagnosis/mounts.h"

#define REMOTE_MOUNTS_MAX 8

struct terrain {
    bool known;
    enum filesystem_class writable; /* the most doubtful class that the job can write to */
    size_t remote_count;            /* may exceed what is listed */
    int64_t remote_ids[REMOTE_MOUNTS_MAX];
};

/* Reads the table that `pid` sees, unless it is known already. */
void terrain_survey(struct terrain *terrain, pid_t pid);
/* False if a server may answer for that mount. */
bool terrain_is_local(const struct terrain *terrain, int64_t mount_id);
