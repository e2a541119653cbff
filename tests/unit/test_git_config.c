#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "executor/launcher/git_keys.h"
#include "lib/io.h"
#include "tests/unit/unit.h"

#define ROUNDS 600
#define PICK(choices) (choices)[chance_below(ARRAY_LENGTH(choices))]

/* What `git config --list -z` prints for the text. False if git refuses it. */
static bool list_with_git(const struct buffer *text, struct buffer *listed)
{
    static const char *const argv[] = {"git", "config", "--file", "-", "--list", "-z", NULL};
    static const char *const env[] = {"GIT_CONFIG_NOSYSTEM=1", "GIT_DIR=/nonexistent", NULL};
    CLEANUP_CLOSE int in = memfd_create("in", MFD_CLOEXEC);
    CLEANUP_CLOSE int out = memfd_create("out", MFD_CLOEXEC);
    posix_spawn_file_actions_t actions;
    char path[32];
    int status;
    pid_t pid;

    assert_int_equal(pwrite(in, buffer_string(text), text->length, 0), text->length);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    assert_int_equal(posix_spawnp(&pid, "git", &actions, NULL, (char **)argv, (char **)env), 0);
    posix_spawn_file_actions_destroy(&actions);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", out);
    assert_true(io_read_file(AT_FDCWD, path, MIB, listed) >= 0);
    return status == 0;
}

struct reading {
    struct buffer listed;
    struct git_config_writer written;
};

static void record(void *context, const struct git_setting *setting)
{
    struct reading *reading = context;

    buffer_printf(&reading->listed, "%s.", setting->section);
    if (setting->subsection)
        buffer_printf(&reading->listed, "%s.", setting->subsection);
    buffer_printf(&reading->listed, "%s%s%s%c", setting->key, setting->value ? "\n" : "",
                  setting->value ? setting->value : "", 0);
    git_config_write(&reading->written, setting);
}

static void make_up_config(struct buffer *text)
{
    static const char *const headers[] = {
        "[core]",      "[A-b]",    "[a.B.c]", "[a \"B c\"]", "[a\t \"x\\\"\\\\\\y]\"]",
        "[a.b \"C\"]", "[a \"\"]", "[a.]",
    };
    static const char *const keys[] = {"key", "\tKey-2", " k ", "k\t"};
    static const char *const pieces[] = {
        "word",     " ",    "  ",         "\" a # b \"", "\"\"",   "\\n",      "\\t",
        "\\b",      "\\\\", "\\\"",       "\\\n",        "\\\r\n", "=",        "[x]",
        "\xc3\xa9", "\xff", " ; note \\", "#",           "\v",     "\"\t\r\"",
    };
    static const char *const ends[] = {"\n", "\r\n", "\n\n", "\n# note\n", "\n ; \"\r\n"};
    static const char *const faults[] = {"\"", "\\", "[", "]", "\n", "_", "1", ".", "#", "="};

    buffer_append_string(text, chance_below(4) ? "" : "\xef\xbb\xbf");
    for (size_t line = 0, lines = 1 + chance_below(6); line < lines; line++) {
        if (line == 0 || !chance_below(3))
            buffer_printf(text, "%s%s", PICK(headers), chance_below(3) ? PICK(ends) : "");
        buffer_append_string(text, PICK(keys));
        for (size_t i = 0, count = chance_below(7); i < count; i++)
            buffer_append_string(text, i == 0 ? "=" : PICK(pieces));
        buffer_append_string(text, line + 1 < lines || chance_below(2) ? PICK(ends) : "");
    }
    /* Not in the first header: a key with no section is nothing that git uses. */
    size_t start = strcspn(text->data, "]") + 1;
    if (!chance_below(2))
        text->data[start + chance_below(text->length - start)] = *PICK(faults);
}

static bool same_bytes(const struct buffer *a, const struct buffer *b)
{
    return a->length == b->length && memcmp(buffer_string(a), buffer_string(b), a->length) == 0;
}

static void files_are_read_and_written_as_git_reads_them(void **state)
{
    int accepted = 0;

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        CLEANUP_BUFFER struct buffer text = {0};
        CLEANUP_BUFFER struct buffer expected = {0};
        CLEANUP_BUFFER struct buffer copied = {0};
        struct reading reading = {0};

        make_up_config(&text);
        bool valid = git_config_parse(text.data, text.length, record, &reading) == 0;
        if (valid != list_with_git(&text, &expected) ||
            (valid && !same_bytes(&expected, &reading.listed)))
            fail_msg("git reads this otherwise:\n%s", text.data);
        if (valid &&
            (!list_with_git(&reading.written.text, &copied) || !same_bytes(&expected, &copied)))
            fail_msg("git reads the copy of this otherwise:\n%s", text.data);
        accepted += valid;
        buffer_free(&reading.listed);
        buffer_free(&reading.written.text);
    }
    assert_in_range(accepted, ROUNDS / 2, ROUNDS * 9 / 10);
}

static void classify(void *context, const struct git_setting *setting)
{
    *(int *)context = git_keys_classify(setting);
}

static void assert_kinds(enum git_key_kind expected, const char *const *texts)
{
    for (; *texts; texts++) {
        int kind = -1;

        assert_int_equal(git_config_parse(*texts, strlen(*texts), classify, &kind), 0);
        if (kind != (int)expected)
            fail_msg("%s is of kind %d", *texts, kind);
    }
}

static void ordinary_settings_are_kept(void **state)
{
    (void)state;
    assert_kinds(GIT_KEY_PLAIN,
                 (const char *const[]){
                     "[core] autocrlf = input",
                     "[user] email = 12345678901234567890abc+me@users.noreply.example.com",
                     "[filter \"lfs\"] process = git-lfs filter-process",
                     "[filter \"a\"] clean = /nix/store/0c7x2k1mzq8w5n3v9b4d6f1h-a/a",
                     "[filter \"crypt\"] clean = crypt --private-key ~/.crypt/id",
                     "[alias] lg = log --graph --pretty='%h %an <%ae>' --author=me",
                     "[alias] up = push -u origin HEAD:main",
                     "[alias] pr = !curl -H \\\"Authorization: $TOKEN\\\" https://example.com/a@b",
                     "[alias] token = !GH_TOKEN=$(cat file) gh pr list",
                     "[url \"https://example.com/\"] insteadOf = ex:",
                     "[url \"https://example.com/\"] insteadOf = git@example.com:",
                     "[url \"ssh://git@example.com/\"] pushInsteadOf = https://example.com/",
                     "[http \"https://example.com\"] proxy = http://proxy:3128", NULL});
}

static void credentials_and_what_needs_them_are_dropped(void **state)
{
    (void)state;
    assert_kinds(GIT_KEY_DROPPED,
                 (const char *const[]){
                     "[credential \"https://example.com\"] helper = store",
                     "[http] extraHeader = x", "[http] proxy = me:pw@proxy:3128",
                     "[http \"https://me:pw@example.com\"] sslVerify = false",
                     "[url \"https://abc@example.com/\"] insteadOf = https://example.com/",
                     "[url \"ssh://me:pw@example.com/\"] pushInsteadOf = ex:",
                     "[url \"git@example.com:\"] insteadOf = https://example.com/",
                     "[remote \"origin\"] url = https://example.com/r?private_token=abc",
                     "[lfs] url = https://me:p@ss@example.com/", "[sendemail] smtpPass = x",
                     "[github] user = x", "[user] password = x", "[core] account = x",
                     "[diff] apiToken = x", "[commit] gpgSign", "[sequence] editor = vim", NULL});
}

static void commands_that_hold_a_credential_are_withheld(void **state)
{
    (void)state;
    assert_kinds(GIT_KEY_SECRET_COMMAND,
                 (const char *const[]){
                     "[alias] a = push https://me:pw@example.com/r",
                     "[alias] a = !GITHUB_TOKEN=abc gh pr list",
                     "[alias] a = !curl -H 'Authorization: token abc' example.com",
                     "[alias] a = !curl -su me:pw example.com",
                     "[alias] a = !curl --user 'me:pw' example.com",
                     "[alias] a = !curl -d '{\\\"password\\\": \\\"pw\\\"}' example.com",
                     "[alias] a = !tool --api-key abc", "[alias] a = !sshpass -p pw git push",
                     "[alias] a = !tool ghp_abcdefghijklmnop",
                     "[alias] a = !curl https://example.com/hook/T0/a1B2c3D4e5F6g7H8i9J0k1L2",
                     "[filter \"crypt\"] clean = openssl enc -pass pass:pw", NULL});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_are_read_and_written_as_git_reads_them),
        cmocka_unit_test(ordinary_settings_are_kept),
        cmocka_unit_test(credentials_and_what_needs_them_are_dropped),
        cmocka_unit_test(commands_that_hold_a_credential_are_withheld),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
