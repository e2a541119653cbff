#!/bin/bash
# Usage: tools/testing/as_user.sh [--for-tests] COMMAND...
# For root, in the checkout: runs the command as a plain user of its own, on what such a user has on
# most machines. In a mount namespace, the user has a name, can reach the checkout and can open
# /dev/fuse.
# Tests must also set their scenes, and look at processes. With --for-tests the command has a few
# capabilities, which it is to keep from its children, and $SANDGLASS_SETPRIV is setuid root.
set -euo pipefail

uid=61900

if [ -z "${SANDGLASS_STAGE-}" ]; then
    SANDGLASS_STAGE=$(mktemp -d /var/tmp/sandglass-user.XXXXXX)
    trap 'rmdir "$SANDGLASS_STAGE"' EXIT
    SANDGLASS_STAGE=$SANDGLASS_STAGE unshare --mount --propagation private "$0" "$@"
    exit
fi
stage=$SANDGLASS_STAGE
unset SANDGLASS_STAGE
mount -t tmpfs -o mode=755 stage "$stage"
mkdir "$stage/checkout" "$stage/build"
mount --bind . "$stage/checkout"
mount --bind "${SANDGLASS_BUILD:-build}" "$stage/build"
if [ -e /dev/fuse ]; then
    mknod -m 666 "$stage/fuse" c 10 229
    mount --bind "$stage/fuse" /dev/fuse
fi
echo "plain:x:$uid:$uid::/nonexistent:/bin/sh" | cat /etc/passwd - >"$stage/passwd"
echo "plain:x:$uid:" | cat /etc/group - >"$stage/group"
for file in passwd group; do
    chmod 644 "$stage/$file"
    mount --bind "$stage/$file" "/etc/$file"
done
powers=()
if [ "$1" = --for-tests ]; then
    shift
    export SANDGLASS_SETPRIV=$stage/setpriv
    install -m 4750 -g $uid "$(command -v setpriv)" "$SANDGLASS_SETPRIV"
    caps=+sys_admin,+net_admin,+net_bind_service,+sys_ptrace,+dac_read_search
    powers=(--inh-caps "$caps" --ambient-caps "$caps")
fi
cd "$stage/checkout"
SANDGLASS_BUILD=$stage/build HOME=/nonexistent USER=plain LOGNAME=plain \
    exec setpriv --reuid $uid --regid $uid --clear-groups "${powers[@]}" "$@"
