"""`sandglass mcp`: its tools, as a model meets them."""

import json
import os
import re
import signal
import subprocess
import uuid

import pytest

from harness import NOBODY, processes_with, wait_until
from mcp_host import Host

pytestmark = pytest.mark.host


@pytest.fixture
def serve(cli):
    hosts = []

    def start(*args, **options):
        hosts.append(Host(cli("mcp", *args, popen=True, stdin=subprocess.PIPE, **options)))
        return hosts[-1]
    yield start
    for host in hosts:
        if host.process.poll() is None:
            assert host.close() == 0, host.process.stderr.read()


@pytest.fixture
def host(serve, daemon):
    return serve(daemon=daemon)


def gate(workspace):
    """A shell line that blocks until the returned function is called."""
    name = f"gate-{uuid.uuid4().hex}"
    os.mkfifo(workspace / name)
    return f"read -r <{name}", lambda: (workspace / name).write_text("\n")


def notes(report):
    return "\n".join(report["notes"])


def test_run_gives_the_output_and_exit_code_as_text_and_as_data(host):
    report = host.call("run", command="echo out; echo err >&2; exit 3")
    assert (report["state"], report["reason"], report["exit_code"]) == ("done", "exited", 3)
    assert report["output"] == "out\nerr\n"
    assert report["text"].startswith(f"out\nerr\n[job {report['id']} exited with code 3 after")
    assert report["failed"]
    assert not host.call("run", argv=["true"])["failed"]


def test_run_takes_arguments_a_folder_variables_and_input(host, workspace):
    (workspace / "sub").mkdir()
    report = host.call("run", argv=["sh", "-c", 'pwd; echo "$A" "$0"; cat', "$(id)"], cwd="sub",
                       env={"A": "é"}, stdin="fed", timeout=None)
    assert report["output"] == f"{workspace}/sub\né $(id)\nfed"


def test_arguments_that_a_model_filled_with_nothing_are_left_out(host):
    report = host.call("run", command="cat", argv=[], tool="", cwd="", env={}, stdin="",
                       stdin_open=True, wait=0)
    assert not host.call("write", id=report["id"], data="", wait=0)["failed"]
    assert host.call("kill", id=report["id"], signal="")["reason"] == "cancelled"


def test_a_script_of_a_mebibyte_is_ordinary(host):
    report = host.call("run", command="wc -c", stdin="x" * 2**20)
    assert report["output"] == f"{2**20}\n"


def test_ten_thousand_arguments_are_ordinary_and_too_many_are_refused(host):
    count = ["sh", "-c", "echo $#", "sh"]
    refused = host.call("run", argv=count + ["a"] * 70_000)
    assert refused["failed"] and "the limit is 65536" in refused["text"]
    assert host.call("run", argv=count + ["a"] * 10_000)["output"] == "10000\n"


def test_a_profile_without_the_shell_is_served(serve, start_daemon):
    policy = "tools.greet.command = ['echo', 'hello']\nprofiles.default.tools = ['greet']"
    host = serve(daemon=start_daemon(policy))
    assert host.call("run", tool="greet")["output"] == "hello\n"


def test_a_long_call_returns_a_job_and_later_reads_give_only_what_is_new(serve, daemon, workspace):
    host = serve("--wait", "300ms", daemon=daemon)
    block, release = gate(workspace)
    report = host.call("run", command=f"echo first; {block}; echo second", wait=1000)
    assert report["state"] != "done" and not report["failed"] and "Use wait" in notes(report)
    assert host.read_until(report, "first") == "first\n"
    assert host.call("wait", id=report["id"], wait=0)["output"] == ""
    release()
    assert host.read_until({**report, "output": ""}, "second") == "second\n"
    ended = wait_until(lambda: host.call("wait", id=report["id"])["reason"], "the end")
    assert ended == "exited"


def test_calls_run_side_by_side(host, workspace):
    os.mkfifo(workspace / "fifo")
    reader = host.begin("run", command="cat fifo")
    writer = host.begin("run", command="echo through >fifo")
    assert host.finish(reader)["output"] == "through\n"
    assert host.finish(writer)["exit_code"] == 0


@pytest.mark.parametrize("seen_before", [False, True])
def test_a_flood_is_cut_to_its_head_and_tail_and_spares_stderr(host, workspace, seen_before):
    block, release = gate(workspace)
    flood = "seq 2000000; echo the error >&2"
    if seen_before:
        started = host.call("run", command=f"echo ready; {block}; {flood}", background=True)
        host.read_until(started, "ready")
        release()
        output = host.call("wait", id=started["id"])["output"]
        omitted = int(re.search(r"\n\[\.\.\. .* (\d+) bytes omitted", output)[1])
        assert omitted + 29990 == sum(len(f"{n}\n") for n in range(1, 2000001))
    else:
        output = host.call("run", command=flood)["output"]
    assert output.startswith("1\n2\n") and output.endswith("\n2000000\nthe error\n")
    assert len(output) < 30200


def test_a_cut_falls_between_characters(host, workspace):
    block, release = gate(workspace)
    started = host.call("run", background=True,
                        command=f"echo ready; {block}; printf '€%.0s' {{1..20000}}; echo")
    host.read_until(started, "ready")
    release()
    head, marker, tail = host.call("wait", id=started["id"])["output"].splitlines()
    assert set(head + tail) == {"€"}
    assert marker == (f"[... use read with id {started['id']}, stream stdout, offset "
                      f"{6 + 3 * len(head)} to see or search the "
                      f"{3 * (20000 - len(head + tail))} bytes omitted ...]")


def test_output_holds_no_escapes_or_invalid_bytes(host):
    report = host.call("run", command=r"printf '\033[31mred\033[0m \377\n'; sleep 1000",
                       background=True)
    assert host.read_until(report, "\n") == "red \ufffd\n"


def test_a_prompt_returns_the_call_and_is_answered_with_write(serve, daemon):
    host = serve("--stall", "1s", "--wait", "1h", daemon=daemon)
    report = host.call("run", command="read -rp 'Name? ' name; echo \"hello $name\"", pty=True)
    assert report["state"] == "running" and report["output"] == "Name? "
    assert report["diagnosis"]["kind"] == "input" and "Use write" in notes(report)
    # However long the model thinks, the job is only reported.
    wait_until(lambda: daemon.client.call("job.status", id=report["id"])["stalled"], "the window")
    assert "hello Ada" in host.read_until(host.call("write", id=report["id"], data="Ada\n"), "llo")


@pytest.mark.parametrize("channel", ["pty", "stdin_open"])
def test_a_prompt_is_told_before_the_job_would_count_as_quiet(host, channel):
    report = host.call("run", command="sleep 1.5; echo asking; read -r", **{channel: True})
    assert report["diagnosis"]["kind"] == "input" and report["output"] == "asking\n"
    assert report["quiet_ms"] < 10000


def test_a_repl_is_driven_with_write(host):
    report = host.call("run", argv=["python3", "-q"], pty=True, background=True)
    host.read_until(report, ">>> ")
    host.read_until(host.call("write", id=report["id"], data="6 * 7\n"), "42\n>>> ")
    host.call("write", id=report["id"], eof=True)
    assert host.call("wait", id=report["id"])["exit_code"] == 0


def test_write_says_why_a_job_takes_no_input(host):
    closed = host.call("run", command="sleep 1000", wait=0)
    assert "stdin_open or pty" in host.call("write", id=closed["id"], data="x")["text"]
    reader = host.call("run", command="cat; sleep 1000", stdin_open=True, wait=0)
    host.read_until(host.call("write", id=reader["id"], data="a\n", eof=True), "a\n")
    again = host.call("write", id=reader["id"], data="b\n")
    assert again["failed"] and "closed" in again["text"]


def test_a_background_job_may_idle_and_any_other_is_stopped_with_the_cause_told(serve, daemon):
    host = serve("--stall", "1s", daemon=daemon)
    idle = host.call("run", command="sleep 1000", background=True, wait=0)
    hung = host.call("run", command="sleep 2000", wait=0)
    assert daemon.client.result(hung["id"])["reason"] == "stalled"
    news = wait_until(lambda: notes(host.call("run", command="true")), "the news")
    assert hung["id"] in news and "stalled" in news and "sleep" in news
    assert host.call("run", command="true")["notes"] == []
    wait_until(lambda: daemon.client.call("job.status", id=idle["id"])["stalled"], "the window")
    assert [job["id"] for job in host.call("list")["jobs"] if job["state"] == "running"] \
        == [idle["id"]]


def test_a_server_in_the_foreground_returns_the_call_with_advice(serve, daemon):
    host = serve("--stall", "4s", "--wait", "1h", daemon=daemon)
    report = host.call("run", argv=["python3", "-Sc", "import socket; "
                                    "socket.create_server(('127.0.0.1', 8123)).accept()"])
    assert report["diagnosis"]["kind"] == "listening" and "with background" in notes(report)


def test_what_a_command_left_running_is_named(host):
    report = host.call("run", command="sleep 1000 & until pgrep -x sleep; do :; done")
    assert "`sleep 1000`" in notes(report) and "background" in notes(report)


def test_kill_stops_a_job_or_only_signals_it(host):
    report = host.call("run", background=True, command="trap 'echo hup' HUP; "
                       "trap 'echo bye; exit' TERM; echo ready; while :; do sleep 9 & wait; done")
    host.read_until(report, "ready")
    host.read_until(host.call("kill", id=report["id"], signal="SIGHUP"), "hup")
    assert host.call("kill", id=report["id"], signal="SIGNOPE")["failed"]
    killed = host.call("kill", id=report["id"])
    assert killed["reason"] == "cancelled" and "bye" in killed["output"] and not killed["failed"]


def test_progress_rises_and_goes_only_to_a_call_that_asked(host, workspace):
    block, release = gate(workspace)
    host.begin("run", command="sleep 1000")
    call = host.begin("run", {"progressToken": "t"}, command=block)
    seen = [host.take(lambda message: "method" in message)["params"] for _ in range(2)]
    release()
    assert host.finish(call)["exit_code"] == 0
    assert [params["progressToken"] for params in seen] == ["t", "t"]
    assert seen[0]["progress"] < seen[1]["progress"] and "running" in seen[1]["message"]


def test_cancelling_run_stops_its_job_and_cancelling_wait_does_not(host, daemon):
    kept = host.call("run", command="sleep 1000", wait=0)["id"]
    calls = [host.begin("wait", id=kept), host.begin("run", command="sleep 2000")]
    doomed = host.call("list")["jobs"][1]["id"]
    for call in calls:
        host.cancel(call)
    assert daemon.client.result(doomed)["reason"] == "cancelled"
    assert [job["state"] for job in host.call("list")["jobs"]] == ["running", "done"]
    assert host.unclaimed == []


def test_the_model_cannot_leave_the_profile_and_workspace(serve, daemon, scratch, workspace):
    host = serve("--profile", "read_only", daemon=daemon)
    for name, value in [("profile", "default"), ("workspace", "/srv"), ("user", "root"),
                        ("network", "host"), ("sandbox", "other"), ("detach", True)]:
        report = host.call("run", command="touch made", **{name: value})
        assert report["failed"] and f'no argument "{name}"' in report["text"]
    assert "Read-only" in host.call("run", command="touch made")["output"]
    assert not (workspace / "made").exists()

    host = serve(daemon=daemon)
    assert host.call("run", command="touch made")["exit_code"] == 0
    for cwd in (str(scratch), ".."):
        host.call("run", command="touch escaped", cwd=cwd)
    assert not (scratch / "escaped").exists()


def test_the_model_reaches_only_this_servers_jobs(host, daemon):
    other = daemon.client.start("cat", stdin_open=True)
    for name, arguments in [("wait", {}), ("write", {"eof": True}), ("kill", {})]:
        report = host.call(name, id=other, **arguments)
        assert report["failed"] and "there is no job" in report["text"]
    assert host.call("list")["jobs"] == []
    assert daemon.client.call("job.status", id=other)["state"] == "running"


def test_a_job_that_needs_approval_waits_for_a_person(serve, start_daemon):
    daemon = start_daemon('[tools.deploy]\ncommand = ["/bin/echo", "deployed"]\napproval = true\n'
                          'description = "Ship it"\n')
    host = serve("--wait", "1h", daemon=daemon)
    assert "deploy (Ship it)" in host.result(host.send("tools/list"))["tools"][0]["description"]
    report = host.call("run", tool="deploy", argv=["v1"])
    assert report["state"] == "pending_approval" and "sandglass approve" in notes(report)
    daemon.client.call("job.approve", id=report["id"])
    assert host.call("wait", id=report["id"])["output"] == "deployed v1\n"


def test_a_refusal_names_its_rule(serve, start_daemon):
    host = serve(daemon=start_daemon('[profiles.default]\ndisallowed_tools = ["npm_*"]\n'))
    denied = host.call("run", tool="npm_exec")
    assert denied["failed"] and denied["reason"] == "denied" and "disallowed" in denied["text"]


def test_a_call_sets_its_own_clocks(serve, daemon):
    host = serve("--stall", "1m", daemon=daemon)
    calls = [host.begin("run", command="sleep 1000", **{key: 1}) for key in ("timeout", "stall")]
    assert [host.finish(call)["reason"] for call in calls] == ["timed_out", "stalled"]


def test_calls_share_a_sandbox_that_no_other_server_sees(serve, daemon, workspace):
    os.chown(workspace, NOBODY, NOBODY)
    first, second = (serve(daemon=daemon, uid=NOBODY) for _ in range(2))
    first.call("run", command="id -u >/tmp/note")
    assert first.call("run", command="cat /tmp/note")["output"] == f"{NOBODY}\n"
    assert second.call("run", command="cat /tmp/note")["exit_code"] == 1


def test_a_sandbox_that_closed_is_replaced_and_the_model_is_told(host, daemon):
    assert host.call("run", command="touch /tmp/note")["notes"] == []
    [sandbox] = daemon.client.call("sandbox.list")["sandboxes"]
    daemon.client.call("sandbox.close", name=sandbox["name"])
    report = host.call("run", command="test -e /tmp/note")
    assert report["exit_code"] == 1 and "is a new one" in notes(report)


def test_a_profile_without_namespaces_runs_without_a_sandbox(serve, daemon):
    host = serve("--profile", "unconfined", daemon=daemon)
    assert host.call("run", command="echo free")["output"] == "free\n"
    assert daemon.client.call("sandbox.list")["sandboxes"] == []


def test_it_outlives_a_restart_of_the_daemon(host, daemon, start_daemon):
    job = host.call("run", command="sleep 1000", background=True, wait=0)["id"]
    daemon.stop()
    assert host.call("wait", id=job)["reason"] == "cancelled"
    assert wait_until(lambda: str(daemon.socket) in host.call("run", command="true")["text"],
                      "the error to name the socket")
    start_daemon(folder=daemon.folder)
    report = host.call("run", command="echo back")
    assert report["output"] == "back\n" and "is a new one" in notes(report)


@pytest.mark.parametrize("ending", ["stdin", signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("private", [False, True], ids=["shared", "private"])
def test_nothing_is_left_when_the_server_ends(serve, daemon, ending, private):
    host = serve(daemon=None if private else daemon)
    marker = uuid.uuid4().hex
    for background in (True, False):
        host.begin("run", command=f"exec -a {marker}-$((1+1)) sleep 1000", background=background)
    wait_until(lambda: len(processes_with(f"{marker}-2")) == 2, "both jobs")
    if ending == "stdin":
        assert host.close() == 0
        assert not processes_with(marker)
    else:
        host.process.send_signal(ending)
        host.process.wait()
    wait_until(lambda: not processes_with(marker), "the jobs to end")
    wait_until(lambda: not daemon.client.call("sandbox.list")["sandboxes"], "the sandbox to close")


@pytest.mark.parametrize("value, cause", [
    ('}"\\' * 2**20, "at most 4 MiB"), ("half \ud83d", "Unicode"), (10**30, "too big"),
], ids=["oversized", "surrogate", "integer"])
def test_a_call_that_cannot_be_read_is_refused_by_its_id_and_the_next_served(host, value, cause):
    params = {"name": "run", "arguments": {"stdin": value, "id": 1}}
    host.write(json.dumps({"method": "tools/call", "params": params, "jsonrpc": "2.0", "id": "x"}))
    refusal = host.take(lambda message: "error" in message)
    assert refusal["id"] == "x" and cause in refusal["error"]["message"]
    assert host.call("run", command="echo next")["output"] == "next\n"
    assert host.unclaimed == []


@pytest.mark.parametrize("args, named", [
    (["--profile", "nonesuch"], "nonesuch"),
    (["--workspace", "/no/such/folder"], "/no/such/folder"),
    (["--wait", "soon"], "soon"),
    (["--pids", "99999"], "more than profiles.default.pids allows"),
    (["--memory", "512"], "512 B is out of range"),
    (["--sandbox-mode", "none"], "more than profiles.default.sandbox_mode allows"),
    (["--profile", "unconfined", "--network", "none"], "needs a sandbox"),
    (["--socket", "/no/such/socket"], "/no/such/socket"),
    (["--policy", "/no/such/policy"], "/no/such/policy"),
    (["--policy", "/dev/null", "--socket", "/no/such/socket"], "--socket"),
])
def test_a_wrong_command_line_fails_at_the_start_in_one_line(cli, daemon, args, named):
    done = cli("mcp", *args, daemon=daemon)
    assert (done.returncode, done.stdout) == (125, "")
    assert named in done.stderr and done.stderr.count("\n") == 1
