"""A user with a home of its own, and a project in ~/src/app."""

import subprocess

from harness import ROOTLESS, SYSTEM_PATH, environment
from sandboxing import on_host, with_home


class Person:
    def __init__(self, start_daemon, scratch, uid, policy=""):
        self.uid = uid
        self.home, self.prefix = with_home(scratch, uid)
        self.app = self.home / "src/app"
        self.does("mkdir -p src/app Documents; echo precious >src/app/k.txt")
        self.daemon = start_daemon(policy, prefix=self.prefix)
        self.client = self.daemon.connect(uid, workspace=self.app)

    def does(self, script):
        return on_host(script, self.home, self.uid)

    def shell(self, *folders, **variables):
        """Parameters for a call from a shell that has these folders of the home first in PATH."""
        path = ":".join([*(str(self.home / folder) for folder in folders), SYSTEM_PATH])
        values = {name: str(value) for name, value in variables.items()}
        return {"caller_env": {"HOME": str(self.home), "PATH": path, **values}}

    def types(self, programs, *args):
        """Runs the CLI in the project."""
        become = ["setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups"]
        become = [] if ROOTLESS else become
        return subprocess.run([*self.prefix, *become, programs / "sandglass", *args], cwd=self.app,
                              env=environment(SANDGLASS_SOCKET=str(self.daemon.socket)),
                              stdin=subprocess.DEVNULL, capture_output=True, text=True)
