#include "executor/launcher/git_settings.h"

#include <limits.h>
#include <string.h>

#include "executor/launcher/git_paths.h"
#include "executor/launcher/git_survey.h"
#include "executor/launcher/home.h"
#include "executor/launcher/sight.h"
#include "lib/path.h"

#define SYSTEM_CONFIG "/etc/gitconfig"

static void write_plain(struct git_config_writer *out, const char *section, const char *key,
                        const char *value)
{
    git_config_write(out, &(struct git_setting){.section = section, .key = key, .value = value});
}

static const char *in_config_home(const struct layout *layout, const char *name)
{
    const char *folder = home_variable(layout, "XDG_CONFIG_HOME");

    return path_join(layout->arena,
                     *folder == '/' ? folder
                                    : path_join(layout->arena, git_paths_home(layout), ".config"),
                     name);
}

/* Shows the file that git uses when `key` is unset, and sets that if git would look elsewhere. */
static void show_default(struct git_survey *survey, enum git_key_kind kind, const char *name,
                         const char *key, struct git_config_writer *out)
{
    struct layout *layout = survey->layout;
    const char *usual =
        path_join(layout->arena, path_join(layout->arena, layout->home, ".config"), name);
    struct place place;
    const char *path;

    if (git_survey_look_up(survey, in_config_home(layout, name), &place) < 0)
        return;
    git_files_show(&survey->files, kind, &place, true, &path);
    if (strcmp(path, usual) != 0)
        write_plain(out, "core", key, path);
}

static const char *named_by(const struct layout *layout, const char *variable)
{
    const char *path = home_variable(layout, variable);

    return *path ? path_from(layout->arena, layout->workspace, path) : "";
}

/*
 * One ~/.gitconfig stands for git's two global files, wherever the caller's variables put them, and
 * for the other settings that those variables give.
 */
static void add_global(struct git_survey *survey)
{
    struct layout *layout = survey->layout;
    const char *path = path_join(layout->arena, layout->home, ".gitconfig");
    const char *chosen = named_by(layout, "GIT_CONFIG_GLOBAL");
    const char *system = named_by(layout, "GIT_CONFIG_SYSTEM");
    struct git_config_writer start = {0};
    struct git_config_writer end = {0};
    struct git_source before;
    struct git_source first;
    struct git_source last;

    bool has_first = !*chosen && git_survey_find(survey, in_config_home(layout, "git/config"), true,
                                                 &first) == 0;
    bool has_last =
        git_survey_find(survey,
                        *chosen ? chosen
                                : path_join(layout->arena, git_paths_home(layout), ".gitconfig"),
                        true, &last) == 0;
    if (*system && git_survey_find(survey, system, true, &before) == 0)
        write_plain(&start, "include", "path", git_survey_add_copy(&before));
    if (has_first && has_last)
        write_plain(&start, "include", "path", git_survey_add_copy(&first));
    const char *text = has_last    ? git_survey_filter(&last)
                       : has_first ? git_survey_filter(&first)
                                   : "";
    git_survey_filter_variables(survey, path, &end);

    struct git_config_writer defaults = {0};
    if (!survey->sets_excludes)
        show_default(survey, GIT_KEY_EXCLUDES, "git/ignore", "excludesfile", &defaults);
    if (!survey->sets_attributes)
        show_default(survey, GIT_KEY_ATTRIBUTES, "git/attributes", "attributesfile", &defaults);
    if (survey->system_signs) {
        write_plain(&defaults, "commit", "gpgsign", "false");
        write_plain(&defaults, "tag", "gpgsign", "false");
    }
    text = arena_printf(layout->arena, "%s%s%s%s", buffer_string(&defaults.text),
                        buffer_string(&start.text), text, buffer_string(&end.text));
    buffer_free(&defaults.text);
    buffer_free(&start.text);
    buffer_free(&end.text);
    if (*text)
        layout_add(layout, ENTRY_FILE, path)->text = text;
}

static void add_local(struct git_survey *survey, const struct git_repository *repository)
{
    static const struct {
        const char *name;
        enum git_key_kind kind;
    } lists[] = {
        {"info/exclude", GIT_KEY_EXCLUDES},
        {"info/attributes", GIT_KEY_ATTRIBUTES},
        {"hooks", GIT_KEY_HOOKS},
    };
    struct layout *layout = survey->layout;
    struct place place;
    const char *path;

    git_survey_scan_if_shown(survey, path_join(layout->arena, repository->common, "config"), false);
    git_survey_scan_if_shown(
        survey, path_join(layout->arena, repository->private, "config.worktree"), false);
    for (size_t i = 0; i < repository->submodules.count; i++)
        git_survey_scan_if_shown(
            survey, path_join(layout->arena, repository->submodules.items[i], "config"), false);
    /* These can be, or hold, links into the home. */
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        if (git_survey_look_up(survey, path_join(layout->arena, repository->common, lists[i].name),
                               &place) == 0 &&
            !sight_hidden(layout, &place)) {
            if (lists[i].kind == GIT_KEY_HOOKS && place.symlinks)
                git_survey_name(survey, GIT_NAMED_HOOKS, place.spelled);
            git_files_show(&survey->files, lists[i].kind, &place, false, &path);
            layout_add_way(layout, &place);
        }
}

static int is_list(const struct dirent *entry)
{
    return git_files_is_named_for(GIT_KEY_EXCLUDES, entry->d_name) ||
           git_files_is_named_for(GIT_KEY_ATTRIBUTES, entry->d_name);
}

static int is_git_list(const struct dirent *entry)
{
    return strncmp(entry->d_name, ".git", strlen(".git")) == 0 && is_list(entry);
}

static void find_lists(struct layout *layout, const char *folder, host_filter *filter)
{
    struct place place;

    /* A link on the way may be made again for another setting, and must stay one. */
    if (host_resolve(layout->host, folder, &place) == 0 && !place.symlinks)
        host_list(layout->host, folder, filter, INT_MAX, &layout->usual_git_lists);
}

void git_settings_find_lists(struct layout *layout)
{
    if (!layout->home)
        return;
    find_lists(layout, layout->home, is_git_list);
    find_lists(layout, path_join(layout->arena, layout->home, ".config/git"), is_list);
}

/*
 * Only the workspace's own repository is read, but one below it or one made later may name a list
 * too. So those with the usual names, such as ~/.gitignore_work, are shown in any case.
 */
static void show_usual_list(struct git_survey *survey, const char *spelled)
{
    static const enum git_key_kind kinds[] = {GIT_KEY_EXCLUDES, GIT_KEY_ATTRIBUTES};
    struct layout *layout = survey->layout;
    struct place place;
    const char *path;

    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++)
        if (git_files_is_named_for(kinds[i], spelled) &&
            git_survey_look_up(survey, spelled, &place) == 0 && !sight_hidden(layout, &place) &&
            git_files_is_named_for(kinds[i], place.path) &&
            git_files_show(&survey->files, kinds[i], &place, false, &path) &&
            strcmp(path, spelled) != 0)
            layout_add(layout, ENTRY_SYMLINK, spelled)->text = path;
}

void git_settings_survey(struct layout *layout, const struct git_repository *repository)
{
    struct git_survey survey = {
        .layout = layout, .top = repository ? repository->top : NULL, .files.layout = layout};

    git_survey_scan_if_shown(&survey, SYSTEM_CONFIG, true);
    add_global(&survey);
    if (repository)
        add_local(&survey, repository);
    for (size_t i = 0; i < layout->usual_git_lists.count; i++)
        show_usual_list(&survey, layout->usual_git_lists.items[i]);
    git_survey_finish(&survey);
}
