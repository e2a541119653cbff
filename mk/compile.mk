# Compiler flags, and the archives that the programs and the unit tests share.
# SANITIZE=address,undefined builds everything with those sanitizers.
# A cross build names its tools, a SYSROOT, and an EMULATOR to run the seccomp filters' generator.

CFLAGS ?= -O2 -g
CXXFLAGS ?= -O2 -g

WARNINGS := -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wvla -Wconversion -Wno-sign-conversion \
	-Wwrite-strings -Wundef
HARDENING := -fPIC -fvisibility=hidden -fstack-protector-strong -fstack-clash-protection \
	-ffunction-sections -fdata-sections
MACHINE := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))
HARDENING += $(if $(filter x86_64,$(MACHINE)),-fcf-protection)
HARDENING += $(if $(filter aarch64,$(MACHINE)),-mbranch-protection=standard)
ifdef SANITIZE
HARDENING += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
# Each allocation of an arena is then a block of its own, whose end ASan guards.
HARDENING += -DARENA_BLOCK_BYTES=0
else
HARDENING += -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3
endif

IN_SYSROOT := $(if $(SYSROOT),--sysroot=$(SYSROOT))
ALL_CPPFLAGS = $(IN_SYSROOT) -I. -Iinclude -isystem $(BUILD)/generated -D_GNU_SOURCE \
	-DSANDGLASS_VERSION='"$(VERSION)"' $(CPPFLAGS)
ALL_CFLAGS = -std=gnu11 $(WARNINGS) -Wstrict-prototypes -Wmissing-prototypes $(HARDENING) $(CFLAGS)
ALL_CXXFLAGS = -std=c++17 $(WARNINGS) $(HARDENING) $(CXXFLAGS)
ALL_LDFLAGS = $(IN_SYSROOT) $(if $(SANITIZE),-fsanitize=$(SANITIZE)) \
	-Wl,-z,relro,-z,now,-z,noexecstack,--as-needed,--gc-sections $(LDFLAGS)

# $(call objects,DIR...): the object of each source file directly in those folders.
objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename \
	$(wildcard $(foreach dir,$1,$(dir)/*.c $(dir)/*.cc $(dir)/*.S))))

# A rule's prerequisites in the order to link them, if other rules add objects to it.
objects_first = $(filter %.o,$^) $(filter %.a,$^)

# Commands are shown in full with V=1.
say = $(if $(V),,@printf '  %-5s %s\n' '$1' '$2';) mkdir -p $(@D);

$(BUILD)/obj/%.o: %.c
	$(call say,CC,$<) $(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MD -MP -c -o $@ $<
$(BUILD)/obj/%.o: %.cc
	$(call say,CXX,$<) $(CXX) $(ALL_CPPFLAGS) $(ALL_CXXFLAGS) -MD -MP -c -o $@ $<
$(BUILD)/obj/%.o: %.S
	$(call say,AS,$<) $(CC) $(ALL_CPPFLAGS) $(HARDENING) -Wa,-I$(BUILD) -c -o $@ $<
$(BUILD)/%.a:
	$(call say,AR,$@) rm -f $@; $(AR) rcs $@ $^

# lib/ holds the helpers that every program uses; lib/client/ is libsandglass itself.
COMMON := $(BUILD)/obj/common.a
$(COMMON): $(call objects,lib)

# All of the daemon but main(), so that unit tests and fuzzers can link any part of it.
DAEMON := $(BUILD)/obj/daemon.a
DAEMON_DIRS := policy executor executor/loop executor/sandbox executor/protocol executor/monitor \
	executor/session executor/session/rpc \
	executor/liveness executor/observer executor/observer/diagnosis
DAEMON_MAIN := $(BUILD)/obj/executor/main.o
# A private daemon loads its shared libraries twice, as the monitor and as the session: these would
# add two milliseconds.
SLOW_TO_LOAD := uring cap bpf elf z jansson stdc++
DAEMON_LIBS := -lseccomp \
	$(if $(SANITIZE),$(SLOW_TO_LOAD:%=-l%),$(SLOW_TO_LOAD:%=-l:lib%.a) -static-libgcc)
$(DAEMON): $(filter-out $(DAEMON_MAIN),$(call objects,$(DAEMON_DIRS)))

# The compiler's dependency files do not mention what the assembler includes.
# The version reaches these by a flag, which the compiler's lists of dependencies do not show.
VERSIONED := $(shell grep -rl --include='*.c' SANDGLASS_VERSION executor lib tools)
$(VERSIONED:%.c=$(BUILD)/obj/%.o): Makefile

$(BUILD)/obj/executor/session/rpc/schemas.o: $(wildcard executor/session/rpc/*.json)

$(BUILD)/obj/policy-generate: $(call objects,policy/generate) $(BUILD)/obj/policy/toml.o $(COMMON)
	$(call say,LD,$@) $(CXX) -pie $(ALL_LDFLAGS) -o $@ $^
$(BUILD)/generated/built_in_policy.h: $(BUILD)/obj/policy-generate policy/default.toml
	$(call say,GEN,$@) $(EMULATOR) $^ >$@
$(BUILD)/obj/policy/load.o: $(BUILD)/generated/built_in_policy.h

$(BUILD)/sandglassd: $(DAEMON_MAIN) $(DAEMON) $(COMMON)
	$(call say,LD,$@) $(CC) -pie $(ALL_LDFLAGS) -o $@ $^ $(DAEMON_LIBS)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
