"""Runs the workloads in tests/liveness/, for the tests and for `make bench-liveness`."""

import contextlib
import dataclasses
import itertools
import os
import re
import shutil
import subprocess
import tempfile
import time
import tomllib
from pathlib import Path

from harness import ROOT, SYSTEM_PATH, wait_until

WINDOW = 3
GIVE_UP_AFTER = 15  # past its onset: by then a hang has been missed
HEALTHY_TIMEOUT = 120
DEVELOPMENT_SET = "cases"
_sandbox_numbers = itertools.count()


@dataclasses.dataclass
class Case:
    """tests/liveness/cases.toml explains the keys."""

    name: str
    label: str
    script: str
    setup: str = ""
    beside: str = ""
    kinds: tuple = ()
    names: tuple = ()
    needs: tuple = ()
    onset: float = 0
    stdin: str = ""
    pty: bool = False
    liveness: str = "activity"
    tmp_size: str = ""
    quick: bool = False
    proc_blind: str = ""
    proc_spares: bool = False
    kernel: str = "0"
    source: str = ""
    computes: bool = False
    undecidable: str = ""
    broken: str = ""
    must_stall: bool = False

    @property
    def hung(self):
        return self.label != "healthy"

    def missing_programs(self, path=SYSTEM_PATH):
        return [name for name in self.needs if not shutil.which(name, path=path)]

    def is_visible_to(self, sampler):
        if sampler == "proc":
            return not self.proc_blind
        return version(os.uname().release) >= version(self.kernel)


def version(text):
    return [int(number) for number in re.findall(r"\d+", text)[:2]]


def load(name=DEVELOPMENT_SET):
    with open(ROOT / f"tests/liveness/{name}.toml", "rb") as file:
        groups = tomllib.load(file)
    return [Case(case, label, must_stall=label == "hung" and name == DEVELOPMENT_SET, **keys)
            for label, cases in groups.items() for case, keys in cases.items()]


@dataclasses.dataclass
class Outcome:
    case: Case
    result: dict
    longest_silence: float  # seconds without a byte of output
    last_output: float
    suspicion: dict | None  # the first status in which it was suspect, from its onset

    @property
    def seconds(self):
        return self.result["usage"]["wall_ms"] / 1000

    @property
    def stalled(self):
        return self.result["reason"] == "stalled"

    @property
    def caught(self):
        """A suspicion that did not last is no report of a hang."""
        return self.stalled or bool(self.suspicion and (
            self.result["suspect"] or self.result["reason"] == "cancelled"))

    @property
    def delay(self):
        """From the start of a hang to the first report of it, or else the end of the job."""
        report = self.suspicion if self.suspicion and self.caught else self.result
        return max(report["usage"]["wall_ms"] / 1000 - self.case.onset, 0)

    @property
    def diagnosis(self):
        """What came with the stall, or with the first report."""
        report = self.suspicion if self.suspicion and not self.stalled else self.result
        return report["diagnosis"] or {"kind": "", "summary": ""}

    @property
    def kind_is_right(self):
        return self.caught and (not self.case.kinds or self.diagnosis["kind"] in self.case.kinds)

    @property
    def is_named(self):
        return self.caught and all(name in self.diagnosis["summary"] for name in self.case.names)

    @property
    def right(self):
        if self.case.proc_spares and self.result["isolation"]["sampler"] == "proc":
            return self.kind_is_right
        if self.case.hung:
            return self.kind_is_right and self.is_named and self.stalled >= self.case.must_stall
        return (self.result["reason"], self.result["exit_code"]) == ("exited", 0)

    def __str__(self):
        text = (f"{self.case.label}.{self.case.name}: {self.result['reason']} "
                f"at {self.seconds:.1f} s")
        if self.suspicion:
            text += (f", suspect at {self.suspicion['usage']['wall_ms'] / 1000:.1f} s "
                     f"({self.suspicion['suspect'].partition(': ')[0]})")
        if self.diagnosis["kind"]:
            return f"{text}; {self.diagnosis['kind']}: {self.diagnosis['summary']}"
        return f"{text}; status {self.result['exit_code']} {self.result['text'][-200:]!r}"


def prepare(client, case, folder, uid=0, **params):
    """Makes the case's workspace inside `folder`, for the client's `uid`, and returns it."""
    workspace = tempfile.mkdtemp(prefix=case.name, dir=folder)
    uid = uid or os.geteuid()
    os.chown(workspace, uid, uid)
    if case.setup:
        result = client.run(case.setup, workspace=workspace, **params)
        assert result["exit_code"] == 0, f"the set-up of {case.name} failed: {result['text']}"
    # Most workspaces are repositories, and their sandboxes have more mounts.
    if not Path(workspace, ".git").exists():
        subprocess.run(["git", "init", "-q"], cwd=workspace, user=uid, env={}, check=True)
    return workspace


@contextlib.contextmanager
def place_for(client, case, workspace, params):
    """Gives the parameters that say where the case runs, with its neighbour started."""
    place = {"workspace": workspace, **({"tmp_size": case.tmp_size} if case.tmp_size else {})}
    if not case.beside:
        yield place
        return
    name = f"case{next(_sandbox_numbers)}"
    client.call("sandbox.open", name=name, **place)
    try:
        client.start(case.beside, sandbox=name, detach=True, **params)
        wait_until(Path(workspace, "ready").exists, f"the neighbour of {case.name}")
        yield {"sandbox": name}
    finally:
        client.call("sandbox.close", name=name)


def run(client, case, workspace, give_up_after=GIVE_UP_AFTER, until_reported=False, **params):
    with place_for(client, case, workspace, params) as place:
        request = client.send("job.run", **client.job(
            case.script, stall=WINDOW, liveness=case.liveness, pty=case.pty,
            timeout=case.onset + give_up_after if case.hung else HEALTHY_TIMEOUT,
            stdin_open=case.stdin == "open", stream=True, notify=True, **place, **params))
        times, suspicion = [time.monotonic()], None
        while (message := client.receive()).get("id") != request:
            news = message.get("params", {})
            if message.get("method") == "job.output" and news["data"]:
                times.append(time.monotonic())
            elif (news.get("suspect") and not suspicion
                  and news["usage"]["wall_ms"] >= 1000 * case.onset):
                suspicion = news
                if until_reported and case.proc_spares:
                    client.send("job.cancel", id=news["id"])
        assert "result" in message, message
    silences = [b - a for a, b in zip(times, [*times[1:], time.monotonic()])]
    return Outcome(case, message["result"], max(silences), times[-1] - times[0], suspicion)
