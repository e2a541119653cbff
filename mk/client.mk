# libsandglass and the `sandglass` command.

OBJCOPY ?= objcopy
SONAME := libsandglass.so.0

# The library as one object, in which all but sandglass_* is local: a host that links it statically
# must not meet our buffer_append().
$(BUILD)/obj/libsandglass.o: $(call objects,lib/client) $(COMMON)
	$(call say,LD,$@) $(LD) -r -o $@ $^ && $(OBJCOPY) --localize-hidden $@
$(BUILD)/libsandglass.a: $(BUILD)/obj/libsandglass.o
$(BUILD)/$(SONAME): $(BUILD)/obj/libsandglass.o
	$(call say,LD,$@) $(CC) -shared -Wl,-soname,$(SONAME) $(ALL_LDFLAGS) -o $@ $^ -ljansson
$(BUILD)/libsandglass.so: $(BUILD)/$(SONAME)
	$(call say,LN,$@) ln -sf $(SONAME) $@

# $(call pkg_config,INCLUDEDIR,LIBDIR) prints sandglass.pc. The one in $(BUILD) names this tree.
pkg_config = sed -e 's|@INCLUDEDIR@|$1|' -e 's|@LIBDIR@|$2|' -e 's|@VERSION@|$(VERSION)|' \
	lib/client/sandglass.pc.in
$(BUILD)/sandglass.pc: lib/client/sandglass.pc.in Makefile
	$(call say,GEN,$@) $(call pkg_config,$(abspath include),$(abspath $(BUILD))) >$@

# All of the command but main(), with the two helpers that it shares with the library.
TOOLS := $(BUILD)/obj/tools.a
CLI_MAIN := $(BUILD)/obj/tools/cli/main.o
$(TOOLS): $(filter-out $(CLI_MAIN),$(call objects,tools/cli tools/cli/hook tools/mcp tools/setup)) \
	$(BUILD)/obj/lib/client/argument.o $(BUILD)/obj/lib/client/locate.o

# Everything but the programs' main(), for the unit tests and the fuzzers.
ALL_ARCHIVES := $(DAEMON) $(TOOLS) $(BUILD)/libsandglass.a $(COMMON)

# Loading shared libraries would be a large part of a short job's cost. The sanitizers need them,
# and a distribution that wants them sets CLI_LINK=-pie.
CLI_LINK ?= $(if $(SANITIZE),-pie,-static-pie)
$(BUILD)/sandglass: $(CLI_MAIN) $(TOOLS) $(BUILD)/libsandglass.a $(COMMON)
	$(call say,LD,$@) $(CC) $(CLI_LINK) $(ALL_LDFLAGS) -o $@ $^ -ljansson

all: $(BUILD)/libsandglass.so $(BUILD)/sandglass.pc

# The examples are built as a host would build them: with pkg-config, against the shared library.
$(BUILD)/examples/%: examples/%.c $(BUILD)/libsandglass.so $(BUILD)/sandglass.pc
	$(call say,CC,$<) $(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -Wl,-rpath,$(abspath $(BUILD)) -o $@ $< \
		$$(pkg-config --cflags --libs $(BUILD)/sandglass.pc)
e2e-needs: $(patsubst %.c,$(BUILD)/%,$(wildcard examples/*.c))
