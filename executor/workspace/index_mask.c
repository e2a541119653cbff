#include "executor/workspace/index_mask.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "executor/workspace/git_command.h"
#include "executor/workspace/git_index.h"
#include "executor/workspace/git_vet.h"
#include "executor/workspace/guard_files.h"
#include "lib/path.h"

#define MAX_WRITERS 16
#define MAX_WRITERS_BYTES (4 * MIB)

enum reach {
    REACH_WRITABLE,
    REACH_PROTECTED,
    REACH_READ_ONLY,
    REACH_HIDDEN
};

struct tracked {
    char path[PATH_MAX];
    enum reach reach;
};

static bool any_within(const struct strings *paths, const char *top)
{
    for (size_t i = 0; i < paths->count; i++)
        if (path_within(paths->items[i], top))
            return true;
    return false;
}

/* The last few gits to read an index in order to write a work tree. One runs others meanwhile. */
static struct {
    struct writer {
        uint32_t pid;
        struct strings refused;
    } list[MAX_WRITERS];
    size_t count;
    struct strings marked; /* the protected paths among their marks */
    struct arena arena;
} writers;

static struct writer *find_writer(uint32_t pid)
{
    for (size_t i = 0; i < MIN(writers.count, MAX_WRITERS); i++)
        if (writers.list[i].pid == pid)
            return &writers.list[i];
    return NULL;
}

void index_mask_forget(void)
{
    arena_free(&writers.arena);
    memset(&writers, 0, sizeof(writers));
}

static void add_writer(uint32_t pid)
{
    if (writers.arena.bytes > MAX_WRITERS_BYTES)
        index_mask_forget();
    if (!find_writer(pid))
        writers.list[writers.count++ % MAX_WRITERS] = (struct writer){.pid = pid};
}

static bool load(const struct control *control, struct bytes text, struct git_index *index)
{
    struct arena *arena = control->arena;
    struct git_index shared;

    if (!git_index_parse(arena, text, index))
        return false;
    const char *name = git_index_shared_name(arena, index);
    return !name ||
           (guard_read(arena, AT_FDCWD, path_join(arena, path_parent(arena, control->path), name),
                       INDEX_MAX_BYTES, &text) == 0 &&
            git_index_parse(arena, text, &shared) && git_index_join(arena, index, &shared));
}

/* The first entry whose name starts with `start`, or NULL. */
static struct git_index_entry *may_track(const struct git_index *index, const char *start)
{
    size_t low = 0, high = index->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(index->entries[middle].name, start) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < index->count && strncmp(index->entries[low].name, start, strlen(start)) == 0
               ? &index->entries[low]
               : NULL;
}

static void add_if_tracked(const struct control *control, const struct git_index *index,
                           const char *path, struct strings *tracked)
{
    if (path_within(path, control->top) && strcmp(path, control->top) != 0 &&
        may_track(index, path + strlen(control->top) + 1))
        strings_add(control->arena, tracked, path);
}

/* Adds the protected paths in which the index has files. False if it has only writable ones. */
static bool find_limits(const struct control *control, const struct git_index *index,
                        struct strings *protected)
{
    const struct guard_order *order = &control->guard->order;
    const struct strings *lists[] = {&order->protected, &order->hook_folders};
    bool is_linked =
        guard_exists(AT_FDCWD, path_join(control->arena, path_parent(control->arena, control->path),
                                         "commondir"));
    struct strings closed = {0};

    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        for (size_t j = 0; j < lists[i]->count; j++)
            add_if_tracked(control, index, lists[i]->items[j], protected);
    for (size_t i = 0; is_linked && i < order->project_paths.count; i++)
        add_if_tracked(control, index,
                       path_join(control->arena, control->top, order->project_paths.items[i]),
                       protected);
    for (size_t i = 0; i < order->closed.count; i++)
        add_if_tracked(control, index, order->closed.items[i], &closed);
    strings_sort(protected);
    return protected->count > 0 || closed.count > 0 || !guard_order_writable(order, control->top);
}

static void locate(const struct control *control, const struct strings *protected,
                   const struct git_index_entry *entry, struct tracked *file)
{
    const struct guard_order *order = &control->guard->order;

    snprintf(file->path, sizeof(file->path), "%s/%s", control->top, entry->name);
    const char *unit = guard_order_holder(protected, file->path);
    if (guard_order_holder(&order->hidden, file->path))
        file->reach = REACH_HIDDEN;
    else if (!guard_order_writable(order, file->path))
        file->reach = REACH_READ_ONLY;
    else
        file->reach =
            unit && !guard_order_allows(order, unit, file->path) ? REACH_PROTECTED : REACH_WRITABLE;
}

static bool is_as_recorded(const struct tracked *file, const struct git_index_entry *entry)
{
    struct stat status;

    return lstat(file->path, &status) == 0 && git_index_describes(entry, &status);
}

/* Returns false if nothing will show that git has stopped at this file. */
static bool mark(const struct control *control, const struct tracked *file,
                 struct git_index_entry *entry)
{
    entry->flags |= GIT_INDEX_ASSUME_UNCHANGED;
    entry->more_flags |= GIT_INDEX_SKIP_WORKTREE;
    git_index_spoil(entry);
    if (file->reach != REACH_PROTECTED ||
        guard_order_server(&control->guard->order, file->path) < 0)
        return false;
    if (!strings_contain(&writers.marked, file->path))
        strings_add(&writers.arena, &writers.marked, arena_string(&writers.arena, file->path));
    return true;
}

static void note_if_edited(const struct control *control, const struct tracked *file,
                           const struct git_index_entry *entry)
{
    struct stat status;

    if (lstat(file->path, &status) == 0 && !git_index_describes(entry, &status))
        refusals_add(
            &control->guard->shared->refusals, REFUSAL_UNKNOWN, file->path, NULL,
            "it is %s, so git passed over it, and neither stashed nor discarded its changes",
            file->reach == REACH_PROTECTED ? "protected" : "read-only");
}

static bool was_swept(const struct control *control, const struct tracked *file)
{
    return guard_order_holder(&control->guard->order.unsettled, file->path) ||
           !guard_exists(AT_FDCWD, file->path);
}

bool index_mask_apply(const struct control *control, struct bytes *text)
{
    CLEANUP_BUFFER struct buffer out = {0};
    enum git_command command = git_command_of(control->guard->proc, control->pid);
    bool writes = command != GIT_COMMAND_OTHER;
    bool any = false, hints = false;
    struct strings protected = {0};
    struct git_index index;
    struct tracked file;

    if (writes)
        add_writer(control->pid);
    if (!load(control, *text, &index) || !find_limits(control, &index, &protected))
        return false;
    for (struct git_index_entry *at = index.entries; at < index.entries + index.count; at++) {
        locate(control, &protected, at, &file);
        /* Marked or not, it takes the same room: readers share one size. */
        any |= at->wide = file.reach != REACH_WRITABLE;
        if (command == GIT_COMMAND_DISCARDS && at->wide && file.reach != REACH_HIDDEN)
            note_if_edited(control, &file, at);
        /* To other commands the user's own changes show. A sweep may have taken a protected file.
         */
        if (at->wide && (writes || file.reach == REACH_HIDDEN ||
                         (file.reach == REACH_PROTECTED && was_swept(control, &file))))
            hints |= !mark(control, &file, at) && writes;
    }
    if (!any)
        return false;
    if (hints)
        refusals_add(
            &control->guard->shared->refusals, REFUSAL_HINT, control->top, NULL,
            "some of its tracked files are hidden, protected or read-only here, so if git needs to "
            "change one it stops, and speaks of local changes or a sparse checkout");
    git_index_write(&index, &out);
    *text = (struct bytes){arena_copy(control->arena, out.data, out.length), out.length};
    return true;
}

/* Git looks at a marked file, or at a free name, only if it is about to write there. */
int index_mask_see_lookup(struct control *control, int result)
{
    struct writer *writer = control->path ? find_writer(control->pid) : NULL;

    if (!writer || control_is_in_git_folder(control) ||
        (result == 0 ? !strings_contain(&writers.marked, control->path)
                     : result != -ENOENT || strncmp(path_name(control->path), ".git", 4) == 0))
        return result;
    control_classify(control);
    if ((control->kind != CONTROL_FIXED && control->kind != CONTROL_HOOK) ||
        git_command_of(control->guard->proc, control->pid) == GIT_COMMAND_OTHER)
        return result;
    /* It also looks for hooks to run, and passes over one that gives an error. */
    if ((result == 0 || !(git_vet_is_hook_name(path_name(control->path)) ||
                          strings_contain(&control->guard->order.hook_folders, control->path))) &&
        !strings_contain(&writer->refused, control->path)) {
        strings_add(&writers.arena, &writer->refused, arena_string(&writers.arena, control->path));
        refusals_add(&control->guard->shared->refusals, REFUSAL_FAILED, control->path,
                     control->unit, "git needed to change it, and so stopped; %s",
                     control_reason(control->kind));
    }
    return result == 0 ? 0 : -EROFS;
}

static int refuse(const struct control *control, const struct tracked *file)
{
    bool hidden = file->reach == REACH_HIDDEN;

    refusals_add(&control->guard->shared->refusals, REFUSAL_UNKNOWN, file->path,
                 hidden ? NULL : control->top,
                 "it is %s, so git may not record a change that it cannot make to it; the index is "
                 "as it was, but see `git status` for other files that git had already changed",
                 hidden ? "hidden" : "read-only");
    return -EROFS;
}

/* The job's index has `is` in the place of `was`, and they differ. Either may be NULL. */
static int vet_change(const struct control *control, const struct tracked *file,
                      const struct git_index_entry *was, struct git_index_entry *is)
{
    struct stat status;
    bool exists = lstat(file->path, &status) == 0;
    bool was_sparse = was && !exists && (was->more_flags & GIT_INDEX_SKIP_WORKTREE);

    if (file->reach <= REACH_PROTECTED || was_sparse ||
        (is ? exists && git_index_describes(is, &status) : !exists && file->reach != REACH_HIDDEN))
        return 0;
    if (file->reach == REACH_READ_ONLY || (file->reach == REACH_HIDDEN && !is))
        return refuse(control, file);
    refusals_add(
        &control->guard->shared->refusals, REFUSAL_UNKNOWN, file->path, NULL,
        "git needed to change it, but it is hidden, so it is as it was and differs from the "
        "index; `git restore` on it outside the sandbox brings it up to date");
    return 0;
}

static int lift_entry(const struct control *control, time_t written, const struct git_index *index,
                      const struct strings *protected, const struct git_index_entry *was,
                      struct git_index_entry *is, bool *changed)
{
    struct tracked file;

    if (!was && !is)
        return 0;
    locate(control, protected, is ? is : was, &file);
    bool same = was && is && git_index_same_content(index, was, is);
    int result = same ? 0 : vet_change(control, &file, was, is);
    if (!is || file.reach == REACH_WRITABLE)
        return result;
    *changed = true;
    if (same) {
        struct git_index_entry refreshed = *is;

        *is = *was;
        git_index_doubt(is, written);
        if (file.reach != REACH_HIDDEN && is_as_recorded(&file, &refreshed))
            memcpy(is->stat, refreshed.stat, sizeof(is->stat));
    } else {
        is->flags &= (uint16_t)~GIT_INDEX_ASSUME_UNCHANGED;
        if (!was || !(was->more_flags & GIT_INDEX_SKIP_WORKTREE))
            is->more_flags &= (uint16_t)~GIT_INDEX_SKIP_WORKTREE;
    }
    return result;
}

/* Its entries cannot be marked or compared, and only a hidden file makes that matter. */
static int vet_unreadable(const struct control *control)
{
    if (!any_within(&control->guard->order.hidden, control->top))
        return 0;
    refusals_add(&control->guard->shared->refusals, REFUSAL_FAILED, control->path, NULL,
                 "git could record hidden files as deleted, as the index is of an unknown format");
    return -EROFS;
}

static int lift_entries(const struct control *control, const struct git_index *old,
                        struct git_index *new, bool *changed)
{
    struct strings protected = {0};
    bool was_limited = find_limits(control, old, &protected);
    struct stat status = {0};
    int result = 0;

    lstat(control->path, &status);
    if (!find_limits(control, new, &protected) && !was_limited)
        return 0;
    for (size_t i = 0, j = 0; result == 0 && (i < old->count || j < new->count);) {
        int order = i == old->count   ? 1
                    : j == new->count ? -1
                                      : git_index_compare(&old->entries[i], &new->entries[j]);
        const struct git_index_entry *was = order <= 0 ? &old->entries[i++] : NULL;
        struct git_index_entry *is = order >= 0 ? &new->entries[j++] : NULL;

        result = lift_entry(control, status.st_mtim.tv_sec, new, &protected, was, is, changed);
    }
    return result;
}

/* The other file of a split index is a job's to write. */
static const struct git_index_entry *find_seen(const struct git_index *index, const char *name)
{
    const struct git_index_entry *entry = index->link.length == 0 ? may_track(index, name) : NULL;

    return entry && strcmp(entry->name, name) == 0 && !git_index_is_unseen(entry) ? entry : NULL;
}

/* Spoils each protected entry of a main index that claims a content which its file never had. */
static bool spoil_unseen(const struct control *control, const struct git_index *old,
                         struct git_index *new)
{
    struct strings protected = {0};
    struct tracked file;
    struct stat status;
    struct bytes text;
    bool any = false;

    if (strcmp(control->path, path_join(control->arena, control->top, ".git/index")) == 0)
        find_limits(control, new, &protected);
    for (size_t i = 0; protected.count > 0 && i < new->count; i++) {
        CLEANUP_ARENA struct arena arena = {0};
        struct git_index_entry *is = &new->entries[i];

        locate(control, &protected, is, &file);
        if (file.reach != REACH_PROTECTED || git_index_is_unseen(is))
            continue;
        const struct git_index_entry *was = find_seen(old, is->name);
        if ((was && git_index_same_content(new, was, is)) ||
            (guard_read(&arena, AT_FDCWD, file.path, GUARD_MAX_FILE_BYTES, &text) == 0 &&
             lstat(file.path, &status) == 0 && git_index_holds(new, is, text, status.st_mode)))
            continue;
        git_index_spoil(is);
        any = true;
    }
    return any;
}

bool index_mask_has_seen(const struct control *control, const char *name, struct bytes text,
                         mode_t mode)
{
    CLEANUP_ARENA struct arena arena = {0};
    struct strings protected = {0};
    struct git_index index;
    struct tracked file;
    struct bytes stored;

    guard_read(&arena, AT_FDCWD, control->path, INDEX_MAX_BYTES, &stored);
    const struct git_index_entry *entry =
        git_index_parse(&arena, stored, &index) ? find_seen(&index, name) : NULL;
    if (!entry)
        return false;
    find_limits(control, &index, &protected);
    locate(control, &protected, entry, &file);
    return file.reach == REACH_PROTECTED && git_index_holds(&index, entry, text, mode);
}

/* `git add -A` must not pick up what a sweep has set aside. */
static bool drop_untrusted(const struct git_index *old, struct git_index *new)
{
    size_t count = new->count;

    new->count = 0;
    for (const struct git_index_entry *at = new->entries; at < new->entries + count; at++)
        if (!strstr(at->name, UNTRUSTED_MARK) ||
            fnmatch("*" UNTRUSTED_MARK
                    "[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f]*",
                    at->name, 0) != 0 ||
            may_track(old, at->name))
            new->entries[new->count++] = *at;
    return new->count < count;
}

int index_mask_lift(const struct control *control, struct bytes before, struct bytes *after)
{
    struct refusals *refusals = &control->guard->shared->refusals;
    CLEANUP_BUFFER struct buffer out = {0};
    struct git_index old = {0}, new;

    if ((before.length > 0 && !load(control, before, &old)) || !load(control, *after, &new) ||
        (old.count > 0 && old.hash_bytes != new.hash_bytes))
        return vet_unreadable(control);
    bool changed = drop_untrusted(&old, &new);
    if (changed)
        new.extensions.length = 0; /* caches, of the entries as git left them */
    /* A first index contradicts nothing. */
    int result = before.length > 0 ? lift_entries(control, &old, &new, &changed) : 0;
    if (result < 0)
        return result;
    changed |= spoil_unseen(control, &old, &new);
    /* One that had read the marks has got through. */
    struct writer *writer = find_writer(control->pid);
    if (writer) {
        refusals_withdraw(refusals, control->top);
        for (; writer->refused.count > 0; writer->refused.count--)
            refusals_withdraw(refusals, writer->refused.items[writer->refused.count - 1]);
    }
    if (changed) {
        git_index_write(&new, &out);
        *after = (struct bytes){arena_copy(control->arena, out.data, out.length), out.length};
    }
    return 0;
}

/* A new index would lack the hidden files. */
int index_mask_vet_removal(const struct control *control, struct bytes before)
{
    struct git_index index;
    struct tracked file;

    if (!load(control, before, &index))
        return 0;
    for (size_t i = 0; i < index.count; i++) {
        locate(control, &(struct strings){0}, &index.entries[i], &file);
        if (file.reach == REACH_HIDDEN)
            return refuse(control, &file);
    }
    return 0;
}
