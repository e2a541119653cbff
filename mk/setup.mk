# What the targets that must work on a fresh machine share.

PARALLEL = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

# After sudo, the user's next plain `make` must be able to write to what root built.
GIVE_BACK = if [ -n "$$SUDO_UID" ] && [ "$$(id -u)" = 0 ] && [ -d $(BUILD) ]; then \
	chown -hR --from=0 --reference=Makefile $(BUILD); fi

# $(call provide,GROUPS,TARGETS): installs those groups of tools/packages.txt, then makes the
# targets. A second make does that, since this one read its rules before the packages were there.
define provide
@tools/setup.sh $1
+@$(MAKE) $(PARALLEL) $2; status=$$?; $(GIVE_BACK); exit $$status
endef

# Runs the project's Python without leaving root's bytecode in the checkout.
PYTHON_ENVIRONMENT = PYTHONDONTWRITEBYTECODE=1 SANDGLASS_BUILD=$(abspath $(BUILD))
RUN_PYTHON = $(PYTHON_ENVIRONMENT) $(PYTHON)

# Node ignores the system's certificates, and sudo drops the variable that would name them. The
# cache is the build's own, so that sudo leaves nothing of root's in the user's home.
NPM = NODE_EXTRA_CA_CERTS=$${NODE_EXTRA_CA_CERTS:-/etc/ssl/certs/ca-certificates.crt} \
	npm --cache .cache --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error

# A recipe: installs what its prerequisites, a package.json and its lock, name beside its target. As
# root, Debian's npm keeps the owners that an old tarball names, hence the chown.
npm_install = $(call say,NPM,$(@D)) cp $^ $(@D) && cd $(@D) && $(NPM) ci >/dev/null && \
	rm -rf .cache && chown -hR "$$(id -u):$$(id -g)" . && touch $(@F)
