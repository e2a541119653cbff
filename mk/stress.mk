# Load and faults, with the invariants checked after each scenario. SEED picks the random choices.

.PHONY: stress stress-short stress-sanitize run-stress-full run-stress-short

stress:
	$(call provide,build e2e stress,run-stress-full)
stress-short:
	$(call provide,build e2e stress,run-stress-short)
stress-sanitize:
	$(call provide,build e2e stress,$(SANITIZED) run-stress-short)

run-stress-full: STRESS_PYTEST := -n0 --timeout=3600 --hazards
run-stress-short: STRESS_PYTEST := -n2
run-stress-full run-stress-short: run-stress-%: all
	@SANDGLASS_STRESS=$* SANDGLASS_SEED=$(SEED) $(RUN_TESTS) \
		--pytest tests/stress $(STRESS_PYTEST) $(TESTS)
