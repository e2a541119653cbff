# Every check: those of .ci/run, and then the ones that are too slow or too rough for it.

FULL_STAGES := lint-deep test-slow test-hosts test-cpython test-signals test-systemd stress-sanitize test-guest-full test-arm64 stress

.PHONY: check-full prepare

# What the stages of .ci/run share.
prepare:
	$(call provide,build deb demo unit e2e install lint guest stress fuzz,test-needs)

check-full:
	@status=0; .ci/run || status=1; .ci/run $(FULL_STAGES) || status=1; exit $$status
