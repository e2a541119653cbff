"""What tracking a job's changes costs, in a workspace of 100,000 files."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tools.bench.launch import medians_ms, rpc
from tools.bench.rig import BUILD, ROOT, daemon
from tools.bench.table import Row
from tools.bench.work import MAKE, copy_project, median_seconds, run_line

FOLDERS, FILES_IN_EACH = 1000, 100
ROUNDS = 2
NPM_CI = ("npm ci --prefix app --cache npm-cache --offline --ignore-scripts --no-audit --no-fund "
          "--logs-max 0 --loglevel error >/dev/null")


def fill_workspace() -> None:
    for folder in range(FOLDERS):
        os.makedirs(f"files/{folder}")
        for file in range(FILES_IN_EACH):
            Path(f"files/{folder}/{file}").write_text("text\n")
    copy_project()
    shutil.copytree(ROOT / "tests/e2e/mcp_clients", "app")
    shutil.copytree(BUILD / "bench-npm/cache", "npm-cache")
    os.sync()


def clean() -> None:
    for made in ("project/build", "app/node_modules"):
        shutil.rmtree(made, ignore_errors=True)


def undo() -> Iterator[Row]:
    """With and without `undo`, in a workspace of 100,000 files: 100 turns at an empty job, and two
    each at `build` and at an offline install of the MCP tests' packages."""
    with daemon() as served:
        ours, peer = medians_ms(100, rpc(served, workspace=os.getcwd(), undo=True),
                                rpc(served, workspace=os.getcwd()))
        yield Row("`undo`: no change", ours, "ms", "without", peer)
        for name, line in (("building the CLI", MAKE), ("`npm ci`", NPM_CI)):
            ours, peer = median_seconds(
                ROUNDS, f"{run_line(served)} --undo --json -c '{line}' >/dev/null",
                f"{run_line(served)} --json -c '{line}' >/dev/null", prepare=clean)
            yield Row(f"`undo`: {name}", ours, "s", "without", peer)
