#include "executor/sandbox/launcher/git_settings.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>

#include "executor/sandbox/launcher/git_files.h"
#include "executor/sandbox/launcher/git_variables.h"
#include "executor/sandbox/launcher/home.h"
#include "executor/sandbox/launcher/secrets.h"
#include "executor/sandbox/launcher/sight.h"
#include "lib/path.h"

#define MAX_FILE_BYTES (4 * MIB)
#define MAX_NAMED_PATHS 1024
/* An init is outside every job's limits, and looks at a header again for each setting under it. */
#define MAX_WORK_BYTES (16 * MIB)
#define WORK_BYTES_PER_SETTING 64
/* Not in HOME, which a named sandbox keeps when it is built again. */
#define COPIES "/.sandglass/git"
#define UNREADABLE "/.sandglass/git-unreadable"
#define UNREADABLE_LINE "! The original cannot be read from here on.\n"
#define SYSTEM_CONFIG "/etc/gitconfig"
#define OPTIONAL_PREFIX ":(optional)"
#define WITHHELD_COMMAND                                                                           \
    "echo 'sandglass: this command of your git settings is left out, as it seems to hold a "       \
    "credential' >&2; false"

struct survey {
    struct layout *layout;
    const struct git_repository *repository;
    struct git_files files;
    struct strings copied, scanned; /* by `location` */
    struct strings originals;       /* the real path of each copied file, then the copy's text */
    size_t named_paths, work_bytes;
    bool sets_excludes, sets_attributes, system_signs;
};

struct config {
    struct survey *survey;
    struct place place;
    const char *location; /* with only its folder resolved: a relative include starts there */
    bool trusted;         /* no job could have written it, or chosen it */
    bool included;
    struct git_config_writer *copy; /* NULL for a file that the job sees as it is */
};

static void fail(struct survey *survey, int code, const char *path)
{
    host_fail(survey->layout->host, code, path);
}

/* What "~" is to the caller's own git, though it may not be to the job's. */
static const char *callers_home(const struct layout *layout)
{
    return layout->other_home ? layout->other_home : layout->home;
}

/* The sixth field of a user's line, or NULL. */
static const char *home_of(struct layout *layout, const char *name, size_t length)
{
    const struct identity *user = &layout->plan->user;

    if (length == 0)
        return layout->other_home ? layout->other_home : user->home;
    if (strncmp(user->name, name, length) == 0 && !user->name[length])
        return user->home;
    char *text = host_read(layout->host, "/etc/passwd", MAX_FILE_BYTES);
    for (char *line; (line = strsep(&text, "\n"));) {
        if (strncmp(line, name, length) != 0 || line[length] != ':')
            continue;
        for (int skipped = 0; skipped < 5; skipped++)
            strsep(&line, ":");
        return strsep(&line, ":");
    }
    return NULL;
}

/* The absolute path that a value names, or NULL if only git can tell. `folder` may be NULL. */
static const char *expand(struct layout *layout, const char *value, const char *folder)
{
    if (strncmp(value, OPTIONAL_PREFIX, strlen(OPTIONAL_PREFIX)) == 0)
        value += strlen(OPTIONAL_PREFIX);
    if (*value == '~') {
        const char *rest = strchrnul(value, '/');
        const char *home = home_of(layout, value + 1, rest - value - 1);

        return home ? arena_printf(layout->arena, "%s%s", home, rest) : NULL;
    }
    if (*value == '/')
        return arena_string(layout->arena, value);
    return folder && *value && *value != '%' ? path_join(layout->arena, folder, value) : NULL;
}

/* The sandbox has its own of these, so nothing there is the host's to show. */
static bool is_kernel_file(const char *path)
{
    return path_within(path, "/proc") || path_within(path, "/sys") ||
           (path_within(path, "/dev") && !path_within(path, "/dev/shm"));
}

static int look_up(struct survey *survey, const char *path, struct place *place)
{
    if (++survey->named_paths > MAX_NAMED_PATHS) {
        fail(survey, EOVERFLOW, "the more than 1024 files that your git settings name");
        return -ENOENT;
    }
    int result = host_resolve(survey->layout->host, path, place);
    return is_kernel_file(place->path) ? -ENOENT : result;
}

/* -ENOENT too if the profile hides it, and -EISDIR if it is no regular file. */
static int find_config(struct survey *survey, const char *path, bool trusted, struct config *config)
{
    struct layout *layout = survey->layout;
    struct place folder;

    *config = (struct config){.survey = survey, .place.path = "/"};
    int result = look_up(survey, path, &config->place);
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
static int read_config(struct config *config)
{
    struct survey *survey = config->survey;
    const struct place *place = &config->place;

    if (place->status.st_size > MAX_FILE_BYTES)
        fail(survey, EFBIG, place->path);
    const char *text = host_read(survey->layout->host, place->path, MAX_FILE_BYTES);
    if (!text)
        return config->included; /* git passes over only a global file that it cannot open */
    int result = git_config_parse(text, place->status.st_size, visit, config);
    if (result < 0)
        fail(survey, -result, place->path);
    return MAX(result, 0);
}

static bool is_first_visit(struct strings *visited, const struct config *config)
{
    if (strings_contain(visited, config->location))
        return false;
    strings_add(config->survey->layout->arena, visited, config->location);
    return true;
}

static void scan(struct config *config)
{
    if (is_first_visit(&config->survey->scanned, config))
        read_config(config);
}

/* Another repository's remotes and branches are no settings of the user's. */
static bool belongs_to_a_repository(struct layout *layout, const char *path)
{
    const char *head = path_join(layout->arena, path_parent(layout->arena, path), "HEAD");
    struct stat status;

    return !sight_shown(layout, path) && host_lstat(layout->host, head, &status) == 0;
}

/* The text of the copy. Where git would stop at the original, it stops at the same line of this. */
static const char *filter(struct config *config)
{
    struct survey *survey = config->survey;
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
    if (copy.text.failed)
        fail(survey, ENOMEM, config->place.path);
    buffer_free(&copy.text);
    if (text && !sight_shown(layout, config->place.path)) {
        strings_add(layout->arena, &survey->originals, config->place.path);
        strings_add(layout->arena, &survey->originals, text);
    }
    return text ? text : "";
}

/* Returns the copy's path. */
static const char *add_copy(struct config *config)
{
    struct survey *survey = config->survey;
    struct layout *layout = survey->layout;
    const char *path = path_join(layout->arena, COPIES, config->location + 1);

    if (is_first_visit(&survey->copied, config)) {
        const char *text = filter(config);
        layout_add(layout, ENTRY_FILE, path)->text = text;
    }
    return path;
}

/* For an include that cannot be rewritten, because the job sees the file that has it. */
static void include_in_place(struct config *config)
{
    struct layout *layout = config->survey->layout;

    if (strcmp(config->location, path_join(layout->arena, layout->home, ".gitconfig")) == 0)
        return;
    layout_add_way(layout, &config->place);
    if (sight_shown(layout, config->place.path)) {
        scan(config);
        return;
    }
    const char *copy = add_copy(config);
    layout_add(layout, ENTRY_SYMLINK, config->place.path)->text = copy;
}

/* The file system of a folder that has nothing to do with this job may hang, so it is not asked. */
static bool meets_link(const struct layout *layout, const char *path)
{
    bool found = false;

    for (const char *end = path; !found && *end;) {
        struct statx status;

        end = strchrnul(end + 1, '/');
        const char *part = arena_copy(layout->arena, path, end - path);
        if (!part ||
            statx(AT_FDCWD, part, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
                  STATX_TYPE, &status) < 0 ||
            ((status.stx_attributes & (STATX_ATTR_MOUNT_ROOT | STATX_ATTR_AUTOMOUNT)) &&
             !path_within(layout->workspace, part) && !path_within(callers_home(layout), part)))
            break;
        found = S_ISLNK(status.stx_mode);
    }
    return found;
}

/* Where `path` leads if that is through a link, else NULL. A failure is none of the sandbox's. */
static const char *follow_links(struct layout *layout, const char *path)
{
    char real[PATH_MAX];

    return meets_link(layout, path) && realpath(path, real) ? arena_string(layout->arena, real)
                                                            : NULL;
}

/*
 * The folder that a `gitdir` pattern starts with, if git would not find it in the box; else NULL.
 * `./` and `~/` start where they did for the original. A job is in its workspace by the real path,
 * so links are followed too. Moves `pattern` to the slash after that folder.
 */
static const char *resolve_pattern(const struct config *config, const char **pattern)
{
    struct layout *layout = config->survey->layout;
    const char *start = *pattern, *folder = NULL;
    const char *slash = memrchr(start, '/', strcspn(start, "*?[\\"));
    bool is_here = strncmp(start, "./", 2) == 0, is_home = strncmp(start, "~/", 2) == 0;

    if (!is_here && !is_home && *start != '/')
        return NULL;
    if (*start != '/') {
        folder = is_here ? path_parent(layout->arena, config->place.path) : callers_home(layout);
        *pattern = ++start;
    }
    const char *spelled =
        arena_printf(layout->arena, "%s%.*s", folder ? folder : "", (int)(slash - start), start);
    const char *real = config->trusted && spelled ? follow_links(layout, spelled) : NULL;
    if (real) {
        *pattern = slash;
        return real;
    }
    return is_home ? layout->other_home : folder;
}

/* A URL's password must not get in. */
static const char *rewrite_condition(const struct config *config, const char *condition)
{
    struct arena *arena = config->survey->layout->arena;
    CLEANUP_BUFFER struct buffer out = {0};
    const char *colon = strchr(condition, ':'), *pattern = colon ? colon + 1 : "";
    size_t length;
    const char *login = secrets_find_user_info(condition, &length);

    if (login && (memchr(login, ':', length) || secrets_in_text(login)))
        return arena_printf(arena, "%.*s*%s", (int)(login - condition), condition, login + length);
    const char *folder = strncmp(condition, "gitdir", strlen("gitdir")) == 0
                             ? resolve_pattern(config, &pattern)
                             : NULL;
    if (!folder)
        return condition;
    buffer_append(&out, condition, colon + 1 - condition);
    for (const char *at = folder + (strcmp(folder, "/") == 0); *at; at++)
        buffer_printf(&out, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at == '\n' ? '?' : *at);
    buffer_append_string(&out, pattern);
    if (out.failed)
        fail(config->survey, ENOMEM, config->place.path);
    return arena_string(arena, buffer_string(&out));
}

/* These return whether the setting, which they may alter, goes into the copy. */
static bool follow_include(const struct config *from, struct git_setting *setting)
{
    struct layout *layout = from->survey->layout;
    const char *path = expand(layout, setting->value, path_parent(layout->arena, from->location));
    struct config config;

    int result = path ? find_config(from->survey, path, from->trusted, &config) : 0;
    if (result == -ENOENT)
        return false;
    config.included = true;
    if (result != 0) {
        layout_add(layout, ENTRY_FILE, UNREADABLE)->text = UNREADABLE_LINE;
        setting->value = UNREADABLE;
    } else if (path && from->copy) {
        setting->value = add_copy(&config);
    } else if (path) {
        include_in_place(&config);
    }
    if (setting->subsection)
        setting->subsection = rewrite_condition(from, setting->subsection);
    return true;
}

/* A template's `config` becomes a new repository's, and so is filtered like any other. */
static void filter_template(struct survey *survey, const char *folder)
{
    struct layout *layout = survey->layout;
    struct config config;

    if (find_config(survey, path_join(layout->arena, folder, "config"), true, &config) != 0 ||
        !is_first_visit(&survey->scanned, &config))
        return;
    config.included = true;
    filter(&config);
}

static bool follow_path(const struct config *from, enum git_key_kind kind,
                        struct git_setting *setting)
{
    struct survey *survey = from->survey;
    struct layout *layout = survey->layout;
    const char *path = expand(layout, setting->value, NULL);
    bool relative = !path;
    struct place place;

    if (relative && survey->repository)
        path = expand(layout, setting->value, survey->repository->top);
    if (!path || look_up(survey, path, &place) < 0)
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

static void visit(void *context, const struct git_setting *original)
{
    const struct config *config = context;
    struct survey *survey = config->survey;
    struct git_setting setting = *original;

    if (survey->layout->host->failure)
        return;
    survey->work_bytes += WORK_BYTES_PER_SETTING + strlen(setting.section) +
                          strlen(setting.subsection ? setting.subsection : "");
    if (survey->work_bytes > MAX_WORK_BYTES)
        fail(survey, EFBIG, config->place.path);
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

static void scan_if_shown(struct survey *survey, const char *path, bool trusted)
{
    struct config config;

    if (find_config(survey, path, trusted, &config) == 0 &&
        sight_shown(survey->layout, config.place.path)) {
        layout_add_way(survey->layout, &config.place);
        scan(&config);
    }
}

static void write_plain(struct git_config_writer *out, const char *section, const char *key,
                        const char *value)
{
    git_config_write(out, &(struct git_setting){.section = section, .key = key, .value = value});
}

static const char *in_config_home(const struct layout *layout, const char *name)
{
    const char *folder = home_variable(layout, "XDG_CONFIG_HOME");

    return path_join(
        layout->arena,
        *folder == '/' ? folder : path_join(layout->arena, callers_home(layout), ".config"), name);
}

/* Shows the file that git uses when `key` is unset, and sets that if git would look elsewhere. */
static void show_default(struct survey *survey, enum git_key_kind kind, const char *name,
                         const char *key, struct git_config_writer *out)
{
    struct layout *layout = survey->layout;
    const char *usual =
        path_join(layout->arena, path_join(layout->arena, layout->home, ".config"), name);
    struct place place;
    const char *path;

    if (look_up(survey, in_config_home(layout, name), &place) < 0)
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
static void add_global(struct survey *survey)
{
    struct layout *layout = survey->layout;
    const char *path = path_join(layout->arena, layout->home, ".gitconfig");
    const char *chosen = named_by(layout, "GIT_CONFIG_GLOBAL");
    const char *system = named_by(layout, "GIT_CONFIG_SYSTEM");
    struct git_config_writer start = {0};
    struct git_config_writer end = {0};
    struct config before;
    struct config first;
    struct config last;

    bool has_first =
        !*chosen && find_config(survey, in_config_home(layout, "git/config"), true, &first) == 0;
    bool has_last =
        find_config(survey,
                    *chosen ? chosen : path_join(layout->arena, callers_home(layout), ".gitconfig"),
                    true, &last) == 0;
    if (*system && find_config(survey, system, true, &before) == 0)
        write_plain(&start, "include", "path", add_copy(&before));
    if (has_first && has_last)
        write_plain(&start, "include", "path", add_copy(&first));
    const char *text = has_last ? filter(&last) : has_first ? filter(&first) : "";
    git_variables_visit(layout, visit,
                        &(struct config){survey, .place.path = path, .location = path,
                                         .trusted = true, .copy = &end});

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
    if (defaults.text.failed || start.text.failed || end.text.failed)
        fail(survey, ENOMEM, path);
    buffer_free(&defaults.text);
    buffer_free(&start.text);
    buffer_free(&end.text);
    if (text && *text)
        layout_add(layout, ENTRY_FILE, path)->text = text;
}

static void add_local(struct survey *survey, const struct git_repository *repository)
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

    scan_if_shown(survey, path_join(layout->arena, repository->common, "config"), false);
    scan_if_shown(survey, path_join(layout->arena, repository->private, "config.worktree"), false);
    for (size_t i = 0; i < repository->submodules.count; i++)
        scan_if_shown(survey, path_join(layout->arena, repository->submodules.items[i], "config"),
                      false);
    /* These can be, or hold, links into the home. */
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        if (look_up(survey, path_join(layout->arena, repository->common, lists[i].name), &place) ==
                0 &&
            !sight_hidden(layout, &place)) {
            git_files_show(&survey->files, lists[i].kind, &place, false, &path);
            layout_add_way(layout, &place);
        }
}

/*
 * Only the workspace's own repository is read, but one below it or one made later may name a list
 * too. So those with the usual names, such as ~/.gitignore_work, are shown in any case.
 */
static void show_usual_lists(struct survey *survey, const char *folder, const char *prefix)
{
    static const enum git_key_kind kinds[] = {GIT_KEY_EXCLUDES, GIT_KEY_ATTRIBUTES};
    struct layout *layout = survey->layout;
    struct place place;
    /* A link on the way may be made again for another setting, and must stay one. */
    DIR *listing =
        host_resolve(layout->host, folder, &place) == 0 && !place.symlinks ? opendir(folder) : NULL;

    for (const struct dirent *at; listing && (at = readdir(listing));) {
        for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
            if (strncmp(at->d_name, prefix, strlen(prefix)) != 0 ||
                !git_files_is_named_for(kinds[i], at->d_name))
                continue;
            const char *spelled = path_join(layout->arena, folder, at->d_name), *path;
            if (look_up(survey, spelled, &place) == 0 && !sight_hidden(layout, &place) &&
                git_files_is_named_for(kinds[i], place.path) &&
                git_files_show(&survey->files, kinds[i], &place, false, &path) &&
                strcmp(path, spelled) != 0)
                layout_add(layout, ENTRY_SYMLINK, spelled)->text = path;
        }
    }
    if (listing)
        closedir(listing);
}

/* A folder of hooks or templates that is shown now may hold an original. */
static void cover_originals(struct survey *survey)
{
    for (size_t i = 0; i + 1 < survey->originals.count; i += 2)
        if (sight_shown(survey->layout, survey->originals.items[i]))
            layout_add(survey->layout, ENTRY_REPLACED, survey->originals.items[i])->text =
                survey->originals.items[i + 1];
}

void git_settings_survey(struct layout *layout, const struct git_repository *repository)
{
    struct survey survey = {.layout = layout, .repository = repository, .files.layout = layout};

    scan_if_shown(&survey, SYSTEM_CONFIG, true);
    add_global(&survey);
    if (repository)
        add_local(&survey, repository);
    show_usual_lists(&survey, layout->home, ".git");
    show_usual_lists(&survey, path_join(layout->arena, layout->home, ".config/git"), "");
    cover_originals(&survey);
    git_files_finish(&survey.files);
}
