"""A job that is active and getting nowhere stalls, or is reported as suspect."""

import concurrent.futures
import os
import subprocess

import pytest

from harness import IN_GUEST, NOBODY, SLOWDOWN
from mcp_host import Host

WINDOW = 1.5 * SLOWDOWN ** 0.5
SPIN = ["nice", "bash", "-c", "while :; do :; done"]
LOOP = """import errno, fcntl, itertools, os, socket, sys, threading, time
{before}
for n in itertools.count():
    try:
        {attempt}
    except OSError:
        pass
    print("attempt", n, flush=True)
    time.sleep(0.2)"""
CONNECT = 'socket.create_connection(("127.0.0.1", 4500))'
PAIR = """server = socket.create_server(("127.0.0.1", 4501))
near = socket.create_connection(server.getsockname())
far = server.accept()[0]"""

HANDOVER = """import multiprocessing, os, time
turn = multiprocessing.Semaphore(0)
step = turn.acquire if os.fork() else lambda: (time.sleep(0.2), turn.release())
while True:
    step()"""


def loop(attempt, before=""):
    return ["python3", "-Sc", LOOP.format(attempt=attempt, before=before)]


@pytest.fixture
def daemon_with_ebpf(start_daemon):
    return start_daemon(args=["--sampler", "ebpf"])


def run_all(daemon, workspace, jobs, **params):
    """Side by side, each in its own folder, so that none seems to wait for another."""
    def run(name, client):
        folder = workspace / name
        folder.mkdir()
        os.chown(folder, NOBODY, NOBODY)
        job = client.start(jobs[name], workspace=folder, stall=WINDOW, tmp_size="1M", notify=True,
                           **params)
        result = client.result(job)
        told = [each["params"]["suspect"] for each in client.notifications
                if each["method"] == "job.state"]
        return {**result, "told": told}

    clients = [daemon.connect(NOBODY) for _ in jobs]
    with concurrent.futures.ThreadPoolExecutor(len(jobs)) as pool:
        return dict(zip(jobs, pool.map(run, jobs, clients)))


@pytest.mark.kernel
def test_a_call_that_keeps_failing_is_a_stall_that_names_it(daemon_with_ebpf, workspace):
    rows = {
        "connect": (loop(CONNECT), "connect to 127.0.0.1:4500 keeps failing: Connection refused"),
        "unwaited": (loop('socket.create_connection(("::1", 4500), 9)'), "connect to [::1]:4500"),
        "flock": (loop("fcntl.flock(b, fcntl.LOCK_EX | fcntl.LOCK_NB)",
                       'a, b = open("/tmp/l", "w"), open("/tmp/l"); '
                       "fcntl.flock(a, fcntl.LOCK_EX)"),
                  "flock of /tmp/l keeps failing"),
        "mkdir": (loop('os.mkdir("build.lock")', "print = lambda *_, flush: None"),
                  "mkdir of build.lock keeps failing"),
        "full": (loop("os.write(out, bytes(8192))", 'out = os.open("/tmp/out", os.O_CREAT | 1); '
                      "os.write(out, bytes(2 << 20))"),
                 "write to /tmp/out keeps failing: No space"),
    }
    results = run_all(daemon_with_ebpf, workspace, {name: job for name, (job, _) in rows.items()},
                      timeout=20 * WINDOW)
    for name, (_, words) in rows.items():
        assert results[name]["reason"] == "stalled", (name, results[name]["error"])
        assert words in results[name]["error"]["message"]


@pytest.mark.slow
def test_reading_end_of_file_at_full_speed_is_a_stall(daemon_with_ebpf):
    program = 'import os\nwhile os.read(0, 9) != b"quit": pass'
    result = daemon_with_ebpf.client.run(["python3", "-Sc", program], stall=WINDOW, timeout=30)
    assert result["reason"] == "stalled"
    assert "read of stdin keeps returning end of file" in result["error"]["message"]


@pytest.mark.kernel
def test_what_cannot_be_proved_is_suspect_and_what_advances_is_not(daemon_with_ebpf, workspace):
    retries = """def retry():
    while True:
        socket.socket().connect_ex(("127.0.0.1", 4500)); time.sleep(0.2)
threading.Thread(target=retry).start()"""
    rows = {
        "pings": (loop('far.send(b"ping at " + time.ctime().encode()); near.recv(99)', PAIR),
                  "127.0.0.1:4501"),
        # Emulation can make a turn so costly that the CPU is named first, then the messages.
        "masked": (loop("far.send(bytes(b | 128 for b in os.urandom(24))); near.recv(99)", PAIR),
                   " messages" if IN_GUEST else "the same small messages"),
        "missing": (loop('os.stat("ready")'), "stat of ready keeps failing"),
        "advances": (loop('far.send(b"done %d" % n); near.recv(99)', PAIR), None),
        "counts": (loop("pass"), None),
        "telemetry": (loop("pass", retries), None),
        "scans": (loop('socket.create_connection(("127.0.0.1", 4500 + n))'), ...),
        "makedirs": (loop('os.makedirs("out", exist_ok=True)'), ...),
        "here": (loop('os.makedirs(".", exist_ok=True)'), ...),
        "syslog": (loop('syslog.syslog("item")', "import syslog"), None),
        "shared": (["python3", "-c", HANDOVER], ...),
        "ids": ("for id in $(seq 4155550100 4155550599); do /bin/true $id; sleep 0.2; done", None),
    }
    results = run_all(daemon_with_ebpf, workspace, {name: job for name, (job, _) in rows.items()},
                      timeout=(10 if IN_GUEST else 5) * WINDOW)
    for name, (_, words) in rows.items():
        assert results[name]["reason"] == "timed_out", (name, results[name]["error"])
        if words is None:
            assert results[name]["suspect"] is None, name
        elif words is not ... and IN_GUEST:
            # Emulation can starve a job, which is then not suspect until it is seen active again.
            assert any(words in told for told in results[name]["told"] if told), name
        elif words is not ...:
            assert words in results[name]["suspect"], name
            assert results[name]["suspect"] in results[name]["error"]["message"]


@pytest.mark.slow
def test_output_mode_takes_retries_for_progress(daemon_with_ebpf):
    result = daemon_with_ebpf.client.run(loop(CONNECT), stall=1, liveness="output", timeout=3.5)
    assert (result["reason"], result["suspect"]) == ("timed_out", None)


@pytest.mark.host
def test_retries_in_vain_are_only_reported_if_asked_and_end_with_news(daemon_with_ebpf, workspace):
    client = daemon_with_ebpf.client
    job = client.start(loop(f'open("go"); print("x" * n) if os.stat("go").st_size else {CONNECT}',
                            'open("go", "w")'), stall=1, on_stall="notify", notify=True)
    status = client.notification("job.state", lambda status: status["stalled"])
    assert status["state"] == "running" and "4500" in status["diagnosis"]["summary"]
    (workspace / "go").write_text("on")
    client.notification("job.state", lambda status: status["output"]["stdout"]
                        and not (status["stalled"] or status["suspect"] or status["diagnosis"]))
    client.call("job.cancel", id=job)


@pytest.mark.host
@pytest.mark.parametrize("sampler", ["ebpf", "proc"])
def test_a_suspicion_wakes_one_wait_and_reaches_followers(start_daemon, sampler):
    client = start_daemon(args=["--sampler", sampler]).client
    job = client.start(SPIN, stall=1, notify=True)
    told = client.notification("job.state", lambda status: status["suspect"])
    assert told["diagnosis"]["summary"] in told["suspect"] and "CPU" in told["suspect"]
    assert client.call("job.wait", id=job, timeout=0.1)["woke"] == "timeout"
    assert client.call("job.wait", id=job, until=["suspect"])["woke"] == "suspect"
    assert client.call("job.wait", id=job, until=["suspect"], timeout=0.1)["woke"] == "timeout"
    client.call("job.cancel", id=job)
    assert client.result(job)["suspect"] is None


@pytest.mark.slow
def test_the_cap_carries_the_suspicion(start_daemon):
    result = start_daemon('sandbox_cap = "3s"').client.run(SPIN, stall=1)
    assert result["reason"] == "sandbox_cap"
    assert "CPU" in result["suspect"] and result["suspect"] in result["error"]["message"]


@pytest.mark.host
def test_top_and_why_show_a_suspect(daemon, client, cli):
    job = client.start(SPIN, stall=1)
    client.call("job.wait", id=job, until=["suspect"])
    frame = cli("top", "--count", "1", daemon=daemon).stdout
    assert "0 quiet, 1 suspect" in frame and "it uses the CPU" in frame
    assert "it uses the CPU" in cli("why", job, daemon=daemon).stdout


@pytest.mark.host
def test_a_suspicion_returns_an_mcp_call_once(daemon, cli):
    host = Host(cli("mcp", "--stall", "1s", "--wait", "1h", daemon=daemon, popen=True,
                    stdin=subprocess.PIPE))
    try:
        report = host.call("run", argv=SPIN)
        assert report["state"] == "running" and "it uses the CPU" in report["message"]
        assert ", suspect: " in report["text"]
        assert host.call("wait", id=report["id"], wait=1)["wall_ms"] >= report["wall_ms"] + 900
    finally:
        host.close()
