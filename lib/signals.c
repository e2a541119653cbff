#include "lib/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct signal_text signal_name(int signal)
{
    const char *known = sigabbrev_np(signal);
    struct signal_text name;

    if (known)
        snprintf(name.text, sizeof(name.text), "SIG%s", known);
    else
        snprintf(name.text, sizeof(name.text), "SIG%d", signal);
    return name;
}

int signal_parse(const char *text)
{
    const char *bare = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    long number = bare[strspn(bare, "0123456789")] ? 0 : strtol(bare, NULL, 10);

    for (int signal = 1; signal < NSIG; signal++) {
        const char *known = sigabbrev_np(signal);

        if (number == signal || (known && strcasecmp(bare, known) == 0))
            return signal;
    }
    return -EINVAL;
}
