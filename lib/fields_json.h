/* The JSON form of a struct that has tables of fields. */
#pragma once

#include <jansson.h>

#include "lib/error.h"
#include "lib/fields.h"

/* Stores each member of `object`, which may be NULL. A failure names the field, and
 * leaves only values that fields_unpack() accepts. */
int fields_decode(const struct field *const *tables, json_t *object, void *params,
                  struct arena *arena, struct error *error);
/* Puts the numbers, flags, strings and lists that are not left out into an open object. */
void fields_encode(const struct field *const *tables, const void *object, struct buffer *out);
