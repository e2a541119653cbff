"""What the tests of the sandbox share."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
from pathlib import Path

from harness import AS_ROOT, AS_TESTER, as_user, environment, stdout, wait_until

LANDLOCK_ABI = ctypes.CDLL(None).syscall(444, None, 0, 1)


def succeeds(client, what, **params):
    """The output of a job that must exit 0."""
    result = client.run(what, **params)
    assert (result["reason"], result["exit_code"]) == ("exited", 0), result
    return stdout(result)


def fails(client, what, **params):
    """The text of a job that must run, and exit with an error."""
    result = client.run(what, **params)
    assert result["reason"] == "exited" and result["exit_code"] not in (0, 127), result
    return result["text"]


def refused(client, what="true", **params):
    """The message for a job that must not start."""
    result = client.run(what, **params)
    assert result["reason"] in ("failed_to_start", "denied"), result
    return result["error"]["message"]


def profile(name="default", **keys):
    """A policy file's section."""
    lines = [f"{key} = {json.dumps(value, default=os.fspath)}\n" for key, value in keys.items()]
    return f"[profiles.{name}]\n" + "".join(lines)


def on_host(script, cwd, uid=0):
    """Runs a shell script outside any sandbox, as `uid`."""
    return subprocess.run(["bash", "-ec", script], cwd=cwd, env=environment(HOME=str(cwd)),
                          check=True, text=True, stdout=subprocess.PIPE, **as_user(uid)).stdout


def folder_for(uid, path):
    path.mkdir(parents=True, exist_ok=True)
    os.chown(path, uid, uid)
    return path


def after_mounting(script):
    """A prefix that runs a program in a mount namespace of its own, which `script` has altered."""
    return [*AS_ROOT, "unshare", "--mount", "--propagation", "private", "sh", "-ec",
            f'{script}\nexec "$@"', "sh", *AS_TESTER]


def with_home(scratch, uid):
    """Makes a home for `uid`. Returns it, and a prefix for a daemon that believes in it."""
    uid = uid or os.geteuid()
    home = folder_for(uid, scratch / "home")
    passwd = scratch / "passwd"
    passwd.write_text(f"tester:x:{uid}:{uid}::{home}:/bin/sh\n" + Path("/etc/passwd").read_text())
    return home, after_mounting(f"mount --bind {passwd} /etc/passwd")


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}


def children_named(pid, name):
    found = []
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with contextlib.suppress(OSError):
            status = status_of(child)
            if status["Name"].startswith(name) and not status["State"].startswith("Z"):
                found.append(int(child))
    return found


def kill_all(pids):
    """That of an earlier job may be ending by itself."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def launcher_of(daemon):
    return children_named(daemon.pid, "sandglass-launc")[0]


def inits_of(daemon):
    return children_named(launcher_of(daemon), "sandglass-init")


def templates_of(daemon):
    return children_named(launcher_of(daemon), "sandglass-templ")


def anchors_of(daemon):
    return children_named(launcher_of(daemon), "sandglass-pid1")


def parked_stubs(daemon):
    """Seats that are fully built, and asleep until a command comes."""
    found = []
    for init in inits_of(daemon):
        with contextlib.suppress(OSError):
            found += [seat for parent in (init, *children_named(init, "sandglass-reap"))
                      for seat in children_named(parent, "sandglass-stub")
                      if status_of(seat)["State"].startswith("S")]
    return found


def build_ahead(daemon, client=None, **params):
    """Returns the host pid of the stub that the next such job would get."""
    for _ in range(2):
        succeeds(client or daemon.client, "true", **params)
    return wait_until(lambda: parked_stubs(daemon), "a spare")[0]
