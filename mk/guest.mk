# The tests on Debian's kernels with pure cgroup v2, in one QEMU guest after another.
# One kernel and some tests: make test-guest-full KERNELS=6.1 TESTS='-k oom'

KERNELS ?= 6.1 6.12
GUEST_SLOWDOWN := 5
BOOT_GUEST = SANDGLASS_BUILD=$(BUILD) tools/guest/boot.sh
# Compiling the tests is slow under emulation, so the host does it and leaves the bytecode here.
GUEST_BYTECODE = PYTHONPYCACHEPREFIX=$(abspath $(BUILD))/bytecode

.PHONY: test-guest test-guest-full run-test-guest run-test-guest-full

test-guest test-guest-full:
	$(call provide,build unit e2e guest,run-$@)

# The first is the oldest, and so the least like the host.
run-test-guest: IN_FIRST := kernel and not host
run-test-guest: IN_OTHERS := each_kernel
run-test-guest: export GUEST_SECONDS ?= 2700
run-test-guest-full: IN_FIRST := not host
run-test-guest-full: IN_OTHERS := not host
run-test-guest-full: export GUEST_SECONDS ?= 3600

run-test-guest run-test-guest-full: e2e-needs
	@env -u PYTHONDONTWRITEBYTECODE $(GUEST_BYTECODE) SANDGLASS_BUILD=$(abspath $(BUILD)) \
		$(PYTHON) -m pytest -p no:cacheprovider --collect-only tests/e2e >/dev/null || true
	@status=0 markers='$(IN_FIRST)'; for series in $(KERNELS); do \
		$(BOOT_GUEST) $$series $(GUEST_BYTECODE) SANDGLASS_TEST_SLOWDOWN=$(GUEST_SLOWDOWN) $(PYTHON) \
			-m tools.testing.run --pytest tests/e2e -n2 -m "$$markers" $(TESTS) || status=1; \
		markers='$(IN_OTHERS)'; \
	done; exit $$status
