/*
 * Whatever an index says, a job's output can be read to its end and digested, all of it comes from
 * the job's files, and saving the index again changes nothing.
 */
#include <fcntl.h>

#include "executor/session/digest.h"
#include "executor/session/spool_index.h"
#include "lib/text.h"
#include "tests/fuzz/fuzz.h"

#define ID "abc123"
#define OUTPUT "0123456789abcdefghijklmnopqrstuvwxyz\n"
#define KNOWN_BYTES 50
#define MAX_CHARS 300

static char folder[] = "/tmp/sandglass-fuzz-XXXXXX";
static int spool = -1, start = -1;

static void remove_spool(void)
{
    unlinkat(spool, ID ".stdout", 0);
    unlinkat(spool, ID ".stderr", 0);
    unlinkat(spool, ID ".index", 0);
    rmdir(folder);
}

static void put_file(const char *name, const void *data, size_t length)
{
    CLEANUP_CLOSE int fd = openat(spool, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    REQUIRE(io_write_all(fd, data, length) == 0);
}

static void make_spool(void)
{
    REQUIRE(mkdtemp(folder));
    start = open(".", O_PATH | O_CLOEXEC);
    spool = open(folder, O_PATH | O_CLOEXEC);
    atexit(remove_spool);
    put_file(ID ".stdout", OUTPUT, strlen(OUTPUT));
    put_file(ID ".stderr", OUTPUT, 1);
}

/* libFuzzer's own paths are relative, so the spool is the current folder only for each call. */
static void in_spool(void (*call)(struct job *job), struct job *job)
{
    REQUIRE(fchdir(spool) == 0);
    call(job);
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct capture *capture = &job->streams[i].capture;

        if (capture->in_file && capture->fd < 0)
            capture->fd = open(capture->name, O_RDONLY | O_CLOEXEC);
    }
    REQUIRE(fchdir(start) == 0);
}

static struct job *load(void)
{
    struct job_record record = {.id = ID, .state = STATE_DONE, .output_bytes = {KNOWN_BYTES}};
    CLEANUP_BUFFER struct buffer packed = {0};
    struct job *job;

    record_pack(&record, &packed);
    job = job_unpack(NULL, &(struct bytes){packed.data, packed.length});
    in_spool(spool_index_load, job);
    unlinkat(spool, ID ".index", 0);
    return job;
}

static void read_stream(struct capture *capture, struct kept *kept)
{
    CLEANUP_BUFFER struct buffer pages = {0};

    for (uint64_t offset = 0; offset < capture->total;) {
        size_t before = pages.length;
        uint64_t next = capture_read(capture, offset, 16, true, &pages) + pages.length - before;

        REQUIRE(next > offset && next <= capture->total && pages.length <= strlen(OUTPUT));
        offset = next;
    }
    capture_copy(capture, UINT64_MAX, kept);
    REQUIRE(kept->bytes.length == pages.length && pages.length + kept->dropped == capture->total);
    REQUIRE(strcmp(buffer_string(&kept->bytes), buffer_string(&pages)) == 0);
    REQUIRE(strspn(buffer_string(&pages), OUTPUT) == pages.length);
    REQUIRE(strncmp(buffer_string(&pages), OUTPUT, kept->seam) == 0);
    /* It counts against the caller's spool. */
    REQUIRE(capture->limit <= 2 * strlen(OUTPUT));
}

static void digest(struct job *job, struct buffer *text)
{
    struct kept streams[STREAM_COUNT];

    for (int i = 0; i < STREAM_COUNT; i++)
        read_stream(&job->streams[i].capture, &streams[i]);
    digest_append(text, streams, &job->order, MAX_CHARS);
    REQUIRE(utf8_count(buffer_string(text), text->length) <= MAX_CHARS);
    for (int i = 0; i < STREAM_COUNT; i++)
        buffer_free(&streams[i].bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP_BUFFER struct buffer first = {0};
    CLEANUP_BUFFER struct buffer second = {0};
    struct job *job;
    bool loaded;

    if (spool < 0)
        make_spool();
    put_file(ID ".index", data, size);
    job = load();
    digest(job, &first);
    loaded = job->streams[STREAM_STDOUT].capture.in_file;
    if (loaded)
        in_spool(spool_index_save, job);
    job_release(job);
    if (!loaded)
        return 0;
    job = load();
    digest(job, &second);
    job_release(job);
    REQUIRE(strcmp(buffer_string(&first), buffer_string(&second)) == 0);
    return 0;
}
