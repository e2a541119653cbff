/* Signals by name. */
#pragma once

struct signal_text {
    char text[16];
};

/* "SIGTERM"; or "SIG40" for one that has no name. */
struct signal_text signal_name(int signal);

/* From "SIGTERM", "term", "15" or "SIG40". Returns the number, or -EINVAL. */
int signal_parse(const char *text);
