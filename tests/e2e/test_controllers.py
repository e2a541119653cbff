"""Limits that the kernel's cgroup controllers enforce."""

import re
from pathlib import Path

import pytest

from harness import NOBODY, SLOWDOWN, cgroup_trees, stdout, wait_until
from sandboxing import refused, succeeds

MIB = 2**20


def hog(mebibytes):
    """A command that touches that much memory, and then ends."""
    return f"dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1 status=none"


@pytest.mark.guest
def test_a_job_over_its_memory_is_oom_killed_though_there_is_swap(client):
    assert len(Path("/proc/swaps").read_text().splitlines()) > 1
    result = client.run(hog(96).split(), memory="32M")
    assert (result["reason"], result["signal"]) == ("oom_killed", "SIGKILL")
    assert result["limits"]["enforced_by"] == "cgroup"
    assert "32 MiB" in result["error"]["message"]
    assert 24 * MIB < result["usage"]["memory_peak"] <= 33 * MIB
    succeeds(client, hog(96).split(), memory="128M")


@pytest.mark.guest
def test_a_child_that_is_oom_killed_is_reported_and_exit_137_is_not(client):
    result = client.run(f"{hog(96)}; echo carried on", memory="32M")
    assert (result["reason"], stdout(result)) == ("exited", "carried on\n")
    assert result["usage"]["oom_kills"] == 1 and "memory" in result["error"]["message"]
    result = client.run("exit 137", memory="32M")
    assert (result["reason"], result["usage"]["oom_kills"], result["error"]) == ("exited", 0, None)


@pytest.mark.guest
def test_temporary_files_count_as_memory(client):
    fill = ["dd", "if=/dev/zero", "of=/tmp/a", "bs=1M", "count=48"]
    assert client.run(fill, memory="16M")["reason"] == "oom_killed"
    succeeds(client, fill, memory="128M")


@pytest.mark.guest
def test_a_fork_bomb_is_held_to_its_limit_and_ends_whole(daemon, client):
    job = client.start(["perl", "-e", "1 while defined fork; $| = 1; print 'full'; fork while 1"],
                       pids=24)
    client.read_until(job, "full")
    [cgroup] = cgroup_trees(daemon.pid)[0].glob("*/job.*")
    assert (cgroup / "pids.current").read_text() == "24\n"
    assert succeeds(client, "echo unharmed") == "unharmed\n"
    client.call("job.cancel", id=job)
    assert client.result(job)["reason"] == "cancelled"
    wait_until(lambda: not cgroup.exists(), "the cgroup to go")


@pytest.mark.guest
def test_a_throttled_job_keeps_to_its_rate_and_is_not_stalled(client):
    result = client.run(["sha256sum", "/dev/zero"], cpus=0.02, stall=0.4 * SLOWDOWN,
                        timeout=1.6 * SLOWDOWN)
    assert result["reason"] == "timed_out", result
    assert result["usage"]["cpu_ms"] < result["usage"]["wall_ms"] / 10


@pytest.mark.guest
def test_the_totals_bind_jobs_that_have_no_limit_of_their_own(start_daemon):
    daemon = start_daemon('[totals]\nmemory = "48M"\npids = 12\ncpus = 0.5\n')
    forks = ["perl", "-e", "for (1..20) { (fork // last) or sleep; $n++ } print $n"]
    result = daemon.client.run(hog(96).split())
    assert result["reason"] == "oom_killed" and "all jobs" in result["error"]["message"]
    assert int(succeeds(daemon.client, forks)) < 12
    assert (cgroup_trees(daemon.pid)[0] / "cpu.max").read_text() == "50000 100000\n"
    daemon.policy.write_text("")
    daemon.client.call("policy.reload")
    succeeds(daemon.client, hog(96).split())
    assert succeeds(daemon.client, forks) == "20"


@pytest.mark.guest
def test_one_user_cannot_take_the_last_processes_of_the_total(start_daemon):
    daemon = start_daemon("[totals]\npids = 64\n")
    greedy = daemon.connect(NOBODY)
    fill = "$n = 1; while (1) { (fork // last) or sleep; $n++ } $| = 1; print qq($n full); sleep"
    assert greedy.read_until(greedy.start(["perl", "-e", fill]), "full") == "56 full"
    assert "limit on processes" in refused(greedy)
    assert succeeds(daemon.client, "echo unharmed | cat") == "unharmed\n"
    daemon.policy.write_text("[totals]\npids = 128\n")
    daemon.client.call("policy.reload")
    succeeds(greedy, "true")


@pytest.mark.guest
def test_busy_users_share_the_cpu_equally_however_many_jobs_they_have(daemon):
    def spin(client):
        job = client.start(["perl", "-e", "$| = 1; print 'up'; <STDIN>; fork for 1..3; 1 while 1"],
                           stdin_open=True)
        client.read_until(job, "up")
        return job

    def used(uid):
        return int((cgroup_trees(daemon.pid)[0] / f"user.{uid}/cpu.stat").read_text().split()[1])

    crowd = daemon.connect(NOBODY)
    for job in [spin(daemon.client), *(spin(crowd) for _ in range(8))]:
        daemon.client.call("job.write", id=job, data="\n")
    before = used(0), used(NOBODY)
    wait_until(lambda: used(NOBODY) - before[1] > 1_000_000, "the crowd to use a second")
    assert used(0) - before[0] > (used(NOBODY) - before[1]) / 3


@pytest.mark.guest
def test_each_job_in_a_shared_sandbox_has_its_own_limits(client, workspace):
    client.call("sandbox.open", name="shared", workspace=workspace)
    for memory, reason in (("128M", "exited"), ("32M", "oom_killed"), ("128M", "exited")):
        assert client.run(hog(64).split(), sandbox="shared", memory=memory)["reason"] == reason


@pytest.mark.kernel
def test_a_cpu_rate_is_enforced_or_refused_and_never_ignored(daemon, client):
    [tree] = cgroup_trees(daemon.pid) or [None]
    if not tree or "cpu" not in (tree / "cgroup.subtree_control").read_text().split():
        assert "cpu controller" in refused(client, cpus=0.25)
        return
    client.start(["cat"], cpus=0.25, stdin_open=True)
    wait_until(lambda: [path.read_text() for path in tree.glob("*/job.*/cpu.max")]
               == ["25000 100000\n"], "the rate to be set")


@pytest.mark.guest
def test_the_default_total_leaves_swap_to_jobs(daemon, client):
    swaps_out = """import mmap
held = mmap.mmap(-1, 8 << 20, mmap.MAP_PRIVATE)
held.write(b"x" * len(held))
held.madvise(21)  # MADV_PAGEOUT
print(open("/proc/self/status").read().split("VmSwap:")[1].split()[0])"""
    job = ["/usr/bin/python3", "-ISc", swaps_out]
    assert (cgroup_trees(daemon.pid)[0] / "memory.max").read_text() != "max\n"
    assert int(succeeds(client, job)) > 4096
    assert int(succeeds(client, job, memory="64M")) == 0


@pytest.mark.guest
@pytest.mark.each_kernel
def test_a_job_that_meets_a_total_is_told_its_own_peak_and_the_remedy(start_daemon):
    client = start_daemon('[totals]\nmemory = "96M"\npids = 16\n').client
    client.read_until(client.start("head -c 32M /dev/zero >/tmp/a; echo held; exec sleep 1000"),
                      "held")
    result = client.run(hog(96).split(), memory="1G")
    message, peak = result["error"]["message"], result["usage"]["memory_peak"] / MIB
    assert result["reason"] == "oom_killed" and 48 < peak < 66
    assert float(re.search(r"own peak was ([\d.]+) MiB", message)[1]) == pytest.approx(peak, abs=1)
    assert "`totals.memory`" in message and "`memory`" not in message

    forks = ["perl", "-e", "for (1..40) { (fork // last) or sleep } kill 'KILL', $$"]
    assert "by the `pids` limit" in client.run(forks, pids=4)["error"]["message"]
    message = client.run(forks)["error"]["message"]
    assert "`totals.pids`" in message and "`pids`" not in message
    assert "pids" not in client.run("kill -KILL $$")["error"]["message"]
