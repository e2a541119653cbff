"""However much a job reads of a stdin that it shares, the next reader gets the rest."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until

DATA = os.urandom(5 << 20)


@pytest.fixture(params=["pipe", "socket", "file"])
def source(request, scratch):
    (scratch / "in").write_bytes(DATA)
    if request.param == "file":
        ends = os.open(scratch / "in", os.O_RDONLY), os.open(os.devnull, os.O_WRONLY)
    else:
        ends = os.pipe() if request.param == "pipe" else [e.detach() for e in socket.socketpair()]
    with subprocess.Popen(["cat", scratch / "in"], stdout=ends[1]), open(ends[0], "rb") as ours:
        os.close(ends[1])
        yield ours


def test_each_job_goes_on_where_the_last_one_stopped_reading(cli, daemon, source):
    at = 0
    for length, then in [(70001, ""), (2000003, "; sleep 0.1"), (65536, "; exec <&-"), (1, "")]:
        done = cli("run", "-c", f"head -c {length}{then}", daemon=daemon, stdin=source, text=False)
        assert (done.returncode, done.stdout) == (0, DATA[at:at + length])
        at += length
    assert source.read() == DATA[at:]


def beside_a_reader(cli, daemon, workspace, source, command):
    """Takes 10 bytes once the job has been offered them, and only then lets it go on."""
    script = "until read -t 0; do sleep .01; done; : >offered; until [ -e go ]; do sleep .01; done"
    with ThreadPoolExecutor() as pool:
        job = pool.submit(cli, "run", "-c", f"{script}; {command}", daemon=daemon, stdin=source,
                          cwd=workspace, text=False)
        wait_until((workspace / "offered").exists, "the job's input")
        assert os.read(source.fileno(), 10) == DATA[:10]
        (workspace / "go").touch()
        return job.result()


def test_a_job_that_does_not_read_is_no_trouble_to_another_reader(cli, daemon, workspace, source):
    assert beside_a_reader(cli, daemon, workspace, source, "true").returncode == 0
    assert source.read() == DATA[10:]


@pytest.mark.parametrize("command", ["cat", "head -c 20", "head -c 4096"])
def test_two_readers_at_once_are_an_error_and_the_rest_stays(cli, daemon, workspace, source,
                                                             command):
    done = beside_a_reader(cli, daemon, workspace, source, command)
    assert done.returncode == 125 and b"another process read stdin" in done.stderr
    assert (done.stdout + source.read()).endswith(DATA[10:])
