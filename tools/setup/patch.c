#include "tools/setup/patch.h"

#include <string.h>

#include "lib/path.h"
#include "lib/text.h"
#include "tools/setup/edit.h"

/* One change, and the file that it is about. */
struct step {
    struct patch *patch;
    const json_t *change, *path;
    json_t *value;
    struct draft *file;
    struct document *document;
    struct node *node;  /* at `path`, if any */
    struct node *match; /* that node, or its item, if it is as the change wants it */
};

static const char *text_of(const json_t *change, const char *key)
{
    return json_string_value(json_object_get(change, key));
}

static bool is(const json_t *change, const char *action)
{
    return strcmp(text_of(change, "action"), action) == 0;
}

static bool is_valid(const json_t *change)
{
    const json_t *path = json_object_get(change, "path"), *key;
    const char *action = text_of(change, "action"), *file = text_of(change, "file");
    size_t index;

    json_array_foreach (path, index, key) {
        if (!json_is_string(key))
            return false;
    }
    if (!action || !file || strstr(file, ".."))
        return false;
    if (is(change, "write"))
        return text_of(change, "value");
    if (text_has_word("set claim fill raise append", " ", action))
        return json_array_size(path) > 0 && json_object_get(change, "value");
    return text_has_word("hold own create", " ", action);
}

bool patch_is_valid(const json_t *list)
{
    const json_t *change;
    size_t index;

    json_array_foreach (list, index, change) {
        if (!is_valid(change))
            return false;
    }
    return json_is_array(list);
}

/* Puts the file's name before a message that starts with a line and a column. */
static int blame(const struct step *step, int result, struct error *error)
{
    struct error cause = *error;

    return result < 0 ? error_set(error, result, "%s, %s", step->file->path, cause.message) : 0;
}

static struct node *find_match(const struct step *step)
{
    struct node *node = step->node;

    if (!node || !is(step->change, "append"))
        return node_equals(node, step->value) ? node : NULL;
    struct node *item = node->kind == NODE_ARRAY ? node->last_child : NULL;

    while (item && !node_equals(item, step->value))
        item = item->previous;
    return item;
}

static int begin(struct patch *patch, const json_t *change, struct step *step, struct error *error)
{
    const char *name = text_of(change, "file");

    *step = (struct step){.patch = patch,
                          .change = change,
                          .path = json_object_get(change, "path"),
                          .value = json_object_get(change, "value")};
    int result = drafts_get(&patch->drafts, path_join(&patch->drafts.arena, patch->folder, name),
                            &step->file, error);

    step->document = &step->file->document;
    if (result < 0 || is(change, "write"))
        return result;
    step->document->dialect =
        strcmp(strrchr(name, '.') ?: "", ".toml") == 0 ? DIALECT_TOML : patch->json_dialect;
    if (document_parse(step->document, error) < 0)
        return blame(step, -EINVAL, error);
    step->node = document_find(step->document, step->path, json_array_size(step->path));
    step->match = find_match(step);
    return 0;
}

static bool is_in_place(const struct step *step)
{
    if (is(step->change, "write"))
        return strcmp(buffer_string(&step->document->text), json_string_value(step->value)) == 0;
    return step->match;
}

/* Numbers in an `env` are strings. */
static bool is_larger(const struct node *node, const json_t *value)
{
    double least =
        json_is_string(value) ? strtod(json_string_value(value), NULL) : json_number_value(value);

    return node && node->text && strtod(node->text, NULL) >= least;
}

static bool is_met(const struct step *step)
{
    return is_in_place(step) || (is(step->change, "fill") && step->node) ||
           (is(step->change, "raise") && is_larger(step->node, step->value));
}

int patch_check(struct patch *patch, const json_t *change, struct error *error)
{
    struct step step;

    return begin(patch, change, &step, error) ?: is_met(&step);
}

void patch_want(json_t *list, const char *action, const char *file, const char *dotted,
                json_t *value)
{
    json_t *path = json_array();

    for (size_t length; *dotted; dotted += length + (dotted[length] == '.')) {
        length = strcspn(dotted, ".");
        json_array_append_new(path, json_stringn(dotted, length));
    }
    json_array_append_new(list, json_pack("{ss ss so so}", "action", action, "file", file, "path",
                                          path, "value", value));
}

const struct node *patch_peek(struct patch *patch, const char *file, const char *dotted)
{
    json_auto_t *list = json_array();
    struct error error;
    struct step step;

    patch_want(list, "set", file, dotted, json_null());
    return begin(patch, json_array_get(list, 0), &step, &error) < 0 ? NULL : step.node;
}

/* `text` stands for the value, or is NULL for the change's own. */
static void report(const struct step *step, const char *mark, const char *text)
{
    struct patch *patch = step->patch;
    CLEANUP_BUFFER struct buffer line = {0};

    if (patch->reported != step->file->path) {
        patch->reported = step->file->path;
        text_append_printable(&patch->report, patch->reported, strlen(patch->reported));
        buffer_append_byte(&patch->report, '\n');
    }
    buffer_printf(&line, "  %s ", mark);
    edit_spell_path(&line, step->path, 0, json_array_size(step->path));
    if (is(step->change, "write")) {
        buffer_append_string(&line, "the whole file");
    } else {
        buffer_printf(&line, "%s = %s", is(step->change, "append") ? "[]" : "", text ?: "");
        if (!text)
            edit_spell(&line, step->document->dialect, step->value);
    }
    text_append_printable(&patch->report, line.data, line.length);
    buffer_append_byte(&patch->report, '\n');
}

static const char *source_of(const struct step *step, const struct node *node)
{
    return arena_copy(&step->patch->drafts.arena, step->document->text.data + node->value,
                      node->end - node->value);
}

static void record(const struct step *step, const char *action, size_t depth, const char *was)
{
    json_t *change = json_pack("{ss ss s[] ss*}", "action", action, "file",
                               text_of(step->change, "file"), "path", "was", was);

    for (size_t i = 0; i < depth; i++)
        json_array_append(json_object_get(change, "path"), json_array_get(step->path, i));
    json_array_append_new(step->patch->made, change);
}

/* The objects that its value lies in, the top one included, and the array if there is one. */
static size_t holder_count(const struct step *step)
{
    return json_array_size(step->path) + is(step->change, "append");
}

/* How many keys of its path lead to OWN_KEY's object, or 0. */
static size_t own_depth(const json_t *change)
{
    const json_t *key;
    size_t index;

    json_array_foreach (json_object_get(change, "path"), index, key) {
        if (strcmp(json_string_value(key), OWN_KEY) == 0)
            return index + 1;
    }
    return 0;
}

static void record_missing(const struct step *step, size_t depth)
{
    record(step, depth > 0 && depth == own_depth(step->change) ? "own" : "hold", depth, NULL);
}

/* Notes what the new value will stand in, where that is missing or empty now. */
static void record_holders(const struct step *step)
{
    if (!step->file->exists)
        record(step, "create", 0, NULL);
    for (size_t depth = 0; depth < holder_count(step); depth++) {
        const struct node *node = document_find(step->document, step->path, depth);

        if (!node)
            record_missing(step, depth);
        else if (node->form == FORM_IMPLIED)
            record(step, "hold", depth, NULL);
        else if (node->form == FORM_INLINE && edit_is_blank(step->document, node))
            record(step, "hold", depth, source_of(step, node));
    }
}

static int add(const struct step *step, struct error *error)
{
    const struct node *node = step->node;

    record_holders(step);
    if (!is(step->change, "append"))
        return edit_add(step->document, step->path, step->value, error);
    if (!node) {
        json_auto_t *array = json_pack("[O]", step->value);

        return edit_add(step->document, step->path, array, error);
    }
    if (node->kind != NODE_ARRAY || node->form != FORM_INLINE)
        return document_fail(step->document, node->start, "expected an array in brackets", error);
    return edit_append(step->document, node, step->value, error);
}

static int replace(const struct step *step, json_t *made, struct error *error)
{
    CLEANUP_BUFFER struct buffer text = {0};

    if (step->node->form != FORM_INLINE)
        return document_fail(step->document, step->node->start, "expected no table here", error);
    if (is(step->change, "claim") && !step->patch->force)
        return document_fail(step->document, step->node->start,
                             "set-up would replace this value of yours; " FORCE_ADVICE, error);
    const char *was = source_of(step, step->node);

    if (json_object_set_new(made, "was", json_string(was)) < 0)
        return document_fail(step->document, step->node->value, "this value is not UTF-8", error);
    report(step, "-", was);
    edit_spell(&text, step->document->dialect, step->value);
    return edit_replace(step->document, step->node, text.data, error);
}

static int make(const struct step *step, struct error *error)
{
    json_auto_t *made = json_deep_copy(step->change);
    int result = 0;

    if (is(step->change, "write") && step->file->exists)
        return error_set(error, EEXIST, "%s is not as set-up writes it: move it away first",
                         step->file->path);
    if (is(step->change, "write"))
        buffer_append_string(&step->document->text, json_string_value(step->value));
    else if (step->node && !is(step->change, "append"))
        result = replace(step, made, error);
    else
        result = add(step, error);
    step->file->exists = true;
    report(step, "+", NULL);
    json_array_append(step->patch->made, made);
    return blame(step, result, error);
}

static int take_back(const struct step *step, struct error *error)
{
    const char *was = text_of(step->change, "was");

    report(step, "-", NULL);
    if (is(step->change, "write")) {
        buffer_truncate(&step->document->text, 0);
        step->file->exists = false;
        return 0;
    }
    if (!was)
        return blame(step, edit_remove(step->document, step->match, error), error);
    report(step, "+", was);
    if (step->match->form != FORM_INLINE)
        return error_set(error, EINVAL, "%s has a table where a value was", step->file->path);
    return blame(step, edit_replace(step->document, step->match, was, error), error);
}

/* A host adds keys of its own there, and refuses to start if they stay without the command. */
static int remove_own_object(const struct step *step, struct error *error)
{
    for (const struct node *child = step->node->last_child; child; child = child->previous)
        report(step, "-",
               arena_printf(&step->patch->drafts.arena, "{%s = %s}", child->key ?: "",
                            child->form == FORM_INLINE ? source_of(step, child) : "..."));
    return blame(step, edit_remove(step->document, step->node, error), error);
}

/* 1 if the "hold", "own" or "create" is still needed. */
static int tidy(const struct step *step, bool is_last, struct error *error)
{
    const char *was = text_of(step->change, "was");

    if (is_last && is(step->change, "own") && step->node)
        return remove_own_object(step, error);
    if (is(step->change, "create"))
        return step->file->exists = step->document->text.length > 0;
    if (!edit_is_blank(step->document, step->node) || (was && step->node->form != FORM_INLINE))
        return step->node != NULL;
    return blame(step,
                 was ? edit_replace(step->document, step->node, was, error)
                     : edit_remove_blank(step->document, step->node, error),
                 error);
}

static bool is_among(const json_t *made, const json_t *wanted)
{
    json_auto_t *bare = json_deep_copy(made);
    const json_t *change;
    size_t index;

    json_object_del(bare, "was");
    json_array_foreach (wanted, index, change) {
        if (json_equal(bare, change))
            return true;
    }
    return false;
}

/* As opposed to removed, or in place. */
static bool was_changed(const struct step *step)
{
    if (is_in_place(step) || is(step->change, "write"))
        return !is_in_place(step) && step->file->exists;
    return step->node &&
           (!is(step->change, "append") || strstr(source_of(step, step->node), OWN_KEY));
}

static void report_left(const struct step *step)
{
    report(step,
           "left, as it has been changed since:", step->node ? source_of(step, step->node) : "");
}

/* 1 if the change stays in the record. */
static int review(const struct step *step, const json_t *wanted, struct error *error)
{
    bool is_wanted = is_among(step->change, wanted);

    if (!step->value)
        return tidy(step, json_array_size(wanted) == 0, error);
    if (is_in_place(step))
        return is_wanted ? 1 : take_back(step, error);
    if (!is_wanted && was_changed(step))
        report_left(step);
    return 0;
}

/* Forgets all that was made in OWN_KEY's object if the user has changed any of it. */
static int spare_own_object(struct patch *patch, struct error *error)
{
    bool spared = false;
    const json_t *change;
    struct step step;
    size_t index;

    json_array_foreach (patch->made, index, change) {
        int result = begin(patch, change, &step, error);

        if (result < 0)
            return result;
        if (own_depth(change) && step.value && was_changed(&step)) {
            report_left(&step);
            spared = true;
        }
    }
    while (spared && index-- > 0) {
        if (own_depth(json_array_get(patch->made, index)))
            json_array_remove(patch->made, index);
    }
    return 0;
}

int patch_adopt(struct patch *patch, const json_t *wanted, struct error *error)
{
    bool claimed = false;
    json_t *change;
    struct step step;
    size_t index;

    json_array_foreach (wanted, index, change) {
        int result = begin(patch, change, &step, error);

        if (result < 0)
            return result;
        if (!is_in_place(&step))
            continue;
        claimed |= is(change, "claim") ||
                   (!own_depth(change) && strstr(text_of(change, "value") ?: "", OWN_KEY));
        for (size_t depth = 1; depth < holder_count(&step); depth++)
            record_missing(&step, depth);
        json_array_append(patch->made, change);
    }
    if (!claimed)
        json_array_clear(patch->made);
    return 0;
}

int patch_make(struct patch *patch, const json_t *wanted, struct error *error)
{
    const json_t *change;
    struct step step;
    size_t index;
    int result = json_array_size(wanted) == 0 ? spare_own_object(patch, error) : 0;

    if (result < 0)
        return result;
    for (index = json_array_size(patch->made); index-- > 0;) {
        change = json_array_get(patch->made, index);
        result = begin(patch, change, &step, error) ?: review(&step, wanted, error);
        if (result < 0)
            return result;
        if (result == 0)
            json_array_remove(patch->made, index);
    }
    json_array_foreach (wanted, index, change) {
        result = begin(patch, change, &step, error) ?: is_met(&step) ? 0 : make(&step, error);
        if (result < 0)
            return result;
    }
    return 0;
}

void patch_free(struct patch *patch)
{
    drafts_free(&patch->drafts);
    json_decref(patch->made);
    buffer_free(&patch->report);
}
