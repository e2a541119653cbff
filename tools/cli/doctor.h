/* The doctor's trial of a daemon, which `setup` also makes. */
#pragma once

#include "include/sandglass.h"
#include "lib/checkup.h"
#include "lib/error.h"

/* Runs a job that can change nothing, and says how it went in `detail`. `profile` may be NULL. */
enum finding doctor_try_job(struct sandglass *client, const char *profile, struct error *detail);
