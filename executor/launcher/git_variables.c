#include "executor/launcher/git_variables.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "executor/launcher/home.h"

#define MAX_SETTINGS 1024

/* Puts it in lower case. False if it is no name of a section or a key. */
static bool lower_name(char *name)
{
    for (char *at = name; *at; at++) {
        if (!isalnum((unsigned char)*at) && *at != '-')
            return false;
        *at = (char)tolower((unsigned char)*at);
    }
    return *name;
}

static const char *numbered(const struct layout *layout, const char *kind, long index)
{
    char name[48];

    snprintf(name, sizeof(name), "GIT_CONFIG_%s_%ld", kind, index);
    return home_variable(layout, name);
}

void git_variables_visit(struct layout *layout, git_setting_visitor *visit, void *context)
{
    long count = strtol(home_variable(layout, "GIT_CONFIG_COUNT"), NULL, 10);

    if (count <= 0 || !host_may_parse(layout->host))
        return;
    if (count > MAX_SETTINGS)
        host_fail(layout->host, EOVERFLOW, "the more than 1024 settings of GIT_CONFIG_COUNT");
    for (long i = 0; i < count && !layout->host->failure; i++) {
        char *section = arena_string(layout->arena, numbered(layout, "KEY", i));
        char *first_dot = strchr(section, '.');

        if (!first_dot || strchr(section, '\n'))
            continue;
        char *last_dot = strrchr(section, '.');
        *first_dot = *last_dot = '\0';
        if (lower_name(section) && lower_name(last_dot + 1))
            visit(context,
                  &(struct git_setting){.section = section,
                                        .subsection = first_dot < last_dot ? first_dot + 1 : NULL,
                                        .key = last_dot + 1,
                                        .value = numbered(layout, "VALUE", i)});
    }
}
