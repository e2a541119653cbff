/* A job's time settings: the call's choice, else the tool's, else the profile's, within bounds. */
#include "policy/deadline.h"
#include "policy/resolver.h"

static int64_t choose(struct resolver *resolver, enum key_id key, int64_t asked)
{
    const struct setting *setting = &resolver->tool->settings[key];

    if (!setting->source)
        setting = &resolver->profile->settings[key];
    resolver->sources[key] = asked == CALL_UNSET ? setting->source : FROM_CALL;
    return asked == CALL_UNSET ? setting->number : asked;
}

static void resolve_stall(struct resolver *resolver)
{
    const struct setting *bounds[] = {&resolver->tool->settings[KEY_MAX_STALL],
                                      &resolver->profile->settings[KEY_MAX_STALL]};
    int64_t asked = resolver->call->stall_ms;
    int64_t stall = MIN(MAX(choose(resolver, KEY_STALL, asked), STALL_MIN_MS), CAP_MAX_MS);
    const char *bound = stall > asked ? "the shortest window" : "the longest window";

    for (size_t i = 0; i < ARRAY_LENGTH(bounds); i++) {
        if (!bounds[i]->source || stall <= bounds[i]->number)
            continue;
        stall = bounds[i]->number;
        bound = i == 0 ? "the tool's max_stall" : "the profile's max_stall";
        resolver->sources[KEY_STALL] = bounds[i]->source;
    }
    if (asked != CALL_UNSET && stall != asked)
        resolver_clamped(resolver, "stall", units_duration(asked).text, units_duration(stall).text,
                         bound);
    resolver->spec->deadlines.stall_ms = stall;
}

static const char *usual_timeout_source(const struct resolver *resolver, enum timeout_mode mode)
{
    if (mode == TIMEOUT_INHERIT)
        return "the global timeout";
    if (mode == TIMEOUT_ITERATIONS)
        return "max_iterations";
    return resolver->tool->settings[mode == TIMEOUT_EXTEND ? KEY_BASE_TIMEOUT : KEY_TIMEOUT].source;
}

static void resolve_timeout(struct resolver *resolver)
{
    const struct setting *tool = resolver->tool->settings;
    struct deadlines *deadlines = &resolver->spec->deadlines;
    int64_t asked = resolver->call->timeout_ms;
    struct timeout_rule rule = {
        .mode = (enum timeout_mode)tool[KEY_TIMEOUT].number,
        .max_ms = tool[KEY_MAX_TIMEOUT].number,
        .global_ms = resolver->context->global_timeout_ms,
        .base_ms = tool[KEY_BASE_TIMEOUT].number,
        .max_iterations = resolver->max_iterations,
    };
    int64_t timeout = deadline_timeout_ms(&rule, asked);
    bool global_cut =
        asked == CALL_UNSET && rule.mode == TIMEOUT_INHERIT && timeout < rule.global_ms;

    deadlines->mode = rule.mode;
    deadlines->timeout_ms = timeout;
    deadlines->max_timeout_ms = rule.max_ms;
    deadlines->max_extensions = tool[KEY_MAX_EXTENSIONS].number;
    resolver->timeout_source =
        asked == CALL_UNSET ? usual_timeout_source(resolver, rule.mode) : FROM_CALL;
    if (global_cut || timeout < asked)
        resolver->timeout_source = tool[KEY_MAX_TIMEOUT].source;
    if (asked == CALL_UNSET || timeout == asked)
        return;
    const char *bound = timeout < asked ? "the tool's max_timeout" : "the shortest for this tool";

    if (asked == 0 && rule.mode == TIMEOUT_EXTEND)
        bound = "the tool's base_timeout";
    resolver_clamped(resolver, "timeout", units_duration(asked).text, units_duration(timeout).text,
                     bound);
}

int clocks_resolve(struct resolver *resolver)
{
    const struct call *call = resolver->call;
    struct deadlines *deadlines = &resolver->spec->deadlines;

    resolve_timeout(resolver);
    resolve_stall(resolver);
    deadlines->liveness = (enum liveness)choose(resolver, KEY_LIVENESS, call->liveness);
    deadlines->on_stall = (enum on_stall)choose(resolver, KEY_ON_STALL, call->on_stall);
    /* A detached job is usually a server, for which quiet is normal. */
    deadlines->on_stall_detached =
        resolver->sources[KEY_ON_STALL] ? deadlines->on_stall : ON_STALL_NOTIFY;
    if (call->detach || call->background)
        deadlines->on_stall = deadlines->on_stall_detached;
    return 0;
}
