"""Drives the built programs as a host would: a daemon, RPC clients and the CLI."""

import base64
import contextlib
import glob
import json
import os
import pwd
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("SANDGLASS_BUILD", "build")
# Hogs run where this holds, so it is the firmware's word, which tools/guest/boot.sh gives QEMU.
PRODUCT_NAME = Path("/sys/class/dmi/id/product_name")
IN_GUEST = PRODUCT_NAME.exists() and PRODUCT_NAME.read_text() == "sandglass-test-guest\n"
# Multiply a window or a timeout by this wherever real work has to fit inside it.
SLOWDOWN = float(os.environ.get("SANDGLASS_TEST_SLOWDOWN", "1"))
PATIENCE = 30 * SLOWDOWN
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Under tools/testing/as_user.sh every daemon is without root, and one user plays every part.
ROOTLESS = os.geteuid() != 0
NOBODY = os.geteuid() if ROOTLESS else pwd.getpwnam("nobody").pw_uid
# Prefixes: to set a scene as root, and then to run the product as whoever runs the tests.
AS_ROOT = [os.getenv("SANDGLASS_SETPRIV"), "--reuid=0", "--regid=0", "--keep-groups"] * ROOTLESS
AS_TESTER = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] * ROOTLESS


def need_root(why="it takes root, or a second user"):
    if ROOTLESS:
        pytest.skip(why)


def environment(**extra):
    """A small environment for our programs, free of sudo's variables and the tester's own."""
    kept = {k: v for k, v in os.environ.items() if k.endswith("SAN_OPTIONS")}
    return {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **kept, **extra}


def as_user(uid):
    """Arguments for subprocess that run a program as `uid`, whose gid is the same number."""
    if uid in (0, os.geteuid()):
        return {}
    need_root()
    return {"user": uid, "group": uid, "extra_groups": []}


def in_own_pid_namespace(script):
    """For a job that signals pid 1 or -1: exits 99 instead, unless the host is out of its reach."""
    return (f'case $(readlink /proc/self/ns/pid) in "{os.readlink("/proc/self/ns/pid")}") exit 99;;'
            f' pid:*) ;; *) exit 99;; esac; {script}')


def wait_until(probe, what, patience=PATIENCE):
    """Returns the first true value of probe(), for a state that sends no event."""
    deadline = time.monotonic() + patience
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def with_time_to_get_ready(attempt, was_ready):
    """Returns attempt(timeout), tried with longer timeouts until was_ready() holds for the outcome.

    A timeout includes the launch, so on a busy machine it can pass before the job is set for it.
    """
    for seconds in (1, 3, 9):
        outcome = attempt(seconds * SLOWDOWN)
        if was_ready(outcome):
            break
    return outcome


def cgroup_root():
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        if " - cgroup2 " in line:
            return Path(line.split()[4])
    raise AssertionError("cgroup v2 is not mounted")


def own_cgroup():
    """Where our daemons make their trees. In a container, the first moves us to a leaf."""
    path = Path("/proc/self/cgroup").read_text().split("0::/")[1].rstrip("\n")
    return cgroup_root() / path.removesuffix("sandglass.leaf")


def cgroup_trees(daemon_pid):
    return list(own_cgroup().glob(f"sandglass.{daemon_pid}.*"))


def processes_with(marker):
    """Host pids whose command line holds `marker`."""
    found = []
    for path in glob.glob("/proc/[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if marker.encode() in Path(path).read_bytes().replace(b"\0", b" "):
                found.append(int(path.split("/")[2]))
    return found


def descriptor_count(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def raw_bytes(stream):
    """The bytes of a result's `raw.stdout` or `raw.stderr`, or of a chunk."""
    data = stream["data"]
    return base64.b64decode(data) if stream["encoding"] == "base64" else data.encode()


def stdout(result):
    return raw_bytes(result["raw"]["stdout"]).decode()


def stderr(result):
    return raw_bytes(result["raw"]["stderr"]).decode()


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['message']}")
        self.code, self.message, self.data = error["code"], error["message"], error.get("data")


class HungUp(AssertionError):
    pass


class Client:
    """One connection. `workspace` is the default for run() and start()."""

    def __init__(self, sock, workspace=None):
        self.sock = sock
        self.sock.settimeout(3 * PATIENCE)
        self.workspace = workspace
        self.fds = []
        self.notifications = []
        self._answers = {}
        self._pending = bytearray()
        self._last_id = 0

    def close(self):
        self.sock.close()
        while self.fds:
            os.close(self.fds.pop())

    def receive(self):
        """The next message, or None at the end of the connection."""
        searched = 0
        while (end := self._pending.find(b"\n", searched)) < 0:
            searched = len(self._pending)
            data, fds, _, _ = socket.recv_fds(self.sock, 1 << 16, 8)
            if not data:
                return None
            self._pending += data
            self.fds += fds
        message = json.loads(self._pending[:end])
        del self._pending[:end + 1]
        return message

    def _file_next(self):
        message = self.receive()
        if message is None:
            raise HungUp("the daemon closed the connection")
        if "method" in message:
            self.notifications.append(message)
        elif message["id"] is None:
            raise RpcError(message["error"])
        else:
            self._answers[message["id"]] = message

    def send(self, method, /, **params):
        """Sends a request, and returns its id for answer()."""
        self._last_id += 1
        request = {"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params}
        self.sock.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
        return self._last_id

    def answer(self, request_id):
        while request_id not in self._answers:
            self._file_next()
        message = self._answers.pop(request_id)
        if "error" in message:
            raise RpcError(message["error"])
        return message["result"]

    def call(self, method, /, **params):
        return self.answer(self.send(method, **params))

    def notification(self, method, wanted=lambda params: True):
        """Takes the first notification of that method whose parameters are wanted."""
        seen = 0
        while True:
            for message in self.notifications[seen:]:
                if message["method"] == method and wanted(message["params"]):
                    self.notifications.remove(message)
                    return message["params"]
            seen = len(self.notifications)
            self._file_next()

    def job(self, what, **params):
        """Parameters for a job: `what` is a shell line, a list of arguments, or None."""
        if what is not None:
            params["command" if isinstance(what, str) else "argv"] = what
        if self.workspace and "sandbox" not in params:
            params.setdefault("workspace", self.workspace)
        return params

    def run(self, what=None, **params):
        """Runs a job and returns its result."""
        return self.call("job.run", **self.job(what, **params))

    def start(self, what=None, **params):
        """Starts a job and returns its id."""
        return self.call("job.start", **self.job(what, **params))["id"]

    def result(self, job_id):
        return self.call("job.wait", id=job_id, until=[])["result"]

    def read_until(self, job_id, text):
        """Waits until the job's stdout holds `text`, and returns all of it so far."""
        while True:
            chunk = self.call("job.read", id=job_id)
            if text in raw_bytes(chunk).decode(errors="replace"):
                return chunk["text"]
            assert not chunk["eof"], f"no {text!r} in {self.result(job_id)}"
            self.call("job.wait", id=job_id, stdout_offset=chunk["next_offset"], until=["output"])


class Daemon:
    """A daemon with its own socket, policy and state in `folder`. Any user may connect.

    Its `client` is root's, or that of `uid`.
    """

    def __init__(self, folder, policy="", args=(), env=None, prefix=(), workspace=None, uid=0):
        if "ebpf" in args:
            need_root("eBPF needs root")
        self.folder = Path(folder)
        self.socket = self.folder / "socket"
        self.state = self.folder / "state"
        self.policy = self.folder / "policy.toml"
        self.log = self.folder / "log"
        self.workspace = workspace
        self._uid = uid
        self._clients = []
        self.policy.write_text(policy)
        self.policy.chmod(0o644)
        command = [*prefix, BUILD / "sandglassd", "--socket", self.socket, "--socket-mode", "666",
                   "--state-dir", self.state, "--policy", self.policy, *args]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log, env=environment(**(env or {})))
        self.pid = wait_until(self._try_connect, "the daemon's socket")

    def _try_connect(self):
        assert self.process.poll() is None, f"the daemon did not start: {self.log.read_text()}"
        with contextlib.suppress(FileNotFoundError, ConnectionError):
            if self._uid:
                with socket.socket(socket.AF_UNIX) as probe:
                    probe.connect(str(self.socket))
            self.client = self.connect(self._uid)
            return self.client.call("daemon.status")["pid"]

    def connect(self, uid=0, groups=(), workspace=None):
        """A new client. The daemon sees it as `uid`, with the gid of the same number."""
        sock = socket.socket(socket.AF_UNIX)
        client = Client(sock, workspace or self.workspace)
        self._clients.append(client)
        if as_user(uid) or groups:
            need_root()
            # The peer's identity is fixed at connect(), so a child connects the shared socket.
            # It stays until it is answered, as the daemon refuses a peer that has vanished.
            script = """import socket, sys
s = socket.socket(fileno=0)
s.setblocking(True)
s.connect(sys.argv[1])
s.sendall(b'{"jsonrpc": "2.0", "id": 0, "method": "sandbox.list"}\\n')
s.recv(1, socket.MSG_PEEK)
s.setblocking(False)"""
            subprocess.run(["/usr/bin/python3", "-ISc", script, self.socket], stdin=sock, cwd="/",
                           check=True, user=uid, group=uid, extra_groups=list(groups))
            client.answer(0)
        else:
            sock.connect(str(self.socket))
        return client

    def audit_lines(self):
        """The audit log's lines so far. A job's line is written just after its result."""
        path = self.state / "audit.jsonl"
        return path.read_bytes().split(b"\n")[:-1] if path.exists() else []

    def audit(self, start=0):
        return [json.loads(line) for line in self.audit_lines()[start:]]

    def stop(self):
        """Stops it, unless the test already has, and checks that it left nothing behind."""
        for client in self._clients:
            client.close()
        if self.process.poll() is not None:
            return
        os.kill(self.pid, signal.SIGTERM)
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        assert status == 0, self.log.read_text()
        assert not cgroup_trees(self.pid), "the daemon left its cgroup behind"
