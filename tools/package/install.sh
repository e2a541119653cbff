#!/bin/sh
# Usage: ./install.sh [--uninstall]
# Installs this folder's Sandglass in /usr/local for every member of the group `sandglass`, or
# removes it. The policy, the state folder and the group are the operator's, and stay.
set -eu
umask 022
PATH=/usr/sbin:/usr/bin:/sbin:/bin

PREFIX=/usr/local
# Each installed file, so that an upgrade or a removal leaves none behind.
LIST=$PREFIX/share/doc/sandglass/installed-files

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

has_systemd() {
    [ -d /run/systemd/system ]
}

# Renames each file into place, so that a running daemon keeps its own and never finds half of one.
copy_files() {
    find bin lib sbin share ! -type d | while read -r file; do
        mkdir -p "$PREFIX/${file%/*}"
        install -m "$([ -x "$file" ] && echo 755 || echo 644)" "$file" "$PREFIX/$file.new"
        mv -f "$PREFIX/$file.new" "$PREFIX/$file"
    done
}

# Removes the listed files that the folder $1 lacks.
remove_files() {
    [ ! -f "$LIST" ] || while read -r file; do
        [ -e "$1/$file" ] || rm -f "$PREFIX/$file"
    done <"$LIST"
}

install_all() {
    reason=$(sbin/sandglassd --version 2>&1) ||
        fail "this build does not run here; it needs its own processor and glibc 2.34: $reason"
    [ ! -e /usr/sbin/sandglassd ] || fail "a package has installed Sandglass in /usr: remove it first"
    getent group sandglass >/dev/null || groupadd --system sandglass
    [ -e "$PREFIX/sbin/sandglassd" ] && upgrade=true || upgrade=false
    copy_files
    remove_files .
    find bin lib sbin share ! -type d >"$LIST"
    mkdir -p /etc/sandglass/policy.d /etc/logrotate.d
    for file in etc/sandglass/policy.toml etc/logrotate.d/sandglass; do
        [ -e "/$file" ] || [ -L "/$file" ] || install -m 644 "$file" "/$file"
    done
    ! has_systemd || systemctl daemon-reload
    if $upgrade; then
        echo "Upgraded. A running sandglassd keeps its jobs."
    elif has_systemd; then
        systemctl enable --now sandglass.socket
        echo "Installed. To let a user in: usermod -aG sandglass USER"
    else
        echo "Installed. Start $PREFIX/sbin/sandglassd. To let a user in: usermod -aG sandglass USER"
    fi
}

uninstall_all() {
    [ -f "$LIST" ] || fail "nothing is installed from a tarball: there is no $LIST"
    ! has_systemd || systemctl disable --now sandglass.socket sandglass.service
    remove_files /dev/null
    rm -f "$LIST" /etc/logrotate.d/sandglass /run/sandglass/sandglass.sock
    find "${LIST%/*}" -type d -empty -delete
    ! has_systemd || systemctl daemon-reload
}

case $* in
'') action=install_all ;;
--uninstall) action=uninstall_all ;;
*) fail "usage: $0 [--uninstall]" ;;
esac
[ "$(id -u)" = 0 ] || fail "this needs root. Without it, run bin/sandglass where it is."
cd "$(dirname "$(readlink -f "$0")")"
[ "$(pwd -P)" != "$(readlink -f "$PREFIX")" ] || fail "unpack the tarball outside $PREFIX, or below it"
$action
