/* sandglass doctor: whether a daemon could run on this machine, or a running one serves us. */
#include "tools/cli/doctor.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "lib/jsonwrite.h"
#include "lib/units.h"
#include "tools/cli/account.h"
#include "tools/cli/commands.h"
#include "tools/cli/remote.h"
#include "tools/setup/setup.h"

#define ANSWER_WAIT_MS (10 * (int)SECOND_MS)
/* As with the doctor's trial on a machine, the job can change nothing. */

static const struct command_option doctor_options[] = {
    {"socket", OPTION_PATH, "PATH", .help = "check the daemon that listens here instead"},
    {0},
};

/* The daemon may be stopped, or have no free slot, so the wait is bounded. */
static int ask(struct sandglass *client, const char *method, const char *params,
               struct sandglass_message **answer, struct error *detail)
{
    int64_t id = sandglass_send(client, method, params);
    int result = id < 0 ? (int)id : 1;

    while (result > 0 && (!*answer || sandglass_message_method(*answer))) {
        sandglass_message_free(*answer);
        *answer = NULL;
        result = sandglass_receive(client, ANSWER_WAIT_MS, answer);
    }
    if (result < 0)
        return error_set(detail, -result, "%s", sandglass_error(client));
    if (result == 0)
        return error_set(detail, ETIMEDOUT, "no answer to %s in %s", method,
                         units_duration(ANSWER_WAIT_MS).text);
    if (sandglass_message_error(*answer))
        return error_set(detail, EREMOTE, "%s", sandglass_get_string(*answer, "message") ?: "");
    return 0;
}

static const char *text_at(struct sandglass_message *message, const char *path)
{
    return (message ? sandglass_get_string(message, path) : NULL) ?: "";
}

static enum finding check_daemon(struct sandglass *client, const char *socket,
                                 struct sandglass_message **status, struct error *detail)
{
    if (sandglass_connect(client, socket, 0) < 0) {
        error_set(detail, 0, "%s", sandglass_error(client));
        return FINDING_FAILED;
    }
    if (ask(client, "daemon.status", NULL, status, detail) < 0)
        return FINDING_FAILED;
    const char *version = text_at(*status, "version");

    if (strcmp(version, sandglass_version()) != 0) {
        error_set(
            detail, 0,
            "it is sandglassd %s, and this is sandglass %s: restart it if it has been upgraded",
            version, sandglass_version());
        return FINDING_WARNING;
    }
    error_set(detail, 0, "sandglassd %s, pid %" PRId64 ", answers at %s", version,
              sandglass_get_int(*status, "pid", 0), socket);
    return FINDING_OK;
}

enum finding doctor_try_job(struct sandglass *client, json_t *options, struct error *detail)
{
    CLEANUP_MESSAGE struct sandglass_message *result = NULL;
    json_auto_t *job = json_pack("{ss ss}", "command", ":", "workspace", "/usr");

    json_object_update(job, options);
    json_object_set_new(job, "sandbox_mode", json_string("read_only"));
    CLEANUP_FREE char *text = json_dumps(job, 0);
    int code = ask(client, "job.run", text, &result, detail);

    if (code == -ETIMEDOUT) {
        error_set(detail, 0, "a trial job is still waiting, for a slot or for approval");
        return FINDING_SKIPPED;
    }
    if (code < 0)
        return FINDING_FAILED;
    if (sandglass_exit_status(result) == 0) {
        error_set(detail, 0, "it ran a trial job for you");
        return FINDING_OK;
    }
    /* A policy may well allow only some tools, or some workspaces. */
    if (strcmp(text_at(result, "reason"), "denied") == 0 ||
        strstr(text_at(result, "error.message"), "workspace_roots")) {
        error_set(detail, 0, "its policy allows no trial job: %s",
                  text_at(result, "error.message"));
        return FINDING_SKIPPED;
    }
    error_set(detail, 0, "a trial job failed: %s%s", text_at(result, "error.message"),
              text_at(result, "text"));
    return FINDING_FAILED;
}

static void add_fallback(struct checkup *checkup, const char *name, bool is_best, const char *best,
                         const char *fallback)
{
    struct error detail;

    error_set(&detail, 0, "%s; `sudo sandglass doctor` on its machine says more", fallback);
    checkup_add(checkup, name, is_best ? FINDING_OK : FINDING_WARNING,
                is_best ? best : detail.message);
}

static enum finding list_hosts(struct arena *arena, const char *home, struct error *detail)
{
    CLEANUP_BUFFER struct buffer working = {0}, amiss = {0};

    for (const struct agent_host *host = agent_hosts; host->name; host++) {
        const char *folder = setup_folder(arena, host, home);
        int result = folder ? setup_check(host, folder, detail) : 0;

        if (result > 0)
            buffer_printf(&working, "%s%s", working.length ? ", " : "set up: ", host->name);
        else if (result < 0)
            buffer_printf(&amiss, "; %s needs `sandglass setup %s` again: %s", host->title,
                          host->name, detail->message);
    }
    error_set(detail, 0, "%s%s",
              working.data
                  ?: amiss.data ? "none is in order"
                                : "none is set up: see `sandglass setup --help`",
              buffer_string(&amiss));
    return amiss.length ? FINDING_WARNING : working.length ? FINDING_OK : FINDING_SKIPPED;
}

/* Under sudo they are those of the user who ran it, and are read with that user's rights. */
static enum finding check_hosts(struct arena *arena, struct error *detail)
{
    const char *uid = geteuid() == 0 ? getenv("SUDO_UID") : NULL;

    if (!uid)
        return list_hosts(arena, getenv("HOME"), detail);
    const struct passwd *user = account_find(uid);
    gid_t group = getegid();
    enum finding finding = FINDING_SKIPPED;

    error_set(detail, 0, "cannot look as user %s: run this without sudo", uid);
    if (user && setegid(user->pw_gid) == 0 && seteuid(user->pw_uid) == 0)
        finding = list_hosts(arena, user->pw_dir, detail);
    if (seteuid(0) < 0 || setegid(group) < 0)
        abort();
    return finding;
}

static int examine_daemon(struct invocation *call, const char *socket)
{
    CLEANUP_MESSAGE struct sandglass_message *status = NULL;
    struct error detail;

    call->client = sandglass_new();
    if (!call->client)
        return command_fail("out of memory");
    struct checkup checkup = checkup_begin(command_has(call, "json"));

    checkup_add(&checkup, "daemon", check_daemon(call->client, socket, &status, &detail),
                detail.message);
    const char *sampler = text_at(status, "sampler"), *enforced_by = text_at(status, "enforced_by");

    if (!checkup.failed) {
        add_fallback(&checkup, "limits", strcmp(enforced_by, "cgroup") == 0,
                     "the kernel enforces memory and pids", "the sampler stands in for the kernel");
        checkup_add(&checkup, "sandbox", doctor_try_job(call->client, NULL, &detail),
                    detail.message);
        add_fallback(&checkup, "ebpf", strcmp(sampler, "ebpf") == 0, "it uses the eBPF sampler",
                     "it uses the /proc sampler, which sees less");
        checkup_add(&checkup, "hosts", check_hosts(&call->arena, &detail), detail.message);
    }
    return checkup_finish(&checkup, sampler, enforced_by,
                          "That daemon cannot run your jobs until what failed is put right.");
}

static int run_doctor(struct invocation *call)
{
    const char *arguments[] = {"--doctor", command_has(call, "json") ? "--json" : NULL, NULL};
    const char *socket = command_value(call, "socket");

    /* A plain user's jobs go to the operator's daemon, if there is one. */
    if (!socket && geteuid() != 0 &&
        (access(SANDGLASS_DEFAULT_SOCKET, F_OK) == 0 || errno == EACCES))
        socket = SANDGLASS_DEFAULT_SOCKET;
    struct error detail;

    if (socket)
        return examine_daemon(call, socket);
    checkup_pass_on(check_hosts(&call->arena, &detail), detail.message);
    return remote_exec_daemon(call, arguments);
}

const struct command doctor_command = {
    .name = "doctor",
    .usage = "[OPTIONS]",
    .summary = "check what the daemon needs of this machine",
    .details = "Each need that is not met comes with its remedy. With --socket it needs no root,\n"
               "and checks that a running daemon answers you and can run a job.\n"
               "It also says which agent hosts you have set up.\n",
    .examples = "sudo sandglass doctor\n"
                "sandglass doctor --socket /run/sandglass/sandglass.sock\n",
    .options = {json_options, doctor_options},
    .run = run_doctor,
};
