#include "executor/liveness/novelty.h"

#include <string.h>

#define ESC '\033'
#define FNV_PRIME 16777619U
#define SCREEN_ROWS 200 /* taken to be above the cursor once it has gone home */

enum escape {
    ESCAPE_NONE,
    ESCAPE_BEGUN,
    ESCAPE_CONTROL, /* ESC [ ... */
    ESCAPE_STRING,  /* ESC ] ... */
};

static uint32_t mix(uint32_t hash, uint32_t value)
{
    return (hash ^ value) * FNV_PRIME + 1;
}

/* Returns true if the hash is new. */
static bool remember(struct seen_hashes *seen, uint32_t hash)
{
    int known = (int)MIN(seen->count, NOVELTY_MEMORY), matches = 0;

    /* A fixed count and no branch, so that the compiler compares several at once. */
    for (int i = 0; i < NOVELTY_MEMORY; i++)
        matches += (i < known) & (seen->hashes[i] == hash);
    if (matches > 0)
        return false;
    seen->hashes[seen->count++ % NOVELTY_MEMORY] = hash;
    return true;
}

/* Grades the text since the last break, which may be unfinished: a prompt, dots or a frame. */
static enum novelty_grade judge(struct novelty *novelty, struct novelty_stream *stream)
{
    if (!stream->unjudged)
        return OUTPUT_REDRAWN;
    stream->unjudged = false;

    bool new_frame =
        remember(&novelty->frames, mix(mix(stream->exact, stream->column), stream->rows_above));

    if (stream->overwriting || stream->rows_above > 0)
        return new_frame ? OUTPUT_NEW : OUTPUT_REDRAWN;
    return remember(&novelty->lines, stream->wordy) ? OUTPUT_NEW : OUTPUT_REPEATED;
}

static enum novelty_grade move_cursor(struct novelty *novelty, struct novelty_stream *stream,
                                      uint32_t column)
{
    enum novelty_grade grade = judge(novelty, stream);

    stream->exact = stream->wordy = 0;
    stream->in_number = false;
    stream->overwriting = true;
    stream->column = column;
    return grade;
}

static enum novelty_grade end_line(struct novelty *novelty, struct novelty_stream *stream)
{
    bool scrolls = stream->rows_above == 0;

    if (scrolls)
        stream->overwriting = false;
    enum novelty_grade grade = move_cursor(novelty, stream, 0);

    stream->overwriting = false;
    if (!scrolls) {
        stream->rows_above--;
        return grade;
    }
    /* The next line is blank, so nothing drawn on it can be a redraw. */
    novelty->frames.count = 0;
    return MAX(grade, OUTPUT_REPEATED);
}

static enum novelty_grade run_control(struct novelty *novelty, struct novelty_stream *stream,
                                      char command)
{
    uint32_t count = MAX(stream->parameter, 1);
    enum novelty_grade grade = OUTPUT_REDRAWN;

    if (command == 'D')
        return move_cursor(novelty, stream, stream->column - MIN(count, stream->column));
    if (strchr("AFGHfu", command))
        grade = move_cursor(novelty, stream, 0);
    if (strchr("AF", command))
        stream->rows_above = MIN(stream->rows_above + count, SCREEN_ROWS);
    else if (strchr("BE", command))
        stream->rows_above -= MIN(count, stream->rows_above);
    else if (strchr("Hfu", command))
        stream->rows_above = SCREEN_ROWS;
    return grade;
}

static enum escape escape_after(enum escape state, char byte)
{
    if (byte == ESC)
        return ESCAPE_BEGUN;
    if (byte == '\n')
        return ESCAPE_NONE;
    switch (state) {
    case ESCAPE_BEGUN:
        if (byte >= ' ' && byte <= '/')
            return ESCAPE_BEGUN;
        return byte == '[' ? ESCAPE_CONTROL : byte == ']' ? ESCAPE_STRING : ESCAPE_NONE;
    case ESCAPE_CONTROL:
        return byte >= ' ' && byte < '@' ? ESCAPE_CONTROL : ESCAPE_NONE;
    case ESCAPE_STRING:
        return byte == '\a' ? ESCAPE_NONE : ESCAPE_STRING;
    default:
        return ESCAPE_NONE;
    }
}

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static void add_text(struct novelty_stream *stream, char byte)
{
    /* Spaces pad numbers and points divide them, so neither makes a line new. */
    stream->in_number = is_digit(byte) || (stream->in_number && (byte == '.' || byte == ','));
    if (!stream->in_number && byte != ' ')
        stream->wordy = mix(stream->wordy, (uint8_t)byte);
    stream->exact = mix(stream->exact, (uint8_t)byte);
    stream->column += ((uint8_t)byte & 0xc0) != 0x80;
    stream->unjudged = true;
}

static enum novelty_grade take_byte(struct novelty *novelty, struct novelty_stream *stream,
                                    char byte)
{
    enum escape state = stream->escape;

    stream->escape = (uint8_t)escape_after(state, byte);
    if (byte == '\n')
        return end_line(novelty, stream);
    if (byte == ESC)
        stream->parameter = 0;
    else if (state == ESCAPE_CONTROL && is_digit(byte))
        stream->parameter = MIN(stream->parameter * 10 + (uint32_t)(byte - '0'), UINT16_MAX);
    else if (state == ESCAPE_CONTROL && byte >= '@')
        return run_control(novelty, stream, byte);
    else if (state == ESCAPE_BEGUN && (byte == '8' || byte == 'c'))
        return run_control(novelty, stream, 'H');
    else if (state == ESCAPE_BEGUN && byte == 'M')
        return run_control(novelty, stream, 'A');
    else if (state == ESCAPE_NONE && byte == '\r')
        return run_control(novelty, stream, 'G');
    else if (state == ESCAPE_NONE && byte == '\b')
        return move_cursor(novelty, stream, stream->column - (stream->column > 0));
    else if (state == ESCAPE_NONE)
        add_text(stream, byte);
    return OUTPUT_REDRAWN;
}

static void keep_tail(struct novelty *novelty, const char *data, size_t length)
{
    size_t added = MIN(length, NOVELTY_TAIL_BYTES);
    size_t kept = MIN(novelty->tail_length, NOVELTY_TAIL_BYTES - added);

    memmove(novelty->tail, novelty->tail + novelty->tail_length - kept, kept);
    memcpy(novelty->tail + kept, data + length - added, added);
    novelty->tail_length = kept + added;
}

enum novelty_grade novelty_feed(struct novelty *novelty, int stream_index, const char *data,
                                size_t length)
{
    struct novelty_stream *stream = &novelty->streams[stream_index != 0];
    enum novelty_grade best = OUTPUT_REDRAWN;

    keep_tail(novelty, data, length);
    if (length > NOVELTY_BUDGET_BYTES - novelty->spent) {
        *stream = (struct novelty_stream){0};
        return OUTPUT_NEW;
    }
    novelty->spent += length;
    for (size_t i = 0; i < length; i++) {
        enum novelty_grade grade = take_byte(novelty, stream, data[i]);

        best = MAX(best, grade);
    }
    enum novelty_grade unfinished = judge(novelty, stream);

    return MAX(best, unfinished);
}

void novelty_renew_budget(struct novelty *novelty)
{
    novelty->spent = 0;
}

void novelty_last_line(const struct novelty *novelty, char line[NOVELTY_TAIL_BYTES + 1])
{
    enum escape state = ESCAPE_NONE;
    bool ended = true;
    size_t length = 0;

    for (size_t i = 0; i < novelty->tail_length; i++) {
        char byte = novelty->tail[i];
        bool text = state == ESCAPE_NONE && (uint8_t)byte >= ' ';

        state = escape_after(state, byte);
        ended |= byte == '\n' || byte == '\r';
        /* A line does not start with a space, or with the end of a character that was cut. */
        if (!text || (ended && (byte == ' ' || ((uint8_t)byte & 0xc0) == 0x80)))
            continue;
        if (ended)
            length = 0;
        ended = false;
        line[length++] = byte;
    }
    while (length > 0 && line[length - 1] == ' ')
        length--;
    line[length] = '\0';
}
