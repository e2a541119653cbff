"""Limits that the sampler enforces where cgroup v2 has no controllers. Every hog is bounded."""

import pytest

pytestmark = [pytest.mark.host, pytest.mark.parametrize("sampler", ["ebpf", "proc"])]


def python(code):
    return ["/usr/bin/python3", "-ISc", f"import mmap, os, time\n{code}"]


def holding(mib, seconds):
    return python(f"held = b'x' * ({mib} << 20); print('held', flush=True); time.sleep({seconds})")


@pytest.fixture
def connect(start_daemon, sampler):
    def start(policy=""):
        client = start_daemon(policy, args=["--sampler", sampler]).client
        if client.call("daemon.status")["enforced_by"] != "sampler":
            pytest.skip("this host's controllers enforce the limits: a hybrid host runs this test")
        return client
    return start


def test_memory_is_limited(connect):
    client = connect()
    over = client.run(holding(100, 30), memory="64M")
    assert (over["reason"], over["limits"]["enforced_by"]) == ("oom_killed", "sampler")
    assert "64 MiB" in over["error"]["message"] and over["usage"]["memory_peak"] > 64 << 20
    assert client.run(holding(30, 0.5), memory="64M")["exit_code"] == 0


@pytest.mark.parametrize("touch, reason", [("pass", "exited"),
                                           ("held[::4096] = b'y' * (40 << 8)", "oom_killed")])
def test_shared_pages_count_once_until_they_are_copied(connect, touch, reason):
    result = connect().run(python(f"""
held = bytearray(b'x' * (40 << 20))
os.fork(); os.fork()
time.sleep(0.5)
{touch}
time.sleep({1 if reason == "exited" else 30})"""), memory="100M")
    assert result["reason"] == reason, result["error"]


def test_processes_and_threads_are_limited(connect):
    client = connect()
    over = client.run("for i in $(seq 30); do sleep 30 & done; wait", pids=20)
    assert over["reason"] != "exited" and "20" in over["error"]["message"]
    threads = client.run(python("import _thread\nfor _ in range(30):\n"
                                " _thread.start_new_thread(time.sleep, (30,))\ntime.sleep(30)"),
                         pids=20)
    assert threads["reason"] == over["reason"]
    assert client.run("for i in $(seq 10); do sleep 0.5 & done; wait", pids=20)["exit_code"] == 0


def test_cpu_time_includes_children_that_have_exited(connect):
    result = connect().run("while :; do /bin/true; done", cpu_time=0.3)
    assert result["reason"] == "cpu_limit" and result["usage"]["cpu_ms"] >= 300


def test_the_job_that_uses_most_pays_for_the_total(connect):
    client = connect('[totals]\nmemory = "100M"')
    small = client.start(holding(30, 60))
    client.read_until(small, "held")
    assert client.run(holding(80, 30))["reason"] == "oom_killed"
    assert client.run(holding(10, 0.5))["exit_code"] == 0
    assert client.call("job.status", id=small)["state"] == "running"


def test_the_job_with_most_processes_pays_for_the_total(connect):
    client = connect("[totals]\npids = 30")
    sleepers = "for i in $(seq {}); do sleep {} & done; echo forked; wait".format
    small = client.start(sleepers(10, 60))
    client.read_until(small, "forked")
    over = client.run(sleepers(22, 30))
    assert over["reason"] != "exited" and "30" in over["error"]["message"]
    assert client.run(sleepers(5, 0.5))["exit_code"] == 0
    assert client.call("job.status", id=small)["state"] == "running"
