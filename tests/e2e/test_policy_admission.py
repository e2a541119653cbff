"""Who may run what, and when: callers, slots and approval."""

import pytest

from harness import NOBODY, RpcError, stdout, wait_until

pytestmark = pytest.mark.host

ALICE, BOB, TEAM = 61001, 61002, 61010
APPROVING = f"""
    slots = 1
    approvers.groups = [{TEAM}]
    tools.deploy = {{ command = ["touch"], approval = true }}
    tools.hasty = {{ command = ["touch"], approval = true, approval_timeout = 1 }}
    """


def hold(client, **params):
    """Starts a job that runs until release()."""
    return client.start(["cat"], stdin_open=True, **params)


def release(client, job):
    client.call("job.write", id=job, data="", eof=True)
    assert client.result(job)["exit_code"] == 0


def states(client, *jobs):
    return [client.call("job.status", id=job)["state"] for job in jobs]


def test_callers_get_only_the_profiles_of_their_user_and_groups(start_daemon):
    daemon = start_daemon(f"""
        callers.guests = {{ users = ["nobody"], profiles = ["read_only"] }}
        callers.team = {{ groups = [{TEAM}], profiles = ["default", "online"] }}
        """)
    for client, profiles in ((daemon.connect(NOBODY), ["read_only"]),
                             (daemon.connect(ALICE, [TEAM]), ["default", "online"]),
                             (daemon.connect(BOB), []),
                             (daemon.client, ["default", "online", "read_only", "unconfined"])):
        assert [p["name"] for p in client.call("policy.list")["profiles"]] == profiles
        for profile in ("default", "online", "read_only", "unconfined"):
            result = client.run(["true"], profile=profile)
            assert result["reason"] == ("exited" if profile in profiles else "denied")
            assert profile in profiles or "no [callers] rule" in result["error"]["message"]


@pytest.mark.parametrize("policy, env", [("slots = 2", {}), ("caller_slots = 2", {}),
                                         ("slots = 1", {"SANDGLASS_SLOTS": " 2 "}),
                                         ("slots = 2", {"SANDGLASS_SLOTS": "lots"})])
def test_jobs_beyond_the_slots_wait_their_turn(start_daemon, policy, env):
    client = start_daemon(policy, env=env).client
    first, second = (client.start("echo up; cat", stdin_open=True) for _ in range(2))
    third, fourth = client.start("echo up; cat", stdin_open=True), hold(client)
    client.read_until(first, "up")
    client.read_until(second, "up")
    assert states(client, third, fourth) == ["queued", "queued"]
    release(client, second)
    client.read_until(third, "up")
    assert states(client, first, third, fourth) == ["running", "running", "queued"]


def test_a_full_tool_holds_up_no_other(start_daemon):
    client = start_daemon("tools.agent.slots = 1").client
    first, second = hold(client, tool="agent"), client.start(["echo", "ran"], tool="agent")
    assert client.run(["true"])["reason"] == "exited"
    assert states(client, second) == ["queued"]
    release(client, first)
    assert stdout(client.result(second)) == "ran\n"


def test_callers_take_turns_and_each_keeps_its_order(start_daemon, workspace):
    daemon = start_daemon("slots = 1")
    (workspace / "order").touch()
    (workspace / "order").chmod(0o666)
    alice, bob = daemon.connect(ALICE), daemon.connect(BOB)
    blocker = hold(daemon.client)
    jobs = [(client, client.start(f"echo {name}{n} >>order"))
            for client, name, count in ((alice, "a", 4), (bob, "b", 2)) for n in range(count)]
    release(daemon.client, blocker)
    assert all(client.result(job)["exit_code"] == 0 for client, job in jobs)
    order = (workspace / "order").read_text().split()
    assert order in (["a0", "b0", "a1", "b1", "a2", "a3"], ["b0", "a0", "b1", "a1", "a2", "a3"])


@pytest.mark.parametrize("policy", ["slots = 2\nextra_slots = 1",
                                    "tools.shell = { slots = 2, extra_slots = 1 }"])
def test_an_extra_slot_is_only_for_a_caller_with_nothing_running(start_daemon, policy):
    daemon = start_daemon(policy)
    alice, bob, root = daemon.connect(ALICE), daemon.connect(BOB), daemon.client
    hogs = [hold(alice) for _ in range(3)]
    first, second = hold(bob), hold(bob)
    last = hold(root)
    assert states(root, *hogs) == ["running", "running", "queued"]
    assert states(root, first, second, last) == ["running", "queued", "queued"]
    release(bob, first)
    wait_until(lambda: states(root, last) == ["running"], "the extra slot to pass on")
    assert states(root, hogs[2], second) == ["queued", "queued"]


@pytest.mark.parametrize("policy, state", [("", "running"), ("tools.agent.slots = 8", "queued")])
def test_only_slots_that_the_operator_set_can_shut_a_caller_out(start_daemon, policy, state):
    daemon = start_daemon(policy)
    alice, bob = daemon.connect(ALICE), daemon.connect(BOB)
    hogs = [hold(alice, tool="agent") for _ in range(9)]
    assert states(daemon.client, hogs[-1], hold(bob, tool="agent")) == ["queued", state]


def test_time_awaiting_approval_or_a_slot_is_on_no_clock(start_daemon):
    client = start_daemon(APPROVING).client
    parked = client.start(["a"], tool="deploy", timeout=4, stall=4)
    blocker = hold(client)
    queued = client.start(["true"], timeout=4, stall=4)
    assert client.call("job.wait", id=queued, timeout=4.1, until=[])["state"] == "queued"
    release(client, blocker)
    queued = client.result(queued)
    assert queued["reason"] == "exited" and queued["usage"]["queued_ms"] >= 4000
    assert states(client, blocker, parked) == ["done", "pending_approval"]
    client.call("job.approve", id=parked)
    assert client.result(parked)["reason"] == "exited"


def test_a_parked_job_runs_nothing_and_holds_no_slot_until_approved(start_daemon, cli, workspace):
    daemon = start_daemon(APPROVING)
    job = daemon.client.start(["deployed"], tool="deploy")
    assert daemon.client.run(["true"])["reason"] == "exited"
    assert states(daemon.client, job) == ["pending_approval"]
    assert not (workspace / "deployed").exists()
    assert cli("approve", job, daemon=daemon).returncode == 0
    assert daemon.client.result(job)["exit_code"] == 0
    assert (workspace / "deployed").exists()
    with pytest.raises(RpcError, match="-32003"):
        daemon.client.call("job.approve", id=job)


def test_a_rejected_or_unanswered_job_is_denied(start_daemon, cli, workspace):
    daemon = start_daemon(APPROVING)
    rejected = daemon.client.start(["rejected"], tool="deploy")
    assert cli("reject", rejected, daemon=daemon).returncode == 0
    for result, word in ((daemon.client.result(rejected), "rejected"),
                         (daemon.client.run(["expired"], tool="hasty"), "expired after 1 s")):
        assert result["reason"] == "denied" and word in result["error"]["message"]
    assert list(workspace.iterdir()) == []


def test_only_an_approver_can_approve(start_daemon, workspace):
    daemon = start_daemon(APPROVING)
    workspace.chmod(0o777)
    owner = daemon.connect(ALICE)
    job = owner.start(["deployed"], tool="deploy")
    for client in (owner, daemon.connect(BOB)):
        with pytest.raises(RpcError, match="-3200[12]"):
            client.call("job.approve", id=job)
    approver = daemon.connect(BOB, [TEAM])
    assert [status["id"] for status in approver.call("job.list")["jobs"]] == [job]
    approver.call("job.approve", id=job)
    assert owner.result(job)["exit_code"] == 0
    assert (workspace / "deployed").stat().st_uid == ALICE
