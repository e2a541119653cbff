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
    share_init(&account->share, host->loop);
    lane_init(&account->io_lane, host->loop, MAX_STREAM_CALLS);
    lane_init(&account->compute_lane, host->loop, 1);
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

bool account_is_clogged(const struct account *account)
{
    return account->handovers + account->relays + account->io_lane.closing >= MAX_LINGERING_STREAMS;
}

int account_check_memory(const struct account *account, struct error *error)
{
    if (!account_is_full(account))
        return 0;
    return error_set(error, ENOBUFS,
                     "uid %u holds %s of the daemon's memory, which is the limit; let some jobs "
                     "finish",
                     account->uid, units_size(MAX_CALLER_MEMORY_BYTES).text);
}
