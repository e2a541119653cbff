"""Sandglass under crun and runc, with no more than docs/containers.md asks for."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

import oci
from cgroups import LEAF, joining, members
from harness import IN_GUEST, NOBODY, SLOWDOWN, wait_until

pytestmark = pytest.mark.root
MIB = 2**20
SOCKET = "/run/sandglass/sandglass.sock"
# As an image's entry script leaves it: the shell stays as PID 1, with another child.
UNDER_A_SHELL = ["sh", "-c", "sleep 1000 & sandglassd --socket-mode 666; exit"]
IDLE = ["sleep", "1000"]
PLAIN_USER = {"uid": NOBODY, "capabilities": (), "allowed": oci.CALLS | {"chroot"}, "masked": False}


@pytest.fixture
def start(scratch, workspace, programs):
    """start(args, runtime="crun", mounts=(), ...) gives a running container."""
    workspace.chmod(0o777)
    with contextlib.ExitStack() as stack:
        def start(args, runtime="crun", mounts=(), **options):
            folder = Path(tempfile.mkdtemp(dir=scratch))
            root, system = oci.host_root(folder, programs)
            mounts = [*system, oci.bind(workspace, "/work"), *mounts]
            config = oci.configuration(root, args, mounts=mounts, **options)
            return stack.enter_context(oci.container(runtime, folder, config))
        yield start


@pytest.fixture
def serve(start):
    def serve(args=UNDER_A_SHELL, **options):
        made = start(args, env={"SANDGLASS_SOCKET": SOCKET}, **options)
        wait_until(lambda: not made.is_running() or not made.exec("sandglass", "status").returncode,
                   "the daemon")
        assert made.is_running(), made.log.read_text()
        return made
    return serve


@pytest.fixture
def outcome(start, workspace):
    """The doctor's findings in a container, and what came of a job there."""
    def outcome(**options):
        made = start(["sh", "-c", "sandglass doctor --json >report; sandglass run touch ran"],
                     **options)
        wait_until(lambda: not made.is_running(), "the container to end")
        checks = json.loads((workspace / "report").read_text())["checks"]
        return ({check["name"]: (check["status"], check["detail"]) for check in checks},
                (workspace / "ran").exists(), made.log.read_text())
    return outcome


def run(container, *args, uid=0):
    done = container.exec("sandglass", "run", "--json", *args, uid=uid)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def succeeds(container, *args, uid=0):
    result = run(container, *args, uid=uid)
    assert (result["reason"], result["exit_code"]) == ("exited", 0), result
    return result["text"]


def hog(mebibytes):
    return f"dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1 status=none".split()


@pytest.mark.kernel
def test_with_the_least_privilege_jobs_are_confined_and_guarded(serve, uid, workspace):
    container = serve()
    os.chown(workspace, uid, uid)
    assert succeeds(container, "-c", "id -u; grep CapEff /proc/self/status; ls /sys/class/net",
                    uid=uid).split() == [str(uid), "CapEff:", "0" * 16, "lo"]
    succeeds(container, "git", "init", "-q", uid=uid)
    succeeds(container, "--in", "dev", "git", "config", "user.name", "someone", uid=uid)
    assert run(container, "git", "config", "core.pager", "planted", uid=uid)["exit_code"] != 0
    assert "planted" not in (workspace / ".git/config").read_text()
    # Both need low ports, which the container's read-only /proc/sys would keep closed.
    listens = "IO::Socket::INET->new(LocalPort => 80, Listen => 1) or die $!"
    succeeds(container, "perl", "-MIO::Socket::INET", "-e", listens, uid=uid)
    succeeds(container, "--profile", "online", "--allow-host", "ok.test", "true", uid=uid)
    assert container.exec("mkdir", "/sys/fs/cgroup/mine").stderr.endswith("Read-only file system\n")
    assert container.log.read_text() == ""


@pytest.mark.kernel
@pytest.mark.parametrize("sampler", ["proc", "ebpf"])
def test_another_users_job_is_watched_and_diagnosed(serve, sampler):
    added = {"BPF", "PERFMON"} if sampler == "ebpf" else set()
    container = serve(capabilities=oci.CAPABILITIES | added)
    hung = run(container, "--stall", str(SLOWDOWN), "-c", "mkfifo /tmp/f; cat /tmp/f", uid=NOBODY)
    assert (hung["reason"], hung["isolation"]["sampler"]) == ("stalled", sampler)
    assert "FIFO /tmp/f" in hung["error"]["message"]


@pytest.mark.each_kernel
def test_a_container_that_is_killed_with_ebpf_loaded_ends(serve):
    container = serve(capabilities=oci.CAPABILITIES | {"BPF", "PERFMON"})
    assert run(container, "--stall", str(SLOWDOWN), *IDLE)["isolation"]["sampler"] == "ebpf"
    subprocess.run([*container.runtime, "kill", container.name, "KILL"], check=True)
    wait_until(lambda: not container.is_running(), "the container to end")


@pytest.mark.kernel
def test_the_daemon_starts_while_a_runtimes_exec_passes_through_its_cgroup(start, workspace):
    container = start(["sh", "-c", "until [ -e visited ]; do sleep 0.05; done; "
                       "sandglass run --json true >result"])
    subprocess.run([*joining(container.cgroup), "sh", "-c", "touch visited; sleep 2"],
                   cwd=workspace, check=True)
    wait_until(lambda: not container.is_running(), "the container to end")
    assert container.log.read_text() == ""
    result = json.loads((workspace / "result").read_text())
    assert (result["exit_code"], result["limits"]["enforced_by"] == "cgroup") == (0, IN_GUEST)


@pytest.mark.host
def test_a_job_cannot_read_the_containers_secrets(serve, scratch):
    token = "/run/secrets/kubernetes.io/serviceaccount/token"
    (scratch / "token").write_text("a-secret")
    container = serve(mounts=[oci.bind(scratch / "token", token, "ro")])
    assert container.exec("cat", token).stdout == "a-secret"
    result = run(container, "cat", token, f"/var{token}", f"/proc/1/root{token}")
    assert result["exit_code"] == 1 and "a-secret" not in result["text"]


@pytest.mark.guest
@pytest.mark.parametrize("runtime, cgroup_namespace", [("crun", True), ("runc", True),
                                                       ("runc", False)])
def test_the_kernel_enforces_limits_and_exec_still_works(serve, runtime, cgroup_namespace):
    container = serve(runtime=runtime, cgroup_namespace=cgroup_namespace)
    names = {Path(f"/proc/{pid}/comm").read_text() for pid in members(container.cgroup / LEAF)}
    assert not members(container.cgroup) and {"sh\n", "sleep\n", "sandglassd\n"} <= names
    result = run(container, "--memory", "32M", "--cpus", "0.9", *hog(96))
    assert (result["reason"], result["limits"]["enforced_by"]) == ("oom_killed", "cgroup")
    # A second daemon, which the runtime starts beside the first.
    assert json.loads(container.exec("sandglass", "doctor", "--json").stdout)["enforced_by"] == (
        "cgroup")


@pytest.mark.guest
@pytest.mark.parametrize("runtime", ["crun", "runc"])
def test_a_private_daemon_gets_controllers_in_a_container_that_only_sleeps(start, runtime):
    container = start(IDLE, runtime)
    for _ in range(2):
        assert run(container, "true")["limits"]["enforced_by"] == "cgroup"


@pytest.mark.guest
def test_hogs_meet_the_totals_before_the_container_meets_its_limits(serve):
    # With memory.oom.group, as Kubernetes sets it, the container's limit would kill the daemon.
    container = serve(["sandglassd"], runtime="runc", resources={
        "memory": {"limit": 512 * MIB, "swap": 512 * MIB}, "pids": {"limit": 128},
        "unified": {"memory.oom.group": "1"}})
    result = run(container, *hog(700))
    assert result["reason"] == "oom_killed" and "`totals.memory`" in result["error"]["message"]
    forks = "for (1..200) { (fork // last) or sleep; $n++ } print $n"
    assert 64 < int(succeeds(container, "perl", "-e", forks)) < 96
    assert succeeds(container, "echo", "unharmed") == "unharmed\n"


@pytest.mark.host
def test_as_pid_1_the_daemon_stops_in_order(serve):
    container = serve(["sandglassd"])
    job = container.exec("sandglass", "run", "--detach", "sleep", "1000")
    assert job.returncode == 0, job.stderr
    subprocess.run([*container.runtime, "kill", container.name, "TERM"], check=True)
    wait_until(lambda: not container.is_running(), "the container to end")
    assert [path.name for path in container.cgroup.iterdir() if path.is_dir()] == [LEAF]


@pytest.mark.host
@pytest.mark.parametrize("lacking", [*sorted(oci.CAPABILITIES), "NET_ADMIN SYS_ADMIN SYS_PTRACE"])
def test_each_missing_capability_is_named_and_no_job_runs(outcome, lacking):
    found, ran, log = outcome(capabilities=oci.CAPABILITIES - set(lacking.split()))
    status, detail = found["root"]
    assert status == "failed" and "--cap-add" in detail and detail in log and not ran
    assert {name for name in oci.CAPABILITIES if f"cap_{name.lower()}" in detail} == set(
        lacking.split())


@pytest.mark.host
@pytest.mark.parametrize("refused", [*sorted(oci.CALLS), "clone3", "fsopen",
                                     "io_uring_setup, io_uring_enter, pivot_root"])
def test_each_refused_system_call_is_named_and_no_job_runs(outcome, refused):
    found, ran, _ = outcome(refused=refused.split(", "))
    assert found["seccomp"] == (
        "failed", f"a filter refuses {refused}: add each to the container's seccomp profile")
    assert not ran


@pytest.mark.host
@pytest.mark.parametrize("options, check, words", [
    ({}, "ebpf", "CAP_BPF and CAP_PERFMON"),
    ({"fuse": False}, "guards", "/dev/fuse"),
    ({"refused": ["fanotify_init"]}, "guards", "fanotify"),
    ({"refused": ["kcmp"]}, "seccomp", "kcmp"),
    ({"refused": ["landlock_create_ruleset"]}, "landlock", "seccomp"),
])
def test_what_jobs_can_run_without_is_a_warning(outcome, options, check, words):
    found, ran, log = outcome(**options)
    assert found[check][0] == "warning" and words in found[check][1]
    assert ran and "failed" not in [status for status, _ in found.values()], log


@pytest.mark.host
def test_a_plain_user_needs_no_capability(start, workspace):
    os.chown(workspace, NOBODY, NOBODY)
    container = start(IDLE, **PLAIN_USER)
    assert succeeds(container, "-c", "git init -q; id -u; ls /sys/class/net",
                    uid=NOBODY).split() == [str(NOBODY), "lo"]
    succeeds(container, "--in", "dev", "git", "config", "user.name", "someone", uid=NOBODY)
    assert run(container, "git", "config", "core.pager", "planted", uid=NOBODY)["exit_code"] != 0
    assert run(container, "--stall", str(SLOWDOWN), *IDLE, uid=NOBODY)["reason"] == "stalled"


@pytest.mark.host
@pytest.mark.parametrize("lack, check, words", [
    ({"masked": True}, "sandbox", "unmask=ALL"),
    ({"allowed": oci.CALLS}, "seccomp", "refuses chroot"),
    ({"refused": ["unshare"]}, "root", "allow unshare"),
])
def test_what_a_plain_user_lacks_is_named_and_no_job_runs(outcome, lack, check, words):
    found, ran, _ = outcome(**PLAIN_USER | lack)
    assert found[check][0] == "failed" and words in found[check][1] and not ran


@pytest.mark.guest
def test_an_apparmor_profile_that_forbids_mounts_is_named(outcome):
    assert IN_GUEST, "this loads a profile into the kernel"
    if not os.path.ismount("/sys/kernel/security"):
        subprocess.run(["mount", "-t", "securityfs", "none", "/sys/kernel/security"], check=True)
    subprocess.run(["apparmor_parser", "--replace", "--skip-cache"], check=True, input=b"""
        profile no-mounts flags=(attach_disconnected) {
            capability, file, network, ptrace, signal, unix, umount, deny mount,
        }""")
    found, ran, _ = outcome(runtime="runc", apparmor="no-mounts")
    status, detail = found["sandbox"]
    assert status == "failed" and "AppArmor profile no-mounts" in detail and not ran
