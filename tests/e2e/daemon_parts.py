"""Finds a daemon's processes and files, and reads a job's output back against what it printed."""

import contextlib
import ctypes
import os
import select
import signal
import socket
import subprocess
from pathlib import Path

from harness import BUILD, PATIENCE, Client, environment, raw_bytes, wait_until

KIB, MIB = 1 << 10, 1 << 20
ALICE, BOB = os.geteuid() or 61001, 61002
ROOTS_SESSION_UID = 65535
SYS_PIDFD_GETFD = 438


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def family(pid):
    """The status of a process and of each of its live descendants, by pid."""
    everyone = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            everyone[int(name)] = status_of(name)
    members = [pid]
    for parent in members:
        members += [child for child, status in everyone.items() if int(status["PPid"]) == parent]
    return {member: everyone[member] for member in members if everyone[member]["State"][0] != "Z"}


def session_of(monitor, uid):
    (pid,) = [pid for pid, status in family(monitor).items() if status["Name"] == "sandglass-sess"
              and int(status["Uid"].split()[0]) == (uid or os.geteuid() or ROOTS_SESSION_UID)]
    return pid


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: status_of(pid)["State"][0] == "T", "the process to stop")


@contextlib.contextmanager
def ending(*pids):
    """Leaving the block waits for these processes to exit."""
    pidfds = [os.pidfd_open(pid) for pid in pids]
    try:
        yield
        for pidfd in pidfds:
            assert select.select([pidfd], [], [], PATIENCE)[0], "a process did not exit"
    finally:
        for pidfd in pidfds:
            os.close(pidfd)


def crash(process, with_sessions=False):
    """Kills a monitor, and waits for its sessions. Only the next daemon removes its cgroups."""
    sessions = [pid for pid, status in family(process.pid).items()
                if status["Name"] == "sandglass-sess"]
    with ending(*sessions):
        freeze(process.pid)
        for pid in sessions if with_sessions else ():
            os.kill(pid, signal.SIGKILL)
        process.kill()
        process.wait()


def descriptors(pid):
    """What each of the process's descriptors refers to, by number."""
    found = {}
    with contextlib.suppress(FileNotFoundError):
        for path in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found[int(path.name)] = os.readlink(path)
    return found


def copy_descriptor(pid, number):
    pidfd = os.pidfd_open(pid)
    copy = ctypes.CDLL(None, use_errno=True).syscall(SYS_PIDFD_GETFD, pidfd, number, 0)
    os.close(pidfd)
    if copy < 0:
        raise OSError(ctypes.get_errno(), "pidfd_getfd")
    return copy


def peers_of(sock, pid):
    """The numbers of the process's descriptors that are the other end of `sock`."""
    if not sock.getsockname():
        sock.bind("")  # the kernel picks an abstract name
    found = []
    for number, target in descriptors(pid).items():
        if target.startswith("socket:"):
            with contextlib.suppress(OSError), socket.socket(
                    fileno=copy_descriptor(pid, number)) as other:
                if other.getpeername() == sock.getsockname():
                    found.append(number)
    return found


@contextlib.contextmanager
def stdio_daemon(state, workspace, *args, env=None):
    """Gives the process of `sandglassd --stdio`, and its client."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen([BUILD / "sandglassd", "--stdio", "--state-dir", state, *args],
                                   stdin=theirs, stdout=theirs, env=environment(**(env or {})))
    client = Client(ours, workspace)
    try:
        yield process, client
    finally:
        client.close()
        if process.poll() is None:
            process.terminate()
        process.wait(PATIENCE)


@contextlib.contextmanager
def small_disk(path, size):
    """Mounts a tmpfs in a new namespace. Gives a prefix that enters it, and our way to the disk."""
    path.mkdir(parents=True)
    script = f"mount -t tmpfs -o size={size},mode=700 disk {path} && echo mounted && exec cat"
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        yield (["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"],
               Path(f"/proc/{holder.pid}/root{path}"))


def fill(disk):
    room = os.statvfs(disk)
    (disk / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize))
    assert os.statvfs(disk).f_bavail == 0


def files_with(folder, marker):
    found = []
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with contextlib.suppress(FileNotFoundError):
            if marker in path.read_bytes():
                found.append(path)
    return found


def new_marker():
    return os.urandom(12).hex()


def write_sample(path, size):
    """Writes and returns lines of text of which no two are alike."""
    data = os.urandom(size // 2).hex("\n", 32).encode()[:size]
    path.write_bytes(data)
    path.chmod(0o644)
    return data


def read_back(client, job, printed, stream="stdout"):
    """Checks every byte that job.read gives, and returns the sizes of head, gap and tail."""
    head = gap = tail = 0
    while True:
        chunk = client.call("job.read", id=job, stream=stream, offset=head + gap + tail,
                            max_bytes=MIB)
        data = raw_bytes(chunk)
        assert not (gap and chunk["dropped"]), "a second gap"
        gap += chunk["dropped"]
        assert chunk["offset"] == head + gap + tail
        is_right = data == printed[chunk["offset"]:chunk["next_offset"]]
        assert is_right, f"wrong bytes from offset {chunk['offset']}"
        head, tail = (head, tail + len(data)) if gap else (head + len(data), 0)
        if chunk["eof"]:
            return head, gap, tail


def wait_for_output(client, job, size):
    """Waits until the session has taken in that much of stdout, without collecting the job."""
    wait_until(lambda: listed(client)[job]["output"]["stdout"] >= size, "the job's output")


def listed(client):
    """Each job's status by id. Unlike job.status and job.wait, this collects no result."""
    return {status["id"]: status for status in client.call("job.list", all=True)["jobs"]}


def leave_uncollected(client, what, **params):
    """Runs a job to its end, and returns its id."""
    job = client.start(what, detach=True, **params)
    wait_until(lambda: listed(client)[job]["state"] == "done", "the job to end")
    return job


def audit_of(daemon, *jobs):
    """Waits for a line for each of the jobs, checks that it has only one, and returns them."""
    wait_until(lambda: {line["id"] for line in daemon.audit()} >= set(jobs), "the audit lines")
    lines = [line for job in jobs for line in daemon.audit() if line["id"] == job]
    assert [line["id"] for line in lines] == list(jobs)
    return lines
