#include "executor/workspace/undo/tracked.h"

#include <fcntl.h>
#include <string.h>

#include "executor/workspace/undo/writers.h"
#include "lib/alloc.h"
#include "lib/path.h"

/* hsearch() has a struct entry too. */
#define entry hsearch_entry
#include <search.h>
#undef entry

/* An init is outside its job's limits. This holds about 350,000 paths. */
#define MAX_MEMORY_BYTES (96 * MIB)
/* Past this, a job's files are known by size and time alone. Opening one costs as a block does. */
#define MAX_JOB_HASHED_BYTES (512 * MIB)
#define OPENING_BYTES (16 * KIB)

#define RECENT_MS 20
#define BUSY_MS 250
/* The job's next call waits while we work. */
#define SLICE_US 200

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct tracked *)a)->change.path,
                  ((const struct tracked *)b)->change.path);
}

static int compare_inodes(const void *left, const void *right)
{
    uint64_t a = ((const struct tracked *)left)->change.entry.before.inode;
    uint64_t b = ((const struct tracked *)right)->change.entry.before.inode;

    return (a > b) - (a < b);
}

static struct tracked *find(const struct tracked *key, void *const *tree,
                            int (*compare)(const void *, const void *))
{
    struct tracked **node = tfind(key, tree, compare);

    return node ? *node : NULL;
}

/* The entry of the name that this file had before the job, if it was there and has been touched. */
static struct tracked *find_origin(const struct tracking *tracking, const struct version *file)
{
    return S_ISREG(file->mode) ? find(&(struct tracked){.change.entry.before.inode = file->inode},
                                      &tracking->by_inode, compare_inodes)
                               : NULL;
}

static void update(struct tracking *tracking, const struct tracked *tracked)
{
    store_update(&tracking->keeper, &tracked->change, tracked->place);
}

static void wait_in(struct tracked *tracked, struct waiting_list *list, int64_t due_ms)
{
    if (tracked->waits_in)
        TAILQ_REMOVE(tracked->waits_in, tracked, waiting);
    tracked->waits_in = list;
    tracked->due_ms = due_ms;
    if (list)
        TAILQ_INSERT_TAIL(list, tracked, waiting);
}

int tracking_begin(struct tracking *tracking, const struct layout *layout, int proc,
                   const struct membership *members, const char *id)
{
    *tracking = (struct tracking){.proc = proc, .members = members};
    TAILQ_INIT(&tracking->recent);
    TAILQ_INIT(&tracking->busy);
    return store_begin(&tracking->keeper, layout, id);
}

static void share_content(struct journal_entry *to, const struct journal_entry *from)
{
    to->before = from->before;
    to->content = from->content;
    to->saved_as = from->saved_as;
    to->failure = from->failure;
}

static void enter_file(struct tracking *tracking, struct tracked *tracked)
{
    struct tracked *origin = find_origin(tracking, &tracked->change.entry.before);

    tracked->change.entry.content = CONTENT_INTACT;
    if (!origin) {
        while (!tsearch(tracked, &tracking->by_inode, compare_inodes))
            alloc_failed();
    } else if (origin->change.entry.before.links > 1) {
        /* The job may have changed the file through its other name already. */
        share_content(&tracked->change.entry, &origin->change.entry);
        tracked->twin = origin->twin;
        origin->twin = tracked;
    } else {
        /* Somebody else has moved it here, or its number has come round again. */
        store_save(&tracking->keeper, tracked->change.path, &tracked->change.entry.before, false,
                   &tracked->change.entry);
    }
}

static struct tracked *add(struct tracking *tracking, const char *path, const struct version *now)
{
    if ((int64_t)tracking->arena.bytes > MAX_MEMORY_BYTES) {
        store_note_gap(&tracking->keeper, GAP_TOO_MANY);
        return NULL;
    }
    struct tracked *tracked = arena_alloc(&tracking->arena, 1, sizeof(*tracked));
    struct journal_entry *entry = &tracked->change.entry;

    *entry = (struct journal_entry){
        .path_bytes = (uint32_t)strlen(path) + 1, .touched_ns = journal_now_ns(), .before = *now};
    tracked->change.path = arena_string(&tracking->arena, path);
    tracked->twin = tracked;
    tracked->next = tracking->all;
    tracking->all = tracked;
    while (!tsearch(tracked, &tracking->by_path, compare_paths))
        alloc_failed();
    if (S_ISREG(now->mode))
        enter_file(tracking, tracked);
    else if (S_ISLNK(now->mode))
        store_save(&tracking->keeper, path, now, false, entry);
    tracked->place = store_append(&tracking->keeper, &tracked->change);
    return tracked;
}

struct tracked *tracking_touch(struct tracking *tracking, const char *path, struct version *now)
{
    /* The job may reach it all the same, from a folder that it is in or has open. */
    if (version_at(path, now) < 0) {
        store_note_gap(&tracking->keeper, GAP_TOO_DEEP);
        return NULL;
    }
    struct tracked *tracked =
        find(&(struct tracked){.change.path = path}, &tracking->by_path, compare_paths)
            ?: add(tracking, path, now);
    if (!tracked)
        return NULL;
    struct journal_entry *entry = &tracked->change.entry;

    if (entry->settled_ns) {
        bool untouched = now->inode == entry->after.inode && now->ctime_ns == entry->after.ctime_ns;

        entry->contested |= !untouched && !version_matches(path, now, &entry->after);
        entry->settled_ns = 0;
        update(tracking, tracked);
    }
    entry->after = *now; /* to tell by when the call has taken effect */
    tracked->thread = tracking->thread;
    tracked->call_number = tracking->call_number;
    tracked->user_ticks = -1;
    wait_in(tracked, &tracking->recent, clock_now_ms() + RECENT_MS);
    return tracked;
}

void tracking_preserve(struct tracking *tracking, const char *path, const struct version *now,
                       bool doomed)
{
    struct tracked *origin = find_origin(tracking, now);

    if (!origin)
        return;
    struct journal_entry *entry = &origin->change.entry;
    const struct journal_entry was = *entry;

    origin->was_written |= !doomed;
    tracking->lost_a_file |= was.content == CONTENT_UNSAVED;
    /* A link is spoilt by a write, which can come if the removal failed or there is another name.
     */
    if (was.content != CONTENT_INTACT && (was.content != CONTENT_LINKED || doomed))
        return;
    store_save(&tracking->keeper, path, now, doomed, entry);
    tracking->lost_a_file |= entry->content == CONTENT_UNSAVED;
    update(tracking, origin);
    for (struct tracked *twin = origin->twin; twin != origin; twin = twin->twin) {
        share_content(&twin->change.entry, entry);
        update(tracking, twin);
    }
    store_discard(&tracking->keeper, &was);
}

static bool may_be_in_call(const struct tracking *tracking, struct tracked *tracked)
{
    if (tracked->thread == tracking->thread && tracked->call_number != tracking->call_number)
        return false;
    return writers_may_be_in_call(tracking->proc, tracked->thread, tracked->call_number,
                                  &tracked->user_ticks);
}

/* The quick way first: a read lease is granted only if nobody at all can write to the file. */
static bool job_may_write(const struct tracking *tracking, const struct tracked *tracked, int file)
{
    if (fcntl(file, F_SETLEASE, F_RDLCK) == 0 && fcntl(file, F_SETLEASE, F_UNLCK) == 0)
        return false;
    /* An installer has hundreds open at once, each for a moment. */
    if (errno == EAGAIN && tracked->waits_in == &tracking->recent)
        return true;
    return writers_in_job(tracking->members, tracked->change.path);
}

static uint64_t hash_within_budget(struct tracking *tracking, int file, int64_t size)
{
    if (size > MAX_HASHED_BYTES || tracking->hashed_bytes > MAX_JOB_HASHED_BYTES)
        return 0;
    tracking->hashed_bytes += size + OPENING_BYTES;
    return version_hash(file, size);
}

/* Until the job has `ended`: -EAGAIN to try again, and any other errno to wait for its end. */
static int settle(struct tracking *tracking, struct tracked *tracked, bool ended)
{
    struct journal_entry *entry = &tracked->change.entry;
    CLEANUP_CLOSE int file = -1;
    struct version now;

    int result = version_at(tracked->change.path, &now);
    if (result < 0)
        return result;
    if (!ended && now.inode == entry->after.inode && now.ctime_ns == entry->after.ctime_ns &&
        may_be_in_call(tracking, tracked))
        return -EAGAIN;
    if (S_ISREG(now.mode))
        file = version_open(tracked->change.path);
    if (S_ISREG(now.mode) && !ended) {
        /* The job can write it by another name without touching this one. */
        if (now.links > 1)
            return -EMLINK;
        if (job_may_write(tracking, tracked, file))
            return -EAGAIN;
        result = file < 0 ? version_at(tracked->change.path, &now) : version_of(file, &now);
        if (result < 0)
            return result;
    }
    if (S_ISREG(now.mode))
        now.hash = hash_within_budget(tracking, file, now.size);
    entry->after = now;
    entry->settled_ns = journal_now_ns();
    update(tracking, tracked);
    return 0;
}

void tracking_keep(struct tracking *tracking, const char *path)
{
    struct tracked *tracked =
        find(&(struct tracked){.change.path = path}, &tracking->by_path, compare_paths);
    struct version now;

    if (!tracked && (tracked = tracking_touch(tracking, path, &now))) {
        tracking_preserve(tracking, path, &now, false);
        /* At once, or what somebody else writes next would pass for the job's. */
        settle(tracking, tracked, true);
        wait_in(tracked, NULL, 0);
    }
    if (tracked)
        tracked->is_kept = true;
}

static void try_settling(struct tracking *tracking, struct tracked *tracked, int64_t now_ms)
{
    bool again = settle(tracking, tracked, false) == -EAGAIN;

    wait_in(tracked, again ? &tracking->busy : NULL, now_ms + BUSY_MS);
}

static struct tracked *next_due(const struct tracking *tracking)
{
    struct tracked *recent = TAILQ_FIRST(&tracking->recent), *busy = TAILQ_FIRST(&tracking->busy);

    return !recent || (busy && busy->due_ms < recent->due_ms) ? busy : recent;
}

int64_t tracking_next_ms(const struct tracking *tracking)
{
    const struct tracked *tracked = next_due(tracking);

    return tracked ? tracked->due_ms : INT64_MAX;
}

void tracking_settle(struct tracking *tracking)
{
    int64_t now_ms = clock_now_ms(), end_us = clock_now_us() + SLICE_US;
    struct tracked *tracked;

    while ((tracked = next_due(tracking)) && tracked->due_ms <= now_ms && clock_now_us() < end_us)
        try_settling(tracking, tracked, now_ms);
}

void tracking_settle_now(struct tracking *tracking, const char *folder)
{
    while (!TAILQ_EMPTY(&tracking->recent))
        try_settling(tracking, TAILQ_FIRST(&tracking->recent), clock_now_ms());
    for (struct tracked *busy = TAILQ_FIRST(&tracking->busy), *next; busy; busy = next) {
        next = TAILQ_NEXT(busy, waiting);
        if (path_within(busy->change.path, folder) && settle(tracking, busy, false) != -EAGAIN)
            wait_in(busy, NULL, 0);
    }
}

/* So that a file which was written again with the same bytes is no change. */
static void hash_old_content(struct tracking *tracking, struct tracked *tracked)
{
    struct journal_entry *entry = &tracked->change.entry;

    if ((entry->content != CONTENT_COPIED && entry->content != CONTENT_LINKED) ||
        !S_ISREG(entry->before.mode) || !entry->after.hash ||
        (entry->before.size != entry->after.size && !(entry->after.hash & HASH_OF_INDEX)))
        return;
    CLEANUP_CLOSE int saved = store_open_saved(tracking->keeper.folder, entry);

    entry->before.hash = hash_within_budget(tracking, saved, entry->before.size);
    update(tracking, tracked);
}

static bool content_is_needed(const struct tracked *tracked)
{
    const struct tracked *name = tracked;

    do {
        if (name->is_kept || !name->change.entry.settled_ns || change_is_real(&name->change))
            return true;
    } while ((name = name->twin) != tracked);
    return false;
}

static bool has_unknown_names(const struct tracked *tracked)
{
    uint32_t known = 1;

    for (const struct tracked *twin = tracked->twin; twin != tracked; twin = twin->twin)
        known++;
    return known < tracked->change.entry.before.links;
}

/* Takes each file that is still in the workspace out of `by_inode`. */
static void strike_off(struct tracking *tracking, const struct tracked *tracked)
{
    struct tracked *origin = find_origin(tracking, &tracked->change.entry.after);

    if (origin)
        tdelete(origin, &tracking->by_inode, compare_inodes);
}

void tracking_finish(struct tracking *tracking)
{
    for (struct tracked *tracked = tracking->all; tracked; tracked = tracked->next) {
        if (!tracked->change.entry.settled_ns)
            settle(tracking, tracked, true);
        hash_old_content(tracking, tracked);
        strike_off(tracking, tracked);
    }
    for (struct tracked *tracked = tracking->all; tracked; tracked = tracked->next) {
        struct journal_entry *entry = &tracked->change.entry;
        bool is_gone = find_origin(tracking, &entry->before);

        if (is_gone && tracked->was_written && has_unknown_names(tracked))
            store_note_gap(&tracking->keeper, GAP_OTHER_NAMES);
        /* Its removal failed. As a link, it would change with the file. */
        if (entry->content == CONTENT_LINKED && !is_gone) {
            store_discard(&tracking->keeper, entry);
            entry->content = CONTENT_INTACT;
            update(tracking, tracked);
        } else if (entry->content == CONTENT_INTACT && is_gone) {
            entry->content = CONTENT_UNSAVED;
            entry->failure = ESTALE;
            update(tracking, tracked);
        } else if (!content_is_needed(tracked)) {
            store_discard(&tracking->keeper, entry);
        }
    }
}

static void keep_node(void *node)
{
    (void)node;
}

void tracking_free(struct tracking *tracking)
{
    tdestroy(tracking->by_path, keep_node);
    tdestroy(tracking->by_inode, keep_node);
    arena_free(&tracking->arena);
}
