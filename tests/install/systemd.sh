#!/bin/bash
# Usage: tools/guest/boot.sh 6.1 SANDGLASS_GUEST=1 tests/install/systemd.sh PACKAGE
# Installs the package under a real systemd, and uses it as an operator would. It changes the
# machine, so it runs only in the guest. Any command that fails ends it.
set -euo pipefail
[ "${SANDGLASS_GUEST:-}" = 1 ] || { echo "this is for the guest only" >&2 && exit 2; }
package=$(realpath "$1")

await() {
    for _ in {1..600}; do
        "$@" >/dev/null 2>&1 && return
        sleep 0.2
    done
    echo "gave up waiting for: $*" >&2
    return 1
}

# systemd must be PID 1, so it gets a namespace. It sees no unit of the host's.
boot() {
    mount -t tmpfs units /etc/systemd/system
    mount -t tmpfs units /lib/systemd/system
    mount -t tmpfs generators /lib/systemd/system-generators
    for target in default sysinit basic sockets; do
        printf '[Unit]\nDefaultDependencies=no\n' >"/lib/systemd/system/$target.target"
    done
    mkdir /etc/systemd/system/service.d
    printf '[Service]\nStandardOutput=append:/run/services.log\n' \
        >/etc/systemd/system/service.d/log.conf
    rm -f /usr/sbin/policy-rc.d /var/lib/man-db/auto-update
    container=other unshare --pid --fork --mount-proc --propagation unchanged \
        /lib/systemd/systemd --log-target=null --show-status=no &
    await test -S /run/systemd/private
    exec nsenter --target "$(pgrep --parent $!)" --pid --mount --wd="$PWD" "$0" "$package"
}

step() {
    echo "systemd: $*"
}

as_member() {
    setpriv --reuid member --regid member --init-groups env --chdir /tmp/work "$@"
}

job_count_is() {
    [ "$(pgrep --count --full '^sleep 1000')" = "$1" ]
}

[ -d /run/systemd/system ] || boot
trap 'echo "failed at line $LINENO"; cat /run/services.log' ERR

step "the package starts the socket, and the first client starts the daemon"
dpkg --no-triggers --install "$package" >/dev/null
[ "$(stat -c %G:%a /run/sandglass/sandglass.sock)" = sandglass:660 ]
[ "$(systemctl is-active sandglass.service)" = inactive ]
useradd --user-group --groups sandglass member
install -d -o member /tmp/work
[ "$(as_member sandglass run whoami)" = member ]
systemctl is-active --quiet sandglass.service

step "a job runs under the service's cgroup, whose controllers enforce its limits"
result=$(as_member sandglass run --json --memory 32M -c 'exec tail /dev/zero') || true
[[ $result == *'"reason":"oom_killed"'* && $result == *'"enforced_by":"cgroup"'* ]]
as_member sandglass run --json sleep 1000 >/tmp/result &
await job_count_is 1
grep -q /system.slice/sandglass.service/ "/proc/$(pgrep --full '^sleep 1000')/cgroup"

step "a reload keeps the job, and fails on a bad policy"
systemctl daemon-reload
systemctl reload sandglass.service
echo 'slots = "many"' >/etc/sandglass/policy.d/bad.toml
[[ $(systemctl reload sandglass.service 2>&1) == *failed* ]]
rm /etc/sandglass/policy.d/bad.toml
job_count_is 1

step "an upgrade restarts the daemon, and the job gets its result"
dpkg --no-triggers --install "$package" >/dev/null
wait $! || true
grep -q '"reason":"cancelled"' /tmp/result
as_member sandglass run true

step "after a crash no job is left, and the next client is served"
as_member sandglass run --detach sleep 1000 >/dev/null
await job_count_is 1
systemctl kill --kill-whom=main --signal=KILL sandglass.service
await job_count_is 0
as_member sandglass run true

step "removal stops everything"
dpkg --no-triggers --purge sandglass >/dev/null
[ ! -e /run/sandglass/sandglass.sock ]
[ ! -e /sys/fs/cgroup/system.slice/sandglass.service ]
step "passed"
