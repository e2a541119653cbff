/* The doctor's report, as text or JSON, on a machine or on a daemon that is running. */
#pragma once

#include "lib/buffer.h"

/* With a warning jobs still run, on a fallback. */
enum finding {
    FINDING_OK,
    FINDING_WARNING,
    FINDING_FAILED,
    FINDING_SKIPPED
};

struct checkup {
    struct buffer out;
    bool json, failed;
};

struct checkup checkup_begin(bool json);
void checkup_add(struct checkup *checkup, const char *name, enum finding finding,
                 const char *detail);
/* Carries one finding from `sandglass doctor` to the sandglassd that it becomes, which adds it. */
void checkup_pass_on(enum finding finding, const char *detail);
void checkup_add_passed(struct checkup *checkup, const char *name);
/*
 * Prints the report and frees it. It ends with the sampler and the enforcer or, if a check failed,
 * with the sentence `if_failed`. Returns the exit status: 0 if jobs can run, else 1.
 */
int checkup_finish(struct checkup *checkup, const char *sampler, const char *enforced_by,
                   const char *if_failed);
