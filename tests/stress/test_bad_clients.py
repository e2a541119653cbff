"""Clients that never read, stop mid-line, never stop, or ask for too much. Others are served."""

import contextlib
import json
import socket

import pytest

from harness import NOBODY, RpcError, stdout, wait_until, with_time_to_get_ready
from rig import (SANITIZED, TOO_MUCH, assert_output, beside_a_victim, limit, scale,
                 seeded)

STATUS = b'{"jsonrpc": "2.0", "id": 1, "method": "daemon.status"}\n'
MIB = 1 << 20


def raw_connection(daemon):
    sock = socket.socket(socket.AF_UNIX)
    sock.connect(str(daemon.socket))
    return sock


def test_a_client_that_never_reads_is_no_longer_read_from(daemon):
    before = daemon.resident_kib()
    deaf = daemon.connect()
    deaf.sock.settimeout(1)
    with pytest.raises(TimeoutError):
        for _ in range(64 * MIB // (100 * len(STATUS))):
            deaf.sock.sendall(100 * STATUS)
    daemon.prove_alive()
    assert SANITIZED or daemon.resident_kib() - before < 32 << 10


@pytest.mark.parametrize("delivery", [{"stream": True}, {"pipes": ["stdout"]}], ids=str)
def test_floods_for_clients_that_never_read_still_time_out(daemon, delivery):
    def flood(timeout):
        before = daemon.resident_kib()
        jobs = [daemon.connect().start(["yes"], timeout=timeout, max_output="1M", **delivery)
                for _ in range(8)]
        daemon.prove_alive()
        results = [daemon.record(daemon.client.result(job)) for job in jobs]
        assert {result["reason"] for result in results} == {"timed_out"}
        # Each has 4 MiB unsent in a buffer that doubles, 1 MiB kept, and reads of 1 MiB that the
        # workers' heaps hold on to. Unbounded, a second of flood would take hundreds.
        assert SANITIZED or daemon.resident_kib() - before < len(jobs) * 13 << 10
        return [result["raw"]["stdout"]["bytes"] for result in results]

    assert all(with_time_to_get_ready(flood, all))


def test_large_answers_do_not_pile_up_for_a_client_that_never_reads(daemon):
    job = daemon.run("head -c 5M /dev/urandom")["id"]
    before = daemon.resident_kib()
    deaf = daemon.connect()
    deaf.sock.sendall(200 * (json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "job.wait", "params": {"id": job}}).encode() + b"\n"))
    daemon.prove_alive()
    assert SANITIZED or daemon.resident_kib() - before < 64 << 10


def test_half_lines_hold_up_nobody_and_can_be_finished(daemon):
    random = seeded("half lines")
    clients = [(daemon.connect(), random.randrange(1, len(STATUS))) for _ in range(200)]
    for client, cut in clients:
        client.sock.sendall(STATUS[:cut])
    daemon.prove_alive()
    for client, cut in clients[::2]:
        client.sock.sendall(STATUS[cut:])
        assert client.receive()["result"]["pid"] == daemon.pid


def test_reconnecting_in_a_loop_starves_nobody(daemon):
    def pest(number):
        with contextlib.suppress(ConnectionError), raw_connection(daemon) as sock:
            sock.sendall([b"", STATUS, STATUS[:20]][number])

    beside_a_victim(daemon, pest, pests=3)


def test_an_endless_stream_of_requests_starves_nobody(daemon):
    with raw_connection(daemon) as sock:
        def pest(number):
            if number:
                sock.recv(MIB)
            else:
                sock.sendall(1000 * STATUS)

        def until_quiet(number):
            with contextlib.suppress(TimeoutError):
                pest(number)

        sock.settimeout(0.5)
        beside_a_victim(daemon, until_quiet, pests=2)


def test_garbage_gets_an_error_for_each_line(daemon):
    random, client = seeded("garbage"), daemon.connect()
    for _ in range(scale(2000, 100_000)):
        cut = random.randrange(1, len(STATUS) - 1)
        noise = random.randbytes(random.randrange(40)).replace(b"\n", b"")
        client.sock.sendall(STATUS[:cut] + noise + b"\n")
        assert client.receive()["error"]["message"]


def test_what_real_hosts_send_is_within_the_limits(daemon):
    script = "".join(f"n=$((n + 1)) # {number:48}\n" for number in range(MIB // 64))
    assert len(script) == MIB
    assert_output(daemon.run(script + "echo $n"), b"%d\n" % (MIB // 64))
    words = [f"argument-{number}" for number in range(10_000)]
    assert stdout(daemon.run(["echo", *words])).split() == words


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize("name, method, params", [
    ("MAX_REQUEST_BYTES", "job.run", lambda most: {"command": "x" * most}),
    ("MAX_REQUEST_DEPTH", "job.run", lambda most: {"argv": nested(most)}),
    ("MAX_REQUEST_VALUES", "job.run", lambda most: {"env": [[0] * 1000] * (most // 1000)}),
    ("MAX_LIST_ITEMS", "job.run", lambda most: {"argv": ["x"] * (most + 1)}),
    ("MAX_BATCH_ITEMS", "job.run_each",
     lambda most: {"argv": ["true"], "items": [{}] * (most + 1)}),
], ids=["bytes", "depth", "values", "arguments", "batch"])
def test_a_request_past_a_limit_is_told_the_limit(daemon, name, method, params):
    client, most = daemon.connect(), limit(name)
    with pytest.raises(RpcError) as refusal:
        client.call(method, **params(most))
    assert str(most) in refusal.value.message or f"{most // MIB} MiB" in refusal.value.message
    daemon.prove_alive(client)


def test_a_line_without_end_is_refused_in_bounded_memory(daemon):
    client, most = daemon.connect(), limit("MAX_REQUEST_BYTES")
    before = daemon.resident_kib()
    for _ in range(16 * most // MIB):
        client.sock.sendall(b"[" * MIB)
    assert client.receive()["error"]["code"] == TOO_MUCH
    assert SANITIZED or daemon.resident_kib() - before < 3 * most >> 10


def test_one_user_cannot_take_all_the_connections(daemon):
    crowd = [daemon.connect() for _ in range(limit("MAX_CONNECTIONS"))]
    assert crowd[-1].receive()["error"]["code"] == TOO_MUCH
    assert crowd[-2].call("daemon.status")["pid"] == daemon.pid
    daemon.prove_alive(daemon.connect(NOBODY))


def test_one_user_cannot_hold_requests_open_without_end(daemon):
    client = daemon.connect()
    job = daemon.expect(client.start(["sleep", "1000"]))
    for _ in range(limit("MAX_OPEN_REQUESTS") + 1):
        last = client.send("job.wait", id=job, until=[])
    with pytest.raises(RpcError) as refusal:
        client.answer(last)
    assert refusal.value.code == TOO_MUCH
    daemon.prove_alive(daemon.connect(NOBODY))
    client.close()
    wait_until(lambda: daemon.audit()[-1]["id"] == job, "the job to go with its connection")


def test_one_user_cannot_open_sandboxes_without_end(daemon):
    client, names = daemon.connect(), [f"box{n}" for n in range(limit("MAX_NAMED_SANDBOXES"))]
    for name in names:
        client.call("sandbox.open", name=name, workspace=client.workspace)
    with pytest.raises(RpcError) as refusal:
        client.call("sandbox.open", name="one-more", workspace=client.workspace)
    assert refusal.value.code == TOO_MUCH
    for name in names:
        client.call("sandbox.close", name=name)
