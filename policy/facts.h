/* Builds a description. Each fact joins the newest table. */
#pragma once

#include "policy/describe.h"
#include "policy/keys.h"

void facts_open_table(struct description *description, const char *table, const char *name);

/* These borrow their strings. */
void facts_add_text(struct description *description, const char *key, const char *text,
                    const char *source);
void facts_add_list(struct description *description, const char *key, struct strings list,
                    const char *source);
/* `like` is the key whose type the number has. */
void facts_add_number(struct description *description, const char *key, enum key_id like,
                      int64_t number, const char *source);
/* A `secret` value is left out, unless it is built in and so known to all. */
void facts_add_variable(struct description *description, const char *variable, bool secret,
                        const char *source);
