#!/bin/bash
# Usage: build-deb.sh WORK VERSION OUTPUT_FOLDER
# Packs the installed tree in WORK/debian/sandglass, which is where dpkg-shlibdeps expects one.
set -euo pipefail
umask 022

sources=$(realpath "$(dirname "$0")/debian")
work=$(realpath "$1") version=$2 output=$(realpath "$3")
tree=$work/debian/sandglass
maintainer=${DEB_MAINTAINER:-Sandglass <root@localhost>}

cd "$tree"
mapfile -t binaries < <(find "$tree"/usr/{bin,sbin,lib} -type f \
    \( -perm -u+x -o -name 'libsandglass.so.*' \))
strip --strip-unneeded --remove-section=.comment "${binaries[@]}"
find usr/share/man -type f -exec gzip -9n {} +
mv usr/share/doc/sandglass/{LICENSE,copyright}
size=$(du -sk --apparent-size . | cut -f1)

install -d DEBIAN
install -m 755 "$sources"/{postinst,prerm,postrm} DEBIAN
find etc -type f -printf '/%p\n' | sort >DEBIAN/conffiles
find usr lib -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums
echo 'activate-noawait ldconfig' >DEBIAN/triggers
echo "libsandglass ${version%%.*} sandglass (>= $version)" >DEBIAN/shlibs

cd "$work"
printf 'Source: sandglass\n\nPackage: sandglass\nArchitecture: any\n' >debian/control
depends=$(dpkg-shlibdeps -O -xsandglass "${binaries[@]}")

control=$(<"$sources/control.in")
control=${control/@VERSION@/"$version"}
control=${control/@ARCHITECTURE@/"$(dpkg --print-architecture)"}
control=${control/@MAINTAINER@/"$maintainer"}
control=${control/@SIZE@/"$size"}
echo "${control/@DEPENDS@/"${depends#shlibs:Depends=}"}" >"$tree/DEBIAN/control"

dpkg-deb --root-owner-group --build "$tree" "$output"
