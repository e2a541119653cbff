"""The commands that show and steer jobs and sandboxes."""

import json
import os
import re
import signal

import pytest

from harness import NOBODY, ROOTLESS, wait_until
from terminal import Terminal

pytestmark = pytest.mark.host
OUR_OWN_ESCAPES = re.compile(rb"\x1b\[(\d+m|H|2K|J|\?(1049|25|7)[hl])")


@pytest.fixture
def sandglass(cli, daemon):
    return lambda *args, **options: cli(*args, daemon=daemon, **options)


@pytest.fixture
def detach(sandglass):
    def start(*args, **options):
        done = sandglass("run", "--detach", *args, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()
    return start


def wait_for_diagnosis(client, job):
    return wait_until(lambda: client.call("job.status", id=job)["diagnosis"], "a diagnosis")


def row_of(output, key):
    return next(line.split() for line in output.splitlines() if line.startswith(key))


def test_detached_job_outlives_the_command_and_wait_gives_its_status(sandglass, detach, workspace):
    job = detach("-c", "until [ -e go ]; do sleep 0.05; done; echo out; echo err >&2; exit 4")
    early = sandglass("wait", "--timeout", "100ms", job)
    assert early.returncode == 124 and "has not ended after 100 ms" in early.stderr
    (workspace / "go").touch()
    assert sandglass("wait", job).returncode == 4
    assert json.loads(sandglass("wait", "--json", job).stdout)["text"] == "out\nerr\n"
    logs = sandglass("logs", job)
    assert (logs.returncode, logs.stdout, logs.stderr) == (0, "out\n", "err\n")


def test_detached_job_that_is_denied_gives_no_id(sandglass):
    done = sandglass("run", "--detach", "--network", "host", "true")
    assert (done.returncode, done.stdout) == (125, "") and "denied" in done.stderr


def test_detach_says_that_it_leaves_its_stdin_unread(sandglass, scratch):
    def says_so(stdin, *options):
        done = sandglass("run", "--detach", *options, "cat", stdin=stdin)
        assert done.returncode == 0 and done.stdout
        return "gets no stdin" in done.stderr

    read_end, write_end = os.pipe()
    with open(read_end, "rb") as pipe:
        assert says_so(pipe), "its writer may just be slow"
        os.write(write_end, b"data")
        os.close(write_end)
        assert says_so(pipe) and says_so(pipe, "--json") and not says_so(pipe, "-n")
        assert pipe.read() == b"data" and not says_so(pipe)
    (scratch / "input").write_text("data")
    with open(scratch / "input") as file, open(os.devnull) as null:
        assert says_so(file) and file.read() == "data"
        assert not says_so(file) and not says_so(null)


def test_ps_lists_running_jobs_and_finished_ones_on_request(sandglass, detach, client):
    running, finished = detach("-c", "echo up; sleep 1000"), detach("true")
    client.result(finished)
    client.read_until(running, "up")
    row = row_of(sandglass("ps").stdout, running)
    assert row[1] == "running" and row[-2:] == ["sleep", "1000"]
    assert row_of(sandglass("ps", "-a").stdout, finished)[1] == "exited"
    assert sandglass("ps", "-q").stdout == f"{running}\n"
    assert [job["id"] for job in json.loads(sandglass("ps", "--json").stdout)["jobs"]] == [running]
    assert sandglass("ps", "-q", uid=NOBODY).stdout == (f"{running}\n" if ROOTLESS else "")


def test_logs_are_exact_off_a_terminal(sandglass, detach, client):
    job = detach("-c", r"printf '\377\0\033[1m'; seq 100000")
    client.result(job)
    expected = b"\377\0\033[1m" + b"".join(b"%d\n" % n for n in range(1, 100001))
    assert sandglass("logs", job, text=False).stdout == expected
    assert sandglass("logs", "-f", job, text=False).stdout == expected


def test_logs_say_what_was_not_kept(cli, start_daemon):
    daemon = start_daemon("profiles.default = { max_spool = '1K', max_output = 0 }")
    job = daemon.client.run("head -c 5000 /dev/zero")["id"]

    def sandglass(*args):
        return cli(*args, daemon=daemon)

    cut, notice = sandglass("logs", job), f"{5000 - 1024} bytes of stdout were not kept"
    assert len(cut.stdout) == 1024 and notice in cut.stderr
    assert notice in sandglass("logs", job, "--grep", "error").stderr
    chunks = [json.loads(line) for line in sandglass("logs", "--json", job).stdout.splitlines()]
    assert chunks[-1]["next_offset"] == 5000


def test_logs_follow_until_the_job_ends(sandglass, detach, workspace):
    job = detach("-c", "echo early; until [ -e go ]; do sleep 0.05; done; echo late")
    with sandglass("logs", "-f", job, popen=True) as process:
        assert process.stdout.readline() == "early\n"
        (workspace / "go").touch()
        assert process.stdout.read() == "late\n"
    assert process.returncode == 0


def test_kill_returns_once_the_jobs_are_gone_and_a_wrong_id_spares_none(sandglass, detach, client):
    jobs = [detach("-c", "trap 'sleep 0.3; exit' TERM; echo up; sleep 1000 & wait") for _ in "ab"]
    for job in jobs:
        client.read_until(job, "up")
    done = sandglass("kill", jobs[0], "nosuch", jobs[1])
    assert done.returncode == 125 and "nosuch" in done.stderr
    assert [client.call("job.status", id=job)["reason"] for job in jobs] == ["cancelled"] * 2


def test_kill_sends_a_chosen_signal(sandglass, detach, client):
    job = detach("-c", "echo up; exec sleep 1000")
    client.read_until(job, "up")
    assert sandglass("kill", "-s", "USR2", job).returncode == 0
    assert sandglass("wait", job).returncode == 128 + signal.SIGUSR2


def test_extend_moves_the_timeout(sandglass, detach, client):
    job = detach("--timeout", "100", "-c", "echo up; sleep 1000")
    client.read_until(job, "up")
    assert sandglass("extend", job, "1m").stdout == "the timeout is now 160 s\n"
    assert client.call("job.status", id=job)["limits"]["timeout_ms"] == 160000


def test_why_draws_the_wait_chain_as_a_tree(sandglass, detach, client):
    job = detach("--stall", "2", "-c", "mkfifo fifo; flock a cat fifo & flock b cat fifo & wait")
    wait_for_diagnosis(client, job)
    report = sandglass("why", job).stdout
    tree = [line.split(" (pid ")[0] for line in report.split("\n\n")[1].splitlines()]
    assert tree == ["bash", "├─ flock", "│  └─ cat", "└─ flock", "   └─ cat"]
    assert re.search(r"^kind +pipe$", report, re.M)
    assert re.search(r"cat \(pid \d+\) waits for .*fifo", report.split("\n\n")[1])
    assert "|  `- cat" in sandglass("why", job, env={"LANG": "C"}).stdout
    assert json.loads(sandglass("why", "--json", job).stdout)["diagnosis"]["processes"]


def test_why_explains_a_finished_job(sandglass, client):
    stalled = client.start("sleep 1000", stall=1)
    exited = client.run("echo 1e999; exit 3")["id"]
    assert "exited with status 3" in sandglass("why", exited).stdout
    message = client.result(stalled)["error"]["message"]
    report = sandglass("why", stalled).stdout
    assert message in report and re.search(r"^sleep \(pid \d+\)", report, re.M)


def test_top_tells_a_busy_job_from_a_quiet_one(sandglass, detach, client):
    quiet = detach("--stall", "2", "sleep", "1000")
    wait_for_diagnosis(client, quiet)
    busy = detach("-c", "echo up; yes")
    client.read_until(busy, "up")

    def shows_it_busy():
        frames = sandglass("top", "--count", "3", "--interval", "200ms").stdout
        frame = frames.split(" quiet\n\n")[-1]
        graphs = {job: [cell for cell in row_of(frame, job) if cell[0] in "▁▂▃▄▅▆▇█"]
                  for job in (quiet, busy)}
        assert row_of(frame, quiet)[1] in ("quiet", "stalled")
        assert [graph[1:] for graph in graphs[quiet]] == ["▁▁", "▁▁"]
        return [graph[1:] != "▁▁" for graph in graphs[busy]] == [True, True]

    wait_until(shows_it_busy, "a frame in which the busy job had a turn")
    assert len(json.loads(sandglass("top", "--json").stdout)["jobs"]) == 2


@pytest.mark.parametrize("key", ["q", "\x03"])
def test_top_gives_the_terminal_back(sandglass, detach, key):
    job = detach("sleep", "1000")
    with Terminal() as terminal:
        before = terminal.mode()
        terminal.start(sandglass, "top").expect(job)
        terminal.type(key)
        assert terminal.finish() == 0
        assert terminal.mode() == before and terminal.screen.endswith(b"\x1b[?1049l")


@pytest.mark.parametrize("view", [["top", "--count", "1"], ["ps"]], ids=["top", "ps"])
def test_a_narrow_terminal_loses_columns_and_keeps_the_command(sandglass, detach, view):
    job = detach("sleep", "1000", "2000", "3000", "4000", "5000", "6000")
    for columns in (32, 50, 64):
        with Terminal(columns=columns) as terminal:
            terminal.start(sandglass, *view, env={"NO_COLOR": "1"}).finish()
            screen = terminal.screen.decode()
        assert max(map(len, screen.splitlines())) <= columns
        assert re.search(rf"^{job} +running .* sleep 100.*\.\.\.\r$", screen, re.M), screen


def test_colour_is_for_terminals_that_want_it(sandglass, detach):
    detach("sleep", "1000")
    assert "\x1b" not in sandglass("ps").stdout
    for variables, coloured in (({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)):
        with Terminal() as terminal:
            terminal.start(sandglass, "ps", env=variables).finish()
            assert (b"\x1b[" in terminal.screen) == coloured


def test_a_jobs_text_cannot_drive_the_terminal(sandglass, detach, client, workspace):
    nasty = "\x1b]0;title\x07\x1b[5A\u009b2J\u202e\x7f\rmark"
    folder = workspace / nasty
    folder.mkdir()
    line = 'printf "$0"; printf "$0" >&2; exec 8>"$0"; flock 8; flock "$0" true 8>&-; true'
    job = detach("--in", "box", "--stall", "2", "bash", "-c", f"# {nasty}\n{line}", nasty,
                 cwd=folder)
    wait_for_diagnosis(client, job)
    assert nasty.encode() in sandglass("logs", job, text=False).stdout

    for view in (["ps"], ["top", "--count", "1"], ["why", job], ["logs", job], ["sandbox", "list"],
                 ["ps", "--json"], ["logs", "--json", job], ["kill", "--json", job],
                 ["logs", "-f", job], ["why", nasty]):
        with Terminal(columns=500) as terminal:
            terminal.start(sandglass, *view).finish()
        shown = OUR_OWN_ESCAPES.sub(b"", terminal.screen).decode().replace("\r\n", "\n")
        assert "mark" in shown, view
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", shown), view
        if "--json" in view:
            assert json.dumps(nasty)[1:-1] in json.dumps(json.loads(shown.splitlines()[0]))


def test_run_in_opens_a_sandbox_once_and_close_ends_it(sandglass, workspace, scratch):
    (workspace / "src").mkdir()
    assert sandglass("run", "--in", "dev", "-c", "echo kept >/tmp/note").returncode == 0
    again = sandglass("run", "--in", "dev", "-c", "cat /tmp/note; pwd", cwd=workspace / "src")
    assert again.stdout == f"kept\n{workspace}/src\n"
    assert sandglass("run", "--in", "dev", "pwd", cwd=scratch).stdout == f"{workspace}\n"
    assert sandglass("run", "--in", "dev", "--workspace", scratch, "pwd").returncode == 125
    assert row_of(sandglass("sandbox", "list").stdout, "dev")[-1] == str(workspace)
    assert sandglass("sandbox", "close", "dev").returncode == 0
    assert json.loads(sandglass("sandbox", "list", "--json").stdout) == {"sandboxes": []}


def test_sandbox_open_fixes_the_profile_for_later_runs(sandglass):
    opened = sandglass("sandbox", "open", "--json", "--profile", "read_only", "--idle-timeout",
                       "5m", "review")
    assert json.loads(opened.stdout)["idle_timeout_ms"] == 300000
    assert sandglass("sandbox", "open", "review").returncode == 125
    assert sandglass("sandbox", "open", "--reuse", "review").returncode == 0
    done = sandglass("run", "--in", "review", "--json", "true")
    assert json.loads(done.stdout)["profile"] == "read_only"
    wider = sandglass("run", "--in", "review", "--json", "--profile", "online", "true")
    assert (wider.returncode, json.loads(wider.stdout)["reason"]) == (125, "denied")


def test_a_first_use_that_policy_denies_prints_a_result_and_opens_nothing(sandglass):
    denied = sandglass("run", "--in", "new", "--json", "--network", "host", "true")
    assert (denied.returncode, json.loads(denied.stdout)["reason"]) == (125, "denied")
    assert json.loads(sandglass("sandbox", "list", "--json").stdout) == {"sandboxes": []}


def test_a_job_whose_sandbox_cannot_be_opened_does_not_run_elsewhere(sandglass):
    failed = sandglass("run", "--in", "new", "--json", "--workspace", "/nonexistent", "true")
    assert (failed.returncode, failed.stdout) == (125, "") and "/nonexistent" in failed.stderr


def test_an_idle_timeout_that_is_cut_down_is_reported(sandglass):
    assert sandglass("sandbox", "open", "--idle-timeout", "20m", "within").stderr == ""
    beyond = sandglass("sandbox", "open", "--idle-timeout", "2h", "beyond")
    assert beyond.returncode == 0 and "the sandbox has 1800 s" in beyond.stderr


@pytest.mark.root
def test_root_closes_another_users_sandbox_by_uid(sandglass):
    assert sandglass("sandbox", "open", "theirs", uid=NOBODY).returncode == 0
    assert row_of(sandglass("sandbox", "list").stdout, "theirs")[2] == str(NOBODY)
    assert sandglass("sandbox", "close", "theirs").returncode == 125
    assert sandglass("sandbox", "close", "--uid", str(NOBODY), "theirs").returncode == 0
    assert "theirs" not in sandglass("sandbox", "list", uid=NOBODY).stdout


def test_under_sudo_a_named_sandbox_is_found_again(sandglass):
    sudo = {"SUDO_UID": str(NOBODY)}
    for _ in range(2):
        assert sandglass("run", "--in", "dev", "id", "-u", env=sudo).stdout == f"{NOBODY}\n"
    assert sandglass("sandbox", "close", "dev", env=sudo).returncode == 0


def test_status_for_people_scripts_and_prometheus(sandglass, daemon):
    daemon.client.run("true")
    assert f"pid {daemon.pid}" in sandglass("status").stdout
    status = json.loads(sandglass("status", "--json").stdout)
    lines = sandglass("status", "--prometheus").stdout.splitlines()
    types = [line.split()[2] for line in lines if line.startswith("# TYPE")]
    samples = [re.fullmatch(r'([a-z_]+)(\{(\w+="[^"]*",?)+\})? [\d.]+', line)
               for line in lines if not line.startswith("#")]
    assert [line.split()[2] for line in lines if line.startswith("# HELP")] == types
    assert all(samples) and {sample[1] for sample in samples} == set(types)
    assert len(set(types)) == len(types) == len(status["gauges"]) + len(status["counters"]) + 3
    assert 'sandglass_jobs_finished_total{reason="exited"} 1' in lines


def test_doctor_passes_here(cli, uid):
    assert cli("doctor", uid=uid).returncode == 0
    assert json.loads(cli("doctor", "--json", uid=uid).stdout)
