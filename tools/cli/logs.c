/* sandglass logs */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "lib/grep.h"
#include "lib/jsonwrite.h"
#include "lib/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/news.h"
#include "tools/cli/remote.h"
#include "tools/cli/view.h"

#define CHUNK_BYTES MIB
#define PIECE_BYTES (64 * KIB)
#define PAST_THE_END (INT64_C(1) << 52)
#define EXIT_NO_MATCH 1

static const char *const streams[] = {"stdout", "stderr"};

static const struct command_option logs_options[] = {
    {"follow", OPTION_SWITCH, .help = "keep printing until the job ends", .letter = 'f'},
    {"grep", OPTION_TEXT, "PATTERN", .help = "print only the lines that match, as grep -E does"},
    {"ignore-case", OPTION_SWITCH, .help = "with --grep: match either case", .letter = 'i'},
    {"context", OPTION_COUNT, "N", .help = "with --grep: add N lines around each match",
     .letter = 'C'},
    {"line-number", OPTION_SWITCH,
     .help = "with --grep: start each line with its stream and number", .letter = 'n'},
    {"json", OPTION_SWITCH, .help = "print each chunk, or each line found, as a line of JSON"},
    {0},
};

/* --grep on one stream. */
struct search {
    struct grep grep;
    const char *stream;
    bool json, numbered, on_terminal;
    struct buffer found; /* yet to be printed */
};

static void keep_line(struct grep *grep, const struct grep_line *line)
{
    struct search *search = CONTAINER_OF(grep, struct search, grep);
    struct buffer *out = &search->found;
    char mark = line->matches ? ':' : '-';

    if (search->json) {
        buffer_printf(out, "{\"stream\":\"%s\"", search->stream);
        json_put_int(out, "line", line->number);
        json_put_int(out, "offset", line->offset);
        json_put_bool(out, "match", line->matches);
        json_put_text(out, "text", line->text.data, line->text.length);
        buffer_append_string(out, "}\n");
        return;
    }
    buffer_append_string(out, line->starts_group ? "--\n" : "");
    if (search->numbered)
        buffer_printf(out, "%s%c%" PRId64 "%c", search->stream, mark, line->number, mark);
    if (search->on_terminal)
        text_append_lines(out, buffer_string(&line->text), line->text.length);
    else
        buffer_append(out, line->text.data, line->text.length);
    buffer_append_byte(out, '\n');
}

static int print_found(struct search *search)
{
    int status =
        search->grep.exhausted ? command_fail("out of memory") : view_print(&search->found);

    buffer_truncate(&search->found, 0);
    return status;
}

static size_t stream_of(struct sandglass_message *chunk)
{
    return strcmp(sandglass_get_string(chunk, "stream") ?: "", streams[1]) == 0;
}

/* A terminal gets the cleaned text, and anything else the exact bytes. `searches` may be NULL. */
static int print_chunk(const struct invocation *call, struct search searches[],
                       struct sandglass_message *chunk)
{
    CLEANUP_BUFFER struct buffer printable = {0};
    size_t stream = stream_of(chunk), length = 0;
    int64_t dropped = sandglass_get_int(chunk, "dropped", 0);
    int fd = stream ? STDERR_FILENO : STDOUT_FILENO;
    bool cleaned = !searches && isatty(fd);

    if (!searches && command_has(call, "json"))
        return view_print_json(chunk, "");
    if (dropped > 0)
        log_line("%" PRId64 " bytes of %s were not kept", dropped, streams[stream]);

    const char *data =
        cleaned ? sandglass_get_string(chunk, "text") : sandglass_get_bytes(chunk, "", &length);
    if (!data)
        return command_fail("cannot read the job's output");
    if (searches) {
        grep_feed(&searches[stream].grep, sandglass_get_int(chunk, "offset", 0), data, length);
        return print_found(&searches[stream]);
    }
    if (!cleaned)
        return view_write(fd, data, length);
    text_append_lines(&printable, data, strlen(data));
    return view_write(fd, printable.data, printable.length);
}

static int read_chunk(struct invocation *call, const char *members,
                      struct sandglass_message **chunk)
{
    CLEANUP_BUFFER struct buffer params = {0};

    remote_begin_job(&params, call->operands[0]);
    buffer_printf(&params, ",%s,\"max_bytes\":%" PRId64, members, CHUNK_BYTES);
    return remote_call(call, "job.read", &params, chunk);
}

/* Prints what has been written so far, so that it ends even if the job keeps writing. */
static int print_output(struct invocation *call, struct search searches[])
{
    int64_t ends[ARRAY_LENGTH(streams)];
    char members[128];

    /* A read past the end gives the size. job.status would bring the whole result with it. */
    for (size_t i = 0; i < ARRAY_LENGTH(streams); i++) {
        CLEANUP_MESSAGE struct sandglass_message *chunk = NULL;

        snprintf(members, sizeof(members), "\"stream\":\"%s\",\"offset\":%" PRId64, streams[i],
                 PAST_THE_END);
        if (read_chunk(call, members, &chunk) != 0)
            return EXIT_ERROR;
        ends[i] = sandglass_get_int(chunk, "offset", 0);
    }
    for (int64_t offsets[] = {0, 0}; offsets[0] < ends[0] || offsets[1] < ends[1];) {
        CLEANUP_MESSAGE struct sandglass_message *chunk = NULL;

        snprintf(members, sizeof(members),
                 "\"stdout_offset\":%" PRId64 ",\"stderr_offset\":%" PRId64, offsets[0],
                 offsets[1]);
        if (read_chunk(call, members, &chunk) != 0)
            return EXIT_ERROR;

        int64_t *offset = &offsets[stream_of(chunk)];
        int64_t next = sandglass_get_int(chunk, "next_offset", *offset);
        if (next <= *offset)
            break;
        if (print_chunk(call, searches, chunk) != 0)
            return EXIT_ERROR;
        *offset = next;
    }
    return 0;
}

static int follow(struct invocation *call, struct search searches[])
{
    CLEANUP_BUFFER struct buffer params = {0};

    remote_begin_job(&params, call->operands[0]);
    if (remote_call(call, "job.attach", &params, NULL) != 0)
        return EXIT_ERROR;
    for (;;) {
        CLEANUP_MESSAGE struct sandglass_message *message = NULL;
        int code = sandglass_receive(call->client, -1, &message);

        if (code < 0 && code != -EINTR)
            return remote_fail(call, code);

        const char *method = message ? sandglass_message_method(message) : NULL;
        if (!method)
            continue;
        if (strcmp(method, "job.output") == 0 && print_chunk(call, searches, message) != 0)
            return EXIT_ERROR;

        const char *state = sandglass_get_string(message, "state");
        if (state && strcmp(state, "done") == 0) {
            if (!command_has(call, "json"))
                news_tell_ending(message);
            return 0;
        }
    }
}

static int print_all(struct invocation *call, struct search searches[])
{
    return command_has(call, "follow") ? follow(call, searches) : print_output(call, searches);
}

static int search_all(struct invocation *call, const char *pattern)
{
    struct search searches[ARRAY_LENGTH(streams)];
    struct error error;
    bool matched = false;
    size_t ready;

    for (ready = 0; ready < ARRAY_LENGTH(streams); ready++) {
        searches[ready] = (struct search){
            .grep = {.show = keep_line,
                     .context = command_number(call, "context", 0),
                     .piece_bytes = PIECE_BYTES},
            .stream = streams[ready],
            .json = command_has(call, "json"),
            .numbered = command_has(call, "line-number"),
            .on_terminal = isatty(STDOUT_FILENO),
        };
        if (grep_init(&searches[ready].grep, pattern, command_has(call, "ignore-case"), &error) < 0)
            break;
    }

    int status = ready < ARRAY_LENGTH(streams) ? command_fail("--grep: %s", error.message)
                                               : print_all(call, searches);
    for (struct search *search = searches; search < searches + ready; search++) {
        grep_finish(&search->grep);
        status = status ?: print_found(search);
        matched |= search->grep.shown > 0;
        grep_free(&search->grep);
        buffer_free(&search->found);
    }
    return status == 0 && !matched ? EXIT_NO_MATCH : status;
}

static int logs(struct invocation *call)
{
    if (command_has(call, "grep"))
        return search_all(call, command_value(call, "grep"));
    if (command_has(call, "ignore-case") || command_has(call, "context") ||
        command_has(call, "line-number"))
        return command_misuse(call, "-i, -C and -n need --grep");
    return print_all(call, NULL);
}

const struct command logs_command = {
    .name = "logs",
    .usage = "[OPTIONS] ID",
    .summary = "print or search a job's output",
    .details =
        "Each stream goes to the one of the same name: byte for byte, except that a\n"
        "terminal gets it without escape sequences. With --grep, the lines found in both go\n"
        "to stdout, and the exit status is 1 if there are none.\n",
    .examples = "sandglass logs 7k2m9q\n"
                "sandglass logs -f 7k2m9q\n"
                "sandglass logs 7k2m9q --grep 'error|warning' -i -n -C 2\n",
    .options = {logs_options, socket_options},
    .min_operands = 1,
    .max_operands = 1,
    .run = logs,
};
