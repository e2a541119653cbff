"""Runs cmocka programs, then pytest, and ends with one line that counts them all."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

UNIT_PROGRAM_LIMIT_S = 120
TEST_LIMIT_S = 120
SANITIZED_SLOWDOWN = 2
# Most tests wait for a clock, so more of them run at once than there are cores.
WORKERS_PER_CORE = 3
MAX_WORKERS = 12
# What sudo and make leave behind would change whom jobs run as, and how a nested make behaves.
INHERITED_PREFIXES = ("SUDO_", "MAKE", "MFLAGS")
MAKE_ARGUMENTS = ("BUILD", "SANITIZE", "TESTS", "KERNELS", "V")
PREFIXES: dict[str, list[str]] = {"root": [], "user": ["tools/testing/as_user.sh", "--for-tests"]}


@dataclass
class Tally:
    passed: int = 0
    skipped: int = 0
    failures: list[str] = field(default_factory=list)

    def add_junit(self, path: Path, remark: str) -> None:
        for case in ElementTree.parse(path).iter("testcase"):
            if case.find("failure") is not None or case.find("error") is not None:
                self.failures.append(f"{case.get('classname')}: {case.get('name')}{remark}")
            elif case.find("skipped") is not None:
                self.skipped += 1
            else:
                self.passed += 1

    def finish(self) -> int:
        """Prints the closing line and returns the exit status. Running nothing is a failure."""
        if not self.passed and not self.failures:
            self.failures.append("no test ran")
        for failure in self.failures:
            print(f"FAILED {failure}")
        skipped = f", {self.skipped} skipped" if self.skipped else ""
        print(f"{self.passed} passed, {len(self.failures)} failed{skipped}", flush=True)
        return 1 if self.failures else 0


def run_unit(program: str, tally: Tally) -> None:
    done = subprocess.run(
        ["timeout", str(UNIT_PROGRAM_LIMIT_S), program], stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    passed = done.stdout.count("[       OK ]")
    failed = sorted(set(re.findall(r"^\[  FAILED  \] (\w+)$", done.stdout, re.MULTILINE)))
    if not failed and (done.returncode or not passed):
        failed = [f"exit status {done.returncode} after {passed} tests"]
    if failed:
        print(done.stdout)
    print(f"{program}: {passed} ok" + (f", {len(failed)} not ok" if failed else ""), flush=True)
    tally.passed += passed
    tally.skipped += len(set(re.findall(r"^\[  SKIPPED \] (\w+)$", done.stdout, re.MULTILINE)))
    tally.failures += [f"{program}: {name}" for name in failed]


def run_pytest(arguments: list[str], who: str, scratch: Path, tally: Tally) -> None:
    report = scratch / who / "junit.xml"
    report.parent.mkdir()
    report.parent.chmod(0o1777)
    workers = min(WORKERS_PER_CORE * len(os.sched_getaffinity(0)), MAX_WORKERS)
    limit = TEST_LIMIT_S * float(os.environ.get("SANDGLASS_TEST_SLOWDOWN", 1))
    status = subprocess.call(
        [*PREFIXES[who], sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-rs",
         f"-n{workers}", f"--timeout={limit}", f"--junitxml={report}", *arguments],
        stdin=subprocess.DEVNULL)
    failures_before = len(tally.failures)
    if report.exists():
        tally.add_junit(report, " (without root)" if PREFIXES[who] else "")
    if status and len(tally.failures) == failures_before:
        tally.failures.append(f"pytest: exit status {status}")


def log_sanitizers_to(folder: Path) -> None:
    """A report must count even if it comes from a process whose fate no test looks at."""
    folder.mkdir()
    folder.chmod(0o1777)
    # gcc's UBSan ignores log_path next to ASan, so it aborts and ASan logs the abort.
    os.environ["ASAN_OPTIONS"] = f"log_path={folder}/report:handle_abort=1"
    os.environ["UBSAN_OPTIONS"] = f"log_path={folder}/report:abort_on_error=1:print_stacktrace=1"
    os.environ.setdefault("SANDGLASS_TEST_SLOWDOWN", str(SANITIZED_SLOWDOWN))


def count_sanitizer_reports(folder: Path, tally: Tally) -> None:
    for report in sorted(folder.glob("report.*")):
        text = report.read_text(errors="replace")
        print(text, end="")
        # A process that is killed while it checks for leaks leaves a note, but no finding.
        if re.search(r"ERROR: \w+Sanitizer|runtime error:", text):
            tally.failures.append(f"sanitizer {report.name}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sanitized", action="store_true", help="fail on any sanitizer report")
    parser.add_argument("--as", dest="callers", nargs="+", choices=PREFIXES, default=["root"],
                        help="run pytest once as each of these")
    parser.add_argument("--unit", nargs="*", default=[], metavar="PROGRAM")
    parser.add_argument("--pytest", nargs=argparse.REMAINDER, help="all the rest goes to pytest")
    options = parser.parse_args()
    for name in list(os.environ):
        if name.startswith(INHERITED_PREFIXES) or name in MAKE_ARGUMENTS:
            del os.environ[name]

    tally = Tally()
    with tempfile.TemporaryDirectory(prefix="sandglass-run-") as name:
        scratch = Path(name)
        scratch.chmod(0o711)
        if options.sanitized:
            log_sanitizers_to(scratch / "sanitizers")
        for program in options.unit:
            run_unit(program, tally)
        for who in options.callers if options.pytest else []:
            run_pytest(options.pytest, who, scratch, tally)
        count_sanitizer_reports(scratch / "sanitizers", tally)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
