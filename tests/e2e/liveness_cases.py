"""Runs the workloads of tests/liveness/cases.toml, for the tests and for `make bench-liveness`."""

import dataclasses
import os
import re
import shutil
import tempfile
import time
import tomllib

from harness import ROOT, SYSTEM_PATH

WINDOW = 3
GIVE_UP_AFTER = 15  # past its onset: by then a hang has been missed


@dataclasses.dataclass
class Case:
    name: str
    hung: bool
    script: str
    setup: str = ""
    kinds: tuple = ()
    names: tuple = ()
    needs: tuple = ()
    onset: float = 0
    stdin: str = ""
    pty: bool = False
    liveness: str = "activity"
    quick: bool = False
    proc_blind: str = ""
    kernel: str = "0"

    def missing_programs(self, path=SYSTEM_PATH):
        return [name for name in self.needs if not shutil.which(name, path=path)]

    def is_visible_to(self, sampler):
        if sampler == "proc":
            return not self.proc_blind
        return version(os.uname().release) >= version(self.kernel)


def version(text):
    return [int(number) for number in re.findall(r"\d+", text)[:2]]


def load():
    with open(ROOT / "tests/liveness/cases.toml", "rb") as file:
        groups = tomllib.load(file)
    return [Case(name, group == "hung", **keys)
            for group, cases in groups.items() for name, keys in cases.items()]


@dataclasses.dataclass
class Outcome:
    case: Case
    result: dict
    longest_silence: float  # seconds without a byte of output
    last_output: float

    @property
    def seconds(self):
        return self.result["usage"]["wall_ms"] / 1000

    @property
    def stalled(self):
        return self.result["reason"] == "stalled"

    @property
    def delay(self):
        """From the start of a hang to the end of the job."""
        return self.seconds - self.case.onset

    @property
    def explained(self):
        diagnosis = self.result["diagnosis"]
        return (self.stalled and diagnosis["kind"] in self.case.kinds
                and all(name in diagnosis["summary"] for name in self.case.names))

    @property
    def right(self):
        if self.case.hung:
            return self.explained
        return (self.result["reason"], self.result["exit_code"]) == ("exited", 0)

    def __str__(self):
        diagnosis = self.result["diagnosis"]
        detail = (f"{diagnosis['kind']}: {diagnosis['summary']}" if diagnosis
                  else f"status {self.result['exit_code']} {self.result['text'][-200:]!r}")
        return f"{self.case.name}: {self.result['reason']} at {self.seconds:.1f} s; {detail}"


def prepare(client, case, folder, **params):
    """Makes the case's workspace inside `folder`, and returns it."""
    workspace = tempfile.mkdtemp(prefix=case.name, dir=folder)
    if case.setup:
        result = client.run(case.setup, workspace=workspace, **params)
        assert result["exit_code"] == 0, f"the set-up of {case.name} failed: {result['text']}"
    return workspace


def run(client, case, workspace, give_up_after=GIVE_UP_AFTER, **params):
    if case.hung:
        params["timeout"] = case.onset + give_up_after
    request = client.send("job.run", **client.job(
        case.script, workspace=workspace, stall=WINDOW, liveness=case.liveness, pty=case.pty,
        stdin_open=case.stdin == "open", stream=True, **params))
    times = [time.monotonic()]
    while "method" in (message := client.receive()):
        if message["method"] == "job.output" and message["params"]["data"]:
            times.append(time.monotonic())
    assert message["id"] == request and "result" in message, message
    silences = [b - a for a, b in zip(times, [*times[1:], time.monotonic()])]
    return Outcome(case, message["result"], max(silences), times[-1] - times[0])
