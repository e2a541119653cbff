#include "executor/monitor/account.h"

#include "lib/alloc.h"

#define CLOSES_AT_ONCE 16

struct account *account_get(struct executor *executor, uid_t uid)
{
    struct account *account;

    LIST_FOREACH (account, &executor->accounts, entry)
        if (account->uid == uid)
            return account;
    account = xcalloc(1, sizeof(*account));
    account->executor = executor;
    account->uid = uid;
    account->session_pidfd = -1;
    lane_init(&account->lane, executor->loop, CLOSES_AT_ONCE);
    TAILQ_INIT(&account->jobs);
    TAILQ_INIT(&account->queued);
    TAILQ_INIT(&account->finished[false]);
    TAILQ_INIT(&account->finished[true]);
    LIST_INSERT_HEAD(&executor->accounts, account, entry);
    return account;
}

void account_send(struct account *account, enum event_type type, const void *body, size_t length)
{
    link_send(&account->link, (struct frame){.type = type}, body, length, NULL);
}
