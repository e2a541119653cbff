/* The global timeout, and the file that keeps it. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "executor/monitor/settings.h"
#include "lib/io.h"
#include "tests/unit/policy_support.h"

#define VARIABLE "SANDGLASS_TOOL_TIMEOUT_SECS"
#define OLD_VARIABLE "OPENHUMAN_TOOL_TIMEOUT_SECS"
#define FILE_NAME "settings.json"
/* As the first release wrote it. Every later one must read this. */
#define VERSION_1 "{\"version\": 1, \"tool_timeout_secs\": 450}\n"

static struct loop *loop;
static char folder[] = "/tmp/sandglass-settings-XXXXXX";

struct outcome {
    struct settings_change change;
    int result;
    struct error error;
};

static int enter_folder(void **state)
{
    struct error error;

    (void)state;
    return mkdtemp(folder) && chdir(folder) == 0 ? loop_new(&loop, &error) : -1;
}

static int leave_folder(void **state)
{
    (void)state;
    loop_free(loop);
    return rmdir(folder);
}

static int clean_up(void **state)
{
    (void)state;
    unlink(FILE_NAME);
    unlink(FILE_NAME ".damaged.1");
    return unsetenv(VARIABLE) | unsetenv(OLD_VARIABLE);
}

static void write_saved(const char *text)
{
    CLEANUP_CLOSE int fd = open(FILE_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    assert_int_equal(io_write_all(fd, text, strlen(text)), 0);
}

static void assert_file(const char *name, const char *expected)
{
    char text[256];

    assert_true(io_read_small(AT_FDCWD, name, text, sizeof text) >= 0);
    assert_string_equal(text, expected);
}

static int64_t seconds_after_restart(const char *policy_text)
{
    struct policy *policy = load_policy(policy_text);
    struct settings *settings = settings_open(loop, folder);
    int64_t ms = settings_timeout(settings, policy).effective_ms;

    settings_free(settings);
    policy_free(policy);
    return ms / SECOND_MS;
}

static void on_done(struct settings_change *change, int result, const struct error *error)
{
    struct outcome *outcome = CONTAINER_OF(change, struct outcome, change);

    outcome->result = result;
    if (result < 0)
        outcome->error = *error;
}

static struct outcome save(int64_t seconds)
{
    struct outcome outcome = {.change = {.timeout_ms = seconds * SECOND_MS, .done = on_done}};
    struct settings *settings = settings_open(loop, folder);

    settings_save(settings, &outcome.change);
    while (loop_has_tasks(loop))
        assert_int_equal(loop_turn(loop), 0);
    settings_free(settings);
    return outcome;
}

static void only_a_valid_variable_overrides_the_timeout(void **state)
{
    static const struct {
        const char *variable;
        int64_t seconds;
    } vectors[] = {
        {"600", 600},  {"1", 1},     {"3600", 3600},       {"+5", 5},
        {"007", 7},    {"", 300},    {"0", 300},           {"-5", 300},
        {"3601", 300}, {"12x", 300}, {"1.5", 300},         {" 5", 300},
        {"5s", 300},   {"+", 300},   {"99999999999", 300}, {"18446744073709551621", 300},
    };

    (void)state;
    assert_int_equal(seconds_after_restart(""), 120);
    for (size_t i = 0; i < ARRAY_LENGTH(vectors); i++) {
        setenv(VARIABLE, vectors[i].variable, true);
        assert_int_equal(seconds_after_restart("tool_timeout = 300"), vectors[i].seconds);
    }
}

static void variables_come_before_the_saved_value_and_that_before_the_policy(void **state)
{
    (void)state;
    write_saved(VERSION_1);
    assert_int_equal(seconds_after_restart("tool_timeout = 300"), 450);
    setenv(OLD_VARIABLE, "20", true);
    assert_int_equal(seconds_after_restart(""), 20);
    setenv(VARIABLE, "10", true);
    assert_int_equal(seconds_after_restart(""), 10);
    setenv(VARIABLE, "", true);
    assert_int_equal(seconds_after_restart(""), 450);
}

static void a_saved_value_lasts_until_it_is_forgotten(void **state)
{
    (void)state;
    assert_int_equal(save(450).result, 0);
    assert_file(FILE_NAME, VERSION_1);
    assert_int_equal(save(0).result, 0);
    assert_int_equal(seconds_after_restart("tool_timeout = 300"), 300);
}

static void a_write_that_stops_halfway_leaves_the_old_file(void **state)
{
    struct rlimit usual, tiny;
    glob_t drafts;

    (void)state;
    write_saved(VERSION_1);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    tiny = (struct rlimit){strlen(VERSION_1) / 2, usual.rlim_max};
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &tiny), 0);
    struct outcome outcome = save(7);

    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_holds(outcome.error.message, "cannot save");
    assert_file(FILE_NAME, VERSION_1);
    assert_int_equal(glob("." FILE_NAME "*", 0, NULL, &drafts), GLOB_NOMATCH);
}

static void a_damaged_file_is_ignored_and_then_kept_aside(void **state)
{
    struct strings damaged = STRINGS("", "{\"version\": 1, \"tool_ti", "[]",
                                     "{\"version\": 1, \"tool_timeout_secs\": 0}");

    for (size_t i = 0; i < damaged.count; i++) {
        write_saved(damaged.items[i]);
        assert_int_equal(seconds_after_restart(""), 120);
        assert_int_equal(save(450).result, 0);
        assert_file(FILE_NAME, VERSION_1);
        assert_file(FILE_NAME ".damaged.1", damaged.items[i]);
        clean_up(state);
    }
}

static void a_newer_file_is_ignored_and_never_replaced(void **state)
{
    static const char newer[] = "{\"version\": 2, \"tool_timeout_secs\": 5}";

    (void)state;
    write_saved(newer);
    assert_int_equal(seconds_after_restart(""), 120);
    struct outcome outcome = save(450);

    assert_holds(outcome.error.message, "format version 2, from a newer Sandglass");
    assert_file(FILE_NAME, newer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(only_a_valid_variable_overrides_the_timeout, clean_up),
        cmocka_unit_test_teardown(variables_come_before_the_saved_value_and_that_before_the_policy,
                                  clean_up),
        cmocka_unit_test_teardown(a_saved_value_lasts_until_it_is_forgotten, clean_up),
        cmocka_unit_test_teardown(a_write_that_stops_halfway_leaves_the_old_file, clean_up),
        cmocka_unit_test_teardown(a_damaged_file_is_ignored_and_then_kept_aside, clean_up),
        cmocka_unit_test_teardown(a_newer_file_is_ignored_and_never_replaced, clean_up),
    };

    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
