/* What the files of libsandglass share. Nothing here is exported. */
#pragma once

#include <sys/queue.h>

#include "include/sandglass.h"
#include "lib/arena.h"
#include "lib/codes.h"
#include "lib/error.h"
#include "lib/io.h"
#include "lib/jsonscan.h"

enum job_pipe {
    PIPE_STDIN,
    PIPE_STDOUT,
    PIPE_STDERR,
    PIPE_COUNT
};

struct sandglass_message {
    STAILQ_ENTRY(sandglass_message) link;
    struct buffer line;
    struct arena decoded; /* strings and bytes that were handed to the caller */
    struct json_span body;
    const char *method;
    int64_t id;
    int error_code;
    int pipes[PIPE_COUNT];
};

struct sandglass {
    int socket;
    pid_t child; /* the private daemon or command that is still to be reaped, or 0 */
    bool child_is_daemon;
    int64_t last_id;

    struct buffer output;
    size_t output_sent;

    struct buffer input;
    size_t input_taken;    /* bytes that have become messages */
    size_t input_searched; /* bytes known to hold no further newline */
    struct passed_fds fds; /* received, and waiting for the rest of their line */
    STAILQ_HEAD(, sandglass_message) kept;

    int broken; /* why nothing more can be read, as a negative errno */
    struct error breakage;
    int error_code;
    struct error error;
};

/*
 * Makes a message of `line`, which it takes over whatever happens. A job.pipes notification takes
 * its descriptors from the front of `fds`. Returns 0, -EPROTO or -ENOMEM.
 */
int message_parse(struct buffer *line, struct passed_fds *fds, struct sandglass_message **message);

/* Closes the connection to the client's child and returns its wait status, or -1 if unknown. */
int client_reap(struct sandglass *client);

/* Appends `params` on one line, or {} for NULL. -EINVAL if it is not a JSON object. */
int client_append_params(struct sandglass *client, struct buffer *out, const char *params);

/* Starts a public call: forgets the last RPC error, and fails if there is no connection. */
int client_begin(struct sandglass *client);
