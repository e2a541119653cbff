"""A named sandbox that lives all day: it follows the host, and holds servers that detach."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import stdout, wait_until
from sandboxing import (after_mounting, anchors_of, fails, folder_for, inits_of, on_host, refused,
                        status_of, succeeds)
from test_doctor import without_call

IN = {"sandbox": "dev"}


@pytest.fixture
def dev(caller, workspace):
    caller.call("sandbox.open", name="dev", workspace=workspace, hidden_paths=[".env"])
    return caller


@pytest.mark.kernel
@pytest.mark.parametrize("remove", [lambda path: path.rename(f"{path}.old"), shutil.rmtree],
                         ids=["moved", "deleted"])
def test_jobs_get_the_new_workspace_and_keep_tmp_and_home(dev, daemon, workspace, uid, remove):
    for turn in range(3):
        succeeds(dev, f"echo {turn} >>/tmp/log; echo {turn} >~/.turn; touch old", **IN)
        shutil.rmtree(f"{workspace}.old", ignore_errors=True)
        remove(workspace)
        assert "cannot open the workspace" in refused(dev, **IN)
        (folder_for(uid, workspace) / "new").touch()
        assert succeeds(dev, "ls; touch made; cat ~/.turn", **IN) == f"new\n{turn}\n"
        assert (workspace / "made").exists()
    assert succeeds(dev, "cat /tmp/log", **IN) == "0\n1\n2\n"
    wait_until(lambda: len(inits_of(daemon)) == 1, "the old sandboxes to end")


def test_jobs_follow_a_workspace_that_is_a_link(client, scratch):
    link = scratch / "current"
    for name in ("one", "two"):
        (scratch / name).mkdir()
        link.unlink(missing_ok=True)
        link.symlink_to(name)
        client.call("sandbox.open", name="dev", workspace=link, reuse=True)
        assert succeeds(client, "pwd -P", **IN) == f"{scratch / name}\n"


def test_many_jobs_at_once_all_get_the_new_workspace(dev, workspace, uid):
    workspace.rename(f"{workspace}.old")
    (folder_for(uid, workspace) / "new").touch()
    results = dev.call("job.run_each", command="ls", items=[{}] * 20, **IN)["results"]
    assert [result["text"] for result in results] == ["new\n"] * 20


@pytest.mark.each_kernel
def test_a_running_server_outlives_the_change_and_can_still_be_reached(dev, workspace, uid):
    server = dev.start(["python3", "-uc", """import socket
tcp, unix = socket.create_server(("127.0.0.1", 80)), socket.socket(socket.AF_UNIX)
unix.bind("/dev/shm/socket"); unix.listen(); print("ready")
for listener in tcp, unix: listener.accept()[0].send(b"hello")"""], background=True, **IN)
    dev.read_until(server, "ready")
    workspace.rename(f"{workspace}.old")
    folder_for(uid, workspace)
    result = dev.run(["python3", "-c", """import socket
print(socket.create_connection(("127.0.0.1", 80)).recv(5))
unix = socket.socket(socket.AF_UNIX); unix.connect("/dev/shm/socket")
print(unix.recv(5))"""], **IN)
    assert stdout(result) == "b'hello'\n" * 2
    assert "keep the old view" in result["error"]["message"]
    assert dev.result(server)["exit_code"] == 0


def serve(client, starter):
    job = client.start(f"{starter} sh -c 'echo $$ >/tmp/pid; echo ready; exec sleep 1000'",
                       background=True, **IN)
    client.read_until(job, "ready")
    return job


@pytest.mark.each_kernel
@pytest.mark.parametrize("starter", ["exec", "setsid -f"])
def test_a_servers_pid_file_holds_after_the_change(dev, workspace, uid, starter):
    server = serve(dev, starter)
    for turn in range(3):
        on_host(f"echo {turn} >new; mv new .env", workspace, uid)
        assert stdout(dev.run("kill -0 $(</tmp/pid) && cat /proc/$(</tmp/pid)/comm", **IN)) == \
            "sleep\n"
    succeeds(dev, "kill $(</tmp/pid)", **IN)
    assert dev.result(server)["reason"] == ("signaled" if starter == "exec" else "exited")
    fails(dev, "kill -0 $(</tmp/pid)", **IN)


@pytest.mark.each_kernel
def test_an_older_job_is_no_way_round_the_new_guards(dev, workspace, uid):
    serve(dev, "exec")
    on_host("echo secret >.env", workspace, uid)
    for way in ("cwd/.env", f"root{workspace}/.env", "mem"):
        assert "Permission denied" in fails(dev, f"cat /proc/$(</tmp/pid)/{way}", **IN)
    succeeds(dev, "mkdir a b /tmp/c; touch a/f /tmp/f; ln a/f b/f; ln /tmp/f /tmp/c/f", **IN)


def test_without_landlock_older_jobs_are_out_of_sight(start_daemon, workspace):
    client = start_daemon(prefix=without_call("landlock_create_ruleset")).client
    client.call("sandbox.open", name="dev", workspace=workspace, hidden_paths=[".env"])
    server = serve(client, "exec")
    for turn in range(2):
        on_host(f"echo {turn} >new; mv new .env", workspace)
        result = client.run("test -s /tmp/pid && ! pgrep sleep", **IN)
        assert result["exit_code"] == 0
        assert turn or "out of sight" in result["error"]["message"]
    assert client.call("job.status", id=server)["state"] == "running"


@pytest.mark.parametrize("profile", ["default", "unconfined"])
def test_leftovers_have_the_pids_that_the_job_saw(caller, workspace, profile):
    caller.call("sandbox.open", name="dev", workspace=workspace, profile=profile)
    result = caller.run("sleep 1000 & echo $!", **IN)
    assert [left["pid"] for left in result["leftovers"]] == [int(stdout(result))]


def test_an_orphan_that_asked_to_be_traced_is_reaped(dev):
    script = """import ctypes, os
parent = os.getpid()
if pid := os.fork(): print(pid); os._exit(0)
while os.getppid() == parent: pass
ctypes.CDLL(None).ptrace(0, 0, 0, 0)"""
    pid = int(stdout(dev.run(["python3", "-uc", script], background=True, **IN)))
    wait_until(lambda: dev.run(f"kill -0 {pid}", **IN)["exit_code"] == 1, "the zombie to go")


@pytest.mark.root
def test_the_hosts_hidepid_hides_no_leftover(start_daemon, workspace):
    daemon = start_daemon(prefix=after_mounting("mount -t proc -o hidepid=2 proc /proc"))
    daemon.client.call("sandbox.open", name="dev", workspace=workspace, user="nobody")
    script = """import ctypes, os, time
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # not dumpable
os.fork() or time.sleep(1000)"""
    assert len(daemon.client.run(["python3", "-c", script], **IN)["leftovers"]) == 1


def test_pid_1_holds_nothing_and_ends_with_the_sandbox(dev, daemon, uid):
    [anchor] = anchors_of(daemon)
    status = status_of(anchor)
    assert status["Uid"].split() == [str(uid)] * 4 and int(status["CapPrm"], 16) == 0
    assert succeeds(dev, "cut -d ' ' -f 5 /proc/1/mountinfo", **IN) == "/\n"
    fails(dev, "ls /proc/1/root/", **IN)
    dev.call("sandbox.close", name="dev")
    wait_until(lambda: not Path(f"/proc/{anchor}").exists(), "PID 1 to end")


@pytest.mark.parametrize("victims", [anchors_of, inits_of])
def test_a_sandbox_that_loses_a_process_of_ours_ends_whole(dev, daemon, victims):
    server = serve(dev, "exec")
    [anchor] = anchors_of(daemon)
    os.kill(victims(daemon)[0], signal.SIGKILL)
    assert dev.result(server)["reason"] in ("signaled", "cancelled")
    wait_until(lambda: not dev.call("sandbox.list")["sandboxes"], "the sandbox to close")
    wait_until(lambda: not Path(f"/proc/{anchor}").exists(), "PID 1 to end")


def test_a_hidden_file_stays_hidden_when_the_host_creates_or_replaces_it(dev, workspace, uid):
    for change in ("echo secret >.env", "sed -i s/t/ts/ .env", "sed -i 1p .env; sed -i 1p .env"):
        succeeds(dev, "true", **IN)
        on_host(change, workspace, uid)
        assert "secret" not in fails(dev, "cat .env", **IN)


def test_work_inside_does_not_part_jobs_from_each_other(dev):
    server = dev.start("echo $$ >/tmp/pid; echo ready; sleep 1000", **IN)
    dev.read_until(server, "ready")
    succeeds(dev, "git init -q; echo >file", **IN)
    succeeds(dev, "git remote add origin /nowhere && kill -0 $(cat /tmp/pid)", **IN)


@pytest.mark.parametrize("how", [{"background": True}, {"detach": True}])
def test_a_background_job_lives_while_any_of_its_processes_does(dev, workspace, how):
    (workspace / "redis-server").symlink_to("/usr/bin/redis-check-rdb")
    server = dev.start("./redis-server --daemonize yes --save '' --pidfile /tmp/pid", **how, **IN)
    wait_until(lambda: stdout(dev.run("redis-cli ping", **IN)) == "PONG\n", "the server")
    assert dev.call("job.status", id=server)["state"] == "running"
    succeeds(dev, "redis-cli shutdown", **IN)
    result = dev.result(server)
    assert (result["reason"], result["exit_code"], result["leftovers"]) == ("exited", 0, [])


def test_such_a_job_can_be_cancelled_and_has_its_starters_exit_code(dev):
    job = dev.start("(trap 'echo term; exit' TERM; while kill -0 $$; do sleep .01; done; "
                    "echo alone; sleep 1000 & wait) & exit", background=True, **IN)
    dev.read_until(job, "alone")
    dev.call("job.cancel", id=job)
    result = dev.result(job)
    assert (result["reason"], stdout(result)) == ("cancelled", "alone\nterm\n")
    result = dev.run("(sleep .2; echo late) & exit 3", background=True, **IN)
    assert (result["exit_code"], stdout(result)) == (3, "late\n")
    assert dev.run("sleep 1000 &", **IN)["leftovers"]


def test_reuse_starts_the_idle_time_afresh(client, workspace):
    client.call("sandbox.open", name="dev", workspace=workspace)
    wait_until(lambda: client.call("sandbox.list")["sandboxes"][0]["idle_ms"] > 500, "idleness")
    assert client.call("sandbox.open", name="dev", reuse=True)["idle_ms"] < 500


@pytest.mark.parametrize("profile", ["default", "unconfined"])
def test_a_background_job_with_no_named_sandbox_lives_on_too(client, profile):
    result = client.run("setsid -f sh -c 'sleep .3; echo late'", background=True, profile=profile)
    assert (result["reason"], stdout(result), result["leftovers"]) == ("exited", "late\n", [])
    job = client.start("setsid -f sh -c 'sleep .3; echo up; exec sleep 1000'", background=True,
                       profile=profile)
    client.read_until(job, "up")
    client.call("job.cancel", id=job)
    assert client.result(job)["reason"] == "cancelled"
