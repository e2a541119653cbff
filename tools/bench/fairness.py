"""What one caller's jobs lose while another caller asks for all that it can."""

import multiprocessing
import os
import pwd
import socket
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from tools.bench.crowd import Crowd
from tools.bench.rig import Daemon, daemon, request
from tools.bench.table import Row

CONNECTIONS = 500
JOBS = 40
JOB_GAP_S = 0.02
WARM_UP_S = 1


def pester(path: str, kind: str) -> None:
    """As another user, repeats one costly request on every connection, until it is killed."""
    os.setuid(pwd.getpwnam("nobody").pw_uid)
    sockets = [socket.socket(socket.AF_UNIX) for _ in range(CONNECTIONS)]
    for sock in sockets:
        sock.connect(path)
    if kind == "results":
        job = Daemon(0, Path(path), sock).call("job.run", command="head -c 5M /dev/urandom")["id"]
        line = request("job.status", id=job)
    elif kind == "requests":
        line = request("policy.explain", command="#" * (1 << 20))
    else:
        line = request("daemon.status") * 100
    crowd = Crowd(sockets, line)
    while True:
        crowd.push()


def job_times_ms(served: Daemon) -> list[float]:
    times = []
    for _ in range(JOBS):
        time.sleep(JOB_GAP_S)
        start = time.monotonic()
        if served.call("job.run", argv=["/bin/echo", "up"])["text"] != "up\n":
            raise RuntimeError("a job failed beside the other caller")
        times.append(1000 * (time.monotonic() - start))
    return times


def neighbour() -> Iterator[Row]:
    """40 runs of /bin/echo, 20 ms apart, alone and then while `nobody` repeats on 500 connections
    `daemon.status`, a `policy.explain` of a 1 MiB script, or a `job.status` with 5 MiB of binary
    output."""
    os.chmod("..", 0o755)
    for kind, what in (("status", "small requests"), ("requests", "1 MiB requests"),
                       ("results", "5 MiB results")):
        with daemon() as served:
            os.chmod(served.socket, 0o666)
            alone = statistics.median(job_times_ms(served))
            pest = multiprocessing.Process(target=pester, args=(served.socket, kind))
            pest.start()
            try:
                time.sleep(WARM_UP_S)
                times = job_times_ms(served)
                if not pest.is_alive():
                    raise RuntimeError("the other caller stopped early")
            finally:
                pest.kill()
                pest.join()
        yield Row(f"A job beside a flood of {what}", statistics.median(times), "ms", "alone", alone)
