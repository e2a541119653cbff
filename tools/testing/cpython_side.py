"""Runs one of CPython's test files here, and writes what became of each test as JSON.

CPython's own runner buffers output to make its report, and then crashes if a test's thread prints.
"""

import faulthandler
import importlib
import json
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path

PASSED = "passed"
LIMIT_S = 900
# It connects over vsock, which no network namespace holds in.
NEEDS_THE_NETWORK = ".ThreadedVSOCKSocketStreamTest."


class Result(unittest.TextTestResult):
    passed: list[str] = []

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.passed.append(test.id())


def cases_in(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from cases_in(test) if isinstance(test, unittest.TestSuite) else [test]


def main(file: str, report: Path) -> None:
    faulthandler.dump_traceback_later(LIMIT_S, exit=True)
    # No resources, such as the network or much memory.
    setattr(importlib.import_module("test.support"), "use_resources", [])
    loaded = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"test.{file}"))
    suite = unittest.TestSuite(t for t in cases_in(loaded) if NEEDS_THE_NETWORK not in t.id())
    result = unittest.TextTestRunner(resultclass=Result).run(suite)
    outcomes = dict.fromkeys(Result.passed, PASSED)
    for kind, found in (("skipped", result.skipped), ("failed", result.failures + result.errors)):
        for test, detail in found:
            # A subtest stands for its test.
            outcomes[getattr(test, "test_case", test).id()] = f"{kind}: {detail}"
    report.write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
