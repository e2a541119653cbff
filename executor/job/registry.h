/*
 * Every job by id and by age. A finished one is shelved, and forgotten when it is too old or its
 * room is needed. That happens when the registry is next used, so an idle daemon needs no timer.
 */
#pragma once

#include "executor/job/job.h"

struct registry;

/* NULL if out of memory. */
struct registry *registry_new(struct host *host);
void registry_free(struct registry *registry);

/* Gives the job its id, and holds a reference to it. */
void registry_add(struct registry *registry, struct job *job);
void registry_shelve(struct registry *registry, struct job *job);
