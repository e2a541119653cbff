#include "executor/session/spool_index.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "lib/jsonread.h"
#include "lib/jsonwrite.h"

#define FORMAT_VERSION 1
#define MAX_INDEX_BYTES (4 * MIB)

struct spool_name spool_name(const struct job *job, const char *ending)
{
    struct spool_name name;

    snprintf(name.text, sizeof(name.text), "%s.%s", job->record.id, ending);
    return name;
}

/* False if its file is simply the stream's first bytes, and will be until this is asked again. */
static bool needs_index(const struct stream *stream)
{
    struct range gap = capture_gap(&stream->capture);

    return stream->capture.in_file &&
           (gap.from < gap.to || (stream->wrap_recorded && !job_is_done(stream->job)));
}

static void put_stream(struct buffer *out, const struct job *job, int index)
{
    const struct capture *capture = &job->streams[index].capture;
    struct range gap = capture_gap(capture);

    if (!(job_is_done(job) ? capture->in_file : needs_index(&job->streams[index])))
        return;
    json_put_object(out, stream_names[index]);
    json_put_int(out, "limit", (int64_t)capture->limit);
    if (job_is_done(job))
        json_put_int(out, "bytes", (int64_t)capture->total);
    if (gap.from < gap.to) {
        json_put_int(out, "lost_from", (int64_t)gap.from);
        json_put_int(out, "lost_to", (int64_t)gap.to);
    }
    json_end_object(out);
}

static void put_order(struct buffer *out, const struct job *job)
{
    struct order_cursor cursor = {0};
    uint64_t end;

    for (int i = 0; i < STREAM_COUNT; i++)
        cursor.totals[i] = job->streams[i].capture.total;
    json_put_array(out, "order");
    for (int i; (i = order_next(&job->order, &cursor, &end)) >= 0; cursor.offsets[i] = end) {
        json_put_int(out, NULL, i);
        json_put_int(out, NULL, (int64_t)end);
    }
    json_end_array(out);
}

static int open_emptied(const struct job *job)
{
    return open(spool_name(job, "index").text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

int spool_index_void(const struct job *job)
{
    return close(open_emptied(job));
}

void spool_index_save(struct job *job)
{
    CLEANUP_BUFFER struct buffer text = {0};
    CLEANUP_CLOSE int fd = open_emptied(job);

    json_put_object(&text, NULL);
    json_put_int(&text, "version", FORMAT_VERSION);
    for (int i = 0; i < STREAM_COUNT; i++)
        put_stream(&text, job, i);
    put_order(&text, job);
    json_put_string(&text, "prompt", job->prompt);
    json_end_object(&text);
    if (fd >= 0 && io_write_all(fd, text.data, text.length) == 0)
        return;
    /* With no index a file is taken to lie in order, so one that may not must not be found. */
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct capture *capture = &job->streams[i].capture;

        if (!needs_index(&job->streams[i]))
            continue;
        if (capture->fd < 0)
            capture->fd = open(capture->name, O_RDONLY | O_CLOEXEC);
        unlink(capture->name);
        capture->name[0] = '\0';
    }
    unlink(spool_name(job, "index").text);
}

static uint64_t number_at(const json_t *object, const char *key)
{
    return (uint64_t)MIN(MAX(json_integer_value(json_object_get(object, key)), 0), INT64_MAX / 4);
}

static void load_stream(struct job *job, int index, const json_t *described)
{
    struct capture *capture = &job->streams[index].capture;
    uint64_t limit = number_at(described, "limit"), bytes = number_at(described, "bytes");
    struct range lost = {number_at(described, "lost_from"), number_at(described, "lost_to")};
    uint64_t size, head;
    struct stat file;

    snprintf(capture->name, sizeof(capture->name), "%s", spool_name(job, stream_names[index]).text);
    if (stat(capture->name, &file) < 0)
        return;
    size = (uint64_t)file.st_size;
    capture->in_file = true;
    if (bytes && size >= MIN(bytes, limit)) {
        capture->total = bytes;
        capture->limit = MIN(bytes, limit);
        capture->lost = (struct range){MIN(lost.from, bytes), MIN(lost.to, bytes)};
        return;
    }
    /* The session died first, or while it trimmed the file to a smaller head and tail. */
    head = lost.from < lost.to ? MIN(size, lost.from) : size;
    if (described && !(bytes && lost.to == bytes))
        head = MIN(head, (bytes ? size : limit) / 2);
    /* The monitor may know that more was written. */
    capture->total = MAX(capture->total, MAX(bytes, size));
    capture->limit = MIN(2 * head, capture->total);
    capture->lost = (struct range){head, capture->total};
}

void spool_index_load(struct job *job)
{
    CLEANUP_BUFFER struct buffer text = {0};
    int result = io_read_file(AT_FDCWD, spool_name(job, "index").text, MAX_INDEX_BYTES, &text);
    json_auto_t *index = json_read_string(buffer_string(&text));
    const json_t *order = json_object_get(index, "order");

    if (result != -ENOENT && number_at(index, "version") != FORMAT_VERSION)
        return;
    for (int i = 0; i < STREAM_COUNT; i++)
        load_stream(job, i, json_object_get(index, stream_names[i]));
    for (size_t i = 0; i + 1 < json_array_size(order); i += 2)
        order_add_turn(&job->order, json_integer_value(json_array_get(order, i)) != 0,
                       (uint64_t)json_integer_value(json_array_get(order, i + 1)));
    snprintf(job->prompt, sizeof(job->prompt), "%s",
             json_string_value(json_object_get(index, "prompt")) ?: "");
}
