"""What the hook adds to a host's shell command, sandbox and undo included."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tools.bench.launch import medians_ms
from tools.bench.rig import CLI, Row, daemon

TARGET_MS = 10


def hook() -> Iterator[Row]:
    home = Path.cwd().parent / "home"
    snapshot = home / ".claude" / "shell-snapshots" / "snapshot.sh"
    snapshot.parent.mkdir(parents=True)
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
            ours, peer = medians_ms(150, ["spawn", *hooked, ";"], ["spawn", *bare, ";"])
            yield Row(f"A command through `hook {host}`, median",
                      f"{ours:.2f} ms (+{ours - peer:.2f})", f"without: {peer:.2f} ms",
                      f"under {TARGET_MS} ms more", ours - peer < TARGET_MS)
