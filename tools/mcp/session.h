/*
 * The server's connection to the daemon, and the named sandbox that ends with it. Every
 * job goes through here, and so gets the profile and workspace of the command line.
 */
#pragma once

#include "lib/buffer.h"
#include "lib/client/answer.h"
#include "lib/error.h"

struct mcp_options {
    const char *socket, *policy;
    json_t *sandbox_pins, *job_pins; /* parameters of sandbox.open and of every job.start */
    int64_t wait_ms;
    bool lasting;           /* a daemon that is started is one that the user can reach too */
    bool publishes_servers; /* the model may have any port of its own published */
};

struct mcp_session {
    const struct mcp_options *options;
    struct sandglass *client; /* NULL while there is no connection */
    struct buffer setting;    /* a few sentences on the sandbox, for the model */
    int64_t max_result_chars;
    json_t *job;     /* a job as policy.explain gives it now, with all grants */
    json_t *tools;   /* the policy's, whose programs were there when the sandbox was opened */
    json_t *granted; /* parameters of every job: what the person has agreed to for this session */
    json_t *ports;   /* its keys are what the sandbox is to publish; see publish.h */
    bool setting_changed; /* whoever describes the tools clears this */
    json_t *profile;  /* a job as policy.explain gave it when the sandbox was opened, with no saved
                         grant */
    char sandbox[32]; /* empty if the profile cannot have one */
    json_t *retired;  /* the names of earlier sandboxes, in which jobs may still run */
    enum {
        RENEWAL_NONE,
        RENEWAL_GRANTS, /* it is the same, but allows more or less */
        RENEWAL_CLOSED,
        RENEWAL_POLICY,
    } renewal; /* why the sandbox is a new one; whoever tells the model clears this */
};

/* Connects and checks the options against the policy. Close the session even if this fails. */
int mcp_session_open(struct mcp_session *session, const struct mcp_options *options,
                     struct error *error);
/* Returns once the sandbox and its jobs are gone. */
void mcp_session_close(struct mcp_session *session);
/* Drops a broken connection. The next call makes a new one. */
void mcp_session_disconnect(struct mcp_session *session);

/*
 * Adds the pins to `params` and calls job.start. First it opens a new sandbox if the last one has
 * closed, or no longer fits the policy. Then the last one is retired, and its jobs run on.
 */
int mcp_session_start(struct mcp_session *session, json_t *params,
                      struct sandglass_message **status, struct error *error);

/* Likewise for job.start_undo, whose job has a sandbox of its own. */
int mcp_session_start_undo(struct mcp_session *session, json_t *params,
                           struct sandglass_message **status, struct error *error);

/* Sends the first file.read, as mcp_session_send() does. `reopens` if the sandbox has closed. */
int64_t mcp_session_read_file(struct mcp_session *session, json_t *path, bool reopens,
                              struct error *error);

/* Appends each list of grants in `more` to that of `params`, which may share it with another. */
void mcp_grants_merge(json_t *params, json_t *more);
/* 1 if a job could have these grants too, and 0 if it has all that they give. */
int mcp_session_check_grants(struct mcp_session *session, json_t *grants, struct error *error);
/* Later jobs have them, even if they are to be saved and cannot be. */
int mcp_session_grant(struct mcp_session *session, json_t *grants, bool save, struct error *error);

/* Starts to close the sandbox at that index of `retired`, and forgets it. */
void mcp_session_close_retired(struct mcp_session *session, size_t index);

/* Both take over `params`. A blocking call is only for methods that the daemon answers at once. */
int mcp_session_call(struct mcp_session *session, const char *method, json_t *params,
                     struct sandglass_message **answer, struct error *error);
int64_t mcp_session_send(struct mcp_session *session, const char *method, json_t *params,
                         struct error *error);
