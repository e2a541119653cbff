/*
 * Replaces executor/loop/files.c at link time, for a target whose only file is the audit log. It
 * checks and counts the lines, and spares each input the wait for a worker thread.
 */
#pragma once

#include "executor/loop/loop.h"
#include "lib/jsonscan.h"
#include "tests/fuzz/fuzz.h"

static struct {
    struct task *task;
    size_t length;
    int64_t lines;
} audit_sink;

void loop_write(struct loop *loop, struct task *task, int fd, const void *data, size_t length)
{
    (void)loop, (void)fd;
    REQUIRE(!audit_sink.task);
    audit_sink.task = task;
    audit_sink.length = length;
    for (const char *line = data, *end = line + length, *newline; line < end; line = newline + 1) {
        newline = memchr(line, '\n', (size_t)(end - line));
        REQUIRE(newline &&
                json_scan_check((struct json_span){line, (size_t)(newline - line)}, 2) == 0);
        audit_sink.lines++;
    }
}

void loop_fsync(struct loop *loop, struct task *task, int fd)
{
    (void)loop, (void)task, (void)fd;
    abort();
}

void loop_rmdir(struct loop *loop, struct task *task, int dir, const char *name)
{
    (void)loop, (void)task, (void)dir, (void)name;
    abort();
}

static inline void audit_sink_finish_writes(void)
{
    for (struct task *task; (task = audit_sink.task);) {
        audit_sink.task = NULL;
        task->done(task, (int)audit_sink.length);
    }
}
