#include "policy/facts.h"

#include <string.h>

#include "policy/model.h"
#include "policy/quantity.h"

void facts_open_table(struct description *description, const char *table, const char *name)
{
    struct fact_table *opened = arena_alloc(&description->arena, 1, sizeof(*opened));

    *opened = (struct fact_table){.table = table, .name = name, .last_fact = &opened->facts};
    *(description->newest ? &description->newest->next : &description->tables) = opened;
    description->newest = opened;
}

static void add(struct description *description, struct fact fact)
{
    struct fact *copy = arena_alloc(&description->arena, 1, sizeof(*copy));

    *copy = fact;
    *description->newest->last_fact = copy;
    description->newest->last_fact = &copy->next;
}

void facts_add_text(struct description *description, const char *key, const char *text,
                    const char *source)
{
    add(description, (struct fact){.kind = FACT_TEXT, .key = key, .text = text, .source = source});
}

void facts_add_list(struct description *description, const char *key, struct strings list,
                    const char *source)
{
    add(description, (struct fact){.kind = FACT_LIST, .key = key, .list = list, .source = source});
}

void facts_add_number(struct description *description, const char *key, enum key_id like,
                      int64_t number, const char *source)
{
    enum value_type type = keys[like].type;
    bool unlimited = (keys[like].flags & KEY_LIMIT) && number == 0;
    struct fact fact = {.kind = FACT_LITERAL, .key = key, .source = source};

    if (type == TYPE_BOOLEAN)
        fact.text = number ? "true" : "false";
    else
        fact.text = arena_string(&description->arena, quantity_text(like, number).text);
    if (unlimited || type == TYPE_CHOICE || type == TYPE_DURATION || type == TYPE_SIZE)
        fact.kind = FACT_TEXT;
    add(description, fact);
}

void facts_add_variable(struct description *description, const char *variable, bool secret,
                        const char *source)
{
    if (secret && strcmp(source, BUILT_IN) != 0)
        variable = arena_printf(&description->arena, "%.*s=(hidden)", (int)strcspn(variable, "="),
                                variable);
    add(description,
        (struct fact){.kind = FACT_VARIABLE, .key = "env", .text = variable, .source = source});
}
