#include "executor/session/session.h"

#include <malloc.h>

#include "executor/bounds.h"

/* mallinfo2() walks the free lists. */
#define MEASURE_MS 100

void session_send(struct session *session, enum request_type type, uint32_t connection,
                  const struct params *params, struct ask *ask)
{
    struct frame frame = {.type = type, .connection = connection};
    CLEANUP_BUFFER struct buffer body = {0};

    if (ask) {
        frame.tag = ask->tag = session->last_tag = session->last_tag % UINT32_MAX + 1;
        TAILQ_INSERT_HEAD(&session->asks, ask, link);
    }
    fields_pack(request_tables[type], params, &body);
    link_send(&session->link, frame, body.data, body.length, NULL);
}

struct ask *session_find_ask(struct session *session, uint32_t tag)
{
    struct ask *ask;

    TAILQ_FOREACH (ask, &session->asks, link)
        if (ask->tag == tag)
            break;
    return ask;
}

void session_drop_ask(struct session *session, struct ask *ask)
{
    if (ask->tag)
        TAILQ_REMOVE(&session->asks, ask, link);
    ask->tag = 0;
}

bool session_is_full(struct session *session, bool now)
{
    if (now || clock_now_ms() - session->measured_ms >= MEASURE_MS) {
        struct mallinfo2 heap = mallinfo2();

        session->memory_bytes = (int64_t)(heap.uordblks + heap.hblkhd);
        session->measured_ms = clock_now_ms();
    }
    return session->memory_bytes >= MAX_CALLER_MEMORY_BYTES;
}
