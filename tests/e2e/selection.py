"""A pytest plugin that decides where each test runs."""

import pytest
from xdist.scheduler import LoadScheduling

from harness import IN_GUEST, ROOTLESS

MARKERS = {
    "kernel": "depends on the kernel's version, so a guest runs it as well as the host",
    "each_kernel": "differs between the supported kernels, so every guest runs it",
    "guest": "needs cgroup controllers, or is a hog: never runs on the host",
    "hazard": "has thousands of tasks, or tasks that cannot be killed",
    "host": "too heavy under emulation: never runs in a guest",
    "root": "is about root or several users, or needs root to set up or to look",
    "slow": "takes minutes, so only `make test-slow` runs it",
}


def pytest_addoption(parser):
    parser.addoption("--hazards", action="store_true", help="run `hazard` tests on this machine")
    parser.addoption("--slow", action="store_true", help="run `slow` tests too")


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


class ShortQueues(LoadScheduling):
    """xdist deals dozens of tests at a time, and one worker would get a whole file of slow ones."""

    def _send_tests(self, node, num):
        # A worker starts a test only once it knows the next.
        super()._send_tests(node, min(num, max(2 - len(self.node2pending[node]), 0)))


def pytest_xdist_make_scheduler(config, log):
    return ShortQueues(config, log)


def reason_to_skip(markers, options):
    if "guest" in markers and not IN_GUEST:
        return "needs pure cgroup v2 and a machine to spare: `make test-guest` runs it"
    if "hazard" in markers and not (IN_GUEST or options.hazards):
        return "thousands of tasks, or tasks that cannot be killed: `make stress` runs it"
    if "host" in markers and IN_GUEST:
        return "too heavy under emulation: `make test` runs it"
    if "root" in markers and ROOTLESS:
        return "needs root: `sudo make test` runs it"
    if "slow" in markers and not options.slow:
        return "takes minutes: `make test-slow` runs it"
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Runs before `-m` selects, so that `-m kernel` includes what the host skips."""
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        if markers & {"each_kernel", "guest", "hazard"}:
            item.add_marker("kernel")
        if reason := reason_to_skip(markers, config.option):
            item.add_marker(pytest.mark.skip(reason=reason))
