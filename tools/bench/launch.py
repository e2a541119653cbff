"""How soon a job starts and ends, and how many can in a second."""

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tools.bench.rig import BUILD, CLI, ROOT, Daemon, Row, compare, daemon, drive, percentile

JOB = "/bin/true"
BARE = ["spawn", JOB, ";"]
BWRAP = ["spawn", "/usr/bin/bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/",
         "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", JOB, ";"]
PLAIN_UID = 61900  # that of as_user.sh
GAP_MS = 20
WARM_UP_ROUNDS = 5
RATE_SLICE_MS = 2000
RATE_SLICES = 3
# The kernel frees network namespaces in the background; neither side should pay for the other's.
RATE_SETTLE_S = 0.5


def rpc(served: Daemon, **params: object) -> list[str]:
    return ["rpc", served.socket, json.dumps({"argv": [JOB], **params}), ";"]


def latencies_ms(rounds: int, *contenders: list[str]) -> list[list[float]]:
    words = [word for contender in contenders for word in contender]
    lines = drive("latency", WARM_UP_ROUNDS + rounds, GAP_MS, *words)[WARM_UP_ROUNDS:]
    return [[ns / 1e6 for ns in column] for column in zip(*lines)]


def medians_ms(rounds: int, *contenders: list[str]) -> list[float]:
    return [statistics.median(column) for column in latencies_ms(rounds, *contenders)]


def fresh() -> Iterator[Row]:
    with daemon() as served:
        ours, peer = latencies_ms(400, rpc(served, workspace=os.getcwd()), BWRAP)
    yield compare("`job.run`, fresh sandbox, median", statistics.median(ours),
                  statistics.median(peer), "ms", "bwrap", 0.3)
    yield compare("`job.run`, fresh sandbox, p99", percentile(ours, 0.99), percentile(peer, 0.99),
                  "ms", "bwrap", 0.6)


def named() -> Iterator[Row]:
    with daemon() as served:
        served.call("sandbox.open", name="bench", workspace=os.getcwd())
        ours, peer = medians_ms(200, rpc(served, sandbox="bench"), BARE)
    yield compare("`job.run`, named sandbox, median", ours, peer, "ms", "posix_spawn", 2)


def cli() -> Iterator[Row]:
    with daemon() as served:
        shared = ["spawn", CLI, "run", "--socket", served.socket, "--", JOB, ";"]
        ours, peer = medians_ms(150, shared, BWRAP)
    yield compare("`sandglass run` with a daemon, median", ours, peer, "ms", "bwrap", 0.6)


def private() -> Iterator[Row]:
    # --policy asks for a private daemon even on a host that has a shared one.
    alone = ["spawn", CLI, "run", "--policy", os.path.abspath("../policy.toml"), "--", JOB, ";"]
    ours, peer = medians_ms(100, alone, BWRAP)
    yield compare("`sandglass run` with no daemon, median", ours, peer, "ms", "bwrap", 2)


def rootless() -> Iterator[Row]:
    """bubblewrap runs as the same plain user, in a user namespace too."""
    for folder in (".", ".."):
        os.chown(folder, PLAIN_UID, PLAIN_UID)
    for program in ("bench-driver", "sandglass", "sandglassd"):
        shutil.copy(BUILD / program, "..")
    alone = ["spawn", "../sandglass", "run", "--", JOB, ";"]
    driver = ["tools/testing/as_user.sh", "env", "-C", os.getcwd(), "../bench-driver"]
    lines = subprocess.check_output(
        [*driver, "latency", str(WARM_UP_ROUNDS + 100), str(GAP_MS), *alone, *BWRAP], cwd=ROOT,
        env={**os.environ, "SANDGLASS_BUILD": str(BUILD)}).splitlines()[WARM_UP_ROUNDS:]
    ours, peer = (statistics.median(int(line.split()[i]) / 1e6 for line in lines) for i in (0, 1))
    yield compare("The same without root", ours, peer, "ms", "bwrap", 2)


def jobs_per_second(contender: list[str], callers: int) -> float:
    time.sleep(RATE_SETTLE_S)
    with ThreadPoolExecutor(callers) as pool:
        runs = pool.map(lambda _: drive("rate", RATE_SLICE_MS, *contender)[0], range(callers))
        return sum(count / (ns / 1e9) for count, ns in runs)


def rate() -> Iterator[Row]:
    callers = 2 * len(os.sched_getaffinity(0))
    os.chmod("..", 0o755)
    with daemon() as served:
        contenders = [rpc(served, workspace=os.getcwd(), user=user) for user in ("root", "nobody")]
        slices = [[jobs_per_second(contender, callers) for contender in (*contenders, BWRAP)]
                  for _ in range(RATE_SLICES)]
    as_root, as_user, peer = (statistics.mean(column) for column in zip(*slices))
    for measure, ours in ((f"Fresh sandboxes a second, {callers} callers", as_root),
                          ("The same, for jobs that run as a plain user", as_user)):
        yield Row(measure, f"{ours:,.0f} ({ours / peer:.2f}×)", f"bwrap: {peer:,.0f}",
                  "1.5× or more", ours >= 1.5 * peer)
