"""Where on a host a daemon makes its cgroups. test_containers.py has the same for containers."""

import json
import os
import subprocess

import pytest

from cgroups import LEAF, joining, members, new_cgroup
from harness import IN_GUEST, NOBODY, environment
from sandboxing import succeeds

pytestmark = [pytest.mark.kernel, pytest.mark.root]


@pytest.fixture
def cgroup():
    with new_cgroup() as path:
        yield path


@pytest.fixture
def start(cgroup, start_daemon):
    """Starts a daemon in the cgroup, and checks that its jobs are directly below that."""
    def start(where=cgroup, prefix=()):
        daemon = start_daemon(prefix=[*joining(where), *prefix])
        assert f"/{cgroup.name}/sandglass.{daemon.pid}." in succeeds(
            daemon.client, "cat /proc/self/cgroup")
        return daemon
    return start


@pytest.fixture
def bystander(cgroup):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        (cgroup / "cgroup.procs").write_text(str(process.pid))
        yield process.pid
        process.kill()


@pytest.fixture
def doctor(cgroup, programs):
    def doctor(*prefix):
        command = [*joining(cgroup), *prefix, programs / "sandglass", "doctor", "--json"]
        done = subprocess.run(command, capture_output=True, env=environment(), cwd="/")
        return {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    return doctor


def delegate(cgroup):
    os.setxattr(cgroup, "trusted.delegate", b"1")


def give(cgroup, uid):
    for name in (".", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"):
        os.chown(cgroup / name, uid, uid)


def enforcer(daemon):
    return daemon.client.call("daemon.status")["enforced_by"]


def test_in_a_delegated_cgroup_daemons_move_to_one_leaf(cgroup, start):
    delegate(cgroup)
    daemons = start(), start(cgroup / LEAF)
    assert not members(cgroup) and {each.pid for each in daemons} <= set(members(cgroup / LEAF))
    if IN_GUEST:
        assert [enforcer(each) for each in daemons] == ["cgroup", "cgroup"]


def test_a_private_daemon_takes_its_cli_along(cgroup, programs, scratch, workspace):
    delegate(cgroup)
    subprocess.run([*joining(cgroup), programs / "sandglass", "run", "true"], cwd=workspace,
                   env=environment(SANDGLASS_STATE_DIR=str(scratch / "state")), check=True)
    assert [path.name for path in cgroup.iterdir() if path.is_dir()] == [LEAF]
    assert not IN_GUEST or "memory" in (cgroup / "cgroup.subtree_control").read_text()


@pytest.mark.parametrize("given", ["nothing", "to a user"])
def test_a_cgroup_that_is_not_the_daemons_is_left_as_it_is(cgroup, start, given):
    if given == "to a user":
        delegate(cgroup)
        give(cgroup, NOBODY)
    daemon = start()
    assert daemon.pid in members(cgroup) and enforcer(daemon) == "sampler"
    assert not (cgroup / LEAF).exists() and (cgroup / "cgroup.type").read_text() == "domain\n"
    daemon.stop()
    assert not [path for path in cgroup.iterdir() if path.is_dir()]


@pytest.mark.parametrize("prefix", [(), ("unshare", "--pid", "--fork", "--mount-proc")],
                         ids=["host", "only a PID namespace"])
def test_on_a_host_nobody_elses_process_is_moved(cgroup, bystander, doctor, prefix):
    delegate(cgroup)
    found = doctor(*prefix)
    assert (found["sandbox"]["status"], found["limits"]["status"]) == ("ok", "warning")
    assert not IN_GUEST or "Delegate=yes" in found["limits"]["detail"]
    assert bystander in members(cgroup) and not (cgroup / LEAF).exists()


@pytest.mark.guest
def test_jobs_keep_the_limits_of_the_daemons_caller(cgroup, start):
    (cgroup / "pids.max").write_text("48")
    forks = ["perl", "-e", "for (1..100) { (fork // last) or sleep; $n++ } print $n"]
    assert 0 < int(succeeds(start().client, forks)) < 48


def test_a_plain_user_gets_a_cgroup_only_in_one_that_it_owns(cgroup, doctor):
    as_nobody = "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"
    assert doctor(*as_nobody)["cgroups"]["status"] != "ok"
    give(cgroup, NOBODY)
    found = doctor(*as_nobody)
    assert found["cgroups"]["status"] == "ok" and (cgroup / LEAF).stat().st_uid == NOBODY
    assert not IN_GUEST or found["limits"]["status"] == "ok"


def test_a_tree_from_another_cgroup_namespace_is_not_used(doctor):
    finding = doctor("unshare", "--cgroup")["cgroups"]
    assert finding["status"] == "failed" and "another cgroup namespace" in finding["detail"]
