#include "executor/loop/helper.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "executor/loop/user_namespace.h"
#include "lib/io.h"

#ifndef MFD_EXEC
#define MFD_EXEC 0x10U
#endif

/* Where the child holds its program until the exec, clear of the descriptors that it is given. */
#define PROGRAM_MIN_FD (HELPER_CHANNEL_FD + 1)

struct spawn {
    int program, channel;
    const char *const *argv;
    char *const *env;
    bool in_user_namespace;
    /* Set by the child, which shares our memory until its exec. */
    volatile int failure;
    volatile bool namespace_failed;
};

/* As posix_spawn(), which cannot make a user namespace. The monitor has no signal handlers. */
static _Noreturn void become_helper(struct spawn *spawn)
{
    int result = spawn->in_user_namespace ? user_namespace_enter() : 0;
    sigset_t none;

    spawn->namespace_failed = result < 0;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    if (result == 0 && setsid() >= 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0 &&
        dup2(spawn->channel, HELPER_CHANNEL_FD) >= 0 && fcntl(HELPER_CHANNEL_FD, F_SETFD, 0) == 0 &&
        close(STDIN_FILENO) == 0 && open("/dev/null", O_RDWR) == STDIN_FILENO &&
        dup2(STDIN_FILENO, STDOUT_FILENO) >= 0)
        fexecve(spawn->program, (char *const *)spawn->argv, spawn->env);
    spawn->failure = result < 0 ? result : -errno;
    _exit(EXIT_FAILURE);
}

static pid_t run(struct spawn *spawn)
{
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    pid_t pid = vfork();

    if (pid == 0)
        become_helper(spawn);
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    return pid < 0 ? -errno : spawn->failure ?: pid;
}

/* Only what the dynamic loader and the sanitizers read: the rest may hold root's secrets. */
static void choose_environment(struct buffer *list)
{
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "LD_", strlen("LD_")) == 0 || fnmatch("*SAN_OPTIONS=*", *entry, 0) == 0)
            buffer_append(list, entry, sizeof(*entry));
    buffer_append(list, &(char *){NULL}, sizeof(char *));
}

static int start(int program, const char *const argv[], int socket_type, bool needs_capabilities,
                 pid_t *pid, struct error *error)
{
    CLEANUP_BUFFER struct buffer env = {0};
    CLEANUP_CLOSE int image = fcntl(program, F_DUPFD_CLOEXEC, PROGRAM_MIN_FD);
    int pair[2];

    if (image < 0 || socketpair(AF_UNIX, socket_type | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(error, errno, "cannot start %s", argv[0]);
    choose_environment(&env);
    struct spawn spawn = {image, pair[1], argv, (char **)env.data,
                          .in_user_namespace = needs_capabilities && geteuid() != 0};
    int result = io_set_nonblocking(pair[0]) ?: run(&spawn);

    close(pair[1]);
    if (result > 0 && pid)
        *pid = result;
    if (result > 0)
        return pair[0];
    close(pair[0]);
    return spawn.namespace_failed ? user_namespace_explain(-result, error)
                                  : error_system(error, result, "cannot start %s", argv[0]);
}

/* Sealed and in memory, so that an init's /proc/PID/exe leads to no file of the host's. */
int helper_open_image(const char *name, const char *bytes, const char *end, struct error *error)
{
    const unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    CLEANUP_CLOSE int image = memfd_create(name, flags | MFD_EXEC);

    if (image < 0 && errno == EINVAL) /* before Linux 6.3 */
        image = memfd_create(name, flags);
    if (image < 0 && errno == EACCES)
        return error_set(error, EACCES, "cannot run %s from memory: set vm.memfd_noexec to 0 or 1",
                         name);
    int result = image < 0 ? -errno : io_write_all(image, bytes, (uintptr_t)end - (uintptr_t)bytes);
    if (result == 0 &&
        fcntl(image, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) < 0)
        result = -errno;
    if (result < 0)
        return error_system(error, -result, "cannot load %s", name);
    return fd_take(&image);
}

int helper_start_image(const char *name, int image, pid_t *pid, struct error *error)
{
    return image < 0
               ? image
               : start(image, (const char *const[]){name, NULL}, SOCK_SEQPACKET, true, pid, error);
}

int helper_start_self(const char *argument, int socket_type, bool needs_capabilities, pid_t *pid,
                      struct error *error)
{
    CLEANUP_CLOSE int program = open("/proc/self/exe", O_PATH | O_CLOEXEC);

    if (program < 0)
        return error_system(error, errno, "cannot open /proc/self/exe to start a helper");
    return start(program, (const char *const[]){"sandglassd", argument, NULL}, socket_type,
                 needs_capabilities, pid, error);
}
