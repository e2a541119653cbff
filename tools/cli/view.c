#include "tools/cli/view.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "lib/io.h"
#include "lib/text.h"
#include "tools/cli/command.h"

static bool wants_colour(void)
{
    static enum {
        UNKNOWN,
        NO,
        YES
    } wanted;

    if (wanted == UNKNOWN) {
        const char *no_colour = getenv("NO_COLOR");
        const char *terminal = getenv("TERM");
        bool declined = (no_colour && *no_colour) || (terminal && strcmp(terminal, "dumb") == 0);

        wanted = !declined && isatty(STDOUT_FILENO) ? YES : NO;
    }
    return wanted == YES;
}

void view_append_part(struct buffer *out, enum style style, const char *text, size_t length)
{
    static const char *const codes[] = {
        [STYLE_BOLD] = "1",     [STYLE_DIM] = "2",  [STYLE_GOOD] = "32",
        [STYLE_WARNING] = "33", [STYLE_BAD] = "31", [STYLE_ACCENT] = "36",
    };
    bool coloured = style != STYLE_PLAIN && length > 0 && wants_colour();

    if (coloured)
        buffer_printf(out, "\033[%sm", codes[style]);
    text_append_printable(out, text, length);
    if (coloured)
        buffer_append_string(out, "\033[0m");
}

void view_append(struct buffer *out, enum style style, const char *text)
{
    view_append_part(out, style, text, strlen(text));
}

bool view_has_unicode(void)
{
    static const char *const variables[] = {"LC_ALL", "LC_CTYPE", "LANG"};

    for (size_t i = 0; i < ARRAY_LENGTH(variables); i++) {
        const char *locale = getenv(variables[i]);

        if (locale && *locale)
            return strcasestr(locale, "utf-8") || strcasestr(locale, "utf8");
    }
    return false;
}

int view_write(int fd, const void *data, size_t length)
{
    int code = io_write_all(fd, data, length);

    /* The reader closed the pipe, as `head` does: no message. */
    if (code == -EPIPE)
        return EXIT_ERROR;
    return code < 0 ? command_fail("cannot write the output: %s", strerror(-code)) : 0;
}

int view_print(const struct buffer *text)
{
    return view_write(STDOUT_FILENO, text->data, text->length);
}

int view_print_json(const struct sandglass_message *message, const char *path)
{
    CLEANUP_BUFFER struct buffer line = {0};
    size_t length;
    const char *json = sandglass_get_json(message, path, &length);

    if (!json)
        return command_fail("the daemon's answer has no \"%s\"", path);
    if (!isatty(STDOUT_FILENO)) {
        buffer_append(&line, json, length);
        length = 0;
    }
    /* JSON lets DEL and C1 controls stand bare in a string. Their escapes mean the same. */
    for (size_t at = 0, end; at < length; at = end + 1) {
        const char *delete = memchr(json + at, 0x7f, length - at);

        end = delete ? (size_t)(delete - json) : length;
        text_append_printable(&line, json + at, end - at);
        buffer_append_string(&line, delete ? "\\u007f" : "");
    }
    buffer_append_byte(&line, '\n');
    return view_print(&line);
}

struct units_text view_duration(int64_t ms)
{
    static const struct {
        int64_t large_ms;
        int64_t small_ms;
        char large;
        char small;
    } scales[] = {
        {24 * HOUR_MS, HOUR_MS, 'd', 'h'},
        {HOUR_MS, MINUTE_MS, 'h', 'm'},
        {MINUTE_MS, SECOND_MS, 'm', 's'},
    };
    struct units_text shown;

    for (size_t i = 0; i < ARRAY_LENGTH(scales); i++) {
        if (ms < scales[i].large_ms)
            continue;
        snprintf(shown.text, sizeof(shown.text), "%" PRId64 "%c%02d%c", ms / scales[i].large_ms,
                 scales[i].large, (int)(ms % scales[i].large_ms / scales[i].small_ms),
                 scales[i].small);
        return shown;
    }
    snprintf(shown.text, sizeof(shown.text), "%.*fs", ms < 10 * SECOND_MS,
             (double)ms / (double)SECOND_MS);
    return shown;
}

struct units_text view_size(int64_t bytes)
{
    static const char *const units[] = {"", "K", "M", "G", "T", "P", "E"};
    double amount = (double)bytes;
    struct units_text shown;
    size_t unit = 0;

    for (; amount >= 1000 && unit + 1 < ARRAY_LENGTH(units); unit++)
        amount /= (double)KIB;
    snprintf(shown.text, sizeof(shown.text), "%.*f%s", unit > 0 && amount < 10, amount,
             units[unit]);
    return shown;
}
