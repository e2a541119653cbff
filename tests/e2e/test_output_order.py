"""Stdout and stderr are shown in the order written, and text that was overwritten is marked."""

import os
import re
import signal
import subprocess

import pytest

import test_mcp
from harness import stderr, stdout, wait_until

host, serve = test_mcp.host, test_mcp.serve
STEPS = "echo step1; echo failed >&2; echo step2"


def turns(first, last):
    """A shell line that prints numbers, every third on stderr; and those numbers."""
    return (f"for ((i = {first}; i < {last}; i++)); do echo $i >&$((1 + (i % 3 == 0))); done",
            "".join(f"{i}\n" for i in range(first, last)))


@pytest.mark.parametrize("command, text", [
    (STEPS, "step1\nfailed\nstep2\n"),
    ("echo a >&2; echo b; echo c >&2; echo d", "a\nb\nc\nd\n"),
    ("echo a >/dev/stderr; echo b >/dev/stdout; echo c >/dev/stderr", "a\nb\nc\n"),
    ("printf .; echo warning >&2; printf .; printf .", ".\nwarning\n.."),
    ("echo a >&2; echo b; exec >&-; echo c >&2", "a\nb\nc\n"),
    ("seq 3; echo warning >&2; echo done", "1\n2\n3\nwarning\ndone\n"),
    turns(0, 300),
], ids=["steps", "stderr-first", "reopened", "dots", "closed", "many-lines", "loop"])
def test_text_is_in_the_order_written(client, command, text):
    """Bytes can be read before their write is reported: about once in 10,000 jobs under load."""
    runs = [client.send("job.run", **client.job(command)) for _ in range(50)]
    texts = [client.answer(run)["text"] for run in runs]
    assert len([other for other in texts if other != text]) <= 1


@pytest.mark.kernel
def test_order_holds_if_the_daemon_reads_only_afterwards(daemon, caller, workspace):
    os.mkfifo(workspace / "gate", 0o666)
    (workspace / "gate").chmod(0o666)
    command, text = turns(0, 2000)
    job = caller.start(f"read -r <gate; {command}; : >printed")
    with (workspace / "gate").open("w"):
        os.kill(daemon.pid, signal.SIGSTOP)
    try:
        wait_until((workspace / "printed").exists, "the job to print without being read")
    finally:
        os.kill(daemon.pid, signal.SIGCONT)
    result = caller.result(job)
    assert result["text"] == text
    assert stderr(result).split() == text.split()[::3]
    assert len(stdout(result) + stderr(result)) == len(text)


def test_a_program_that_exits_without_waiting_for_its_writes_loses_none(client):
    script = "for (let i = 0; i < 999; i++) (i % 3 ? console.log : console.error)(`${i}`);"
    result = client.run(["node", "-e", f"{script} process.exit(1)"])
    assert result["text"] == turns(0, 999)[1]


def assert_cut_text_is_in_order(text):
    """Of the lines that no cut has touched, each stream's are in order, and all near their places.

    Over 20,000 writes, the race that docs/rpc.md admits shifts one stream by a line in about one
    run of 200.
    """
    text = re.sub(r"\d*\n?\[\.\.\. [^]]* omitted \.\.\.\]\n", "", text)
    numbers = [int(line) for line in text.split() if len(line) == 5]
    places = {number: place for place, number in enumerate(sorted(numbers))}
    assert max(abs(places[number] - place) for place, number in enumerate(numbers)) <= 2
    for stream in ([n for n in numbers if n % 3], [n for n in numbers if n % 3 == 0]):
        assert stream == sorted(stream)


@pytest.mark.parametrize("limit", [{"max_result_chars": 600}, {"max_output": 1024}])
def test_a_text_that_is_cut_keeps_the_order_of_head_and_tail(client, limit):
    command, text = turns(10000, 35000)
    cut = client.run(command, **limit)["text"]
    assert cut.startswith(text[:90]) and cut.endswith(text[-90:]) and cut.count("omitted") == 2
    assert_cut_text_is_in_order(cut)


def test_order_holds_after_a_flood(client):
    text = client.run(f"yes | head -c 20M; sleep 0.2; {STEPS}")["text"]
    assert text.endswith("y\nstep1\nfailed\nstep2\n")


@pytest.mark.parametrize("options", [[], ["-f"]])
def test_logs_are_in_order_where_both_streams_go_to_one_place(cli, daemon, options):
    command, text = turns(0, 3000)
    job = daemon.client.start(command)
    if not options:
        daemon.client.result(job)
    assert cli("logs", *options, job, daemon=daemon, stderr=subprocess.STDOUT).stdout == text
    assert cli("logs", *options, job, daemon=daemon).stderr.split() == text.split()[::3]


def test_mcp_output_is_in_order_across_calls(host):
    parts = [turns(0, 50), turns(50, 900), turns(10000, 30000)]
    command = "; read -r; ".join(part[0] for part in parts)
    report = host.call("run", command=command, stdin_open=True)
    assert host.read_until(report, "\n49\n") == parts[0][1]
    assert host.read_until(host.call("write", id=report["id"], data="\n"), "899") == parts[1][1]
    cut = host.read_until(host.call("write", id=report["id"], data="\n"), "29999\n")
    assert cut.startswith(parts[2][1][:600]) and cut.endswith(parts[2][1][-600:])
    assert "omitted" in cut
    assert_cut_text_is_in_order(cut)


def test_text_that_was_overwritten_is_marked_and_stays_in_raw(client):
    result = client.run(r"printf 'a,1\rb,2\rc,3'")
    assert (result["text"], stdout(result)) == ("c,3 [overwritten 2 times]", "a,1\rb,2\rc,3")
    assert client.run(r"printf '\r%d%%' {0..100} >&2")["text"] == "100% [overwritten 100 times]"
    assert client.run(r"printf 'a\r\nb\r\n'")["text"] == "a\nb\n"


def test_separators_stay_in_the_text(client):
    assert client.run("touch a; find a a -print0")["text"] == "a␀a␀"


def test_a_long_run_of_separators_is_shown_whole(client):
    text = client.run(r"head -c 700 /dev/zero; printf '\34\37x\0'")["text"]
    assert text == "␀" * 700 + "␜␟x␀"
