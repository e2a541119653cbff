"""One user takes all that the limits allow, of slots, the monitor and memory. Another is served."""

import contextlib
import select
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness import NOBODY, PATIENCE, SLOWDOWN, RpcError, descriptor_count, wait_until
from rig import SANITIZED, TOO_MUCH, assert_output, beside_a_victim, limit, scale
from tools.bench.crowd import Crowd
from tools.bench.rig import request
from tools.bench.supervision import cpu_seconds

MIB = 1 << 20
CONNECTIONS = scale(100, 500)
HUGE_CALLERS = scale(3, 30)
MAX_HOLD_S = 0.3 * SLOWDOWN
needs_mallinfo = pytest.mark.skipif(SANITIZED, reason="mallinfo2() reads zero under ASan")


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
    crowd = Crowd([daemon.connect().sock for _ in range(scale(30, 500))], line)
    wait_until(lambda: crowd.push() or crowd.received, "the crowd's first answer")
    beside_a_victim(daemon, lambda _: crowd.push(), jobs=scale(20, 200))


def repeating(daemon, line, connections, times):
    clients = [daemon.connect() for _ in range(connections)]

    def flood():
        for client in clients:
            client.sock.sendall(times * line)
        for client in clients:
            assert b'"result"' in client.sock.recv(200)
    return flood


def huge_calls(daemon):
    env = {f"V{number}": "x" * 20 for number in range(limit("MAX_LIST_ITEMS") - 1000)}
    line = request("policy.explain", workspace=str(daemon.workspace), argv=["true"], env=env)
    return repeating(daemon, line, HUGE_CALLERS, 1)


def lists(daemon):
    long_lists(daemon)
    return repeating(daemon, request("job.list"), CONNECTIONS - HUGE_CALLERS, 20)


def connects(daemon):
    def flood():
        for _ in range(scale(3000, 30_000)):
            with socket.socket(socket.AF_UNIX) as sock:
                sock.connect(str(daemon.socket))
    return flood


def test_floods_of_costly_requests_hold_the_monitor_only_briefly(daemon):
    """Waits are counted in the monitor's CPU time, which a busy machine does not stretch."""
    victim = daemon.connect(NOBODY)
    for prepare in (huge_calls, lists, connects):
        waits = []
        with ThreadPoolExecutor(1) as pool:
            flooding = pool.submit(prepare(daemon))
            while not wait([flooding], 0.002).done:
                before = cpu_seconds([daemon.pid])
                victim.call("sandbox.list")
                waits.append(cpu_seconds([daemon.pid]) - before)
        flooding.result()
        print(prepare.__name__, "held the monitor for at most", max(waits), "s")
        assert max(waits) < MAX_HOLD_S


def has_event(sock, event):
    poll = select.poll()
    poll.register(sock, event)
    return poll.poll(0)


def wide_results(daemon):
    return request("job.status", id=daemon.run(f"yes {'x' * 4000} | head -c 4M")["id"])


def wide_lists(daemon):
    for _ in range(1000):
        daemon.run(["x" * 4000], network="host")
    return request("job.list", all=True)


@pytest.mark.parametrize("ask_for", [wide_results, wide_lists])
def test_large_answers_that_nobody_reads_are_bounded_and_their_clients_cut_off(daemon, ask_for):
    line, victim = ask_for(daemon), daemon.connect(NOBODY)
    before = daemon.resident_kib()
    deaf = [daemon.connect().sock for _ in range(CONNECTIONS)]
    for sock in deaf:
        sock.sendall(line)
    memory = []

    def one_is_cut_off():
        daemon.prove_alive(victim)
        memory.append(daemon.resident_kib())
        return any(has_event(sock, select.POLLRDHUP) for sock in deaf)

    wait_until(one_is_cut_off, "a client that takes nothing to be cut off")
    # The rest is malloc's, and lists on their way from the monitor. In full, all would take 2 GiB.
    assert SANITIZED or (max(memory) - before) << 10 < limit("MAX_UNSENT_ANSWER_BYTES") + 128 * MIB
    for sock in deaf:
        sock.close()
    daemon.prove_alive()


@needs_mallinfo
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
    assert daemon.resident_kib() << 10 < limit("MAX_CALLER_MEMORY_BYTES") + 64 * MIB
    daemon.prove_alive()


@needs_mallinfo
def test_unfinished_lines_count_as_their_callers_memory(daemon):
    job = daemon.client.start(["cat"], stdin_open=True)
    half = b"[" * (limit("MAX_REQUEST_BYTES") // 2 + 1)
    crowd = [daemon.connect() for _ in range(limit("MAX_CONNECTIONS") - 1)]
    for client in crowd:
        client.sock.sendall(half)
        if has_event(client.sock, select.POLLIN):
            break
    refusal = client.receive()["error"]
    assert refusal["code"] == TOO_MUCH and "let some jobs finish" in refusal["message"]
    assert daemon.resident_kib() << 10 < limit("MAX_CALLER_MEMORY_BYTES") + 256 * MIB
    daemon.prove_alive(daemon.connect(NOBODY))
    daemon.client.call("job.write", id=job, data="kept", eof=True)
    assert_output(daemon.record(daemon.client.result(job)), b"kept")
    for client in crowd:
        client.close()

    def takes_jobs():
        with contextlib.suppress(RpcError):
            return daemon.run(["true"])

    wait_until(takes_jobs, "the session to have room again")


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


def test_pipes_that_nobody_takes_cost_only_their_callers_session(rig):
    daemon = rig.start("slots = 1")
    # The socket itself takes about as many notifications as the limit.
    count, deaf = 3 * limit("MAX_UNSENT_HANDOVERS"), daemon.connect()
    victim = daemon.connect(NOBODY)
    blocker = daemon.expect(daemon.client.start(["sleep", "1000"]))
    deaf.call("sandbox.open", name="quick", workspace=deaf.workspace, ephemeral=True)
    for _ in range(count):
        last = daemon.expect(deaf.start(["true"], sandbox="quick", pipes=["stdout"]))
    before = descriptor_count(daemon.pid)
    daemon.client.call("job.cancel", id=blocker)
    wait_until(lambda: daemon.client.call("job.status", id=last)["state"] == "done",
               "pipes to pile up", patience=10 * PATIENCE)
    assert descriptor_count(daemon.pid) - before < 50
    with pytest.raises(RpcError, match="has not taken") as refusal:
        daemon.client.start(["true"], pipes=["stdout"])
    assert refusal.value.code == TOO_MUCH
    assert daemon.run(["true"], victim, pipes=["stdout"])["reason"] == "exited"
    for _ in range(count):
        deaf.notification("job.pipes")
    assert daemon.run(["true"], deaf, pipes=["stdout"])["reason"] == "exited"
