"""Repeated jobs get their sandboxes from a template, which must carry nothing over."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import NOBODY, stdout, wait_until
from sandboxing import (after_mounting, children_named, folder_for, inits_of, kill_all, launcher_of,
                        parked_stubs, profile, status_of, succeeds, templates_of)
from series import DEEP, MANY_FILES, ROUNDS, Series, person_with_repository, reusing

RECVMSG = {"x86_64": "47", "aarch64": "212"}[os.uname().machine]
PYTHON = "/usr/bin/python3 -ISc"
TREE = r"""
cut -d ' ' -f 5,6 /proc/self/mountinfo | sort
find / /tmp /var/tmp /dev/shm /dev/pts /var/lock/ ~ -xdev -printf '%p %y %m %l\n' | sort
"""
STATE = TREE + r"""
find /tmp /var/tmp /dev/shm ~ -xdev -type d ! -newermt 2002-01-01
cat ~/.config/pnpm/rc /proc/sysvipc/* /proc/net/{dev,snmp,snmp6,ip6_flowlabel,tcp}
grep -c @ /proc/net/unix; cat /sys/class/net/lo/statistics/tx_packets
cat /proc/[0-9]*/comm | grep -c sleep
flock -n .git/HEAD echo not locked; ipcmk -Q
""" + f"""{PYTHON} 'import ctypes; print(ctypes.CDLL(None).mq_open(b"/left", 0))'"""
NETWORK_ID = f"{PYTHON} 'import socket; print(socket.socket().getsockopt(1, 71, 8).hex())'"


@pytest.fixture
def me(start_daemon, scratch):
    return person_with_repository(start_daemon, scratch, NOBODY)


@pytest.fixture
def series(me):
    return Series(me.client).warm_up()


@pytest.mark.kernel
@pytest.mark.parametrize("setup, workspace, params", [
    (":", "src/app", {}),
    (":", "src/app", {"sandbox_mode": "read_only"}),
    (":", ".", {}),
    ("ln -s src/app link; echo '[a]' >.gitconfig", "link", {"read": ["~/Documents"]}),
    ("mkdir -p src/app/a/b; touch src/app/a/b/key", "src/app", {"hidden_paths": ["a/b/key"]}),
    ("mkdir -p .cache/a .cargo/bin; touch .cache/a/b", "src/app", {"read": ["~/.cache/a/b"]}),
], ids=["plain", "read-only", "home", "link", "pins", "inside a cache"])
def test_a_template_gives_the_tree_that_the_first_job_had(start_daemon, scratch, uid, setup,
                                                          workspace, params):
    me = person_with_repository(start_daemon, scratch, uid)
    me.does(setup)
    series = Series(me.client, workspace=me.home / workspace, **params)
    first = series.run(TREE)["said"]
    assert "/tmp d 1777" in first and not templates_of(me.daemon)
    assert series.warm_up().run(TREE)["said"] == first


@pytest.mark.kernel
def test_a_folder_above_a_hidden_file_stays_pinned(me):
    me.does("mkdir -p src/app/a/b src/app/free; touch src/app/a/b/key")
    series = Series(me.client, hidden_paths=["a/b/key"]).warm_up()
    assert series.run("mv free gone; echo $?; mv a b; echo $?")["said"] == "0\n1\n"


def with_socket(script):
    return f"{PYTHON} 'from socket import *; import struct\n{script}'"


LEAVINGS = {
    "files": "for d in /tmp /var/tmp /dev/shm /var/lock ~/.config; do echo x >$d/left; done",
    "an edit": "echo left >>~/.config/pnpm/rc",
    "modes": "chmod 700 /tmp /dev/shm ~/.cargo",
    "times": "touch -d 2001-01-01 /tmp",
    "a moved mount": "mv ~/.gradle ~/.moved",
    "System V": "ipcmk -M 4096; ipcmk -S 1; ipcmk -Q",
    "a removed queue": "ipcrm -q $(ipcmk -Q | grep -o '[0-9]*$')",
    "a POSIX queue": f"""{PYTHON} 'import ctypes
assert ctypes.CDLL(None).mq_open(b"/left", 0o102, 0o600, None) >= 0'""",
    "a process": "sleep 1000 >/dev/null 2>&1 & until grep -q sleep /proc/$!/comm; do :; done",
    "a lock": "exec 9<.git/HEAD; flock 9",
    "a datagram": with_socket('socket(AF_INET, SOCK_DGRAM).sendto(b"x", ("127.0.0.1", 9))'),
    "a connection": with_socket('s = create_server(("127.0.0.1", 80))\n'
                                "create_connection(s.getsockname()).close(); s.accept()"),
    "a missing route": with_socket('assert socket().connect_ex(("192.0.2.1", 80))'),
    "a socket in flight": with_socket("""
a, b = socketpair(); s = socket(AF_UNIX); s.bind("\\0left"); s.listen()
send_fds(a, [b"x"], [b.fileno(), s.fileno()])"""),
    "a flow label": with_socket("""
label = inet_pton(AF_INET6, "::1") + b"\\0\\0\\0\\7" + struct.pack("BBHHHI", 0, 255, 1, 9, 9, 0)
socket(AF_INET6, SOCK_DGRAM).setsockopt(IPPROTO_IPV6, 32, label)"""),
}


@pytest.mark.kernel
def test_nothing_that_a_job_leaves_reaches_the_next(start_daemon, scratch, uid):
    series = Series(person_with_repository(start_daemon, scratch, uid).client)
    clean = series.run(STATE)["said"]
    assert "not locked" in clean
    series.warm_up()
    for name, script in LEAVINGS.items():
        if name == "a flow label" and not Path("/proc/net/ip6_flowlabel").exists():
            continue
        left, later = series.pair(f"(set -e; {script}\n)", STATE)
        assert left["exit_code"] == 0, (name, left["text"])
        assert later["said"] == clean, name


@pytest.mark.host
@pytest.mark.parametrize("name", sorted(LEAVINGS.keys() - {"a socket in flight"}))
def test_each_of_those_shows_in_the_job_that_leaves_it(me, name):
    if name == "a flow label" and not Path("/proc/net/ip6_flowlabel").exists():
        pytest.skip("this kernel has no IPv6")
    clean = stdout(me.client.run(STATE))
    assert stdout(me.client.run(f"{{ {LEAVINGS[name]}\n}} >/dev/null\n{STATE}")) != clean


@pytest.mark.kernel
def test_a_network_is_kept_only_until_a_job_uses_it(series):
    def is_kept_after(script):
        earlier, later = series.pair(f"{NETWORK_ID}; {script}", NETWORK_ID)
        return earlier["said"] == later["said"]

    wait_until(lambda: is_kept_after(":"), "a network to be kept")
    assert not is_kept_after(LEAVINGS["a datagram"])


@pytest.mark.host
def test_a_network_with_an_allow_list_is_never_kept(me):
    series = Series(me.client, allow_hosts=["ok.test"]).warm_up()
    assert len({series.run(NETWORK_ID)["said"] for _ in range(ROUNDS)}) == ROUNDS


@pytest.mark.host
def test_what_the_guard_refused_one_job_is_not_told_to_the_next(series):
    refused, later = series.pair("git config core.pager evil; echo x >.mcp.json",
                                 "git config core.pager; ls -a | grep -c mcp.json$")
    assert len(refused["blocked"]) >= 2
    assert (later["said"], later.get("blocked") or []) == ("0\n", [])


@pytest.mark.host
def test_a_guard_that_is_kept_tells_the_users_changes_from_later_jobs(me, series):
    hook = me.app / "inner/.git/hooks/pre-commit"
    me.does(f"git init -q src/app/inner; echo mine >{hook}; chmod +x {hook}")
    seen = set()
    for number in range(ROUNDS):
        me.does(f"echo mine {number} >{hook}")
        series.run("touch other")
        assert hook.read_text() == f"mine {number}\n"
        seen.add(series.run(f"echo planted >{hook}")["template"])
        assert hook.read_text() == f"mine {number}\n"
    assert len(seen) < ROUNDS


@pytest.mark.host
@pytest.mark.parametrize("top", [".", "inner"])
@pytest.mark.parametrize("job", ["echo job >s.sh", "rm s.sh; echo job >s.sh"])
def test_a_script_that_git_runs_is_kept_if_it_came_after_the_template(me, top, job):
    me.does(f"cd src/app; git init -q {top}\n"
            f"git -C {top} config core.fsmonitor 'sh s.sh {'long' * 100} {'a/' * 3000}'")
    series = Series(me.client).warm_up()
    wait_until(lambda: parked_stubs(me.daemon), "a spare")
    me.does(f"echo mine >src/app/{top}/s.sh")
    series.run(f"cd {top}; {job}")
    assert (me.app / top / "s.sh").read_text() == "mine\n"


@pytest.mark.host
@pytest.mark.parametrize("link", [".token", ".app/token", ".config/app/token", ".new/a/token",
                                  ".config/git/token", ".config/new/a/token"])
@pytest.mark.parametrize("named", [False, True])
def test_no_sandbox_outlives_a_link_in_the_dot_folders_of_its_home(me, link, named):
    me.does("mkdir -p dots .app .config/app .config/git; echo secret >dots/token")
    series = reusing(me, named, me.home)
    every_job_says(series, "cat dots/token", "secret\n")
    me.does(f"mkdir -p $(dirname {link}); ln -s $PWD/dots/token {link}")
    every_job_says(series, "cat dots/token", "")


@pytest.mark.host
@pytest.mark.parametrize("named", [False, True])
def test_a_sandbox_outlives_new_files_in_the_dot_folders_of_its_home(me, named):
    me.does("mkdir -p .app/logs")
    reusing(me, named, me.home).pair(":", ":", lambda: me.does(
        "for d in . .app .app/logs; do mktemp -p $d .XXXX; mktemp -dp $d .XXXX; done\n"
        "mkdir .lock || rmdir .lock"))


@pytest.mark.host
@pytest.mark.parametrize("before", ["ln -s Documents work", "mkdir work", ":"])
@pytest.mark.parametrize("named", [False, True])
def test_no_sandbox_outlives_a_link_in_a_condition_of_gits(me, before, named):
    me.does(f"{before}; git config -f .gitconfig-work user.name Work\n"
            "git config -f .gitconfig includeIf.gitdir:~/work/.path .gitconfig-work")
    series = reusing(me, named)
    every_job_says(series, "git config user.name", "")
    me.does("rm -rf work; ln -s src work")
    every_job_says(series, "git config user.name", "Work\n")


@pytest.mark.host
@pytest.mark.parametrize("name", [".gitignore_work", ".config/git/work-excludes"])
@pytest.mark.parametrize("named", [False, True])
def test_no_sandbox_outlives_a_new_list_of_ignored_files(me, name, named):
    me.does(f"mkdir -p .config/git; cd src/app; git init -q inner; touch inner/a.env\n"
            f"git -C inner config core.excludesFile '~/{name}'")
    series = reusing(me, named)
    every_job_says(series, "git -C inner add -An", "add 'a.env'\n")
    me.does(f"echo '*.env' >{name}")
    every_job_says(series, "git -C inner add -An", "")


@pytest.mark.host
def test_a_template_outlives_what_does_not_shape_it(me):
    me.does(f"{MANY_FILES}; mkdir ../api")
    me.client.run("touch a")
    series = Series(me.client, workspace=me.home / "src/api")

    def elsewhere():
        me.does("mktemp .history.XXXX")
        me.client.run("git init -q $(mktemp -d new.XXXX)")
    series.pair(":", ":", elsewhere)


@pytest.mark.host
def test_what_an_earlier_job_wrote_does_not_pass_for_the_users(me):
    me.does(MANY_FILES)
    series = Series(me.client).warm_up()
    series.run(f"mkdir {DEEP}/.g; printf '[core]\\nfsmonitor=planted\\n' >{DEEP}/.g/config")
    series.warm_up()
    series.run(f"cd {DEEP}; mkdir .g/objects .g/refs; echo ref: refs/heads/a >.g/HEAD\n"
               "echo gitdir: .g >.git")
    assert (me.app / DEEP / ".git").exists()
    assert me.does(f"git -C src/app/{DEEP} config core.fsmonitor || :") == ""


@pytest.mark.host
@pytest.mark.parametrize("name", ["helper.sh", "lib/helper.sh", "new/helper.sh"])
@pytest.mark.parametrize("named", [False, True])
def test_a_file_that_the_user_put_beside_a_hook_is_put_back(me, name, named):
    hooks = me.app / "inner/.git/hooks"
    me.does(f"git init -q src/app/inner; cd {hooks}; mkdir lib; echo a >pre-commit")
    series = reusing(me, named)
    series.run("sleep 0.3")
    me.does(f"cd {hooks}; mkdir -p $(dirname {name}); echo mine >{name}")
    series.run(f"echo job >{hooks / name}")
    assert (hooks / name).read_text() == "mine\n"


@pytest.mark.kernel
def test_a_folder_that_an_earlier_job_saw_in_the_git_folder_can_become_a_file(me, series):
    _, later = series.pair("rm -f .git/a; mkdir .git/a; ls .git/a", "echo text >.git/a; cat .git/a",
                           lambda: me.does("rmdir src/app/.git/a"))
    assert later["said"] == "text\n"


@pytest.mark.host
def test_a_branch_can_take_the_name_of_a_folder_of_branches_that_the_user_deleted(me):
    me.does("git -C src/app -c user.name=a -c user.email=a@b commit -q --allow-empty -m a")
    me.client.call("sandbox.open", name="dev", workspace=me.app)
    succeeds(me.client, "git branch topic/a", sandbox="dev")
    me.does("git -C src/app update-ref -d refs/heads/topic/a")
    succeeds(me.client, "git branch topic", sandbox="dev")


@pytest.mark.kernel
@pytest.mark.root
def test_an_overlay_shows_roots_job_what_was_installed_since_an_earlier_one(start_daemon, scratch):
    layers = folder_for(0, scratch / "layers")
    daemon = start_daemon(prefix=after_mounting(
        f"mount -t tmpfs none {layers}; cd {layers}; mkdir lower upper work\n"
        "mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none /opt; cd /"))
    series = Series(daemon.client).warm_up()
    every_job_says(series, "grep -c ' /opt .* overlay ' /proc/self/mountinfo; ls /opt/new", "1\n")
    wait_until(lambda: parked_stubs(daemon), "a spare")
    Path(f"/proc/{daemon.pid}/root/opt/new").touch()
    every_job_says(series, "ls /opt/new", "/opt/new\n")


@pytest.mark.host
def test_a_link_to_a_hidden_file_stays_pinned_when_the_user_makes_it_again(me):
    me.does("cd src/app; mkdir real; echo secret >real/key; ln -s real link")
    series = Series(me.client, hidden_paths=["link/key"]).warm_up()
    wait_until(lambda: parked_stubs(me.daemon), "a spare")
    me.does("cd src/app; ln link kept; rm link; mv kept link")
    every_job_says(series, "rm link; echo $?; cat real/key", "1\n")


@pytest.mark.host
def test_the_workspace_is_swept_if_an_init_from_a_template_is_killed(me, series):
    me.client.read_until(me.client.start("echo job >.mcp.json; echo ready; sleep 1000"), "ready")
    kill_all(inits_of(me.daemon))
    wait_until(lambda: not (me.app / ".mcp.json").exists(), "the sweep")


def every_job_says(series, script, expected):
    assert {series.run(script)["said"] for _ in range(ROUNDS)} == {expected}


@pytest.mark.host
def test_no_template_outlives_a_change_of_policy(me, series):
    every_job_says(series, "cat k.txt", "precious\n")
    old = set(templates_of(me.daemon))
    me.daemon.policy.write_text(profile(hidden_paths=[me.app / "k.txt"]))
    me.daemon.client.call("policy.reload")
    every_job_says(series, "cat k.txt", "")
    wait_until(lambda: not old & set(templates_of(me.daemon)), "the old templates to end")


@pytest.mark.host
def test_no_template_outlives_a_grant(me, programs):
    me.does("echo granted >Documents/a")
    series = Series(me.client).warm_up()
    for words, expected in ((["allow"], "granted\n"), (["allow", "--remove"], "")):
        assert me.types(programs, *words, "--read", me.home / "Documents").returncode == 0
        every_job_says(series, "cat ~/Documents/a", expected)


@pytest.mark.host
@pytest.mark.parametrize("change, check, before, after", [
    ("echo secret >src/app/.env", "test -e .env; echo $?; cat .env", "1\n", "0\n"),
    ("mv src/app src/old; mkdir src/app", "cat k.txt", "precious\n", ""),
    ("git config -f .gitconfig user.name Me", "git config user.name", "", "Me\n"),
    ("rm -r .local/state/sandglass/caches", "touch ~/.npm/a; echo $?", "0\n", "0\n"),
    ("rm -r .local/state/sandglass/caches/*/~.npm", "touch ~/.npm/a; echo $?", "0\n", "0\n"),
], ids=["secret", "workspace", "settings", "caches", "one cache"])
def test_no_template_outlives_a_change_on_the_host(me, change, check, before, after):
    series = Series(me.client, hidden_paths=[".env"]).warm_up()
    every_job_says(series, check, before)
    wait_until(lambda: parked_stubs(me.daemon), "a spare")
    me.does(change)
    every_job_says(series, check, after)


@pytest.mark.host
def test_a_cache_that_a_job_locks_is_open_to_the_next(series):
    series.run("chmod 0 ~/.npm")
    every_job_says(series, "touch ~/.npm/a; echo $?", "0\n")


@pytest.mark.host
@pytest.mark.root
def test_no_template_outlives_a_mount_or_the_machines_name(start_daemon, workspace):
    inner = folder_for(NOBODY, folder_for(NOBODY, workspace) / "inner")
    daemon = start_daemon(prefix=["unshare", "--uts", *after_mounting(":")])
    series = Series(daemon.connect(NOBODY)).warm_up()

    def in_its_namespaces(script):
        subprocess.run(["nsenter", "-m", "-u", "-t", str(daemon.pid), "sh", "-ec", script],
                       check=True)

    in_its_namespaces(f"mount -t tmpfs none {inner}; touch {inner}/new")
    every_job_says(series, "ls inner", "new\n")
    in_its_namespaces("hostname renamed")
    every_job_says(series, "uname -n; grep -cw renamed /etc/hosts", "renamed\n1\n")


@pytest.mark.host
@pytest.mark.root
def test_a_template_has_none_of_the_hosts_mounts_to_copy(start_daemon, scratch, workspace):
    def mounts_to_copy(count):
        folder = folder_for(0, scratch / f"mounts-{count}")
        daemon = start_daemon(prefix=after_mounting(
            f"for n in $(seq {count}); do mount --mkdir -t tmpfs none {folder}/$n; done"))
        Series(daemon.connect(NOBODY)).warm_up()
        return Path(f"/proc/{templates_of(daemon)[0]}/mountinfo").read_text().count("\n")

    folder_for(NOBODY, workspace)
    assert mounts_to_copy(200) == mounts_to_copy(0)


@pytest.mark.host
def test_a_template_is_out_of_a_jobs_sight_and_an_init_keeps_none_of_its_privilege(me, series):
    assert "templ" not in series.run("cat /proc/*/comm")["said"]
    me.client.read_until(me.client.start("echo ready; sleep 1000"), "ready")

    def settled():
        with contextlib.suppress(OSError):  # an earlier job's has just ended
            return all(int(status["CapPrm"], 16) == 0 and len(set(status["Uid"].split())) == 1
                       for status in map(status_of, inits_of(me.daemon)))
    wait_until(settled, "every init to drop its privilege")


@pytest.mark.host
@pytest.mark.parametrize("name", ["sandglass-templ", "sandglass-guard"])
def test_a_template_or_its_guard_that_is_killed_costs_no_job(me, series, name):
    wait_until(lambda: parked_stubs(me.daemon), "a spare")
    victims = children_named(launcher_of(me.daemon), name)
    kill_all(victims)
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in victims), "their end")
    every_job_says(series, "git rev-parse --git-dir", ".git\n")


@pytest.mark.host
@pytest.mark.root
def test_an_idle_template_that_its_user_has_stopped_still_ends(me, series):
    def idle():
        """A busy one waits on a pipe from its init, and an idle one on the daemon's socket."""
        return [pid for pid in templates_of(me.daemon)
                if Path(f"/proc/{pid}/syscall").read_text().split()[0] == RECVMSG]

    pid = wait_until(idle, "an idle template")[0]
    os.kill(pid, signal.SIGSTOP)
    me.daemon.client.call("policy.reload")
    wait_until(lambda: pid not in templates_of(me.daemon), "it to be killed")


@pytest.mark.slow
def test_templates_that_are_not_used_end(me, series):
    wait_until(lambda: not children_named(launcher_of(me.daemon), ""), "all to end", 60)
