#include "executor/launcher/git_survey.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "executor/launcher/git_paths.h"
#include "executor/launcher/home.h"
#include "executor/launcher/sight.h"
#include "executor/workspace/git_vet.h"
#include "lib/path.h"

#define MAX_FILE_BYTES (4 * MIB)
#define MAX_NAMED_PATHS 1024
#define MAX_VARIABLE_SETTINGS 1024
/* The parser is outside every job's limits, and rereads a header for each setting under it. */
#define MAX_WORK_BYTES (16 * MIB)
#define WORK_BYTES_PER_SETTING 64
/* Not in HOME, which a named sandbox keeps when it is built again. */
#define COPIES "/.sandglass/git"
#define UNREADABLE "/.sandglass/git-unreadable"
#define UNREADABLE_LINE "! The original cannot be read from here on.\n"
#define WITHHELD_COMMAND                                                                           \
    "echo 'sandglass: this command of your git settings is left out, as it seems to hold a "       \
    "credential' >&2; false"

static void fail(struct git_survey *survey, int code, const char *path)
{
    host_fail(survey->layout->host, code, path);
}

void git_survey_name(struct git_survey *survey, enum git_named kind, const char *path)
{
    struct strings *list = &survey->layout->named_by_git[kind];

    if (path && !strings_contain(list, path))
        strings_add(survey->layout->arena, list, arena_string(survey->layout->arena, path));
    if (list->count > MAX_NAMED_PATHS)
        fail(survey, EOVERFLOW, "the more than 1024 files that your git settings name");
}

int git_survey_look_up(struct git_survey *survey, const char *path, struct place *place)
{
    if (++survey->named_paths > MAX_NAMED_PATHS) {
        fail(survey, EOVERFLOW, "the more than 1024 files that your git settings name");
        return -ENOENT;
    }
    int result = host_resolve(survey->layout->host, path, place);
    return sight_in_kernel_folder(place->path) ? -ENOENT : result;
}

int git_survey_find(struct git_survey *survey, const char *path, bool trusted,
                    struct git_source *config)
{
    struct layout *layout = survey->layout;
    struct place folder;

    *config = (struct git_source){.survey = survey, .place.path = "/"};
    if (trusted)
        git_survey_name(survey, GIT_NAMED_FILES, path);
    int result = git_survey_look_up(survey, path, &config->place);
    if (result == -ENOENT || result == -ENOTDIR || sight_hidden(layout, &config->place))
        return -ENOENT;
    if (result == 0 && !S_ISREG(config->place.status.st_mode))
        result = -EISDIR;
    if (result == 0)
        result = host_resolve(layout->host, path_parent(layout->arena, path), &folder);
    if (result != 0)
        return result;
    config->location = path_join(layout->arena, folder.path, path_name(path));
    config->trusted = trusted && !sight_job_made(layout, &config->place);
    return 0;
}

static git_setting_visitor visit;

/* Returns 0, or the line at which git would stop. */
static int read_config(struct git_source *config)
{
    struct git_survey *survey = config->survey;
    const struct place *place = &config->place;

    if (place->status.st_size > MAX_FILE_BYTES)
        fail(survey, EFBIG, place->path);
    const char *text = host_read(survey->layout->host, place->path, MAX_FILE_BYTES);
    if (!text)
        return config->included; /* git passes over only a global file that it cannot open */
    return git_config_parse(text, place->status.st_size, visit, config);
}

static bool is_first_visit(struct strings *visited, const struct git_source *config)
{
    if (strings_contain(visited, config->location))
        return false;
    strings_add(config->survey->layout->arena, visited, config->location);
    return true;
}

static void scan(struct git_source *config)
{
    if (is_first_visit(&config->survey->scanned, config))
        read_config(config);
}

/* Another repository's remotes and branches are no settings of the user's. */
static bool belongs_to_a_repository(struct layout *layout, const char *path)
{
    return !sight_shown(layout, path) &&
           git_paths_has_head(layout, path_parent(layout->arena, path));
}

const char *git_survey_filter(struct git_source *config)
{
    struct git_survey *survey = config->survey;
    struct layout *layout = survey->layout;
    struct git_config_writer copy = {0};

    config->copy = &copy;
    int bad_line = !config->trusted && belongs_to_a_repository(layout, config->place.path)
                       ? 1
                       : read_config(config);
    config->copy = NULL;
    if (bad_line) {
        buffer_truncate(&copy.text, 0);
        while (--bad_line > 0)
            buffer_append_byte(&copy.text, '\n');
        buffer_append_string(&copy.text, UNREADABLE_LINE);
    }
    const char *text = arena_string(layout->arena, buffer_string(&copy.text));
    buffer_free(&copy.text);
    if (!sight_shown(layout, config->place.path)) {
        strings_add(layout->arena, &survey->originals, config->place.path);
        strings_add(layout->arena, &survey->originals, text);
    }
    return text;
}

const char *git_survey_add_copy(struct git_source *config)
{
    struct git_survey *survey = config->survey;
    struct layout *layout = survey->layout;
    const char *path = path_join(layout->arena, COPIES, config->location + 1);

    if (is_first_visit(&survey->copied, config)) {
        const char *text = git_survey_filter(config);
        layout_add(layout, ENTRY_FILE, path)->text = text;
    }
    return path;
}

/* For an include that cannot be rewritten, because the job sees the file that has it. */
static void include_in_place(struct git_source *config)
{
    struct layout *layout = config->survey->layout;

    if (strcmp(config->location, path_join(layout->arena, layout->home, ".gitconfig")) == 0)
        return;
    layout_add_way(layout, &config->place);
    if (sight_shown(layout, config->place.path)) {
        scan(config);
        return;
    }
    const char *copy = git_survey_add_copy(config);
    layout_add(layout, ENTRY_SYMLINK, config->place.path)->text = copy;
}

/* These return whether the setting, which they may alter, goes into the copy. */
static bool follow_include(const struct git_source *from, struct git_setting *setting)
{
    struct layout *layout = from->survey->layout;
    const char *path =
        git_paths_expand(layout, setting->value, path_parent(layout->arena, from->location));
    struct git_source config;

    git_survey_name(from->survey, GIT_NAMED_FILES, path);
    int result = path ? git_survey_find(from->survey, path, from->trusted, &config) : 0;
    if (result == -ENOENT)
        return false;
    config.included = true;
    if (result != 0) {
        layout_add(layout, ENTRY_FILE, UNREADABLE)->text = UNREADABLE_LINE;
        setting->value = UNREADABLE;
    } else if (path && from->copy) {
        setting->value = git_survey_add_copy(&config);
    } else if (path) {
        include_in_place(&config);
    }
    if (setting->subsection)
        setting->subsection = git_paths_rewrite_condition(layout, from->place.path, from->trusted,
                                                          setting->subsection);
    return true;
}

/* A template's `config` becomes a new repository's, and so is filtered like any other. */
static void filter_template(struct git_survey *survey, const char *folder)
{
    struct layout *layout = survey->layout;
    struct git_source config;

    if (git_survey_find(survey, path_join(layout->arena, folder, "config"), true, &config) != 0 ||
        !is_first_visit(&survey->scanned, &config))
        return;
    config.included = true;
    git_survey_filter(&config);
}

static bool follow_path(const struct git_source *from, enum git_key_kind kind,
                        struct git_setting *setting)
{
    struct git_survey *survey = from->survey;
    struct layout *layout = survey->layout;
    const char *path = git_paths_expand(layout, setting->value, NULL);
    bool relative = !path;
    struct place place;

    if (relative && survey->top)
        path = git_paths_expand(layout, setting->value, survey->top);
    if (kind == GIT_KEY_HOOKS && from->trusted && *setting->value)
        git_survey_name(survey, GIT_NAMED_RELATIVE_HOOKS, setting->value);
    if (kind == GIT_KEY_TEMPLATES ||
        (kind == GIT_KEY_HOOKS && path && git_vet_is_hooks_own_folder(path)))
        git_survey_name(survey, GIT_NAMED_HOOKS, path);
    /* Each of husky's hooks runs the script of its name one level up. */
    if (kind == GIT_KEY_HOOKS && path && fnmatch("*/.husky/_", path, 0) == 0)
        git_survey_name(survey, GIT_NAMED_HOOKS, path_parent(layout->arena, path));
    if (!path || git_survey_look_up(survey, path, &place) < 0)
        return true;
    bool trusted = from->trusted && !relative;
    if (kind == GIT_KEY_TEMPLATES && trusted && !sight_shown(layout, place.path))
        filter_template(survey, place.path);
    bool shown = git_files_show(&survey->files, kind, &place, trusted, &path);
    /* A link such as ~/.config/git, made again, could put unfiltered settings where git looks. */
    if (from->copy && !relative && (place.symlinks || path != place.path || layout->other_home))
        setting->value = path;
    else if (shown || (kind != GIT_KEY_FILE && !sight_hidden(layout, &place)))
        layout_add_way(layout, &place);
    return shown || relative || (kind != GIT_KEY_FILE && kind != GIT_KEY_TEMPLATES);
}

/* Without its filter, git would commit a file as it is: perhaps one that should be encrypted. */
static void withhold_command(struct git_config_writer *copy, struct git_setting *setting)
{
    if (strcmp(setting->section, "filter") == 0)
        git_config_write(copy, &(struct git_setting){.section = setting->section,
                                                     .subsection = setting->subsection,
                                                     .key = "required"});
    setting->value =
        strcmp(setting->section, "alias") == 0 ? "!" WITHHELD_COMMAND : WITHHELD_COMMAND;
}

/* A word that is too long for a name, such as a token, must not fail the build. */
static bool could_be_file(const char *path)
{
    return access(path, F_OK) == 0 || errno == ENOENT;
}

static void name_programs(struct git_survey *survey, const struct git_setting *setting)
{
    struct layout *layout = survey->layout;
    struct strings arguments = {0};
    struct place place;
    const char *path;

    git_vet_command_paths(layout->arena, setting, &path, &arguments);
    if (path)
        git_survey_name(survey, GIT_NAMED_FILES, git_paths_expand(layout, path, survey->top));
    for (size_t i = 0; i < arguments.count; i++)
        if ((path = git_paths_expand(layout, arguments.items[i], survey->top)) &&
            sight_job_made(layout, &(struct place){.path = path}) && could_be_file(path) &&
            host_resolve(layout->host, path, &place) == 0 && S_ISREG(place.status.st_mode))
            git_survey_name(survey, GIT_NAMED_FILES, path);
}

static void visit(void *context, const struct git_setting *original)
{
    const struct git_source *config = context;
    struct git_survey *survey = config->survey;
    struct git_setting setting = *original;

    if (survey->layout->host->failure)
        return;
    survey->work_bytes += WORK_BYTES_PER_SETTING + strlen(setting.section) +
                          strlen(setting.subsection ? setting.subsection : "");
    if (survey->work_bytes > MAX_WORK_BYTES)
        fail(survey, EFBIG, config->place.path);
    name_programs(survey, original);
    enum git_key_kind kind = git_keys_classify(original);
    bool keep = kind != GIT_KEY_DROPPED;
    survey->sets_excludes |= kind == GIT_KEY_EXCLUDES && !config->included;
    survey->sets_attributes |= kind == GIT_KEY_ATTRIBUTES && !config->included;
    survey->system_signs |= !config->copy && strcmp(setting.key, "gpgsign") == 0;
    if (kind == GIT_KEY_SECRET_COMMAND && config->copy)
        withhold_command(config->copy, &setting);
    else if (kind == GIT_KEY_INCLUDE)
        keep = setting.value && follow_include(config, &setting);
    else if (kind > GIT_KEY_INCLUDE && setting.value)
        keep = follow_path(config, kind, &setting);
    if (keep && config->copy)
        git_config_write(config->copy, &setting);
}

void git_survey_scan_if_shown(struct git_survey *survey, const char *path, bool trusted)
{
    struct git_source config;

    if (git_survey_find(survey, path, trusted, &config) == 0 &&
        sight_shown(survey->layout, config.place.path)) {
        layout_add_way(survey->layout, &config.place);
        scan(&config);
    }
}

/* Puts it in lower case. False if it is no name of a section or a key. */
static bool lower_name(char *name)
{
    for (char *at = name; *at; at++) {
        if (!isalnum((unsigned char)*at) && *at != '-')
            return false;
        *at = (char)tolower((unsigned char)*at);
    }
    return *name;
}

static const char *numbered(const struct layout *layout, const char *kind, long index)
{
    char name[48];

    snprintf(name, sizeof(name), "GIT_CONFIG_%s_%ld", kind, index);
    return home_variable(layout, name);
}

/* Visits GIT_CONFIG_COUNT's settings in order. One that git would refuse is passed over. */
void git_survey_filter_variables(struct git_survey *survey, const char *path,
                                 struct git_config_writer *copy)
{
    struct git_source source = {survey, .place.path = path, .location = path, .trusted = true,
                                .copy = copy};
    struct layout *layout = survey->layout;
    long count = strtol(home_variable(layout, "GIT_CONFIG_COUNT"), NULL, 10);

    if (count <= 0 || !host_may_parse(layout->host))
        return;
    if (count > MAX_VARIABLE_SETTINGS)
        host_fail(layout->host, EOVERFLOW, "the more than 1024 settings of GIT_CONFIG_COUNT");
    for (long i = 0; i < count && !layout->host->failure; i++) {
        char *section = arena_string(layout->arena, numbered(layout, "KEY", i));
        char *first_dot = strchr(section, '.');

        if (!first_dot || strchr(section, '\n'))
            continue;
        char *last_dot = strrchr(section, '.');
        *first_dot = *last_dot = '\0';
        if (lower_name(section) && lower_name(last_dot + 1))
            visit(&source,
                  &(struct git_setting){.section = section,
                                        .subsection = first_dot < last_dot ? first_dot + 1 : NULL,
                                        .key = last_dot + 1,
                                        .value = numbered(layout, "VALUE", i)});
    }
}

void git_survey_finish(struct git_survey *survey)
{
    /* A folder of hooks or templates that is shown now may hold an original. */
    for (size_t i = 0; i + 1 < survey->originals.count; i += 2)
        if (sight_shown(survey->layout, survey->originals.items[i]))
            layout_add(survey->layout, ENTRY_REPLACED, survey->originals.items[i])->text =
                survey->originals.items[i + 1];
    git_files_finish(&survey->files);
}
