/*
 * Changes from root to the caller, in three steps. No step can be left dumpable, so that the
 * job, which has the same uid, can neither trace these processes nor open their descriptors.
 */
#pragma once

#include "lib/error.h"
#include "policy/spec.h"

#define NOBODY_ID 65534

/*
 * For the launcher, as it starts. A plain user's is in a user namespace that maps only that user,
 * who is the only caller: the same steps then change no id, and only drop the capabilities.
 */
void credentials_begin(void);
bool credentials_are_rootless(void);

/* Takes the caller's ids. Capabilities stay permitted, but none is effective. */
int credentials_assume(const struct identity *user, struct error *error);
/* Makes effective the capabilities that a new network needs, or with false none again. */
int credentials_raise_for_network(bool raised, struct error *error);
/* Makes effective the capabilities that mounting needs. None of them overrides a file's mode. */
int credentials_raise_for_mounting(struct error *error);

/* While root mounts: returns the result of one call with the fsuid and fsgid of `nobody`. */
int credentials_call_as_nobody(int (*call)(const char *argument), const char *argument);

/* Drops every capability for good, but saves uid 0: enough to make and enter our own cgroups. */
int credentials_settle(const struct identity *user, struct error *error);
/* After credentials_settle(): setfsuid() to 0 or to the caller's uid. */
void credentials_act_as(uid_t uid);

/* Gives up the saved uid, and proves that nothing but the caller's identity is left. */
int credentials_finish(const struct identity *user, struct error *error);
/* After credentials_assume(), in place of the other steps: ends as credentials_finish() does. */
int credentials_drop_all(const struct identity *user, struct error *error);
