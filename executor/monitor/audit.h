/*
 * The audit log: one line of JSON for each job. Lines are appended off the loop. While the disk
 * refuses them they wait, and jobs carry on. A log that was renamed or removed is made anew.
 */
#pragma once

#include "executor/loop/loop.h"
#include "executor/protocol/record.h"

struct audit;

/* Embedded in a job, which must stay valid until `done`. */
struct audit_line {
    const struct job_record *record;
    void (*done)(struct audit_line *line); /* it is in the log, or counted as lost */
    STAILQ_ENTRY(audit_line) link;
};

struct audit *audit_new(struct loop *loop);
/* Also tries again to write whatever is waiting. */
void audit_set_path(struct audit *audit, const char *path);
/* `ahead` lines of the same caller are waiting. Only a caller with too many loses one. */
void audit_add(struct audit *audit, struct audit_line *line, int64_t ahead);
/* True if the end of the log has a line for that job. It blocks: it is for the daemon's start. */
bool audit_has(struct audit *audit, const char *id);
/* Tries again to write what the disk refused. */
void audit_retry(struct audit *audit);
int64_t audit_lines_lost(const struct audit *audit);
void audit_free(struct audit *audit);
