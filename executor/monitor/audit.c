#include "executor/monitor/audit.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "lib/alloc.h"
#include "lib/jsonwrite.h"

#define FORMAT_VERSION 1
#define BATCH_BYTES MIB
/* While the disk refuses them. */
#define MAX_WAITING_LINES 16384
/* How far back audit_has() looks: more than the batches of a few daemons. */
#define RECENT_BYTES (8 * MIB)

STAILQ_HEAD(lines, audit_line);

struct audit {
    struct loop *loop;
    struct task task;
    char *path;
    int fd;
    struct stat opened;
    struct buffer batch; /* a worker reads this while `writing` */
    size_t batch_written;
    struct lines in_batch, waiting;
    bool writing, failing;
    int64_t lines_lost;
    struct buffer recent; /* the end of the log as the daemon started */
};

static void note_failure(struct audit *audit, int result)
{
    if (!audit->failing)
        log_line("cannot write the audit log %s: %s; jobs carry on", audit->path,
                 strerror(-result));
    audit->failing = true;
}

/* A crash or a full disk may have left half a line, which must not swallow the next. */
static int finish_last_line(int fd, off_t size)
{
    struct stat now;
    char last;

    if (size == 0 || pread(fd, &last, 1, size - 1) != 1 || last == '\n')
        return 0;
    /* Another daemon may be half way through a write. This takes the lock that the write holds. */
    futimens(fd, NULL);
    return fstat(fd, &now) == 0 && now.st_size == size ? io_write_all(fd, "\n", 1) : 0;
}

static void restart_line(struct audit *audit)
{
    while (audit->batch_written && audit->batch.data[audit->batch_written - 1] != '\n')
        audit->batch_written--;
}

/* A line that was cut short goes on only if it is still the end of the log. */
static int resume(struct audit *audit, off_t size)
{
    /* With O_APPEND, the offset is where our last write ended. */
    if (lseek(audit->fd, 0, SEEK_CUR) == size)
        return 0;
    /* One that lacks only its newline is whole, and must not be there twice. */
    if (audit->batch.data[audit->batch_written] != '\n')
        restart_line(audit);
    return finish_last_line(audit->fd, size);
}

static int open_current(struct audit *audit)
{
    const int flags = O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW;
    struct stat now;

    if (audit->fd >= 0 && stat(audit->path, &now) == 0 && now.st_ino == audit->opened.st_ino &&
        now.st_dev == audit->opened.st_dev)
        return resume(audit, now.st_size);
    fd_close(&audit->fd);
    audit->fd = open(audit->path, flags, 0600);
    if (audit->fd < 0 || fstat(audit->fd, &audit->opened) < 0)
        return -errno;
    restart_line(audit);
    return finish_last_line(audit->fd, audit->opened.st_size);
}

static void put_time(struct buffer *out, int64_t epoch_ms)
{
    time_t seconds = epoch_ms / 1000;
    struct tm parts;
    char text[40];
    size_t length;

    length = strftime(text, sizeof(text), "%FT%T", gmtime_r(&seconds, &parts));
    snprintf(text + length, sizeof(text) - length, ".%03dZ", (int)(epoch_ms % 1000));
    json_put_string(out, "time", text);
}

/* A message can quote a job's command line, so only that of a refusal is logged, as its rule. */
static void put_line(struct buffer *out, const struct job_record *record)
{
    json_put_object(out, NULL);
    json_put_int(out, "version", FORMAT_VERSION);
    put_time(out, record->ended_at_ms);
    json_put_string(out, "id", record->id);
    json_put_int(out, "uid", record->uid);
    json_put_positive(out, "pid", record->caller_pid);
    json_put_string(out, "user", record->user);
    json_put_string(out, "tool", record->tool);
    json_put_string(out, "profile", record->profile);
    json_put_string(out, "command", record->command);
    json_put_string(out, "workspace", record->workspace);
    json_put_string(out, "sandbox", record->sandbox);
    record_put_confinement(out, record);
    json_put_string(out, "grants", record->grants);
    json_put_raw(out, "destinations", NULL, 0);
    buffer_append_string(out, record->destinations ?: "[]");
    json_put_int(out, "destinations_omitted", record->destinations_omitted);
    json_put_string(out, "rule", record->rule);
    if (record->approver == FIELD_UNSET)
        json_put_null(out, "approver");
    else
        json_put_int(out, "approver", record->approver);
    record_put_outcome(out, record);
    json_put_string(out, "diagnosis", record->diagnosis.kind);
    json_put_int(out, "output_bytes",
                 record->output_bytes[STREAM_STDOUT] + record->output_bytes[STREAM_STDERR]);
    record_put_usage(out, record);
    json_end_object(out);
    buffer_append_byte(out, '\n');
}

static void make_batch(struct audit *audit)
{
    struct audit_line *line;

    while (audit->batch.length < BATCH_BYTES && (line = STAILQ_FIRST(&audit->waiting))) {
        STAILQ_REMOVE_HEAD(&audit->waiting, link);
        STAILQ_INSERT_TAIL(&audit->in_batch, line, link);
        put_line(&audit->batch, line->record);
    }
}

void audit_retry(struct audit *audit)
{
    int result;

    if (audit->writing)
        return;
    make_batch(audit);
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
    struct audit_line *line;

    audit->writing = false;
    if (result <= 0) {
        note_failure(audit, result ? result : -EIO);
        return;
    }
    audit->failing = false;
    buffer_free(&audit->recent);
    audit->batch_written += (size_t)result;
    if (audit->batch_written == audit->batch.length) {
        buffer_free(&audit->batch);
        audit->batch_written = 0;
        while ((line = STAILQ_FIRST(&audit->in_batch))) {
            STAILQ_REMOVE_HEAD(&audit->in_batch, link);
            line->done(line);
        }
    }
    audit_retry(audit);
}

void audit_add(struct audit *audit, struct audit_line *line, int64_t ahead)
{
    if (ahead >= MAX_WAITING_LINES * (audit->failing ? 1 : 16)) {
        audit->lines_lost++;
        line->done(line);
    } else {
        STAILQ_INSERT_TAIL(&audit->waiting, line, link);
    }
    audit_retry(audit);
}

static void read_recent(struct audit *audit)
{
    CLEANUP_CLOSE int fd = open(audit->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW);
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    size_t length = (size_t)MIN(MAX(size, 0), RECENT_BYTES);
    ssize_t got = pread(fd, buffer_reserve(&audit->recent, length), length, size - (off_t)length);

    buffer_commit(&audit->recent, (size_t)MAX(got, 0));
}

/* Only a whole line counts. A command cannot forge the member, as its quotes are escaped. */
bool audit_has(struct audit *audit, const char *id)
{
    char member[sizeof("\"id\":\"\"") + JOB_ID_LENGTH];
    const char *at, *end;

    if (!audit->recent.data)
        read_recent(audit);
    snprintf(member, sizeof(member), "\"id\":\"%s\"", id);
    end = audit->recent.data + audit->recent.length;
    for (at = audit->recent.data; (at = memmem(at, (size_t)(end - at), member, strlen(member)));) {
        at = strchrnul(at, '\n');
        if (strncmp(at - strlen("}}"), "}}", strlen("}}")) == 0)
            return true;
    }
    return false;
}

struct audit *audit_new(struct loop *loop)
{
    struct audit *audit = xcalloc(1, sizeof(*audit));

    *audit = (struct audit){.loop = loop, .task.done = written, .fd = -1};
    STAILQ_INIT(&audit->in_batch);
    STAILQ_INIT(&audit->waiting);
    return audit;
}

void audit_set_path(struct audit *audit, const char *path)
{
    free(audit->path);
    audit->path = xstrdup(path);
    audit_retry(audit);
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
    buffer_free(&audit->recent);
    free(audit->path);
    free(audit);
}
