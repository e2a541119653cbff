#include "executor/launcher/caches.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/file.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/process.h"
#include "executor/launcher/sight.h"
#include "lib/cache_store.h"
#include "lib/path.h"
#include "lib/user_store.h"

#define PNPM_STORE "~/.local/share/pnpm/store"
#define MAX_NAMES_SEARCHED 256

/* Where a path that need not exist is, or will be. "" if there can be no folder there. */
static const char *locate(struct host_files *host, const char *path, struct place *place)
{
    int result = host_resolve(host, path, place);

    if (result == 0)
        return S_ISDIR(place->status.st_mode) ? place->path : "";
    place->status = (struct stat){0};
    return result == -ENOENT && place->rest ? path_join(host->arena, place->path, place->rest) : "";
}

static bool is_free(const struct layout *layout, const struct place *place, const char *path)
{
    return path_is_normal(path) && !sight_shown(layout, path) && !sight_too_wide(layout, path) &&
           !sight_in_kernel_folder(path) && !(place->symlinks && sight_job_made(layout, place));
}

/* A job does without caches that its user cannot have. Any other failure is the launch's. */
static bool went_well(struct layout *layout, int result)
{
    if (result == -ENOMEM || result == -EMFILE || result == -ENFILE || result == -EIO)
        host_fail(layout->host, -result, "the user's caches");
    return result >= 0;
}

/* A job can chmod the top of a mount, and would so lock every later job out. */
static int make_part(int cache, const char *name)
{
    struct stat status;

    if (fstatat(cache, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT && (mkdirat(cache, name, S_IRWXU) == 0 || errno == EEXIST) ? 0
                                                                                          : -errno;
    if (!S_ISDIR(status.st_mode))
        return -ENOTDIR;
    return (status.st_mode & S_IRWXU) == S_IRWXU ? 0 : checked(fchmodat(cache, name, S_IRWXU, 0));
}

/*
 * pnpm moves its store into the project when it cannot link from the home, as between two mounts.
 * It then refuses a node_modules that was installed outside. Version 11 reads the second file.
 */
static void pin_pnpm_store(struct layout *layout, struct host_files *host, const char *store)
{
    struct arena *arena = layout->arena;
    const char *manifest = path_join(arena, layout->workspace, "package.json");
    struct stat status;

    /* Only its absence is remembered: to replace it must not make a named sandbox stale. */
    if (host_lstat(host, manifest, &status) < 0 && host_lstat(layout->host, manifest, &status) < 0)
        return;
    layout_add(layout, ENTRY_FILE, path_join(arena, layout->home, ".config/pnpm/rc"))->text =
        arena_printf(arena, "store-dir=%s\n", store);
    layout_add(layout, ENTRY_FILE, path_join(arena, layout->home, ".config/pnpm/config.yaml"))
        ->text = arena_printf(arena, "storeDir: %s\n", store);
}

static const char *part_name(struct arena *arena, const char *listed)
{
    char *name = arena_printf(arena, "~%s", listed + strlen("~/"));

    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '%';
    return name;
}

static void add_cache(struct layout *layout, struct host_files *host, const char *listed)
{
    const char *below_home = listed + strlen("~/");
    const char *name = part_name(layout->arena, listed);
    struct place place;

    const char *path = locate(host, path_join(layout->arena, layout->home, below_home), &place);
    if (!is_free(layout, &place, path) || !went_well(layout, make_part(layout->cache, name)))
        return;
    layout_add_way(layout, &place);
    struct entry *entry = layout_add(layout, ENTRY_CACHE, path);
    entry->text = name;
    entry->status = place.status;
    if (strcmp(listed, PNPM_STORE) == 0)
        pin_pnpm_store(layout, host, listed);
}

static int open_cache(struct layout *layout, const char *store)
{
    CLEANUP_CLOSE int caches = user_store_open(store, CACHE_STORE_PART, true);

    if (caches < 0)
        return caches;
    const char *name = cache_store_name(layout->arena, layout->workspace);
    if (!name)
        return -errno;
    layout->cache_by_name = path_join(layout->arena, "..", name);
    layout->cache = cache_store_open(caches, name, layout->workspace);
    return layout->cache;
}

static void pass_on_failure(struct layout *layout, const struct host_files *from)
{
    if (from->failure && from->failure != ENAMETOOLONG)
        host_fail(layout->host, from->failure, from->failed_path);
}

void caches_open(struct layout *layout)
{
    const char *store = layout_user_store(layout);
    struct host_files unremembered = {.arena = layout->arena};
    struct place place;

    if (layout->plan->confinement.cache_paths.count > 0 && layout->home)
        went_well(layout, open_cache(layout, store));
    /* A job must not be the one to make it. */
    if (layout->cache < 0 && host_resolve(&unremembered, store, &place) == -ENOENT &&
        sight_job_made(layout, &place)) {
        CLEANUP_CLOSE int made = user_store_open(store, ".", true);

        if (made < 0 && made != -EACCES && made != -EROFS)
            host_fail(layout->host, -made, store);
    }
    layout_guard(layout, ENTRY_HIDDEN, store);
    pass_on_failure(layout, &unremembered);
}

/* Empty folders, lock files and Cargo's tag are left even by a job that has fetched nothing. */
static bool holds_downloads(int dir, const char *path, int *names_left)
{
    CLEANUP_DIR DIR *listing =
        io_list_folder(host_openat(dir, path, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS));
    struct stat status;

    for (const struct dirent *entry; (entry = io_next_entry(listing));) {
        if (--*names_left < 0)
            return true;
        if (fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            (S_ISDIR(status.st_mode)
                 ? holds_downloads(dirfd(listing), entry->d_name, names_left)
                 : status.st_size > 0 && strcmp(entry->d_name, "CACHEDIR.TAG") != 0))
            return true;
    }
    return false;
}

static bool is_filled(const struct layout *layout, const char *in_cache)
{
    return holds_downloads(layout->cache, in_cache, &(int){MAX_NAMES_SEARCHED});
}

bool caches_replace(struct layout *layout, const char *path)
{
    const struct strings *paths = &layout->plan->confinement.cache_paths;
    struct arena *arena = layout->arena;
    struct place real;

    if (layout->cache < 0 || host_resolve(layout->host, path, &real) < 0)
        return false;
    for (size_t i = 0; i < paths->count; i++) {
        const char *top = path_join(arena, layout->plan->user.home, paths->items[i] + strlen("~/"));

        if (!path_within(path, top))
            continue;
        const char *in_cache =
            arena_printf(arena, "%s%s", part_name(arena, paths->items[i]), path + strlen(top));
        if (is_filled(layout, in_cache))
            return true;
        strings_add(arena, &layout->unfilled_caches, in_cache);
    }
    return false;
}

void caches_survey(struct layout *layout)
{
    const struct strings *paths = &layout->plan->confinement.cache_paths;
    /* These answers guard nothing, and so are not worth asking again before each job. */
    struct host_files unremembered = {.arena = layout->arena};

    for (size_t i = 0; layout->cache >= 0 && i < paths->count; i++)
        add_cache(layout, &unremembered, paths->items[i]);
    pass_on_failure(layout, &unremembered);
}

static void keep_out_of_cache(struct layout *layout, const char *file)
{
    struct arena *arena = layout->arena;
    const char *folder = path_parent(arena, file);
    struct entry *cache = NULL;

    for (struct entry *at = layout->entries; at < layout->entries + layout->count; at++)
        if (at->kind == ENTRY_CACHE && path_within(folder, at->path) &&
            (!cache || path_within(at->path, cache->path)))
            cache = at;
    if (!cache || sight_shown(layout, folder))
        return;
    if (strcmp(folder, cache->path) == 0) {
        cache->kind = ENTRY_FOLDER;
        strings_add(arena, &layout->left_out,
                    arena_printf(arena, "%.200s does not last, because %.200s is shown in it",
                                 folder, path_name(file)));
        return;
    }
    /* The private home's own folder of that name, where strays.c looks. */
    layout_add(layout, ENTRY_SCRATCH, folder)->text =
        path_within(folder, layout->home)
            ? arena_printf(arena, SCRATCH_HOME "%s", folder + strlen(layout->home))
            : arena_printf(arena, "cache%s", folder);
}

void caches_keep_clean(struct layout *layout)
{
    for (size_t i = 0, listed = layout->count; layout->cache >= 0 && i < listed; i++) {
        const struct entry *entry = &layout->entries[i];

        if (entry->kind == ENTRY_SYMLINK || (entry->source >= 0 && !S_ISDIR(entry->status.st_mode)))
            keep_out_of_cache(layout, entry->path);
    }
}

bool caches_stand(const struct layout *layout)
{
    struct stat ours, named;

    return layout->cache < 0 ||
           (fstat(layout->cache, &ours) == 0 &&
            fstatat(layout->cache, layout->cache_by_name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
            ours.st_ino == named.st_ino);
}

bool caches_claim(const struct layout *layout)
{
    /* A trim holds it only to ask, or to rename the folder. */
    if (layout->cache >= 0)
        flock(layout->cache, LOCK_SH);
    for (size_t i = 0; i < layout->unfilled_caches.count; i++)
        if (is_filled(layout, layout->unfilled_caches.items[i]))
            return false;
    return caches_stand(layout);
}

bool caches_release(const struct layout *layout, bool others_run)
{
    if (layout->cache < 0)
        return false;
    futimens(layout->cache, NULL);
    if (!others_run)
        flock(layout->cache, LOCK_UN);
    CLEANUP_CLOSE int caches = openat(layout->cache, "..", O_PATH | O_CLOEXEC);
    return caches >= 0 && cache_store_needs_trim(caches, layout->plan->confinement.cache_bytes);
}

void caches_trim(const struct layout *layout, int proc)
{
    CLEANUP_CLOSE int caches = openat(layout->cache, "..", O_PATH | O_CLOEXEC);
    struct error ignored;

    if (caches >= 0 && credentials_finish(&layout->plan->user, &ignored) == 0)
        cache_store_trim(proc, caches, layout->plan->confinement.cache_bytes);
}

void caches_trim_aside(const struct layout *layout, int proc)
{
    if (process_clone(&(struct clone_args){0}) != 0)
        return;
    process_keep_fds((const int[]){layout->cache, proc}, 2);
    caches_trim(layout, proc);
    _exit(EXIT_SUCCESS);
}
