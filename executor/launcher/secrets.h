/* Recognises credentials in text by their shape. Nothing here touches a file. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * The first `user:password` or `token` before the @ of a URL, and its length; or NULL. The plain
 * user name of an ssh URL does not count.
 */
const char *secrets_find_user_info(const char *text, size_t *length);

/* True for a name such as `apiToken` or `smtp-password`. */
bool secrets_in_name(const char *name);

/*
 * True if a command line or URL has user info, a literal value for such a name, a login option of
 * curl's, or a long random word. A short password with nothing to mark it is not recognised.
 */
bool secrets_in_text(const char *text);
