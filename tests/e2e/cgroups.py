"""Cgroups for tests that start a daemon somewhere other than in their own."""

import contextlib
import os
import secrets

from harness import own_cgroup, wait_until

LEAF = "sandglass.leaf"


@contextlib.contextmanager
def new_cgroup():
    """An empty cgroup. Whatever is left in it afterwards is killed."""
    path = own_cgroup() / f"sandglass-test-{secrets.token_hex(4)}"
    path.mkdir()
    try:
        yield path
    finally:
        (path / "cgroup.kill").write_text("1")
        wait_until(lambda: "populated 0" in (path / "cgroup.events").read_text(), "it to empty")
        for folder, _, _ in os.walk(path, topdown=False):
            os.rmdir(folder)


def joining(cgroup):
    """A prefix that runs a program in that cgroup."""
    return ["sh", "-ec", f'echo 0 >{cgroup}/cgroup.procs; exec "$@"', "sh"]


def members(cgroup):
    return [int(pid) for pid in (cgroup / "cgroup.procs").read_text().split()]
