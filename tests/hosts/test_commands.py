"""Commands behave as each host expects. Most tests run without set-up too, as their control."""

import re

import pytest

from harness import processes_with, wait_until
from hosts import Claude, Codex, Gemini, OpenCode
from machine import PROJECT

AWKWARD = [
    "it's \"quoted\" \\ \\\\ \\n $HOME ${x:-y} $(id) `id` !! !$ * ? [a] {a,b} ~ # %s %n",
    "a && pwd -P >| /tmp/cwd && eval 'b' < /dev/null; c | d & e",
    "two\n\n\tlines  \nEOF\n'\n",
    "\u00e9 \u65e5\u672c\u8a9e \U0001f600",
    "-c --help -- -",
    "long " * 10_000,
]
# Claude Code refuses a command that has these.
CONTROLS = "\r\n \x1b[31m \x7f \u202e"


@pytest.fixture(params=["with", "without"])
def either(request, host, machine):
    if request.param == "with":
        machine.set_up(host)
    with host(machine) as session:
        yield session


def only(*hosts):
    return pytest.mark.parametrize("host", hosts)


def test_command_text_arrives_unchanged(host, session, machine):
    for number, text in enumerate(AWKWARD + [CONTROLS] * (host is not Claude)):
        quoted = text.replace("'", "'\\''")
        session.shell(f"printf %s '{quoted}' >word{number} # it's a comment")
        session.shell(f"cat >here{number} <<'END'\n{text}\nEND")
        assert machine.path(f"word{number}").read_bytes() == text.encode()
        assert machine.path(f"here{number}").read_bytes() == text.encode() + b"\n"


@only(Claude, OpenCode)
def test_the_model_gets_the_same_answers_as_without_sandglass(host, machine):
    commands = [
        "true", "false", "echo out; exit 42", "echo err >&2; exit 1", "printf 'no newline'",
        "grep -q absent /etc/passwd", "cat", "[[ a == a ]] && echo bash", "echo $# $1",
        "printf 'caf\\xc3\\xa9 \\xff\\n'", "seq -s , 2000", "yes | head -n 2", "umask", "pwd",
        "sh -c 'kill -TERM $$'; echo $?", "cat <(echo substituted)",
        "git status --short", "cd sub && pwd", "pwd", "cd ..; false", "pwd", "export A=1",
        "echo ${A-unset}"]

    def answers():
        with host(machine) as session:
            return {(n, command): session.shell(command) for n, command in enumerate(commands)}
    machine.write("sub/file", "")
    without = answers()
    machine.set_up(host)
    assert answers() == without


@only(Codex, Gemini)
def test_the_model_gets_the_status_and_both_streams_over_mcp(session):
    answer = session.shell("echo $((100 + 1)); echo $((200 + 2)) >&2; pwd; exit 42")
    assert re.search(rf"101.+202.+{PROJECT}.+exited with code 42", answer, re.DOTALL)


@only(Claude)
def test_cd_carries_over_inside_the_project(either, machine):
    either.shell("mkdir \"it's here\" && cd \"it's here\"")
    either.shell("touch inner ../outer; cd /usr")
    either.shell("touch back")
    assert all(machine.path(name).exists() for name in ("it's here/inner", "outer", "back"))


@only(OpenCode)
def test_workdir_chooses_the_folder(either, machine):
    machine.write("sub/file", "")
    either.own_shell("touch inner ../outer", workdir=f"{PROJECT}/sub")
    assert machine.path("sub/inner").exists() and machine.path("outer").exists()


@only(Claude)
def test_the_users_aliases_and_the_hosts_search_tools_work(host, machine):
    machine.write("../.bashrc", "alias greet='echo hello from'\n")
    machine.write("notes.txt", "a needle\n")
    machine.set_up(host)
    with host(machine) as session:
        assert session.shell("greet alias") == "hello from alias"
        for search in ("rg needle .", "grep -r needle .", "find . -name '*.txt'"):
            assert "notes.txt" in session.shell(search)


def test_an_idle_server_serves_later_commands_and_ends_with_the_session(host, machine):
    name = machine.root.name
    machine.write("page", "served\n")
    machine.set_up(host, "--stall 2s")
    with host(machine) as session:
        session.in_background(f"python3 -X {name} -m http.server -b 127.0.0.1 8000")
        session.shell("for i in $(seq 12); do echo $i; sleep 0.5; done")
        assert "served" in session.shell("curl --retry 9 --retry-connrefused 127.0.0.1:8000/page")
        assert processes_with(f"-X {name}")
    wait_until(lambda: not processes_with(f"-X {name}"), "the server to end")


@only(Claude)
def test_a_background_task_may_idle_and_is_read_and_stopped(host, machine):
    name = machine.root.name
    machine.set_up(host, "--stall 2s")
    with host(machine) as session:
        started = session.own_shell(f"echo begun; exec -a {name}-task sleep 1000",
                                    run_in_background=True)
        task, output = re.search(r"ID: (\w+).* written to: (\S+)\. ", started).groups()
        session.shell("for i in $(seq 12); do echo $i; sleep 0.5; done")
        assert "begun" in session.call("Read", {"file_path": output})
        assert "begun" in session.shell(f"cat {output}")
        assert processes_with(f"{name}-task 1000")
        session.call("ToolSearch", {"query": "select:TaskStop"})
        session.call("TaskStop", {"task_id": task})
        wait_until(lambda: not processes_with(f"{name}-task 1000"), "the task to end")


@only(Claude)
def test_the_model_is_told_how_a_background_task_ended(either):
    either.own_shell("exit $((40 + 2))", run_in_background=True)
    wait_until(lambda: either.shell("sleep 0.2") and "exit code 42" in str(either.turn.request),
               "the notification")


@only(OpenCode)
def test_a_timeout_that_the_model_chose_still_ends_the_command(either, machine):
    name = machine.root.name
    answer = either.own_shell(f"echo begun; exec -a {name}-task sleep 1000", timeout=5000)
    assert "begun" in answer and "exceeding timeout" in answer
    wait_until(lambda: not processes_with(f"{name}-task 1000"), "the command to end")


def test_a_session_has_one_sandbox_of_its_own(host, machine):
    machine.set_up(host)
    with host(machine) as session:
        session.shell("echo $((100 + 1)) >/tmp/note")
        session.shell("cp /tmp/note first")
        assert machine.sh("sandglass sandbox list --json").count(f'"{PROJECT}"') == 1
    with host(machine) as session:
        session.shell("cat /tmp/note >second")
    assert machine.path("first").read_text() == "101\n"
    assert machine.path("second").read_text() == ""
    assert not machine.path("/tmp/note").exists()
    wait_until(lambda: PROJECT not in machine.sh("sandglass sandbox list --json"),
               "the sandboxes to close")


def test_the_user_can_undo_a_command(host, machine):
    machine.write("draft", "precious\n")
    machine.set_up(host)
    with host(machine) as session:
        job = re.search(r"(?:sandglass undo|\[job) (\w+)", session.shell("rm draft"))[1]
    assert not machine.path("draft").exists()
    machine.sh(f"sandglass undo {job}")
    assert machine.path("draft").read_text() == "precious\n"
