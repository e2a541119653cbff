#include "executor/job/account.h"

#include "executor/bounds.h"

struct account *account_get(struct host *host, uid_t uid)
{
    struct account *account;

    LIST_FOREACH (account, &host->accounts, link)
        if (account->uid == uid)
            return account;
    account = calloc(1, sizeof(*account));
    if (!account)
        return NULL;
    account->uid = uid;
    TAILQ_INIT(&account->queued);
    for (int shelf = 0; shelf < SHELF_COUNT; shelf++)
        TAILQ_INIT(&account->finished[shelf]);
    LIST_INSERT_HEAD(&host->accounts, account, link);
    return account;
}

void account_free_all(struct host *host)
{
    struct account *account = LIST_FIRST(&host->accounts);

    LIST_INIT(&host->accounts);
    while (account) {
        struct account *next = LIST_NEXT(account, link);

        free(account);
        account = next;
    }
}

void account_charge(struct account *account, size_t *charged, size_t bytes)
{
    account->memory_bytes += (int64_t)bytes - (int64_t)*charged;
    *charged = bytes;
}

bool account_is_full(const struct account *account)
{
    return account->memory_bytes >= MAX_CALLER_MEMORY_BYTES;
}
