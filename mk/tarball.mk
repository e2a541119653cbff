# `make dist`: a tarball for any distribution. The daemon needs NSS, so it and its proxy use the
# system's glibc. They are linked again from the same objects, with every other library static.

DIST := $(BUILD)/dist
DIST_NAME := sandglass-$(VERSION)-linux-$(MACHINE)
OLD_LIBC := $(BUILD)/obj/tools/package/old_libc.o
OF_GLIBC := -lm -lresolv

# $(call link_portably,LIBRARIES)
link_portably = $(call say,LD,$@) $(CC) -pie $(ALL_LDFLAGS) -s -o $@ $^ \
	-Wl,-Bstatic $(filter-out $(OF_GLIBC),$1) -Wl,-Bdynamic $(OF_GLIBC)

$(DIST)/obj/proxy.stripped: $(PROXY_MAIN) $(OLD_LIBC) $(PROXY) $(COMMON)
	$(call link_portably,-luring -lcap $(PROXY_LIBS))
$(DIST)/obj/proxy_image.o: executor/sandbox/proxy_image.S $(DIST)/obj/proxy.stripped
	$(call say,AS,$@) $(CC) $(ALL_CPPFLAGS) $(HARDENING) -Wa,-I$(DIST) -c -o $@ $<
# Coming first, this image is taken in place of the archive's.
$(DIST)/sandglassd: $(DAEMON_MAIN) $(OLD_LIBC) $(DIST)/obj/proxy_image.o $(DAEMON) $(COMMON)
	$(call link_portably,$(DAEMON_LIBS))

.PHONY: dist
dist: all $(BUILD)/libsandglass.a $(DIST)/sandglassd
	@rm -rf $(DIST)/stage
	@$(MAKE) --silent install DESTDIR='$(abspath $(DIST))/stage' PREFIX=/usr/local
	@tools/package/build-dist.sh $(DIST) $(BUILD)/$(DIST_NAME).tar.gz
