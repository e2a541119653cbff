"""How soon a job starts and ends, and how many can in a second."""

import json
import os
import pwd
import shutil
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.bench.rig import (BUILD, CLI, DRIVER, ROOT, Daemon, daemon, drive, give, make_workspace,
                             percentile)
from tools.bench.table import Row

JOB = "/bin/true"
BARE = ["spawn", JOB, ";"]
BUBBLEWRAP = ["/usr/bin/bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/",
              "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
BWRAP = ["spawn", *BUBBLEWRAP, JOB, ";"]
PLAIN_UID = 61900  # that of as_user.sh
GAP_MS = 20
WARM_UP_ROUNDS = 3
CALLERS = 2 * len(os.sched_getaffinity(0))
RATE_SLICE_MS = 1000
RATE_SLICES = 4
# The kernel frees network namespaces in the background; neither side should pay for the other's.
SETTLE_S = 0.3
MORE_MOUNTS = 200
WITH_MOUNTS = ["unshare", "--mount", "--propagation", "private", "sh", "-ec",
               'mount --all --fstab ../fstab; exec "$@"', "sh"]


def rpc(served: Daemon, **params: object) -> list[str]:
    return ["rpc", served.socket, json.dumps({"argv": [JOB], **params}), ";"]


def latencies_ms(rounds: int, *contenders: list[str], gap_ms: int = GAP_MS,
                 driver: Sequence[str] = (DRIVER,)) -> list[list[float]]:
    words = [word for contender in contenders for word in contender]
    lines = drive("latency", WARM_UP_ROUNDS + rounds, gap_ms, *words, driver=driver)
    return [[ns / 1e6 for ns in column] for column in zip(*lines[WARM_UP_ROUNDS:])]


def medians_ms(rounds: int, *contenders: list[str],
               driver: Sequence[str] = (DRIVER,)) -> list[float]:
    return [statistics.median(each) for each in latencies_ms(rounds, *contenders, driver=driver)]


def fresh() -> Iterator[Row]:
    """From sending `job.run` to having its result, through libsandglass. 400 turns with bubblewrap,
    each after a pause of 20 ms, in which the daemon builds the next sandbox ahead."""
    with daemon() as served:
        ours, peer = latencies_ms(400, rpc(served, workspace=os.getcwd()), BWRAP)
    yield Row("`job.run`, fresh sandbox", statistics.median(ours), "ms",
              "bwrap", statistics.median(peer))
    yield Row("The same, p99", percentile(ours, 0.99), "ms", "bwrap", percentile(peer, 0.99))


def named() -> Iterator[Row]:
    """`fresh` in a named sandbox: 200 turns with a bare posix_spawn and waitpid."""
    with daemon() as served:
        served.call("sandbox.open", name="bench", workspace=os.getcwd())
        ours, peer = medians_ms(200, rpc(served, sandbox="bench"), BARE)
    yield Row("`job.run`, named sandbox", ours, "ms", "posix_spawn", peer)


def back_to_back_ms(contender: list[str]) -> list[float]:
    time.sleep(SETTLE_S)
    return latencies_ms(50, contender, gap_ms=0)[0]


def cli() -> Iterator[Row]:
    """The whole `sandglass run` process, with a daemon: 150 turns with bubblewrap, 20 ms apart.
    Then four turns of 50 runs with no pause, so that no other's turn gives time to build ahead."""
    with daemon() as served:
        shared = ["spawn", CLI, "run", "--socket", served.socket, "--", JOB, ";"]
        ours, peer = medians_ms(150, shared, BWRAP)
        yield Row(f"`sandglass run`, {GAP_MS} ms apart", ours, "ms", "bwrap", peer)
        turns = [(back_to_back_ms(shared), back_to_back_ms(BWRAP)) for _ in range(4)]
    ours, peer = (statistics.median(ms for turn in side for ms in turn) for side in zip(*turns))
    yield Row("`sandglass run`, back to back", ours, "ms", "bwrap", peer)


def with_no_daemon() -> list[str]:
    # --policy asks for a private daemon even on a host that has a shared one.
    return ["spawn", CLI, "run", "--policy", os.path.abspath("../policy.toml"), "--", JOB, ";"]


def private() -> Iterator[Row]:
    """`sandglass run` starting and stopping a daemon of its own: 100 turns with bubblewrap."""
    ours, peer = medians_ms(100, with_no_daemon(), BWRAP)
    yield Row("`sandglass run`, no daemon", ours, "ms", "bwrap", peer)


def prepare_rootless() -> None:
    give("..", PLAIN_UID, PLAIN_UID)
    for program in ("bench-driver", "sandglass", "sandglassd"):
        shutil.copy(BUILD / program, "..")


def rootless() -> Iterator[Row]:
    """`private` as a plain user who owns the workspace, beside bubblewrap as that user."""
    alone = ["spawn", "../sandglass", "run", "--", JOB, ";"]
    driver = ["env", "-C", str(ROOT), f"SANDGLASS_BUILD={BUILD}", "tools/testing/as_user.sh",
              "env", "-C", os.getcwd(), "../bench-driver"]
    ours, peer = medians_ms(100, alone, BWRAP, driver=driver)
    yield Row("The same, without root", ours, "ms", "bwrap", peer)


def jobs_per_second(contender: list[str], driver: Sequence[str] = (DRIVER,)) -> float:
    time.sleep(SETTLE_S)
    with ThreadPoolExecutor(CALLERS) as pool:
        runs = pool.map(lambda _: drive("rate", RATE_SLICE_MS, *contender, driver=driver)[0],
                        range(CALLERS))
        return sum(count / (ns / 1e9) for count, ns in runs)


def prepare_rate() -> None:
    os.chmod("..", 0o755)
    shutil.copy(DRIVER, "..")
    make_workspace("../plain")
    user = pwd.getpwnam("nobody")
    give("../plain", user.pw_uid, user.pw_gid)


def rate() -> Iterator[Row]:
    """Twice as many callers as cores, each running fresh sandboxes back to back: four turns of 1 s
    with bubblewrap. Then both as `nobody`, who calls root's daemon from a repository of its own."""
    user, plain = pwd.getpwnam("nobody"), os.path.abspath("../plain")
    as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups",
               "env", "-C", plain, "../bench-driver"]
    for label, workspace, driver in ((f"Fresh sandboxes, {CALLERS} callers", os.getcwd(), [DRIVER]),
                                     ("The same, as a plain user", plain, as_user)):
        with daemon() as served:
            os.chmod(served.socket, 0o666)
            contenders = rpc(served, workspace=workspace), BWRAP
            turns = [[jobs_per_second(contender, driver) for contender in contenders]
                     for _ in range(RATE_SLICES)]
        ours, peer = map(statistics.fmean, zip(*turns))
        yield Row(label, ours, "/s", "bwrap", peer)


def rate_among_mounts(count: int) -> float:
    Path("../fstab").write_text("".join(
        f"bench {Path.cwd().parent}/mounts/{number} tmpfs X-mount.mkdir 0 0\n"
        for number in range(count)))
    with daemon(WITH_MOUNTS) as served:
        if Path(f"/proc/{served.pid}/mounts").read_text().count("\nbench ") != count:
            raise RuntimeError(f"the daemon does not have {count} more mounts")
        served.call("job.run", argv=[JOB], workspace=os.getcwd())
        return jobs_per_second(rpc(served, workspace=os.getcwd()))


def mounts() -> Iterator[Row]:
    """Root's `rate`, for a daemon in a private mount namespace with and without 200 more tmpfs
    mounts, which lie outside the workspace. A rate, so that building ahead hides no cost."""
    turns = [(rate_among_mounts(MORE_MOUNTS), rate_among_mounts(0)) for _ in range(RATE_SLICES)]
    ours, peer = map(statistics.fmean, zip(*turns))
    yield Row(f"Fresh sandboxes, {MORE_MOUNTS} more mounts", ours, "/s", "without", peer)
