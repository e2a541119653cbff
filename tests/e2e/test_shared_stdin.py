"""However much a job reads of a stdin that it shares, the next reader gets the rest."""

import os
import socket
import subprocess

import pytest

DATA = os.urandom(5 << 20)


@pytest.mark.parametrize("kind", ["pipe", "socket", "file"])
def test_each_job_goes_on_where_the_last_one_stopped_reading(cli, daemon, scratch, kind):
    (scratch / "in").write_bytes(DATA)
    if kind == "file":
        ours, theirs = os.open(scratch / "in", os.O_RDONLY), os.open(os.devnull, os.O_WRONLY)
    else:
        ours, theirs = os.pipe() if kind == "pipe" else (e.detach() for e in socket.socketpair())
    with subprocess.Popen(["cat", scratch / "in"], stdout=theirs), open(ours, "rb") as source:
        os.close(theirs)
        at = 0
        for length, then in [(70001, ""), (2000003, "; sleep 0.1"), (65536, "; exec <&-"), (1, "")]:
            done = cli("run", "-c", f"head -c {length}{then}", daemon=daemon, stdin=source,
                       text=False)
            assert done.stdout == DATA[at:at + length]
            at += length
        assert source.read() == DATA[at:]
