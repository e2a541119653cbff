/* The binary form, over the tables of every request. */
#include "tests/unit/unit.h"

#include "tests/unit/policy_support.h"

#include "executor/protocol/messages.h"
#include "lib/alloc.h"

#define ROUNDS 10

static const char *any_string(void)
{
    static const char *const strings[] = {"", "a", "K=V", "\xff\n", "longer than one number"};

    return strings[chance_below(ARRAY_LENGTH(strings))];
}

static int64_t any_number(const struct field *field)
{
    size_t choices = 0;

    if (!field->required && chance_below(3) == 0)
        return FIELD_UNSET;
    while (field->choices && field->choices[choices])
        choices++;
    return choices ? (int64_t)chance_below(choices) : INT64_MAX >> chance_below(64);
}

static void fill(const struct field *field, void *member, struct arena *arena)
{
    if (field->type == FIELD_BOOL) {
        *(bool *)member = chance_below(2);
    } else if (field->type <= FIELD_CHOICES) {
        *(int64_t *)member = any_number(field);
    } else if (field->type <= FIELD_WORD) {
        *(const char **)member = field->required || chance_below(3) ? any_string() : NULL;
    } else if (chance_below(3)) {
        *(struct strings *)member = (struct strings){arena_alloc(arena, 1, sizeof(char *)), 0, 1};
        for (size_t left = chance_below(4); left > 0; left--)
            strings_add(arena, member, any_string());
    }
}

static void assert_same(const struct field *field, const void *a, const void *b)
{
    const struct strings *list = a, *other = b;

    if (field->type <= FIELD_CHOICES) {
        assert_memory_equal(a, b, field->type == FIELD_BOOL ? sizeof(bool) : sizeof(int64_t));
    } else if (field->type <= FIELD_WORD) {
        assert_string_equal(*(const char *const *)a ?: "absent",
                            *(const char *const *)b ?: "absent");
    } else {
        assert_int_equal(!list->items, !other->items);
        assert_true(strings_equal(list, other));
        assert_true(!other->items || !other->items[other->count]);
    }
}

static struct params any_request(uint32_t type, struct arena *arena, struct buffer *packed)
{
    struct params params = {0};

    for (const struct field *const *table = request_tables[type]; *table; table++)
        for (const struct field *field = *table; field->name; field++)
            fill(field, (char *)&params + field->offset, arena);
    fields_pack(request_tables[type], &params, packed);
    return params;
}

/* From a copy of exactly that length, so that the sanitizer sees a read past the end. */
static bool is_accepted(uint32_t type, const struct buffer *packed, size_t length)
{
    CLEANUP_ARENA struct arena arena = {0};
    char *copy = memcpy(xcalloc(MAX(length, 1), 1), buffer_string(packed), length);
    struct params params;
    bool accepted = request_unpack(type, (struct bytes){copy, length}, &arena, &params);

    free(copy);
    return accepted;
}

static void every_request_arrives_as_it_was_sent(void **state)
{
    (void)state;
    for (uint32_t round = 0; round < ROUNDS * REQUEST_TYPES; round++) {
        CLEANUP_ARENA struct arena arena = {0};
        CLEANUP_BUFFER struct buffer packed = {0};
        uint32_t type = round % REQUEST_TYPES;
        struct params sent = any_request(type, &arena, &packed), got;

        assert_true(request_unpack(type, (struct bytes){packed.data, packed.length}, &arena, &got));
        for (const struct field *const *table = request_tables[type]; *table; table++)
            for (const struct field *field = *table; field->name; field++)
                assert_same(field, (char *)&sent + field->offset, (char *)&got + field->offset);
    }
}

static void request_of_any_other_length_or_no_type_is_refused(void **state)
{
    (void)state;
    for (uint32_t round = 0; round < ROUNDS * REQUEST_TYPES; round++) {
        CLEANUP_ARENA struct arena arena = {0};
        CLEANUP_BUFFER struct buffer packed = {0};
        uint32_t type = round % REQUEST_TYPES;

        any_request(type, &arena, &packed);
        for (size_t length = 0; length <= packed.length + 1; length++)
            assert_int_equal(is_accepted(type, &packed, length), length == packed.length);
        assert_false(is_accepted(REQUEST_TYPES + type, &packed, packed.length));
    }
}

/* True if a field accepts that number, followed by those bytes. */
static bool takes(struct field field, int64_t number, const char *bytes, size_t length)
{
    CLEANUP_ARENA struct arena arena = {0};
    CLEANUP_BUFFER struct buffer packed = {0};
    struct strings member;

    field.name = "field";
    buffer_append(&packed, &number, sizeof(number));
    buffer_append(&packed, bytes, length);
    return fields_unpack((const struct field *[]){(struct field[]){field, {0}}, NULL}, &member,
                         &(struct bytes){packed.data, packed.length}, &arena);
}

static void number_outside_its_range_is_refused(void **state)
{
    static const char *const three[] = {"a", "b", "c", NULL};
    static const struct {
        struct field field;
        int64_t least, most;
    } ranges[] = {
        {{.type = FIELD_BOOL}, 0, 1},
        {{.type = FIELD_CHOICE, .choices = three}, FIELD_UNSET, 2},
        {{.type = FIELD_CHOICE, .choices = three, .required = true}, 0, 2},
        {{.type = FIELD_CHOICES, .choices = three}, FIELD_UNSET, 7},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(ranges); i++)
        for (int64_t number = -3; number < 10; number++)
            assert_int_equal(takes(ranges[i].field, number, "", 0),
                             number >= ranges[i].least && number <= ranges[i].most);
    assert_true(takes((struct field){.type = FIELD_SIZE}, INT64_MAX, "", 0));
    assert_false(takes((struct field){.type = FIELD_SIZE}, -2, "", 0));
}

static void string_must_end_where_its_length_says(void **state)
{
    const struct field string = {.type = FIELD_STRING};

    (void)state;
    assert_true(takes(string, 3, "abc", 4));
    assert_false(takes(string, 3, "a\0c", 4));
    assert_false(takes(string, 3, "abcd", 5));
    assert_false(takes(string, INT64_MAX, "abc", 4));
    assert_false(takes(string, -2, "abc", 4));
}

static void required_string_and_list_item_cannot_be_absent(void **state)
{
    const struct field list = {.type = FIELD_STRINGS};

    (void)state;
    assert_true(takes((struct field){.type = FIELD_STRING}, -1, "", 0));
    assert_false(takes((struct field){.type = FIELD_STRING, .required = true}, -1, "", 0));
    assert_true(takes(list, 1, (const char *)(int64_t[]){0, 0}, 2 * sizeof(int64_t)));
    assert_false(takes(list, 1, (const char *)(int64_t[]){-1, 0}, 2 * sizeof(int64_t)));
    assert_false(takes(list, INT64_MAX, "", 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_request_arrives_as_it_was_sent),
        cmocka_unit_test(request_of_any_other_length_or_no_type_is_refused),
        cmocka_unit_test(number_outside_its_range_is_refused),
        cmocka_unit_test(string_must_end_where_its_length_says),
        cmocka_unit_test(required_string_and_list_item_cannot_be_absent),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
