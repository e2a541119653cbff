/* What commands print. Text from a job or a file reaches a terminal only through these. */
#pragma once

#include <jansson.h>

#include "include/sandglass.h"
#include "lib/arena.h"
#include "lib/buffer.h"
#include "lib/units.h"

#define TABLE_COLUMNS_MAX 12

enum style {
    STYLE_PLAIN,
    STYLE_BOLD,
    STYLE_DIM,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
    STYLE_ACCENT,
};

/* Appends `text` with its controls made visible, in colour if stdout is a terminal that wants it.
 */
void view_append(struct buffer *out, enum style style, const char *text);

/* Like text_append_printable(), but keeps newlines and tabs. */
void view_append_lines(struct buffer *out, const char *data, size_t length);

/* True if the locale says that lines and blocks can be drawn. */
bool view_has_unicode(void);

/* These return 0, or report and give EXIT_ERROR. The last two write to stdout. */
int view_write(int fd, const void *data, size_t length);
int view_print(const struct buffer *text);
int view_print_json(const struct sandglass_message *message, const char *path); /* as one line */

/* The size of the terminal on `fd`. Returns false, and leaves both alone, if it has none. */
bool view_terminal_size(int fd, unsigned *rows, unsigned *columns);

/* A time to two figures or so, for a glance: "0.4s", "12s", "3m05s", "2h10m", "3d04h". */
struct units_text view_duration(int64_t ms);
struct units_text view_size(int64_t bytes); /* "512", "1.5K", "640M" */

/* Members of a jansson object: "" or 0 if they are missing or of another type. */
const char *view_string(const json_t *object, const char *key);
int64_t view_int(const json_t *object, const char *key);

/* Aligned columns. Set `columns`, then add cells row by row. */
struct table {
    size_t columns;
    unsigned right_aligned; /* a bit for each column */
    struct table_cell *cells;
    size_t count;
    size_t capacity;
    struct arena arena;
};

/* Sets `columns` and adds a row of titles, which end with NULL. A leading '>' aligns right. */
void table_add_titles(struct table *table, const char *const titles[]);
PRINTF_LIKE(3) void table_add(struct table *table, enum style style, const char *format, ...);

/* Appends the rows and empties the table. With `fit`, they are cut to a terminal's width. */
void table_finish(struct table *table, bool fit, struct buffer *out);
