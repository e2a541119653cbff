"""`sandglass setup` edits a user's settings and nothing else. tests/hosts has the real hosts."""

import json
import os
import random
import re
import shutil
import subprocess
import tomllib

import pytest

from harness import NOBODY, ROOTLESS, as_user, environment
from sandboxing import after_mounting, with_home
from settings_samples import random_settings

pytestmark = pytest.mark.host

SETTINGS = {"claude": ".claude/settings.json", "codex": ".codex/config.toml",
            "gemini": ".gemini/settings.json", "opencode": ".config/opencode/opencode.json"}
every_host = pytest.mark.parametrize("host", SETTINGS)
STRING = r'("(?:\\.|[^"\\])*")'


class User:
    """A plain user with a scratch home, and by default no daemon."""

    def __init__(self, scratch, programs):
        self.home, self.with_passwd = with_home(scratch, NOBODY)
        self.program = programs / "sandglass"
        self.env = {"HOME": str(self.home), "SANDGLASS_SOCKET": str(scratch / "none")}

    def run(self, *args, uid=NOBODY, prefix=(), **env):
        if prefix and uid and not ROOTLESS:
            prefix = [*prefix, "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        return subprocess.run([*prefix, self.program, *args], env=environment(**self.env | env),
                              cwd=self.home, capture_output=True, text=True,
                              **({} if prefix else as_user(uid)))

    def setup(self, *args, **options):
        done = self.run("setup", *args, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def is_refused(self, *args, **options):
        """Returns the one line that says why."""
        before = self.tree()
        done = self.run("setup", *args, **options)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
        assert self.tree() == before
        return done.stderr

    def path(self, name):
        return self.home / SETTINGS.get(name, name)

    def write(self, name, text):
        path = self.path(name)
        subprocess.run(["mkdir", "-p", path.parent], check=True, **as_user(NOBODY))
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        os.chown(path, NOBODY, NOBODY)
        return path

    def text(self, name):
        return self.path(name).read_bytes().decode()

    def value(self, host):
        text = self.text(host).removeprefix("\ufeff")
        if host == "codex":
            return tomllib.loads(text)
        for extra in {"claude": [], "gemini": [r"//.*|/\*.*?\*/"]}.get(
                host, [r"//.*|/\*.*?\*/", r",(?=\s*[]}])"]):
            text = re.sub(f"{STRING}|{extra}", lambda found: found[1] or "", text)
        return json.loads(text)

    def tree(self):
        return {path: (path.lstat().st_mode, path.lstat().st_uid,
                       path.is_file() and path.read_bytes()) for path in self.home.rglob("*")}


@pytest.fixture
def user(scratch, programs):
    return User(scratch, programs)


def holds(value, part, replaced=("shell", "shell_tool", "BASH_MAX_TIMEOUT_MS")):
    if isinstance(part, dict):
        return all(key in replaced or holds(value[key], item) for key, item in part.items())
    return value[:len(part)] == part if isinstance(part, list) else value == part


def is_set_up(user, host):
    value = user.value(host)
    if host == "claude":
        return (os.access(value["env"]["CLAUDE_CODE_SHELL_PREFIX"], os.X_OK)
                and value["env"]["BASH_MAX_TIMEOUT_MS"] == "86400000"
                and value["hooks"]["PostToolUse"][-1]["matcher"] == "Bash")
    if host == "opencode":
        return os.access(value["shell"], os.X_OK)
    server = value["mcp_servers" if host == "codex" else "mcpServers"]["sandglass"]
    return (server["command"] == str(user.program) and server["args"][:2] == ["hook", host]
            and (value["features"]["shell_tool"] is False if host == "codex"
                 else "run_shell_command" in value["tools"]["exclude"]))


@every_host
def test_an_empty_home_is_set_up_and_emptied_again(user, host):
    planned = user.setup(host, "--dry-run")
    assert not user.tree()
    shown = user.setup(host)
    assert is_set_up(user, host) and f"{user.path(host)}\n  + " in shown
    assert planned.split("\n\n")[0] == shown.split("\n\n")[0]
    assert all(mode & 0o077 == 0 for mode, _, _ in user.tree().values())
    before = {path: path.stat().st_ino for path in user.tree()}
    assert "set up already" in user.setup(host)
    assert before == {path: path.stat().st_ino for path in user.tree()}
    assert "no longer set up" in user.setup(host, "--remove") and not user.tree()
    assert "is not set up" in user.setup(host, "--remove") and not user.tree()


@every_host
def test_any_layout_keeps_its_values_and_gets_its_bytes_back(user, host):
    chance = random.Random(host)
    for _ in range(25):
        value, text = random_settings(chance, host)
        user.write(host, text)
        assert user.value(host) == value
        user.setup(host)
        assert is_set_up(user, host) and holds(user.value(host), value), text
        assert "\r\n" not in text or not re.search(r"(?<!\r)\n", user.text(host))
        user.setup(host, "--remove")
        assert user.text(host) == text


@pytest.mark.parametrize("host, before, after", [
    ("opencode", '{\n\t"a": 1 // one\n}', '{\n\t"a": 1, // one\n\t"shell": "SHELL"\n}'),
    ("opencode", '{\n    "a": 1,\n}\n', '{\n    "a": 1,\n    "shell": "SHELL",\n}\n'),
    ("opencode", '{"shell": /* z */ "zsh"}', '{"shell": /* z */ "SHELL"}'),
    ("opencode", '{"shell": 1, "sh\\u0065ll": 2}', '{"shell": 1, "sh\\u0065ll": "SHELL"}'),
    ("opencode", "", '{\n  "shell": "SHELL"\n}\n'),
    ("codex", "[features] # f\na = 1\n\n# m\n[b]\n",
     "[features] # f\na = 1\nshell_tool = false\nunified_exec = false\n\n# m\n[b]\n\n"
     "[mcp_servers.sandglass]\ncommand = ..."),
])
def test_what_is_added_follows_the_files_layout(user, host, before, after):
    user.write(host, before)
    user.setup(host)
    after = after.replace("SHELL", f"{user.path(host).parent}/sandglass-bash")
    assert re.fullmatch(re.escape(after).replace(r"\.\.\.", ".*"), user.text(host), re.S)
    user.setup(host, "--remove")
    assert user.text(host) == before


@pytest.mark.parametrize("host, text, reason", [
    ("claude", '{\n  "a": 1\n  "b": 2\n}', "line 3, column 3: expected a comma or }"),
    ("claude", '{"é": 1 // c\n}', "line 1, column 9: the host allows no comment"),
    ("claude", '{"env": []}', "line 1, column 2: expected this to hold keys"),
    ("claude", '{"hooks": {"PostToolUse": {}}}', "column 12: expected an array"),
    ("claude", "[]", "line 1, column 1: expected {"),
    ("claude", "{}".encode("utf-16"), "save it as UTF-8"),
    ("claude", '{"a":' * 200, "nests too deeply"),
    ("claude", " " * (5 << 20), "too large: the limit is 4"),
    ("gemini", '{"a": 1,\n}', "line 1, column 8: the host allows no comma"),
    ("gemini", '{"a": “b”}', "column 7: expected a value"),
    ("opencode", '{"a": "C:\\dir"}', "column 11: this is not an escape"),
    ("opencode", '{"a": [', "the file ends too soon"),
    ("codex", "[a]\n[b]\n[a]\n", "line 3, column 3: this table is defined already"),
    ("codex", "a = 1\na = 2\n", "line 2, column 3: this key has its value already"),
    ("codex", "a\xa0= 1", "line 1, column 2: expected =, but found U+00A0"),
    ("codex", "a = 1\rb = 2\r", "line 1, column 6: a line must end in LF or CRLF"),
    ("codex", "model = o3\n", "line 1, column 9: expected a value"),
    ("codex", 'a = "b\nc = 1\n', "line 1, column 7: a string is not closed"),
], ids=lambda value: value[:24] if isinstance(value, str) else "")
def test_a_file_that_cannot_be_edited_is_left_with_the_reason(user, host, text, reason):
    user.write(host, text)
    message = user.is_refused(host)
    assert str(user.path(host)) in message and reason in message


def test_removal_keeps_what_has_been_changed_since(user):
    user.write("claude", '{"env": {"BASH_MAX_TIMEOUT_MS": "5", "BASH_DEFAULT_TIMEOUT_MS": "4"}}')
    assert '- env.BASH_MAX_TIMEOUT_MS = "5"' in user.setup("claude")
    value = user.value("claude")
    value["env"] |= {"BASH_DEFAULT_TIMEOUT_MS": "7", "A": "b"}
    value["hooks"]["PostToolUse"].append({"matcher": "Edit"})
    user.write("claude", json.dumps(value, sort_keys=True, indent=1))
    assert 'changed since: env.BASH_DEFAULT_TIMEOUT_MS = "7"' in user.setup("claude", "--remove")
    assert user.value("claude") == {
        "env": {"BASH_MAX_TIMEOUT_MS": "5", "BASH_DEFAULT_TIMEOUT_MS": "7", "A": "b"},
        "hooks": {"PostToolUse": [{"matcher": "Edit"}]}}


def test_an_edited_script_is_neither_replaced_nor_removed(user):
    user.setup("opencode")
    plugin = user.write(".config/opencode/plugins/sandglass.js", "// mine\n")
    assert "move it away" in user.is_refused("opencode")
    assert "changed since" in user.setup("opencode", "--remove")
    assert [path for path in user.tree() if path.is_file()] == [plugin]


def test_a_longer_timeout_stays(user):
    user.write("claude", '{"env": {"BASH_MAX_TIMEOUT_MS": "99000000"}}')
    user.setup("claude")
    assert user.value("claude")["env"]["BASH_MAX_TIMEOUT_MS"] == "99000000"


def test_the_mcp_server_goes_whole_or_stays_whole(user):
    """Codex refuses to start with half a server."""
    user.write("codex", "a = 1\n")
    user.setup("codex")
    user.write("codex", user.text("codex") + '[b]\n[mcp_servers.sandglass.tools.run]\nc = "d"\n')
    user.setup("codex", "--stall", "1m")
    assert user.value("codex")["mcp_servers"]["sandglass"]["tools"] == {"run": {"c": "d"}}
    user.setup("codex", "--remove")
    assert user.text("codex") == "a = 1\n[b]\n"
    user.setup("codex")
    user.write("codex", user.text("codex").replace('"codex"]', '"codex", "--no-undo"]'))
    servers = user.value("codex")["mcp_servers"]
    assert "changed since" in user.setup("codex", "--remove")
    assert user.value("codex") == {"a": 1, "b": {}, "mcp_servers": servers}


@every_host
def test_settings_that_came_without_their_record_can_be_removed(user, host):
    user.write(host, "a = 1\n" if host == "codex" else '{"a": 1}')
    user.setup(host)
    (user.path(host).parent / "sandglass-setup.json").unlink()
    user.setup(host)
    user.setup(host, "--remove")
    assert user.value(host) == {"a": 1}
    assert [path for path in user.tree() if path.is_file()] == [user.path(host)]


@pytest.mark.parametrize("record, reason", [('{"version": 2}', "later version"), ("{", "damaged")])
def test_a_record_that_cannot_be_read_stops_everything(user, record, reason):
    user.setup("codex")
    assert json.loads(user.text(".codex/sandglass-setup.json"))["version"] == 1
    user.write(".codex/sandglass-setup.json", record)
    assert reason in user.is_refused("codex") and reason in user.is_refused("codex", "--remove")


@pytest.mark.parametrize("host, name, text, harmless", [
    ("claude", "claude", '{"sandbox": {"enabled": true}}', '{"sandbox": {"enabled": false}}'),
    ("claude", "claude", '{"env": {"CLAUDE_CODE_SHELL_PREFIX": "/jail"}}', '{"env": {}}'),
    ("codex", "codex", 'sandbox_mode = "read-only"', 'sandbox_mode = "workspace-write"'),
    ("codex", "codex", '[mcp_servers.sandglass]\ncommand = "sandglass"\nargs = ["mcp"]\n', ""),
    ("codex", ".codex/rules/a.rules", "prefix_rule(pattern=['rm'], decision='forbidden')",
     'prefix_rule(pattern=["ls"], decision="allow")'),
    ("gemini", "gemini", '{"tools": {"exclude": ["run_shell_command(rm)"]}}',
     '{"tools": {"exclude": ["web_fetch"]}}'),
    ("gemini", ".gemini/policies/a.toml", 'toolName = "run_shell_command"\ndecision = "deny"',
     'toolName = "run_shell_command"\ndecision = "allow"'),
])
def test_a_rule_that_would_no_longer_hold_needs_force(user, host, name, text, harmless):
    user.write(name, text)
    assert "--force" in user.is_refused(host)
    user.setup(host, "--force")
    assert is_set_up(user, host) and "set up already" in user.setup(host)
    user.setup(host, "--remove")
    assert user.text(name) == text
    user.write(name, harmless)
    user.setup(host)


@pytest.mark.parametrize("host, text, control", [
    ("gemini", '{"mcp": {"allowed": ["a"]}}', '{"mcp": {"allowed": ["a", "sandglass"]}}'),
    ("gemini", '{"mcp": {"excluded": ["sandglass"]}}', '{"mcp": {"excluded": ["sandglass2"]}}'),
    ("codex", "mcp_servers.sandglass.enabled = false", "mcp_servers.sandglass.enabled = true"),
])
def test_a_host_is_not_left_with_no_shell_at_all(user, host, text, control):
    user.write(host, text)
    assert "mcp" in user.is_refused(host, "--force")
    user.write(host, control)
    user.setup(host)


def test_a_link_into_dotfiles_stays_and_its_file_keeps_mode_group_and_attributes(user):
    target = user.write("dotfiles/claude.json", "{}\n")
    user.write(".claude/other", "")
    user.path("claude").symlink_to("../dotfiles/claude.json")
    target.chmod(0o640)
    os.setxattr(target, "user.note", b"kept")
    before, inode = user.tree(), target.stat().st_ino
    user.setup("claude")
    assert is_set_up(user, "claude") and target.stat().st_ino != inode
    user.setup("claude", "--remove")
    assert user.tree() == before and os.getxattr(target, "user.note") == b"kept"


@pytest.mark.root
def test_root_keeps_a_files_owner(user):
    path = user.write("claude", "{}")
    os.chown(path.parent, 0, 0)
    user.setup("claude", uid=0)
    assert (path.stat().st_uid, path.stat().st_gid) == (NOBODY, NOBODY)


@pytest.mark.parametrize("fault, reason", [
    ("chmod 444 FILE", "Permission denied"),
    ("ln FILE HOME/twin", "hard link"),
    pytest.param("chown 0 FILE; chmod 666 FILE", "cannot keep the owner", marks=pytest.mark.root),
    ("rm FILE; mkfifo FILE", "not a regular file"),
    ("rm FILE; ln -s opencode.json FILE", "Too many levels"),
])
def test_a_file_that_cannot_be_replaced_stops_all_of_them(user, fault, reason):
    path = user.write("opencode", "{}")
    subprocess.run(["sh", "-ec", fault.replace("FILE", str(path)).replace("HOME", str(user.home))],
                   check=True)
    assert reason in user.is_refused("opencode")


def test_a_rename_that_fails_puts_back_the_files_before_it(user):
    user.setup("claude")
    user.write("claude", "{}")
    mounted = after_mounting(f"mount --bind {user.path('claude')} {user.path('claude')}")
    assert "busy" in user.is_refused("claude", "--stall", "1m", prefix=mounted)


@pytest.mark.root
@pytest.mark.parametrize("env, reason", [({"SUDO_UID": str(NOBODY)}, "without sudo"),
                                         ({}, f"belongs to uid {NOBODY}")])
def test_root_sets_up_no_other_user(user, env, reason):
    assert reason in user.is_refused("claude", uid=0, **env)


@pytest.mark.parametrize("host, variable, settings", [
    ("claude", "CLAUDE_CONFIG_DIR", "settings.json"), ("codex", "CODEX_HOME", "config.toml"),
    ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json"),
    ("opencode", "XDG_CONFIG_HOME", "opencode/opencode.json")])
def test_a_hosts_variable_moves_its_folder(user, host, variable, settings):
    assert "not absolute" in user.is_refused(host, **{variable: "a"})
    assert "neither HOME nor" in user.is_refused(host, HOME="")
    user.setup(host, **{variable: f"{user.home}/a/b/"})
    assert user.path(f"a/b/{settings}").exists() and os.listdir(user.home) == ["a"]


def test_opencodes_last_file_is_the_one_edited(user):
    user.write("opencode", '{"shell": "zsh"}')
    user.write(".config/opencode/opencode.jsonc", "{}")
    user.setup("opencode")
    assert user.text("opencode") == '{"shell": "zsh"}'
    assert "sandglass-bash" in user.text(".config/opencode/opencode.jsonc")


@every_host
def test_any_path_and_option_reaches_the_hook_as_it_is(user, host):
    odd = "a b'\"\\$HOME`id`{env:HOME}\n\x1b\x7fé"
    user.program = shutil.copy(user.program, user.write(f"{odd}/sandglass", ""))
    assert "\x1b" not in user.setup(host, "--hide", odd, "--read", "notes", "--no-undo")
    expected = [str(user.program), "hook", host, "--hide", odd, "--read", f"{user.home}/notes",
                "--no-undo"]
    value = user.value(host)
    if host in ("codex", "gemini"):
        server = value.get("mcp_servers", value.get("mcpServers"))["sandglass"]
        words = [word.replace("${SANDGLASS DOLLAR:-$}", "$")
                 for word in (server["command"], *server["args"])]
        assert words == expected and (host == "codex" or "$HOME" not in user.text(host))
    else:
        user.program.write_text('#!/bin/sh\nprintf "%s\\0" "$0" "$@"')
        script = value.get("shell") or value["env"]["CLAUDE_CODE_SHELL_PREFIX"]
        words = subprocess.check_output([script, "-c", odd], text=True).split("\0")
        assert words == [*expected, "--", "-c", odd, ""]


@every_host
def test_a_moved_program_is_set_up_anew_with_the_same_options(user, host):
    user.setup(host, "--profile", "read_only")
    old = str(user.program).encode()
    user.program = shutil.copy(user.program, user.write("bin/sandglass", ""))
    user.setup(host)
    texts = b"".join(text or b"" for path, (_, _, text) in user.tree().items()
                     if path != user.program and path.name != "sandglass-setup.json")
    assert is_set_up(user, host) and b"read_only" in texts and old not in texts
    user.setup(host, "--remove")
    assert os.listdir(user.home) == ["bin"]


@pytest.mark.parametrize("args, reason", [
    (["cursor"], "not one of claude|codex|gemini|opencode"), ([], "an argument is missing"),
    (["claude", "--stall", "soon"], "not a duration"),
    (["claude", "--remove", "--stall", "1m"], "does not apply"),
    (["claude", "--hide", b"\xff"], "UTF-8")])
def test_a_mistake_changes_nothing(user, args, reason):
    assert reason in user.is_refused(*args)


def test_it_says_if_no_job_can_run(user, daemon):
    assert "cannot run a job for you yet" in user.run("setup", "claude").stderr
    assert user.run("setup", "claude", "--socket", daemon.socket).stderr == ""
    assert 'unknown profile "x"' in user.run("setup", "claude", "--profile", "x", "--force",
                                             SANDGLASS_SOCKET=str(daemon.socket)).stderr
    assert "/nonesuch" in user.run("setup", "claude", "--read", "/nonesuch", "--force",
                                   SANDGLASS_SOCKET=str(daemon.socket)).stderr


def test_new_options_drop_no_old_one_unasked(user):
    assert "Options for its jobs: --hide .env\n" in user.setup("claude", "--hide", ".env")
    for others in (["--no-undo"], ["--hide", "other"]):
        assert "would replace --hide .env:" in user.is_refused("claude", *others)
    assert "--hide .env --no-undo\n" in user.setup("claude", "--hide", ".env", "--no-undo")
    assert "jobs: --no-undo\n" in user.setup("claude", "--no-undo", "--force")


def test_claudes_hook_is_harmless_if_it_outlasts_the_removal(user):
    user.setup("claude")
    command = user.value("claude")["hooks"]["PostToolUse"][0]["hooks"][0]["command"]
    user.setup("claude", "--remove")
    assert subprocess.run(command, shell=True).returncode == 0


def test_the_doctor_says_which_hosts_are_set_up(user, daemon):
    def finding(*args, **options):
        checks = json.loads(user.run("doctor", "--json", *args, **options).stdout)["checks"]
        return next((each["status"], each["detail"]) for each in checks if each["name"] == "hosts")

    socket = ["--socket", daemon.socket]
    assert finding(*socket)[0] == "skipped"
    user.setup("claude")
    user.setup("codex")
    sudo = {"uid": 0, "prefix": user.with_passwd, "HOME": "/none", "SUDO_UID": str(NOBODY)}
    on_machine = finding() if ROOTLESS else finding(**sudo)
    assert finding(*socket) == on_machine == ("ok", "set up: claude, codex")
    user.write("codex", user.text("codex").replace("shell_tool = false", "shell_tool = true"))
    status, detail = finding(*socket)
    assert status == "warning" and "claude; Codex needs `sandglass setup codex` again" in detail


@pytest.mark.parametrize("name", [
    ".claude/settings.json", ".claude/settings.local.json", ".mcp.json", ".codex/config.toml",
    ".codex/agents/a.toml", ".gemini/settings.json", ".gemini/.env", ".gemini/agents/a.md",
    ".gemini/policies/a.toml", "opencode.json", "opencode.jsonc", "tui.json",
    ".opencode/plugins/a.js"])
def test_a_job_cannot_leave_project_settings_that_would_override_ours(client, workspace, name):
    client.run(f"echo >control; mkdir -p $(dirname {name}); echo >{name}")
    assert (workspace / "control").exists() and not (workspace / name).exists()
