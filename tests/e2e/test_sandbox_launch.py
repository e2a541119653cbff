"""Starting a program, sandboxes built ahead, shared sandboxes, and the death of our own parts."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from harness import (NOBODY, ROOTLESS, cgroup_trees, in_own_pid_namespace, processes_with,
                     wait_until)
from sandboxing import (after_mounting, build_ahead, fails, folder_for, inits_of, launcher_of,
                        on_host, parked_stubs, profile, refused, succeeds)


@pytest.mark.host
@pytest.mark.parametrize("setup, program, code, named", [
    (":", "no-such-program", 127, "no-such-program"),
    (":", "./absent", 127, "./absent"),
    (":", "ls /tmp", 127, "shell line"),
    ("touch a", "./a", 126, "Permission denied"),
    ("mkdir a", "./a", 126, "directory"),
    ("echo '#!/no/such/shell -x' >a; chmod +x a", "./a", 126, "/no/such/shell"),
    (r"printf '#!/bin/sh\r\n' >a; chmod +x a", "./a", 126, "CRLF"),
    (r"printf '\177ELF\0\0' >a; chmod +x a", "./a", 126, "format"),
])
def test_a_program_that_cannot_run_is_explained(client, workspace, setup, program, code, named):
    on_host(setup, workspace)
    result = client.run([program])
    assert (result["reason"], result["exit_code"]) == ("failed_to_start", code)
    assert named in result["error"]["message"] and program in result["error"]["message"]


@pytest.mark.host
def test_the_search_skips_what_cannot_run_and_gives_a_bare_script_to_sh(client, workspace):
    on_host("mkdir -p a/tool b c; touch b/tool; echo 'echo $1' >c/tool; chmod +x c/tool", workspace)
    assert succeeds(client, ["tool", "ran"], env={"PATH": "/absent:a:b:c"}) == "ran\n"


@pytest.mark.host
def test_a_shell_line_may_be_longer_than_the_kernel_allows_an_argument(client):
    script = f"x={'a' * 2**20}; cat; echo ${{#x}} $0 $LINENO; ls /proc/$$/fd; :"
    assert succeeds(client, script, stdin="in ").split() == [
        "in", str(2**20), "bash", "1", "0", "1", "2"]
    assert "too long" in refused(client, ["true", "a" * 2**18])


@pytest.mark.host
def test_a_missing_workspace_is_named(client, scratch):
    for name in ("default", "unconfined"):
        assert f"{scratch}/absent" in refused(client, workspace=scratch / "absent", profile=name)


@pytest.mark.host
def test_a_maze_of_links_in_the_repository_is_refused_before_it_fills_memory(client, workspace):
    on_host("git init -q .; mkdir a", workspace)
    for number in range(38):
        (workspace / f"link{number}").symlink_to(f"link{number + 1}/" + "a/../" * 800)
    (workspace / "link38").symlink_to(".")
    with open(workspace / ".git/config", "a") as config:
        config.writelines(f"[include]\npath = ../link0/{number}\n" for number in range(20))
    assert "too complex" in refused(client)
    on_host("rm link0", workspace)
    succeeds(client, "true")


def counter(daemon, name):
    return daemon.client.call("daemon.status")["counters"][name]


def test_a_spare_is_built_for_a_repeated_job_and_serves_one(daemon, client):
    succeeds(client, "true")
    wait_until(lambda: not inits_of(daemon), "the first sandbox to end")
    build_ahead(daemon)
    hits = counter(daemon, "spare_hits")
    succeeds(client, "touch /tmp/mark")
    assert counter(daemon, "spare_hits") == hits + 1
    wait_until(lambda: parked_stubs(daemon), "another spare")
    fails(client, "test -e /tmp/mark")


@pytest.mark.host
@pytest.mark.root
def test_a_spare_is_not_given_to_another_kind_of_job(daemon, client, scratch):
    build_ahead(daemon)
    assert succeeds(daemon.connect(NOBODY), "id -u") == f"{NOBODY}\n"
    fails(client, "touch a", sandbox_mode="read_only")
    assert succeeds(client, "pwd", workspace=folder_for(0, scratch / "b")) == f"{scratch}/b\n"
    assert counter(daemon, "spare_hits") == 0


@pytest.mark.host
def test_a_reload_is_never_served_stale(daemon, client, workspace):
    (workspace / "secret").touch()
    build_ahead(daemon)
    daemon.policy.write_text(profile(hidden_paths=[workspace / "secret"]))
    client.call("policy.reload")
    fails(client, "cat secret")


@pytest.mark.host
@pytest.mark.parametrize("before, change, check", [
    (":", "mv w old; mkdir w; touch w/new", "test -e new"),
    (":", "rmdir w; mkdir w; touch w/new", "test -e new"),
    ("mv w a; mkdir b; touch b/new; ln -s a w", "ln -sfn b w", "test -e new"),
    (":", "echo secret >w/.env", "! cat .env"),
    ("touch w/.env", "rm w/.env; echo secret >w/.env", "! cat .env"),
    ("touch w/.env", "ln w/.env kept; rm w/.env; mv kept w/.env", "! cat .env"),
    (":", "git init -q w", "test -d .git/hooks && ! touch .git/hooks/a"),
    ("git init -q w", "git -C w config a.b c", "git config a.b && ! touch .git/config"),
])
def test_a_change_on_the_host_is_never_served_stale(daemon, scratch, before, change, check):
    on_host(f"mkdir w; {before}", scratch)
    params = {"workspace": scratch / "w", "hidden_paths": [scratch / "w/.env"]}
    build_ahead(daemon, **params)
    on_host(change, scratch)
    succeeds(daemon.client, check, **params)
    assert (counter(daemon, "spare_stale"), counter(daemon, "spare_hits")) == (1, 0)


@pytest.mark.host
def test_a_secret_is_noticed_in_a_folder_that_had_long_been_still(daemon, client, scratch):
    on_host("mkdir -p spare/deep named/deep", scratch)
    time.sleep(4.1)  # until a missing name is taken on the word of its folder's ctime
    spare, named = ({"workspace": scratch / name, "hidden_paths": [scratch / name / "deep/.env"]}
                    for name in ("spare", "named"))
    client.call("sandbox.open", name="dev", **named)
    succeeds(client, "true", sandbox="dev")
    build_ahead(daemon, **spare)
    on_host("for d in */deep; do touch -r $d was; echo a >$d/.env; touch -r was $d; done", scratch)
    succeeds(client, "ls deep && ! cat deep/.env", **spare)
    succeeds(client, "ls deep && ! cat deep/.env", sandbox="dev")


@pytest.mark.host
@pytest.mark.parametrize("streams", [{}, {"pty": True}])
def test_a_job_whose_spare_was_stale_keeps_its_input_and_output(daemon, client, workspace, streams):
    params = {"hidden_paths": [workspace / ".env"], **streams}
    build_ahead(daemon, **params)
    (workspace / ".env").touch()
    result = client.run("read a; echo out $a; echo err $a >&2", stdin="typed\n", **params)
    assert "out typed" in result["text"] and "err typed" in result["text"]
    assert (result["exit_code"], counter(daemon, "spare_stale")) == (0, 1)


@pytest.mark.host
def test_a_protected_file_that_goes_during_a_launch_costs_no_job(client, workspace):
    for number in range(60):
        (workspace / ".mcp.json").touch()
        # Each is of a new kind, and so is built while it waits.
        request = client.send("job.run", **client.job(["true"], hidden_paths=[f"none-{number}"]))
        time.sleep(number / 5000)
        (workspace / ".mcp.json").unlink()
        assert (result := client.answer(request))["reason"] == "exited", result


@pytest.mark.host
def test_a_spare_undoes_nothing_that_the_user_did(daemon, client, workspace):
    on_host("git init -q --template= .", workspace)
    build_ahead(daemon)
    (workspace / ".git/hooks").mkdir()
    succeeds(client, "test -d .git/hooks")
    daemon.stop()
    assert (workspace / ".git/hooks").exists()


@pytest.mark.host
def test_ordinary_edits_leave_a_spare_good(daemon, client, workspace):
    on_host("git init -q .", workspace)
    build_ahead(daemon)
    on_host("echo text >new; git add new", workspace)
    assert succeeds(client, "cat new") == "text\n"
    assert counter(daemon, "spare_hits") == 1


@pytest.mark.host
@pytest.mark.root
def test_a_spare_does_not_outlive_the_callers_access(daemon, scratch):
    inner = folder_for(NOBODY, scratch / "outer/inner")
    client = daemon.connect(NOBODY, workspace=inner)
    build_ahead(daemon, client)
    inner.parent.chmod(0o700)
    assert "Permission denied" in refused(client)


@pytest.mark.kernel
@pytest.mark.root
def test_a_new_mount_on_the_host_drops_the_spares(start_daemon, workspace):
    inner = folder_for(0, workspace / "inner")
    daemon = start_daemon(prefix=after_mounting(":"))
    build_ahead(daemon)
    subprocess.run(["nsenter", "-m", "-t", str(daemon.pid), "sh", "-ec",
                    f"mount -t tmpfs none {inner}; touch {inner}/new"], check=True)
    wait_until(lambda: not inits_of(daemon), "the spares to go")
    succeeds(daemon.client, "test -e inner/new")


@pytest.mark.host
def test_a_spare_that_was_killed_costs_no_job(daemon, client):
    os.kill(build_ahead(daemon), signal.SIGKILL)
    assert succeeds(client, "echo ran") == "ran\n"


@pytest.mark.host
@pytest.mark.parametrize("name", ["KILL", "STOP"])
def test_a_job_cannot_spoil_the_next_stub_in_a_shared_sandbox(daemon, caller, workspace, name):
    caller.call("sandbox.open", name="shared", workspace=workspace)
    job = caller.start(in_own_pid_namespace(f"echo up; read; kill -{name} -1"), sandbox="shared",
                       stdin_open=True)
    caller.read_until(job, "up")
    wait_until(lambda: parked_stubs(daemon), "a parked stub")
    caller.call("job.write", id=job, data="\n")
    # A job that kills its reaper is killed.
    assert caller.result(job)["exit_code"] == (None if ROOTLESS and name == "KILL" else 0)
    assert succeeds(caller, "echo ran", sandbox="shared") == "ran\n"


def test_jobs_in_a_shared_sandbox_end_apart_and_hold_nothing_of_the_inits(caller, workspace, uid):
    caller.call("sandbox.open", name="shared", workspace=workspace)
    first = caller.start("echo up; cat", sandbox="shared", stdin_open=True)
    caller.read_until(first, "up")
    result = caller.run("setsid sleep 1000 & grep ^Uid /proc/$$/status; ls /proc/$$/fd; "
                        "readlink /proc/1/fd/*", sandbox="shared")
    assert result["text"].split() == ["Uid:", *[str(uid)] * 4, "0", "1", "2"]
    assert len(result["leftovers"]) == 1
    caller.call("job.write", id=first, data="still here", eof=True)
    assert caller.result(first)["text"] == "up\nstill here"


def test_a_terminal_is_the_jobs_own_and_has_its_size_from_the_start(caller):
    text = succeeds(caller, "stty size; tty; echo x >/dev/tty; echo y >/dev/stderr", pty=True,
                    rows=50, cols=132)
    assert text.split() == ["50", "132", "/dev/pts/0", "x", "y"]


@pytest.mark.host
def test_the_launcher_is_restarted_and_running_jobs_do_not_notice(daemon, client):
    job = client.start("echo up; cat", stdin_open=True)
    client.read_until(job, "up")
    os.kill(launcher_of(daemon), signal.SIGKILL)
    assert succeeds(client, "echo ran") == "ran\n"
    assert counter(daemon, "launcher_restarts") == 1
    client.call("job.write", id=job, data="", eof=True)
    assert client.result(job)["exit_code"] == 0


def start_marked(client, scratch, **params):
    marker = f"{scratch}/sleep"
    job = client.start(f"setsid -f bash -c 'echo up; exec -a {marker} sleep 1000'; sleep 1000",
                       **params)
    client.read_until(job, "up")
    return job, marker


@pytest.mark.parametrize("name", ["default", "unconfined"])
def test_a_job_does_not_outlive_its_init(daemon, client, scratch, name):
    job, marker = start_marked(client, scratch, profile=name)
    os.kill(inits_of(daemon)[0], signal.SIGKILL)
    assert client.result(job)["signal"] == "SIGKILL"
    assert not processes_with(marker)


@pytest.mark.parametrize("name", ["default", "unconfined"])
def test_jobs_die_with_the_daemon_and_the_next_start_sweeps(start_daemon, scratch, name):
    daemon, neighbour = start_daemon(), start_daemon()
    _, marker = start_marked(daemon.client, scratch, profile=name, detach=True)
    daemon.process.kill()
    daemon.process.wait()
    wait_until(lambda: not processes_with(marker), "the job to die")
    start_daemon()
    # Another test's daemon may have begun the sweep, and hold the lock.
    wait_until(lambda: not cgroup_trees(daemon.pid), "the sweep")
    assert succeeds(neighbour.client, "echo ran") == "ran\n"


@pytest.mark.host
def test_a_32_bit_system_call_kills_the_process_and_the_result_says_why(client, workspace):
    if os.uname().machine != "x86_64" or not shutil.which("gcc"):
        pytest.skip("needs gcc on x86-64")
    (workspace / "a.c").write_text('int main(void) { __asm__("int $0x80" : : "a"(20)); }')
    on_host("gcc a.c", workspace)
    if client.run(["./a.out"], profile="unconfined")["exit_code"] != 0:
        pytest.skip("this kernel runs no 32-bit system calls")
    result = client.run(["./a.out"])
    assert result["signal"] == "SIGSYS" and result["error"]["message"].count("32-bit") == 1
