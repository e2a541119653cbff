/* Parses a command line against the commands' tables. */
#include "tools/cli/command.h"

#include <string.h>

#include "include/sandglass.h"
#include "lib/nearest.h"
#include "lib/text.h"
#include "lib/units.h"
#include "tools/cli/help.h"

const struct command_option socket_options[] = {
    {"socket", OPTION_PATH, "PATH", .help = "the daemon's socket (default: $SANDGLASS_SOCKET)"},
    {0},
};
const struct command_option policy_options[] = {
    {"policy", OPTION_PATH, "FILE", .help = "start a private daemon with this policy"},
    {0},
};
const struct command_option json_options[] = {
    {"json", OPTION_SWITCH, .help = "print the answer as one line of JSON"},
    {0},
};
const struct command_option help_options[] = {
    {"help", OPTION_SWITCH, .help = "show this help", .letter = 'h'},
    {0},
};

/* The arguments, and the index of the next one to read. */
struct cursor {
    char **argv;
    int next;
};

int command_fail(const char *format, ...)
{
    CLEANUP_BUFFER struct buffer message = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    log_line("%s", buffer_string(&message));
    return EXIT_ERROR;
}

int command_misuse(const struct invocation *call, const char *format, ...)
{
    CLEANUP_BUFFER struct buffer message = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    return command_fail("%s (see %s --help)", buffer_string(&message), call->title);
}

const struct given_option *command_given(const struct invocation *call, const char *name)
{
    for (size_t i = call->given_count; i-- > 0;) {
        if (strcmp(call->given[i].option->name, name) == 0)
            return &call->given[i];
    }
    return NULL;
}

const char *command_value(const struct invocation *call, const char *name)
{
    const struct given_option *given = command_given(call, name);

    return given ? given->value : NULL;
}

int64_t command_number(const struct invocation *call, const char *name, int64_t fallback)
{
    const struct given_option *given = command_given(call, name);

    return given ? given->number : fallback;
}

bool command_has(const struct invocation *call, const char *name)
{
    return command_value(call, name) != NULL;
}

/* The option called `name`, or with `letter` if that is not 0. */
static const struct command_option *find_option(const struct command *command, const char *name,
                                                char letter, struct nearest *nearest)
{
    for (size_t i = 0; i <= OPTION_TABLES_MAX; i++) {
        const struct command_option *option =
            i < OPTION_TABLES_MAX ? command->options[i] : help_options;

        for (; option && option->name; option++) {
            if (letter ? letter == option->letter : strcmp(name, option->name) == 0)
                return option;
            if (nearest)
                nearest_offer(nearest, option->name);
        }
    }
    return NULL;
}

static int refuse_option(struct invocation *call, const char *argument)
{
    const char *name = argument + strspn(argument, "-");
    struct nearest nearest = {.wrong = arena_copy(&call->arena, name, strcspn(name, "="))};
    const struct command_option *misdashed = find_option(call->command, nearest.wrong, 0, &nearest);
    const char *meant = misdashed ? misdashed->name : nearest.best;
    int length = (int)strcspn(argument, "=");

    if (meant)
        return command_fail("unknown option %.*s; did you mean --%s?", length, argument, meant);
    if (call->command->wraps_program && command_has(call, "tool"))
        return command_misuse(call, "unknown option %.*s; put -- before the tool's own options",
                              length, argument);
    return command_misuse(call, "unknown option %.*s", length, argument);
}

static int read_value(struct given_option *given, struct error *error)
{
    const struct command_option *option = given->option;
    const char *value = given->value;

    switch (option->kind) {
    case OPTION_DURATION:
        return units_parse_duration(value, &given->number, error);
    case OPTION_SIZE:
        return units_parse_size(value, &given->number, error);
    case OPTION_COUNT:
        return units_parse_count(value, &given->number, error);
    case OPTION_CPUS:
        return units_parse_cpus(value, &given->number, error);
    case OPTION_CHOICE:
        if (text_has_word(option->value, "|", value))
            return 0;
        return error_set(error, EINVAL, "\"%s\" is not one of %s", value, option->value);
    case OPTION_VARIABLES:
        if (*value && *value != '=')
            return 0;
        return error_set(error, EINVAL, "\"%s\" names no variable: write NAME=VALUE", value);
    case OPTION_PATH:
    case OPTION_PATHS:
    case OPTION_SHOWN_PATHS:
        return *value ? 0 : error_set(error, EINVAL, "the path is empty");
    default:
        return 0;
    }
}

/* Reads "--name", "--name=value", "--name value", "-x" or "-x value". */
static int parse_option(struct invocation *call, const char *argument, struct cursor *cursor)
{
    bool is_long = argument[1] == '-';
    const char *value = is_long ? strchr(argument, '=') : NULL;
    const struct command_option *option = NULL;
    struct error error;

    if (is_long) {
        const char *name = arena_copy(&call->arena, argument + 2, strcspn(argument + 2, "="));

        option = find_option(call->command, name, 0, NULL);
    } else if (!argument[2]) {
        option = find_option(call->command, "", argument[1], NULL);
    }
    if (!option)
        return refuse_option(call, argument);

    if (option->kind == OPTION_SWITCH && value)
        return command_misuse(call, "--%s takes no value", option->name);
    if (option->kind == OPTION_SWITCH)
        value = "";
    else if (value)
        value++;
    else if (cursor->argv[cursor->next])
        value = cursor->argv[cursor->next++];
    else
        return command_misuse(call, "%s needs a value: %s", argument, option->value);

    struct given_option given = {option, value, 0};
    if (read_value(&given, &error) < 0)
        return command_fail("--%s: %s", option->name, error.message);
    call->given[call->given_count++] = given;
    return 0;
}

static int enter_subcommand(struct invocation *call, const char *name)
{
    struct nearest nearest = {.wrong = name};
    const struct command *const *each = call->command->subcommands;

    for (; *each && strcmp((*each)->name, name) != 0; each++)
        nearest_offer(&nearest, (*each)->name);
    if (!*each && nearest.best)
        return command_fail("unknown command \"%s\"; did you mean \"%s %s\"?", name, call->title,
                            nearest.best);
    if (!*each)
        return command_misuse(call, "unknown command \"%s\"", name);

    call->command = *each;
    call->title = arena_printf(&call->arena, "%s %s", call->title, name);
    return 0;
}

/* Reads arguments up to their end, or to --help. */
static int parse(struct invocation *call, struct cursor *cursor)
{
    bool options_ended = false;
    int status = 0;

    while (status == 0 && cursor->argv[cursor->next]) {
        const char *argument = cursor->argv[cursor->next++];

        if (!options_ended && strcmp(argument, "--") == 0) {
            options_ended = true;
        } else if (!options_ended && argument[0] == '-' && argument[1]) {
            status = parse_option(call, argument, cursor);
            if (status == 0 && call->given[call->given_count - 1].option == help_options)
                break;
        } else if (call->command->subcommands && strcmp(argument, "help") == 0) {
            call->given[call->given_count++] = (struct given_option){help_options, "", 0};
        } else if (call->command->subcommands) {
            status = enter_subcommand(call, argument);
        } else {
            call->operands[call->operand_count++] = argument;
            options_ended |= call->command->wraps_program;
        }
    }
    return status;
}

static int dispatch(struct invocation *call, struct cursor *cursor)
{
    int status = parse(call, cursor);
    const struct command *command = call->command;

    if (status != 0)
        return status;
    if (command_has(call, "help"))
        return help_print(call);
    if (!command->run)
        return command_misuse(call, "a command is missing");
    for (size_t i = 0; i < call->given_count; i++) {
        const char *name = call->given[i].option->name;

        if (!find_option(command, name, 0, NULL))
            return command_misuse(call, "--%s does not apply to %s", name, command->name);
    }
    if (call->operand_count < command->min_operands)
        return command_fail("an argument is missing: %s %.*s", call->title,
                            (int)strcspn(command->usage, "\n"), command->usage);
    if (call->operand_count > command->max_operands)
        return command_misuse(call, "unexpected argument \"%s\"",
                              call->operands[command->max_operands]);
    return command->run(call);
}

int command_main(const struct command *root, int argc, char **argv)
{
    struct invocation call = {.command = root, .title = root->name};
    struct cursor cursor = {argv, MIN(argc, 1)};

    call.given = arena_alloc(&call.arena, argc + 1, sizeof(*call.given));
    call.operands = arena_alloc(&call.arena, argc + 1, sizeof(*call.operands));

    int status = dispatch(&call, &cursor);
    sandglass_free(call.client);
    arena_free(&call.arena);
    return status;
}
