#include "executor/launcher/inquiry.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "lib/archive.h"
#include "lib/path.h"

/* These bound the time that a failure takes. The command's and stderr's come first. */
#define MAX_MENTIONS 512
#define MAX_FOLDERS 16
#define MAX_SEARCHED_FOLDERS 64
#define SHEBANG_BYTES 256
#define FIRST_LETTER 'a'

/* What Node and git leave out of a name that they could not find. */
static const char *const endings[] = {"", ".js", ".ts", ".json", ".git"};

static struct arena *arena_of(const struct inquiry *inquiry)
{
    return inquiry->views.layout->arena;
}

static const char *expand_home(const struct inquiry *inquiry, const char *text)
{
    static const char *const spellings[] = {"~", "$HOME", "${HOME}"};

    for (size_t i = 0; i < ARRAY_LENGTH(spellings); i++)
        if (path_within(text, spellings[i]))
            return arena_printf(arena_of(inquiry), "%s%s", inquiry->home,
                                text + strlen(spellings[i]));
    return text;
}

/* As after `cd sub` or "Entering directory", or beside a source file that includes "../x.h". */
static void note_folder(struct inquiry *inquiry, const char *text, bool entered)
{
    const char *path = path_from(arena_of(inquiry), inquiry->folders.items[0], text);
    struct stat status;

    if (inquiry->folders.count == MAX_FOLDERS || stat(path, &status) < 0)
        return;
    path = S_ISDIR(status.st_mode) ? path : path_parent(arena_of(inquiry), path);
    inquiry->moved |= entered;
    if ((entered || path_within(path, inquiry->views.layout->workspace)) &&
        !strings_contain(&inquiry->folders, path))
        strings_add(arena_of(inquiry), &inquiry->folders, arena_string(arena_of(inquiry), path));
}

static void add(void *context, const char *text, enum mention_use use)
{
    struct inquiry *inquiry = context;

    if (inquiry->mentions.count == MAX_MENTIONS)
        return;
    text = expand_home(inquiry, text);
    /* A shell leaves a pattern as it is when the folder is out of sight. */
    if (use == USE_READ && strchr(path_name(text), '*') && strchr(text, '/'))
        text = path_parent(arena_of(inquiry), text);
    const char *mention = arena_printf(arena_of(inquiry), "%c%s", FIRST_LETTER + use, text);
    if (strings_contain(&inquiry->mentions, mention))
        return;
    strings_add(arena_of(inquiry), &inquiry->mentions, mention);
    if (use == USE_ENTER || strchr(text, '/'))
        note_folder(inquiry, text, use == USE_ENTER);
}

static bool exists(const char *path)
{
    return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Most words with no slash name no file, and must not use up MAX_MENTIONS. */
void inquiry_add_printed(void *context, const char *text, enum mention_use use)
{
    struct inquiry *inquiry = context;
    const struct strings *folders = &inquiry->folders;

    if (use != USE_READ || text[0] == '/' || strncmp(text, "../", strlen("../")) == 0) {
        add(inquiry, text, use);
        return;
    }
    bool is_near = false;
    for (size_t i = 0; !is_near && i < (inquiry->moved ? folders->count : 1); i++)
        is_near = exists(path_join(arena_of(inquiry), folders->items[i], text));
    /* Git names a file from the top of the work tree, wherever it was started. */
    const char *from_top = path_join(arena_of(inquiry), inquiry->views.layout->workspace, text);
    if (!is_near && exists(from_top))
        add(inquiry, from_top, use);
    else if (is_near || strchr(text, '/'))
        add(inquiry, text, use);
}

void inquiry_add_traced(void *context, const char *text, enum mention_use use)
{
    struct inquiry *inquiry = context;

    strings_add(arena_of(inquiry), &inquiry->traced,
                arena_printf(arena_of(inquiry), "%c%s", FIRST_LETTER + use, text));
}

static const char *variable(const struct strings *env, const char *start)
{
    for (size_t i = 0; i < env->count; i++)
        if (strncmp(env->items[i], start, strlen(start)) == 0)
            return env->items[i] + strlen(start);
    return "";
}

/* A write replaces its file, so it may be the removal of the old one that was refused. */
static void add_transferred(struct inquiry *inquiry, const char *const *argv)
{
    bool writes = strcmp(argv[TRANSFER_VERB], TRANSFER_WRITE) == 0;

    add(inquiry, argv[TRANSFER_PATH], writes ? USE_CREATE : USE_READ);
    if (writes)
        add(inquiry, argv[TRANSFER_PATH], USE_REMOVE);
}

void inquiry_begin(struct inquiry *inquiry, const struct command *command, int out)
{
    inquiry->out = out;
    inquiry->home = variable(&command->env, "HOME=");
    inquiry->search_path = variable(&command->env, "PATH=");
    strings_add(arena_of(inquiry), &inquiry->folders, command->cwd);
    if (command->transfer && command->argv.count > TRANSFER_PATH)
        add_transferred(inquiry, command->argv.items);
    else if (mentions_in_arguments(&command->argv, add, inquiry))
        inquiry->hints = HINT_PUSHES;
    inquiry->in_command = inquiry->mentions.count;
}

/* A path is reported once, and writes are checked first: to allow one allows the read too. */
static bool check(struct inquiry *inquiry, const char *path, enum mention_use use, uint32_t count)
{
    struct blocked_report report;

    if (mention_writes(use))
        strings_add(arena_of(inquiry), &inquiry->changed, path);
    if (!obstacle_find(&inquiry->views, path, use, inquiry->hints, &report))
        return false;
    /* The write was passed over, as perhaps meant for a private file. To read would not help. */
    if (report.grant == GRANT_READ && use == USE_READ && strings_contain(&inquiry->changed, path)) {
        report.kind = BLOCKED_WRITE;
        report.grant = NO_GRANT;
        report.remedy[0] = '\0';
        snprintf(report.reason, sizeof(report.reason),
                 "it is out of sight, in a folder that is the job's own");
    }
    if (report.target[0] && strings_contain(&inquiry->reported, report.target))
        return true;
    report.count = count;
    if (inquiry->reported.count == inquiry->max_reports) {
        inquiry->omitted += count;
        return true;
    }
    strings_add(arena_of(inquiry), &inquiry->reported,
                arena_string(arena_of(inquiry), report.target));
    io_write_all(inquiry->out, &report, sizeof(report));
    return true;
}

/* execve() says the same of a script whose interpreter is missing as of a missing script. */
static void check_interpreter(struct inquiry *inquiry, const char *script)
{
    char head[SHEBANG_BYTES];
    struct stat status;

    if (stat(script, &status) < 0 || !S_ISREG(status.st_mode) ||
        io_read_small(AT_FDCWD, script, head, sizeof(head)) < 2 || strncmp(head, "#!", 2) != 0)
        return;
    char *interpreter = head + 2 + strspn(head + 2, " \t");
    interpreter[strcspn(interpreter, " \t\r\n")] = '\0';
    if (interpreter[0] == '/')
        check(inquiry, interpreter, USE_PROGRAM, 1);
}

/* Up to the first that the job could run: one before it would have run outside. */
static void search_for_program(struct inquiry *inquiry, const char *name)
{
    char *rest = arena_string(arena_of(inquiry), inquiry->search_path);
    const char *folder;

    for (int i = 0; i < MAX_SEARCHED_FOLDERS && (folder = strsep(&rest, ":")); i++) {
        const char *path = path_join(arena_of(inquiry), folder, name);

        if (folder[0] != '/')
            continue;
        if (faccessat(AT_FDCWD, path, X_OK, 0) == 0) {
            check_interpreter(inquiry, path);
            return;
        }
        if (check(inquiry, path, USE_PROGRAM, 1))
            return;
    }
}

static void check_path(struct inquiry *inquiry, const char *text, enum mention_use use)
{
    const struct strings *folders = &inquiry->folders;
    bool climbs = strncmp(text, "../", strlen("../")) == 0;
    size_t tried = climbs || (inquiry->moved && text[0] != '/') ? folders->count : 1;

    for (size_t i = 0; i < tried; i++) {
        const char *path = path_from(arena_of(inquiry), folders->items[i], text);

        if (use == USE_REMOVE && readlink(path, &(char){0}, 1) > 0)
            return; /* it is the link that was meant, and not where it leads */
        /* From this folder it would have worked, and this may be where the job was. */
        if (tried > 1 && mention_writes(use) && faccessat(AT_FDCWD, path, F_OK, 0) < 0 &&
            faccessat(AT_FDCWD, path_parent(arena_of(inquiry), path), W_OK, 0) == 0)
            return;
        if (faccessat(AT_FDCWD, path, F_OK, 0) < 0)
            continue;
        if (!check(inquiry, path, use, 1) && use == USE_PROGRAM)
            check_interpreter(inquiry, path);
        return;
    }
    for (size_t i = 0; i < tried; i++) {
        const char *path = path_from(arena_of(inquiry), folders->items[i], text);
        bool may_lack_ending = use == USE_READ && (climbs || text[0] == '/');

        for (size_t j = 0; j < (may_lack_ending ? ARRAY_LENGTH(endings) : 1); j++)
            if (check(inquiry, arena_printf(arena_of(inquiry), "%s%s", path, endings[j]), use, 1))
                return;
    }
}

static void check_all(struct inquiry *inquiry, bool writes)
{
    const struct strings *traced = &inquiry->traced;

    for (size_t i = 0, next; i < traced->count; i = next) {
        enum mention_use use = traced->items[i][0] - FIRST_LETTER;

        for (next = i; next < traced->count && strcmp(traced->items[next], traced->items[i]) == 0;)
            next++;
        if (writes == (use != USE_READ))
            check(inquiry, traced->items[i] + 1, use, (uint32_t)(next - i));
    }
    for (size_t i = 0; i < inquiry->mentions.count; i++) {
        enum mention_use use = inquiry->mentions.items[i][0] - FIRST_LETTER;
        const char *text = inquiry->mentions.items[i] + 1;

        if (writes != mention_writes(use))
            continue;
        inquiry->hints |= i < inquiry->in_command ? HINT_IN_COMMAND : 0;
        if (use == USE_PROGRAM && !strchr(text, '/'))
            search_for_program(inquiry, text);
        else
            check_path(inquiry, text, use);
        inquiry->hints &= ~HINT_IN_COMMAND;
    }
}

void inquiry_conclude(struct inquiry *inquiry, size_t max_reports)
{
    inquiry->max_reports = max_reports;
    strings_sort(&inquiry->traced);
    check_all(inquiry, true);
    check_all(inquiry, false);
    const struct blocked_report rest = {.grant = NO_GRANT, .count = inquiry->omitted};
    if (rest.count > 0)
        io_write_all(inquiry->out, &rest, sizeof(rest));
}
