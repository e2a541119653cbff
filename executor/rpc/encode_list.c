/* Only the ids are noted at once. Each status is made when the client has room for it. */
#include "executor/rpc/encode_list.h"

#include "executor/rpc/answer.h"
#include "executor/rpc/encode.h"

#define ID_BYTES (JOB_ID_LENGTH + 1)
#define USUAL_STATUS_BYTES 1024
#define IDS_PER_PIECE (PIECE_BYTES / USUAL_STATUS_BYTES)

struct listing {
    struct insert insert;
    struct connection *connection;
    bool with_finished;
    struct buffer ids;
    size_t at, charged_bytes;
    bool has_entries;
};

static bool is_listed(const struct listing *listing, const struct job *job)
{
    return job && (listing->with_finished || job_record(job)->state != STATE_DONE) &&
           answer_may_see(listing->connection, job);
}

static int produce(struct insert *insert, struct buffer *out)
{
    struct listing *listing = CONTAINER_OF(insert, struct listing, insert);
    size_t end = MIN(listing->ids.length, listing->at + IDS_PER_PIECE * ID_BYTES);

    out->failed |= listing->ids.failed;
    for (; listing->at < end; listing->at += ID_BYTES) {
        struct job *job =
            job_find(connection_host(listing->connection), listing->ids.data + listing->at);

        if (!is_listed(listing, job))
            continue;
        buffer_append_string(out, listing->has_entries ? ",{" : "{");
        encode_status(out, NULL, job);
        json_end_object(out);
        listing->has_entries = true;
    }
    return listing->at < listing->ids.length;
}

static void release(struct insert *insert)
{
    struct listing *listing = CONTAINER_OF(insert, struct listing, insert);

    account_charge(connection_caller(listing->connection)->account, &listing->charged_bytes, 0);
    buffer_free(&listing->ids);
    free(listing);
}

void encode_list(struct connection *to, bool with_finished)
{
    struct listing *listing = malloc(sizeof(*listing));

    if (!listing) {
        connection_begin(to)->failed = true;
        return;
    }
    *listing = (struct listing){
        .insert = {.produce = produce, .release = release},
        .connection = to,
        .with_finished = with_finished,
    };
    for (struct job *job = NULL; (job = job_next(connection_host(to), job));)
        if (is_listed(listing, job))
            buffer_append(&listing->ids, job_record(job)->id, ID_BYTES);
    listing->insert.bytes = listing->ids.length / ID_BYTES * USUAL_STATUS_BYTES;
    account_charge(connection_caller(to)->account, &listing->charged_bytes, listing->ids.capacity);
    connection_insert(to, &listing->insert);
}
