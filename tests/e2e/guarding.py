"""What the tests of the guards share: a project, and a marker that shows what the host has run."""

import json
import subprocess

import pytest

from harness import NOBODY, as_user, environment
from sandboxing import after_mounting, with_home

GITCONFIG = """[user]
    name = Tester
    email = tester@example.com
[init]
    defaultBranch = main
[protocol "file"]
    allow = always
"""


class Site:
    """A home with a repository, `app`, and a daemon that believes in them."""

    def __init__(self, start_daemon, scratch, uid, policy="", mounts=""):
        self.uid = uid
        self.home, prefix = with_home(scratch, uid)
        if mounts:
            prefix = [*prefix, *after_mounting(mounts)]
        self.app, self.marker = self.home / "src/app", self.home / "marker"
        self.mark = f"touch {self.marker}"
        self.script = f"printf '#!/bin/sh\\n{self.mark}\\n'"
        self.host(f"""cat >.gitconfig <<'END'\n{GITCONFIG}END
            git init -q src/app; cd src/app; mkdir sub; echo one >top; echo one >sub/a
            git add .; git commit -qm first""", self.home)
        self.daemon = start_daemon(policy, prefix=prefix)
        self.client = self.daemon.connect(uid, workspace=self.app)

    def host(self, script, cwd=None, check=True):
        """Runs a script outside any sandbox, as the user."""
        return subprocess.run(["bash", "-ec", script], cwd=cwd or self.app, text=True, check=check,
                              env=environment(HOME=str(self.home), GIT_EDITOR="true"),
                              stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              **as_user(self.uid)).stdout

    def runs_marker(self, script):
        self.marker.unlink(missing_ok=True)
        self.host(script, check=False)
        return self.marker.exists()

    def named(self, **params):
        """Opens a named sandbox, and returns the parameters of a job in it."""
        self.client.call("sandbox.open", name="dev", workspace=self.app, **params)
        return {"sandbox": "dev"}

    def paused(self, first, then, **params):
        """Starts a job that does `first`. The function that is returned lets it do `then`."""
        job = self.client.start(f"{first}\necho paused; read; {then}", stdin_open=True, **params)
        self.client.read_until(job, "paused")

        def resume():
            self.client.call("job.write", id=job, data="\n")
            return self.client.result(job)
        return resume


def told(result):
    """All that a result says besides the job's own output."""
    return json.dumps([result["error"], result["blocked"]])


def quietly(client, what, **params):
    """The output of a job that must succeed, with nothing refused or set aside."""
    result = client.run(f"set -e\n{what}", **params)
    assert (result["exit_code"], result["error"], result["blocked"]) == (0, None, []), result
    return result["text"]


@pytest.fixture
def site(start_daemon, scratch):
    return Site(start_daemon, scratch, NOBODY)


@pytest.fixture
def any_site(start_daemon, scratch, uid):
    return Site(start_daemon, scratch, uid)
