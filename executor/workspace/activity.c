#include "executor/workspace/activity.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "lib/io.h"

#define GROUPS_PER_USER 32
#define BATCH_BYTES (32 * KIB)
/* Twice a full queue. Writers that keep it from emptying must not keep us here. */
#define MAX_BATCHES 128
#define PLACING (FAN_CREATE | FAN_MOVED_TO)
#define REMOVING (FAN_DELETE | FAN_MOVED_FROM)
#define EVENTS (PLACING | REMOVING | FAN_CLOSE_WRITE | FAN_ATTRIB | FAN_ONDIR)
#define GFS2_MAGIC 0x01161970
#define LUSTRE_SUPER_MAGIC 0x0bd00bd0
/* For `lost_at`. The kernel marks where a loss begins, and it may last until the queue is empty. */
#define STILL_LOSING UINT64_MAX
#define SET_ROOM (ACTIVITY_SLOTS / 4 * 3)
#define SET_COMMON_ROOM (ACTIVITY_SLOTS / 2)
/* With a million files spilled, one other in 1,500 seems to be among them. */
#define SPILL_HASHES 3
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)
#define FNV_START UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

static char batch[BATCH_BYTES];

int activity_open(int tickets, uid_t uid)
{
    struct flock ticket = {.l_type = F_WRLCK, .l_start = (off_t)uid * GROUPS_PER_USER, .l_len = 1};

    for (int i = 0; i < GROUPS_PER_USER; i++, ticket.l_start++)
        if (fcntl(tickets, F_SETLK, &ticket) == 0)
            return checked(
                fanotify_init(FAN_CLOEXEC | FAN_NONBLOCK | FAN_REPORT_DFID_NAME_TARGET, O_RDONLY));
    return -EMFILE;
}

int activity_watch(int group, const char *path)
{
    static const unsigned remote[] = {NFS_SUPER_MAGIC,   CEPH_SUPER_MAGIC, FUSE_SUPER_MAGIC,
                                      OCFS2_SUPER_MAGIC, GFS2_MAGIC,       LUSTRE_SUPER_MAGIC};
    struct statfs system;

    if (statfs(path, &system) < 0)
        return -errno;
    for (size_t i = 0; i < ARRAY_LENGTH(remote); i++)
        if (remote[i] == (unsigned)system.f_type)
            return -EREMOTE;
    return checked(
        fanotify_mark(group, FAN_MARK_ADD | FAN_MARK_FILESYSTEM, EVENTS, AT_FDCWD, path));
}

int activity_ignore_times(int group, int dir)
{
    return checked(fanotify_mark(group, FAN_MARK_ADD | FAN_MARK_IGNORE_SURV, FAN_ATTRIB | FAN_ONDIR,
                                 dir, "."));
}

static uint64_t digest_handle(int type, const unsigned char *bytes, size_t length)
{
    uint64_t digest = FNV_START ^ (unsigned)type;

    for (size_t i = 0; i < length; i++)
        digest = (digest ^ bytes[i]) * FNV_PRIME;
    return digest | 1;
}

static uint64_t digest_name(uint64_t digest, const char *name)
{
    for (; *name; name++)
        digest = (digest ^ (unsigned)tolower((unsigned char)*name)) * FNV_PRIME;
    return digest;
}

static size_t bit_of(const char *name)
{
    return (digest_name(FNV_START, name) >> 32) % ACTIVITY_NAME_BITS;
}

static size_t next_spill_bit(uint64_t *digest)
{
    *digest *= GOLDEN_RATIO;
    return *digest / (UINT64_MAX / ACTIVITY_SPILL_BITS + 1);
}

static bool was_spilled(const struct activity *activity, uint64_t digest)
{
    for (int i = 0; i < SPILL_HASHES; i++) {
        size_t bit = next_spill_bit(&digest);

        if (!(activity->spill[bit / 8] & 1 << bit % 8))
            return false;
    }
    return true;
}

static void spill(struct activity *activity, uint64_t digest)
{
    for (int i = 0; i < SPILL_HASHES; i++) {
        size_t bit = next_spill_bit(&digest);

        activity->spill[bit / 8] |= (uint8_t)(1 << bit % 8);
    }
    activity->spilled_at = ++activity->clock;
}

/* The slot that has `digest`, or the free one where it would go. */
static size_t find_slot(const uint64_t *slots, uint64_t digest)
{
    size_t at = (digest >> 32) % ACTIVITY_SLOTS;

    for (size_t left = ACTIVITY_SLOTS; left > 0 && slots[at] && slots[at] != digest; left--)
        at = (at + 1) % ACTIVITY_SLOTS;
    return at;
}

static void empty_set(struct activity *activity, enum activity_party party)
{
    if (activity->counts[party] > 0)
        memset(activity->slots[party], 0, sizeof(activity->slots[party]));
    activity->counts[party] = 0;
}

/* The last of a set's room is kept for what is `notable`, so that a flood does not push it out. */
static void remember(struct activity *activity, enum activity_party party, uint64_t digest,
                     bool notable)
{
    if (party == ACTIVITY_HOST && activity->counts[party] >= SET_ROOM) {
        empty_set(activity, party);
        activity->host_overflowed = true;
    }
    size_t at = find_slot(activity->slots[party], digest);
    bool is_new = activity->slots[party][at] != digest;

    if (!is_new || activity->counts[party] < (notable ? SET_ROOM : SET_COMMON_ROOM)) {
        activity->counts[party] += is_new;
        activity->slots[party][at] = digest;
        activity->times[party][at] = ++activity->clock;
    } else if (party == ACTIVITY_JOBS) {
        spill(activity, digest);
    } else {
        activity->host_overflowed = true;
    }
}

static void forget_hosts_removal(struct activity *activity, uint64_t removal)
{
    if (activity_time(activity, ACTIVITY_HOST, removal))
        activity->times[ACTIVITY_HOST][find_slot(activity->slots[ACTIVITY_HOST], removal)] = 0;
}

/* What makes a folder a repository, as sweep_repository.c sees it. */
static bool is_structural(const char *name)
{
    return strcasecmp(name, ".git") == 0 || strcasecmp(name, "objects") == 0 ||
           strcasecmp(name, "refs") == 0 || strcasecmp(name, "commondir") == 0;
}

static void add_folder(atomic_uchar *set, uint64_t digest)
{
    size_t bit = (digest >> 32) % ACTIVITY_FOLDER_BITS;

    set[bit / 8] |= (unsigned char)(1 << bit % 8);
}

static bool has_folder(const atomic_uchar *set, uint64_t digest)
{
    size_t bit = (digest >> 32) % ACTIVITY_FOLDER_BITS;

    return set[bit / 8] & 1 << bit % 8;
}

static bool minds_name(const struct activity *activity, const char *name)
{
    size_t bit = bit_of(name);

    return activity->names[bit / 8] & 1 << bit % 8;
}

/* Something has happened to `name` in a minded folder. Returns whether it may be a control. */
static bool take_name(struct activity *activity, enum activity_party party, uint64_t mask,
                      uint64_t folder, const char *name)
{
    bool may_be_repository = is_structural(name) || ((mask & FAN_MOVED_TO) && (mask & FAN_ONDIR));
    bool is_minded = minds_name(activity, name);
    bool may_be_control = is_minded || has_folder(activity->folders.closely, folder);

    /* A control that has gone must be forgotten, or a job could bring it back. */
    if (is_minded && (mask & REMOVING)) {
        remember(activity, party, digest_name(folder, name), true);
        if (party == ACTIVITY_JOBS)
            activity->job_wrote = true;
    } else if (is_minded && party == ACTIVITY_HOST && (mask & PLACING) && !(mask & FAN_ONDIR)) {
        forget_hosts_removal(activity, digest_name(folder, name));
    }
    if (may_be_repository || ((mask & PLACING) && (mask & FAN_ONDIR))) {
        add_folder(activity->folders.changed, folder);
        activity->has_changed = true;
    }
    if (party == ACTIVITY_HOST && may_be_repository)
        activity->host_wrote = activity->host_cloned = true;
    else if (party == ACTIVITY_HOST && may_be_control)
        activity->host_wrote = true;
    return may_be_control;
}

/* Records are aligned to only 4 bytes, so each header is copied out. */
static void take_event(struct activity *activity, const struct fanotify_event_metadata *event,
                       const char *records, const char *end)
{
    enum activity_party party = event->pid != 0 ? ACTIVITY_JOBS : ACTIVITY_HOST;
    struct fanotify_event_info_fid info;
    struct file_handle handle;
    bool minded = false, may_be_control = false; /* the folder's record comes before the file's */
    bool on_folder_itself = (event->mask & FAN_ONDIR) && !(event->mask & (PLACING | REMOVING));

    for (; records + sizeof(info) + sizeof(handle) <= end; records += info.hdr.len) {
        const char *bytes = records + sizeof(info) + sizeof(handle);

        memcpy(&info, records, sizeof(info));
        memcpy(&handle, records + sizeof(info), sizeof(handle));
        uint64_t digest =
            digest_handle(handle.handle_type, (const unsigned char *)bytes, handle.handle_bytes);
        if (on_folder_itself) {
            if (has_folder(activity->folders.closely, digest))
                activity->host_wrote = true;
        } else if (info.hdr.info_type == FAN_EVENT_INFO_TYPE_FID) {
            if (event->mask &
                (PLACING | FAN_CLOSE_WRITE | (party == ACTIVITY_HOST ? FAN_ATTRIB : 0)))
                remember(activity, party, digest,
                         party == ACTIVITY_HOST ? may_be_control : event->mask & FAN_ONDIR);
            if ((event->mask & FAN_ONDIR) && has_folder(activity->folders.roots, digest))
                activity->host_wrote = activity->lost_track = true;
            if (minded && (event->mask & FAN_ONDIR) && (event->mask & PLACING)) {
                add_folder(activity->folders.minded, digest);
                add_folder(activity->folders.arrived, digest);
            }
        } else if (info.hdr.info_type == FAN_EVENT_INFO_TYPE_DFID_NAME) {
            minded = has_folder(activity->folders.minded, digest);
            if (party == ACTIVITY_JOBS && (event->mask & ~(REMOVING | FAN_ONDIR)))
                activity->job_wrote = true;
            may_be_control = minded && take_name(activity, party, event->mask, digest,
                                                 bytes + handle.handle_bytes);
        }
    }
}

void activity_lose_track(struct activity *activity)
{
    activity->host_overflowed = true;
    activity->job_wrote = activity->host_wrote = activity->lost_track = true;
    activity->lost_at = STILL_LOSING;
}

void activity_forward(int group, int out)
{
    ssize_t length;

    for (int i = 0; i < MAX_BATCHES && (length = read(group, batch, sizeof(batch))) > 0; i++)
        if (io_send(out, batch, length, NULL, 0) < 0)
            return;
}

void activity_close_later(int *group)
{
    int pair[2];

    if (*group < 0 || socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pair) < 0)
        return;
    /* The receiver is in its own queue, so only the collector can free that. */
    io_send(pair[0], "", 1, &(struct passed_fds){{*group, pair[1]}, 2}, MSG_DONTWAIT);
    fd_close(group);
    close(pair[1]);
    close(pair[0]);
}

void activity_read(struct activity *activity, int from)
{
    struct fanotify_event_metadata event;

    for (int i = 0; i <= MAX_BATCHES; i++) {
        ssize_t length = read(from, batch, sizeof(batch));

        if (length < 0 && errno != EAGAIN)
            activity_lose_track(activity);
        if (length <= 0 && i < MAX_BATCHES && activity->lost_at == STILL_LOSING) {
            activity->lost_at = ++activity->clock;
            clock_gettime(CLOCK_REALTIME, &activity->lost_until);
        }
        if (length <= 0)
            return;
        for (const char *at = batch; at < batch + length; at += event.event_len) {
            memcpy(&event, at, sizeof(event));
            if (event.mask & FAN_Q_OVERFLOW)
                activity_lose_track(activity);
            take_event(activity, &event, at + event.metadata_len, at + event.event_len);
        }
    }
}

bool activity_has_news(const struct activity *activity)
{
    return !activity->traced || activity->job_wrote || activity->host_wrote || activity->followed;
}

void activity_forget(struct activity *activity)
{
    empty_set(activity, ACTIVITY_JOBS);
    empty_set(activity, ACTIVITY_HOST);
    if (activity->spilled_at)
        memset(activity->spill, 0, sizeof(activity->spill));
    activity->lost_at = activity->spilled_at = 0;
    if (activity->has_changed) {
        memset(activity->folders.changed, 0, sizeof(activity->folders.changed));
        memset(activity->folders.arrived, 0, sizeof(activity->folders.arrived));
    }
    activity->job_wrote = activity->host_wrote = activity->followed = false;
    activity->host_cloned = activity->has_changed = activity->host_overflowed = false;
}

void activity_mind_name(struct activity *activity, const char *name)
{
    size_t bit = bit_of(name);

    activity->names[bit / 8] |= (uint8_t)(1 << bit % 8);
}

/* 0 on failure, with errno set. */
static uint64_t digest_file(int dir, const char *path)
{
    union {
        struct file_handle handle;
        char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } found = {.handle.handle_bytes = MAX_HANDLE_SZ};
    int mount;

    if (name_to_handle_at(dir, path, &found.handle, &mount, AT_EMPTY_PATH) < 0)
        return 0;
    return digest_handle(found.handle.handle_type, found.handle.f_handle,
                         found.handle.handle_bytes);
}

uint64_t activity_mind_folder(struct activity *activity, int dir, const char *path)
{
    uint64_t digest = activity->traced ? digest_file(dir, path) : 0;

    if (digest)
        add_folder(activity->folders.minded, digest);
    return digest;
}

bool activity_has_changed(const struct activity *activity, uint64_t folder)
{
    return activity->has_changed && has_folder(activity->folders.changed, folder);
}

bool activity_has_arrived(const struct activity *activity, int dir, const char *name)
{
    uint64_t digest = digest_file(dir, name);

    return !digest || has_folder(activity->folders.arrived, digest);
}

void activity_mind_closely(struct activity *activity, const char *path)
{
    if (activity->traced)
        add_folder(activity->folders.closely, digest_file(AT_FDCWD, path));
}

void activity_mind_root(struct activity *activity, const char *path)
{
    if (activity->traced)
        add_folder(activity->folders.roots, digest_file(AT_FDCWD, path));
}

bool activity_touched(const struct activity *activity, enum activity_party party, const char *path)
{
    if (activity->counts[party] == 0)
        return false;
    uint64_t digest = digest_file(AT_FDCWD, path);
    if (!digest)
        return party == ACTIVITY_JOBS && errno != ENOENT;
    return activity_time(activity, party, digest) != 0;
}

uint64_t activity_digest(const struct activity *activity, const char *path)
{
    return activity->traced ? digest_file(AT_FDCWD, path) : 0;
}

uint64_t activity_removal(const struct activity *activity, const char *folder, const char *name)
{
    uint64_t digest = activity_digest(activity, folder);

    return digest ? digest_name(digest, name) : 0;
}

uint64_t activity_time(const struct activity *activity, enum activity_party party, uint64_t digest)
{
    if (!digest || activity->counts[party] == 0)
        return 0;
    size_t at = find_slot(activity->slots[party], digest);
    if (activity->slots[party][at] == digest)
        return activity->times[party][at];
    return party == ACTIVITY_JOBS && activity->spilled_at && was_spilled(activity, digest)
               ? activity->spilled_at
               : 0;
}

bool activity_is_complete(const struct activity *activity, const char *path, uint64_t seen_at)
{
    struct statx status;

    return seen_at >= activity->lost_at ||
           (activity->lost_at != STILL_LOSING &&
            statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BTIME, &status) == 0 &&
            (status.stx_mask & STATX_BTIME) &&
            time_compare((struct timespec){status.stx_btime.tv_sec, status.stx_btime.tv_nsec},
                         activity->lost_until) > 0);
}
