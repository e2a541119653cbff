#include "lib/io.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

#define READ_STEP_BYTES 4096

union fd_control {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int) * IO_MAX_FDS)];
};

ssize_t io_send(int socket, const void *data, size_t length, const struct passed_fds *fds,
                int flags)
{
    struct iovec part = {(void *)data, length};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    union fd_control control = {.room = {0}};
    ssize_t sent;

    if (fds && fds->count) {
        size_t bytes = fds->count * sizeof(int);

        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(bytes);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(bytes);
        memcpy(control.room + CMSG_LEN(0), fds->fds, bytes);
    }
    sent = TEMP_FAILURE_RETRY(sendmsg(socket, &message, flags | MSG_NOSIGNAL));
    return sent < 0 ? -errno : sent;
}

static ssize_t receive(int socket, void *data, size_t capacity, struct passed_fds *fds, int flags,
                       bool *truncated)
{
    struct iovec part = {data, capacity};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    union fd_control control;
    ssize_t received;

    if (fds) {
        fds->count = 0;
        message.msg_control = &control;
        message.msg_controllen = sizeof(control);
    }
    received = TEMP_FAILURE_RETRY(recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC));
    if (received < 0)
        return -errno;
    if (!fds)
        return received;
    if (CMSG_FIRSTHDR(&message) && control.header.cmsg_level == SOL_SOCKET &&
        control.header.cmsg_type == SCM_RIGHTS) {
        fds->count = MIN((control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int), IO_MAX_FDS);
        memcpy(fds->fds, control.room + CMSG_LEN(0), fds->count * sizeof(int));
    }
    *truncated = message.msg_flags & MSG_CTRUNC;
    if (*truncated)
        io_close_fds(fds);
    return received;
}

ssize_t io_receive(int socket, void *data, size_t capacity, struct passed_fds *fds, int flags)
{
    bool truncated = false;
    ssize_t received = receive(socket, data, capacity, fds, flags, &truncated);

    return truncated ? -EMFILE : received;
}

ssize_t io_receive_some(int socket, void *data, size_t capacity, struct passed_fds *fds,
                        bool *truncated)
{
    return receive(socket, data, capacity, fds, MSG_DONTWAIT, truncated);
}

void io_close_fds(struct passed_fds *fds)
{
    while (fds->count)
        fd_close(&fds->fds[--fds->count]);
}

int io_write_all(int fd, const void *data, size_t length)
{
    for (size_t at = 0; at < length;) {
        ssize_t written = write(fd, (const char *)data + at, length - at);

        if (written >= 0)
            at += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return -errno;
    }
    return 0;
}

int io_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);

    return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0 ? -errno : 0;
}

ssize_t io_read_small(int dir, const char *path, char *data, size_t capacity)
{
    CLEANUP_CLOSE int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    size_t length = 0;

    data[0] = '\0';
    if (fd < 0)
        return -errno;
    while (length + 1 < capacity) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, data + length, capacity - 1 - length));

        if (got < 0)
            return -errno;
        if (got == 0)
            break;
        length += (size_t)got;
        data[length] = '\0';
    }
    return (ssize_t)length;
}

int io_read_file(int dir, const char *path, size_t max_bytes, struct buffer *out)
{
    CLEANUP_CLOSE int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    size_t total = 0;

    if (fd < 0)
        return -errno;
    for (;;) {
        size_t step = MAX(total, READ_STEP_BYTES);
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer_reserve(out, step), step));

        if (got <= 0)
            return got < 0 ? -errno : 0;
        buffer_commit(out, (size_t)got);
        total += (size_t)got;
        if (total > max_bytes)
            return -EFBIG;
    }
}

int io_write_small(int dir, const char *path, const char *text)
{
    CLEANUP_CLOSE int fd = openat(dir, path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    size_t length = strlen(text);
    ssize_t written = fd < 0 ? -1 : TEMP_FAILURE_RETRY(write(fd, text, length));

    if (written < 0)
        return -errno;
    return (size_t)written == length ? 0 : -EIO;
}

DIR *io_list_folder(int fd)
{
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);

    if (fd < 0)
        errno = -fd;
    else if (!listing)
        fd_close(&fd);
    return listing;
}

const struct dirent *io_next_entry(DIR *listing)
{
    errno = 0;
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry;
    return NULL;
}

unsigned char io_entry_type(DIR *listing, const struct dirent *entry)
{
    struct stat status;

    if (entry->d_type != DT_UNKNOWN ||
        fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return entry->d_type;
    return (unsigned char)IFTODT(status.st_mode);
}

void io_close_listing(DIR **listing)
{
    if (*listing)
        closedir(*listing);
}

void io_make_folders(const char *path, mode_t mode)
{
    char copy[PATH_MAX];

    if (mkdir(path, mode) == 0 || errno != ENOENT || !*path)
        return;
    *stpncpy(copy, path, sizeof(copy) - 1) = '\0';
    for (char *slash = copy; (slash = strchr(slash + 1, '/')) && slash[1]; *slash = '/') {
        *slash = '\0';
        mkdir(copy, 0755);
    }
    mkdir(path, mode);
}

static const char *find_number(const char *text, const char *key)
{
    size_t length = strlen(key);

    for (const char *line = text; *line; line += *line == '\n') {
        if (strncmp(line, key, length) == 0) {
            const char *value = line + length + strspn(line + length, ": \t");

            if (value > line + length && *value >= '0' && *value <= '9')
                return value;
        }
        line = strchrnul(line, '\n');
    }
    return "-1";
}

int64_t io_keyed_number(const char *text, const char *key)
{
    return strtoll(find_number(text, key), NULL, 10);
}

int64_t io_last_keyed_number(const char *text, const char *key)
{
    const char *first = find_number(text, key);
    const char *tab = memrchr(first, '\t', strcspn(first, "\n"));

    return strtoll(tab ? tab : first, NULL, 10);
}

int64_t io_stat_field(const char *text, int number)
{
    const char *field = strrchr(text, ')'); /* the name, field 2, can hold anything */

    for (int i = 2; field && i < number; i++)
        field = strchr(field + 1, ' ');
    return field ? strtoll(field, NULL, 10) : -1;
}

int64_t clock_now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t clock_now_ms(void)
{
    return clock_now_us() / 1000;
}

int64_t clock_epoch_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
