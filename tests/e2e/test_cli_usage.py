"""Help and usage errors, and that the manual and the completion keep up with the commands."""

import re
import shlex
import subprocess

import pytest

from harness import BUILD, ROOT, environment

pytestmark = pytest.mark.host


def help_of(program, *path):
    return subprocess.run([BUILD / program, *path, "--help"], check=True, text=True,
                          capture_output=True, env=environment()).stdout


def section(text, heading):
    found = re.search(rf"^{heading}:\n((?:.+\n)+)", text, re.M)
    return found[1].splitlines() if found else []


def subcommands(text):
    return [line.split()[0] for line in section(text, "Commands")]


def options(text):
    return re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", text, re.M)


@pytest.fixture(scope="module")
def helps():
    """The help of every command, by its path."""
    def walk(*path):
        text = help_of("sandglass", *path)
        yield path, text
        for name in subcommands(text):
            yield from walk(*path, name)
    found = dict(walk())
    assert "--stall" in options(found[("run",)]) and ("sandbox", "open") in found
    return found


def manual(name):
    return (ROOT / "man" / name).read_text().replace("\\-", "-")


def complete(*words, **variables):
    script = ('. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _sandglass "$1"; '
              'printf "%s\\n" "${COMPREPLY[@]}"')
    done = subprocess.run(["bash", "-c", script, ROOT / "tools/cli/sandglass.bash",
                           BUILD / "sandglass", *words], text=True, capture_output=True, cwd=ROOT,
                          env=environment(**variables))
    assert done.stderr == ""
    return done.stdout.split()


def test_version(cli):
    version = re.search(r"^VERSION := (.*)", (ROOT / "Makefile").read_text(), re.M)[1]
    assert cli("--version").stdout == f"sandglass {version}\n"


def test_help_has_three_spellings(cli, helps):
    assert cli("run", "-h").stdout == cli("help", "run").stdout == helps[("run",)]


def test_every_command_has_examples_whose_options_exist(helps):
    for path, text in helps.items():
        assert section(text, "Examples"), path
        for example in re.findall(r"^  sandglass (.*)", text, re.M):
            words = shlex.split(re.split(r" -- | \| ", example)[0])
            command = max((known for known in helps if tuple(words[:len(known)]) == known), key=len)
            assert {word for word in words if word.startswith("--")} <= set(
                options(helps[command])), example


@pytest.mark.parametrize("args, expected", [
    ([], "a command is missing"),
    (["rnu"], 'did you mean "sandglass run"?'),
    (["frobnicate"], 'unknown command "frobnicate"'),
    (["sandbox"], "sandglass sandbox --help"),
    (["sandbox", "lst"], 'did you mean "sandglass sandbox list"?'),
    (["run"], "nothing to run"),
    (["run", "--timout", "5", "true"], "unknown option --timout; did you mean --timeout?"),
    (["run", "--cpu_time=5", "true"], "did you mean --cpu-time?"),
    (["run", "-json", "true"], "did you mean --json?"),
    (["run", "-z", "true"], "unknown option -z"),
    (["run", "--"], "nothing to run"),
    (["run", "--\x1b[2J\n", "true"], r"unknown option --\x1b[2J\n"),
    (["run", "--stall"], "--stall needs a value"),
    (["run", "--json=yes", "true"], "--json takes no value"),
    (["run", "--stall", "soon", "true"], '--stall: "soon" is not a duration'),
    (["run", "--timeout", "-5", "true"], '--timeout: "-5"'),
    (["run", "--memory", "lots", "true"], '--memory: "lots"'),
    (["run", "--pids", "1.5", "true"], '--pids: "1.5"'),
    (["run", "--cpus", "all", "true"], '--cpus: "all"'),
    (["run", "--on-stall", "kil", "true"], '"kil" is not one of kill|notify'),
    (["run", "--env", "=x", "true"], "names no variable"),
    (["run", "--env", "UNSET", "true"], "UNSET is not set"),
    (["run", "--workspace", "", "true"], "--workspace: the path is empty"),
    (["run", "--socket", "", "true"], "--socket: the path is empty"),
    (["run", "--policy", "", "true"], "--policy: the path is empty"),
    (["policy", "check", ""], "the path is empty"),
    (["policy", "check", "--policy", "a", "b"], "either FILE or --policy"),
    (["run", "--tool", "node_exec", "-p", "1"], "put -- before the tool's own options"),
    (["run", "--profile", "nonesuch", "true"], 'unknown profile "nonesuch"'),
    (["run", "--pids", "0", "true"], "pids"),
    (["run", "-c", "echo", "hello"], 'unexpected argument "hello"'),
    (["run", "--socket", "s", "--policy", "p", "true"], "--socket cannot apply"),
    (["run", "--detach", "--policy", "p", "true"], "outlasts the command"),
    (["--policy", "p", "ps"], "--policy does not apply to ps"),
    (["ps", "extra"], 'unexpected argument "extra"'),
    (["why"], "an argument is missing: sandglass why [OPTIONS] ID"),
    (["why", "nosuch"], "nosuch"),
    (["extend", "abc", "later"], '"later" is not a duration'),
    (["top", "--interval", "0"], "--interval"),
    (["status", "--json", "--prometheus"], "choose one"),
], ids=lambda value: " ".join(value) if isinstance(value, list) else "")
def test_mistake_gets_one_line_that_names_it(cli, daemon, args, expected):
    done = cli(*args, daemon=daemon)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert done.stderr.startswith("sandglass: ") and expected in done.stderr


def test_manual_has_every_command_and_option(helps):
    page = manual("sandglass.1")
    for path, text in helps.items():
        assert subcommands(text) or re.search(rf'^\.SS "?{" ".join(path)}\b', page, re.M), path
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", page)) == {
        option for text in helps.values() for option in options(text)}


def test_daemons_manual_has_every_option():
    expected = set(options(help_of("sandglassd")))
    assert expected and set(re.findall(r"--[a-z][a-z-]+", manual("sandglassd.8"))) == expected


def test_completion_offers_every_command_and_option(helps):
    for path, text in helps.items():
        assert complete(*path, "--") == options(text), path
        if subcommands(text):
            assert complete(*path, "") == subcommands(text), path


def test_completion_offers_values(daemon):
    job = daemon.client.run("true")["id"]
    daemon.client.call("sandbox.open", name="dev", workspace=daemon.workspace)
    socket = {"SANDGLASS_SOCKET": str(daemon.socket)}
    assert complete("run", "--liveness", "s") == ["strict"]
    assert complete("run", "--on-stall", "=", "") == ["kill", "notify"]
    assert complete("setup", "c") == complete("setup", "--remove", "c") == ["claude", "codex"]
    assert complete("setup", "claude", "") == []
    assert complete("run", "--workspace", "examp") == ["examples"]
    assert "sha256sum" in complete("run", "-e", "A", "=", "b", "--stall", "5", "sha256")
    assert complete("run", "cat", "Makef") == ["Makefile"]
    assert complete("run", "cat", "--js") == []
    assert complete("logs", "-f", "", **socket) == complete("kill", "x", "", **socket) == [job]
    assert complete("run", "--in", "", **socket) == ["dev"]
    assert sorted(complete("cp", "Makefile", "de", **socket)) == ["deploy", "dev:"]
    assert complete("sandbox", "close", "d", **socket) == ["dev"]
