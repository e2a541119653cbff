/* What stands in for root in a plain user's daemon. */
#pragma once

#include "lib/error.h"

/*
 * Enters a new user namespace that maps our uid and gid to themselves and no others, and makes its
 * capabilities last through an exec. It allocates nothing, so it may follow vfork().
 */
int user_namespace_enter(void);
/* Names what forbade that with the errno `code`, and the remedy. */
int user_namespace_explain(int code, struct error *error);
