/* A mount cannot guard a file that does not exist, so such files are dealt with after the job. */
#pragma once

#include "lib/arena.h"
#include "lib/buffer.h"

/* Renames each path that now exists, and says so in `note`. It may be the user's, so it is kept. */
void quarantine(const struct strings *forbidden, struct buffer *note);
