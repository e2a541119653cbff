"""A line of any length reaches a job on a terminal whole."""

import hashlib

import pytest

import test_mcp
from harness import RpcError

host, serve = test_mcp.host, test_mcp.serve


def line(length):
    return "".join(f"{i:x}," for i in range(length))[:length] + "\n"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize("length", [3999, 4000, 4001, 4095, 4096, 8000, 100000,
                                    pytest.param(6000, marks=pytest.mark.kernel)])
def test_a_long_line_arrives_whole(caller, length):
    text = "first\n" + line(length) + line(length)[:-1]
    assert digest(text) in caller.run("sha256sum", pty=True, stdin=text)["text"]


def test_a_line_that_is_written_in_parts_is_one_line(client):
    text = "é" * 9000 + "\n"
    job = client.start("read -r a; read -r b; echo \"$a\" | sha256sum; echo \"<$b>\"", pty=True)
    for at in range(0, len(text), 700):
        part = text[at:at + 700]
        assert client.call("job.write", id=job, data=part)["written"] == len(part.encode())
    client.call("job.write", id=job, data="next\n")
    assert f"{digest(text)}  -\n<next>" in client.result(job)["text"]


@pytest.mark.parametrize("before", ["", "sleep 0.5;"], ids=["at-once", "later"])
def test_a_program_that_leaves_canonical_mode_gets_the_same_bytes(client, before):
    text = line(20000)
    command = f"{before} stty -icanon; head -c {len(text)} | sha256sum; stty -a"
    result = client.run(command, pty=True, stdin=text, stdin_open=True)
    assert digest(text) in result["text"] and "-icanon" in result["text"]


def test_a_program_that_enters_canonical_mode_gets_the_same_bytes(client):
    job = client.start("stty -icanon; echo ready; sleep 0.5; stty icanon; head -1 | sha256sum",
                       pty=True)
    client.read_until(job, "ready")
    client.call("job.write", id=job, data=line(20000))
    assert digest(line(20000)) in client.result(job)["text"]


def test_a_long_line_that_is_never_read_is_an_error_and_no_progress(client):
    job = client.start("sleep 1000", pty=True, stall=1)
    with pytest.raises(RpcError, match="before it had taken this input"):
        client.call("job.write", id=job, data=line(20000))
    assert client.result(job)["reason"] == "stalled"


def test_the_cli_passes_a_long_line(cli, daemon):
    done = cli("run", "--pty", "sha256sum", input=line(50000), daemon=daemon)
    assert digest(line(50000)) in done.stdout


def test_mcp_passes_a_long_line(host):
    report = host.call("run", command="head -2 | sha256sum", pty=True, stdin=line(6000),
                       stdin_open=True, wait=0)
    report = host.call("write", id=report["id"], data=line(7000))
    assert digest(line(6000) + line(7000)) in host.read_until(report, "  -")
