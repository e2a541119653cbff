#!/bin/bash
# Usage: tests/pool/image.sh BUILD
# Builds deploy/Containerfile with buildah into BUILD/pool/image.tar. The base comes from
# debootstrap, so no registry is needed, and is kept in BUILD/pool for the next time.
set -euo pipefail

build=$(realpath "$1")
out=$build/pool
storage=$(mktemp -d -t sandglass-image.XXXXXX)
trap 'rm -rf --one-file-system "$storage"' EXIT

# In a mount namespace of its own, so that a failure leaves nothing mounted.
apart() {
    unshare --mount --propagation private "$@"
}

buildah() {
    apart buildah --root "$storage/root" --runroot "$storage/run" --storage-driver vfs "$@"
}

mkdir -p "$out"
if [ ! -e "$out/base.tar" ]; then
    apart debootstrap --variant=minbase bookworm "$storage/base" >/dev/null
    tar -cf "$storage/base.tar" -C "$storage/base" --exclude='*.deb' --exclude='./usr/share/doc/*' \
        --exclude='./usr/share/locale/*' --exclude='./var/lib/apt/lists/*' .
    mv "$storage/base.tar" "$out"
fi
base=$(buildah from scratch)
buildah add --quiet "$base" "$out/base.tar" /
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
buildah commit --quiet --rm "$base" localhost/base

image=$(sed -n 's/^ *image: //p' deploy/kubernetes.yaml | uniq)
buildah build --quiet --isolation chroot --pull-never --format docker --tag "$image" \
    --build-arg BASE=localhost/base --file deploy/Containerfile "$build"
rm -f "$out/image.tar"
buildah push --quiet "$image" "docker-archive:$out/image.tar:$image"

# A stand-in for the image that holds each pod's namespaces.
pause=$(buildah from scratch)
ldd /bin/sleep | grep -o '/[^ ]*' | cat - <(echo /bin/sleep) | while read -r file; do
    buildah copy --quiet "$pause" "$(realpath "$file")" "$file"
done
buildah config --entrypoint '["/bin/sleep", "infinity"]' "$pause"
rm -f "$out/pause.tar"
buildah commit --quiet --rm "$pause" "docker-archive:$out/pause.tar:localhost/pause:1"
