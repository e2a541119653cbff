"""JSON-RPC itself: malformed requests, the stated limits, and clients that behave badly."""

import json
import socket
from pathlib import Path

import pytest

from harness import NOBODY, RpcError, stdout, wait_until


def request(method="job.run", **params):
    return json.dumps({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}).encode()


MALFORMED = [
    (b"not json", -32700, "JSON"),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "job.list", "method": "x"}', -32700, "duplicate"),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "\xff"}', -32700, "JSON"),
    (b"[]", -32600, "batch"),
    (b"7", -32600, "object"),
    (b'{"id": 7, "method": "job.list"}', -32600, "jsonrpc"),
    (b'{"jsonrpc": "2.0", "id": {}, "method": "job.list"}', -32600, "id"),
    (b'{"jsonrpc": "2.0", "id": 7, "method": 1}', -32600, "method"),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "job.list", "extra": 1}', -32600, "extra"),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "job.list", "params": [1]}', -32602, "params"),
    (request("job.rum"), -32601, '"job.run"'),
    (request(), -32602, "argv"),
    (request(argv=["true"], command="true"), -32602, "command"),
    (request(argv="true"), -32602, "argv"),
    (request(argv=["a\0b"]), -32602, "NUL"),
    (request(argv=["true"], timout=1), -32602, '"timeout"'),
    (request(argv=["true"], timeout="soon"), -32602, "soon"),
    (request(argv=["true"], timeout=-1), -32602, "timeout"),
    (request(argv=["true"], pids=1.5), -32602, "pids"),
    (request(argv=["true"], pty="yes"), -32602, "pty"),
    (request(argv=["true"], liveness="lively"), -32602, "activity, strict, output"),
    (request(argv=["true"], env={"A": 1}), -32602, "env"),
    (request(argv=["true"], pty=True, rows=0), -32602, "rows"),
    (request("job.status"), -32602, "id"),
    (request("job.status", id="nope"), -32001, "nope"),
    (request(argv=["x"] * 70_000), -32602, "65536"),
    (request(argv=[[]] * 200_000), -32004, "100000"),
    (request(command="x" * (9 << 20)), -32004, "8 MiB"),
    (request("job.run_each", items=[{}] * 1025), -32004, "1024"),
    (b'{"id": 7, "params": ' + b"[" * 100_000, -32004, "16"),
]


@pytest.mark.root
def test_malformed_request_gets_its_code_and_a_line_that_names_the_cause(client):
    for line, code, named in MALFORMED:
        client.sock.sendall(line + b"\n")
        answer = client.receive()
        error = answer["error"]
        assert error["code"] == code and named in error["message"], (line[:100], error)
        assert answer["id"] == (7 if b'"id": 7' in line else None) and "\n" not in error["message"]
    assert stdout(client.run(["echo", "still served"])) == "still served\n"


def test_ids_come_back_as_sent_and_notifications_get_no_answer(client):
    ids = ["a\nb", 2**70, -1.5, None]
    client.sock.sendall(b'\r\n{"jsonrpc": "2.0", "method": "job.list"}\r\n')
    for sent in ids:
        line = json.dumps({"jsonrpc": "2.0", "method": "job.list", "id": sent})
        client.sock.sendall(line.encode() + b"\n")
    assert [client.receive()["id"] for _ in ids] == ids


def test_requests_on_one_connection_run_concurrently(client):
    first = client.send("job.run", **client.job("until [ -e go ]; do sleep 0.05; done"))
    client.run("touch go")
    assert client.answer(first)["exit_code"] == 0


def test_request_may_arrive_a_byte_at_a_time(client):
    for byte in request("job.list") + b"\n":
        client.sock.send(bytes([byte]))
    assert client.receive()["result"] == {"jobs": []}


def test_client_that_stops_sending_still_gets_its_answer(client, workspace):
    client.sock.sendall(request(command="sleep 0.2; seq 300000", workspace=str(workspace)))
    client.sock.shutdown(socket.SHUT_WR)
    assert stdout(client.receive()["result"]).endswith("\n300000\n")
    assert client.receive() is None


def test_job_dies_when_a_client_that_had_stopped_sending_goes(daemon, client):
    leaver = daemon.connect()
    leaver.send("job.run", **leaver.job("sleep 99", notify=True))
    leaver.sock.shutdown(socket.SHUT_WR)
    job = leaver.notification("job.state")["id"]
    leaver.close()
    assert client.result(job)["reason"] == "cancelled"


def test_answers_do_not_pile_up_for_a_client_that_does_not_read(daemon, client):
    job = client.start("read -r; yes yyyyyyyyyyyyyyy | head -c 1M", stdin_open=True)
    deaf = daemon.connect()
    waits = [deaf.send("job.wait", id=job, until=[]) for _ in range(60)]
    deaf.call("job.write", id=job, eof=True)
    client.result(job)
    # All 60 answers would take 60 MiB. The sanitizer keeps freed blocks, and shadows them all.
    sanitized = "libasan" in Path(f"/proc/{daemon.pid}/maps").read_text()
    assert client.call("daemon.status")["gauges"]["held_bytes"] < (55 if sanitized else 20) << 20
    assert all(deaf.answer(wait)["result"]["raw"]["stdout"]["bytes"] == 1 << 20 for wait in waits)


@pytest.mark.root
def test_uid_at_its_limit_on_connections_is_told_and_others_are_served(daemon, client):
    held = [daemon.connect() for _ in range(511)]
    held[-1].call("job.list")
    assert "512 connections" in daemon.connect().receive()["error"]["message"]
    assert daemon.connect(NOBODY).call("job.list") == {"jobs": []}
    held.pop().close()
    wait_until(lambda: client.call("daemon.status")["gauges"]["connections"] == 512, "the close")
    assert daemon.connect().call("job.list") == {"jobs": []}


@pytest.mark.kernel
@pytest.mark.root
def test_workspace_defaults_to_the_callers_folder(daemon, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    assert stdout(daemon.connect().call("job.run", argv=["pwd"])) == f"{workspace}\n"


def test_refusal_by_policy_is_a_whole_result(client):
    denied, ran = client.run(["true"], network="host"), client.run(["true"])
    assert denied["reason"] == "denied" and "network" in denied["error"]["message"]
    assert denied.keys() == ran.keys()
    for part in ("raw", "usage", "limits", "isolation"):
        assert denied[part].keys() == ran[part].keys()


@pytest.mark.root
def test_settings_are_for_root(daemon):
    with pytest.raises(RpcError) as refusal:
        daemon.connect(NOBODY).call("settings.set", tool_timeout=5)
    assert refusal.value.code == -32002


def test_a_path_longer_than_any_is_refused_by_name(client):
    for field in ("workspace", "cwd"):
        with pytest.raises(RpcError, match=f"{field}: it is longer"):
            client.run(["true"], **{field: "/a" * 3000})


@pytest.mark.host
def test_pipes_that_nobody_takes_cannot_pile_up(daemon):
    deaf, client = daemon.connect(), daemon.client
    deaf.send("job.run", **deaf.job("head -c 1000000 /dev/zero"))
    deaf.sock.recv(1, socket.MSG_PEEK)
    assert client.run(["true"], pipes=["stdout"])["exit_code"] == 0
    for _ in range(256):
        deaf.send("job.start", **deaf.job(["true"], pipes=["stdout"]))
    wait_until(lambda: client.call("daemon.status")["counters"]["jobs_finished"]["exited"] == 258,
               "the jobs")
    with pytest.raises(RpcError, match="has not taken"):
        client.run(["true"], pipes=["stdout"])
    deaf.close()
    wait_until(lambda: client.call("daemon.status")["gauges"]["connections"] == 1, "the close")
    assert client.run(["true"], pipes=["stdout"])["exit_code"] == 0


def test_every_method_on_a_job_says_when_there_is_none(client):
    needed = {"rows": 1, "cols": 1, "signal": "INT", "by": 1, "id": "nosuch"}
    tried = 0
    for method in client.call("rpc.discover")["methods"]:
        names = [param["name"] for param in method["params"] if param.get("required")]
        # Undo's methods take the id of a job in the store, which the daemon need not know.
        if "id" in names and method["name"] not in ("job.diff", "job.undo", "job.start_undo"):
            tried += 1
            with pytest.raises(RpcError, match="-32001: there is no job .nosuch"):
                client.call(method["name"], **{name: needed[name] for name in names})
    assert tried >= 12
