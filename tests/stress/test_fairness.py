"""One user takes all that the limits allow, of slots, the loop and memory. Another is served."""

import socket

import pytest

from harness import NOBODY, PATIENCE, descriptor_count, wait_until
from rig import SANITIZED, beside_a_victim, limit, scale
from tools.bench.crowd import Crowd
from tools.bench.rig import request

MIB = 1 << 20
CONNECTIONS = scale(100, 500)


def large_results(daemon):
    return request("job.status", id=daemon.run("yes | head -c 3M")["id"])


def large_reads(daemon):
    return request("job.read", id=daemon.run("head -c 2M /dev/urandom")["id"], max_bytes="1M")


def large_requests(daemon):
    return request("policy.explain", workspace=str(daemon.workspace), argv=["a" * 20] * 20_000)


def long_lists(daemon):
    for _ in range(scale(1000, 8000)):
        daemon.expect(daemon.client.start(["true"], profile="read_only", sandbox_mode="none"))
    return request("job.list", all=True)


@pytest.mark.parametrize("ask_for", [large_results, large_reads, large_requests, long_lists])
def test_costly_requests_on_many_connections_starve_nobody(daemon, ask_for):
    line = ask_for(daemon)
    daemon.client.sock.sendall(line)
    assert "result" in daemon.client.receive()
    crowd = Crowd([daemon.connect().sock for _ in range(CONNECTIONS)], line)
    beside_a_victim(daemon, lambda _: crowd.push(), jobs=scale(20, 200))
    assert crowd.received


@pytest.mark.parametrize("ask_for", [large_results, long_lists])
def test_large_answers_that_nobody_reads_take_little_memory(daemon, ask_for):
    line = ask_for(daemon)
    before = daemon.resident_kib()
    deaf = [daemon.connect().sock for _ in range(CONNECTIONS)]
    for sock in deaf:
        sock.sendall(line)
    for sock in deaf:
        wait_until(lambda: len(sock.recv(MIB, socket.MSG_PEEK)) > 50_000, "a piece of the answer")
    assert SANITIZED or daemon.resident_kib() - before < (32 << 10) + 300 * CONNECTIONS


def test_what_a_batch_keeps_of_its_request_counts_as_its_callers_memory(daemon):
    def batch(values):
        return request("job.run_each", workspace=str(daemon.workspace), command="sleep 1000",
                       items=[{}, {"unknown": [{}] * values}])

    hog = daemon.connect(NOBODY)
    # The large ones take over 10 MiB each once decoded. The small ones fill what room is left.
    hog.sock.sendall(100 * batch(49_000) + 20 * batch(7000) + request("sandbox.list"))
    refusals = []
    while "error" in (answer := hog.receive()):
        refusals.append(answer["error"]["message"])
    assert answer["result"] == {"sandboxes": []}
    assert len(refusals) > 20 and "let some jobs finish" in refusals[-1]
    assert SANITIZED or daemon.resident_kib() << 10 < limit("MAX_CALLER_MEMORY_BYTES")
    daemon.prove_alive()


def test_a_decoded_request_that_waits_for_a_deaf_client_counts_as_its_memory(daemon):
    """The end of the attachment fills the backlog just as the request goes off to be decoded."""
    job = daemon.run("yes | head -c 3M")["id"]
    lines = (request("job.attach", id=job, stdout_offset=3 * MIB) +
             request("job.run_each", items=[{}] * 15_000))
    for _ in range(30):
        daemon.connect().sock.sendall(lines)
    wait_until(lambda: daemon.client.call("daemon.status")["gauges"]["held_bytes"] > 50 * MIB,
               "the requests, of 3 MiB each, to be counted")


def test_thousands_of_followers_of_a_flood_starve_nobody(daemon):
    job = daemon.expect(daemon.client.start(["yes"]))
    follower = daemon.connect().sock
    follower.sendall(scale(500, 1000) * request("job.attach", id=job))
    beside_a_victim(daemon, lambda _: follower.recv(MIB), jobs=scale(20, 200))
    daemon.client.call("job.cancel", id=job)


def test_long_jobs_in_every_slot_and_a_full_queue_starve_nobody(daemon):
    hog = daemon.connect()
    slots = hog.call("daemon.status")["slots"]
    for _ in range(scale(slots + 100, limit("MAX_UNFINISHED_JOBS"))):
        daemon.expect(hog.start(["sleep", "1000"]))
    assert hog.call("daemon.status")["gauges"]["jobs_running"] == slots
    victim = daemon.connect(NOBODY)
    for _ in range(10):
        daemon.prove_alive(victim)
    assert hog.call("daemon.status")["gauges"]["jobs_running"] == slots


def test_pipes_that_nobody_takes_hold_a_bounded_number_of_descriptors(rig):
    daemon = rig.start("slots = 1")
    most, deaf = limit("MAX_LINGERING_STREAMS"), daemon.connect()
    blocker = daemon.expect(daemon.client.start(["sleep", "1000"]))
    for _ in range(2 * most):
        daemon.expect(deaf.start(["true"], pipes=["stdout"]))
    before = descriptor_count(daemon.pid)
    daemon.client.call("job.cancel", id=blocker)
    wait_until(lambda: descriptor_count(daemon.pid) - before > most - 10, "pipes to pile up",
               patience=10 * PATIENCE)
    # The two callers would take turns, if the deaf one's jobs still started.
    victim = daemon.connect(NOBODY)
    for _ in range(100):
        daemon.prove_alive(victim)
    assert descriptor_count(daemon.pid) - before < most + 50
    queued = daemon.client.call("daemon.status")["gauges"]["jobs_queued"]
    for _ in range(most):
        deaf.notification("job.pipes")
    wait_until(lambda: daemon.client.call("daemon.status")["gauges"]["jobs_queued"] < queued,
               "its jobs to start again")
