/* The parts of the benchmark in which Python's own cost would show. Times are in nanoseconds. */
#include <err.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

#include "lib/units.h"
#include "tools/bench/contender.h"

#define MILLISECOND_NS INT64_C(1000000)
#define SECOND_NS (1000 * MILLISECOND_NS)
#define MAX_CONTENDERS 8

static int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

static int64_t take_count(char ***words)
{
    struct error error;
    int64_t count;

    if (!**words)
        errx(2, "a number is missing");
    if (units_parse_count(*(*words)++, &count, &error) < 0)
        errx(2, "%s", error.message);
    return count;
}

/* Prints a line for each round, with each contender's time. The order rotates. */
static void measure_latency(char **words)
{
    int64_t rounds = take_count(&words);
    int64_t gap_ms = take_count(&words);
    struct contender contenders[MAX_CONTENDERS];
    int64_t times[MAX_CONTENDERS] = {0};
    size_t count = 0;

    while (*words && count < MAX_CONTENDERS)
        contender_open(&contenders[count++], &words);
    for (int64_t round = 0; round < rounds; round++) {
        for (size_t i = 0; i < count; i++) {
            size_t turn = (i + round) % count;

            usleep((useconds_t)gap_ms * 1000);
            times[turn] = -now_ns();
            contender_run(&contenders[turn]);
            times[turn] += now_ns();
        }
        for (size_t i = 0; i < count; i++)
            printf("%" PRId64 "%c", times[i], i + 1 < count ? ' ' : '\n');
    }
    for (size_t i = 0; i < count; i++)
        contender_close(&contenders[i]);
}

/* Prints how many rounds of `step` ran in about `ms`, and the time that they took. */
static void repeat_for(int64_t ms, void (*step)(const void *), const void *context)
{
    int64_t start = now_ns(), elapsed, count = 0;

    do {
        step(context);
        count++;
        elapsed = now_ns() - start;
    } while (elapsed / MILLISECOND_NS < ms);
    printf("%" PRId64 " %" PRId64 "\n", count, elapsed);
}

static void run_contender(const void *contender)
{
    contender_run(contender);
}

static void measure_rate(char **words)
{
    int64_t ms = take_count(&words);
    struct contender contender;

    contender_open(&contender, &words);
    repeat_for(ms, run_contender, &contender);
    contender_close(&contender);
}

struct channels {
    int pipe[2];
    int udp;
};

/* The calls that a hook on syscalls, file I/O or the network would slow down. */
static void make_syscalls(const void *context)
{
    const struct channels *to = context;
    struct stat status;
    char byte = 0;

    for (int i = 0; i < 4; i++)
        if (getppid() < 0 || fstat(to->udp, &status) < 0 || write(to->pipe[1], &byte, 1) != 1 ||
            read(to->pipe[0], &byte, 1) != 1)
            err(1, "pipe");
    if (send(to->udp, &byte, 1, 0) != 1 || recv(to->udp, &byte, 1, 0) != 1)
        err(1, "loopback");
}

static void measure_syscalls(char **words)
{
    struct sockaddr_in self = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *address = (struct sockaddr *)&self;
    socklen_t length = sizeof(self);
    struct channels channels = {.udp = socket(AF_INET, SOCK_DGRAM, 0)};

    if (channels.udp < 0 || pipe(channels.pipe) < 0 || bind(channels.udp, address, length) < 0 ||
        getsockname(channels.udp, address, &length) < 0 ||
        connect(channels.udp, address, length) < 0)
        err(1, "cannot make a pipe and a loopback socket");
    repeat_for(take_count(&words), make_syscalls, &channels);
}

/* Runs as a job, and prints the monotonic time at which SIGTERM reached it. */
static void await_term(char **words)
{
    sigset_t term;
    int received;

    if (*words)
        errx(2, "await-term takes no arguments");
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    sigprocmask(SIG_BLOCK, &term, NULL);
    sigwait(&term, &received);
    printf("%" PRId64 "\n", now_ns());
}

static const struct {
    const char *name, *arguments;
    void (*run)(char **words);
} COMMANDS[] = {
    {"latency", "ROUNDS GAP_MS CONTENDER...", measure_latency},
    {"rate", "MS CONTENDER", measure_rate},
    {"syscalls", "MS", measure_syscalls},
    {"await-term", "", await_term},
};

int main(int argc, char **argv)
{
    for (size_t i = 0; i < ARRAY_LENGTH(COMMANDS); i++) {
        if (argc > 1 && strcmp(argv[1], COMMANDS[i].name) == 0) {
            COMMANDS[i].run(argv + 2);
            return 0;
        }
    }
    for (size_t i = 0; i < ARRAY_LENGTH(COMMANDS); i++)
        fprintf(stderr, "usage: %s %s %s\n", argv[0], COMMANDS[i].name, COMMANDS[i].arguments);
    return 2;
}
