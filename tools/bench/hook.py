"""What the hook adds to a host's shell command, sandbox and undo included."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tools.bench.launch import medians_ms
from tools.bench.rig import CLI, daemon
from tools.bench.table import Row


def hook() -> Iterator[Row]:
    """`true` through the shell that `sandglass setup` gives each host, with root's daemon: 60 turns
    with bash alone."""
    home = Path.cwd().parent / "home"
    snapshot = home / ".claude" / "shell-snapshots" / "snapshot.sh"
    snapshot.parent.mkdir(parents=True, exist_ok=True)
    snapshot.touch()
    os.environ.update(HOME=str(home), CLAUDE_PID=str(os.getpid()))
    line = f"source {snapshot} && eval 'true' < /dev/null && pwd -P >| {home}/cwd"
    bash = ["/bin/bash", "-c"]
    calls = {
        "claude": ([*bash, shlex.join([f"{home}/.claude/sandglass-shell", line])], [*bash, line]),
        "opencode": ([f"{home}/.config/opencode/sandglass-bash", "-c", "true"], [*bash, "true"]),
    }
    with daemon() as served:
        for host, (hooked, bare) in calls.items():
            subprocess.run([CLI, "setup", host, "--socket", served.socket], check=True,
                           stdout=subprocess.DEVNULL)
            ours, peer = medians_ms(60, ["spawn", *hooked, ";"], ["spawn", *bare, ";"])
            yield Row(f"`hook {host}`", ours, "ms", "bash", peer)
