/* The files in memory that a job's processes hold open or map. The job can block these reads. */
#pragma once

#include "executor/observer/stores.h"

struct shmem_files {
    dev_t memfd_device;
    struct buffer files;   /* sorted; the caller frees it */
    int64_t memfd_bytes;   /* in those that it holds open */
    int64_t written_bytes; /* in the temporary files that it holds open, and may have written */
};

void shmem_find_open(const struct buffer *pids, const struct stores *stores,
                     struct shmem_files *found);

/* A process's PSS in the files and segments whose whole size is counted elsewhere. */
struct shmem_mapped {
    int64_t writable_store_bytes, other_bytes;
};

struct shmem_mapped shmem_find_mapped(pid_t pid, const struct stores *stores,
                                      const struct shmem_files *open);
