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
RUN_PYTHON = PYTHONDONTWRITEBYTECODE=1 SANDGLASS_BUILD=$(abspath $(BUILD)) $(PYTHON)
