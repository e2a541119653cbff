/* The daemon's end of the templates that one kind of job has: see launcher/template.h. */
#include <sys/socket.h>

#include "executor/sandbox/internal.h"

/* Each holds one of its user's few fanotify groups. */
#define MAX_IDLE 8

struct template {
    LIST_ENTRY(template) link;
    TAILQ_ENTRY(template) idle_link;
    struct template_pool *pool;
    struct channel channel;
    struct timer idle_timer;
    bool idle;
};

static void set_idle(struct template *template, bool idle)
{
    struct sandboxes *sandboxes = template->pool->sandboxes;

    if (template->idle)
        TAILQ_REMOVE(&sandboxes->idle_templates, template, idle_link);
    if (idle)
        TAILQ_INSERT_HEAD(&sandboxes->idle_templates, template, idle_link);
    template->idle = idle;
    timer_stop(&template->idle_timer);
}

/* One that is busy ends with its sandbox. */
static void drop(struct template *template)
{
    set_idle(template, false);
    channel_close(&template->channel);
    LIST_REMOVE(template, link);
    template->pool->count--;
    free(template);
}

void templates_drop(struct template_pool *pool)
{
    for (struct template *at = LIST_FIRST(&pool->all), *next; at; at = next) {
        next = LIST_NEXT(at, link);
        drop(at);
    }
}

static void on_idle_timer(struct timer *timer)
{
    drop(CONTAINER_OF(timer, struct template, idle_timer));
}

static void on_closed(struct channel *channel)
{
    drop(CONTAINER_OF(channel, struct template, channel));
}

static void on_ready(struct channel *channel, struct message *message)
{
    struct template *template = CONTAINER_OF(channel, struct template, channel);
    size_t count = 0;

    if (message->type != MESSAGE_READY)
        return;
    set_idle(template, true);
    timer_set(&template->idle_timer, clock_now_ms() + UNUSED_LIFE_MS);
    TAILQ_FOREACH (template, &template->pool->sandboxes->idle_templates, idle_link)
        if (++count > MAX_IDLE)
            timer_set(&template->idle_timer, 0);
}

/* The one that was last used, so that those of a burst can expire. */
static struct template *find_idle(const struct template_pool *pool)
{
    struct template *template;

    TAILQ_FOREACH (template, &pool->sandboxes->idle_templates, idle_link)
        if (template->pool == pool)
            break;
    return template;
}

bool templates_have_room(const struct template_pool *pool)
{
    return pool->count < pool->max_count || find_idle(pool);
}

/* If it has died, the init's channel closes before any init is born, and the launch tries again. */
static int ask(struct template *template, struct error *error)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(error, errno, "cannot make a sandbox's channel");
    set_idle(template, false);
    if (channel_send(&template->channel,
                     &(struct message){.type = MESSAGE_INIT, .fds = {{pair[1]}, 1}}) < 0)
        drop(template);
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
    struct template *template = xcalloc(1, sizeof(*template));
    template->pool = pool;
    template->channel.received = on_ready;
    template->channel.closed = on_closed;
    channel_open(&template->channel, pool->sandboxes->loop, fd_take(&ours));
    timer_init(&template->idle_timer, pool->sandboxes->loop, on_idle_timer);
    LIST_INSERT_HEAD(&pool->all, template, link);
    pool->count++;
    return init;
}

int templates_start_init(struct template_pool *pool, const struct message *plan,
                         struct error *error)
{
    struct template *idle = find_idle(pool);

    return idle ? ask(idle, error) : start(pool, plan, error);
}
