/* sandglassd: decides which of its jobs this process is to do. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "executor/doctor.h"
#include "executor/monitor_main.h"
#include "executor/sandbox/privilege.h"
#include "executor/session_main.h"
#include "policy/check.h"

static int cannot_serve(const struct error *error)
{
    log_line("%s", error->message);
    return EXIT_ERROR;
}

int main(int argc, char **argv)
{
    static struct options options;
    struct error error;

    if (argc == 2 && strcmp(argv[1], OBSERVER_ARGUMENT) == 0)
        return privilege_limit(ROLE_OBSERVER, &error) < 0 ? cannot_serve(&error) : observer_main();
    if (argc == 2 && strcmp(argv[1], SESSION_ARGUMENT) == 0)
        return session_main();
    if (options_parse(argc, argv, &options, &error) < 0)
        return cannot_serve(&error);
    switch (options.action) {
    case ACTION_HELP:
        options_print_help();
        return 0;
    case ACTION_VERSION:
        puts("sandglassd " SANDGLASS_VERSION);
        return 0;
    case ACTION_DOCTOR:
        return doctor_main(options.json);
    case ACTION_CHECK_POLICY:
        return policy_check_main(options.executor.policy_file);
    case ACTION_SERVE:
        break;
    }
    options.server.umask = umask(USUAL_UMASK);
    return monitor_main(&options);
}
