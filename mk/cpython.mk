# CPython's own tests of the system interfaces, outside a sandbox and inside one.
# Some of its test files: make test-cpython TESTS='test_os test_pty'

.PHONY: test-cpython run-test-cpython

test-cpython:
	$(call provide,build cpython,run-$@)

run-test-cpython: all
	@$(RUN_PYTHON) -m tools.testing.cpython $(TESTS)
