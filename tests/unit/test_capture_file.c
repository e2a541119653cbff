/* A capture that moves between memory and a file, against a buffer that holds the whole stream. */
#include "tests/unit/folder_support.h"

#include "executor/session/capture.h"

#define ROUNDS 400
#define STEPS 30
#define MAX_WRITE_BYTES 700
#define FILE_NAME "stream"
/* A loop that never ends fails the test. */
#define PATIENCE_SECONDS 60

struct model {
    struct capture capture;
    struct buffer written;
    bool harmed; /* so it may keep less than its limit */
};

/* ASCII, so that no cut moves to the edge of a character; and no NUL, which a hole reads as. */
static void fill(char *data, size_t length)
{
    for (size_t i = 0; i < length; i++)
        data[i] = (char)(1 + chance_below(127));
}

static void write_to_memory(struct model *model, size_t length)
{
    char data[MAX_WRITE_BYTES];

    fill(data, length);
    capture_append(&model->capture, data, length);
    buffer_append(&model->written, data, length);
}

static void check_copy(struct model *model, uint64_t max_bytes)
{
    const char *all = buffer_string(&model->written), *bytes;
    uint64_t most = MIN(MIN(max_bytes, model->capture.limit), model->written.length);
    struct kept kept;

    capture_copy(&model->capture, max_bytes, &kept);
    bytes = buffer_string(&kept.bytes);
    assert_int_equal(kept.bytes.length + kept.dropped, model->written.length);
    assert_true(kept.bytes.length <= most);
    if (!model->harmed && !model->capture.pending)
        assert_int_equal(kept.bytes.length, most);
    assert_memory_equal(bytes, all, kept.seam);
    assert_memory_equal(bytes + kept.seam, all + kept.seam + kept.dropped,
                        kept.bytes.length - kept.seam);
    buffer_free(&kept.bytes);
}

static void check_pages(struct model *model)
{
    size_t seen = 0;

    for (uint64_t offset = 0; offset < model->written.length;) {
        CLEANUP_BUFFER struct buffer page = {0};
        uint64_t found = capture_read(&model->capture, offset, chance_below(200), true, &page);

        assert_true(found >= offset);
        assert_in_range(found + page.length, offset + 1, model->written.length);
        assert_memory_equal(buffer_string(&page), model->written.data + found, page.length);
        offset = found + page.length;
        seen += page.length;
    }
    if (!model->harmed && !model->capture.pending)
        assert_int_equal(seen, MIN(model->capture.limit, model->written.length));
}

/* Only one of the two, as each notes what it finds missing, and so would shield the other. */
static void check(struct model *model)
{
    if (chance_below(2))
        check_pages(model);
    else
        check_copy(model, chance_below(2) ? UINT64_MAX : chance_below(400));
}

/* As the reader does it. The kernel may have written any part when a client reads. */
static void write_to_file(struct model *model, size_t length, bool may_fail)
{
    struct capture *capture = &model->capture;
    struct range place = capture_begin_write(capture, length);
    size_t room = place.to - place.from, done = chance_below(3) ? room : chance_below(room + 1);
    char data[MAX_WRITE_BYTES];

    assert_in_range(room, 1, length);
    assert_true(place.to <= capture->limit);
    fill(data, done);
    assert_int_equal(pwrite(capture->fd, data, done, (off_t)place.from), done);
    if (chance_below(2))
        check(model);
    if (may_fail && chance_below(8) == 0) {
        model->harmed = true;
        capture_move_to_memory(capture, chance_below(600));
        return;
    }
    capture_end_write(capture, done);
    buffer_append(&model->written, data, done);
}

static void move_to_file(struct capture *capture)
{
    unlink(FILE_NAME);
    assert_int_equal(
        capture_move_to_file(capture, open(FILE_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600)), 0);
    snprintf(capture->name, sizeof(capture->name), FILE_NAME);
}

static void step(struct model *model, bool may_fail)
{
    struct capture *capture = &model->capture;
    size_t pick = chance_below(10),
           length = 1 + chance_below(chance_below(4) ? 60 : MAX_WRITE_BYTES);

    if (pick < 3 && capture->total <= capture->limit)
        capture->limit += chance_below(2 * length);
    else if (pick == 3 && capture->in_file)
        capture_move_to_memory(capture, chance_below(2) ? UINT64_MAX : chance_below(600));
    else if (pick < 6 && !capture->in_file && capture->limit)
        move_to_file(capture);
    else if (capture->in_file)
        write_to_file(model, length, may_fail);
    else
        write_to_memory(model, length);
}

static void cut_file(struct model *model)
{
    off_t size = lseek(model->capture.fd, 0, SEEK_END);

    model->harmed = true;
    assert_int_equal(truncate(FILE_NAME, (off_t)chance_below((size_t)size + 1)), 0);
}

static void run(bool writes_fail, bool file_is_cut)
{
    for (int round = 0; round < ROUNDS; round++) {
        struct model model = {0};

        capture_init(&model.capture, chance_below(500));
        for (int i = 0; i < STEPS; i++) {
            step(&model, writes_fail);
            if (file_is_cut && model.capture.in_file && chance_below(8) == 0)
                cut_file(&model);
            if (chance_below(2))
                check(&model);
        }
        capture_free(&model.capture);
        buffer_free(&model.written);
    }
}

static void growth_wraps_moves_and_short_writes_keep_all_that_the_limit_allows(void **state)
{
    (void)state;
    run(false, false);
}

static void failed_write_gives_no_wrong_bytes(void **state)
{
    (void)state;
    run(true, false);
}

static void truncated_file_gives_no_wrong_bytes(void **state)
{
    (void)state;
    run(true, true);
}

static void closed_file_is_opened_by_name_and_dropped_once_removed(void **state)
{
    struct model model = {0};
    struct kept kept;

    (void)state;
    capture_init(&model.capture, 100);
    write_to_memory(&model, 250);
    move_to_file(&model.capture);
    fd_close(&model.capture.fd);
    check_pages(&model);
    assert_int_equal(unlink(FILE_NAME), 0);
    model.harmed = true;
    check_pages(&model);
    capture_copy(&model.capture, UINT64_MAX, &kept);
    assert_int_equal(kept.dropped, 250);
    buffer_free(&kept.bytes);
    buffer_free(&model.written);
}

static void move_to_a_full_disk_leaves_it_whole_in_memory(void **state)
{
    CLEANUP_CLOSE int fd = open(FILE_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct model model = {0};
    int result;

    (void)state;
    capture_init(&model.capture, 100);
    write_to_memory(&model, 250);
    limit_file_size(10);
    result = capture_move_to_file(&model.capture, fd);
    limit_file_size(RLIM_INFINITY);
    assert_int_equal(result, -EFBIG);
    check_pages(&model);
    capture_free(&model.capture);
    assert_true(fcntl(fd, F_GETFD) >= 0);
    buffer_free(&model.written);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(growth_wraps_moves_and_short_writes_keep_all_that_the_limit_allows),
        IN_FOLDER(failed_write_gives_no_wrong_bytes),
        IN_FOLDER(truncated_file_gives_no_wrong_bytes),
        IN_FOLDER(closed_file_is_opened_by_name_and_dropped_once_removed),
        IN_FOLDER(move_to_a_full_disk_leaves_it_whole_in_memory),
    };

    alarm(PATIENCE_SECONDS);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
