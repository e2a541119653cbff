#include "policy/keys.h"

#include <string.h>

#include "policy/deadline.h"

#define DAEMON (1U << SCOPE_DAEMON)
#define TOTALS (1U << SCOPE_TOTALS)
#define APPROVERS (1U << SCOPE_APPROVERS)
#define TOOL (1U << SCOPE_TOOL)
#define PROFILE (1U << SCOPE_PROFILE)
#define CALLERS (1U << SCOPE_CALLERS)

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

const struct key keys[KEY_COUNT] = {
    [KEY_DESCRIPTION] = {"description", TOOL | PROFILE | CALLERS, TYPE_TEXT, .flags = KEY_OWN},
    [KEY_ENABLED] = {"enabled", TOOL | PROFILE, TYPE_BOOLEAN, KEY_OWN | KEY_PRESET, .preset = true},
    [KEY_EXTENDS] = {"extends", PROFILE, TYPE_TEXT, .flags = KEY_OWN},

    [KEY_TOOL_TIMEOUT] = {"tool_timeout", DAEMON, TYPE_DURATION,
                          RANGE(TIMEOUT_MIN_MS, GLOBAL_TIMEOUT_MAX_MS)},
    [KEY_SANDBOX_CAP] = {"sandbox_cap", DAEMON, TYPE_DURATION, UP_TO_THE_CAP},
    [KEY_GRACE] = {"grace", DAEMON, TYPE_DURATION, RANGE(0, 10 * MINUTE_MS)},
    [KEY_SANDBOX_IDLE] = {"sandbox_idle", DAEMON, TYPE_DURATION, UP_TO_THE_CAP},
    [KEY_AUDIT_LOG] = {"audit_log", DAEMON, .type = TYPE_ABSOLUTE_PATH},
    [KEY_CALLER_SPOOL] = {"caller_spool", DAEMON, TYPE_SIZE, RANGE(0, MAX_BYTES)},

    [KEY_COMMAND] = {"command", TOOL, TYPE_TEXT, KEY_LIST,
                     .hint = "one item for the program and one for each argument"},
    [KEY_TIMEOUT] = {"timeout", TOOL, TYPE_CHOICE, KEY_PRESET, .preset = TIMEOUT_INHERIT,
                     .choices = timeout_mode_names, .hint = "a duration goes in max_timeout"},
    [KEY_MAX_TIMEOUT] = {"max_timeout", TOOL, TYPE_DURATION, UP_TO_THE_CAP},
    [KEY_BASE_TIMEOUT] = {"base_timeout", TOOL, TYPE_DURATION, UP_TO_THE_CAP},
    [KEY_MAX_EXTENSIONS] = {"max_extensions", TOOL, TYPE_COUNT, RANGE(0, CAP_MAX_MS / SECOND_MS)},
    [KEY_SLOTS] = {"slots", DAEMON | TOOL, TYPE_COUNT, RANGE(1, MAX_SLOTS)},
    [KEY_EXTRA_SLOTS] = {"extra_slots", DAEMON | TOOL, TYPE_COUNT, RANGE(0, MAX_SLOTS)},
    [KEY_CALLER_SLOTS] = {"caller_slots", DAEMON, TYPE_COUNT, KEY_LIMIT, RANGE(1, MAX_SLOTS)},
    [KEY_APPROVAL] = {"approval", TOOL, TYPE_BOOLEAN, KEY_PRESET, .preset = false},
    [KEY_APPROVAL_TIMEOUT] = {"approval_timeout", TOOL, TYPE_DURATION, KEY_PRESET, UP_TO_THE_CAP,
                              .preset = 10 * MINUTE_MS},

    [KEY_SANDBOX_MODE] = {"sandbox_mode", PROFILE, TYPE_CHOICE, .choices = sandbox_mode_names},
    [KEY_NETWORK] = {"network", PROFILE, TYPE_CHOICE, .choices = network_names},
    [KEY_TOOLS] = {"tools", PROFILE, TYPE_PATTERN, .flags = KEY_LIST},
    [KEY_EXTRA_TOOLS] = {"extra_tools", PROFILE, TYPE_PATTERN, .flags = ADDING_LIST},
    [KEY_DISALLOWED_TOOLS] = {"disallowed_tools", PROFILE, TYPE_PATTERN, .flags = ADDING_LIST},

    [KEY_STALL] = {"stall", TOOL | PROFILE, TYPE_DURATION, UP_TO_THE_CAP},
    [KEY_MAX_STALL] = {"max_stall", TOOL | PROFILE, TYPE_DURATION, UP_TO_THE_CAP},
    [KEY_ON_STALL] = {"on_stall", TOOL | PROFILE, TYPE_CHOICE, .choices = on_stall_names},
    [KEY_LIVENESS] = {"liveness", TOOL | PROFILE, TYPE_CHOICE, .choices = liveness_names},

    [KEY_MEMORY] = {"memory", PROFILE | TOTALS, TYPE_SIZE, KEY_LIMIT | KEY_RAM_SHARE,
                    RANGE(MIB, MAX_BYTES)},
    [KEY_PIDS] = {"pids", PROFILE | TOTALS, TYPE_COUNT, KEY_LIMIT, RANGE(1, MAX_PIDS)},
    [KEY_CPUS] = {"cpus", PROFILE | TOTALS, TYPE_CPUS, KEY_LIMIT,
                  RANGE(MIN_CPU_MILLIS, MAX_CPUS * 1000)},
    [KEY_CPU_TIME] = {"cpu_time", PROFILE, TYPE_DURATION, KEY_LIMIT,
                      RANGE(1, (MAX_CPUS * CAP_MAX_MS))},
    [KEY_TMP_SIZE] = {"tmp_size", PROFILE, TYPE_SIZE, KEY_LIMIT | KEY_RAM_SHARE,
                      RANGE(64 * KIB, MAX_BYTES)},
    [KEY_MAX_OUTPUT] = {"max_output", PROFILE, TYPE_SIZE, RANGE(0, GIB)},
    [KEY_MAX_OUTPUT_CEILING] = {"max_output_ceiling", PROFILE, TYPE_SIZE, RANGE(0, GIB)},
    [KEY_MAX_SPOOL] = {"max_spool", PROFILE, TYPE_SIZE, RANGE(0, MAX_BYTES)},
    [KEY_MAX_RESULT_CHARS] = {"max_result_chars", PROFILE, TYPE_COUNT, RANGE(1, GIB)},
    [KEY_MAX_ITERATIONS] = {"max_iterations", PROFILE, TYPE_COUNT, RANGE(1, INT64_MAX)},

    [KEY_WORKSPACE_ROOTS] = {"workspace_roots", PROFILE, TYPE_ROOTED_PATH, .flags = KEY_LIST},
    [KEY_READ_ONLY_PATHS] = {"read_only_paths", PROFILE, TYPE_PATH, .flags = ADDING_LIST},
    [KEY_OFFLINE_PATHS] = {"offline_paths", PROFILE, TYPE_PATH, .flags = ADDING_LIST},
    [KEY_WRITABLE_PATHS] = {"writable_paths", PROFILE, TYPE_PATH, .flags = ADDING_LIST},
    [KEY_HIDDEN_PATHS] = {"hidden_paths", PROFILE, TYPE_PATH, .flags = ADDING_LIST},
    [KEY_DEVICES] = {"devices", PROFILE, TYPE_DEVICE, .flags = ADDING_LIST},

    [KEY_ENV_ALLOW] = {"env_allow", PROFILE, TYPE_PATTERN, .flags = ADDING_LIST},
    [KEY_ENV_ACCEPT] = {"env_accept", TOOL, TYPE_PATTERN, .flags = KEY_LIST},
    [KEY_ENV_LOCKED] = {"env_locked", TOOL | PROFILE, TYPE_PATTERN, .flags = ADDING_LIST},
    [KEY_ENV] = {"env", TOOL | PROFILE, TYPE_VARIABLE, ADDING_LIST,
                 .hint = "names to pass on from the caller go in env_allow"},

    [KEY_USERS] = {"users", CALLERS | APPROVERS, TYPE_TEXT, .flags = KEY_LIST},
    [KEY_GROUPS] = {"groups", CALLERS | APPROVERS, TYPE_TEXT, .flags = KEY_LIST},
    [KEY_PROFILES] = {"profiles", CALLERS, TYPE_PATTERN, .flags = KEY_LIST},
};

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
