/* The only part of this folder that the daemon itself runs. */
#include "executor/observer/bpf_check.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "executor/observer/sampler.h"

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"

int bpf_sampler_probe(struct error *error)
{
    static const struct {
        int number;
        const char *name;
    } needed[] = {
        {CAP_BPF, "CAP_BPF"},
        {CAP_PERFMON, "CAP_PERFMON"},
        {CAP_NET_ADMIN, "CAP_NET_ADMIN"},
    };

    /* The observer is executed afresh, so what counts is the bounding set. */
    for (size_t i = 0; i < ARRAY_LENGTH(needed); i++)
        if (geteuid() != 0 || prctl(PR_CAPBSET_READ, needed[i].number) != 1)
            return error_set(
                error, EPERM,
                "the eBPF sampler needs root with %s: give a container CAP_BPF and CAP_PERFMON",
                needed[i].name);
    /* No such command exists, so these answers come from a filter or a kernel without BPF. */
    if (syscall(SYS_bpf, -1L, NULL, 0L, NULL, 0L) < 0 && (errno == EPERM || errno == ENOSYS))
        return error_system(error, errno, "the eBPF sampler cannot call bpf()");
    if (access(KERNEL_BTF, R_OK) < 0)
        return error_system(error, errno,
                            "the eBPF sampler needs a kernel with CONFIG_DEBUG_INFO_BTF: %s",
                            KERNEL_BTF);
    return 0;
}

int bpf_sampler_check(struct error *error)
{
    struct sampler *sampler = NULL;
    int status = bpf_sampler_probe(error);

    if (status == 0)
        status = sampler_open_bpf(-1, &sampler, error);
    if (sampler)
        sampler->close(sampler);
    return status;
}
