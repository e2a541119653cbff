/*
 * Read-only mounts in which root's job can read only what any user could. It has no capability, but
 * as uid 0 it owns the system's secrets.
 */
#pragma once

/* A user namespace in which root has no id, for public_by_idmap(); or a negative errno. */
int public_open_namespace(void);

/*
 * Both take a folder and return a detached mount of it.
 *
 * This one covers the mounts below it too. Nothing in it is root's: the owner shows as nobody. Not
 * every file system can do that; overlayfs and NFS cannot.
 */
int public_by_idmap(int folder, int user_namespace);
/*
 * This one is an overlay mounted as the user `nobody`, as the kernel checks each access against the
 * mounter too. It leaves out the mounts below, and may not notice later changes to the folder.
 * `empty` is the path of an empty folder that anyone can reach.
 */
int public_by_overlay(int folder, const char *empty);
