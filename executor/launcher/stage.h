/*
 * A sandbox is built in a tmpfs over the old /proc, which no source can be in. This stage holds the
 * new root, the scratch space and the stand-ins for hidden files, and goes away with the old root.
 * A template has its stage for a root.
 */
#pragma once

#include <stdint.h>
#include <sys/mount.h>
#include <sys/types.h>

#define STAGE "/proc"
/* These are relative to it. */
#define ROOT "root"
#define SCRATCH "scratch"
#define PIDS "pids"           /* a shared sandbox's /proc: see anchor.h */
#define STAND_INS "stand-ins" /* the stage again, read-only */
#define OVERLAY "overlay"     /* with a number: each overlay again */
#define BLANK_FILE "blank-file"
#define BLANK_SOCKET "blank-socket"
#define BLANK_FOLDER "blank-folder"

#define WRITABLE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)
#define READ_ONLY (WRITABLE | MOUNT_ATTR_RDONLY)

/* Makes the stage our current folder. The process must have a private mount namespace. */
int stage_enter(void);
/* The scratch space is the detached mount `scratch`, or if that is -1 a new tmpfs of `bytes`. */
int stage_mount_scratch(int scratch, int64_t bytes);
/* Makes the current folder, a mount, the root, and unmounts the old root. */
int stage_leave(void);
/* What covers a hidden file of that type. A socket stays one, which archivers pass over. */
const char *stage_stand_in(mode_t type);
/* A read-only view of `source` in the stage, for covers to inherit that from. */
int stage_read_only(const char *source, const char *name);
