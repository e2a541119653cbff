"""`sandglass hook`, called as each host calls it. tests/hosts has the real hosts."""

import json
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess

import pytest

from harness import NOBODY, PATIENCE, SLOWDOWN, as_user, environment, processes_with, wait_until
from mcp_host import Host

STALL = ("--stall", f"{SLOWDOWN}s")
SERVER = ("/usr/bin/python3 -c 'import socket; s = socket.create_server((\"\", 8000)); "
          "print(\"up\", flush=True); s.accept(); print(\"served\")'")
CONNECT = "until : 2>/dev/null </dev/tcp/127.0.0.1/8000; do sleep 0.02; done 2>/dev/null"


class Claude:
    """A process in the project folder, and the calls that Claude Code makes of its shell prefix."""

    def __init__(self, cli, daemon, scratch, project, uid):
        self.cli, self.daemon, self.uid, self.cwd = cli, daemon, uid, project
        self.process = subprocess.Popen(["sleep", "infinity"], cwd=project, **as_user(uid))
        self.folder = scratch / f"claude-{self.process.pid}"
        self.session = self.folder / f"claude-{uid}" / "project" / "session"
        self.snapshot = self.folder / "settings" / "shell-snapshots" / "snapshot.sh"
        self.cwd_file = self.folder / "the cwd"
        for folder in (self.session / "tasks", self.session / "scratchpad", self.snapshot.parent):
            folder.mkdir(parents=True)
        self.snapshot.write_text("shopt -s expand_aliases; alias greet='echo hello'\n")
        subprocess.run(["chown", "-R", f"{uid}:{uid}", self.folder, project], check=True)
        self.env = {"CLAUDE_PID": str(self.process.pid), "CLAUDE_CODE_SESSION_ID": "session",
                    "CLAUDE_CONFIG_DIR": str(self.folder / "settings"), "SHELL": "/bin/bash",
                    "CLAUDE_CODE_TMPDIR": str(self.folder), "AI_AGENT": "claude-code_2_agent"}
        self.calls = 0

    def line(self, command):
        return (f"source {self.snapshot} 2>/dev/null || true && eval {shlex.quote(command)} "
                f"< /dev/null && pwd -P >| {shlex.quote(str(self.cwd_file))}")

    def hook(self, *args, **options):
        return self.cli("hook", "claude", *args, **{
            "daemon": self.daemon, "uid": self.uid, "cwd": self.cwd, "env": self.env, **options})

    def start(self, command, *options):
        self.calls += 1
        output = self.session / "tasks" / f"{self.calls}.output"
        with output.open("ab") as file:
            return self.hook(*options, "--", self.line(command), popen=True, stdout=file,
                             stderr=file), output

    def run(self, command, *options):
        """The exit status and output, after which the working folder is the one reported."""
        process, output = self.start(command, *options)
        status = process.wait(3 * PATIENCE)
        if self.cwd_file.exists():
            self.cwd = self.cwd_file.read_text()[:-1]
            self.cwd_file.unlink()
        return status, os.fsdecode(output.read_bytes())

    def stop_waiting_for(self, output):
        event = {"tool_name": "Bash", "tool_response": {"backgroundOutputPath": str(output)}}
        assert self.hook("--", input=json.dumps(event)).returncode == 0

    def quit(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def start_claude(cli, scratch, workspace):
    started = []

    def start(daemon, uid=os.geteuid(), project=workspace):
        started.append(Claude(cli, daemon, scratch, project, uid))
        return started[-1]
    yield start
    for host in started:
        host.quit()


@pytest.fixture
def claude(start_claude, daemon):
    return start_claude(daemon)


@pytest.fixture
def opencode(cli, daemon, workspace):
    def run(command, *options, project=workspace, **keywords):
        return cli("hook", "opencode", *options, "--", "-c", command, daemon=daemon,
                   env={"SANDGLASS_PROJECT": str(project)}, **keywords)
    return run


def sandboxes(daemon):
    return daemon.client.call("sandbox.list")["sandboxes"]


def jobs(daemon):
    return daemon.client.call("job.list")["jobs"]


def test_a_session_has_one_sandbox_which_ends_with_the_host(start_claude, daemon, uid):
    first, second = start_claude(daemon, uid), start_claude(daemon, uid)
    assert first.run("echo kept >/tmp/note; id -u") == (0, f"{uid}\n")
    assert first.run("cat /tmp/note") == (0, "kept\n")
    assert second.run("test -e /tmp/note") == (1, "")
    assert first.run("sleep infinity &")[0] == 0
    assert len(sandboxes(daemon)) == 2 and len(jobs(daemon)) == 1

    first.quit()
    wait_until(lambda: len(sandboxes(daemon)) == 1 and not jobs(daemon), "the sandbox to close")
    second.quit()
    wait_until(lambda: not processes_with(str(second.snapshot)), "the keeper to exit")
    wait_until(lambda: not sandboxes(daemon), "the other sandbox to close")


def test_first_commands_that_start_together_share_the_sandbox(claude, daemon):
    started = [claude.start(f"touch /tmp/made-{n}")[0] for n in range(4)]
    assert [process.wait(PATIENCE) for process in started] == [0] * 4
    assert claude.run("ls /tmp/made-* | wc -l") == (0, "4\n")


def test_a_pause_in_the_session_does_not_cost_it_its_sandbox(start_claude, start_daemon):
    daemon = start_daemon(f'sandbox_idle = "{2 * SLOWDOWN}s"')
    claude = start_claude(daemon)
    claude.run("touch /tmp/note")
    daemon.client.call("sandbox.open", name="control", workspace=daemon.workspace)
    wait_until(lambda: all(each["name"] != "control" for each in sandboxes(daemon)), "the control")
    assert claude.run("test -e /tmp/note") == (0, "")


def test_a_sandbox_that_was_closed_or_outdated_is_replaced(claude, daemon, workspace):
    claude.run("true")
    daemon.client.call("sandbox.close", name=sandboxes(daemon)[0]["name"])
    (workspace / "secret").write_text("x")
    assert claude.run("cat secret") == (0, "x")

    daemon.policy.write_text(f'[profiles.default]\nhidden_paths = ["{workspace}/secret"]')
    daemon.client.call("policy.reload")
    status, output = claude.run("cat secret")
    assert status == 1 and "this is a new sandbox" in output and "Permission denied" in output


TEXTS = ["it's \"quoted\" \\ $HOME `id` !x", "two\nlines\r\n\ttab", "' && pwd -P >| /tmp/x",
         "x && eval 'y'", "é😀\udcff\udc80", "long " * 20000]


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_any_text_arrives_unchanged(claude, opencode, text):
    command = f"cat <<'END'\n{text}\nEND\n# a comment at the end"
    assert claude.run(command) == (0, text + "\n")
    assert opencode(command, text=False).stdout == os.fsencode(text + "\n")


def test_exit_status_and_output_are_the_commands_own(claude, opencode):
    assert claude.run("echo a; echo b >&2; printf c; exit 7") == (7, "a\nb\nc")
    assert claude.run("echo $#; ls /proc/self/fd; exec 9>/dev/null") == (0, "0\n0\n1\n2\n3\n")
    assert claude.run("kill -KILL $$")[0] == 128 + signal.SIGKILL
    assert claude.run("seq 500000") == (0, "".join(f"{n + 1}\n" for n in range(500000)))
    done = opencode("echo out; echo err >&2; exit 3")
    assert (done.returncode, done.stdout, done.stderr) == (3, "out\n", "err\n")


def test_the_snapshot_and_the_sessions_files_are_shown_read_only(claude):
    assert claude.run("greet") == (0, "hello\n")
    assert claude.run(f"cat {claude.session}/tasks/1.output") == (0, "hello\n")
    assert claude.run(f"echo draft >{claude.session}/scratchpad/file")[0] == 0
    assert (claude.session / "scratchpad" / "file").read_text() == "draft\n"
    for path in (claude.snapshot, claude.session / "tasks" / "1.output"):
        assert "Read-only file system" in claude.run(f"echo >>{path}")[1]


@pytest.mark.root
def test_the_snapshot_is_found_behind_a_link_that_no_job_made(start_claude, daemon, scratch):
    claude = start_claude(daemon, NOBODY)
    link = scratch / "link"
    link.symlink_to(claude.folder / "settings")
    (link / "skills").symlink_to("/usr")
    claude.env["CLAUDE_CONFIG_DIR"] = f"{link}/"
    claude.snapshot = link / "shell-snapshots" / "snapshot.sh"
    assert claude.run("greet") == (0, "hello\n")


@pytest.mark.parametrize("spelling", ["workspace", "link"])
def test_a_link_that_a_job_makes_among_claudes_files_shows_nothing(claude, scratch, spelling):
    (scratch / "link").symlink_to("workspace")
    (scratch / "private").mkdir()
    (scratch / "private" / "file").write_text("secret")
    claude.env["CLAUDE_CONFIG_DIR"] = str(scratch / spelling)
    assert claude.run(f"ln -s {scratch}/private skills")[0] == 0
    status, output = claude.run("cat skills/file")
    assert status == 1 and "No such file" in output


def test_a_folder_that_claude_makes_later_is_shown_beside_a_running_job(claude):
    claude.run("sleep infinity &")
    results = claude.folder / "settings" / "projects" / "project" / "session" / "tool-results"
    results.mkdir(parents=True)
    (results / "long.txt").write_text("output")
    assert claude.run(f"cat {results}/long.txt") == (0, "output")


def test_the_prelude_is_not_taken_for_the_command(claude, daemon):
    assert claude.run("cat; exit 1") == (1, "")
    assert "snapshot" not in daemon.client.call("job.list", all=True)["jobs"][-1]["command"]


def test_zsh_runs_it_if_that_is_claudes_shell(claude, workspace):
    claude.env["SHELL"] = "/usr/bin/zsh"
    claude.snapshot.write_text("alias greet='print -l ${(U):-hello}'\n")
    (workspace / "below").mkdir()
    assert claude.run("greet >&2; cd below") == (0, "HELLO\n")
    assert claude.cwd == f"{workspace}/below"


def test_a_policy_that_allows_no_grants_runs_it_without_the_snapshot(start_claude, start_daemon):
    claude = start_claude(start_daemon('[callers.all]\nusers = ["*"]\nprofiles = ["default"]'),
                          uid=NOBODY)
    assert claude.run("type greet 2>/dev/null || echo none >/tmp/note") == (0, "")
    assert claude.run("cat /tmp/note") == (0, "none\n")


def test_cd_lasts_inside_the_project_and_never_widens_it(claude, daemon, workspace, scratch):
    (workspace / "a b").mkdir()
    (workspace / "up").symlink_to(scratch)
    assert claude.run("cd 'a b'") == (0, "")
    assert claude.run("pwd; touch ../made; rm ../made") == (0, f"{workspace}/a b\n")
    assert claude.run("cd .. && false")[0] == 1 and claude.cwd == f"{workspace}/a b"

    for leaving in ("cd /usr", f"pwd() {{ echo {workspace}/up; }}"):
        assert claude.run(leaving) == (
            0, f"sandglass: the next command starts in {workspace} again\n")
        assert claude.cwd == str(workspace)
    claude.cwd = "/usr"
    assert "Read-only" in claude.run("touch made")[1]
    assert [each["workspace"] for each in sandboxes(daemon)] == [str(workspace)]


def test_the_folder_that_opencodes_model_names_is_not_the_workspace(opencode, workspace, scratch):
    (workspace / "below").mkdir()
    assert opencode("pwd; touch ../made", cwd=workspace / "below").stdout == f"{workspace}/below\n"
    assert (workspace / "made").exists()
    (scratch / "beside").mkdir()
    assert opencode("touch made", cwd=scratch / "beside").returncode != 0
    assert not (scratch / "beside" / "made").exists()


def test_without_its_plugin_opencodes_own_folder_is_the_project(programs, daemon, workspace):
    (workspace / "below").mkdir()
    host = f"(cd below; exec {programs}/sandglass hook opencode -- -c 'touch ../made'); :"
    subprocess.run(["sh", "-c", host], cwd=workspace, check=True, capture_output=True,
                   env=environment(SANDGLASS_SOCKET=str(daemon.socket)))
    assert (workspace / "made").exists()


def test_what_is_blocked_is_told_and_the_projects_grants_apply(claude, cli, daemon, scratch,
                                                               workspace):
    (scratch / "lib").mkdir()
    (scratch / "lib" / "file").write_text("shared")
    (workspace / "below").mkdir()
    claude.run("cd below")
    status, output = claude.run(f"cat {scratch}/lib/file")
    assert status == 1 and f"sandglass allow --read {scratch}/lib" in output
    assert cli("allow", "--read", scratch / "lib", daemon=daemon).returncode == 0
    assert claude.run(f"cat {scratch}/lib/file") == (0, "shared")

    status, output = claude.run("getent hosts packages.example | tail")
    assert status == 0 and "blocked: network packages.example" in output


def test_a_command_can_be_undone_unless_that_is_turned_off(claude, opencode, cli, daemon,
                                                           workspace):
    (workspace / "notes").write_text("mine")
    job = re.search(r"^sandglass: .*sandglass undo (\w+)", claude.run("printf x; rm notes")[1],
                    re.MULTILINE)[1]
    assert cli("undo", job, daemon=daemon).returncode == 0
    assert (workspace / "notes").read_text() == "mine"
    assert opencode("rm notes", "--no-undo").stderr == ""


def test_a_hang_comes_back_explained(claude, opencode):
    hang = "mkfifo /tmp/requests; cat /tmp/requests"
    done = opencode(hang, *STALL)
    for status, output in (claude.run(hang, *STALL), (done.returncode, done.stderr)):
        assert status == 123 and "the other end of the FIFO" in output
    status, output = claude.run(SERVER, *STALL)
    assert status == 123 and "run_in_background" in output


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("in_background", [False, True])
def test_the_hosts_kill_ends_the_job(claude, daemon, how, in_background):
    process, output = claude.start("setsid sleep infinity & echo up; wait")
    if in_background:
        claude.stop_waiting_for(output)
    wait_until(output.read_text, "the command to start")
    process.send_signal(how)
    assert process.wait(PATIENCE) == -how
    wait_until(lambda: not jobs(daemon), "the job to end")
    assert len(sandboxes(daemon)) == 1


def test_a_command_in_the_background_may_idle(claude, daemon):
    process, output = claude.start(SERVER, *STALL)
    claude.stop_waiting_for(output)
    wait_until(lambda: any(job["stalled"] for job in jobs(daemon)), "the server to idle")
    assert claude.run(CONNECT) == (0, "")
    assert (process.wait(PATIENCE), output.read_text()) == (0, "up\nserved\n")


def test_a_monitor_may_idle_and_its_stall_is_no_event(claude):
    ours, theirs = socket.socketpair()
    with ours, theirs, claude.hook(*STALL, "--", claude.line("mkfifo /tmp/f; cat /tmp/f"),
                                   popen=True, stdout=theirs) as process:
        assert "it carries on" in process.stderr.readline()
        assert claude.run("echo event >/tmp/f") == (0, "")
        assert process.wait(PATIENCE) == 0 and ours.recv(100) == b"event\n"


def test_what_a_command_leaves_running_serves_the_next(opencode, daemon):
    done = opencode(f"{SERVER} >/tmp/log & seq 100000; exit 4", *STALL)
    assert done.returncode == 4 and done.stdout.endswith("\n100000\n")
    assert f"carries on as job {jobs(daemon)[0]['id']}" in done.stderr
    wait_until(lambda: jobs(daemon)[0]["stalled"], "the server to idle")
    assert jobs(daemon)[0]["main_status"] == 4
    assert opencode(CONNECT).returncode == 0


def test_claudes_hooks_and_servers_run_outside_but_no_tools_command_does(claude, scratch):
    outside = scratch / "outside"
    outside.write_text("seen")
    own = {**claude.env, "CLAUDE_PROJECT_DIR": "/", "AI_AGENT": "claude-code_2_harness"}
    assert claude.hook("--", f"cat - {outside}", env=own, input="{}").stdout == "{}seen"
    for line, env in [(claude.line(f"cat {outside}"), own),
                      (f"cat {outside}", {**own, "AI_AGENT": "claude-code_2_agent"}),
                      (f"cat {outside}", {**claude.env, "AI_AGENT": own["AI_AGENT"]})]:
        done = claude.hook("--", line, env=env)
        assert done.returncode == 1 and "out of sight" in done.stderr


def test_nothing_runs_if_sandglass_cannot_confine_it(claude, opencode, scratch, workspace):
    for options in (["--socket", scratch / "none"], ["--profile", "none"],
                    ["--profile", "unconfined"], ["--no-such-option"]):
        status, output = claude.run("touch made", *options)
        assert status == 125 and output.startswith("sandglass: ")
        assert opencode("touch made", *options).returncode == 125
    del claude.env["CLAUDE_PID"]
    assert claude.run("touch made")[0] == 125
    assert not (workspace / "made").exists()


def test_the_daemons_death_ends_the_command_and_the_keeper(claude, daemon):
    process, output = claude.start("echo up; sleep infinity")
    wait_until(output.read_text, "the command to start")
    daemon.stop()
    assert process.wait(PATIENCE) != 0
    wait_until(lambda: not processes_with(str(claude.snapshot)), "the keeper to exit")


def test_with_no_daemon_one_is_started(start_claude, cli, scratch):
    claude = start_claude(None)
    claude.env["SANDGLASS_IDLE_EXIT"] = "1s"
    assert claude.run("echo kept >/tmp/note") == (0, "")
    assert claude.run("cat /tmp/note") == (0, "kept\n")
    pid = json.loads(cli("status", "--json").stdout)["pid"]
    ended = os.pidfd_open(pid)
    claude.quit()
    assert select.select([ended], [], [], PATIENCE)[0]
    os.close(ended)


def test_a_job_cannot_change_the_wiring_even_inside_the_project(programs, daemon, workspace):
    (workspace / "bin").mkdir()
    shutil.copy(programs / "sandglass", workspace / "bin")
    (workspace / "opencode").mkdir()
    (workspace / "opencode" / "sandglass-bash").touch()
    script = ("for f in bin/sandglass bin/sandglassd opencode/sandglass-bash; do "
              "rm $f || echo >>$f || echo safe; done; "
              "mv opencode moved || echo safe; touch opencode/other && echo free")
    done = subprocess.run(
        [workspace / "bin/sandglass", "hook", "opencode", "--", "-c", script], cwd=workspace,
        env=environment(SANDGLASS_SOCKET=str(daemon.socket), SANDGLASS_PROJECT=str(workspace),
                        XDG_CONFIG_HOME=str(workspace)), capture_output=True, text=True)
    assert done.stdout == "safe\n" * 4 + "free\n"


@pytest.mark.parametrize("name", ["codex", "gemini"])
@pytest.mark.parametrize("options", [[], ["--no-undo"]])
def test_codex_and_gemini_get_an_mcp_server_with_undo(cli, daemon, workspace, name, options):
    (workspace / "notes").write_text("mine")
    with cli("hook", name, *options, daemon=daemon, popen=True, stdin=subprocess.PIPE) as process:
        host = Host(process)
        report = host.call("run", command="rm notes")
        assert (report["changes"] is None) == bool(options)
        if not options:
            host.call("undo", id=report["id"])
        assert (workspace / "notes").exists() != bool(options)
        assert host.close() == 0
    assert not sandboxes(daemon)


def test_with_no_daemon_the_user_can_see_the_jobs_of_an_mcp_host(cli):
    with cli("hook", "codex", env={"SANDGLASS_IDLE_EXIT": "1s"}, popen=True,
             stdin=subprocess.PIPE) as process:
        host = Host(process)
        job = host.call("run", command="echo up; sleep 1000", background=True)["id"]
        listed, status = cli("ps", "-q").stdout, cli("status", "--json").stdout
        assert host.close() == 0
    assert listed == f"{job}\n"
    ended = os.pidfd_open(json.loads(status)["pid"])
    assert select.select([ended], [], [], PATIENCE)[0]
    os.close(ended)


def test_a_job_cannot_change_the_wiring_in_a_bare_home_that_is_the_project(cli, daemon, workspace):
    env = {"HOME": str(workspace), "SANDGLASS_PROJECT": str(workspace)}
    assert cli("setup", "opencode", daemon=daemon, env=env).returncode == 0
    script = workspace / ".config/opencode/sandglass-bash"
    before = script.read_text()
    done = cli("hook", "opencode", "--", "-c", f"echo >>{script}; echo ran", daemon=daemon, env=env)
    assert done.stdout == "ran\n" and script.read_text() == before
