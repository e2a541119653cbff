"""The daemon and its helpers are killed, starved of descriptors and disk, or left waiting."""

import contextlib
import json
import os
import pwd
import re
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest

from daemon_parts import freeze
from hanging_fs import HangingFs
from harness import (BUILD, NOBODY, PATIENCE, SLOWDOWN, RpcError, cgroup_trees, environment,
                     stdout, wait_until)
from rig import (SANITIZED, SESSION, TOO_MUCH, assert_output, in_parallel, scale, seeded,
                 status_number, wait_for_equal)
from sandboxing import (build_ahead, children_named, inits_of, launcher_of, parked_stubs,
                        templates_of)

STUBBORN = "trap '' TERM; echo up; setsid sleep 1000 & sleep 1000"
MAX_REMAINS = 128


def start_stubborn_jobs(daemon):
    """One job of each kind that has to be found and ended in a different way."""
    client = daemon.connect()
    client.call("sandbox.open", name="box", workspace=client.workspace)
    jobs = [daemon.expect(client.start(STUBBORN, **options)) for options in
            ({}, {"detach": True}, {"pty": True}, {"profile": "unconfined"}, {"sandbox": "box"})]
    for job in jobs:
        client.read_until(job, "up")
    return client, jobs


def churn_during(daemon, disturb, check):
    """Runs short jobs from a few clients until disturb() is over or the daemon hangs up."""
    clients = [daemon.connect() for _ in range(4)]
    over = threading.Event()

    def work(number):
        if number == len(clients):
            try:
                return disturb()
            finally:
                over.set()
        client = clients[number]
        with contextlib.suppress(ConnectionError):
            while not over.is_set():
                client.send("job.run", **client.job(["echo", "whole"]))
                if (answer := client.receive()) is None:
                    return
                check(answer)

    in_parallel(len(clients) + 1, work)


def right_or_explained(daemon):
    def check(answer):
        if "error" in answer:
            assert answer["error"]["message"]
            return
        result = daemon.record(answer["result"])
        if result["reason"] == "exited":
            assert_output(result, b"whole\n")
        else:
            assert result["reason"] in ("failed_to_start", "signaled", "cancelled"), result
    return check


def assert_right_or_explained(result, expected):
    """For a job whose session died: its result is whole, or says that it is not."""
    raw = result["raw"]["stdout"]
    if result["reason"] == "exited" and not result["error"] and not raw["dropped"]:
        assert_output(result, expected)
    else:
        assert result["error"] or raw["bytes"] == len(expected), result
        assert result["reason"] in ("exited", "failed_to_start", "signaled", "cancelled"), result


def start_until_hung_up(client, accepted, over):
    """Starts one job after another, and collects no result."""
    with contextlib.suppress(ConnectionError):
        while not over.wait(0.005):
            client.send("job.start", **client.job(["echo", "whole"]))
            if (answer := client.receive()) is None:
                return
            accepted.append(answer["result"]["id"])


def test_a_killed_daemon_takes_its_jobs_along_and_the_next_one_accounts_for_them(rig):
    random = seeded("kill the daemon")
    daemon = rig.start()
    for _ in range(scale(4, 60)):
        client, stubborn = start_stubborn_jobs(daemon)
        starter, started = daemon.connect(), []

        def kill():
            wait_until(lambda: started, "a job to be accepted")
            time.sleep(random.uniform(0, 0.2))
            daemon.kill()

        steps = [kill, lambda: start_until_hung_up(starter, started, threading.Event())]
        churn_during(daemon, lambda: in_parallel(2, lambda number: steps[number]()),
                     lambda answer: assert_output(daemon.record(answer["result"]), b"whole\n"))
        assert client.receive() is None
        wait_for_equal(rig.orphans, [], "the dead daemon's processes to end")
        dead, daemon = daemon, rig.start(folder=daemon.folder)
        wait_for_equal(lambda: cgroup_trees(dead.pid), [], "the sweep")
        for job in stubborn:
            result = dead.record(daemon.client.result(job))
            assert result["reason"] == "cancelled" and "daemon died" in result["error"]["message"]
        for job in started:
            assert_right_or_explained(daemon.client.result(dead.expect(job)), b"whole\n")
        lines = daemon.audit()
        audited = {line["id"]: line["reason"] for line in lines}
        assert len(audited) == len(lines), "a job has two audit lines"
        for job, reason in dead.reasons.items():
            assert reason in (None, audited[job])


def test_a_daemon_killed_as_it_starts_leaves_nothing_that_stops_the_next(rig):
    random = seeded("kill at the start")
    first = rig.start()
    first.stop()
    pids = []
    for _ in range(scale(20, 300)):
        with subprocess.Popen(first.process.args, env=environment()) as process:
            time.sleep(random.uniform(0, 0.03))
            process.kill()
        pids.append(process.pid)
    wait_for_equal(rig.orphans, [], "the dead daemons' helpers to end")
    rig.start(folder=first.folder)
    wait_for_equal(lambda: [tree for pid in pids for tree in cgroup_trees(pid)], [], "the sweep")


def test_the_cli_says_so_when_its_daemon_is_killed(rig):
    daemon = rig.start()
    with subprocess.Popen([BUILD / "sandglass", "run", "--socket", daemon.socket, "-c", STUBBORN],
                          cwd=rig.workspace, env=environment(), stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as cli:
        assert cli.stdout.readline() == "up\n"
        daemon.kill()
        complaint = cli.communicate(timeout=PATIENCE)[1]
    assert cli.returncode == 125 and "daemon" in complaint
    wait_for_equal(rig.orphans, [], "the dead daemon's processes to end")
    rig.start()


def test_a_daemon_stopped_under_load_accounts_for_every_job(rig):
    random = seeded("stop the daemon")
    for _ in range(scale(2, 20)):
        daemon = rig.start()
        start_stubborn_jobs(daemon)

        def stop():
            time.sleep(random.uniform(0, 0.2))
            assert daemon.end(signal.SIGTERM) == 0
        churn_during(daemon, stop, right_or_explained(daemon))
        audited = [line["id"] for line in daemon.audit()]
        assert sorted(audited) == sorted(daemon.reasons)


def test_killed_helpers_and_sessions_lose_no_result_and_come_back(rig, daemon):
    """Root's session is spared, and its jobs must not notice the deaths of another's."""
    random, accepted, over = seeded("kill the helpers"), [], threading.Event()
    spared = daemon.sessions()[0]

    def kill_helpers():
        for number in range(scale(12, 200)):
            time.sleep(random.uniform(0, 0.16))
            helpers = [helper.pid for helper in daemon.helpers()
                       if helper.pid != spared and (helper.name == SESSION) == bool(number % 2)]
            with contextlib.suppress(ProcessLookupError, IndexError):
                os.kill(random.choice(helpers), signal.SIGKILL)

    def be_another_caller():
        while not over.is_set():
            with contextlib.suppress(AssertionError, ConnectionError,
                                     subprocess.CalledProcessError):
                try:
                    caller = daemon.connect(NOBODY)
                except RpcError as error:
                    # Its session was killed as it started.
                    if "cannot reach your session" not in str(error):
                        raise
                    continue
                start_until_hung_up(caller, accepted, over)

    def work(number):
        try:
            (be_another_caller if number else kill_helpers)()
        finally:
            over.set()

    client, jobs = start_stubborn_jobs(daemon)
    churn_during(daemon, lambda: in_parallel(2, work), right_or_explained(daemon))
    for job in jobs:
        with contextlib.suppress(RpcError):
            client.call("job.cancel", id=job)
        assert stdout(daemon.record(client.result(job))).strip() == "up"
    assert accepted and f"lost the session of uid {NOBODY}" in daemon.log.read_text()
    other = daemon.connect(NOBODY)
    for job in accepted:
        assert_right_or_explained(daemon.record(other.result(job)), b"whole\n")
    for box in client.call("sandbox.list")["sandboxes"]:
        client.call("sandbox.close", name=box["name"])
    wait_until(lambda: daemon.run(["true"])["reason"] == "exited", "launches to work again")


def test_daemons_side_by_side_leave_each_other_alone(rig, daemon):
    """Each newcomer sweeps up after the one before it, which was killed."""
    keeper = daemon.client.start(["cat"], stdin_open=True)

    def come_and_go():
        for _ in range(scale(4, 40)):
            other = rig.start()
            start_stubborn_jobs(other)
            other.kill()
            wait_for_equal(rig.orphans, [], "the dead daemon's processes to end")
        rig.start()

    churn_during(daemon, come_and_go,
                 lambda answer: assert_output(daemon.record(answer["result"]), b"whole\n"))
    daemon.client.call("job.write", id=keeper, data="kept", eof=True)
    assert_output(daemon.record(daemon.client.result(keeper)), b"kept")


def test_many_private_daemons_start_and_end_at_once(rig):
    policy, state, rounds = rig.folder / "policy.toml", rig.folder / "state", scale(5, 100)
    policy.touch(0o644)

    def run_one(number):
        with subprocess.Popen(
                [BUILD / "sandglass", "run", "--policy", policy, "-c", f"echo {number}; cat"],
                cwd=rig.workspace, env=environment(SANDGLASS_STATE_DIR=str(state)),
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as cli:
            assert cli.stdout.readline() == b"%d\n" % number
            [pid] = children_named(cli.pid, "sandglassd")
            assert cgroup_trees(pid)
            assert cli.communicate(b"end", PATIENCE)[0] == b"end"
        assert cli.returncode == 0 and not cgroup_trees(pid)

    in_parallel(8, lambda number: [run_one(number) for _ in range(rounds)])
    lines = [json.loads(line) for line in (state / "audit.jsonl").read_text().splitlines()]
    assert len(lines) == len({line["id"] for line in lines}) == 8 * rounds


def limit_descriptors(pid, most):
    """As the process's own user: root may lack CAP_SYS_RESOURCE, as in a container."""
    uid, gid = status_number(pid, "Uid"), status_number(pid, "Gid")
    subprocess.run(["prlimit", "--pid", str(pid), f"--nofile={most}:"], user=uid, group=gid,
                   check=True)


@contextlib.contextmanager
def few_descriptors(pid, spare):
    usual = re.search(r"open files +(\d+)", Path(f"/proc/{pid}/limits").read_text())[1]
    # The limit is on a descriptor's number, and there may be gaps among those in use.
    used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    limit_descriptors(pid, [fd for fd in range(len(used) + spare + 1) if fd not in used][spare])
    try:
        yield
    finally:
        with contextlib.suppress(FileNotFoundError, subprocess.CalledProcessError):
            limit_descriptors(pid, usual)


@pytest.mark.parametrize("victim", ["monitor", "helpers", "session"])
def test_running_out_of_descriptors_fails_jobs_one_by_one(daemon, victim):
    reasons = set()
    client = daemon.client
    for spare in range(scale(16, 48)):
        client.call("policy.reload")
        with contextlib.ExitStack() as stack:
            for pid in {"monitor": [daemon.pid], "session": [daemon.sessions()[0]],
                        "helpers": [p.pid for p in daemon.helpers() if p.name != SESSION]}[victim]:
                stack.enter_context(few_descriptors(pid, spare))
            for _ in range(4):
                client.send("job.run", **client.job(["echo", "whole"]))
            for _ in range(4):
                answer = client.receive()
                right_or_explained(daemon)(answer)
                reasons.add(answer["result"]["reason"] if "result" in answer else "refused")
    assert reasons - {"exited"}, "the limit was never felt"


@contextlib.contextmanager
def stopped(pid):
    freeze(pid)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def test_a_spare_whose_sockets_were_lost_costs_no_later_job(daemon):
    """The monitor has no room for them, and the spare's init is slow to hear that it must end."""
    client = daemon.client
    build_ahead(daemon)
    with contextlib.ExitStack() as slow_init:
        with contextlib.ExitStack() as deaf_monitor:
            with contextlib.ExitStack() as builders:
                for pid in (launcher_of(daemon), *templates_of(daemon)):
                    builders.enter_context(stopped(pid))
                client.run(["true"])
                wait_until(lambda: client.call("daemon.status")["gauges"]["spare_sandboxes"],
                           "the order for another")
                deaf_monitor.enter_context(stopped(daemon.pid))
            [stub] = wait_until(lambda: parked_stubs(daemon), "a spare")
            slow_init.enter_context(stopped(status_number(stub, "PPid")))
            with few_descriptors(daemon.pid, 0):
                limit_descriptors(daemon.pid, 3)  # or it could reuse those of the last job
                deaf_monitor.close()
                client.call("daemon.status")
        job = client.start("echo up; cat", stdin_open=True)
        client.read_until(job, "up")
    daemon.prove_alive(client)
    client.call("job.write", id=job, data="whole", eof=True)
    assert_output(daemon.record(client.result(job)), b"up\nwhole")


def test_descriptors_that_others_have_in_flight_do_not_cost_a_session(daemon):
    """The kernel counts all of root's against the sender's limit."""
    session, other = daemon.sessions()[0], daemon.connect(NOBODY)

    def connections():
        return other.call("daemon.status")["gauges"]["connections"]

    before = connections()
    with few_descriptors(daemon.pid, 8):
        ends = socket.socketpair()
        with ends[0], ends[1], open(os.devnull) as null:
            socket.send_fds(ends[0], [b"x"], [null.fileno()] * 64)
            late = daemon.connect()
            late.send("daemon.status")
            wait_until(lambda: connections() != before, "the monitor to take the connection")
        assert late.receive()["result"]["pid"] == daemon.pid
    assert daemon.sessions()[0] == session


@pytest.mark.parametrize("spare", [0, 1])
def test_connections_past_the_last_descriptor_are_told_so(daemon, spare):
    """With none to spare the daemon cannot accept. With a last one it cannot see who calls."""
    with few_descriptors(daemon.pid, spare):
        crowd = [daemon.connect() for _ in range(32)]
        refusal = crowd[-1].receive()["error"]
        assert refusal["code"] == TOO_MUCH and "open files" in refusal["message"]
        assert daemon.client.call("daemon.status")["pid"] == daemon.pid
    for client in crowd:
        client.close()
    daemon.prove_alive(daemon.connect())


@pytest.mark.parametrize("user", ["nobody", str(NOBODY)])
def test_a_user_database_that_cannot_be_opened_does_not_pass_for_an_empty_one(daemon, user):
    with few_descriptors(daemon.pid, 0), pytest.raises(RpcError, match="cannot look.*open files"):
        daemon.run("true", user=user)
    assert stdout(daemon.run("echo $HOME", user=user)) == pwd.getpwuid(NOBODY).pw_dir + "\n"


def test_a_full_disk_stops_no_job_and_loses_no_audit_line(rig):
    state = rig.folder / "small" / "state"
    state.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m,mode=700", "small", state], check=True)
    try:
        daemon = rig.start(folder=state.parent)
        with pytest.raises(OSError, match="No space"):
            (state / "filler").write_bytes(bytes(4 << 20))
        for _ in range(scale(50, 1000)):
            daemon.prove_alive()
        with pytest.raises(RpcError, match="No space"):
            daemon.client.call("settings.set", tool_timeout=77)
        (state / "filler").unlink()
        assert "No space" in daemon.log.read_text()
        daemon.check_idle()
        daemon.stop()
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)


@pytest.mark.parametrize("moment", ["launch", "run"])
@pytest.mark.hazard
def test_a_workspace_that_hangs_holds_up_only_its_own_job(rig, daemon, moment):
    path = rig.folder / "hanging"
    hanging = HangingFs(path, hang_on_all=moment == "launch")
    try:
        client = daemon.connect(workspace=str(path))
        jobs = [client.start("echo up; cat hang")]
        assert hanging.hung.wait(PATIENCE), client.result(jobs[0])
        jobs += [client.start("echo up; cat hang", timeout=3 * SLOWDOWN) for _ in range(2)]
        daemon.prove_alive()
        assert daemon.run(["sleep", "1000"], timeout=1)["reason"] == "timed_out"
        client.call("job.cancel", id=jobs[0])
        results = [daemon.record(client.result(job)) for job in jobs]
    finally:
        hanging.release()
    assert results[0]["reason"] == "cancelled"
    for result in results[1:]:
        assert result["reason"] in ("timed_out", "failed_to_start"), result
        assert stdout(result) == ("up\n" if moment == "run" else "")


@contextlib.contextmanager
def hanging_folder(rig):
    hanging = HangingFs(rig.folder / "hanging", hang_on_all=True)
    try:
        yield rig.folder / "hanging"
    finally:
        hanging.release()


@pytest.mark.hazard
def test_a_git_condition_that_names_a_hanging_folder_holds_up_nothing(rig, daemon):
    settings = rig.folder / "gitconfig"
    with hanging_folder(rig) as folder:
        settings.write_text(f'[includeIf "gitdir:{folder}/work/"]\npath = {settings}.more\n')
        settings.with_suffix(".more").write_text("[user]\nname = Work\n")
        result = daemon.run("cat ~/.gitconfig", caller_env={"GIT_CONFIG_GLOBAL": str(settings)})
    assert f"gitdir:{folder}/work/" in stdout(result)


@contextlib.contextmanager
def stopped_sandbox(daemon, client):
    """A named sandbox whose init reads nothing. Gives the id of a job that runs in it."""
    client.call("sandbox.open", name="stopped", workspace=client.workspace, profile="unconfined")
    job = daemon.expect(client.start("echo up; sleep 1000", sandbox="stopped"))
    client.read_until(job, "up")
    [init] = inits_of(daemon)
    with stopped(init):
        yield job
    client.call("sandbox.close", name="stopped")


@pytest.mark.parametrize("stuck", [pytest.param("workspace", marks=pytest.mark.hazard), "init"])
def test_cancelled_launches_that_cannot_end_hold_up_only_their_own_user(rig, daemon, stuck):
    client = daemon.connect(NOBODY)
    with contextlib.ExitStack() as stack:
        if stuck == "workspace":
            where = {"workspace": stack.enter_context(hanging_folder(rig))}
        else:
            stack.enter_context(stopped_sandbox(daemon, client))
            where = {"sandbox": "stopped"}
        with few_descriptors(daemon.pid, 4 * MAX_REMAINS):
            for _ in range(8 * MAX_REMAINS):
                client.call("job.cancel", id=daemon.expect(client.start(["true"], **where)))
            daemon.prove_alive()
        held_up = client.start(["echo", "at last"])
        daemon.prove_alive()
        # An init that is killed before it reaches the file system does end, and makes room.
        assert stuck == "workspace" or client.call("job.read", id=held_up)["next_offset"] == 0
        stack.close()
        assert_output(daemon.record(client.result(held_up)), b"at last\n")


@pytest.mark.hazard
def test_closed_sandboxes_that_cannot_end_are_bounded(rig, daemon):
    client = daemon.connect(NOBODY)
    with hanging_folder(rig) as path:
        for number in range(4 * MAX_REMAINS):
            opening = client.send("sandbox.open", name="box", workspace=path)
            with contextlib.suppress(RpcError):
                client.call("sandbox.close", name="box")
            with pytest.raises(RpcError) as failure:
                client.answer(opening)
            if failure.value.code == TOO_MUCH:
                break
        assert "have not ended" in failure.value.message and number >= MAX_REMAINS
        daemon.client.call("sandbox.open", name="next", workspace=rig.workspace)
        daemon.client.call("sandbox.close", name="next")
    wait_until(lambda: not inits_of(daemon), "the inits to end")
    client.call("sandbox.open", name="next", workspace=rig.workspace, ephemeral=True)


@pytest.mark.skipif(SANITIZED, reason="the sanitizers keep freed memory")
def test_signals_for_an_init_that_reads_nothing_are_not_kept_without_end(daemon):
    client = daemon.connect(NOBODY)

    def send_signals(job, thousands):
        for _ in range(10 * thousands):
            for request in [client.send("job.signal", id=job, signal="CONT") for _ in range(100)]:
                client.answer(request)
        return daemon.resident_kib()

    with stopped_sandbox(daemon, client) as job:
        before = send_signals(job, 1)
        assert send_signals(job, 8) - before < 256
