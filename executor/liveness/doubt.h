/*
 * Judges a job that is active: whether it only repeats itself, and whether that is in vain. This is
 * the part of the verdict that does not depend on quiet. Times are those of the verdict's own
 * clock, which stands still while the job is not observed.
 *
 * News is a line, message, file or command that the job has not had before. Times of day, durations
 * and rates make nothing new. A count does, unless the thread that prints it keeps asking for the
 * same thing and getting the same answer. Encrypted messages are compared by size.
 *
 * Activity is in vain if nothing else moves, and:
 * - the same call is refused on the same target in every turn, for a window or more; or
 * - for three quarters of its CPU time the job reads nothing or fails, and it prints no count; or
 * - only times and rates change in what it redraws, and it waits on a connected socket.
 * A count is not one of attempts if it falls, has an end, is part of a name, gets ahead of the
 * refusals, or goes with a file that exists.
 */
#pragma once

#include <stdbool.h>

#include "bpf/tie.h"
#include "executor/liveness/grade.h"
#include "lib/fields.h"

#define SUSPECT_MAX_MS 40000
#define VAIN_WINDOWS 2
#define VAIN_REFUSALS 3

/* Why a job's progress may not be real. The first that applies is given. */
enum suspicion {
    SUSPECT_NOTHING = FIELD_UNSET,
    SUSPECT_BLOCKED,
    SUSPECT_REFUSED,
    SUSPECT_SPIN,
    SUSPECT_EXCHANGE,
    SUSPECT_CRASH,
    SUSPECT_POLL,
    SUSPECT_LINES,
    SUSPECT_CLOCK,
    SUSPECT_REWRITE,
    SUSPECT_UNSEEN,
    SUSPECT_NEIGHBOUR,
    SUSPICIONS,
};
extern const char *const suspicions[]; /* a sentence for each, then NULL */

/* What the system calls of a job in doubt showed in one sample. */
struct closeup {
    bool taken;
    enum grade received; /* the best of its messages, and of the files that it read or looked for */
    enum grade written;  /* to files, or passed through pipes */
    bool plenty;         /* so much is new that there is no need to look on */
    bool unexplained;    /* data moved that no call accounts for */
    bool printed;
    enum tie tie; /* the loosest of the threads that printed */
    bool exchanged, polled, crashed, refused;
    bool newly_refused;
    bool found_existing; /* that is how it was last refused */
    bool only_piped;     /* it has written no file and sent nothing */
    bool out_of_room;    /* that is what it was last refused, and it has sent nothing */
    bool spun;           /* its CPU time went on one call that keeps failing */
};

/* A sample, and the output since the last. */
struct conduct {
    enum grade output, step;
    bool ran, busy, moved, grew;
    bool unseen;  /* neither news nor in vain */
    bool refused; /* some thread was, and there is no closeup to say which */
    bool bulk;    /* more moved than a ping or a log would */
    const struct closeup *closeup;
};

struct doubt {
    int64_t window_ms, suspect_ms;

    int64_t plain_news_ms; /* what took no close look to see */
    unsigned looked_news;  /* samples since then in which the look found something new */
    bool ran_since, last_was_stale;
    enum tie tie;
    enum grade written; /* since a sample last showed that data had moved */

    int64_t own_news_ms, news_ms; /* the second may be a neighbour's */
    int64_t busy_ms, refused_ms;
    int64_t active_ms, longest_gap_ms; /* of the samples since then with activity */
    unsigned active_count;
    int64_t shown_ms[SUSPICIONS];
    bool blocked, borrowing; /* as of the last diagnosis */

    int64_t effort_ms; /* the last sign that its retries might be for something */
    int64_t first_refusal_ms, last_refusal_ms;
    unsigned refusals;
    bool refused_since_count;
    int64_t unmetered_ms; /* the last progress but for a clock that ticks */
    int64_t ticked_ms;
};

/* When the jobs that it waits for last did these. 0 if never. */
struct standing {
    int64_t progress_ms; /* of any kind */
    int64_t effort_ms, news_ms;
    int64_t
        hope_ms; /* what may be news for it: their computing, or that of a job in the same place */
};

/* In vain, as far as samples can tell. */
enum vanity {
    VAIN_NOT,
    VAIN_METER, /* only if it also waits on a socket */
    VAIN_RETRY,
};

/* How long a job with that window must go without news to be suspect. */
int64_t doubt_suspect_ms(int64_t window_ms);

void doubt_init(struct doubt *doubt, int64_t window_ms);
/* It has made progress that is beyond doubt. */
void doubt_clear(struct doubt *doubt, int64_t now_ms);
void doubt_inherit(struct doubt *doubt, const struct standing *others, int64_t now_ms);
void doubt_sample(struct doubt *doubt, const struct conduct *conduct, int64_t now_ms);

/* True while its system calls are worth reading. */
bool doubt_wants_look(const struct doubt *doubt, int64_t now_ms);
enum suspicion doubt_suspect(const struct doubt *doubt, int64_t now_ms);
/* Going by the sample at that time. */
enum vanity doubt_vanity(const struct doubt *doubt, int64_t now_ms);
