#include "executor/sandbox/mountinfo.h"

#include <stdlib.h>
#include <string.h>

/* The kernel writes a space, tab, newline or backslash as three octal digits. */
static char *unescape(char *field)
{
    char *out = field;

    for (const char *in = field; *in; out++) {
        if (in[0] == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 4;
        } else {
            *out = *in++;
        }
    }
    *out = '\0';
    return field;
}

bool mountinfo_next(char **cursor, struct mount_line *line)
{
    enum {
        FIELD_ID,
        FIELD_ROOT = 3,
        FIELD_POINT,
        FIELD_OPTIONS,
        FIELDS
    };

    for (char *text; (text = strsep(cursor, "\n"));) {
        char *type = strstr(text, " - ");
        char *fields[FIELDS];

        if (!type)
            continue;
        *type = '\0';
        type += strlen(" - ");
        for (size_t i = 0; i < FIELDS; i++)
            fields[i] = strsep(&text, " ");
        if (!fields[FIELD_OPTIONS])
            continue;
        line->id = strtoll(fields[FIELD_ID], NULL, 10);
        line->root = unescape(fields[FIELD_ROOT]);
        line->point = unescape(fields[FIELD_POINT]);
        line->type = strsep(&type, " ");
        line->writable = strncmp(fields[FIELD_OPTIONS], "rw", 2) == 0;
        return true;
    }
    return false;
}
