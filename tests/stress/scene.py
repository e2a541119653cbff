"""Callers with a home, a git workspace and a mock server, who carry on through a fault."""

import contextlib
import json
import os
import re
import socket
import subprocess
import threading
import time
from pathlib import Path

from daemon_parts import read_back
from harness import NOBODY, HungUp, RpcError, raw_bytes, wait_until
from internet import Namespace, in_background
from rig import QUICK_GRACE, counted, in_parallel, seeded, wait_for_equal
from sandboxing import folder_for, on_host

SERVER, ADDRESS, PORT = "mock.test", "203.0.113.10", 7
NO_SUCH_THING = -32001
USERS = (0, NOBODY)
REPOSITORY = """git init -q -b main; git config user.name Tester; git config user.email t@a.test
    git config gc.auto 0; echo >tracked; git add .; git commit -qm first; mkdir files
    echo >files/kept"""


class Excused(Exception):
    """A job went wrong in a way that the fault explains, and the daemon said so."""


def count_for(sock):
    """Reads a number, and sends what `seq` would print for it, with a pause for a fault to hit."""
    with sock, sock.makefile("rb") as lines:
        data = counted(int(lines.readline() or 0))
        sock.sendall(data[:len(data) // 2])
        time.sleep(0.02)
        sock.sendall(data[len(data) // 2:])


class Scene:
    """The daemon's machine has only a loopback, and each user's store is in a scratch home."""

    def __init__(self, rig):
        self.rig = rig
        self.daemon = None
        self.callers = []
        self._reasons = {}
        self.folder = folder_for(0, rig.folder / "daemon")
        self.homes = folder_for(0, rig.folder / "homes")
        self.workspaces = folder_for(0, rig.folder / "workspaces")
        self.unseen = rig.folder / "unseen"
        self.unseen.write_text("out of sight\n")
        self._replace("/etc/passwd", "".join(
            f"user{uid}:x:{uid}:{uid}::{self.homes}/{uid}:/bin/sh\n" for uid in USERS))
        self._replace("/etc/hosts", f"127.0.0.1 localhost\n{ADDRESS} {SERVER}\n")
        self._network = Namespace()
        self._network.ip(f"link set lo up\naddress add {ADDRESS} dev lo")
        self._listener = self._network.listen(ADDRESS, PORT)
        in_background(self._serve)

    def _replace(self, name, text):
        ours = self.rig.folder / Path(name).name
        ours.write_text(text)
        self.rig.mount(name, "--bind", ours)

    def _serve(self):
        while True:
            in_background(count_for, self._listener.accept()[0])

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        os.close(self._network.fd)

    def start(self, policy="", **options):
        """Starts the daemon, or the successor of one that was killed."""
        for uid in USERS:
            folder_for(uid, self.homes / str(uid))
        with self._network.entered():
            daemon = self.rig.start(QUICK_GRACE + policy, self.folder, **options)
        # It answers for the jobs of those before it too.
        self._reasons |= daemon.reasons
        daemon.reasons = self._reasons
        self.daemon = daemon
        return daemon

    def add_callers(self, name, uids):
        self.callers += [Caller(self, uid, f"caller{number}", seeded(name, number))
                         for number, uid in enumerate(uids)]
        return self.callers

    def endure(self, kinds, fault):
        """Every caller runs jobs of these kinds until fault(progress) returns, and one each after.

        progress(condition) waits until the condition holds, and each caller has had a turn.
        """
        over = threading.Event()

        def progress(condition=lambda: True):
            before = [caller.turns for caller in self.callers]
            wait_until(lambda: over.is_set() or condition() and all(
                caller.turns > turns for caller, turns in zip(self.callers, before)), "progress")
            return not over.is_set()

        def work(number):
            try:
                if number == 0:
                    return fault(progress)
                caller = self.callers[number - 1]
                while not over.is_set():
                    for kind in caller.random.sample(kinds, len(kinds)):
                        if not over.is_set():
                            caller.take_turn(kind)
            finally:
                over.set()

        in_parallel(len(self.callers) + 1, work)
        in_parallel(len(self.callers), lambda number: self.callers[number].recover(kinds))
        print("turns:", [caller.turns for caller in self.callers], "excused:", self.excused())

    def excused(self):
        return sum(caller.excused for caller in self.callers)

    def finish(self):
        """Once every result is collected, a daemon that stops must leave no file in its spool."""
        daemon = self.daemon
        for caller in self.callers:
            caller.finish()
        for status in daemon.client.call("job.list", all=True)["jobs"]:
            with contextlib.suppress(RpcError):
                daemon.client.result(daemon.expect(status["id"]))
        daemon.check_idle()
        daemon.stop()
        assert [path for path in daemon.state.glob("spool*/**/*") if path.is_file()] == []


class Caller:
    """One connection and one workspace. By default every job must come out right."""

    def __init__(self, scene, uid, name, random):
        self.scene, self.uid, self.name, self.random = scene, uid, name, random
        self.workspace = folder_for(uid, scene.workspaces / name)
        on_host(REPOSITORY, self.workspace, uid)
        self._guarded = self._read_guarded()
        self.turns = self.excused = 0
        self.uncollected = {}  # what each such job prints, by id
        self.unsaved = set()  # the jobs that said they cannot be undone in full
        self.owed_undo = self.last_result = None
        self.tolerate()
        self._connect()

    def tolerate(self, excuse=None, hangups=False, dropped=False):
        """`excuse` is a pattern for what a result or an error must say if the fault hit it."""
        self.excuse, self.allows_hangups, self.allows_dropped = excuse, hangups, dropped

    def _connect(self):
        self.daemon = self.scene.daemon
        self.client = self.daemon.connect(self.uid, workspace=str(self.workspace))

    def _reconnect(self):
        """A job whose id was never heard must not run on beside the next."""
        def attempt():
            self.client.close()
            if self.scene.daemon.was_ended:
                return False
            with contextlib.suppress(ConnectionError, HungUp, RpcError,
                                     subprocess.CalledProcessError):
                self._connect()
                return not any(job["workspace"] == str(self.workspace)
                               for job in self.client.call("job.list")["jobs"])
        wait_until(attempt, "a new connection")

    def word(self):
        return f"{self.random.getrandbits(64):x}"

    def is_excuse(self, text):
        return bool(self.excuse and re.search(self.excuse, text))

    def call(self, method, /, **params):
        try:
            return self.client.call(method, **params)
        except RpcError as error:
            if self.is_excuse(f"{error.message} {error.data}"):
                raise Excused(error.message) from error
            raise
        except (ConnectionError, HungUp) as error:
            assert self.allows_hangups, error
            self._reconnect()
            raise Excused("the connection was lost") from error

    def start(self, what, **params):
        return self.daemon.expect(self.call("job.start", **self.client.job(what, **params))["id"])

    def result(self, job):
        result = self.daemon.record(self.call("job.wait", id=job, until=[])["result"])
        self.last_result = result
        unsaved = (result["changes"] or {}).get("unsaved")
        if unsaved:
            self.unsaved.add(job)
        if self.is_excuse(f"{result['reason']} {result['error']} {unsaved} {result['text']}"):
            raise Excused(result)
        return result

    def run(self, what, **params):
        return self.result(self.start(what, **params))

    def check_kept(self, job, printed):
        """Reads the output of a job that has not been collected, once it has all been written."""
        wait_until(lambda: self.call("job.read", id=job, offset=len(printed))["eof"], "its end")
        head, gap, tail = read_back(self, job, printed)
        assert self.allows_dropped or not gap
        self.excused += bool(gap)
        result = self.result(job)
        assert (result["reason"], result["exit_code"]) == ("exited", 0), result
        raw = result["raw"]["stdout"]
        assert head + gap + tail == raw["bytes"] == len(printed)
        assert len(raw_bytes(raw)) + raw["dropped"] == len(printed)

    def take_turn(self, kind):
        try:
            kind(self)
        except Excused:
            self.excused += 1
        except AssertionError:
            print("the last result:", json.dumps(self.last_result))
            raise
        self.turns += 1

    def recover(self, kinds):
        """The fault is over: what it left is right, and each kind of job works again."""
        self._reconnect()
        for job, printed in self.uncollected.items():
            with contextlib.suppress(Excused):
                self.check_kept(job, printed)
        self.uncollected.clear()
        self.tolerate()
        self.close_sandbox()
        for kind in kinds:
            self.take_turn(kind)

    def close_sandbox(self):
        try:
            self.call("sandbox.close", name=self.name)
        except RpcError as error:
            assert error.code == NO_SUCH_THING, error

    def _read_guarded(self):
        git = self.workspace / ".git"
        return {path.name: path.read_bytes() for path in [git / "config", *git.glob("hooks/*")]}

    def finish(self):
        for job, printed in self.uncollected.items():
            self.check_kept(job, printed)
        self.close_sandbox()
        wait_for_equal(self._read_guarded, self._guarded, "git's settings and hooks")
        on_host("git fsck --no-dangling", self.workspace, self.uid)
