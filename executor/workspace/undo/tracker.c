#include "executor/workspace/undo/tracker.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "executor/workspace/undo/summary.h"
#include "lib/path.h"

/* Each level of a folder that is being renamed holds a descriptor. */
#define MAX_DEPTH 200

struct tracker {
    bool begun; /* only at the first call that matters, so that other jobs cost nothing */
    bool overruled;
    struct tracking tracking;
};

/* Both sides of a rename, as they grow on the way down a folder. */
struct move {
    struct tracking *tracking;
    bool from_inside, to_inside;
    char from[PATH_MAX], to[PATH_MAX];
};

static unsigned wants(const struct layout *layout)
{
    return layout->plan->confinement.undo
               ? OP_WRITE | OP_CREATE | OP_REMOVE | OP_RENAME | OP_LINK | OP_CHMOD
               : 0;
}

/* True where the job sees something of the sandbox's own, and not the host's file. */
static bool is_covered(const struct layout *layout, const char *path)
{
    const struct entry *top = NULL;

    if (layout->real_home >= 0 && path_within(path, layout->workspace) &&
        strncmp(path + strlen(layout->workspace), "/.", 2) == 0)
        return true;
    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++)
        if (at->kind >= ENTRY_SCRATCH && !at->dropped && path_within(path, at->path))
            top = at;
    return top && (top->kind == ENTRY_SCRATCH || top->kind == ENTRY_HIDDEN);
}

static bool is_inside(const struct layout *layout, const char *path)
{
    return *path && version_below_root(path) && !is_covered(layout, path);
}

static void begin(struct broker_job *job, struct tracker *tracker)
{
    if (tracker->begun)
        return;
    tracker->begun = true;
    int result = tracking_begin(&tracker->tracking, job->broker->layout, job->broker->proc,
                                job->members, job->undo.id);
    if (result < 0)
        broker_note(job, "nothing was saved for undo, as the store cannot be used: %s",
                    strerror(-result));
}

static bool lengthen(char path[PATH_MAX], size_t length, const char *name)
{
    return (size_t)snprintf(path + length, PATH_MAX - length, "/%s", name) < PATH_MAX - length;
}

/* A file that only moves stays intact, but one that leaves the workspace is out of our sight. */
static void track_move(struct move *move, int depth)
{
    struct tracking *tracking = move->tracking;
    size_t from_length = strlen(move->from), to_length = strlen(move->to);
    struct version moved, replaced;

    if (depth > 0 && move->from_inside && is_covered(tracking->keeper.layout, move->from))
        return;
    /* Else the new name would seem to be the job's own work. */
    if (version_at(move->from, &moved) < 0) {
        store_note_gap(&tracking->keeper, GAP_TOO_DEEP);
        return;
    }
    if (move->to_inside)
        tracking_touch(tracking, move->to, &replaced);
    if (move->from_inside)
        tracking_touch(tracking, move->from, &moved);
    if (!move->to_inside)
        tracking_preserve(tracking, move->from, &moved, false);
    if (!S_ISDIR(moved.mode) || (tracking->keeper.header.gaps & GAP_TOO_MANY))
        return;

    CLEANUP_DIR DIR *listing = depth == MAX_DEPTH ? NULL : version_list(move->from);
    if (!listing)
        store_note_gap(&tracking->keeper, GAP_TOO_DEEP);
    for (const struct dirent *entry; (entry = io_next_entry(listing));) {
        if (lengthen(move->from, from_length, entry->d_name) &&
            lengthen(move->to, to_length, entry->d_name))
            track_move(move, depth + 1);
        else
            store_note_gap(&tracking->keeper, GAP_TOO_DEEP);
    }
}

static void track_one_way(struct tracking *tracking, const char *from, const char *to)
{
    static struct move move;

    move.tracking = tracking;
    move.from_inside = is_inside(tracking->keeper.layout, from);
    move.to_inside = is_inside(tracking->keeper.layout, to);
    snprintf(move.from, sizeof(move.from), "%s", from);
    snprintf(move.to, sizeof(move.to), "%s", to);
    track_move(&move, 0);
}

static uint64_t mount_of_parent(const char *path)
{
    char parent[PATH_MAX];
    struct statx status;

    snprintf(parent, sizeof(parent), "%.*s", (int)(path_name(path) - path), path);
    return statx(AT_FDCWD, parent, 0, STATX_MNT_ID, &status) < 0 ? 0 : status.stx_mnt_id;
}

static void track_rename(struct tracking *tracking, const struct call_seen *call)
{
    const struct layout *layout = tracking->keeper.layout;
    struct version replaced;

    /* It will fail, and `mv` will copy instead. */
    if (is_inside(layout, call->from) != is_inside(layout, call->path) &&
        mount_of_parent(call->from) != mount_of_parent(call->path))
        return;
    track_one_way(tracking, call->from, call->path);
    if (call->flags & RENAME_EXCHANGE)
        track_one_way(tracking, call->path, call->from);
    else if (!(call->flags & RENAME_NOREPLACE) && is_inside(layout, call->path) &&
             version_at(call->path, &replaced) == 0)
        tracking_preserve(tracking, call->path, &replaced, true);
}

/* With a name outside the workspace, the file could be written unseen. */
static void track_link(struct tracking *tracking, const struct call_seen *call)
{
    const struct layout *layout = tracking->keeper.layout;
    struct version now;

    if (is_inside(layout, call->path))
        tracking_touch(tracking, call->path, &now);
    if (is_inside(layout, call->from) && tracking_touch(tracking, call->from, &now) &&
        *call->path && !is_inside(layout, call->path) &&
        mount_of_parent(call->from) == mount_of_parent(call->path))
        tracking_preserve(tracking, call->from, &now, false);
}

static void track_path(struct tracking *tracking, const struct call_seen *call)
{
    struct version now;

    if (call->operation == OP_CHMOD && version_at(call->path, &now) == 0 && S_ISDIR(now.mode))
        tracking_settle_now(tracking, call->path);
    tracking_touch(tracking, call->path, &now);
    if (call->operation & (OP_WRITE | OP_REMOVE))
        tracking_preserve(tracking, call->path, &now, call->operation == OP_REMOVE);
}

/* A ref that has no file of its own has its old value in packed-refs, which a later gc replaces. */
static void keep_packed_refs(struct tracking *tracking, const char *ref)
{
    char path[PATH_MAX];

    for (const char *at = version_below_root(ref); at && (at = strstr(at, "/refs/")); at++) {
        snprintf(path, sizeof(path), "%.*s/packed-refs", (int)(at - ref), ref);
        tracking_keep(tracking, path);
    }
}

static void wake(struct broker_job *job, void *state)
{
    struct tracker *tracker = state;

    tracking_settle(&tracker->tracking);
    broker_wake_at(job, state, tracking_next_ms(&tracker->tracking));
}

static void track(struct broker_job *job, void *state, const struct call_seen *call)
{
    const struct layout *layout = job->broker->layout;
    struct tracker *tracker = state;
    struct tracking *tracking = &tracker->tracking;

    /* Until it has an id, the calls are the stub's own. */
    if (!*job->undo.id ||
        (!call->unreadable && !is_inside(layout, call->path) && !is_inside(layout, call->from)))
        return;
    begin(job, tracker);
    tracking->thread = call->thread;
    tracking->call_number = call->data ? call->data->nr : -1;
    if (!call->unreadable && (call->operation & (OP_RENAME | OP_LINK)))
        keep_packed_refs(tracking, call->path);
    if (call->unreadable)
        store_note_gap(&tracking->keeper,
                       call->unreadable == ENAMETOOLONG ? GAP_TOO_DEEP : GAP_UNREADABLE);
    else if (call->operation == OP_LINK)
        track_link(tracking, call);
    else if (call->operation != OP_RENAME)
        track_path(tracking, call);
    else if (*call->from && *call->path)
        track_rename(tracking, call);
    broker_wake_at(job, state, tracking_next_ms(tracking));
}

static int on_call(struct broker_job *job, void *state, const struct call_seen *call)
{
    struct tracking *tracking = &((struct tracker *)state)->tracking;

    tracking->lost_a_file = false;
    track(job, state, call);
    return job->undo.must_save && tracking->lost_a_file ? -EDQUOT : BROKER_CONTINUE;
}

static void on_announced(struct broker_job *job, void *state, const struct call_seen *call)
{
    ((struct tracker *)state)->overruled = true;
    track(job, state, call);
}

static void finish(struct broker_job *job, void *state)
{
    struct tracker *tracker = state;
    struct tracking *tracking = &tracker->tracking;
    CLEANUP_BUFFER struct buffer summary = {0};

    if (!*job->undo.id)
        return;
    if (!job->attended) {
        broker_note(job, "its changes were not tracked and cannot be undone, since the daemon "
                         "runs under another program's seccomp listener");
        return;
    }
    if (tracker->begun)
        tracking_finish(tracking);
    bool any = summary_encode(tracking, job->broker->layout->workspace, &summary);
    if (tracker->begun) {
        store_end(&tracking->keeper, job->broker->proc, job->undo.id, any);
        tracking_free(tracking);
    }
    broker_send(job, MESSAGE_CHANGES, summary.data, summary.length);
}

bool tracker_has_work(const struct broker_job *job)
{
    const struct tracker *tracker = broker_state(job, &undo_handler);

    return tracker && tracker->begun;
}

bool tracker_was_overruled(const struct broker_job *job)
{
    const struct tracker *tracker = broker_state(job, &undo_handler);

    return tracker && tracker->overruled;
}

const struct broker_handler undo_handler = {
    .wants = wants,
    .state_bytes = sizeof(struct tracker),
    .call = on_call,
    .announced = on_announced,
    .wake = wake,
    .finish = finish,
};
