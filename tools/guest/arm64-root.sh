#!/bin/bash
# Usage: tools/guest/arm64-root.sh FOLDER PACKAGE...
# Unpacks those arm64 packages, with the essential ones and all that they need, into FOLDER/root:
# the cross compiler's sysroot and the guest's root. No arm64 program runs, so what the packages'
# scripts would do is done here, as far as the tests need it.
set -euo pipefail
umask 022

apt=(apt-get -qq --config-file "$("$(dirname "$0")/arm64-apt.sh" "$1/apt")")
archives=$1/apt/archives root=$1/root
shift

"${apt[@]}" update || echo "guest: apt-get update failed; trying the lists at hand" >&2
"${apt[@]}" clean
"${apt[@]}" install --download-only --yes --no-install-recommends '?essential' "$@"

rm -rf --one-file-system "$root"
for folder in bin sbin lib; do
    mkdir -p "$root/usr/$folder"
    ln -s "usr/$folder" "$root/$folder"
done
for package in "$archives"/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$root" \
        --exclude ./usr/share/doc --exclude ./usr/share/locale --exclude ./usr/share/man
done
"${apt[@]}" clean

cd "$root"
find . -type f -perm /6000 -exec chmod ug-s {} +
# The linker would follow an absolute link out of the sysroot.
find usr/lib -type l -lname '/*' -printf '%p\n%l\n' | while read -r link && read -r target; do
    ln -sfnr ".$target" "$link"
done
cp usr/share/base-passwd/passwd.master etc/passwd
cp usr/share/base-passwd/group.master etc/group
cp usr/share/libc-bin/nsswitch.conf etc
echo '127.0.0.1 localhost' >etc/hosts
touch etc/resolv.conf
ln -s mawk usr/bin/awk
ln -s gcc usr/bin/cc
ln -s which.debianutils usr/bin/which
# Bytecode is the same on every architecture, and slow to make under emulation.
/usr/bin/python3 -m compileall -qq usr/lib/python3* || true
