#include "executor/monitor/encode_policy.h"

#include <string.h>

#include "lib/jsonwrite.h"

static bool same_name(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

static const char *variable_name(struct arena *arena, const struct fact *fact)
{
    return arena_copy(arena, fact->text, strcspn(fact->text, "="));
}

static void put_facts(struct buffer *out, struct arena *arena, const struct fact *fact)
{
    for (const char *last_key = NULL; fact; last_key = fact->key, fact = fact->next) {
        switch (fact->kind) {
        case FACT_TEXT:
            json_put_string(out, fact->key, fact->text);
            break;
        case FACT_LITERAL:
            json_put_raw(out, fact->key, fact->text, strlen(fact->text));
            break;
        case FACT_LIST:
            json_put_strings(out, fact->key, fact->list.items, fact->list.count);
            break;
        case FACT_VARIABLE:
            if (!same_name(last_key, fact->key))
                json_put_object(out, fact->key);
            json_put_string(out, variable_name(arena, fact), strchr(fact->text, '=') + 1);
            if (!fact->next || !same_name(fact->next->key, fact->key))
                json_end_object(out);
            break;
        }
    }
}

/* The description in the shape of a policy file. */
static void put_document(struct buffer *out, const char *key, struct description *description)
{
    const char *last = NULL;

    json_put_object(out, key);
    for (const struct fact_table *each = description->tables; each; each = each->next) {
        if (each->table && !same_name(last, each->table))
            json_put_object(out, each->table);
        if (each->name)
            json_put_object(out, each->name);
        put_facts(out, &description->arena, each->facts);
        if (each->name)
            json_end_object(out);
        if (each->table && !(each->next && same_name(each->next->table, each->table)))
            json_end_object(out);
        last = each->table;
    }
    json_end_object(out);
}

static void put_sources(struct buffer *out, struct description *description)
{
    CLEANUP_BUFFER struct buffer path = {0};

    json_put_object(out, "sources");
    for (const struct fact_table *each = description->tables; each; each = each->next) {
        for (const struct fact *fact = each->facts; fact; fact = fact->next) {
            buffer_truncate(&path, 0);
            if (each->table)
                buffer_printf(&path, "%s.", each->table);
            if (each->name)
                buffer_printf(&path, "%s.", each->name);
            buffer_append_string(&path, fact->key);
            if (fact->kind == FACT_VARIABLE)
                buffer_printf(&path, ".%s", variable_name(&description->arena, fact));
            json_put_string(out, buffer_string(&path), fact->source);
        }
    }
    json_end_object(out);
}

void encode_policy(struct buffer *out, struct description *description)
{
    put_document(out, "policy", description);
    put_sources(out, description);
}

void encode_explanation(struct buffer *out, struct description *description)
{
    put_document(out, "job", description);
    put_sources(out, description);
}

void encode_policy_lists(struct buffer *out, struct description *description)
{
    static const char *const lists[] = {"tools", "profiles"};

    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        json_put_array(out, lists[i]);
        for (const struct fact_table *each = description->tables; each; each = each->next) {
            if (!same_name(each->table, lists[i]))
                continue;
            json_put_object(out, NULL);
            json_put_string(out, "name", each->name);
            put_facts(out, &description->arena, each->facts);
            json_end_object(out);
        }
        json_end_array(out);
    }
}

void encode_policy_files(struct buffer *out, const struct policy *policy)
{
    const struct strings *files = policy_files(policy);

    json_put_strings(out, "files", files->items, files->count);
}
