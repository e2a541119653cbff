/* What Sandglass has to say about a job, on stderr. */
#pragma once

#include "include/sandglass.h"

/* Each setting that was changed to fit the operator's bounds, from a status or a result. */
void news_tell_clamps(const struct sandglass_message *message);

/* The URL of each port that a status or a sandbox has as published. */
void news_tell_published(const struct sandglass_message *message);

/* How to approve the job, if its status says that it waits for that. */
void news_tell_approval(struct sandglass_message *status);

/* Why a job ended, unless it simply exited, and what was killed with it. From either form. */
void news_tell_ending(struct sandglass_message *message);

/* What the sandbox refused. news_tell_ending() includes this after a failure. */
void news_tell_blocked(struct sandglass_message *message);

/* The workspace of a status or result, unless that is the current folder. */
const char *news_workspace_elsewhere(struct sandglass_message *message);
