/* The tables of struct call and struct confinement, and calls that only a table has checked. */
#include <string.h>

#include "policy/describe.h"
#include "tests/unit/policy_support.h"

static void *member_of(void *object, const struct field *field)
{
    return (char *)object + field->offset;
}

static bool is_list(const struct field *field)
{
    return field->type == FIELD_STRINGS || field->type == FIELD_ENV;
}

static bool is_string(const struct field *field)
{
    return field->type == FIELD_STRING || field->type == FIELD_WORD;
}

static size_t size_of(const struct field *field)
{
    if (is_list(field))
        return sizeof(struct strings);
    return is_string(field) ? sizeof(char *) : sizeof(int64_t);
}

static void a_change_to_any_member_makes_confinements_differ(void **state)
{
    struct job_spec *spec = resolve("", plain_call()), *twin = resolve("", plain_call());
    const struct strings other = STRINGS("/other");
    size_t covered = 0;

    (void)state;
    assert_true(confinement_equal(&spec->confinement, &twin->confinement));
    for (const struct field *field = confinement_tables[0]; field->name; field++) {
        struct confinement changed = spec->confinement;
        void *member = member_of(&changed, field);

        if (is_list(field))
            *(struct strings *)member = other;
        else if (is_string(field))
            *(const char **)member = "/other";
        else
            ++*(int64_t *)member;
        if (confinement_equal(&spec->confinement, &changed))
            fail_msg("%s is not compared", field->name);
        assert_int_equal(field->offset, covered);
        covered += size_of(field);
    }
    /* No member was added to the struct behind the table's back. */
    assert_int_equal(covered, sizeof(struct confinement));
    job_spec_free(spec);
    job_spec_free(twin);
}

static void a_job_takes_the_limits_of_its_named_sandbox(void **state)
{
    struct call opening = plain_call(), call = plain_call();

    (void)state;
    opening.tmp_bytes = MIB;
    struct job_spec *sandbox = resolve("", opening), *alone = resolve("", call);

    call_complete(&call, sandbox);
    struct job_spec *inside = resolve("", call);

    assert_true(confinement_equal(&inside->confinement, &sandbox->confinement));
    assert_false(confinement_equal(&alone->confinement, &sandbox->confinement));
    job_spec_free(sandbox);
    job_spec_free(alone);
    job_spec_free(inside);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_change_to_any_member_makes_confinements_differ),
        cmocka_unit_test(a_job_takes_the_limits_of_its_named_sandbox),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
