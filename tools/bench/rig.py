"""What the measurements share: a workspace, a daemon with the default policy, and the C driver."""

import contextlib
import json
import math
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("SANDGLASS_BUILD", "build")
DRIVER = str(BUILD / "bench-driver")
CLI = str(BUILD / "sandglass")
SLOTS = 2000
START_LIMIT_S = 30


def commit_all(folder: str) -> None:
    git = ["git", "-C", folder, "-c", "user.name=Bench", "-c", "user.email=bench@example.com"]
    subprocess.run([*git, "add", "."], check=True)
    subprocess.run([*git, "commit", "-qm", "Add files"], check=True)


def make_workspace(folder: str) -> None:
    """An ordinary repository: git's own templates, a few files and one commit."""
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    Path(folder, "src").mkdir()
    for name in ("README.md", "LICENSE", "src/main.txt", "src/util.txt"):
        Path(folder, name).write_text(f"This is {name}.\n")
    commit_all(folder)


def give(folder: str, uid: int, gid: int) -> None:
    subprocess.run(["chown", "-R", f"{uid}:{gid}", folder], check=True)


def percentile(samples: Sequence[float], share: float) -> float:
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


def drive(*arguments: object, driver: Sequence[str] = (DRIVER,)) -> list[list[int]]:
    """The numbers on each line that the driver prints."""
    output = subprocess.check_output([*driver, *map(str, arguments)], text=True)
    return [[int(word) for word in line.split()] for line in output.splitlines()]


def request(method: str, **params: object) -> bytes:
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    return line.encode() + b"\n"


class Daemon:
    """A daemon and one connection. Jobs run in the current folder."""

    def __init__(self, pid: int, path: Path, connection: socket.socket) -> None:
        self.pid = pid
        self.socket = str(path)
        self._connection = connection
        self._answers = connection.makefile("rb")

    def call(self, method: str, **params: object) -> Any:
        self._connection.sendall(request(method, **params))
        answer = json.loads(self._answers.readline())
        if "error" in answer:
            raise RuntimeError(f"{method}: {answer['error']['message']}")
        return answer["result"]

    def start_quiet_jobs(self, count: int) -> None:
        """Starts that many jobs that do nothing, and returns once each has said that it is up."""
        jobs = [self.call("job.start", command="echo; exec sleep infinity")["id"]
                for _ in range(count)]
        for job in jobs:
            status = self.call("job.wait", id=job, until=["output"], stdout_offset=0)
            if status["state"] != "running":
                raise RuntimeError(f"a quiet job did not start: {status}")


@contextlib.contextmanager
def daemon(prefix: Sequence[str] = ()) -> Iterator[Daemon]:
    folder = Path.cwd().parent
    path = folder / "socket"
    process = subprocess.Popen(
        [*prefix, BUILD / "sandglassd", "--socket", path, "--policy", folder / "policy.toml",
         "--state-dir", folder / "state"], env={**os.environ, "SANDGLASS_SLOTS": str(SLOTS)})
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            give_up = time.monotonic() + START_LIMIT_S
            while connection.connect_ex(str(path)):
                if process.poll() is not None or time.monotonic() > give_up:
                    raise RuntimeError("sandglassd did not start")
                time.sleep(0.01)
            yield Daemon(process.pid, path, connection)
    finally:
        process.terminate()
        process.wait()
