/*
 * A file or a folder as a stream, which is how `sandglass cp` and a transfer's job talk. It is
 * ARCHIVE_MAGIC and then one entry's records. Whoever reads it must take it for hostile.
 * A record is a letter, 2 bytes of mode and 4 of length (big-endian), and then that many bytes.
 */
#pragma once

#include "lib/arena.h"
#include "lib/buffer.h"
#include "lib/error.h"

#define ARCHIVE_MAGIC "sandglass archive 1\n"
#define ARCHIVE_HEADER_BYTES 7 /* a record's type, mode and length */
#define ARCHIVE_MAX_DEPTH 256
#define ARCHIVE_MODE_BITS 0777
#define ARCHIVE_NO_MODE 0xffff /* an old file keeps its own, and a new one follows the umask */

enum archive_record {
    ARCHIVE_FOLDER = 'D', /* its name; then its entries, and an end */
    ARCHIVE_FILE = 'F',   /* its name; then its bytes, and an end or a discard */
    ARCHIVE_LINK = 'L',   /* its name, a NUL and its target */
    ARCHIVE_BYTES = 'B',
    ARCHIVE_END = 'E',
    ARCHIVE_DISCARD = 'X',
};

/* A transfer's job has the arguments "sandglass", a verb, a path, and any options. */
#define TRANSFER_VERB 1
#define TRANSFER_PATH 2
#define TRANSFER_READ "file.read"
#define TRANSFER_WRITE "file.write"
#define TRANSFER_TREE "--tree"
#define TRANSFER_PARENTS "--parents"

void archive_append(struct buffer *out, enum archive_record type, unsigned mode, const void *data,
                    size_t length);
/* What a copy of `path` is called in a folder. "." stands for a folder's contents. */
const char *archive_name(struct arena *arena, const char *path);

struct archive_packing {
    const char *path; /* a link is followed here, and nowhere below */
    bool bare;        /* only the bytes of one file, with no records */
    int (*write)(void *owner, const void *data, size_t length, struct error *error);
    void *owner;
    bool finished; /* set if the stream is whole, even though entries were left out */
};

/* An entry that cannot be read is named on stderr and left out, which makes this fail at the end.
 */
int archive_pack(struct archive_packing *packing, struct error *error);

struct archive_unpacking {
    const char *path;  /* the copy, or a folder to put it in */
    const char *name;  /* its name in that folder; NULL to take the stream's */
    bool follows;      /* a link in the copy's place leads to its target; else it is refused */
    mode_t umask;      /* for the modes that the stream gives */
    bool make_parents; /* of `path` */
    /* Gives up to `capacity` bytes, and 0 at the end. */
    ssize_t (*read)(void *owner, void *data, size_t capacity, struct error *error);
    void *owner;
    const char *placed; /* set to where the copy is */
};

/*
 * Each file is written under a temporary name, and renamed once it is whole. Nothing below `placed`
 * is reached through a link, and a folder that exists keeps its mode.
 */
int archive_unpack(struct archive_unpacking *unpacking, struct arena *arena, struct error *error);
/* Has the signals that end a process remove that temporary file first. */
void archive_tidy_on_signals(void);
