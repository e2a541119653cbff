/*
 * Makes the changes that a host needs, and takes them back. Nothing here writes a file.
 *
 * A change is a JSON object, as it is also kept in the record:
 *   action  "set" a key; "claim" it, replacing another value only by force; "fill" it, if it is
 *           missing; "raise" it, unless it is a larger number; "append" to an array, unless the
 *           item is there; "write" a file of our own. Only in the record: "hold", for an object or
 *           array that was missing or empty; "own", for OWN_KEY's object if that was missing; and
 *           "create", for a settings file that was missing.
 *   file    its name in the host's folder
 *   path    the keys that lead to the value
 *   value   what is set, appended or written
 *   was     only in the record: the text that was replaced
 */
#pragma once

#include "tools/setup/drafts.h"

/* An object of this name is of no use in part, so it is taken back whole or not at all. */
#define OWN_KEY "sandglass"
#define FORCE_ADVICE "--force goes ahead even so"

struct patch {
    const char *folder;
    enum dialect json_dialect; /* of each file whose name does not end in .toml */
    bool force;
    struct drafts drafts;
    json_t *made;         /* an array, oldest first */
    struct buffer report; /* a line for each change, under its file's name; safe to show */
    const char *reported; /* the file that was named last */
};

bool patch_is_valid(const json_t *list);

/* 1 if the file is as `change` wants it, else 0, or a negative errno. */
int patch_check(struct patch *patch, const json_t *change, struct error *error);

/* The value at a path of dotted keys, or NULL; also if the file cannot be parsed. */
const struct node *patch_peek(struct patch *patch, const char *file, const char *dotted);
/* Appends a change to `list`, and takes over `value`. `dotted` is "" for a whole file. */
void patch_want(json_t *list, const char *action, const char *file, const char *dotted,
                json_t *value);

/*
 * For settings that came without their record, as from a dotfiles repository: if one that only we
 * would make is there, counts all that is met as made by us.
 */
int patch_adopt(struct patch *patch, const json_t *wanted, struct error *error);

/*
 * Takes back each of `made` that is not `wanted`, unless its value has been changed since. Then
 * makes each that is wanted, and adds it to `made`.
 */
int patch_make(struct patch *patch, const json_t *wanted, struct error *error);

void patch_free(struct patch *patch);

#define CLEANUP_PATCH __attribute__((cleanup(patch_free)))
