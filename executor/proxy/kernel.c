#include "executor/proxy/kernel.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <string.h>

#include "lib/util.h"

union packet {
    struct nlmsghdr header;
    char bytes[4 * KIB];
};

/* Returns the family's own header, of `length` bytes, which is all zeros. */
static void *begin(union packet *packet, uint16_t type, size_t length)
{
    memset(packet->bytes, 0, NLMSG_SPACE(length));
    packet->header.nlmsg_len = (uint32_t)NLMSG_SPACE(length);
    packet->header.nlmsg_type = type;
    packet->header.nlmsg_flags = NLM_F_REQUEST;
    return NLMSG_DATA(&packet->header);
}

static void put_attribute(union packet *packet, uint16_t type, const void *data, size_t length)
{
    struct rtattr *attribute = (struct rtattr *)(packet->bytes + packet->header.nlmsg_len);

    *attribute = (struct rtattr){(uint16_t)RTA_LENGTH(length), type};
    memcpy(RTA_DATA(attribute), data, length);
    packet->header.nlmsg_len += (uint32_t)RTA_SPACE(length);
}

/* Replaces the request with its answer, which the kernel writes inside send(). */
static bool exchange(int fd, union packet *packet)
{
    static uint32_t last_number;
    struct nlmsghdr *header = &packet->header;
    ssize_t got;

    header->nlmsg_seq = ++last_number;
    if (send(fd, header, header->nlmsg_len, 0) < 0)
        return false;
    do
        got = recv(fd, packet->bytes, sizeof(packet->bytes), MSG_DONTWAIT);
    while (got > 0 && header->nlmsg_seq != last_number);
    return got > 0 && NLMSG_OK(header, (size_t)got);
}

static void put_end(const union socket_address *end, uint32_t address[4], uint16_t *port)
{
    if (end->any.sa_family == AF_INET)
        address[0] = end->v4.sin_addr.s_addr;
    else
        memcpy(address, &end->v6.sin6_addr, sizeof(end->v6.sin6_addr));
    *port = end->any.sa_family == AF_INET ? end->v4.sin_port : end->v6.sin6_port;
}

static uint64_t find_cgroup(const union packet *answer)
{
    const size_t start = NLMSG_SPACE(sizeof(struct inet_diag_msg));
    ssize_t left = (ssize_t)answer->header.nlmsg_len - (ssize_t)start;
    uint64_t id = 0;

    for (const struct rtattr *attribute = (const struct rtattr *)(answer->bytes + start);
         RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left))
        if (attribute->rta_type == INET_DIAG_CGROUP_ID && RTA_PAYLOAD(attribute) == sizeof(id))
            memcpy(&id, RTA_DATA(attribute), sizeof(id));
    return id;
}

uint64_t kernel_socket_owner(int diag, int protocol, const union socket_address *client,
                             const union socket_address *server)
{
    union packet packet;
    struct inet_diag_req_v2 *request = begin(&packet, SOCK_DIAG_BY_FAMILY, sizeof(*request));
    struct inet_diag_sockid *id = &request->id;

    request->sdiag_family = (uint8_t)client->any.sa_family;
    request->sdiag_protocol = (uint8_t)protocol;
    id->idiag_cookie[0] = id->idiag_cookie[1] = INET_DIAG_NOCOOKIE;
    /* For TCP the source is the socket's own end. For UDP it is that of a packet to the socket. */
    put_end(protocol == IPPROTO_TCP ? client : server, id->idiag_src, &id->idiag_sport);
    put_end(protocol == IPPROTO_TCP ? server : client, id->idiag_dst, &id->idiag_dport);
    if (diag < 0 || !exchange(diag, &packet) || packet.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return 0;
    return find_cgroup(&packet);
}

bool kernel_is_own_address(int route, const struct in6_addr *address)
{
    union packet packet;
    struct rtmsg *message = begin(&packet, RTM_GETROUTE, sizeof(*message));
    struct in_addr v4 = address_to_v4(address);

    message->rtm_family = address_is_v4(address) ? AF_INET : AF_INET6;
    if (address_is_v4(address))
        put_attribute(&packet, RTA_DST, &v4, sizeof(v4));
    else
        put_attribute(&packet, RTA_DST, address, sizeof(*address));
    if (!exchange(route, &packet))
        return true;
    /* An error says that there is no route, which the attempt to connect will report. */
    return packet.header.nlmsg_type == RTM_NEWROUTE && message->rtm_type != RTN_UNICAST;
}
