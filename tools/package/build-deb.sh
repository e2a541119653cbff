#!/bin/bash
# Usage: build-deb.sh WORK VERSION OUTPUT_FOLDER PROXY
# Packs the installed tree in WORK/debian/sandglass, which is where dpkg-shlibdeps expects one.
set -euo pipefail
umask 022

sources=$(realpath "$(dirname "$0")/debian")
work=$(realpath "$1") version=$2 output=$(realpath "$3") proxy=$(realpath "$4")
tree=$work/debian/sandglass
maintainer=${DEB_MAINTAINER:-Sandglass <root@localhost>}
docs=$tree/usr/share/doc/sandglass
notices=$(dirname "$sources")/notices.sh

cd "$tree"
mapfile -t binaries < <(find "$tree"/usr/{bin,sbin,lib} -type f \
    \( -perm -u+x -o -name 'libsandglass.so.*' \))
strip --strip-unneeded --remove-section=.comment "${binaries[@]}"
find usr/share/man -type f -exec gzip -9n {} +

mv "$docs"/{LICENSE,copyright}
ln -s copyright "$docs/LICENSE" # the README links to it
"$notices" >>"$docs/copyright"
built_using=$(sed -n 's/^======== \(.* (= .*)\) ========$/\1/p' "$docs/copyright" | sort -u |
    paste -sd, | sed 's/,/, /g')

changelog=$(<"$sources/changelog.in")
if [[ $changelog != "sandglass ($version) "* ]]; then
    echo "$sources/changelog.in does not start with version $version" >&2
    exit 1
fi
echo "${changelog//@MAINTAINER@/"$maintainer"}" | gzip -9n >"$docs/changelog.gz"
size=$(du -sk --apparent-size . | cut -f1)

install -d DEBIAN
install -m 755 "$sources"/{postinst,prerm,postrm} DEBIAN
find etc -type f -printf '/%p\n' | sort >DEBIAN/conffiles
find usr lib -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums
echo 'activate-noawait ldconfig' >DEBIAN/triggers
echo "libsandglass ${version%%.*} sandglass (>= $version)" >DEBIAN/shlibs

cd "$work"
printf 'Source: sandglass\n\nPackage: sandglass\nArchitecture: any\n' >debian/control
# The proxy lies inside sandglassd, where dpkg-shlibdeps would not find it.
dynamic=("$proxy")
for binary in "${binaries[@]}"; do
    [[ $(readelf --dynamic "$binary") != *NEEDED* ]] || dynamic+=("$binary")
done
depends=$(dpkg-shlibdeps -O -xsandglass "${dynamic[@]}")

control=$(<"$sources/control.in")
control=${control/@VERSION@/"$version"}
control=${control/@ARCHITECTURE@/"$(dpkg --print-architecture)"}
control=${control/@MAINTAINER@/"$maintainer"}
control=${control/@BUILT_USING@/"$built_using"}
control=${control/@SIZE@/"$size"}
echo "${control/@DEPENDS@/"${depends#shlibs:Depends=}"}" >"$tree/DEBIAN/control"

dpkg-deb --root-owner-group --build "$tree" "$output"
