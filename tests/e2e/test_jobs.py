"""Background jobs: waiting, reading, following, steering, and batches."""

import json

import pytest

from harness import NOBODY, SLOWDOWN, RpcError, raw_bytes, stdout, wait_until

ECHO = "while read -r line; do echo $line; done"


def follow_to_the_end(client, job):
    """The job.output notifications of a job that `client` is attached to, and its last status."""
    last = client.notification("job.state", lambda s: s["id"] == job and s["state"] == "done")
    return [m["params"] for m in client.notifications if m["method"] == "job.output"], last


def test_wait_returns_for_its_timeout_for_output_and_for_the_end(client):
    job = client.start(ECHO, stdin_open=True)
    assert client.call("job.wait", id=job, timeout="50ms")["woke"] == "timeout"
    waiting = client.send("job.wait", id=job)
    client.call("job.write", id=job, data="one\n")
    status = client.answer(waiting)
    assert (status["woke"], status["state"], status["result"]) == ("output", "running", None)
    assert client.call("job.wait", id=job, stdout_offset=0)["woke"] == "output"
    waiting = client.send("job.wait", id=job, stdout_offset=4)
    client.call("job.write", id=job, eof=True)
    status = client.answer(waiting)
    assert (status["woke"], status["result"]["text"]) == ("done", "one\n")


def test_wait_returns_once_for_a_quiet_spell(client):
    job = client.start(["sleep", "1000"], stall=1, on_stall="notify")
    wait_until(lambda: client.call("job.status", id=job)["stalled"], "the stall to be reported")
    status = client.call("job.wait", id=job)
    assert (status["woke"], status["diagnosis"]["kind"]) == ("quiet", "sleep")
    assert client.call("job.wait", id=job, timeout="50ms")["woke"] == "timeout"


def test_read_pages_through_output_and_steps_over_what_was_dropped(start_daemon):
    client = start_daemon("profiles.default.max_spool = 2000").client
    written = "".join(f"{n}\n" for n in range(1, 10_001)).encode()
    job = client.run(["seq", "10000"], max_output=1000)["id"]
    chunks = [{"next_offset": 0, "eof": False}]
    while not chunks[-1]["eof"]:
        chunks.append(client.call("job.read", id=job, offset=chunks[-1]["next_offset"],
                                  max_bytes=300))
        assert raw_bytes(chunks[-1]) == written[chunks[-1]["offset"]:chunks[-1]["next_offset"]]
    assert sum(chunk["dropped"] for chunk in chunks[1:]) == len(written) - 2000


def test_attach_replays_then_follows_for_several_clients(daemon, client):
    job = client.start("echo past; " + ECHO, stdin_open=True)
    client.read_until(job, "past")
    followers = [(daemon.connect(), offset) for offset in (0, 2)]
    for follower, offset in followers:
        follower.call("job.attach", id=job, stdout_offset=offset)
    client.call("job.write", id=job, data="live\n", eof=True)
    for follower, offset in followers:
        chunks, last = follow_to_the_end(follower, job)
        assert "".join(chunk["data"] for chunk in chunks) == "past\nlive\n"[offset:]
        assert last["result"]["exit_code"] == 0


def test_follower_that_does_not_read_holds_up_nobody(start_daemon):
    daemon = start_daemon("profiles.default.max_spool = '1M'")
    client, size = daemon.client, 200_000_000 // int(SLOWDOWN)
    job = client.start(f"read -r; yes | head -c {size}", stdin_open=True, max_output="1M")
    slow = daemon.connect()
    slow.call("job.attach", id=job)
    client.call("job.write", id=job, eof=True)
    assert client.result(job)["raw"]["stdout"]["bytes"] == size
    chunks, _ = follow_to_the_end(slow, job)
    dropped = sum(chunk["dropped"] for chunk in chunks)
    assert dropped > 0 and dropped + sum(len(chunk["data"]) for chunk in chunks) == size


def test_streamed_run_answers_after_its_last_output(client):
    result = client.run(["seq", "100000"], stream=True)
    chunks = [m["params"]["data"] for m in client.notifications if m["method"] == "job.output"]
    assert "".join(chunks) == stdout(result)


def test_signal_reaches_the_job(client):
    job = client.start("trap 'echo caught; exit' USR1; echo up; sleep 99 & wait")
    client.read_until(job, "up")
    with pytest.raises(RpcError, match="SIGNOPE"):
        client.call("job.signal", id=job, signal="SIGNOPE")
    client.call("job.signal", id=job, signal="usr1")
    assert stdout(client.result(job)) == "up\ncaught\n"


def test_extend_moves_the_timeout_within_the_bound(client):
    short = 3 * SLOWDOWN ** 0.5
    job = client.start(ECHO, stdin_open=True, timeout=short)
    limits = client.call("job.extend", id=job, by="2h")["limits"]
    assert limits["timeout_ms"] == 3600_000 and limits["clamped"]
    assert client.run(["sleep", "99"], timeout=short)["reason"] == "timed_out"
    with pytest.raises(RpcError, match="longest timeout"):
        client.call("job.extend", id=job, by=1)
    client.call("job.write", id=job, eof=True)
    assert client.result(job)["reason"] == "exited"


@pytest.mark.parametrize("from_start", [True, False])
def test_detached_job_outlives_its_connection_and_only_reports_stalls(daemon, client, from_start):
    starter = daemon.connect()
    job = starter.start(ECHO, stdin_open=True, stall=1, detach=from_start)
    if not from_start:
        starter.call("job.detach", id=job)
    starter.close()
    wait_until(lambda: client.call("job.status", id=job)["stalled"], "the stall to be reported")
    client.call("job.write", id=job, data="alive\n", eof=True)
    assert stdout(client.result(job)) == "alive\n"


def test_detached_job_keeps_its_timeout(client):
    assert client.result(client.start("sleep 99", detach=True, timeout=1))["reason"] == "timed_out"


@pytest.mark.root
def test_caller_sees_only_its_own_jobs_and_root_sees_all(daemon, client):
    user = daemon.connect(NOBODY)
    roots, users = client.start("sleep 99"), user.start("sleep 99")
    assert [job["id"] for job in user.call("job.list")["jobs"]] == [users]
    assert [job["id"] for job in client.call("job.list")["jobs"]] == [roots, users]
    for method in ("status", "wait", "read", "attach", "write", "detach", "cancel"):
        with pytest.raises(RpcError) as refusal:
            user.call(f"job.{method}", id=roots)
        assert refusal.value.code == -32001
    client.call("job.cancel", id=users)
    assert user.result(users)["reason"] == "cancelled"
    assert user.call("job.list")["jobs"] == []
    assert user.call("job.list", all=True)["jobs"][0]["reason"] == "cancelled"


@pytest.mark.root
def test_only_root_may_choose_the_user(daemon, client):
    assert stdout(client.run(["id", "-u"], user="nobody")) == f"{NOBODY}\n"
    assert daemon.connect(NOBODY).run(["id", "-u"], user="root")["reason"] == "denied"
    for user in ("no-such-user", 2**32 - 1, 2**32):
        with pytest.raises(RpcError, match="no user"):
            client.run(["id", "-u"], user=user)


def test_run_each_gives_a_result_per_item_in_order_whatever_fails(client):
    items = [{"command": "sleep 0.2; echo $WHO"}, {"command": "echo $WHO", "env": {"WHO": "own"}},
             {"argv": ["no-such-program"]}, {"comand": "true"}, 7,
             {"command": "true", "network": "host"}]
    results = client.call("job.run_each", **client.job(None, items=items, env={"WHO": "shared"}))
    assert [(r["paired_item"], r["reason"], r["text"]) for r in results["results"]] == [
        (0, "exited", "shared\n"), (1, "exited", "own\n"), (2, "failed_to_start", ""),
        (3, "failed_to_start", ""), (4, "failed_to_start", ""), (5, "denied", "")]
    assert "comand" in results["results"][3]["error"]["message"]
    assert client.call("job.run_each", items=[]) == {"results": []}


def test_old_results_make_room_but_not_at_the_cost_of_one_that_nobody_has_had(client):
    unread = client.start("echo precious")
    small = "head -c 250K /dev/zero | tr '\\0' y | tee /dev/stderr"
    first = client.run(small)["id"]
    for _ in range(70):
        client.run(small)
    with pytest.raises(RpcError, match="no job"):
        client.call("job.status", id=first)
    assert client.result(unread)["text"] == "precious\n"


def test_a_large_batch_leaves_the_daemon_free_for_other_requests(start_daemon):
    client = start_daemon("tools.shell.approval = true").client
    calls = {"job.run_each": client.job(["true"], items=[{}] * 1000), "job.list": {}}
    client.sock.sendall("".join(
        json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params},
                   default=str) + "\n" for method, params in calls.items()).encode())
    assert len(client.answer("job.list")["jobs"]) < 1000
    wait_until(lambda: len(client.call("job.list")["jobs"]) == 1000, "every item")


@pytest.mark.root
def test_a_user_may_name_only_itself(daemon):
    user = daemon.connect(NOBODY)
    for name in ("nobody", str(NOBODY)):
        assert stdout(user.run(["id", "-u"], user=name)) == f"{NOBODY}\n"
    for name in ("root", "0", "no-such-user"):
        assert user.run(["true"], user=name)["reason"] == "denied"


@pytest.mark.host
def test_output_that_a_batch_had_no_room_for_is_reported(client):
    items = [{"command": "yes | head -c 3M"}] + [{"command": "echo"}] * 7
    large, small = client.call("job.run_each", **client.job(None, items=items))["results"][:2]
    assert large["raw"]["stdout"]["dropped"] == 1 << 20 and small["limits"]["clamped"] == []
    assert large["limits"]["clamped"] == [
        "max_output 5 MiB was clamped to 2 MiB for stdout, this item's share of the batch"]


@pytest.mark.host
def test_very_large_output_can_still_be_read_after_its_result(client):
    job = client.start("head -c 33M /dev/zero | tr '\\0' a", max_output="40M")
    assert client.result(job)["raw"]["stdout"]["dropped"] == 0
    assert client.call("job.read", id=job, max_bytes=4)["data"] == "aaaa"


@pytest.mark.parametrize("way_in", ["pty", "stdin_open"])
def test_a_prompt_that_the_caller_can_answer_is_reported_early(client, way_in):
    job = client.start("read -r name", stall="1h", **{way_in: True})
    status = client.call("job.wait", id=job, until=["quiet"], timeout=8 * SLOWDOWN)
    assert (status["woke"], status["diagnosis"]["kind"]) == ("quiet", "input")
