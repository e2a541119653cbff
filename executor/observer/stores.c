#include "executor/observer/stores.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "executor/observer/diagnosis/procfs.h"
#include "executor/sandbox/process_names.h"
#include "lib/pids.h"

#define SEGMENT_LIST "/proc/sysvipc/shm"
#define SEGMENT_LIST_MAX_BYTES (4 * MIB)
#define SEGMENT_RSS_COLUMN 14 /* counted from 0; the bytes in swap follow it */
/* The search for the init starts from this many of the job's processes, and climbs this far. */
#define INIT_SEEKERS_MAX 16
#define ANCESTORS_MAX 256
/* These bound the work. With more children, nothing is known of a job's neighbours. */
#define INIT_CHILDREN_BYTES 512
#define LAUNCHER_CHILDREN_BYTES 4096
#define NAMESPACE_NAME_BYTES 32
#define CGROUP_LIST_BYTES 4096
/* Twice what fallocate() could manage on a fast machine, and no other way to store is as fast. */
#define MAX_PAGES_PER_CPU_US 8

/*
 * Among the ancestors of a job's process is the sandbox's PID 1 (its init or its
 * anchor), or else an init outside the namespace. Each has the sandbox's tmpfs and IPC namespace.
 */
static pid_t find_init(pid_t pid)
{
    for (int depth = 0; pid > 0 && depth < ANCESTORS_MAX; depth++) {
        CLEANUP_BUFFER struct buffer text = {0};
        const char *status = proc_status(pid, &text);
        const char *ids = proc_field(status, "NSpid");
        const char *inner = memchr(ids, '\t', strcspn(ids, "\n"));

        if (!inner)
            return depth > 0 && *ids ? pid : -1;
        if (strncmp(inner, "\t1\n", 3) == 0) /* and not in a namespace that the job has made */
            return pid;
        pid = (pid_t)io_keyed_number(status, "PPid");
    }
    return -1;
}

/*
 * One tmpfs holds all the temporary folders, though policy may mount the host's over any of them.
 * For an anchor, that tmpfs is the root folder.
 */
static void read_tmpfs(pid_t init, struct stores *stores)
{
    static const char *const folders[] = {"/dev/shm", "/tmp", "/var/tmp", "/"};

    for (size_t i = 0; i < ARRAY_LENGTH(folders) && !stores->tmpfs; i++) {
        char path[64];
        struct stat inside, on_host;
        struct statfs usage;

        snprintf(path, sizeof path, "/proc/%d/root%s", init, folders[i]);
        if (stat(path, &inside) < 0 ||
            (stat(folders[i], &on_host) == 0 && on_host.st_dev == inside.st_dev) ||
            statfs(path, &usage) < 0 || usage.f_type != TMPFS_MAGIC || (usage.f_flags & ST_RDONLY))
            continue;
        stores->tmpfs = inside.st_dev;
        stores->bytes += (int64_t)(usage.f_blocks - usage.f_bfree) * usage.f_bsize;
    }
}

/*
 * /proc/sysvipc/shm shows the IPC namespace of its opener, so the init keeps it open for us. Its
 * inode has one number in every /proc. Without root, the init's fdinfo can be read and its fd not.
 */
static int copy_segment_list(pid_t init)
{
    CLEANUP_DIR DIR *list = proc_list(init, "fdinfo");
    struct stat ours;

    if (stat(SEGMENT_LIST, &ours) < 0)
        return -errno;
    for (int fd; (fd = proc_next(list)) >= 0;) {
        char text[256];

        proc_read(init, text, sizeof text, "fdinfo/%d", fd);
        if (strtoull(proc_field(text, "ino"), NULL, 10) == ours.st_ino)
            return proc_copy_descriptor(init, fd);
    }
    return -ENOENT;
}

static int64_t segment_bytes(char *line)
{
    for (int column = 0; column < SEGMENT_RSS_COLUMN; column++)
        (void)strtoll(line, &line, 10);
    int64_t resident = strtoll(line, &line, 10);

    return resident + strtoll(line, NULL, 10);
}

static void read_segments(pid_t init, struct stores *stores)
{
    CLEANUP_CLOSE int list = copy_segment_list(init);
    CLEANUP_BUFFER struct buffer text = {0};
    char piece[4096];
    ssize_t length;

    if (list < 0)
        return;
    /* pread(), because every copy of the descriptor shares one file position. */
    while (text.length < SEGMENT_LIST_MAX_BYTES &&
           (length = pread(list, piece, sizeof piece, (off_t)text.length)) > 0)
        buffer_append(&text, piece, (size_t)length);
    stores->has_segments = true;
    /* The heading holds no number, and so adds nothing. */
    for (char *cursor = text.data, *line; (line = strsep(&cursor, "\n"));)
        stores->bytes += segment_bytes(line);
}

static bool is_called(pid_t pid, const char *name)
{
    char text[32];

    return proc_read(pid, text, sizeof text, "comm") > 0 &&
           strcmp(strsep(&(char *){text}, "\n"), name) == 0;
}

/* The CPU time of the job that `pid` is in, unless that is `cgroup_name`. */
static int64_t neighbour_cpu_us(int cgroup_dir, pid_t pid, const char *cgroup_name)
{
    char text[CGROUP_LIST_BYTES], path[128];

    if (is_called(pid, STUB_PROCESS) || is_called(pid, CLONER_PROCESS) ||
        proc_read(pid, text, sizeof text, "cgroup") < 0)
        return 0;
    /* The last line is cgroup v2's. The jobs of one sandbox have cgroups side by side. */
    const char *own = strrchr(cgroup_name, '/'), *theirs = strrchr(text, '/');

    if (!own || !theirs)
        return 0;
    int length = (int)strcspn(theirs, " \n");

    if (strncmp(own, theirs, length) == 0 && !own[length])
        return 0;
    snprintf(path, sizeof path, "%.*s%.*s/cpu.stat", (int)(own - cgroup_name), cgroup_name, length,
             theirs);
    io_read_small(cgroup_dir, path, text, sizeof text);
    return MAX(io_keyed_number(text, "usage_usec"), 1);
}

/* The CPU time of its living processes is a bound only for as long as none comes or goes. */
static void add_below_reaper(pid_t reaper, bool may_block, struct neighbours *sum)
{
    const struct members job = {.reaper = reaper};
    CLEANUP_BUFFER struct buffer pids = {0};
    int64_t cpu_us = members_cpu_us(-1, &job, NULL);

    members_pids(-1, &job, &pids);
    for (size_t i = 0; i < pids_count(&pids); i++)
        sum->roster += is_called(pids_at(&pids, i), STUB_PROCESS) ? 0 : pids_at(&pids, i);
    sum->roster += may_block ? members_reaped(&job).faults : 0;
    sum->cpu_us += MAX(cpu_us, 0);
}

static void add_neighbour(const struct stores_reader *reader, pid_t child, struct neighbours *sum)
{
    if (!reader->own->reaper) {
        int64_t cpu_us = neighbour_cpu_us(reader->cgroup_dir, child, reader->own->cgroup_name);

        sum->roster += cpu_us ? child : 0;
        sum->cpu_us += cpu_us;
    } else if (child != reader->own->reaper) {
        add_below_reaper(child, reader->may_block, sum);
    }
}

/* False if there are too many to list. */
static bool read_children(pid_t pid, char *children, size_t capacity)
{
    ssize_t length = proc_read(pid, children, capacity, "task/%d/children", pid);

    return length >= 0 && (size_t)length < capacity - 1;
}

/* Each running job has a child of an init or the anchor. An init's cminflt shows that it reaped. */
static bool add_jobs_of(const struct stores_reader *reader, pid_t init, struct neighbours *sum)
{
    char children[INIT_CHILDREN_BYTES], stat[1024];

    if (!read_children(init, children, sizeof children))
        return false;
    for (char *next = children; *next; next += strspn(next, " "))
        add_neighbour(reader, (pid_t)strtol(next, &next, 10), sum);
    if (proc_read(init, stat, sizeof stat, "stat") < 0)
        return false;
    sum->roster += init + io_stat_field(stat, STAT_CHILD_FAULTS);
    return true;
}

static bool shares_namespace(pid_t pid, const char *namespace)
{
    char name[NAMESPACE_NAME_BYTES];

    return proc_link(pid, "ns/ipc", name, sizeof name) == 0 && strcmp(name, namespace) == 0;
}

/*
 * A named sandbox's anchor and all its inits are in one IPC namespace. They are all children of the
 * launcher, unless that has died since it made the anchor.
 */
static struct neighbours read_neighbours(const struct stores_reader *reader, pid_t init)
{
    CLEANUP_BUFFER struct buffer status = {0};
    pid_t launcher = (pid_t)io_keyed_number(proc_status(init, &status), "PPid");
    char inits[LAUNCHER_CHILDREN_BYTES], namespace[NAMESPACE_NAME_BYTES];
    struct neighbours sum = {0};
    bool has_anchor = false;

    if (!is_called(launcher, LAUNCHER_PROCESS) || !read_children(launcher, inits, sizeof inits) ||
        proc_link(init, "ns/ipc", namespace, sizeof namespace) < 0)
        return sum;
    for (char *next = inits; *next; next += strspn(next, " ")) {
        pid_t other = (pid_t)strtol(next, &next, 10);

        if (!shares_namespace(other, namespace))
            continue;
        if (!add_jobs_of(reader, other, &sum))
            return (struct neighbours){0};
        has_anchor |= is_called(other, ANCHOR_PROCESS);
    }
    return has_anchor ? sum : (struct neighbours){0};
}

int stores_read(const struct stores_reader *reader, const struct buffer *pids, bool alone,
                struct stores *stores)
{
    pid_t init = -1;

    *stores = (struct stores){.alone = alone};
    for (size_t i = 0; init < 0 && i < MIN(pids->length / sizeof(pid_t), INIT_SEEKERS_MAX); i++)
        init = find_init(((const pid_t *)pids->data)[i]);
    if (init < 0)
        return -ESRCH;
    if (!alone)
        stores->before = read_neighbours(reader, init);
    read_tmpfs(init, stores);
    read_segments(init, stores);
    if (!alone)
        stores->after = read_neighbours(reader, init);
    return 0;
}

/* Filling pages takes CPU time, which bounds the growth that the other jobs can have caused. */
static int64_t own_part(int64_t growth, struct neighbours then, struct neighbours now)
{
    if (!now.roster || now.roster != then.roster || now.cpu_us < then.cpu_us)
        return 0;
    return MAX(growth - (now.cpu_us - then.cpu_us) * MAX_PAGES_PER_CPU_US * getpagesize(), 0);
}

void ledger_enter(struct ledger *ledger, const struct stores *stores)
{
    int64_t growth = stores->bytes - ledger->bytes;

    if (stores->alone) {
        ledger->own_bytes = stores->bytes;
    } else if (!ledger->open) {
        ledger->lowest_bytes = stores->bytes;
    } else if (growth > 0) {
        ledger->own_bytes += own_part(growth, ledger->neighbours, stores->after);
    } else {
        /* Whoever freed it, what was freed may have been this job's. */
        ledger->own_bytes = MAX(ledger->own_bytes + growth, 0);
        ledger->lowest_bytes = MIN(ledger->lowest_bytes, stores->bytes);
    }
    ledger->open = true;
    ledger->bytes = stores->bytes;
    ledger->neighbours = stores->before;
}

int64_t ledger_newer_part(const struct ledger *ledger, int64_t bytes)
{
    return MIN(bytes, ledger->bytes - ledger->lowest_bytes);
}
