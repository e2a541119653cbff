# Sandglass beside its peers. Some rows only: make bench ROWS='fresh rate'

$(BUILD)/bench-driver: $(call objects,tools/bench) $(BUILD)/libsandglass.a $(COMMON)
	$(call say,LD,$@) $(CC) -pie $(ALL_LDFLAGS) -o $@ $^ -ljansson

.PHONY: bench

bench:
	$(call provide,build bench,all $(BUILD)/bench-driver)
	@$(RUN_PYTHON) -m tools.bench.run $(ROWS)
