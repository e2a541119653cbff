/* Whether this host lets Sandglass sample with eBPF. */
#pragma once

#include "lib/error.h"

/* Looks for the usual causes of a refusal, in microseconds. */
int bpf_sampler_probe(struct error *error);

/* Loads the programs, runs a pass and unloads them. It blocks for some 50 ms. */
int bpf_sampler_check(struct error *error);
