/*
 * The stages of loading: files.c reads, syntax.c parses, sections.c and value.c check each key,
 * merge.c applies overlays and `extends`, and verify.c checks the whole. Each stage reports its
 * mistakes and carries on with what is left, so that one run shows them all.
 */
#pragma once

#include "policy/model.h"
#include "policy/toml.h"

#define POLICY_MAX_FILE_BYTES MIB

struct loader {
    struct policy *policy;
    struct arena scratch; /* freed when loading ends */
    bool checking;        /* for `policy check`: warn of what only matters to a daemon */
    struct finding *findings;
    size_t finding_count, mistakes;
};

/* `key` is its dotted path, or NULL. */
PRINTF_LIKE(4)
void report_mistake(struct loader *loader, struct place place, const char *key, const char *format,
                    ...);
PRINTF_LIKE(4)
void report_warning(struct loader *loader, struct place place, const char *key, const char *format,
                    ...);
/* True once further mistakes are only counted, so that no effort need go into describing them. */
bool report_is_full(const struct loader *loader);
/* Appends the findings in the order of files and lines, one a line. */
void report_write(struct loader *loader, struct buffer *out);
/* "profiles.default.stall" */
const char *report_key(struct loader *loader, const struct section *section, const char *key);

/*
 * Adds the policy files of a folder such as /etc/sandglass to the policy's `files`. Here and below,
 * `named` is whether the command line gave the path.
 */
void files_list(struct loader *loader, const char *folder, bool named);
/* Returns false if there is nothing to parse. */
bool files_read(struct loader *loader, const char *file, bool named, struct buffer *text);

/* Returns false if not even a part of the text makes sense. Changes the text. */
bool syntax_parse(struct loader *loader, const char *file, struct buffer *text,
                  struct toml_node *root);

/* Adds a file's tables and assignments to the policy. */
void sections_add(struct loader *loader, const char *file, const struct toml_node *root);

/* Fills in the assignment's setting, whose key and place are set. False if it is invalid. */
bool value_read(struct loader *loader, const struct section *section, const struct toml_node *node,
                struct assignment *assignment);

void merge_sections(struct loader *loader);
void verify_policy(struct loader *loader);

/* Loads from text in memory, as if it were a file called `name`. For tests and fuzzers. */
int policy_load_text(const char *name, const char *text, size_t length, struct policy **policy,
                     struct buffer *report);
/* policy_load() for a file or a folder, with `checking` as in struct loader. */
int policy_load_path(const char *path, bool checking, struct policy **policy,
                     struct buffer *report);
