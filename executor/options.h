/* The command line of sandglassd. */
#pragma once

#include "executor/monitor/server.h"

enum action {
    ACTION_SERVE,
    ACTION_DOCTOR,
    ACTION_CHECK_POLICY,
    ACTION_HELP,
    ACTION_VERSION
};

struct options {
    enum action action;
    struct executor_options executor;
    struct server_options server;
    bool json;
    struct arena arena;
};

int options_parse(int argc, char **argv, struct options *options, struct error *error);
void options_print_help(void);
