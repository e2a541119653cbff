/*
 * The file from which the next daemon learns what this one still owed: an audit line, or a result
 * that nobody has collected.
 *
 * It is lines of JSON: {"version": 1}, then {"job": {...}} with the fields of protocol/record.c,
 * where a job's later lines update its first, and {"forget": ID}. It is rewritten when it has
 * doubled, and synced within a second, so a power cut can lose the last second's jobs.
 */
#pragma once

#include "executor/loop/loop.h"
#include "executor/protocol/record.h"

struct journal;

/* Embedded in a job. */
struct journal_entry {
    const struct job_record *record;
    int64_t *account_bytes;          /* if not NULL, a sum to which its size in the file is added */
    int64_t first_bytes, last_bytes; /* of its first line, and of the newest after that */
    bool listed;
    TAILQ_ENTRY(journal_entry) link;
};

/*
 * Calls `found` for each job that the journal in `dir` owes something, oldest first. The record
 * lasts until that returns. Fails with -ENOTSUP for the format of a later release.
 */
int journal_read(int dir, void (*found)(void *owner, const struct job_record *record), void *owner);
/* The same for a journal's text. */
int journal_parse(struct bytes text, void (*found)(void *owner, const struct job_record *record),
                  void *owner);

/* Nothing is written until journal_start(). */
struct journal *journal_new(struct loop *loop);
/* Replaces the journal in `dir`, which is borrowed, by one of the entries so far, if it can. */
bool journal_start(struct journal *journal, int dir, bool lasting);
/* Writes the entry's record, before it returns. A failure is logged, and repaired later. */
void journal_note(struct journal *journal, struct journal_entry *entry);
/* Nothing more is owed for it. Harmless if it is not listed. */
void journal_drop(struct journal *journal, struct journal_entry *entry);
/* Removes the file if it has no entry. */
void journal_close(struct journal *journal);
