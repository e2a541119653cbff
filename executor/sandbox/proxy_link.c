#include "executor/sandbox/proxy_link.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>

#include "executor/loop/helper.h"
#include "executor/sandbox/internal.h"
#include "executor/sandbox/process_names.h"
#include "lib/units.h"

/* Longer than the proxy lets the last connections of a closed sandbox go on. */
#define IDLE_MS MINUTE_MS
/* Its user can stop it, and each message that waits may hold descriptors. */
#define MAX_BACKLOG 4096

extern const char proxy_image[], proxy_image_end[];

static void destroy(struct proxy_link *proxy)
{
    channel_close(&proxy->channel);
    if (proxy->pidfd >= 0)
        pidfd_send_signal(proxy->pidfd, SIGKILL, NULL, 0);
    fd_close(&proxy->pidfd);
    timer_stop(&proxy->idle_timer);
    LIST_REMOVE(proxy, link);
    free(proxy);
}

void proxy_link_send(struct proxy_link *proxy, const struct message *message)
{
    proxy->backlog = channel_is_behind(&proxy->channel) ? proxy->backlog + 1 : 0;
    if (proxy->backlog > MAX_BACKLOG || channel_send(&proxy->channel, message) < 0) {
        channel_finish(&proxy->channel);
        pidfd_send_signal(proxy->pidfd, SIGKILL, NULL, 0);
    }
}

static int open_or_empty(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    return fd >= 0 ? fd : open("/dev/null", O_RDONLY | O_CLOEXEC);
}

static void send_files(struct proxy_link *proxy)
{
    CLEANUP_CLOSE int resolv_conf = open_or_empty("/etc/resolv.conf");
    CLEANUP_CLOSE int hosts = open_or_empty("/etc/hosts");

    proxy_link_send(proxy, &(struct message){
                               .type = (int)PROXY_FILES,
                               .fds = {{resolv_conf, hosts}, resolv_conf < 0 || hosts < 0 ? 0 : 2},
                           });
}

static void on_message(struct channel *channel, struct message *message)
{
    struct proxy_link *proxy = CONTAINER_OF(channel, struct proxy_link, channel);

    if ((int)message->type == PROXY_FILES)
        send_files(proxy);
    else
        proxy->received(proxy, message);
}

static void on_closed(struct channel *channel)
{
    struct proxy_link *proxy = CONTAINER_OF(channel, struct proxy_link, channel);

    log_line("the proxy of uid %u has died, and its connections with it", proxy->uid);
    proxy->lost(proxy);
    destroy(proxy);
}

static void on_idle_timer(struct timer *timer)
{
    struct proxy_link *proxy = CONTAINER_OF(timer, struct proxy_link, idle_timer);

    if (LIST_EMPTY(&proxy->gateways))
        destroy(proxy);
}

void proxy_link_release(struct proxy_link *proxy)
{
    timer_set(&proxy->idle_timer, clock_now_ms() + IDLE_MS);
}

static void put_variable(struct buffer *out, const char *const *names)
{
    const char *value = "";

    for (; *names && !*value; names++)
        value = getenv(*names) ?: "";
    buffer_printf(out, "%s%c", value, '\0');
}

static void send_setup(struct proxy_link *proxy)
{
    CLEANUP_BUFFER struct buffer body = {0};

    put_variable(&body,
                 (const char *[]){"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", NULL});
    put_variable(&body,
                 (const char *[]){"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", NULL});
    put_variable(&body, (const char *[]){"no_proxy", "NO_PROXY", NULL});
    proxy_link_send(proxy, &(struct message){.type = (int)PROXY_SETUP,
                                             .value = (int)proxy->uid,
                                             .body = body.data,
                                             .length = body.length});
}

static struct proxy_link *start(struct sandboxes *sandboxes, uid_t uid, struct error *error)
{
    pid_t pid;
    CLEANUP_CLOSE int image = helper_open_image(PROXY_PROCESS, proxy_image, proxy_image_end, error);
    CLEANUP_CLOSE int channel = helper_start_image(PROXY_PROCESS, image, &pid, error);

    if (channel < 0)
        return NULL;
    /* Only the loop reaps, so the pid is still the child's. */
    int pidfd = pidfd_open(pid, 0);
    if (pidfd < 0) {
        error_system(error, errno, "cannot start the proxy");
        return NULL;
    }
    struct proxy_link *proxy = xcalloc(1, sizeof(*proxy));

    *proxy = (struct proxy_link){
        .uid = uid, .pidfd = pidfd, .channel = {.received = on_message, .closed = on_closed}};
    channel_open(&proxy->channel, sandboxes->loop, fd_take(&channel));
    timer_init(&proxy->idle_timer, sandboxes->loop, on_idle_timer);
    LIST_INSERT_HEAD(&sandboxes->proxies, proxy, link);
    send_setup(proxy);
    return proxy;
}

struct proxy_link *proxy_link_get(struct sandboxes *sandboxes, uid_t uid)
{
    struct proxy_link *proxy;
    struct error error;

    LIST_FOREACH (proxy, &sandboxes->proxies, link)
        if (proxy->uid == uid)
            return proxy;
    proxy = start(sandboxes, uid, &error);
    if (!proxy)
        log_line("%s", error.message);
    return proxy;
}

void proxy_links_free(struct sandboxes *sandboxes)
{
    for (struct proxy_link *proxy = LIST_FIRST(&sandboxes->proxies), *next; proxy; proxy = next) {
        next = LIST_NEXT(proxy, link);
        destroy(proxy);
    }
}
