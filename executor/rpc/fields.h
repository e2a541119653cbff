/* Tables that turn a request's JSON parameters into a C struct, and describe them in OpenRPC. */
#pragma once

#include <jansson.h>

#include "lib/arena.h"
#include "lib/error.h"

/* A number that the request leaves out is CALL_UNSET (-1); anything else left out is zero.
   The types that are numbers stand together, from FIELD_COUNT to FIELD_CHOICES. */
enum field_type {
    FIELD_BOOL,     /* bool */
    FIELD_COUNT,    /* int64_t: a whole number from zero up */
    FIELD_DURATION, /* int64_t, in milliseconds */
    FIELD_SIZE,     /* int64_t, in bytes */
    FIELD_CPUS,     /* int64_t, in thousandths */
    FIELD_CHOICE,   /* int64_t: an index into `choices` */
    FIELD_CHOICES,  /* int64_t: a bit for each of `choices` that a list holds */
    FIELD_STRING,   /* const char *: from a string, or from {"base64": ...} */
    FIELD_WORD,     /* const char *: from a string or a whole number */
    FIELD_DATA,     /* struct bytes: like a string, but may hold NUL */
    FIELD_STRINGS,  /* struct strings */
    FIELD_ENV,      /* struct strings of K=V, from an object or a list */
    FIELD_ITEMS,    /* json_t *: a list, valid only until the handler returns */
};

struct bytes {
    const char *data;
    size_t length;
};

/* A table ends with an entry that has no name. */
struct field {
    const char *name;
    enum field_type type;
    bool required;
    size_t offset;
    const char *help;
    const char *const *choices; /* ends with NULL */
};

#define FIELD(name_, type_, owner, member, help_, ...)                                             \
    {                                                                                              \
        .name = (name_), .type = (type_), .offset = offsetof(owner, member), .help = (help_),      \
        __VA_ARGS__                                                                                \
    }

/* `tables` ends with NULL. Marks each of their numbers in `params` as left out. */
void fields_reset(const struct field *const *tables, void *params);

/* Stores each member of `object`, which may be NULL. A failure names the field. */
int fields_decode(const struct field *const *tables, json_t *object, void *params,
                  struct arena *arena, struct error *error);
