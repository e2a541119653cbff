/* Network traffic as /proc shows it, for a host that refuses eBPF. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Data segments and datagrams in the process's network namespace; -1 if that is the host's. */
int64_t packets_in_private_network(pid_t pid);
