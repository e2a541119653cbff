/* The methods that start jobs. */
#include "executor/bounds.h"
#include "executor/job/named.h"
#include "executor/rpc/answer.h"
#include "executor/rpc/encode.h"
#include "executor/rpc/follow.h"
#include "executor/rpc/params.h"

#define DEFAULT_ROWS 24
#define DEFAULT_COLS 80

static bool wants_pipe(const struct job_params *params, enum pipe_name pipe)
{
    return params->pipes >> pipe & 1;
}

static int check_delivery(const struct request *request, struct job_params *params,
                          struct error *error)
{
    params->pipes = MAX(params->pipes, 0);
    params->rows = params->rows == CALL_UNSET ? DEFAULT_ROWS : params->rows;
    params->cols = params->cols == CALL_UNSET ? DEFAULT_COLS : params->cols;
    if (params->pipes && !connection_passes_fds(request->tie.connection))
        return error_set(error, EINVAL, "pipes: needs a unix socket; use `stream` instead");
    if (params->pipes && params->call.detach)
        return error_set(error, EINVAL, "pipes: cannot go with `detach`");
    if (params->call.pty && (wants_pipe(params, PIPE_STDIN) || wants_pipe(params, PIPE_STDERR)))
        return error_set(error, EINVAL, "pipes: a job with a terminal has only stdout");
    if (params->input.data && wants_pipe(params, PIPE_STDIN))
        return error_set(error, EINVAL, "stdin: cannot go with a pipe for stdin");
    if (params->pipes && request->account->handovers >= MAX_UNSENT_HANDOVERS)
        return error_set(error, ENOBUFS,
                         "pipes: uid %u has not taken those of %d jobs, which is the limit; read "
                         "its connections",
                         request->account->uid, MAX_UNSENT_HANDOVERS);
    return terminal_size_check(params->rows, params->cols, error);
}

static int resolve(struct request *request, struct job_params *params, struct job_spec **spec,
                   struct error *error)
{
    struct identity user;
    struct call_context context = host_context(request->host, &request->caller->identity, &user);
    int result = job_params_complete(request, params, &user, error);
    struct call call = params->call;

    if (result < 0)
        return result;
    call.stdin_open |= params->input.data || wants_pipe(params, PIPE_STDIN);
    result = policy_resolve(request->host->policy, &context, &call, spec, error);
    if (result == 0 && params->named && (result = named_admit(params->named, *spec, error)) < 0)
        job_spec_free(*spec);
    return result;
}

static int make_refused(struct request *request, const struct job_params *params,
                        enum reason reason, struct job **job, struct error *error)
{
    *job = job_new_refused(request->host, request->caller, &params->call, reason, error->message);
    return *job ? 0 : error_system(error, ENOMEM, "cannot make the job");
}

/* A call that policy refuses makes a job too, so that it has a result and an audit line. */
static int make_job(struct request *request, struct job_params *params, int64_t max_output_bytes,
                    struct job **job, struct error *error)
{
    struct job_spec *spec = NULL;
    struct job_setup setup;
    uint64_t mark;
    int result = check_delivery(request, params, error);

    if (result == 0)
        result = resolve(request, params, &spec, error);
    if (result == -EACCES)
        return make_refused(request, params, REASON_DENIED, job, error);
    if (result < 0)
        return result;
    setup = (struct job_setup){
        .named = params->named,
        .detach = params->call.detach,
        .pipe_stdin = wants_pipe(params, PIPE_STDIN),
        .pipe_output = {wants_pipe(params, PIPE_STDOUT), wants_pipe(params, PIPE_STDERR)},
        .rows = (unsigned short)params->rows,
        .cols = (unsigned short)params->cols,
        .max_output_bytes = max_output_bytes,
    };
    result = job_new(request->host, request->caller, spec, &setup, job, error);
    if (result == 0 && params->input.data &&
        job_write(*job, params->input.data, params->input.length, !params->call.stdin_open, &mark,
                  error) < 0)
        job_abort(*job, error->message);
    return result;
}

/* Ties the job to its connection and sets it going. `to_answer` is as in follow_options. */
static int begin(struct request *request, const struct job_params *params, struct job *job,
                 struct request *to_answer, struct error *error)
{
    struct follow_options options = {
        .owns = true,
        .states = params->notify || params->stream,
        .output = params->stream,
        .pipes = MAX(params->pipes, 0),
        .to_answer = to_answer,
    };
    int result = follow_start(request->tie.connection, job, &options, error);

    if (result < 0)
        job_abort(job, error->message);
    job_begin(job);
    return result;
}

static void run(struct request *request, void *params)
{
    struct error error;
    struct job *job = NULL;
    int result = make_job(request, params, 0, &job, &error);

    if (result == 0)
        result = begin(request, params, job, request, &error);
    if (result < 0)
        request_fail_with(request, result, &error);
}

static void start(struct request *request, void *params)
{
    struct error error;
    struct job *job = NULL;
    int result = make_job(request, params, 0, &job, &error);

    if (result == 0)
        result = begin(request, params, job, NULL, &error);
    answer_status(request, job, result, &error);
}

struct batch {
    struct request *request;
    const struct job_params *params; /* the batch holds a reference to their `items` */
    size_t count, unfinished;
    struct batch_item {
        struct batch *batch;
        struct job_listener listener;
    } items[];
};

static void batch_release(struct request *request)
{
    struct batch *batch = request->state;

    for (size_t i = 0; i < batch->count; i++)
        job_unlisten(&batch->items[i].listener);
    json_decref(batch->params->items);
}

static void batch_write(struct tie *tie)
{
    struct request *request = CONTAINER_OF(tie, struct request, tie);
    struct batch *batch = request->state;
    struct buffer *out = request_begin(request);

    json_put_object(out, NULL);
    json_put_array(out, "results");
    for (size_t i = 0; i < batch->count; i++) {
        json_put_object(out, NULL);
        json_put_int(out, "paired_item", (int64_t)i);
        encode_result(out, batch->items[i].listener.job, 0);
        json_end_object(out);
    }
    json_end_array(out);
    json_end_object(out);
    batch_release(request);
    request_end(request);
}

static void batch_count_down(struct batch *batch)
{
    if (--batch->unfinished == 0)
        connection_queue_writer(&batch->request->tie);
}

static void item_event(struct job_listener *listener, enum job_event event)
{
    if (event == JOB_DONE)
        batch_count_down(CONTAINER_OF(listener, struct batch_item, listener)->batch);
}

/* Whatever is wrong with an item goes into that item's result. Fails only without memory. */
static int start_item(struct batch *batch, struct job_params params, json_t *overrides,
                      struct error *error)
{
    static const struct field *const tables[] = {confinement_fields, job_fields, NULL};
    int64_t share = MAX_BATCH_OUTPUT_BYTES / STREAM_COUNT / (int64_t)json_array_size(params.items);
    struct batch_item *item = &batch->items[batch->count];
    struct request *request = batch->request;
    struct job *job = NULL;
    int result = json_is_object(overrides)
                     ? fields_decode(tables, overrides, &params, &request->arena, error)
                     : error_set(error, EINVAL, "items: each must be an object of parameters");

    if (result == 0)
        result = make_job(request, &params, share, &job, error);
    if (result < 0)
        result = make_refused(request, &params, REASON_FAILED_TO_START, &job, error);
    if (result < 0)
        return result;
    item->batch = batch;
    batch->count++;
    batch->unfinished++;
    job_listen(job, &item->listener, item_event);
    return begin(request, &params, job, NULL, error);
}

/* An item a step, as a thousand that share a large request would hold the loop for seconds. */
static void batch_start_next(struct tie *tie)
{
    struct request *request = CONTAINER_OF(tie, struct request, tie);
    struct batch *batch = request->state;
    json_t *overrides = json_array_get(batch->params->items, batch->count);
    struct error error;
    int result = overrides ? start_item(batch, *batch->params, overrides, &error) : 0;

    account_charge(request->account, &request->charged_bytes, request->arena.bytes);
    if (result < 0) {
        batch_release(request);
        request_fail_with(request, result, &error);
    } else if (overrides) {
        connection_queue_writer(tie);
    } else {
        tie->write = batch_write;
        batch_count_down(batch);
    }
}

static void run_each(struct request *request, void *decoded)
{
    const struct job_params *params = decoded;
    size_t count = json_array_size(params->items);
    struct batch *batch;

    if (count > MAX_BATCH_ITEMS) {
        request_fail(request, RPC_LIMIT, "items: has %zu, and the limit is %d", count,
                     MAX_BATCH_ITEMS);
        return;
    }
    batch = arena_alloc(&request->arena, 1, sizeof(*batch) + count * sizeof(*batch->items));
    if (!batch) {
        request_fail(request, RPC_INTERNAL_ERROR, "out of memory");
        return;
    }
    batch->request = request;
    batch->params = params;
    batch->unfinished = 1;
    json_incref(params->items);
    request->state = batch;
    request->abandon = batch_release;
    request->tie.write = batch_start_next;
    batch_start_next(&request->tie);
}

static const struct field batch_fields[] = {
    FIELD("items", FIELD_ITEMS, struct job_params, items,
          "An object for each job, whose members override the other parameters.", .required = true),
    {0},
};

const struct method run_methods[] = {
    {"job.run", "Runs a job, and answers with its result.", run, "Result",
     .fields = {job_fields, confinement_fields, delivery_fields}, sizeof(struct job_params),
     .prepare = job_params_prepare},
    {"job.start", "Starts a job, and answers at once.", start, "Status",
     .fields = {job_fields, confinement_fields, delivery_fields}, sizeof(struct job_params),
     .prepare = job_params_prepare},
    {"job.run_each", "Runs a job for each item, and answers with every result.", run_each,
     "Results", .fields = {batch_fields, job_fields, confinement_fields}, sizeof(struct job_params),
     .prepare = job_params_prepare},
    {0},
};
