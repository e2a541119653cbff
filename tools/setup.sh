#!/bin/bash
# Usage: tools/setup.sh GROUP...
# Installs whatever is missing from those groups of tools/packages.txt. Calls apt only if it must.
set -euo pipefail

list=$(dirname "$0")/packages.txt
PATH=$PATH:/usr/sbin:/sbin

fail() {
    echo "setup: $*" >&2
    exit 1
}

[ $# -gt 0 ] || fail "name some of these groups: $(awk '/^[a-z]/ {print $1}' "$list" | uniq | xargs)"

wanted=()
for group in "$@"; do
    entries=$(awk -v group="$group" '$1 == group {$1 = ""; print}' "$list")
    [ -n "$entries" ] || fail "there is no group '$group' in $list"
    for entry in $entries; do
        if [[ $entry != *=* ]] || ! command -v "${entry#*=}" >/dev/null; then
            wanted+=("${entry%=*}")
        fi
    done
done

if ! command -v apt-get >/dev/null; then
    echo "setup: no apt here, so assuming the equivalents of: ${wanted[*]}" >&2
    exit 0
fi

installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' |
    sed -n 's/^installed //p')
mapfile -t missing < <(printf '%s\n' "${wanted[@]}" | sort -u | grep -vxFf <(echo "$installed"))
[ ${#missing[@]} -gt 0 ] || exit 0

[ "$(id -u)" -eq 0 ] || fail "packages are missing; run: sudo apt-get install ${missing[*]}"

echo "setup: installing ${missing[*]}"
export DEBIAN_FRONTEND=noninteractive
apt=(apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3 -o Dpkg::Use-Pty=0)
# One broken third-party source fails the update, though Debian's own lists may have arrived.
"${apt[@]}" update || echo "setup: apt-get update failed; trying the lists at hand" >&2
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}" </dev/null >/dev/null
