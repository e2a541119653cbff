/*
 * Every option of a job, once. These lists make the members of struct call, its tables of fields
 * (JSON, rpc.discover and the binary message) and the CLI's flags. A row is one of:
 *
 *   PARAM(type, member, name, help)
 *       An RPC parameter. `type` is an enum field_type, less its prefix.
 *   OPTION(type, member, name, help, flag, kind, value, flag_help[, letter])
 *       One that also has a flag. `kind` is an enum option_kind, less its prefix.
 *   LIMIT(type, member, name, help, key, flag, value, flag_help, scopes, flags, range)
 *       One that is also a key of a profile, which a call can lower and never raise. The last three
 *       are as in policy/keys.h. The row also makes the job spec's member, the check against the
 *       profile and the line of `policy explain`. Its default goes in policy/default.toml.
 */
#pragma once

/* For the rows that a user of a list has no use for. */
#define SKIP_ROW(...)
/* The `help` of a CHOICE. */
#define ONE_OF(names, help) help, .choices = (names)

/* clang-format off */

/* The members of struct limits: what a job's cgroup enforces, or the observer samples. */
#define JOB_LIMITS(LIMIT)                                                                          \
    LIMIT(SIZE, memory_bytes, "memory", "The limit on memory.",                                    \
          KEY_MEMORY, "memory", "SIZE", "limit memory",                                            \
          IN_PROFILE | IN_TOTALS, KEY_LIMIT | KEY_RAM_SHARE, RANGE(MIB, MAX_BYTES))                \
    LIMIT(COUNT, pids, "pids", "The limit on processes and threads.",                              \
          KEY_PIDS, "pids", "N", "limit processes and threads",                                    \
          IN_PROFILE | IN_TOTALS, KEY_LIMIT, RANGE(1, MAX_PIDS))                                   \
    LIMIT(CPUS, cpu_millis, "cpus", "The limit on the rate of CPU use.",                           \
          KEY_CPUS, "cpus", "N", "limit the CPU rate, such as 0.5 or 2",                           \
          IN_PROFILE | IN_TOTALS, KEY_LIMIT, RANGE(MIN_CPU_MILLIS, MAX_CPUS * 1000))               \
    LIMIT(DURATION, cpu_time_ms, "cpu_time", "The limit on CPU time in all.",                      \
          KEY_CPU_TIME, "cpu-time", "TIME", "limit CPU time in all",                               \
          IN_PROFILE, KEY_LIMIT, RANGE(1, MAX_CPUS * CAP_MAX_MS))

/* Members of struct confinement: limits that only a sandbox can enforce, and a named one fixes. */
#define SANDBOX_LIMITS(LIMIT)                                                                      \
    LIMIT(SIZE, tmp_bytes, "tmp_size", "The limit on temporary space.",                            \
          KEY_TMP_SIZE, "tmp-size", "SIZE", "limit temporary space",                               \
          IN_PROFILE, KEY_LIMIT | KEY_RAM_SHARE, RANGE(64 * KIB, MAX_BYTES))                       \
    LIMIT(SIZE, undo_bytes, "undo_size", "The limit on what is kept for undo.",                    \
          KEY_UNDO_SIZE, "undo-size", "SIZE", "limit what is kept for undo",                       \
          IN_PROFILE, KEY_LIMIT, RANGE(64 * KIB, MAX_BYTES))

/* What `sandbox.open` takes too. */
#define CONFINEMENT_OPTIONS(PARAM, OPTION, LIMIT)                                                  \
    OPTION(STRING, profile, "profile", "A profile of the policy; `default`.",                      \
           "profile", TEXT, "NAME", "a profile from the policy")                                   \
    OPTION(STRING, workspace, "workspace", "The writable folder, at its host path.",               \
           "workspace", PATH, "DIR", "the writable folder (default: the current one)")             \
    OPTION(WORD, user, "user", "For root callers: the name or uid to run as.",                     \
           "user", TEXT, "USER", "run as this name or uid (root only)")                            \
    OPTION(CHOICE, sandbox_mode, "sandbox_mode",                                                   \
           ONE_OF(sandbox_mode_names, "No wider than the profile's."),                             \
           "sandbox-mode", CHOICE, "sandboxed|read_only|none", "narrow the profile's mode")        \
    OPTION(CHOICE, network, "network", ONE_OF(network_names, "No wider than the profile's."),      \
           "network", CHOICE, "none|allowlist|host", "narrow the profile's network")               \
    OPTION(STRINGS, hidden_paths, "hidden_paths", "Paths to hide, besides the profile's.",         \
           "hide", PATHS, "PATH", "hide a file or folder, or a pattern with * and **; repeatable") \
    OPTION(BOOL, undo, "undo", "Track changes to the workspace, and keep what they replace.",      \
           "undo", SWITCH, NULL, "track its changes, so that they can be undone")                  \
    SANDBOX_LIMITS(LIMIT)                                                                          \
    PARAM(STRING, grants_of, "grants_of", "The workspace whose saved grants apply; `workspace`. "  \
          "Empty for none.")                                                                       \
    PARAM(ENV, caller_env, "caller_env", "Passed on as far as the profile allows.")

/* Likewise, and `grants.add`. In the order of enum grant_kind; the members are struct grants'. */
#define GRANT_OPTIONS(OPTION)                                                                      \
    OPTION(STRINGS, grants.of[GRANT_READ], "read", "More paths to show, read-only.",               \
           "read", SHOWN_PATHS, "PATH", "show one more path, read-only")                           \
    OPTION(STRINGS, grants.of[GRANT_WRITE], "write", "More paths to show, writable.",              \
           "write", SHOWN_PATHS, "PATH", "show one more path, writable")                           \
    OPTION(STRINGS, grants.of[GRANT_HOST], "allow_hosts", "Hosts to reach.",                       \
           "allow-host", WORDS, "HOST[:PORT]", "reach a name, *.suffix or address range")          \
    OPTION(WORDS, grants.of[GRANT_HOST_PORT], "host_ports", "Ports of the host's loopback.",       \
           "host-port", WORDS, "PORT", "reach that port of the host's loopback")                   \
    OPTION(WORDS, grants.of[GRANT_PUBLISH], "publish", "Ports to offer on the host's loopback.",   \
           "publish", WORDS, "[HOSTPORT:]PORT", "offer a port on the host's loopback")

#define COMMAND_OPTIONS(PARAM, OPTION)                                                             \
    PARAM(STRINGS, argv, "argv", "A program and its arguments, or a tool's arguments.")            \
    OPTION(STRING, command, "command", "A shell line, in place of `argv`.",                        \
           "command", TEXT, "LINE", "run a shell line", 'c')                                       \
    OPTION(STRING, tool, "tool", "A tool of the policy; `shell`.",                                 \
           "tool", TEXT, "NAME", "a tool from the policy (default: shell)")                        \
    OPTION(STRING, cwd, "cwd", "Where to start; the workspace.",                                   \
           "cwd", TEXT, "DIR", "where to start; relative to the workspace")

#define BUDGET_OPTIONS(PARAM, OPTION, LIMIT)                                                       \
    OPTION(DURATION, timeout_ms, "timeout", "Time from the start, by the tool's mode.",            \
           "timeout", DURATION, "TIME", "end it after this long, even if busy")                    \
    OPTION(DURATION, stall_ms, "stall", "How long it may go without progress.",                    \
           "stall", DURATION, "TIME", "how long it may make no progress")                          \
    OPTION(CHOICE, on_stall, "on_stall", ONE_OF(on_stall_names, "What a stall leads to."),         \
           "on-stall", CHOICE, "kill|notify", "what a stall leads to")                             \
    OPTION(CHOICE, liveness, "liveness", ONE_OF(liveness_names, "What counts as progress."),       \
           "liveness", CHOICE, "activity|strict|output", "what counts as progress")                \
    JOB_LIMITS(LIMIT)                                                                              \
    PARAM(COUNT, max_iterations, "max_iterations", "Lowers the profile's.")                        \
    OPTION(SIZE, max_output_bytes, "max_output", "Bytes of each stream in `raw`.",                     \
           "max-output", SIZE, "SIZE", "bytes of each stream in the result")                 \
    OPTION(COUNT, max_result_chars, "max_result_chars", "The longest `text`.",                     \
           "max-result-chars", COUNT, "N", "characters kept in the result's text")

#define PROCESS_OPTIONS(PARAM, OPTION)                                                             \
    PARAM(BOOL, merge_output, "merge_output", "Send stderr to stdout, in order.")                  \
    OPTION(ENV, env, "env", "Variables to add.",                                                   \
           "env", VARIABLES, "K[=V]", "set a variable, or pass on your own", 'e')                  \
    PARAM(BOOL, stdin_open, "stdin_open", "Keep stdin open for job.write.")                        \
    OPTION(BOOL, pty, "pty", "Run on a terminal.", "pty", SWITCH, NULL, "run it on a terminal")    \
    OPTION(BOOL, trace, "trace", "Watch every path that it names, for `blocked`. It slows the job.",\
           "trace", SWITCH, NULL, "find every path that is blocked, at a cost in speed")           \
    PARAM(BOOL, background, "background", "As a server: it may idle, and it lives while any of "   \
          "its processes does.")                                                                   \
    PARAM(BOOL, keep_leftovers, "keep_leftovers", "If its main process leaves others running, "    \
          "detach the job then, and do not kill them.")                                            \
    PARAM(STRING, sandbox, "sandbox", "The named sandbox to run in.")

#define DETACH_OPTIONS(OPTION)                                                                     \
    OPTION(BOOL, detach, "detach", "Outlive the connection.",                                      \
           "detach", SWITCH, NULL, "leave it running, and print its id", 'd')

/* clang-format on */
