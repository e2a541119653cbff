#include "executor/background.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "executor/monitor/listener.h"
#include "lib/arena.h"
#include "lib/codes.h"
#include "lib/io.h"

/* For a daemon that is starting or stopping. */
#define LOCK_WAIT_MS 30000
#define LOCK_RETRY_US 5000
#define MAX_MESSAGE_BYTES MIB

static _Noreturn void fail(const char *what, const char *path)
{
    log_line("cannot %s %s: %s", what, path, strerror(errno));
    _exit(EXIT_ERROR);
}

/* The log is the lock too, so that of several clients at once only one starts a daemon. */
static int take_log(const char *path, const char *socket)
{
    int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    int64_t until_ms = clock_now_ms() + LOCK_WAIT_MS;

    if (log < 0)
        fail("open", path);
    while (flock(log, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK || clock_now_ms() > until_ms)
            fail("lock", path);
        if (listener_is_served(socket))
            _exit(EXIT_SUCCESS);
        usleep(LOCK_RETRY_US);
    }
    if (ftruncate(log, 0) < 0)
        fail("empty", path);
    return log;
}

static _Noreturn void await_child(int ready, const char *log)
{
    struct buffer message = {0};

    if (TEMP_FAILURE_RETRY(read(ready, &(char){0}, 1)) == 1)
        _exit(EXIT_SUCCESS);
    io_read_file(AT_FDCWD, log, MAX_MESSAGE_BYTES, &message);
    io_write_all(STDERR_FILENO, message.data, message.length);
    _exit(EXIT_ERROR);
}

/* So that the folder it was started in can be unmounted. */
static bool leave_folder(const struct options *options)
{
    const char *paths[] = {options->server.path, options->executor.policy_file ?: "/"};

    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++)
        if (paths[i][0] != '/')
            return true;
    return chdir("/") == 0;
}

int background_start(const struct options *options)
{
    const char *socket = options->server.path;
    CLEANUP_ARENA struct arena arena = {0};
    const char *log = arena_printf(&arena, "%s.log", socket);
    int ready[2];

    io_make_folders(dirname(arena_string(&arena, socket)), S_IRWXU);
    take_log(log, socket);
    pid_t child = pipe2(ready, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0)
        fail("start a daemon for", socket);
    close(ready[child == 0 ? 0 : 1]);
    if (child > 0)
        await_child(ready[0], log);

    /* Opened again, as helpers inherit stderr and must not hold the lock. */
    CLEANUP_CLOSE int messages = open(log, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
    CLEANUP_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (messages < 0 || null < 0 || setsid() < 0 || !leave_folder(options) ||
        dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 ||
        dup2(messages, STDERR_FILENO) < 0)
        fail("go into the background for", socket);
    return ready[1];
}
