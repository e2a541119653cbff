/*
 * The audit log: one line of JSON for each job. Lines are appended off the loop. While the disk
 * refuses them they wait in bounded memory, and jobs carry on. A log that was renamed or removed
 * is made anew.
 */
#pragma once

#include "executor/job/record.h"

#define AUDIT_VERSION 1

struct audit;

/* NULL if out of memory. */
struct audit *audit_new(struct loop *loop);
/* Also tries again to write whatever is waiting. */
int audit_set_path(struct audit *audit, const char *path);
void audit_record(struct audit *audit, const struct job_record *record, uint64_t output_bytes);
/* Tries again to write what the disk refused. */
void audit_retry(struct audit *audit);
int64_t audit_lines_lost(const struct audit *audit);
void audit_free(struct audit *audit);
