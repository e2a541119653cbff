# Real agent hosts, driven against a mock model server. TESTS holds arguments for pytest.

HOSTS := $(BUILD)/hosts

.PHONY: test-hosts run-test-hosts

test-hosts:
	$(call provide,build e2e,run-$@)
run-test-hosts: all $(HOSTS)/installed
	@$(RUN_TESTS) --pytest tests/hosts $(TESTS)

$(HOSTS)/installed: $(addprefix tests/hosts/,package.json package-lock.json)
	$(npm_install)
