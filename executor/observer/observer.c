/* The observer's loop: takes the daemon's requests, samples the jobs that are due, and reports. */
#include "executor/observer/observer.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>

#include "executor/loop/helper.h"
#include "executor/sandbox/confine.h"
#include "executor/sandbox/privilege.h"

/* The eBPF iterator visits every task on the machine. A pause after each pass bounds its cost. */
#define PASS_PAUSE_FACTOR 20
#define PASS_PAUSE_MAX_MS 500

struct watched_job *observer_find(const struct observer *observer, struct watch_id id)
{
    struct watched_job *job = id.slot < observer->slot_count ? observer->jobs[id.slot] : NULL;

    return job && job->sampled.id.serial == id.serial ? job : NULL;
}

static void flush(struct observer *observer)
{
    struct buffer *outbox = &observer->outbox;

    if (outbox->length > 0 && observer->send_status >= 0)
        observer->send_status =
            (int)io_send(HELPER_CHANNEL_FD, outbox->data, outbox->length, NULL, 0);
    buffer_truncate(outbox, 0);
}

void observer_report(struct observer *observer, const void *report, size_t bytes)
{
    if (observer->outbox.length + bytes > PACKET_BYTES)
        flush(observer);
    buffer_append(&observer->outbox, report, bytes);
}

static void forget(struct observer *observer, struct watched_job *job)
{
    looks_set(observer, job, false);
    free(job->look.gathered);
    if (observer->sampler->ebpf)
        sampler_remove(observer->sampler, &job->sampled);
    observer->jobs[job->sampled.id.slot] = NULL;
    observer->job_count--;
    probe_requests_free(&job->probes);
    task_table_free(&job->tasks);
    commands_free(&job->commands);
    free(job);
}

static void reserve_slot(struct observer *observer, size_t slot)
{
    if (slot >= observer->slot_count)
        observer->jobs = xreallocarray(observer->jobs, slot + 1, sizeof(struct watched_job *));
    while (observer->slot_count <= slot)
        observer->jobs[observer->slot_count++] = NULL;
}

static int watch(struct observer *observer, const struct observer_request *request,
                 struct error *error)
{
    struct watched_job *job = xcalloc(1, sizeof *job);

    reserve_slot(observer, request->id.slot);
    *job = (struct watched_job){
        .sampled = {request->id, request->terms},
        .sampled_ms = request->terms.started_ms,
        /* Its first process may have been forked long before, in a sandbox built ahead. */
        .tasks.taken_ms = request->terms.started_ms,
        .question.at_ms = NEVER,
        .ledger = request->terms.ledger,
    };
    probe_requests_init(&job->probes);
    observer->jobs[request->id.slot] = job;
    observer->job_count++;

    struct sampler *sampler = observer->sampler;
    int status = sampler->ebpf ? sampler_add(sampler, &job->sampled) : 0;

    return status < 0 ? error_system(error, -status, "cannot add a job to the eBPF map") : 0;
}

static int obey(struct observer *observer, const struct observer_request *request,
                struct error *error)
{
    struct watched_job *job = observer_find(observer, request->id);

    observer->jobs_changed = true;
    if (request->type == OBSERVER_WATCH)
        return watch(observer, request, error);
    if (request->type == OBSERVER_TOTALS)
        sampled_limits_set_totals(&observer->limits, &request->totals);
    else if (request->type == OBSERVER_FORGET && job)
        forget(observer, job);
    else if (request->type == OBSERVER_DIAGNOSE && job)
        job->question = request->question;
    else if (request->type == OBSERVER_RELAYED && job)
        job->relayed = true;
    else if (request->type == OBSERVER_READ_STACKS && job)
        job->stacks_asked = true;
    else if (request->type == OBSERVER_LOOK && job)
        looks_set(observer, job, request->look);
    return 0;
}

/* Returns -EPIPE once the daemon has gone. */
static int take_requests(struct observer *observer, struct error *error)
{
    struct observer_request requests[PACKET_BYTES / sizeof(struct observer_request)];
    ssize_t length;

    while ((length = io_receive(HELPER_CHANNEL_FD, requests, sizeof requests, NULL, MSG_DONTWAIT)) >
           0) {
        for (size_t i = 0; i < (size_t)length / sizeof requests[0]; i++) {
            int status = obey(observer, &requests[i], error);

            if (status < 0)
                return status;
        }
    }
    return length == -EAGAIN ? 0 : -EPIPE;
}

static int64_t due_ms(const struct watched_job *job)
{
    if (job->stacks_asked && !job->draft.open)
        return 0;
    return job->draft.open ? NEVER : MIN(job->next_sample_ms, job->question.at_ms);
}

static int64_t first_due_ms(const struct observer *observer)
{
    int64_t first_ms = NEVER;

    FOR_EACH_WATCHED_JOB (job, observer) {
        first_ms = MIN(first_ms, due_ms(job));
    }
    return first_ms;
}

static int64_t own_cpu_us(void)
{
    struct timespec used;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

static int sample_round(struct observer *observer, bool at_risk, struct error *error)
{
    struct sampler *sampler = observer->sampler;
    int64_t now_ms = clock_now_ms(), before_us = own_cpu_us();
    int status = sampler->ebpf ? sampler_pass(sampler) : 0;

    if (status < 0)
        return error_system(error, -status, "cannot run the eBPF task iterator");
    if (at_risk)
        sampled_limits_measure_all(observer);
    int64_t pause_ms = (own_cpu_us() - before_us) * PASS_PAUSE_FACTOR / 1000;

    observer->jobs_changed = true;
    observer->next_pass_ms = now_ms + MIN(pause_ms, PASS_PAUSE_MAX_MS);
    FOR_EACH_WATCHED_JOB (job, observer) {
        if (due_ms(job) <= now_ms)
            watched_job_sample(observer, job, sampler->ebpf ? now_ms : clock_now_ms());
    }
    return 0;
}

static int work(struct observer *observer, struct error *error)
{
    struct sampler *sampler = observer->sampler;
    int64_t now_ms = clock_now_ms();

    observer->jobs_changed |= observer->probes != NULL;
    probes_continue(observer);
    if (observer->jobs_changed)
        observer->first_due_ms = first_due_ms(observer);
    if (observer->next_pass_ms <= now_ms) {
        bool at_risk = sampled_limits_at_risk(observer, now_ms);
        int status = at_risk || observer->first_due_ms <= now_ms
                         ? sample_round(observer, at_risk, error)
                         : 0;

        if (status < 0)
            return status;
    }
    if (observer->jobs_changed || observer->limits.enforce_ms <= now_ms) {
        sampled_limits_enforce(observer, now_ms);
        flush(observer);
        /* A probe that cannot start is answered at once, which is a change too. */
        observer->jobs_changed = probes_start(observer);
        flush(observer);
        observer->first_due_ms = first_due_ms(observer);
    }
    sampled_limits_pace(&observer->limits, now_ms);
    if (sampler->ebpf) {
        sampler_count_local(sampler,
                            observer->count_local_until_ms > now_ms && observer->job_count > 0);
        looks_pace(observer, now_ms);
    }
    return observer->send_status < 0 ? -EPIPE : 0;
}

/* With no job there is no timeout. */
static void wait_for_work(const struct observer *observer)
{
    CLEANUP_BUFFER struct buffer polled = {0};
    struct pollfd daemon = {.fd = HELPER_CHANNEL_FD, .events = POLLIN};
    int64_t wake_ms = probes_awaited(observer, &polled);
    int64_t round_ms = MIN(observer->first_due_ms, observer->limits.next_ms);

    buffer_append(&polled, &daemon, sizeof daemon);
    if (observer->job_count > 0)
        wake_ms = MIN(wake_ms, MAX(round_ms, observer->next_pass_ms));
    if (observer->reading_calls)
        wake_ms = MIN(wake_ms, observer->look_budget.checked_ms + LOOK_CHECK_MS);
    int64_t wait_ms = wake_ms - clock_now_ms();

    poll((struct pollfd *)polled.data, polled.length / sizeof daemon,
         wake_ms == NEVER ? -1 : (int)MAX(wait_ms, 0));
}

/* Only loading eBPF programs takes the other capabilities. These two are for other users' /proc. */
static int confine(struct error *error)
{
    uint64_t held;
    int status = privilege_get(&held);
    const uint64_t kept = privilege_to_observe(held);

    if (status == 0)
        status = privilege_set(held & kept, kept);
    if (status < 0)
        return error_system(error, -status, "cannot drop capabilities");
    return confine_self(CONFINED_OBSERVER, error);
}

static int begin(struct observer *observer, struct error *error)
{
    struct passed_fds fds = {0};
    struct observer_request request;
    ssize_t length = io_receive(HELPER_CHANNEL_FD, &request, sizeof request, &fds, 0);

    if (length == 0 || length == -ECONNRESET)
        return -EPIPE;
    if (length != (ssize_t)sizeof request || request.type != OBSERVER_BEGIN || fds.count > 1)
        return error_set(error, EINVAL, "%s is for the daemon's own use", OBSERVER_ARGUMENT);
    observer->cgroup_dir = fds.count ? fds.fds[0] : -1;

    int status = -EOPNOTSUPP;

    observer->look_budget.percent = request.sampling.look_percent;
    if (request.sampling.choice != SAMPLER_PROC)
        status = sampler_open_bpf(observer->cgroup_dir, &observer->sampler, error);
    /* A private daemon can finish, and remove its cgroup, while the programs load. */
    if (status < 0 && fds.count && faccessat(observer->cgroup_dir, "cgroup.procs", F_OK, 0) < 0)
        return -EPIPE;
    if (status < 0 && request.sampling.choice == SAMPLER_EBPF)
        return status;
    if (status < 0 && request.sampling.choice == SAMPLER_AUTO)
        log_line("%s; sampling through /proc instead", error->message);
    if (status < 0)
        observer->sampler = sampler_open_proc(observer->cgroup_dir);
    /* No job is watched yet, so nothing of a job's has been read. */
    status = confine(error);
    if (status < 0)
        return status;

    struct ready_report ready = {.header.type = REPORT_READY, .ebpf = observer->sampler->ebpf};

    observer_report(observer, &ready, sizeof ready);
    return 0;
}

static void finish(struct observer *observer)
{
    probes_stop(observer);
    FOR_EACH_WATCHED_JOB (job, observer) {
        forget(observer, job);
    }
    if (observer->sampler)
        observer->sampler->close(observer->sampler);
    free(observer->jobs);
    buffer_free(&observer->outbox);
}

int observer_main(void)
{
    struct observer observer = {.limits.cpus = MAX(sysconf(_SC_NPROCESSORS_ONLN), 1),
                                .jobs_changed = true};
    struct error error;

    prctl(PR_SET_NAME, "sandglass-watch");
    signal(SIGCHLD, SIG_IGN);

    int status = begin(&observer, &error);

    while (status == 0 && observer.sampler) {
        status = take_requests(&observer, &error);
        if (status == 0)
            status = work(&observer, &error);
        if (status == 0)
            wait_for_work(&observer);
    }
    finish(&observer);
    if (status == -EPIPE)
        return EXIT_SUCCESS;
    log_line("observer: %s", error.message);
    return EXIT_FAILURE;
}
