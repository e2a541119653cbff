/* The daemon's end of the templates that one kind of job has: see launcher/template.h. */
#include <sys/socket.h>

#include "executor/sandbox/internal.h"

/* Each holds one of its user's few fanotify groups. */
#define MAX_IDLE 8

struct template_link {
    LIST_ENTRY(template_link) link;
    TAILQ_ENTRY(template_link) idle_link;
    struct template_pool *pool;
    struct channel channel;
    struct timer idle_timer;
    bool idle;
};

static void set_idle(struct template_link *member, bool idle)
{
    struct sandboxes *sandboxes = member->pool->sandboxes;

    if (member->idle)
        TAILQ_REMOVE(&sandboxes->idle_templates, member, idle_link);
    if (idle)
        TAILQ_INSERT_HEAD(&sandboxes->idle_templates, member, idle_link);
    member->idle = idle;
    timer_stop(&member->idle_timer);
}

/* One that is busy ends with its sandbox. */
static void drop(struct template_link *member)
{
    set_idle(member, false);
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

    if (message->type != MESSAGE_READY)
        return;
    set_idle(member, true);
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
    set_idle(member, false);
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
