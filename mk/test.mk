# The unit and end-to-end tests. TESTS holds arguments for pytest: TESTS='-k stall'.

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
SANITIZED := SANITIZE=address,undefined BUILD=$(BUILD)/asan

# Files in tests/unit/ that are not tests are helpers, which any test may use.
UNIT_HELPERS := $(BUILD)/obj/unit-helpers.a
$(UNIT_HELPERS): $(filter-out $(BUILD)/obj/tests/unit/test_%,$(call objects,tests/unit))

$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(UNIT_HELPERS) $(ALL_ARCHIVES)
	$(call say,LD,$@) $(CC) -pie $(ALL_LDFLAGS) -o $@ $(objects_first) $(DAEMON_LIBS) -lcmocka

.PHONY: test test-unit test-e2e test-slow test-sanitize build-sanitize e2e-needs test-needs
.PHONY: test-rootless run-test-rootless run-test run-test-unit run-test-e2e run-test-slow

# Whatever else an end-to-end test needs built is added to this target where its rule is.
e2e-needs: all
test-needs: $(UNIT_TESTS) e2e-needs

test test-e2e test-rootless:
	$(call provide,build unit e2e,run-$@)
test-slow:
	$(call provide,build deb e2e install slow,run-$@)
test-unit:
	$(call provide,build unit,run-$@)
test-sanitize:
	$(call provide,build unit e2e,$(SANITIZED) run-test)
build-sanitize:
	$(call provide,build unit e2e,$(SANITIZED) test-needs)

RUN_TESTS = $(RUN_PYTHON) -m tools.testing.run $(if $(SANITIZE),--sanitized)

run-test: test-needs
	@$(RUN_TESTS) --as root $(if $(SANITIZE),,user) --unit $(UNIT_TESTS) --pytest tests/e2e $(TESTS)
run-test-unit: $(UNIT_TESTS)
	@$(RUN_TESTS) --unit $(UNIT_TESTS)
run-test-e2e: e2e-needs
	@$(RUN_TESTS) --pytest tests/e2e $(TESTS)
run-test-rootless: e2e-needs
	@$(RUN_TESTS) --as user --pytest tests/e2e $(TESTS)
run-test-slow: e2e-needs
	@$(RUN_TESTS) --pytest tests/e2e --slow -m slow $(TESTS)
	@$(RUN_TESTS) --pytest tests/install --slow -m slow $(TESTS)
