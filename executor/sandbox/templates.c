/* The daemon's end of the templates that one kind of job has: see launcher/template.h. */
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "executor/sandbox/internal.h"

/* Each holds one of its user's few fanotify groups. */
#define MAX_IDLE 8
/* What a stub does not check, such as a cache that could not be opened, must not last all day. */
#define MAX_AGE_MS 60000

struct template_link {
    LIST_ENTRY(template_link) link;
    TAILQ_ENTRY(template_link) idle_link;
    struct template_pool *pool;
    struct channel channel;
    struct timer idle_timer;
    int64_t started_ms;
    int idle; /* its pidfd while it is, and else -1 */
};

static void end_idleness(struct template_link *member)
{
    if (member->idle >= 0)
        TAILQ_REMOVE(&member->pool->sandboxes->idle_templates, member, idle_link);
    fd_close(&member->idle);
    timer_stop(&member->idle_timer);
}

/* One that is busy ends with its sandbox. One that is idle is killed, as its user can stop it. */
static void drop(struct template_link *member)
{
    if (member->idle >= 0)
        pidfd_send_signal(member->idle, SIGKILL, NULL, 0);
    end_idleness(member);
    channel_close(&member->channel);
    LIST_REMOVE(member, link);
    member->pool->count--;
    free(member);
}

void templates_drop(struct template_pool *pool)
{
    for (struct template_link *at = LIST_FIRST(&pool->all), *next; at; at = next) {
        next = LIST_NEXT(at, link);
        drop(at);
    }
}

static void on_idle_timer(struct timer *timer)
{
    drop(CONTAINER_OF(timer, struct template_link, idle_timer));
}

static void on_closed(struct channel *channel)
{
    drop(CONTAINER_OF(channel, struct template_link, channel));
}

static void on_ready(struct channel *channel, struct message *message)
{
    struct template_link *member = CONTAINER_OF(channel, struct template_link, channel);
    size_t count = 0;

    if (message->fds.count != 1 || member->idle >= 0 ||
        clock_now_ms() > member->started_ms + MAX_AGE_MS) {
        channel_finish(channel);
        return;
    }
    member->idle = fd_take(&message->fds.fds[0]);
    TAILQ_INSERT_HEAD(&member->pool->sandboxes->idle_templates, member, idle_link);
    timer_set(&member->idle_timer, clock_now_ms() + UNUSED_LIFE_MS);
    TAILQ_FOREACH (member, &member->pool->sandboxes->idle_templates, idle_link)
        if (++count > MAX_IDLE)
            timer_set(&member->idle_timer, 0);
}

/* The one that was last used, so that those of a burst can expire. */
static struct template_link *find_idle(const struct template_pool *pool)
{
    struct template_link *member;

    TAILQ_FOREACH (member, &pool->sandboxes->idle_templates, idle_link)
        if (member->pool == pool)
            break;
    return member;
}

bool templates_have_room(const struct template_pool *pool)
{
    return pool->count < pool->max_count || find_idle(pool);
}

/* If it has died, the init's channel just closes, and the launch tries again. */
static int ask(struct template_link *member, struct error *error)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(error, errno, "cannot make a sandbox's channel");
    /* As the launcher does for a new one, so that the sandbox can end it if it hangs. */
    wire_send(pair[1], &(struct message){.type = MESSAGE_BORN, .fds = {{member->idle}, 1}},
              MSG_DONTWAIT);
    end_idleness(member);
    if (channel_send(&member->channel,
                     &(struct message){.type = MESSAGE_INIT, .fds = {{pair[1]}, 1}}) < 0)
        drop(member);
    close(pair[1]);
    return pair[0];
}

static int start(struct template_pool *pool, const struct message *plan, struct error *error)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(error, errno, "cannot make a template's channel");
    CLEANUP_CLOSE int ours = pair[0];
    int init = launcher_start_template(pool->sandboxes, plan, pair[1], error);

    close(pair[1]);
    if (init < 0)
        return init;
    struct template_link *member = xcalloc(1, sizeof(*member));
    member->pool = pool;
    member->started_ms = clock_now_ms();
    member->idle = -1;
    member->channel.received = on_ready;
    member->channel.closed = on_closed;
    channel_open(&member->channel, pool->sandboxes->loop, fd_take(&ours));
    timer_init(&member->idle_timer, pool->sandboxes->loop, on_idle_timer);
    LIST_INSERT_HEAD(&pool->all, member, link);
    pool->count++;
    return init;
}

int templates_start_init(struct template_pool *pool, const struct message *plan,
                         struct error *error)
{
    struct template_link *idle = find_idle(pool);

    return idle ? ask(idle, error) : start(pool, plan, error);
}
