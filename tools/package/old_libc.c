/*
 * What glibc 2.34 lacks, for the tarball's programs. Each of these is hidden, so it serves our code
 * and the libraries linked into it, and no NSS module.
 */
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

int pidfd_open(pid_t pid, unsigned flags)
{
    return (int)syscall(SYS_pidfd_open, pid, flags);
}

int pidfd_send_signal(int pidfd, int sig, siginfo_t *info, unsigned flags)
{
    return (int)syscall(SYS_pidfd_send_signal, pidfd, sig, info, flags);
}

int open_tree(int dfd, const char *filename, unsigned flags)
{
    return (int)syscall(SYS_open_tree, dfd, filename, flags);
}

int mount_setattr(int dfd, const char *path, unsigned flags, struct mount_attr *uattr, size_t usize)
{
    return (int)syscall(SYS_mount_setattr, dfd, path, flags, uattr, usize);
}

uint32_t arc4random(void)
{
    uint32_t number;

    if (getentropy(&number, sizeof(number)) < 0)
        abort();
    return number;
}

struct search {
    ElfW(Addr) address;
    void *unwind_table;
};

static int search_object(struct dl_phdr_info *object, size_t size, void *argument)
{
    struct search *search = argument;
    bool holds = false;

    (void)size;
    search->unwind_table = NULL;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        ElfW(Addr) start = object->dlpi_addr + segment->p_vaddr;

        if (segment->p_type == PT_LOAD)
            holds |= search->address - start < segment->p_memsz;
        else if (segment->p_type == PT_GNU_EH_FRAME)
            search->unwind_table = (void *)start; // NOLINT(performance-no-int-to-ptr)
    }
    return holds;
}

/* For libgcc's unwinder, which carries toml++'s exceptions and reads only dlfo_eh_frame. */
int _dl_find_object(void *address, struct dl_find_object *result)
{
    struct search search = {.address = (ElfW(Addr))address};

    if (!dl_iterate_phdr(search_object, &search))
        return -1;
    *result = (struct dl_find_object){.dlfo_eh_frame = search.unwind_table};
    return 0;
}
