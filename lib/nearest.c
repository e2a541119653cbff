#include "lib/nearest.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "lib/util.h"

#define NAME_MAX_BYTES 64
#define BYTES_PER_EDIT 3 /* a name is close if at most a third of it differs */
#define PREFIX_MIN_BYTES 3

static bool alike(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, changes and swaps of neighbours that turn `a` into `b`. */
static size_t count_edits(const char *a, size_t a_length, const char *b, size_t b_length)
{
    unsigned char edits[NAME_MAX_BYTES + 1][NAME_MAX_BYTES + 1] = {{0}};

    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            size_t least = MAX(i, j);

            if (i > 0 && j > 0) {
                least = MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
                least = MIN(least, edits[i - 1][j - 1] + (size_t)!alike(a[i - 1], b[j - 1]));
            }
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                least = MIN(least, edits[i - 2][j - 2] + (size_t)1);
            edits[i][j] = (unsigned char)least;
        }
    }
    return edits[a_length][b_length];
}

void nearest_offer(struct nearest *search, const char *name)
{
    size_t wrong_length = strlen(search->wrong);
    size_t length = strlen(name);

    if (wrong_length > NAME_MAX_BYTES || length > NAME_MAX_BYTES)
        return;

    size_t distance = count_edits(search->wrong, wrong_length, name, length);
    bool shortened =
        wrong_length >= PREFIX_MIN_BYTES && strncmp(search->wrong, name, wrong_length) == 0;
    bool close = shortened || distance <= MAX(MAX(wrong_length, length) / BYTES_PER_EDIT, 1);
    if (close && (!search->best || distance < search->distance)) {
        search->best = name;
        search->distance = distance;
    }
}
