"""Grants: for one run, saved by `sandglass allow`, and asked for by a model."""

import json
import os
import shlex
import socket
import subprocess

import pytest

from harness import NOBODY, RpcError, stdout, wait_until
from mcp_host import HANDSHAKE, Host

pytestmark = pytest.mark.host
ONLY_DEFAULT = '[callers.all]\nusers = ["*"]\nprofiles = ["default"]\n'
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"


@pytest.fixture
def lib(scratch, workspace):
    """A folder beside the workspace. The plain user owns both."""
    path = scratch / "my lib"
    path.mkdir()
    (path / "util.h").write_text("shared\n")
    for each in (workspace, path, path / "util.h"):
        os.chown(each, NOBODY, NOBODY)
    return path


@pytest.fixture
def user(cli, daemon):
    return lambda *args, **options: cli(*args, **{"daemon": daemon, "uid": NOBODY, **options})


def sees(user, *options, **keywords):
    return user("run", *options, "cat", "../my lib/util.h", **keywords).stdout == "shared\n"


def test_a_grant_by_option_holds_for_that_run_alone(user, lib, daemon):
    assert sees(user, "--read", "../my lib") and not sees(user)
    assert user("run", "--read", lib, "touch", lib / "new").returncode == 1
    assert user("run", "--write", lib, "touch", lib / "new").returncode == 0
    assert (lib / "new").stat().st_uid == NOBODY
    lines = wait_until(lambda: len(daemon.audit()) == 4 and daemon.audit(), "the audit lines")
    assert [line["grants"] for line in lines[::3]] == [f"--read '{lib}'", f"--write '{lib}'"]
    assert lines[1]["grants"] is None


def test_the_grants_of_a_run_that_opens_a_sandbox_do_not_last(user, lib):
    assert sees(user, "--in", "dev", "--read", lib) and not sees(user, "--in", "dev")


@pytest.mark.root
def test_a_saved_grant_is_for_one_user_and_one_workspace(user, lib, scratch, workspace):
    assert user("allow", "--read", "../my lib").stdout == f"{workspace}\n  --read '{lib}'\n"
    assert sees(user) and not sees(user, uid=0)
    (scratch / "other").mkdir()
    assert not sees(user, cwd=scratch / "other")
    (scratch / "link").symlink_to(workspace)
    assert sees(user, "--workspace", scratch / "link")
    assert user("allow", "--list", "--all", uid=0).stdout == "No grants are saved.\n"
    assert user("allow", "--remove", "--read", lib).returncode == 0 and not sees(user)
    assert "is not saved" in user("allow", "--remove", "--read", lib).stderr


def test_saved_grants_outlast_the_daemon_and_their_workspace(user, lib, daemon, start_daemon,
                                                             workspace):
    user("allow", "--read", lib, "--allow-host", "Packages.Example.", "--host-port", "5432")
    daemon.stop()
    again = start_daemon(folder=daemon.folder)
    assert sees(user, daemon=again)
    assert json.loads((again.state / f"grants.{NOBODY}.json").read_text()) == {
        "version": 1, "workspaces": [{
            "workspace": str(workspace), "read": [str(lib)], "write": [],
            "allow_hosts": ["packages.example"], "host_ports": ["5432"], "publish": []}]}
    workspace.rmdir()
    gone = user("allow", "--remove", "--all", "--workspace", workspace, cwd=lib, daemon=again)
    assert gone.stdout == "No grants are saved for this workspace.\n"


def test_a_damaged_file_grants_nothing_says_so_and_is_kept(user, lib, daemon):
    user("allow", "--read", lib)
    saved = daemon.state / f"grants.{NOBODY}.json"
    saved.write_text(saved.read_text()[:-9])
    done = user("run", "cat", lib / "util.h")
    assert done.returncode == 1 and "is damaged" in done.stderr
    assert user("allow", "--read", lib).returncode == 0 and sees(user)
    assert saved.with_suffix(".json.damaged.1").exists()
    saved.write_text('{"version": 2}')
    assert "newer Sandglass" in user("allow", "--read", lib).stderr
    assert saved.read_text() == '{"version": 2}'


def test_no_job_can_grant_itself_anything(user, lib, daemon, programs, scratch):
    allow = [programs / "sandglass", "allow", "--socket", daemon.socket, "--read", lib]
    assert user("run", "--profile", "unconfined", *allow).returncode == 125
    assert not sees(user)
    user("allow", "--read", lib, uid=0)
    for path, status in ((daemon.folder / "mine", 0), (daemon.state / "grants.0.json", 1)):
        assert user("run", "--workspace", scratch, "touch", path, uid=0).returncode == status


@pytest.mark.parametrize("arguments, cause", [
    (["--read", "../missing"], "No such file"), (["--read", "/"], "dot-files"),
    (["--read", "~"], "dot-files"), (["--read", "~/.ssh"], "hidden on purpose"),
    (["--allow-host", "a b"], "allow_hosts"), (["--host-port", "65536"], "1 to 65535"),
    (["--publish", "x"], "publish"), (["--read", "/proc/cpuinfo"], "the kernel's"),
    (["--remove"], "or else --all"),
    (["--list", "--host-port", "1"], "changes nothing")])
def test_a_bad_grant_is_refused_with_its_cause(user, lib, arguments, cause):
    done = user("allow", *arguments)
    assert done.returncode == 125 and cause in done.stderr, done.stderr
    assert "No grants" in user("allow").stdout


def test_a_grant_uncovers_no_hidden_path_and_follows_no_planted_link(user, lib, workspace,
                                                                     daemon):
    assert not sees(user, "--read", lib, "--hide", lib / "util.h")
    assert user("run", "ln", "-s", lib, "docs").returncode == 0
    for spelled in "docs", "../workspace/docs":
        assert f"name {lib} if" in user("allow", "--read", spelled).stderr
    through_link = daemon.connect(NOBODY).run("cat docs/util.h", read=[f"{workspace}/docs"])
    assert through_link["exit_code"] == 1
    assert user("run", "--read", lib, "cat", "docs/util.h").returncode == 0


def test_a_saved_write_grant_only_reads_in_a_read_only_sandbox(user, lib):
    user("allow", "--write", lib)
    assert sees(user, "--profile", "read_only")
    assert user("run", "--profile", "read_only", "touch", lib / "new").returncode == 1
    assert user("run", "touch", lib / "new").returncode == 0


@pytest.mark.root
def test_the_policy_bounds_grants(user, lib, start_daemon, scratch):
    daemon = start_daemon(ONLY_DEFAULT + f'[profiles.default]\ngrantable_read = ["{lib}"]\n')
    for grant in (["--write", lib], ["--read", "/srv"], ["--allow-host", "a.test"],
                  ["--host-port", "5432"], ["--publish", "3000"]):
        for command in (["allow", *grant], ["run", *grant, "true"]):
            done = user(*command, daemon=daemon)
            assert done.returncode == 125 and "profiles.default.grantable_" in done.stderr
    (lib / "out").symlink_to("/srv")
    os.chown(lib, 0, 0)
    done = user("run", "--read", lib / "out", "ls", "/srv", daemon=daemon)
    assert done.returncode == 2 and "leads out of" in done.stderr
    assert user("allow", "--read", lib, daemon=daemon).returncode == 0 and sees(user, daemon=daemon)
    daemon.policy.write_text(ONLY_DEFAULT)
    daemon.client.call("policy.reload")
    done = user("run", "ls", lib, daemon=daemon)
    assert done.returncode == 2 and "a saved grant is left out" in done.stderr


def test_a_path_within_a_listed_one_is_not_granted_for_that(user, lib, start_daemon, scratch):
    (lib / "kept").mkdir()
    daemon = start_daemon(ONLY_DEFAULT + f"""[profiles.default]
        writable_paths = ["{scratch}"]\nread_only_paths = ["{lib}"]""")
    for path in (lib, lib / "util.h", ".git/hooks", ".mcp.json"):
        assert "does not let" in user("run", "--write", path, "true", daemon=daemon).stderr
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(lib / "s"))
        server.listen()
        (lib / "s").chmod(0o777)
        connect = ["--read", lib / "s", "python3", "-c",
                   f"import socket; socket.socket(socket.AF_UNIX).connect('{lib}/s')"]
        assert "it is a socket" in user("run", *connect, daemon=daemon).stderr
        assert user("run", *connect).returncode == 0


def test_a_saved_grant_follows_no_link_that_came_later_and_stops_no_job(user, lib, scratch):
    (lib / "sub").mkdir()
    (scratch / "private").mkdir()
    assert user("allow", "--read", lib / "sub", "--write", "/sys/kernel").returncode == 0
    assert user("run", "-c", "rmdir sub; ln -s ../private sub", cwd=lib).returncode == 0
    done = user("run", "ls", scratch / "private")
    assert done.returncode == 2 and "could have made the link" in done.stderr
    assert "/sys/kernel is left out" in done.stderr


def test_two_profiles_do_not_add_up(start_daemon, lib):
    client = start_daemon(f"""[profiles.secret]\nread_only_paths = ["{lib}"]
        [callers.all]\nusers = ["*"]\nprofiles = ["default", "secret", "online"]""").connect(NOBODY)

    def explain(**grants):
        return client.call("policy.explain", workspace="/srv", **grants)["job"]
    assert explain(read=[lib])["read"] == [str(lib)]
    assert explain(allow_hosts=["a.test"])["network"] == "allowlist"
    for grants in ({"read": [lib]}, {"profile": "secret"}):
        with pytest.raises(RpcError, match="does not let"):
            explain(allow_hosts=["a.test"], **grants)


def test_a_call_narrows_or_widens_a_list_of_hosts(start_daemon):
    client = start_daemon('[profiles.default]\nnetwork = "allowlist"\ndenied_hosts = ["x.test"]\n'
                          'allowed_hosts = ["a.test", "b.test"]\n').client

    def hosts(*names, **more):
        job = client.call("policy.explain", workspace="/srv", allow_hosts=names, **more)["job"]
        return job.get("allowed_hosts", job["network"])
    assert hosts("A.test") == ["a.test"]
    assert hosts("c.test") == ["a.test", "b.test", "c.test"]
    assert hosts("c.test", network="allowlist") == hosts("c.test", profile="online") == ["c.test"]
    assert hosts(network="none") == "none"
    with pytest.raises(RpcError, match="denied_hosts"):
        hosts("x.test")


def test_jobs_that_start_together_in_a_named_sandbox_each_get_their_own_grants(daemon, lib):
    client = daemon.connect(NOBODY)
    client.call("sandbox.open", name="dev", workspace=daemon.workspace)
    asked = [[lib] * (i % 3 == 1) for i in range(18)]
    jobs = [client.start(["cat", lib / "util.h"], sandbox="dev", read=read) for read in asked]
    results = [client.result(job) for job in jobs]
    assert [result["error"] for result in results if result["reason"] != "exited"] == []
    assert [stdout(result) for result in results] == ["shared\n" * len(read) for read in asked]
    assert client.run(["ls", lib], sandbox="dev", read=["/srv"])["exit_code"] == 2


@pytest.fixture
def host(user, lib):
    started = Host(user("mcp", "--wait", "5s", popen=True, stdin=subprocess.PIPE))
    yield started
    assert started.close() == 0


def reads(host):
    return host.call("run", command="cat '../my lib/util.h'")["output"] == "shared\n"


def test_without_elicitation_the_model_passes_on_a_command_and_keeps_its_session(host, user):
    job = host.call("run", command="echo kept >/tmp/a; echo kept >~/.b; cat", stdin_open=True)["id"]
    report = host.call("request_access", read=["../my lib"])
    assert not report["granted"] and not reads(host)
    command = shlex.split(report["text"].splitlines()[-1])
    assert user(*command[1:], cwd="/").returncode == 0
    report = host.call("run", command="cat '../my lib/util.h' /tmp/a ~/.b")
    assert report["output"] == "shared\nkept\nkept\n" and "my lib" in " ".join(report["notes"])
    assert host.read_until(host.call("write", id=job, data="still\n"), "\n") == "still\n"
    assert host.call("request_access", read=["../my lib"])["granted"]
    user("allow", "--remove", "--all")
    assert not reads(host)


def ask(host, arguments, **more):
    return host.result(host.send("tools/call", {CAPABILITIES: {"elicitation": {}}},
                                 name="request_access", arguments=arguments, **more))


def reply(action, **content):
    return {"consent": {"action": action, "content": content}}


def test_only_the_answer_to_that_very_question_grants(host, lib, user, workspace):
    (workspace / "docs").symlink_to(lib)
    wish = {"read": ["docs"], "reason": "headers\n- read /nothing"}
    question = ask(host, wish)
    assert question["inputRequests"]["consent"]["params"]["message"].splitlines()[1:] == [
        f"- read {lib}", "The agent says: headers\\n- read /nothing"]
    forged = ask(host, wish, requestState="ask-0", inputResponses=reply("accept"))
    assert forged["resultType"] == "input_required" and not reads(host)
    ask(host, wish, requestState=forged["requestState"], inputResponses=reply("decline"))
    ask(host, wish, requestState=forged["requestState"], inputResponses=reply("accept"))
    assert not reads(host)
    ask(host, {"write": [str(lib)]}, requestState=question["requestState"],
        inputResponses=reply("accept"))
    assert reads(host) and host.call("run", argv=["touch", str(lib / "new")])["failed"]
    assert "No grants" in user("allow").stdout
    assert host.call("run", command="true", read=[str(lib)])["failed"]


def test_the_person_can_answer_late_and_have_it_remembered(host, user):
    def send(**message):
        host.write(json.dumps({"jsonrpc": "2.0", **message}))
    send(id="a", method="initialize",
         params={"protocolVersion": HANDSHAKE, "capabilities": {"elicitation": {}}})
    send(id="b", method="tools/call",
         params={"name": "request_access", "arguments": {"read": ["../my lib"]}})
    question = host.take(lambda message: message.get("method") == "elicitation/create")
    assert "not answered yet" in host.result("b")["content"][0]["text"]
    send(id=question["id"], result=reply("accept", remember=True)["consent"])
    assert reads(host) and sees(user)


def test_the_model_can_ask_for_a_host_that_the_command_line_took_away(user, lib, start_daemon):
    daemon = start_daemon('[profiles.default]\nnetwork = "allowlist"\n'
                          'allowed_hosts = ["a.test", "b.test"]\n')
    host = Host(user("mcp", "--allow-host", "a.test", popen=True, stdin=subprocess.PIPE,
                     daemon=daemon))
    wish = {"allow_hosts": ["c.test"]}
    ask(host, wish, requestState=ask(host, wish)["requestState"], inputResponses=reply("accept"))
    assert "reaches only: a.test, c.test." in host.call("run", command="true")["text"]
    assert ask(host, {"allow_hosts": ["b.test"]})["resultType"] == "input_required"
    assert "No such file" in host.call("request_access", read=["/no/such"])["text"]
    assert host.close() == 0


def test_the_model_is_offered_only_what_can_work(user, lib, start_daemon):
    def offered(policy, *options):
        host = Host(user("mcp", *options, popen=True, stdin=subprocess.PIPE,
                         daemon=start_daemon(policy)))
        tools = {tool["name"]: tool for tool in host.result(host.send("tools/list"))["tools"]}
        refusal = host.call("request_access", read=["/srv"])
        assert host.close() == 0
        return tools, tools["run"]["description"], refusal
    tools, text, refusal = offered(ONLY_DEFAULT + '[tools.gone]\ncommand = ["no-such-program"]\n'
                                   '[tools.here]\ncommand = ["cat"]\n')
    assert "request_access" not in tools and "request_access" not in text
    assert refusal["failed"] and "grantable_read" in refusal["text"]
    assert "here" in text and "gone" not in text and "http_request" not in text
    tools, text, _ = offered(ONLY_DEFAULT + '[profiles.default]\ngrantable_hosts = ["*.test"]\n',
                             "--allow-host", "a.test")
    assert list(tools["request_access"]["inputSchema"]["properties"]) == ["allow_hosts", "reason"]
    assert "reaches only: a.test." in text and "http_request" in text
