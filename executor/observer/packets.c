#include "executor/observer/packets.h"

#include <string.h>

#include "executor/observer/diagnosis/procfs.h"

#define NET_TABLE_BYTES (16 * KIB)

/* These tables have a line of names, and under it a line of values. */
static int64_t table_value(const char *table, const char *row, const char *column)
{
    const char *name = strstr(table, row);
    const char *value = name ? strstr(name + 1, row) : NULL;
    const char *wanted = name ? strstr(name, column) : NULL;

    if (!value || !wanted || wanted > value)
        return 0;
    while (value && (name = strchr(name + 1, ' ')) && name <= wanted)
        value = strchr(value + 1, ' ');
    return value ? strtoll(value, NULL, 10) : 0;
}

int64_t packets_in_private_network(pid_t pid)
{
    char ours[64], theirs[64], table[NET_TABLE_BYTES];

    if (proc_link(pid, "ns/net", theirs, sizeof theirs) < 0 ||
        proc_link(getpid(), "ns/net", ours, sizeof ours) < 0 || strcmp(ours, theirs) == 0)
        return -1;
    proc_read(pid, table, sizeof table, "net/netstat");
    int64_t packets = table_value(table, "TcpExt:", " TCPOrigDataSent ");

    proc_read(pid, table, sizeof table, "net/snmp");
    packets += table_value(table, "\nUdp:", " InDatagrams ");
    proc_read(pid, table, sizeof table, "net/snmp6");
    int64_t over_ipv6 = io_keyed_number(table, "Udp6InDatagrams");

    return packets + MAX(over_ipv6, 0);
}
