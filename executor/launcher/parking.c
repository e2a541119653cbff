#include "executor/launcher/parking.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>

#include "executor/launcher/furniture.h"
#include "executor/launcher/mounts.h"
#include "executor/launcher/stage.h"
#include "lib/path.h"

#define PARKED_NAME_BYTES 48

static bool stands_on_scratch(const struct entry *entry)
{
    return !entry->dropped &&
           (entry->kind == ENTRY_SCRATCH ||
            (entry->in_scratch && entry->kind > ENTRY_SCRATCH && entry->kind != ENTRY_PINNED));
}

/* `layer` counts from the lower of an entry's mounts. The scratch space's own go away with it. */
static void name_parked(const struct layout *layout, const struct entry *entry, int layer,
                        char name[PARKED_NAME_BYTES])
{
    snprintf(name, PARKED_NAME_BYTES, "%s%td.%d", entry->kind == ENTRY_SCRATCH ? SCRATCH "/" : "",
             entry - layout->entries, layer);
}

static int park(int root, const struct layout *layout, const struct entry *entry)
{
    char name[PARKED_NAME_BYTES];
    int result = 0;

    for (int layer = entry->doubled; result == 0 && layer >= 0; layer--) {
        CLEANUP_CLOSE int top = mounts_open_point(root, entry);

        name_parked(layout, entry, layer, name);
        result = MIN(top, 0)
                     ?: furniture_make_node(AT_FDCWD, name, mounts_type_of(entry))
                     ?: checked(move_mount(top, "", AT_FDCWD, name, MOVE_MOUNT_F_EMPTY_PATH));
    }
    return result;
}

int parking_park(struct layout *layout, struct error *error)
{
    CLEANUP_CLOSE int root = open(ROOT, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int result = furniture_record(layout, SCRATCH);

    if (result < 0)
        return error_system(error, -result, "cannot list the template's /tmp");
    for (const struct entry *at = layout->entries + layout->count; at-- > layout->entries;)
        if (stands_on_scratch(at) && (result = park(root, layout, at)) < 0)
            return error_system(error, -result, "cannot set %s aside", at->path);
    if (umount2(SCRATCH, MNT_DETACH) < 0)
        return error_system(error, errno, "cannot unmount the template's /tmp");
    return 0;
}

static int unpark(int root, const struct layout *layout, const struct entry *entry)
{
    CLEANUP_CLOSE int target = host_openat(root, entry->path + 1, O_PATH, RESOLVE_NO_SYMLINKS);
    char name[PARKED_NAME_BYTES];
    int result = MIN(target, 0);

    if (result == 0 && entry->kind == ENTRY_SCRATCH)
        return mounts_bind(path_join(layout->arena, SCRATCH, entry->text), target);
    for (int layer = 0; result == 0 && layer <= entry->doubled; layer++) {
        name_parked(layout, entry, layer, name);
        result = checked(move_mount(AT_FDCWD, name, target, "", MOVE_MOUNT_T_EMPTY_PATH));
    }
    return result;
}

int parking_unpark(const struct layout *layout, struct error *error)
{
    CLEANUP_CLOSE int root = open(ROOT, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int result = furniture_replay(layout);

    if (result < 0)
        return error_system(error, -result, "cannot make the sandbox's /tmp");
    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++)
        if (stands_on_scratch(at) && (result = unpark(root, layout, at)) < 0)
            return error_system(error, -result, "cannot put %s in the sandbox", at->path);
    return 0;
}
