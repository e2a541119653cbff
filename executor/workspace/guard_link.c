#include "executor/workspace/guard_link.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "executor/launcher/process.h"
#include "executor/launcher/stage.h"
#include "executor/sandbox/process_names.h"
#include "executor/workspace/guard_series.h"
#include "executor/workspace/guard_survey.h"
#include "lib/text.h"

#define SERVED_FOLDER "vetted" /* in the stage */
/* Every writer on the file system makes events, so they are left to gather. */
#define READ_GAP_MS 50
/* Following the host may take a tenth of the time, and a second of it at a stretch. */
#define FOLLOW_REST_FACTOR 10
#define FOLLOW_CREDIT_MS 10000
/* Of the shared memory, from one init of a template to the next. */
#define KEPT_BYTES sizeof(struct activity_folders)

_Static_assert(offsetof(struct guard_shared, activity.folders) == 0 && KEPT_BYTES % (64 * KIB) == 0,
               "what is kept must fill the first pages, of any size");

int guard_link_start(struct guard_link *link, int tickets)
{
    int pair[2];

    *link = (struct guard_link){-1,          .tickets = tickets, .device = -1,
                                .group = -1, .gate = {-1, -1},   .anchor = -1};
    link->shared = mmap(NULL, sizeof(*link->shared), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (link->shared == MAP_FAILED ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    link->socket = pair[0];
    pid_t pid = process_clone(&(struct clone_args){0});
    if (pid == 0)
        guard_main(pair[1], link->shared);
    close(pair[1]);
    return MIN(pid, 0);
}

void guard_link_close(struct guard_link *link)
{
    fd_close(&link->socket);
    if (link->shared != MAP_FAILED)
        munmap(link->shared, sizeof(*link->shared));
}

static int tell(const struct guard_link *link, enum guard_message what, const struct buffer *body,
                int fd)
{
    const struct message message = {.value = what,
                                    .body = body ? body->data : NULL,
                                    .length = body ? body->length : 0,
                                    .fds = {{fd}, fd >= 0}};

    return wire_send(link->socket, &message, 0);
}

int guard_link_prepare(struct guard_link *link, struct layout *layout, struct error *error)
{
    CLEANUP_BUFFER struct buffer plan = {0};

    if (layout->plan->confinement.mode == MODE_NONE) {
        fd_close(&link->socket);
        return 0;
    }
    layout->host->rewrites = &link->shared->rewrites;
    link->device = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    layout->can_serve = link->device >= 0;
    if (link->device < 0 && errno != ENOENT && errno != ENODEV && errno != EPERM && errno != EACCES)
        return error_system(error, errno, "cannot open /dev/fuse");
    plan_encode(&plan, layout->plan);
    int result = tell(link, GUARD_PLAN, &plan, -1);
    return result < 0 ? error_system(error, -result, "cannot reach the sandbox's guard") : 0;
}

/* Without events the guards are slower, and no weaker. */
static void trace(struct guard_link *link, const struct layout *layout)
{
    const struct guard_order *order = &layout->guards;
    const struct strings *lists[] = {&order->areas, &layout->mount_points};
    int result = link->group = activity_open(link->tickets, layout->plan->user.uid);

    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        for (size_t j = 0; result >= 0 && j < lists[i]->count; j++)
            if (guard_order_writable(order, lists[i]->items[j]))
                result = activity_watch(link->group, lists[i]->items[j]);
    /* Every job touches it, and an event that waits would cost the next a call on its init. */
    if (result >= 0 && layout->cache >= 0)
        activity_ignore_times(link->group, layout->cache);
    link->shared->activity.traced = result >= 0;
    link->lacks_ticket = link->group == -EMFILE;
    if (result < 0) {
        fd_close(&link->group);
        fd_close(&link->tickets);
    }
}

/* With allow_other, as the init's saved uid is not the caller's. No other user is in the sandbox.
 */
static int mount_served(const struct guard_link *link, const struct identity *user)
{
    char options[128];

    snprintf(options, sizeof(options), "fd=%d,rootmode=%o,user_id=%u,group_id=%u,allow_other",
             link->device, S_IFDIR, user->uid, user->gid);
    if (mkdir(SERVED_FOLDER, 0700) < 0)
        return -errno;
    return checked(
        mount("sandglass", SERVED_FOLDER, GUARD_FILE_SYSTEM, MS_NOSUID | MS_NODEV, options));
}

int guard_link_attach(struct guard_link *link, struct layout *layout, struct error *error)
{
    CLEANUP_BUFFER struct buffer body = {0};
    struct guard_order *order = &layout->guards;
    int result = 0;

    guard_survey_finish(layout, SERVED_FOLDER);
    if (order->served.count == 0)
        fd_close(&link->device);
    if (order->areas.count == 0) {
        fd_close(&link->socket);
        return 0;
    }
    if (link->device >= 0 && (result = mount_served(link, &layout->plan->user)) < 0)
        return error_system(error, -result, "cannot mount the FUSE file system that guards %s",
                            order->served.items[0]);
    if (link->device >= 0)
        layout->fuse = SERVED_FOLDER;
    if (layout->plan->use == SANDBOX_SHARED)
        guard_series_join(link, layout);
    trace(link, layout);
    fields_pack(guard_order_tables, order, &body);
    result = tell(link, GUARD_ORDER, &body, link->device);
    /* If the guard dies, the last close makes every request fail, and none hang. */
    fd_close(&link->device);
    return result < 0 ? error_system(error, -result, "cannot reach the sandbox's guard") : 0;
}

int guard_link_give_proc(const struct guard_link *link, int proc, struct error *error)
{
    int result = link->socket < 0 ? 0 : tell(link, GUARD_PROC, NULL, proc);

    return result < 0 ? error_system(error, -result, "cannot reach the sandbox's guard") : 0;
}

int guard_link_take_over(struct guard_link *link, struct error *error)
{
    if (link->socket < 0)
        return 0;
    /* They are relative to the template's survey of the host. */
    const struct host_rewrites rewrites = link->shared->rewrites;
    struct activity *activity = &link->shared->activity;

    if (link->group >= 0)
        activity_read(activity, link->group);
    bool has_changed = activity->has_changed, lost_track = activity->lost_track;
    bool needs_walk = has_changed || activity_has_news(activity);
    /* It zeroes the pages that are in use, and touches no other. */
    if (madvise((char *)link->shared + KEPT_BYTES, sizeof(*link->shared) - KEPT_BYTES,
                MADV_REMOVE) < 0)
        return error_system(error, errno, "cannot reset the sandbox's guard");
    activity->host_wrote = needs_walk;
    activity->has_changed = has_changed;
    activity->lost_track = lost_track;
    link->shared->rewrites = rewrites;
    activity->traced = link->group >= 0;
    return 0;
}

int guard_link_ready(struct guard_link *link, int anchor, struct error *error)
{
    if (link->socket < 0)
        return 0;
    link->anchor = anchor;
    int result = link->gate[0] >= 0
                     ? 0
                     : checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link->gate));
    if (result == 0)
        result = tell(link, GUARD_SURVEY, NULL, -1);
    return result < 0 ? error_system(error, -result, "cannot reach the sandbox's guard") : 0;
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) != 0;
}

bool guard_link_hand_on(struct guard_link *link)
{
    /* They would count as a use of the network namespace. */
    fd_close(&link->gate[0]);
    fd_close(&link->gate[1]);
    return link->socket < 0 || (!link->lost && !link->lacks_ticket && !link->shared->job_may_run &&
                                !is_readable(link->socket));
}

/* A named sandbox's init is outside the jobs' PID namespace, so its anchor reads for it. */
static void read_events(const struct guard_link *link)
{
    int pair[2];

    if (link->group < 0 || link->anchor < 0) {
        if (link->group >= 0)
            activity_read(&link->shared->activity, link->group);
        return;
    }
    if (!is_readable(link->group))
        return;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        activity_lose_track(&link->shared->activity);
        return;
    }
    if (io_send(link->anchor, "", 1, &(struct passed_fds){{link->group, pair[1]}, 2}, 0) < 0)
        activity_lose_track(&link->shared->activity);
    close(pair[1]);
    activity_read(&link->shared->activity, pair[0]);
    close(pair[0]);
}

static bool has_news(const struct guard_shared *shared)
{
    return !shared->surveyed || activity_has_news(&shared->activity);
}

/* Returns the guard's last word, whose body lasts until the next call; NULL if it has died. */
static const struct message *ask(struct guard_link *link, enum guard_message what,
                                 struct broker_job *job)
{
    static struct inbox inbox;
    static struct message answer;

    while (!link->lost && tell(link, what, NULL, -1) == 0 &&
           wire_receive(link->socket, &inbox, NULL, &answer, 0) > 0) {
        const char *first = answer.body, *second = first + strlen(first) + 1;

        io_close_fds(&answer.fds);
        if (answer.value == GUARD_DONE)
            return &answer;
        if (job && answer.value == GUARD_RENAMING && second < first + answer.length)
            broker_announce(job, OP_RENAME, first, second);
        else if (job)
            broker_announce(job, OP_WRITE, NULL, first);
        what = GUARD_RESUME;
    }
    link->lost = true;
    return NULL;
}

struct lull_history *guard_link_lulls(const struct guard_link *link, const struct layout *layout)
{
    const unsigned needed = OP_WRITE | OP_CREATE | OP_RENAME | OP_LINK;

    return link->socket >= 0 && link->group < 0 && (broker_wanted(layout) & needed) == needed
               ? &link->shared->lulls
               : NULL;
}

int guard_link_watch(const struct guard_link *link, struct pollfd *watched, int wait_ms)
{
    int64_t gap_ms = link->group >= 0 ? link->next_read_ms - clock_now_ms() : 0;

    watched[0] = (struct pollfd){link->gate[0], POLLIN, 0};
    watched[1] = (struct pollfd){gap_ms > 0 ? -1 : link->group, POLLIN, 0};
    if (link->must_follow && gap_ms <= 0)
        gap_ms = MAX(link->next_follow_ms - clock_now_ms(), 1);
    return gap_ms > 0 && (wait_ms < 0 || gap_ms < wait_ms) ? (int)gap_ms : wait_ms;
}

static bool may_follow(const struct guard_link *link)
{
    return link->must_follow && link->next_follow_ms <= clock_now_ms();
}

bool guard_link_is_due(const struct guard_link *link, const struct pollfd *watched)
{
    return watched[0].revents || watched[1].revents || may_follow(link);
}

/* If a job changed the same file next, the user's version of it would never have been seen. */
static void follow_user(struct guard_link *link)
{
    int64_t began_ms = clock_now_ms();

    ask(link, GUARD_FOLLOW, NULL);
    link->must_follow = false;
    link->next_follow_ms = MAX(link->next_follow_ms, began_ms - FOLLOW_CREDIT_MS) +
                           FOLLOW_REST_FACTOR * (clock_now_ms() - began_ms);
}

static void serve_gate(struct guard_link *link, bool in_use)
{
    static char body[GATE_MAX_BYTES];
    struct passed_fds waiting = {0};
    ssize_t length = io_receive(link->gate[0], body, sizeof(body), &waiting, MSG_DONTWAIT);

    if (length <= 0 || waiting.count == 0)
        return;
    if (!body[0])
        guard_series_call(link, true);
    read_events(link);
    if (has_news(link->shared))
        ask(link, in_use ? GUARD_SWEEP : GUARD_ADOPT, NULL);
    if (length > 1)
        tell(link, body[0] == GUARD_LEND ? GUARD_LEND : GUARD_RETURN,
             &(struct buffer){.data = body + 1, .length = length - 1}, -1);
    if (!link->lost)
        io_write_all(waiting.fds[0], "", 1);
    io_close_fds(&waiting);
}

void guard_link_serve(struct guard_link *link, const struct pollfd *watched, bool in_use)
{
    link->shared->busy = true;
    link->next_read_ms = clock_now_ms() + READ_GAP_MS;
    if (watched[0].revents) {
        serve_gate(link, in_use);
    } else {
        read_events(link);
        link->must_follow = in_use && link->shared->activity.host_wrote;
        if (may_follow(link))
            follow_user(link);
    }
    link->shared->busy = false;
}

bool guard_link_must_sweep(struct guard_link *link)
{
    if (link->socket < 0)
        return false;
    link->shared->busy = true;
    read_events(link);
    link->shared->busy = false;
    return has_news(link->shared);
}

void guard_link_sweep(struct guard_link *link, struct broker_job *job, bool blind)
{
    if (link->socket < 0)
        return;
    link->shared->busy = true;
    ask(link, blind ? GUARD_SWEEP_BLIND : GUARD_SWEEP, job);
    link->shared->busy = false;
}

static bool is_alike(const struct blocked_report *a, const struct blocked_report *b)
{
    return strcmp(a->remedy, b->remedy) == 0 && strcmp(a->reason, b->reason) == 0;
}

/* A host may show `blocked` only for a job that fails, so the message has it too, once a folder. */
static void report_refusal(struct broker_job *job, struct refusal *all, size_t index, bool failed)
{
    struct blocked_report *report = &all[index].report;
    CLEANUP_BUFFER struct buffer remedy = {0};

    report->target[BLOCKED_TEXT_BYTES - 1] = report->reason[BLOCKED_TEXT_BYTES - 1] =
        report->remedy[BLOCKED_TEXT_BYTES - 1] = '\0';
    if (all[index].weight != REFUSAL_HINT || failed)
        broker_send(job, MESSAGE_BLOCKED, report, sizeof(*report));
    if (all[index].weight == REFUSAL_HINT)
        return;
    for (size_t i = 0; i < index; i++)
        if (is_alike(&all[i].report, report))
            return;
    if (report->grant == GRANT_WRITE) {
        buffer_append_string(&remedy, " (to allow it: sandglass allow");
        grant_append_option(&remedy, GRANT_WRITE, report->remedy);
        buffer_append_byte(&remedy, ')');
    }
    broker_note(job, "%s is guarded: %s%s", report->target, report->reason, buffer_string(&remedy));
}

static void report_out_of_sight(struct broker_job *job, const struct strings *paths,
                                enum grant_kind grant, const char *reason)
{
    for (size_t i = 0; i < MIN(paths->count, MAX_REFUSALS); i++) {
        struct blocked_report report = {BLOCKED_READ, grant, .count = 1};

        if (snprintf(report.target, sizeof(report.target), "%s", paths->items[i]) >=
            BLOCKED_TEXT_BYTES)
            report.grant = NO_GRANT;
        else
            memcpy(report.remedy, report.target, sizeof(report.remedy));
        snprintf(report.reason, sizeof(report.reason), "%s", reason);
        broker_send(job, MESSAGE_BLOCKED, &report, sizeof(report));
    }
}

void guard_link_report(struct guard_link *link, struct broker_job *job, bool failed, bool in_use)
{
    const struct strings *named = job->broker->layout->named_by_git;
    static struct refusals taken;

    if (failed) {
        report_out_of_sight(job, &named[GIT_NAMED_UNSEEN_FOLDERS], GRANT_WRITE,
                            "the workspace's .git leads there, and it is out of sight");
        report_out_of_sight(job, &named[GIT_NAMED_UNSEEN_OBJECTS], GRANT_READ,
                            "the repository borrows objects from there, and it is out of sight");
    }
    if (link->socket < 0)
        return;
    guard_series_call(link, in_use);
    link->shared->job_may_run = in_use;
    const struct message *answer =
        link->shared->refusals.count > 0 ? ask(link, GUARD_REPORT, NULL) : NULL;
    if (link->lost || is_readable(link->socket))
        broker_note(job, "the sandbox's guard has died, so the workspace was not checked for "
                         "commands that git, an agent or an editor would run");
    if (!answer || answer->length != sizeof(taken))
        return;
    memcpy(&taken, answer->body, sizeof(taken));
    for (size_t i = 0; i < MIN(taken.count, MAX_REFUSALS); i++)
        report_refusal(job, taken.list, i, failed);
    if (taken.omitted == 0)
        return;
    broker_send(job, MESSAGE_BLOCKED,
                &(struct blocked_report){BLOCKED_WRITE, NO_GRANT, .count = taken.omitted},
                sizeof(struct blocked_report));
    broker_note(job, "%u more changes were refused or set aside", taken.omitted);
}

bool guard_link_pass(const struct guard_link *link)
{
    struct pollfd watched[] = {{link->group, POLLIN, 0}, {.fd = link->socket}};
    bool passed = true;

    if (link->socket < 0)
        return true;
    /* In this order: an event is in the queue, or with the init, or in the shared memory. */
    if (poll(watched, ARRAY_LENGTH(watched), 0) != 0 || link->shared->busy ||
        link->shared->has_elders || has_news(link->shared))
        passed =
            !watched[1].revents && guard_series_knock(link->gate[1], (struct bytes){"", 1}, -1);
    if (passed)
        link->shared->job_may_run = true;
    return passed;
}
