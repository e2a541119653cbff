# The tests on Debian's kernels with pure cgroup v2, in QEMU guests that run side by side.
# One kernel and some tests: make test-guest KERNELS=6.1 TESTS='-k oom'

KERNELS ?= 6.1 6.12
GUEST_RUNS := $(addprefix run-test-guest-,$(KERNELS))
GUEST_SLOWDOWN := 5
BOOT_GUEST = SANDGLASS_BUILD=$(BUILD) tools/guest/boot.sh

.PHONY: test-guest $(GUEST_RUNS)

test-guest:
	$(call provide,build unit e2e guest,--keep-going $(GUEST_RUNS))

$(GUEST_RUNS): run-test-guest-%: e2e-needs
	@$(BOOT_GUEST) $* SANDGLASS_TEST_SLOWDOWN=$(GUEST_SLOWDOWN) \
		$(PYTHON) -m tools.testing.run --pytest tests/e2e -n2 -m 'not host' $(TESTS)
