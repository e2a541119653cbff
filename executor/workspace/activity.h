/*
 * Learns from fanotify which files have been made, moved or written, and whether by a job. That
 * spares a search of the workspace after a job that changed nothing, and tells the user's changes
 * from a job's. Without it the guards still hold: see sweep.h.
 *
 * The kernel reports on a whole file system, other users' files too. So only the init sees events,
 * and it passes on digests.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "lib/util.h"

#define ACTIVITY_SLOTS (1 << 17)
#define ACTIVITY_NAME_BITS (1 << 14)
#define ACTIVITY_FOLDER_BITS (1 << 19)
#define ACTIVITY_SPILL_BITS (1 << 25)

enum activity_party {
    ACTIVITY_JOBS,
    ACTIVITY_HOST
};

/* Sets of digests. They outlast a template's jobs, so that its guard need not walk for each. */
struct activity_folders {
    atomic_uchar minded[ACTIVITY_FOLDER_BITS / 8], closely[ACTIVITY_FOLDER_BITS / 8];
    /* Those that may have become a repository or got a new folder, and those new folders. */
    atomic_uchar changed[ACTIVITY_FOLDER_BITS / 8], arrived[ACTIVITY_FOLDER_BITS / 8];
    atomic_uchar roots[ACTIVITY_FOLDER_BITS / 8];
};

/* What has happened since the last sweep. It lies in memory that the init and its guard share. */
struct activity {
    struct activity_folders folders;
    bool traced;             /* events are being read */
    atomic_bool job_wrote;   /* anything at all */
    atomic_bool host_wrote;  /* a file of interest */
    atomic_bool host_cloned; /* it may have brought a repository */
    atomic_bool has_changed; /* `folders` has some */
    atomic_bool lost_track;  /* so only a whole walk will do */
    atomic_bool followed;    /* which leaves some of the host's doings to the next sweep */
    bool host_overflowed; /* its set lacks some events. The jobs' does only if `lost_at` is set. */
    uint32_t counts[2];   /* of each party's set */
    uint8_t names[ACTIVITY_NAME_BITS / 8];
    uint64_t clock;   /* counts events */
    uint64_t lost_at; /* the count when the kernel's last loss of events was over, or 0 */
    struct timespec lost_until;
    uint64_t slots[2][ACTIVITY_SLOTS], times[2][ACTIVITY_SLOTS];
    /* A Bloom filter of what the jobs' set had no room for, and when it last took any. */
    uint64_t spilled_at;
    uint8_t spill[ACTIVITY_SPILL_BITS / 8];
};

/* For the init. */

/*
 * A group with no marks yet, or a negative errno. Each costs every writer on the machine a little,
 * so a user gets only so many, counted by locks on the file `tickets`. It takes CAP_SYS_ADMIN.
 */
int activity_open(int tickets, uid_t uid);
/* -EREMOTE where other machines can write, of which there would be no events. */
int activity_watch(int group, const char *path);
int activity_ignore_times(int group, int dir);
/*
 * Sends each waiting event to the socket `out`. An event's pid is as its reader sees it, so the
 * reader must be in the jobs' PID namespace: then the host's have pid 0.
 */
void activity_forward(int group, int out);
/* Takes in events until `from`, the group or the other end of that socket, has no more. */
void activity_read(struct activity *activity, int from);
/*
 * The last close() of a group sleeps for some 15 ms, and a private daemon would wait for that. This
 * leaves it to the kernel's collector of descriptors in flight, which newer kernels run in a
 * thread.
 */
void activity_close_later(int *group);
void activity_lose_track(struct activity *activity);

/* For the guard. */

/* False if a sweep would find nothing new. */
bool activity_has_news(const struct activity *activity);
void activity_forget(struct activity *activity);
/*
 * The host's doings matter only in such a folder, or one made in it; its writes, only by name.
 * Returns its digest, or 0.
 */
uint64_t activity_mind_folder(struct activity *activity, int dir, const char *path);
/* There any name matters. So does a change of the folder's own mode, which may uncover others. */
void activity_mind_closely(struct activity *activity, const char *path);
/* If that folder is moved, `lost_track` is set. */
void activity_mind_root(struct activity *activity, const char *path);
void activity_mind_name(struct activity *activity, const char *name);
bool activity_has_changed(const struct activity *activity, uint64_t folder);
bool activity_has_arrived(const struct activity *activity, int dir, const char *name);
bool activity_touched(const struct activity *activity, enum activity_party party, const char *path);
/* Names a file, also once it is gone. 0 if there are no events. */
uint64_t activity_digest(const struct activity *activity, const char *path);
/* Stands for the removal of whatever has that name. 0 if there are no events. */
uint64_t activity_removal(const struct activity *activity, const char *folder, const char *name);
/* The count of that party's last event on the file, or 0. For jobs it may be too high. */
uint64_t activity_time(const struct activity *activity, enum activity_party party, uint64_t digest);
/* True if no event has been lost since the count `seen_at`, or since the file was made. */
bool activity_is_complete(const struct activity *activity, const char *path, uint64_t seen_at);
