"""`sandglass mcp`: batches, control characters, and a sandbox that changes under the server."""

import json

import pytest

import test_mcp
from harness import processes_with, wait_until

pytestmark = pytest.mark.host
host, serve, notes = test_mcp.host, test_mcp.serve, test_mcp.notes

CONTROLS = "\x1b\x07\r\x7f\x9b\u202e\u2066\u2028\U000e0041"


def request(number, method, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def run(number, command, **arguments):
    return request(number, "tools/call", name="run", arguments={"command": command, **arguments})


def exchange(host, message):
    host.write(json.dumps(message))
    return host.take(lambda answer: True)


def test_a_batch_is_answered_as_one_array_under_the_revision_that_has_them(host):
    exchange(host, request(0, "initialize", protocolVersion="2025-03-26"))
    notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    host.write(json.dumps([notice]))
    answers = exchange(host, [
        run(1, "until test -e made; do sleep 0.05; done; echo saw"), notice, run(2, "touch made"),
        request(3, "ping"), 7, request(4, "initialize", protocolVersion="2025-03-26")])
    by_id = {answer.get("id"): answer for answer in answers}
    assert len(answers) == 5
    assert by_id[1]["result"]["structuredContent"]["output"] == "saw\n"
    assert by_id[3]["result"] == {}
    assert by_id[None]["error"]["code"] == by_id[4]["error"]["code"] == -32600
    for wrong in ([], [request(5, "ping")] * 1025):
        assert "1 to 1024" in exchange(host, wrong)["error"]["message"]


def test_a_cancelled_call_does_not_hold_up_its_batch(host):
    exchange(host, request(0, "initialize", protocolVersion="2025-03-26"))
    host.write(json.dumps([run(1, "sleep 1000"), request(2, "ping")]))
    host.cancel(1)
    assert [answer["id"] for answer in host.take(lambda answer: True)] == [2]


def test_later_revisions_have_no_batches(host):
    exchange(host, request(0, "initialize", protocolVersion="2025-06-18"))
    assert exchange(host, [request(1, "ping")])["error"]["code"] == -32600


def test_no_control_character_reaches_a_model(host):
    word = f"é{CONTROLS}z"
    calls = [("run", {"argv": [word]}), ("run", {"command": "true", "cwd": word}),
             ("run", {"tool": word}), ("run", {word: 1}), ("wait", {"id": word}), (word, {}),
             ("run", {"argv": ["printf", "é\u202e\x9bz"]}), ("list", {})]
    for name, arguments in calls:
        exchange(host, request(1, "initialize", protocolVersion="2025-11-25"))
        answer = exchange(host, request(2, "tools/call", name=name, arguments=arguments))
        text = json.dumps(answer, ensure_ascii=False).replace("\\\\", "")
        assert "é" in text and not set(text) & set(CONTROLS), answer
        assert "\\u00" not in text and "\\r" not in text, answer
    assert '"é\\x1b\\x07' in exchange(host, request(3, word))["error"]["message"]


def test_no_invisible_character_reaches_the_audit_log_raw(daemon, workspace):
    word = f"é{CONTROLS}\u200b\u200d\ufeff\xadz"
    (workspace / word).mkdir()
    daemon.client.run(["true", word], workspace=workspace / word)
    daemon.client.run(word, network="host")
    wait_until(lambda: len(daemon.audit()) == 2, "both lines")
    text = (daemon.state / "audit.jsonl").read_bytes().decode()
    assert "é" in text and text.replace("\n", "").isprintable()
    assert daemon.audit()[0]["workspace"] == str(workspace / word)


def reload(daemon, profile):
    daemon.policy.write_text(f"[profiles.default]\n{profile}\n")
    daemon.client.call("policy.reload")


def sandboxes(daemon):
    return daemon.client.call("sandbox.list")["sandboxes"]


@pytest.mark.parametrize("change", [
    'hidden_paths = ["/etc/hostname"]', 'network = "host"', 'tmp_size = "8G"', 'tmp_size = "1M"',
    'sandbox_mode = "read_only"', 'workspace_roots = ["/tmp"]'])
def test_a_reload_that_changes_the_confinement_gives_a_new_sandbox(host, daemon, change):
    host.call("run", command="touch /tmp/note")
    reload(daemon, change)
    report = host.call("run", command="test ! -e /tmp/note && touch /tmp/note")
    assert report["exit_code"] == 0 and "policy has changed" in notes(report)
    assert "/tmp and HOME start afresh" in notes(report)
    report = host.call("run", command="test -e /tmp/note")
    assert report["exit_code"] == 0 and report["notes"] == []
    assert len(sandboxes(daemon)) == 1


def test_other_reloads_and_denials_keep_the_sandbox(host, daemon):
    host.call("run", command="touch /tmp/note")
    reload(daemon, 'pids = 500\ndisallowed_tools = ["npm_*"]')
    assert host.call("run", tool="npm_exec")["reason"] == "denied"
    report = host.call("run", command="test -e /tmp/note")
    assert report["exit_code"] == 0 and report["notes"] == []


def test_running_jobs_outlive_a_reload_but_not_the_server(host, daemon, scratch):
    marker = f"{scratch.name}-cat"
    job = host.call("run", command=f"echo old >/tmp/note; read -r; cat /tmp/note; exec -a {marker} "
                    "cat", stdin_open=True)["id"]
    reload(daemon, 'sandbox_mode = "read_only"')
    report = host.call("run", command="touch made")
    assert "Read-only" in report["output"] and f"Job {job} " in notes(report)
    assert "read-only." in host.result(host.send("tools/list"))["tools"][0]["description"]
    assert host.read_until(host.call("write", id=job, data="\n"), "\n") == "old\n"
    assert host.close() == 0
    assert not processes_with(marker) and not sandboxes(daemon)


def test_a_run_survives_its_sandbox_idling_out(serve, start_daemon):
    daemon = start_daemon('sandbox_idle = "1s"\n')
    host = serve(daemon=daemon)
    host.call("list")
    wait_until(lambda: not sandboxes(daemon), "the sandbox to idle out")
    report = host.call("run", command="echo here")
    assert report["output"] == "here\n" and "is a new one" in notes(report)


def test_a_server_that_puts_itself_in_the_background_lives_until_it_is_killed(host, workspace):
    (workspace / "redis-server").symlink_to("/usr/bin/redis-check-rdb")
    job = host.call("run", command="./redis-server --daemonize yes --save '' --pidfile /tmp/pid",
                    background=True, wait=0)["id"]
    wait_until(lambda: host.call("run", command="redis-cli ping")["output"] == "PONG\n", "redis")
    assert host.call("wait", id=job, wait=0)["state"] == "running"
    assert host.call("kill", id=job)["reason"] == "cancelled"
    assert host.call("run", command="redis-cli ping")["exit_code"] == 1


def test_runs_get_the_workspace_that_the_host_has_put_in_place_of_the_old(host, workspace):
    host.call("run", command="touch old /tmp/note")
    workspace.rename(f"{workspace}.old")
    workspace.mkdir()
    (workspace / "new").touch()
    assert host.call("run", command="ls . /tmp/note; touch made")["output"].split() == [
        "/tmp/note", ".:", "new"]
    assert (workspace / "made").exists()


def test_the_model_is_told_where_a_file_that_left_the_workspace_is_kept(host, workspace):
    report = host.call("run", command="echo precious >~/k.txt")
    (kept,) = workspace.glob(".sandglass-kept/*/k.txt")
    assert report["exit_code"] == 0 and str(kept.parent) in report["message"]
