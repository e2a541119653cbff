"""What a caller can count on at the very start of a job, and near its end."""

import pytest

from sandboxing import succeeds


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL", "SIGINT"])
def test_a_signal_straight_after_the_start_ends_the_job(client, name):
    for _ in range(10):
        job = client.start(["sleep", "1000"])
        client.call("job.signal", id=job, signal=name)
        result = client.result(job)
        assert (result["reason"], result["signal"]) == ("signaled", name)


def test_a_queued_job_meets_a_signal_as_a_new_program_would(start_daemon, workspace):
    client = start_daemon("slots = 1").client
    first = client.start(["sleep", "1000"])
    killed, ignoring = client.start("touch ran"), client.start("echo ran")
    stopped = client.start("sleep .1", stall=1, on_stall="notify")
    for job, name in ((killed, "TERM"), (ignoring, "WINCH"), (stopped, "STOP"), (first, "TERM")):
        client.call("job.signal", id=job, signal=name)
    assert client.result(killed)["signal"] == "SIGTERM" and not (workspace / "ran").exists()
    assert client.result(ignoring)["text"] == "ran\n"
    assert client.call("job.wait", id=stopped, until=["quiet"])["diagnosis"]["kind"] == "stopped"
    client.call("job.signal", id=stopped, signal="CONT")
    assert client.result(stopped)["exit_code"] == 0


def test_a_caller_with_notify_is_told_in_time_to_extend_the_timeout(client):
    job = client.start(["cat"], stdin_open=True, timeout=4, notify=True)
    near = client.notification("job.state", lambda status: status["timeout_near"])
    assert near["state"] == "running" and near["usage"]["wall_ms"] >= 2000
    assert not client.call("job.extend", id=job, by=600)["timeout_near"]
    client.call("job.write", id=job, eof=True)
    assert client.result(job)["reason"] == "exited"


@pytest.mark.kernel
def test_the_pid_file_of_an_earlier_job_reads_as_stale(caller):
    script = 'if kill -0 "$(cat pid)"; then echo running; fi; echo $$ >pid'
    # As on a host, a pid can come round again by chance.
    assert sum(succeeds(caller, script) != "" for _ in range(8)) <= 1
