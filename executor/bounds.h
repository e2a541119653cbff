/* The most that a caller can make the daemon hold. docs/rpc.md states each of these. */
#pragma once

#include "lib/units.h"

#define MAX_REQUEST_BYTES (8 * MIB)
#define MAX_REQUEST_DEPTH 16
#define MAX_REQUEST_VALUES 100000
#define MAX_REQUEST_ID_BYTES 256
#define MAX_BATCH_ITEMS 1024 /* in one job.run_each */
#define MAX_BATCH_OUTPUT_BYTES (32 * MIB)
#define MAX_READ_BYTES (1 * MIB)
#define MAX_UNREAD_INPUT_BYTES (16 * MIB) /* for one job */

/* For each uid. */
#define MAX_CONNECTIONS 512
#define MAX_OPEN_REQUESTS 32768 /* unanswered requests and attachments */
#define MAX_UNFINISHED_JOBS 8192
#define MAX_NAMED_SANDBOXES 64
#define MAX_UNSENT_HANDOVERS 256 /* job.pipes notifications that its clients have no room for */
#define MAX_STREAM_CALLS 16      /* reads, writes and closes of its jobs' pipes under way at once */
#define MAX_LINGERING_STREAMS 1024 /* left open by its jobs: untaken, unread or slow to close */
#define MAX_CALLER_MEMORY_BYTES (1 * GIB) /* requests, answers, jobs and their output */

/* Finished jobs of all callers. Those whose result nobody has had yet get more room. */
#define FINISHED_KEEP_MS (5 * MINUTE_MS)
#define MAX_COLLECTED_BYTES (32 * MIB)
#define MAX_UNCOLLECTED_BYTES (256 * MIB)
