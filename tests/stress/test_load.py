"""Many jobs, many at once, and everything that can end a job racing with everything else."""

import contextlib
import itertools
import time

import pytest

import errands
from harness import NOBODY, SLOWDOWN, RpcError, raw_bytes, stderr, stdout, wait_until
from rig import (FULL, QUICK_GRACE, SANITIZED, TOO_MUCH, assert_output, counted, in_parallel,
                 limit, scale, seeded, status_number)

CLIENTS = 32
WRONG_STATE = -32003


def echo(daemon, client, random, **params):
    word = f"{random.getrandbits(64):x}"
    assert_output(daemon.run(["echo", word], client, **params), f"{word}\n".encode())


def echo_in_named_sandbox(daemon, client, random):
    name = f"box{random.randrange(4)}"
    client.call("sandbox.open", name=name, workspace=client.workspace, reuse=True)
    echo(daemon, client, random, sandbox=name)


def echo_read_only(daemon, client, random):
    echo(daemon, client, random, profile="read_only")


def fail(daemon, client, random):
    code = random.randrange(1, 120)
    result = daemon.run(["sh", "-c", f"echo {code} >&2; exit {code}"], client)
    assert (result["reason"], result["exit_code"], stderr(result)) == ("exited", code, f"{code}\n")


def print_much(daemon, client, random):
    last = random.randrange(30_000)
    assert_output(daemon.run(["seq", str(last)], client), counted(last))


def copy_stdin(daemon, client, random):
    text = random.randbytes(random.randrange(1, 50_000)).hex()
    assert_output(daemon.run(["cat"], client, stdin=text), text.encode())


def stream(daemon, client, random):
    last = random.randrange(5000)
    job = client.start(["seq", str(last)], stream=True)
    done = client.notification("job.state", lambda s: (s["id"], s["state"]) == (job, "done"))
    daemon.record(done["result"])
    chunks = [n["params"] for n in client.notifications if n["method"] == "job.output"]
    client.notifications.clear()
    assert b"".join(raw_bytes(chunk) for chunk in chunks) == counted(last)


def use_terminal(daemon, client, random):
    assert_output(daemon.run(["echo", "tty"], client, pty=True), b"tty\r\n")


def leave_a_child(daemon, client, random):
    result = daemon.run(["sh", "-c", "sleep 1000 &"], client)
    assert (result["reason"], len(result["leftovers"])) == ("exited", 1), result


def get_cancelled(daemon, client, random):
    job = client.start(["sleep", "1000"])
    client.call("job.cancel", id=job)
    assert daemon.record(client.result(job))["reason"] == "cancelled"


def miss_the_program(daemon, client, random):
    result = daemon.run(["no-such-program"], client)
    assert (result["reason"], result["exit_code"]) == ("failed_to_start", 127), result


def get_denied(daemon, client, random):
    assert daemon.run(["true"], client, network="host")["reason"] == "denied"


def time_out(daemon, client, random):
    assert daemon.run(["sleep", "1000"], client, timeout=1)["reason"] == "timed_out"


MIX = {echo: 40, echo_in_named_sandbox: 20, echo_read_only: 4, fail: 8, print_much: 4,
       copy_stdin: 4, stream: 4, use_terminal: 3, leave_a_child: 3, get_cancelled: 4,
       miss_the_program: 3, get_denied: 2, time_out: 1}
# These cost several times as much. Each takes a caller, with a git workspace of its own.
ERRAND_MIX = {errands.commit: 2, errands.plant: 1, errands.fetch: 2, errands.change_and_undo: 1,
              errands.read_spooled: 1, errands.get_blocked: 2}
FREE_HEAP_KIB = 8 << 10  # that a session may keep for the next flood


def test_mixed_jobs_from_many_clients_are_all_right_and_memory_stays_flat(scene):
    rounds, jobs = 5, scale(3200, 100_000)
    daemon, mix = scene.start(), MIX | ERRAND_MIX
    callers = scene.add_callers("mixed", [NOBODY, 0, 0, 0] * (CLIENTS // 4))
    clients = [daemon.connect(caller.uid) for caller in callers]

    def work(number):
        random = callers[number].random
        for kind in random.choices(list(mix), mix.values(), k=jobs // rounds // CLIENTS):
            if kind in MIX:
                kind(daemon, clients[number], random)
            else:
                callers[number].take_turn(kind)

    memory = []
    for _ in range(rounds):
        in_parallel(CLIENTS, work)
        memory.append([status_number(pid, "RssAnon")
                       for pid in (daemon.pid, *map(daemon.sessions().get, (0, NOBODY)))])
    print("KiB of the monitor and the sessions after each round:", memory)
    for client in clients:
        for box in client.call("sandbox.list")["sandboxes"]:
            client.call("sandbox.close", name=box["name"])
    assert len(daemon.reasons) >= jobs
    scene.finish()
    # Finished jobs are kept up to a bound, which only the full form reaches.
    if FULL and not SANITIZED:
        (monitor, *sessions), (monitor_at_last, *sessions_at_last) = memory[1], memory[-1]
        assert monitor_at_last < 1.05 * monitor
        for before, after in zip(sessions, sessions_at_last):
            assert after - before < FREE_HEAP_KIB


@pytest.mark.hazard
def test_a_thousand_jobs_run_at_once(rig):
    count = scale(300 if SANITIZED else 1000, 1000)
    daemon = rig.start(env={"SANDGLASS_SLOTS": str(count)})
    client = daemon.client
    jobs = [client.start(["cat"], stdin_open=True) for _ in range(count)]
    wait_until(lambda: all(job["state"] == "running" for job in client.call("job.list")["jobs"]),
               "all of them to run")
    for job in jobs:
        client.call("job.write", id=job, data=job, eof=True)
    for job in jobs:
        assert_output(daemon.record(client.result(job)), job.encode())


def test_a_full_queue_refuses_its_filler_and_serves_others(rig):
    daemon = rig.start(QUICK_GRACE + "slots = 1\n")
    filler, other = daemon.connect(NOBODY), daemon.connect()
    blocker = filler.start(["cat"], stdin_open=True)
    queued = []
    with pytest.raises(RpcError) as refusal:
        for _ in range(limit("MAX_UNFINISHED_JOBS") + 1):
            queued.append(daemon.expect(filler.start(["sleep", "0.2"])))
    assert refusal.value.code == TOO_MUCH
    assert len(queued) >= 1000

    # Callers take turns, so the newcomer does not wait for the whole queue.
    newcomer = other.start(["echo", "served"])
    filler.call("job.write", id=blocker, data="", eof=True)
    assert_output(daemon.record(other.result(newcomer)), b"served\n")
    assert filler.call("job.status", id=queued[-1])["state"] == "queued"


STATES = ["pending_approval", "queued", "running", "stopping", "done"]
GATED_TOOL = """[tools.gated]
command = ["/usr/bin/env"]
approval = true
"""
RACE_POLICY = QUICK_GRACE + "slots = 12\n" + GATED_TOOL
RACE_JOBS = {
    "quick": "echo up",
    "ends at its deadline": "echo up; sleep 0.99",
    "endless": "echo up; exec sleep 1000",
    "deaf to TERM": "trap '' TERM; echo up; exec sleep 1000",
}
RACE_MOVES = ["job.cancel", "job.approve", "job.reject", "job.detach", "job.signal", "job.extend",
              "job.attach", "disconnect"]
RACE_PARAMS = {"job.signal": {"signal": "KILL"}, "job.extend": {"by": "50ms"}}


def test_cancel_exit_deadline_and_disconnect_race_in_every_state(rig):
    daemon = rig.start(RACE_POLICY)
    met = set()

    def race(random, watcher):
        owner = daemon.connect()
        job = daemon.expect(owner.start(["sh", "-c", random.choice(list(RACE_JOBS.values()))],
                                        tool=random.choice(["shell"] * 3 + ["gated"]), timeout=1))
        waits = [watcher.send("job.wait", id=job, until=[]) for _ in range(2)]
        for move in random.sample(RACE_MOVES, 3) + ["job.approve"]:
            time.sleep(random.choice([0, 0, 0.001, 0.004, 0.1, 1]) * random.uniform(0.9, 1.1))
            met.add((move, watcher.call("job.status", id=job)["state"]))
            if move == "disconnect":
                owner.close()
                continue
            try:
                watcher.call(move, id=job, **RACE_PARAMS.get(move, {}))
            except RpcError as error:
                assert error.code == WRONG_STATE, error
        first, second = (watcher.answer(wait)["result"] for wait in waits)
        owner.close()
        assert first == second
        assert stdout(daemon.record(first)) in (("up\n",) if first["reason"] == "exited"
                                                else ("", "up\n"))

    def work(number):
        random, watcher = seeded("race", number), daemon.connect()
        for _ in range(scale(6, 80)):
            race(random, watcher)

    in_parallel(CLIENTS, work)
    assert {state for _, state in met} == set(STATES)
    assert not FULL or met == set(itertools.product(RACE_MOVES, STATES))


@pytest.mark.parametrize("move", ["job.cancel", "disconnect"])
@pytest.mark.parametrize("state", STATES)
def test_a_cancel_or_a_disconnect_ends_a_job_that_is_held_in_each_state(rig, state, move):
    """What the races meet only by chance."""
    daemon = rig.start('grace = "10m"\nslots = 1\n' + GATED_TOOL)
    watcher, owner = daemon.client, daemon.connect()
    blocker = watcher.start(["cat"] if state == "queued" else ["true"], stdin_open=True)
    script = {"stopping": "trap '' TERM; echo up; cat", "done": "true"}.get(state, "exec cat")
    job = owner.start(["sh", "-c", script], stdin_open=True,
                      tool="gated" if state == "pending_approval" else "shell",
                      timeout=3 * SLOWDOWN if state == "stopping" else None)
    wait_until(lambda: watcher.call("job.status", id=job)["state"] == state, f"it to be {state}")
    if move == "disconnect":
        owner.close()
        wait_until(lambda: watcher.call("daemon.status")["gauges"]["connections"] == 1, "the close")
    else:
        owner.call(move, id=job)
    for held in [blocker] * (state == "queued") + [job] * (state == "stopping"):
        with contextlib.suppress(RpcError):
            watcher.call("job.write", id=held, data="", eof=True)
    reason = {"stopping": "timed_out", "done": "exited"}.get(state, "cancelled")
    assert daemon.record(watcher.result(job))["reason"] == reason


def test_clients_that_vanish_during_a_launch_leave_nothing(daemon):
    def work(number):
        random = seeded("vanish", number)
        for _ in range(scale(50, 1000)):
            with contextlib.closing(daemon.connect()) as client:
                options = random.choice([{}, {"pty": True}, {"pipes": ["stdin", "stdout"]}])
                client.send("job.run", **client.job(["sleep", "1000"], **options))
                time.sleep(random.uniform(0, 0.01))

    in_parallel(8, work)


def test_closing_a_named_sandbox_races_with_its_jobs(daemon):
    def work(number):
        random, client = seeded("named", number), daemon.connect()
        for name in itertools.repeat(f"box{number}", scale(15, 300)):
            client.call("sandbox.open", name=name, workspace=client.workspace)
            runs = [client.send("job.run", sandbox=name, argv=["sleep", random.choice("0009")])
                    for _ in range(4)]
            time.sleep(random.uniform(0, 0.02))
            client.call("sandbox.close", name=name)
            for run in runs:
                assert daemon.record(client.answer(run))["reason"] in ("exited", "cancelled")

    in_parallel(4, work)
