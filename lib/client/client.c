/* A client's life, and the lines that it sends and receives. */
#include "lib/client/client.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "lib/alloc.h"
#include "lib/jsonwrite.h"

#define READ_MIN_BYTES (16 * KIB)
#define MESSAGE_MAX_BYTES GIB
#define PARAMS_MAX_DEPTH 64

const char *sandglass_version(void)
{
    return SANDGLASS_VERSION;
}

struct sandglass *sandglass_new(void)
{
    struct sandglass *client = calloc(1, sizeof(*client));

    if (!client)
        return NULL;
    client->socket = -1;
    STAILQ_INIT(&client->kept);
    return client;
}

static struct sandglass_message *take_kept(struct sandglass *client)
{
    struct sandglass_message *message = STAILQ_FIRST(&client->kept);

    if (message)
        STAILQ_REMOVE_HEAD(&client->kept, link);
    return message;
}

void sandglass_free(struct sandglass *client)
{
    if (!client)
        return;
    while (!STAILQ_EMPTY(&client->kept))
        sandglass_message_free(take_kept(client));
    io_close_fds(&client->fds);
    client_reap(client);
    fd_close(&client->socket);
    buffer_free(&client->input);
    buffer_free(&client->output);
    free(client);
}

const char *sandglass_error(const struct sandglass *client)
{
    return client ? client->error.message : "out of memory";
}

int sandglass_error_code(const struct sandglass *client)
{
    return client->error_code;
}

int sandglass_fd(const struct sandglass *client)
{
    return client->socket;
}

short sandglass_events(const struct sandglass *client)
{
    return client->output.length > 0 ? POLLIN | POLLOUT : POLLIN;
}

int client_begin(struct sandglass *client)
{
    client->error_code = 0;
    if (client->socket < 0)
        return error_set(&client->error, ENOTCONN, "the client is not connected");
    return 0;
}

static int report_breakage(struct sandglass *client)
{
    client->error = client->breakage;
    return client->broken;
}

/* Says why the connection ended, as far as the fate of our child tells. */
static int explain_hangup(struct sandglass *client, struct error *error)
{
    const char *child = client->child_is_daemon ? "the private daemon" : "the daemon's command";
    int status = client_reap(client);

    if (status < 0)
        return error_set(error, ECONNRESET, "the daemon closed the connection");
    if (WIFSIGNALED(status))
        return error_set(error, ECONNRESET, "%s was killed by signal %d", child, WTERMSIG(status));
    if (client->child_is_daemon && WEXITSTATUS(status) == EXIT_ERROR)
        return error_set(error, ECONNREFUSED, "%s could not start, and said why on stderr", child);
    return error_set(error, ECONNRESET, "%s exited with status %d", child, WEXITSTATUS(status));
}

static void write_queued(struct sandglass *client)
{
    while (client->output_sent < client->output.length) {
        ssize_t sent = io_send(client->socket, client->output.data + client->output_sent,
                               client->output.length - client->output_sent, NULL, MSG_DONTWAIT);

        if (sent == -EAGAIN)
            return;
        if (sent < 0) {
            /* Reading reports the failure, after the daemon's last words. This makes sure of it. */
            shutdown(client->socket, SHUT_RD);
            break;
        }
        client->output_sent += sent;
    }
    buffer_free(&client->output);
    client->output_sent = 0;
}

static void keep_fds(struct sandglass *client, struct passed_fds *arrived)
{
    for (size_t i = 0; i < arrived->count; i++) {
        if (client->fds.count < IO_MAX_FDS)
            client->fds.fds[client->fds.count++] = arrived->fds[i];
        else
            close(arrived->fds[i]);
    }
}

/* Reads once. Returns 1 if bytes came, 0 if none were ready, or fills `error`. */
static int read_available(struct sandglass *client, struct error *error)
{
    struct passed_fds arrived = {0};

    buffer_drop_front(&client->input, client->input_taken);
    client->input_searched -= client->input_taken;
    client->input_taken = 0;
    if (client->input.length > MESSAGE_MAX_BYTES)
        return error_set(error, EMSGSIZE, "a message from the daemon is larger than 1 GiB");

    size_t room = MAX((size_t)READ_MIN_BYTES, client->input.length / 2);
    char *end = buffer_reserve(&client->input, room);
    if (!end)
        return error_set(error, ENOMEM, "out of memory");

    ssize_t length = io_receive(client->socket, end, room, &arrived, MSG_DONTWAIT);
    if (length == -EAGAIN)
        return 0;
    if (length == 0 || length == -ECONNRESET)
        return explain_hangup(client, error);
    if (length < 0)
        return error_system(error, (int)-length, "cannot read from the daemon");
    buffer_commit(&client->input, length);
    keep_fds(client, &arrived);
    return 1;
}

/* Moves the next whole line of the input to `line`, if there is one. */
static bool take_line(struct sandglass *client, struct buffer *line)
{
    struct buffer *input = &client->input;
    size_t start = client->input_taken;
    const char *text = buffer_string(input);
    const char *newline =
        memchr(text + client->input_searched, '\n', input->length - client->input_searched);

    if (!newline) {
        client->input_searched = input->length;
        return false;
    }

    size_t end = newline - text + 1;
    if (start == 0 && end == input->length && end > READ_MIN_BYTES) {
        /* A large result is handed over, not copied. */
        *line = *input;
        *input = (struct buffer){0};
        end = 0;
    } else {
        buffer_append(line, text + start, end - start);
    }
    client->input_taken = client->input_searched = end;
    return true;
}

/* Returns 1 and a message if one can be had without waiting, 0 if not, or fills `error`. */
static int read_message(struct sandglass *client, struct sandglass_message **message,
                        struct error *error)
{
    struct buffer line = {0};

    while (!take_line(client, &line)) {
        int status = read_available(client, error);

        if (status <= 0)
            return status;
    }

    int status = message_parse(&line, &client->fds, message);
    if (status == -EPROTO)
        return error_set(error, EPROTO, "the other end sent a line that is not JSON-RPC");
    return status < 0 ? error_set(error, -status, "out of memory") : 1;
}

static int wait_for_message(struct sandglass *client, int timeout_ms,
                            struct sandglass_message **message)
{
    int64_t deadline_ms = timeout_ms > 0 ? clock_now_ms() + timeout_ms : 0;

    while (!client->broken) {
        write_queued(client);

        int status = read_message(client, message, &client->breakage);
        if (status > 0)
            return 1;
        if (status < 0) {
            client->broken = status;
            break;
        }
        if (timeout_ms > 0)
            timeout_ms = (int)MAX(deadline_ms - clock_now_ms(), 0);
        if (timeout_ms == 0)
            return 0;

        struct pollfd watched = {client->socket, sandglass_events(client), 0};
        if (poll(&watched, 1, timeout_ms) < 0)
            return error_system(&client->error, errno, "cannot wait for the daemon");
    }
    return report_breakage(client);
}

int sandglass_receive(struct sandglass *client, int timeout_ms, struct sandglass_message **message)
{
    int status = client_begin(client);

    *message = take_kept(client);
    if (*message)
        return 1;
    return status < 0 ? status : wait_for_message(client, timeout_ms, message);
}

int client_append_params(struct sandglass *client, struct buffer *out, const char *params)
{
    if (!params)
        params = "{}";

    struct json_span text = {params, strlen(params)};
    int fault = json_scan_check(text, PARAMS_MAX_DEPTH);
    if (fault == -E2BIG)
        return error_set(&client->error, EINVAL, "the parameters nest too deeply");
    if (fault < 0 || params[strspn(params, " \t\r\n")] != '{')
        return error_set(&client->error, EINVAL, "the parameters are not a JSON object in UTF-8");
    json_scan_compact(out, text);
    return 0;
}

static int append_request(struct sandglass *client, const char *method, const char *params)
{
    CLEANUP_BUFFER struct buffer request = {0};

    json_put_object(&request, NULL);
    json_put_string(&request, "jsonrpc", "2.0");
    json_put_int(&request, "id", client->last_id + 1);
    json_put_string(&request, "method", method);
    buffer_append_string(&request, ",\"params\":");

    int status = client_append_params(client, &request, params);
    if (status < 0)
        return status;
    buffer_append_string(&request, "}\n");
    if (!request.failed)
        buffer_append(&client->output, request.data, request.length);
    if (request.failed || client->output.failed)
        return error_set(&client->error, ENOMEM, "out of memory");
    return 0;
}

int64_t sandglass_send(struct sandglass *client, const char *method, const char *params)
{
    int status = client_begin(client);

    if (status < 0)
        return status;
    if (client->broken)
        return report_breakage(client);
    if (!method)
        return error_set(&client->error, EINVAL, "the method is missing");
    status = append_request(client, method, params);
    if (status < 0)
        return status;
    write_queued(client);
    return ++client->last_id;
}

static int wait_for_answer(struct sandglass *client, int64_t id, struct sandglass_message **answer)
{
    for (;;) {
        struct sandglass_message *message = NULL;
        int status = wait_for_message(client, -1, &message);

        if (!message && status != -EINTR)
            return status;
        if (!message)
            continue;
        /* An error with no id refuses a request that could not be read, or the connection. */
        if (message->id == id || (message->id == 0 && message->error_code != 0)) {
            *answer = message;
            return 0;
        }
        STAILQ_INSERT_TAIL(&client->kept, message, link);
    }
}

int sandglass_call(struct sandglass *client, const char *method, const char *params,
                   struct sandglass_message **answer)
{
    struct sandglass_message *message = NULL;
    int64_t id = sandglass_send(client, method, params);
    int status = id < 0 ? (int)id : wait_for_answer(client, id, &message);

    if (message && message->error_code != 0) {
        const char *text = sandglass_get_string(message, "message");

        client->error_code = message->error_code;
        status = error_set(&client->error, EREMOTE, "%s", text ? text : "the daemon refused");
    }
    if (answer)
        *answer = status == 0 ? message : NULL;
    if (!answer || status < 0)
        sandglass_message_free(message);
    return status;
}

static bool give_up(void)
{
    return false;
}

/* The library has its own, hidden copy of alloc.c, so this changes nothing for its host. */
__attribute__((constructor)) static void survive_failed_allocations(void)
{
    alloc_failed = give_up;
}
