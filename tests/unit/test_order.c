#include "tests/unit/unit.h"

#include "executor/session/digest.h"

struct scene {
    struct order order;
    struct kept streams[STREAM_COUNT];
};

/* "oeo" is a write to stdout, one to stderr, and another to stdout. */
static void report(struct scene *scene, const char *writes)
{
    for (; *writes; writes++)
        order_add_write(&scene->order, *writes == 'e');
}

static void arrive(struct scene *scene, int stream, const char *text, enum order_state state)
{
    buffer_append_string(&scene->streams[stream].bytes, text);
    order_add_bytes(&scene->order, stream, text, strlen(text), state);
}

static void assert_text_and_free(struct scene *scene, const char *expected)
{
    CLEANUP_BUFFER struct buffer text = {0};

    for (int i = 0; i < STREAM_COUNT; i++)
        scene->streams[i].seam = scene->streams[i].bytes.length;
    digest_append(&text, scene->streams, &scene->order, 1000);
    assert_string_equal(buffer_string(&text), expected);
    for (int i = 0; i < STREAM_COUNT; i++)
        buffer_free(&scene->streams[i].bytes);
    order_free(&scene->order);
}

static void one_read_is_divided_among_its_writes(void **state)
{
    static const char *const cases[][4] = {
        {"oeo", "1\n3\n", "2\n", "1\n2\n3\n"},
        {"eooeo", "2\n3\n5", "1\n4\n", "1\n2\n3\n4\n5"},
        {"oeo", "1\n2\n4\n", "3\n", "1\n2\n3\n4\n"},
        {"ooeeoo", "1\n3\n", "2\n", "1\n2\n3\n"},
        {"oeo", "check... ok\n", "1\n", "1\ncheck... ok\n"},
        {"ooeeoooooooo", "1\n3 a b c\n", "2\n", "1\n2\n3 a b c\n"},
        {"ooooooooeeoo", "1 a b c\n3\n", "2\n", "1 a b c\n2\n3\n"},
        {"oeo", "1\n3\n", "\r\033[K", "1\n3\n"},
        {"", "2", "1", "1\n2"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct scene scene = {0};

        report(&scene, cases[i][0]);
        arrive(&scene, STREAM_STDERR, cases[i][2], ORDER_CAUGHT_UP);
        arrive(&scene, STREAM_STDOUT, cases[i][1], ORDER_CAUGHT_UP);
        assert_text_and_free(&scene, cases[i][3]);
    }
}

static void a_write_that_is_reported_after_its_bytes_takes_no_others(void **state)
{
    struct scene scene = {0};

    (void)state;
    arrive(&scene, STREAM_STDOUT, "1\n", ORDER_CAUGHT_UP);
    report(&scene, "oeoeo");
    arrive(&scene, STREAM_STDOUT, "3\n5\n", ORDER_CAUGHT_UP);
    arrive(&scene, STREAM_STDERR, "2\n4\n", ORDER_CAUGHT_UP);
    assert_text_and_free(&scene, "1\n2\n3\n4\n5\n");
}

static void later_output_waits_for_earlier_output_that_is_being_read(void **state)
{
    struct order_cursor cursor = {.totals = {0, 2}, .awaited = {true, false}};
    struct scene scene = {0};
    uint64_t end;

    (void)state;
    report(&scene, "oe");
    arrive(&scene, STREAM_STDERR, "2\n", ORDER_CAUGHT_UP);
    assert_int_equal(order_next(&scene.order, &cursor, &end), -1);
    cursor.awaited[STREAM_STDOUT] = false;
    assert_int_equal(order_next(&scene.order, &cursor, &end), STREAM_STDERR);
    assert_text_and_free(&scene, "2\n");
}

static void flood(struct scene *scene, size_t bytes)
{
    static char lines[256 * KIB];

    memset(lines, '\n', sizeof(lines));
    for (size_t added = 0; added < bytes; added += sizeof(lines))
        order_add_bytes(&scene->order, STREAM_STDOUT, lines, sizeof(lines), ORDER_BEHIND);
}

static void what_follows_a_flood_comes_after_it(void **state)
{
    struct order_cursor cursor = {.totals = {MIB + 7, 6}};
    struct scene scene = {0};
    uint64_t end;

    (void)state;
    report(&scene, "ooooooooeo");
    order_add_bytes(&scene.order, STREAM_STDERR, "error\n", 6, ORDER_CAUGHT_UP);
    flood(&scene, MIB);
    order_add_bytes(&scene.order, STREAM_STDOUT, "y\ndone\n", 7, ORDER_CAUGHT_UP);
    assert_int_equal(order_next(&scene.order, &cursor, &end), STREAM_STDOUT);
    assert_int_equal(end, MIB + 2);
    order_free(&scene.order);
}

static void an_endless_flood_does_not_hold_back_the_other_stream(void **state)
{
    struct order_cursor cursor = {.totals = {4 * MIB, 6}, .awaited = {true, false}};
    struct scene scene = {0};

    (void)state;
    report(&scene, "oeo");
    order_add_bytes(&scene.order, STREAM_STDERR, "error\n", 6, ORDER_CAUGHT_UP);
    flood(&scene, 4 * MIB);
    assert_int_equal(order_next(&scene.order, &cursor, &cursor.offsets[0]), STREAM_STDOUT);
    assert_int_equal(order_next(&scene.order, &cursor, &cursor.offsets[1]), STREAM_STDERR);
    order_free(&scene.order);
}

static void memory_is_bounded(void **state)
{
    struct order order = {0};

    (void)state;
    for (int i = 0; i < 1000000; i++) {
        order_add_write(&order, i % 2);
        order_add_bytes(&order, i % 2, "line\n", 5, ORDER_BEHIND);
        assert_true(order_held_bytes(&order) <= MIB);
    }
    order_free(&order);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_read_is_divided_among_its_writes),
        cmocka_unit_test(a_write_that_is_reported_after_its_bytes_takes_no_others),
        cmocka_unit_test(later_output_waits_for_earlier_output_that_is_being_read),
        cmocka_unit_test(what_follows_a_flood_comes_after_it),
        cmocka_unit_test(an_endless_flood_does_not_hold_back_the_other_stream),
        cmocka_unit_test(memory_is_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
