/* What `sandglass setup` writes for each agent host, and where. */
#pragma once

#include "tools/setup/patch.h"

struct host_plan {
    struct patch *patch; /* through which it looks at the host's files */
    const char *host;
    const char *program;   /* the absolute path of `sandglass` */
    const json_t *options; /* for `sandglass hook HOST`: an array of strings */
    json_t *wanted;        /* the array of changes to fill */
    const char *obstacle;  /* why it cannot work, or NULL */
    const char *loosens;   /* a rule of the user's that would no longer hold, or NULL */
};

struct agent_host {
    const char *name;
    const char *title;
    const char *variable;       /* which moves its folder */
    const char *under_variable; /* the folder's path after that variable's value */
    const char *under_home;
    enum dialect json_dialect;
    void (*fill_plan)(struct host_plan *plan);
    const char *outcome; /* a sentence for the user */
};

extern const struct agent_host agent_hosts[]; /* ends with a zeroed entry */
