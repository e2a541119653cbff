/* `sandglassd --background`: a lasting daemon that a client starts for itself. */
#pragma once

#include "executor/options.h"

/*
 * Returns only in a child that is to serve the socket, with the descriptor to write a byte to once
 * it does. The parent exits then, or at once if another daemon serves it, or with the child's
 * message.
 */
int background_start(const struct options *options);
