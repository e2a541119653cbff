# The proxy is a program of its own, which sandglassd carries inside it, so that only a job that
# uses the network pays for loading OpenSSL.

PROXY_LIBS := -lcares -lssl -lcrypto -lhttp_parser -lresolv
PROXY_MAIN := $(BUILD)/obj/executor/proxy/main.o
PROXY := $(BUILD)/obj/proxy.a
$(PROXY): $(filter-out $(PROXY_MAIN),$(call objects,executor/proxy executor/loop)) \
	$(patsubst %,$(BUILD)/obj/executor/sandbox/%.o,confine privilege wire) \
	$(patsubst %,$(BUILD)/obj/policy/%.o,address hosts spec)

$(BUILD)/obj/proxy: $(PROXY_MAIN) $(PROXY) $(COMMON)
	$(call say,LD,$@) $(CC) -pie $(ALL_LDFLAGS) -o $@ $^ -luring -lcap $(PROXY_LIBS)
$(BUILD)/obj/proxy.stripped: $(BUILD)/obj/proxy
	$(call say,STRIP,$@) $(if $(SANITIZE),cp $< $@,$(STRIP) -o $@ $<)
$(BUILD)/obj/executor/sandbox/proxy_image.o: $(BUILD)/obj/proxy.stripped
$(LAUNCHER): $(BUILD)/obj/policy/address.o

# The unit tests and fuzz targets of the proxy's pure parts.
PROXY_CHECKS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_proxy_*.c)) \
	$(patsubst tests/fuzz/%.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_proxy_*.c))
$(PROXY_CHECKS): DAEMON_LIBS += $(COMMON) $(PROXY_LIBS)
$(PROXY_CHECKS): $(PROXY)
