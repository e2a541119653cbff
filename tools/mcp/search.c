#include "tools/mcp/search.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "lib/grep.h"
#include "lib/io.h"
#include "lib/text.h"

#define CHUNK_BYTES (256 * KIB)
#define PIECE_BYTES (2 * KIB)
#define MIN_PIECE_BYTES 32
#define CHILD_MEMORY_BYTES (256 * MIB)

/* Shared memory. Server and child take turns with it: a byte on the socket ends a turn. */
struct mcp_exchange {
    int64_t offset, next; /* of the chunk, and of the one after it */
    int64_t searched;     /* where another search would have to go on */
    bool over;            /* this is the last chunk, or the room is used up */
    struct error error;
    size_t length;
    char data[CHUNK_BYTES]; /* a chunk for the child, then the lines that it found */
};

struct child {
    struct grep grep;
    struct buffer found;
    int64_t room, unshown; /* the offset of the first line that did not fit, or 0 */
};

static void keep_line(struct grep *grep, const struct grep_line *line)
{
    struct child *child = CONTAINER_OF(grep, struct child, grep);
    size_t before = child->found.length;

    if (child->unshown)
        return;
    buffer_printf(&child->found, "%s%" PRId64 "%c", line->starts_group ? "--\n" : "", line->offset,
                  line->matches ? ':' : '-');
    text_append_lines(&child->found, buffer_string(&line->text), line->text.length);
    buffer_append_byte(&child->found, '\n');
    child->room -= (int64_t)(child->found.length - before);
    /* The first line is shown even if it is too long, so that the next call starts later. */
    if (child->room < 0 && grep->shown) {
        buffer_truncate(&child->found, before);
        child->unshown = line->offset;
    }
}

static void child_run(const struct mcp_query *query, struct mcp_exchange *shared, int socket)
{
    /* A byte can take four to show, and the line needs its offset too. */
    int64_t piece_bytes = MIN(MAX(query->room / 5, MIN_PIECE_BYTES), PIECE_BYTES);
    struct child child = {
        .grep = {.show = keep_line, .context = query->context, .piece_bytes = piece_bytes},
        .room = MIN(query->room, CHUNK_BYTES)};
    char turn = 0;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (dup2(socket, STDIN_FILENO) < 0 || close_range(STDOUT_FILENO, ~0U, 0) < 0 ||
        write(STDIN_FILENO, &turn, 1) != 1 || read(STDIN_FILENO, &turn, 1) != 1)
        return;
#ifndef __SANITIZE_ADDRESS__
    setrlimit(RLIMIT_DATA, &(struct rlimit){CHILD_MEMORY_BYTES, CHILD_MEMORY_BYTES});
#endif
    if (grep_init(&child.grep, query->pattern, query->ignore_case, &shared->error) < 0)
        return;
    do {
        grep_feed(&child.grep, shared->offset, shared->data, shared->length);
        if (shared->over)
            grep_finish(&child.grep);
        shared->searched = child.unshown ?: shared->over ? query->to : grep_position(&child.grep);
        shared->over |= child.unshown != 0;
        shared->length = child.found.length;
        memcpy(shared->data, buffer_string(&child.found), child.found.length);
        buffer_truncate(&child.found, 0);
    } while (!child.grep.exhausted && write(STDIN_FILENO, &turn, 1) == 1 &&
             read(STDIN_FILENO, &turn, 1) == 1);
}

int mcp_search_start(struct mcp_search *search, struct error *error)
{
    struct mcp_exchange *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int sockets[2];

    search->socket = -1;
    search->shared = shared == MAP_FAILED ? NULL : shared;
    if (!search->shared || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) < 0)
        return error_system(error, errno, "cannot start the search");
    shared->next = shared->searched = search->query.from;
    /* For a child that crashes or runs out of memory. */
    error_set(&shared->error, 0, "the pattern is too complex; use a simpler one");
    search->child = fork();
    if (search->child == 0) {
        child_run(&search->query, shared, sockets[1]);
        _exit(0);
    }
    search->socket = sockets[0];
    fd_close(&sockets[1]);
    return search->child < 0 ? error_system(error, errno, "cannot start the search") : 0;
}

int mcp_search_step(struct mcp_search *search, struct mcp_jobs *jobs, const struct mcp_job *job,
                    struct buffer *out, struct error *error)
{
    CLEANUP_MESSAGE struct sandglass_message *chunk = NULL;
    struct mcp_exchange *shared = search->shared;
    struct mcp_query *query = &search->query;
    const void *data;
    char turn;
    ssize_t count = io_receive(search->socket, &turn, 1, NULL, MSG_DONTWAIT);

    if (count == -EAGAIN)
        return 1;
    if (count <= 0)
        return error_set(error, EINVAL, "%s", shared->error.message);
    buffer_append(out, shared->data, shared->length);
    query->from = shared->searched;
    if (shared->over)
        return 0;
    chunk = mcp_job_chunk(jobs, job, query->stream, shared->next,
                          MIN(query->to - shared->next, CHUNK_BYTES), error);
    if (!chunk)
        return -EIO;
    data = sandglass_get_bytes(chunk, "", &shared->length);
    if (!data || shared->length > CHUNK_BYTES)
        return error_set(error, EPROTO, "cannot read the job's output");
    memcpy(shared->data, data, shared->length);
    shared->offset = shared->next + mcp_mark_dropped(out, chunk);
    shared->next = shared->offset + (int64_t)shared->length;
    shared->over = shared->length == 0 || shared->next >= query->to;
    io_send(search->socket, &turn, 1, NULL, 0);
    return 1;
}

void mcp_search_stop(struct mcp_search *search)
{
    if (search->child > 0 && kill(search->child, SIGKILL) == 0)
        waitpid(search->child, NULL, 0);
    if (search->shared) {
        munmap(search->shared, sizeof(*search->shared));
        fd_close(&search->socket);
    }
    *search = (struct mcp_search){.query = search->query};
}
