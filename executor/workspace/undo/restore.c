/*
 * Undoes a job in passes. Each can be taken again from the start, so an undo that is killed is
 * finished by the next. No symlink is followed.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "executor/workspace/undo/conflicts.h"
#include "executor/workspace/undo/folders.h"
#include "executor/workspace/undo/refs.h"
#include "executor/workspace/undo/repositories.h"
#include "lib/changes.h"
#include "lib/path.h"
#include "lib/tree.h"

/* In the job's folder in the store. It outlasts an undo only if that is killed. */
#define UNDER_WAY "undoing"
/* Likewise: a symlink to the file that is being written in place. */
#define REWRITING "rewriting"
#define SECOND_NS 1000000000

struct restorer {
    struct review *review;
    bool cut_short;
    bool keeps_new_files;
    size_t restored, failed;
};

/* A name in an open folder. `dir` is a negative errno if that could not be opened. */
struct spot {
    int dir;
    const char *name;
};

static void spot_close(struct spot *spot)
{
    fd_close(&spot->dir);
}

#define CLEANUP_SPOT __attribute__((cleanup(spot_close)))

/* Makes again the folders on the way that somebody has removed since. */
static struct spot open_spot(const char *path, bool make)
{
    char parent[PATH_MAX];

    snprintf(parent, sizeof(parent), "%.*s", (int)MAX(path_name(path) - path - 1, 1), path);
    int dir = version_openat(AT_FDCWD, parent, O_PATH | O_DIRECTORY);
    if (dir == -ENOENT && make) {
        CLEANUP_SPOT struct spot above = open_spot(parent, true);

        if (mkdirat(above.dir, above.name, ACCESSPERMS) == 0)
            return open_spot(path, false);
    }
    return (struct spot){dir, path_name(path)};
}

/* chmod() by name would follow a symlink that was swapped in. */
static int set_mode(const char *path, mode_t mode)
{
    CLEANUP_CLOSE int file = version_openat(AT_FDCWD, path, O_PATH);
    struct stat status;
    char link[32];

    if (file < 0 || fstat(file, &status) < 0)
        return file < 0 ? file : -errno;
    if (status.st_mode == mode || S_ISLNK(status.st_mode))
        return status.st_mode == mode ? 0 : -ELOOP;
    snprintf(link, sizeof(link), "/proc/self/fd/%d", file);
    return checked(chmod(link, mode & ALLPERMS));
}

static void give_up(struct restorer *self, struct step *step, const char *why)
{
    review_tell("not restored: %s: %s", review_name(self->review, step->change), why);
    step->wanted = false;
    self->failed++;
}

static void check(struct restorer *self, struct step *step, int result)
{
    if (result == -EROFS || result == -EBUSY)
        give_up(self, step, "the sandbox guards it or shows it read-only");
    else if (result == -EDQUOT)
        give_up(self, step, "what is there now cannot be saved; --force overwrites it for good");
    else if (result < 0)
        give_up(self, step, strerror(-result));
}

static void unlock_folder(struct step *step)
{
    step->unlocked = S_ISDIR(step->now.mode) && (step->now.mode & S_IRWXU) != S_IRWXU &&
                     set_mode(step->change->path, step->now.mode | S_IRWXU) == 0;
}

/* With the file's own extension, by which the guards tell git's sample hooks from real ones. */
static const char *spare_name(const struct review *review, const struct step *step)
{
    return arena_printf(review->arena, ".sandglass-undo-%s-%td%.16s", review->id,
                        step - review->steps, strrchr(path_name(step->change->path), '.') ?: "");
}

/* Where a file waits between its new name and its old: in the nearest folder that is to stay. */
static const char *waiting_place(const struct review *review, const struct step *step)
{
    const char *folder = step->source->change->path;
    const struct change *change;

    do
        folder = path_parent(review->arena, folder);
    while ((change = journal_find(&review->journal, folder)) &&
           !S_ISDIR(change->entry.before.mode));
    return arena_printf(review->arena, "%s/.moved%s", folder, spare_name(review, step));
}

static int move(const char *old_path, const char *new_path)
{
    CLEANUP_SPOT struct spot from = open_spot(old_path, false);
    CLEANUP_SPOT struct spot to = open_spot(new_path, from.dir >= 0);

    if (from.dir < 0 || to.dir < 0)
        return from.dir < 0 ? from.dir : to.dir;
    return checked(renameat(from.dir, from.name, to.dir, to.name));
}

static bool is_saved(const struct journal_entry *entry)
{
    return entry->content == CONTENT_COPIED || entry->content == CONTENT_LINKED;
}

static bool is_back(const struct step *step)
{
    return step->now.inode == step->change->entry.before.inode;
}

static void set_aside_moved(struct restorer *self, struct step *step)
{
    const struct journal_entry *entry = &step->change->entry;
    struct version waiting;

    if (!step->source || is_back(step))
        return;
    struct step *source = step->source;
    const char *place = waiting_place(self->review, step);
    if (version_at(place, &waiting) == 0 && waiting.mode)
        return;
    struct version left = source->change->entry.after;
    left.mode = source->now.mode;
    step->is_stale =
        !is_saved(entry) && !version_matches(source->change->path, &source->now, &left);
    int result =
        S_ISREG(source->now.mode) && !is_back(source) ? move(source->change->path, place) : -ENOENT;
    if (result == 0) {
        source->now = (struct version){0};
    } else if (is_saved(entry)) {
        step->source = NULL;
    } else if (result == -ENOENT) {
        give_up(self, step, "the job moved it, and it is no longer there");
    } else {
        source->wanted = false; /* it is the only copy */
        check(self, step, result);
    }
}

static void drop_unsaved(struct restorer *self, struct step *step)
{
    const struct journal_entry *entry = &step->change->entry;

    if (entry->content != CONTENT_UNSAVED)
        return;
    /* As after `gzip FILE` or `cp FILE FILE.bak`, a new file may be all that is left of it. */
    self->keeps_new_files |= !self->review->force;
    give_up(self, step, change_failure(step->change));
    /* Its name and its mode can still be put back. */
    step->wanted = step->source || is_back(step);
    self->restored -= step->wanted;
}

static void drop_obstructed(struct restorer *self, struct step *step)
{
    if (step->obstacle)
        give_up(self, step, step->obstacle);
}

static void remove_sockets(const char *path)
{
    CLEANUP_DIR DIR *listing =
        io_list_folder(version_openat(AT_FDCWD, path, O_RDONLY | O_DIRECTORY));

    for (const struct dirent *entry; (entry = io_next_entry(listing));)
        if (entry->d_type == DT_SOCK)
            unlinkat(dirfd(listing), entry->d_name, 0);
}

static int remove_folder(const struct step *step, struct spot spot, bool force)
{
    int result = checked(unlinkat(spot.dir, spot.name, AT_REMOVEDIR));

    if (result != -ENOTEMPTY)
        return result;
    if (force && step->change->entry.before.mode) {
        CLEANUP_CLOSE int proc = open("/proc", O_PATH | O_CLOEXEC);

        return tree_remove(proc, spot.dir, spot.name);
    }
    remove_sockets(step->change->path);
    return checked(unlinkat(spot.dir, spot.name, AT_REMOVEDIR));
}

/* Removes what was not there, and what rename() could not replace. */
static void clear_away(struct restorer *self, struct step *step)
{
    mode_t old = step->change->entry.before.mode;

    if (!step->now.mode || (old && S_ISDIR(old) == S_ISDIR(step->now.mode)))
        return;
    if (!old && self->keeps_new_files && S_ISREG(step->now.mode)) {
        give_up(self, step, "it may hold what could not be saved; --force removes it");
        return;
    }
    CLEANUP_SPOT struct spot spot = open_spot(step->change->path, false);
    int result = spot.dir < 0              ? spot.dir
                 : S_ISDIR(step->now.mode) ? remove_folder(step, spot, self->review->force)
                                           : checked(unlinkat(spot.dir, spot.name, 0));
    if (result == -ENOTEMPTY && !old) {
        review_tell("kept %s, which is not empty", review_name(self->review, step->change));
        step->wanted = false;
    } else if (result == 0 || result == -ENOENT) {
        step->now = (struct version){0};
        step->unlocked = false;
    } else {
        check(self, step, result);
    }
}

static void make_folder(struct restorer *self, struct step *step)
{
    if (!S_ISDIR(step->change->entry.before.mode) || S_ISDIR(step->now.mode))
        return;
    CLEANUP_SPOT struct spot spot = open_spot(step->change->path, true);

    check(self, step, spot.dir < 0 ? spot.dir : checked(mkdirat(spot.dir, spot.name, S_IRWXU)));
}

/*
 * A file that the job changed gets the present time, or make would take what was built from the
 * job's version to be up to date. One too large to hash is known by its time, so it keeps that.
 */
static int fill(const struct review *review, const struct change *change, int file,
                bool is_old_file)
{
    const struct journal_entry *entry = &change->entry;
    CLEANUP_CLOSE int saved = store_open_saved(review->folder, entry);
    const struct timespec times[] = {
        {.tv_nsec = UTIME_OMIT},
        {entry->before.mtime_ns / SECOND_NS, MAX(entry->before.mtime_ns % SECOND_NS, 0)}};
    struct version version;

    int result = saved < 0 ? saved : version_of(saved, &version);
    if (result == 0 && entry->content == CONTENT_COPIED && version.size == 0 && entry->before.size)
        result = -ENODATA; /* as a power cut can leave it */
    if (result == 0 && is_old_file)
        result = checked(ftruncate(file, 0));
    if (result == 0)
        result = store_copy(saved, file, version.size, INT64_MAX);
    if (result == 0 && !is_old_file && !store_copy_attributes(saved, file))
        review_tell("%s cannot get back its group or its ACL", review_name(review, change));
    if (result == 0 && (!entry->after.mode || entry->before.size > MAX_HASHED_BYTES))
        futimens(file, times);
    return result;
}

static int make_symlink(const struct review *review, const struct journal_entry *entry,
                        struct spot spot)
{
    CLEANUP_CLOSE int saved = store_open_saved(review->folder, entry);
    char target[PATH_MAX] = "";

    if (saved < 0)
        return saved;
    return read(saved, target, sizeof(target) - 1) < 0
               ? -errno
               : checked(symlinkat(target, spot.dir, spot.name));
}

static int make_node(const struct review *review, const struct step *step, struct spot spot)
{
    const struct journal_entry *entry = &step->change->entry;
    struct version first;

    if (step->twin && version_at(step->twin->change->path, &first) == 0 && S_ISREG(first.mode)) {
        CLEANUP_SPOT struct spot twin = open_spot(step->twin->change->path, false);
        bool is_old = step->twin->wanted || version_same_content(&first, &entry->before);

        if (is_old && linkat(twin.dir, twin.name, spot.dir, spot.name, 0) == 0)
            return 0;
    }
    if (S_ISLNK(entry->before.mode))
        return make_symlink(review, entry, spot);
    if (!S_ISREG(entry->before.mode))
        return checked(mknodat(spot.dir, spot.name, entry->before.mode, 0));
    if (!is_saved(entry))
        return -ENOENT;
    CLEANUP_CLOSE int file = openat(spot.dir, spot.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                    entry->before.mode & ACCESSPERMS);
    int result = file < 0 ? -errno : fill(review, step->change, file, false);

    /* Before it has its name, and only if the umask or a special bit makes that necessary. */
    if (result == 0 && version_of(file, &first) == 0 && first.mode != entry->before.mode)
        result = checked(fchmod(file, entry->before.mode & ALLPERMS));
    return result;
}

static int replace(const struct review *review, const struct step *step)
{
    CLEANUP_SPOT struct spot spot = open_spot(step->change->path, true);
    const struct spot spare = {spot.dir, spare_name(review, step)};

    if (spot.dir < 0)
        return spot.dir;
    if (faccessat(spare.dir, spare.name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        unlinkat(spare.dir, spare.name, 0);
    int result = make_node(review, step, spare);
    if (result == 0)
        result = checked(renameat(spare.dir, spare.name, spot.dir, spot.name));
    /* rename() leaves both names if they are of one file. */
    if (result < 0 || step->twin)
        unlinkat(spare.dir, spare.name, 0);
    return result;
}

/* In place, as the job did: so the file keeps its owner, its other names and its readers. */
static int rewrite(const struct review *review, const struct step *step)
{
    set_mode(step->change->path, step->change->entry.before.mode | S_IWUSR);
    CLEANUP_CLOSE int file = version_openat(AT_FDCWD, step->change->path, O_WRONLY | O_NONBLOCK);

    if (file < 0)
        return file;
    unlinkat(review->folder, REWRITING, 0);
    int result = checked(symlinkat(step->change->path, review->folder, REWRITING))
                     ?: fill(review, step->change, file, true);
    if (result == 0)
        result = set_mode(step->change->path, step->change->entry.before.mode);
    if (result == 0)
        unlinkat(review->folder, REWRITING, 0);
    return result;
}

static int put_back(const struct review *review, struct step *step)
{
    const struct journal_entry *entry = &step->change->entry;
    bool in_place = step->source || is_back(step);
    int result = 0;

    if (step->source && !is_back(step))
        result = move(waiting_place(review, step), step->change->path);
    else if (entry->content == CONTENT_INTACT && !change_left_its_path(step->change))
        in_place = S_ISREG(step->now.mode); /* the job changed only its mode */
    if (result < 0)
        return result;
    bool is_file = is_saved(entry) && S_ISREG(entry->before.mode);
    if (is_file && in_place)
        result = rewrite(review, step);
    /* A running program cannot be written, nor can a file that the guards vet. */
    if ((is_saved(entry) && !is_file) || !in_place || result == -ETXTBSY || result == -EROFS ||
        result == -EACCES)
        result = replace(review, step);
    if (result == -EACCES && is_file && !in_place && S_ISREG(step->now.mode))
        result = rewrite(review, step);
    if (result < 0 || S_ISLNK(entry->before.mode))
        return result;
    return set_mode(step->change->path, entry->before.mode);
}

/* A link in the store changes if the file had another name, or was open in another process. */
static void check_link(struct restorer *self, struct step *step)
{
    const struct journal_entry *entry = &step->change->entry;
    struct version version;

    if (entry->content != CONTENT_LINKED)
        return;
    CLEANUP_CLOSE int saved = store_open_saved(self->review->folder, entry);
    if (version_of(saved, &version) == 0 && !version_same_content(&version, &entry->before))
        give_up(self, step, "it is back, but was written to after the job had deleted it");
}

static void place_first_name(struct restorer *self, struct step *step)
{
    mode_t old = step->change->entry.before.mode;

    if (!old || S_ISDIR(old) || step->twin)
        return;
    int result = put_back(self->review, step);
    check(self, step, result);
    if (result == 0 && step->is_stale)
        give_up(self, step, "it has its name back, but keeps what was written to it since");
    else if (result == 0)
        check_link(self, step);
    if (result < 0 && step->source && !is_back(step))
        review_tell("it is now %s", path_name(waiting_place(self->review, step)));
}

static void place_further_name(struct restorer *self, struct step *step)
{
    if (step->twin)
        check(self, step, put_back(self->review, step));
}

static void place_merged(struct restorer *self)
{
    const struct review *review = self->review;

    for (struct step *step = review->steps; step < review->steps + review->journal.count; step++) {
        if (!step->merged)
            continue;
        check(self, step, refs_write_merged(review, step));
        self->restored += step->wanted;
        step->wanted = false;
    }
}

static void take_pass(struct restorer *self, void (*take)(struct restorer *, struct step *),
                      bool backwards)
{
    size_t count = self->review->journal.count;

    for (size_t i = 0; i < count; i++) {
        struct step *step = &self->review->steps[backwards ? count - 1 - i : i];

        if (step->wanted)
            take(self, step);
    }
}

/* Last, and from the bottom up, since a folder's mode may keep us out. */
static void set_folder_modes(struct restorer *self, bool undone)
{
    for (size_t i = self->review->journal.count; i-- > 0;) {
        struct step *step = &self->review->steps[i];
        const struct journal_entry *entry = &step->change->entry;
        /* An undo that was killed may have left it unlocked. */
        bool left_open = self->cut_short && step->now.mode == (entry->before.mode | S_IRWXU);

        if (undone && S_ISDIR(entry->before.mode) && (step->wanted || left_open))
            check(self, step, set_mode(step->change->path, entry->before.mode));
        else if (step->unlocked)
            set_mode(step->change->path, step->now.mode);
        self->restored += undone && step->wanted;
    }
}

static void take_passes(struct restorer *self)
{
    self->restored = folders_move_back(self->review);
    place_merged(self);
    take_pass(self, drop_obstructed, false);
    take_pass(self, drop_unsaved, false);
    take_pass(self, set_aside_moved, false);
    take_pass(self, clear_away, true);
    take_pass(self, make_folder, false);
    take_pass(self, place_first_name, false);
    take_pass(self, place_further_name, false);
    set_folder_modes(self, true);
}

int restore_all(struct review *review)
{
    struct restorer self = {.review = review};
    char half_written[PATH_MAX] = "";

    self.cut_short = faccessat(review->folder, UNDER_WAY, F_OK, 0) == 0;
    self.cut_short |=
        readlinkat(review->folder, REWRITING, half_written, sizeof(half_written) - 1) > 0;
    /* Before any folder is unlocked. */
    mknodat(review->folder, UNDER_WAY, S_IFREG | S_IRUSR, 0);
    review_look(review, unlock_folder);
    size_t conflicts = conflicts_find(review, self.cut_short, half_written);
    conflicts += repositories_spare(review);
    if (conflicts > 0 && !review->force) {
        set_folder_modes(&self, false);
        if (!self.cut_short)
            unlinkat(review->folder, UNDER_WAY, 0);
        review_tell("nothing was undone; undo the later jobs first, or overwrite with --force");
        return UNDO_REFUSED;
    }
    bool has_gaps = review_tell_gaps(review);
    self.keeps_new_files = !review->force && (review->journal.header.gaps &
                                              (GAP_TOO_DEEP | GAP_TOO_MANY | GAP_UNWRITTEN));
    mknodat(review->folder, STORE_UNFINISHED, S_IFREG | S_IRUSR, 0);
    take_passes(&self);
    unlinkat(review->folder, UNDER_WAY, 0);
    if (self.failed == 0)
        unlinkat(review->folder, STORE_UNFINISHED, 0);
    if (self.restored == 0 && self.failed == 0)
        dprintf(STDOUT_FILENO, "nothing of job %s is left to undo\n", review->id);
    else
        dprintf(STDOUT_FILENO, "put back %zu of the %zu paths that job %s changed\n", self.restored,
                self.restored + self.failed, review->id);
    return self.failed || has_gaps ? UNDO_PARTIAL : UNDO_DONE;
}
