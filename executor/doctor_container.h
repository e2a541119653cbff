/* The doctor's checks for what a container's runtime takes away. */
#pragma once

#include "lib/checkup.h"
#include "lib/error.h"

/* Names each system call that we need and that a seccomp filter above us refuses. */
enum finding doctor_check_filter(struct error *detail);
/* Adds to the account of a failed trial job whatever confines us and may be the cause. */
void doctor_add_suspects(struct error *detail);
