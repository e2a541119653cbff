"""The daemon as a process: its command line, its ways in, and how it stops."""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess

import pytest

from harness import (BUILD, NOBODY, PATIENCE, Client, cgroup_trees, environment, stdout,
                     wait_until)


def sandglassd(*args, program=BUILD / "sandglassd", env=None, **options):
    return subprocess.run([program, *args], capture_output=True, text=True, timeout=PATIENCE,
                          env=environment(**(env or {})), **options)


def run_on_stdio(scratch, workspace, argv, env=None):
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "job.run", "params": {"argv": argv}})
    done = sandglassd("--stdio", "--state-dir", scratch / "new/dir", input=line + "\n",
                      cwd=workspace, env=env)
    assert (done.returncode, done.stderr) == (0, "")
    return stdout(json.loads(done.stdout)["result"])


def test_stdio_answers_a_piped_request_and_exits(scratch, workspace):
    assert run_on_stdio(scratch, workspace, ["pwd"]) == f"{workspace}\n"


@pytest.mark.parametrize("variables", [
    *({"SUDO_UID": str(NOBODY), "SUDO_COMMAND": command} for command in
      ("/usr/sbin/sandglassd --stdio", "/home/me/my tools/sandglassd --stdio", "/bin/bash", "")),
    {"SUDO_UID": str(NOBODY)}, {"DOAS_USER": "nobody"}, {"PKEXEC_UID": str(NOBODY)},
    {"SUDO_UID": str(NOBODY), "DOAS_USER": "nobody"},
])
@pytest.mark.root
def test_stdio_caller_is_whoever_ran_sudo_however_the_daemon_was_named(scratch, workspace,
                                                                       variables):
    assert run_on_stdio(scratch, workspace, ["id", "-u"], variables) == f"{NOBODY}\n"
    assert run_on_stdio(scratch, workspace, ["id", "-u"]) == "0\n"


@pytest.mark.parametrize("variables", [
    {"SUDO_UID": ""}, {"SUDO_UID": "-1"}, {"SUDO_UID": "4294967296"}, {"SUDO_USER": "nobody"},
    {"SUDO_UID": "0", "DOAS_USER": "nobody"}, {"SUDO_UID": str(NOBODY), "PKEXEC_UID": "0"},
])
@pytest.mark.root
def test_stdio_serves_nobody_when_it_is_unclear_who_ran_sudo(scratch, variables):
    done = sandglassd("--stdio", "--state-dir", scratch / "state", env=variables, input="")
    assert done.returncode == 125 and "cannot tell who is calling" in done.stderr


@pytest.mark.parametrize("args, named", [
    (["--sockt", "x"], "--socket"), (["--policy"], "--policy"), (["--sampler=magic"], "magic"),
    (["--look-cost=0"], "from 1 to 100"), (["--look-cost=1%"], "from 1 to 100"),
    (["--socket-mode", "9"], "--socket-mode"), (["--stdio", "--socket", "x"], "--stdio"),
    (["--stdio", "--policy", "/no/such.toml"], "/no/such.toml"),
    (["--socket", "/tmp/" + "x" * 200], "--socket"),
])
def test_wrong_command_line_gets_one_line_that_names_it(scratch, args, named):
    done = sandglassd("--state-dir", scratch / "state", *args)
    assert done.returncode == 125 and named in done.stderr and done.stderr.count("\n") == 1


def test_live_socket_and_other_files_are_not_displaced(daemon, scratch):
    (scratch / "file").write_text("kept")
    for path, named in ((daemon.socket, "another daemon"), (scratch / "file", "no socket")):
        done = sandglassd("--socket", path, "--state-dir", scratch / "state")
        assert done.returncode == 125 and named in done.stderr
    assert (scratch / "file").read_text() == "kept"
    assert daemon.connect().call("job.list") == {"jobs": []}


@pytest.mark.parametrize("name", ["SIGTERM", "SIGQUIT", "SIGUSR1", "SIGALRM"])
def test_a_signal_to_end_gives_every_job_a_result_and_an_audit_line(start_daemon, name):
    daemon = start_daemon('slots = 1\n[tools.asks]\ncommand = ["true"]\napproval = true')
    client = daemon.client
    client.call("sandbox.open", name="dev", workspace=client.workspace)
    running = client.start("trap 'echo bye; exit' TERM; echo up; sleep 99 & wait", sandbox="dev")
    client.read_until(running, "up")
    jobs = [running, client.start("true", detach=True), client.start(tool="asks")]
    waits = [client.send("job.wait", id=job, until=[]) for job in jobs]
    client.call("job.list")
    os.kill(daemon.pid, signal.SIGTSTP)
    os.kill(daemon.pid, signal.Signals[name])
    results = [client.answer(wait)["result"] for wait in waits]
    assert [result["reason"] for result in results] == ["cancelled"] * 3
    assert stdout(results[0]) == "up\nbye\n"
    assert daemon.process.wait(PATIENCE) == 0
    assert sorted(line["id"] for line in daemon.audit()) == sorted(jobs)
    assert not daemon.socket.exists() and not cgroup_trees(daemon.pid)


@pytest.mark.kernel
def test_jobs_die_with_the_daemon_and_the_next_start_sweeps_up(start_daemon, workspace):
    first = start_daemon()
    os.mkfifo(workspace / "held")
    first.client.start("sleep 1000 >held")
    with open(workspace / "held") as held:
        first.process.kill()
        assert held.read() == ""
    first.process.wait()
    assert start_daemon(folder=first.folder).client.run(["true"])["exit_code"] == 0
    wait_until(lambda: not cgroup_trees(first.pid), "the dead daemon's cgroup to go")


@contextlib.contextmanager
def activated(listener, program, scratch):
    """Starts a daemon as systemd does, on a socket that outlives it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        (scratch / "notify").unlink(missing_ok=True)
        manager.bind(str(scratch / "notify"))
        manager.settimeout(PATIENCE)
        process = subprocess.Popen(
            ["sh", "-c", 'LISTEN_PID=$$ exec "$@" 3<&0 </dev/null', "sh", program,
             "--state-dir", scratch / "state"],
            stdin=listener, env=environment(LISTEN_FDS="1", NOTIFY_SOCKET=str(scratch / "notify")))
        try:
            assert manager.recv(100) == b"READY=1"
            yield process
        finally:
            process.terminate()
        assert process.wait(PATIENCE) == 0 and (scratch / "socket").exists()


@pytest.fixture
def listener(scratch):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.bind(str(scratch / "socket"))
        sock.listen()
        yield sock


def connect(listener, workspace):
    sock = socket.socket(socket.AF_UNIX)
    sock.connect(listener.getsockname())
    return contextlib.closing(Client(sock, workspace))


def test_socket_activation_and_readiness(listener, scratch, workspace):
    with activated(listener, BUILD / "sandglassd", scratch):
        for _ in range(2):
            with connect(listener, workspace) as client:
                assert client.run(["true"])["exit_code"] == 0


def test_an_upgraded_daemon_finishes_its_jobs_and_then_makes_way(listener, scratch, workspace):
    program = shutil.copy(BUILD / "sandglassd", scratch)
    os.mkfifo(workspace / "go")
    with activated(listener, program, scratch) as old, contextlib.ExitStack() as stack:
        with connect(listener, workspace) as client:
            job = client.start("cat go", detach=True)
        os.rename(shutil.copy(program, scratch / "new"), program)
        with connect(listener, workspace) as client:
            assert client.run(["true"])["exit_code"] == 0
            assert client.call("daemon.status")["pid"] == old.pid
            (workspace / "go").write_text("finished\n")
            wait_until(lambda: not client.call("job.list")["jobs"], "the job's end")

        def is_left_waiting():
            stack.close()
            client = stack.enter_context(connect(listener, workspace))
            asked = client.send("daemon.status")
            with open(os.pidfd_open(old.pid)) as exited:
                ready, _, _ = select.select([client.sock, exited], [], [], PATIENCE)
            return client.sock not in ready and (client, asked)

        client, asked = wait_until(is_left_waiting, "the old daemon to be idle")
        with activated(listener, program, scratch) as new:
            assert client.answer(asked)["pid"] == new.pid
            assert (client.result(job)["reason"], client.result(job)["text"]) == ("exited",
                                                                                  "finished\n")


def test_status_counts_jobs_by_reason(client):
    client.run("echo four")
    client.run(["true"], network="host")
    client.read_until(client.start("echo up; sleep 99"), "up")
    status = client.call("daemon.status")
    counters = status["counters"]
    assert {k: n for k, n in counters["jobs_finished"].items() if n} == {"exited": 1, "denied": 1}
    assert (counters["jobs_accepted"], counters["output_bytes"]) == (3, 8)
    assert status["gauges"]["jobs_running"] == 1
