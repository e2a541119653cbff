/* The most that a caller can make the daemon hold. docs/rpc.md states the main ones. */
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
#define MAX_UNSENT_ANSWER_BYTES (256 * MIB)
#define MAX_CALLER_MEMORY_BYTES (1 * GIB) /* of its session; and of its jobs in the monitor */

/* The network, for each uid that jobs run as. docs/network.md states the main ones. */
#define MAX_USER_CONNECTIONS 4096 /* outward, and again to published ports */
#define MAX_USER_LOOKUPS 4096     /* that wait for a name server */
#define MAX_USER_NAMES 65536
#define MAX_SANDBOX_NAMES 16000
#define MAX_USER_PUBLICATIONS 256
#define MAX_JOB_DESTINATIONS 256 /* in its audit line: that many allowed, and that many refused */

/* Its finished jobs, by whether anyone has had the result. */
#define UNCOLLECTED_KEEP_MS (24 * HOUR_MS)
#define MAX_UNCOLLECTED_JOBS 16384
/* Its jobs' records in the journal. Past the first the oldest results go, past the second no job
 * comes. */
#define FULL_JOURNAL_BYTES (96 * MIB)
#define MAX_JOURNAL_BYTES (128 * MIB)
#define COLLECTED_KEEP_MS HOUR_MS
#define MAX_COLLECTED_JOBS 1024
#define MAX_FINISHED_MEMORY_BYTES (32 * MIB) /* of collected output that is not on disk */
