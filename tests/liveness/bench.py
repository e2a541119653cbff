"""Scores the stall detector on a set of cases, beside a fixed timeout and a no-output timer.

The two rivals need no run of their own: what each would have done follows from how long a job took
and when it printed.
"""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

import liveness_cases  # noqa: E402
from harness import NOBODY, ROOT, ROOTLESS, SYSTEM_PATH, Daemon  # noqa: E402
from liveness_cases import WINDOW  # noqa: E402

PROMISED_DELAY = 2 * WINDOW + 1
FIXED_TIMEOUT = PROMISED_DELAY
RUNS = {"ebpf": ("ebpf", False), "loaded": ("ebpf", True), "proc": ("proc", False),
        "rootless": ("proc", False)}
LONG_JOBS = {
    "silent and busy": ("timeout 410 nice -n 19 sha256sum /dev/zero; true", "exited"),
    "a line a minute": ("for i in $(seq 7); do echo $i; sleep 60; done", "exited"),
    "hung": ("mkfifo queue; cat queue", "stalled"),
}
CALLER = {"caller_env": {"PATH": SYSTEM_PATH, "TERM": "xterm"}}


@contextlib.contextmanager
def daemon_with(sampler):
    with tempfile.TemporaryDirectory(prefix="sandglass-bench-") as folder:
        daemon = Daemon(folder, args=["--sampler", sampler])
        work = Path(tempfile.mkdtemp(prefix="sandglass-bench-"))
        for path in (folder, work):
            os.chmod(path, 0o755)
        try:
            yield daemon, work
        finally:
            daemon.stop()
            print(daemon.log.read_text(), end="")
            subprocess.run(["rm", "-rf", "--one-file-system", work], check=True)


@contextlib.contextmanager
def load_on_every_core():
    hogs = [subprocess.Popen(["sha256sum", "/dev/zero"]) for _ in range(2 * os.cpu_count())]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def run_cases(cases, sampler, loaded, options):
    def prepare(client, case):
        return liveness_cases.prepare(client, case, work, NOBODY, **CALLER)

    def run(client, case, workspace):
        outcome = liveness_cases.run(client, case, workspace, **CALLER)
        if options.verbose or not outcome.right or is_late(outcome) or is_doubted(outcome):
            blind = "" if case.is_visible_to(sampler) else " (a known blind spot)"
            print("ok   " if outcome.right else "WRONG", f"{outcome}{blind}", flush=True)
        return outcome

    with (daemon_with(sampler) as (daemon, work),
          concurrent.futures.ThreadPoolExecutor(options.jobs) as pool):
        clients = [daemon.connect(NOBODY) for _ in cases]
        workspaces = list(pool.map(prepare, clients, cases))
        with load_on_every_core() if loaded else contextlib.nullcontext():
            return list(pool.map(run, clients, cases, workspaces))


def run_as_plain_user(cases):
    """Runs this program again as a user with no privilege, who sends the outcomes back."""
    with tempfile.TemporaryFile("w+") as file:
        subprocess.run(["tools/testing/as_user.sh", sys.executable, "-B", "tests/liveness/bench.py",
                        *sys.argv[1:], f"--report-to={file.fileno()}"],
                       cwd=ROOT, pass_fds=[file.fileno()], check=True)
        file.seek(0)
        return [liveness_cases.Outcome(**{**fields, "case": case})
                for case, fields in zip(cases, json.load(file), strict=True)]


def is_late(outcome):
    return outcome.case.hung and outcome.delay > PROMISED_DELAY


def is_doubted(outcome):
    return not outcome.case.hung and not outcome.case.computes and bool(outcome.suspicion)


def share(outcomes, test):
    return f"{sum(map(test, outcomes))} of {len(outcomes)}"


def spread(delays):
    return f"{statistics.median(delays):.1f} s, {max(delays):.1f} s" if delays else "-"


def print_row(*cells):
    print("|", " | ".join(cells), "|")


def print_scores(title, outcomes):
    healthy = [o for o in outcomes if not o.case.hung]
    hung = [o for o in outcomes if o.case.hung]
    caught = [o for o in hung if o.caught]
    print_row(title, share(healthy, lambda o: o.stalled),
              share([o for o in healthy if not o.case.computes], is_doubted),
              f"{share(hung, lambda o: o.caught)} ({sum(o.stalled for o in hung)} ended)",
              share(caught, lambda o: o.kind_is_right),
              share([o for o in caught if o.case.names], lambda o: o.is_named),
              spread([o.delay for o in caught]))


def print_rivals(outcomes):
    healthy = [o for o in outcomes if not o.case.hung]
    hung = [o for o in outcomes if o.case.hung]
    print_row(f"A fixed timeout of {FIXED_TIMEOUT} s",
              share(healthy, lambda o: o.seconds > FIXED_TIMEOUT), "-", share(hung, bool), "-", "-",
              spread([FIXED_TIMEOUT - o.case.onset for o in hung]))
    # A job that still printed in the last two thirds of a window would have gone on printing.
    silent = [o for o in hung if o.seconds - o.last_output > WINDOW * 2 / 3]
    print_row(f"No output for {WINDOW} s", share(healthy, lambda o: o.longest_silence > WINDOW),
              "-", f"{len(silent)} of {len(hung)}", "-", "-",
              spread([max(o.last_output - o.case.onset, 0) + WINDOW for o in silent]))


def decidable(outcomes):
    return [o for o in outcomes if not o.case.undecidable]


def print_table(runs):
    print("\n| Detector | Healthy killed | Healthy suspect | Hangs ended or reported | Kinds right "
          "| Place named | Time: median, worst |\n|---|---|---|---|---|---|---|")
    titles = {"ebpf": "Sandglass", "loaded": "Sandglass, every core loaded",
              "proc": "Sandglass, /proc sampler", "rootless": "Sandglass without root"}
    for name, outcomes in runs.items():
        print_scores(titles[name], decidable(outcomes))
    outcomes = next(iter(runs.values()))
    print_rivals(decidable(outcomes))
    for outcome in outcomes:
        if outcome.case.undecidable:
            print(f"\nUndecidable, and counted apart: {outcome}")


def meets_targets(name, outcomes):
    sampler, _ = RUNS[name]
    seen = [o for o in decidable(outcomes) if o.case.is_visible_to(sampler)]
    healthy = [o for o in seen if not o.case.hung]
    hung = [o for o in seen if o.case.hung]
    caught = [o for o in hung if o.caught]
    named = [o for o in caught if o.case.names]
    return all(o.right for o in healthy) and (name != "ebpf" or (
        all(o.stalled for o in hung if o.case.must_stall)
        and len(caught) >= 0.95 * len(hung)
        and sum(o.kind_is_right for o in caught) >= 0.95 * len(caught)
        and sum(o.is_named for o in named) >= 0.8 * len(named)
        and sum(map(is_doubted, healthy)) <= 0.1 * sum(not o.case.computes for o in healthy)))


def run_long():
    """Three jobs under the default settings, which takes seven minutes."""
    with daemon_with("auto") as (daemon, work):
        daemon.client.sock.settimeout(None)
        jobs = {name: daemon.client.start(script, workspace=work)
                for name, (script, _) in LONG_JOBS.items()}
        results = {name: daemon.client.result(job) for name, job in jobs.items()}
    for name, result in results.items():
        print(f"{name}: {result['reason']} after {result['usage']['wall_ms'] / 1000:.1f} s")
    return all(results[name]["reason"] == reason for name, (_, reason) in LONG_JOBS.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases whose names hold one of these")
    parser.add_argument("--set", default=liveness_cases.DEVELOPMENT_SET,
                        help="the file of cases in tests/liveness/, without .toml")
    parser.add_argument("--run", action="append", choices=RUNS, help="only this run")
    parser.add_argument("--jobs", type=int, default=4, help="cases at once (4)")
    parser.add_argument("--long", action="store_true", help=run_long.__doc__)
    parser.add_argument("--verbose", action="store_true", help="print every outcome")
    parser.add_argument("--report-to", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if ROOTLESS and not options.report_to and set(options.run or ()) - {"rootless"}:
        parser.error("without root, the only run is `rootless`")
    if options.long:
        return run_long()
    cases = []
    for case in liveness_cases.load(options.set):
        if case.broken:
            print(f"setting {case.name} aside: {case.broken}")
        elif missing := case.missing_programs():
            print(f"skipping {case.name}: no {', '.join(missing)}")
        elif any(name in f"{case.label}.{case.name}" for name in options.names or [""]):
            cases.append(case)
    if options.report_to:
        with open(options.report_to, "w") as file:
            outcomes = run_cases(cases, *RUNS["rootless"], options)
            json.dump(outcomes, file, default=dataclasses.asdict)
        return True
    runs = {}
    for name in options.run or (["rootless"] if ROOTLESS else RUNS):
        print(f"{name}: {len(cases)} cases", flush=True)
        runs[name] = (run_as_plain_user(cases) if name == "rootless" and not ROOTLESS
                      else run_cases(cases, *RUNS[name], options))
    print_table(runs)
    return all(meets_targets(name, outcomes) for name, outcomes in runs.items())


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
