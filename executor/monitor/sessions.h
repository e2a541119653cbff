/*
 * Starts a session for each calling uid, and clears up after one that ends. A session lives while
 * its caller has a connection or a job, and a little longer.
 */
#pragma once

#include "executor/monitor/account.h"

/* Starts the account's session, unless it is running. */
int sessions_ensure(struct account *account, struct error *error);
/* Gives a client to its caller's session. On success it takes over `fds` and the peer's arena. */
int sessions_connect(struct executor *executor, const struct caller *peer, struct passed_fds *fds,
                     struct error *error);
/* Starts one for each caller that has a stored result, or files that no result needs. */
void sessions_restore(struct executor *executor);
/* Asks all of them to answer their clients, store what is uncollected, and exit. */
void sessions_stop(struct executor *executor);
bool sessions_have_ended(const struct executor *executor);
void sessions_kill(struct executor *executor);
