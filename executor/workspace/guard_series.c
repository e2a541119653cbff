#include "executor/workspace/guard_series.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "executor/launcher/stage.h"

#define GATES SCRATCH "/.gates"
/* One that is ending may be trimming the caches, and will never answer. */
#define ELDER_WAIT_MS 10000

static int open_gate(const char *name, bool binds)
{
    CLEANUP_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), GATES "/%.32s", name);
    if (fd < 0 || (binds ? bind : connect)(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -errno;
    return fd_take(&fd);
}

static int is_gate(const struct dirent *entry)
{
    return entry->d_type == DT_SOCK;
}

void guard_series_join(struct guard_link *link, const struct layout *layout)
{
    const char *own = arena_printf(layout->arena, "%08x%08x", arc4random(), arc4random());
    struct dirent **names = NULL;

    mkdir(GATES, 0700);
    int count = scandir(GATES, &names, is_gate, NULL);
    link->grants = &layout->guards.allowed;
    link->elders = arena_alloc(layout->arena, MAX(count, 1), sizeof(int));
    for (int i = 0; i < count; i++) {
        int gate = open_gate(names[i]->d_name, false);

        if (gate >= 0)
            link->elders[link->elder_count++] = gate;
        else if (gate == -ECONNREFUSED)
            unlink(arena_printf(layout->arena, GATES "/%s", names[i]->d_name));
        free(names[i]);
    }
    free(names);
    link->shared->has_elders = link->elder_count > 0;
    link->gate[0] = open_gate(own, true);
    if ((link->gate[1] = open_gate(own, false)) < 0)
        fd_close(&link->gate[0]);
}

bool guard_series_knock(int gate, struct bytes body, int wait_ms)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    CLEANUP_CLOSE int answer = ends[0];
    io_send(gate, body.data, body.length, &(struct passed_fds){{ends[1]}, 1}, 0);
    close(ends[1]);
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){answer, POLLIN, 0}, 1, wait_ms)) == 1 &&
           read(answer, &(char){0}, 1) == 1;
}

void guard_series_call(struct guard_link *link, bool in_use)
{
    CLEANUP_BUFFER struct buffer body = {0};

    if (link->elder_count == 0)
        return;
    buffer_append_byte(&body, in_use ? GUARD_LEND : GUARD_RETURN);
    for (size_t i = 0; in_use != link->lends && i < link->grants->count; i++)
        if (body.length + strlen(link->grants->items[i]) < GATE_MAX_BYTES)
            buffer_append(&body, link->grants->items[i], strlen(link->grants->items[i]) + 1);
    link->lends = in_use;
    for (size_t i = link->elder_count; i-- > 0;) {
        if (guard_series_knock(link->elders[i], (struct bytes){body.data, body.length},
                               ELDER_WAIT_MS) ||
            io_send(link->elders[i], "", 1, NULL, MSG_DONTWAIT) > 0)
            continue;
        close(link->elders[i]);
        link->elders[i] = link->elders[--link->elder_count];
    }
    link->shared->has_elders = link->elder_count > 0;
}
