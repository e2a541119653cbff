#include "policy/suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "lib/util.h"

#define MAX_NAME_BYTES 64
#define MIN_PART_BYTES 3

static int fold(char c)
{
    return c == '-' || c == ' ' ? '_' : tolower((unsigned char)c);
}

/* Insertions, deletions, changes and swaps of neighbours. Case, and - for _, cost nothing. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t rows[3][MAX_NAME_BYTES + 1] = {0};

    for (size_t j = 0; j <= b_length; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];

        row[0] = i;
        for (size_t j = 1; j <= b_length; j++) {
            size_t changed = above[j - 1] + (fold(a[i - 1]) != fold(b[j - 1]));

            row[j] = MIN(changed, MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && fold(a[i - 1]) == fold(b[j - 2]) &&
                fold(a[i - 2]) == fold(b[j - 1]))
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

void suggestion_offer(struct suggestion *suggestion, const char *name)
{
    const char *typed = suggestion->typed;
    size_t typed_length = strlen(typed), name_length = strlen(name);

    if (typed_length > MAX_NAME_BYTES || name_length > MAX_NAME_BYTES)
        return;
    size_t distance = edit_distance(typed, typed_length, name, name_length);
    /* "memory_limit" is far from "memory" by edits, and near enough for a person. */
    bool part = MIN(typed_length, name_length) >= MIN_PART_BYTES &&
                (strcasestr(typed, name) || strcasestr(name, typed));

    if (!part && distance > (MAX(typed_length, name_length) + 1) / 3)
        return;
    if (!suggestion->best || distance < suggestion->distance) {
        suggestion->best = name;
        suggestion->distance = distance;
    }
}
