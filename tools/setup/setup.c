#include "tools/setup/setup.h"

#include <string.h>

#include "lib/jsonread.h"
#include "lib/path.h"
#include "lib/text.h"

#define RECORD_VERSION 1

/* Each member is NULL if there is no record. They belong to `all`. */
struct record {
    struct draft *file;
    json_t *all;
    const char *program;
    json_t *options, *folders;
};

static void record_free(struct record *record)
{
    json_decref(record->all);
}

#define CLEANUP_RECORD __attribute__((cleanup(record_free)))

const char *setup_folder(struct arena *arena, const struct agent_host *host, const char *home)
{
    const char *moved = getenv(host->variable) ?: "";
    const char *base = *moved ? moved : home ?: "";
    int length = (int)strlen(base);

    while (length > 0 && base[length - 1] == '/')
        length--;
    return *base ? arena_printf(arena, "%.*s%s", length, base,
                                *moved ? host->under_variable : host->under_home)
                 : NULL;
}

static bool are_strings(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_string(json_array_get(list, i)))
            return false;
    }
    return json_is_array(list);
}

static int read_record(struct patch *patch, struct record *record, struct error *error)
{
    const char *path = path_join(&patch->drafts.arena, patch->folder, RECORD_NAME);
    int result = drafts_get(&patch->drafts, path, &record->file, error);
    json_t *made = NULL;

    patch->made = json_array();
    if (result < 0 || !record->file->exists)
        return result;
    record->all = json_read_string(buffer_string(&record->file->original));
    if (json_integer_value(json_object_get(record->all, "version")) > RECORD_VERSION)
        return error_set(error, EINVAL, "%s is from a later version of Sandglass: use that", path);
    if (json_unpack(record->all, "{ss so so so}", "program", &record->program, "options",
                    &record->options, "folders", &record->folders, "changes", &made) < 0 ||
        !are_strings(record->options) || !are_strings(record->folders) || !patch_is_valid(made))
        return error_set(error, EINVAL,
                         "%s is damaged: delete it, and the values that set-up replaced are lost",
                         path);
    json_array_extend(patch->made, made);
    return 0;
}

/* The caller frees plan.wanted. */
static struct host_plan make_plan(struct patch *patch, const struct agent_host *host,
                                  const char *program, const json_t *options)
{
    struct host_plan plan = {patch, host->name, program, options, json_array(), NULL, NULL};

    host->fill_plan(&plan);
    return plan;
}

/* Root would leave files of its own in another user's home. */
static int check_owner(struct arena *arena, const char *folder, struct error *error)
{
    struct stat status;

    while (stat(folder, &status) < 0) {
        if (strcmp(folder, "/") == 0)
            return error_system(error, errno, "cannot look at /");
        folder = path_parent(arena, folder);
    }
    if (geteuid() == 0 && status.st_uid != 0)
        return error_set(error, EPERM, "%s belongs to uid %u: run this as that user", folder,
                         status.st_uid);
    return 0;
}

static int check_request(struct arena *arena, const struct setup *setup, struct error *error)
{
    if (setup->folder[0] != '/')
        return error_set(error, EINVAL, "the folder %s is not absolute: check %s and HOME",
                         setup->folder, setup->host->variable);
    for (int i = 0; i < 2; i++) {
        const char *path = i ? setup->program : setup->folder;

        if (!utf8_is_valid(path, strlen(path)))
            return error_set(error, EINVAL, "a host's settings cannot name %s, which is not UTF-8",
                             path);
    }
    return check_owner(arena, setup->folder, error);
}

/* Adds the folders that `path` lacks to `missing`, outermost first. */
static void list_missing(struct arena *arena, const char *path, struct strings *missing)
{
    const char *parent = path_parent(arena, path);

    if (access(parent, F_OK) == 0 || errno != ENOENT || strings_contain(missing, parent))
        return;
    list_missing(arena, parent, missing);
    strings_add(arena, missing, parent);
}

static void write_record(const struct setup *setup, const struct patch *patch,
                         const struct record *record, const struct strings *missing)
{
    struct buffer *text = &record->file->document.text;
    json_t *folders = record->folders ? json_copy(record->folders) : json_array();
    json_auto_t *all =
        json_pack("{si ss sO sO so}", "version", RECORD_VERSION, "program", setup->program,
                  "options", setup->options, "changes", patch->made, "folders", folders);

    for (size_t i = 0; i < missing->count; i++)
        json_array_append_new(folders, json_string(missing->items[i]));
    CLEANUP_FREE char *dumped = json_dumps(all, JSON_INDENT(2));

    buffer_truncate(text, 0);
    if (!setup->remove)
        buffer_printf(text, "%s\n", dumped);
}

/* rmdir() leaves a folder that holds anything. */
static int save(const struct setup *setup, struct patch *patch, const struct record *record,
                struct error *error)
{
    struct strings missing = {0};
    size_t made = 0;
    int result = 0;

    record->file->exists = !setup->remove;
    for (const struct draft *file = patch->drafts.first; file; file = file->next) {
        if (file->exists)
            list_missing(&patch->drafts.arena, file->target, &missing);
    }
    write_record(setup, patch, record, &missing);
    for (; made < missing.count && result == 0; made += result == 0) {
        if (mkdir(missing.items[made], S_IRWXU) < 0)
            result = error_system(error, errno, "cannot make %s", missing.items[made]);
    }
    result = result ?: drafts_write(&patch->drafts, error);
    while (result < 0 && made-- > 0)
        rmdir(missing.items[made]);
    for (size_t i = json_array_size(record->folders); result == 0 && setup->remove && i-- > 0;)
        rmdir(json_string_value(json_array_get(record->folders, i)));
    return result;
}

static int edit(const struct setup *setup, struct patch *patch, bool has_record,
                struct error *error)
{
    struct host_plan plan = make_plan(patch, setup->host, setup->program, setup->options);
    json_auto_t *wanted = plan.wanted;
    int result = has_record ? 0 : patch_adopt(patch, wanted, error);

    if (result < 0 || setup->remove)
        return result ?: patch_make(patch, NULL, error);
    if (plan.obstacle)
        return error_set(error, EINVAL, "%s", plan.obstacle);
    result = patch_make(patch, wanted, error);
    /* A repeat that changes nothing needs no second consent. */
    if (result == 0 && plan.loosens && !setup->force && patch->report.length > 0)
        return error_set(error, EPERM, "%s; " FORCE_ADVICE, plan.loosens);
    return result;
}

static bool has_word(const json_t *list, const json_t *word)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (json_equal(json_array_get(list, i), word))
            return true;
    }
    return false;
}

/* New options replace all of the old ones, and with them perhaps a restriction. */
static int check_nothing_dropped(const struct setup *setup, const json_t *old, struct error *error)
{
    CLEANUP_BUFFER struct buffer shown = {0};
    const char *before = "";

    for (size_t i = 0; !setup->force && i < json_array_size(old); i++) {
        const char *word = json_string_value(json_array_get(old, i));

        if ((strncmp(word, "--", 2) == 0 || strcmp(before, "--hide") == 0) &&
            !has_word(setup->options, json_array_get(old, i))) {
            setup_append_options(&shown, old);
            return error_set(error, EPERM, "these options would replace%.600s: give those too; %s",
                             shown.data, FORCE_ADVICE);
        }
        before = word;
    }
    return 0;
}

void setup_append_options(struct buffer *out, const json_t *options)
{
    for (size_t i = 0; i < json_array_size(options); i++) {
        CLEANUP_BUFFER struct buffer word = {0};

        text_append_shell_word(&word, json_string_value(json_array_get(options, i)), SIZE_MAX);
        buffer_append_byte(out, ' ');
        text_append_printable(out, word.data, word.length);
    }
}

int setup_run(struct setup *setup, struct buffer *report, struct error *error)
{
    CLEANUP_PATCH struct patch patch = {
        .folder = setup->folder, .json_dialect = setup->host->json_dialect, .force = setup->force};
    CLEANUP_RECORD struct record record = {0};
    int result =
        check_request(&patch.drafts.arena, setup, error) ?: read_record(&patch, &record, error);

    if (result < 0)
        return result;
    if (json_array_size(setup->options) == 0)
        json_array_extend(setup->options, record.options);
    result = check_nothing_dropped(setup, record.options, error)
                 ?: edit(setup, &patch, record.all, error);
    if (result == 0 && !setup->dry_run)
        result = save(setup, &patch, &record, error);
    if (result == 0)
        buffer_append_string(report, buffer_string(&patch.report));
    return result;
}

int setup_check(const struct agent_host *host, const char *folder, struct error *error)
{
    CLEANUP_PATCH struct patch patch = {.folder = folder, .json_dialect = host->json_dialect};
    CLEANUP_RECORD struct record record = {0};
    int result = read_record(&patch, &record, error);
    const json_t *change;
    size_t index;

    if (result < 0 || !record.all)
        return result;
    if (access(record.program, X_OK) < 0)
        return error_system(error, errno, "it is set up to run %s", record.program);
    struct host_plan plan = make_plan(&patch, host, record.program, record.options);
    json_auto_t *wanted = plan.wanted;

    if (plan.obstacle)
        return error_set(error, EINVAL, "%s", plan.obstacle);
    json_array_foreach (wanted, index, change) {
        result = patch_check(&patch, change, error);
        if (result <= 0)
            return result
                       ?: error_set(error, ESTALE, "%s/%s is not as set-up needs it", folder,
                                    json_string_value(json_object_get(change, "file")));
    }
    return 1;
}
