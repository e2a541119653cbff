#include "tools/cli/help.h"

#include <string.h>

#include "tools/cli/view.h"

#define HELP_COLUMN 26

/* Appends each line of `lines` after `prefix`; the first line after `first` instead. */
static void append_lines(struct buffer *out, const char *first, const char *prefix,
                         const char *lines)
{
    do {
        size_t length = strcspn(lines, "\n");

        buffer_printf(out, "%s%.*s\n", first, (int)length, lines);
        lines += length + (lines[length] == '\n');
        first = prefix;
    } while (*lines);
}

static void append_heading(struct buffer *out, const char *heading)
{
    buffer_append_byte(out, '\n');
    view_append(out, STYLE_BOLD, heading);
    buffer_append_byte(out, '\n');
}

static void append_usage(struct buffer *out, const struct invocation *call)
{
    const struct command *command = call->command;
    const char *usage = command->usage ? command->usage : "";
    const char *space = *usage ? " " : "";
    CLEANUP_BUFFER struct buffer first = {0};
    CLEANUP_BUFFER struct buffer next = {0};

    buffer_printf(&first, "Usage: %s%s", call->title, space);
    buffer_printf(&next, "       %s%s", call->title, space);
    append_lines(out, buffer_string(&first), buffer_string(&next), usage);

    char initial = command->summary[0];
    if (initial >= 'a' && initial <= 'z')
        initial = (char)(initial - 'a' + 'A');
    buffer_printf(out, "\n%c%s.\n%s", initial, command->summary + 1,
                  command->details ? command->details : "");
}

static void append_option(struct buffer *out, const struct command_option *option)
{
    size_t start = out->length;

    if (option->letter)
        buffer_printf(out, "  -%c, --%s", option->letter, option->name);
    else
        buffer_printf(out, "      --%s", option->name);
    if (option->kind != OPTION_SWITCH)
        buffer_printf(out, " %s", option->value);

    int gap = HELP_COLUMN - (int)(out->length - start);
    if (gap < 2) {
        buffer_append_byte(out, '\n');
        gap = HELP_COLUMN;
    }
    buffer_printf(out, "%*s%s\n", gap, "", option->help);
}

int help_print(const struct invocation *call)
{
    const struct command *command = call->command;
    CLEANUP_BUFFER struct buffer out = {0};

    append_usage(&out, call);
    if (command->subcommands) {
        append_heading(&out, "Commands:");
        for (const struct command *const *each = command->subcommands; *each; each++)
            buffer_printf(&out, "  %-10s%s\n", (*each)->name, (*each)->summary);
    }
    append_heading(&out, "Options:");
    for (size_t i = 0; i < OPTION_TABLES_MAX && command->options[i]; i++) {
        for (const struct command_option *option = command->options[i]; option->name; option++)
            append_option(&out, option);
    }
    append_option(&out, help_options);
    if (command->examples) {
        append_heading(&out, "Examples:");
        append_lines(&out, "  ", "  ", command->examples);
    }
    return view_print(&out);
}
