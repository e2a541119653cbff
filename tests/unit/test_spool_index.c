/* What a new session makes of the files that an earlier one left for a job. */
#include "tests/unit/folder_support.h"

#include <sys/stat.h>

#include "executor/session/spool_index.h"

#define ROUNDS 200
#define ID "abc123"
#define TEXT "0123456789abcdefghijklmnopqrstuvwxyz"
/* As the first release wrote them, for 20 bytes of TEXT. Every later one must read these. */
#define VERSION_1_STDOUT "0123ghij"
#define VERSION_1_STDERR "oops"
#define VERSION_1_INDEX                                                                            \
    "{\"version\":1,\"stdout\":{\"limit\":8,\"bytes\":20,\"lost_from\":4,\"lost_to\":16},"         \
    "\"stderr\":{\"limit\":4,\"bytes\":4,\"lost_from\":0,\"lost_to\":0},"                          \
    "\"order\":[0,2,1,4,0,20],\"prompt\":\"Name? \"}"
#define VERSION_1_INDEX_WHILE_RUNNING                                                              \
    "{\"version\":1,\"stdout\":{\"limit\":8},\"order\":[0,8],\"prompt\":\"\"}"

/* The monitor knows of so many bytes of stdout. */
static struct job *make_job(enum job_state state, uint64_t known_bytes)
{
    struct job_record record = {.id = ID, .state = state, .output_bytes = {(int64_t)known_bytes}};
    CLEANUP_BUFFER struct buffer packed = {0};

    record_pack(&record, &packed);
    return job_unpack(NULL, &(struct bytes){packed.data, packed.length});
}

static struct job *load(uint64_t known_bytes)
{
    struct job *job = make_job(STATE_DONE, known_bytes);

    spool_index_load(job);
    return job;
}

static struct capture *spool(struct job *job, int stream, uint64_t limit, size_t length)
{
    struct capture *capture = &job->streams[stream].capture;

    capture->limit = limit;
    capture_append(capture, TEXT, length);
    memcpy(capture->name, spool_name(job, stream_names[stream]).text, sizeof(capture->name));
    assert_int_equal(
        capture_move_to_file(capture,
                             open(capture->name, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)),
        0);
    return capture;
}

/* Both streams as HEAD[DROPPED]TAIL, then each turn as STREAM:END. Releases the job. */
static void describe(struct job *job, struct buffer *out)
{
    struct order_cursor cursor = {0};
    uint64_t end;

    for (int i = 0; i < STREAM_COUNT; i++) {
        struct kept kept;

        capture_copy(&job->streams[i].capture, UINT64_MAX, &kept);
        assert_int_equal(strlen(buffer_string(&kept.bytes)), kept.bytes.length);
        buffer_printf(out, "%.*s[%d]%s ", (int)kept.seam, buffer_string(&kept.bytes),
                      (int)kept.dropped, buffer_string(&kept.bytes) + kept.seam);
        buffer_free(&kept.bytes);
        cursor.totals[i] = job->streams[i].capture.total;
    }
    for (int i; (i = order_next(&job->order, &cursor, &end)) >= 0; cursor.offsets[i] = end)
        buffer_printf(out, "%d:%d ", i, (int)end);
    buffer_append_string(out, job->prompt);
    job_release(job);
}

static void assert_loads_as(uint64_t known_bytes, const char *start)
{
    CLEANUP_BUFFER struct buffer found = {0};

    describe(load(known_bytes), &found);
    buffer_truncate(&found, MIN(found.length, strlen(start)));
    assert_string_equal(found.data, start);
}

static void save_and_die(struct job *job)
{
    spool_index_save(job);
    job_release(job);
}

static void finished_job_comes_back_as_it_was_saved(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        CLEANUP_BUFFER struct buffer before = {0};
        CLEANUP_BUFFER struct buffer after = {0};
        struct job *job = make_job(STATE_DONE, 0);
        uint64_t ends[STREAM_COUNT] = {0};

        for (int turn = 0; turn < 8; turn++) {
            int stream = (int)chance_below(STREAM_COUNT);

            order_add_turn(&job->order, stream, ends[stream] += chance_below(5));
        }
        for (int i = 0; i < STREAM_COUNT; i++) {
            struct capture *capture = spool(job, i, 1 + chance_below(40), ends[i]);
            uint64_t from = chance_below(ends[i] + 1);

            if (chance_below(4) == 0)
                capture->lost = (struct range){from, from + chance_below(ends[i] - from + 1)};
        }
        snprintf(job->prompt, sizeof(job->prompt), "%s", round % 2 ? "\"é\"\t? " : "");
        spool_index_save(job);
        describe(job, &before);
        describe(load(0), &after);
        assert_string_equal(after.data, before.data);
    }
}

static void version_1_still_loads(void **state)
{
    (void)state;
    put_file(ID ".stdout", VERSION_1_STDOUT);
    put_file(ID ".stderr", VERSION_1_STDERR);
    put_file(ID ".index", VERSION_1_INDEX);
    assert_loads_as(20, "0123[12]ghij oops[0] 0:2 1:4 0:20 Name? ");
    put_file(ID ".index", VERSION_1_INDEX_WHILE_RUNNING);
    assert_loads_as(20, "0123[16] oops[0] ");
}

static void session_that_died_before_a_wrap_leaves_all_that_it_wrote(void **state)
{
    struct job *job = make_job(STATE_RUNNING, 0);

    (void)state;
    spool(job, STREAM_STDOUT, 8, 6);
    job_release(job);
    assert_loads_as(2, "012345[0] ");
    assert_loads_as(9, "012345[3] ");
    assert_loads_as(30, "012345[24] ");
}

static void session_that_died_after_a_wrap_leaves_the_head(void **state)
{
    struct job *job = make_job(STATE_RUNNING, 0);

    (void)state;
    spool(job, STREAM_STDOUT, 8, 19);
    job->streams[STREAM_STDOUT].wrap_recorded = true;
    save_and_die(job);
    assert_loads_as(0, "0123[4] ");
    assert_loads_as(19, "0123[15] ");
}

static void what_a_crash_left_is_the_same_after_another_save(void **state)
{
    (void)state;
    put_file(ID ".stdout", "012345");
    save_and_die(load(9));
    assert_loads_as(9, "012345[3] ");
}

static void bytes_that_a_running_job_had_lost_stay_lost(void **state)
{
    struct job *job = make_job(STATE_RUNNING, 0);

    (void)state;
    spool(job, STREAM_STDOUT, 30, 10)->lost = (struct range){2, 5};
    save_and_die(job);
    assert_loads_as(10, "01[8] ");
}

static void write_that_was_pending_at_the_end_spoils_no_tail(void **state)
{
    struct job *job = make_job(STATE_DONE, 0);
    struct capture *capture = spool(job, STREAM_STDOUT, 8, 20);
    struct range place = capture_begin_write(capture, 2);

    (void)state;
    assert_int_equal(pwrite(capture->fd, "!!", 2, (off_t)place.from), 2);
    save_and_die(job);
    assert_loads_as(20, "0123[14]ij ");
}

static void session_that_died_while_trimming_leaves_no_tail_in_the_head(void **state)
{
    struct job *job = make_job(STATE_DONE, 0);

    (void)state;
    spool(job, STREAM_STDOUT, 30, 30);
    save_and_die(job);
    put_file(ID ".stdout", "0123qrst");
    assert_loads_as(30, "0123[26] ");
}

static void index_that_is_cut_unreadable_or_later_drops_the_output(void **state)
{
    char cut[] = VERSION_1_INDEX;

    (void)state;
    put_file(ID ".stdout", VERSION_1_STDOUT);
    for (size_t length = strlen(cut); length-- > 0;) {
        cut[length] = '\0';
        put_file(ID ".index", cut);
        assert_loads_as(20, "[20] ");
    }
    put_file(ID ".index", "{\"version\":2,\"stdout\":{\"limit\":8,\"bytes\":20}}");
    assert_loads_as(20, "[20] ");
    assert_int_equal(unlink(ID ".index"), 0);
    assert_int_equal(mkdir(ID ".index", 0700), 0);
    assert_loads_as(20, "[20] ");
}

static void full_disk_costs_only_the_stream_that_needs_an_index(void **state)
{
    (void)state;
    for (rlim_t room = 0; room <= 10; room += 10) {
        CLEANUP_BUFFER struct buffer found = {0};
        struct job *job = make_job(STATE_DONE, 0);

        spool(job, STREAM_STDOUT, 8, 20);
        spool(job, STREAM_STDERR, 4, 4);
        limit_file_size(room);
        spool_index_save(job);
        limit_file_size(RLIM_INFINITY);
        describe(job, &found);
        assert_string_equal(found.data, "0123[12]ghij 0123[0] 0:20 1:4 ");
        assert_loads_as(20, "[20] 0123[0] ");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(finished_job_comes_back_as_it_was_saved),
        IN_FOLDER(version_1_still_loads),
        IN_FOLDER(session_that_died_before_a_wrap_leaves_all_that_it_wrote),
        IN_FOLDER(session_that_died_after_a_wrap_leaves_the_head),
        IN_FOLDER(what_a_crash_left_is_the_same_after_another_save),
        IN_FOLDER(bytes_that_a_running_job_had_lost_stay_lost),
        IN_FOLDER(write_that_was_pending_at_the_end_spoils_no_tail),
        IN_FOLDER(session_that_died_while_trimming_leaves_no_tail_in_the_head),
        IN_FOLDER(index_that_is_cut_unreadable_or_later_drops_the_output),
        IN_FOLDER(full_disk_costs_only_the_stream_that_needs_an_index),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
