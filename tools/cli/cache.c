/* sandglass cache: list and clear your caches. They are your own files, so no daemon is asked. */
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "lib/cache_store.h"
#include "lib/io.h"
#include "lib/jsonwrite.h"
#include "lib/units.h"
#include "lib/user_store.h"
#include "tools/cli/account.h"
#include "tools/cli/commands.h"
#include "tools/cli/table.h"

#define BUSY_TRIES 25
#define BUSY_WAIT_US 20000

struct listing {
    int folder; /* -1 if there are no caches yet */
    struct cache *caches;
    size_t count;
};

static const struct command_option clear_options[] = {
    {"workspace", OPTION_PATH, "DIR", .help = "clear this one's (default: the current folder's)"},
    {"all", OPTION_SWITCH, .help = "clear every workspace's"},
    {0},
};

/* As `run` does, it acts for the user who ran sudo. */
static int leave_sudo(void)
{
    const char *uid_text = getenv("SUDO_UID"), *gid_text = getenv("SUDO_GID");
    struct error error;
    int64_t uid, gid;

    if (geteuid() != 0 || !uid_text || !*uid_text)
        return 0;
    if (units_parse_count(uid_text, &uid, &error) < 0 || uid >= UINT32_MAX ||
        units_parse_count(gid_text ? gid_text : uid_text, &gid, &error) < 0 || gid >= UINT32_MAX)
        return command_fail("SUDO_UID or SUDO_GID is not an id");
    if (setgroups(0, NULL) < 0 || setgid((gid_t)gid) < 0 || setuid((uid_t)uid) < 0)
        return command_fail("cannot become user %s: %s", uid_text, strerror(errno));
    return 0;
}

static int list_own(struct invocation *call, struct listing *listing)
{
    *listing = (struct listing){.folder = -1};
    if (leave_sudo() != 0)
        return EXIT_ERROR;
    const char *store = account_store(&call->arena, arena_printf(&call->arena, "%u", geteuid()));
    listing->folder = user_store_open(store, CACHE_STORE_PART, false);
    if (listing->folder >= 0)
        listing->count = cache_store_list(listing->folder, &call->arena, &listing->caches);
    else if (listing->folder != -ENOENT)
        return command_fail("cannot open the caches in %s: %s", store, strerror(-listing->folder));
    return 0;
}

static void present_json(const struct listing *listing, struct buffer *out)
{
    json_put_object(out, NULL);
    json_put_array(out, "caches");
    for (size_t i = listing->count; i-- > 0;) {
        const struct cache *at = &listing->caches[i];

        json_put_object(out, NULL);
        json_put_string(out, "workspace", at->workspace);
        json_put_positive(out, "bytes", at->bytes);
        json_put_int(out, "idle_ms", MAX(clock_epoch_ms() - at->used_ms, 0));
        json_put_bool(out, "in_use", at->in_use);
        json_end_object(out);
    }
    json_end_array(out);
    json_end_object(out);
    buffer_append_byte(out, '\n');
}

static void present_table(const struct listing *listing, struct buffer *out)
{
    static const char *const titles[] = {">SIZE", ">IDLE", "WORKSPACE", NULL};
    struct table table = {0};

    table_add_titles(&table, titles);
    for (size_t i = listing->count; i-- > 0;) {
        const struct cache *at = &listing->caches[i];

        table_add(&table, STYLE_PLAIN, "%s", at->bytes < 0 ? "?" : view_size(at->bytes).text);
        table_add(&table, STYLE_PLAIN, "%s",
                  at->in_use ? "-" : view_duration(MAX(clock_epoch_ms() - at->used_ms, 0)).text);
        table_add(&table, STYLE_PLAIN, "%s", at->workspace);
    }
    table_finish(&table, false, out);
}

static int list_caches(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer out = {0};
    struct listing listing;

    if (list_own(call, &listing) != 0)
        return EXIT_ERROR;
    fd_close(&listing.folder);
    (command_has(call, "json") ? present_json : present_table)(&listing, &out);
    return view_print(&out);
}

static int clear_one(int proc, int folder, const struct cache *cache)
{
    int result = cache_store_remove(proc, folder, cache->name, false);

    /* A job lets go of it just after its result. */
    for (int i = 0; result == -EBUSY && i < BUSY_TRIES; i++) {
        usleep(BUSY_WAIT_US);
        result = cache_store_remove(proc, folder, cache->name, false);
    }
    if (result == -EBUSY)
        return command_fail("the cache of %s is in use: end its jobs first", cache->workspace);
    return result < 0 ? command_fail("cannot remove all of the cache of %s: %s", cache->workspace,
                                     strerror(-result))
                      : 0;
}

static int clear_caches(struct invocation *call)
{
    const char *given = command_value(call, "workspace");
    CLEANUP_CLOSE int proc = open("/proc", O_PATH | O_CLOEXEC);
    bool all = command_has(call, "all");
    char real[PATH_MAX];
    struct listing listing;
    size_t cleared = 0;
    int status = 0;

    if (all && given)
        return command_misuse(call, "--all and --workspace cannot go together");
    /* A workspace that has been deleted goes by the name that `list` shows. */
    const char *workspace = realpath(given ? given : ".", real) ? real : given ? given : "";
    if (list_own(call, &listing) != 0)
        return EXIT_ERROR;
    for (size_t i = 0; i < listing.count; i++) {
        if (!all && strcmp(listing.caches[i].workspace, workspace) != 0)
            continue;
        cleared++;
        if (clear_one(proc, listing.folder, &listing.caches[i]) != 0)
            status = EXIT_ERROR;
    }
    fd_close(&listing.folder);
    if (!all && cleared == 0)
        log_line("%s has no cache; see `sandglass cache list`", workspace);
    return status;
}

static const struct command list_command = {
    .name = "list",
    .usage = "[OPTIONS]",
    .summary = "list your caches, the last used first",
    .examples = "sandglass cache list\n",
    .options = {json_options},
    .run = list_caches,
};

static const struct command clear_command = {
    .name = "clear",
    .usage = "[OPTIONS]",
    .summary = "remove a workspace's cache, or all of yours",
    .examples = "sandglass cache clear\n"
                "sandglass cache clear --all\n",
    .options = {clear_options},
    .run = clear_caches,
};

static const struct command *const subcommands[] = {&list_command, &clear_command, NULL};

const struct command cache_command = {
    .name = "cache",
    .usage = "COMMAND [OPTIONS]",
    .summary = "list and clear the caches that last between jobs",
    .details =
        "Each workspace has its own ~/.cache, ~/.npm and so on, apart from your real ones.\n",
    .examples = "sandglass cache list\n"
                "sandglass cache clear\n",
    .subcommands = subcommands,
};
