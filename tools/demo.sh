#!/bin/bash
# Usage: tools/demo.sh BUILD_FOLDER
# Shows Sandglass on real programs, and fails if any step does not end as it says.
set -euo pipefail

if [ "$(id -u)" -ne 0 ]; then
    echo "The demo starts a private sandglassd, which needs root: run \`sudo make demo\`." >&2
    exit 1
fi

PATH=$(realpath "$1"):$PATH
bold='' plain=''
if [ -t 1 ] && [ -z "${NO_COLOR:-}" ]; then
    bold=$'\e[1m' plain=$'\e[0m'
fi

# step TITLE STATUS LINE: shows a shell line, runs it, and checks its exit status.
step() {
    local status=0
    printf '\n%s# %s%s\n$ %s\n' "$bold" "$1" "$plain" "$3"
    bash -o pipefail -c "$3" <>"$scratch/silence" 2>&1 || status=$?
    echo "(exit $status)"
    if [ "$status" -ne "$2" ]; then
        echo "demo: expected exit $2; \`sandglass doctor\` checks what this host lacks" >&2
        exit 1
    fi
}

scratch=$(mktemp -d -t sandglass-demo.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
# Input that stays open and never comes, as an agent host leaves it.
mkfifo "$scratch/silence"
mkdir "$scratch/project"
cd "$scratch/project"
cat >hello.c <<'EOF'
#include <stdio.h>

int main(void)
{
    return puts("hello from the sandbox") < 0;
}
EOF
echo 'a secret next to the project' >../secret.txt
# Under sudo, jobs run as the user who ran it.
chown -R "${SUDO_UID:-0}:${SUDO_GID:-0}" "$scratch"

# An empty policy, a state folder of its own and no make flags: the same demo on every host.
install -m 644 /dev/null ../policy.toml
export SANDGLASS_STATE_DIR=$scratch/state DEMO_POLICY=$scratch/policy.toml
unset SANDGLASS_SOCKET MAKEFLAGS
sandglass() {
    command sandglass "$1" --policy "$DEMO_POLICY" "${@:2}"
}
export -f sandglass

step 'Ordinary work just runs: a compiler, in a fresh sandbox.' 0 \
    "sandglass run -c 'make hello && ./hello'"

step 'The job sees its workspace and a read-only system, and nothing else.' 1 \
    "sandglass run -c 'cat ../secret.txt; touch /usr/oops'"

step 'Silent but busy for twice the stall window: the kernel shows progress, so it lives.' 0 \
    "sandglass run --stall 2s -c 'timeout 4 sha256sum /dev/zero; echo built'"

step 'A real deadlock is stopped after one window, with its cause.' 123 \
    "sandglass run --stall 2s -c 'flock build.lock flock build.lock make hello'"

step 'So is a program that waits for an answer that nobody will type.' 123 \
    "sandglass run --stall 2s --pty -- python3 -c 'input(\"Overwrite? [y/N] \")'"

step 'A host gets one JSON result. What the job left running is listed, and dead.' 0 \
    "sandglass run --json -c 'setsid sleep 1000 & sleep 0.2; echo launched'"
