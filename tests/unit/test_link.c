/* The link between the monitor and a session, over a socket pair. */
#include "tests/unit/loop_support.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "executor/bounds.h"
#include "executor/protocol/link.h"

/* A wait that never ends fails the test. */
#define PATIENCE_SECONDS 60
#define REFUSED_TYPE 99
#define REPLY_BYTES (64 * KIB)

struct end {
    struct link link;
    struct lane lane;
    struct timer hurry;
    int peer;
    struct buffer heard; /* each frame and its body; then a byte read from each descriptor */
    size_t frames;
    bool replies;
    const char *why_lost;
};

static bool received(struct link *link, const struct frame *frame, struct bytes body,
                     struct passed_fds *fds)
{
    static const char reply[REPLY_BYTES];
    struct end *end = CONTAINER_OF(link, struct end, link);

    end->frames++;
    buffer_append(&end->heard, frame, sizeof(*frame));
    buffer_append(&end->heard, body.data, body.length);
    for (size_t i = 0; i < fds->count; i++)
        buffer_commit(&end->heard, (size_t)read(fds->fds[i], buffer_reserve(&end->heard, 1), 1));
    if (end->replies)
        link_send(link, *frame, reply, sizeof(reply), NULL);
    return frame->type != REFUSED_TYPE;
}

static void lost(struct link *link, const char *why)
{
    struct end *end = CONTAINER_OF(link, struct end, link);

    assert_null(end->why_lost);
    assert_false(link_is_open(link));
    end->why_lost = why;
}

static void set_again(struct timer *timer)
{
    timer_set(timer, 0);
}

static void open_on(struct end *end, struct loop *loop, int socket, bool distrusts)
{
    *end = (struct end){.link = {.received = received, .lost = lost, .distrusts = distrusts},
                        .peer = -1};
    lane_init(&end->lane, loop, 1);
    timer_init(&end->hurry, loop, set_again);
    timer_set(&end->hurry, 0);
    link_open(&end->link, &end->lane, socket);
}

static void open_end(struct end *end, struct loop *loop, bool distrusts)
{
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    open_on(end, loop, pair[0], distrusts);
    end->peer = pair[1];
}

static void close_end(struct end *end)
{
    link_close(&end->link);
    timer_stop(&end->hurry);
    fd_close(&end->peer);
    finish_tasks(end->lane.loop);
    buffer_free(&end->heard);
}

/* A turn never sleeps, as `hurry` is always due. */
static void turn(struct end *end, int turns)
{
    while (turns--)
        assert_int_equal(loop_turn(end->lane.loop), 0);
}

static void await_loss(struct end *end, const char *why)
{
    while (!end->why_lost)
        turn(end, 1);
    assert_string_equal(end->why_lost, why);
}

static void send_frame(struct end *end, struct frame frame)
{
    assert_int_equal(io_write_all(end->peer, &frame, sizeof(frame)), 0);
}

/* The read end of a pipe that holds `byte`. The write end is closed, or else kept in *writer. */
static int pipe_holding(char byte, int *writer)
{
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], &byte, 1), 1);
    if (writer)
        *writer = ends[1];
    else
        close(ends[1]);
    return ends[0];
}

static bool has_reader(int writer)
{
    struct pollfd found = {.fd = writer};

    return poll(&found, 1, 0) == 0;
}

static void frames_arrive_whole_wherever_the_stream_is_split(void **state)
{
    CLEANUP_BUFFER struct buffer stream = {0};
    static const uint32_t lengths[] = {0, 5, 0, 26, 1};

    for (uint32_t i = 0; i < ARRAY_LENGTH(lengths); i++) {
        buffer_append(&stream, &(struct frame){i, i + 1, i + 2, lengths[i], 0},
                      sizeof(struct frame));
        buffer_append(&stream, "abcdefghijklmnopqrstuvwxyz", lengths[i]);
    }
    for (size_t first = 1; first <= stream.length; first++) {
        struct end end;

        open_end(&end, *state, first % 2);
        for (size_t at = 0, step = first; at < stream.length;
             at += step, step = 1 + chance_below(40)) {
            assert_int_equal(
                io_write_all(end.peer, stream.data + at, MIN(step, stream.length - at)), 0);
            turn(&end, 2);
        }
        fd_close(&end.peer);
        await_loss(&end, "it has died");
        assert_int_equal(end.heard.length, stream.length);
        assert_memory_equal(end.heard.data, stream.data, stream.length);
        close_end(&end);
    }
}

static void descriptors_arrive_with_their_own_frames(void **state)
{
    static const char body[300 * KIB];
    CLEANUP_BUFFER struct buffer expected = {0};
    struct end monitor, session;
    const uint32_t frames = 60;

    open_end(&monitor, *state, true);
    open_on(&session, *state, fd_take(&monitor.peer), false);
    for (uint32_t i = 0; i < frames; i++) {
        struct passed_fds fds = {.count = chance_below(4)};
        struct frame frame = {.tag = i,
                              .length = (uint32_t)chance_below(i % 8 ? 3 : sizeof(body)),
                              .fd_count = (uint32_t)fds.count};

        buffer_append(&expected, &frame, sizeof(frame));
        buffer_append(&expected, body, frame.length);
        for (size_t k = 0; k < fds.count; k++) {
            buffer_append_byte(&expected, (char)chance_below(256));
            fds.fds[k] = pipe_holding(expected.data[expected.length - 1], NULL);
        }
        link_send(&monitor.link, (struct frame){.tag = i}, body, frame.length, &fds);
        turn(&monitor, (int)chance_below(2));
    }
    while (session.frames < frames)
        turn(&session, 1);
    assert_int_equal(session.heard.length, expected.length);
    assert_memory_equal(session.heard.data, expected.data, expected.length);
    close_end(&monitor);
    close_end(&session);
}

static void closed_link_keeps_no_descriptor(void **state)
{
    struct frame unfinished = {.length = 1, .fd_count = 1};
    struct passed_fds fds = {.count = 1};
    int writers[3];
    struct end end;

    open_end(&end, *state, false);
    fds.fds[0] = pipe_holding('a', &writers[0]);
    assert_int_equal(io_send(end.peer, &unfinished, sizeof(unfinished), &fds, 0),
                     sizeof(unfinished));
    io_close_fds(&fds);
    while (end.link.inbox.length == 0)
        turn(&end, 1);
    link_send(&end.link, (struct frame){0}, NULL, 0,
              &(struct passed_fds){{pipe_holding('b', &writers[1])}, 1});
    assert_true(has_reader(writers[0]) && has_reader(writers[1]));
    link_close(&end.link);
    link_send(&end.link, (struct frame){0}, NULL, 0,
              &(struct passed_fds){{pipe_holding('c', &writers[2])}, 1});
    close_end(&end);
    for (size_t i = 0; i < ARRAY_LENGTH(writers); i++) {
        assert_false(has_reader(writers[i]));
        close(writers[i]);
    }
}

/* Linux 6.16 refuses them to the sender. */
static void monitor_takes_no_descriptor(void **state)
{
    struct passed_fds fds = {{pipe_holding('a', NULL)}, 1};
    struct end end;
    ssize_t sent;

    open_end(&end, *state, true);
    sent = io_send(end.peer, &(struct frame){0}, sizeof(struct frame), &fds, 0);
    if (sent != -EPERM)
        await_loss(&end, "it sent descriptors");
    assert_int_equal(end.frames, 0);
    io_close_fds(&fds);
    close_end(&end);
}

static void malformed_or_refused_frame_is_the_last(void **state)
{
    static const struct frame bad[] = {{.length = 2 * MAX_REQUEST_BYTES},
                                       {.length = UINT32_MAX},
                                       {.fd_count = 1},
                                       {.type = REFUSED_TYPE}};

    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
        struct end end;

        open_end(&end, *state, true);
        send_frame(&end, (struct frame){0});
        send_frame(&end, bad[i]);
        send_frame(&end, (struct frame){0});
        await_loss(&end, "it sent a malformed message");
        assert_int_equal(end.frames, bad[i].type == REFUSED_TYPE ? 2 : 1);
        close_end(&end);
    }
}

static void frame_as_long_as_the_longest_request_is_taken(void **state)
{
    static char body[MAX_REQUEST_BYTES];
    struct end monitor, session;

    open_end(&monitor, *state, true);
    open_on(&session, *state, fd_take(&monitor.peer), false);
    link_send(&session.link, (struct frame){0}, body, sizeof(body), NULL);
    while (!monitor.frames && !monitor.why_lost)
        turn(&monitor, 1);
    assert_int_equal(monitor.heard.length, sizeof(struct frame) + sizeof(body));
    close_end(&monitor);
    close_end(&session);
}

#define FLOOD_FRAMES 200

static void flood_without_reading(struct end *end, struct loop *loop)
{
    static const struct frame frames[FLOOD_FRAMES];

    open_end(end, loop, true);
    end->replies = true;
    assert_int_equal(io_write_all(end->peer, frames, sizeof(frames)), 0);
    turn(end, 2 * FLOOD_FRAMES);
    assert_in_range(end->frames, 1, FLOOD_FRAMES / 2);
    assert_in_range(outbox_waiting(&end->link.outbox), 1, 5 * MIB);
}

static void peer_that_does_not_read_is_not_served_until_it_does(void **state)
{
    static char replies[REPLY_BYTES];
    struct end end;

    flood_without_reading(&end, *state);
    for (ssize_t left = FLOOD_FRAMES * (sizeof(struct frame) + REPLY_BYTES), got; left > 0;) {
        turn(&end, 1);
        got = read(end.peer, replies, sizeof(replies));
        left -= MAX(got, 0);
    }
    assert_int_equal(end.frames, FLOOD_FRAMES);
    close_end(&end);
}

static void peer_that_hangs_up_without_reading_is_lost(void **state)
{
    static const int ways[] = {SHUT_WR, SHUT_RDWR};

    for (size_t i = 0; i < ARRAY_LENGTH(ways); i++) {
        struct end end;

        flood_without_reading(&end, *state);
        assert_int_equal(shutdown(end.peer, ways[i]), 0);
        await_loss(&end, "it has died");
        close_end(&end);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_LOOP(frames_arrive_whole_wherever_the_stream_is_split),
        WITH_LOOP(descriptors_arrive_with_their_own_frames),
        WITH_LOOP(closed_link_keeps_no_descriptor),
        WITH_LOOP(monitor_takes_no_descriptor),
        WITH_LOOP(malformed_or_refused_frame_is_the_last),
        WITH_LOOP(frame_as_long_as_the_longest_request_is_taken),
        WITH_LOOP(peer_that_does_not_read_is_not_served_until_it_does),
        WITH_LOOP(peer_that_hangs_up_without_reading_is_lost),
    };

    alarm(PATIENCE_SECONDS);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
