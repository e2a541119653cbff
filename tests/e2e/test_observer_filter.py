"""The observer runs under a seccomp allow-list, which refuses nothing that it needs."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import NOBODY, PATIENCE, ROOTLESS, wait_until

pytestmark = pytest.mark.parametrize(
    "sampler", [pytest.param("ebpf", marks=pytest.mark.kernel), "proc"])

CAP_DAC_READ_SEARCH, CAP_SYS_PTRACE = 2, 19

# It holds one of each thing that the observer inspects, and waits with a timer in its memory.
HOLDS_EVERYTHING = """
import mmap, os, select, socket
listener = socket.socket(socket.AF_UNIX)
listener.bind("/tmp/listener")
listener.listen()
pair, pipe = socket.socketpair(), os.pipe()
os.write(pipe[1], b"the job's own data")
memfd = os.memfd_create("held")
os.write(memfd, bytes(20 << 20))
mapped = mmap.mmap(memfd, 0)
mapped.find(b"x")
print("output", flush=True)
for _ in range(2):
    if os.fork() == 0:
        mapped.find(b"x")
        break
select.select([listener], [], [], 1000)
"""


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}


def sampling_observer(daemon):
    """Starts a job that stays, and returns the observer's pid once it has sampled that job."""
    job = daemon.client.start("sleep 1000", stall="1s", on_stall="notify")
    wait_until(lambda: daemon.client.call("job.status", id=job)["diagnosis"], "a diagnosis")
    for children in Path(f"/proc/{daemon.pid}/task").glob("*/children"):
        for pid in children.read_text().split():
            with contextlib.suppress(OSError):
                if status_of(pid)["Name"] == "sandglass-watch":
                    return int(pid)
    pytest.fail("the daemon has no observer")


def test_the_observer_has_a_filter_and_two_capabilities(start_daemon, sampler):
    status = status_of(sampling_observer(start_daemon(args=["--sampler", sampler])))
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    # In a container these tests have a filter too.
    assert int(status["Seccomp_filters"]) == int(status_of("self")["Seccomp_filters"]) + 1
    assert int(status["CapPrm"], 16) == (
        0 if ROOTLESS else 1 << CAP_DAC_READ_SEARCH | 1 << CAP_SYS_PTRACE)


@pytest.mark.host
def test_no_call_is_refused_and_no_pipe_or_terminal_is_read(start_daemon, scratch, workspace,
                                                            sampler):
    (workspace / "searched").mkdir()
    os.chown(workspace, NOBODY, NOBODY)
    daemon = start_daemon(args=["--sampler", sampler])
    observer, log = sampling_observer(daemon), scratch / "trace"
    with subprocess.Popen(["strace", "-qqfy", "-o", log, "-p", str(observer)]) as tracer:
        try:
            wait_until(lambda: status_of(observer)["TracerPid"] != "0", "strace to attach")
            result = daemon.client.run(["/usr/bin/python3", "-ISc", HOLDS_EVERYTHING],
                                       stall="3s", memory="64M")
            loop = daemon.connect(NOBODY).run(["perl", "-e", "sleep 1 while 1"], stall="3s")
        finally:
            tracer.terminate()
            tracer.wait(PATIENCE)
    assert result["reason"] == "stalled" and "/tmp/listener" in result["error"]["message"]
    assert loop["reason"] == "stalled"

    trace = log.read_text()
    assert not re.findall(r".*ENOSYS.*", trace)
    assert not re.findall(r"\b(?:p?read\w*|splice|tee)\(\d+<(?:pipe:|/dev/pt).*", trace)
    # The controls: the job led it through its rarer calls, and strace names a copied pipe.
    expected = {"clone", "pidfd_getfd", "process_vm_readv", "getpeername", "close_range"}
    if result["limits"]["enforced_by"] == "sampler":
        expected |= {"kcmp", "statx", "statfs", "memfd_create"}
    assert expected <= set(re.findall(r"^\d+ +(\w+)\(", trace, re.MULTILINE))
    assert re.search(r"ioctl\(\d+<pipe:.*FIONREAD", trace)
    if sampler == "ebpf":
        assert "BPF_MAP_UPDATE_ELEM" in trace and "BPF_ITER_CREATE" in trace
        assert not re.findall(r"bpf\(.* = -1 EPERM.*", trace)
    else:
        assert re.search(r'openat\(.*"searched"', trace)
