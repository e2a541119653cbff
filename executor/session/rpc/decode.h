/* From one line of bytes to a method and its typed parameters. No I/O, and no other state. */
#pragma once

#include "executor/session/rpc/method.h"

struct decoded {
    const char *id; /* as JSON: "null" if it could not be read, NULL for a notification */
    const struct method *method;
    struct method_params params;
    json_t *document; /* behind any FIELD_ITEMS; the caller's to release, even on failure */
};

/* Returns 0, or an enum rpc_code with a message that names the field. */
int decode_request(const char *line, size_t length, struct arena *arena, struct decoded *decoded,
                   struct error *error);
