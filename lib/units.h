/* Durations, sizes and CPU shares as people write them. */
#pragma once

#include "lib/error.h"

#define SECOND_MS INT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)

/*
 * Each parser returns 0, or -EINVAL with a message that quotes the text and shows a valid form.
 * Nothing is negative. A value too large for 63 bits gives INT64_MAX, and one above zero never
 * rounds down to zero.
 */
int units_parse_duration(const char *text, int64_t *ms, struct error *error); /* 90, 1.5s, 1h30m */
int units_parse_size(const char *text, int64_t *bytes, struct error *error);  /* 4096, 64M, 2GiB */
int units_parse_cpus(const char *text, int64_t *millis, struct error *error); /* 0.5, 2 */
int units_parse_count(const char *text, int64_t *count, struct error *error); /* 4096 */

/* Returned by value, so that `units_duration(ms).text` can be an argument. */
struct units_text {
    char text[32];
};

struct units_text units_duration(int64_t ms); /* "250 ms", "1.5 s", "300 s", "24 h" */
struct units_text units_size(int64_t bytes);  /* "13 B", "64 MiB", "1.5 GiB" */
