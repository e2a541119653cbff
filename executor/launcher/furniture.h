/*
 * Furniture is what a build makes in the sandbox's own part of the tree: mount points, links and
 * small files. A named sandbox keeps its scratch space from one build to the next, so there a job's
 * files and an earlier build's furniture can be in the way. No symlink is ever followed.
 */
#pragma once

#include "executor/launcher/layout.h"

/* In a shared sandbox's scratch space, where no job can reach. */
#define RECORDS_FOLDER "build"

/* Makes an empty folder or file, unless there is one. */
int furniture_make_node(int dir, const char *name, mode_t type);
int furniture_write_file(int dir, const char *name, const char *text);
/* Makes an empty folder or file at that path below `root`, and opens it. */
int furniture_open_node(int root, struct arena *arena, const char *path, mode_t type);
/* Makes an entry that is no mount. */
int furniture_place(int root, struct arena *arena, const struct entry *entry);
/* True for a file or link that a build made, and that no job has changed. */
bool furniture_is_untouched(const struct stat *status);

/*
 * Before the mounts of a shared sandbox: removes from `scratch` what the last build made and this
 * one will not, and notes what this one will. To remove a mount point would take the mount from
 * jobs that are running, so `beside_jobs` those of their grants stay.
 */
void furniture_renew(const struct layout *layout, int scratch, bool beside_jobs);
/* For a template: notes all that a build has made below `folder`, which no job has seen. */
int furniture_record(struct layout *layout, const char *folder);
/* Makes that again, in a folder of that name that is empty and ours alone. */
int furniture_replay(const struct layout *layout);

/* Renames it to NAME.older-RANDOM. */
int furniture_set_aside(int dir, const char *name);
