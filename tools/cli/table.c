#include "tools/cli/table.h"

#include <string.h>

#include "lib/alloc.h"
#include "lib/text.h"
#include "tools/cli/terminal.h"

#define COLUMN_GAP 2
#define LAST_COLUMN_MIN_WIDTH 12
#define COLUMNS_ALWAYS_SHOWN 2
#define ELLIPSIS "..."

struct table_cell {
    const char *text; /* printable already */
    size_t width;
    enum style style;
};

/* Two columns for East Asian scripts and emoji. wcwidth() would need a locale loaded. */
static size_t character_width(uint32_t code)
{
    return (code >= 0x1100 && code <= 0x115f) || (code >= 0x2e80 && code <= 0xd7a3) ||
                   (code >= 0xf900 && code <= 0xfaff) || (code >= 0xff01 && code <= 0xff60) ||
                   code >= 0x1f300
               ? 2
               : 1;
}

/* The bytes of `text` that fit in *width columns, which becomes the columns that they take. */
static size_t measure(const char *text, size_t *width)
{
    size_t length = strlen(text);
    size_t used = 0;
    size_t at = 0;

    while (at < length) {
        uint32_t code = 0;
        size_t step = utf8_decode(text + at, length - at, &code);

        if (character_width(code) > *width - used)
            break;
        used += character_width(code);
        at += MAX(step, 1);
    }
    *width = used;
    return at;
}

void table_add(struct table *table, enum style style, const char *format, ...)
{
    CLEANUP_BUFFER struct buffer text = {0};
    CLEANUP_BUFFER struct buffer printable = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    text_append_printable(&printable, text.data, text.length);

    struct table_cell cell = {arena_string(&table->arena, buffer_string(&printable)), SIZE_MAX,
                              style};
    if (table->count == table->capacity) {
        table->capacity = MAX(2 * table->capacity, (size_t)TABLE_COLUMNS_MAX);
        table->cells = xreallocarray(table->cells, table->capacity, sizeof(cell));
    }
    measure(cell.text, &cell.width);
    table->cells[table->count++] = cell;
}

void table_add_titles(struct table *table, const char *const titles[])
{
    for (table->columns = 0; titles[table->columns]; table->columns++) {
        const char *title = titles[table->columns];
        bool right = title[0] == '>';

        table->right_aligned |= (unsigned)right << table->columns;
        table_add(table, STYLE_BOLD, "%s", title + right);
    }
}

static void append_cell(struct buffer *out, const struct table_cell *cell, size_t room)
{
    size_t width = cell->width <= room ? room : room - strlen(ELLIPSIS);

    view_append_part(out, cell->style, cell->text, measure(cell->text, &width));
    if (cell->width > room)
        view_append(out, STYLE_DIM, ELLIPSIS);
}

static void append_row(struct buffer *out, const struct table *table, const struct table_cell *row,
                       const size_t widths[])
{
    size_t spaces = 0;

    for (size_t i = 0; i < table->columns; i++) {
        size_t spare = widths[i] - MIN(row[i].width, widths[i]);
        bool right = table->right_aligned >> i & 1;

        if (widths[i] == 0)
            continue;
        /* Padding waits for the next text, so that no line ends in spaces. */
        spaces += right ? spare : 0;
        if (row[i].width > 0) {
            buffer_printf(out, "%*s", (int)spaces, "");
            append_cell(out, &row[i], widths[i]);
            spaces = 0;
        }
        spaces += (right ? 0 : spare) + COLUMN_GAP;
    }
    buffer_append_byte(out, '\n');
}

/* Cuts the last column, and leaves out those before it, from the right, while it is too narrow. */
static void fit_widths(size_t widths[], size_t last, size_t screen)
{
    size_t needed = MIN(widths[last], LAST_COLUMN_MIN_WIDTH);
    size_t before = 0;

    for (size_t i = 0; i < last; i++)
        before += widths[i] ? widths[i] + COLUMN_GAP : 0;
    for (size_t i = last; i-- > COLUMNS_ALWAYS_SHOWN && before + needed > screen;) {
        before -= widths[i] ? widths[i] + COLUMN_GAP : 0;
        widths[i] = 0;
    }
    widths[last] = MIN(widths[last], MAX(screen, before + strlen(ELLIPSIS)) - before);
}

void table_finish(struct table *table, bool fit, struct buffer *out)
{
    size_t widths[TABLE_COLUMNS_MAX] = {0};
    size_t last = table->columns - 1;
    unsigned rows;
    unsigned columns;

    for (size_t i = 0; i < table->count; i++)
        widths[i % table->columns] = MAX(widths[i % table->columns], table->cells[i].width);
    if (fit && terminal_size(STDOUT_FILENO, &rows, &columns))
        fit_widths(widths, last, columns);
    for (size_t i = 0; i + last < table->count; i += table->columns)
        append_row(out, table, &table->cells[i], widths);
    free(table->cells);
    arena_free(&table->arena);
    *table = (struct table){0};
}
