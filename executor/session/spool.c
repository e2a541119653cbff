#include "executor/session/spool.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "executor/bounds.h"
#include "executor/session/spool_index.h"
#include "lib/alloc.h"

/* A stream up to this size is small. */
#define SMALL_BYTES (256 * (uint64_t)KIB)
/* What is left of each stream of an uncollected result, once newer output needs its room. */
#define TRIMMED_BYTES (16 * (uint64_t)KIB)
/* A result that is collected within this time is collected at once. */
#define SAVE_AFTER_MS (2 * SECOND_MS)
#define MAX_UNSAVED_BYTES (8 * MAX_FINISHED_MEMORY_BYTES)

struct spool {
    struct session *session;
    bool has_folder;
    struct job_list fresh, uncollected, collected; /* finished jobs, oldest first */
    int64_t disk_bytes;
    int64_t uncollected_memory, collected_memory;
    struct timer tidy;
};

static bool is_lasting(const struct spool *spool)
{
    return spool->has_folder && spool->session->setup.lasting;
}

static void count_memory(struct spool *spool, const struct job *job, int sign)
{
    if (!job->shelf)
        return;
    if (job->shelf == &spool->collected)
        spool->collected_memory += sign * job->memory_bytes;
    else
        spool->uncollected_memory += sign * job->memory_bytes;
}

static void recount(struct job *job)
{
    struct spool *spool = job->session->spool;

    count_memory(spool, job, -1);
    spool->disk_bytes -= job->disk_bytes;
    job->disk_bytes = 0;
    job->memory_bytes = (int64_t)order_held_bytes(&job->order);
    for (int i = 0; i < STREAM_COUNT; i++) {
        const struct capture *capture = &job->streams[i].capture;

        job->disk_bytes += capture->in_file ? (int64_t)capture->limit : 0;
        job->memory_bytes += (int64_t)capture->capacity;
    }
    spool->disk_bytes += job->disk_bytes;
    count_memory(spool, job, 1);
}

static void shelve(struct job *job, struct job_list *shelf)
{
    count_memory(job->session->spool, job, -1);
    if (job->shelf)
        TAILQ_REMOVE(job->shelf, job, on_shelf);
    job->shelf = shelf;
    if (shelf)
        TAILQ_INSERT_TAIL(shelf, job, on_shelf);
    count_memory(job->session->spool, job, 1);
}

static bool move_to_file(struct stream *stream)
{
    struct job *job = stream->job;
    struct capture *capture = &stream->capture;
    struct spool_name name = spool_name(job, stream_names[stream - job->streams]);
    bool lasting = is_lasting(job->session->spool);
    struct range gap = capture_gap(capture);
    int fd;

    /* Until the caller has written the index, a crash must not leave a ring to be read in order. */
    if (lasting && gap.from < gap.to && spool_index_void(job) < 0)
        return false;
    fd = open(name.text, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    if (!lasting)
        unlink(name.text);
    if (capture_move_to_file(capture, fd) < 0) {
        unlink(name.text);
        close(fd);
        return false;
    }
    snprintf(capture->name, sizeof(capture->name), "%s", lasting ? name.text : "");
    return true;
}

static void move_to_memory(struct stream *stream, uint64_t limit)
{
    bool was_named = stream->capture.in_file && stream->capture.name[0];

    capture_move_to_memory(&stream->capture, limit);
    if (was_named)
        unlink(stream->capture.name);
    stream->wrap_recorded = false;
    stream->disk_failed |= stream->capture.lost.to > 0;
    recount(stream->job);
}

/* A finished job's file is opened for each read, or thousands of them would use up descriptors. */
static void close_files(struct job *job)
{
    for (int i = 0; i < STREAM_COUNT; i++)
        if (job->streams[i].capture.name[0] && !job->streams[i].capture.pending)
            fd_close(&job->streams[i].capture.fd);
}

static void write_index(struct job *job)
{
    if (is_lasting(job->session->spool) && job->disk_bytes)
        spool_index_save(job);
    if (job_is_done(job))
        close_files(job);
}

static void trim(struct job *job)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct stream *stream = &job->streams[i];

        if (stream->capture.in_file && stream->capture.limit > TRIMMED_BYTES) {
            move_to_memory(stream, TRIMMED_BYTES);
            if (is_lasting(job->session->spool))
                move_to_file(stream);
        }
    }
    recount(job);
    write_index(job);
}

void spool_forget(struct job *job)
{
    struct spool *spool = job->session->spool;

    shelve(job, NULL);
    spool->disk_bytes -= job->disk_bytes;
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct capture *capture = &job->streams[i].capture;

        if (!capture->in_file || !capture->name[0])
            continue;
        if (job->references > 1 && capture->fd < 0)
            capture->fd = open(capture->name, O_RDONLY | O_CLOEXEC);
        unlink(capture->name);
    }
    /* A stream that a full disk has sent back to memory leaves its index too. */
    if (is_lasting(spool))
        unlink(spool_name(job, "index").text);
    job_remove(job);
}

void spool_forget_collected(struct spool *spool)
{
    for (struct job *job = TAILQ_FIRST(&spool->collected), *next; job; job = next) {
        next = TAILQ_NEXT(job, on_shelf);
        spool_forget(job);
    }
}

static void evict(struct job *job)
{
    job_tell_monitor(job, NOTICE_FORGET, (struct params){0});
    spool_forget(job);
}

static bool fits(const struct spool *spool, uint64_t bytes)
{
    return spool->disk_bytes + (int64_t)bytes <= spool->session->setup.spool_bytes;
}

/* Collected jobs give way first, those being read last, and then the middles of the oldest results.
 */
static bool find_room(struct spool *spool, uint64_t bytes)
{
    struct job_list *const shelves[] = {&spool->collected, &spool->collected, &spool->uncollected,
                                        &spool->fresh};

    if (!spool->has_folder || (int64_t)bytes > spool->session->setup.spool_bytes)
        return false;
    for (size_t i = 0; i < ARRAY_LENGTH(shelves); i++) {
        for (struct job *job = TAILQ_FIRST(shelves[i]), *next; job && !fits(spool, bytes);
             job = next) {
            next = TAILQ_NEXT(job, on_shelf);
            if (job->shelf == &spool->collected && job->disk_bytes && job->references == 1)
                evict(job);
            else if (i > 0 && job->disk_bytes > (int64_t)(STREAM_COUNT * TRIMMED_BYTES))
                trim(job);
        }
    }
    return fits(spool, bytes);
}

static uint64_t memory_limit(const struct job *job)
{
    return session_is_full(job->session, false)
               ? SMALL_BYTES
               : MAX(SMALL_BYTES, (uint64_t)job->record.max_output_bytes);
}

static void grow(struct stream *stream, uint64_t wanted)
{
    struct job *job = stream->job;
    struct capture *capture = &stream->capture;

    if ((capture->in_file || wanted > SMALL_BYTES) && !stream->disk_failed &&
        find_room(job->session->spool, wanted - (capture->in_file ? capture->limit : 0)))
        stream->disk_failed = !capture->in_file && !move_to_file(stream);
    else if (capture->in_file && capture->limit < memory_limit(job))
        move_to_memory(stream, capture->limit);
    else if (capture->in_file)
        return;
    if (!capture->in_file && wanted > SMALL_BYTES)
        wanted = MAX(MIN(wanted, memory_limit(job)), capture->limit);
    capture->limit = wanted;
    recount(job);
}

void spool_make_room(struct stream *stream, size_t length)
{
    struct job *job = stream->job;
    struct capture *capture = &stream->capture;
    const struct capture *other = &job->streams[stream == job->streams].capture;
    uint64_t allowed = (uint64_t)MAX(job->record.max_output_bytes,
                                     job->record.max_spool_bytes - (int64_t)other->limit);
    uint64_t wanted = MIN(capture->total + length, allowed);

    if (capture->total <= capture->limit && wanted > capture->limit)
        grow(stream, wanted);
    if (capture->in_file && capture->total >= capture->limit && !stream->wrap_recorded) {
        stream->wrap_recorded = true;
        write_index(job);
    }
}

void spool_leave_disk(struct stream *stream)
{
    stream->disk_failed = true;
    move_to_memory(stream, memory_limit(stream->job));
}

static void move_to_files(struct job *job)
{
    bool changed = !job->shelf; /* a finished job's index was written as it finished */

    for (int i = 0; i < STREAM_COUNT; i++) {
        struct stream *stream = &job->streams[i];
        struct capture *capture = &stream->capture;

        if (!capture->in_file && capture->limit && find_room(job->session->spool, capture->limit)) {
            stream->wrap_recorded = capture->total > capture->limit;
            stream->disk_failed = !move_to_file(stream);
            recount(job);
            changed = true;
        }
    }
    if (changed)
        write_index(job);
}

void spool_save(struct job *job)
{
    if (is_lasting(job->session->spool))
        move_to_files(job);
}

static void keep_uncollected(struct spool *spool, struct job *job)
{
    shelve(job, &spool->uncollected);
    if (is_lasting(spool) || spool->uncollected_memory > MAX_UNSAVED_BYTES)
        move_to_files(job);
    for (int i = 0; i < STREAM_COUNT && spool->uncollected_memory > MAX_UNSAVED_BYTES; i++)
        if (!job->streams[i].capture.in_file)
            move_to_memory(&job->streams[i], TRIMMED_BYTES);
}

/* It runs from the loop, so that no job disappears under code that is using it. */
static void tidy(struct timer *timer)
{
    struct spool *spool = CONTAINER_OF(timer, struct spool, tidy);
    struct job *job, *next;

    while ((job = TAILQ_FIRST(&spool->fresh)) &&
           (job->finished_ms + SAVE_AFTER_MS <= clock_now_ms() ||
            spool->uncollected_memory > MAX_UNSAVED_BYTES))
        keep_uncollected(spool, job);
    if (job)
        timer_set(timer, job->finished_ms + SAVE_AFTER_MS);
    for (job = TAILQ_FIRST(&spool->collected);
         job && spool->collected_memory > MAX_FINISHED_MEMORY_BYTES; job = next) {
        next = TAILQ_NEXT(job, on_shelf);
        if (next && job->memory_bytes > KIB)
            evict(job);
    }
}

void spool_finish(struct job *job)
{
    struct spool *spool = job->session->spool;

    for (int i = 0; i < STREAM_COUNT; i++) {
        struct capture *capture = &job->streams[i].capture;

        capture->limit = MIN(capture->limit, capture->total + capture->pending);
    }
    job->finished_ms = clock_now_ms();
    shelve(job, job->record.collected ? &spool->collected : &spool->fresh);
    recount(job);
    write_index(job);
    timer_set(&spool->tidy, 0);
}

void spool_collect(struct job *job)
{
    struct spool *spool = job->session->spool;

    if (!job->shelf || job->shelf == &spool->collected)
        return;
    shelve(job, &spool->collected);
    job->record.collected = true;
    job_tell_monitor(job, NOTICE_COLLECTED, (struct params){0});
    timer_set(&spool->tidy, 0);
}

void spool_load(struct job *job)
{
    struct spool *spool = job->session->spool;

    if (is_lasting(spool))
        spool_index_load(job);
    if (job_is_done(job))
        shelve(job, job->record.collected ? &spool->collected : &spool->uncollected);
    recount(job);
}

void spool_sweep(struct spool *spool)
{
    struct dirent **entries = NULL;
    int count = is_lasting(spool) ? scandir(".", &entries, NULL, NULL) : 0;

    for (int i = 0; i < count; i++) {
        char id[JOB_ID_BYTES];

        snprintf(id, sizeof(id), "%.*s", JOB_ID_LENGTH, entries[i]->d_name);
        if (!session_find_job(spool->session, id))
            unlink(entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
}

struct spool *spool_new(struct session *session, bool has_folder)
{
    struct spool *spool = xcalloc(1, sizeof(*spool));

    *spool = (struct spool){.session = session, .has_folder = has_folder};
    TAILQ_INIT(&spool->fresh);
    TAILQ_INIT(&spool->uncollected);
    TAILQ_INIT(&spool->collected);
    timer_init(&spool->tidy, session->loop, tidy);
    return spool;
}
