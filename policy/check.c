#include "policy/check.h"

#include <stdio.h>
#include <string.h>

#include "lib/text.h"
#include "policy/loader.h"

static size_t count_enabled(const struct policy *policy, enum scope scope)
{
    size_t count = 0;

    for (const struct section *each = policy->sections[scope]; each; each = each->next)
        count += each->settings[KEY_ENABLED].number != 0;
    return count;
}

int policy_check_main(const char *file)
{
    CLEANUP_BUFFER struct buffer report = {0}, names = {0};
    struct policy *policy;
    int result = policy_load_path(file && *file ? file : NULL, true, &policy, &report);

    fputs(buffer_string(&report), stderr);
    if (result < 0)
        return EXIT_FAILURE;
    for (size_t i = 0; i < policy->files.count; i++) {
        buffer_append_string(&names, i ? ", " : "");
        text_append_printable(&names, policy->files.items[i], strlen(policy->files.items[i]));
    }
    printf("%s: ok (tools: %zu, profiles: %zu)\n",
           names.length ? buffer_string(&names) : "the built-in policy",
           count_enabled(policy, SCOPE_TOOL), count_enabled(policy, SCOPE_PROFILE));
    policy_free(policy);
    return EXIT_SUCCESS;
}
