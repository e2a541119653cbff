"""Measures Sandglass beside its peers, and prints the table of docs/performance.md."""

import argparse
import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tools.bench import (doubt, everyday, fairness, guards, hook, launch, network, stacks,
                         supervision, undo, work)
from tools.bench.rig import Row

MEASURES: dict[str, Callable[[], Iterator[Row]]] = {measure.__name__: measure for measure in (
    launch.fresh, launch.named, launch.cli, launch.private, launch.rootless, launch.rate,
    work.output, work.build,
    supervision.bystander, supervision.quiet, supervision.idle, supervision.lateness,
    doubt.doubt, stacks.stacks, undo.undo, network.allowlist, network.relay, guards.guards,
    fairness.neighbour, everyday.caches, everyday.patterns, everyday.blocked,
    hook.hook)}


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    peer = subprocess.check_output(["/usr/bin/bwrap", "--version"], text=True).strip()
    return (f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}, "
            f"{memory_gib:.0f} GiB, Linux {os.uname().release.split('-')[0]}, {peer}; "
            f"load average {os.getloadavg()[0]:.1f} at the start.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {' '.join(MEASURES)}")
    rows = parser.parse_args().rows or list(MEASURES)
    for name in rows:
        if name not in MEASURES:
            parser.exit(2, f"There is no row '{name}'. Choose from: {' '.join(MEASURES)}\n")
    if os.geteuid() != 0:
        parser.exit(2, "The benchmark starts sandglassd, which needs root: run it with sudo.\n")

    print(f"{describe_machine()}\n\n| Measure | Sandglass | Peer | Target | Met |\n{'|---' * 5}|")
    for name in rows:
        with tempfile.TemporaryDirectory(prefix="sandglass-bench-") as folder:
            Path(folder, "policy.toml").touch(0o644)
            Path(folder, "workspace").mkdir()
            # Both sides get the same small environment, and sudo does not change whom jobs run as.
            os.environ.clear()
            os.environ.update(PATH="/usr/bin:/bin", SANDGLASS_STATE_DIR=f"{folder}/state")
            with contextlib.chdir(f"{folder}/workspace"):
                for row in MEASURES[name]():
                    print(row, flush=True)


if __name__ == "__main__":
    main()
