#include "executor/observer/diagnosis/reader.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "executor/loop/helper.h"
#include "executor/observer/diagnosis/endpoint.h"
#include "executor/observer/diagnosis/mounts.h"
#include "executor/sandbox/privilege.h"
#include "lib/alloc.h"

extern const char reader_image[], reader_image_end[];

static int open_in_proc(pid_t pid, const char *name, int flags)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return open(path, flags);
}

static void describe_thread(const struct job_history *job, const struct member *member,
                            const struct thread_history *history, struct stack_thread *thread)
{
    const struct thread_registers *sampled = &history->registers;
    struct blocked_call call;
    int status = proc_blocked_call(history->tid, &call);

    *thread = (struct stack_thread){
        .tid = proc_shown_id(history->tid),
        .is_main = history->tid == history->pid,
        .leads = history == member->lead,
        .is_cause = history->tid == member->wait.tid,
        .running = status == -EBUSY,
        .parked = status == 0 && call.number == SYS_futex && call.arguments[3] == 0 &&
                  call.arguments[1] & FUTEX_PRIVATE_FLAG &&
                  clock_now_ms() - history->ran_before_ms > 2 * job->terms->interval_ms,
        .pc = status == 0 ? call.pc : sampled->pc,
        .sp = status == 0 ? call.sp : sampled->sp,
    };
    if (thread->sp == sampled->sp && thread->pc == sampled->pc) {
        thread->fp = sampled->fp;
        thread->lr = sampled->lr;
    }
    proc_read(history->tid, thread->name, sizeof thread->name, "comm");
    thread->name[strcspn(thread->name, "\n")] = '\0';
    if (strcmp(thread->name, member->name) == 0)
        thread->name[0] = '\0';
}

static void describe_sockets(pid_t pid, struct stack_request *request)
{
    CLEANUP_WALK struct descriptor_walk walk = {.pid = pid};
    struct endpoint endpoint;

    for (struct descriptor held;
         request->socket_count < STACK_SOCKETS_MAX && descriptor_walk_next(&walk, &held);) {
        struct stack_socket *socket = &request->sockets[request->socket_count];

        if (held.type != DESCRIPTOR_SOCKET || endpoint_describe(pid, held.fd, &endpoint) < 0 ||
            endpoint.role == ENDPOINT_PAIR)
            continue;
        socket->fd = held.fd;
        socket->listening =
            endpoint.role == ENDPOINT_LISTENING || endpoint.role == ENDPOINT_UNCONNECTED;
        snprintf(socket->address, sizeof socket->address, "%s", endpoint.address);
        request->socket_count++;
    }
}

/* One name at a time and through no link, so that the walk stays in the job's root. */
static int open_path_in_root(pid_t pid, const char *path)
{
    CLEANUP_FREE char *copy = xstrdup(path);
    int at = open_in_proc(pid, "root", O_PATH);

    for (char *rest = copy + 1, *name; at >= 0 && (name = strsep(&rest, "/"));) {
        CLEANUP_CLOSE int folder = at;

        at = openat(folder, name, O_PATH | O_NOFOLLOW);
    }
    return at;
}

static bool is_on_local_mount(const struct buffer *mounts, const char *path)
{
    CLEANUP_FREE char *table = xstrdup(buffer_string(mounts));
    struct mount_line mount;

    return mounts_find_path(table, path, &mount) && mount_class(&mount) != FILESYSTEM_REMOTE;
}

/* The job can put another file at the path. Only the one that it has mapped is opened. */
static int open_if_mapped(int found, uint64_t inode)
{
    CLEANUP_CLOSE int place = found;
    struct stat status;
    char name[32];

    if (place < 0 || fstat(place, &status) < 0 || !S_ISREG(status.st_mode) ||
        status.st_ino != inode)
        return -1;
    snprintf(name, sizeof name, "fd/%d", place);
    return open_in_proc(getpid(), name, O_RDONLY | O_NONBLOCK);
}

struct mapping {
    uint64_t start, offset, inode;
    bool is_code;
    const char *path;
};

static struct mapping parse_mapping(char *line)
{
    struct mapping mapping = {.start = strtoull(strsep(&line, " "), NULL, 16), .path = ""};
    const char *access = strsep(&line, " "), *offset = strsep(&line, " ");

    if (!strsep(&line, " ") || !line)
        return mapping;
    mapping.is_code = strchr(access, 'x');
    mapping.offset = strtoull(offset, NULL, 16);
    mapping.inode = strtoull(line, &line, 10);
    mapping.path = line + strspn(line, " ");
    return mapping;
}

static void open_modules(pid_t pid, struct stack_request *request)
{
    CLEANUP_BUFFER struct buffer maps = {0};
    CLEANUP_BUFFER struct buffer mounts = {0};
    struct mapping first = {0}; /* of the file that the list has come to, until it is opened */

    proc_read_whole(pid, "maps", &maps);
    proc_read_whole(pid, "mountinfo", &mounts);
    for (char *rest = maps.data, *line;
         request->module_count < STACK_MODULES_MAX && (line = strsep(&rest, "\n"));) {
        struct stack_module *module = &request->modules[request->module_count];
        struct mapping mapping = parse_mapping(line);

        if (mapping.path[0] != '/')
            continue;
        /* Node maps a part of its own file a second time, as code. */
        if (mapping.offset == 0 && mapping.inode != first.inode)
            first = mapping;
        if (!mapping.is_code || mapping.inode != first.inode || !first.start ||
            !is_on_local_mount(&mounts, mapping.path))
            continue;
        module->fd = open_if_mapped(open_path_in_root(pid, mapping.path), mapping.inode);
        /* A test runner may have deleted or rebuilt the program. */
        if (module->fd < 0 && request->module_count == 0)
            module->fd = open_if_mapped(open_in_proc(pid, "exe", O_PATH), mapping.inode);
        module->start = first.start;
        snprintf(module->path, sizeof module->path, "%s", mapping.path);
        request->module_count += module->fd >= 0;
        first.start = 0;
    }
}

/* In the child, since any of this can hang. It keeps nothing of the probe's but `image`. */
static _Noreturn void become_reader(const struct job_history *job, const struct member *member,
                                    int image, int channel)
{
    struct stack_request *request = xcalloc(1, sizeof *request);
    int input = memfd_create("request", 0);

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || dup3(input, STDIN_FILENO, 0) < 0 ||
        dup3(channel, STDOUT_FILENO, 0) < 0 || dup3(channel, STDERR_FILENO, 0) < 0 ||
        close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        _exit(EXIT_FAILURE);
    request->memory = open_in_proc(member->lead->tid, "mem", O_RDONLY);
    /* Checked afterwards, as the descriptor stays with the program that the process ran then. */
    if (request->memory < 0 || !proc_allows_debuggers(member->lead->tid, job->terms->caller))
        _exit(EXIT_FAILURE);
    proc_link(member->lead->tid, "cwd", request->folder, sizeof request->folder);
    open_modules(member->lead->tid, request);
    describe_sockets(member->pid, request);
    request->thread_count = MIN(member->thread_count, STACK_THREADS_MAX);
    for (size_t i = 0; i < request->thread_count; i++)
        describe_thread(job, member, &member->threads[i], &request->threads[i]);
    /* Under no_new_privs, uid 0 gets no capability back from the exec. */
    if (io_write_all(STDIN_FILENO, request, sizeof *request) == 0 && privilege_set(0, 0) == 0)
        execveat(image, "", (char *[]){(char[]){STACK_READER_NAME}, NULL}, environ, AT_EMPTY_PATH);
    _exit(EXIT_FAILURE);
}

static bool receive(int channel, int64_t until_ms, struct stack_answer *answer)
{
    for (size_t length = 0; length < sizeof *answer;) {
        int left_ms = (int)MAX(until_ms - clock_now_ms(), 0);
        ssize_t got = poll(&(struct pollfd){channel, POLLIN, 0}, 1, left_ms) > 0
                          ? read(channel, (char *)answer + length, sizeof *answer - length)
                          : 0;

        if (got <= 0)
            return false;
        length += (size_t)got;
    }
    answer->brief[sizeof answer->brief - 1] = answer->lines[sizeof answer->lines - 1] = '\0';
    return true;
}

bool reader_run(const struct job_history *job, const struct member *member,
                struct stack_answer *answer)
{
    static int image = -1; /* for as long as the probe lasts */
    struct error error;
    int pair[2], process = -1;

    if (image < 0)
        image = helper_open_image(STACK_READER_NAME, reader_image, reader_image_end, &error);
    if (image < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return false;
    CLEANUP_CLOSE int channel = pair[0];
    pid_t pid = fork();

    if (pid == 0) {
        /* SIGCHLD is ignored, so exiting frees our pid. Stay until the parent has a pidfd. */
        io_receive(pair[1], &(char){0}, 1, NULL, 0);
        become_reader(job, member, image, pair[1]);
    }
    close(pair[1]);
    if (pid > 0)
        process = (int)syscall(SYS_pidfd_open, pid, 0);
    shutdown(channel, SHUT_WR);
    if (process < 0)
        return false;
    bool answered = receive(channel, job->stacks_until_ms, answer);

    syscall(SYS_pidfd_send_signal, process, SIGKILL, NULL, 0);
    close(process);
    return answered;
}
