#include "executor/rpc/submit.h"

#include "executor/bounds.h"
#include "executor/job/named.h"
#include "executor/rpc/follow.h"

static bool wants_pipe(const struct job_params *params, enum pipe_name pipe)
{
    return params->pipes >> pipe & 1;
}

static int check_delivery(const struct request *request, struct job_params *params,
                          struct error *error)
{
    params->pipes = MAX(params->pipes, 0);
    params->rows = params->rows == CALL_UNSET ? DEFAULT_ROWS : params->rows;
    params->cols = params->cols == CALL_UNSET ? DEFAULT_COLUMNS : params->cols;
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
    int result = job_params_complete(request, params, error);
    struct call call = params->call;

    if (result < 0)
        return result;
    call.stdin_open |= params->input.data || wants_pipe(params, PIPE_STDIN);
    result = policy_resolve(request->host->policy, &params->context, &call, spec, error);
    if (result < 0 || !params->named)
        return result;
    result = named_admit(params->named, *spec, error);
    if (result == 0)
        result = named_take_variables(params->named, *spec, error);
    if (result < 0)
        job_spec_free(*spec);
    return result;
}

int submit_refused(struct request *request, const struct job_params *params, enum reason reason,
                   struct job **job, struct error *error)
{
    *job = job_new_refused(request->host, request->caller, &params->call, reason, error->message);
    return *job ? 0 : error_system(error, ENOMEM, "cannot make the job");
}

int submit_job(struct request *request, struct job_params *params, int64_t max_output_bytes,
               struct job **job, struct error *error)
{
    struct job_spec *spec = NULL;
    struct job_setup setup;
    uint64_t mark;
    int result = check_delivery(request, params, error);

    if (result == 0)
        result = resolve(request, params, &spec, error);
    if (result == -EACCES)
        return submit_refused(request, params, REASON_DENIED, job, error);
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

int submit_begin(struct request *request, const struct job_params *params, struct job *job,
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
