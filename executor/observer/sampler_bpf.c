/* Loads the programs of bpf/, and reads what they gather. */
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>

#include "executor/observer/sampler.h"
#include "lib/alloc.h"
#include "lib/pids.h"
#include "policy/deadline.h"

#define READ_BYTES (32 * KIB)

_Static_assert(SAMPLER_MAX_JOBS >= MAX_SLOTS, "every running job must fit in the eBPF map");

extern const char sampler_object_start[], sampler_object_end[];

enum program {
    LIST_TASKS,
    COUNT_INCOMING,
    COUNT_OUTGOING,
    NOTE_PROGRAM,
    COUNT_STAMPED,
    COUNT_DIRTIED,
    COUNT_TMPFS,
    COUNT_LOCAL,
    READ_CALL,
    READ_EXIT,
    PROGRAM_COUNT,
};

static const struct {
    const char *name;
    const char *hook; /* its name in the kernel's BTF, if not every kernel has it */
} programs[PROGRAM_COUNT] = {
    [LIST_TASKS] = {"list_tasks", NULL},
    [COUNT_INCOMING] = {"count_incoming", NULL},
    [COUNT_OUTGOING] = {"count_outgoing", NULL},
    [NOTE_PROGRAM] = {"note_program", "btf_trace_sched_process_exec"},
    [COUNT_STAMPED] = {"count_stamped", "btf_trace_ctime_ns_xchg"},
    [COUNT_DIRTIED] = {"count_dirtied", "btf_trace_writeback_mark_inode_dirty"},
    [COUNT_TMPFS] = {"count_tmpfs", "shmem_write_begin"},
    [COUNT_LOCAL] = {"count_local", "btf_trace_sock_recv_length"},
    [READ_CALL] = {"read_call", "btf_trace_sys_exit"},
    [READ_EXIT] = {"read_exit", "btf_trace_sched_process_exit"},
};

struct bpf_sampler {
    struct sampler sampler;
    struct bpf_object *object;
    struct bpf_program *programs[PROGRAM_COUNT]; /* NULL if not loaded */
    struct bpf_link *links[PROGRAM_COUNT];
    int jobs, looks, bystanders;
    int cpus;
    uint64_t *calls; /* of bystanders, by CPU: as last read, and then room to read them again */
    struct buffer records;
    struct task_list all;
};

static struct bpf_sampler *own(struct sampler *sampler)
{
    return CONTAINER_OF(sampler, struct bpf_sampler, sampler);
}

int sampler_add(struct sampler *sampler, const struct sampled_job *job)
{
    struct job_events events = {.slot = job->id.slot};

    return bpf_map_update_elem(own(sampler)->jobs, &job->terms.cgroup_id, &events, BPF_ANY);
}

void sampler_remove(struct sampler *sampler, const struct sampled_job *job)
{
    bpf_map_delete_elem(own(sampler)->jobs, &job->terms.cgroup_id);
}

int sampler_pass(struct sampler *sampler)
{
    struct bpf_sampler *bpf = own(sampler);
    CLEANUP_CLOSE int pass = bpf_iter_create(bpf_link__fd(bpf->links[LIST_TASKS]));

    if (pass < 0)
        return pass;
    buffer_truncate(&bpf->records, 0);
    for (;;) {
        ssize_t length = read(pass, buffer_reserve(&bpf->records, READ_BYTES), READ_BYTES);

        if (length == 0)
            break;
        /* The kernel pauses with EAGAIN after a long run of tasks that are not ours. */
        if (length < 0 && errno != EAGAIN && errno != EINTR)
            return -errno;
        buffer_commit(&bpf->records, (size_t)MAX(length, 0));
    }
    bpf->all = task_list_sort(&bpf->records);
    return 0;
}

static int list_job(struct sampler *sampler, const struct sampled_job *job, enum listing listing,
                    struct task_list *tasks)
{
    const struct task_list *all = &own(sampler)->all;
    size_t first = 0, end = all->count;

    (void)listing;
    while (first < end) {
        size_t middle = first + (end - first) / 2;

        if (all->records[middle].slot < job->id.slot)
            first = middle + 1;
        else
            end = middle;
    }
    while (end < all->count && all->records[end].slot == job->id.slot)
        end++;
    *tasks = (struct task_list){all->records + first, end - first};
    return 0;
}

void sampler_events(struct sampler *sampler, const struct sampled_job *job,
                    struct job_events *events)
{
    bpf_map_lookup_elem(own(sampler)->jobs, &job->terms.cgroup_id, events);
}

static bool keep_attached(struct bpf_sampler *bpf, enum program program, bool wanted)
{
    if (wanted && !bpf->links[program] && bpf->programs[program]) {
        bpf->links[program] = bpf_program__attach(bpf->programs[program]);
    } else if (!wanted) {
        bpf_link__destroy(bpf->links[program]);
        bpf->links[program] = NULL;
    }
    return bpf->links[program] != NULL;
}

void sampler_count_local(struct sampler *sampler, bool wanted)
{
    keep_attached(own(sampler), COUNT_LOCAL, wanted);
}

int sampler_open_look(struct sampler *sampler, const struct sampled_job *job,
                      const struct job_look *look)
{
    return bpf_map_update_elem(own(sampler)->looks, &job->terms.cgroup_id, look, BPF_ANY);
}

void sampler_close_look(struct sampler *sampler, const struct sampled_job *job)
{
    bpf_map_delete_elem(own(sampler)->looks, &job->terms.cgroup_id);
}

int sampler_look(struct sampler *sampler, const struct sampled_job *job, struct job_look *look)
{
    return bpf_map_lookup_elem(own(sampler)->looks, &job->terms.cgroup_id, look);
}

bool sampler_read_calls(struct sampler *sampler, bool wanted)
{
    return keep_attached(own(sampler), READ_CALL, keep_attached(own(sampler), READ_EXIT, wanted));
}

int64_t sampler_bystander_calls(struct sampler *sampler)
{
    struct bpf_sampler *bpf = own(sampler);
    uint64_t *now = bpf->calls + bpf->cpus, most = 0;

    if (!bpf->links[READ_CALL] || bpf_map_lookup_elem(bpf->bystanders, &(uint32_t){0}, now) < 0)
        return 0;
    for (int i = 0; i < bpf->cpus; i++) {
        most = MAX(most, now[i] - bpf->calls[i]);
        bpf->calls[i] = now[i];
    }
    return (int64_t)most;
}

static void close_sampler(struct sampler *sampler)
{
    struct bpf_sampler *bpf = own(sampler);

    for (int i = 0; i < PROGRAM_COUNT; i++)
        bpf_link__destroy(bpf->links[i]);
    bpf_object__close(bpf->object);
    buffer_free(&bpf->records);
    free(bpf->calls);
    free(bpf);
}

/*
 * With ftrace off, an fentry program can be attached but never runs. In a PID namespace it can
 * deadlock an older kernel until it is rebooted: detaching waits for every task that is exiting,
 * and an init that exits waits for us.
 */
static bool can_use_fentry(void)
{
    char text[8];

    return !pids_namespaced() &&
           io_read_small(AT_FDCWD, "/proc/sys/kernel/ftrace_enabled", text, sizeof text) > 0 &&
           text[0] != '0';
}

static int choose_programs(struct bpf_sampler *bpf)
{
    struct btf *kernel = btf__load_vmlinux_btf();

    if (!kernel)
        return -errno;
    for (int i = 0; i < PROGRAM_COUNT; i++) {
        struct bpf_program *program =
            bpf_object__find_program_by_name(bpf->object, programs[i].name);
        unsigned kind = i == COUNT_TMPFS ? BTF_KIND_FUNC : BTF_KIND_TYPEDEF;
        bool usable =
            !programs[i].hook || btf__find_by_name_kind(kernel, programs[i].hook, kind) > 0;

        if ((i == COUNT_DIRTIED || i == COUNT_TMPFS) && bpf->programs[COUNT_STAMPED])
            usable = false;
        if (i == COUNT_TMPFS)
            usable = usable && can_use_fentry();
        bpf_program__set_autoload(program, usable);
        bpf->programs[i] = usable ? program : NULL;
    }
    btf__free(kernel);
    bpf->sampler.can_count_local = bpf->programs[COUNT_LOCAL] != NULL;
    return 0;
}

static enum filesystem_class first_unseen_class(const struct bpf_sampler *bpf)
{
    if (bpf->links[COUNT_STAMPED])
        return FILESYSTEM_OPAQUE;
    if (bpf->links[COUNT_DIRTIED] && bpf->links[COUNT_TMPFS])
        return FILESYSTEM_STAMPED;
    return FILESYSTEM_PLAIN;
}

static int load(struct bpf_sampler *bpf, int cgroup_dir, struct error *error)
{
    /* A refusal is reported in one line; set this variable for the verifier's own words. */
    if (!getenv("SANDGLASS_DEBUG_BPF"))
        libbpf_set_print(NULL);
    bpf->object =
        bpf_object__open_mem(sampler_object_start,
                             (uintptr_t)sampler_object_end - (uintptr_t)sampler_object_start, NULL);
    if (!bpf->object)
        return error_system(error, errno, "cannot read the eBPF programs");
    int status = choose_programs(bpf);

    if (status < 0)
        return error_system(error, -status, "cannot read the kernel's BTF");
    status = bpf_object__load(bpf->object);
    if (status < 0)
        return error_system(error, -status, "the kernel refused the eBPF programs");
    bpf->jobs = bpf_object__find_map_fd_by_name(bpf->object, "jobs");
    bpf->looks = bpf_object__find_map_fd_by_name(bpf->object, "looks");
    bpf->bystanders = bpf_object__find_map_fd_by_name(bpf->object, "bystanders");
    bpf->cpus = libbpf_num_possible_cpus();
    if (bpf->cpus < 0)
        return error_system(error, -bpf->cpus, "cannot count the CPUs");
    bpf->calls = xcalloc(2 * (size_t)bpf->cpus, sizeof *bpf->calls);

    /* The other programs are attached only while they are needed. */
    for (int i = 0; i < COUNT_LOCAL; i++) {
        bool on_cgroup = i == COUNT_INCOMING || i == COUNT_OUTGOING;

        if (!bpf->programs[i] || (on_cgroup && cgroup_dir < 0))
            continue;
        bpf->links[i] = on_cgroup ? bpf_program__attach_cgroup(bpf->programs[i], cgroup_dir)
                                  : bpf_program__attach(bpf->programs[i]);
        /* Not every kernel allows fentry. first_unseen_class() accounts for its absence. */
        if (!bpf->links[i] && i != COUNT_TMPFS)
            return error_system(error, errno, "cannot attach the eBPF program %s",
                                programs[i].name);
    }
    bpf->sampler.unseen_class = first_unseen_class(bpf);
    status = sampler_pass(&bpf->sampler);
    return status < 0 ? error_system(error, -status, "cannot run the eBPF task iterator") : 0;
}

int sampler_open_bpf(int cgroup_dir, struct sampler **sampler, struct error *error)
{
    struct bpf_sampler *bpf = xcalloc(1, sizeof *bpf);

    bpf->sampler = (struct sampler){.list = list_job, .close = close_sampler, .ebpf = true};
    int status = load(bpf, cgroup_dir, error);

    if (status < 0)
        close_sampler(&bpf->sampler);
    else
        *sampler = &bpf->sampler;
    return status;
}
