#!/bin/bash
# Usage: notices.sh [PACKAGE...]
# Prints this system's notices for the libraries that are inside our programs: those that every
# build links statically or, as toml++ is, compiles in from headers, and the named ones.
set -euo pipefail

embedded=(libc6-dev libcap-dev libjansson-dev libmd-dev libstdc++6 libtomlplusplus-dev
    libdw-dev libelf-dev libiberty-dev libbz2-dev liblzma-dev zlib1g-dev libxxhash-dev
    libbpf-dev liburing-dev)

cat <<'EOF'

The programs in this package also contain parts of the libraries whose notices
follow. On Debian, `apt-get source NAME=VERSION` fetches the source of each. To
link Sandglass with a changed library, build it again from its own source.
EOF
for package in "${embedded[@]}" "$@"; do
    dpkg-query --show --showformat '\n======== ${source:Package} (= ${source:Version}) ========\n\n' \
        "$package:$(dpkg --print-architecture)"
    cat "/usr/share/doc/$package/copyright"
done
