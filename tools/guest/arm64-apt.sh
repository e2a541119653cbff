#!/bin/bash
# Usage: tools/guest/arm64-apt.sh FOLDER
# Makes FOLDER the state of an apt that fetches arm64 packages from this machine's sources, and
# prints the name of its configuration file. The machine's own apt and dpkg learn nothing of it.
set -euo pipefail

mkdir -p "$1"/{lists,archives}/partial
state=$(realpath "$1")
touch "$state/status"
cat >"$state/config" <<EOF
#clear APT::Architectures;
#clear APT::Update;
APT::Architecture "arm64";
APT::Architectures { "arm64"; };
APT::Sandbox::User "$(id -un)";
Acquire::Retries "3";
Dir::Cache "$state";
Dir::State "$state";
Dir::State::status "$state/status";
EOF
echo "$state/config"
