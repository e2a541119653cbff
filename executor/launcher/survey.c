#include "executor/launcher/survey.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

#include "executor/launcher/active.h"
#include "executor/launcher/caches.h"
#include "executor/launcher/grants.h"
#include "executor/launcher/home.h"
#include "executor/launcher/names.h"
#include "executor/launcher/patterns.h"
#include "executor/launcher/sight.h"
#include "executor/launcher/sockets.h"
#include "executor/sandbox/mountinfo.h"
#include "executor/workspace/guard_survey.h"
#include "lib/path.h"
#include "lib/text.h"

/* A caller may be in the group of these, or be root with a policy that lists their folder. */
static const char *const always_hidden[] = {
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/security/opasswd",
    "/etc/krb5.keytab",
    "/etc/ssl/private",
    "/etc/ssh/ssh_host_dsa_key",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssh/ssh_host_rsa_key",
};

/* ssh will not start if a file that it includes from here is neither root's nor its user's. */
#define SSH_SETTINGS "/etc/ssh"

/* What runtimes read to count CPUs and size their heaps. */
static const char *const visible_sys[] = {"/sys/devices/system", "/sys/kernel/mm"};

static const struct {
    const char *path, *name;
} temporary_folders[] = {
    {"/tmp", "tmp"}, {"/var/tmp", "var-tmp"}, {"/dev/shm", "shm"}, {"/var/lock", "lock"}};

/* File systems that are controls of the kernel's, not places for files. */
static const struct {
    const char *name;
    unsigned long magic;
} kernel_types[] = {
    {"proc", PROC_SUPER_MAGIC},     {"sysfs", SYSFS_MAGIC},
    {"cgroup", CGROUP_SUPER_MAGIC}, {"cgroup2", CGROUP2_SUPER_MAGIC},
    {"debugfs", DEBUGFS_MAGIC},     {"tracefs", TRACEFS_MAGIC},
    {"bpf", BPF_FS_MAGIC},          {"securityfs", SECURITYFS_MAGIC},
    {"efivarfs", EFIVARFS_MAGIC},   {"binfmt_misc", BINFMTFS_MAGIC},
    {"devpts", DEVPTS_SUPER_MAGIC},
};

/* Showing one of these would undo the sandbox's own, or bring in the host's processes and sockets.
 */
static bool is_reserved(const char *path, enum entry_kind kind)
{
    if (strcmp(path, "/") == 0 || strcmp(path, "/dev") == 0 || path_within(path, "/proc"))
        return true;
    return kind == ENTRY_WRITABLE && (sight_in_kernel_folder(path) || strcmp(path, "/run") == 0);
}

static bool is_kernel_control(const struct entry *entry)
{
    struct statfs system;

    /* Some FUSE file systems have no statfs. The kernel's own always answer. */
    if (fstatfs(entry->source, &system) < 0)
        return false;
    for (size_t i = 0; i < ARRAY_LENGTH(kernel_types); i++)
        if ((unsigned long)system.f_type == kernel_types[i].magic)
            return true;
    return false;
}

/* -EPERM for what must not be shown. */
static int add_source(struct layout *layout, enum entry_kind kind, const struct place *place,
                      struct entry **entry)
{
    if (is_reserved(place->path, kind))
        return -EPERM;
    int result = layout_add_source(layout, kind, place, entry);
    if (result < 0 || kind != ENTRY_WRITABLE || !is_kernel_control(*entry))
        return result;
    fd_close(&(*entry)->source);
    layout->count -= *entry == &layout->entries[layout->count - 1];
    return -EPERM;
}

static int open_real_home(struct layout *layout, const struct place *place)
{
    layout_add_way(layout, place);
    layout->real_home = host_open_place(layout->host, place, O_PATH);
    return MIN(layout->real_home, 0);
}

int survey_workspace(struct layout *layout, struct error *error)
{
    const struct confinement *confinement = &layout->plan->confinement;
    const char *spelled = confinement->workspace;
    struct entry *entry = NULL;
    struct place place;

    for (size_t i = 0; i < confinement->workspace_roots.count; i++)
        if (host_resolve(layout->host, confinement->workspace_roots.items[i], &place) == 0)
            strings_add(layout->arena, &layout->roots, place.path);
    int result = host_resolve(layout->host, spelled, &place);
    if (result == 0 && !S_ISDIR(place.status.st_mode))
        result = -ENOTDIR;
    layout->workspace = place.path;
    if (result == 0 && confinement->mode != MODE_NONE) {
        home_find_other(layout);
        int is_home = home_is_workspace(layout, &place.status, error);

        if (is_home < 0)
            return is_home;
        if (is_home && !is_reserved(place.path, ENTRY_WRITABLE))
            result = open_real_home(layout, &place);
        else
            result = add_source(layout, ENTRY_WRITABLE, &place, &entry);
    }
    if (result == -EPERM)
        return error_set(error, EPERM,
                         "%s cannot be a workspace: choose a project's folder with --workspace",
                         spelled);
    if (result < 0)
        return error_system(error, -result, "cannot open the workspace %s as user %s", spelled,
                            layout->plan->user.name);
    if (!layout_within_roots(layout, place.path))
        return error_set(error, EPERM, "the workspace %s is outside the profile's workspace_roots",
                         place.path);
    if (entry)
        entry->symlinks = NULL; /* the caller chose this path, whatever links are in it */
    return 0;
}

static bool is_open_folder(const struct stat *status)
{
    return S_ISDIR(status->st_mode) && (status->st_mode & S_IXOTH);
}

/* A path that is missing, or closed to the caller, is left out. */
static int add_path(struct layout *layout, enum entry_kind kind, const char *path,
                    struct error *error)
{
    struct entry *entry;
    struct place place;

    int result = host_resolve(layout->host, path, &place);
    if (result == 0 && kind == ENTRY_READ_ONLY &&
        strings_contain(&layout->plan->confinement.system_paths, path))
        kind = ENTRY_SYSTEM;
    if (result == 0 && kind == ENTRY_SYSTEM && !is_open_folder(&place.status))
        return 0;
    if (result == 0)
        result = add_source(layout, kind, &place, &entry);
    /* It may be behind a folder that an earlier job locked, and that this one could unlock. */
    if (result == -EACCES && kind == ENTRY_READ_ONLY)
        layout_guard(layout, ENTRY_PROTECTED, path);
    if (result == -ENOENT || result == -ENOTDIR || result == -EACCES || result == -ELOOP)
        return 0;
    if (result == -EPERM && grants_include(layout, path)) {
        grants_leave_out(layout, path, "it cannot be shown in a sandbox");
        return 0;
    }
    if (result == -EPERM)
        return error_set(error, EPERM, "%s cannot be shown in a sandbox: list the paths inside it",
                         path);
    if (result != 0)
        return error_system(error, -result, "cannot open %s", path);
    if (kind == ENTRY_DEVICE && !path_within(place.path, "/dev"))
        return error_set(error, EPERM, "the device %s is not inside /dev", path);
    entry->sockets = kind == ENTRY_WRITABLE || S_ISSOCK(place.status.st_mode);
    entry->frozen = false;
    entry->granted = grants_include(layout, path);
    entry->keeps_owners = strcmp(path, SSH_SETTINGS) == 0;
    return 0;
}

/* Makes the folders above the workspace read-only, so that `mv file ..` cannot lose a file. */
static void freeze_way_to_workspace(struct layout *layout, const char *home)
{
    const char *top = NULL;

    for (const char *folder = path_parent(layout->arena, layout->workspace);
         path_within(folder, home) && strcmp(folder, home) != 0;
         folder = path_parent(layout->arena, folder))
        if (!text_has_word(HOME_TOOL_FOLDERS, " ", folder + strlen(home)))
            top = folder;
    if (top)
        layout_add(layout, ENTRY_WAY, top);
}

/* Temporary and tool folders stay writable, so strays.c copies what is moved there.
 */
static void note_folder_beside_workspace(struct layout *layout, const struct entry *scratch)
{
    const char *parent = path_parent(layout->arena, layout->workspace);
    bool in_home = strcmp(scratch->text, SCRATCH_HOME) == 0;

    if (!path_within(parent, scratch->path) || strcmp(parent, scratch->path) == 0)
        return;
    const char *below = parent + strlen(scratch->path);
    if (!in_home || (below[1] == '.' && text_has_word(HOME_TOOL_FOLDERS, " ", below)))
        layout->beside = (struct stray_place){
            parent, arena_printf(layout->arena, "%s%s", scratch->text, below), in_home};
}

/* What is shown to root inside a system folder may lie behind one that only root can enter. */
static void open_ways_through_system(struct layout *layout)
{
    for (size_t i = 0, listed = layout->count; i < listed; i++) {
        const struct entry entry = layout->entries[i];
        struct stat status;

        if (entry.kind == ENTRY_SYSTEM || (entry.source < 0 && entry.kind != ENTRY_SCRATCH))
            continue;
        for (const char *folder = path_parent(layout->arena, entry.path); strlen(folder) > 1;
             folder = path_parent(layout->arena, folder))
            if (host_lstat(layout->host, folder, &status) == 0 && !is_open_folder(&status))
                layout_add(layout, ENTRY_WAY, folder)->status = status;
    }
}

static const char *add_scratch(struct layout *layout, const char *path, const char *name)
{
    struct place place;
    int result = host_resolve(layout->host, path, &place);

    if (result == -ENOENT || result == -EACCES) {
        place.path = place.rest ? path_join(layout->arena, place.path, place.rest) : "";
        place.status = (struct stat){0};
    } else if (result < 0 || !S_ISDIR(place.status.st_mode)) {
        return NULL;
    }
    if (!path_is_normal(place.path) || strcmp(place.path, "/") == 0 ||
        sight_in_kernel_folder(place.path))
        return NULL;
    layout_add_way(layout, &place);
    struct entry *entry = layout_add(layout, ENTRY_SCRATCH, place.path);
    /* A system account's home can be /usr/sbin, which had better not be covered. */
    if (strcmp(name, SCRATCH_HOME) != 0 || place.status.st_uid == layout->plan->user.uid)
        entry->status = place.status;
    entry->text = name;
    note_folder_beside_workspace(layout, entry);
    if (strcmp(name, SCRATCH_HOME) == 0)
        freeze_way_to_workspace(layout, place.path);
    return place.path;
}

/* A chroot or a container's root inside a shown folder would bring the host's /proc along. */
static int survey_mounts(struct layout *layout, struct error *error)
{
    CLEANUP_BUFFER struct buffer table = {0};
    struct mount_line line;

    int result = io_read_file(AT_FDCWD, MOUNTINFO_PATH, MOUNTINFO_MAX_BYTES, &table);
    if (result < 0)
        return error_system(error, -result, "cannot read the host's mounts");
    for (char *cursor = table.data; mountinfo_next(&cursor, &line);) {
        bool of_kernel = false;
        bool shown = false;

        for (size_t i = 0; i < ARRAY_LENGTH(kernel_types); i++)
            of_kernel |= strcmp(line.type, kernel_types[i].name) == 0;
        if (!of_kernel)
            strings_add(layout->arena, &layout->mount_points,
                        arena_string(layout->arena, line.point));
        if (!of_kernel || sight_in_kernel_folder(line.point))
            continue;
        for (size_t i = 0; i < layout->count; i++)
            shown |=
                layout->entries[i].source >= 0 && path_within(line.point, layout->entries[i].path);
        if (shown)
            layout_guard(layout, ENTRY_HIDDEN, arena_string(layout->arena, line.point));
    }
    strings_sort(&layout->mount_points);
    return 0;
}

/* An agent replaces its token file every few hours. If no job sees it, that needs no rebuild. */
static void hide(struct layout *layout, const char *path)
{
    struct place folder;

    if (host_resolve(layout->host, path_parent(layout->arena, path), &folder) == 0 &&
        !sight_shown(layout, folder.path) &&
        !sight_shown(layout, path_join(layout->arena, folder.path, path_name(path))) &&
        (layout->real_home < 0 || path_name(path)[0] == '.' ||
         strcmp(folder.path, layout->workspace) != 0))
        host_allow_any_file(layout->host, &folder, path_name(path));
    layout_guard(layout, ENTRY_HIDDEN, path);
}

/* The rest of a subfolder's repository is shown unasked, so `.env` must mean the one at its top
 * too. */
static void hide_above_workspace(struct layout *layout, struct strings *hidden)
{
    const struct strings listed = *hidden;
    const char *spelled = layout->plan->confinement.workspace, *top = NULL;

    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++)
        if (at->kind == ENTRY_VETTED && at->text && *at->text &&
            path_within(path_parent(layout->arena, layout->workspace), at->text))
            top = at->text;
    if (top)
        *hidden = strings_copy(layout->arena, &listed);
    for (size_t i = 0; top && i < listed.count; i++) {
        if (!path_within(listed.items[i], spelled))
            continue;
        const char *path =
            arena_printf(layout->arena, "%s%s", top, listed.items[i] + strlen(spelled));

        if (!path_within(layout->workspace, path) &&
            !patterns_cover(layout, path, layout->workspace))
            strings_add(layout->arena, hidden, path);
    }
}

int survey_shown(struct layout *layout, struct error *error)
{
    const struct confinement *wanted = &layout->plan->confinement;
    const struct {
        enum entry_kind kind;
        const char *const *paths;
        size_t count;
    } lists[] = {
        {ENTRY_READ_ONLY, wanted->read_only_paths.items, wanted->read_only_paths.count},
        {ENTRY_READ_ONLY, wanted->granted_read.items, wanted->granted_read.count},
        {ENTRY_WRITABLE, wanted->granted_write.items, wanted->granted_write.count},
        {ENTRY_WRITABLE, wanted->writable_paths.items, wanted->writable_paths.count},
        {ENTRY_DEVICE, wanted->devices.items, wanted->devices.count},
        {ENTRY_READ_ONLY, visible_sys, ARRAY_LENGTH(visible_sys)},
        /* Often a link into /run, of which this shows only the one file. */
        {ENTRY_READ_ONLY, (const char *const[]){"/etc/resolv.conf"},
         wanted->network == NETWORK_HOST},
        {ENTRY_SYSTEM, (const char *const[]){SSH_SETTINGS},
         wanted->network != NETWORK_NONE && strings_contain(&wanted->system_paths, "/etc")},
    };

    int result = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        for (size_t j = 0; result == 0 && j < lists[i].count; j++)
            result = add_path(layout, lists[i].kind, lists[i].paths[j], error);
    if (result < 0)
        return result;
    for (size_t i = 0; i < ARRAY_LENGTH(temporary_folders); i++)
        add_scratch(layout, temporary_folders[i].path, temporary_folders[i].name);
    layout->home = add_scratch(layout, layout->plan->user.home, SCRATCH_HOME);
    if (layout->second_home && path_within(layout->second_home, layout->workspace))
        add_scratch(layout, layout->second_home, SCRATCH_HOME);
    result = layout->real_home >= 0 ? home_show_entries(layout, error) : 0;
    if (result < 0)
        return result;
    caches_open(layout);
    for (size_t i = 0; result == 0 && i < wanted->offline_paths.count; i++)
        if (!caches_replace(layout, wanted->offline_paths.items[i]))
            result = add_path(layout, ENTRY_READ_ONLY, wanted->offline_paths.items[i], error);
    if (result < 0)
        return result;
    caches_survey(layout);
    size_t first_active = layout->count;

    active_survey(layout);
    for (size_t i = first_active; i < layout->count; i++)
        layout->entries[i].granted = true;
    names_survey(layout);
    return 0;
}

int survey_hidden(struct layout *layout, struct strings *hidden_paths, int host_sockets,
                  struct error *error)
{
    const struct confinement *wanted = &layout->plan->confinement;

    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++)
        if (at->kind == ENTRY_VETTED && !path_within(at->path, layout->workspace))
            layout->outer_git = at->path;
    if (layout->plan->user.uid == 0)
        open_ways_through_system(layout);

    hide_above_workspace(layout, hidden_paths);
    for (size_t i = 0; i < ARRAY_LENGTH(always_hidden); i++)
        layout_guard(layout, ENTRY_HIDDEN, always_hidden[i]);
    for (size_t i = 0; i < wanted->hidden_paths.count; i++)
        if (!strchr(wanted->hidden_paths.items[i], '*'))
            hide(layout, wanted->hidden_paths.items[i]);
    int result = patterns_hide(layout, error);
    if (result < 0)
        return result;
    guard_survey(layout);
    result = sockets_hide(layout, host_sockets);
    if (result < 0)
        return error_system(error, -result, "cannot read the host's sockets");
    caches_keep_clean(layout);
    result = survey_mounts(layout, error);
    return result < 0 ? result : layout_finish(layout, error);
}
