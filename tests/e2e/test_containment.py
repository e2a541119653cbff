"""What a job cannot do. Each denial has a control, most often the `unconfined` profile."""

import contextlib
import os
import re
import socket
import subprocess
import threading
import uuid

import pytest

from harness import NOBODY, as_user, cgroup_root, cgroup_trees, in_own_pid_namespace, stdout
from sandboxing import (LANDLOCK_ABI, after_mounting, fails, folder_for, inits_of, launcher_of,
                        on_host, profile, refused, status_of, succeeds, with_home)

STRANGER = 54321
CONNECT = """use Socket; socket(S, AF_UNIX, SOCK_STREAM, 0); ($path = shift) =~ s/^@/\\0/;
connect(S, pack_sockaddr_un($path)) or warn("$!\\n") and exit 1"""


def only_unconfined_can(client, what, **params):
    text = fails(client, what, **params)
    succeeds(client, what, **{**params, "profile": "unconfined"})
    return text


@contextlib.contextmanager
def unix_server(address):
    with socket.socket(socket.AF_UNIX) as server:
        # Some versions of Perl pad an abstract name to its full length, so it has that already.
        if address[0] == "@":
            address = address.ljust(108, "-")
        server.bind(address.replace("@", "\0"))
        if address[0] != "@":
            os.chmod(address, 0o777)
        server.listen()
        yield ["perl", "-e", CONNECT, address]


@pytest.mark.kernel
def test_a_job_cannot_write_outside_its_workspace(start_daemon, scratch, workspace, uid):
    shown, unseen = folder_for(uid, scratch / "shown"), folder_for(uid, scratch / "unseen")
    os.chown(workspace, uid, uid)
    client = start_daemon(profile(read_only_paths=[shown])).connect(uid)
    succeeds(client, "touch inside")
    assert "Read-only" in only_unconfined_can(client, f"touch {shown}/file")
    assert "No such file" in only_unconfined_can(client, f"touch {unseen}/file")
    succeeds(client, "touch ../beside")
    assert not (scratch / "beside").exists()


@pytest.mark.host
def test_only_the_workspace_and_temporary_space_are_mounted_writable(caller, workspace):
    table = [line.split() for line in succeeds(caller, "cat /proc/self/mountinfo").splitlines()]
    home = succeeds(caller, "echo $HOME").strip()
    writable = {fields[4] for fields in table if "rw" in fields[5].split(",")}
    caches = {fields[4] for fields in table if re.search(r"/sandglass(-\d+)?/caches/", fields[3])}
    assert writable - caches == {str(workspace), home, "/tmp", "/var/tmp", "/dev/shm", "/run/lock",
                                 "/dev/pts", "/proc"}
    assert all("nosuid" in fields[5] for fields in table)


@pytest.mark.host
def test_read_only_mode_can_write_only_what_its_own_profile_lists(start_daemon, scratch):
    extra = folder_for(0, scratch / "extra")
    client = start_daemon(profile(writable_paths=[extra]) +
                          profile("read_only", writable_paths=[extra])).client
    for path in ("file", extra / "file"):
        assert "Read-only" in fails(client, f"touch {path}", sandbox_mode="read_only")
        succeeds(client, f"touch {path}")
    succeeds(client, f"touch /tmp/a ~/b {extra}/own && ! touch file", profile="read_only")
    assert (extra / "own").exists()


@pytest.mark.host
def test_a_job_cannot_read_another_users_file(caller, workspace, uid):
    secret = workspace / "secret"
    secret.write_text("text")
    secret.chmod(0o600)
    os.chown(secret, STRANGER, STRANGER)
    assert "Permission denied" in fails(caller, "cat secret")
    os.chown(secret, uid, uid)
    assert succeeds(caller, "cat secret") == "text"


@pytest.mark.kernel
def test_hidden_paths_stay_hidden_inside_the_workspace(caller, workspace, uid):
    on_host("mkdir -p a/b keys; echo secret | tee a/b/env keys/id real; ln -s real link",
            workspace, uid)
    hidden = [workspace / name for name in ("a/b/env", "keys", "link", "absent")]
    for name in ("a/b/env", "keys/id", "link", "real"):
        assert "secret" not in fails(caller, f"cat {name}", hidden_paths=hidden)
        assert succeeds(caller, f"cat {name}") == "secret\n"
    # Any of these would leave the secret where the next job's policy does not look.
    for move in ("mv a c", "mv a/b a/c", "mv keys c", "rm link", "ln a/b/env c", "chmod 644 real"):
        fails(caller, move, hidden_paths=hidden)
    assert sorted(os.listdir(workspace)) == ["a", "keys", "link", "real"]
    succeeds(caller, "touch a/b/other", hidden_paths=hidden)
    succeeds(caller, "mv a c && rm link")


@pytest.mark.host
def test_locking_a_folder_does_not_unhide_what_is_in_it(caller, workspace, uid):
    on_host("mkdir a; echo secret >a/env", workspace, uid)
    hidden = [workspace / "a/env"]
    succeeds(caller, "chmod 0 a", hidden_paths=hidden)
    assert "secret" not in fails(caller, "chmod 700 a; cat a/env", hidden_paths=hidden)
    assert succeeds(caller, "chmod 700 a; cat a/env") == "secret\n"


@pytest.mark.host
def test_locking_a_folder_does_not_make_a_read_only_path_in_it_writable(start_daemon, workspace,
                                                                        uid):
    os.chown(workspace, uid, uid)
    on_host("mkdir -p a/b; echo kept >a/b/file", workspace, uid)
    client = start_daemon(profile(read_only_paths=[workspace / "a/b"])).connect(uid)
    attempt = "chmod 755 a; echo changed >a/b/file"
    succeeds(client, "touch a/beside && chmod 0 a")
    fails(client, attempt)
    succeeds(client, "touch beside")
    assert (workspace / "a/b/file").read_text() == "kept\n"
    succeeds(client, attempt, profile="unconfined")


@pytest.mark.parametrize("listed", ["links/current", "links/current/file"])
def test_a_read_only_path_behind_a_link_in_the_workspace_is_read_only(start_daemon, workspace,
                                                                      listed):
    on_host("mkdir -p links all/1; echo kept >all/1/file; ln -s ../all/1 links/current", workspace)
    client = start_daemon(profile(read_only_paths=[workspace / listed])).client
    attempts = ["echo changed >links/current/file", "rm links/current", "mv links l", "mv all a"]
    for attempt in attempts:
        fails(client, attempt)
    assert succeeds(client, "touch all/2 links/next && cat links/current/file") == "kept\n"
    succeeds(client, " && ".join(attempts), profile="unconfined")


@pytest.mark.host
def test_the_deeper_path_decides_and_at_one_path_writable_wins(start_daemon, scratch, workspace):
    on_host("mkdir -p kept/open both", workspace)
    client = start_daemon(profile(read_only_paths=[scratch, workspace, "kept", "both"],
                                  writable_paths=["kept/open", "both"])).client
    succeeds(client, "touch a kept/open/a both/a")
    for path in ("../a", "kept/a"):
        assert "Read-only" in fails(client, f"touch {path}")


@pytest.mark.host
def test_the_home_stays_private_inside_a_workspace_above_it(start_daemon, scratch, uid):
    home, prefix = with_home(scratch, uid)
    (home / "notes").touch()
    client = start_daemon(prefix=prefix).connect(uid, workspace=scratch)
    only_unconfined_can(client, "test -e home/notes")
    succeeds(client, "test -e passwd && touch home/new")
    assert not (home / "new").exists()


@pytest.mark.host
def test_a_workspace_inside_a_hidden_path_is_refused(client, scratch):
    assert "hidden" in refused(client, hidden_paths=[scratch])


@pytest.mark.host
def test_the_shadow_file_is_hidden_from_root(start_daemon, scratch):
    (scratch / "shadow").write_text("stand-in\n")
    prefix = after_mounting(f"mount --bind {scratch}/shadow /etc/shadow")
    client = start_daemon(prefix=prefix).client
    assert "Permission denied" in only_unconfined_can(client, "grep stand-in /etc/shadow")


@pytest.mark.host
def test_credentials_stay_hidden_when_the_home_is_the_workspace(start_daemon, scratch, uid):
    home, prefix = with_home(scratch, uid)
    on_host("mkdir .ssh; echo secret >.ssh/id; echo text >notes", home, uid)
    client = start_daemon(prefix=prefix).connect(uid, workspace=home)
    assert succeeds(client, "cat ~/notes") == "text\n"
    only_unconfined_can(client, "cat ~/.ssh/id")


@pytest.mark.host
def test_a_job_sees_neither_the_callers_nor_the_daemons_variables(start_daemon, workspace, uid):
    client = start_daemon(env={"OF_THE_DAEMON": "private"}).connect(uid)
    text = client.run("env; cat /proc/*/environ",
                      caller_env={"OF_THE_CALLER": "private", "TZ": "passed"})["text"]
    assert "TZ=passed" in text and "private" not in text


@pytest.mark.parametrize("pty", [False, True])
def test_a_job_that_is_passed_no_variable_has_all_of_its_own(caller, pty):
    names = {line.split("=")[0] for line in caller.run(["env"], pty=pty)["text"].splitlines()}
    assert names >= {"PATH", "LANG", "HOME", "USER", "LOGNAME"} and ("TERM" in names) == pty


def test_a_job_cannot_reach_a_host_loopback_port(caller):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert "refused" in fails(caller, connect)
        succeeds(caller, connect, profile="online")


@pytest.mark.each_kernel
def test_a_job_cannot_reach_host_unix_sockets(caller, scratch):
    for address in (str(scratch / "server"), f"@{uuid.uuid4()}"):
        with unix_server(address) as connect:
            only_unconfined_can(caller, connect)


@pytest.mark.skipif(LANDLOCK_ABI < 6, reason="needs Landlock ABI 6")
@pytest.mark.each_kernel
def test_sharing_the_network_does_not_share_abstract_sockets(caller):
    with unix_server(f"@{uuid.uuid4()}") as connect:
        only_unconfined_can(caller, connect, profile="online")


@pytest.mark.each_kernel
def test_socket_files_are_closed_unless_the_policy_names_them(start_daemon, scratch, workspace):
    shown, open_ = folder_for(0, scratch / "shown"), folder_for(0, scratch / "open")
    client = start_daemon(profile(read_only_paths=[shown], writable_paths=[open_])).client
    client.call("sandbox.open", name="dev", workspace=workspace)
    for folder in (shown, workspace):
        with unix_server(str(folder / "server")) as connect:
            only_unconfined_can(client, connect)
            fails(client, connect, sandbox="dev")
            succeeds(client, f"tar cf /dev/null {folder} && cp -a {folder} /tmp/copy")
    with unix_server(str(open_ / "server")) as connect:
        succeeds(client, connect)


@pytest.mark.host
def test_a_job_cannot_see_or_signal_a_host_process(caller, uid):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, **as_user(uid)) as bystander:
        only_unconfined_can(caller, f"kill -0 {bystander.pid}")
        only_unconfined_can(caller, f"test -e /proc/{bystander.pid}")
    own, *visible = succeeds(caller, "echo /proc/$$ /proc/[0-9]*").split()
    assert set(visible) == {"/proc/1", own}


@pytest.mark.host
def test_a_job_has_namespaces_of_its_own(caller):
    links = ["readlink", *(f"/proc/self/ns/{name}" for name in "mnt pid net ipc uts".split())]
    of_host = set(succeeds(caller, links, profile="unconfined").split())
    assert len(of_host) == 5 and of_host.isdisjoint(succeeds(caller, links).split())


@pytest.mark.kernel
@pytest.mark.root
def test_a_job_cannot_leave_or_alter_its_cgroup(start_daemon):
    own = f"{cgroup_root()}$(sed -n s/^0:://p /proc/self/cgroup)"
    client = start_daemon(profile("shown", read_only_paths=[cgroup_root()])).client
    for name in ("default", "shown"):
        for change in (f"echo 0 >{own}/cgroup.procs", f"echo 1 >{own}/cgroup.max.depth"):
            only_unconfined_can(client, change, profile=name)


@pytest.mark.each_kernel
def test_a_job_has_the_callers_identity_and_no_privilege(daemon, workspace):
    client = daemon.connect(NOBODY, groups=[STRANGER])
    for who, uid, groups in ((client, NOBODY, str(STRANGER)), (daemon.client, 0, None)):
        for name in ("default", "unconfined"):
            lines = succeeds(who, ["cat", "/proc/self/status"], profile=name).splitlines()
            status = {key: value.split() for key, value in (line.split(":", 1) for line in lines)}
            assert status["Uid"] == status["Gid"] == [str(uid)] * 4
            assert groups is None or status["Groups"] == [groups]
            for key in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb", "SigBlk", "SigIgn"):
                assert int(status[key][0], 16) == 0, key
            assert status["NoNewPrivs"] == ["1"]
            assert name == "unconfined" or status["Seccomp"] == ["2"]


@pytest.mark.host
@pytest.mark.root
def test_a_setuid_program_gains_nothing(daemon, workspace):
    on_host(f"cp /usr/bin/id .; chown {STRANGER} id; chmod 4755 id", workspace)
    if on_host("./id -u", workspace, NOBODY) != f"{STRANGER}\n":
        pytest.skip("the temporary folder is mounted nosuid, so there is no control")
    for name in ("default", "unconfined"):
        assert succeeds(daemon.connect(NOBODY), "./id -u", profile=name) == f"{NOBODY}\n"


@pytest.mark.each_kernel
def test_a_job_cannot_make_a_user_namespace(daemon):
    client = daemon.connect(NOBODY)
    assert "not permitted" in only_unconfined_can(client, "unshare --user true")


@pytest.mark.each_kernel
@pytest.mark.root
def test_roots_job_cannot_write_the_kernels_settings(client):
    only_unconfined_can(client, "test -w /proc/sys/kernel/core_pattern")
    only_unconfined_can(client, "test -r /proc/timer_list")
    only_unconfined_can(client, "test -w /sys/kernel/mm/transparent_hugepage/enabled")


@pytest.mark.each_kernel
@pytest.mark.root
def test_roots_job_finds_only_its_own_processes_writable_in_proc(client):
    listing = "find /proc -mindepth 1 -maxdepth 1 ! -type l ! -name $$"
    points = succeeds(client, "awk '$6 ~ /^ro,/ {print $5}' /proc/self/mountinfo").split()
    entries = succeeds(client, f"exec {listing}").split()
    assert "/proc/meminfo" in entries and set(entries) <= set(points)
    succeeds(client, "echo renamed >/proc/$$/comm")


@pytest.mark.guest
def test_roots_job_cannot_change_the_modes_of_the_hosts_proc(client):
    only_unconfined_can(client, "chmod 444 /proc/meminfo")


@pytest.mark.host
@pytest.mark.parametrize("change", [
    "renice -n 1 -p PID", "chrt --idle -p 0 PID", "taskset -p $(taskset -p $$ | cut -d: -f2) PID",
    "ionice -c 3 -p PID", "prlimit --core=0 -p PID", "echo 500 >/proc/PID/oom_score_adj"])
def test_a_job_cannot_slow_or_endanger_its_init(caller, change):
    on_the_init = in_own_pid_namespace("echo tried; " + change.replace("PID", "1"))
    assert "tried" in fails(caller, on_the_init)
    succeeds(caller, change.replace("PID", "$$"))


def test_a_host_proc_inside_the_workspace_is_hidden(start_daemon, workspace):
    (workspace / "a chroot").mkdir()
    daemon = start_daemon(prefix=after_mounting(f"mount -t proc proc '{workspace}/a chroot'"))
    only_unconfined_can(daemon.client, "test -e 'a chroot/uptime'")


@pytest.mark.host
def test_a_job_holds_only_its_stdio_and_cannot_open_the_inits(caller):
    assert succeeds(caller, "ls /proc/$$/fd; :").split() == ["0", "1", "2"]
    for link in ("exe", "root", "fd/0"):
        succeeds(caller, f"readlink /proc/self/{link}")
        fails(caller, f"readlink /proc/1/{link}")
    signals = in_own_pid_namespace("kill -KILL 1; kill -STOP 1; kill 1; echo alive")
    assert succeeds(caller, signals) == "alive\n"


@pytest.mark.host
def test_a_job_cannot_start_in_a_descriptor_of_the_launchers(client, workspace):
    for fd in range(3, 12):
        (workspace / f"fd{fd}").symlink_to(f"/proc/self/fd/{fd}")
        assert "cannot start in" in refused(client, cwd=f"fd{fd}")


@pytest.mark.host
def test_a_job_cannot_use_the_daemon(daemon, caller, cli, programs):
    fails(caller, f"test -e {daemon.socket}")
    ask = [programs / "sandglass", "status", "--socket", daemon.socket]
    fails(caller, ask, profile="unconfined")
    assert cli(*ask[1:]).returncode == 0


@pytest.mark.kernel
@pytest.mark.root
def test_devices_are_absent_unless_named(start_daemon, workspace):
    os.mknod(workspace / "zero", 0o020666, os.makedev(1, 5))
    client = start_daemon(profile("with_device", devices=["/dev/fuse", "/dev/absent"])).client
    listing = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero".split()
    assert succeeds(client, "ls /dev").split() == listing
    succeeds(client, ": <>/dev/fuse", profile="with_device")
    assert "Permission denied" in only_unconfined_can(client, "head -c1 zero")


def test_temporary_space_is_private_and_bounded(caller):
    succeeds(caller, "touch /tmp/a /var/tmp/a /dev/shm/a ~/a")
    assert succeeds(caller, "ls /tmp/a /var/tmp/a /dev/shm/a ~/a 2>/dev/null; :") == ""
    for fill in ("head -c 600k /dev/zero | tee /tmp/a >~/b", "cd /dev/shm; touch {1..1100}"):
        assert "No space" in fails(caller, fill, tmp_size="1M")
        succeeds(caller, fill, tmp_size="16M")


@pytest.mark.host
@pytest.mark.parametrize("path", ["/", "/proc", "/proc/1", "/sys/fs", "/dev", "/run", "/usr/.."])
def test_the_root_and_the_kernels_folders_are_refused_as_workspace(client, workspace, path):
    (workspace / "link").symlink_to(path)
    refused(client, workspace=path)
    assert "cannot be a workspace" in refused(client, workspace=workspace / "link")


@pytest.mark.root
def test_a_caller_cannot_mount_what_it_cannot_open(start_daemon, scratch, workspace):
    inner = folder_for(0, scratch / "locked/inner")
    (inner / "file").write_text("secret")
    (workspace / "link").symlink_to(inner)
    client = start_daemon(profile(read_only_paths=[inner])).connect(NOBODY)
    assert succeeds(client, "cat file", workspace=workspace / "link") == "secret"
    inner.parent.chmod(0o700)
    for path in (inner, workspace / "link"):
        assert "Permission denied" in refused(client, workspace=path)
    fails(client, f"cat {inner}/file")


@pytest.mark.kernel
def test_a_magic_link_is_no_way_to_a_workspace(client, workspace):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=workspace) as holder:
        refused(client, workspace=f"/proc/{holder.pid}/cwd")
    refused(client, workspace=f"/proc/self/root{workspace}")


@pytest.mark.host
@pytest.mark.root
def test_swapping_the_workspace_mid_launch_mounts_nothing_forbidden(daemon, scratch):
    for name, text in (("locked/inner", "secret"), ("own", "own")):
        (folder_for(NOBODY, scratch / name) / "file").write_text(text)
    (scratch / "locked").chmod(0o700)
    done = threading.Event()

    def swap():
        while not done.wait(0.0002):
            target = "own" if os.readlink(scratch / "link") != "own" else "locked/inner"
            os.symlink(target, scratch / "next")
            os.rename(scratch / "next", scratch / "link")

    os.symlink("own", scratch / "link")
    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        client = daemon.connect(NOBODY, workspace=scratch / "link")
        seen = []
        while len(seen) < 30 or len(set(seen)) < 2:
            seen.append(stdout(client.run(["cat", "file", f"{scratch}/locked/inner/file"])))
    finally:
        done.set()
        swapper.join()
    assert set(seen) == {"own", ""}


@pytest.mark.host
def test_a_link_that_a_job_plants_at_a_listed_path_opens_nothing(start_daemon, scratch, workspace):
    (folder_for(0, scratch / "private") / "file").write_text("secret")
    (scratch / "cache").symlink_to("private")
    client = start_daemon(profile(writable_paths=[workspace / "cache"]) +
                          profile("control", writable_paths=[scratch / "cache"])).client
    succeeds(client, f"ln -s {scratch}/private cache")
    fails(client, "cat cache/file")
    assert succeeds(client, "cat ../cache/file", profile="control") == "secret"


@pytest.mark.host
def test_the_real_workspace_must_be_inside_the_profiles_roots(start_daemon, scratch, workspace):
    (workspace / "out").symlink_to(folder_for(0, scratch / "elsewhere"))
    client = start_daemon(profile(workspace_roots=[workspace])).client
    succeeds(client, "true")
    assert "workspace_roots" in refused(client, workspace=workspace / "out")


@pytest.mark.root
def test_each_process_keeps_only_the_capabilities_that_it_needs(daemon):
    def held(pid):
        return {bit for bit in range(64) if int(status_of(pid)["CapPrm"], 16) >> bit & 1}

    client = daemon.connect(NOBODY)
    client.read_until(client.start("echo up; cat", stdin_open=True), "up")
    chown, dac_override, kill, setgid, setuid, setpcap = 0, 1, 5, 6, 7, 8
    net_admin, sys_ptrace, sys_admin, sys_resource, mknod = 12, 19, 21, 24, 27
    assert held(daemon.pid) <= {chown, dac_override, kill, sys_ptrace, sys_resource}
    assert held(launcher_of(daemon)) <= {setgid, setuid, setpcap, net_admin, sys_admin, mknod}
    [init] = inits_of(daemon)
    assert held(init) == set()
    assert cgroup_trees(daemon.pid)[0].stat().st_mode & 0o077 == 0
