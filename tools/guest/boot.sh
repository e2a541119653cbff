#!/bin/bash
# Usage: tools/guest/boot.sh SERIES [NAME=VALUE...] COMMAND [ARG...]
# Boots Debian's kernel of that series in QEMU, with pure cgroup v2, swap and no network, and runs
# the command there as root in this folder. The guest sees the host's files and cannot change them.
# The command gets SANDGLASS_BUILD. Tests know the guest by its DMI product name.
# Exits with the command's status, or with 125 if the guest crashed or ran out of time.
#
#   GUEST_ARM64     a folder that arm64-root.sh filled: the guest is then arm64, with that root
#   GUEST_CPUS      processors (1)
#   GUEST_SECONDS   time limit (1800)
#   SANDGLASS_BUILD the build folder (build)
set -euo pipefail

MEMORY=3G
SWAP=512M
SCRATCH=8G
BOOT_MODULES=(virtio_pci virtio_blk 9pnet_virtio 9p overlay crc32c_generic ext4 fuse)
KERNEL_OPTIONS='quiet panic=-1 oops=panic'
# QEMU translates code anew for each address that it appears at, so ASLR makes every exec slow.
KERNEL_OPTIONS+=' norandmaps mitigations=off'
KERNEL_TROUBLE='Kernel panic|Oops:|kernel BUG|general protection fault,'

if [ $# -lt 2 ]; then
    sed -n 's/^# Usage/Usage/p' "$0" >&2
    exit 125
fi
here=$(dirname "$0")
build=$(realpath "${SANDGLASS_BUILD:-build}")
series=$1
shift
PATH=$PATH:/usr/sbin:/sbin
if [ -n "${GUEST_ARM64:-}" ]; then
    system=$(realpath "$GUEST_ARM64/root")
    busybox=$system/bin/busybox
    kernel=$("$here/kernel.sh" "$series" --config-file "$(realpath "$GUEST_ARM64/apt/config")")
    # Without firmware there is no DMI. QEMU's own pointer authentication is the quick one.
    machine=(qemu-system-aarch64 -machine virt -cpu 'max,pauth-impdef=on,sve=off'
        -bios /usr/share/qemu-efi-aarch64/QEMU_EFI.fd)
    KERNEL_OPTIONS+=' console=ttyAMA0'
elif [ "$(uname -m)" != x86_64 ]; then
    echo "guest: a guest that shares the host's programs must be x86-64" >&2
    exit 125
elif busybox=$(command -v busybox); then
    system=
    kernel=$("$here/kernel.sh" "$series")
    machine=(qemu-system-x86_64)
    KERNEL_OPTIONS+=' console=ttyS0 no_timer_check tsc=reliable'
else
    echo "guest: busybox is missing; run: sudo tools/setup.sh guest" >&2
    exit 125
fi

work=$(mktemp -d -t sandglass-guest.XXXXXX)
trap 'rm -rf "$work"' EXIT

copy_boot_modules() {
    local number=100 module
    modprobe --dirname "$kernel" --set-version "$(ls "$kernel/lib/modules")" --config /dev/null \
        --show-depends --all "${BOOT_MODULES[@]}" |
        sed -n 's/^insmod \(.*[^ ]\) *$/\1/p' | awk '!seen[$0]++' | while read -r module; do
        # crc32c-intel is on offer as well, and refuses to load on a processor without SSE 4.2.
        [[ $module == */arch/* ]] || xzcat --force "$module" >"$1/$number.ko"
        number=$((number + 1))
    done
}

# A dynamic busybox needs its loader and libraries, at the paths where the host has them. The arm64
# root has the static one.
copy_busybox() {
    cp "$busybox" "$1/bin/busybox"
    { ldd "$busybox" 2>/dev/null || true; } | sed -n 's|^[^/]*\(/.*\) (0x.*|\1|p' |
        xargs --no-run-if-empty cp --dereference --parents --target-directory "$1"
}

make_initramfs() {
    local root=$work/initramfs
    mkdir -p "$root"/{bin,modules}
    copy_busybox "$root"
    install -m 755 "$here/init.sh" "$root/init"
    copy_boot_modules "$root/modules"
    echo "$system" >"$root/system"
    printf '%s\n' "$kernel" "$(pwd -P)" "$build" >"$root/folders"
    {
        printf 'cd %q || exit\n' "$(pwd -P)"
        printf '%q ' exec env -i PATH="$PATH" HOME="$HOME" LANG=C.UTF-8 \
            SANDGLASS_BUILD="$build" "$@"
    } >"$root/job"
    (cd "$root" && find . | cpio --quiet --create --format newc) >"$work/initramfs.cpio"
}

make_initramfs "$@"
mkdir "$work/exchange"
touch "$work/exchange/output"
truncate --size "$SCRATCH" "$work/scratch"
mkfs.ext4 -q -O ^has_journal "$work/scratch"
truncate --size "$SWAP" "$work/swap"

# Emulation, not KVM, so that the tests meet the same guest on every machine.
timeout --foreground "${GUEST_SECONDS:-1800}" "${machine[@]}" \
    -accel tcg -m "$MEMORY" -smp "${GUEST_CPUS:-1}" -nodefaults -nic none -display none \
    -smbios type=1,product=sandglass-test-guest -no-reboot -serial "file:$work/console" \
    -kernel "$kernel/vmlinuz" -initrd "$work/initramfs.cpio" \
    -append "$KERNEL_OPTIONS" \
    -drive "file=$work/scratch,format=raw,if=virtio,cache=unsafe" \
    -drive "file=$work/swap,format=raw,if=virtio,cache=unsafe" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=$work/exchange,mount_tag=exchange,security_model=none" \
    </dev/null &
qemu=$!
trap 'kill "$qemu" 2>/dev/null || true; rm -rf "$work"' EXIT
tail --follow --lines +1 --sleep-interval 0.2 --pid "$qemu" "$work/exchange/output" |
    sed --unbuffered "s/^/[$series] /" &
wait

if [ ! -s "$work/exchange/status" ] || grep -Eq "$KERNEL_TROUBLE" "$work/console"; then
    tail -n 60 "$work/console" >&2
    echo "guest: Linux $series crashed or ran out of time" >&2
    exit 125
fi
exit "$(cat "$work/exchange/status")"
