"""Finding, trusting and checking policy files. None of this needs a running daemon."""

import os
import re
import shutil
import tomllib

import pytest

from harness import NOBODY, ROOT

pytestmark = pytest.mark.host


@pytest.fixture
def policy(scratch):
    path = scratch / "policy.toml"
    path.write_text("grace = 1\n")
    path.chmod(0o644)
    return path


def test_check_reports_every_mistake_to_a_plain_user(cli, policy):
    assert cli("policy", "check", policy, uid=NOBODY).returncode == 0
    policy.write_text('tool_timeout = "2h"\n\n[profiles.x]\nnetwrok = "host"\n')
    checked = cli("policy", "check", policy, uid=NOBODY)
    assert (checked.returncode, checked.stdout) == (1, "")
    assert checked.stderr.splitlines() == [
        f"{policy}:1: tool_timeout: 2 h is out of range: it must be from 1 s to 3600 s",
        f'{policy}:4: profiles.x.netwrok: unknown key; did you mean "network"?']


def test_a_daemon_does_not_start_on_a_bad_policy(cli, policy, workspace):
    policy.write_text("slotz = 1\n")
    refused = cli("run", "--policy", policy, "touch", "ran")
    assert refused.returncode == 125 and f"{policy}:1: slotz" in refused.stderr
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize("make, cause", [
    (lambda path: None, "No such file"),
    (os.mkfifo, "not a regular file"),
    (lambda path: path.symlink_to("/dev/zero"), "not a regular file"),
    (lambda path: (path.touch(), os.truncate(path, 1 << 36)), "at most 1 MiB"),
    (lambda path: path.write_text("slots = 1", encoding="utf-16"), "UTF-16"),
], ids=["missing", "fifo", "device", "huge", "utf-16"])
def test_what_is_no_policy_file_is_refused_with_its_cause(cli, scratch, make, cause):
    make(scratch / "odd.toml")
    checked = cli("policy", "check", scratch / "odd.toml")
    assert checked.returncode == 1 and cause in checked.stderr


@pytest.mark.parametrize("target, mode, owner", [
    ("real/policy.toml", 0o646, 0), ("real/policy.toml", 0o664, 0),
    ("real/policy.toml", 0o644, NOBODY), ("real", 0o777, 0), ("links", 0o755, NOBODY)])
@pytest.mark.root
def test_a_policy_that_others_could_change_is_refused(cli, scratch, policy, target, mode, owner):
    for name in ("real", "links"):
        (scratch / name).mkdir(0o755)
    policy.rename(scratch / "real/policy.toml")
    (scratch / "links/policy.toml").symlink_to("../real/policy.toml")
    policy.symlink_to("links/policy.toml")
    assert cli("policy", "list", "--policy", policy).returncode == 0

    (scratch / target).chmod(mode)
    os.chown(scratch / target, owner, 0)
    refused = cli("policy", "list", "--policy", policy)
    assert refused.returncode == 125 and f"{target} is writable by" in refused.stderr
    checked = cli("policy", "check", policy)
    assert checked.returncode == 0 and "warning: a daemon would refuse it" in checked.stderr


@pytest.mark.root
def test_under_sudo_the_named_file_may_be_the_users_own(cli, policy):
    os.chown(policy, NOBODY, NOBODY)
    for sudo_uid, status in ((NOBODY, 0), (1, 125)):
        listed = cli("policy", "list", "--policy", policy, env={"SUDO_UID": str(sudo_uid)})
        assert listed.returncode == status, listed.stderr


def test_drop_ins_overlay_the_main_file_in_order(cli, scratch):
    folder = scratch / "etc"
    for path in (folder, folder / "policy.d"):
        path.mkdir(0o755)
    for name, text in {"policy.toml": "grace = 1\nslots = 1", "policy.d/20-b.toml": "slots = 3",
                       "policy.d/10-a.toml": "slots = 2", "policy.d/30.toml~": "junk",
                       "policy.d/.#30.toml": "junk"}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)
    shown = cli("policy", "show", "--policy", folder).stdout
    assert re.search(rf'^grace = "1 s" +# {folder}/policy.toml:1$', shown, re.M)
    assert re.search(rf"^slots = 3 +# {folder}/policy.d/20-b.toml:1$", shown, re.M)


def test_a_named_folder_of_another_layout_is_not_passed_over_in_silence(cli, scratch, policy):
    assert cli("policy", "check", scratch).stderr == ""
    policy.rename(scratch / "strict.toml")
    for args in (["policy", "check", scratch], ["run", "--policy", scratch, "true"]):
        done = cli(*args)
        assert done.returncode == 0 and "only the built-in policy applies" in done.stderr


@pytest.mark.parametrize("example", sorted((ROOT / "policy/examples").iterdir()),
                         ids=lambda path: path.stem)
def test_what_show_prints_loads_as_the_same_policy(cli, policy, example):
    def show():
        shown = cli("policy", "show", "--policy", policy)
        assert shown.returncode == 0, shown.stderr
        return shown.stdout

    shutil.copyfile(example, policy)
    checked = cli("policy", "check", policy)
    assert (checked.returncode, checked.stderr) == (0, "")
    first = show()
    policy.write_text(first)
    assert tomllib.loads(show()) == tomllib.loads(first)


def test_the_manual_names_every_key_and_its_examples_load(cli, policy):
    manual = (ROOT / "docs/policy.md").read_text()
    sections = {"": "## The daemon's keys", "totals.": "`[totals]`",
                "approvers.": "## Approval", "tools.x.": "## `[tools.NAME]`",
                "profiles.x.": "## `[profiles.NAME]`", "callers.x.": "## `[callers.NAME]`"}
    for table, heading in sections.items():
        policy.write_text(f"{table}zzzzzz = 1\n")
        listed = re.search("valid here: (.*)", cli("policy", "check", policy).stderr)[1]
        section = manual.split(heading)[1].split("\n## ")[0]
        keys = [key for key in listed.split(", ") if not key.startswith("[")]
        assert keys and [key for key in keys if f"`{key}`" not in section] == []

    policy.write_text("".join(re.findall(r"```toml\n(.*?)```", manual, re.S)))
    assert "tools: 6, profiles: 6" in cli("policy", "check", policy).stdout


def test_a_file_that_unsets_a_variable_which_is_no_longer_built_in_still_loads(start_daemon):
    daemon = start_daemon('[profiles.default]\nenv = ["!TAR_OPTIONS"]')
    assert daemon.client.run("echo ${TAR_OPTIONS-unset}")["text"] == "unset\n"
    assert "takes nothing away" in daemon.log.read_text()
