#include "tests/unit/policy_support.h"

typedef int parser(const char *text, int64_t *value, struct error *error);

struct reading {
    const char *text;
    int64_t value;
};

static void assert_readings(parser *parse, const struct reading *readings)
{
    for (; readings->text; readings++) {
        struct error error;
        int64_t value = -1;

        if (parse(readings->text, &value, &error) < 0 || value != readings->value)
            fail_msg("\"%s\" gave %jd", readings->text, (intmax_t)value);
    }
}

static void assert_all_refused(parser *parse, struct strings texts)
{
    for (size_t i = 0; i < texts.count; i++) {
        struct error error;
        int64_t value;

        if (parse(texts.items[i], &value, &error) != -EINVAL)
            fail_msg("\"%s\" was accepted", texts.items[i]);
        assert_holds(error.message, texts.items[i]);
    }
}

static void durations_are_read_as_people_write_them(void **state)
{
    static const struct reading readings[] = {
        {"90", 90000},
        {"1.5s", 1500},
        {"250ms", 250},
        {"5m", 300000},
        {"5 min", 300000},
        {"5\u00a0Min", 300000},
        {"1h30m", 5400000},
        {"1 hour 30 minutes", 5400000},
        {" 2d ", 172800000},
        {"0", 0},
        {".5", 500},
        {"0.10000000000000001", 100},
        {"1e3", 1000000},
        {"+7", 7000},
        {0},
    };

    (void)state;
    assert_readings(units_parse_duration, readings);
    assert_all_refused(units_parse_duration, STRINGS("", "s", "-5", "1,5s", "5x", "1h30", "5m5m",
                                                     "1.2.3", "5 5", "inf", "nan", "1:30", "2G"));
}

static void sizes_are_powers_of_two_however_spelled(void **state)
{
    static const struct reading readings[] = {
        {"4096", 4096},       {"64M", 64 * MIB}, {"2GiB", 2 * GIB},
        {"2gb", 2 * GIB},     {"2 GB", 2 * GIB}, {"1.5k", 1536},
        {"512Mi", 512 * MIB}, {"13 B", 13},      {0},
    };

    (void)state;
    assert_readings(units_parse_size, readings);
    assert_all_refused(units_parse_size, STRINGS("", "G", "-1", "1,024", "2GG", "1G1M", "5s"));
}

static void counts_are_whole_and_cpus_need_not_be(void **state)
{
    (void)state;
    assert_readings(units_parse_count, (const struct reading[]){{"4096", 4096}, {"007", 7}, {0}});
    assert_all_refused(units_parse_count, STRINGS("1.5", "1e3", "4k", "-1", ""));
    assert_readings(units_parse_cpus, (const struct reading[]){{"0.5", 500}, {"2", 2000}, {0}});
    assert_all_refused(units_parse_cpus, STRINGS("half", "-1", "500m"));
}

static void extremes_neither_wrap_nor_become_zero(void **state)
{
    static const struct reading durations[] = {
        {"9223372036854775807", INT64_MAX},
        {"18446744073709551621", INT64_MAX},
        {"1e999999999999999999999", INT64_MAX},
        {"9223372036854775807h59m", INT64_MAX},
        {"2147483648ms", 2147483648},
        {"0.0000001", 1},
        {"1e-400", 1},
        {"0e400", 0},
        {0},
    };
    static const struct reading sizes[] = {
        {"9223372036854775806", INT64_MAX - 1},
        {"8388608T", INT64_MAX},
        {"0.1", 1},
        {0},
    };

    (void)state;
    assert_readings(units_parse_duration, durations);
    assert_readings(units_parse_size, sizes);
}

static void values_are_shown_in_a_natural_unit(void **state)
{
    (void)state;
    assert_string_equal(units_duration(0).text, "0 s");
    assert_string_equal(units_duration(250).text, "250 ms");
    assert_string_equal(units_duration(1500).text, "1.5 s");
    assert_string_equal(units_duration(300 * SECOND_MS).text, "300 s");
    assert_string_equal(units_duration(24 * HOUR_MS).text, "24 h");
    assert_string_equal(units_duration(INT64_MAX).text, "9223372036854775.807 s");
    assert_string_equal(units_size(13).text, "13 B");
    assert_string_equal(units_size(64 * MIB).text, "64 MiB");
    assert_string_equal(units_size(3 * GIB / 2).text, "1.5 GiB");
    assert_string_equal(units_size(INT64_MAX).text, "8388608 TiB");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_are_read_as_people_write_them),
        cmocka_unit_test(sizes_are_powers_of_two_however_spelled),
        cmocka_unit_test(counts_are_whole_and_cpus_need_not_be),
        cmocka_unit_test(extremes_neither_wrap_nor_become_zero),
        cmocka_unit_test(values_are_shown_in_a_natural_unit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
