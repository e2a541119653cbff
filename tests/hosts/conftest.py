"""Fixtures for the tests of real agent hosts."""

import contextlib
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from hosts import HOSTS  # noqa: E402
from machine import Machine  # noqa: E402

pytest_plugins = ["selection"]


@pytest.fixture(params=HOSTS)
def host(request):
    return request.param


def pytest_make_parametrize_id(val):
    return val.name if val in HOSTS else None


@pytest.fixture
def bare_machine():
    with contextlib.closing(Machine()) as machine:
        yield machine


@pytest.fixture
def machine(bare_machine):
    """One with the system's daemon."""
    bare_machine.start_daemon()
    return bare_machine


@pytest.fixture
def session(host, machine):
    machine.set_up(host)
    with host(machine) as started:
        yield started
