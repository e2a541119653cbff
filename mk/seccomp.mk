# The seccomp filters of our own helper processes. mk/launcher.mk builds their generator.

$(BUILD)/generated/helper_filters.h: $(BUILD)/obj/seccomp-generate
	$(call say,GEN,$@) $(EMULATOR) $< helpers >$@
$(BUILD)/obj/executor/sandbox/confine.o: $(BUILD)/generated/helper_filters.h
