#include "tests/unit/loop_support.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "executor/loop/socket.h"
#include "lib/io.h"

#define SO_PASSRIGHTS_NUMBER 83

/* ends[0] is set up as the daemon's, but lets descriptors in, as kernels before 6.16 do. */
static void connect_stranger(int ends[2])
{
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_int_equal(setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)), 0);
    socket_refuse_fds(ends[0]);
    setsockopt(ends[0], SOL_SOCKET, SO_PASSRIGHTS_NUMBER, &(int){1}, sizeof(int));
}

static void attach(int socket, int fd, int flags)
{
    assert_int_equal(io_send(socket, "x", 1, &(struct passed_fds){{fd}, 1}, flags), 1);
}

/* Whether any write end is left, in a process or in a socket. */
static bool has_writer(int pipe)
{
    return read(pipe, &(char){0}, 1) < 0 && errno == EAGAIN;
}

static void check_descriptor_stays_in_socket(int flags)
{
    int ends[2], attached[2];
    char data[16];

    connect_stranger(ends);
    assert_int_equal(pipe2(attached, O_NONBLOCK), 0);
    assert_int_equal(socket_receive(ends[0], data, sizeof(data)), -EAGAIN);
    assert_int_equal(write(ends[1], "abc", 3), 3);
    assert_int_equal(socket_receive(ends[0], data, sizeof(data)), 3);
    assert_memory_equal(data, "abc", 3);
    attach(ends[1], attached[1], flags);
    close(attached[1]);
    assert_int_equal(write(ends[1], "def", 3), 3);
    for (int i = 0; i < 2; i++)
        assert_int_equal(socket_receive(ends[0], data, sizeof(data)), -EPERM);
    assert_true(has_writer(attached[0]));
    close(ends[0]);
    assert_false(has_writer(attached[0]));
    close(ends[1]);
    close(attached[0]);
}

static void attached_descriptor_is_neither_received_nor_discarded(void **state)
{
    (void)state;
    check_descriptor_stays_in_socket(0);
}

static void nor_is_one_that_comes_out_of_band(void **state)
{
    int ends[2];
    bool supported;

    (void)state;
    connect_stranger(ends);
    supported = send(ends[1], "x", 1, MSG_OOB) == 1;
    close(ends[0]);
    close(ends[1]);
    if (!supported) {
        print_message("this kernel was built without out-of-band data on unix sockets\n");
        skip();
    }
    check_descriptor_stays_in_socket(MSG_OOB);
}

static void socket_with_only_unread_bytes_is_closed_at_once(void **state)
{
    static char bytes[50000];
    struct lane lane;
    int ends[2];

    lane_init(&lane, *state, 1);
    connect_stranger(ends);
    assert_int_equal(write(ends[1], bytes, sizeof(bytes)), sizeof(bytes));
    assert_int_equal(write(ends[0], "unread", 6), 6);
    close(ends[1]);
    socket_close(&lane, ends[0]);
    assert_int_equal(fcntl(ends[0], F_GETFD), -1);
    assert_false(loop_has_tasks(*state));
}

static void socket_that_holds_a_descriptor_is_closed_on_the_lane(void **state)
{
    struct lane lane;
    int ends[2], attached[2];

    lane_init(&lane, *state, 1);
    connect_stranger(ends);
    assert_int_equal(pipe2(attached, O_NONBLOCK), 0);
    assert_int_equal(write(ends[1], "before", 6), 6);
    attach(ends[1], attached[1], 0);
    close(attached[1]);
    close(ends[1]);
    socket_close(&lane, ends[0]);
    assert_int_equal(lane.closing, 1);
    finish_tasks(*state);
    assert_false(has_writer(attached[0]));
    close(attached[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attached_descriptor_is_neither_received_nor_discarded),
        cmocka_unit_test(nor_is_one_that_comes_out_of_band),
        WITH_LOOP(socket_with_only_unread_bytes_is_closed_at_once),
        WITH_LOOP(socket_that_holds_a_descriptor_is_closed_on_the_lane),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
