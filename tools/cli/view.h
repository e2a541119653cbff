/* What commands print. Text from a job or a file reaches a terminal only through these. */
#pragma once

#include "include/sandglass.h"
#include "lib/buffer.h"
#include "lib/units.h"

enum style {
    STYLE_PLAIN,
    STYLE_BOLD,
    STYLE_DIM,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
    STYLE_ACCENT,
};

/* Appends `text` with its controls made visible, in colour if stdout wants that. */
void view_append(struct buffer *out, enum style style, const char *text);
void view_append_part(struct buffer *out, enum style style, const char *text, size_t length);

/* True if the locale says that lines and blocks can be drawn. */
bool view_has_unicode(void);

/* These return 0, or report and give EXIT_ERROR. The last two write to stdout. */
int view_write(int fd, const void *data, size_t length);
int view_print(const struct buffer *text);
int view_print_json(const struct sandglass_message *message, const char *path); /* as one line */

/* A time to two figures or so, for a glance: "0.4s", "12s", "3m05s", "2h10m", "3d04h". */
struct units_text view_duration(int64_t ms);
struct units_text view_size(int64_t bytes); /* "512", "1.5K", "640M" */
