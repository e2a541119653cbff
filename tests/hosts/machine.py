"""A user's machine in miniature: empty /home, /opt, /run and /tmp, and no network but loopback."""

import contextlib
import glob
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness import BUILD, NOBODY, PATIENCE, SYSTEM_PATH, environment, wait_until
from internet import Namespace

HOME = "/home/tester"
PROJECT = f"{HOME}/app"
SOCKET = "/run/sandglass/sandglass.sock"
MODULES = "/opt/node_modules"
ARCH = {"x86_64": "x64", "aarch64": "arm64"}[os.uname().machine]

# Most machines let any user open /dev/fuse.
# Relative paths still lead to the machine's own folder once /tmp is covered.
BOOT = """
mount --bind "$1" opt/node_modules
mount --bind passwd /etc/passwd
mount -t tmpfs tmpfs dev
mknod -m 666 dev/fuse c 10 229
mount --bind dev/fuse /dev/fuse
for folder in home opt run tmp; do mount --no-canonicalize --rbind $folder /$folder; done
echo ready
read -r _
"""


class Machine:
    """Its user has a git project, and Sandglass in /opt/bin. Paths are as seen from inside."""

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="sandglass-test-"))
        for folder in (HOME, MODULES, "/dev", "/opt/bin", "/run/sandglass", "/tmp"):
            self.path(folder).mkdir(parents=True)
        self.path("/tmp").chmod(0o1777)
        os.chown(self.path(HOME), NOBODY, NOBODY)
        self.path("/opt/bin/node").symlink_to(f"{MODULES}/node-linux-{ARCH}/bin/node")
        for name in ("sandglass", "sandglassd"):
            shutil.copy(BUILD / name, self.path("/opt/bin"))
        self.path("/passwd").write_text(f"tester:x:{NOBODY}:{NOBODY}::{HOME}:/bin/bash\n"
                                        + Path("/etc/passwd").read_text())
        self.network = Namespace()
        self.network.ip("link set lo up")
        with self.network.entered():
            self.holder = subprocess.Popen(
                ["unshare", "--mount", "--propagation", "private", "sh", "-ec", BOOT, "sh",
                 BUILD / "hosts/node_modules"],
                cwd=self.root, env=environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline() == b"ready\n"
        self.daemon = None
        self.env = environment(HOME=HOME, USER="tester", SHELL="/bin/bash",
                               PATH=f"/opt/bin:{SYSTEM_PATH}")
        self.sh(f"git init -q {PROJECT}", cwd=HOME)

    def path(self, inside):
        """Where the test finds a file. A relative path is in the project."""
        return self.root / os.path.join(PROJECT, inside).lstrip("/")

    def start(self, argv, uid=NOBODY, cwd=PROJECT, env=None, **options):
        enter = ["nsenter", f"--target={self.holder.pid}", "--mount", "--net", f"--setuid={uid}",
                 f"--setgid={uid}", "env", f"--chdir={cwd}"]
        return subprocess.Popen([*enter, *argv], env={**self.env, "PWD": cwd, **(env or {})},
                                start_new_session=True, **{"stdin": subprocess.DEVNULL, **options})

    def sh(self, script, stdin="", **options):
        """The user types this, and it must succeed."""
        shell = self.start(["bash", "-ec", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                           stderr=subprocess.STDOUT, text=True, **options)
        output = shell.communicate(stdin, PATIENCE)[0]
        assert shell.returncode == 0, output
        return output

    def write(self, path, text):
        self.sh('mkdir -p "$(dirname "$FILE")"; cat >"$FILE"', text, env={"FILE": path})

    def set_up(self, host, options=""):
        return self.sh(f"sandglass setup {host.name} {options}")

    def start_daemon(self, policy=""):
        """Root's, at the usual socket."""
        self.path("/run/policy.toml").write_text(policy)
        self.daemon = self.start(["sandglassd", "--socket", SOCKET, "--socket-mode", "666",
                                  "--state-dir", "/run/state", "--policy", "/run/policy.toml"],
                                 uid=0, cwd="/", env={"HOME": "/root"})
        wait_until(self.path(SOCKET).exists, "the daemon's socket")

    def stop_daemon(self):
        daemon, self.daemon = self.daemon, None
        daemon.terminate()
        assert daemon.wait(PATIENCE) == 0

    def _signal_strays(self, number):
        """Hosts detach their commands, but whatever is in our mount namespace is of our making."""
        ours, found = os.readlink(f"/proc/{self.holder.pid}/ns/mnt"), False
        for link in glob.glob("/proc/[0-9]*/ns/mnt"):
            with contextlib.suppress(OSError):
                pid = int(link.split("/")[2])
                if pid != self.holder.pid and os.readlink(link) == ours:
                    os.kill(pid, number)
                    found = True
        return found

    def close(self):
        try:
            if self.daemon:
                self.stop_daemon()
        finally:
            # A daemon of the user's own must have time to remove its cgroups.
            with contextlib.suppress(AssertionError):
                wait_until(lambda: not self._signal_strays(signal.SIGTERM), "strays", 5)
            wait_until(lambda: not self._signal_strays(signal.SIGKILL), "strays to die")
            self.holder.communicate(b"\n")
            os.close(self.network.fd)
            subprocess.run(["rm", "-rf", "--one-file-system", self.root], check=True)
