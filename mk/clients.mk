# The Python and npm packages. Each is built from a copy, so that the checkout stays clean.

NODE_TOOLS := $(BUILD)/node
NPM_STAGE := $(NODE_TOOLS)/sandglass
NPM_CACHE := $(BUILD)/npm-for-git/cached
TSC := $(NODE_TOOLS)/node_modules/.bin/tsc --project $(NPM_STAGE)/tools/node
WHEEL := $(BUILD)/sandglass-$(VERSION)-py3-none-any.whl
NPM_TARBALL := $(BUILD)/sandglass-$(VERSION).tgz

.PHONY: clients client-packages client-sources

clients:
	$(call provide,clients,client-packages)
client-packages: $(WHEEL) $(NPM_TARBALL)
e2e-needs: $(NPM_TARBALL)

client-sources: all
	@echo '{"jsonrpc": "2.0", "id": 1, "method": "rpc.discover"}' | \
		$(BUILD)/sandglassd --stdio --private | $(RUN_PYTHON) -m tools.package.client_sources

$(WHEEL): tools/python/pyproject.toml LICENSE $(wildcard tools/python/sandglass/*.py)
	$(call say,PIP,$@) rm -rf $(BUILD)/python && cp -rL tools/python $(BUILD)/python && \
		$(PYTHON) -m pip wheel --quiet --no-cache-dir --no-index --no-build-isolation \
			--wheel-dir $(@D) $(abspath $(BUILD))/python && rm -rf $(BUILD)/python

$(NODE_TOOLS)/installed: $(addprefix tests/e2e/node_client/,package.json package-lock.json)
	$(npm_install)

# The scripts come along because only a file inside the package can import it by name.
$(NPM_STAGE)/package.json: $(NODE_TOOLS)/installed package.json LICENSE tools/node/tsconfig.json \
		$(wildcard tools/node/src/*.ts tests/e2e/node_client/*.mjs examples/*.mjs)
	@rm -rf $(@D) && mkdir -p $(@D) && cp --parents $(filter-out $<,$^) $(@D)

# npm runs the manifest's `prepare` script, which compiles. `make lint` checks the types.
$(NPM_TARBALL): $(NPM_STAGE)/package.json
	$(call say,NPM,$@) cd $(<D) && $(NPM) --ignore-scripts=false pack \
		--pack-destination $(abspath $(@D)) >/dev/null

# An install from git fetches the compiler, and the test of that has no network. The target names
# the registry, under which the cache files its entries.
$(NPM_CACHE): package.json
	$(call say,NPM,$(@D)) cp $< $(@D) && cd $(@D) && $(NPM) install >/dev/null && \
		rm -rf node_modules package-lock.json && $(NPM) config get registry >$(@F)
