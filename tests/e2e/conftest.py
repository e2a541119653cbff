"""Fixtures for the end-to-end tests."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import AS_ROOT, BUILD, NOBODY, PATIENCE, ROOTLESS, Daemon, as_user, environment

pytest_plugins = ["guarding", "internet", "selection"]


def pytest_configure(config):
    if ROOTLESS and "SANDGLASS_SETPRIV" not in os.environ:
        raise pytest.UsageError("the end-to-end tests need root: run `sudo make test`")


@pytest.fixture(scope="session", autouse=True)
def children_get_no_capabilities():
    pr_cap_ambient, clear_all = 47, 4
    assert ctypes.CDLL(None).prctl(pr_cap_ambient, clear_all, 0, 0, 0) == 0


@pytest.fixture(autouse=True)
def one_user_plays_every_part(monkeypatch):
    """Without root, a file that is given to root stays ours. To need a third user is to skip."""
    if ROOTLESS:
        monkeypatch.setattr(os, "chown", lambda path, uid, gid, **options: as_user(uid))


@contextlib.contextmanager
def open_folder():
    """A temporary folder that any user can enter, with a path short enough for a socket."""
    path = Path(tempfile.mkdtemp(prefix="sandglass-test-"))
    path.chmod(0o755)
    try:
        yield path
    finally:
        subprocess.run([*AS_ROOT, "rm", "-rf", "--one-file-system", path], check=True)


@pytest.fixture
def scratch():
    with open_folder() as path:
        yield path


@pytest.fixture
def workspace(scratch):
    path = scratch / "workspace"
    path.mkdir()
    return path


@pytest.fixture
def start_daemon(scratch, workspace):
    """start_daemon(policy="", args=(), env=None, prefix=(), folder=None) gives a Daemon."""
    with contextlib.ExitStack() as stack:
        def start(policy="", folder=None, **options):
            folder = Path(folder or tempfile.mkdtemp(prefix="daemon-", dir=scratch))
            folder.chmod(0o755)
            # The calls of the tests that run beside it must not use up its budget for looks.
            options["env"] = {"SANDGLASS_LOOK_COST": "100", **(options.get("env") or {})}
            started = Daemon(folder, policy, workspace=workspace, **options)
            stack.callback(started.stop)
            return started
        yield start


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def client(daemon):
    """Root's connection to a daemon with the default policy."""
    return daemon.client


@pytest.fixture(params=[pytest.param(NOBODY, id="user")] if ROOTLESS else
                [pytest.param(0, id="root"), pytest.param(NOBODY, id="user")])
def uid(request):
    return request.param


@pytest.fixture
def caller(daemon, workspace, uid):
    """Runs the test twice: as root, and as a plain user who owns the workspace."""
    os.chown(workspace, uid, uid)
    return daemon.connect(uid)


@pytest.fixture(scope="session")
def programs():
    """A folder with both programs that any user can reach, as the checkout may not be."""
    with open_folder() as path:
        for name in ("sandglass", "sandglassd"):
            shutil.copy(BUILD / name, path)
        yield path


@pytest.fixture
def cli(programs, scratch, workspace):
    """Runs the CLI in the workspace: with `daemon=`, against that one; else with a private one.

    Other keywords go to subprocess.run(), or with `popen=True` to subprocess.Popen().
    """
    def run(*args, daemon=None, uid=0, env=None, popen=False, **options):
        variables = {"SANDGLASS_STATE_DIR": str(scratch / "state"), **(env or {})}
        if daemon:
            variables["SANDGLASS_SOCKET"] = str(daemon.socket)
        defaults = {"cwd": workspace, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE,
                    "text": True, "env": environment(**variables), **as_user(uid)}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        command = [programs / "sandglass", *args]
        if popen:
            return subprocess.Popen(command, **{**defaults, **options})
        return subprocess.run(command, **{"timeout": 3 * PATIENCE, **defaults, **options})
    return run
