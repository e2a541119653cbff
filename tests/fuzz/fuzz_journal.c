/*
 * However a journal is damaged, the daemon starts: each job that it takes from there is done, gets
 * an audit line, can be sent to its session, and is written to a journal that gives it back.
 */
#include "executor/monitor/registry.h"
#include "lib/fields_json.h"
#include "lib/jsonscan.h"
#include "lib/jsonwrite.h"
#include "tests/fuzz/audit_sink.h"

static void check_same(void *expected, const struct job_record *record)
{
    const struct job_record **original = expected;

    REQUIRE(strcmp(record->id, (*original)->id) == 0 && record->uid == (*original)->uid);
    REQUIRE(record->state == STATE_DONE && record->reason == (*original)->reason);
    *original = NULL;
}

static void check_stored_again(const struct job_record *record)
{
    CLEANUP_BUFFER struct buffer line = {0};

    json_put_object(&line, NULL);
    json_put_object(&line, "job");
    fields_encode(stored_record_tables, record, &line);
    buffer_append_string(&line, "}}\n");
    REQUIRE(journal_parse((struct bytes){line.data, line.length}, check_same, &record) == 0);
    REQUIRE(!record);
}

/* A session pastes these into a result, which is one line. */
static void check_pasted(const char *json)
{
    REQUIRE(!json ||
            (json_scan_is_portable((struct json_span){json, strlen(json)}) && !strchr(json, '\n')));
}

static void check_job(struct job *job)
{
    CLEANUP_BUFFER struct buffer packed = {0};
    CLEANUP_ARENA struct arena arena = {0};
    struct job_record sent;

    job_pack(job, &packed);
    REQUIRE(record_unpack(&sent, &(struct bytes){packed.data, packed.length}, &arena));
    REQUIRE(sent.state == STATE_DONE && sent.audited && sent.uid == job->account->uid);
    REQUIRE(strlen(sent.id) == JOB_ID_LENGTH && !strpbrk(sent.id, "/.\"\\\n"));
    check_pasted(sent.leftovers);
    check_pasted(sent.diagnosis.processes);
    check_stored_again(&sent);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct loop *loop;
    struct executor executor = {.options.lasting = true};
    struct account *account, *next;
    struct job *job, *after;
    int result;

    REQUIRE(loop || loop_new(&loop, &(struct error){0}) == 0);
    executor.loop = loop;
    executor.journal = journal_new(loop);
    executor.audit = audit_new(loop);
    audit_set_path(executor.audit, "/dev/null");
    result = journal_parse((struct bytes){(const char *)data, size}, registry_restore, &executor);
    REQUIRE(result == 0 || (result == -ENOTSUP && LIST_EMPTY(&executor.accounts)));
    audit_sink_finish_writes();
    journal_close(executor.journal);
    for (account = LIST_FIRST(&executor.accounts); account; account = next) {
        next = LIST_NEXT(account, entry);
        for (job = TAILQ_FIRST(&account->jobs); job; job = after) {
            after = TAILQ_NEXT(job, age);
            check_job(job);
            job_free(job);
        }
        timer_stop(&account->expiry);
        free(account);
    }
    audit_free(executor.audit);
    return 0;
}
