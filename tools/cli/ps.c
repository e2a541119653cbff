/* sandglass ps */
#include <inttypes.h>

#include "lib/jsonwrite.h"
#include "tools/cli/commands.h"
#include "tools/cli/joblist.h"
#include "tools/cli/remote.h"

static const struct command_option ps_options[] = {
    {"all", OPTION_SWITCH, .help = "include jobs that finished lately", .letter = 'a'},
    {"quiet", OPTION_SWITCH, .help = "print only the ids", .letter = 'q'},
    {0},
};

/* Columns that would say the same of every job are left out. */
struct columns {
    bool uid;
    bool sandbox;
};

static void add_job(struct table *table, const json_t *job, struct columns columns)
{
    const char *sandbox = member_string(job, "sandbox");
    int64_t memory = member_int(json_object_get(job, "activity"), "memory");

    joblist_add_cells(table, job);
    table_add(table, STYLE_PLAIN, "%s",
              view_duration(member_int(json_object_get(job, "usage"), "cpu_ms")).text);
    table_add(table, memory ? STYLE_PLAIN : STYLE_DIM, "%s", memory ? view_size(memory).text : "-");
    if (columns.uid)
        table_add(table, STYLE_PLAIN, "%" PRId64, member_int(job, "uid"));
    if (columns.sandbox)
        table_add(table, *sandbox ? STYLE_PLAIN : STYLE_DIM, "%s", *sandbox ? sandbox : "-");
    table_add(table, STYLE_PLAIN, "%s", member_string(job, "command"));
}

static void append_table(struct buffer *out, const json_t *jobs)
{
    const char *titles[TABLE_COLUMNS_MAX] = {"ID", "STATE", ">TIME", ">QUIET", ">CPU", ">MEM"};
    struct columns columns = {0};
    struct table table = {0};
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(jobs); i++) {
        columns.uid |= member_int(json_array_get(jobs, i), "uid") != geteuid();
        columns.sandbox |= *member_string(json_array_get(jobs, i), "sandbox") != '\0';
    }
    while (titles[count])
        count++;
    if (columns.uid)
        titles[count++] = ">UID";
    if (columns.sandbox)
        titles[count++] = "SANDBOX";
    titles[count] = "COMMAND";

    table_add_titles(&table, titles);
    for (size_t i = 0; i < json_array_size(jobs); i++)
        add_job(&table, json_array_get(jobs, i), columns);
    table_finish(&table, true, out);
}

static void present(struct invocation *call, json_t *answer, struct buffer *out)
{
    const json_t *jobs = json_object_get(answer, "jobs");

    if (!command_has(call, "quiet")) {
        append_table(out, jobs);
        return;
    }
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        view_append(out, STYLE_PLAIN, member_string(json_array_get(jobs, i), "id"));
        buffer_append_byte(out, '\n');
    }
}

static int ps(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer params = {0};

    json_put_object(&params, NULL);
    json_put_bool(&params, "all", command_has(call, "all"));
    return remote_show(call, "job.list", &params, present);
}

const struct command ps_command = {
    .name = "ps",
    .usage = "[OPTIONS]",
    .summary = "list jobs",
    .details = "Root sees every user's jobs. QUIET is the time since a job's last progress.\n",
    .examples = "sandglass ps\n"
                "sandglass ps --all --json\n",
    .options = {ps_options, json_options, socket_options},
    .run = ps,
};
