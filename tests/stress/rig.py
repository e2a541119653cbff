"""A daemon under stress, and what must hold of it after every scenario."""

import collections
import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from daemon_parts import descriptors
from harness import (NOBODY, PATIENCE, ROOT, Daemon, RpcError, cgroup_trees, descriptor_count,
                     raw_bytes, wait_until)
from sandboxing import children_named

FULL = os.environ.get("SANDGLASS_STRESS") == "full"
SEED = os.environ.get("SANDGLASS_SEED", "1")
SANITIZED = "ASAN_OPTIONS" in os.environ
BPFTOOL = shutil.which("bpftool", path=f"{os.environ['PATH']}:/usr/sbin")
QUICK_GRACE = 'grace = "300ms"\n'
TOO_MUCH = -32004
SESSION = b"sandglass-sess"
PROXY = b"sandglass-proxy"
ROOTS_SESSION_UID = 65535
NUMBERS = b"".join(b"%d\n" % number for number in range(1, 200_000))

Process = collections.namedtuple("Process", "pid parent name")


def scale(short, full):
    return full if FULL else short


def seeded(*name):
    return random.Random(f"{SEED} {name}")


def counted(last):
    """What `seq` prints."""
    return NUMBERS[:NUMBERS.index(b"\n%d\n" % (last + 1)) + 1] if last else b""


def limit(name):
    """One of the daemon's stated limits."""
    source = (ROOT / "executor/bounds.h").read_text() + (ROOT / "lib/fields.h").read_text()
    number, unit = re.search(rf"#define {name} \(?(\d+)(?: \* (\w+))?", source).groups()
    return int(number) << {None: 0, "KIB": 10, "MIB": 20, "GIB": 30}[unit]


def in_parallel(count, work):
    """Calls work(0) to work(count - 1), each on a thread, and returns what they return."""
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def descendants(ancestor):
    children = collections.defaultdict(list)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb", 0) as stat:
            name, parent = re.search(rb"\((.*)\) . (\d+)", stat.read(), re.DOTALL).groups()
            children[int(parent)].append(Process(int(pid), int(parent), name))
    found = list(children[ancestor])
    for process in found:
        found += children[process.pid]
    return found


def status_number(pid, name):
    return int(re.search(rf"\n{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def socket_count(pid):
    return sum(target.startswith("socket:") for target in descriptors(pid).values())


def bpf_objects(pid):
    held = set()
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            held.update(re.findall(r"^(prog|map|link)_id:\s*(\d+)", path.read_text(), re.MULTILINE))
    return held


def list_bpf(kind):
    """bpftool fails if it meets an object that another daemon is making or freeing just then."""
    def attempt():
        done = subprocess.run([BPFTOOL, "-j", kind, "list"], stdout=subprocess.PIPE)
        return done.returncode == 0 and done.stdout
    return json.loads(wait_until(attempt, f"bpftool to list each {kind}"))


def loaded_bpf_objects():
    return {(kind, str(item["id"])) for kind in ("prog", "map", "link")
            for item in list_bpf(kind)
            if "id" in item}


def wait_for_equal(probe, expected, what):
    with contextlib.suppress(AssertionError):
        return wait_until(lambda: probe() == expected, what)
    assert probe() == expected, what


def assert_output(result, expected):
    assert (result["reason"], result["exit_code"]) == ("exited", 0), result
    assert raw_bytes(result["raw"]["stdout"]) == expected


def beside_a_victim(daemon, pest, pests=1, jobs=scale(50, 2000)):
    """Repeats pest(number) on some threads until another user's jobs have all come out right."""
    victim = daemon.connect(NOBODY)
    served = threading.Event()

    def work(number):
        if number < pests:
            while not served.is_set():
                pest(number)
            return
        try:
            for _ in range(jobs):
                daemon.prove_alive(victim)
            assert daemon.run(["sleep", "1000"], victim, timeout=1)["reason"] == "timed_out"
        finally:
            served.set()

    in_parallel(pests + 1, work)


class Subject(Daemon):
    """A daemon that remembers what it held when idle, and the jobs that its clients heard of."""

    def __init__(self, folder, policy, audit_log=None, deaths=0, once_listening=None, **options):
        """Each of the `deaths` of earlier daemons may have cut an audit line short."""
        super().__init__(folder, f'audit_log = "{audit_log}"\n' * bool(audit_log) + policy,
                         **options)
        self.audit_log = audit_log or self.state / "audit.jsonl"
        self.deaths = deaths
        if once_listening:
            once_listening()
            # Lines that the disk refused are tried again on a reload.
            self.client.call("policy.reload")
        self.reasons = {}
        self.was_ended = False
        # It may still be writing the lines that a dead daemon owed.
        owed = {job["id"] for job in self.client.call("job.list", all=True)["jobs"]}
        wait_until(lambda: owed <= {line["id"] for line in self.audit()}, "the lines that are owed")
        self.lines_before = len(self.audit_lines())
        self.bpf = set()
        self.wake_observer()
        self.sampler = self.client.call("daemon.status")["sampler"]
        self.idle = self._settled_holdings(readings=10)

    def audit_lines(self):
        lines = self.audit_log.read_bytes().split(b"\n")[:-1] if self.audit_log.exists() else []
        whole = [line for line in lines if line.endswith(b"}}")]
        assert len(lines) - len(whole) <= self.deaths, "an audit line is cut short"
        return whole

    def wake_observer(self):
        """It starts with the first job that lasts, and stays."""
        def start():
            """Clients that have just left may have requests that still fill the session."""
            try:
                return self.client.start(["cat"], stdin_open=True)
            except RpcError as refusal:
                assert refusal.code == TOO_MUCH

        job = wait_until(start, "the session to have room for a job")

        def is_sampled():
            status = self.client.call("job.status", id=job)
            assert status["state"] != "done", json.dumps(self.client.result(job))
            return (status["activity"] or {}).get("tasks")

        wait_until(is_sampled, "a first sample")
        self.client.call("job.write", id=job, data="alive", eof=True)
        assert_output(self.record(self.client.result(job)), b"alive")

    def record(self, result):
        assert self.reasons.get(result["id"]) is None, f"a second result: {result}"
        assert (result["error"] is not None) or result["reason"] == "exited", result
        self.reasons[result["id"]] = result["reason"]
        return result

    def expect(self, job_id):
        """Notes a job that was accepted, and whose result nobody may hear."""
        self.reasons.setdefault(job_id, None)
        return job_id

    def run(self, what, client=None, **params):
        return self.record((client or self.client).run(what, **params))

    def prove_alive(self, client=None):
        assert_output(self.run(["/bin/echo", "alive"], client), b"alive\n")

    def helpers(self):
        """The monitor's own children that live outside every sandbox, sessions among them."""
        ours = os.readlink("/proc/self/ns/pid")
        found = []
        for child in descendants(self.pid):
            with contextlib.suppress(OSError):
                if child.parent == self.pid and os.readlink(f"/proc/{child.pid}/ns/pid") == ours:
                    found.append(child)
        return found

    def sessions(self):
        """The pid of each caller's session, by the caller's uid."""
        uids = {pid: status_number(pid, "Uid")
                for pid in children_named(self.pid, SESSION.decode())}
        return {0 if uid == ROOTS_SESSION_UID else uid: pid for pid, uid in uids.items()}

    def resident_kib(self):
        """Of the monitor and its sessions together."""
        return sum(status_number(pid, "RssAnon") for pid in [self.pid, *self.sessions().values()])

    def _stray_spool_files(self):
        names = [path.name for path in self.state.glob("spool/*/*")]
        jobs = names and {job["id"] for job in self.client.call("job.list", all=True)["jobs"]}
        return [name for name in names if name.partition(".")[0] not in jobs]

    def _holdings(self):
        helpers, sessions = self.helpers(), self.sessions()
        proxies = [p.pid for p in helpers if p.name == PROXY]
        for helper in helpers:
            self.bpf |= bpf_objects(helper.pid)
        return {
            "processes in sandboxes": [p.name for p in descendants(self.pid) if p not in helpers],
            "cgroups": sum(os.path.basename(path).startswith("job.")
                           for tree in cgroup_trees(self.pid) for path, _, _ in os.walk(tree)),
            # The monitor has a socket and a pidfd for each session and proxy.
            "descriptors": descriptor_count(self.pid) - 2 * (len(sessions) + len(proxies)),
            "helpers' descriptors": sorted((p.name, descriptor_count(p.pid)) for p in helpers
                                           if p.name not in (SESSION, PROXY)),
            # A proxy outlasts its jobs by a minute, with a socket to the monitor and a netlink one.
            "proxies with more sockets": [pid for pid in proxies if socket_count(pid) > 2],
            "spool files of no job": self._stray_spool_files(),
            # A session outlasts its clients. All hold the same, but for our connection to root's.
            "each session's descriptors": {descriptor_count(pid) - (uid == 0)
                                           for uid, pid in sessions.items()},
        }

    def _settled_holdings(self, readings=3):
        # A reload drops the sandboxes that were built ahead.
        self.client.call("policy.reload")
        seen = []

        def steady():
            with contextlib.suppress(FileNotFoundError):
                seen.append(self._holdings())
                return (not seen[-1]["processes in sandboxes"] and not seen[-1]["cgroups"]
                        and seen[-readings:] == [seen[-1]] * readings)
        try:
            wait_until(steady, "the daemon to settle with no job's process or cgroup left")
        except AssertionError as error:
            raise AssertionError(f"it still holds {seen[-1:]}") from error
        return seen[-1]

    def check_accounts(self):
        """Each accepted job has one result and one audit line, and they agree."""
        wait_for_equal(lambda: self.client.call("job.list")["jobs"], [], "every job to end")
        finished = sum(self.client.call("daemon.status")["counters"]["jobs_finished"].values())
        wait_for_equal(lambda: len(self.audit_lines()) - self.lines_before, finished,
                       "an audit line for each job")
        lines = self.audit()
        audited = {line["id"]: line["reason"] for line in lines}
        assert len(audited) == len(lines), "a job has two audit lines"
        for job_id, reason in self.reasons.items():
            assert reason in (None, audited[job_id])

    def check_idle(self):
        """With its clients gone, the daemon still works and holds no more than it began with."""
        for client in self._clients:
            stray = [answer for answer in client._answers.values() if "result" in answer]
            assert not stray, "an answer came that no request was waiting for"
            if client is not self.client:
                client.close()
        self.wake_observer()
        # Templates serve jobs without the launcher, so a killed one comes back only once they go.
        if not children_named(self.pid, "sandglass-launc"):
            self.client.call("policy.reload")
            self.prove_alive()
        self.check_accounts()
        wait_for_equal(self._settled_holdings, self.idle, "the daemon to let go of everything")

    def end(self, number):
        """Sends a signal that must be what ends the daemon, and returns its exit status."""
        self._note_end()
        os.kill(self.pid, number)
        return self.process.wait(PATIENCE)

    def kill(self):
        assert self.end(signal.SIGKILL) == -signal.SIGKILL

    def stop(self):
        self._note_end()
        super().stop()

    def _note_end(self):
        assert self.process.poll() is None, f"the daemon died with {self.process.returncode}"
        self.was_ended = True


class Rig:
    """Starts daemons. This process is a subreaper, so whatever they leave becomes its child."""

    def __init__(self, folder):
        self.folder = folder
        self.workspace = folder / "workspace"
        self.workspace.mkdir()
        self.workspace.chmod(0o777)
        self.daemons = []
        self._mounts = Path("/proc/self/mountinfo").read_text()
        self._mounted = []

    def mount(self, target, *arguments):
        """Mounts something for the whole scenario, before any daemon starts."""
        subprocess.run(["mount", *arguments, target], check=True)
        self._mounted.append(target)

    def start(self, policy=QUICK_GRACE, folder=None, **options):
        folder = folder or self.folder / f"daemon-{len(self.daemons)}"
        folder.mkdir(exist_ok=True)
        deaths = sum(each.folder == folder and each.process.returncode == -signal.SIGKILL
                     for each in self.daemons)
        self.daemons.append(Subject(folder, policy, deaths=deaths, workspace=self.workspace,
                                    **options))
        return self.daemons[-1]

    def running(self):
        return [daemon for daemon in self.daemons if daemon.process.poll() is None]

    def orphans(self):
        """Reaps as init would, and returns what lives on that no running daemon accounts for."""
        ours = {daemon.process.pid for daemon in self.running()}
        children = [p for p in descendants(os.getpid())
                    if p.parent == os.getpid() and p.pid not in ours]
        return [p for p in children if not os.waitpid(p.pid, os.WNOHANG)[0]]

    def check(self):
        for daemon in self.daemons:
            if not daemon.was_ended:
                daemon.check_idle()
                daemon.stop()
        wait_for_equal(self.orphans, [], "every process to end")
        # A daemon of another test may be the one that is sweeping up after ours.
        wait_for_equal(lambda: [tree for each in self.daemons for tree in cgroup_trees(each.pid)],
                       [], "every cgroup to be removed")
        # Not lazily, which would take a leaked mount below one of ours along.
        while self._mounted:
            subprocess.run(["umount", self._mounted[-1]], check=True)
            self._mounted.pop()
        assert Path("/proc/self/mountinfo").read_text() == self._mounts
        held = set().union(*(daemon.bpf for daemon in self.daemons))
        assert held or not any(daemon.sampler == "ebpf" for daemon in self.daemons)
        wait_for_equal(lambda: held & loaded_bpf_objects(), set(), "BPF objects to be freed")

    def abandon(self):
        """After a failure, keeps this scenario's remains out of the next one."""
        for daemon in self.running():
            with contextlib.suppress(AssertionError, subprocess.TimeoutExpired):
                daemon.stop()
        for process in descendants(os.getpid()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        for target in reversed(self._mounted):
            subprocess.run(["umount", "--lazy", target], check=True)
