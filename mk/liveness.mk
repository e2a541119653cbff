# The eBPF object, which is built into the daemon.

CLANG ?= clang
# The bpf target does not search the host's folder for <asm/types.h> by itself.
BPF_CFLAGS = -target bpf -std=gnu11 -O2 -g -Wall -Wextra -Werror -Wno-unused-parameter -I. \
	$(IN_SYSROOT) -idirafter $(SYSROOT)/usr/include/$(shell $(CC) -print-multiarch) \
	-fdebug-prefix-map=$(CURDIR)=.

$(BUILD)/sampler.bpf.o: bpf/sampler.bpf.c $(wildcard bpf/*.h)
	$(call say,BPF,$<) $(CLANG) $(BPF_CFLAGS) -c -o $@ $<
$(BUILD)/obj/executor/observer/programs.o: $(BUILD)/sampler.bpf.o
