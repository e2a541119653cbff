# Sandglass beside its peers. Some rows only, and one run of each: make bench ROWS='fresh rate' RUNS=1
# Each row's method: make bench ROWS=--help
# The stall detector on its workloads: make bench-liveness ARGS='--jobs 8'

$(BUILD)/bench-driver: $(call objects,tools/bench) $(BUILD)/libsandglass.a $(COMMON)
	$(call say,LD,$@) $(CC) -pie $(ALL_LDFLAGS) -o $@ $^ -ljansson

# The packages that the row `undo` installs with no network. See mk/mcp.mk for the certificates.
$(BUILD)/bench-npm/cache: export NODE_EXTRA_CA_CERTS ?= /etc/ssl/certs/ca-certificates.crt
$(BUILD)/bench-npm/cache: $(addprefix tests/e2e/mcp_clients/,package.json package-lock.json)
	$(call say,NPM,$(@D)) cp $^ $(@D) && cd $(@D) && rm -rf cache && \
		npm ci --cache filling --ignore-scripts --no-audit --no-fund --no-update-notifier \
			--loglevel error >/dev/null && rm -rf node_modules && mv filling cache

$(BUILD)/bench-peers/installed: $(addprefix tools/bench/npm/,package.json package-lock.json library.mjs)
	$(npm_install)

BENCH_NEEDS := $(addprefix $(BUILD)/,bench-driver bench-npm/cache bench-peers/installed)

.PHONY: bench bench-liveness

bench:
	$(call provide,build bench,all $(BENCH_NEEDS))
	@$(RUN_PYTHON) -m tools.bench.run $(if $(RUNS),--runs $(RUNS)) $(ROWS)

bench-liveness:
	$(call provide,build e2e,all)
	@$(RUN_PYTHON) tests/liveness/bench.py $(ARGS)
