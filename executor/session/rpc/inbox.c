#include "executor/session/rpc/inbox.h"

#include <string.h>

/* How much of a line that is too long is looked at, for its id. */
#define LINE_START_BYTES 1024

static void compact(struct inbox *inbox)
{
    buffer_drop_front(&inbox->bytes, inbox->handled);
    inbox->searched -= inbox->handled;
    inbox->handled = 0;
    if (inbox->bytes.length == 0)
        buffer_free(&inbox->bytes);
}

bool inbox_take(struct inbox *inbox, size_t max_bytes, struct line *line)
{
    const char *data = buffer_string(&inbox->bytes);
    size_t length = inbox->bytes.length, start = inbox->handled;
    const char *newline = memchr(data + inbox->searched, '\n', length - inbox->searched);
    size_t end = newline ? (size_t)(newline - data) : length;

    inbox->searched = newline ? end + 1 : end;
    *line = (struct line){data + start, end - start, .whole = end - start <= max_bytes};
    if (start == length || !(newline || inbox->skipping || inbox->ended || !line->whole)) {
        compact(inbox);
        return false;
    }
    if (inbox->skipping || (line->whole && strspn(line->data, " \t\r") >= line->length))
        line->length = 0;
    else if (!line->whole)
        line->length = MIN(line->length, LINE_START_BYTES);
    inbox->handled = inbox->searched;
    inbox->skipping = !newline;
    return true;
}
