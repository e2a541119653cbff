#include "tools/cli/streams.h"

#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "lib/jsonwrite.h"
#include "lib/units.h"

#define DEV_NULL makedev(1, 3)

static const char *const names[STREAM_COUNT] = {"stdin", "stdout", "stderr"};

bool stdin_may_hold_data(void)
{
    struct stat about;

    return fstat(STDIN_FILENO, &about) == 0 && !S_ISDIR(about.st_mode) &&
           !(S_ISCHR(about.st_mode) && about.st_rdev == DEV_NULL) &&
           (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) != O_WRONLY;
}

bool stdin_has_more(void)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    int bytes = 0;

    if (!stdin_may_hold_data() || isatty(STDIN_FILENO))
        return false;
    /* POLLIN with no bytes to read is the end of input. */
    return poll(&input, 1, 0) == 0 || (ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes != 0);
}

static bool outputs_are_one_file(void)
{
    struct stat out;
    struct stat err;

    return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
           out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

int streams_open(struct streams *streams, const bool wanted[STREAM_COUNT], struct buffer *params)
{
    bool *awaited = streams->awaited;

    *streams = (struct streams){.relay_ends = eventfd(0, EFD_CLOEXEC)};
    if (streams->relay_ends < 0)
        return -errno;
    memcpy(awaited, wanted, sizeof(streams->awaited));
    awaited[STDIN_FILENO] &= stdin_may_hold_data() && !isatty(STDIN_FILENO);
    /* Two relays into one terminal or file would shuffle the order in which the job wrote. */
    if (awaited[STDERR_FILENO] && outputs_are_one_file()) {
        awaited[STDERR_FILENO] = false;
        json_put_bool(params, "merge_output", true);
    }
    if (!awaited[STDIN_FILENO] && !awaited[STDOUT_FILENO])
        return 0;
    json_put_array(params, "pipes");
    for (int fd = 0; fd < STREAM_COUNT; fd++) {
        if (awaited[fd])
            json_put_string(params, NULL, names[fd]);
    }
    json_end_array(params);
    return 0;
}

int streams_take(struct streams *streams, struct sandglass_message *pipes, struct error *error)
{
    for (int fd = 0; fd < STREAM_COUNT; fd++) {
        if (!streams->awaited[fd])
            continue;

        int job_pipe = sandglass_take_pipe(pipes, names[fd]);
        if (job_pipe < 0)
            return error_set(error, EPROTO,
                             "the job's %s did not arrive: a forwarded socket cannot pass pipes, "
                             "so use --json",
                             names[fd]);
        streams->awaited[fd] = false;
        relay_init(&streams->relays[fd], fd, job_pipe, streams->relay_ends);
    }
    return 0;
}

void streams_watch(const struct streams *streams, struct pollfd watched[STREAMS_WATCHED])
{
    for (int fd = 0; fd < STREAM_COUNT; fd++)
        watched[fd] = (struct pollfd){relay_watched_fd(&streams->relays[fd]), POLLIN, 0};
    watched[STREAM_COUNT] = (struct pollfd){streams->relay_ends, POLLIN, 0};
}

void streams_wake(struct streams *streams, const struct pollfd watched[STREAMS_WATCHED])
{
    eventfd_t ignored;

    for (int fd = 0; fd < STREAM_COUNT; fd++)
        relay_wake(&streams->relays[fd], watched[fd].revents);
    if (watched[STREAM_COUNT].revents)
        eventfd_read(streams->relay_ends, &ignored);
}

bool streams_output_is_finished(const struct streams *streams)
{
    return relay_is_finished(&streams->relays[STDOUT_FILENO]) &&
           relay_is_finished(&streams->relays[STDERR_FILENO]);
}

void streams_drop_stuck(struct streams *streams)
{
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        if (relay_is_stuck(&streams->relays[fd]))
            relay_stop(&streams->relays[fd]);
    }
}

void streams_close(struct streams *streams)
{
    for (int fd = 0; fd < STREAM_COUNT; fd++)
        relay_stop(&streams->relays[fd]);
    fd_close(&streams->relay_ends);
}

bool streams_report_loss(const struct streams *streams, const struct sandglass_message *result)
{
    static const char *const totals[STREAM_COUNT] = {NULL, "raw.stdout.bytes", "raw.stderr.bytes"};
    bool lost = false;

    for (int fd = 0; fd < STREAM_COUNT; fd++) {
        const struct relay *relay = &streams->relays[fd];
        bool ran_to_end = result && totals[fd] && relay->error == 0;
        int64_t written = ran_to_end ? sandglass_get_int(result, totals[fd], 0) : 0;
        int64_t missing = written - (int64_t)relay->moved_bytes;

        if (relay->error < 0 && relay->error != -EPIPE)
            log_line("cannot pass on %s: %s", names[fd], strerror(-relay->error));
        else if (relay->contested)
            log_line("another process read stdin while the job did, so bytes went to both or to "
                     "neither: give each an input of its own, or withhold it with -n");
        else if (missing > 0)
            log_line("the daemon stopped before the last %s of %s were read",
                     units_size(missing).text, names[fd]);
        else
            continue;
        lost = true;
    }
    return lost;
}
