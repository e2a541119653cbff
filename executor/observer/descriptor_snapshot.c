#include "executor/observer/descriptor_snapshot.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "executor/observer/diagnosis/wait.h"
#include "lib/alloc.h"

#define THREADS_ASKED_MAX 8

static void measure_pipe(pid_t pid, struct descriptor_state *item)
{
    CLEANUP_CLOSE int copy = proc_copy_descriptor(pid, item->fd);
    int queued = 0;

    if (copy < 0 || fcntl(copy, F_GETPIPE_SZ) < 0 || ioctl(copy, FIONREAD, &queued) < 0)
        return;
    item->type = DESCRIPTOR_PIPE;
    item->level = queued;
}

static void measure_local(int socket, struct descriptor_state *item,
                          struct descriptor_snapshot *snapshot)
{
    struct sockaddr_storage address;
    socklen_t peer = sizeof address, own = sizeof address;
    struct pollfd hangup = {.fd = socket};

    snapshot->local_socket = true;
    if (getpeername(socket, (struct sockaddr *)&address, &peer) < 0 ||
        getsockname(socket, (struct sockaddr *)&address, &own) < 0)
        snapshot->local_other = true;
    else if (MAX(peer, own) > sizeof(sa_family_t))
        snapshot->local_peer = true;
    else
        item->paired = poll(&hangup, 1, 0) == 0;
}

static void measure_socket(pid_t pid, struct descriptor_state *item,
                           struct descriptor_snapshot *snapshot)
{
    CLEANUP_CLOSE int copy = proc_copy_descriptor(pid, item->fd);
    struct timeval timeout = {0};
    struct tcp_info tcp = {0};

    snapshot->incomplete |= copy == -EPERM;
    if (copy < 0)
        return;
    if (socket_option(copy, SO_DOMAIN) == AF_UNIX) {
        measure_local(copy, item, snapshot);
    } else if (getsockopt(copy, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){sizeof tcp}) == 0) {
        snapshot->listens |= socket_option(copy, SO_ACCEPTCONN) > 0;
        item->level =
            (int64_t)(tcp.tcpi_bytes_received + tcp.tcpi_bytes_sent - tcp.tcpi_bytes_retrans);
        return;
    }
    /* With SO_RCVTIMEO set, recv() may have returned with no data. */
    getsockopt(copy, SOL_SOCKET, SO_RCVTIMEO, &timeout, &(socklen_t){sizeof timeout});
    item->uncounted = timeout.tv_sec == 0 && timeout.tv_usec == 0;
}

static void add(pid_t pid, const struct descriptor *descriptor, const struct mount_classes *mounts,
                struct descriptor_snapshot *snapshot)
{
    snapshot->waker |= descriptor->type == DESCRIPTOR_EVENT;
    snapshot->inner_pipe |=
        descriptor->type == DESCRIPTOR_TERMINAL && strstr(descriptor->path, "ptmx");

    struct descriptor_state item = {
        .fd = descriptor->fd,
        .type = (uint8_t)descriptor->type,
        .readable = descriptor->readable,
        .inode = descriptor->inode,
        .level = descriptor->position,
    };
    if (item.inode == 0)
        return;
    if (item.type == DESCRIPTOR_SOCKET)
        measure_socket(pid, &item, snapshot);
    else if (item.readable &&
             (item.type == DESCRIPTOR_PIPE ||
              (item.level == 0 && mount_classes_is_local(mounts, descriptor->mount_id))))
        measure_pipe(pid, &item);
    snapshot->items[snapshot->count++] = item;
}

static const struct descriptor_state *find(const struct descriptor_snapshot *snapshot, int fd)
{
    for (size_t i = 0; snapshot && i < snapshot->count; i++)
        if (snapshot->items[i].fd == fd)
            return &snapshot->items[i];
    return NULL;
}

static bool holds_write_end(const struct descriptor_snapshot *snapshot,
                            const struct descriptor_state *pipe)
{
    for (const struct descriptor_state *item = snapshot->items;
         item < snapshot->items + snapshot->count; item++)
        if (item->inode == pipe->inode && item->type == DESCRIPTOR_PIPE && !item->readable)
            return true;
    return false;
}

/* socketpair() numbers its two inodes in a row. An event loop wakes itself through such a pair. */
static bool holds_other_end(const struct descriptor_snapshot *snapshot,
                            const struct descriptor_state *socket)
{
    for (const struct descriptor_state *item = snapshot->items;
         item < snapshot->items + snapshot->count; item++)
        if (item->paired && (item->inode == socket->inode + 1 || item->inode == socket->inode - 1))
            return true;
    return false;
}

static void compare(struct descriptor_snapshot *now, const struct descriptor_snapshot *before,
                    uint64_t stdin_inode)
{
    for (struct descriptor_state *item = now->items; item < now->items + now->count; item++) {
        const struct descriptor_state *old = find(before, item->fd);
        bool is_read_end = item->type == DESCRIPTOR_PIPE && item->readable;
        bool is_own = is_read_end && holds_write_end(now, item);

        now->waker |= is_own;
        if (item->paired && !holds_other_end(now, item)) {
            now->local_pair = true;
            now->local_other |= item->fd > STDERR_FILENO;
        }
        item->lasting = old && old->inode == item->inode;
        if (!item->lasting)
            continue;
        now->inner_pipe |= is_read_end && item->inode != stdin_inode;
        now->still_file |= item->type == DESCRIPTOR_FILE && item->readable && item->level == 0;
        now->socket |= item->type == DESCRIPTOR_SOCKET;
        if (item->type == DESCRIPTOR_SOCKET)
            now->net_bytes += MAX(item->level - old->level, 0);
        else
            now->advanced |= llabs(item->level - old->level) > (is_own ? WAKEUP_MAX_BYTES : 0);
    }
}

/* A thread that has run, and is again in read() or recv() on a lasting descriptor, got data. */
static bool was_served(const struct thread *thread, struct descriptor_snapshot *snapshot)
{
    struct blocked_call call;

    if (proc_blocked_call(thread->history.tid, &call) < 0)
        return false;
    snapshot->loop_woke |= wait_is_event_loop(call.number);
    snapshot->loop_served |= wait_is_event_loop(call.number) && !wait_has_timeout(&call);
    snapshot->handed_over |= call.number == SYS_futex && !(call.arguments[1] & FUTEX_PRIVATE_FLAG);

    const struct descriptor_state *item = find(snapshot, (int)call.arguments[0]);

    if (!item || !item->lasting)
        return false;
    if (call.number == SYS_recvfrom || call.number == SYS_recvmsg)
        return item->uncounted;
    if (call.number != SYS_read && call.number != SYS_readv)
        return false;
    return thread->read_bytes > (holds_write_end(snapshot, item) ? WAKEUP_MAX_BYTES : 0);
}

static bool any_was_served(const struct task_table *table, const struct process *process,
                           struct descriptor_snapshot *snapshot)
{
    const struct thread *thread = &table->threads[process->first_thread];

    for (size_t i = 0, asked = 0; i < process->thread_count && asked < THREADS_ASKED_MAX; i++) {
        if (thread[i].history.ran_before_ms != table->taken_ms)
            continue;
        if (was_served(&thread[i], snapshot))
            return true;
        asked++;
    }
    return false;
}

void descriptor_snapshot_take(const struct task_table *table, struct process *process,
                              uint64_t stdin_inode, const struct mount_classes *mounts)
{
    struct descriptor_snapshot *all =
        xcalloc(1, sizeof *all + DESCRIPTORS_MAX * sizeof all->items[0]);
    CLEANUP_WALK struct descriptor_walk walk = {.pid = process->pid};

    for (struct descriptor descriptor; descriptor_walk_next(&walk, &descriptor);)
        add(process->pid, &descriptor, mounts, all);
    all->incomplete |= walk.count > DESCRIPTORS_MAX;
    all->taken_ms = table->taken_ms;
    for (size_t i = 0; process->snapshot && i < process->thread_count; i++)
        all->ran |= table->threads[process->first_thread + i].history.ran_before_ms >
                    process->snapshot->taken_ms;
    compare(all, process->snapshot, stdin_inode);
    if (process->snapshot && !all->advanced)
        all->advanced = any_was_served(table, process, all);
    free(process->snapshot);
    process->snapshot = all;
}

size_t descriptor_snapshot_bytes(const struct descriptor_snapshot *snapshot)
{
    return sizeof *snapshot + snapshot->count * sizeof snapshot->items[0];
}
