# Builds the image, and runs the manifest under Kubernetes: its control plane here, and then all of
# it in a guest. Debian 12 has no kube-apiserver or kubelet, so those must be on the PATH.

KUBERNETES := kubectl kube-apiserver kube-controller-manager kubelet etcd
POOL_TESTS = $(PYTHON) -m pytest -p no:cacheprovider --timeout=0 tests/pool $(TESTS)

.PHONY: test-pool run-test-pool

test-pool:
	@for program in $(KUBERNETES); do command -v $$program >/dev/null || { \
		echo "$$program is not on the PATH: see docs/containers.md" >&2; exit 1; }; done
	$(call provide,build e2e guest pool,run-$@)

run-test-pool: dist
	@tests/pool/image.sh $(BUILD)
	@PYTHONDONTWRITEBYTECODE=1 SANDGLASS_BUILD=$(abspath $(BUILD)) unshare --net $(POOL_TESTS) -m host
	@GUEST_CPUS=2 $(BOOT_GUEST) 6.1 SANDGLASS_TEST_SLOWDOWN=$(GUEST_SLOWDOWN) $(POOL_TESTS) -m guest
