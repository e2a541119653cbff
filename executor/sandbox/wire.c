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
    static struct inbox packet; /* on the stack, each page would cost a fresh fork a fault */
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
    message->body = body;
    return pread(spill, body, message->length, 0) == (ssize_t)message->length ? 1 : -EBADMSG;
}

/* Receivers take any error for the daemon's death, so ENOMEM and ENOBUFS are retried here. */
static ssize_t receive_packet(int socket, struct inbox *inbox, struct passed_fds *fds, int flags)
{
    for (;;) {
        ssize_t length = io_receive(socket, inbox->bytes, sizeof(inbox->bytes) - 1, fds, flags);

        /* A peer that closed with unread data causes one ECONNRESET, ahead of what it sent. */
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

#define PLAN(type, member) FIELD(#member, type, struct plan, member, NULL)
#define COMMAND(type, member) FIELD(#member, type, struct command, member, NULL)

/* A plan is these, its confinement, and then an array of id_t: uid, gid, a count, and the groups.
 */
static const struct field *const plan_tables[] = {
    (const struct field[]){
        PLAN(FIELD_COUNT, use),
        PLAN(FIELD_BOOL, trace),
        PLAN(FIELD_STRING, host_name),
        PLAN(FIELD_STRING, user.name),
        PLAN(FIELD_STRING, user.home),
        PLAN(FIELD_STRINGS, user.variables),
        {0},
    },
    NULL,
};

static const struct field *const command_tables[] = {
    (const struct field[]){
        COMMAND(FIELD_STRINGS, argv),
        COMMAND(FIELD_STRINGS, env),
        COMMAND(FIELD_STRING, id),
        COMMAND(FIELD_STRING, cwd),
        COMMAND(FIELD_COUNT, umask),
        COMMAND(FIELD_COUNT, check),
        COMMAND(FIELD_COUNT, memory_bytes),
        COMMAND(FIELD_COUNT, cpu_millis),
        COMMAND(FIELD_BOOL, builtin),
        COMMAND(FIELD_BOOL, transfer),
        COMMAND(FIELD_BOOL, shell_line),
        COMMAND(FIELD_BOOL, pty),
        COMMAND(FIELD_BOOL, stdin_open),
        COMMAND(FIELD_BOOL, merge_output),
        {0},
    },
    NULL,
};

/* Decoded strings point into the bytes, and the next message overwrites the inbox. */
static struct bytes copy_body(const struct message *message, struct arena *arena)
{
    return (struct bytes){arena_copy(arena, message->body, message->length), message->length};
}

void plan_encode(struct buffer *out, const struct plan *plan)
{
    const id_t ids[] = {plan->user.uid, plan->user.gid, (id_t)plan->user.group_count};

    fields_pack(plan_tables, plan, out);
    fields_pack(confinement_tables, &plan->confinement, out);
    buffer_append(out, ids, sizeof(ids));
    buffer_append(out, plan->user.groups, plan->user.group_count * sizeof(id_t));
}

int plan_decode(const struct message *message, struct arena *arena, struct plan *plan)
{
    enum {
        UID,
        GID,
        GROUP_COUNT,
        GROUPS
    };
    struct bytes in = copy_body(message, arena);

    if (!fields_unpack(plan_tables, plan, &in, arena) ||
        !fields_unpack(confinement_tables, &plan->confinement, &in, arena) ||
        in.length < GROUPS * sizeof(id_t))
        return -EBADMSG;
    const id_t *ids = memcpy(arena_alloc(arena, in.length, 1), in.data, in.length);
    plan->user.uid = ids[UID];
    plan->user.gid = ids[GID];
    plan->user.group_count = ids[GROUP_COUNT];
    plan->user.groups = ids + GROUPS;
    return in.length == (GROUPS + plan->user.group_count) * sizeof(id_t) ? 0 : -EBADMSG;
}

void command_encode(struct buffer *out, const struct command *command)
{
    fields_pack(command_tables, command, out);
}

int command_decode(const struct message *message, struct arena *arena, struct command *command)
{
    struct bytes in = copy_body(message, arena);
    bool whole = fields_unpack(command_tables, command, &in, arena) && in.length == 0;

    return whole && command->argv.count >= (command->shell_line ? 3 : 1) ? 0 : -EBADMSG;
}
