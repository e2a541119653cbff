# The launcher is a program of its own, which sandglassd carries inside it. It is static, so that it
# starts at once and no sandbox maps a library of the host's; the sanitizers need it dynamic.

STRIP ?= strip

SECCOMP_FILTER := $(BUILD)/generated/seccomp_filter.h
$(BUILD)/obj/seccomp-generate: $(call objects,executor/sandbox/seccomp)
	$(call say,LD,$@) $(CC) -pie $(ALL_LDFLAGS) -o $@ $^ -lseccomp
$(SECCOMP_FILTER): $(BUILD)/obj/seccomp-generate
	$(call say,GEN,$@) $(EMULATOR) $< >$@
$(BUILD)/obj/executor/launcher/filter.o $(BUILD)/obj/executor/launcher/refused.o \
	$(BUILD)/obj/tests/unit/test_seccomp.o: $(SECCOMP_FILTER)
$(BUILD)/tests/unit/test_seccomp: $(BUILD)/obj/executor/sandbox/seccomp/rules.o

LAUNCHER_MAIN := $(BUILD)/obj/executor/launcher/main.o
LAUNCHER := $(BUILD)/obj/launcher.a
$(LAUNCHER): $(filter-out $(LAUNCHER_MAIN),$(call objects,executor/launcher executor/workspace executor/workspace/undo)) \
	$(patsubst %,$(BUILD)/obj/executor/sandbox/%.o,cgroup_limits mountinfo privilege wire seccomp/rules) \
	$(BUILD)/obj/policy/spec.o

$(BUILD)/obj/launcher: $(LAUNCHER_MAIN) $(LAUNCHER) $(COMMON)
	$(call say,LD,$@) $(CC) $(if $(SANITIZE),-pie,-static-pie) $(ALL_LDFLAGS) -o $@ $^ -lcap -lmd
$(BUILD)/obj/launcher.stripped: $(BUILD)/obj/launcher
	$(call say,STRIP,$@) $(if $(SANITIZE),cp $< $@,$(STRIP) -o $@ $<)
$(BUILD)/obj/executor/sandbox/image.o: $(BUILD)/obj/launcher.stripped

# The launcher's pure parts, for their unit test and their fuzz target.
$(BUILD)/tests/unit/test_git_config $(BUILD)/fuzz_git_config: \
	$(patsubst %,$(BUILD)/obj/executor/launcher/%.o,git_config git_keys secrets)
$(BUILD)/fuzz_undo_journal: $(patsubst %,$(BUILD)/obj/executor/%.o,workspace/undo/journal \
	workspace/undo/version workspace/git_index launcher/host)
$(BUILD)/tests/unit/test_mentions $(BUILD)/fuzz_mentions: \
	$(BUILD)/obj/executor/launcher/mentions.o
$(BUILD)/tests/unit/test_git_vet $(BUILD)/fuzz_git_vet: \
	$(patsubst %,$(BUILD)/obj/executor/%.o,launcher/git_config workspace/git_vet)
$(BUILD)/fuzz_git_index: $(BUILD)/obj/executor/workspace/git_index.o
$(BUILD)/tests/unit/test_git_vet $(BUILD)/fuzz_git_vet $(BUILD)/fuzz_git_index \
	$(BUILD)/fuzz_undo_journal: DAEMON_LIBS += -lmd
