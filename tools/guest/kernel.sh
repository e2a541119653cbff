#!/bin/bash
# Usage: tools/guest/kernel.sh SERIES [APT_OPTION...]
# Prints a cache folder that holds Debian's newest kernel of that series (vmlinuz and lib/modules).
# The package is unpacked there and never installed.
set -euo pipefail

series=$1
apt_options=("${@:2}")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sandglass/kernels
architecture=$(apt-config "${apt_options[@]}" dump --format %v APT::Architecture)
PATH=$PATH:/usr/sbin:/sbin

# Debian names a metapackage after the series, except for the release's own.
find_package() {
    { apt-cache "${apt_options[@]}" depends linux-image-{"$series-",}"$architecture" || true; } \
        2>/dev/null | awk -v prefix="linux-image-$series." \
        '$1 == "Depends:" && index($2, prefix) == 1 && !found {print $2; found = 1}'
}

download() {
    package=$(find_package)
    [ -n "$package" ] || return 1
    [ -d "$cache/$package" ] ||
        (cd "$staging" && apt-get "${apt_options[@]}" -qq download "$package" 2>/dev/null)
}

mkdir -p "$cache"
exec 9>"$cache/$series.lock"
flock 9
staging=$(mktemp -d "$cache/staging.XXXXXX")
trap 'rm -rf "$staging"' EXIT

# Stale package lists name kernels that the mirror has dropped.
if ! download && ! { apt-get "${apt_options[@]}" -qq update >&2 || true; download; }; then
    echo "guest: apt cannot fetch a Linux $series image for $architecture" >&2
    exit 1
fi

if [ ! -d "$cache/$package" ]; then
    echo "guest: unpacking $package into $cache" >&2
    root=$staging/root
    dpkg-deb --extract "$staging"/*.deb "$root"
    [ -d "$root/lib/modules" ] || mv "$root/usr/lib" "$root/lib"
    mv "$root"/boot/vmlinuz-* "$root/vmlinuz"
    rm -rf "${root:?}"/{boot,usr} "$root"/lib/modules/*/kernel/{sound,drivers/{gpu,media,net/*/}}
    depmod --basedir "$root" "$(ls "$root/lib/modules")" 2>/dev/null
    mv "$root" "$cache/$package"
fi
echo "$cache/$package"
