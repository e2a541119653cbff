"""Reloading the policy, and seeing what is in force."""

import json
import os
import re
import signal

import pytest

from harness import NOBODY, RpcError, stdout, wait_until

pytestmark = pytest.mark.host

OLD = "tools.greet.command = ['echo', 'old']\n"
NEW = "tools.greet.command = ['echo', 'new']\n"


def greeting(daemon):
    return stdout(daemon.client.run(tool="greet")).strip()


def test_sighup_reloads_all_or_nothing(start_daemon):
    daemon = start_daemon(OLD)
    daemon.policy.write_text(NEW + "slotz = 1\ngrace = -1\n")
    os.kill(daemon.pid, signal.SIGHUP)
    wait_until(lambda: "policy.toml:3: grace" in daemon.log.read_text(), "the complaint")
    assert "policy.toml:2: slotz" in daemon.log.read_text()
    assert greeting(daemon) == "old"
    daemon.policy.write_text(NEW)
    os.kill(daemon.pid, signal.SIGHUP)
    wait_until(lambda: greeting(daemon) == "new", "the new policy")


@pytest.mark.root
def test_the_reload_command_is_for_root_and_names_a_mistake(start_daemon, cli):
    daemon = start_daemon(OLD)
    daemon.policy.write_text(NEW + "slotz = 1\n")
    refused = cli("policy", "reload", daemon=daemon)
    assert refused.returncode == 125 and "policy.toml:2: slotz" in refused.stderr
    daemon.policy.write_text(NEW)
    assert cli("policy", "reload", daemon=daemon, uid=NOBODY).returncode == 125
    assert greeting(daemon) == "old"
    assert cli("policy", "reload", daemon=daemon).stdout == f"reloaded: {daemon.policy}\n"
    assert greeting(daemon) == "new"


def test_a_failed_reload_shows_every_mistake(start_daemon, cli):
    daemon = start_daemon(OLD)
    daemon.policy.write_text("".join(f"wrong{i} = 1\n" for i in range(50)))
    lines = cli("policy", "reload", daemon=daemon).stderr.splitlines()
    assert len(lines) == 51 and "the old policy stays" in lines[0]
    for i, line in enumerate(lines[1:]):
        assert f"policy.toml:{i + 1}: wrong{i}: " in line


def test_a_running_job_keeps_its_policy_through_a_reload(daemon):
    client = daemon.client
    job = client.start("echo up; read -r; touch file", stdin_open=True)
    client.read_until(job, "up")
    daemon.policy.write_text("sandbox_cap = 1\nprofiles.default.sandbox_mode = 'read_only'")
    client.call("policy.reload")
    later = client.run("touch file || sleep 100")
    assert later["reason"] == "sandbox_cap"
    client.call("job.write", id=job, eof=True, data="\n")
    result = client.result(job)
    assert (result["exit_code"], result["limits"]["cap_ms"]) == (0, 86_400_000)


def test_more_slots_start_queued_jobs_at_once(start_daemon):
    daemon = start_daemon("slots = 1")
    daemon.client.start(["cat"], stdin_open=True)
    queued = daemon.client.start(["true"])
    daemon.policy.write_text("slots = 2")
    daemon.client.call("policy.reload")
    assert daemon.client.result(queued)["reason"] == "exited"


def test_list_and_show_print_what_is_in_force(start_daemon, cli):
    daemon = start_daemon('[tools.greet]\ndescription = "Hi \\u001b[2J"\napproval = true\n'
                          "[profiles.small]\nmemory = '2gb'\ntools = ['gr*']\n")
    daemon.policy.write_text("")
    listed = cli("policy", "list", daemon=daemon).stdout
    assert re.search(r"^greet +inherit .* needed +Hi ", listed, re.M)
    assert re.search(r"^small +sandboxed +none +greet\b", listed, re.M)
    shown = cli("policy", "show", "--profile", "small", daemon=daemon).stdout
    assert re.findall(r"^\[(.*)\]$", shown, re.M) == ["tools.greet", "profiles.small"]
    assert re.search(rf'^memory = "2 GiB" +# {daemon.policy}:5$', shown, re.M)
    assert re.search(r"^pids = 4096 +# built-in$", shown, re.M)
    assert "\x1b" not in listed + shown


def test_explain_gives_each_value_its_source_and_runs_nothing(start_daemon, cli, workspace):
    daemon = start_daemon("[profiles.default]\nmemory = '2G'\nenv.B = 1\n"
                          "[tools.shell]\nmax_timeout = 60\n")
    args = ["--timeout", "2h", "--pids", "9", "--env", "A=b", "--", "touch", "ran"]
    answer = json.loads(cli("policy", "explain", "--json", *args, daemon=daemon).stdout)
    job, sources = answer["job"], answer["sources"]
    assert {key: (job[key], sources[key]) for key in ("memory", "timeout", "pids", "stall")} == {
        "memory": ("2 GiB", f"{daemon.policy}:2"), "timeout": ("60 s", f"{daemon.policy}:5"),
        "pids": (9, "the call"), "stall": ("300 s", "built-in")}
    assert (job["argv"], job["workspace"]) == (["touch", "ran"], str(workspace))
    assert (sources["env.A"], sources["env.PATH"]) == ("the call", "the caller's environment")
    assert (sources["env.B"], sources["env.PAGER"]) == (f"{daemon.policy}:3", "built-in")
    text = cli("policy", "explain", *args, daemon=daemon).stdout
    assert re.search(r'^env.A = "b" +# the call$', text, re.M) and "was clamped to 60 s" in text
    assert not (workspace / "ran").exists()

    denied = cli("policy", "explain", "--memory", "3G", daemon=daemon)
    assert denied.returncode == 125 and "profiles.default.memory" in denied.stderr


@pytest.mark.root
def test_a_plain_user_is_shown_no_secret_and_no_other_callers_profile(start_daemon, workspace):
    daemon = start_daemon("""
        tools.fetch = { command = ["true"], env = { TOKEN = "hunter2" } }
        profiles.private.description = "merger"
        callers.all = { users = ["*"], profiles = ["default"] }
        """)
    user = daemon.connect(NOBODY)
    for method, params in (("policy.get", {}),
                           ("policy.explain", {"tool": "fetch", "workspace": workspace})):
        assert "hunter2" in json.dumps(daemon.client.call(method, **params))
        seen = json.dumps(user.call(method, **params))
        assert "TOKEN" in seen and "hunter2" not in seen and "merger" not in seen
    with pytest.raises(RpcError, match="valid profiles: default$"):
        user.call("policy.get", profile="private")
