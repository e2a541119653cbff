# Sandglass beside its peers. Some rows only: make bench ROWS='fresh rate'
# The stall detector on its workloads: make bench-liveness ARGS='--jobs 8'

$(BUILD)/bench-driver: $(call objects,tools/bench) $(BUILD)/libsandglass.a $(COMMON)
	$(call say,LD,$@) $(CC) -pie $(ALL_LDFLAGS) -o $@ $^ -ljansson

.PHONY: bench bench-liveness

bench:
	$(call provide,build bench,all $(BUILD)/bench-driver)
	@$(RUN_PYTHON) -m tools.bench.run $(ROWS)

bench-liveness:
	$(call provide,build e2e,all)
	@$(RUN_PYTHON) tests/liveness/bench.py $(ARGS)
