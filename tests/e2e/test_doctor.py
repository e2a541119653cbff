"""On a host that lacks something, the doctor and the error both name the cause and the remedy."""

import json
import os
import subprocess

import pytest

from harness import NOBODY, as_user, cgroup_root, cgroup_trees, environment, wait_until
from sandboxing import after_mounting, succeeds

# Runs a program under a seccomp filter that fails one system call with EPERM.
WITHOUT_CALL = """import ctypes, os, sys
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(0x7fff0000))
number = seccomp.seccomp_syscall_resolve_name(sys.argv[1].encode())
assert seccomp.seccomp_rule_add(rules, 0x50001, number, 0) == seccomp.seccomp_load(rules) == 0
os.execv(sys.argv[2], sys.argv[2:])"""


def without_call(name):
    return ["/usr/bin/python3", "-ISc", WITHOUT_CALL, name]


@pytest.fixture
def run(programs, scratch, workspace):
    def run(prefix, *args, uid=0):
        return subprocess.run([*prefix, programs / "sandglass", *args], cwd=workspace, text=True,
                              capture_output=True, stdin=subprocess.DEVNULL, **as_user(uid),
                              env=environment(SANDGLASS_STATE_DIR=str(scratch / "state")))
    return run


def findings(done):
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


@pytest.mark.each_kernel
def test_the_doctor_agrees_with_the_daemon_and_leaves_nothing(cli, client):
    with cli("doctor", "--json", popen=True) as doctor:
        report = json.load(doctor.stdout)
    status = client.call("daemon.status")
    assert doctor.returncode == 0 and report["ok"], report
    assert (report["sampler"], report["enforced_by"]) == (status["sampler"], status["enforced_by"])
    assert not cgroup_trees(doctor.pid)
    assert "Jobs can run here" in cli("doctor").stdout


LACKS = {
    "no cgroup v2": (after_mounting("umount -l -a -t cgroup2"), "cgroups", "mount -t cgroup2"),
    "read-only cgroups": (after_mounting(f"mount -o remount,bind,ro {cgroup_root()}"), "cgroups",
                          "read-only: remount"),
    "io_uring off": (without_call("io_uring_setup"), "io_uring", "kernel.io_uring_disabled=0"),
    "no capability": (["setpriv", "--bounding-set=-sys_admin"], "root", "cap_sys_admin"),
    "no namespaces": (without_call("unshare"), "sandbox", "cannot make namespaces"),
    "no mounts": (without_call("move_mount"), "sandbox", "not permitted"),
    "no pivot": (without_call("pivot_root"), "sandbox", "cannot enter"),
    "no seccomp": (without_call("seccomp"), "sandbox", "seccomp"),
}


@pytest.mark.host
@pytest.mark.parametrize("lack", LACKS)
@pytest.mark.root
def test_a_lack_is_named_and_no_job_runs_with_less(run, workspace, lack):
    prefix, check, words = LACKS[lack]
    doctor = run(prefix, "doctor", "--json")
    finding = findings(doctor)[check]
    assert (doctor.returncode, finding["status"]) == (1, "failed")
    assert words in finding["detail"]
    job = run(prefix, "run", "--policy", os.devnull, "touch", "ran")
    assert job.returncode == 125 and words in job.stderr, job.stderr
    assert not (workspace / "ran").exists()


@pytest.mark.host
@pytest.mark.root
def test_without_btf_jobs_run_and_both_say_which_sampler_is_used(run):
    prefix = after_mounting("mount -t tmpfs none /sys/kernel/btf")
    doctor = run(prefix, "doctor", "--json")
    assert doctor.returncode == 0 and json.loads(doctor.stdout)["sampler"] == "proc"
    assert "BTF" in findings(doctor)["ebpf"]["detail"]
    job = run(prefix, "run", "--json", "true")
    assert json.loads(job.stdout)["isolation"]["sampler"] == "proc"


@pytest.mark.host
def test_a_daemon_that_cannot_make_device_nodes_borrows_the_hosts(start_daemon):
    client = start_daemon(prefix=["setpriv", "--bounding-set=-mknod"]).client
    assert succeeds(client, "echo >/dev/null && head -c3 /dev/zero && ! chmod 666 /dev/null") == (
        "\0\0\0")


def test_with_a_socket_it_checks_that_daemon_and_needs_no_root(run, start_daemon):
    daemon = start_daemon(args=["--sampler", "proc"])
    doctor = run([], "doctor", "--socket", daemon.socket, "--json", uid=NOBODY)
    assert doctor.returncode == 0 and json.loads(doctor.stdout)["sampler"] == "proc"
    statuses = {name: check["status"] for name, check in findings(doctor).items()}
    assert (statuses["daemon"], statuses["sandbox"], statuses["ebpf"]) == ("ok", "ok", "warning")
    assert f"pid {daemon.pid}" in findings(doctor)["daemon"]["detail"]
    assert [line["uid"] for line in wait_until(daemon.audit, "the trial job's line")] == [NOBODY]
    assert "Jobs can run here" in run([], "--socket", daemon.socket, "doctor").stdout


@pytest.mark.root
def test_a_socket_that_cannot_be_used_fails_with_the_cause(run, daemon, scratch):
    daemon.socket.chmod(0o600)
    for path, words in ((scratch / "none", "no daemon"), (daemon.socket, "group")):
        doctor = run([], "doctor", "--socket", path, "--json", uid=NOBODY)
        [finding] = findings(doctor).values()
        assert (doctor.returncode, finding["status"]) == (1, "failed")
        assert words in finding["detail"]


@pytest.mark.host
def test_a_daemon_that_answers_but_can_build_no_sandbox_fails(run, start_daemon):
    daemon = start_daemon(prefix=without_call("pivot_root"))
    doctor = run([], "doctor", "--socket", daemon.socket, "--json")
    assert doctor.returncode == 1 and "cannot enter" in findings(doctor)["sandbox"]["detail"]


@pytest.mark.parametrize("policy", ['tools = ["agent"]', 'workspace_roots = ["/srv"]'])
def test_a_policy_that_allows_no_trial_job_is_no_fault(run, start_daemon, policy):
    daemon = start_daemon(f"[profiles.default]\n{policy}")
    doctor = run([], "doctor", "--socket", daemon.socket, "--json", uid=NOBODY)
    assert (doctor.returncode, findings(doctor)["sandbox"]["status"]) == (0, "skipped")
