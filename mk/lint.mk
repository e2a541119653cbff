# The linters. `make format` rewrites the C sources in the project's style.

# $(call sources,PATTERN): the project's own files of that name.
sources = $(sort $(patsubst ./%,%,$(shell find . \( -name .git -o -name node_modules -o \
	-path ./build -o -path './$(BUILD)' \) -prune -o -type f -name '$1' -print)))

C_SOURCES = $(call sources,*.c)
FORMATTED = $(C_SOURCES) $(call sources,*.h) $(call sources,*.cc)
TYPED_PYTHON = $(filter-out tests/%,$(call sources,*.py))

LINTERS := lint-format lint-includes lint-tidy lint-shell lint-python lint-typescript
# How many states clang's analyzer explores in each function. Its own default, which lint-deep
# gives it, takes five times as long.
ANALYZER_NODES := 20000
.PHONY: lint lint-deep format $(LINTERS)

lint:
	$(call provide,build lint,--keep-going --output-sync $(LINTERS))
lint-deep:
	$(call provide,build lint,ANALYZER_NODES=225000 lint-tidy)

format:
	clang-format -i $(FORMATTED)

lint-format:
	@clang-format --dry-run --Werror $(FORMATTED)

lint-includes:
	@$(RUN_PYTHON) -m tools.testing.includes $(FORMATTED)

# The build comes first for the headers that it generates. The kernel's verifier checks bpf/.
lint-tidy: all
	@printf '%s\n' $(filter-out bpf/%,$(C_SOURCES)) | xargs -P "$$(nproc)" -I '{}' sh -c \
		'report=$$("$$@" 2>&1) || { printf "%s\n" "$$report"; exit 1; }' sh \
		clang-tidy --quiet '{}' -- $(ALL_CPPFLAGS) -std=gnu11 \
		-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES)

lint-shell:
	@shellcheck --external-sources $(call sources,*.sh) $(call sources,*.bash) .ci/run \
		$(addprefix tools/package/debian/,postinst prerm postrm)

lint-python:
	@$(PYTHON) -m flake8
	@$(PYTHON) -m mypy --strict --explicit-package-bases --no-error-summary \
		--cache-dir $(BUILD)/mypy $(TYPED_PYTHON)

lint-typescript: $(NPM_STAGE)/package.json
	@$(TSC) --noEmit
