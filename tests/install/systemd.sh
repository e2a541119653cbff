#!/bin/bash
# Usage: tools/guest/boot.sh 6.1 tests/install/systemd.sh PACKAGE
# Installs Sandglass under a real systemd, and gives every command for systemd that
# docs/operating.md names. It changes the machine, so it runs only in the guest. Any command that
# fails ends it.
set -euo pipefail
if ! grep -sqx sandglass-test-guest /sys/class/dmi/id/product_name; then
    echo "this is for the guest only" >&2
    exit 2
fi
package=$(realpath "$1")
SOCKET=/run/sandglass/sandglass.sock
CGROUP=/sys/fs/cgroup/system.slice/sandglass.service
# Its folder does not exist, so it is not refused at once, but set aside as the job ends.
PLANTED=/tmp/work/.vscode/tasks.json

await() {
    for _ in {1..600}; do
        "$@" >/dev/null 2>&1 && return
        sleep 0.2
    done
    echo "gave up waiting for: $*" >&2
    return 1
}

# systemd must be PID 1, so it gets a namespace. Of the host's units it sees only the journal's.
boot() {
    local units=/lib/systemd/system
    mkdir /run/kept
    cp $units/systemd-journald.{service,socket} /run/kept
    for folder in /etc/systemd/system $units $units-generators /var/log; do
        mount -t tmpfs -o mode=755 empty "$folder"
    done
    cp /run/kept/* $units
    for target in default sysinit basic sockets multi-user; do
        printf '[Unit]\nDefaultDependencies=no\n' >$units/$target.target
    done
    echo 'Wants=systemd-journald.service' >>$units/default.target
    rm -f /usr/sbin/policy-rc.d /var/lib/man-db/auto-update
    container=other unshare --pid --fork --mount-proc --propagation unchanged \
        /lib/systemd/systemd --show-status=no &
    await systemctl_is_served
    exec nsenter --target "$(pgrep --parent $!)" --pid --mount --wd="$PWD" "$0" "$package"
}

systemctl_is_served() {
    [ -S /run/systemd/private ] && [ -S /run/systemd/journal/stdout ]
}

step() {
    echo "systemd, at $SECONDS s: $*"
}

# Runs a line of the manual, and notes it for the last step.
documented() {
    echo "$1" >>/run/documented
    eval "$1"
}

as_member() {
    setpriv --reuid member --regid member --init-groups env --chdir /tmp/work "$@"
}

start_job() {
    as_member sandglass run --json sleep 1000 >/tmp/result &
    await job_count_is 1
}

job_was_cancelled() {
    wait $! || true
    grep -q '"reason":"cancelled"' /tmp/result
}

is_served_by_another_than() {
    as_member sandglass run true && [ "$(property MainPID)" != "$1" ]
}

job_count_is() {
    [ "$(pgrep --count --full '^sleep 1000')" = "$1" ]
}

journal_has() {
    [[ $(documented 'journalctl -u sandglass') == *"$1"* ]]
}

nothing_runs() {
    [ ! -e $SOCKET ] && [ ! -e $CGROUP ]
}

property() {
    systemctl show --value --property "$1" sandglass.service
}

# Starts a job that leaves something to set aside, and notes the pids of the daemon and init.
start_planting_job() {
    rm -rf "${PLANTED%/*}"
    as_member sandglass run --detach \
        -c "mkdir ${PLANTED%/*}; echo planted >$PLANTED; exec sleep 1000" >/dev/null
    await job_count_is 1
    [ -e $PLANTED ]
    daemon=$(property MainPID)
    init=$(ps -o ppid= "$(pgrep --full '^sleep 1000')" | xargs)
}

# That process gets no further until it is thawed or killed.
freeze() {
    mkdir -p $CGROUP/slow
    echo "$1" >$CGROUP/slow/cgroup.procs
    echo 1 >$CGROUP/slow/cgroup.freeze
    await grep -qx 'frozen 1' $CGROUP/slow/cgroup.events
}

systemd_saw_the_daemon_end() {
    [ "$(property MainPID)" != "$daemon" ]
}

[ -d /run/systemd/system ] || boot
trap '[ $? = 0 ] || { echo "failed: $BASH_COMMAND"; journalctl --lines 40; }' EXIT

step "the package starts the socket, and a member's first call starts the daemon"
dpkg --no-triggers --install "$package" >/dev/null
[ "$(stat -c %G:%a $SOCKET)" = sandglass:660 ]
useradd --user-group member
install -d -o member /tmp/work
[[ $(as_member sandglass run whoami 2>&1) == *group* ]]
[ "$(systemctl is-active sandglass.service)" = inactive ]
# shellcheck disable=SC2016
USER=member documented 'usermod -aG sandglass "$USER"'
[ "$(as_member sandglass run whoami)" = member ]
systemctl is-active --quiet sandglass.service

step "a job runs under the service's cgroup, whose controllers enforce its limits"
result=$(as_member sandglass run --json --memory 32M -c 'exec tail /dev/zero') || true
[[ $result == *'"reason":"oom_killed"'* && $result == *'"enforced_by":"cgroup"'* ]]
start_job
[[ $(documented 'systemd-cgls -u sandglass.service') == *[0-9]' sleep 1000'* ]]

step "a reload keeps the job; a bad policy fails it, and the journal says why"
systemctl daemon-reload
documented 'systemctl reload sandglass'
echo 'slots = "many"' >/etc/sandglass/policy.d/bad.toml
[[ $(systemctl reload sandglass 2>&1) == *failed* ]]
await journal_has bad.toml:1
rm /etc/sandglass/policy.d/bad.toml
job_count_is 1

step "an upgrade cancels no job, and the new daemon takes over once the old one is idle"
old=$(property MainPID)
dpkg --no-triggers --install "$package" >/dev/null
as_member sandglass run true
job_count_is 1
[ "$(property MainPID)" = "$old" ]
as_member sandglass kill "$(as_member sandglass ps --json | grep -o '"id":"[^"]*' | cut -d '"' -f 4)"
job_was_cancelled
await is_served_by_another_than "$old"

step "after a crash no job is left, a slow init tidies up, and the daemon is started again"
as_member git init --quiet --initial-branch main
start_planting_job
freeze "$init"
systemctl kill --kill-whom=main --signal=KILL sandglass.service
await systemd_saw_the_daemon_end
await job_count_is 0
[ "$(property ActiveState)" = deactivating ]
[ -e $PLANTED ]
echo 0 >$CGROUP/slow/cgroup.freeze
await systemctl is-active sandglass.service
[ ! -e $PLANTED ]

step "a daemon that does not stop in time is killed alone, and its inits tidy up"
mkdir /run/systemd/system/sandglass.service.d
printf '[Service]\nTimeoutStopSec=5\n' >/run/systemd/system/sandglass.service.d/impatient.conf
systemctl daemon-reload
start_planting_job
freeze "$daemon"
systemctl restart sandglass.service
job_count_is 0
[ ! -e $PLANTED ]

step "an init that never ends is killed, and the daemon is started again"
start_planting_job
freeze "$init"
systemctl kill --kill-whom=main --signal=KILL sandglass.service
await systemd_saw_the_daemon_end
await systemctl is-active sandglass.service
[ ! -e "/proc/$init" ]
rm -r $PLANTED /run/systemd/system/sandglass.service.d
systemctl daemon-reload

step "the daemon is stopped and started by hand"
start_job
documented 'systemctl stop sandglass.socket sandglass.service'
job_was_cancelled
[ ! -e $CGROUP ]
# The socket stays, so that nobody gets a daemon of their own in place of the operator's.
[[ $(as_member sandglass run touch ran 2>&1) == *$SOCKET* ]]
[ ! -e /tmp/work/ran ]
documented 'systemctl enable --now sandglass.service'
systemctl is-active --quiet sandglass.service
as_member sandglass run true

step "removal stops everything, and leaves no unit enabled"
dpkg --no-triggers --purge sandglass >/dev/null
nothing_runs
[ -z "$(find /etc/systemd/system -name 'sandglass*')" ]

step "without the package: make install, a restart, make uninstall"
make --silent install BUILD="$SANDGLASS_BUILD"
documented 'systemctl enable --now sandglass.socket'
start_job
documented 'systemctl restart sandglass'
job_was_cancelled
as_member sandglass run true
documented 'systemctl disable --now sandglass.socket sandglass.service'
make --silent uninstall BUILD="$SANDGLASS_BUILD"
nothing_runs
[ "$(property LoadState)" = not-found ]

step "from the tarball: install.sh starts the socket, an upgrade cancels no job, removal stops all"
tar --extract --file "$SANDGLASS_BUILD"/sandglass-*.tar.gz --directory /opt --strip-components 1
/opt/install.sh
start_job
old=$(property MainPID)
/opt/install.sh
job_count_is 1
as_member sandglass kill "$(as_member sandglass ps --json | grep -o '"id":"[^"]*' | cut -d '"' -f 4)"
job_was_cancelled
await is_served_by_another_than "$old"
/opt/install.sh --uninstall
nothing_runs
[ "$(property LoadState)" = not-found ]

step "those were the manual's commands, and all of them"
grep -oP '(systemctl|journalctl|systemd-cgls|usermod)( [^ `#]+)+' docs/operating.md | sort -u |
    diff - <(sort -u /run/documented)
step "passed"
