# Load and faults, with the invariants checked after each scenario. SEED picks the random choices.

.PHONY: stress stress-short stress-sanitize run-stress-full run-stress-short

stress:
	$(call provide,build e2e stress,run-stress-full)
stress-short:
	$(call provide,build e2e stress,run-stress-short)
stress-sanitize:
	$(call provide,build e2e stress,$(SANITIZED) run-stress-short)

RUN_STRESS = SANDGLASS_SEED=$(SEED) $(RUN_TESTS) --pytest tests/stress

# TESTS picks among the scenarios, so with it the end-to-end suite's hazards are left out.
run-stress-full: e2e-needs
	@$(if $(TESTS),,$(RUN_TESTS) --pytest tests/e2e --hazards -m hazard)
	@SANDGLASS_STRESS=full $(RUN_STRESS) -n0 --timeout=3600 --hazards $(TESTS)
run-stress-short: all
	@SANDGLASS_STRESS=short $(RUN_STRESS) -n3 $(TESTS)
