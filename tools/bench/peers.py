"""The sandboxes of two agent hosts, from npm, beside bubblewrap and `sandglass run`."""

import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.bench.launch import BUBBLEWRAP, JOB, medians_ms
from tools.bench.rig import BUILD, CLI, DRIVER, Daemon, daemon
from tools.bench.table import Row

INSTALLED = BUILD / "bench-peers"
MODULES = INSTALLED / "node_modules"
ROUNDS = 20
LOOPBACK_ONLY = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]
SRT_SETTINGS = {"network": {"allowedDomains": [], "deniedDomains": []},
                "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}


def contenders(served: Daemon, job: list[str]) -> dict[str, list[str]]:
    node, = map(str, MODULES.glob("node-linux-*/bin/node"))
    # The program itself: npm's `codex` is a script that would add the start of Node.
    codex, = map(str, MODULES.glob("@openai/codex-linux-*/vendor/*/bin/codex"))
    line = shlex.join(job)
    return {
        "sandglass": ["spawn", CLI, "run", "--socket", served.socket, "--", *job, ";"],
        "bwrap": ["spawn", *BUBBLEWRAP, *job, ";"],
        "`codex sandbox`": ["spawn", codex, "sandbox", "-c", "sandbox_mode=workspace-write", "--",
                            *job, ";"],
        "`srt`": ["spawn", node, str(MODULES / ".bin/srt"), "-c", line, ";"],
        "`srt` library": ["warm", node, str(INSTALLED / "library.mjs"), line, ";"],
    }


def check_confinement(served: Daemon, outside: Path) -> None:
    """Each one's job has a network namespace of its own, and cannot remove the file `outside`.
    The same job with no sandbox is the control."""
    job = ["/bin/sh", "-c", f"rm {outside} 2>/dev/null; readlink /proc/self/ns/net"]
    bare = ["spawn", "/usr/bin/readlink", "/proc/self/ns/net", ";"]
    control = {"no sandbox": ["spawn", *job, ";"]}
    for name, contender in (control | contenders(served, job)).items():
        outside.touch()
        callers, jobs, _ = subprocess.check_output(
            [*LOOPBACK_ONLY, DRIVER, "latency", "1", "0", *bare, *contender]).splitlines()
        confined = name not in control
        if (callers != jobs, outside.exists()) != (confined, confined):
            raise RuntimeError(f"the check of confinement failed for {name}")


def peers() -> Iterator[Row]:
    """`sandglass run` with a daemon, bubblewrap, `codex sandbox`, and sandbox-runtime both as its
    command `srt` and as a library in a Node that is already running. They take 20 turns at
    /bin/true, 20 ms apart, with a scratch home, in a network namespace that has only a loopback.
    All but bubblewrap may write the workspace. Each first shows that it confines a job.

    Codex and sandbox-runtime make and remove mount points in the workspace, which spoils the
    sandbox that was built ahead. So `sandglass run` pays here for a whole launch, as they do."""
    # Codex wants its home outside /tmp.
    with tempfile.TemporaryDirectory(prefix="sandglass-bench-", dir="/var/tmp") as home, \
            daemon() as served:
        os.environ["HOME"] = home
        Path(home, ".codex").mkdir()
        Path(home, ".srt-settings.json").write_text(json.dumps(SRT_SETTINGS))
        check_confinement(served, Path(home, "file"))
        named = contenders(served, [JOB])
        times = dict(zip(named, medians_ms(ROUNDS, *named.values(),
                                           driver=[*LOOPBACK_ONLY, DRIVER])))
    ours = times.pop("sandglass")
    for name, peer in times.items():
        yield Row("`sandglass run`, among peers", ours, "ms", name, peer)
