#include "executor/options.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "executor/monitor/users.h"
#include "lib/nearest.h"
#include "lib/path.h"
#include "lib/units.h"
#include "lib/user_store.h"
#include "sandglass.h"

/* As long as a collected result stays readable, which it does not across a restart. */
#define DEFAULT_IDLE_EXIT "1h"

enum flag {
    FLAG_SOCKET,
    FLAG_SOCKET_GROUP,
    FLAG_SOCKET_MODE,
    FLAG_STDIO,
    FLAG_PRIVATE,
    FLAG_BACKGROUND,
    FLAG_IDLE_EXIT,
    FLAG_POLICY,
    FLAG_STATE_DIR,
    FLAG_SAMPLER,
    FLAG_LOOK_COST,
    FLAG_CHECK_POLICY,
    FLAG_DOCTOR,
    FLAG_JSON,
    FLAG_HELP,
    FLAG_VERSION,
    FLAG_COUNT,
};

static const struct {
    const char *name, *value, *variable, *help;
} flags[FLAG_COUNT] = {
    [FLAG_SOCKET] = {"--socket", "PATH", NULL, "listen here; " SANDGLASS_DEFAULT_SOCKET},
    [FLAG_SOCKET_GROUP] = {"--socket-group", "NAME", NULL, "who may connect; sandglass"},
    [FLAG_SOCKET_MODE] = {"--socket-mode", "OCTAL", NULL, "660 with a group, else 600"},
    [FLAG_STDIO] = {"--stdio", NULL, NULL, "serve one client on stdin and stdout, then exit"},
    [FLAG_PRIVATE] = {"--private", NULL, NULL, "with --stdio: serve root, not whoever ran sudo"},
    [FLAG_BACKGROUND] = {"--background", NULL, NULL,
                         "serve this user alone; return once it listens"},
    [FLAG_IDLE_EXIT] = {"--idle-exit", "TIME", "SANDGLASS_IDLE_EXIT",
                        "with --background: exit when idle for so long; " DEFAULT_IDLE_EXIT},
    [FLAG_POLICY] = {"--policy", "FILE", NULL, "use this in place of /etc/sandglass"},
    [FLAG_STATE_DIR] = {"--state-dir", "DIR", "SANDGLASS_STATE_DIR",
                        "for results, settings and the audit log; " ROOT_STATE_DIR},
    [FLAG_SAMPLER] = {"--sampler", "NAME", "SANDGLASS_SAMPLER", "auto, ebpf or proc; auto"},
    [FLAG_LOOK_COST] = {"--look-cost", "PERCENT", "SANDGLASS_LOOK_COST",
                        "what looking at doubtful jobs may cost others; 1"},
    [FLAG_CHECK_POLICY] = {"--check-policy", "FILE", NULL, "report a policy file's mistakes"},
    [FLAG_DOCTOR] = {"--doctor", NULL, NULL, "check what Sandglass needs of this machine"},
    [FLAG_JSON] = {"--json", NULL, NULL, "with --doctor: print JSON"},
    [FLAG_HELP] = {"--help", NULL, NULL, "print this"},
    [FLAG_VERSION] = {"--version", NULL, NULL, "print the version"},
};

void options_print_help(void)
{
    puts("Usage: sandglassd [OPTIONS]\n\n"
         "Runs jobs in sandboxes for JSON-RPC clients. Root's can serve every user. Any other\n"
         "serves its own, with its socket and state in ~/.local/state/sandglass.\n");
    for (int i = 0; i < FLAG_COUNT; i++)
        printf("  %s %-*s %s\n", flags[i].name, 20 - (int)strlen(flags[i].name),
               flags[i].value ? flags[i].value : "", flags[i].help);
    puts("\nSIGHUP reloads the policy. SIGTERM cancels every job and exits.\n\n"
         "Examples:\n"
         "  sudo sandglassd --socket-group \"$(id -gn)\"\n"
         "  ssh builder sudo sandglassd --stdio");
}

static int find_flag(const char *word, struct error *error)
{
    struct nearest nearest = {.wrong = word};
    size_t length = strcspn(word, "=");

    for (int i = 0; i < FLAG_COUNT; i++) {
        if (strlen(flags[i].name) == length && strncmp(flags[i].name, word, length) == 0)
            return i;
        nearest_offer(&nearest, flags[i].name);
    }
    if (strcmp(word, "-h") == 0)
        return FLAG_HELP;
    if (nearest.best)
        return error_set(error, EINVAL, "unknown option \"%s\"; did you mean %s?", word,
                         nearest.best);
    return error_set(error, EINVAL, "unknown option \"%s\"; see sandglassd --help", word);
}

/* given[i] becomes the value of flag i: "" for one that takes none, NULL if it is absent. */
static int collect(int argc, char **argv, const char *given[FLAG_COUNT], struct error *error)
{
    for (int i = 0; i < FLAG_COUNT; i++) {
        const char *value = flags[i].variable ? getenv(flags[i].variable) : NULL;

        given[i] = value && *value ? value : NULL;
    }
    for (int at = 1; at < argc; at++) {
        int flag = find_flag(argv[at], error);
        const char *equals = strchr(argv[at], '=');

        if (flag < 0)
            return flag;
        if (!flags[flag].value && equals)
            return error_set(error, EINVAL, "%s takes no value", flags[flag].name);
        if (flags[flag].value && !equals && at + 1 == argc)
            return error_set(error, EINVAL, "%s needs a value: %s", flags[flag].name,
                             flags[flag].value);
        given[flag] = !flags[flag].value ? "" : equals ? equals + 1 : argv[++at];
    }
    return 0;
}

static int parse_sampler(const char *text, enum sampler_choice *choice, struct error *error)
{
    static const char *const names[] = {
        [SAMPLER_AUTO] = "auto", [SAMPLER_EBPF] = "ebpf", [SAMPLER_PROC] = "proc"};

    for (*choice = SAMPLER_AUTO; *choice < ARRAY_LENGTH(names); ++*choice)
        if (!text || strcmp(text, names[*choice]) == 0)
            return 0;
    return error_set(error, EINVAL, "--sampler: \"%s\" is not one of auto, ebpf, proc", text);
}

static int parse_look_cost(const char *text, int *percent, struct error *error)
{
    long value = text ? strtol(text, NULL, 10) : 1;

    if (text && (text[strspn(text, "0123456789")] || value < 1 || value > 100))
        return error_set(error, EINVAL, "--look-cost: \"%s\" is no whole number from 1 to 100",
                         text);
    *percent = (int)value;
    return 0;
}

static int parse_mode(const char *text, int *mode, struct error *error)
{
    long value = text ? strtol(text, NULL, 8) : -1;

    if (text && (!*text || text[strspn(text, "01234567")] || value > 0777))
        return error_set(error, EINVAL, "--socket-mode: \"%s\" is no mode, such as 660", text);
    *mode = (int)value;
    return 0;
}

static int parse_idle_exit(const char *text, int64_t *ms, struct error *error)
{
    struct error cause;

    if (units_parse_duration(text ?: DEFAULT_IDLE_EXIT, ms, &cause) < 0)
        return error_set(error, EINVAL, "--idle-exit: %s", cause.message);
    return 0;
}

/* A plain user's policy and programs are that user's files, which a job could otherwise write. */
static void find_own_files(struct arena *arena, struct executor_options *options)
{
    const char *policy = path_join(arena, options->state_dir, "policy.toml");
    char program[PATH_MAX];

    if (!options->policy_file && faccessat(AT_FDCWD, policy, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        options->policy_file = policy;
    if (realpath("/proc/self/exe", program) &&
        strcmp(path_name(path_parent(arena, program)), "sbin") == 0)
        options->prefix = path_parent(arena, path_parent(arena, program));
}

/* Only a plain user's daemon asks the user database, which may be slow. */
static int choose_paths(const char *const given[FLAG_COUNT], struct options *options,
                        struct error *error)
{
    struct identity self = {.uid = geteuid()};
    const char *state_dir = given[FLAG_STATE_DIR] ?: self.uid == 0 ? ROOT_STATE_DIR : NULL;
    int result = state_dir ? 0 : users_describe(&options->arena, &self);
    char socket[PATH_MAX] = SANDGLASS_DEFAULT_SOCKET, here[PATH_MAX];

    if (result == 0 && !given[FLAG_SOCKET] && !given[FLAG_STDIO] &&
        (self.uid != 0 || given[FLAG_BACKGROUND]))
        result = user_store_socket(socket);
    if (result < 0)
        return error_system(error, result, "cannot find your state folder");
    state_dir = state_dir ?: user_store_path(&options->arena, self.uid, self.home);
    /* It is hidden from jobs by this name. */
    if (state_dir[0] != '/' && !getcwd(here, sizeof(here)))
        return error_system(error, errno, "cannot find the state folder %s", state_dir);
    if (state_dir[0] != '/')
        state_dir = path_from_above(&options->arena, here, state_dir);
    options->executor.state_dir = state_dir;
    if (self.uid != 0)
        find_own_files(&options->arena, &options->executor);
    options->server.path = given[FLAG_SOCKET] ?: arena_string(&options->arena, socket);
    return 0;
}

static enum action choose_action(const char *const given[FLAG_COUNT])
{
    if (given[FLAG_HELP])
        return ACTION_HELP;
    if (given[FLAG_VERSION])
        return ACTION_VERSION;
    if (given[FLAG_DOCTOR])
        return ACTION_DOCTOR;
    return given[FLAG_CHECK_POLICY] ? ACTION_CHECK_POLICY : ACTION_SERVE;
}

int options_parse(int argc, char **argv, struct options *options, struct error *error)
{
    const char *given[FLAG_COUNT];
    int result = collect(argc, argv, given, error);

    if (result < 0)
        return result;
    if (given[FLAG_STDIO] && given[FLAG_SOCKET])
        return error_set(error, EINVAL, "--stdio and --socket cannot go together");
    if (given[FLAG_STDIO] && given[FLAG_BACKGROUND])
        return error_set(error, EINVAL, "--stdio and --background cannot go together");
    if (given[FLAG_SOCKET_GROUP] && (given[FLAG_BACKGROUND] || geteuid() != 0))
        return error_set(error, EINVAL,
                         "--socket-group: this daemon would serve only its own user");
    if (given[FLAG_PRIVATE] && !given[FLAG_STDIO])
        return error_set(error, EINVAL, "--private needs --stdio");
    *options = (struct options){
        .action = choose_action(given),
        .executor.policy_file = given[given[FLAG_CHECK_POLICY] ? FLAG_CHECK_POLICY : FLAG_POLICY],
        .executor.lasting = !given[FLAG_STDIO],
        .server.stdio = given[FLAG_STDIO] != NULL,
        .server.private = given[FLAG_PRIVATE] != NULL,
        .server.background = given[FLAG_BACKGROUND] != NULL,
        .server.group = given[FLAG_SOCKET_GROUP],
        .json = given[FLAG_JSON] != NULL,
    };
    result = parse_sampler(given[FLAG_SAMPLER], &options->executor.sampling.choice, error);
    if (result == 0)
        result =
            parse_look_cost(given[FLAG_LOOK_COST], &options->executor.sampling.look_percent, error);
    /* The daemon that a later command started would not have that policy. */
    if (result == 0 && given[FLAG_BACKGROUND] && (given[FLAG_IDLE_EXIT] || !given[FLAG_POLICY]))
        result = parse_idle_exit(given[FLAG_IDLE_EXIT], &options->server.idle_ms, error);
    if (result == 0)
        result = choose_paths(given, options, error);
    return result < 0 ? result : parse_mode(given[FLAG_SOCKET_MODE], &options->server.mode, error);
}
