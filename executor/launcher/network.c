#include "executor/launcher/network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#include "executor/launcher/proc.h"
#include "executor/launcher/redirect.h"
#include "executor/launcher/sight.h"
#include "executor/sandbox/proxy_wire.h"
#include "lib/path.h"

#define RESOLV_CONF "/etc/resolv.conf"
/* For the lookups that arrive while the proxy starts. */
#define STUB_BUFFER_BYTES (1024 * 1024)

int network_make(struct error *error)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};

    if (unshare(CLONE_NEWNET) < 0)
        return error_system(error, errno, "cannot make namespaces (see `sandglass doctor`)");
    CLEANUP_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request) < 0)
        return error_system(error, errno, "cannot bring loopback up (CAP_NET_ADMIN needed)");
    /* Nobody else is on this network. */
    int result = proc_set("sys/net/ipv4/ip_unprivileged_port_start", "0");
    return result < 0 ? proc_explain(-result, "open the sandbox's low ports", error) : 0;
}

static int turn_on(int fd, int level, int option)
{
    return setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

static int open_stub(void)
{
    CLEANUP_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const struct sockaddr_in address = {AF_INET, htons(STUB_PORT), {inet_addr(STUB_ADDRESS)}, {0}};

    /* SO_REUSEADDR lets a job's own name server take the port over. */
    if (fd < 0 || turn_on(fd, SOL_SOCKET, SO_REUSEADDR) < 0 ||
        bind(fd, &address, sizeof(address)) < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){STUB_BUFFER_BYTES}, sizeof(int));
    return fd_take(&fd);
}

static int open_listener(const char *text)
{
    static const struct linger resets = {.l_onoff = 1};
    struct in6_addr ip;
    union socket_address address;

    address_parse(text, &ip);
    socklen_t length = address_to_socket(&ip, LISTENER_PORT, &address);
    CLEANUP_CLOSE int fd =
        socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0 || turn_on(fd, SOL_IP, IP_TRANSPARENT) < 0 || bind(fd, &address.any, length) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return -errno;
    /* Connections inherit it: if the proxy dies while it dials, that is no empty answer. */
    if (setsockopt(fd, SOL_SOCKET, SO_LINGER, &resets, sizeof(resets)) < 0)
        return -errno;
    return fd_take(&fd);
}

/* IPv6 may be missing from the kernel, or be turned off for each new interface. */
static bool has_ipv6(void)
{
    char off[4];

    return io_read_small(AT_FDCWD, "/proc/sys/net/ipv6/conf/lo/disable_ipv6", off, sizeof(off)) >
               0 &&
           off[0] == '0';
}

/* -EADDRINUSE means that the daemon holds it already. */
static int enclose(struct message *message, enum gateway_socket kind, int fd, struct error *error)
{
    if (fd < 0)
        return fd == -EADDRINUSE ? 0
                                 : error_system(error, -fd, "cannot open the sandbox's gateway");
    message->value |= 1 << kind;
    message->fds.fds[message->fds.count++] = fd;
    return 0;
}

static int open_listeners(const struct confinement *confinement, bool needed,
                          struct message *message, struct error *error)
{
    int v4 = open_listener(LISTENER_V4);
    bool replaces = v4 == -EADDRINUSE;

    if (!needed && !replaces) {
        fd_close(&v4);
        return 0;
    }
    bool ipv6 = has_ipv6();
    int result = enclose(message, GATEWAY_LISTENER_V4, v4, error);

    if (result == 0 && ipv6)
        result = enclose(message, GATEWAY_LISTENER_V6, open_listener(LISTENER_V6), error);
    return result < 0 ? result : redirect_set_up(confinement, ipv6, replaces, error);
}

bool network_is_redirected(const struct confinement *confinement)
{
    return confinement->network == NETWORK_ALLOWLIST || confinement->host_ports.count > 0;
}

int network_open_gateway(const struct plan *plan, bool replaces, int channel, struct error *error)
{
    const struct confinement *confinement = &plan->confinement;
    bool needs_listeners = network_is_redirected(confinement);
    struct message message = {.type = MESSAGE_GATEWAY};

    int result = enclose(&message, GATEWAY_STUB, replaces ? -EADDRINUSE : open_stub(), error);
    if (result == 0 && (needs_listeners || replaces))
        result = open_listeners(confinement, needs_listeners, &message, error);
    if (result == 0 && plan->use == SANDBOX_SHARED && !replaces)
        result =
            enclose(&message, GATEWAY_OWNERS,
                    checked(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)), error);
    if (result == 0 && (result = wire_send(channel, &message, 0)) < 0)
        error_system(error, -result, "cannot hand on the sandbox's gateway");
    io_close_fds(&message.fds);
    return result;
}

int network_describe_use(struct buffer *text)
{
    static const char *const tables[] = {"dev", "snmp", "snmp6", "ip6_flowlabel"};
    CLEANUP_CLOSE int net = checked(open("/proc/self/net", O_PATH | O_CLOEXEC));
    char sockets[32];

    ssize_t result = net < 0 ? net : io_read_small(net, "sockstat", sockets, sizeof(sockets));
    if (result < 0)
        return (int)result;
    /* The later lines have figures of the whole machine. */
    buffer_append(text, sockets, strcspn(sockets, "\n"));
    for (size_t i = 0; i < ARRAY_LENGTH(tables); i++)
        if ((result = io_read_file(net, tables[i], MIB, text)) < 0 && result != -ENOENT)
            return (int)result;
    return 0;
}

/* With no `search` line, the C library would search the domain of the host's name. */
static const char *resolv_conf_text(void)
{
    struct utsname system;

    return uname(&system) == 0 && strchr(system.nodename, '.') ? "nameserver " STUB_ADDRESS
                                                                 "\nsearch .\n"
                                                               : "nameserver " STUB_ADDRESS "\n";
}

void network_survey(struct layout *layout)
{
    struct place file, folder;

    if (layout->plan->confinement.network == NETWORK_HOST ||
        host_resolve(layout->host, RESOLV_CONF, &file) < 0 || !S_ISREG(file.status.st_mode))
        return;
    if (sight_shown(layout, file.path)) {
        layout_add(layout, ENTRY_REPLACED, file.path)->text = resolv_conf_text();
        return;
    }
    /* Often a link into /run, where the host replaces the file at each change of network. */
    if (host_resolve(layout->host, path_parent(layout->arena, file.path), &folder) == 0)
        host_allow_any_file(layout->host, &folder, path_name(file.path));
    layout_add_way(layout, &file);
    layout_add(layout, ENTRY_FILE, file.path)->text = resolv_conf_text();
}

const char *network_hosts_file(struct layout *layout, const char *text)
{
    CLEANUP_BUFFER struct buffer kept = {0};
    bool changed = false;

    if (layout->plan->confinement.network != NETWORK_ALLOWLIST)
        return text;
    for (const char *line = text, *end; *line; line = end + (*end == '\n')) {
        const char *first = line + strspn(line, " \t\r");

        end = strchrnul(line, '\n');
        if (first == end || *first == '#' || strncmp(first, "127.", 4) == 0 ||
            strncmp(first, "ff0", 3) == 0 || strncmp(first, "fe00:", 5) == 0 ||
            (strncmp(first, "::1", 3) == 0 && strchr(" \t", first[3])))
            buffer_printf(&kept, "%.*s\n", (int)(end - line), line);
        else
            changed = true;
    }
    return changed ? arena_string(layout->arena, buffer_string(&kept)) : text;
}

void network_make_sockets(int *maker)
{
    static const int families[] = {AF_INET, AF_INET6};
    struct passed_fds made = {0};
    char byte;

    if (recv(*maker, &byte, 1, MSG_DONTWAIT) != 1) {
        fd_close(maker);
        return;
    }
    while (made.count < ARRAY_LENGTH(families) &&
           (made.fds[made.count] =
                socket(families[made.count], SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) >= 0)
        made.count++;
    if (io_send(*maker, &byte, 1, &made, MSG_DONTWAIT) < 0)
        fd_close(maker);
    io_close_fds(&made);
}
