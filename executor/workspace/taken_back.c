#include "executor/workspace/taken_back.h"

#include <string.h>

#include "executor/workspace/guard_files.h"
#include "lib/user_store.h"

#define PART "taken-back"
#define VERSION "1"
#define SLOTS 65521
#define MAX_TEXT_BYTES (256 * KIB)
#define SECOND_NS 1000000000LL

static long long in_ns(struct timespec time)
{
    return time.tv_sec * SECOND_NS + time.tv_nsec;
}

static const char *slot_name(struct arena *arena, const char *path)
{
    unsigned slot = 0;

    for (; *path; path++)
        slot = (slot * 256 + (unsigned char)*path) % SLOTS;
    return arena_printf(arena, "%u", slot);
}

void taken_back_note(const struct sweep *sweep, const char *path, struct timespec last,
                     const struct noted *rightful)
{
    const char *store = sweep->guard->order.store;
    /* A store that was made now would not be hidden from the sandbox's jobs. */
    CLEANUP_CLOSE int part = access(store, W_OK) < 0 ? -1 : user_store_open(store, PART, true);
    CLEANUP_BUFFER struct buffer out = {0};
    bool has_text = rightful && rightful->text.data && rightful->text.length <= MAX_TEXT_BYTES;

    if (part < 0)
        return;
    buffer_printf(&out, VERSION "%c%s%c%lld %lld %u%c", 0, path, 0, in_ns(sweep->last->since),
                  in_ns(last), has_text ? rightful->status.st_mode : 0, 0);
    if (has_text)
        buffer_append(&out, rightful->text.data, rightful->text.length);
    guard_install(part, slot_name(sweep->scratch, path), (struct bytes){out.data, out.length},
                  &guard_private_file);
}

const struct noted *taken_back_correct(const struct sweep *sweep, const struct noted *noted)
{
    CLEANUP_CLOSE int part = user_store_open(sweep->guard->order.store, PART, false);
    CLEANUP_BUFFER struct buffer header = {0};
    struct bytes file = {0};
    char *at;

    buffer_printf(&header, VERSION "%c%s%c", 0, noted->path, 0);
    if (part >= 0)
        guard_read(sweep->scratch, part, slot_name(sweep->scratch, noted->path), 2 * MAX_TEXT_BYTES,
                   &file);
    if (file.length <= header.length || memcmp(file.data, header.data, header.length) != 0)
        return noted;
    long long from = strtoll(file.data + header.length, &at, 10), to = strtoll(at, &at, 10);
    mode_t mode = (mode_t)strtoul(at, &at, 10);
    const char *end = file.data + file.length;

    if (at >= end || in_ns(noted->status.st_ctim) < from || in_ns(noted->status.st_ctim) > to)
        return noted;
    if (!mode)
        return NULL;
    struct noted *rightful = arena_alloc(sweep->scratch, 1, sizeof(*rightful));

    *rightful = *noted;
    rightful->status.st_mode = mode;
    rightful->text = (struct bytes){at + 1, end - at - 1};
    return rightful;
}
