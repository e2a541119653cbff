/* Finding sandglassd, for the library and for the commands that hand over to it. */
#pragma once

#include <limits.h>

/*
 * The daemon beside the running program or in its ../sbin, written to `path`; failing that, its
 * bare name for a search of PATH.
 */
const char *locate_daemon(char path[PATH_MAX]);
