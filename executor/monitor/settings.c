#include "executor/monitor/settings.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/alloc.h"
#include "lib/io.h"
#include "lib/jsonread.h"
#include "policy/deadline.h"

#define FILE_NAME "settings.json"
#define FORMAT_VERSION 1
#define MAX_FILE_BYTES 4096
#define MAX_DAMAGED_COPIES 100
#define NAME_BYTES 64

struct settings {
    struct loop *loop;
    char *folder;
    const char *variable;
    int64_t override_ms, saved_ms;
    struct error warning;

    STAILQ_HEAD(, settings_change) changes; /* the first is being saved */
    struct task task;
    int dir, file;
    char draft[NAME_BYTES];
    char text[NAME_BYTES];
};

static void read_variable(struct settings *settings)
{
    const char *name = "SANDGLASS_TOOL_TIMEOUT_SECS";

    if (!getenv(name))
        name = "OPENHUMAN_TOOL_TIMEOUT_SECS";
    const char *value = getenv(name);

    settings->override_ms = deadline_override_ms(value);
    if (settings->override_ms)
        settings->variable = name;
    else if (value)
        log_line("warning: %s=\"%.64s\" is ignored: it must be whole seconds from 1 to %" PRId64,
                 name, value, GLOBAL_TIMEOUT_MAX_MS / SECOND_MS);
}

/* Returns -EBADMSG for a damaged file, and -ENOTSUP for one of a later format. */
static int decode(const char *text, size_t length, int64_t *timeout_ms, struct error *error)
{
    json_error_t syntax;
    json_auto_t *root = json_read(text, length, JSON_REJECT_DUPLICATES, &syntax);
    int64_t version = json_integer_value(json_object_get(root, "version"));
    const json_t *timeout = json_object_get(root, "tool_timeout_secs");
    int64_t seconds = json_integer_value(timeout);

    if (!root)
        return error_set(error, EBADMSG, "is damaged (line %d: %s)", syntax.line, syntax.text);
    if (version > FORMAT_VERSION)
        return error_set(error, ENOTSUP,
                         "has format version %" PRId64
                         ", from a newer Sandglass; this one reads %d",
                         version, FORMAT_VERSION);
    if (version != FORMAT_VERSION)
        return error_set(error, EBADMSG, "is damaged (it has no format version)");
    if (timeout && (seconds < 1 || seconds > GLOBAL_TIMEOUT_MAX_MS / SECOND_MS))
        return error_set(error, EBADMSG, "is damaged (tool_timeout_secs is out of range)");
    *timeout_ms = seconds * SECOND_MS;
    return 0;
}

static int read_saved(const struct settings *settings, int64_t *timeout_ms, struct error *error)
{
    CLEANUP_BUFFER struct buffer path = {0};
    char text[MAX_FILE_BYTES];
    struct error cause;

    buffer_printf(&path, "%s/" FILE_NAME, settings->folder);
    CLEANUP_CLOSE int fd = open(buffer_string(&path), O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
        return 0;
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof text);

    if (length < 0)
        return error_system(error, errno, "%s cannot be read", buffer_string(&path));
    int result = decode(text, (size_t)length, timeout_ms, &cause);

    return result < 0 ? error_set(error, -result, "%s %s", path.data, cause.message) : 0;
}

struct settings *settings_open(struct loop *loop, const char *state_dir)
{
    struct settings *settings = xcalloc(1, sizeof *settings);

    settings->loop = loop;
    settings->folder = xstrdup(state_dir);
    settings->dir = settings->file = -1;
    STAILQ_INIT(&settings->changes);
    /* Private daemons share a state folder. */
    snprintf(settings->draft, sizeof settings->draft, "." FILE_NAME ".%d", getpid());
    read_variable(settings);
    if (read_saved(settings, &settings->saved_ms, &settings->warning) < 0)
        log_line("warning: %s: it is ignored, and left as it is", settings->warning.message);
    return settings;
}

void settings_free(struct settings *settings)
{
    if (!settings)
        return;
    fd_close(&settings->file);
    fd_close(&settings->dir);
    free(settings->folder);
    free(settings);
}

struct global_timeout settings_timeout(const struct settings *settings, const struct policy *policy)
{
    int64_t configured =
        settings->saved_ms ? settings->saved_ms : policy_daemon(policy)->tool_timeout_ms;

    return (struct global_timeout){
        .configured_ms = configured,
        .effective_ms = settings->variable ? settings->override_ms : configured,
        .variable = settings->variable,
        .saved = settings->saved_ms != 0,
        .warning = *settings->warning.message ? settings->warning.message : NULL,
    };
}

static void start(struct settings *settings);

static void finish(struct settings *settings, int result, const struct error *error)
{
    struct settings_change *change = STAILQ_FIRST(&settings->changes);

    if (result < 0 && settings->file >= 0)
        unlinkat(settings->dir, settings->draft, 0);
    fd_close(&settings->file);
    fd_close(&settings->dir);
    STAILQ_REMOVE_HEAD(&settings->changes, link);
    bool more = !STAILQ_EMPTY(&settings->changes);

    change->done(change, result, error);
    if (more)
        start(settings);
}

static void fail(struct settings *settings, int code)
{
    struct error error;

    finish(settings, error_system(&error, code, "cannot save %s/" FILE_NAME, settings->folder),
           &error);
}

static void on_folder_synced(struct task *task, int result)
{
    struct settings *settings = CONTAINER_OF(task, struct settings, task);

    /* The new file is in place and in force, so the change cannot be called a failure. */
    if (result < 0 && result != -EINVAL)
        log_line("warning: %s/" FILE_NAME " may not outlast a power cut: %s", settings->folder,
                 strerror(-result));
    finish(settings, 0, NULL);
}

static void on_file_synced(struct task *task, int result)
{
    struct settings *settings = CONTAINER_OF(task, struct settings, task);

    if (result == 0 && renameat(settings->dir, settings->draft, settings->dir, FILE_NAME) < 0)
        result = -errno;
    if (result < 0) {
        fail(settings, -result);
        return;
    }
    settings->saved_ms = STAILQ_FIRST(&settings->changes)->timeout_ms;
    settings->warning.message[0] = '\0';
    task->done = on_folder_synced;
    loop_fsync(settings->loop, task, settings->dir);
}

static void on_written(struct task *task, int result)
{
    struct settings *settings = CONTAINER_OF(task, struct settings, task);

    if (result != (int)strlen(settings->text)) {
        fail(settings, result < 0 ? -result : ENOSPC);
        return;
    }
    task->done = on_file_synced;
    loop_fsync(settings->loop, task, settings->file);
}

static int keep_damaged(const struct settings *settings)
{
    char name[NAME_BYTES];

    for (int copy = 1; copy <= MAX_DAMAGED_COPIES; copy++) {
        snprintf(name, sizeof name, FILE_NAME ".damaged.%d", copy);
        if (linkat(settings->dir, FILE_NAME, settings->dir, name, 0) == 0) {
            log_line("the damaged " FILE_NAME " is kept as %s/%s", settings->folder, name);
            return 0;
        }
        if (errno != EEXIST)
            break;
    }
    return -errno;
}

static int open_draft(struct settings *settings, bool damaged)
{
    if (mkdir(settings->folder, S_IRWXU) < 0 && errno != EEXIST)
        return -errno;
    settings->dir = open(settings->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (settings->dir < 0)
        return -errno;
    int result = damaged ? keep_damaged(settings) : 0;

    if (result < 0)
        return result;
    unlinkat(settings->dir, settings->draft, 0);
    settings->file = openat(settings->dir, settings->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                            S_IRUSR | S_IWUSR);
    return settings->file < 0 ? -errno : 0;
}

static void start(struct settings *settings)
{
    int64_t seconds = STAILQ_FIRST(&settings->changes)->timeout_ms / SECOND_MS, ignored;
    struct error cause, error;
    /* Read again: another daemon, or a person, may have changed the file since our start. */
    int result = read_saved(settings, &ignored, &cause);

    if (result < 0 && result != -EBADMSG) {
        finish(settings, error_set(&error, -result, "%s: move it away to save", cause.message),
               &error);
        return;
    }
    result = open_draft(settings, result == -EBADMSG);
    if (result < 0) {
        fail(settings, -result);
        return;
    }
    if (seconds)
        snprintf(settings->text, sizeof settings->text,
                 "{\"version\": %d, \"tool_timeout_secs\": %" PRId64 "}\n", FORMAT_VERSION,
                 seconds);
    else
        snprintf(settings->text, sizeof settings->text, "{\"version\": %d}\n", FORMAT_VERSION);
    settings->task.done = on_written;
    loop_write(settings->loop, &settings->task, settings->file, settings->text,
               strlen(settings->text));
}

void settings_save(struct settings *settings, struct settings_change *change)
{
    bool idle = STAILQ_EMPTY(&settings->changes);

    STAILQ_INSERT_TAIL(&settings->changes, change, link);
    if (idle)
        start(settings);
}
