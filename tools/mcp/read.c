#include "tools/mcp/read.h"

#include <inttypes.h>
#include <string.h>

/* Beyond any output, and exact as a double. */
#define MAX_BYTES 1e15

static int64_t number(const struct mcp_read *read, const char *name, int64_t fallback)
{
    const json_t *value = json_object_get(read->arguments, name);

    return value ? (int64_t)MAX(MIN(json_number_value(value), MAX_BYTES), -MAX_BYTES) : fallback;
}

/* Writes the stream's heading, and starts to search it or appends its range. */
static int stream_begin(struct mcp_read *read, struct error *error)
{
    const int64_t *written = read->job->written;
    int64_t size = written[read->stream], offset = number(read, "offset", 0);
    int64_t from = offset < 0 ? MAX(size + offset, 0) : MIN(offset, size);
    int64_t budget = read->jobs->session->max_result_chars;
    /* A flood on stdout must not crowd out stderr. */
    int64_t taken = read->stream < read->last_stream ? written[1] : (int64_t)read->output.length;
    struct mcp_query *query = &read->search.query;

    *query = (struct mcp_query){
        .pattern = json_string_value(json_object_get(read->arguments, "pattern")),
        .ignore_case = json_is_true(json_object_get(read->arguments, "ignore_case")),
        .context = (size_t)number(read, "context", 0),
        .stream = read->stream,
        .from = from,
        .to = MIN(from + (number(read, "length", 0) ?: size), size),
        .room = budget - MIN(taken, budget / 2),
    };
    buffer_printf(&read->output, "[%s from offset %" PRId64 " of %" PRId64 " bytes]\n",
                  mcp_streams[read->stream], from, size);
    read->heading_end = read->output.length;
    if (query->pattern)
        return mcp_search_start(&read->search, error);
    from = mcp_job_character_start(read->jobs, read->job, read->stream, from);
    query->from = mcp_job_append_range(read->jobs, read->job, read->stream, from,
                                       MIN(query->to, from + query->room), &read->output, error);
    return (int)MIN(query->from, 0);
}

static void stream_end(struct mcp_read *read, bool out_of_time)
{
    const struct mcp_query *query = &read->search.query;

    mcp_search_stop(&read->search);
    mcp_end_line(&read->output);
    if (out_of_time)
        buffer_append_string(&read->output, "[time ran out; a simpler pattern is faster]\n");
    if (query->from < query->to)
        mcp_mark_omitted(&read->output, read->job, read->stream, query->from, query->to);
    else if (query->pattern && read->output.length == read->heading_end)
        buffer_append_string(&read->output, "[no match]\n");
}

int mcp_read_begin(struct mcp_read *read, struct mcp_jobs *jobs, const struct mcp_job *job,
                   const json_t *arguments, struct error *error)
{
    const char *stream = member_string(arguments, "stream");

    *read = (struct mcp_read){.jobs = jobs,
                              .job = job,
                              .arguments = arguments,
                              .stream = strcmp(stream, mcp_streams[1]) == 0,
                              .last_stream = strcmp(stream, mcp_streams[0]) != 0};
    if (*stream && read->stream != read->last_stream)
        return error_set(error, EINVAL, "stream must be \"stdout\" or \"stderr\"");
    if (strlen(member_string(arguments, "pattern")) !=
        json_string_length(json_object_get(arguments, "pattern")))
        return error_set(error, EINVAL, "bad pattern: it holds a NUL");
    return stream_begin(read, error);
}

int mcp_read_advance(struct mcp_read *read, bool out_of_time, struct error *error)
{
    for (;;) {
        int result = read->search.child ? mcp_search_step(&read->search, read->jobs, read->job,
                                                          &read->output, error)
                                        : 0;

        if (result < 0 || (result > 0 && !out_of_time))
            return result;
        stream_end(read, result > 0 && read->search.query.from < read->search.query.to);
        if (read->stream++ == read->last_stream)
            return 0;
        result = stream_begin(read, error);
        if (result < 0)
            return result;
    }
}

void mcp_read_free(struct mcp_read *read)
{
    mcp_search_stop(&read->search);
    buffer_free(&read->output);
}
