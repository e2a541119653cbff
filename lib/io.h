/* Descriptors, small files and the clock. Failures are negative errno values. */
#pragma once

#include <dirent.h>

#include "lib/buffer.h"

#define IO_MAX_FDS 8

/* Descriptors that travel with a message on a unix socket. */
struct passed_fds {
    int fds[IO_MAX_FDS];
    size_t count;
};

/* sendmsg() and recvmsg(), with no SIGPIPE or EINTR. `fds` may be NULL. Both return bytes moved. */
ssize_t io_send(int socket, const void *data, size_t length, const struct passed_fds *fds,
                int flags);
ssize_t io_receive(int socket, void *data, size_t capacity, struct passed_fds *fds, int flags);
/* For a stream: never waits, and gives the bytes even if there was no room for the descriptors. */
ssize_t io_receive_some(int socket, void *data, size_t capacity, struct passed_fds *fds,
                        bool *truncated);
void io_close_fds(struct passed_fds *fds);

/* Writes every byte, waiting if it must. */
int io_write_all(int fd, const void *data, size_t length);
int io_set_nonblocking(int fd);

/* Reads up to capacity - 1 bytes of a file, adds a NUL, and returns the length. */
ssize_t io_read_small(int dir, const char *path, char *data, size_t capacity);
/* Appends a whole file; -EFBIG past `max_bytes`. */
int io_read_file(int dir, const char *path, size_t max_bytes, struct buffer *out);
/* Writes `text` to a file that exists, in one write. */
int io_write_small(int dir, const char *path, const char *text);

/* fdopendir() that takes over `fd` even if it fails. For a negative errno, sets errno to that. */
DIR *io_list_folder(int fd);
/* The next entry other than "." and "..". At the end, NULL with errno 0; a NULL listing is empty.
 */
const struct dirent *io_next_entry(DIR *listing);
/* Its d_type, which some file systems must be asked for. DT_UNKNOWN if that fails. */
unsigned char io_entry_type(DIR *listing, const struct dirent *entry);
void io_close_listing(DIR **listing);

#define CLEANUP_DIR __attribute__((cleanup(io_close_listing)))

/* Makes a folder, and any that are missing above it. What then fails to use it will say why. */
void io_make_folders(const char *path, mode_t mode);

/* The number after `key` at the start of a line, as in cpu.stat or /proc/PID/io; else -1. */
int64_t io_keyed_number(const char *text, const char *key);
/* The last of several with tabs between them, as for "NSpid" in /proc/PID/status. */
int64_t io_last_keyed_number(const char *text, const char *key);

/* Field `number` of a /proc/PID/stat line, counted as in proc(5) and past the name; else -1. */
int64_t io_stat_field(const char *text, int number);

/* Monotonic time, which stands still while the machine is suspended. */
int64_t clock_now_ms(void);
int64_t clock_now_us(void);
int64_t clock_epoch_ms(void);
