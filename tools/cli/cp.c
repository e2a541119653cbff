/* sandglass cp */
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/archive.h"
#include "lib/client/argument.h"
#include "lib/io.h"
#include "lib/jsonwrite.h"
#include "lib/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/news.h"
#include "tools/cli/params.h"
#include "tools/cli/remote.h"

#define PIECE_BYTES ((size_t)MIB)

static const struct command_option cp_options[] = {
    {"read", OPTION_SHOWN_PATHS, "PATH", "read", .help = "show one more path, read-only"},
    {"write", OPTION_SHOWN_PATHS, "PATH", "write", .help = "show one more path, writable"},
    {"tool", OPTION_TEXT, "NAME", "tool", .help = "the tool that it counts as (default: shell)"},
    {0},
};

struct location {
    const char *sandbox; /* NULL for this side */
    const char *path;
};

/* One file.read or file.write. A failure that has been reported leaves `error` empty. */
struct transfer {
    struct invocation *call;
    const char *method;
    struct buffer params; /* of the next call, as an open object */
    const char *id;
    bool over;
    struct sandglass_message *answer;
    struct buffer unsent;
    const char *unread;
    size_t unread_length;
};

/* As for scp, a colon after a slash is part of a name. */
static struct location locate(struct invocation *call, const char *operand)
{
    size_t length = strcspn(operand, ":/");

    if (length == 0 || operand[length] != ':')
        return (struct location){NULL, operand};
    return (struct location){arena_copy(&call->arena, operand, length),
                             operand[length + 1] ? operand + length + 1 : "."};
}

static bool is_stream(struct location location)
{
    return !location.sandbox && strcmp(location.path, "-") == 0;
}

/* Not sandglass_call(), which would keep the news for later and shorten a long error. */
static int exchange(struct transfer *transfer, struct error *error)
{
    struct sandglass *client = transfer->call->client;
    struct sandglass_message **answer = &transfer->answer;

    json_end_object(&transfer->params);
    int64_t request = sandglass_send(client, transfer->method, transfer->params.data);
    int result = request < 0 ? (int)request : 0;
    do {
        sandglass_message_free(*answer);
        *answer = NULL;
        if (result >= 0 && (result = sandglass_receive(client, -1, answer)) > 0)
            news_tell_approval(*answer);
    } while (result > 0 && sandglass_message_id(*answer) != request &&
             !sandglass_message_error(*answer));
    transfer->over = result <= 0 || sandglass_message_error(*answer);
    if (result <= 0)
        return error_set(error, EIO, "%s", sandglass_error(client));
    if (transfer->over) {
        log_lines(sandglass_get_string(*answer, "message") ?: "the daemon refused");
        return error_set(error, EREMOTE, "%s", "");
    }
    transfer->id =
        transfer->id ?: arena_string(&transfer->call->arena, sandglass_get_string(*answer, "id"));
    buffer_truncate(&transfer->params, 0);
    remote_begin_job(&transfer->params, transfer->id ?: "");
    return 0;
}

static ssize_t receive(void *owner, void *data, size_t capacity, struct error *error)
{
    struct transfer *transfer = owner;

    while (transfer->unread_length == 0 && !transfer->over) {
        int result = exchange(transfer, error);

        if (result < 0)
            return result;
        transfer->over = sandglass_get_int(transfer->answer, "eof", 0);
        transfer->unread = sandglass_get_bytes(transfer->answer, "", &transfer->unread_length);
        if (!transfer->unread)
            return error_set(error, EPROTO, "cannot read the daemon's answer to file.read");
    }
    size_t length = MIN(capacity, transfer->unread_length);

    memcpy(data, transfer->unread, length);
    transfer->unread += length;
    transfer->unread_length -= length;
    return (ssize_t)length;
}

static int flush(struct transfer *transfer, bool more, struct error *error)
{
    json_put_bytes(&transfer->params, buffer_string(&transfer->unsent), transfer->unsent.length);
    json_put_bool(&transfer->params, "more", more);
    buffer_truncate(&transfer->unsent, 0);

    int result = exchange(transfer, error);
    if (result < 0 || more)
        return result;
    transfer->over = true;

    const char *note = sandglass_get_string(transfer->answer, "result.error.message");
    if (note)
        log_line("%s", note);
    if (sandglass_get_int(transfer->answer, "result.changes.modified", 0) > 0)
        log_line("to get back what it replaced: sandglass undo %s", transfer->id);
    return 0;
}

static int send_bytes(void *owner, const void *data, size_t length, struct error *error)
{
    struct transfer *transfer = owner;

    buffer_append(&transfer->unsent, data, length);
    return transfer->unsent.length >= PIECE_BYTES ? flush(transfer, true, error) : 0;
}

static int from_stdin(struct transfer *transfer, struct error *error)
{
    char *piece = arena_alloc(&transfer->call->arena, 1, PIECE_BYTES);
    /* The first call goes at once, so that a refusal does not wait for the input. */
    int result = flush(transfer, true, error);

    while (result == 0) {
        struct pollfd input = {STDIN_FILENO, POLLIN, 0};
        ssize_t length = poll(&input, 1, -1) < 0 ? -1 : read(STDIN_FILENO, piece, PIECE_BYTES);

        if (length == 0)
            return flush(transfer, false, error);
        if (length < 0 && errno != EINTR && errno != EAGAIN)
            return error_system(error, errno, "cannot read stdin");
        buffer_append(&transfer->unsent, piece, (size_t)MAX(length, 0));
        /* A trickle goes as it comes, or the job would seem to have stalled. */
        if (transfer->unsent.length >= PIECE_BYTES || poll(&input, 1, 0) == 0)
            result = flush(transfer, true, error);
    }
    return result;
}

static int from_file(struct transfer *transfer, const char *path, struct error *error)
{
    struct archive_packing packing = {.path = path, .write = send_bytes, .owner = transfer};
    int result = archive_pack(&packing, error);

    return packing.finished ? flush(transfer, false, error) ?: result : result;
}

static int to_stdout(struct transfer *transfer, struct error *error)
{
    char *piece = arena_alloc(&transfer->call->arena, 1, PIECE_BYTES);
    ssize_t length;

    while ((length = receive(transfer, piece, PIECE_BYTES, error)) > 0) {
        CLEANUP_BUFFER struct buffer shown = {0};

        if (isatty(STDOUT_FILENO))
            text_append_lines(&shown, piece, (size_t)length);
        int result = shown.data ? io_write_all(STDOUT_FILENO, shown.data, shown.length)
                                : io_write_all(STDOUT_FILENO, piece, (size_t)length);
        if (result < 0)
            return error_system(error, result, "cannot write stdout");
    }
    return (int)length;
}

/* The copy's name comes from the command line, and never from the sandbox. */
static int to_file(struct transfer *transfer, const char *source, const char *path,
                   struct error *error)
{
    CLEANUP_ARENA struct arena arena = {0};
    const char *name = archive_name(&arena, source);
    struct archive_unpacking unpacking = {.path = path,
                                          .name = strcmp(name, "~") == 0 ? "." : name,
                                          .umask = umask(0),
                                          .read = receive,
                                          .owner = transfer};

    umask(unpacking.umask);
    archive_tidy_on_signals();
    ssize_t result = archive_unpack(&unpacking, &arena, error);
    /* What follows the archive is the word on whether it lacks anything. */
    if (result == 0 && (result = receive(transfer, &(char){0}, 1, error)) > 0)
        return error_set(error, EPROTO, "the sandbox sent more than the archive of %s", source);
    return (int)result;
}

/* Waits, so that the job has removed its temporary file when this command ends. */
static void cancel(struct transfer *transfer)
{
    struct invocation *call = transfer->call;
    const char *params = arena_printf(&call->arena, "{\"id\": \"%s\"", transfer->id);

    if (sandglass_call(call->client, "job.cancel", arena_printf(&call->arena, "%s}", params),
                       NULL) == 0)
        sandglass_call(call->client, "job.wait",
                       arena_printf(&call->arena, "%s, \"until\": []}", params), NULL);
}

static int copy(struct invocation *call, const struct buffer *options, struct location from,
                struct location to)
{
    struct transfer transfer = {.call = call, .method = from.sandbox ? "file.read" : "file.write"};
    struct location inside = from.sandbox ? from : to;
    struct error error;

    buffer_append(&transfer.params, options->data, options->length);
    argument_put(&transfer.params, "sandbox", inside.sandbox);
    argument_put(&transfer.params, "path", inside.path);
    json_put_bool(&transfer.params, "tree", !is_stream(from) && !is_stream(to));

    int result = is_stream(from) ? from_stdin(&transfer, &error)
                 : is_stream(to) ? to_stdout(&transfer, &error)
                 : to.sandbox    ? from_file(&transfer, from.path, &error)
                                 : to_file(&transfer, from.path, to.path, &error);
    if (result < 0 && *error.message)
        log_line("%s", error.message);
    if (transfer.id && !transfer.over)
        cancel(&transfer);
    sandglass_message_free(transfer.answer);
    buffer_free(&transfer.params);
    buffer_free(&transfer.unsent);
    return result < 0 ? EXIT_ERROR : 0;
}

static int check_usage(struct invocation *call, size_t sources, struct location to)
{
    for (size_t i = 0; i <= sources; i++) {
        struct location each = locate(call, call->operands[i]);

        if (!*each.path)
            return command_misuse(call, "a path is empty");
        if (i < sources && !each.sandbox == !to.sandbox)
            return command_misuse(call,
                                  "%s side must be NAME:PATH; write a local name that has a colon "
                                  "as ./a:b",
                                  to.sandbox ? "only one" : "one");
        if (sources > 1 && is_stream(each))
            return command_misuse(call, "- stands for one file, so it cannot go with several");
    }
    return 0;
}

static int cp(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer options = {0};
    size_t sources = call->operand_count - 1;
    struct location to = locate(call, call->operands[sources]);
    int status = 0;

    json_put_object(&options, NULL);
    json_put_bool(&options, "notify", true);
    if (check_usage(call, sources, to) != 0 ||
        params_put_options(call, cp_options, &options) != 0 ||
        remote_connect(call, REMOTE_LASTING) != 0)
        return EXIT_ERROR;
    /* Several need a folder that exists. */
    if (sources > 1)
        to.path = arena_printf(&call->arena, "%s%s.", to.path,
                               to.path[strlen(to.path) - 1] == '/' ? "" : "/");
    for (size_t i = 0; i < sources; i++)
        status = copy(call, &options, locate(call, call->operands[i]), to) ?: status;
    return status;
}

const struct command cp_command = {
    .name = "cp",
    .usage = "[OPTIONS] SOURCE... NAME:PATH\n"
             "[OPTIONS] NAME:PATH... DESTINATION",
    .summary = "copy files and folders into or out of a named sandbox",
    .details = "The copy has the rights of a job in the sandbox NAME. A PATH there is absolute,\n"
               "under ~, or from the workspace. On this side, - is stdin or stdout.\n"
               "Modes are kept. Each file is put in place only once it is whole.\n",
    .examples = "sandglass cp data.bin dev:/tmp\n"
                "sandglass cp dev:/tmp/report .\n"
                "sandglass cp dev:/tmp/build.log - | less\n",
    .options = {cp_options, socket_options},
    .min_operands = 2,
    .max_operands = OPERANDS_ANY,
    .run = cp,
};
