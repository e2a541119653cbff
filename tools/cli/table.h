/* Aligned columns of styled text, whose controls are made visible. */
#pragma once

#include "lib/arena.h"
#include "tools/cli/view.h"

#define TABLE_COLUMNS_MAX 12

/* It starts zeroed. Set `columns` or add titles, then add cells row by row. */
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
