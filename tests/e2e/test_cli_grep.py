"""`sandglass logs --grep`, and `logs` on a large output."""

import json
import os
import resource
import subprocess

import pytest

from terminal import Terminal

pytestmark = pytest.mark.host


@pytest.fixture
def logs(cli, daemon):
    return lambda *args, **options: cli("logs", *args, daemon=daemon, **options)


@pytest.fixture
def finished(client):
    def run(command, **params):
        job = client.start(command, **params)
        client.result(job)
        return job
    return run


def test_lines_and_context_are_those_that_grep_gives(logs, finished):
    job = finished("seq 400000")
    for options in ([], ["-C", "2"]):
        pattern = "^(1|5|165669|400000)$|77777"
        expected = subprocess.run(["grep", "-E", *options, pattern], capture_output=True, text=True,
                                  input=logs(job).stdout).stdout
        found = logs(job, "--grep", pattern, *options)
        assert (found.returncode, found.stdout) == (0, expected) and "165669" in expected
    missed = logs(job, "--grep", "x")
    assert (missed.returncode, missed.stdout, missed.stderr) == (1, "", "")


def test_both_streams_are_searched_through_colour_and_binary(logs, finished):
    job = finished(r"printf 'a\n\0\377\033[1mEr\033[0mror\r\n'; printf 'error' >&2")
    assert logs(job, "--grep", "error").stdout == "error\n"
    found = logs(job, "--grep", "error$", "-i", "-n", "-C", "1", text=False)
    assert found.stdout == b"stdout-1-a\nstdout:2:\0\377Error\nstderr:1:error\n"
    assert json.loads(logs(job, "--grep", "Error", "--json").stdout) == {
        "stream": "stdout", "line": 2, "offset": 2, "match": True, "text": "\0\ufffdError"}
    with Terminal() as terminal:
        assert terminal.start(logs, job, "--grep", "Error").finish() == 0
    assert terminal.screen == b"\\x00\\xffError\r\n"


def test_follow_prints_a_match_at_once(logs, client):
    job = client.start("echo hit 1; echo miss; read -r; printf 'hit 2'", stdin_open=True)
    with logs(job, "-f", "--grep", "hit", popen=True) as process:
        assert process.stdout.readline() == "hit 1\n"
        client.call("job.write", id=job, data="\n")
        assert process.stdout.read() == "hit 2\n"
    assert process.returncode == 0


def test_a_mistake_gets_one_line(logs, finished):
    job = finished("echo a")
    for args, words in ((["--grep", "(a"], "Unmatched ("), (["--grep", r"(a)\1"], "back-ref"),
                        (["--grep", "a" * 1025], "1024 bytes"), (["-n"], "need --grep"),
                        (["--grep", "a", "-C", "101"], "100 lines")):
        done = logs(job, *args)
        assert done.returncode == 125 and words in done.stderr and done.stderr.count("\n") == 1


def test_a_line_larger_than_our_memory_is_printed_and_searched(logs, finished):
    half = "head -c 20M /dev/zero | tr '\\0' x"
    job = finished(f"{half}; printf needle; {half}", max_output="64M")

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (32 << 20, 32 << 20))
    options = {} if "ASAN_OPTIONS" in os.environ else {"preexec_fn": limit}
    assert len(logs(job, **options).stdout) == (40 << 20) + len("needle")
    found = logs(job, "--grep", "needle", **options).stdout
    assert found.strip("x\n") == "needle" and len(found) == 65536 + 1
