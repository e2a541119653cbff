#include "executor/launcher/git_parser.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/filter.h"
#include "executor/launcher/git.h"
#include "executor/launcher/git_paths.h"
#include "executor/launcher/git_settings.h"
#include "executor/launcher/landlock.h"
#include "executor/launcher/process.h"
#include "executor/sandbox/process_names.h"
#include "lib/path.h"

#define MAX_REPORT_BYTES (64 * MIB)
#define READ_STEP_BYTES (16 * (size_t)KIB)

/* A report is a series of these. */
struct record {
    int64_t type;
    const char *path, *text;
    int64_t number, mode;
};

enum {
    RECORD_ENTRY,  /* number: its kind; text: its own, or its source's real path */
    RECORD_NAMED,  /* number: its list in the layout's `named_by_git` */
    RECORD_LOOKUP, /* number, text: as host_lookup_visitor has `was_read` and `answer` */
    RECORD_END,    /* number, path: the host's `failure` and `failed_path` */
};

#define RECORD(type, member) FIELD(#member, type, struct record, member, NULL, .required = true)

static const struct field *const record_tables[] = {
    (const struct field[]){
        RECORD(FIELD_COUNT, type),
        RECORD(FIELD_STRING, path),
        RECORD(FIELD_STRING, text),
        RECORD(FIELD_COUNT, number),
        RECORD(FIELD_COUNT, mode),
        {0},
    },
    NULL,
};

static void put(struct buffer *report, struct record record)
{
    record.path = record.path ? record.path : "";
    record.text = record.text ? record.text : "";
    fields_pack(record_tables, &record, report);
}

static void put_lookup(void *report, const char *path, bool was_read, const char *answer)
{
    put(report, (struct record){RECORD_LOOKUP, path, answer, .number = was_read});
}

static _Noreturn void parser_main(struct layout *layout, pid_t init, int out)
{
    struct host_files host = {.arena = layout->arena};
    size_t entries = layout->count;
    struct buffer report = {0};
    struct error error = {"its sandbox has gone"};

    prctl(PR_SET_NAME, GIT_PARSER_PROCESS);
    process_keep_fds(&out, 1);
    close_range(STDIN_FILENO, LAST_DROPPED_FD, 0);
    if (credentials_drop_all(&layout->plan->user, &error) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != init ||
        landlock_forbid_writing(&error) < 0 || filter_load_for_parser(&error) < 0) {
        put(&report, (struct record){RECORD_END, .text = error.message});
        _exit(io_write_all(out, report.data, report.length) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    layout->host = &host;
    git_survey(layout);
    for (const struct entry *at = layout->entries + entries; at < layout->entries + layout->count;
         at++)
        put(&report,
            (struct record){RECORD_ENTRY, at->path, at->text, at->kind, at->status.st_mode});
    for (int64_t kind = 0; kind < GIT_NAMED_KINDS; kind++)
        for (size_t i = 0; i < layout->named_by_git[kind].count; i++)
            put(&report,
                (struct record){RECORD_NAMED, layout->named_by_git[kind].items[i], .number = kind});
    if (layout->plan->use != SANDBOX_FOR_ONE)
        host_visit_lookups(&host, put_lookup, &report);
    put(&report, (struct record){RECORD_END, host.failed_path, .number = host.failure});
    _exit(io_write_all(out, report.data, report.length) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* All that git_survey() shows writable is a git folder of the caller's. */
static bool is_own_git_folder(struct layout *layout, const struct place *place)
{
    return place->status.st_uid == layout->plan->user.uid &&
           layout_within_roots(layout, place->path) &&
           (strcmp(path_name(place->path), ".git") == 0 || git_paths_has_head(layout, place->path));
}

/* -ESTALE if it is no longer what the parser saw. */
static int take_source(struct layout *layout, const struct record *record, const char *path,
                       const char *source)
{
    struct entry *entry;
    struct place place;

    if (host_resolve(layout->host, source, &place) < 0 || place.symlinks ||
        ((place.status.st_mode ^ record->mode) & S_IFMT))
        return -ESTALE;
    if (strcmp(place.path, "/") == 0 || path_within(place.path, "/proc") ||
        (record->number == ENTRY_WRITABLE && !is_own_git_folder(layout, &place)))
        return -EPERM;
    int result = layout_add_source(layout, (enum entry_kind)record->number, &place, &entry);
    if (result == 0)
        entry->path = path;
    return result;
}

static void take_entry(struct layout *layout, const struct record *record)
{
    const char *path = arena_string(layout->arena, record->path);
    const char *text = arena_string(layout->arena, record->text);
    int64_t kind = record->number;
    int result = 0;

    if (kind == ENTRY_READ_ONLY || kind == ENTRY_WRITABLE) {
        result = take_source(layout, record, path, text);
    } else if (kind == ENTRY_SYMLINK && strcmp(path, "/proc") == 0) {
        result = -EPERM; /* proc.c mounts there by path */
    } else if (kind < ENTRY_SCRATCH || (kind >= ENTRY_REPLACED && kind <= ENTRY_HIDDEN)) {
        struct entry *entry = layout_add(layout, (enum entry_kind)kind, path);

        entry->text = text;
        entry->status.st_mode = (mode_t)record->mode;
    } else {
        result = -EBADMSG;
    }
    if (result < 0)
        host_fail(layout->host, -result, path);
}

/* False if it is cut short or malformed, or the parser could not confine itself. */
static bool take_report(struct layout *layout, struct bytes report, struct error *error)
{
    struct record record;

    error_set(error, 0, "the parser of git's files died, or sent a bad report");
    while (!host_overspent(layout->host)) {
        if (!fields_unpack(record_tables, &record, &report, layout->arena))
            return false;
        if (record.type == RECORD_END && record.text && *record.text) {
            error_set(error, 0, "cannot confine the parser of git's files: %s", record.text);
            return false;
        }
        if (record.type == RECORD_END) {
            if (record.number)
                host_fail(layout->host, (int)MIN(record.number, EHWPOISON),
                          arena_string(layout->arena, record.path));
            break;
        }
        if (record.type == RECORD_NAMED ? record.number < 0 || record.number >= GIT_NAMED_KINDS
                                        : !path_is_normal(record.path))
            return false;
        if (record.type == RECORD_NAMED)
            strings_add(layout->arena, &layout->named_by_git[record.number],
                        arena_string(layout->arena, record.path));
        else if (record.type == RECORD_LOOKUP)
            host_repeat_lookup(layout->host, record.path, record.number, record.text);
        else
            take_entry(layout, &record);
    }
    return true;
}

/* Surveys in the init for as long as nothing has to be read. If something has, undoes that. */
static bool needs_parser(struct layout *layout)
{
    struct host_files *host = layout->host;
    size_t entries = layout->count;

    host->may_not_parse = true;
    git_survey(layout);
    host->may_not_parse = false;
    if (host->failure != HOST_PARSE_REFUSED)
        return false;
    host->failure = 0;
    while (layout->count > entries)
        fd_close(&layout->entries[--layout->count].source);
    memset(layout->named_by_git, 0, sizeof(layout->named_by_git));
    return true;
}

int git_parser_start(struct layout *layout, struct git_parser *parser, struct error *error)
{
    pid_t init = getpid();
    int ends[2];

    *parser = (struct git_parser){0, -1};
    git_settings_find_lists(layout);
    if (!needs_parser(layout))
        return 0;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(error, errno, "cannot make a pipe for the parser of git's files");
    CLEANUP_CLOSE int in = ends[0];
    pid_t pid = process_clone(&(struct clone_args){0});
    if (pid == 0)
        parser_main(layout, init, ends[1]);
    close(ends[1]);
    if (pid < 0)
        return error_system(error, -pid, "cannot start the parser of git's files");
    *parser = (struct git_parser){pid, fd_take(&in)};
    return 0;
}

int git_parser_finish(struct layout *layout, const struct git_parser *parser, struct error *error)
{
    CLEANUP_BUFFER struct buffer report = {0};
    CLEANUP_CLOSE int in = parser->report;

    if (parser->pid == 0)
        return 0;
    for (ssize_t got;
         report.length <= MAX_REPORT_BYTES &&
         (got = read(in, buffer_reserve(&report, READ_STEP_BYTES), READ_STEP_BYTES)) > 0;)
        buffer_commit(&report, got);
    kill(parser->pid, SIGKILL);
    waitpid(parser->pid, NULL, 0);
    if (report.length > MAX_REPORT_BYTES)
        host_fail(layout->host, E2BIG, "git's files");
    else if (!take_report(layout, (struct bytes){report.data, report.length}, error))
        return -EBADMSG;
    return 0;
}
