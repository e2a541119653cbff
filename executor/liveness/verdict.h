/*
 * Decides whether a job has stalled, as a pure function of its samples, its output and the time.
 * docs/liveness.md has the rules.
 *
 * A stall takes two steps. A sample shows that the window is about to run out, and the verdict asks
 * for a diagnosis at that moment. The diagnosis then ends the job or buys it more time. A job
 * that is active (doubt.h) becomes suspect, or stalls as in vain, in the same two steps.
 *
 * Time is bought by a timed wait that is about to end, or by being on a CPU at the deadline.
 * Neither takes a job more than a second past its second window.
 */
#pragma once

#include "executor/liveness/chain.h"
#include "executor/liveness/doubt.h"
#include "executor/liveness/novelty.h"
#include "policy/spec.h"

#define INTERVAL_MAX_MS 1000 /* between samples */
#define REST_MS 2000         /* between those of a job that is not running, in a long window */
#define LATE_SAMPLE_MS 250   /* beyond one missed sample: a longer gap was not observed */
/* Of one CPU. A curl retry loop every 0.1 s takes about 11%. Lighter work shows as I/O. */
#define BUSY_PERCENT 20
/* Demand is averaged over half the window, up to this, so that one costly poll is not work. */
#define DEMAND_SPAN_MAX_MS 5000
#define NOTICE_MAX_MS 10000
#define AFTER_SLEEP_MS 300 /* for a job to show life after a sleep that was waited out */
#define PROMPT_CHECK_MS 500
#define DEMAND_SAMPLES 16

/* What a job did since its last sample, with the noise taken out. */
struct activity {
    int64_t span_us;
    int64_t cpu_us;
    int64_t held_us;      /* starved, throttled, or in disk I/O that moves */
    int64_t latency_us;   /* the ordinary wait for a CPU after waking */
    int64_t unsure_bytes; /* writes that are progress unless they were its output */
    bool moved;           /* data in files, pipes or sockets */
    bool bulk;            /* more of it than a ping or a log would move */
    bool grew;            /* in memory */
    bool unseen;          /* without eBPF: it did what may have been work, or only a poll */
    bool unsure_is_faint; /* without eBPF: `unsure_bytes` are too few to be news by themselves */
    bool refused;         /* without eBPF: a connection in its network namespace was */
    bool runnable;        /* at this moment */
    bool dormant;         /* some thread has now slept for as long as makes a job suspect */
    enum grade step;      /* the best of the commands that it started */
    struct closeup closeup;
};

/* The part of a diagnosis that bears on the verdict. */
struct prospect {
    int64_t taken_ms;
    int64_t timer_ms; /* until the last timed sleep that ends within a window is over; else 0 */
    bool running, awaits_input;
    struct chain_evidence chain;
};

struct demand {
    int32_t span_us, wanted_us, latency_us;
};

/* A diagnosis that the verdict needs. */
struct inquiry {
    uint32_t number;
    int64_t at_ms, since_ms; /* the second is when the quiet or the doubt began */
    bool stacks;
};

struct verdict {
    enum liveness mode;
    bool interactive; /* a wait for input is quiet at once, as the caller can answer it */
    int64_t window_ms, interval_ms, rest_ms, notice_ms, demand_span_ms;

    /* The present quiet spell. Only time that was observed is counted. */
    int64_t counted_to_ms, quiet_ms;
    int64_t deadline_ms, next_diagnosis_ms; /* values of quiet_ms */
    int64_t unsampled_ms;                   /* how much of it came before the first sample */
    uint32_t question; /* names the diagnosis last asked for; progress makes it void */
    bool asking, sleep_allowed, stalled;
    bool prompt_checked, at_prompt;
    bool logs_retries; /* under `strict`, it has printed a line that did not count */

    bool sampled, blocked;
    bool stirring; /* the last sample may be the start of progress */
    int64_t output_bytes, unexplained_bytes;
    struct demand demand[DEMAND_SAMPLES];
    uint32_t demand_count;

    struct doubt doubt;
    int64_t observed_ms,
        observed_to_ms;       /* the doubt's clock, and the real time that it stands at */
    enum grade output;        /* the best since the last sample */
    enum suspicion suspicion; /* once a diagnosis has borne it out */
    struct inquiry review;    /* of the doubt; its `number` is 0 unless it is open */
    enum vanity vanity;       /* when that was asked for */
    bool vain;                /* it has stalled, though it is active */
    bool dormant;             /* a thread has become so since the last review */
    int64_t next_review_ms, next_vanity_ms, next_dormancy_ms; /* values of observed_ms */
};

enum ruling {
    RULING_VOID, /* the diagnosis is out of date, or it is too early to tell of it */
    RULING_QUIET,
    RULING_STALLED, /* once for each quiet spell */
    RULING_SUSPECT, /* see `suspicion` */
    RULING_VAIN,    /* stalled, though it is active */
};

/*
 * `interval_ms` is then how often the verdict needs a sample, and `rest_ms` how soon after one in
 * which the job did not run. See job_record for `period_ms`.
 */
void verdict_init(struct verdict *verdict, enum liveness mode, int64_t window_ms, int64_t period_ms,
                  int64_t now_ms);

/* Progress that is beyond doubt. */
void verdict_progress(struct verdict *verdict, int64_t now_ms);
void verdict_output(struct verdict *verdict, struct worth worth, size_t length, int64_t now_ms);
/* What output that has been counted turns out to have said. */
void verdict_regrade(struct verdict *verdict, enum grade grade);
void verdict_set_blocked(struct verdict *verdict, bool blocked, int64_t now_ms);

/*
 * Returns true, and fills in `inquiry`, if the job is to be diagnosed. `caught_up` says
 * that verdict_output() is known to have had all that the job printed before the sample.
 */
bool verdict_sample(struct verdict *verdict, const struct activity *activity, bool caught_up,
                    int64_t now_ms, struct inquiry *inquiry);
/* `others` is what verdict_lend() gave for the jobs that it waits for. */
enum ruling verdict_diagnosed(struct verdict *verdict, uint32_t question,
                              const struct prospect *prospect, const struct standing *others,
                              int64_t now_ms);
/* The observer died, and the question that it was asked will get no answer. */
void verdict_drop_question(struct verdict *verdict);

int64_t verdict_quiet_ms(const struct verdict *verdict, int64_t now_ms);
/* True if the job has been quiet for long enough to say so, or waits at a prompt. */
bool verdict_is_quiet(const struct verdict *verdict);

/* True while the observer should read its system calls. */
bool verdict_wants_look(const struct verdict *verdict);
/* For a job that waits for this one. `guessed` if that is not known. Only raises `standing`. */
void verdict_lend(const struct verdict *verdict, bool guessed, struct standing *standing,
                  int64_t now_ms);
