"""The tests themselves must not endanger the machine that runs them."""

import re
import subprocess
import sys

import pytest

from harness import ROOT, environment, in_own_pid_namespace, stdout

pytestmark = pytest.mark.host
SIGNALS_EVERYONE_OR_INIT = re.compile(r"""
    \bkill \s+ (?:[-$][^\s;&|]* \s+ | [A-Z]+ \s+)* -?1 (?![\w.])  # in a shell
  | \bkill(?:pg)? \( \s* -?1 \s* ,                                # in C, Python or JavaScript
  | \bkill \b [\s(]* ['"]? [A-Z\d]+ ['"]? \s* (?:,|=>) \s* -?1 \b # in Perl
  | ['"]kill['"] , (?:\s* \S+ ,)* \s* ['"]-?1['"]                 # as a list of arguments
""", re.VERBOSE)


@pytest.mark.parametrize("text, found", [
    ("kill 1", True), ("kill -9 -1;", True), ("kill -s KILL -- -1", True), ("kill -$n $P 1", True),
    ("os.kill(-1, 9)", True), ("kill 'TERM', -1", True), ('["kill", "-9", "1"]', True),
    ("kill -15 $$", False), ("kill 123", False), ("os.kill(pid, 1 + n)", False),
])
def test_the_usual_spellings_of_a_signal_to_everyone_or_init_are_recognized(text, found):
    assert bool(SIGNALS_EVERYONE_OR_INIT.search(text)) == found


def test_every_signal_to_everyone_or_init_is_sent_from_a_pid_namespace_of_its_own():
    files = [path for top in ("tests", "tools", "examples") for path in (ROOT / top).rglob("*")
             if path.suffix in (".py", ".sh", ".c", ".mjs", ".toml") and path != ROOT / __file__]
    senders = [(path, paragraph) for path in files
               for paragraph in path.read_text(errors="replace").split("\n\n")
               if SIGNALS_EVERYONE_OR_INIT.search(paragraph)]
    assert senders
    assert [sender for sender in senders if "in_own_pid_namespace(" not in sender[1]] == []


def test_a_guarded_script_runs_only_where_it_can_prove_its_pid_namespace(client):
    script = in_own_pid_namespace("echo ran")
    assert stdout(client.run(script)) == "ran\n"
    for result in (client.run(script, profile="unconfined"), client.run(f"PATH=/none; {script}")):
        assert (result["exit_code"], stdout(result)) == (99, "")


def planned(*arguments):
    """What pytest would run of a test in an environment that claims much. It runs nothing."""
    claims = environment(SANDGLASS_GUEST="1", SANDGLASS_STRESS="full", PYTHONDONTWRITEBYTECODE="1")
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--setup-plan", *arguments],
        cwd=ROOT / "tests", env=claims, check=True, text=True, stdout=subprocess.PIPE).stdout


@pytest.mark.root
def test_nothing_but_the_guest_turns_on_the_fork_bomb():
    plan = planned("e2e/test_controllers.py", "-k", "fork_bomb", "--hazards", "--slow")
    assert "1 skipped" in plan and "fixtures used" not in plan


@pytest.mark.root
def test_a_hazard_runs_on_the_host_only_when_it_is_asked_for():
    test = "stress/test_load.py::test_a_thousand_jobs_run_at_once"
    assert "fixtures used" not in planned(test)
    assert "fixtures used" in planned(test, "--hazards")
