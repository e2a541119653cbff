"""`sandglass run`: its endings, its options, and the daemon that it finds or starts."""

import json
import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from harness import (NOBODY, PATIENCE, ROOTLESS, cgroup_trees, environment, processes_with, stdout,
                     wait_until)

SAMPLER = "proc" if ROOTLESS else "ebpf"
pytestmark = pytest.mark.host
needs_no_daemon = pytest.mark.skipif(Path("/run/sandglass/sandglass.sock").exists(),
                                     reason="a daemon is installed on this machine")


def unique_seconds():
    """A long time to sleep, by which the test can find its own processes."""
    return f"1000.{uuid.uuid4().int % 10**12}"


def private_daemon_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    assert len(children) == 1
    return int(children[0])


@needs_no_daemon
def test_silent_busy_job_outlives_its_stall_window(cli):
    done = cli("run", "--stall", "2s", "-c", "timeout 8 sha256sum /dev/zero; echo built")
    assert (done.returncode, done.stdout, done.stderr) == (0, "built\n", "")


@needs_no_daemon
def test_silent_job_that_appends_to_a_file_stays_alive(cli):
    script = ("import time\nfor _ in range(6):\n"
              "    print('x', file=open('log', 'a'), flush=True); time.sleep(1)")
    done = cli("run", "--stall", "2s", "--json", "/usr/bin/python3", "-c", script)
    result = json.loads(done.stdout)
    assert (done.returncode, result["isolation"]["sampler"]) == (0, SAMPLER)


@needs_no_daemon
def test_stalled_job_is_killed_whole_and_nothing_remains(cli, workspace):
    seconds = unique_seconds()
    line = f"echo started; touch up; setsid sleep {seconds} & sleep {seconds}"
    with cli("run", "--stall", "2s", "--json", "-c", line, popen=True) as process:
        wait_until((workspace / "up").exists, "the job")
        daemon_pid = private_daemon_of(process)
        assert ROOTLESS or cgroup_trees(daemon_pid)
        output = process.stdout.read()
    result = json.loads(output)
    assert (process.returncode, output.count("\n")) == (123, 1)
    assert (result["reason"], result["text"]) == ("stalled", "started\n")
    assert result["isolation"]["sampler"] == SAMPLER
    assert result["usage"]["wall_ms"] >= 2000
    assert not processes_with(seconds) and not cgroup_trees(daemon_pid)
    assert not Path(f"/proc/{daemon_pid}").exists()
    assert str(workspace) not in Path("/proc/self/mountinfo").read_text()


ENDINGS = [
    (["-c", "exit 0"], 0, "exited", ""),
    (["-c", "exit 7"], 7, "exited", ""),
    (["-c", "exit 137"], 137, "exited", ""),
    (["-c", "kill -USR1 $$"], 128 + signal.SIGUSR1, "signaled", "SIGUSR1"),
    (["-c", "kill -40 $$"], 128 + 40, "signaled", "signaled"),
    (["--stall", "1", "sleep", "1000"], 123, "stalled", "no progress"),
    (["--timeout", "1", "sleep", "1000"], 124, "timed_out", "timed_out"),
    (["--cpu-time", "100ms", "sha256sum", "/dev/zero"], 124, "cpu_limit", "cpu_limit"),
    (["--network", "host", "true"], 125, "denied", "network"),
    (["--workspace", "absent", "true"], 125, "failed_to_start", "workspace/absent"),
    (["./plain.txt"], 126, "failed_to_start", "plain.txt"),
    (["nonesuch"], 127, "failed_to_start", "nonesuch"),
]


@pytest.mark.parametrize("args, status, reason, news", ENDINGS,
                         ids=[f"{row[2]}-{row[1]}" for row in ENDINGS])
def test_exit_status_is_the_same_with_and_without_json(cli, daemon, workspace, args, status,
                                                       reason, news):
    (workspace / "plain.txt").write_text("not a program\n")
    with cli("run", "--json", *args, daemon=daemon, popen=True) as captured:
        streamed = cli("run", *args, daemon=daemon)
        output, errors = captured.communicate(timeout=PATIENCE)
    assert (streamed.returncode, captured.returncode) == (status, status)
    assert (json.loads(output)["reason"], errors) == (reason, "")
    assert streamed.stdout == ""
    assert news in streamed.stderr and streamed.stderr.count("\n") == (1 if news else 0)


def test_the_cap_gives_124(cli, scratch):
    (scratch / "cap.toml").write_text('sandbox_cap = "1s"\n')
    done = cli("run", "--policy", scratch / "cap.toml", "-c", "while echo; do sleep 0.1; done")
    assert done.returncode == 124 and "sandbox_cap" in done.stderr


@needs_no_daemon
def test_many_private_daemons_run_at_once(cli, workspace):
    count = 8
    line = f"touch $0.up; until [ $(ls | wc -l) = {count} ]; do sleep 0.1; done; echo $0"
    runs = [cli("run", "sh", "-c", line, str(i), popen=True) for i in range(count)]
    assert [run.communicate(timeout=PATIENCE) for run in runs] == [
        (f"{i}\n", "") for i in range(count)]


def test_named_socket_that_is_missing_starts_no_private_daemon(cli, scratch):
    for done in (cli("run", "--socket", scratch / "gone", "true"),
                 cli("--socket", scratch / "gone", "run", "true"),
                 cli("run", "true", env={"SANDGLASS_SOCKET": str(scratch / "gone")})):
        assert done.returncode == 125 and f"no daemon at {scratch}/gone" in done.stderr


def test_socket_option_wins_over_the_variable(cli, daemon):
    done = cli("run", "--socket", daemon.socket, "true", env={"SANDGLASS_SOCKET": "/nonesuch"})
    assert done.returncode == 0
    assert len(daemon.client.call("job.list", all=True)["jobs"]) == 1


def test_private_daemon_that_cannot_start_gives_one_line(cli, scratch):
    done = cli("run", "--policy", scratch / "absent.toml", "true")
    assert (done.returncode, done.stderr.count("\n")) == (125, 1)
    assert "absent.toml" in done.stderr


def test_daemon_that_dies_is_reported(cli, start_daemon):
    daemon = start_daemon()
    with cli("run", "-c", "echo up; sleep 1000", daemon=daemon, popen=True) as process:
        assert process.stdout.readline() == "up\n"
        daemon.process.kill()
        daemon.process.wait()
        assert process.wait(PATIENCE) == 125
        assert "closed the connection" in process.stderr.read()
    start_daemon()  # which sweeps up after the dead one


def test_arguments_are_passed_exactly(cli, daemon):
    arguments = [b"two words", b"", b"$(id)", b"--json", b"caf\xe9", "é\n".encode()]
    done = cli("run", "printf", "[%s]", *arguments, daemon=daemon, text=False)
    assert done.stdout == b"".join(b"[%s]" % argument for argument in arguments)


def test_workspace_with_a_name_that_is_not_utf8(cli, daemon, workspace):
    folder = os.fsencode(workspace) + b"/caf\xe9"
    os.mkdir(folder)
    done = cli("run", b"-c", b"pwd; echo \xff", daemon=daemon, cwd=folder, text=False)
    assert done.stdout == folder + b"\n\xff\n"


def test_job_starts_in_the_current_folder_only_if_that_is_in_the_workspace(cli, daemon, workspace):
    below, beside = workspace / "src", workspace.with_name(workspace.name + "2")
    below.mkdir()
    beside.mkdir()

    def start_of(*args, cwd):
        return Path(cli("run", *args, "pwd", daemon=daemon, cwd=cwd).stdout.strip())

    assert start_of(cwd=below) == below
    assert start_of("--workspace", "..", cwd=below) == below
    assert start_of("--workspace", workspace, cwd=beside) == workspace
    assert start_of("--workspace", workspace, "--cwd", "src", cwd=beside) == below


def test_environment_is_the_allowed_part_of_ours_and_what_was_given(cli, daemon):
    ours = {"LANG": "en_GB.UTF-8", "SECRET": "s", "WANTED": "w", "BROKEN": "\udcff"}
    done = cli("run", "-e", "A=1=2", "--env=WANTED", "-c", 'echo "$LANG,$SECRET,$WANTED,$A"',
               daemon=daemon, env=ours)
    assert done.stdout == "en_GB.UTF-8,,w,1=2\n"


@pytest.mark.root
def test_under_sudo_the_job_runs_as_the_user_who_ran_sudo(cli, daemon, workspace):
    os.chown(workspace, NOBODY, NOBODY)
    sudo = {"SUDO_UID": str(NOBODY)}
    assert cli("run", "id", "-u", daemon=daemon, env=sudo).stdout == f"{NOBODY}\n"
    assert cli("run", "--user", "root", "id", "-u", daemon=daemon, env=sudo).stdout == "0\n"
    assert cli("run", "id", "-u", daemon=daemon, uid=NOBODY,
               env={"SUDO_UID": "0"}).stdout == f"{NOBODY}\n"


def test_options_reach_the_job(cli, daemon, workspace):
    (workspace / "secret").write_text("hidden text")
    done = cli("run", "--json", "--timeout", "1m30s", "--stall=45", "--memory", "200M", "--pids",
               "50", "--cpu-time", "20", "--max-output", "1K", "--sandbox-mode", "read_only",
               "--profile", "online", "--network", "none", "--hide", "secret", "--tmp-size", "1M",
               "--on-stall", "notify", "--liveness", "strict", "--max-result-chars", "500",
               "--max-iterations", "3", "-c", "cat secret; seq 1000", daemon=daemon)
    result = json.loads(done.stdout)
    expected = {"timeout_ms": 90000, "stall_ms": 45000, "memory": 200 << 20, "pids": 50,
                "cpu_time_ms": 20000}
    assert {key: result["limits"][key] for key in expected} == expected
    assert result["profile"] == "online" and result["isolation"]["network"] == "none"
    assert result["isolation"]["sandbox_mode"] == "read_only"
    assert len(stdout(result)) == 1024 and "hidden text" not in stdout(result)


def test_hide_finds_a_relative_path_from_outside_the_workspace_too(cli, daemon, workspace):
    (workspace / "sub").mkdir()
    (workspace / "top..env").write_text("top\n")
    (workspace / "sub/top..env").write_text("sub\n")

    def seen(cwd, path):
        return cli("run", "--workspace", workspace, "--cwd", ".", "--hide", path, "cat", "top..env",
                   "sub/top..env", cwd=cwd, daemon=daemon).stdout.split()

    assert seen("/", "top..env") == seen(workspace, "top..env") == ["sub"]
    assert seen(workspace.parent, "workspace/top..env") == ["sub"]
    assert seen(workspace / "sub", "../top..env") == ["sub"]
    assert seen("/usr", f"..{workspace}/top..env") == ["sub"]
    assert seen(workspace / "sub", "top..env") == ["top"]
    assert seen("/usr/share", ".") == ["top", "sub"]


@pytest.mark.root
def test_hide_takes_a_tilde_that_no_shell_expanded(cli, daemon):
    done = cli("policy", "explain", "--json", "--user", "nobody", "--hide=~/notes", daemon=daemon)
    hidden = json.loads(done.stdout)["job"]["hidden_paths"]
    assert hidden[-1] == os.path.expanduser("~nobody/notes")


def test_ten_thousand_arguments_are_ordinary_and_too_many_get_one_line(cli, daemon):
    words = [f"word{number}" for number in range(10_000)]
    assert cli("run", "echo", *words, daemon=daemon).stdout.split() == words
    for args, limit in [(["a"] * 70_000, "the limit is 65536"),
                        (["\1" * 100_000] * 15, "the limit of 8 MiB")]:
        done = cli("run", "true", *args, daemon=daemon)
        assert (done.returncode, done.stderr.count("\n")) == (125, 1) and limit in done.stderr


def test_tool_gets_the_arguments_appended(cli, start_daemon):
    daemon = start_daemon('[tools.greet]\ncommand = ["/bin/echo", "hello"]\n')
    assert cli("run", "--tool", "greet", daemon=daemon).stdout == "hello\n"
    assert cli("run", "--tool", "greet", "--", "--you", daemon=daemon).stdout == "hello --you\n"


def test_json_passes_on_a_large_result_and_a_tools_numbers_unchanged(cli, daemon, workspace):
    document = '{"n":123456789012345678901234567890,"e":1e300,"s":"%s"}' % ("x" * (4 << 20))
    (workspace / "big.json").write_text(document)
    done = cli("run", "--json", "cat", "big.json", daemon=daemon)
    assert done.returncode == 0 and f'"json":{document}' in done.stdout


def test_clamp_and_leftovers_are_news_on_stderr(cli, daemon):
    done = cli("run", "--timeout", "99999", "-c", "sleep 1000 & sleep 0.2; echo out", daemon=daemon)
    clamp, leftovers = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (0, "out\n")
    assert "timeout" in clamp and "sleep 1000" in leftovers


def test_job_that_needs_approval_says_so_and_then_runs(cli, start_daemon):
    daemon = start_daemon('[tools.deploy]\ncommand = ["/bin/echo"]\napproval = true\n')
    verdicts = [(["approve"], (0, "done\n")), (["reject", "-m", "frozen"], (125, ""))]
    for verdict, expected in verdicts:
        with cli("run", "--tool", "deploy", "done", daemon=daemon, popen=True) as process:
            news = process.stderr.readline()
            assert "waiting for approval: sandglass approve" in news
            assert "echo done" in cli("why", news.split()[-1], daemon=daemon).stdout
            assert cli(*verdict, news.split()[-1], daemon=daemon).returncode == 0
            output, errors = process.communicate(timeout=PATIENCE)
        assert (process.returncode, output) == expected
        assert ("frozen" in errors) == ("reject" in verdict)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_to_our_group_cancels_and_waits_for_the_clean_up(cli, scratch, number):
    (scratch / "empty.toml").touch()
    line = "trap 'echo cleaned; trap - TERM; kill $$' TERM; echo up; sleep 1000 & wait"
    with cli("run", "--policy", scratch / "empty.toml", "-c", line, popen=True,
             start_new_session=True,
             preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)) as process:
        assert process.stdout.readline() == "up\n"
        daemon_pid = private_daemon_of(process)
        os.killpg(process.pid, number)
        assert process.stdout.read() == "cleaned\n"
    assert process.returncode == 128 + signal.SIGTERM
    assert not cgroup_trees(daemon_pid)


def test_interrupted_json_run_still_prints_its_result(cli, daemon, workspace):
    with cli("run", "--json", "-c", "echo so far; touch up; sleep 1000", daemon=daemon,
             popen=True) as process:
        wait_until((workspace / "up").exists, "the job")
        process.send_signal(signal.SIGINT)
        result = json.loads(process.stdout.read())
    assert (result["reason"], result["text"]) == ("cancelled", "so far\n")


def test_further_interrupt_does_not_wait_out_the_grace(cli, start_daemon):
    daemon = start_daemon('grace = "60s"\n')
    line = "trap 'sleep 0.4; echo refused' TERM; echo up; while :; do sleep 1000 & wait; done"
    with cli("run", "-c", line, daemon=daemon, popen=True) as process:
        assert process.stdout.readline() == "up\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "refused\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 128 + signal.SIGKILL


def test_hangup_is_ignored_under_nohup(cli, daemon):
    with cli("run", "-c", "echo up; read -r line; echo $line", daemon=daemon, popen=True,
             stdin=subprocess.PIPE,
             preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) as process:
        assert process.stdout.readline() == "up\n"
        process.send_signal(signal.SIGHUP)
        assert process.communicate("alive\n", timeout=PATIENCE)[0] == "alive\n"
    assert process.returncode == 0


def test_killed_client_takes_its_own_job_and_no_other(cli, daemon):
    doomed, spared = unique_seconds(), unique_seconds()
    runs = [cli("run", "-c", f"echo up; exec sleep {seconds}", daemon=daemon, popen=True)
            for seconds in (doomed, spared)]
    with runs[0], runs[1]:
        assert [run.stdout.readline() for run in runs] == ["up\n"] * 2
        runs[0].kill()
        wait_until(lambda: not processes_with(doomed), "the job's end")
        assert [job["state"] for job in daemon.client.call("job.list")["jobs"]
                if spared in job["command"]] == ["running"]
        runs[1].terminate()


def test_killed_client_takes_its_private_daemon(cli, scratch):
    (scratch / "empty.toml").touch()
    seconds = unique_seconds()
    with cli("run", "--policy", scratch / "empty.toml", "-c", f"echo up; sleep {seconds}",
             popen=True) as process:
        assert process.stdout.readline() == "up\n"
        daemon_pid = private_daemon_of(process)
        process.kill()
    wait_until(lambda: not cgroup_trees(daemon_pid) and not processes_with(seconds), "clean-up")


@pytest.mark.parametrize("planted", ["bin/sandglassd", "sbin"])
@pytest.mark.root
def test_root_does_not_start_a_daemon_that_a_stranger_put_near_the_cli(programs, scratch, planted):
    fake = scratch / ("sbin/sandglassd" if planted == "sbin" else planted)
    for folder in ("bin", "sbin"):
        (scratch / folder).mkdir()
    shutil.copy(programs / "sandglass", scratch / "bin")
    fake.write_text("#!/bin/sh\necho planted\n")
    fake.chmod(0o755)

    def doctor():
        return subprocess.run([scratch / "bin/sandglass", "doctor"], env=environment(PATH="/none"),
                              stdout=subprocess.PIPE, text=True).stdout

    assert doctor() == "planted\n"
    os.chown(scratch / planted, NOBODY, NOBODY)
    assert doctor() == ""
