#include "executor/launcher/host.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "lib/buffer.h"
#include "lib/io.h"
#include "lib/path.h"

#define MAX_SYMLINKS 40
/* More than the coarsest tick of a file system's clock, which is FAT's. */
#define SETTLED_SECONDS 3
#define MAX_ARENA_BYTES (32 * MIB)

struct watch {
    host_filter *filter;
    struct watch *next;
};

/* One name that was looked up. Its parents are nodes too, and all of them are folders. */
struct node {
    struct node *parent, *children, *sibling;
    const char *path, *name;
    int result;
    struct stat status;
    const char *target; /* of a symlink */
    bool was_read;
    bool was_settled;      /* its ctime was SETTLED_SECONDS old when it was looked up */
    bool any_file;         /* see host_allow_any_file() */
    struct watch *watches; /* see host_list() */
};

int host_openat(int dir, const char *path, uint64_t flags, uint64_t resolve)
{
    struct open_how how = {.flags = flags | O_CLOEXEC, .resolve = resolve};

    return checked((int)syscall(SYS_openat2, dir, path, &how, sizeof(how)));
}

void host_fail(struct host_files *host, int code, const char *path)
{
    if (!host->failure) {
        host->failure = code;
        host->failed_path = path;
    }
}

bool host_is_answer(int result)
{
    return result >= 0 || result == -ENOENT || result == -ENOTDIR || result == -EACCES ||
           result == -ELOOP;
}

static int noting(struct host_files *host, const char *path, int result)
{
    if (!host_is_answer(result))
        host_fail(host, -result, path);
    return result;
}

bool host_overspent(struct host_files *host)
{
    if (host->arena->bytes > MAX_ARENA_BYTES) {
        host->failure = E2BIG;
        host->failed_path = "every path";
    }
    return host->failure == E2BIG;
}

bool host_may_parse(struct host_files *host)
{
    if (host->may_not_parse)
        host_fail(host, HOST_PARSE_REFUSED, "git's files");
    return !host->may_not_parse;
}

static int ask(int dir, const char *path, struct stat *status, char target[PATH_MAX])
{
    if (fstatat(dir, path, status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    ssize_t length = S_ISLNK(status->st_mode) ? readlinkat(dir, path, target, PATH_MAX - 1) : 0;
    if (length < 0)
        return -errno;
    target[length] = '\0';
    return 0;
}

static struct node *child_of(const struct node *parent, const char *name, size_t length)
{
    for (struct node *node = parent->children; node; node = node->sibling)
        if (strncmp(node->name, name, length) == 0 && node->name[length] == '\0')
            return node;
    return NULL;
}

static struct node *look(struct arena *arena, struct node *parent, const char *name, size_t length)
{
    struct node *node = child_of(parent, name, length);
    char target[PATH_MAX];

    if (node)
        return node;
    node = arena_alloc(arena, 1, sizeof(*node));
    name = arena_copy(arena, name, length);
    *node = (struct node){.parent = parent, .sibling = parent->children, .name = name};
    parent->children = node;
    node->path = path_join(arena, parent->path, name);
    time_t now = time(NULL);
    node->result = ask(AT_FDCWD, node->path, &node->status, target);
    node->was_settled = node->status.st_ctim.tv_sec < now - SETTLED_SECONDS;
    if (node->result == 0 && S_ISLNK(node->status.st_mode))
        node->target = arena_string(arena, target);
    return node;
}

static bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool same_ctime(const struct stat *a, const struct stat *b)
{
    return time_compare(a->st_ctim, b->st_ctim) == 0;
}

int host_is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.' || entry->d_type == DT_LNK;
}

/* A name that has gone is noticed at its own node. */
static bool has_new_name(const struct node *folder, int root, host_filter *filter)
{
    struct dirent **entries;
    int count = scandirat(root, folder->path + 1, &entries, filter, NULL);
    bool found = count < 0;

    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;

        found = found || (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
                          !child_of(folder, name, strlen(name)));
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
    return found;
}

static bool is_file_or_nothing(int result, const struct stat *status)
{
    return result == -ENOENT || (result == 0 && S_ISREG(status->st_mode));
}

/*
 * True if no name can have appeared in the folder: that would have moved its ctime, unless the last
 * change was within a tick. Only a file system on a block device is trusted to keep the time.
 */
static bool is_untouched(const struct node *folder, const struct stat *now)
{
    return folder->was_settled && major(now->st_dev) != 0 && same_ctime(now, &folder->status) &&
           time_compare(now->st_mtim, folder->status.st_mtim) == 0;
}

struct host_stamp host_stamp_of(int folder)
{
    struct stat status;

    if (fstat(folder, &status) < 0 || major(status.st_dev) == 0 ||
        status.st_ctim.tv_sec >= time(NULL) - SETTLED_SECONDS)
        return (struct host_stamp){0};
    return (struct host_stamp){status.st_ino, status.st_ctim};
}

const char *host_below_root(const char *path)
{
    return path[1] ? path + 1 : ".";
}

bool host_stamp_holds(const struct host_stamp *stamp, int root, const char *path)
{
    struct stat now;

    return stamp->changed.tv_sec &&
           fstatat(root, host_below_root(path), &now, AT_SYMLINK_NOFOLLOW) == 0 &&
           now.st_ino == stamp->inode && time_compare(now.st_ctim, stamp->changed) == 0;
}

static bool same_version(const struct stat *a, const struct stat *b)
{
    return same_file(a, b) && same_ctime(a, b) && a->st_size == b->st_size;
}

void host_note_rewrite(struct host_rewrites *rewrites, const struct stat *before,
                       const struct stat *after)
{
    for (size_t i = 0; i < ARRAY_LENGTH(rewrites->list); i++)
        if (same_version(&rewrites->list[i].last, before)) {
            rewrites->list[i].last = *after;
            return;
        }
    rewrites->list[rewrites->count++ % ARRAY_LENGTH(rewrites->list)] =
        (struct host_rewrite){*before, *after};
}

static bool was_rewritten(const struct host_rewrites *rewrites, const struct stat *then,
                          const struct stat *now)
{
    for (size_t i = 0; rewrites && i < MIN(rewrites->count, ARRAY_LENGTH(rewrites->list)); i++)
        if (same_version(&rewrites->list[i].first, then) &&
            same_version(&rewrites->list[i].last, now))
            return true;
    return false;
}

static bool still_holds(const struct host_files *host, const struct node *node, int root,
                        bool *untouched)
{
    const struct stat *then = &node->status;
    char target[PATH_MAX];
    struct stat now;

    int result = ask(root, node->path + 1, &now, target);
    if (node->any_file && !node->was_read && is_file_or_nothing(result, &now))
        return true;
    if (result < 0 || node->result < 0)
        return result == node->result;
    if (node->was_read && was_rewritten(host->rewrites, then, &now))
        return true;
    if (!same_file(&now, then) || now.st_mode != then->st_mode || now.st_uid != then->st_uid)
        return false;
    *untouched = is_untouched(node, &now);
    /* A new one may have the old one's inode number, but not its pin. */
    if (node->target)
        return same_ctime(&now, then) && strcmp(node->target, target) == 0;
    for (const struct watch *watch = node->watches; watch; watch = watch->next)
        if (!(node->was_settled && same_ctime(&now, then)) &&
            has_new_name(node, root, watch->filter))
            return false;
    /* What was only found may change inside. What was read may not. */
    return !node->was_read || (now.st_size == then->st_size && now.st_nlink == then->st_nlink &&
                               same_ctime(&now, then));
}

/* Parents first, so no path that is asked about has a symlink in it. */
static bool children_hold(const struct host_files *host, const struct node *parent,
                          bool parent_untouched, int root)
{
    for (const struct node *node = parent->children; node; node = node->sibling) {
        bool untouched = false;

        /* A symlink can change only by being replaced. */
        if ((node->result == -ENOENT || node->target) && parent_untouched)
            continue;
        if (!still_holds(host, node, root, &untouched) ||
            !children_hold(host, node, untouched, root))
            return false;
    }
    return true;
}

bool host_unchanged(const struct host_files *host, int root)
{
    return !host->changed && (!host->top || children_hold(host, host->top, false, root));
}

static struct node *top_of(struct host_files *host)
{
    if (!host->top) {
        host->top = arena_alloc(host->arena, 1, sizeof(*host->top));
        *host->top = (struct node){.parent = host->top, .path = "/", .status.st_mode = S_IFDIR};
    }
    return host->top;
}

/* Notes the symlink, and returns what is left to walk once it is followed. */
static const char *follow(struct arena *arena, const struct node *node, const char *rest,
                          struct place *place)
{
    struct symlink *link = arena_alloc(arena, 1, sizeof(*link));

    *link = (struct symlink){node->path, node->target, place->symlinks};
    place->symlinks = link;
    return *rest ? path_join(arena, node->target, rest) : node->target;
}

/* Leaves place->node at the last thing that it reached. */
static int walk(struct host_files *host, const char *rest, bool follow_last, struct place *place)
{
    for (int followed = 0; *(rest += strspn(rest, "/"));) {
        const char *name = rest;
        size_t length = strcspn(name, "/");

        place->rest = name;
        rest += length;
        if (host_overspent(host) || host->failure == HOST_PARSE_REFUSED)
            return -host->failure;
        if (!S_ISDIR(place->node->status.st_mode))
            return -ENOTDIR;
        if (length == 2 && strncmp(name, "..", length) == 0) {
            strings_add(host->arena, &place->detours, place->node->path);
            place->node = place->node->parent;
        }
        if (length <= 2 && strspn(name, ".") == length)
            continue;
        struct node *node = look(host->arena, place->node, name, length);
        if (node->result < 0)
            return node->result;
        if (!node->target || (!*rest && !follow_last)) {
            place->node = node;
            continue;
        }
        if (++followed > MAX_SYMLINKS)
            return -ELOOP;
        rest = follow(host->arena, node, rest, place);
        if (node->target[0] == '/')
            place->node = host->top;
    }
    return 0;
}

static int find(struct host_files *host, const char *path, bool follow_last, struct place *place)
{
    *place = (struct place){.spelled = path, .path = "/", .node = top_of(host)};
    if (path[0] != '/')
        return -ENOENT;
    int result = walk(host, path, follow_last, place);
    place->path = place->node->path;
    place->status = place->node->status;
    return noting(host, path, result);
}

int host_resolve(struct host_files *host, const char *path, struct place *place)
{
    return find(host, path, true, place);
}

int host_lstat(struct host_files *host, const char *path, struct stat *status)
{
    struct place place;
    int result = find(host, path, false, &place);

    *status = place.status;
    return result;
}

void host_allow_any_file(struct host_files *host, const struct place *folder, const char *name)
{
    struct node *node = look(host->arena, folder->node, name, strlen(name));

    node->any_file = is_file_or_nothing(node->result, &node->status);
}

/* All that still_holds() compares. */
static const char *describe(const struct node *node, bool was_read, struct buffer *out)
{
    const struct stat *status = &node->status;

    buffer_printf(out, "%d %ju %ju %o %u %s", node->result, (uintmax_t)status->st_dev,
                  (uintmax_t)status->st_ino, status->st_mode, status->st_uid,
                  node->target ? node->target : "");
    if (was_read || node->target)
        buffer_printf(out, "%jd %ju %jd.%ld", (intmax_t)status->st_size,
                      (uintmax_t)status->st_nlink, (intmax_t)status->st_ctim.tv_sec,
                      status->st_ctim.tv_nsec);
    return buffer_string(out);
}

static void visit_children(const struct node *parent, host_lookup_visitor *visit, void *context)
{
    for (const struct node *node = parent->children; node; node = node->sibling) {
        CLEANUP_BUFFER struct buffer answer = {0};

        visit(context, node->path, node->was_read, describe(node, node->was_read, &answer));
        visit_children(node, visit, context);
    }
}

void host_visit_lookups(const struct host_files *host, host_lookup_visitor *visit, void *context)
{
    if (host->top)
        visit_children(host->top, visit, context);
}

void host_repeat_lookup(struct host_files *host, const char *path, bool was_read,
                        const char *answer)
{
    CLEANUP_BUFFER struct buffer ours = {0};
    const char *name = path_name(path);
    struct place folder;

    if (host_resolve(host, path_parent(host->arena, path), &folder) < 0) {
        host->changed = true;
        return;
    }
    struct node *node = look(host->arena, folder.node, name, strlen(name));
    node->was_read |= was_read;
    host->changed |= strcmp(describe(node, was_read, &ours), answer) != 0;
}

static int open_same(const struct place *place, const char *path, uint64_t flags, uint64_t resolve)
{
    CLEANUP_CLOSE int fd = host_openat(AT_FDCWD, path, flags, resolve);
    struct stat status;

    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0)
        return -errno;
    return same_file(&status, &place->status) ? fd_take(&fd) : -ESTALE;
}

int host_open_place(struct host_files *host, const struct place *place, uint64_t flags)
{
    /* Let the kernel follow the links too, so that fs.protected_symlinks applies. */
    if (place->symlinks) {
        CLEANUP_CLOSE int allowed = open_same(place, place->spelled, O_PATH, RESOLVE_NO_MAGICLINKS);

        if (allowed < 0)
            return noting(host, place->spelled, allowed);
    }
    return noting(host, place->path, open_same(place, place->path, flags, RESOLVE_NO_SYMLINKS));
}

char *host_read(struct host_files *host, const char *path, size_t max_bytes)
{
    struct place place;

    if (host_resolve(host, path, &place) < 0 || !S_ISREG(place.status.st_mode) ||
        !host_may_parse(host))
        return NULL;
    place.node->was_read = true;
    CLEANUP_CLOSE int fd = host_open_place(host, &place, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || (size_t)place.status.st_size > max_bytes)
        return NULL;
    char *text = arena_alloc(host->arena, place.status.st_size + 1, 1);
    if (read(fd, text, place.status.st_size) < 0)
        noting(host, path, -errno);
    return text;
}

static void watch_names(struct arena *arena, struct node *folder, host_filter *filter)
{
    struct watch **at = &folder->watches;

    while (*at && (*at)->filter != filter)
        at = &(*at)->next;
    if (!*at)
        *at = arena_alloc(arena, 1, sizeof(**at));
    (*at)->filter = filter;
}

int host_list(struct host_files *host, const char *path, host_filter *filter, int max_count,
              struct strings *paths)
{
    struct place place;
    int fd = host_resolve(host, path, &place)
                 ?: host_openat(AT_FDCWD, place.path, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);

    if (fd < 0)
        return noting(host, path, fd);
    CLEANUP_DIR DIR *listing = io_list_folder(fd);
    if (!listing)
        return noting(host, path, -ENOMEM);
    watch_names(host->arena, place.node, filter);
    for (const struct dirent *entry; (entry = io_next_entry(listing));) {
        if (--max_count < 0)
            return -E2BIG;
        if (!filter(entry))
            continue;
        look(host->arena, place.node, entry->d_name, strlen(entry->d_name));
        strings_add(host->arena, paths, path_join(host->arena, path, entry->d_name));
    }
    return noting(host, path, -errno);
}

static int may_be_folder(const struct dirent *entry)
{
    return entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN;
}

void host_list_folders(struct host_files *host, const char *path, int max_count,
                       struct strings *paths)
{
    struct place place;

    if (host_resolve(host, path, &place) == 0 && S_ISDIR(place.status.st_mode))
        place.node->was_read = true;
    host_list(host, path, may_be_folder, max_count, paths);
}
