#include "tools/cli/news.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "lib/client/blocked.h"
#include "lib/client/changes.h"
#include "lib/error.h"
#include "lib/text.h"

#define LEFTOVERS_NAMED 3
#define UNSAVED_NAMED 5
#define LEFTOVER_MAX_BYTES 60

void news_tell_clamps(const struct sandglass_message *message)
{
    json_auto_t *clamps = answer_parse(message, "limits.clamped");

    for (size_t i = 0; i < json_array_size(clamps); i++) {
        const char *sentence = json_string_value(json_array_get(clamps, i));

        if (sentence)
            log_line("%s", sentence);
    }
}

void news_tell_published(const struct sandglass_message *message)
{
    json_auto_t *published = answer_parse(message, "published");

    for (size_t i = 0; i < json_array_size(published); i++)
        log_line("port %" PRId64 " is at http://localhost:%" PRId64 "/",
                 member_int(json_array_get(published, i), "port"),
                 member_int(json_array_get(published, i), "host_port"));
}

void news_tell_approval(struct sandglass_message *status)
{
    const char *state = sandglass_get_string(status, "state");
    const char *id = sandglass_get_string(status, "id");

    if (state && id && strcmp(state, "pending_approval") == 0)
        log_line("waiting for approval: sandglass approve %s", id);
}

static void tell_leftovers(const json_t *leftovers)
{
    CLEANUP_BUFFER struct buffer names = {0};
    size_t count = json_array_size(leftovers);

    for (size_t i = 0; i < MIN(count, LEFTOVERS_NAMED); i++) {
        buffer_append_string(&names, i > 0 ? ", " : "");
        text_append_abridged(&names, member_string(json_array_get(leftovers, i), "command"),
                             LEFTOVER_MAX_BYTES);
    }
    if (count > LEFTOVERS_NAMED)
        buffer_append_string(&names, ", and more");
    if (count > 0)
        log_line("killed what the job left running: %s", buffer_string(&names));
}

const char *news_workspace_elsewhere(struct sandglass_message *message)
{
    const char *workspace = sandglass_get_string(message, "workspace");
    char here[PATH_MAX];

    return workspace && getcwd(here, sizeof(here)) && strcmp(here, workspace) == 0 ? NULL
                                                                                   : workspace;
}

void news_tell_blocked(struct sandglass_message *message)
{
    json_auto_t *blocked = answer_parse(message, "blocked");
    int64_t omitted = sandglass_get_int(message, "blocked_omitted", 0);

    for (size_t i = 0; i < json_array_size(blocked); i++) {
        CLEANUP_BUFFER struct buffer line = {0};

        blocked_append(&line, json_array_get(blocked, i), news_workspace_elsewhere(message));
        log_line("blocked: %s", line.data);
    }
    if (omitted > 0)
        log_line("blocked: %" PRId64 " more", omitted);
}

static void tell_changes(struct sandglass_message *message, bool is_status)
{
    json_auto_t *changes = answer_parse(message, is_status ? "result.changes" : "changes");
    const char *id = sandglass_get_string(message, "id") ?: "";
    CLEANUP_BUFFER struct buffer counts = {0}, unsaved = {0};

    changes_append_counts(&counts, changes);
    changes_append_unsaved(&unsaved, changes, UNSAVED_NAMED);
    if (counts.length)
        log_line("the job %s; see `sandglass diff %s`, or `sandglass undo %s`", counts.data, id,
                 id);
    if (unsaved.length)
        log_line("not saved for undo: %s", unsaved.data);
}

void news_tell_ending(struct sandglass_message *message)
{
    bool is_status = sandglass_get_string(message, "state") != NULL;
    const char *reason = sandglass_get_string(message, "reason");
    const char *signal = sandglass_get_string(message, is_status ? "result.signal" : "signal");
    const char *text =
        sandglass_get_string(message, is_status ? "result.error.message" : "error.message");
    json_auto_t *leftovers = answer_parse(message, is_status ? "result.leftovers" : "leftovers");

    /* As in a shell, death by SIGPIPE is not reported. */
    if (!reason || (strcmp(reason, "signaled") == 0 && signal && strcmp(signal, "SIGPIPE") == 0))
        return;
    if (text && (strcmp(reason, "exited") == 0 || strncmp(text, reason, strlen(reason)) == 0))
        log_line("%s", text);
    else if (text)
        log_line("%s: %s", reason, text);
    tell_leftovers(leftovers);
    tell_changes(message, is_status);
    /* After a success, what was refused evidently did not matter. */
    if (sandglass_exit_status(message) != 0)
        news_tell_blocked(message);
}
