"""The built-in tools, an operator's own, and the example policies, on real programs."""

import grp
import http.server
import json
import threading

import pytest

from harness import NOBODY, ROOT, RpcError, stdout

pytestmark = pytest.mark.host


def example(name):
    return (ROOT / "policy/examples" / f"{name}.toml").read_text()


@pytest.fixture
def url():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"path": self.path}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://127.0.0.1:{server.server_port}/hello"
        server.shutdown()


def test_the_script_tools_run_their_programs(client, workspace):
    (workspace / "package.json").write_text('{"scripts": {"test": "echo tested"}}')
    assert stdout(client.run(["-p", "6 * 7"], tool="node_exec")) == "42\n"
    assert stdout(client.run(["--silent", "test"], tool="npm_exec")) == "tested\n"
    assert stdout(client.run(["echo", "$0"], tool="agent")) == "$0\n"
    assert stdout(client.run("echo $((6 * 7))", tool="shell")) == "42\n"


def test_http_request_speaks_only_http_and_needs_a_network(client, url):
    fetched = client.run([url], tool="http_request", profile="online")
    assert fetched["json"] == {"path": "/hello"} and fetched["limits"]["timeout_ms"] == 120_000
    assert "connect" in client.run([url], tool="http_request")["text"]
    assert "not supported" in client.run(["file:///etc/passwd"], tool="http_request")["text"]


def test_arguments_reach_a_tool_untouched_by_any_shell(start_daemon, cli, workspace):
    daemon = start_daemon("tools.say.command = ['printf', '[%s]']")
    said = cli("run", "--tool", "say", "--", "a b", "$(touch x)", "; touch x", "", daemon=daemon)
    assert said.stdout == "[a b][$(touch x)][; touch x][]"
    assert list(workspace.iterdir()) == []


def test_env_accept_keeps_a_call_from_swapping_a_tools_program(start_daemon, workspace):
    client = start_daemon("""
        tools.open = { command = ["uname"], env_accept = ["PATH"] }
        tools.usual.command = ["uname"]
        tools.closed = { command = ["uname"], env_accept = [] }
        """).client
    (workspace / "uname").write_text("#!/bin/sh\necho swapped\n")
    (workspace / "uname").chmod(0o755)
    path = {"PATH": str(workspace)}
    assert stdout(client.run(tool="open", env=path)) == "swapped\n"
    for tool in ("usual", "closed"):
        assert f"tools.{tool}.env_accept" in client.run(tool=tool, env=path)["error"]["message"]
        assert stdout(client.run(tool=tool, caller_env=path)) == "Linux\n"


def test_a_fixed_or_approved_tool_takes_only_ordinary_variables(start_daemon):
    client = start_daemon("""
        tools.show.command = ["printenv"]
        tools.agent.approval = true
        tools.node_exec.approval = true
        tools.npm_exec.command = ["npm", "test"]
        """).client
    ordinary = {"TOKEN": "a", "NODE_ENV": "b", "DATA_PATH": "c", "PYTHONUNBUFFERED": "d"}
    assert stdout(client.run(list(ordinary), tool="show", env=ordinary)) == "a\nb\nc\nd\n"
    for name in ("PATH", "HOME", "LD_PRELOAD", "BASH_ENV", "BASH_FUNC_ls%%", "NODE_OPTIONS",
                 "PYTHONPATH", "GIT_SSH_COMMAND", "MAKEFLAGS", "Npm_Config_script_shell"):
        job = client.job(["true"], env={name: "x"})
        assert client.call("job.start", **job)["reason"] is None
        for tool in ("show", "agent", "node_exec", "npm_exec"):
            assert client.call("job.start", tool=tool, **job)["reason"] == "denied", (tool, name)


def test_the_script_tools_take_any_variable(client):
    options = {"NODE_OPTIONS": "--title=mine"}
    assert stdout(client.run(["-p", "process.title"], tool="node_exec", env=options)) == "mine\n"


def test_an_unknown_or_disabled_name_lists_the_valid_ones(start_daemon, cli):
    daemon = start_daemon("tools.agent.enabled = false")
    for option, name, valid in (("--tool", "agent", "http_request, node_exec, npm_exec, shell"),
                                ("--tool", "shel", "http_request, node_exec, npm_exec, shell"),
                                ("--profile", "x", "default, online, read_only, unconfined")):
        refused = cli("run", option, name, "true", daemon=daemon)
        assert refused.returncode == 125 and name in refused.stderr and valid in refused.stderr


def test_the_coding_agent_works_offline_and_pushes_only_when_approved(start_daemon, workspace, url):
    client = start_daemon(example("coding-agent")).client
    (workspace / ".env").write_text("secret")
    assert stdout(client.run(["cat", ".env"])) == "secret"
    assert stdout(client.run("cat .env; echo a >b; cat b", profile="coder")) == "a\n"
    assert client.run([url], tool="http_request", profile="coder")["reason"] == "denied"
    assert client.run([url], tool="http_request", profile="coder_online")["exit_code"] == 0
    assert client.run(["true"], profile="coder_online")["reason"] == "denied"
    push = client.start(tool="push", profile="coder_online")
    assert client.call("job.status", id=push)["state"] == "pending_approval"


def test_the_reviewer_reads_and_cannot_write(start_daemon, workspace):
    client = start_daemon(example("reviewer")).client
    (workspace / "main.c").write_text("\n/* TODO */\n")
    assert stdout(client.run(["TO+DO"], tool="search")) == "main.c:2:/* TODO */\n"
    assert "Read-only file system" in client.run(["rm", "main.c"])["text"]
    for wider in ({"profile": "unconfined"}, {"profile": "online"}, {"memory": "2G"},
                  {"sandbox_mode": "sandboxed"}, {"network": "host"}):
        assert client.run(["rm", "main.c"], **wider)["reason"] == "denied"
    assert (workspace / "main.c").exists()


def test_the_ci_runner_serves_each_group_its_share(start_daemon, workspace, scratch):
    daemon = start_daemon(example("ci-runner").replace("/srv/ci", str(workspace)))
    (workspace / "Makefile").write_text("test release:\n\t@echo $@ $$CI\n")
    team, maintainer = (daemon.connect(uid, [grp.getgrnam(group).gr_gid])
                        for uid, group in ((61001, "users"), (61002, "staff")))
    assert stdout(team.run(["test"], tool="build", profile="ci")) == "test true\n"
    assert "workspace_roots" in team.run(["true"], profile="ci", cwd=scratch,
                                         workspace=scratch)["error"]["message"]
    assert team.run(tool="release", profile="ci_release")["reason"] == "denied"
    assert daemon.connect(NOBODY).run(["true"], profile="ci")["reason"] == "denied"
    release = maintainer.start(tool="release", profile="ci_release")
    with pytest.raises(RpcError):
        team.call("job.approve", id=release)
    maintainer.call("job.approve", id=release)
    assert stdout(maintainer.result(release)) == "release true\n"
