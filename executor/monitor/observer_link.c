#include "executor/monitor/observer_link.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "executor/loop/helper.h"
#include "lib/io.h"

#define SILENCE_CHECK_MS 5000
/* Counted and not timed, since the daemon itself may be stopped. */
#define SILENT_CHECKS_ALLOWED 3
#define RESTART_FIRST_MS 50
#define RESTART_MAX_DOUBLINGS 7
#define FAILURES_WHEN_BROKEN 3
#define PACKETS_PER_TURN 4

static const size_t report_bytes[] = {
    [REPORT_READY] = sizeof(struct ready_report),
    [REPORT_SAMPLE] = sizeof(struct sample_report),
    [REPORT_DIAGNOSIS] = sizeof(struct diagnosis_report),
    [REPORT_STACKS] = sizeof(struct diagnosis_report),
    [REPORT_BREACH] = sizeof(struct breach_report),
};

static void lose(struct observer_link *link, const char *why)
{
    int64_t delay_ms = RESTART_FIRST_MS << MIN(link->failures, RESTART_MAX_DOUBLINGS);

    link->failures++;
    log_line("%s; until the observer is back, stalls are not detected and sampled limits are not "
             "enforced",
             why);
    observer_link_close(link);
    if (link->needed)
        timer_set(&link->timer, clock_now_ms() + delay_ms);
}

static int start(struct observer_link *link, struct error *error)
{
    struct observer_request begin = {.type = OBSERVER_BEGIN, .sampling = link->sampling};
    struct passed_fds fds = {.fds = {link->cgroup_dir}, .count = link->cgroup_dir >= 0};
    int channel = helper_start_self(OBSERVER_ARGUMENT, SOCK_SEQPACKET, false, NULL, error);

    if (channel < 0)
        return channel;
    link->channel.fd = channel;

    ssize_t sent = io_send(channel, &begin, sizeof begin, &fds, MSG_DONTWAIT);

    if (sent < 0)
        return error_system(error, (int)-sent, "cannot reach the observer");
    link->silent_checks = 0;
    fd_watch_set(&link->channel, POLLIN);
    return 0;
}

static void on_timer(struct timer *timer)
{
    struct observer_link *link = CONTAINER_OF(timer, struct observer_link, timer);
    struct error error;

    timer_set(timer, clock_now_ms() + SILENCE_CHECK_MS);
    if (link->channel.fd >= 0) {
        if (++link->silent_checks > SILENT_CHECKS_ALLOWED)
            lose(link, "the observer stopped answering");
    } else if (start(link, &error) < 0) {
        lose(link, error.message);
    } else {
        link->events->started(link);
    }
}

static int flush(struct observer_link *link)
{
    const size_t packet_bytes =
        PACKET_BYTES / sizeof(struct observer_request) * sizeof(struct observer_request);

    while (link->outbox.length > 0) {
        size_t length = MIN(link->outbox.length, packet_bytes);
        ssize_t sent = io_send(link->channel.fd, link->outbox.data, length, NULL, MSG_DONTWAIT);

        if (sent < 0)
            return sent == -EAGAIN ? 0 : (int)sent;
        buffer_drop_front(&link->outbox, length);
    }
    buffer_free(&link->outbox);
    fd_watch_set(&link->channel, POLLIN);
    return 0;
}

static int deliver(struct observer_link *link, const char *packet, size_t length)
{
    while (length >= sizeof(struct report_header)) {
        const struct report_header *header = (const struct report_header *)packet;

        if (header->type >= ARRAY_LENGTH(report_bytes) || length < report_bytes[header->type])
            return -EPROTO;
        if (header->type == REPORT_SAMPLE)
            link->failures = link->silent_checks = 0;
        link->events->report(link, header);
        packet += report_bytes[header->type];
        length -= report_bytes[header->type];
    }
    return length == 0 ? 0 : -EPROTO;
}

static int receive(struct observer_link *link)
{
    _Alignas(int64_t) char packet[PACKET_BYTES];
    int status = 0;

    for (int i = 0; i < PACKETS_PER_TURN && status == 0; i++) {
        ssize_t length = io_receive(link->channel.fd, packet, sizeof packet, NULL, MSG_DONTWAIT);

        if (length == -EAGAIN)
            break;
        status = length > 0 ? deliver(link, packet, (size_t)length) : -ECONNRESET;
    }
    return status;
}

static void on_channel(struct fd_watch *channel, unsigned revents)
{
    struct observer_link *link = CONTAINER_OF(channel, struct observer_link, channel);
    int status = revents & POLLOUT ? flush(link) : 0;
    struct error error;

    if (status == 0 && (revents & ~POLLOUT))
        status = receive(link);
    if (status < 0) {
        error_system(&error, -status, "lost the observer");
        lose(link, error.message);
    }
}

void observer_link_init(struct observer_link *link, struct loop *loop, int cgroup_dir,
                        struct sampling sampling, const struct observer_link_events *events)
{
    *link =
        (struct observer_link){.events = events, .cgroup_dir = cgroup_dir, .sampling = sampling};
    fd_watch_init(&link->channel, loop, -1, on_channel);
    timer_init(&link->timer, loop, on_timer);
}

void observer_link_close(struct observer_link *link)
{
    fd_watch_close(&link->channel);
    timer_stop(&link->timer);
    buffer_free(&link->outbox);
}

void observer_link_set_needed(struct observer_link *link, bool needed)
{
    if (needed == link->needed)
        return;
    link->needed = needed;
    link->silent_checks = 0;
    if (needed)
        timer_set(&link->timer, clock_now_ms() + (link->channel.fd >= 0 ? SILENCE_CHECK_MS : 0));
    else
        timer_stop(&link->timer);
}

void observer_link_send(struct observer_link *link, const struct observer_request *request)
{
    if (link->channel.fd < 0)
        return;
    buffer_append(&link->outbox, request, sizeof *request);
    fd_watch_set(&link->channel, POLLIN | POLLOUT);
}

bool observer_link_is_broken(const struct observer_link *link)
{
    return link->failures >= FAILURES_WHEN_BROKEN;
}
