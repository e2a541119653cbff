/*
 * libsandglass: a client for sandglassd, which runs tools in sandboxes and ends them if they hang.
 *
 * Methods, parameters and results are those of the daemon's JSON-RPC interface, as JSON text.
 * Functions that can fail return a negative errno, and sandglass_error() then says why. None raises
 * SIGPIPE, installs a signal handler or starts a thread. Use a client from one thread at a time.
 */
#ifndef SANDGLASS_H
#define SANDGLASS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SANDGLASS_API __attribute__((visibility("default")))

#define SANDGLASS_DEFAULT_SOCKET "/run/sandglass/sandglass.sock"

struct sandglass;         /* one connection to a daemon */
struct sandglass_message; /* one answer or notification; it may outlive its client */

SANDGLASS_API const char *sandglass_version(void);

/* A client that is not connected yet, or NULL if memory ran out. */
SANDGLASS_API struct sandglass *sandglass_new(void);

/*
 * Closes the connection, which cancels its jobs unless they are detached. If the client started a
 * process, waits for it to exit; a command gets SIGTERM after a second. NULL is allowed.
 */
SANDGLASS_API void sandglass_free(struct sandglass *client);

/* One line about the last failure. Never NULL; for a NULL client it says that memory ran out. */
SANDGLASS_API const char *sandglass_error(const struct sandglass *client);

/* Connecting. A client connects once, by one of these. */

/* If no socket was named and no daemon is found: start a private one. */
#define SANDGLASS_ALLOW_PRIVATE 1U
/* Or start a lasting one for this user, which exits once it has been idle for an hour. */
#define SANDGLASS_ALLOW_LASTING 2U

/*
 * Connects to the socket at `path`; if that is NULL, to $SANDGLASS_SOCKET or the default one; if
 * that does not exist, to this user's own lasting daemon.
 */
SANDGLASS_API int sandglass_connect(struct sandglass *client, const char *path, unsigned flags);

/*
 * Starts a daemon that serves this client alone and ends with it. `policy` is as for
 * its --policy, or NULL. sandglassd is sought beside the running program, then in ../sbin, then on
 * PATH. It shares stderr. If it cannot start it says why there, and the first call gives
 * -ECONNREFUSED.
 */
SANDGLASS_API int sandglass_connect_private(struct sandglass *client, const char *policy);

/*
 * Speaks over the stdin and stdout of a command, such as {"ssh", "host", "sudo", "sandglassd",
 * "--stdio", NULL}. Pipes do not pass through ssh: ask for `stream` instead.
 */
SANDGLASS_API int sandglass_connect_command(struct sandglass *client, const char *const argv[]);

/* Takes over a connected stream socket. On failure the caller keeps it. */
SANDGLASS_API int sandglass_connect_fd(struct sandglass *client, int fd);

/* Blocking calls. Other messages that arrive meanwhile are kept for sandglass_receive(). */

/*
 * Calls `method` with `params`, a JSON object or NULL, and waits. Returns 0 and the answer, which
 * the caller frees; `answer` may be NULL to drop it. On failure *answer is NULL. -EREMOTE means
 * that the daemon answered with an error, and -ECONNRESET that it is gone.
 */
SANDGLASS_API int sandglass_call(struct sandglass *client, const char *method, const char *params,
                                 struct sandglass_message **answer);

/* The JSON-RPC error code if the last failure was -EREMOTE, else 0. */
SANDGLASS_API int sandglass_error_code(const struct sandglass *client);

/*
 * Calls job.run for a program and its arguments, which end with NULL and need no quoting. `params`
 * is a JSON object of further parameters, or NULL. Returns 0 however the job ended: read "reason",
 * "text" and "error.message" with sandglass_get_string(), and see sandglass_exit_status().
 */
SANDGLASS_API int sandglass_run(struct sandglass *client, const char *const argv[],
                                const char *params, struct sandglass_message **result);

/* The same for a shell line. */
SANDGLASS_API int sandglass_run_shell(struct sandglass *client, const char *line,
                                      const char *params, struct sandglass_message **result);

/* Calls from a host's own event loop. */

/* Queues a request and never blocks. Returns its id, which is above 0. */
SANDGLASS_API int64_t sandglass_send(struct sandglass *client, const char *method,
                                     const char *params);

/*
 * Writes what is queued and takes the next message, waiting up to `timeout_ms`: 0 for not at all,
 * -1 for ever. Returns 1 and a message that the caller frees, 0 if none came, -EINTR if a signal
 * ended the wait, or -ECONNRESET once the daemon is gone and all its messages have been taken.
 */
SANDGLASS_API int sandglass_receive(struct sandglass *client, int timeout_ms,
                                    struct sandglass_message **message);

/*
 * The descriptor to watch, and the poll() events to watch it for. Before each wait, call
 * sandglass_receive() with no timeout until it returns 0, and only then ask for the events.
 */
SANDGLASS_API int sandglass_fd(const struct sandglass *client);
SANDGLASS_API short sandglass_events(const struct sandglass *client);

/* Messages. What these return lasts as long as the message. */

/* Also closes the pipes that were not taken. NULL is allowed. */
SANDGLASS_API void sandglass_message_free(struct sandglass_message *message);

/* The id of the request that this answers; 0 for a notification or an unreadable request. */
SANDGLASS_API int64_t sandglass_message_id(const struct sandglass_message *message);

/* The name of a notification, such as "job.state"; NULL for an answer. */
SANDGLASS_API const char *sandglass_message_method(const struct sandglass_message *message);

/* The JSON-RPC error code if the answer is an error, else 0. Its text is at "message". */
SANDGLASS_API int sandglass_message_error(const struct sandglass_message *message);

/*
 * Values in a message's body: the result, the error, or a notification's parameters. `path` names
 * nested members, as in "usage.wall_ms", and "" is the body itself.
 */

/* The JSON text exactly as sent, with no NUL after it; NULL if there is no such member. */
SANDGLASS_API const char *sandglass_get_json(const struct sandglass_message *message,
                                             const char *path, size_t *length);

/* A string, decoded; NULL if the value is missing or no string, or if memory ran out. */
SANDGLASS_API const char *sandglass_get_string(struct sandglass_message *message, const char *path);

/* An integer, or 1 or 0 for true or false; `fallback` for anything else. */
SANDGLASS_API int64_t sandglass_get_int(const struct sandglass_message *message, const char *path,
                                        int64_t fallback);

/* The bytes in an object with "data" and "encoding", such as "raw.stdout" or a chunk; or NULL. */
SANDGLASS_API const void *sandglass_get_bytes(struct sandglass_message *message, const char *path,
                                              size_t *length);

/* The exit status of `sandglass run` for a result or a finished job's status; else -EINVAL. */
SANDGLASS_API int sandglass_exit_status(struct sandglass_message *message);

/*
 * Takes the descriptor for "stdin", "stdout" or "stderr" out of a job.pipes notification. It is
 * close-on-exec, and the caller closes it. -ENOENT if the message holds no such pipe.
 */
SANDGLASS_API int sandglass_take_pipe(struct sandglass_message *message, const char *name);

#ifdef __cplusplus
}
#endif

#endif
