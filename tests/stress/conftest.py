"""Every scenario takes `rig`, which checks the invariants once the scenario is over."""

import contextlib
import ctypes
import os
import resource
import subprocess
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("daemon_parts", "errands", "rig", "scene")
from rig import FULL, SEED, Rig  # noqa: E402
from scene import Scene  # noqa: E402

pytest_plugins = ["selection"]

CLONE_NEWNS = 0x20000
PR_SET_CHILD_SUBREAPER = 36


def pytest_configure(config):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNS) or libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise pytest.UsageError(f"the stress tests need root: {os.strerror(ctypes.get_errno())}")
    # Cut off from the host, then shared as under systemd, so that a mount that leaks shows here.
    for propagation in ("--make-rprivate", "--make-rshared"):
        subprocess.run(["mount", propagation, "/"], check=True)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{'full' if FULL else 'short'} form, SEED={SEED}")


@pytest.fixture
def rig():
    with tempfile.TemporaryDirectory(prefix="sandglass-stress-") as name:
        os.chmod(name, 0o755)
        made = Rig(Path(name))
        try:
            yield made
            made.check()
        finally:
            made.abandon()
            for daemon in made.daemons:
                print(daemon.log.read_text(errors="replace")[-4000:])


@pytest.fixture
def daemon(rig):
    return rig.start()


@pytest.fixture
def scene(rig):
    with contextlib.closing(Scene(rig)) as made:
        yield made
