#include "executor/workspace/guard.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/filter.h"
#include "executor/launcher/host.h"
#include "executor/launcher/process.h"
#include "executor/sandbox/process_names.h"
#include "executor/workspace/guard_files.h"
#include "executor/workspace/index_mask.h"
#include "executor/workspace/sweep.h"
#include "executor/workspace/vetfs.h"
#include "lib/alloc.h"
#include "lib/path.h"

/* For the kernel to kill the jobs of an init that has died. */
#define ORPHANS_WAIT_US 200000

_Static_assert(sizeof(struct refusals) <= WIRE_INLINE_BYTES, "an init takes no long bodies");

/* Serves the sandbox's files until the init has something to say. False if it has gone. */
static bool receive(struct guard *guard, struct message *message)
{
    static struct inbox inbox;

    for (;;) {
        struct pollfd watched[] = {{guard->device, POLLIN, 0}, {guard->init, POLLIN, 0}};

        if (poll(watched, ARRAY_LENGTH(watched), -1) < 0)
            continue;
        if (watched[0].revents && !vetfs_serve(guard))
            fd_close(&guard->device);
        if (watched[1].revents)
            return wire_receive(guard->init, &inbox, &guard->arena, message, 0) > 0;
    }
}

static int tell(const struct guard *guard, enum guard_message what, const void *body, size_t length)
{
    return wire_send(guard->init, &(struct message){.value = what, .body = body, .length = length},
                     0);
}

static void announce(struct guard *guard, const char *from, const char *path)
{
    CLEANUP_BUFFER struct buffer body = {0};
    struct message answer;

    if (from)
        buffer_append(&body, from, strlen(from) + 1);
    buffer_append(&body, path, strlen(path) + 1);
    if (body.length <= WIRE_INLINE_BYTES &&
        tell(guard, from ? GUARD_RENAMING : GUARD_CREATING, body.data, body.length) == 0)
        receive(guard, &answer);
}

static bool become_caller(struct guard *guard)
{
    struct message message;
    struct error error;
    struct plan plan;

    if (!receive(guard, &message) || plan_decode(&message, &guard->arena, &plan) < 0)
        return false;
    if (credentials_assume(&plan.user, &error) < 0 ||
        credentials_drop_all(&plan.user, &error) < 0 || filter_load_for_guard(&error) < 0) {
        log_line("cannot confine a sandbox's guard: %s", error.message);
        return false;
    }
    close_range(STDIN_FILENO, LAST_DROPPED_FD, 0);
    return true;
}

static bool take_order(struct guard *guard)
{
    struct message message;

    if (!receive(guard, &message))
        return false;
    struct bytes body = {arena_copy(&guard->arena, message.body, message.length), message.length};
    if (!fields_unpack(guard_order_tables, &guard->order, &body, &guard->arena))
        return false;
    const struct strings *served = &guard->order.served;
    guard->order.protected = strings_copy(&guard->arena, &guard->order.protected); /* to grow */
    guard->ordered_protected = guard->order.protected.count;
    guard->device = message.fds.count > 0 ? message.fds.fds[0] : -1;
    guard->roots = arena_alloc(&guard->arena, served->count + 1, sizeof(int));
    guard->root_parents = arena_alloc(&guard->arena, served->count + 1, sizeof(int));
    for (size_t i = 0; i < served->count; i++) {
        guard->root_parents[i] =
            guard_open_folder(AT_FDCWD, path_parent(&guard->arena, served->items[i]));
        guard->roots[i] = host_openat(guard->root_parents[i], path_name(served->items[i]), O_PATH,
                                      RESOLVE_NO_SYMLINKS);
    }
    return true;
}

static void give_back(struct strings *borrowed, const char *path)
{
    for (size_t i = 0; i < borrowed->count; i++)
        if (strcmp(borrowed->items[i], path) == 0) {
            free((char *)borrowed->items[i]);
            borrowed->items[i] = borrowed->items[--borrowed->count];
            return;
        }
}

static void follow_grants(struct guard *guard, const struct message *message)
{
    const char *paths = message->body;

    for (const char *at = paths; at < paths + message->length; at += strlen(at) + 1)
        if (message->value == GUARD_LEND)
            strings_add(&guard->arena, &guard->borrowed, xstrdup(at));
        else
            give_back(&guard->borrowed, at);
}

static void obey(struct guard *guard, enum guard_message what)
{
    struct refusals *refusals = &guard->shared->refusals;

    if (what == GUARD_REPORT) {
        struct refusals taken;

        memcpy(&taken, refusals, sizeof(taken));
        refusals->count = refusals->omitted = 0;
        tell(guard, GUARD_DONE, &taken, sizeof(taken));
        return;
    }
    if (what == GUARD_SURVEY) {
        guard->order.protected.count = guard->ordered_protected;
        index_mask_forget();
    }
    sweep_run(guard, what);
    guard->shared->surveyed = true;
    if (what != GUARD_SURVEY)
        tell(guard, GUARD_DONE, NULL, 0);
}

void guard_main(int init, struct guard_shared *shared)
{
    struct guard guard = {
        .shared = shared, .init = init, .device = -1, .proc = -1, .announce = announce};
    struct message message;
    sigset_t all;

    prctl(PR_SET_NAME, GUARD_PROCESS);
    process_keep_fds(&init, 1);
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    guard.open_files = (size_t)sysconf(_SC_OPEN_MAX);
    umask(0); /* the kernel has applied the job's */
    if (!become_caller(&guard) || !take_order(&guard))
        _exit(EXIT_SUCCESS);
    while (receive(&guard, &message)) {
        if (message.value == GUARD_PROC)
            guard.proc = message.fds.count > 0 ? message.fds.fds[0] : -1;
        else if (message.value == GUARD_LEND || message.value == GUARD_RETURN)
            follow_grants(&guard, &message);
        else
            obey(&guard, (enum guard_message)message.value);
    }
    fd_close(&guard.device);
    if (shared->job_may_run) {
        usleep(ORPHANS_WAIT_US);
        sweep_run(&guard, GUARD_SWEEP_BLIND);
    }
    _exit(EXIT_SUCCESS);
}
