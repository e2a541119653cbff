/* The sandbox's messages, and its readers of the kernel's text. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <sys/socket.h>

#include "executor/sandbox/cgroup.h"
#include "executor/sandbox/mountinfo.h"
#include "executor/sandbox/wire.h"
#include "tests/unit/policy_support.h"

static void a_plan_survives_encoding_and_every_truncation_is_refused(void **state)
{
    const char *paths[] = {"/usr", "", "/a b"};
    const gid_t groups[] = {4, 4000000000};
    const struct plan plan = {
        .user = {1000, 100, groups, 2, "name", "/home/name", {paths, 2, 2}},
        .confinement = {MODE_SANDBOXED, NETWORK_HOST, "/work", .hidden_paths = {paths, 3},
                        .devices = {paths, 1}, .tmp_bytes = 5 * GIB},
        .use = SANDBOX_SPARE,
    };
    CLEANUP_BUFFER struct buffer bytes = {0};
    CLEANUP_ARENA struct arena arena = {0};
    struct plan decoded;

    (void)state;
    plan_encode(&bytes, &plan);
    struct message message = {.body = bytes.data, .length = bytes.length};
    assert_int_equal(plan_decode(&message, &arena, &decoded), 0);
    assert_true(identity_equal(&decoded.user, &plan.user));
    assert_true(strings_equal(&decoded.user.variables, &plan.user.variables));
    assert_true(confinement_equal(&decoded.confinement, &plan.confinement));
    assert_int_equal(decoded.use, SANDBOX_SPARE);
    while (message.length-- > 0)
        assert_int_equal(plan_decode(&message, &arena, &decoded), -EBADMSG);
}

static void a_long_body_arrives_whole_but_only_where_it_is_expected(void **state)
{
    static char body[WIRE_INLINE_BYTES + 1];
    static struct inbox inbox;
    CLEANUP_ARENA struct arena arena = {0};
    struct message got;
    int pair[2];

    (void)state;
    memset(body, 'x', sizeof(body));
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    for (size_t length = sizeof(body) - 1; length <= sizeof(body); length++) {
        const struct message sent = {MESSAGE_COMMAND, -7, 9, body, length, {{STDERR_FILENO}, 1}};

        assert_int_equal(wire_send(pair[0], &sent, 0), 0);
        assert_int_equal(wire_receive(pair[1], &inbox, &arena, &got, 0), 1);
        assert_true(got.type == sent.type && got.value == -7 && got.stub == 9);
        assert_int_equal(strlen(got.body), length);
        assert_int_equal(got.fds.count, 1);
        io_close_fds(&got.fds);

        assert_int_equal(wire_send(pair[0], &sent, 0), 0);
        assert_int_equal(wire_receive(pair[1], &inbox, NULL, &got, 0),
                         length > WIRE_INLINE_BYTES ? -EBADMSG : 1);
        io_close_fds(&got.fds);
    }
    close(pair[0]);
    close(pair[1]);
}

static void last_words_arrive_from_a_peer_that_left_ours_unread(void **state)
{
    static struct inbox inbox;
    struct message got;
    int pair[2];

    (void)state;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    assert_int_equal(wire_send(pair[0], &(struct message){.type = MESSAGE_STUB}, 0), 0);
    assert_int_equal(wire_send(pair[1], &(struct message){.type = MESSAGE_BROKEN}, 0), 0);
    close(pair[1]);
    assert_int_equal(wire_receive(pair[0], &inbox, NULL, &got, 0), 1);
    assert_int_equal(got.type, MESSAGE_BROKEN);
    assert_int_equal(wire_receive(pair[0], &inbox, NULL, &got, 0), 0);
    close(pair[0]);
}

static void mount_points_are_unescaped_and_broken_lines_skipped(void **state)
{
    char table[] = "36 35 98:0 /a /mnt/x\\040-\\040y\\134 rw shared:1 master:2 - ext4 /dev/a rw\n"
                   "nonsense - here\n"
                   "46 36 0:42 / /sys/fs/cgroup ro,nosuid - cgroup2 none rw";
    char *cursor = table;
    struct mount_line line;

    (void)state;
    assert_true(mountinfo_next(&cursor, &line));
    assert_string_equal(line.root, "/a");
    assert_string_equal(line.point, "/mnt/x - y\\");
    assert_string_equal(line.type, "ext4");
    assert_true(line.id == 36 && line.writable);
    assert_true(mountinfo_next(&cursor, &line));
    assert_string_equal(line.type, "cgroup2");
    assert_true(line.id == 46 && !line.writable);
    assert_false(mountinfo_next(&cursor, &line));
}

static void only_a_cgroup_below_a_daemons_tree_is_a_jobs(void **state)
{
    (void)state;
    assert_true(cgroup_inside_a_tree("0::/sandglass.12.00ab/job.1\n"));
    assert_true(cgroup_inside_a_tree("1:cpu:/\n0::/sandglass.service/sandglass.7.ff/job.3/x\n"));
    assert_true(cgroup_inside_a_tree("0::/../sandglass.12.00ab/job.1\n"));
    assert_false(cgroup_inside_a_tree("0::/system.slice/sandglass.service/daemon\n"));
    assert_false(cgroup_inside_a_tree("1:cpu:/sandglass.12.00ab/job.1\n0::/\n"));
    assert_false(cgroup_inside_a_tree("0::/my-sandglass.12.00ab/job.1\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_survives_encoding_and_every_truncation_is_refused),
        cmocka_unit_test(a_long_body_arrives_whole_but_only_where_it_is_expected),
        cmocka_unit_test(last_words_arrive_from_a_peer_that_left_ours_unread),
        cmocka_unit_test(mount_points_are_unescaped_and_broken_lines_skipped),
        cmocka_unit_test(only_a_cgroup_below_a_daemons_tree_is_a_jobs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
