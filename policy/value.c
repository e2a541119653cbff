/* Checks one value of a policy file against its key, and converts it. */
#include <string.h>
#include <strings.h>

#include "lib/nearest.h"
#include "lib/ram.h"
#include "policy/active.h"
#include "policy/clean.h"
#include "policy/loader.h"
#include "policy/path.h"
#include "policy/quantity.h"

static const char *const kind_names[] = {
    [TOML_TABLE] = "a table",   [TOML_ARRAY] = "a list",          [TOML_STRING] = "text",
    [TOML_NUMBER] = "a number", [TOML_BOOLEAN] = "true or false", [TOML_DATE] = "a date or time",
};

static bool is_scalar(const struct toml_node *node)
{
    return node->kind == TOML_STRING || node->kind == TOML_NUMBER || node->kind == TOML_BOOLEAN;
}

static int read_boolean(const char *text, int64_t *number, struct error *error)
{
    *number = strcasecmp(text, "true") == 0;
    if (*number || strcasecmp(text, "false") == 0)
        return 0;
    return error_set(error, EINVAL, "\"%.64s\" is not true or false", text);
}

static int read_choice(const struct key *key, const char *text, int64_t *number,
                       struct error *error)
{
    struct nearest suggestion = {.wrong = text};
    CLEANUP_BUFFER struct buffer advice = {0};

    for (*number = 0; key->choices[*number]; ++*number)
        if (strcasecmp(key->choices[*number], text) == 0)
            return 0;
    for (size_t i = 0; key->choices[i]; i++) {
        nearest_offer(&suggestion, key->choices[i]);
        buffer_printf(&advice, "%s%s", i ? ", " : "", key->choices[i]);
    }
    if (suggestion.best)
        buffer_printf(&advice, "; did you mean \"%s\"?", suggestion.best);
    return error_set(error, EINVAL, "\"%.64s\" is not one of %s", text, buffer_string(&advice));
}

static int read_ram_share(const char *text, int64_t *bytes, struct error *error)
{
    char *end;
    double percent = strtod(text, &end);

    if (strcmp(end + strspn(end, " "), "%") != 0 || !(percent > 0 && percent <= 100))
        return error_set(error, EINVAL, "\"%.64s\" is not a share of memory, such as \"50%%\"",
                         text);
    *bytes = MAX((int64_t)((double)ram_bytes() * percent / 100) / MIB, 1) * MIB;
    return 0;
}

static int read_quantity(enum key_id id, const char *text, int64_t *number, struct error *error)
{
    static int (*const parsers[])(const char *, int64_t *, struct error *) = {
        [TYPE_DURATION] = units_parse_duration,
        [TYPE_SIZE] = units_parse_size,
        [TYPE_CPUS] = units_parse_cpus,
        [TYPE_COUNT] = units_parse_count,
    };
    const struct key *key = &keys[id];
    int result = 0;

    if ((key->flags & KEY_LIMIT) && (!strcasecmp(text, "none") || !strcasecmp(text, "unlimited")))
        *number = 0;
    else if ((key->flags & KEY_RAM_SHARE) && strchr(text, '%'))
        result = read_ram_share(text, number, error);
    else
        result = parsers[key->type](text, number, error);
    return result < 0 ? result : quantity_check(id, *number, error);
}

static int read_path(struct arena *arena, enum value_type type, const char *text, const char **path,
                     struct error *error)
{
    if (type == TYPE_SHOWN_PATH && active_is_item(text)) {
        *path = arena_string(arena, text);
        return 0;
    }
    int result =
        (type == TYPE_PATH_PATTERN ? path_clean_pattern : path_clean)(arena, text, path, error);

    if (result < 0)
        return result;
    if (type == TYPE_HOME_PATH && strncmp(*path, "~/", strlen("~/")) != 0)
        return error_set(error, EINVAL, "\"%.200s\" is not a folder below ~", text);
    if (type == TYPE_DEVICE && strncmp(*path, "/dev/", strlen("/dev/")) != 0)
        return error_set(error, EINVAL, "\"%.200s\" is not under /dev", text);
    if (type >= TYPE_ROOTED_PATH && **path != '/' &&
        !(type == TYPE_ROOTED_PATH && path_in_home(*path)))
        return error_set(error, EINVAL, "\"%.200s\" is not an absolute path", text);
    return 0;
}

static int check_name(const char *text, size_t length, bool pattern, struct error *error)
{
    size_t plain = strcspn(text, "*=,! \t\n");

    if (length > 0 && (plain == length || (pattern && strcmp(text + plain, "*") == 0)))
        return 0;
    return error_set(error, EINVAL, "\"%.*s\" is not a name%s", (int)MIN(length, 64), text,
                     pattern ? ", or the start of one and a *" : "");
}

static int read_text(struct arena *arena, enum value_type type, const char *text,
                     const char **result, struct error *error)
{
    if (type == TYPE_ALLOWED_HOST || type == TYPE_DENIED_HOST)
        return clean_host(arena, text, type == TYPE_DENIED_HOST ? HOSTS_DENIED : HOSTS_ALLOWED,
                          result, error);
    if (type == TYPE_PORT || type == TYPE_PORT_RANGE)
        return clean_port(arena, text, type == TYPE_PORT_RANGE, result, error);
    if (type == TYPE_PATTERN && check_name(text, strlen(text), true, error) < 0)
        return -EINVAL;
    if (type == TYPE_VARIABLE && !strchr(text, '='))
        return error_set(error, EINVAL, "\"%.64s\" is not NAME=VALUE", text);
    if (type == TYPE_VARIABLE && check_name(text, strcspn(text, "="), false, error) < 0)
        return -EINVAL;
    if (type != TYPE_TEXT && type != TYPE_PATTERN && type != TYPE_VARIABLE)
        return read_path(arena, type, text, result, error);
    *result = arena_string(arena, text);
    return 0;
}

static int read_scalar(struct arena *arena, enum key_id id, const struct toml_node *node,
                       struct setting *setting, struct error *error)
{
    const struct key *key = &keys[id];

    if (!is_scalar(node) || (key->type >= TYPE_TEXT && node->kind != TOML_STRING))
        return error_set(error, EINVAL, "expected %s, not %s",
                         key->type >= TYPE_TEXT ? "text in quotes" : "a single value",
                         kind_names[node->kind]);
    if (key->type == TYPE_BOOLEAN)
        return read_boolean(node->text, &setting->number, error);
    if (key->type == TYPE_CHOICE)
        return read_choice(key, node->text, &setting->number, error);
    if (key->type >= TYPE_TEXT)
        return read_text(arena, key->type, node->text, &setting->text, error);
    return read_quantity(id, node->text, &setting->number, error);
}

/* "!ITEM", which takes an inherited item away, or "!*", which takes them all. */
static int read_removal(struct arena *arena, const struct key *key, const char *text,
                        const char **item, struct error *error)
{
    const char *target = text + 1;

    if (strcmp(target, "*") != 0 && key->type != TYPE_VARIABLE) {
        int result = read_text(arena, key->type, target, &target, error);

        if (result < 0)
            return result;
    }
    *item = arena_printf(arena, "!%s", target);
    return 0;
}

static int read_item(struct arena *arena, const struct key *key, const struct toml_node *node,
                     const char **item, struct error *error)
{
    /* Numbers are natural as arguments, ids and the values of variables. */
    bool any_scalar = node->key || key->type == TYPE_TEXT || key->type == TYPE_PORT ||
                      key->type == TYPE_PORT_RANGE;

    if (any_scalar ? !is_scalar(node) : node->kind != TOML_STRING)
        return error_set(error, EINVAL, "expected text in quotes, not %s", kind_names[node->kind]);
    if (node->key) {
        if (check_name(node->key, strlen(node->key), false, error) < 0)
            return -EINVAL;
        *item = arena_printf(arena, "%s=%s", node->key, node->text);
        return 0;
    }
    if ((key->flags & KEY_ADDS) && node->text[0] == '!')
        return read_removal(arena, key, node->text, item, error);
    return read_text(arena, key->type, node->text, item, error);
}

static void complain(struct loader *loader, const struct section *section,
                     const struct assignment *assignment, unsigned line, const struct error *error)
{
    const struct key *key = &keys[assignment->key];

    report_mistake(loader, (struct place){assignment->setting.place.file, line},
                   report_key(loader, section, key->name), "%s%s%s%s", error->message,
                   key->hint ? " (" : "", key->hint ? key->hint : "", key->hint ? ")" : "");
}

static int check_list(const struct key *key, const struct toml_node *node, struct error *error)
{
    if (node->kind != TOML_ARRAY && !(node->kind == TOML_TABLE && key->type == TYPE_VARIABLE))
        return error_set(error, EINVAL, "expected %s, not %s",
                         key->type == TYPE_VARIABLE ? "a table such as { NAME = \"value\" }"
                                                    : "a list such as [\"a\", \"b\"]",
                         kind_names[node->kind]);
    if (node->count > POLICY_MAX_ITEMS)
        return error_set(error, EINVAL, "it has more than %d items", POLICY_MAX_ITEMS);
    return 0;
}

bool value_read(struct loader *loader, const struct section *section, const struct toml_node *node,
                struct assignment *assignment)
{
    struct arena *arena = &loader->policy->arena;
    const struct key *key = &keys[assignment->key];
    struct strings *list = &assignment->setting.list;
    struct error error;
    int result = key->flags & KEY_LIST
                     ? check_list(key, node, &error)
                     : read_scalar(arena, assignment->key, node, &assignment->setting, &error);

    if (result < 0)
        complain(loader, section, assignment, node->line, &error);
    if (result < 0 || node->count == 0)
        return result == 0;
    assignment->lines = arena_alloc(arena, node->count, sizeof(*assignment->lines));
    for (size_t i = 0; i < node->count; i++) {
        const char *item = NULL;

        if (read_item(arena, key, &node->children[i], &item, &error) < 0) {
            complain(loader, section, assignment, node->children[i].line, &error);
            continue;
        }
        assignment->lines[list->count] = node->children[i].line;
        strings_add(arena, list, item);
    }
    return true;
}
