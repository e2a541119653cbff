"""A throwaway view of this machine, on which a test can install things."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import BUILD, PATIENCE, ROOT, environment, wait_until  # noqa: E402
from mcp_host import Host  # noqa: E402
from sandboxing import status_of  # noqa: E402

pytest_plugins = ["selection"]

# Writes to the system's folders land in a tmpfs. The empty /run keeps the real service manager and
# daemon out of reach, and the homes, the checkout and its build are covered over.
BOOT = """
set -e
layers=$1; shift
mount -t tmpfs tmpfs "$layers"
for folder in usr etc var; do
    mkdir -p "$layers/$folder/upper" "$layers/$folder/work"
    mount -t overlay overlay "/$folder" \
        -o "lowerdir=/$folder,upperdir=$layers/$folder/upper,workdir=$layers/$folder/work"
done
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs -o mode=755 tmpfs /home
for folder; do [ ! -d "$folder" ] || mount -t tmpfs tmpfs "$folder"; done
[ "$(realpath /lib)" = /usr/lib ]
rm -rf /etc/sandglass /var/lib/sandglass
rm -f /var/lib/man-db/auto-update  # or each install would index every man page
echo "127.0.1.1 $(uname -n)" >>/etc/hosts  # or sudo would warn
ip link set lo up
echo ready
exec cat
"""


def terminate(process):
    process.terminate()
    process.wait(PATIENCE)


class Machine:
    """Mount and network namespaces, in which the real /usr, /etc and /var cannot be changed."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "layers").mkdir()
        self._started = []
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "--net", "--propagation", "private", "sh", "-c", BOOT, "boot",
             folder / "layers", BUILD, ROOT], cwd="/", env=environment(), text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == "ready\n", "could not make the overlay"
        self._network = os.readlink(f"/proc/{self._holder.pid}/ns/net")

    def _command(self, script, user):
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"] if user else []
        return ["nsenter", "--target", str(self._holder.pid), "--mount", "--net", *become,
                "env", "--chdir", self.folder, "bash", "-ec", "set -o pipefail\n" + script]

    def run(self, script, user=None, status=0):
        """Runs a script in the test's folder, and returns all that it printed."""
        done = subprocess.run(self._command(script, user), env=environment(), text=True, input="",
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                              timeout=3 * PATIENCE)
        assert done.returncode == status, done.stdout
        return done.stdout

    def start(self, line, user=None, **options):
        """Starts a program that runs until the test ends."""
        self._started.append(subprocess.Popen(self._command("exec " + line, user),
                                              env=environment(), text=True, **options))
        return self._started[-1]

    def path(self, name):
        return Path(f"/proc/{self._holder.pid}/root{name}")

    def add_user(self, name, *groups):
        """A user who owns the folder of the same name."""
        self.run(f"useradd --user-group --groups '{','.join(groups)}' --password '*' "
                 f"--home-dir /home/{name} --create-home {name}; install -d -o {name} {name}")

    def add_sudo_rule(self, rule):
        self.path("/etc/sudoers.d/sandglass").write_text(rule)
        self.run("chmod 440 /etc/sudoers.d/sandglass")

    def start_daemon(self):
        self.start("sandglassd")
        wait_until(lambda: self.run("if sandglass status >/dev/null; then echo up; fi") == "up\n",
                   "the daemon")

    def mcp_host(self, command, user):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return Host(self.start(shlex.join(command), user, **pipes))

    def stop(self):
        if self._holder.returncode is not None:
            return
        with contextlib.ExitStack() as stack:
            stack.callback(terminate, self._holder)
            stack.callback(self._stop_the_rest)
            for process in self._started:
                stack.callback(terminate, process)

    def _stop_the_rest(self):
        """A lasting daemon outlives the script that started it, and is no child of ours."""
        for pid, parent in (rest := self.processes()).items():
            with contextlib.suppress(ProcessLookupError):
                if parent not in rest:
                    os.kill(pid, signal.SIGTERM)
        wait_until(lambda: not self.processes(), "the machine's processes to end")

    def processes(self):
        """The parent of each process in the machine's network namespace but the holder, by pid."""
        found = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if pid != self._holder.pid and os.readlink(f"/proc/{pid}/ns/net") == self._network:
                    found[pid] = int(status_of(pid)["PPid"])
        return found


@pytest.fixture
def scratch():
    # Not under $TMPDIR, which an overlay might cover.
    path = Path(tempfile.mkdtemp(prefix="sandglass-install-", dir="/tmp"))
    path.chmod(0o755)
    yield path
    subprocess.run(["rm", "-rf", "--one-file-system", path], check=True)


@pytest.fixture
def machine(scratch):
    started = Machine(scratch)
    yield started
    started.stop()


@pytest.fixture
def package():
    return max(BUILD.glob("sandglass_*.deb"), key=lambda path: path.stat().st_mtime)


@pytest.fixture
def installed(machine, package):
    """A machine with the package installed."""
    shutil.copy(package, machine.folder / "sandglass.deb")
    machine.run("dpkg --install sandglass.deb")
    return machine
