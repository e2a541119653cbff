"""Limits that the sampler enforces where cgroup v2 has no controllers. Every hog is bounded."""

import re

import pytest

from harness import NOBODY, stdout, wait_until

pytestmark = [pytest.mark.host, pytest.mark.parametrize("sampler", ["ebpf", "proc"])]


def python(code):
    return ["/usr/bin/python3", "-ISc", f"import mmap, os, time\n{code}"]


def holding(mib, seconds):
    return python(f"held = b'x' * ({mib} << 20); print('held', flush=True); time.sleep({seconds})")


def sleepers(count, seconds):
    return f"for i in $(seq {count}); do sleep {seconds} & done; echo forked; wait"


@pytest.fixture
def start(start_daemon, sampler):
    def start_sampling(policy=""):
        daemon = start_daemon(policy, args=["--sampler", sampler])
        if daemon.client.call("daemon.status")["enforced_by"] != "sampler":
            pytest.skip("this host's controllers enforce the limits: a hybrid host runs this test")
        return daemon
    return start_sampling


def test_memory_is_limited(start):
    client = start().client
    over = client.run(holding(100, 30), memory="64M")
    assert (over["reason"], over["limits"]["enforced_by"]) == ("oom_killed", "sampler")
    assert "64 MiB" in over["error"]["message"] and over["usage"]["memory_peak"] > 64 << 20
    assert client.run(holding(30, 0.5), memory="64M")["exit_code"] == 0


@pytest.mark.parametrize("touch, reason", [("pass", "exited"),
                                           ("held[::4096] = b'y' * (40 << 8)", "oom_killed")])
def test_shared_pages_count_once_until_they_are_copied(start, touch, reason):
    result = start().client.run(python(f"""
held = bytearray(b'x' * (40 << 20))
os.fork(); os.fork()
time.sleep(0.5)
{touch}
time.sleep({1 if reason == "exited" else 30})"""), memory="100M")
    assert result["reason"] == reason, result["error"]


def test_processes_and_threads_are_limited(start):
    client = start().client
    over = client.run("for i in $(seq 30); do sleep 30 & done; wait", pids=20)
    assert over["reason"] != "exited" and "20" in over["error"]["message"]
    threads = client.run(python("import _thread\nfor _ in range(30):\n"
                                " _thread.start_new_thread(time.sleep, (30,))\ntime.sleep(30)"),
                         pids=20)
    assert threads["reason"] == over["reason"]
    assert client.run("for i in $(seq 10); do sleep 0.5 & done; wait", pids=20)["exit_code"] == 0


def test_cpu_time_includes_children_that_have_exited(start):
    result = start().client.run("while :; do /bin/true; done", cpu_time=0.3)
    assert result["reason"] == "cpu_limit" and result["usage"]["cpu_ms"] >= 300


def test_the_job_that_uses_most_pays_for_the_total(start):
    client = start('[totals]\nmemory = "100M"').client
    small = client.start(holding(30, 60))
    client.read_until(small, "held")
    assert client.run(holding(80, 30))["reason"] == "oom_killed"
    assert client.run(holding(10, 0.5))["exit_code"] == 0
    assert client.call("job.status", id=small)["state"] == "running"


def test_the_job_with_most_processes_pays_for_the_total(start):
    client = start("[totals]\npids = 30").client
    small = client.start(sleepers(10, 60))
    client.read_until(small, "forked")
    over = client.run(sleepers(22, 30))
    assert over["reason"] != "exited" and "30" in over["error"]["message"]
    assert client.run(sleepers(5, 0.5))["exit_code"] == 0
    assert client.call("job.status", id=small)["state"] == "running"


@pytest.mark.root
def test_many_small_jobs_cannot_make_another_caller_pay_for_the_total(start):
    daemon = start("[totals]\npids = 30")
    modest, greedy = daemon.client, daemon.connect(NOBODY)
    largest = modest.start(sleepers(10, 60))
    modest.read_until(largest, "forked")
    small = [greedy.start(sleepers(5, 60)) for _ in range(4)]
    wait_until(lambda: len(modest.call("job.list")["jobs"]) < 5, "a job to pay")
    assert modest.call("job.status", id=largest)["state"] == "running"
    states = [greedy.call("job.status", id=job)["state"] for job in small]
    assert states.count("running") == 3


def test_memory_is_still_limited_in_the_grace_after_cpu_time(start):
    result = start('grace = "20s"').client.run(python("""import signal
def hold(*_):
    held = b'x' * (100 << 20)
    time.sleep(10)
    os._exit(0)
signal.signal(signal.SIGTERM, hold)
while True: pass"""), cpu_time=0.3, memory="64M")
    assert (result["reason"], result["signal"]) == ("cpu_limit", "SIGKILL")


def test_a_caller_with_many_groups_is_measured_like_any_other(start):
    client = start().connect(NOBODY, groups=range(1_000_000_000, 1_000_000_500))
    assert client.run(holding(100, 5), memory="64M")["reason"] == "oom_killed"
    result = client.run("echo $$; exec sleep 1000", stall=1)
    assert [p["pid"] for p in result["diagnosis"]["processes"]] == [int(stdout(result))]


def test_a_job_that_pays_for_the_total_is_told_its_own_peak_and_the_remedy(start):
    client = start('[totals]\nmemory = "150M"').client
    client.read_until(client.start(holding(65, 60)), "held")
    result = client.run(holding(90, 30), memory="1G")
    message, peak = result["error"]["message"], result["usage"]["memory_peak"] / 2**20
    assert result["reason"] == "oom_killed" and 70 < peak < 110
    assert float(re.search(r"own peak was ([\d.]+) MiB", message)[1]) == pytest.approx(peak, abs=1)
    assert "150 MiB" in message and "`totals.memory`" in message and "`memory`" not in message


def test_a_job_that_pays_for_the_total_of_processes_is_told_its_own_count(start):
    client = start("[totals]\npids = 30").client
    client.read_until(client.start(sleepers(10, 60)), "forked")
    message = client.run(sleepers(19, 30))["error"]["message"]
    assert "together had 31" in message and "This one had 20" in message
    assert "`totals.pids`" in message and "`pids`" not in message
