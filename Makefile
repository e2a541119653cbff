# `make` builds into $(BUILD) and installs nothing. Each file in mk/ adds one group of targets.

VERSION := 0.2.0
BUILD ?= build
PREFIX ?= /usr/local
# Picks the random choices of the stress tests and the fuzzers.
SEED ?= 1
# Debian's own Python, which sees the python3-* packages whatever else is on the PATH.
PYTHON ?= /usr/bin/python3

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:
.DEFAULT_GOAL := all

# The rules of the other files name the archives of these two.
FIRST := mk/compile.mk mk/client.mk
include $(FIRST) $(filter-out $(FIRST),$(sort $(wildcard mk/*.mk)))

.PHONY: all clean
all: $(BUILD)/sandglassd $(BUILD)/sandglass

clean:
	rm -rf $(BUILD)
