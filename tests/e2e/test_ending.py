"""How jobs end: by themselves, at a deadline, or with their client."""

import uuid

import pytest

from harness import processes_with, stderr, stdout, wait_until, with_time_to_get_ready


@pytest.fixture
def marker():
    """A number of seconds to sleep that no other process on the machine has."""
    return f"1000.{uuid.uuid4().int % 10**12}"


def timed_out_after(client, line, mark="up\n"):
    """The result of a job that printed `mark` before its timeout."""
    result = with_time_to_get_ready(lambda timeout: client.run(line, timeout=timeout),
                                    lambda result: mark in result["text"])
    assert result["reason"] == "timed_out"
    return result


def test_exit_code_and_both_streams_are_reported(caller):
    result = caller.run("echo out; echo err >&2; exit 3")
    assert (result["reason"], result["exit_code"], result["signal"]) == ("exited", 3, None)
    assert (stdout(result), stderr(result), result["text"]) == ("out\n", "err\n", "out\nerr\n")
    assert (result["error"], result["diagnosis"], result["leftovers"]) == (None, None, [])


@pytest.mark.kernel
def test_job_ends_with_its_main_process_and_leftovers_are_listed_and_dead(client, marker):
    result = client.run(f"(while :; do echo tick; sleep 0.2; done; : {marker}) & echo launched")
    assert (result["reason"], result["exit_code"]) == ("exited", 0)
    assert "launched\n" in stdout(result)
    assert any("while" in leftover["command"] for leftover in result["leftovers"])
    assert not processes_with(marker)


@pytest.mark.kernel
def test_timeout_kills_a_process_that_left_the_session_and_ignores_term(start_daemon, marker):
    client = start_daemon('grace = "1s"').client
    result = timed_out_after(
        client, f"""setsid -f sh -c 'trap "" TERM HUP; echo up; sleep {marker}'; sleep 99""")
    assert stdout(result) == "up\n"
    assert result["usage"]["wall_ms"] >= result["limits"]["timeout_ms"] + 1000
    assert not processes_with(marker)


def test_term_reaches_traps_in_the_main_process_and_in_a_slow_grandchild(client, workspace):
    result = timed_out_after(client, """
        trap 'rm w.lock; exit 1' TERM; touch w.lock
        sh -c "sh -c 'trap \\"sleep 0.3; rm deep.lock; exit\\" TERM
                      touch deep.lock; sleep 99 & echo up; wait'; true" &
        wait""")
    assert (result["exit_code"], result["signal"]) == (1, "SIGTERM")
    assert list(workspace.iterdir()) == []


def test_stopped_process_is_woken_to_handle_term(client):
    result = timed_out_after(client, "trap 'echo handled; exit' TERM; echo up; kill -STOP $$")
    assert stdout(result) == "up\nhandled\n"


def test_output_before_a_timeout_is_kept(client):
    result = timed_out_after(client, "echo out; printf unfinished >&2; sleep 99", "unfinished")
    assert result["signal"] == "SIGTERM"
    assert (stdout(result), stderr(result)) == ("out\n", "unfinished")
    assert "timed out after" in result["error"]["message"]


def test_cap_ends_a_job_that_has_no_timeout(start_daemon):
    result = start_daemon('sandbox_cap = "1s"').client.run("while :; do echo; sleep 0.1; done")
    assert (result["reason"], result["limits"]["timeout_ms"]) == ("sandbox_cap", None)
    assert result["usage"]["wall_ms"] >= 1000


def test_closing_a_connection_ends_its_job_and_no_other(daemon, marker):
    doomed = daemon.connect()
    victim = doomed.start(f"echo up; sleep {marker}")
    bystander = daemon.client.start("read -r line; echo $line", stdin_open=True)
    doomed.read_until(victim, "up")
    doomed.close()
    assert daemon.client.result(victim)["reason"] == "cancelled"
    assert not processes_with(marker)
    daemon.client.call("job.write", id=bystander, data="alive\n")
    assert stdout(daemon.client.result(bystander)) == "alive\n"


@pytest.mark.parametrize("timeout", ["2147483648ms", 2**63 - 1, 2**64 + 5, 1e300, f"{2**63 - 1}ms"])
def test_huge_timeout_is_clamped_and_reported(client, timeout):
    result = client.run("sleep 0.05", timeout=timeout)
    assert (result["reason"], result["limits"]["timeout_ms"]) == ("exited", 3600_000)
    assert "timeout" in result["limits"]["clamped"][0]


def test_exit_137_is_neither_a_signal_nor_an_oom(client):
    result = client.run("exit 137")
    assert (result["reason"], result["exit_code"], result["signal"]) == ("exited", 137, None)
    assert result["usage"]["oom_kills"] == 0


@pytest.mark.parametrize("name", ["KILL", "SEGV"])
def test_death_by_signal_names_it(client, name):
    result = client.run(f"kill -{name} $$")
    assert (result["reason"], result["exit_code"]) == ("signaled", None)
    assert result["signal"] == f"SIG{name}" and f"SIG{name}" in result["error"]["message"]


def test_failure_to_start_names_the_path(client, workspace):
    (workspace / "plain").write_text("echo\n")
    (workspace / "script").write_text("#!/no/such/interpreter\n")
    (workspace / "script").chmod(0o755)
    for params, named, exit_codes in [
        ({"argv": ["no-such-program"]}, "no-such-program", [127]),
        ({"argv": ["./plain"]}, "plain", [126]),
        ({"argv": ["./script"]}, "/no/such/interpreter", [126, 127]),
        ({"argv": ["true"], "workspace": workspace / "gone"}, "gone", [None]),
        ({"argv": ["true"], "cwd": "nowhere"}, "nowhere", [None]),
    ]:
        result = client.run(**params)
        assert result["reason"] == "failed_to_start" and result["exit_code"] in exit_codes
        assert named in result["error"]["message"]


def test_cancel_ends_a_job_in_every_state(start_daemon):
    client = start_daemon('slots = 1\n[tools.asks]\ncommand = ["true"]\napproval = true').client
    running = client.start("echo up; sleep 99")
    queued, parked = client.start("touch ran"), client.start(tool="asks")
    client.read_until(running, "up")
    for job, state in [(parked, "pending_approval"), (queued, "queued"), (running, "running")]:
        assert client.call("job.status", id=job)["state"] == state
        client.call("job.cancel", id=job)
        assert client.result(job)["reason"] == "cancelled"
    assert not (client.workspace / "ran").exists()


def test_many_jobs_run_at_once(client, workspace):
    count = 20
    jobs = [client.start(f"touch {n}; read -r line; echo {n}", stdin_open=True)
            for n in range(count)]
    wait_until(lambda: len(list(workspace.iterdir())) == count, "every job to be running")
    for job in jobs:
        client.call("job.write", id=job, eof=True)
    assert [stdout(client.result(job)) for job in jobs] == [f"{n}\n" for n in range(count)]
