"""Stalls are caught and explained, and nothing else is taken for one."""

import concurrent.futures
import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

import liveness_cases
from harness import IN_GUEST, PATIENCE, SLOWDOWN, stdout, wait_until
from sandboxing import after_mounting, profile

WINDOW = 1 * SLOWDOWN ** 0.5
both_samplers = pytest.mark.parametrize("sampler", ["ebpf", "proc"])


def observer_of(daemon):
    for pid in Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text().split():
        with contextlib.suppress(OSError):
            if b"--observer" in Path(f"/proc/{pid}/cmdline").read_bytes():
                return int(pid)
    return None


def status_when(client, job, wanted, what):
    def probe():
        status = client.call("job.status", id=job)
        return wanted(status) and status
    return wait_until(probe, what)


@pytest.mark.parametrize("sampler", [pytest.param("ebpf", marks=pytest.mark.kernel), "proc"])
def test_the_quick_cases_get_their_verdicts(start_daemon, workspace, sampler):
    daemon = start_daemon(args=["--sampler", sampler])
    # Under emulation a loop that starts programs really does use a fair share of the CPU.
    cases = [case for case in liveness_cases.load() if case.quick and case.is_visible_to(sampler)
             and not (IN_GUEST and "polling" in case.kinds)]

    def run(case, client):
        folder = liveness_cases.prepare(client, case, workspace)
        return liveness_cases.run(client, case, folder, give_up_after=2 * PATIENCE,
                                  until_reported=sampler == "proc")

    # All at once, emulated programs wait on each other's reads for longer than the window.
    with concurrent.futures.ThreadPoolExecutor(6 if IN_GUEST else len(cases)) as pool:
        outcomes = list(pool.map(run, cases, [daemon.connect() for _ in cases]))
    assert [str(outcome) for outcome in outcomes if not outcome.right] == []
    assert {outcome.result["isolation"]["sampler"] for outcome in outcomes} == {sampler}


@pytest.mark.parametrize("folder", ["/tmp", "."], ids=["tmpfs", "workspace"])
@pytest.mark.kernel
def test_a_write_counts_in_the_tick_that_emptied_or_made_its_file(start_daemon, folder):
    """The file's time stamp is then already current, so the write does not move it."""
    client = start_daemon(args=["--sampler", "ebpf"]).client
    program = """import os, sys, time
COARSE_CLOCK = 5
for turn in range(16):
    path = sys.argv[1].format(turn=turn)
    tick = time.clock_gettime(COARSE_CLOCK)
    while time.clock_gettime(COARSE_CLOCK) == tick:
        pass
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.write(file, b"one more step")
    os.close(file)
    time.sleep(0.5)"""
    jobs = [client.start(["/usr/bin/python3", "-ISc", program, f"{folder}/{name}"], stall=3,
                         on_stall="kill")
            for name in ("status", "part-{turn}")]
    results = [client.result(job) for job in jobs]
    assert [(result["reason"], result["exit_code"]) for result in results] == [("exited", 0)] * 2


@pytest.mark.host
def test_in_a_repository_only_writes_to_files_count_and_so_do_the_guarded(start_daemon, workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    client = start_daemon(args=["--sampler", "ebpf"]).client
    for to, reason in ("/dev/null", "stalled"), (".git/log", "exited"):
        loop = f"for _ in {{1..20}}; do echo step >>{to}; sleep 0.4; done"
        assert client.run(loop, stall=3)["reason"] == reason


@pytest.mark.guest
@pytest.mark.parametrize("ftrace, reason", [("1", "stalled"), ("0", "timed_out")])
def test_an_older_kernel_needs_ftrace_to_dismiss_writes(start_daemon, scratch, ftrace, reason):
    if liveness_cases.version(os.uname().release) >= [6, 13]:
        pytest.skip("needs a kernel before Linux 6.13")
    (scratch / "switch").write_text(ftrace)
    prefix = after_mounting(f"mount --bind {scratch}/switch /proc/sys/kernel/ftrace_enabled")
    # The guest's home is on an overlay, where such a kernel shows no writes.
    client = start_daemon(profile(cache_paths=["!*"]), args=["--sampler", "ebpf"],
                          prefix=prefix).client
    result = client.run("while :; do echo waiting >/dev/null; read -t 0.5; done", stdin_open=True,
                        stall=3, timeout=PATIENCE if reason == "stalled" else 12)
    assert result["reason"] == reason


@pytest.mark.host
@both_samplers
def test_a_spinner_does_not_hide_one_byte_written_elsewhere(start_daemon, workspace, sampler):
    client = start_daemon(args=["--sampler", sampler]).client
    job = client.start(["/usr/bin/python3", "-ISuc", """import itertools, os, time
written = False
for frame in itertools.cycle("-+x"):
    print("\\r" + frame, "working", end="")
    time.sleep(0.43)
    if not written and os.path.exists("cue"):
        log = os.open("/tmp/log", os.O_WRONLY | os.O_CREAT)
        written = os.write(log, b".")
        os.close(log)"""], stall="1h")

    def quiet_since(status):
        return status["usage"]["wall_ms"] - status["quiet_ms"]

    before = status_when(client, job, lambda s: s["quiet_ms"] > 2000, "the spinner to be ignored")
    (workspace / "cue").touch()
    after = status_when(client, job, lambda s: s["quiet_ms"] > 9000
                        or quiet_since(s) > quiet_since(before) + 1000, "the write to count")
    assert after["quiet_ms"] <= 9000


@pytest.mark.host
def test_a_quiet_job_is_explained_early_and_can_resume(client):
    job = client.start("printf 'Go on? '; read -r a; echo $a; read -r a", stall=4 * WINDOW,
                       stdin_open=True, notify=True, on_stall="notify")
    status = client.notification("job.state", lambda state: state["diagnosis"])
    assert (status["state"], status["stalled"]) == ("running", False)
    assert 0 < status["quiet_ms"] < 4000 * WINDOW
    assert status["diagnosis"]["kind"] == "input"
    assert '"Go on?"' in client.call("job.status", id=job)["diagnosis"]["summary"]
    client.notifications.clear()
    client.call("job.write", id=job, data="yes\n")
    client.notification("job.state", lambda state: not state["diagnosis"])
    client.call("job.write", id=job, data="\n")
    assert stdout(client.result(job)) == "Go on? yes\n"


def test_the_wait_chain_is_listed_with_the_job_s_own_pids(caller):
    result = caller.run("mkfifo p; echo $$; timeout 900 sh -c 'echo $$; exec cat p'; true",
                        stall=WINDOW)
    shell, timeout, cat = result["diagnosis"]["processes"]
    assert [shell["command"], timeout["command"], cat["command"]] == ["bash", "timeout", "cat"]
    assert [p["parent"] for p in (shell, timeout, cat)] == [None, shell["pid"], timeout["pid"]]
    assert stdout(result).split() == [str(shell["pid"]), str(cat["pid"])]


@pytest.mark.host
def test_a_sleep_is_timed_from_the_job_s_start_and_not_its_sandbox_s(client):
    for _ in range(3):
        client.run(["true"])
    client.run("sleep 1000", stall=3 * WINDOW)  # meanwhile, sandboxes that were built ahead age
    result = client.run(["sleep", "100"], stall=WINDOW)
    left = int(re.search(r"about (\d+) s left", result["diagnosis"]["summary"])[1])
    assert left >= 99 - result["usage"]["wall_ms"] / 1000


@both_samplers
def test_nothing_is_said_to_be_due_only_when_that_is_known(start_daemon, sampler):
    client = start_daemon(args=["--sampler", sampler]).client
    pause = ["/usr/bin/python3", "-ISc", "import signal; signal.pause()"]
    alone, timed = (client.run(argv, stall=2 * WINDOW)["diagnosis"]
                    for argv in (pause, ["timeout", "900", *pause]))
    assert alone["kind"] == timed["kind"] == "idle"
    assert ("nothing due" in alone["summary"]) == (sampler == "ebpf")
    assert "nothing due" not in timed["summary"]
    assert ("s left" in timed["processes"][0]["waits_for"]) == (sampler == "ebpf")


@pytest.mark.host
def test_a_job_cannot_put_escapes_in_its_diagnosis(client):
    result = client.run(r"mkfifo $'a\e[2J\nb\xff'; cat $'a\e[2J\nb\xff'",
                        stall=WINDOW)
    assert r"a\x1b[2J\nb\xff" in result["diagnosis"]["summary"]


@pytest.mark.host
@pytest.mark.parametrize("script, note", [
    ("while :; do :; done", "CPU"),
    ("while :; do echo retrying in $SECONDS s; read -t 0.2; done", "repeats"),
])
def test_doubtful_progress_lives_on_as_suspect(client, script, note):
    job = client.start(["nice", "bash", "-c", script], stall=WINDOW, stdin_open=True)
    status = status_when(client, job, lambda s: note in (s["suspect"] or "") or s["result"], note)
    assert status["state"] == "running"


@pytest.mark.host
@both_samplers
def test_a_starved_job_is_not_stalled(start_daemon, sampler):
    client = start_daemon(args=["--sampler", sampler]).client
    cpu = str(min(os.sched_getaffinity(0)))
    # A scheduler that shares the CPU out by session first must be told to starve this one too.
    # It takes one such request in 0.1 s from the whole machine.
    script = ("while test -e /proc/self/autogroup && ! echo 19 >/proc/self/autogroup; do sleep .1; "
              "done; chrt --idle 0 sh -c 'while :; do :; done'")
    client.start(["taskset", "-c", cpu, "sha256sum", "/dev/zero"])
    result = client.run(["taskset", "-c", cpu, "bash", "-c", script], stall=WINDOW,
                        timeout=3 * WINDOW, profile="unconfined")
    assert result["reason"] == "timed_out", result["error"]
    assert result["usage"]["cpu_ms"] < result["usage"]["wall_ms"] / 10


@pytest.mark.host
def test_a_job_blocked_on_our_own_reader_is_not_stalled(cli, daemon):
    with cli("run", "--stall", f"{WINDOW}s", "-c", "head -c 64M /dev/zero", daemon=daemon,
             popen=True, text=False) as run:
        run.stdout.peek(1)
        # A hung neighbour shows that more than a window has been watched.
        assert daemon.client.run("sleep 1000", stall=2.5 * WINDOW)["reason"] == "stalled"
        assert len(run.stdout.read()) == 64 << 20
        assert run.wait() == 0


@pytest.mark.host
@pytest.mark.parametrize("victim", ["daemon", "observer"])
def test_time_while_we_were_stopped_is_not_a_stall(daemon, client, workspace, victim):
    os.mkfifo(workspace / "gate")
    job = client.start("echo up; cat gate", stall=4 * WINDOW)
    status_when(client, job, lambda status: status["activity"]["tasks"], "the first sample")
    pid = daemon.pid if victim == "daemon" else observer_of(daemon)
    os.kill(pid, signal.SIGSTOP)
    time.sleep(9 * WINDOW)
    os.kill(pid, signal.SIGCONT)
    status = status_when(client, job, lambda s: s["diagnosis"], "the job to be called quiet")
    assert (status["state"], status["stalled"]) == ("running", False)
    assert client.result(job)["reason"] == "stalled"


@pytest.mark.host
def test_an_observer_that_dies_is_replaced(daemon, client):
    job = client.start("sleep 1000", stall=2 * WINDOW)
    os.kill(wait_until(lambda: observer_of(daemon), "the observer"), signal.SIGKILL)
    assert client.result(job)["diagnosis"]["kind"] == "sleep"
    # The cause that is logged depends on whether it had been sent its first request.
    assert "until the observer is back" in daemon.log.read_text()


@pytest.mark.host
def test_an_observer_that_cannot_start_is_reported(start_daemon, scratch):
    copy = scratch / "sandglassd"
    daemon = start_daemon(prefix=["sh", "-c", 'cp "$1" "$0"; shift; exec "$0" "$@"', copy])
    copy.chmod(0o644)
    job = daemon.client.start("sleep 1000", stall=WINDOW)
    status = status_when(daemon.client, job, lambda status: status["suspect"], "the warning")
    assert "not being watched" in status["suspect"]
    assert "stalls are not detected" in daemon.log.read_text()
    copy.chmod(0o755)
    assert daemon.client.result(job)["reason"] == "stalled"


@pytest.mark.host
def test_short_jobs_start_no_observer(daemon, client):
    if client.run(["true"])["usage"]["wall_ms"] >= 150:
        pytest.skip("the machine is too loaded for a short job")
    assert observer_of(daemon) is None
    client.start(["sleep", "1000"])
    assert wait_until(lambda: observer_of(daemon), "the observer")


def test_a_host_that_refuses_bpf_gets_the_proc_sampler(start_daemon, programs):
    refusing = ["setpriv", "--bounding-set", "-bpf"]
    result = start_daemon(prefix=refusing).client.run("sleep 1000", stall=WINDOW)
    assert (result["isolation"]["sampler"], result["diagnosis"]["kind"]) == ("proc", "sleep")
    insisting = subprocess.run([*refusing, programs / "sandglassd", "--stdio", "--sampler", "ebpf"],
                               input="", capture_output=True, text=True, timeout=PATIENCE)
    assert insisting.returncode != 0 and "CAP_BPF" in insisting.stderr


@pytest.mark.host
@both_samplers
def test_input_fed_slowly_keeps_a_silent_reader_alive(cli, start_daemon, sampler):
    with cli("run", "--stall", f"{3 * WINDOW}s", "-c", "cat >/dev/null", popen=True,
             daemon=start_daemon(args=["--sampler", sampler]), stdin=subprocess.PIPE) as run:
        for _ in range(30):
            print("more", file=run.stdin, flush=True)
            time.sleep(WINDOW / 4)
        assert run.communicate() == ("", "") and run.returncode == 0


@both_samplers
@pytest.mark.each_kernel
def test_the_status_counts_what_a_job_moves(start_daemon, sampler):
    client = start_daemon(args=["--sampler", sampler]).client
    job = client.start(["/usr/bin/python3", "-ISc", """import socket, sys
server = socket.create_server(("127.0.0.1", 0))
near = socket.create_connection(server.getsockname())
far = server.accept()[0]
print("connected", flush=True)
sys.stdin.readline()
near.send(bytes(5000)); far.recv(5000)
sys.stdin.readline()"""], stall=2 * WINDOW, on_stall="notify", stdin_open=True)
    client.read_until(job, "connected")
    quiet = status_when(client, job, lambda status: status["diagnosis"], "the job to be quiet")
    assert (quiet["activity"]["net_bytes"], quiet["activity"]["tasks"]) == (0, 1)
    client.call("job.write", id=job, data="\n")
    status_when(client, job, lambda s: s["activity"]["net_bytes"] == 10000, "5,000 bytes each way")


# The file system takes requests and never answers. Its mount is in a namespace of its own.
HANGING_MOUNT = r"""
import os, subprocess, sys
device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=40755,user_id=0,group_id=0,allow_other"
subprocess.run(["mount", "-ict", "fuse", "-o", options, "hanging", sys.argv[1]],
               pass_fds=[device], check=True)
os.set_inheritable(device, True)
os.execv(sys.argv[2], sys.argv[2:])
"""


@pytest.mark.hazard
def test_a_hung_mount_is_named(start_daemon, workspace):
    mount = workspace / "remote"
    mount.mkdir()
    daemon = start_daemon(prefix=["unshare", "--mount", "/usr/bin/python3", "-Ic", HANGING_MOUNT,
                                  mount])
    result = daemon.client.run("cat remote/file", stall=WINDOW, profile="unconfined")
    assert result["diagnosis"]["kind"] == "disk"
    assert f"remote/file, in the fuse mount at {mount}" in result["diagnosis"]["summary"]
