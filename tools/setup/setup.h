/*
 * Sets up one host for the effective user, takes that back, or checks it.
 *
 * The record, RECORD_NAME in the host's folder, is JSON: `version`; the `program` and its
 * `options`; the `changes` that were made, as in patch.h; and the `folders` that were made.
 */
#pragma once

#include "tools/setup/hosts.h"

#define RECORD_NAME "sandglass-setup.json"

struct setup {
    const struct agent_host *host;
    const char *folder;
    const char *program;
    json_t *options; /* if there are none, those of the record stay */
    bool remove, force, dry_run;
};

/* The host's folder, by its variable or else under `home`; NULL if neither is set. */
const char *setup_folder(struct arena *arena, const struct agent_host *host, const char *home);

/*
 * Appends what it changed to `report`, which is safe to show, and replaces setup->options by those
 * in force. If it fails, no file has changed.
 */
int setup_run(struct setup *setup, struct buffer *report, struct error *error);

/* 1 if the host is set up, 0 if it has no record, or a negative errno if something is amiss. */
int setup_check(const struct agent_host *host, const char *folder, struct error *error);
/* Each after a space, and safe to show. */
void setup_append_options(struct buffer *out, const json_t *options);
