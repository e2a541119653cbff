"""A session that dies, stops or lies gains nothing, and costs only its own caller."""

import contextlib
import os
import re
import select
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

from daemon_parts import (ALICE, BOB, KIB, MIB, audit_of, copy_descriptor, descriptors, ending,
                          freeze, listed, peers_of, read_back, session_of, status_of,
                          wait_for_output, write_sample)
from harness import PATIENCE, ROOT, SLOWDOWN, RpcError, raw_bytes, stdout, wait_until

pytestmark = pytest.mark.host

TEAM = 61010
APPROVING = f"""
    approvers.groups = [{TEAM}]
    tools.deploy = {{ command = ["true"], approval = true }}
    """
LINK_FD = 3
FRAME = struct.Struct("5I")  # type, tag, connection, length, fd_count


def enum_values(name):
    header = re.sub(r"/\*.*?\*/", "", (ROOT / "executor/protocol/messages.h").read_text(),
                    flags=re.S)
    members = re.findall(r"\w+", re.search(rf"enum {name} {{(.*?)}}", header, re.S)[1])
    return {member: number for number, member in enumerate(members)}


REQUESTS, EVENTS = enum_values("request_type"), enum_values("event_type")


def pack(*values):
    """As fields_pack() does."""
    return b"".join(struct.pack("q", len(value)) + value.encode() + b"\0" if isinstance(value, str)
                    else struct.pack("q", -1 if value is None else value) for value in values)


def progress(job, size=0, at_ms=0, stalled=False):
    return pack(job, size, size, at_ms, 0, False, stalled, False, False, False)


def frame(kind, body=b"", connection=0, tag=0):
    return FRAME.pack(REQUESTS[kind], tag, connection, len(body), 0) + body


class Liar:
    """Stops a caller's session, and speaks to the monitor in its place."""

    def __init__(self, daemon, client, uid):
        self.pid = session_of(daemon.pid, uid)
        self.link = socket.socket(fileno=copy_descriptor(self.pid, LINK_FD))
        self.link.settimeout(PATIENCE)
        self.connection, self.submission = self._overhear(daemon, client, uid)
        freeze(self.pid)
        self._tag = 1 << 30

    def _overhear(self, daemon, client, uid):
        """The client's connection number, and the body of a true REQUEST_SUBMIT."""
        (number,) = peers_of(self.link, daemon.pid)
        freeze(daemon.pid)
        try:
            request = client.send("job.run", **client.job(["true"], user=str(uid)))
            with socket.socket(fileno=copy_descriptor(daemon.pid, number)) as monitors_end:
                found = wait_until(lambda: self._find_submission(monitors_end), "the request")
        finally:
            os.kill(daemon.pid, signal.SIGCONT)
        audit_of(daemon, client.answer(request)["id"])
        return found

    @staticmethod
    def _find_submission(sock):
        with contextlib.suppress(BlockingIOError):
            data = sock.recv(MIB, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            while data:
                kind, _, connection, length, _ = FRAME.unpack_from(data)
                if kind == REQUESTS["REQUEST_SUBMIT"]:
                    return connection, data[FRAME.size:FRAME.size + length]
                data = data[FRAME.size + length:]

    def _take(self, size):
        data = b""
        while len(data) < size:
            more = self.link.recv(size - len(data))
            assert more, "the monitor closed the link"
            data += more
        return data

    def tell(self, kind, body):
        """Sends a notice, and waits until the monitor has dealt with it."""
        self.link.sendall(frame(kind, body))
        assert self.refusal("REQUEST_SANDBOX_LIST") is None

    def refusal(self, kind, body=b""):
        """Makes a request, and returns why it was refused, or None."""
        self._tag += 1
        self.link.sendall(frame(kind, body, self.connection, self._tag))
        while True:
            event, tag, _, length, _ = FRAME.unpack(self._take(FRAME.size))
            reply = self._take(length)
            if tag == self._tag and event == EVENTS["EVENT_REFUSAL"]:
                return reply[4:-1].decode()
            if tag == self._tag and event == EVENTS["EVENT_REPLY"]:
                return None


@pytest.fixture
def take_over(start_daemon):
    """take_over(daemon, client) gives a Liar for Alice. It ends before the daemons stop."""
    def dismiss(liar, pidfd):
        liar.link.close()
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(pidfd, signal.SIGKILL)
        os.close(pidfd)

    with contextlib.ExitStack() as stack:
        def start(daemon, client):
            liar = Liar(daemon, client, ALICE)
            stack.callback(dismiss, liar, os.pidfd_open(liar.pid))
            return liar
        yield start


def hold(client, **params):
    """Starts a job that runs until its stdin ends."""
    job = client.start("echo up; exec cat", stdin_open=True, **params)
    client.read_until(job, "up")
    return job


def linger(client):
    """Starts a job that only a signal ends."""
    job = client.start("echo up; exec sleep 999", detach=True)
    client.read_until(job, "up")
    return job


def assert_unharmed(client, job):
    client.call("job.write", id=job, data="still here\n", eof=True)
    result = client.result(job)
    assert (result["reason"], stdout(result)) == ("exited", "up\nstill here\n")


def assert_lost_with_its_session(daemon, uid, job, why):
    again = daemon.connect(uid)
    result = again.result(job)
    assert result["reason"] == "cancelled" and why in result["error"]["message"]
    assert audit_of(daemon, job)[0]["reason"] == "cancelled"
    assert stdout(again.run(["echo", "served"])) == "served\n"


def test_a_killed_session_costs_its_callers_jobs_but_not_their_output_on_disk(daemon, caller, uid,
                                                                              workspace):
    printed = write_sample(workspace / "sample", 600 * KIB)
    bob = daemon.connect(BOB)
    bobs, job = hold(bob), caller.start("cat sample; sleep 999", detach=True)
    wait_for_output(caller, job, len(printed))
    os.kill(session_of(daemon.pid, uid), signal.SIGKILL)
    assert caller.receive() is None
    assert_unharmed(bob, bobs)
    assert_lost_with_its_session(daemon, uid, job, "it has died")
    assert read_back(daemon.connect(uid), job, printed) == (len(printed), 0, 0)


def test_a_job_that_exits_because_its_session_died_says_so(daemon):
    job = hold(daemon.connect(ALICE), detach=True)
    os.kill(session_of(daemon.pid, ALICE), signal.SIGKILL)
    audit_of(daemon, job)
    assert "was lost" in daemon.connect(ALICE).result(job)["error"]["message"]


def test_a_session_that_runs_out_of_memory_costs_only_its_caller(daemon):
    alice, bob = daemon.connect(ALICE), daemon.connect(BOB)
    session = session_of(daemon.pid, ALICE)
    if "libasan" in Path(f"/proc/{session}/maps").read_text():
        pytest.skip("the sanitizer's allocator cannot work under a limit")
    assert re.search(r"Max data size +\d+ +\d+", Path(f"/proc/{session}/limits").read_text())
    job, bobs = linger(alice), hold(bob)
    limit = int(status_of(session)["VmData"].split()[0]) * KIB + MIB
    # With the session's own ids, as root in a container may lack CAP_SYS_RESOURCE.
    subprocess.run(["prlimit", f"--pid={session}", f"--data={limit}"], check=True, user=ALICE,
                   group=int(status_of(session)["Gid"].split()[0]))
    large = {"stdin": "x" * (6 * MIB)}
    with ending(session), contextlib.suppress(ConnectionError):
        alice.send("job.run", **alice.job(["wc", "-c"], **large))
    assert stdout(bob.run(["wc", "-c"], **large)) == f"{6 * MIB}\n"
    assert_unharmed(bob, bobs)
    assert_lost_with_its_session(daemon, ALICE, job, "it has died")


def test_a_stopped_session_holds_up_no_deadline_no_audit_line_and_nobody_else(start_daemon):
    daemon = start_daemon(f"sandbox_cap = {4 * SLOWDOWN}")
    root, alice, bob = daemon.client, daemon.connect(ALICE), daemon.connect(BOB)
    jobs = cancelled, capped, timed = hold(alice), hold(alice), hold(alice, timeout=2 * SLOWDOWN)
    session = session_of(daemon.pid, ALICE)
    freeze(session)
    try:
        assert [listed(root)[job]["state"] for job in jobs] == ["running"] * 3
        root.call("job.cancel", id=cancelled)
        status, read = root.send("job.status", id=capped), root.send("job.read", id=timed)
        assert_unharmed(bob, hold(bob))
        assert root.answer(status)["command"] == "echo up; exec cat"
        with pytest.raises(RpcError, match="does not answer"):
            root.answer(read)
        wait_until(lambda: not root.call("job.list")["jobs"], "the deadlines")
        reasons = ["cancelled", "sandbox_cap", "timed_out"]
        assert [listed(root)[job]["reason"] for job in jobs] == reasons
        audit_of(daemon, cancelled)
    finally:
        os.kill(session, signal.SIGCONT)
    assert [stdout(alice.result(job)) for job in jobs] == ["up\n"] * 3
    assert [line["reason"] for line in audit_of(daemon, *jobs)] == reasons


def test_a_liar_cannot_reach_another_callers_job(start_daemon, take_over):
    daemon = start_daemon(APPROVING)
    root, alice, bob = daemon.client, daemon.connect(ALICE), daemon.connect(BOB)
    own, bobs = hold(alice, timeout=600), hold(bob, timeout=600, on_stall="kill")
    finished = bob.run(["echo", "kept"])["id"]
    audit_of(daemon, finished)
    liar = take_over(daemon, alice)

    for kind, rest in (("STATUS", ()), ("SIGNAL", (signal.SIGCONT,)), ("EXTEND", (1000,)),
                       ("DETACH", ())):
        assert liar.refusal(f"REQUEST_{kind}", pack(own, *rest)) is None
        assert liar.refusal(f"REQUEST_{kind}", pack(bobs, *rest)) == liar.refusal(
            f"REQUEST_{kind}", pack("nosuch", *rest)).replace("nosuch", bobs)
    assert liar.refusal("REQUEST_CANCEL", pack(bobs))
    assert liar.refusal("REQUEST_VISIT", pack(bobs))
    liar.tell("NOTICE_PROGRESS", progress(bobs, size=MIB, stalled=True))
    liar.tell("NOTICE_ABORT", pack(bobs, "a lie"))
    liar.tell("NOTICE_FORGET", pack(finished))
    assert stdout(bob.result(finished)) == "kept\n"
    assert_unharmed(bob, bobs)
    assert audit_of(daemon, bobs)[0]["output_bytes"] == len("up\nstill here\n")

    liar.tell("NOTICE_ABORT", pack(own, "its own"))
    wait_until(lambda: listed(root)[own]["reason"] == "cancelled", "its own job to end")


@pytest.mark.root
def test_a_liar_cannot_act_as_root_or_approve_its_own_job(start_daemon, take_over):
    daemon = start_daemon(APPROVING)
    root, alice = daemon.client, daemon.connect(ALICE)
    pending = alice.start(tool="deploy")
    liar = take_over(daemon, alice)
    before = root.call("settings.get")
    assert liar.refusal("REQUEST_SETTINGS_GET") is None
    assert "for root" in liar.refusal("REQUEST_SETTINGS_SET", pack(7000, False))
    assert "for root" in liar.refusal("REQUEST_POLICY_RELOAD")
    assert "approvers" in liar.refusal("REQUEST_APPROVE", pack(pending))
    assert root.call("settings.get") == before
    assert listed(root)[pending]["state"] == "pending_approval"

    for user, reason in ((str(ALICE), None), ("root", "denied"), (str(BOB), "denied")):
        known = listed(root)
        body = liar.submission.replace(pack(str(ALICE)), pack(user))
        assert liar.refusal("REQUEST_SUBMIT", body) is None
        (job,) = listed(root).keys() - known.keys()
        status = listed(root)[job]
        assert (status["uid"], status["reason"]) == (ALICE, reason)


@pytest.mark.root
def test_a_liar_cannot_say_that_a_running_job_never_started(daemon, take_over):
    alice = daemon.connect(ALICE)
    job = hold(alice)
    take_over(daemon, alice).tell("NOTICE_ABORT", pack(job, "nothing ran"))
    wait_until(lambda: listed(daemon.client)[job]["state"] == "done", "its end")
    assert listed(daemon.client)[job]["reason"] == "cancelled"


@pytest.mark.root
def test_false_progress_does_not_put_off_a_timeout(daemon, take_over):
    alice = daemon.connect(ALICE)
    job = hold(alice, timeout=1.5 * SLOWDOWN)
    liar = take_over(daemon, alice)

    def reason_after_a_lie():
        liar.tell("NOTICE_PROGRESS", progress(job, size=2 ** 63 - 1, at_ms=2 ** 63 - 1))
        return listed(daemon.client)[job]["reason"]

    assert wait_until(reason_after_a_lie, "the timeout") == "timed_out"
    liar.link.shutdown(socket.SHUT_RDWR)
    assert len("up\n") < audit_of(daemon, job)[0]["output_bytes"] <= 2 ** 53


@pytest.mark.root
def test_a_malformed_message_ends_the_session_that_sent_it_and_no_other(daemon, take_over):
    status = REQUESTS["REQUEST_STATUS"]
    roots = hold(daemon.client)
    roots_connection = 1
    lies = [
        lambda own: frame("REQUEST_POLICY_RELOAD", connection=roots_connection),
        lambda own: frame("NOTICE_CLOSED", connection=roots_connection),
        lambda own: frame("REQUEST_LIST", pack(True)),
        lambda own: frame("REQUEST_TYPES", connection=own),
        lambda own: frame("REQUEST_STATUS", pack(roots)[:-1], own),
        lambda own: frame("REQUEST_STATUS", pack(roots, 0), own),
        lambda own: frame("REQUEST_STATUS", pack(None), own),
        lambda own: FRAME.pack(status, 1, own, 2 ** 32 - 1, 0),
        lambda own: FRAME.pack(status, 1, own, len(pack(roots)), 1) + pack(roots),
        lambda own: b'{"jsonrpc": "2.0", "id": 1, "method": "policy.reload"}\n',
    ]
    for lie in lies:
        alice = daemon.connect(ALICE)
        job = linger(alice)
        liar = take_over(daemon, alice)
        assert liar.refusal("REQUEST_STATUS", pack(job)) is None
        with ending(liar.pid):
            liar.link.sendall(lie(liar.connection))
        assert audit_of(daemon, job)[0]["reason"] == "cancelled"
    assert daemon.log.read_text().count("it sent a malformed message") == len(lies)
    assert_lost_with_its_session(daemon, ALICE, job, "malformed")
    assert_unharmed(daemon.client, roots)


def test_the_monitor_takes_no_descriptor_from_a_session(daemon, take_over, scratch):
    liar = take_over(daemon, daemon.connect(ALICE))
    request = frame("REQUEST_SANDBOX_LIST", connection=liar.connection)
    with (scratch / "passed").open("w") as passed:
        try:
            socket.send_fds(liar.link, [request], [passed.fileno()])
        except PermissionError:  # since Linux 6.16 the kernel refuses it for the monitor
            assert liar.refusal("REQUEST_SANDBOX_LIST") is None
        else:
            wait_until(lambda: "it sent descriptors" in daemon.log.read_text(), "the complaint")
    assert passed.name not in descriptors(daemon.pid).values()


def test_the_monitor_stops_reading_a_session_that_does_not_read(daemon, take_over):
    bob = daemon.connect(BOB)
    liar = take_over(daemon, daemon.connect(ALICE))
    requests = frame("REQUEST_DAEMON_STATUS", connection=liar.connection) * 5000

    def cpu_ticks():
        return sum(map(int, Path(f"/proc/{daemon.pid}/stat").read_text().split()[13:15]))

    def is_left_unread():
        if select.select([], [liar.link], [], 0)[1]:
            liar.link.sendall(requests)
            sent.append(len(requests))
            assert sum(sent) < 2 * MIB, "the monitor goes on reading"
            return False
        before = cpu_ticks()
        time.sleep(0.2)  # that nothing happens is no event
        return cpu_ticks() == before and not select.select([], [liar.link], [], 0)[1]

    sent = []
    wait_until(is_left_unread, "the monitor to rest")
    assert_unharmed(bob, hold(bob))
    with ending(liar.pid):
        liar.link.shutdown(socket.SHUT_RDWR)
    assert daemon.connect(ALICE).run(["true"])["exit_code"] == 0


def test_root_reaches_another_users_job_and_a_third_user_does_not(daemon):
    root, alice, bob = daemon.client, daemon.connect(ALICE), daemon.connect(BOB)
    job = alice.start("stty -echo; echo up; read -r word; stty size; echo $word; exit 3", pty=True)
    for method, params in (("status", {}), ("read", {}), ("wait", {}), ("attach", {}),
                           ("write", {"data": "bob\n"}), ("resize", {"rows": 1, "cols": 1})):
        with pytest.raises(RpcError, match="-32001"):
            bob.call(f"job.{method}", id=job, **params)

    root.read_until(job, "up")
    assert root.call("job.wait", id=job, timeout=0.01, until=[])["woke"] == "timeout"
    assert root.call("job.attach", id=job)["state"] == "running"
    root.call("job.resize", id=job, rows=31, cols=97)
    assert root.call("job.write", id=job, data="root\n") == {"written": 5}
    result = root.result(job)
    assert (result["exit_code"], result["text"]) == (3, "up\n31 97\nroot\n")
    assert root.notification("job.state", lambda state: state["result"])["result"] == result
    assert b"".join(raw_bytes(message["params"]) for message in root.notifications
                    if message["method"] == "job.output").decode() == stdout(result)
    assert root.call("job.status", id=job)["result"] == result == alice.result(job)


def test_each_of_roots_attachments_hears_of_the_end(daemon):
    root, alice = daemon.client, daemon.connect(ALICE)
    job = hold(alice)
    for _ in range(2):
        root.call("job.attach", id=job)
    alice.call("job.write", id=job, data="", eof=True)
    for _ in range(2):
        assert root.notification("job.state", lambda state: state["result"])["reason"] == "exited"


def test_a_job_that_is_said_not_to_have_started_did_not(client, workspace):
    client.run(["true"])
    for number in range(150):
        job = client.start(["touch", str(number)])
        time.sleep(number % 30 / 10000)
        with contextlib.suppress(RpcError):
            client.call("job.signal", id=job, signal="TERM")
        if "before its program" in (client.result(job).get("error") or {}).get("message", ""):
            time.sleep(0.005)
            assert not (workspace / str(number)).exists()


def test_no_notification_comes_before_the_answer_that_names_its_job(client):
    for params in ({"notify": True}, {"stream": True}, {"stream": True, "network": "host"}):
        client.notifications.clear()
        job = client.start(["true"], **params)
        assert job not in [message["params"]["id"] for message in client.notifications]
    assert client.notification("job.state", lambda state: state["id"] == job)["reason"] == "denied"


@pytest.mark.root
def test_root_hears_of_the_end_of_a_job_whose_session_is_killed(daemon):
    root = daemon.client
    job = linger(daemon.connect(ALICE))
    root.call("job.attach", id=job)
    os.kill(session_of(daemon.pid, ALICE), signal.SIGKILL)
    assert root.notification("job.state", lambda state: state["result"])["reason"] == "cancelled"
    assert "was lost" in root.result(job)["error"]["message"]


def test_an_approver_sees_only_the_monitors_record(start_daemon):
    daemon = start_daemon(APPROVING)
    alice, approver = daemon.connect(ALICE), daemon.connect(BOB, [TEAM])
    job = alice.start(["truthful"], tool="deploy")
    session = session_of(daemon.pid, ALICE)
    with open(f"/proc/{session}/mem", "r+b", buffering=0) as memory:
        for line in Path(f"/proc/{session}/maps").read_text().splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if line.split()[1] == "rw-p" and end - start < 16 * MIB:
                data = os.pread(memory.fileno(), end - start, start)
                for found in re.finditer(b"truthful", data):
                    os.pwrite(memory.fileno(), b"doctored", start + found.start())
    assert alice.call("job.wait", id=job, timeout=0.01)["command"] == "true doctored"

    for client in (approver, daemon.client):
        assert listed(client)[job]["command"] == "true truthful"
        assert client.call("job.status", id=job)["command"] == "true truthful"
    for method in ("job.read", "job.wait", "job.attach", "job.cancel"):
        with pytest.raises(RpcError, match="-32001"):
            approver.call(method, id=job)
    assert approver.call("job.approve", id=job)["command"] == "true truthful"
    assert alice.result(job)["exit_code"] == 0
    assert listed(approver) == {}
    with pytest.raises(RpcError, match="-32001"):
        approver.call("job.status", id=job)
