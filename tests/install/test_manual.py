"""The manual's commands and snippets work as they are written, for a user who has sudo.

test_remote.py has those that need ssh, systemd.sh those that need systemd, and tests/pool those
that need Kubernetes.
"""

import json
import re
import shutil
import subprocess

import pytest

from daemon_parts import ending
from harness import BUILD, ROOT, SYSTEM_PATH, environment
from manual import blocks_in, built, the_block

APP = "/home/me/src/app"
MAKEFILE = "all:\n\ttouch built\ntest:\n\t@echo tests pass\n"
PACKAGE_JSON = '{"scripts": {"test": "make test"}}'
SHOWN_ID = "7k2m9q"
C_HEAD = "#include <err.h>\n#include <sandglass.h>\n#include <stdio.h>\nint main(void) {\n"

# These would build or test the project again, so only their targets are checked.
MAKE_TARGET = re.compile(r"^(?:sudo (?:env \S+ )?)?make ([a-z][a-z0-9-]*)", re.M)
BUILDING = [block for block in blocks_in("sh") if MAKE_TARGET.search(block.text)]
REMOTE = blocks_in("sh", "ssh buildhost") + blocks_in("sh", "kubectl apply")
ALONE = [block for block in blocks_in("sh") if block.page == "docs/rootless.md"]
FROM_CHECKOUT = [block for block in blocks_in("sh", "build/") if block not in BUILDING]
INSTALLED = [block for block in blocks_in("sh")
             if block not in BUILDING + REMOTE + ALONE + FROM_CHECKOUT]


def each(blocks):
    return pytest.mark.parametrize("block", blocks, ids=str)


def skip_without_node(text):
    if re.search("node|npm|mjs", text) and not shutil.which("npm", path=SYSTEM_PATH):
        pytest.skip("Node is not installed for all users")


def unpack_clients(machine):
    """Puts both packages where APP finds them. test_clients.py installs them as a user would."""
    shutil.unpack_archive(built("whl"), machine.path("/usr/lib/python3/dist-packages"), "zip")
    modules = machine.path(f"{APP}/node_modules")
    shutil.unpack_archive(built("tgz"), modules)
    (modules / "package").rename(modules / "sandglass")


@pytest.fixture
def app(machine):
    """The user `me` has a small project in APP. Gives a function that runs a script there."""
    machine.add_user("me")
    machine.add_sudo_rule("me ALL=(ALL) NOPASSWD: ALL\n")
    shutil.copytree(ROOT / "examples", machine.path(f"{APP}/examples"))
    machine.path(f"{APP}/Makefile").write_text(MAKEFILE)
    machine.path(f"{APP}/package.json").write_text(PACKAGE_JSON)
    machine.run("chown -R me: /home/me")
    return lambda script, **options: machine.run(
        f"export USER=me HOME=/home/me; cd {APP}\n{script}", "me", **options)


@pytest.fixture
def checkout(machine, app):
    """The same with nothing installed, and what `make` builds in APP."""
    shutil.copytree(ROOT / "include", machine.path(f"{APP}/include"))
    build = machine.path(f"{APP}/build")
    build.mkdir()
    for name in ("sandglass", "sandglassd", "libsandglass.so", "libsandglass.so.0"):
        shutil.copy(BUILD / name, build)
    flags = (BUILD / "sandglass.pc").read_text()
    (build / "sandglass.pc").write_text(
        flags.replace(str(BUILD), f"{APP}/build").replace(f"{ROOT}/include", f"{APP}/include"))
    machine.run("chown -R me: /home/me")
    return app


@pytest.fixture
def member(installed, app):
    """The same with the package installed, and a daemon that has served `me` once."""
    installed.run("usermod -aG sandglass me")
    installed.start_daemon()
    app("sandglass run true")
    return app


def test_every_make_target_exists():
    rules = subprocess.run(["make", "--print-data-base", "--question", "Makefile"], cwd=ROOT,
                           env=environment(), text=True, capture_output=True).stdout
    named = {target for block in BUILDING for target in MAKE_TARGET.findall(block.text)}
    assert "demo" in named and named <= set(re.search(r"^\.PHONY: (.*)", rules, re.M)[1].split())


def test_the_package_installs_as_described(machine, checkout, package):
    shutil.copy(package, machine.path(f"{APP}/build"))
    after_the_build = the_block("docs/operating.md", "make deb").text.split("make deb\n")[1]
    assert "Jobs can run here" in checkout(after_the_build)
    machine.start_daemon()
    assert checkout("sandglass run whoami") == "me\n"


def test_the_tarball_installs_as_described(machine, checkout):
    shutil.copy(max(BUILD.glob("sandglass-*.tar.gz")), machine.path(f"{APP}/build"))
    checkout(the_block("docs/operating.md", "make dist").text.split("make dist\n")[1])
    machine.run("usermod -aG sandglass me")
    machine.start_daemon()
    assert checkout("sandglass run whoami") == "me\n"


@each(FROM_CHECKOUT)
def test_commands_for_a_checkout_succeed(checkout, block):
    checkout(block.text)


@each(ALONE)
def test_commands_succeed_with_no_daemon_installed(checkout, block):
    assert "Jobs can run here" in checkout(f"PATH={APP}/build:$PATH\n{block.text}")


def test_a_lasting_daemon_does_not_outlive_the_machine(machine, checkout):
    checkout("build/sandglass run --in dev true")
    with ending(json.loads(checkout("build/sandglass status --json"))["pid"]):
        machine.stop()


@each(INSTALLED)
def test_commands_succeed(machine, member, block):
    skip_without_node(block.text)
    if block.page.startswith("examples/"):
        unpack_clients(machine)
        member(f"cp {block.page} .")
    assert '"error":{' not in member(block.text)


@each(blocks_in("console"))
def test_a_transcript_prints_the_words_shown(member, block):
    """A line of three dots stands for any lines, and 7k2m9q for the first job's id."""
    member("git init -q; git add .; git -c user.name=me -c user.email=me@example.test commit -qm a"
           "; touch .env notes.txt; mkdir ../lib; echo 'int util(void);' >../lib/util.h")
    job = SHOWN_ID
    assert block.text.startswith("$ ")
    for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.M):
        status = 123 if ": stalled: " in shown else 1 if ": blocked: " in shown else 0
        printed = member(line.replace(SHOWN_ID, job), status=status)
        pattern = re.escape(re.sub(r"pid \d+", "pid", shown)).replace(re.escape("...\n"), "(?s:.*)")
        found = re.fullmatch(pattern.replace(SHOWN_ID, r"(\w{6})"),
                             re.sub(r"pid \d+", "pid", printed))
        assert found, printed
        job = found[1] if found.groups() and job == SHOWN_ID else job


@each(blocks_in("python"))
def test_python_snippet_runs_a_job(machine, member, block):
    unpack_clients(machine)
    machine.path(f"{APP}/snippet.py").write_text(block.text)
    assert member("python3 snippet.py") == "exited 0 tests pass\n\n"


@each(blocks_in("js"))
def test_javascript_snippet_runs_a_job(machine, member, block):
    """One that only builds an agent is given a line that calls its adapter."""
    skip_without_node("node")
    unpack_clients(machine)
    ending, printed = "", "exited 0 tests pass\n\n"
    if "SandglassShell" in block.text:
        shutil.copytree(BUILD / "node/node_modules", machine.path(f"{APP}/node_modules"),
                        dirs_exist_ok=True)
        ending = "console.log((await shell.run({commands: ['make test']})).output[0].stdout)"
        printed = "tests pass\n\n"
    machine.path(f"{APP}/snippet.mjs").write_text(block.text + ending)
    assert member("node snippet.mjs") == printed


@pytest.mark.parametrize("example", ["run.py", "run.mjs"])
def test_script_examples_pass_on_the_variables_that_the_profile_allows(machine, member, example):
    skip_without_node(example)
    unpack_clients(machine)
    line = f"TZ=UTC0 SECRET=$'\\xff' examples/{example} 'echo $TZ $SECRET'"
    assert member(line) == "UTC0\n"


@each(blocks_in("c"))
def test_c_snippet_runs_a_job(machine, member, block):
    machine.path(f"{APP}/snippet.c").write_text(C_HEAD + block.text + "}\n")
    output = member("cc -Wall -Werror snippet.c $(pkg-config --cflags --libs sandglass); ./a.out")
    assert output == "exited: tests pass\n"


@each(blocks_in("json", "mcpServers"))
def test_mcp_configuration_starts_a_server(machine, member, block):
    server = json.loads(block.text)["mcpServers"]["sandglass"]
    host = machine.mcp_host([server["command"], *server["args"]], "me")
    assert host.call("run", command="make test")["output"] == "tests pass\n"
    assert host.close() == 0


@each(blocks_in("toml"))
def test_policy_snippet_loads(machine, member, block):
    machine.path("/etc/sandglass/policy.toml").write_text(block.text)
    member("sandglass policy check; sudo sandglass policy reload")


def test_the_installed_policy_loads_with_its_suggestions_taken(member):
    member(r"sudo sed -i 's/^#\([[a-z]\)/\1/' /etc/sandglass/policy.toml; "
           "sudo sandglass policy reload")
    assert "approval = true" in member("sandglass policy show --tool agent")
