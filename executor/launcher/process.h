/* What the launcher, an init and a stub all do as processes. */
#pragma once

#include <linux/sched.h>
#include <sys/resource.h>

#include "executor/sandbox/wire.h"

#ifdef __SANITIZE_ADDRESS__
#define LAST_DROPPED_FD STDOUT_FILENO /* stderr is the sanitizers' log */
#else
#define LAST_DROPPED_FD STDERR_FILENO
#endif

/* As fork(), but a failure is a negative errno. The child must leave with _exit(). */
pid_t process_clone(struct clone_args *arguments);

/* Closes every descriptor past stderr that is not listed. Negative entries are ignored. */
void process_keep_fds(const int *kept, size_t count);

int64_t process_cpu_ms(const struct rusage *usage);

/* Swaps the inherited session keyring for a new, empty one. */
int process_leave_keyring(struct error *error);

/* Sends the daemon a message whose body is the error's text. */
void process_report(int channel, enum message_type type, uint64_t stub, int value,
                    const struct error *error);
