"""Whoever shares a pipe can sleep with its lock held. That holds up the one stream, and no more."""

import contextlib
import ctypes
import os
import signal
import socket
import threading
from pathlib import Path

import pytest

from harness import NOBODY, PATIENCE, SLOWDOWN, processes_with, stderr, stdout, wait_until

STATUS = b'{"jsonrpc": "2.0", "id": 0, "method": "daemon.status"}\n'
MANY = 16
PIDFD_GETFD = 438


@contextlib.contextmanager
def locked(pipe):
    """Holds the lock by splicing into the write end `pipe` from a socket that stays silent."""
    silent, other = socket.socketpair()
    holder = threading.Thread(target=os.splice, args=(silent.fileno(), pipe, 1))
    holder.start()
    try:
        waits_in = Path(f"/proc/self/task/{holder.native_id}/wchan")
        wait_until(lambda: "unix_stream" in waits_in.read_text(), "the lock to be held")
        yield
    finally:
        other.close()
        holder.join()
        silent.close()
        os.close(pipe)


@contextlib.contextmanager
def paused(daemon):
    """The monitor, and its sessions, which read the pipes."""
    children = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text().split()
    pids = [daemon.pid, *set(map(int, children)) & set(processes_with("sandglassd --session"))]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: all(") T " in Path(f"/proc/{pid}/stat").read_text() for pid in pids),
                   "the pause")
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def start_sleeper(client, fd, **params):
    """A job, and a write end of the pipe that is its descriptor `fd`."""
    name = f"sleeper-{os.urandom(8).hex()}"
    job = client.start(f"exec -a {name} sleep 1000", **params)
    pid, = wait_until(lambda: processes_with(f"{name} 1000"), "the job to start")
    if fd == 0:
        return job, os.open(f"/proc/{pid}/fd/0", os.O_WRONLY)
    # The job's very file, so that its own exit is not the last close, and need not wait.
    with open(os.pidfd_open(pid)) as process:
        return job, ctypes.CDLL(None).syscall(PIDFD_GETFD, process.fileno(), fd, 0)


def lock_with_unread_output(stack, daemon, pipe):
    with paused(daemon):
        os.write(pipe, b"held")
        stack.enter_context(locked(pipe))


@pytest.mark.hazard
def test_locked_output_stops_no_other_job_and_arrives_late(daemon, client):
    job, pipe = start_sleeper(client, 1)
    with contextlib.ExitStack() as stack:
        lock_with_unread_output(stack, daemon, pipe)
        assert stdout(client.run("echo other")) == "other\n"
        assert client.run(["sleep", "1000"], timeout=1)["reason"] == "timed_out"
        assert client.call("job.status", id=job)["output"]["stdout"] == 0
    assert client.read_until(job, "held") == "held"


@pytest.mark.hazard
def test_a_job_whose_output_stays_locked_still_gets_its_result(daemon, client):
    job, pipe = start_sleeper(client, 1)
    with contextlib.ExitStack() as stack:
        lock_with_unread_output(stack, daemon, pipe)
        client.call("job.cancel", id=job)
        result = client.result(job)
    assert result["reason"] == "cancelled"
    assert "end of its output may be missing" in result["error"]["message"]


@pytest.mark.hazard
def test_closing_a_locked_pipe_holds_up_nothing(client):
    job, pipe = start_sleeper(client, 2)
    with locked(pipe):
        client.call("job.cancel", id=job)
        assert "missing" not in client.result(job)["error"]["message"]
        assert stdout(client.run("echo other")) == "other\n"


@pytest.mark.hazard
def test_locked_input_waits_alone(client):
    job, pipe = start_sleeper(client, 0, stdin_open=True)
    with locked(pipe):
        write = client.send("job.write", id=job, data="input")
        assert stdout(client.run("cat", stdin="other")) == "other"
    assert client.answer(write) == {"written": 5}


@pytest.mark.hazard
def test_many_locked_pipes_hold_up_neither_their_caller_nor_another(daemon):
    pest = daemon.connect(NOBODY)
    sleepers = [start_sleeper(pest, 1) for _ in range(MANY)]
    with contextlib.ExitStack() as stack:
        for _, pipe in sleepers:
            lock_with_unread_output(stack, daemon, pipe)
        assert stdout(pest.run("echo own")) == "own\n"
        assert stdout(daemon.client.run("echo other")) == "other\n"
    for job, _ in sleepers:
        pest.read_until(job, "held")
    assert stdout(pest.run("echo again")) == "again\n"


def hang_up_with_a_locked_pipe(stack, sender):
    """From Linux 6.16 the kernel refuses it. Before that, the daemon is left to close it."""
    attached, pipe = os.pipe()
    with contextlib.suppress(PermissionError):
        socket.send_fds(sender.sock, [STATUS], [attached])
    os.close(attached)
    # The daemon's is now the last of that file, but the pipe needs a reader.
    stack.callback(os.close, os.open(f"/proc/self/fd/{pipe}", os.O_RDONLY))
    stack.enter_context(locked(pipe))
    sender.close()


@pytest.mark.parametrize("is_read", [True, False], ids=["read", "dropped unread"])
@pytest.mark.hazard
def test_a_locked_pipe_attached_to_a_request_holds_up_nothing(daemon, client, is_read):
    sender = daemon.connect()
    sender.call("daemon.status")
    if not is_read:
        # Its answers pile up until the daemon reads no more from it.
        sender.sock.settimeout(1)
        with contextlib.suppress(TimeoutError):
            while True:
                sender.sock.sendall(STATUS.replace(b"daemon.status", b"rpc.discover") * 100)
        sender.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    with contextlib.ExitStack() as stack:
        with paused(daemon):
            hang_up_with_a_locked_pipe(stack, sender)
        wait_until(lambda: client.call("daemon.status")["gauges"]["connections"] == 1,
                   "the connection to close")
        assert stdout(client.run("echo other")) == "other\n"


@pytest.mark.each_kernel
def test_attached_descriptors_are_refused_and_jobs_under_way_still_answered(daemon, client):
    sender = daemon.connect()
    job = sender.start(["cat"], stdin_open=True)
    waiting = sender.send("job.wait", id=job, until=[])
    sender.call("daemon.status")
    with open(os.devnull) as attached, contextlib.suppress(PermissionError):
        socket.send_fds(sender.sock, [STATUS], [attached.fileno()])
        assert "descriptors cannot be sent" in sender.receive()["error"]["message"]
    client.call("job.write", id=job, data="whole", eof=True)
    assert stdout(sender.answer(waiting)["result"]) == "whole"


@pytest.mark.hazard
def test_a_locked_pipe_in_a_connection_not_yet_accepted_holds_up_no_stop(daemon, client):
    job = client.start(["sleep", "1000"])
    with contextlib.ExitStack() as stack:
        with paused(daemon):
            os.kill(daemon.pid, signal.SIGTERM)
            # More than the daemon accepts in the turn in which it hears of the signal.
            waiting = [daemon.connect() for _ in range(300)]
            hang_up_with_a_locked_pipe(stack, waiting[-1])
        wait_until(lambda: [line["id"] for line in daemon.audit()] == [job], "the job's end")
    assert daemon.process.wait(PATIENCE) == 0


# It sleeps in splice() with the locks of both its output pipes, and leaves output unread in each.
LOCKS_ITS_OWN_OUTPUT = """import os, signal, socket, threading
signal.signal(signal.SIGTERM, signal.SIG_IGN)
silent, other = socket.socketpair()
def hold(fd):
    os.write(fd, b"held")
    os.splice(silent.fileno(), fd, 1)
print("ready", flush=True)
os.read(0, 1)
for fd in (1, 2):
    threading.Thread(target=hold, args=(fd,)).start()"""


def start_locker(daemon, client, **params):
    """A sandboxed job that holds its locks before the daemon can read what it wrote."""
    name = f"locker-{os.urandom(8).hex()}"
    job = client.start(["/usr/bin/python3", "-ISc", LOCKS_ITS_OWN_OUTPUT, name], stdin_open=True,
                       **params)
    client.read_until(job, "ready")
    pid, = processes_with(name)
    with paused(daemon):
        Path(f"/proc/{pid}/fd/0").write_text("\n")
        wait_until(lambda: sum("unix_stream" in path.read_text()
                               for path in Path(f"/proc/{pid}/task").glob("*/wchan")) == 2,
                   "both locks to be held")
    return job


@pytest.mark.parametrize("reason", ["cancelled", "stalled"])
def test_a_sandboxed_job_that_locks_its_output_harms_nobody_and_is_killed(start_daemon, reason):
    daemon = start_daemon('grace = "100ms"')
    pest = daemon.connect(NOBODY)
    job = start_locker(daemon, pest, stall=3 * SLOWDOWN if reason == "stalled" else 1000,
                       on_stall="kill")
    assert pest.call("job.status", id=job)["output"]["stdout"] == len("ready\n")
    for neighbour in (pest, daemon.client):
        assert stdout(neighbour.run("cat", stdin="other")) == "other"
    if reason == "cancelled":
        pest.call("job.cancel", id=job)
    result = pest.result(job)
    assert (result["reason"], result["signal"]) == (reason, "SIGKILL")
    assert (stdout(result), stderr(result)) == ("ready\nheld", "held")


@pytest.mark.host
def test_sandboxed_jobs_that_hold_many_locks_stop_no_other_caller(start_daemon):
    daemon = start_daemon('grace = "100ms"')
    pest = daemon.connect(NOBODY)
    jobs = [start_locker(daemon, pest) for _ in range(MANY // 2)]
    assert stdout(daemon.client.run("cat", stdin="other")) == "other"
    for job in jobs:
        pest.call("job.cancel", id=job)
    assert [stdout(pest.result(job)) for job in jobs] == ["ready\nheld"] * len(jobs)
    assert stdout(pest.run("echo again")) == "again\n"
