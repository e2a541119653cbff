/* libsandglass against a scripted peer on a socket pair. */
#include <fcntl.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cmocka.h>

#include "include/sandglass.h"
#include "lib/io.h"

static struct sandglass *client;
static int peer;

static int connect_pair(void **state)
{
    int pair[2];

    (void)state;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    client = sandglass_new();
    peer = pair[1];
    return sandglass_connect_fd(client, pair[0]);
}

static int disconnect(void **state)
{
    (void)state;
    sandglass_free(client);
    fd_close(&peer);
    return 0;
}

static void say(const char *text)
{
    assert_int_equal(io_write_all(peer, text, strlen(text)), 0);
}

static void expect_request(const char *expected)
{
    char line[256] = "";

    assert_true(read(peer, line, sizeof(line) - 1) > 0);
    assert_string_equal(line, expected);
}

static struct sandglass_message *next_message(void)
{
    struct sandglass_message *message;

    assert_int_equal(sandglass_receive(client, 0, &message), 1);
    return message;
}

static struct sandglass_message *answer_with(const char *body)
{
    say("{\"id\":1,\"result\":");
    say(body);
    say("}\n");
    return next_message();
}

static void request_is_one_line_and_arguments_need_no_quoting(void **state)
{
    (void)state;
    say("{\"id\":1,\"result\":{}}\n{\"id\":2,\"result\":{}}\n");
    assert_int_equal(
        sandglass_run(client, (const char *[]){"a \"b\"", "\xff", NULL}, "{\n\"stall\": 5 }", NULL),
        0);
    expect_request("{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"job.run\",\"params\":"
                   "{\"stall\":5,\"argv\":[\"a \\\"b\\\"\",{\"base64\":\"/w==\"}]}}\n");
    assert_int_equal(sandglass_run_shell(client, "ls", NULL, NULL), 0);
    expect_request(
        "{\"jsonrpc\":\"2.0\",\"id\":2,\"method\":\"job.run\",\"params\":{\"command\":\"ls\"}}\n");
}

static void bad_parameters_are_refused_before_anything_is_sent(void **state)
{
    static const char *const bad[] = {"", "[]", "{", "{}}\n{", "{\"a\":\"\xff\"}"};

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_int_equal(sandglass_send(client, "m", bad[i]), -EINVAL);
    assert_int_equal(sandglass_send(client, "m", NULL), 1);
    expect_request("{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"m\",\"params\":{}}\n");
}

static void blocking_call_keeps_other_messages_in_order(void **state)
{
    struct sandglass_message *message;

    (void)state;
    assert_int_equal(sandglass_send(client, "slow", NULL), 1);
    say("{\"method\":\"job.state\",\"params\":{}}\n{\"id\":1,\"result\":1}\n"
        "{\"result\":2,\"id\":2}\n");
    assert_int_equal(sandglass_call(client, "quick", NULL, &message), 0);
    assert_int_equal(sandglass_get_int(message, "", 0), 2);
    sandglass_message_free(message);

    message = next_message();
    assert_string_equal(sandglass_message_method(message), "job.state");
    sandglass_message_free(message);
    message = next_message();
    assert_int_equal(sandglass_message_id(message), 1);
    sandglass_message_free(message);
    assert_int_equal(sandglass_receive(client, 1, &message), 0);
}

static void refusal_is_read_even_if_the_daemon_has_hung_up(void **state)
{
    struct sandglass_message *message;

    (void)state;
    say("{\"id\":null,\"error\":{\"code\":-32004,\"message\":\"too many\"}}\n");
    fd_close(&peer);
    assert_int_equal(sandglass_call(client, "m", NULL, &message), -EREMOTE);
    assert_null(message);
    assert_int_equal(sandglass_error_code(client), -32004);
    assert_string_equal(sandglass_error(client), "too many");
    assert_int_equal(sandglass_call(client, "m", NULL, NULL), -ECONNRESET);
    assert_int_equal(sandglass_error_code(client), 0);
    assert_int_equal(sandglass_send(client, "m", NULL), -ECONNRESET);
}

static void line_that_is_not_rpc_ends_the_connection(void **state)
{
    (void)state;
    say("Welcome to the host!\n");
    assert_int_equal(sandglass_call(client, "m", NULL, NULL), -EPROTO);
}

static void message_may_arrive_a_byte_at_a_time(void **state)
{
    struct sandglass_message *message;

    (void)state;
    for (const char *at = "{\"id\":7,\"result\":null}"; *at; at++) {
        say((char[]){*at, '\0'});
        assert_int_equal(sandglass_receive(client, 0, &message), 0);
    }
    say("\n");
    message = next_message();
    assert_int_equal(sandglass_message_id(message), 7);
    sandglass_message_free(message);
}

static void large_request_never_blocks_and_asks_to_be_polled(void **state)
{
    CLEANUP_BUFFER struct buffer params = {0};
    struct sandglass_message *message;
    char block[4096];
    size_t total = 0;
    ssize_t length;

    (void)state;
    buffer_printf(&params, "{\"stdin\":\"%0*d\"}", (int)(4 * MIB), 0);
    assert_int_equal(sandglass_send(client, "m", params.data), 1);
    assert_int_equal(sandglass_events(client), POLLIN | POLLOUT);
    do {
        assert_int_equal(sandglass_receive(client, 0, &message), 0);
        length = read(peer, block, sizeof(block));
        assert_true(length > 0);
        total += length;
    } while (block[length - 1] != '\n');
    assert_true(total > params.length);
    assert_int_equal(sandglass_events(client), POLLIN);
}

static void values_are_found_by_path_beside_numbers_that_do_not_fit(void **state)
{
    struct sandglass_message *message =
        answer_with("{\"json\":{\"n\":1e999,\"big\":99999999999999999999},\"ok\":true,"
                    "\"a\":{\"s\":\"x\\n\\u00e9\",\"n\":-5,\"none\":null},"
                    "\"raw\":{\"data\":\"AP8=\",\"encoding\":\"base64\"},"
                    "\"data\":\"t\\t\",\"encoding\":\"utf-8\"}");
    size_t length;

    (void)state;
    assert_string_equal(sandglass_get_string(message, "a.s"), "x\n\xc3\xa9");
    assert_null(sandglass_get_string(message, "a.none"));
    assert_null(sandglass_get_string(message, "a.s.deeper"));
    assert_int_equal(sandglass_get_int(message, "a.n", 9), -5);
    assert_int_equal(sandglass_get_int(message, "ok", 9), 1);
    assert_int_equal(sandglass_get_int(message, "json.big", 9), 9);
    assert_int_equal(sandglass_get_int(message, "json.n", 9), 9);
    assert_memory_equal(sandglass_get_json(message, "json.n", &length), "1e999", 5);
    assert_int_equal(length, 5);
    assert_memory_equal(sandglass_get_bytes(message, "raw", &length), "\0\xff", 2);
    assert_int_equal(length, 2);
    assert_memory_equal(sandglass_get_bytes(message, "", &length), "t\t", 2);
    assert_null(sandglass_get_bytes(message, "a", &length));
    sandglass_message_free(message);
}

static void exit_status_follows_the_reason(void **state)
{
    static const struct {
        const char *body;
        int status;
    } cases[] = {
        {"{\"reason\":\"exited\",\"exit_code\":3}", 3},
        {"{\"reason\":\"oom_killed\",\"exit_code\":null,\"signal\":\"SIGKILL\"}", 137},
        {"{\"reason\":\"cancelled\",\"exit_code\":null,\"signal\":null}", 143},
        {"{\"reason\":\"signaled\",\"exit_code\":null,\"signal\":\"SIG40\"}", 168},
        {"{\"reason\":\"stalled\",\"exit_code\":0,\"signal\":\"SIGTERM\"}", 123},
        {"{\"reason\":\"sandbox_cap\",\"exit_code\":null}", 124},
        {"{\"reason\":\"failed_to_start\",\"exit_code\":null}", 125},
        {"{\"reason\":\"failed_to_start\",\"exit_code\":127}", 127},
        {"{\"reason\":\"of_a_later_version\",\"exit_code\":0}", 125},
        {"{\"reason\":\"exited\",\"result\":{\"exit_code\":4}}", 4},
        {"{\"reason\":\"signaled\",\"result\":{\"signal\":\"SIGINT\"}}", 130},
        {"{\"state\":\"running\",\"reason\":null,\"result\":null}", -EINVAL},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct sandglass_message *message = answer_with(cases[i].body);

        assert_int_equal(sandglass_exit_status(message), cases[i].status);
        sandglass_message_free(message);
    }
}

static void pipes_go_to_their_own_notification_and_untaken_ones_are_closed(void **state)
{
    static const char line[] =
        "{\"method\":\"job.pipes\",\"params\":{\"pipes\":[\"stderr\",\"stdout\"]}}\n";
    int out[2];
    int err[2];
    char byte;

    (void)state;
    assert_int_equal(pipe(out), 0);
    assert_int_equal(pipe(err), 0);

    struct passed_fds sent = {{err[0], out[0]}, 2};
    say("{\"method\":\"job.state\",\"params\":{}}\n");
    assert_int_equal(io_send(peer, line, 1, &sent, 0), 1);
    say(line + 1);
    io_close_fds(&sent);

    struct sandglass_message *message = next_message();
    assert_int_equal(sandglass_take_pipe(message, "stdout"), -ENOENT);
    sandglass_message_free(message);
    message = next_message();

    CLEANUP_CLOSE int taken = sandglass_take_pipe(message, "stdout");
    assert_int_equal(sandglass_take_pipe(message, "stdout"), -ENOENT);
    sandglass_message_free(message);
    assert_int_equal(write(out[1], "o", 1), 1);
    assert_int_equal(read(taken, &byte, 1), 1);
    assert_int_equal(fcntl(taken, F_GETFD), FD_CLOEXEC);
    assert_int_equal(poll(&(struct pollfd){.fd = err[1]}, 1, 0), 1);
    close(out[1]);
    close(err[1]);
}

static void failures_to_connect_name_their_cause(void **state)
{
    struct sandglass *other = sandglass_new();

    (void)state;
    assert_int_equal(sandglass_connect(client, "/nonesuch", 0), -EISCONN);
    assert_int_equal(sandglass_call(other, "m", NULL, NULL), -ENOTCONN);
    assert_int_equal(sandglass_connect(other, "/nonesuch", SANDGLASS_ALLOW_PRIVATE), -ENOENT);
    assert_non_null(strstr(sandglass_error(other), "no daemon at /nonesuch"));
    assert_int_equal(sandglass_connect_command(other, (const char *[]){"/nonesuch", NULL}),
                     -ENOENT);
    assert_int_equal(sandglass_connect_command(other, (const char *[]){"false", NULL}), 0);
    assert_int_equal(sandglass_call(other, "m", NULL, NULL), -ECONNRESET);
    assert_non_null(strstr(sandglass_error(other), "exited with status 1"));
    sandglass_free(other);
}

static void command_that_outstays_the_client_is_ended(void **state)
{
    struct sandglass *other = sandglass_new();

    (void)state;
    assert_int_equal(sandglass_connect_command(other, (const char *[]){"sleep", "1000", NULL}), 0);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), 0);
    sandglass_free(other);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, connect_pair, disconnect)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(request_is_one_line_and_arguments_need_no_quoting),
        TEST(bad_parameters_are_refused_before_anything_is_sent),
        TEST(blocking_call_keeps_other_messages_in_order),
        TEST(refusal_is_read_even_if_the_daemon_has_hung_up),
        TEST(line_that_is_not_rpc_ends_the_connection),
        TEST(message_may_arrive_a_byte_at_a_time),
        TEST(large_request_never_blocks_and_asks_to_be_polled),
        TEST(values_are_found_by_path_beside_numbers_that_do_not_fit),
        TEST(exit_status_follows_the_reason),
        TEST(pipes_go_to_their_own_notification_and_untaken_ones_are_closed),
        TEST(failures_to_connect_name_their_cause),
        TEST(command_that_outstays_the_client_is_ended),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
