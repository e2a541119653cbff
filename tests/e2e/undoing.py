"""What the tests of undo share."""

import os
import stat
from pathlib import Path

import pytest

from harness import NOBODY, ROOTLESS, stdout
from sandboxing import on_host, with_home

DONE, REFUSED, PARTIAL = 0, 1, 2
OWNER = NOBODY if ROOTLESS else 4242


def snapshot(top):
    """Each path's mode, its bytes or target, and the first name of its inode."""
    found, names = {}, {}

    def visit(path, name):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode):
            found[name] = (status.st_mode, path.read_bytes(), names.setdefault(status.st_ino, name))
        else:
            found[name] = (status.st_mode, os.readlink(path) if path.is_symlink() else None)
        if stat.S_ISDIR(status.st_mode):
            for child in sorted(path.iterdir()):
                visit(child, str(child.relative_to(top)))

    visit(Path(top), ".")
    return found


def listed(result):
    return {item["path"]: item["change"] for item in result["changes"]["paths"]}


class Desk:
    """A user with a home, and so a store, of the test's own."""

    def __init__(self, start_daemon, scratch, workspace, uid, policy=""):
        os.chown(workspace, uid, uid)
        self.uid, self.workspace = uid, workspace
        self.home, self.prefix = with_home(scratch, uid)
        self.store = self.home / ".local/state/sandglass/undo"
        self.daemon = start_daemon(policy, prefix=self.prefix)
        self.client = self.daemon.connect(uid)

    def host(self, script):
        """Runs it outside any sandbox, and returns the workspace as it is then."""
        on_host(script, self.workspace, self.uid)
        return self.tree()

    def tree(self):
        return snapshot(self.workspace)

    def run(self, what, **params):
        result = self.client.run(what, undo=True, **params)
        assert (result["reason"], result["exit_code"]) == ("exited", 0), result
        return result

    def undo(self, job, expected=DONE, **params):
        params.setdefault("workspace", self.workspace)
        result = self.client.call("job.undo", id=job["id"], **params)
        assert (result["reason"], result["exit_code"]) == ("exited", expected), (
            result["text"], result["error"])
        return result

    def diff(self, job, **params):
        result = self.client.call("job.diff", id=job["id"], workspace=self.workspace, **params)
        assert result["exit_code"] == DONE, result
        return stdout(result)

    def begin(self, what, **params):
        """Starts a job, and waits for it to print `ready`. It goes on when it reads a line."""
        job = {"id": self.client.start(what, undo=True, stdin_open=True, **params)}
        self.client.read_until(job["id"], "ready")
        return job

    def end(self, job):
        self.client.call("job.write", id=job["id"], data="\n", eof=True)
        return self.client.result(job["id"])


@pytest.fixture
def desk(start_daemon, scratch, workspace):
    """A plain user, whom modes keep out."""
    return Desk(start_daemon, scratch, workspace, OWNER)
