"""The MCP tool `read`: a model reaches any part of a job's output without running it again."""

import os
import re
from pathlib import Path

import pytest

import test_mcp
from harness import wait_until

pytestmark = pytest.mark.host
host, serve = test_mcp.host, test_mcp.serve
MARKER = re.compile(r"\n?\[\.\.\. use read with id (\w+), stream (\w+), offset (\d+) .*\.\.\.\]\n")
BURIED = r"seq 13000; printf '\033[31mERROR\033[0m: disk full\n'; seq 13000"
# With `SLOW`, regexec() makes a new state for nearly every byte of this.
NOISE = "head -c 1M /dev/urandom | tr '\\0-\\377' '[a*128][b*]'"
SLOW = "[ab]*a[ab]{40}c"


def hint(output):
    """The arguments that a marker tells the model to use."""
    found = MARKER.search(output)
    return found and {"id": found[1], "stream": found[2], "offset": int(found[3])}


def pages(host, **arguments):
    """Follows the markers, and gives each answer without its heading."""
    while True:
        output = host.call("read", **arguments)["output"]
        assert len(output) < 30200
        yield output.split("\n", 1)[1]
        if not hint(output):
            return
        arguments.update(hint(output))


def searchers(host):
    return Path(f"/proc/{host.process.pid}/task/{host.process.pid}/children").read_text().split()


@pytest.mark.parametrize("running", [False, True])
def test_the_marker_leads_to_an_error_in_the_middle(host, running):
    report = host.call("run", command=BURIED + "; read -r" * running, stdin_open=running)
    assert "disk full" not in report["output"] and (report["state"] == "running") == running
    at = len("".join(f"{n}\n" for n in range(1, 13001)))
    found = host.call("read", **hint(report["output"]), pattern="error: d", ignore_case=True,
                      context=1)
    assert found["output"].splitlines()[1:] == [
        f"{at - 6}-13000", f"{at}:ERROR: disk full", f"{at + 26}-1"]
    assert found["text"].startswith(found["output"]) and not found["failed"]
    assert hint(report["output"])["offset"] == MARKER.search(report["output"]).start() + (
        report["output"][14999] == "\n")
    exact = host.call("read", id=report["id"], stream="stdout", offset=at, length=26)
    assert exact["output"].splitlines()[1:] == ["ERROR: disk full"]


def test_the_markers_page_through_every_byte_and_every_match(host):
    job = host.call("run", command="printf '€%.0s' {1..30000}; seq 30000 >&2")["id"]
    assert "".join(MARKER.sub("", page) for page in pages(host, id=job, stream="stdout")) == (
        "€" * 30000 + "\n")
    found = "".join(pages(host, id=job, stream="stderr", pattern="7"))
    assert re.findall(r"^\d+:(\d+)$", found, re.M) == [
        str(n) for n in range(1, 30001) if "7" in str(n)]


def test_both_streams_share_the_room_and_a_negative_offset_gives_their_tails(host):
    job = host.call("run", command="read -r; seq 50000; echo oops >&2; exit 1", stdin_open=True,
                    wait=0)["id"]
    assert host.call("read", id=job, pattern=".")["output"].count("[no match]") == 2
    host.call("write", id=job, eof=True)
    host.call("wait", id=job)
    assert host.call("read", id=job, pattern=".")["output"].endswith("5 bytes]\n0:oops\n")
    tails = host.call("read", id=job, offset=-6)
    assert tails["output"].splitlines()[1::2] == ["50000", "oops"] and not tails["failed"]
    assert host.call("read", id=job, offset=2**62)["output"].count("\n") == 2


def test_reading_takes_nothing_from_wait(host, workspace):
    command = "until [ -e go ]; do sleep 0.02; done; echo news"
    job = host.call("run", command=command, wait=0)["id"]
    (workspace / "go").touch()
    wait_until(lambda: "news" in host.call("read", id=job)["output"], "the output")
    assert host.call("wait", id=job)["output"] == "news\n"


def test_an_error_is_found_far_beyond_what_a_result_keeps(host):
    half = "yes 'all is well, and nothing here is worth a second look' | head -c 10M"
    job = host.call("run", command=f"{half}; printf '\\nERROR\\n'; {half}")["id"]
    assert f"\n{(10 << 20) + 1}:ERROR\n" in host.call("read", id=job, pattern="ERROR")["output"]


def test_a_mistake_is_explained(host, client):
    job = host.call("run", command="echo a")["id"]
    for arguments, words in (({"pattern": "(a"}, "Unmatched ("), ({"pattern": "a\0b"}, "NUL"),
                             ({"pattern": r"(a)\1"}, "back-ref"), ({"stream": "both"}, "stderr"),
                             ({"length": -1}, "0 or more"), ({"offset": "1"}, "an integer"),
                             ({"id": client.run("echo a")["id"]}, "there is no job")):
        report = host.call("read", **{"id": job, **arguments})
        assert report["failed"] and words in report["text"]
    assert not searchers(host)


def test_a_slow_pattern_holds_up_no_other_call_and_can_be_cancelled(host):
    job = host.call("run", command=NOISE)["id"]
    slow = host.begin("read", id=job, pattern=SLOW)
    assert "0:" in host.call("read", id=job, pattern="^[ab]")["output"]
    assert len(searchers(host)) == 1
    host.cancel(slow)
    assert host.call("run", command="echo on")["output"] == "on\n"
    assert not searchers(host) and not host.unclaimed


def test_a_slow_pattern_ends_with_the_calls_time(serve, daemon):
    host = serve("--wait", "500ms", daemon=daemon)
    job = host.call("run", command=NOISE)["id"]
    wait_until(lambda: host.call("wait", id=job)["reason"], "the end")
    output = host.call("read", id=job, pattern=SLOW)["output"]
    assert "time ran out" in output and hint(output)["offset"] == 0 and not searchers(host)


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer allows no memory limit")
def test_a_pattern_that_would_take_gigabytes_is_refused(host):
    job = host.call("run", command="echo a")["id"]
    assert "Memory exhausted" in host.call("read", id=job, pattern="a{9999}{999}")["text"]
    assert "0:a" in host.call("read", id=job, pattern="a{1}{1}")["output"]
