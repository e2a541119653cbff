#!/bin/bash
# Usage: build-dist.sh WORK TARBALL
# Packs the installed tree in WORK/stage, with the programs that mk/tarball.mk linked in WORK.
set -euo pipefail
umask 022

OLDEST_GLIBC=2.34
# Static in the tarball only.
EMBEDDED=(libc-ares-dev libhttp-parser-dev libssl-dev)

here=$(dirname "$0") work=$1 tarball=$2
name=$(basename "$tarball" .tar.gz)
tree=$work/stage/$name
docs=$tree/share/doc/sandglass

# Prints each library and function that the oldest glibc does not have.
unportable() {
    objdump --private-headers --dynamic-syms "$1" | awk -v oldest="${OLDEST_GLIBC#2.}" '
        $1 == "NEEDED" && $2 !~ /^(libc|libm|libresolv|ld-linux.*)\.so/ {print $2}
        match($0, /GLIBC_2\.[0-9]+/) && substr($0, RSTART + 8, RLENGTH - 8) + 0 > oldest {print $NF}'
}

mv "$work/stage/usr/local" "$tree"
mv "$work/stage/etc" "$tree"
install "$work/sandglassd" "$tree/sbin"
install "$here/install.sh" "$tree"
strip "$tree/bin/sandglass"
# The C library needs Jansson, whose archive on Debian cannot go into a shared object.
rm -r "${tree:?}"/{include,lib/libsandglass.*,lib/pkgconfig,share/man/man3}

for program in "$tree"/{bin/sandglass,sbin/sandglassd} "$work/obj/proxy.stripped"; do
    needs=$(unportable "$program" | xargs)
    if [ -n "$needs" ]; then
        echo "dist: $program needs more than glibc $OLDEST_GLIBC: $needs" >&2
        echo "dist: build on Debian 12, and add any new function to $here/old_libc.c" >&2
        exit 1
    fi
done

# Debian's notices refer to licences that other systems do not have there.
"$here/notices.sh" "${EMBEDDED[@]}" >"$docs/NOTICES"
grep -o '/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]' "$docs/NOTICES" | sort -u |
    while read -r licence; do
        printf '\n======== %s ========\n\n' "$licence"
        cat "$licence"
    done >"$work/licences"
cat "$work/licences" >>"$docs/NOTICES"

tar --create --gzip --file "$tarball" --directory "$work/stage" --sort name --mode go-w,a+rX \
    --owner 0 --group 0 --numeric-owner "$name"
echo "$tarball"
