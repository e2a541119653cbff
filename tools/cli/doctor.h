/* The doctor's trial of a daemon, which `setup` also makes. */
#pragma once

#include <jansson.h>

#include "include/sandglass.h"
#include "lib/checkup.h"
#include "lib/error.h"

/* Runs a job that can change nothing, and says how it went in `detail`. `options` may be NULL. */
enum finding doctor_try_job(struct sandglass *client, json_t *options, struct error *detail);
