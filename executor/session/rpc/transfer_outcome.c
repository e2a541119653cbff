#include "executor/session/rpc/transfer_outcome.h"

#include <limits.h>
#include <string.h>

#include "executor/session/rpc/encode.h"
#include "lib/jsonread.h"
#include "lib/path.h"
#include "lib/text.h"

#define LINE_START "sandglass: "
#define MAX_EXPLANATION_BYTES (32 * KIB)

static const char *member(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

/* A guard renames some files only after their job has exited. The job has printed where it wrote.
 */
static bool was_set_aside(struct job *job)
{
    json_auto_t *blocked = json_read_string(job->record.blocked ?: "[]");
    CLEANUP_BUFFER struct buffer placed = {0};

    capture_read(&job->streams[STREAM_STDOUT].capture, 0, PATH_MAX, true, &placed);
    for (size_t i = 0; i < json_array_size(blocked); i++) {
        const json_t *entry = json_array_get(blocked, i);
        const char *target = member(entry, "target");

        /* Paths that were shortened or are not UTF-8 cannot be compared. */
        if (strcmp(member(entry, "kind"), "write") == 0 &&
            (target[0] != '/' || !placed.length || strstr(target, UTF8_REPLACEMENT) ||
             path_within(target, placed.data) || path_within(placed.data, target)))
            return true;
    }
    return false;
}

static int cause_of(struct job *job)
{
    const struct job_record *record = &job->record;

    if (job->abandoned)
        return ECANCELED;
    switch (record->reason) {
    case REASON_EXITED:
        if (record->exit_code != 0)
            return (int)record->exit_code;
        if (job->transfer == TRANSFERS_OUT)
            return job->cut_short ? EIO : 0;
        return was_set_aside(job) ? EROFS : 0;
    case REASON_DENIED:
        return EACCES;
    case REASON_OOM_KILLED:
        return ENOMEM;
    case REASON_FAILED_TO_START:
        return EIO;
    case REASON_CANCELLED:
    case REASON_SIGNALED:
        return ECANCELED;
    default:
        return ETIMEDOUT;
    }
}

bool transfer_succeeded(struct job *job)
{
    return cause_of(job) == 0;
}

static void add_line(struct buffer *lines, const char *text, size_t length)
{
    if (lines->length && length)
        buffer_append_byte(lines, '\n');
    text_append_printable(lines, text, length);
}

static void add_complaints(struct buffer *lines, struct job *job)
{
    CLEANUP_BUFFER struct buffer said = {0};

    capture_read(&job->streams[STREAM_STDERR].capture, 0, MAX_EXPLANATION_BYTES, true, &said);
    for (const char *line = buffer_string(&said); *line; line += *line == '\n') {
        line += strncmp(line, LINE_START, strlen(LINE_START)) == 0 ? strlen(LINE_START) : 0;
        add_line(lines, line, strcspn(line, "\n"));
        line += strcspn(line, "\n");
    }
}

/* A guard's refusals are in the job's message already. */
static void add_obstacles(struct buffer *lines, const struct job_record *record)
{
    json_auto_t *blocked = json_read_string(record->blocked ?: "[]");

    for (size_t i = 0; i < json_array_size(blocked); i++) {
        const json_t *entry = json_array_get(blocked, i);
        const char *target = member(entry, "target"), *reason = member(entry, "reason");
        CLEANUP_BUFFER struct buffer line = {0};

        if (record->message && strstr(record->message, target))
            continue;
        buffer_printf(&line, "%s: %s", target, *reason ? reason : "the sandbox blocks it");
        if (*member(entry, "remedy"))
            buffer_printf(&line, " (to allow it: %s)", member(entry, "remedy"));
        add_line(lines, line.data, line.length);
    }
}

void transfer_fail(struct request *request, struct job *job)
{
    CLEANUP_BUFFER struct buffer lines = {0};
    const char *message = job->record.message ?: "";

    add_complaints(&lines, job);
    add_obstacles(&lines, &job->record);
    add_line(&lines, message, strlen(message));
    if (!lines.length)
        buffer_append_string(&lines, job->abandoned ? "the transfer was cancelled"
                                                    : "the transfer's job did not finish it");

    struct buffer *out = request_begin_failure(request, RPC_TRANSFER_FAILED, lines.data);
    json_put_object(out, "data");
    json_put_string(out, "errno", strerrorname_np(cause_of(job)) ?: "EIO");
    json_put_object(out, "result");
    encode_result(out, job, 1 << STREAM_STDOUT);
    json_end_object(out);
    json_end_object(out);
    request_end(request);
}
