/* Opens, configures and stops the whole of this module. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "executor/sandbox/cgroup_limits.h"
#include "executor/sandbox/internal.h"
#include "executor/sandbox/privilege.h"
#include "executor/sandbox/process_names.h"
#include "executor/sandbox/proxy_link.h"

#define STOP_WAIT_MS 3000
#define MAX_ANCESTORS 256
#define PARENT_FIELD 4 /* of /proc/PID/stat */

static void on_stop_timer(struct timer *timer)
{
    struct sandboxes *sandboxes = CONTAINER_OF(timer, struct sandboxes, stop_timer);
    void (*stopped)(void *owner) = sandboxes->stopped;

    sandboxes->stopped = NULL;
    /* It then exits while the last init does, and while the daemon tidies up. */
    if (LIST_EMPTY(&sandboxes->all)) {
        channel_send(&sandboxes->launcher, &(struct message){.type = MESSAGE_LEAVE});
        channel_close(&sandboxes->launcher);
    }
    stopped(sandboxes->stop_owner);
}

/* Jobs keep the soft limit that we were started with: select() breaks past 1,024. */
static int raise_open_files(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    int inherited = (int)MIN(limit.rlim_cur, INT_MAX);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    return inherited;
}

int sandboxes_open(struct loop *loop, struct sandboxes **opened, struct error *error)
{
    int result = privilege_check(error);
    if (result < 0)
        return result;
    struct sandboxes *sandboxes = xcalloc(1, sizeof(*sandboxes));
    result = cgroup_tree_open(&sandboxes->tree, error);
    if (cgroup_is_dispensable(result)) {
        sandboxes->tree = (struct cgroup_tree){.parent = -1, .dir = -1, .lock = -1};
        result = 0;
    }
    if (result < 0) {
        free(sandboxes);
        return result;
    }
    sandboxes->loop = loop;
    sandboxes->job_open_files = raise_open_files();
    timer_init(&sandboxes->stop_timer, loop, on_stop_timer);
    TAILQ_INIT(&sandboxes->idle_templates);
    sandboxes->spares = spares_new(sandboxes);
    launcher_init(sandboxes);
    *opened = sandboxes;
    return 0;
}

void sandboxes_stop(struct sandboxes *sandboxes, void (*done)(void *owner), void *owner)
{
    fd_close(&sandboxes->early_init);
    spares_drop(sandboxes->spares);
    sandboxes->stopped = done;
    sandboxes->stop_owner = owner;
    timer_set(&sandboxes->stop_timer,
              LIST_EMPTY(&sandboxes->all) ? 0 : clock_now_ms() + STOP_WAIT_MS);
}

void sandboxes_free(struct sandboxes *sandboxes)
{
    if (!sandboxes)
        return;
    fd_close(&sandboxes->early_init);
    spares_free(sandboxes->spares);
    while (!LIST_EMPTY(&sandboxes->all))
        sandbox_destroy(LIST_FIRST(&sandboxes->all));
    proxy_links_free(sandboxes);
    quotas_free(sandboxes);
    timer_stop(&sandboxes->stop_timer);
    channel_close(&sandboxes->launcher);
    if (sandboxes->tree.dir >= 0)
        cgroup_tree_close(&sandboxes->tree);
    free(sandboxes);
}

int sandboxes_configure(struct sandboxes *sandboxes, const struct limits *totals,
                        struct error *error)
{
    const struct cgroup_tree *tree = &sandboxes->tree;
    struct limits selected;

    int result = cgroup_limits_select(tree->controllers, totals, &selected, error);
    if (result < 0)
        return result;
    selected.pids = cgroup_room_for_pids(tree, selected.pids);
    spares_drop(sandboxes->spares);
    result = cgroup_limits_write(tree->dir, &selected, tree->controllers, error);
    return result < 0 ? result : quotas_configure(sandboxes, selected.pids, error);
}

struct controllers sandboxes_controllers(const struct sandboxes *sandboxes)
{
    return sandboxes->tree.controllers;
}

int sandboxes_cgroup_dir(const struct sandboxes *sandboxes)
{
    return sandboxes->tree.dir;
}

struct sandbox_counters sandboxes_counters(const struct sandboxes *sandboxes)
{
    struct sandbox_counters counters = sandboxes->counters;

    counters.spares = spares_count(sandboxes->spares);
    return counters;
}

static int read_process(pid_t pid, const char *file, struct buffer *text)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
    buffer_free(text);
    return io_read_file(AT_FDCWD, path, MIB, text);
}

/*
 * A plain user's job may have no cgroup, but it is in a user namespace, and below an init or an
 * anchor: its orphans go no further.
 */
static int check_ancestors(pid_t pid)
{
    static const char *const names[] = {"(" INIT_PROCESS ")", "(" ANCHOR_PROCESS ")",
                                        "(" LAUNCHER_PROCESS ")"};
    CLEANUP_BUFFER struct buffer text = {0};
    int result = read_process(pid, "uid_map", &text);

    if (result == -ENOENT || (result == 0 && strstr(buffer_string(&text), " 4294967295\n")))
        return 0;
    for (int depth = 0; result == 0 && pid > 0; depth++) {
        result = depth < MAX_ANCESTORS ? read_process(pid, "stat", &text) : -EACCES;
        for (size_t i = 0; result == 0 && i < ARRAY_LENGTH(names); i++)
            result = strstr(buffer_string(&text), names[i]) ? -EACCES : 0;
        pid = (pid_t)io_stat_field(buffer_string(&text), PARENT_FIELD);
    }
    return result;
}

int sandbox_check_outside(pid_t pid)
{
    CLEANUP_BUFFER struct buffer text = {0};
    int result = read_process(pid, "cgroup", &text);

    if (result < 0)
        return result;
    return cgroup_inside_a_tree(buffer_string(&text)) ? -EACCES : check_ancestors(pid);
}
