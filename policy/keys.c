#include "policy/keys.h"

#include <string.h>

#include "policy/deadline.h"

#define IN_DAEMON (1U << SCOPE_DAEMON)
#define IN_TOTALS (1U << SCOPE_TOTALS)
#define IN_APPROVERS (1U << SCOPE_APPROVERS)
#define IN_TOOL (1U << SCOPE_TOOL)
#define IN_PROFILE (1U << SCOPE_PROFILE)
#define IN_CALLERS (1U << SCOPE_CALLERS)

#define ADDING_LIST (KEY_LIST | KEY_ADDS)
#define RANGE(low, high) .min = (low), .max = (high)
#define UP_TO_THE_CAP RANGE(SECOND_MS, CAP_MAX_MS)

#define MAX_BYTES (GIB * MIB)
#define MAX_PIDS (4 * MIB)     /* the kernel's PID_MAX_LIMIT */
#define MIN_CPU_MILLIS 10      /* cpu.max takes no less than 1 ms in 100 */
#define MAX_CPUS INT64_C(8192) /* the kernel's NR_CPUS */

const struct scope_info scopes[SCOPE_COUNT] = {
    [SCOPE_DAEMON] = {NULL, "at the top of the file, before any [table]", false},
    [SCOPE_TOTALS] = {"totals", "under [totals]", false},
    [SCOPE_APPROVERS] = {"approvers", "under [approvers]", false},
    [SCOPE_TOOL] = {"tools", "under [tools.NAME]", true},
    [SCOPE_PROFILE] = {"profiles", "under [profiles.NAME]", true},
    [SCOPE_CALLERS] = {"callers", "under [callers.NAME]", true},
};

#define KEY_ROW(key, ...) [key] = {__VA_ARGS__},
#define LIMIT_KEY_ROW(type, member, name, help, key, flag, value, flag_help, scopes, ...)          \
    [key] = {name, scopes, TYPE_##type, __VA_ARGS__},

const struct key keys[KEY_COUNT] = {POLICY_KEYS(KEY_ROW, LIMIT_KEY_ROW)};

bool key_in_scope(enum key_id key, enum scope scope)
{
    return key < KEY_COUNT && (keys[key].scopes & (1U << scope));
}

enum key_id key_find(const char *name)
{
    enum key_id key = 0;

    while (key < KEY_COUNT && strcmp(keys[key].name, name) != 0)
        key++;
    return key;
}
