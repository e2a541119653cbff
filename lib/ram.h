/* How much memory this process and its children may have. */
#pragma once

#include <stdint.h>

/* The machine's RAM, or the lowest memory.max at or above our cgroup, as in a container. */
int64_t ram_bytes(void);
