#include "executor/workspace/calls.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>

#include "executor/sandbox/seccomp/rules.h"

#define FCHMODAT2 452 /* on every architecture, and newer than our headers */
#define SETXATTRAT 463
#define WRITING (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)

/* Arguments count from 1 here, so that 0 is none: AT_FDCWD, an empty name, or no flags. */
struct name {
    uint8_t dir, text;
};

static const struct form {
    int number;
    enum broker_op operation;
    struct name path, from;
    uint8_t flags;
} forms[] = {
    {SYS_openat, OP_WRITE, .path = {1, 2}, .flags = 3},
    {SYS_openat2, OP_WRITE, .path = {1, 2}},
    {SYS_truncate, OP_WRITE, .path = {0, 1}},
    {SYS_mkdirat, OP_CREATE, .path = {1, 2}},
    {SYS_mknodat, OP_CREATE, .path = {1, 2}},
    {SYS_symlinkat, OP_CREATE, .path = {2, 3}},
    {SYS_unlinkat, OP_REMOVE, .path = {1, 2}, .flags = 3},
    {SYS_renameat2, OP_RENAME, .from = {1, 2}, .path = {3, 4}, .flags = 5},
    {SYS_linkat, OP_LINK, .from = {1, 2}, .path = {3, 4}, .flags = 5},
    {SYS_fchmod, OP_CHMOD, .path = {1, 0}},
    {SYS_fchmodat, OP_CHMOD, .path = {1, 2}},
    {FCHMODAT2, OP_CHMOD, .path = {1, 2}, .flags = 4},
    /* Setting an ACL sets the mode. */
    {SYS_setxattr, OP_CHMOD, .path = {0, 1}},
    {SYS_lsetxattr, OP_CHMOD, .path = {0, 1}},
    {SYS_fsetxattr, OP_CHMOD, .path = {1, 0}},
    {SETXATTRAT, OP_CHMOD, .path = {1, 2}, .flags = 3},
#ifdef SYS_renameat
    {SYS_renameat, OP_RENAME, .from = {1, 2}, .path = {3, 4}},
#endif
#ifdef SYS_open
    {SYS_open, OP_WRITE, .path = {0, 1}, .flags = 2},
    {SYS_creat, OP_WRITE, .path = {0, 1}},
    {SYS_mkdir, OP_CREATE, .path = {0, 1}},
    {SYS_mknod, OP_CREATE, .path = {0, 1}},
    {SYS_symlink, OP_CREATE, .path = {0, 2}},
    {SYS_unlink, OP_REMOVE, .path = {0, 1}},
    {SYS_rmdir, OP_REMOVE, .path = {0, 1}},
    {SYS_rename, OP_RENAME, .from = {0, 1}, .path = {0, 2}},
    {SYS_link, OP_LINK, .from = {0, 1}, .path = {0, 2}},
    {SYS_chmod, OP_CHMOD, .path = {0, 1}},
#endif
};

static void emit_form(const struct form *form, struct buffer *code)
{
    const struct sock_filter always[] = {SKIP(form->number, 0, 1), ANSWER(SECCOMP_RET_USER_NOTIF)};
    const struct sock_filter if_writing[] = {
        SKIP(form->number, 0, 4),
        LOAD(INT_ARGUMENT_OFFSET(form->flags - 1)),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, WRITING, 0, 1),
        ANSWER(SECCOMP_RET_USER_NOTIF),
        ANSWER(SECCOMP_RET_ALLOW),
    };

    if (form->operation == OP_WRITE && form->flags)
        buffer_append(code, if_writing, sizeof(if_writing));
    else
        buffer_append(code, always, sizeof(always));
}

/* One filter and not two: the kernel compiles each, and an errno would outrank a notification. */
void calls_filter(unsigned operations, uint32_t arch, const struct sock_filter *plain,
                  size_t length, struct buffer *code)
{
    CLEANUP_BUFFER struct buffer tests = {0};

    for (size_t i = 0; i < ARRAY_LENGTH(forms); i++)
        if (forms[i].operation & operations)
            emit_form(&forms[i], &tests);
    const struct sock_filter start[] = {
        LOAD(offsetof(struct seccomp_data, arch)),
        SKIP(arch, 0, (uint8_t)(1 + tests.length / sizeof(*plain))),
        LOAD(offsetof(struct seccomp_data, nr)),
    };
    buffer_append(code, start, sizeof(start));
    buffer_append(code, buffer_string(&tests), tests.length);
    for (size_t i = 0; i < length; i++) {
        struct sock_filter step = plain[i];

        if ((operations & OP_REFUSED) && step.code == (BPF_RET | BPF_K) &&
            (step.k == (SECCOMP_RET_ERRNO | EPERM) || step.k == (SECCOMP_RET_ERRNO | EAFNOSUPPORT)))
            step.k = SECCOMP_RET_USER_NOTIF;
        buffer_append(code, &step, sizeof(step));
    }
}

bool calls_may_change(int number)
{
    for (size_t i = 0; i < ARRAY_LENGTH(forms); i++)
        if (forms[i].number == number)
            return true;
    return false;
}

int calls_refusal(const struct seccomp_data *data)
{
    return data->nr == SYS_socket || data->nr == SYS_socketpair ? EAFNOSUPPORT : EPERM;
}

static void note_failure(struct call_seen *call, int result)
{
    if (result == -EPERM || result == -ENAMETOOLONG || result == -ENOMEM || result == -EMFILE)
        call->unreadable = -result;
}

static void read_name(const struct thread *thread, struct call_seen *call, struct name name,
                      unsigned how, char *path)
{
    const __u64 *arguments = call->data->args;
    char text[PATH_MAX];
    int result = 0;

    text[0] = '\0';
    if (name.text)
        result = thread_read_string(thread, arguments[name.text - 1], text, sizeof(text));
    if (result == 0)
        result = resolve_path(thread, name.dir ? (int)arguments[name.dir - 1] : AT_FDCWD, text, how,
                              path);
    if (result < 0)
        path[0] = '\0';
    if (result == -EEXIST)
        call->operation = 0;
    note_failure(call, result);
}

static unsigned read_open_flags(const struct thread *thread, const struct form *form,
                                struct call_seen *call)
{
    struct open_how how = {.flags = form->flags ? call->flags : O_WRONLY | O_TRUNC};

    if (form->number == SYS_openat2)
        note_failure(call, thread_read(thread, call->data->args[2], &how, sizeof(how)));
    call->flags = how.flags;
    /* A file made with O_TMPFILE has no name until it is linked. */
    if (!(how.flags & WRITING) || (how.flags & (O_PATH | O_DIRECTORY)))
        call->operation = 0;
    unsigned last = (how.flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL) ? MUST_BE_NEW
                    : how.flags & O_NOFOLLOW                               ? 0
                                                                           : FOLLOW_LAST;
    return last | (how.resolve & RESOLVE_IN_ROOT ? DIR_IS_ROOT : 0);
}

void calls_read(const struct thread *thread, const struct seccomp_notif *request,
                struct call_paths *paths, struct call_seen *call)
{
    const struct form *form = forms;
    unsigned how = 0;

    paths->path[0] = paths->from[0] = '\0';
    *call = (struct call_seen){OP_REFUSED, &request->data, thread->id, .path = paths->path,
                               .from = paths->from};
    while (form->number != request->data.nr)
        if (++form == forms + ARRAY_LENGTH(forms))
            return;
    call->operation = form->operation;
    call->flags = form->flags ? (uint32_t)request->data.args[form->flags - 1] : 0;
    if (form->operation == OP_WRITE)
        how = read_open_flags(thread, form, call);
    else if (form->operation == OP_CREATE)
        how = MUST_BE_NEW; /* `mkdir -p` tries every folder on the way */
    else if (form->operation == OP_CHMOD && !(call->flags & AT_SYMLINK_NOFOLLOW))
        how = FOLLOW_LAST;
    if (call->operation)
        read_name(thread, call, form->path, how, paths->path);
    if (form->from.text)
        read_name(thread, call, form->from,
                  form->operation == OP_LINK && (call->flags & AT_SYMLINK_FOLLOW) ? FOLLOW_LAST : 0,
                  paths->from);
}
