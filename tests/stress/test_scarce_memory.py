"""Each allocation that the daemon makes for a piece of work is made to fail in turn.

The monitor survives it, and gives the right answer or a refusal that names memory. Any other
process may die of it, which costs only the caller whom it served, and gives no wrong result.
"""

import contextlib
import ctypes
import itertools
import mmap
import os
import select
import subprocess
import zlib

import pytest

from harness import NOBODY, PATIENCE, ROOT, RpcError, raw_bytes, wait_until
from portrait import SELF_PORTRAIT, portrait
from rig import FULL, QUICK_GRACE, SANITIZED, assert_output, scale, seeded
from sandboxing import after_mounting, children_named

POLICY = QUICK_GRACE + """
[profiles.default]
hidden_paths = ["/var/log", "/usr/share/doc"]
env = {MOTTO = "a value that is too long to be kept without an allocation"}
"""
LONG_TEXT = "".join(f"{number}\n" for number in range(40000))
# The short form fails the first allocation, then one in so many, and the seed picks which.
SHORT_STRIDE = 4
SHORT_SESSION_STRIDE = 17


class Plan(ctypes.Structure):
    """As in failing_malloc.c."""
    _fields_ = [("pid", ctypes.c_int), ("countdown", ctypes.c_int)]


class OwnedUp(Exception):
    """The daemon says that it lacked the memory."""


@pytest.fixture
def plan(rig):
    with open(rig.folder / "plan", "w+b") as file:
        file.truncate(ctypes.sizeof(Plan))
        return Plan.from_buffer(mmap.mmap(file.fileno(), 0))


@pytest.fixture
def daemon(rig, plan):
    library = rig.folder / "failing_malloc.so"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library,
                    ROOT / "tests/stress/failing_malloc.c"], check=True)
    env = {"LD_PRELOAD": str(library), "LD_FAILING_MALLOC": str(rig.folder / "plan")}
    if SANITIZED:
        env["ASAN_OPTIONS"] = os.environ["ASAN_OPTIONS"] + ":verify_asan_link_order=0"
        env["LSAN_OPTIONS"] = "print_suppressions=0"
    (rig.workspace / "numbers").write_text(LONG_TEXT * 16)
    groups = rig.folder / "group"
    groups.write_text("root:x:0:\none:x:4001:daemon\ntwo:x:4002:daemon\n")
    return rig.start(POLICY, env=env, prefix=after_mounting(f"mount --bind {groups} /etc/group"))


def started(daemon, result):
    daemon.record(result)
    if result["reason"] == "failed_to_start" and "memory" in result["error"]["message"]:
        raise OwnedUp
    return result


def whole(daemon, result):
    assert not any(stream["dropped"] for stream in started(daemon, result)["raw"].values())
    assert (result["reason"], result["exit_code"]) == ("exited", 0), result
    return result


def fresh_sandbox(daemon, client, **where):
    script = SELF_PORTRAIT + "echo $MOTTO $HOME $USER; ls /var/log 2>&1 | head -n 1"
    return portrait(whole(daemon, client.run(["sh", "-c", script], **where)))


def named_sandbox(daemon, client):
    client.call("sandbox.open", name="box", workspace=client.workspace, ephemeral=True)
    try:
        return fresh_sandbox(daemon, client, sandbox="box")
    finally:
        client.call("sandbox.close", name="box")


def long_request(daemon, client):
    argv = ["sh", "-c", 'cat; echo "$GIVEN" "$@" >&2', *map(str, range(20)), {"base64": "/w=="}]
    result = whole(daemon, client.run(argv, stdin=LONG_TEXT, env={"GIVEN": "x" * 100}))
    return result["raw"], result["text"]


def terminal(daemon, client):
    return whole(daemon, client.run("stty size", pty=True, rows=11, cols=22))["text"]


def steering(daemon, client):
    job = daemon.expect(client.start(["cat"], stdin_open=True))
    try:
        client.call("job.attach", id=job)
        client.call("job.write", id=job, data="/wAB", encoding="base64", eof=True)
    except RpcError as refusal:
        if "ended" in refusal.message:
            started(daemon, client.result(job))
        raise
    return (whole(daemon, client.result(job))["raw"], client.call("job.read", id=job)["data"],
            client.call("job.status", id=job)["command"])


def slow_reader(daemon, client):
    """The job writes more than its pipe takes, in pieces larger than the reader's."""
    job = daemon.expect(client.start(["cat", "numbers"], pipes=["stdout"]))
    client.call("job.wait", id=job, until=["output"], stdout_offset=0)
    if not client.fds:
        started(daemon, client.result(job))
    with open(client.fds.pop(), "rb", 0) as pipe:
        read = b"".join(iter(lambda: pipe.read(1024), b""))
    return zlib.crc32(read), started(daemon, client.result(job))["exit_code"]


def mistake(daemon, client):
    with pytest.raises(RpcError) as refusal:
        client.call("job.status", id="no such job")
    return refusal.value.message


def new_caller(daemon, client):
    """The daemon learns its groups as it connects, and they show in the portrait."""
    try:
        newcomer = daemon.connect(1, groups=[4, 24])
    except (ConnectionError, subprocess.CalledProcessError) as ended:
        raise OwnedUp from ended
    with contextlib.closing(newcomer):
        return attempt(fresh_sandbox, daemon, newcomer)


def other_user(daemon, client):
    """Its home and groups are looked up. Uid 17 takes its place in the daemon's cache."""
    client.call("policy.explain", **client.job(["true"], user="17"))
    return fresh_sandbox(daemon, client, user="1")


def denial(daemon, client):
    result = daemon.record(client.run(["true", "or false"], user="root"))
    if "memory" in result["error"]["message"]:
        raise OwnedUp
    return result["error"], client.call("job.status", id=result["id"])["command"]


def batch(daemon, client):
    answer = client.call("job.run_each", **client.job(["echo"], items=[{}, {}]))
    return [raw_bytes(whole(daemon, result)["raw"]["stdout"]) for result in answer["results"]]


def reload(daemon, client):
    client.call("policy.reload")
    return client.call("policy.explain", **client.job(["true"]))


def stall(daemon, client):
    return started(daemon, client.run("mkfifo /tmp/fifo; cat /tmp/fifo", stall=1))["reason"]


def is_closed(client, patience):
    ended = select.poll()
    ended.register(client.sock, select.POLLRDHUP)
    return ended.poll(1000 * patience)


def is_idle(daemon):
    return not (daemon.client.call("job.list")["jobs"] or
                daemon.client.call("sandbox.list")["sandboxes"])


def attempt(work, daemon, client):
    """None if the daemon said that it could not do it."""
    try:
        return work(daemon, client)
    except OwnedUp:
        return None
    except RpcError as refusal:
        assert "memory" in refusal.message


def fail_each_allocation(plan, name, outcome_of, short_stride=SHORT_STRIDE):
    """Returns how many gave None. outcome_of(failing) does the work inside `with failing(pid)`."""
    def outcome_if_failing(nth):
        """And whether the work came to that many allocations."""
        left = []

        @contextlib.contextmanager
        def failing(pid):
            plan.pid, plan.countdown = pid, nth
            try:
                yield
            finally:
                left.append(plan.countdown)
                plan.countdown = 0

        return outcome_of(failing), left[0] <= 0

    expected, _ = outcome_if_failing(0)
    lost, stride = 0, scale(short_stride, 1)
    later = itertools.count(2 + seeded(name).randrange(stride), stride)
    for tries, nth in enumerate(itertools.chain([1], later)):
        outcome, reached = outcome_if_failing(nth)
        assert outcome in (None, expected), f"allocation {nth}"
        lost += outcome is None
        if not reached:
            break
    assert tries and expected and outcome == expected
    return lost


ANY_CALLERS_WORK = [
    fresh_sandbox, named_sandbox, long_request, terminal, steering, slow_reader, batch, denial,
    mistake,
    pytest.param(stall, marks=pytest.mark.skipif(not FULL, reason="slow; the full form runs it")),
]


@pytest.mark.timeout(30 * PATIENCE)
@pytest.mark.parametrize("work", [*ANY_CALLERS_WORK, new_caller, other_user, reload])
def test_the_monitor_survives_a_failed_allocation_with_right_answers(daemon, plan, work):
    client = daemon.connect(0 if work in (other_user, reload) else NOBODY)

    def outcome_of(failing):
        wait_until(lambda: is_idle(daemon), "earlier work to end")
        with failing(daemon.pid):
            return attempt(work, daemon, client)

    fail_each_allocation(plan, work.__name__, outcome_of)
    assert "lost the session" not in daemon.log.read_text()


@pytest.mark.timeout(30 * PATIENCE)
@pytest.mark.parametrize("work", ANY_CALLERS_WORK)
def test_a_session_that_dies_of_a_failed_allocation_costs_only_its_caller(daemon, plan, work):
    bystander = daemon.client.start(["cat"], stdin_open=True)
    client, seen, right = daemon.connect(NOBODY), {bystander}, set()

    def has_settled():
        return (len(daemon.client.call("job.list")["jobs"]) == 1 and
                not daemon.client.call("sandbox.list")["sandboxes"])

    def new_endings():
        """Of the caller's jobs, but for results that say what is missing from them."""
        jobs = {job["id"] for job in client.call("job.list", all=True)["jobs"]} - seen
        seen.update(map(daemon.expect, jobs))
        return {(result["exit_code"], result["raw"]["stdout"]["bytes"])
                for result in map(client.result, jobs) if not result["error"]}

    def outcome_of(failing):
        nonlocal client
        outcome, session = None, daemon.sessions()[NOBODY]
        try:
            with failing(session):
                outcome = work(daemon, client)
            client.call("sandbox.list")
        except (AssertionError, ConnectionError):
            if not is_closed(client, PATIENCE / 10):
                raise
            client.close()
            # Until the monitor knows, it hands new connections to the one that is dying.
            wait_until(lambda: not os.path.exists(f"/proc/{session}"), "the session to be reaped")
            wait_until(has_settled, "the dead session's jobs to end")
            client = daemon.connect(NOBODY)
            assert new_endings() <= right
        else:
            right.update(new_endings())
        return outcome

    assert fail_each_allocation(plan, work.__name__, outcome_of, SHORT_SESSION_STRIDE)
    daemon.client.call("job.write", id=bystander, data="kept", eof=True)
    assert_output(daemon.record(daemon.client.result(bystander)), b"kept")


@pytest.mark.timeout(30 * PATIENCE)
def test_an_observer_that_dies_of_a_failed_allocation_changes_no_result(daemon, plan):
    def outcome_of(failing):
        daemon.wake_observer()
        with failing(*children_named(daemon.pid, "sandglass-watch")):
            daemon.wake_observer()
        return True

    fail_each_allocation(plan, "observer", outcome_of)
