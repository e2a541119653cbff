"""Named sandboxes: what their jobs share, what they do not, and how a sandbox ends."""

import pytest

from harness import NOBODY, SLOWDOWN, RpcError, stdout, wait_until
from people import Person

SERVER = ["python3", "-uSc", """import socket
server = socket.create_server(("127.0.0.1", 8123))
print("listening")
while True:
    with server.accept()[0] as peer:
        peer.send(b"served")"""]
FETCH = "cat </dev/tcp/127.0.0.1/8123"


def open_sandbox(client, name="dev", **params):
    return client.call("sandbox.open", name=name, workspace=client.workspace, **params)


def names(client):
    return [sandbox["name"] for sandbox in client.call("sandbox.list")["sandboxes"]]


def test_a_busy_sandbox_shows_each_job_its_own_callers_tools(start_daemon, scratch):
    me = Person(start_daemon, scratch, NOBODY)
    me.does("for t in a b; do mkdir -p $t/bin; echo echo $t >$t/bin/t; chmod +x $t/bin/t; done")
    me.client.call("sandbox.open", name="dev", workspace=me.app, **me.shell("a/bin"))
    first = me.client.start("echo up; read; t", sandbox="dev", stdin_open=True, **me.shell("a/bin"))
    me.client.read_until(first, "up")
    assert me.client.run("t", sandbox="dev", **me.shell("b/bin"))["text"] == "b\n"
    assert me.client.run("test ! -e ~/b/bin/t", sandbox="dev", **me.shell())["exit_code"] == 0
    me.client.call("job.write", id=first, data="\n")
    assert me.client.result(first)["text"] == "up\na\n"


def test_jobs_share_tmp_and_home_with_each_other_alone(caller):
    open_sandbox(caller)
    open_sandbox(caller, "other")
    caller.run("echo a >/tmp/kept; echo b >~/kept", sandbox="dev")
    assert stdout(caller.run("cat /tmp/kept ~/kept", sandbox="dev")) == "a\nb\n"
    assert stdout(caller.run("cat /tmp/kept ~/kept", sandbox="other")) == ""
    assert stdout(caller.run("cat /tmp/kept ~/kept")) == ""


def test_server_outlives_another_jobs_stall_and_dies_with_the_sandbox(client):
    open_sandbox(client)
    server = client.start(SERVER, sandbox="dev", detach=True)
    client.read_until(server, "listening")
    hung = client.run("setsid sleep 1000 & sleep 1000", sandbox="dev", stall=1)
    assert hung["reason"] == "stalled"
    assert stdout(client.run(FETCH, sandbox="dev")) == "served"
    assert client.run(FETCH)["exit_code"] != 0
    client.call("sandbox.close", name="dev")
    assert client.call("job.status", id=server)["reason"] == "cancelled"
    assert names(client) == []


def test_job_may_be_sent_before_the_sandbox_is_built(client):
    client.send("sandbox.open", name="dev", workspace=client.workspace)
    assert stdout(client.run(["pwd"], sandbox="dev")) == f"{client.workspace}\n"


def test_idle_sandbox_closes_but_not_while_a_job_runs(client):
    idle = 2 * SLOWDOWN ** 0.5
    client.send("sandbox.open", name="dev", workspace=client.workspace, idle_timeout=idle)
    assert client.run(["sleep", str(1.5 * idle)], sandbox="dev")["reason"] == "exited"
    wait_until(lambda: not names(client), "the sandbox to close")
    with pytest.raises(RpcError, match='no sandbox "dev"'):
        client.run(["true"], sandbox="dev")


def test_sandbox_ends_at_the_cap(start_daemon):
    client = start_daemon(f"sandbox_cap = {int(4 * SLOWDOWN ** 0.5)}").client
    open_sandbox(client)
    assert client.run(["sleep", "99"], sandbox="dev")["reason"] == "sandbox_cap"
    wait_until(lambda: not names(client), "the sandbox to close")


def test_only_an_ephemeral_sandbox_ends_with_its_connection(daemon, client):
    opener = daemon.connect()
    open_sandbox(opener, "lasting")
    open_sandbox(opener, "fleeting", ephemeral=True)
    opener.close()
    wait_until(lambda: names(client) == ["lasting"], "the ephemeral sandbox to close")


def test_call_cannot_change_a_sandboxs_confinement(client, scratch):
    open_sandbox(client, sandbox_mode="read_only", hidden_paths=["secret"])
    assert client.run(["touch", "file"], sandbox="dev")["exit_code"] == 1
    for change in ({"profile": "online"}, {"workspace": scratch}, {"sandbox_mode": "sandboxed"},
                   {"user": "nobody"}, {"hidden_paths": []}):
        assert client.run(["true"], sandbox="dev", **change)["reason"] == "denied", change


@pytest.mark.root
def test_names_belong_to_their_caller(daemon, client):
    open_sandbox(client)
    user = daemon.connect(NOBODY)
    assert names(user) == []
    for method, params in (("job.run", {"argv": ["true"], "sandbox": "dev"}),
                           ("sandbox.close", {"name": "dev"})):
        with pytest.raises(RpcError, match="no sandbox"):
            user.call(method, **params)
    assert open_sandbox(user)["uid"] == NOBODY
    with pytest.raises(RpcError, match="no sandbox"):
        user.call("sandbox.close", name="dev", uid=0)
    assert names(client) == ["dev", "dev"]
    client.call("sandbox.close", name="dev", uid=NOBODY)
    assert (names(client), names(user)) == (["dev"], [])


def test_open_says_why_it_cannot(client, scratch):
    open_sandbox(client)
    assert open_sandbox(client, reuse=True)["name"] == "dev"
    for params, message in (({"name": "dev", "workspace": scratch}, "open already"),
                            ({"name": "a/b", "workspace": scratch}, "a/b"),
                            ({"name": "lost", "workspace": scratch / "gone"}, "gone")):
        with pytest.raises(RpcError, match=message):
            client.call("sandbox.open", **params)
    assert names(client) == ["dev"]


def test_reuse_never_gives_a_looser_sandbox_than_was_asked_for(client):
    open_sandbox(client, profile="online")
    for tighter in ({"profile": "default"}, {"sandbox_mode": "read_only"}, {"network": "none"},
                    {"hidden_paths": [".env"]}, {"user": "nobody"}):
        with pytest.raises(RpcError, match="another"):
            open_sandbox(client, reuse=True, **tighter)
    for same in ({}, {"profile": "online", "network": "host"}):
        assert open_sandbox(client, reuse=True, **same)["profile"] == "online"
