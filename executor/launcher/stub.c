#include "executor/launcher/stub.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <termios.h>

#include "executor/launcher/caches.h"
#include "executor/launcher/credentials.h"
#include "executor/launcher/dot_links.h"
#include "executor/launcher/filter.h"
#include "executor/launcher/mounts.h"
#include "executor/launcher/patterns.h"
#include "executor/launcher/process.h"
#include "executor/launcher/program.h"
#include "executor/launcher/sockets.h"
#include "executor/sandbox/process_names.h"
#include "executor/workspace/broker.h"
#include "executor/workspace/undo/review.h"

void stub_keep_fds(const struct init *init, const int also[3])
{
    const int kept[] = {init->channel,
                        init->host_root,
                        init->host_sockets,
                        init->host_mounts,
                        init->layout.cache,
                        init->guard.socket,
                        init->guard.group,
                        init->guard.gate[1],
                        init->layout.undo_store,
                        init->layout.undo_workspace,
                        init->layout.undo_git,
                        also[0],
                        also[1],
                        also[2]};

    process_keep_fds(kept, ARRAY_LENGTH(kept));
}

/* All that can be done before the command is known. */
static int prepare(const struct init *init, const struct stub_setup *stub, struct error *error)
{
    sigset_t none;

    stub_keep_fds(init, (const int[]){stub->socket, stub->used, stub->broker});
    prctl(PR_SET_NAME, STUB_PROCESS);
    /* With a session of its own and no terminal, /dev/tty cannot lead to the daemon's. */
    sigemptyset(&none);
    if (setsid() < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0)
        return error_system(error, errno, "cannot start a session");
    int result = credentials_finish(&init->plan.user, error);
    return result < 0 ? result
                      : filter_load(&init->plan, broker_wanted(&init->layout), stub->broker, error);
}

static bool is_stale(const struct init *init, enum check check)
{
    if (init->plan.use == SANDBOX_FOR_ONE || check == CHECK_NOTHING)
        return false;
    return (check == CHECK_LAG && init->layout.may_lag) ||
           !host_unchanged(&init->host, init->host_root) || !mounts_stand(&init->layout) ||
           !sockets_are_hidden(&init->layout, init->host_sockets) ||
           !patterns_hold(&init->layout, init->host_root) ||
           !dot_links_hold(&init->layout, init->host_root) ||
           poll(&(struct pollfd){.fd = init->host_mounts, .events = POLLPRI}, 1, 0) != 0;
}

/*
 * Made here, by the caller's uid, or the job could not reopen them as /dev/stdout. `far_ends` gets
 * the descriptors for the daemon, in the order of MESSAGE_PREPARED.
 */
static int open_pipes(const struct command *command, struct passed_fds *far_ends)
{
    static const int streams[] = {STDOUT_FILENO, STDERR_FILENO, STDIN_FILENO};

    for (size_t i = 0; i < (command->stdin_open ? 3U : 2U); i++) {
        int near = streams[i] == STDIN_FILENO ? 0 : 1;
        int ends[2];

        if (pipe2(ends, O_CLOEXEC) < 0 || dup2(ends[near], streams[i]) < 0)
            return -errno;
        far_ends->fds[far_ends->count++] = ends[1 - near];
    }
    return command->merge_output && dup2(STDOUT_FILENO, STDERR_FILENO) < 0 ? -errno : 0;
}

static int open_terminal(struct passed_fds *far_ends)
{
    const struct winsize size = {.ws_row = DEFAULT_ROWS, .ws_col = DEFAULT_COLUMNS};
    int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;

    if (master < 0 || unlockpt(master) < 0 || ioctl(master, TIOCSWINSZ, &size) < 0)
        return -errno;
    far_ends->fds[far_ends->count++] = master;
    int terminal = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (terminal < 0 || ioctl(terminal, TIOCSCTTY, 0) < 0 || tcgetattr(terminal, &modes) < 0)
        return -errno;
    modes.c_iflag |= IUTF8;
    if (tcsetattr(terminal, TCSANOW, &modes) < 0)
        return -errno;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(terminal, fd) < 0)
            return -errno;
    return 0;
}

/* Before the host is checked, so that the session gets ready for the output meanwhile. */
static int hand_over_streams(const struct init *init, const struct stub_setup *stub,
                             const struct command *command, struct error *error)
{
    struct message prepared = {.type = MESSAGE_PREPARED, .stub = stub->id};
    int result = command->pty ? open_terminal(&prepared.fds) : open_pipes(command, &prepared.fds);

    if (result < 0)
        return error_system(error, -result, "cannot make the job's %s",
                            command->pty ? "terminal" : "pipes");
    result = wire_send(init->channel, &prepared, 0);
    return result < 0 ? error_system(error, -result, "cannot hand the job's output to the daemon")
                      : 0;
}

static int start(const struct init *init, const struct stub_setup *stub,
                 const struct command *command, struct error *error)
{
    const struct start_report report = {stub->cgroup_id, init->layout.can_serve};
    struct message started = {
        .type = MESSAGE_STARTED,
        .stub = stub->id,
        .body = &report,
        .length = sizeof(report),
    };
    struct undo_notice notice = {.builtin = command->builtin,
                                 .must_save = command->builtin &&
                                              !strings_contain(&command->argv, BUILTIN_FORCE)};
    struct rlimit files;

    snprintf(notice.id, sizeof(notice.id), "%s", command->id ?: "");
    if (eventfd_write(stub->used, 1) < 0)
        return error_system(error, errno, "cannot tell the sandbox's init of the job");
    if (init->plan.confinement.undo && io_send(stub->broker, &notice, sizeof(notice), NULL, 0) < 0)
        return error_set(error, EPIPE, "cannot tell the sandbox's init the job's id");
    /* Before any path of the caller's is used: /proc/self/fd/N could lead to the host's root. */
    process_keep_fds((const int[]){init->channel, stub->socket, init->layout.undo_store,
                                   init->layout.undo_workspace, init->layout.undo_git},
                     command->builtin ? 5 : 2);
    umask((mode_t)command->umask);
    /* An undo may have to make the workspace searchable again. */
    if (chdir(command->builtin ? "/" : command->cwd) < 0)
        return error_system(error, errno, "cannot start in %s", command->cwd);
    if (!init->setup.has_cgroups)
        started.fds = (struct passed_fds){{checked(pidfd_open(getppid(), 0))}, 1};
    int result = MIN(started.fds.fds[0], 0) ?: wire_send(init->channel, &started, 0);

    io_close_fds(&started.fds);
    if (result < 0)
        return error_system(error, -result, "cannot tell the daemon of the job's start");
    /* The session sends a byte once it has sized the terminal or watches the pipes. */
    if (TEMP_FAILURE_RETRY(read(stub->socket, &(char){0}, 1)) != 1)
        return error_set(
            error, ECANCELED,
            "the session that was to read its output has died, or run out of descriptors");

    /* Last, because it also bounds how many descriptors this user may have in flight. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = MIN(files.rlim_max, (rlim_t)init->setup.job_open_files);
        setrlimit(RLIMIT_NOFILE, &files);
    }
    return 0;
}

/* Returns only on failure, with the value for MESSAGE_FAILED. */
static int serve(struct init *init, const struct stub_setup *stub, struct error *error)
{
    struct message message;
    struct command command;

    if (prepare(init, stub, error) < 0)
        return 0;
    int result = wire_receive(stub->socket, init->inbox, &init->arena, &message, 0);
    if (result == 0)
        _exit(EXIT_SUCCESS);
    if (result > 0)
        result = command_decode(&message, &init->arena, &command);
    if (result < 0) {
        error_system(error, -result, "cannot read the job's command");
        return 0;
    }
    if (hand_over_streams(init, stub, &command, error) < 0)
        return 0;
    if (!caches_claim(&init->layout) || is_stale(init, command.check) ||
        !guard_link_pass(&init->guard)) {
        error_set(error, ESTALE, "the host changed after the sandbox was built");
        return FAILED_STALE;
    }
    if (start(init, stub, &command, error) < 0)
        return 0;
    if (command.builtin) {
        process_keep_fds((const int[]){init->layout.undo_store, init->layout.undo_workspace,
                                       init->layout.undo_git},
                         3);
        prctl(PR_SET_NAME, command.argv.items[0]);
        _exit(review_main(&init->layout, &command.argv, &init->arena));
    }
    return program_execute(&command, &init->arena, error);
}

void stub_main(struct init *init, const struct stub_setup *stub)
{
    struct error error;
    int value = serve(init, stub, &error);

    process_report(init->channel, MESSAGE_FAILED, stub->id, value, &error);
    _exit(EXIT_FAILURE);
}
