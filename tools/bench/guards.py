"""What the guards cost, in a repository of 100,000 files."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tools.bench.launch import BWRAP, medians_ms, rpc, with_no_daemon
from tools.bench.rig import commit_all, daemon
from tools.bench.table import Row

FOLDERS, SUBFOLDERS, FILES = 100, 50, 20
STATUS = ["/usr/bin/git", "status", "--short"]


def fill_repository() -> None:
    for number in range(FOLDERS * SUBFOLDERS):
        folder = Path(str(number // SUBFOLDERS), str(number))
        folder.mkdir(parents=True)
        for name in range(FILES):
            (folder / str(name)).touch()
    commit_all(".")
    subprocess.run("sync; sleep 3; git status --short", shell=True, check=True)


def guards() -> Iterator[Row]:
    """100 turns of `fresh` in a repository of 100,000 files in 5,100 folders. Then medians of 15
    jobs that touch one file, of 5 runs of `git status` in a named sandbox, and of 5 runs with no
    daemon, which show what the first job of a sandbox or template pays."""
    here, write = os.getcwd(), ["/bin/touch", "0/0/0"]
    with daemon() as served:
        ours, peer = medians_ms(100, rpc(served, workspace=here), BWRAP)
        yield Row("`job.run` among 100,000 files", ours, "ms", "bwrap", peer)
        served.call("sandbox.open", name="bench", workspace=here)
        fresh, named, idle = medians_ms(
            15, rpc(served, workspace=here, argv=write), rpc(served, sandbox="bench", argv=write),
            rpc(served, sandbox="bench"))
        yield Row("One that writes there", fresh, "ms", "no write", ours)
        yield Row("The same, named sandbox", named, "ms", "no write", idle)
        inside, outside = medians_ms(5, rpc(served, sandbox="bench", argv=STATUS),
                                     ["spawn", *STATUS, ";"])
        yield Row("`git status` there", inside, "ms", "outside", outside)
    ours, peer = medians_ms(5, with_no_daemon(), ["spawn", "/usr/bin/find", "-name", "none", ";"])
    yield Row("A first job there", ours, "ms", "find", peer)
