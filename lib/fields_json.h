/* The JSON form of a struct that has tables of fields. */
#pragma once

#include <jansson.h>

#include "lib/error.h"
#include "lib/fields.h"

/* Stores each member of `object`, which may be NULL. A failure names the field. */
int fields_decode(const struct field *const *tables, json_t *object, void *params,
                  struct arena *arena, struct error *error);
