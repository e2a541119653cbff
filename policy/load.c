/* Runs the stages of loading, over the built-in policy and then each file. */
#include <string.h>
#include <sys/stat.h>

#include "lib/alloc.h"
#include "policy/loader.h"
#include "policy/steering.h"

#include <built_in_policy.h> /* generated from default.toml */

#define POLICY_FOLDER "/etc/sandglass"

static void add_buffer(struct loader *loader, const char *file, struct buffer *text)
{
    struct toml_node root;

    if (syntax_parse(loader, file, text, &root))
        sections_add(loader, file, &root);
}

static void begin(struct loader *loader)
{
    loader->policy = xcalloc(1, sizeof(*loader->policy));
    loader->policy->steering = steering_patterns(&loader->policy->arena);
    sections_add(loader, BUILT_IN, &built_in_policy);
}

static void summarize(struct policy *policy)
{
    const struct setting *top = policy->sections[SCOPE_DAEMON]->settings;
    const struct setting *totals = policy->sections[SCOPE_TOTALS]->settings;

    policy->daemon = (struct daemon_policy){
        .tool_timeout_ms = top[KEY_TOOL_TIMEOUT].number,
        .cap_ms = top[KEY_SANDBOX_CAP].number,
        .grace_ms = top[KEY_GRACE].number,
        .slots = {top[KEY_SLOTS].number, top[KEY_EXTRA_SLOTS].number},
        .caller_slots = top[KEY_CALLER_SLOTS].number,
        .caller_spool_bytes = top[KEY_CALLER_SPOOL].number,
        .sandbox_idle_ms = top[KEY_SANDBOX_IDLE].number,
        .audit_log = top[KEY_AUDIT_LOG].text,
        .totals.memory_bytes = totals[KEY_MEMORY].number,
        .totals.pids = totals[KEY_PIDS].number,
        .totals.cpu_millis = totals[KEY_CPUS].number,
    };
    for (const struct section *each = policy->sections[SCOPE_PROFILE]; each; each = each->next)
        policy->daemon.max_output_bytes =
            MAX(policy->daemon.max_output_bytes, each->settings[KEY_MAX_OUTPUT_CEILING].number);
}

static int finish(struct loader *loader, struct policy **policy, struct buffer *report)
{
    merge_sections(loader);
    verify_policy(loader);
    report_write(loader, report);
    arena_free(&loader->scratch);
    if (loader->mistakes) {
        policy_free(loader->policy);
        return -EINVAL;
    }
    summarize(loader->policy);
    *policy = loader->policy;
    return 0;
}

int policy_load_text(const char *name, const char *text, size_t length, struct policy **policy,
                     struct buffer *report)
{
    CLEANUP_BUFFER struct buffer copy = {0};
    struct loader loader = {0};

    begin(&loader);
    const char *file = arena_string(&loader.policy->arena, name);

    strings_add(&loader.policy->arena, &loader.policy->files, file);
    buffer_append(&copy, text, length);
    add_buffer(&loader, file, &copy);
    return finish(&loader, policy, report);
}

int policy_load_path(const char *path, bool checking, struct policy **policy, struct buffer *report)
{
    struct loader loader = {.checking = checking};
    struct stat status;
    bool is_file = path && (stat(path, &status) < 0 || !S_ISDIR(status.st_mode));

    begin(&loader);
    struct strings *files = &loader.policy->files;

    if (is_file)
        strings_add(&loader.policy->arena, files, arena_string(&loader.policy->arena, path));
    else
        files_list(&loader, path ? path : POLICY_FOLDER, path != NULL);
    if (path && files->count == 0)
        report_warning(&loader, (struct place){path, 0}, NULL,
                       "it holds no policy.toml or policy.d/*.toml, so only the built-in policy "
                       "applies");
    for (size_t i = 0; i < files->count; i++) {
        CLEANUP_BUFFER struct buffer text = {0};

        if (files_read(&loader, files->items[i], path != NULL, &text))
            add_buffer(&loader, files->items[i], &text);
    }
    return finish(&loader, policy, report);
}

int policy_load(const char *file, struct policy **policy, struct buffer *report)
{
    return policy_load_path(file, false, policy, report);
}
