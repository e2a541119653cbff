# A cross build for arm64, and its tests in an arm64 guest of each of KERNELS.

ARM64 := $(BUILD)/arm64
ARM64_ROOT := $(abspath $(ARM64))/root
ARM64_TOOLS := $(join CC= CXX= AR= LD= OBJCOPY= STRIP=,\
	$(addprefix aarch64-linux-gnu-,gcc g++ ar ld objcopy strip))
# The build's libraries, and what the tests run.
ARM64_PACKAGES = $(filter %-dev,$(shell grep '^build ' tools/packages.txt)) libcmocka-dev \
	busybox-static curl gcc git iproute2 kmod mawk mount openssl procps strace \
	python3-pytest python3-pytest-timeout python3-pytest-xdist python3-jsonschema
# Emulation is slow, so these are the tests of what differs: system calls, registers and eBPF.
ARM64_UNIT_TESTS := $(addprefix $(ARM64)/tests/unit/test_,confine diagnosis seccomp)
ARM64_TESTS ?= $(shell cat tests/e2e/arm64.txt)

.PHONY: build-arm64 test-arm64 run-test-arm64

$(ARM64)/unpacked: tools/guest/arm64-root.sh tools/packages.txt
	$(call say,APT,$(ARM64)/root) $< $(ARM64) $(ARM64_PACKAGES) && touch $@

build-arm64: $(ARM64)/unpacked
	@$(MAKE) BUILD=$(ARM64) $(ARM64_TOOLS) SYSROOT=$(ARM64_ROOT) \
		EMULATOR='qemu-aarch64 -L $(ARM64_ROOT)' all $(ARM64_UNIT_TESTS)

test-arm64:
	$(call provide,build guest arm64,run-$@)

# The guests' root has gcc alone. `make test-slow` reads the stacks of clang's programs on the host.
run-test-arm64: export GUEST_SECONDS ?= 3600
run-test-arm64: build-arm64
	@status=0; for series in $(KERNELS); do \
		GUEST_ARM64=$(ARM64) SANDGLASS_BUILD=$(ARM64) tools/guest/boot.sh $$series \
			SANDGLASS_TEST_SLOWDOWN=$(GUEST_SLOWDOWN) $(PYTHON) -m tools.testing.run \
			--unit $(ARM64_UNIT_TESTS) --pytest $(addprefix tests/e2e/,$(ARM64_TESTS)) -n0 --slow \
			-k 'not clang' $(TESTS) || status=1; \
	done; exit $$status
