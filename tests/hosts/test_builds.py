"""Healthy work is left to finish, and a hang is explained. These really wait."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from hosts import Claude, Codex, Gemini, OpenCode
from machine import Machine

BUILD = """import sys, time
end = time.monotonic() + int(sys.argv[1])
with open("objects", "wb", buffering=0) as objects:
    while time.monotonic() < end:
        objects.write(b"code" * 1024)
        time.sleep(0.2)
print("linked")
"""


def build(host, machine, seconds):
    machine.write("build.py", BUILD)
    with host(machine) as session:
        return session.shell(f"python3 build.py {seconds}", seconds)


# Codex's own shell has no timeout, so it has no control. Its figure is that for an MCP call.
@pytest.mark.timeout(900)
@pytest.mark.parametrize("host, usual_timeout, complaint", [
    (Gemini, 300, "exceeded the timeout"), (Codex, 60, None),
    (Claude, 120, "did not complete within"), (OpenCode, 120, "exceeding timeout")])
def test_a_silent_build_outlives_the_usual_timeout(host, usual_timeout, complaint, machine):
    seconds = usual_timeout + 10
    machine.set_up(host, "--stall 20s")
    with contextlib.closing(Machine()) as other, ThreadPoolExecutor() as pool:
        control = complaint and pool.submit(build, host, other, seconds)
        assert "linked" in build(host, machine, seconds)
        if control:
            assert complaint in control.result() and "linked" not in control.result()


def test_a_hang_comes_back_explained(host, machine):
    machine.set_up(host, "--stall 3s")
    with host(machine) as session:
        answer = session.shell("exec 8>gate; flock 8; flock gate true 8>&-")
        assert "stalled" in answer and "waits for a lock on gate, held by" in answer
        machine.sh("flock --nonblock gate true")
