#include "executor/monitor/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "executor/monitor/journal.h"
#include "lib/alloc.h"

#define LASTING_NAME "spool"
#define PRIVATE_PREFIX "spool."
#define REUSED_NAME PRIVATE_PREFIX "00000000"
#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
/* Another daemon's sweep can take a new folder before its maker has locked it. */
#define MAX_ATTEMPTS 8

struct dead_folder {
    int dir;
    char name[NAME_MAX + 1];
};

static struct strings list_names(int dir, struct arena *arena)
{
    struct strings names = {0};
    struct dirent **entries = NULL;
    int count = scandirat(dir, ".", &entries, NULL, NULL);

    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.')
            strings_add(arena, &names, arena_string(arena, entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return names;
}

/* It must be ours alone: a state folder may be in /tmp, where anyone could have made the name. */
static int lock_folder(int parent, const char *name)
{
    CLEANUP_CLOSE int dir = openat(parent, name, FOLDER_FLAGS);
    struct stat found;

    if (dir < 0 || flock(dir, LOCK_EX | LOCK_NB) < 0 || fstat(dir, &found) < 0)
        return -errno;
    if (found.st_uid != geteuid() || (found.st_mode & (S_IRWXG | S_IRWXO)))
        return -EPERM;
    return found.st_nlink == 0 ? -ENOENT : fd_take(&dir);
}

static int make_folder(const struct store *store)
{
    if (mkdirat(store->parent, store->name, S_IRWXU) < 0 && errno != EEXIST)
        return -errno;
    return lock_folder(store->parent, store->name);
}

/* A spool has no folders, as a session cannot make any. */
static void remove_tree(int parent, const char *name, int depth)
{
    CLEANUP_ARENA struct arena arena = {0};
    CLEANUP_CLOSE int dir = depth > 0 ? openat(parent, name, FOLDER_FLAGS) : -1;
    struct strings names = dir < 0 ? (struct strings){0} : list_names(dir, &arena);

    for (size_t i = 0; i < names.count; i++)
        remove_tree(dir, names.items[i], depth - 1);
    unlinkat(parent, name, dir < 0 ? 0 : AT_REMOVEDIR);
}

static bool has_journal(int dir)
{
    return faccessat(dir, "journal", F_OK, 0) == 0;
}

static void open_lasting(struct store *store, const char *state_dir, store_found *found,
                         void *owner)
{
    int result;

    memcpy(store->name, LASTING_NAME, sizeof(LASTING_NAME));
    store->dir = make_folder(store);
    result = store->dir < 0 ? store->dir : journal_read(store->dir, found, owner);
    store->lasting = result == 0;
    if (store->lasting)
        return;
    fd_close(&store->dir);
    log_line("warning: results will not outlast this daemon, as %s/" LASTING_NAME " %s%s",
             state_dir,
             result == -EWOULDBLOCK ? "is another daemon's"
             : result == -ENOTSUP   ? "is from a newer Sandglass, and is left as it is"
                                    : "cannot be used: ",
             result == -EWOULDBLOCK || result == -ENOTSUP ? "" : strerror(-result));
}

static void open_private(struct store *store)
{
    int result = -ENOENT;

    memcpy(store->name, REUSED_NAME, sizeof(REUSED_NAME));
    store->dir = make_folder(store);
    if (store->dir >= 0 && !has_journal(store->dir))
        return;
    fd_close(&store->dir);
    for (int i = 0; i < MAX_ATTEMPTS && (result == -ENOENT || result == -EWOULDBLOCK); i++) {
        snprintf(store->name, sizeof(store->name), PRIVATE_PREFIX "%08x", arc4random());
        result = make_folder(store);
    }
    store->dir = MAX(result, -1);
}

static void read_dead(struct store *store, store_found *found, void *owner)
{
    CLEANUP_ARENA struct arena arena = {0};
    struct strings names = list_names(store->parent, &arena);

    for (size_t i = 0; i < names.count; i++) {
        struct dead_folder dead = {0};

        if (strncmp(names.items[i], PRIVATE_PREFIX, strlen(PRIVATE_PREFIX)) != 0 ||
            strlen(names.items[i]) != sizeof(store->name) - 1 ||
            (dead.dir = lock_folder(store->parent, names.items[i])) < 0)
            continue;
        snprintf(dead.name, sizeof(dead.name), "%s", names.items[i]);
        if (journal_read(dead.dir, found, owner) == 0)
            buffer_append(&store->dead, &dead, sizeof(dead));
        else
            close(dead.dir);
    }
}

struct store *store_open(const char *state_dir, bool lasting, store_found *found, void *owner)
{
    struct store *store = xcalloc(1, sizeof(*store));

    io_make_folders(state_dir, S_IRWXU);
    store->dir = -1;
    store->parent = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->parent < 0 && lasting)
        log_line("warning: results will not outlast this daemon, as %s cannot be used: %s",
                 state_dir, strerror(errno));
    if (store->parent < 0)
        return store;
    if (lasting)
        open_lasting(store, state_dir, found, owner);
    if (!store->lasting)
        open_private(store);
    if (store->dir >= 0)
        read_dead(store, found, owner);
    return store;
}

void store_sweep(struct store *store, bool taken_over)
{
    const struct dead_folder *dead = (const struct dead_folder *)store->dead.data;

    for (size_t i = 0; i < store->dead.length / sizeof(*dead); i++) {
        if (taken_over)
            remove_tree(store->parent, dead[i].name, 2);
        close(dead[i].dir);
    }
    buffer_free(&store->dead);
}

int store_open_spool(const struct store *store, uid_t caller, uid_t owner)
{
    char name[sizeof("4294967295")];

    snprintf(name, sizeof(name), "%u", caller);
    if (store->dir < 0 || (mkdirat(store->dir, name, S_IRWXU) < 0 && errno != EEXIST) ||
        fchownat(store->dir, name, owner, (gid_t)-1, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return openat(store->dir, name, FOLDER_FLAGS);
}

void store_list_spools(const struct store *store, struct buffer *uids)
{
    CLEANUP_ARENA struct arena arena = {0};
    struct strings names = store->lasting ? list_names(store->dir, &arena) : (struct strings){0};

    for (size_t i = 0; i < names.count; i++) {
        char *end;
        uid_t uid = (uid_t)strtoul(names.items[i], &end, 10);

        if (!*end && unlinkat(store->dir, names.items[i], AT_REMOVEDIR) < 0 && errno == ENOTEMPTY)
            buffer_append(uids, &uid, sizeof(uid));
    }
}

/* A journal that is still there has audit lines that the disk refused, for the next daemon. */
void store_close(struct store *store)
{
    if (!store)
        return;
    if (store->dir >= 0 && !store->lasting && strcmp(store->name, REUSED_NAME) != 0 &&
        !has_journal(store->dir))
        remove_tree(store->parent, store->name, 2);
    fd_close(&store->dir);
    fd_close(&store->parent);
    buffer_free(&store->dead);
    free(store);
}
