/*
 * Any text gives settings or a line that it has; what is written reads back the same; no setting
 * that is passed on as it is has a URL's login, or is a credential helper's.
 */
#include "executor/launcher/git_keys.h"
#include "executor/launcher/secrets.h"
#include "tests/fuzz/fuzz.h"

struct reading {
    struct git_config_writer written;
    struct buffer listed;
};

static void record(void *context, const struct git_setting *setting)
{
    const char *parts[] = {setting->section, setting->subsection, setting->key, setting->value};
    struct reading *reading = context;
    bool passed_on = git_keys_classify(setting) == GIT_KEY_PLAIN;
    size_t length;

    REQUIRE(!passed_on || (*setting->section && strcmp(setting->section, "credential") != 0));
    if (!*setting->section)
        return;
    for (size_t i = 0; i < ARRAY_LENGTH(parts); i++) {
        REQUIRE(!passed_on || !parts[i] || !secrets_find_user_info(parts[i], &length));
        buffer_printf(&reading->listed, "%c%s%c", parts[i] ? '+' : '-', parts[i] ? parts[i] : "",
                      0);
    }
    git_config_write(&reading->written, setting);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reading first = {0};
    struct reading again = {0};
    int lines = 1;

    for (size_t i = 0; i < size; i++)
        lines += data[i] == '\n';
    int result = git_config_parse((const char *)data, size, record, &first);
    REQUIRE(result >= 0 && result <= lines);

    const struct buffer *text = &first.written.text;
    REQUIRE(git_config_parse(buffer_string(text), text->length, record, &again) == 0);
    REQUIRE(first.listed.length == again.listed.length);
    REQUIRE(memcmp(buffer_string(&first.listed), buffer_string(&again.listed),
                   first.listed.length) == 0);
    buffer_free(&first.written.text);
    buffer_free(&first.listed);
    buffer_free(&again.written.text);
    buffer_free(&again.listed);
    return 0;
}
