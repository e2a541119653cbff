/*
 * Our end of a pipe or a terminal whose other end a stranger holds. O_NONBLOCK does not make such
 * a descriptor safe: every call on it but poll() takes a lock, and the stranger can sleep with that
 * lock held, in splice() or on a file system that hangs. So the loop only waits for readiness, and
 * each call is made on a lane.
 *
 * A duct takes one request at a time, and answers it from the loop.
 */
#pragma once

#include <sys/ioctl.h>

#include "executor/loop/loop.h"
#include "lib/buffer.h"

struct duct;

/*
 * `result` is the bytes moved, or a negative errno: after -EAGAIN, ask again. `bytes` is what was
 * read; to keep it, leave an empty buffer in its place.
 */
typedef void duct_answer(void *owner, int result, struct buffer *bytes);

/* Takes over `fd`. */
struct duct *duct_open(struct lane *lane, int fd, duct_answer *answer, void *owner);
/* No answer comes after this, even if a call is still under way. NULL is harmless. */
void duct_close(struct duct *duct);

/* Waits for something to read. The result is 0 at the end. */
void duct_read(struct duct *duct);
/* Reads all that it holds now, and no more. False, with no answer to come, if that is nothing. */
bool duct_drain(struct duct *duct);
/* Waits for room, and writes some of `data`, which need not stay valid. */
void duct_write(struct duct *duct, const char *data, size_t length);
/* Says, before the first write, that it is the master of a terminal: see typing.h. */
void duct_set_terminal(struct duct *duct);
void duct_resize(struct duct *duct, struct winsize size);

/* Drops a request that still waits for readiness. True if no answer is to come after that. */
bool duct_recall(struct duct *duct);
/* True if all that was written to it so far has been handed to the owner. */
bool duct_is_empty(const struct duct *duct);
/* True if no write end is open. */
bool duct_is_hung_up(const struct duct *duct);
/* True once the pipe has been enlarged for a flood. */
bool duct_is_flooded(const struct duct *duct);
