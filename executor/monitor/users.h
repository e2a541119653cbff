/* Names, homes and groups from the system's user database. The strings go into `arena`. */
#pragma once

#include "lib/error.h"
#include "policy/spec.h"

/* Fills in `name` and `home` for identity->uid, which need not have an entry. */
int users_describe(struct arena *arena, struct identity *identity);

/* The identity that a user, given by name or uid, has at login. */
int users_find(struct arena *arena, const char *user, struct identity *identity,
               struct error *error);
