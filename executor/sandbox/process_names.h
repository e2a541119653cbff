/* What our helpers call themselves in /proc, where observer/stores.c looks for them. */
#pragma once

#define PROCESS_PREFIX "sandglass-"
#define LAUNCHER_PROCESS "sandglass-launc"
#define INIT_PROCESS "sandglass-init"
#define TEMPLATE_PROCESS "sandglass-templ"
#define CLONER_PROCESS "sandglass-clone"
#define ANCHOR_PROCESS "sandglass-pid1"
#define REAPER_PROCESS "sandglass-reap"
#define PROXY_PROCESS "sandglass-proxy"
#define STUB_PROCESS "sandglass-stub"
#define GUARD_PROCESS "sandglass-guard"
#define CHECKER_PROCESS "sandglass-check"
#define GIT_PARSER_PROCESS "sandglass-git"

/* The type of the mounts that a guard serves. */
#define GUARD_FILE_SYSTEM "fuse.sandglass"
