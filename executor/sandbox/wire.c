#include "executor/sandbox/wire.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define SHORTAGE_WAIT_US 10000

struct header {
    uint32_t type;
    int32_t value;
    uint64_t stub;
    uint64_t length;
};

_Static_assert(sizeof(struct header) + WIRE_INLINE_BYTES < sizeof(struct inbox), "room for a NUL");
_Static_assert(sizeof(struct exit_report) <= WIRE_INLINE_BYTES, "an init cannot send long bodies");

int wire_send(int socket, const struct message *message, int flags)
{
    struct header header = {message->type, message->value, message->stub, message->length};
    struct passed_fds fds = message->fds;
    CLEANUP_CLOSE int spill = -1;
    struct inbox packet;
    size_t length = sizeof(header);

    memcpy(packet.bytes, &header, sizeof(header));
    if (message->length > WIRE_INLINE_BYTES) {
        spill = memfd_create("sandglass-message", MFD_CLOEXEC);
        if (spill < 0)
            return -errno;
        int result = io_write_all(spill, message->body, message->length);
        if (result < 0)
            return result;
        fds.fds[fds.count++] = spill;
    } else if (message->length > 0) {
        memcpy(packet.bytes + length, message->body, message->length);
        length += message->length;
    }
    ssize_t sent = io_send(socket, packet.bytes, length, &fds, flags);
    return sent < 0 ? (int)sent : 0;
}

static int read_spilled_body(struct arena *arena, struct message *message)
{
    if (!arena || message->fds.count == 0)
        return -EBADMSG;
    CLEANUP_CLOSE int spill = message->fds.fds[--message->fds.count];
    char *body = arena_alloc(arena, message->length + 1, 1);
    if (!body)
        return -ENOMEM;
    message->body = body;
    return pread(spill, body, message->length, 0) == (ssize_t)message->length ? 1 : -EBADMSG;
}

/* A receiver takes a failure for the end of the daemon, so one that passes is waited out. */
static ssize_t receive_packet(int socket, struct inbox *inbox, struct passed_fds *fds, int flags)
{
    for (;;) {
        ssize_t length = io_receive(socket, inbox->bytes, sizeof(inbox->bytes) - 1, fds, flags);

        /* A peer that left without reading everything causes one reset, before its last words. */
        if (length == -ECONNRESET)
            continue;
        if (length != -ENOMEM && length != -ENOBUFS)
            return length;
        if (flags & MSG_DONTWAIT)
            return -EAGAIN;
        usleep(SHORTAGE_WAIT_US);
    }
}

int wire_receive(int socket, struct inbox *inbox, struct arena *arena, struct message *message,
                 int flags)
{
    struct header header;

    *message = (struct message){0};
    ssize_t length = receive_packet(socket, inbox, &message->fds, flags);
    /* The message is whole but for its descriptors, and only its own job should suffer for that. */
    if (length == -EMFILE) {
        memcpy(&header, inbox->bytes, sizeof(header));
        length =
            (ssize_t)(sizeof(header) + (header.length > WIRE_INLINE_BYTES ? 0 : header.length));
    }
    if (length <= 0)
        return (int)length;

    int result = -EBADMSG;
    if ((size_t)length >= sizeof(header)) {
        inbox->bytes[length] = '\0';
        memcpy(&header, inbox->bytes, sizeof(header));
        message->type = header.type;
        message->value = header.value;
        message->stub = header.stub;
        message->length = header.length;
        message->body = inbox->bytes + sizeof(header);
        if (header.length > WIRE_INLINE_BYTES)
            result = read_spilled_body(arena, message);
        else if (header.length == length - sizeof(header))
            result = 1;
    }
    if (result < 0)
        io_close_fds(&message->fds);
    return result;
}

static void put_number(struct buffer *out, int64_t number)
{
    buffer_append(out, &number, sizeof(number));
}

static void put_string(struct buffer *out, const char *string)
{
    buffer_append(out, string, strlen(string) + 1);
}

static void put_strings(struct buffer *out, const struct strings *list)
{
    put_number(out, (int64_t)list->count);
    for (size_t i = 0; i < list->count; i++)
        put_string(out, list->items[i]);
}

/* Running past the end sets `failed`, and gives zeros and empty strings from then on. */
struct reader {
    struct arena *arena;
    const char *at;
    size_t left;
    bool failed;
};

static struct reader reader_for(const struct message *message, struct arena *arena)
{
    const char *copy = arena_copy(arena, message->body, message->length);

    return (struct reader){arena, copy, copy ? message->length : 0, !copy};
}

static const char *take(struct reader *reader, size_t length)
{
    const char *start = reader->at;

    if (reader->failed || length > reader->left) {
        reader->failed = true;
        return NULL;
    }
    reader->at += length;
    reader->left -= length;
    return start;
}

static int64_t get_number(struct reader *reader)
{
    int64_t number = 0;
    const char *bytes = take(reader, sizeof(number));

    if (bytes)
        memcpy(&number, bytes, sizeof(number));
    return number;
}

static const char *get_string(struct reader *reader)
{
    const char *string = reader->failed ? NULL : take(reader, strlen(reader->at) + 1);

    return string ? string : "";
}

/* Every item takes at least a byte, which bounds what a count can make us allocate. */
static size_t get_count(struct reader *reader)
{
    uint64_t count = get_number(reader);

    reader->failed |= count > reader->left;
    return reader->failed ? 0 : count;
}

static struct strings get_strings(struct reader *reader)
{
    size_t count = get_count(reader);
    const char **items = arena_alloc(reader->arena, count + 1, sizeof(*items));

    if (!items)
        return (struct strings){0};
    for (size_t i = 0; i < count; i++)
        items[i] = get_string(reader);
    return (struct strings){items, count, count + 1};
}

static int reader_result(const struct reader *reader)
{
    if (reader->arena->failed)
        return -ENOMEM;
    return reader->failed || reader->left > 0 ? -EBADMSG : 0;
}

void plan_encode(struct buffer *out, const struct plan *plan)
{
    const struct confinement *confinement = &plan->confinement;

    put_number(out, plan->use);
    put_number(out, plan->user.uid);
    put_number(out, plan->user.gid);
    put_number(out, (int64_t)plan->user.group_count);
    for (size_t i = 0; i < plan->user.group_count; i++)
        put_number(out, plan->user.groups[i]);
    put_string(out, plan->user.name);
    put_string(out, plan->user.home);
    put_strings(out, &plan->user.variables);
    put_number(out, confinement->mode);
    put_number(out, confinement->network);
    put_number(out, confinement->tmp_bytes);
    put_string(out, confinement->workspace);
    put_strings(out, &confinement->workspace_roots);
    put_strings(out, &confinement->read_only_paths);
    put_strings(out, &confinement->system_paths);
    put_strings(out, &confinement->writable_paths);
    put_strings(out, &confinement->hidden_paths);
    put_strings(out, &confinement->devices);
}

int plan_decode(const struct message *message, struct arena *arena, struct plan *plan)
{
    struct confinement *confinement = &plan->confinement;
    struct reader reader = reader_for(message, arena);

    plan->use = (enum sandbox_use)get_number(&reader);
    plan->user.uid = (uid_t)get_number(&reader);
    plan->user.gid = (gid_t)get_number(&reader);
    plan->user.group_count = get_count(&reader);
    gid_t *groups = arena_alloc(arena, plan->user.group_count + 1, sizeof(*groups));
    for (size_t i = 0; groups && i < plan->user.group_count; i++)
        groups[i] = (gid_t)get_number(&reader);
    plan->user.groups = groups;
    plan->user.name = get_string(&reader);
    plan->user.home = get_string(&reader);
    plan->user.variables = get_strings(&reader);
    confinement->mode = (enum sandbox_mode)get_number(&reader);
    confinement->network = (enum network)get_number(&reader);
    confinement->tmp_bytes = get_number(&reader);
    confinement->workspace = get_string(&reader);
    confinement->workspace_roots = get_strings(&reader);
    confinement->read_only_paths = get_strings(&reader);
    confinement->system_paths = get_strings(&reader);
    confinement->writable_paths = get_strings(&reader);
    confinement->hidden_paths = get_strings(&reader);
    confinement->devices = get_strings(&reader);
    return reader_result(&reader);
}

void command_encode(struct buffer *out, const struct command *command)
{
    put_number(out, command->shell_line);
    put_number(out, command->pty);
    put_number(out, command->stdin_open);
    put_number(out, command->merge_output);
    put_number(out, command->umask);
    put_number(out, command->check);
    put_string(out, command->cwd);
    put_strings(out, &command->argv);
    put_strings(out, &command->env);
}

int command_decode(const struct message *message, struct arena *arena, struct command *command)
{
    struct reader reader = reader_for(message, arena);

    command->shell_line = get_number(&reader);
    command->pty = get_number(&reader);
    command->stdin_open = get_number(&reader);
    command->merge_output = get_number(&reader);
    command->umask = (mode_t)get_number(&reader);
    command->check = (enum check)get_number(&reader);
    command->cwd = get_string(&reader);
    command->argv = get_strings(&reader);
    command->env = get_strings(&reader);
    reader.failed |= command->argv.count < (command->shell_line ? 3 : 1);
    return reader_result(&reader);
}
