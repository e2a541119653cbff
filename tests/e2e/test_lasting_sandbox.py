"""A named sandbox that lives all day: it follows the host, and holds servers that detach."""

import shutil

import pytest

from harness import stdout, wait_until
from sandboxing import fails, folder_for, inits_of, on_host, refused, succeeds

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
