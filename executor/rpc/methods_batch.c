/* job.run_each: a job for each item, and one answer with every result. */
#include "executor/bounds.h"
#include "executor/rpc/encode.h"
#include "executor/rpc/submit.h"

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

    json_put_array(out, "results");
    for (size_t i = 0; i < batch->count; i++) {
        json_put_object(out, NULL);
        json_put_int(out, "paired_item", (int64_t)i);
        encode_result(out, request_recipient(request), batch->items[i].listener.job, 0);
        json_end_object(out);
    }
    json_end_array(out);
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
    static const struct field *const tables[] = {confinement_fields, job_fields, stream_fields,
                                                 NULL};
    int64_t share = MAX_BATCH_OUTPUT_BYTES / STREAM_COUNT / (int64_t)json_array_size(params.items);
    struct batch_item *item = &batch->items[batch->count];
    struct request *request = batch->request;
    struct job *job = NULL;
    int result = json_is_object(overrides)
                     ? fields_decode(tables, overrides, &params, &request->arena, error)
                     : error_set(error, EINVAL, "items: each must be an object of parameters");

    if (result == 0)
        result = submit_job(request, &params, share, &job, error);
    if (result < 0)
        result = submit_refused(request, &params, REASON_FAILED_TO_START, &job, error);
    if (result < 0)
        return result;
    item->batch = batch;
    batch->count++;
    batch->unfinished++;
    job_listen(job, &item->listener, item_event);
    return submit_begin(request, &params, job, NULL, error);
}

/* An item a step, as a thousand that share a large request would hold the loop for seconds. */
static void batch_start_next(struct tie *tie)
{
    struct request *request = CONTAINER_OF(tie, struct request, tie);
    struct batch *batch = request->state;
    json_t *overrides = json_array_get(batch->params->items, batch->count);
    struct error error;
    int result = overrides ? start_item(batch, *batch->params, overrides, &error) : 0;

    account_charge(request->account, &request->charged_bytes,
                   request->arena.bytes + request->document_bytes);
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
    struct error error;

    if (count > MAX_BATCH_ITEMS) {
        request_fail(request, RPC_LIMIT, "items: has %zu, and the limit is %d", count,
                     MAX_BATCH_ITEMS);
        return;
    }
    /* Refused items take memory too, so a refusal of each would bound nothing. */
    if (account_check_memory(request->account, &error) < 0) {
        request_fail(request, RPC_LIMIT, "%s", error.message);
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

const struct method batch_methods[] = {
    {"job.run_each", "Runs a job for each item, and answers with every result.", run_each,
     "Results", .fields = {batch_fields, job_fields, stream_fields, confinement_fields},
     sizeof(struct job_params), .prepare = job_params_prepare},
    {0},
};
