/* Tells data that a job moved from the noise of waiting. No system calls. */
#pragma once

#include "executor/liveness/observer/holdings.h"

#define STEADY_READ_BYTES_PER_SECOND 4096
#define POSITIONED_READ_MIN_BYTES 128
#define STEADY_DIRTY_BYTES_PER_SECOND 2048

/* What is known of the time since the last sample, besides the census. */
struct flow_evidence {
    struct io_counters io;
    int64_t span_ms;
    int64_t clean_ms; /* since it last dirtied a page */
    bool looked;      /* the processes' holdings are of this sample */
    bool writes_seen; /* no file can have been written: we would have been told */
};

/* Sets `moved` and `unsure_bytes`. */
void flow_judge(const struct census *census, const struct flow_evidence *evidence,
                struct activity *activity);
