/*
 * A policy or a resolved call as plain facts, each with its source, for `policy show`, `list` and
 * `explain`. Values are in forms that a policy file accepts. A description borrows from the policy.
 */
#pragma once

#include "policy/policy.h"

enum fact_kind {
    FACT_TEXT,
    FACT_LITERAL, /* a number, true or false */
    FACT_LIST,
    FACT_VARIABLE, /* `text` is NAME=VALUE; those of one key are neighbours */
};

struct fact {
    struct fact *next;
    enum fact_kind kind;
    const char *key, *text;
    struct strings list;
    const char *source;
};

/* One table of a policy file. Those of one `table` are neighbours. */
struct fact_table {
    struct fact_table *next;
    const char *table; /* NULL at the top of the file */
    const char *name;  /* NULL unless it is one of many */
    struct fact *facts, **last_fact;
};

struct description {
    struct arena arena;
    struct fact_table *tables, *newest;
};

struct viewpoint {
    const struct identity *caller;
    /* Others see only what they may use, and no value of a variable that an operator has set. */
    bool trusted;
    const char *profile, *tool; /* if either is set, only that is described */
};

/* These fill a zeroed description, and return as policy_resolve() does. Always free its arena. */

/* Every setting. A viewpoint with a profile also gets the tools that this offers. */
int policy_describe(const struct policy *policy, const struct viewpoint *viewpoint,
                    struct description *description, struct error *error);

/* The tools and profiles that the caller can use, with a few facts about each. */
int policy_summarize(const struct policy *policy, const struct viewpoint *viewpoint,
                     struct description *description, struct error *error);

/* One table: the job that a call would become. The call need not name a program. */
int policy_explain(const struct policy *policy, const struct call_context *context,
                   const struct call *call, bool trusted, struct description *description,
                   struct error *error);
