/* Turns what a program wrote for a terminal into text for a model. */
#pragma once

#include "lib/buffer.h"

/*
 * Appends `data` as valid UTF-8 with no control character but newline and tab. Escape sequences
 * are dropped, and a line that was redrawn keeps its last state. If that dropped other text,
 * the line ends in "[overwritten 2 times]". What `out` held is left alone.
 */
void clean_append(struct buffer *out, const char *data, size_t length);
