"""What real work loses to the sandbox: bulk output, and a build."""

import json
import os
import shlex
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator

from tools.bench.rig import CLI, ROOT, Daemon, daemon
from tools.bench.table import Row

OUTPUT_BYTES = 2 << 30
PRODUCER = f"head -c {OUTPUT_BYTES} /dev/zero"
OUTPUT_ROUNDS = 3
BUILD_ROUNDS = 4
MAKE = f"make -s -C project -j{len(os.sched_getaffinity(0))} V=1 build/sandglass"


def median_seconds(rounds: int, *lines: str,
                   prepare: Callable[[], object] = lambda: None) -> list[float]:
    """The median time of each shell line. They take turns, in an order that reverses."""
    times: dict[str, list[float]] = {line: [] for line in lines}
    for number in range(rounds):
        for line in reversed(lines) if number % 2 else lines:
            prepare()
            start = time.monotonic()
            subprocess.run(["bash", "-o", "pipefail", "-c", line], stdin=subprocess.DEVNULL,
                           check=True)
            times[line].append(time.monotonic() - start)
    return [statistics.median(times[line]) for line in lines]


def run_line(served: Daemon) -> str:
    return shlex.join([CLI, "run", "--socket", served.socket])


def output() -> Iterator[Row]:
    """`head -c 2147483648 /dev/zero` under `sandglass run`, streamed into `wc -c` or captured with
    `--json`, beside the same through one `cat`. Medians of three turns."""
    count = f"wc -c | grep -qx {OUTPUT_BYTES}"
    with daemon() as served:
        run = run_line(served)
        streamed, relayed, captured, drained = median_seconds(
            OUTPUT_ROUNDS, f"{run} -- {PRODUCER} | {count}", f"{PRODUCER} | cat | {count}",
            f"{run} --json -- {PRODUCER} >result.json", f"{PRODUCER} | cat >/dev/null")
    with open("result.json") as result:
        if json.load(result)["raw"]["stdout"]["bytes"] != OUTPUT_BYTES:
            raise RuntimeError("the result did not count all of the output")
    yield Row("2 GiB streamed", streamed, "s", "one `cat`", relayed)
    yield Row("2 GiB captured", captured, "s", "one `cat`", drained)


def copy_project() -> None:
    shutil.copytree(ROOT, "project", ignore=shutil.ignore_patterns(".*", "build", "node_modules"))


def build() -> Iterator[Row]:
    """`make build/sandglass` from clean, on all cores, inside and outside. Medians of 4 turns."""
    with daemon() as served:
        inside, outside = median_seconds(
            BUILD_ROUNDS, f"{run_line(served)} -- {MAKE}", MAKE,
            prepare=lambda: shutil.rmtree("project/build", ignore_errors=True))
    yield Row("Building the CLI", inside, "s", "outside", outside)
