#include "executor/launcher/names.h"

#include <string.h>
#include <sys/utsname.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/network.h"

#define MAX_FILE_BYTES (4 * MIB)
#define MAX_SSH_INCLUDES 256

/* True if a line of a passwd or group file has `id` as its third field. */
static bool lists_id(const char *text, unsigned long id)
{
    for (const char *line = text; *line; line += *line == '\n') {
        const char *field = line;
        char *end;

        for (int skipped = 0; skipped < 2 && field[strcspn(field, ":\n")] == ':'; skipped++)
            field += strcspn(field, ":\n") + 1;
        if (strtoul(field, &end, 10) == id && end > field && *end == ':')
            return true;
        line = strchrnul(line, '\n');
    }
    return false;
}

static bool lists_host(const char *text, const char *name)
{
    while (*(text += strspn(text, " \t\r\n"))) {
        size_t length = strcspn(text, *text == '#' ? "\n" : " \t\r\n#");

        if (length == strlen(name) && strncasecmp(text, name, length) == 0)
            return true;
        text += length;
    }
    return false;
}

static void add_line(struct layout *layout, const char *path, const char *text, const char *line)
{
    const char *gap = *text && text[strlen(text) - 1] != '\n' ? "\n" : "";
    struct place place;

    if (host_resolve(layout->host, path, &place) < 0)
        return;
    layout_add(layout, ENTRY_REPLACED, place.path)->text =
        arena_printf(layout->arena, "%s%s%s\n", text, gap, line);
}

/* ssh refuses an included file that is neither root's nor ours, and root's show as nobody's. */
static void copy_ssh_includes(struct layout *layout)
{
    struct strings paths = {0};
    struct place place;

    host_list(layout->host, "/etc/ssh/ssh_config.d", host_is_visible, MAX_SSH_INCLUDES, &paths);
    strings_add(layout->arena, &paths, "/etc/crypto-policies/back-ends/openssh.config");
    for (size_t i = 0; i < paths.count; i++) {
        const char *text = host_read(layout->host, paths.items[i], MAX_FILE_BYTES);

        if (text && host_resolve(layout->host, paths.items[i], &place) == 0)
            layout_add(layout, ENTRY_REPLACED, place.path)->text = text;
    }
}

void names_survey(struct layout *layout)
{
    const struct identity *user = &layout->plan->user;
    const char *users = host_read(layout->host, "/etc/passwd", MAX_FILE_BYTES);
    const char *groups = host_read(layout->host, "/etc/group", MAX_FILE_BYTES);
    const char *hosts = host_read(layout->host, "/etc/hosts", MAX_FILE_BYTES);
    struct arena *arena = layout->arena;
    struct utsname system;

    if (users && !lists_id(users, user->uid))
        add_line(layout, "/etc/passwd", users,
                 arena_printf(arena, "%s:x:%u:%u::%s:/bin/sh", user->name, user->uid, user->gid,
                              user->home));
    if (groups && !lists_id(groups, user->gid))
        add_line(layout, "/etc/group", groups,
                 arena_printf(arena, "%u:x:%u:", user->gid, user->gid));
    const char *kept = hosts ? network_hosts_file(layout, hosts) : NULL;
    if (kept && uname(&system) == 0 && !lists_host(kept, system.nodename))
        add_line(layout, "/etc/hosts", kept, arena_printf(arena, "127.0.1.1 %s", system.nodename));
    else if (kept && kept != hosts)
        add_line(layout, "/etc/hosts", kept, "");
    if (credentials_are_rootless() && layout->plan->confinement.network != NETWORK_NONE)
        copy_ssh_includes(layout);
    network_survey(layout);
}
