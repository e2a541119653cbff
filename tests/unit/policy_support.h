/* What the tests of policy share. These fail the test if they cannot do as they say. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "lib/units.h"
#include "policy/loader.h"

#define ALICE_UID 1000
#define ALICE_GROUP 2000 /* one of her supplementary groups */

extern const struct identity alice, superuser;

/* Loads `text` as the file "p.toml". */
struct policy *load_policy(const char *text);

/* A call of `true` in /work. */
struct call plain_call(void);

/* Loads, resolves and frees the policy, which also shows that a spec stands alone. */
struct job_spec *resolve_as(const struct identity *caller, const char *policy, struct call call);
struct job_spec *resolve(const char *policy, struct call call);
void assert_refused_as(const struct identity *caller, const char *policy, struct call call,
                       int code, const char *message);
void assert_refused(const char *policy, struct call call, int code, const char *message);

void assert_holds(const char *text, const char *part);

static inline bool strings_equal(const struct strings *a, const struct strings *b)
{
    if (a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (strcmp(a->items[i], b->items[i]) != 0)
            return false;
    return true;
}

#define STRINGS(...)                                                                               \
    ((struct strings){.items = (const char *[]){__VA_ARGS__, NULL},                                \
                      .count = ARRAY_LENGTH(((const char *[]){__VA_ARGS__}))})
