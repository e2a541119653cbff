#include "executor/sandbox/launcher/filter.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <seccomp_filter.h> /* generated: seccomp_filter[] */

int filter_load(const struct plan *plan, struct error *error)
{
    struct sock_fprog program = {ARRAY_LENGTH(seccomp_filter), (void *)seccomp_filter};

    if (plan->confinement.mode == MODE_NONE)
        return 0;
    /* Without the flag some kernels turn on a mitigation that slows every job. */
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program) < 0)
        return error_system(error, errno, "cannot load the seccomp filter");
    return 0;
}
