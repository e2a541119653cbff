/* A job's first process: confines itself, waits for a command, and becomes it. */
#pragma once

#include "executor/sandbox/launcher/init.h"

_Noreturn void seat_main(struct init *init, uint64_t seat, int socket, uint64_t cgroup_id);
