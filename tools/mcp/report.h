/*
 * What a model is told. Hosts show it either the text or the structured result, so each says
 * everything: the output, the job's state, what to do next, and what happened to other jobs.
 */
#pragma once

#include "tools/mcp/jobs.h"

/* Each appends the text, and returns the structured result. */
json_t *mcp_report_job(struct mcp_jobs *jobs, struct mcp_job *job, const char *output,
                       struct buffer *text);
json_t *mcp_report_list(struct mcp_jobs *jobs, struct buffer *text);

/* The job's state in one line, such as "exited with code 0 after 12 ms". */
void mcp_report_state(const struct mcp_job *job, struct buffer *text);
