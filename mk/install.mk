# `make install`, `uninstall` and `deb`, and the slow tests of all three. DESTDIR stages a tree.

BINDIR ?= $(PREFIX)/bin
SBINDIR ?= $(PREFIX)/sbin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
UNITDIR ?= $(PREFIX)/lib/systemd/system
DOCDIR := $(DATADIR)/doc/sandglass

# Only a system-wide install writes to /etc. Any other stays inside its prefix, and the daemon
# runs on its built-in policy.
SYSTEM_WIDE := $(filter /usr /usr/local,$(PREFIX:/=))

# Each recipe below is given a verb, so that one list serves both install and uninstall.
# $(call VERB,MODE,SOURCE,TARGET)
file_install = install -D -m $1 $2 '$(DESTDIR)$3'
file_uninstall = rm -f '$(DESTDIR)$3'

define newline


endef
# $(call each_file,VERB,SOURCES,FOLDER): data files, under their own names.
each_file = $(foreach source,$2,$(call $1,644,$(source),$3/$(notdir $(source)))$(newline))

define installed_files
$(call $1,755,$(BUILD)/sandglass,$(BINDIR)/sandglass)
$(call $1,755,$(BUILD)/sandglassd,$(SBINDIR)/sandglassd)
$(call $1,644,$(BUILD)/$(SONAME),$(LIBDIR)/libsandglass.so.$(VERSION))
$(call each_file,$1,$(BUILD)/libsandglass.a,$(LIBDIR))
$(call each_file,$1,include/sandglass.h,$(INCLUDEDIR))
$(call each_file,$1,tools/package/sandglass.socket,$(UNITDIR))
$(call $1,644,tools/package/sysusers.conf,$(PREFIX)/lib/sysusers.d/sandglass.conf)
$(call $1,644,tools/cli/sandglass.bash,$(DATADIR)/bash-completion/completions/sandglass)
$(foreach n,1 3 5 8,$(call each_file,$1,$(wildcard man/*.$n),$(DATADIR)/man/man$n))
$(call each_file,$1,LICENSE README.md CHANGELOG.md,$(DOCDIR))
$(call each_file,$1,$(wildcard docs/*.md),$(DOCDIR)/docs)
$(call each_file,$1,$(wildcard examples/*.c),$(DOCDIR)/examples)
$(call $1,755,examples/run.py,$(DOCDIR)/examples/run.py)
$(call $1,755,examples/run.mjs,$(DOCDIR)/examples/run.mjs)
$(call each_file,$1,policy/default.toml,$(DOCDIR)/policy)
$(call each_file,$1,$(wildcard policy/examples/*.toml),$(DOCDIR)/policy/examples)
endef

# $(call generate,COMMAND,TARGET): not made in $(BUILD), where root would own it after sudo.
generate = $1 | install -D -m 644 /dev/stdin '$(DESTDIR)$2'
SERVICE_UNIT = sed -e 's|@BINDIR@|$(BINDIR)|' -e 's|@SBINDIR@|$(SBINDIR)|' \
	tools/package/sandglass.service.in
# $(call unless_present,TARGET,COMMAND): an operator's edits are never overwritten.
unless_present = [ -e '$(DESTDIR)$1' ] || [ -L '$(DESTDIR)$1' ] || $(call generate,$2,$1)

define refresh_system
PATH=$$PATH:/sbin ldconfig
[ ! -d /run/systemd/system ] || systemctl daemon-reload
endef

.PHONY: install uninstall deb test-install run-test-install test-systemd run-test-systemd

install: all $(BUILD)/libsandglass.a
	$(call installed_files,file_install)
	ln -sf libsandglass.so.$(VERSION) '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libsandglass.so'
	$(call generate,$(call pkg_config,$(INCLUDEDIR),$(LIBDIR)),$(LIBDIR)/pkgconfig/sandglass.pc)
	$(call generate,$(SERVICE_UNIT),$(UNITDIR)/sandglass.service)
ifdef SYSTEM_WIDE
	umask 022 && mkdir -p '$(DESTDIR)/etc/sandglass/policy.d'
	$(call unless_present,/etc/sandglass/policy.toml,cat tools/package/policy.toml)
	$(call unless_present,/etc/logrotate.d/sandglass,cat tools/package/logrotate)
ifndef DESTDIR
	getent group sandglass >/dev/null || PATH=$$PATH:/usr/sbin groupadd --system sandglass
	$(refresh_system)
endif
endif

# The policy, the state folder and the group are the operator's, and stay.
uninstall:
	$(call installed_files,file_uninstall)
	rm -f '$(DESTDIR)$(LIBDIR)/$(SONAME)' '$(DESTDIR)$(LIBDIR)/libsandglass.so'
	rm -f '$(DESTDIR)$(LIBDIR)/pkgconfig/sandglass.pc' '$(DESTDIR)$(UNITDIR)/sandglass.service'
	[ ! -d '$(DESTDIR)$(DOCDIR)' ] || find '$(DESTDIR)$(DOCDIR)' -type d -empty -delete
ifdef SYSTEM_WIDE
	rm -f '$(DESTDIR)/etc/logrotate.d/sandglass' '$(DESTDIR)/run/sandglass/sandglass.sock'
ifndef DESTDIR
	$(refresh_system)
endif
endif

deb: all $(BUILD)/libsandglass.a
	@command -v dpkg-shlibdeps >/dev/null || \
		{ echo 'make deb needs dpkg-dev; run: sudo tools/setup.sh deb' >&2; exit 1; }
	@rm -rf $(BUILD)/deb
	@$(MAKE) --silent install DESTDIR='$(abspath $(BUILD))/deb/debian/sandglass' PREFIX=/usr \
		LIBDIR=/usr/lib/$$(dpkg-architecture -q DEB_HOST_MULTIARCH) UNITDIR=/lib/systemd/system
	@tools/package/build-deb.sh $(BUILD)/deb $(VERSION) $(BUILD) $(BUILD)/obj/proxy

# The tests unpack these in their overlay. Installing them would start a server on the real machine.
SSHD_PACKAGES := $(if $(wildcard /usr/sbin/sshd),,$(BUILD)/sshd/downloaded)
DOWNLOAD_SSHD := apt-get -qq -o Acquire::Retries=3 download openssh-server libwrap0

# Stale package lists name versions that the mirror has dropped.
$(BUILD)/sshd/downloaded:
	$(call say,APT,$(@D)) cd $(@D) && rm -f ./*.deb && \
		{ $(DOWNLOAD_SSHD) || { apt-get -qq update; $(DOWNLOAD_SSHD); }; } && touch $(@F)

test-install:
	$(call provide,build deb e2e install,run-$@)
run-test-install: deb dist client-packages $(NPM_CACHE) $(SSHD_PACKAGES)
	@$(RUN_TESTS) --pytest tests/install $(TESTS)

test-systemd:
	$(call provide,build deb guest install,run-$@)
run-test-systemd: deb dist
	@$(BOOT_GUEST) 6.1 tests/install/systemd.sh $(BUILD)/sandglass_$(VERSION)_*.deb
