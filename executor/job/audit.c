#include "executor/job/audit.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "lib/jsonwrite.h"

/* A whole queue can end in one turn of the loop, before even the fastest disk has answered. */
#define MAX_WAITING_BYTES (256 * (size_t)MIB)
#define MAX_REFUSED_BYTES (8 * (size_t)MIB)

struct audit {
    struct loop *loop;
    struct task task;
    char *path;
    int fd;
    struct stat opened;
    struct buffer batch; /* a worker reads this while `writing` */
    size_t batch_written;
    struct buffer waiting;
    bool writing, failing;
    int64_t lines_lost;
};

static void note_failure(struct audit *audit, int result)
{
    if (!audit->failing)
        log_line("cannot write the audit log %s: %s; jobs carry on", audit->path,
                 strerror(-result));
    audit->failing = true;
}

/* A crash or a full disk may have left half a line, which must not swallow the next. */
static void finish_last_line(struct audit *audit)
{
    char last = '\n';

    if (audit->opened.st_size > 0 && pread(audit->fd, &last, 1, audit->opened.st_size - 1) == 1 &&
        last != '\n' && write(audit->fd, "\n", 1) < 0)
        note_failure(audit, -errno);
}

static int open_current(struct audit *audit)
{
    const int flags = O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW;
    struct stat now;

    if (audit->fd >= 0 && stat(audit->path, &now) == 0 && now.st_ino == audit->opened.st_ino &&
        now.st_dev == audit->opened.st_dev)
        return 0;
    fd_close(&audit->fd);
    audit->fd = open(audit->path, flags, 0600);
    if (audit->fd < 0 || fstat(audit->fd, &audit->opened) < 0)
        return -errno;
    finish_last_line(audit);
    /* A line that was cut short in the old file goes whole into the new one. */
    while (audit->batch_written && audit->batch.data[audit->batch_written - 1] != '\n')
        audit->batch_written--;
    return 0;
}

static void write_next(struct audit *audit)
{
    int result;

    if (audit->writing)
        return;
    if (audit->batch_written == audit->batch.length) {
        buffer_move(&audit->batch, &audit->waiting);
        audit->batch_written = 0;
    }
    if (audit->batch.length == 0)
        return;
    result = open_current(audit);
    if (result < 0) {
        note_failure(audit, result);
        return;
    }
    audit->writing = true;
    loop_write(audit->loop, &audit->task, audit->fd, audit->batch.data + audit->batch_written,
               audit->batch.length - audit->batch_written);
}

static void written(struct task *task, int result)
{
    struct audit *audit = CONTAINER_OF(task, struct audit, task);

    audit->writing = false;
    if (result <= 0) {
        note_failure(audit, result ? result : -EIO);
        return;
    }
    audit->failing = false;
    audit->batch_written += (size_t)result;
    write_next(audit);
}

static void put_time(struct buffer *out)
{
    struct timespec now;
    struct tm parts;
    char text[40];
    size_t length;

    clock_gettime(CLOCK_REALTIME, &now);
    length = strftime(text, sizeof(text), "%FT%T", gmtime_r(&now.tv_sec, &parts));
    snprintf(text + length, sizeof(text) - length, ".%03dZ", (int)(now.tv_nsec / 1000000));
    json_put_string(out, "time", text);
}

/* A message can quote the job's output, so only that of a refusal is logged, as its rule. */
static void put_line(struct buffer *out, const struct job_record *record, uint64_t output_bytes)
{
    const struct job_spec *spec = record->spec;

    json_put_object(out, NULL);
    json_put_int(out, "version", AUDIT_VERSION);
    put_time(out);
    json_put_string(out, "id", record->id);
    json_put_int(out, "uid", record->uid);
    json_put_positive(out, "pid", record->caller_pid);
    json_put_string(out, "user", spec ? spec->user.name : NULL);
    json_put_string(out, "tool", record->tool);
    json_put_string(out, "profile", record->profile);
    json_put_string(out, "command", record->command);
    json_put_string(out, "workspace", record->workspace);
    json_put_string(out, "sandbox", record->sandbox);
    record_put_confinement(out, record);
    json_put_string(out, "rule", spec ? spec->rule : buffer_message(&record->message));
    if (record->approver == NO_APPROVER)
        json_put_null(out, "approver");
    else
        json_put_int(out, "approver", record->approver);
    record_put_outcome(out, record);
    json_put_string(out, "diagnosis", record->diagnosis ? record->diagnosis->kind : NULL);
    json_put_int(out, "output_bytes", (int64_t)output_bytes);
    record_put_usage(out, record, &record->usage);
    json_end_object(out);
    buffer_append_byte(out, '\n');
}

static void take_back(struct audit *audit, size_t length)
{
    buffer_truncate(&audit->waiting, length);
    audit->waiting.failed = false;
}

void audit_record(struct audit *audit, const struct job_record *record, uint64_t output_bytes)
{
    size_t before = audit->waiting.length;
    size_t bound = audit->failing ? MAX_REFUSED_BYTES : MAX_WAITING_BYTES;

    put_line(&audit->waiting, record, output_bytes);
    /* A shortage of memory may have passed at once. If not, the loop must not wait for it. */
    if (audit->waiting.failed) {
        take_back(audit, before);
        put_line(&audit->waiting, record, output_bytes);
    }
    if (audit->waiting.failed || audit->waiting.length > bound) {
        take_back(audit, before);
        audit->lines_lost++;
    }
    write_next(audit);
}

struct audit *audit_new(struct loop *loop)
{
    struct audit *audit = malloc(sizeof(*audit));

    if (audit)
        *audit = (struct audit){.loop = loop, .task.done = written, .fd = -1};
    return audit;
}

int audit_set_path(struct audit *audit, const char *path)
{
    char *copy = strdup(path);

    if (!copy)
        return -ENOMEM;
    free(audit->path);
    audit->path = copy;
    write_next(audit);
    return 0;
}

void audit_retry(struct audit *audit)
{
    write_next(audit);
}

int64_t audit_lines_lost(const struct audit *audit)
{
    return audit->lines_lost;
}

void audit_free(struct audit *audit)
{
    if (!audit)
        return;
    fd_close(&audit->fd);
    buffer_free(&audit->batch);
    buffer_free(&audit->waiting);
    free(audit->path);
    free(audit);
}
