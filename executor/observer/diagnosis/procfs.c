#include "executor/observer/diagnosis/procfs.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "lib/path.h"

#define PROC_PATH_BYTES 64
#define PROC_FILE_MAX_BYTES (4 * MIB)

bool proc_ignores_children(const char *stat)
{
    int64_t ignored = io_stat_field(stat, STAT_IGNORED_SIGNALS);

    return ignored > 0 && (ignored & 1 << (SIGCHLD - 1));
}

ssize_t proc_read(pid_t pid, char *data, size_t capacity, const char *format, ...)
{
    char path[PROC_PATH_BYTES];
    int prefix = snprintf(path, sizeof path, "/proc/%d/", pid);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path + prefix, sizeof path - (size_t)prefix, format, arguments);
    va_end(arguments);
    return io_read_small(AT_FDCWD, path, data, capacity);
}

int proc_read_whole(pid_t pid, const char *name, struct buffer *text)
{
    char path[PROC_PATH_BYTES];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return io_read_file(AT_FDCWD, path, PROC_FILE_MAX_BYTES, text);
}

const char *proc_status(pid_t tid, struct buffer *text)
{
    return proc_read_whole(tid, "status", text) < 0 ? "" : buffer_string(text);
}

char proc_state(pid_t tid)
{
    CLEANUP_BUFFER struct buffer status = {0};
    const char *state = proc_field(proc_status(tid, &status), "State");

    return *(*state ? state : "X");
}

int32_t proc_shown_id(pid_t tid)
{
    CLEANUP_BUFFER struct buffer status = {0};

    return (int32_t)MAX(io_last_keyed_number(proc_status(tid, &status), "NSpid"), 0);
}

/* The kernel gives the files of a process that is not dumpable to root. */
bool proc_allows_debuggers(pid_t pid, uid_t caller)
{
    char path[PROC_PATH_BYTES];
    struct stat status;

    snprintf(path, sizeof path, "/proc/%d/mem", pid);
    return caller == 0 || (stat(path, &status) == 0 && status.st_uid != 0);
}

const char *proc_short_path(pid_t tid, const char *path)
{
    char folder[DESCRIPTOR_PATH_BYTES];

    proc_link(tid, "cwd", folder, sizeof folder);
    size_t length = strlen(folder);
    bool inside = length > 1 && path_within(path, folder) && path[length];

    return inside ? path + length + 1 : path;
}

int proc_link(pid_t pid, const char *name, char *target, size_t capacity)
{
    char path[PROC_PATH_BYTES];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    ssize_t length = readlink(path, target, capacity - 1);

    target[MAX(length, 0)] = '\0';
    return length < 0 ? -errno : 0;
}

bool proc_has_own_namespace(pid_t pid, const char *name)
{
    char ours[64], theirs[64];

    return proc_link(pid, name, theirs, sizeof theirs) == 0 &&
           proc_link(getpid(), name, ours, sizeof ours) == 0 && strcmp(ours, theirs) != 0;
}

const char *proc_field(const char *text, const char *key)
{
    size_t length = strlen(key);

    for (const char *line = text; *line; line += *line == '\n') {
        if (strncmp(line, key, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
        line = strchrnul(line, '\n');
    }
    return "";
}

DIR *proc_list(pid_t pid, const char *name)
{
    char path[PROC_PATH_BYTES];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return opendir(path);
}

int proc_next(DIR *list)
{
    const struct dirent *entry = io_next_entry(list);

    return entry ? (int)strtol(entry->d_name, NULL, 10) : -1;
}

int proc_blocked_call(pid_t tid, struct blocked_call *call)
{
    char text[256];
    char *rest;
    ssize_t length = proc_read(tid, text, sizeof text, "syscall");

    if (length < 0)
        return (int)length;
    call->number = strtol(text, &rest, 10);
    if (rest == text)
        return -EBUSY;
    for (int i = 0; i < SYSCALL_ARGUMENTS; i++)
        call->arguments[i] = call->number < 0 ? 0 : strtoull(rest, &rest, 16);
    call->sp = strtoull(rest, &rest, 16);
    call->pc = strtoull(rest, &rest, 16);
    return 0;
}

static enum descriptor_type type_of(const char *path)
{
    static const struct {
        const char *prefix;
        enum descriptor_type type;
    } types[] = {
        {"pipe:", DESCRIPTOR_PIPE},
        {"socket:", DESCRIPTOR_SOCKET},
        {"anon_inode:[eventfd]", DESCRIPTOR_EVENT},
        {"anon_inode:[timerfd]", DESCRIPTOR_TIMER},
        {"anon_inode:[eventpoll]", DESCRIPTOR_EPOLL},
        {"anon_inode:inotify", DESCRIPTOR_INOTIFY},
        {"/dev/tty", DESCRIPTOR_TERMINAL},
        {"/dev/pt", DESCRIPTOR_TERMINAL},
        {"/dev/shm/", DESCRIPTOR_FILE},
        {"/dev/", DESCRIPTOR_OTHER},
        {"/proc/", DESCRIPTOR_OTHER},
        {"/sys/", DESCRIPTOR_OTHER},
        {"/", DESCRIPTOR_FILE},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(types); i++)
        if (strncmp(path, types[i].prefix, strlen(types[i].prefix)) == 0)
            return types[i].type;
    return DESCRIPTOR_OTHER;
}

int proc_descriptor(pid_t pid, int fd, struct descriptor *descriptor)
{
    char text[512];

    *descriptor = (struct descriptor){.fd = fd};
    snprintf(text, sizeof text, "fd/%d", fd);
    int status = proc_link(pid, text, descriptor->path, sizeof descriptor->path);

    if (status < 0)
        return status;
    descriptor->type = type_of(descriptor->path);
    if (descriptor->type == DESCRIPTOR_SOCKET)
        descriptor->inode = strtoull(descriptor->path + strlen("socket:["), NULL, 10);
    if (descriptor->type != DESCRIPTOR_FILE && descriptor->type != DESCRIPTOR_PIPE)
        return 0;

    ssize_t length = proc_read(pid, text, sizeof text, "fdinfo/%d", fd);

    if (length < 0)
        return (int)length;
    long access = strtol(proc_field(text, "flags"), NULL, 8) & O_ACCMODE;

    descriptor->inode = strtoull(proc_field(text, "ino"), NULL, 10);
    descriptor->position = io_keyed_number(text, "pos");
    descriptor->mount_id = io_keyed_number(text, "mnt_id");
    descriptor->readable = access != O_WRONLY;
    descriptor->writable = access != O_RDONLY;
    descriptor->locked = *proc_field(text, "lock") != '\0';
    return 0;
}

bool descriptor_walk_next(struct descriptor_walk *walk, struct descriptor *descriptor)
{
    if (!walk->list)
        walk->list = proc_list(walk->pid, "fd");
    for (int fd; walk->count++ < DESCRIPTORS_MAX && (fd = proc_next(walk->list)) >= 0;)
        if (proc_descriptor(walk->pid, fd, descriptor) == 0)
            return true;
    return false;
}

void descriptor_walk_end(struct descriptor_walk *walk)
{
    io_close_listing(&walk->list);
}

int proc_copy_descriptor(pid_t pid, int fd)
{
    CLEANUP_CLOSE int process = (int)syscall(SYS_pidfd_open, pid, 0);
    int copy = process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, fd, 0);

    return copy < 0 ? -errno : copy;
}

int socket_option(int socket, int name)
{
    int value = -1;

    return getsockopt(socket, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}) < 0 ? -1
                                                                                        : value;
}
