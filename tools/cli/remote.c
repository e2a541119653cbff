#include "tools/cli/remote.h"

#include <string.h>

#include "lib/client/locate.h"
#include "lib/jsonwrite.h"
#include "tools/cli/view.h"

int remote_fail(const struct invocation *call, int code)
{
    /* A private daemon that could not start has printed the cause itself. */
    if (code == -ECONNREFUSED)
        return EXIT_ERROR;
    return command_fail("%s", sandglass_error(call->client));
}

int remote_check_choice(const struct invocation *call)
{
    if (command_has(call, "policy") && command_has(call, "socket"))
        return command_misuse(call, "--policy starts a private daemon, so --socket cannot apply");
    return 0;
}

int remote_connect(struct invocation *call, enum remote_need need)
{
    const char *socket = command_value(call, "socket");
    const char *policy = command_value(call, "policy");

    if (remote_check_choice(call) != 0)
        return EXIT_ERROR;
    if (policy && need != REMOTE_ANY)
        return command_fail("this needs a daemon that outlasts the command, and --policy starts a "
                            "private one: give the file to sandglassd instead");
    call->client = sandglass_new();
    if (!call->client)
        return command_fail("out of memory");

    unsigned flags = need == REMOTE_ANY     ? SANDGLASS_ALLOW_PRIVATE
                     : need == REMOTE_START ? SANDGLASS_ALLOW_LASTING
                                            : 0;
    int code = policy ? sandglass_connect_private(call->client, policy)
                      : sandglass_connect(call->client, socket, flags);
    if (code == 0)
        return 0;

    /* `run` gets a private daemon, so say why this command cannot. */
    bool surprising = need == REMOTE_LASTING && (code == -ENOENT || code == -ECONNREFUSED);
    return command_fail("%s%s", surprising ? "this needs a lasting daemon: " : "",
                        sandglass_error(call->client));
}

void remote_begin_job(struct buffer *params, const char *id)
{
    json_put_object(params, NULL);
    json_put_string(params, "id", id);
}

int remote_call(struct invocation *call, const char *method, struct buffer *params,
                struct sandglass_message **answer)
{
    if (!call->client && remote_connect(call, REMOTE_LASTING) != 0)
        return EXIT_ERROR;

    if (params)
        json_end_object(params);
    int code = sandglass_call(call->client, method, params ? params->data : NULL, answer);
    return code < 0 ? remote_fail(call, code) : 0;
}

int remote_show(struct invocation *call, const char *method, struct buffer *params,
                presenter *present)
{
    CLEANUP_MESSAGE struct sandglass_message *message = NULL;
    CLEANUP_BUFFER struct buffer out = {0};

    if (remote_call(call, method, params, &message) != 0)
        return EXIT_ERROR;
    if (command_has(call, "json"))
        return view_print_json(message, "");

    json_auto_t *answer = answer_parse(message, "");
    if (!answer)
        return command_fail("cannot read the daemon's answer to %s", method);
    present(call, answer, &out);
    return view_print(&out);
}

int remote_show_from_any(struct invocation *call, const char *method, struct buffer *params,
                         presenter *present)
{
    return remote_connect(call, REMOTE_ANY) ?: remote_show(call, method, params, present);
}

int remote_exec_daemon(struct invocation *call, const char *const arguments[])
{
    char path[PATH_MAX];
    const char *daemon = locate_daemon(path);
    struct strings argv = {0};

    strings_add(&call->arena, &argv, daemon);
    while (*arguments)
        strings_add(&call->arena, &argv, *arguments++);
    execvp(daemon, (char **)argv.items);
    return command_fail("cannot start %s: %s", daemon, strerror(errno));
}
