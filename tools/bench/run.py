"""Measures Sandglass beside its peers, and prints the table of docs/performance.md."""

import argparse
import contextlib
import inspect
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tools.bench import (doubt, everyday, fairness, guards, hook, launch, network, peers, stacks,
                         supervision, undo, work)
from tools.bench.rig import CLI, make_workspace
from tools.bench.table import HEADER, Row, summarize

Measure = Callable[[], Iterator[Row]]

MEASURES: dict[str, Measure] = {measure.__name__: measure for measure in (
    launch.fresh, launch.named, launch.cli, launch.private, launch.rootless, peers.peers,
    launch.rate, launch.mounts, work.output, work.build,
    supervision.bystander, supervision.quiet, supervision.idle, supervision.lateness,
    doubt.doubt, stacks.stacks, undo.undo, network.allowlist, network.relay, guards.guards,
    fairness.neighbour, everyday.caches, everyday.patterns, everyday.blocked,
    hook.hook)}

# What a measure needs beyond a small repository. It is made once, for all of its runs.
PREPARATIONS: dict[Measure, Callable[[], None]] = {
    launch.rootless: launch.prepare_rootless, launch.rate: launch.prepare_rate,
    work.build: work.copy_project, undo.undo: undo.fill_workspace,
    guards.guards: guards.fill_repository, everyday.caches: everyday.fill_caches,
    everyday.patterns: everyday.fill_folders}


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    peer = subprocess.check_output(["/usr/bin/bwrap", "--version"], text=True).strip()
    return (f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}, "
            f"{memory_gib:.0f} GiB, Linux {os.uname().release.split('-')[0]}, {peer}; "
            f"load average {os.getloadavg()[0]:.1f} at the start.")


def take(measure: Measure, runs: int) -> Iterator[list[Row]]:
    """The rows of each run. The runs share a workspace, and no daemon or state."""
    with tempfile.TemporaryDirectory(prefix="sandglass-bench-") as folder:
        # Both sides get the same small environment, and sudo does not change whom jobs run as.
        os.environ.clear()
        os.environ.update(PATH="/usr/bin:/bin", SANDGLASS_STATE_DIR=f"{folder}/state")
        Path(folder, "policy.toml").touch(0o644)
        make_workspace(f"{folder}/workspace")
        with contextlib.chdir(f"{folder}/workspace"):
            if measure in PREPARATIONS:
                PREPARATIONS[measure]()
            for _ in range(runs):
                yield list(measure())
                shutil.rmtree(f"{folder}/state", ignore_errors=True)
            # Jobs' caches lie in the user's own store. This fails if there are none.
            subprocess.run([CLI, "cache", "clear"], capture_output=True)


def main() -> None:
    methods = "\n\n".join(f"{name}:\n{inspect.getdoc(each)}" for name, each in MEASURES.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=methods,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3, help="of each measure (default: 3)")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="any of those below (default: all)")
    arguments = parser.parse_args()
    rows = arguments.rows or list(MEASURES)
    for name in rows:
        if name not in MEASURES:
            parser.exit(2, f"There is no row '{name}'. Choose from: {' '.join(MEASURES)}\n")
    if arguments.runs < 1:
        parser.exit(2, "The number of runs must be 1 or more.\n")
    if os.geteuid() != 0:
        parser.exit(2, "The benchmark starts sandglassd, which needs root: run it with sudo.\n")

    print(f"{describe_machine()} Runs of each measure: {arguments.runs}.\n\n{HEADER}", flush=True)
    for name in rows:
        for runs in zip(*take(MEASURES[name], arguments.runs), strict=True):
            print(summarize(runs), flush=True)


if __name__ == "__main__":
    main()
