/* Sorts a file's tables into sections, and names each key that does not belong. */
#include <string.h>

#include "lib/nearest.h"
#include "policy/loader.h"

#define MAX_NAME_BYTES 64
#define MIN_OVERLAP_BYTES 3
#define NAME_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"

/* Finds or makes a section. NULL if there are too many. */
static struct section *open_section(struct loader *loader, enum scope scope, const char *name,
                                    struct place place)
{
    struct arena *arena = &loader->policy->arena;
    struct section **link = &loader->policy->sections[scope];
    const char *table = scopes[scope].table ? scopes[scope].table : "";
    size_t count = 0;

    for (struct section *section = *link; section; section = section->next, count++) {
        int order = strcmp(section->name, name);

        if (order == 0)
            return section;
        if (order < 0)
            link = &section->next;
    }
    if (count == POLICY_MAX_SECTIONS) {
        report_mistake(loader, place, table, "there are more than %d", POLICY_MAX_SECTIONS);
        return NULL;
    }
    struct section *section = arena_alloc(arena, 1, sizeof(*section));
    const char *path = arena_printf(arena, "%s%s%s", table, *name ? "." : "", name);

    section->scope = scope;
    section->path = path;
    section->name = path + strlen(path) - strlen(name);
    section->place = place;
    section->last_assignment = &section->assignments;
    section->next = *link;
    *link = section;
    return section;
}

/* The scope whose table has this name, or SCOPE_DAEMON. */
static enum scope find_table(const char *name)
{
    for (enum scope scope = SCOPE_DAEMON + 1; scope < SCOPE_COUNT; scope++)
        if (strcmp(scopes[scope].table, name) == 0)
            return scope;
    return SCOPE_DAEMON;
}

static void append_homes(struct buffer *out, enum key_id key)
{
    const char *separator = "it belongs ";

    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        if (!key_in_scope(key, scope))
            continue;
        buffer_printf(out, "%s%s", separator, scopes[scope].where);
        separator = " or ";
    }
}

/* "memory_limit" is far from "memory" by edits, and "mode" from "sandbox_mode". */
static const char *find_overlapping(enum scope scope, const char *typed)
{
    for (enum key_id key = 0; strlen(typed) >= MIN_OVERLAP_BYTES && key < KEY_COUNT; key++)
        if (key_in_scope(key, scope) &&
            (strcasestr(typed, keys[key].name) || strcasestr(keys[key].name, typed)))
            return keys[key].name;
    return NULL;
}

static void append_advice(struct buffer *out, enum scope scope, const char *typed)
{
    struct nearest here = {.wrong = typed}, elsewhere = {.wrong = typed};
    CLEANUP_BUFFER struct buffer valid = {0};

    for (enum key_id key = 0; key < KEY_COUNT; key++) {
        nearest_offer(key_in_scope(key, scope) ? &here : &elsewhere, keys[key].name);
        if (key_in_scope(key, scope))
            buffer_printf(&valid, "%s%s", valid.length ? ", " : "", keys[key].name);
    }
    for (enum scope table = SCOPE_DAEMON + 1; scope == SCOPE_DAEMON && table < SCOPE_COUNT;
         table++) {
        nearest_offer(&here, scopes[table].table);
        buffer_printf(&valid, ", [%s]", scopes[table].table);
    }
    if (!here.best)
        here.best = find_overlapping(scope, typed);
    if (key_find(typed) != KEY_COUNT) {
        append_homes(out, key_find(typed));
        if (here.best)
            buffer_printf(out, "; or did you mean \"%s\"?", here.best);
    } else if (here.best) {
        buffer_printf(out, "did you mean \"%s\"?", here.best);
    } else if (elsewhere.best) {
        buffer_printf(out, "did you mean \"%s\"? If so, ", elsewhere.best);
        append_homes(out, key_find(elsewhere.best));
    } else {
        buffer_printf(out, "valid here: %s", buffer_string(&valid));
    }
}

static void report_unknown(struct loader *loader, const struct section *section, const char *file,
                           const struct toml_node *node)
{
    CLEANUP_BUFFER struct buffer advice = {0};

    if (!report_is_full(loader))
        append_advice(&advice, section->scope, node->key);
    report_mistake(loader, (struct place){file, node->line}, report_key(loader, section, node->key),
                   "unknown key; %s", buffer_string(&advice));
}

static void assign(struct loader *loader, struct section *section, enum key_id key,
                   const char *file, const struct toml_node *node)
{
    struct arena *arena = &loader->policy->arena;
    struct assignment *assignment = arena_alloc(arena, 1, sizeof(*assignment));
    const char *source =
        strcmp(file, BUILT_IN) == 0 ? BUILT_IN : arena_printf(arena, "%s:%u", file, node->line);

    assignment->key = key;
    assignment->setting.place = (struct place){file, node->line};
    assignment->setting.source = source;
    if (!value_read(loader, section, node, assignment)) {
        section->refused[key] = true;
        return;
    }
    *section->last_assignment = assignment;
    section->last_assignment = &assignment->next;
}

static void add_table(struct loader *loader, enum scope scope, const char *name, const char *file,
                      const struct toml_node *table)
{
    struct section *section = open_section(loader, scope, name, (struct place){file, table->line});
    const struct toml_node *given[KEY_COUNT] = {0};

    if (!section)
        return;
    for (size_t i = 0; i < table->count; i++) {
        const struct toml_node *node = &table->children[i];
        enum key_id key = key_find(node->key);

        if (key_in_scope(key, scope))
            given[key] = node;
        else if (scope != SCOPE_DAEMON || find_table(node->key) == SCOPE_DAEMON)
            report_unknown(loader, section, file, node);
    }
    for (enum key_id key = 0; key < KEY_COUNT; key++)
        if (given[key])
            assign(loader, section, key, file, given[key]);
}

static void add_named_tables(struct loader *loader, enum scope scope, const char *file,
                             const struct toml_node *parent)
{
    for (size_t i = 0; i < parent->count; i++) {
        const struct toml_node *node = &parent->children[i];
        const char *path = arena_printf(&loader->scratch, "%s.%s", parent->key, node->key);
        struct place place = {file, node->line};
        size_t length = strlen(node->key);

        if (node->kind != TOML_TABLE)
            report_mistake(loader, place, path, "expected a table; keys go %s",
                           scopes[scope].where);
        else if (length == 0 || length > MAX_NAME_BYTES || strspn(node->key, NAME_BYTES) < length)
            report_mistake(loader, place, path, "a name is 1 to %d ASCII letters, digits, _ and -",
                           MAX_NAME_BYTES);
        else
            add_table(loader, scope, node->key, file, node);
    }
}

void sections_add(struct loader *loader, const char *file, const struct toml_node *root)
{
    add_table(loader, SCOPE_DAEMON, "", file, root);
    for (size_t i = 0; i < root->count; i++) {
        const struct toml_node *node = &root->children[i];
        enum scope scope = find_table(node->key);

        if (scope == SCOPE_DAEMON)
            continue;
        if (node->kind != TOML_TABLE)
            report_mistake(loader, (struct place){file, node->line}, node->key,
                           "expected a table; its keys go %s", scopes[scope].where);
        else if (scopes[scope].named)
            add_named_tables(loader, scope, file, node);
        else
            add_table(loader, scope, "", file, node);
    }
}
