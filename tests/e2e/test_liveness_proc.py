"""What the /proc sampler cannot judge, it spares."""

import socket
import time

import pytest

from harness import ROOTLESS
from internet import python
from sandboxing import profile

WINDOW = 1
TURNS = "for i in range(14): time.sleep(0.25); "
IDLES = "while True: time.sleep(0.25)"
PROC = ["--sampler", "proc"]
pytestmark = pytest.mark.host


def start(client, script, **params):
    return client.start(python(script), stall=WINDOW, timeout=60, on_stall="kill", **params)


def fates(client, *jobs):
    results = map(client.result, jobs)
    return [result["exit_code"] if result["reason"] == "exited" else result["reason"]
            for result in results]


def test_short_connections_on_the_hosts_network(online):
    client = online(profile(network="host"), args=PROC).client
    listens = "s = socket.create_server(('127.0.0.1', 0))\n"
    talks = start(client, listens + TURNS + "socket.create_connection(s.getsockname()).send(b'x' "
                                            "* 99); s.accept()[0].recv(99)")
    assert fates(client, talks) == [0]
    assert fates(client, start(client, listens + IDLES)) == ["stalled"]


def test_traffic_on_loopback_beside_lookups_that_fail(start_daemon):
    client = start_daemon(args=PROC).client
    listens = "s = socket.create_server(('127.0.0.1', 0))\n"
    looks_up = TURNS + "fails(socket.gethostbyname, 'absent.test')"
    talks = "; socket.create_connection(s.getsockname()).send(b'x' * 99); s.accept()[0].recv(99)"
    jobs = [start(client, listens + looks_up + talks),
            start(client, listens + looks_up.replace("14", "1000"))]
    assert fates(client, *jobs) == [0, "stalled"]


def test_a_workspace_that_cannot_be_searched(start_daemon, workspace):
    client = start_daemon(args=PROC).client
    for depth in (100, 200):
        (workspace / str(depth) / "/".join("d" * depth)).mkdir(parents=True)
    jobs = [start(client, "for i in range(24): time.sleep(0.25)", workspace=str(workspace / name))
            for name in ("200", "100")]
    assert fates(client, *jobs) == [0, "stalled"]


def test_a_descriptor_past_those_that_are_read(start_daemon, workspace):
    client = start_daemon(args=PROC).client
    (workspace / "data").write_bytes(bytes(10_000))
    holds = "import os; held = [os.open('data', os.O_RDONLY) for _ in range({})]\n"
    jobs = [start(client, holds.format(300) + TURNS + "os.read(held[-1], 10)"),
            start(client, holds.format(200) + IDLES)]
    assert fates(client, *jobs) == [0, "stalled"]


@pytest.mark.skipif(not ROOTLESS, reason="root can read a process that forbids debuggers")
def test_a_process_that_forbids_debuggers_is_spared_while_it_runs(client):
    forbids = "import ctypes, signal; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n"
    runs = start(client, forbids + TURNS + "pass")
    blocked = start(client, forbids + "signal.pause()")
    assert fates(client, runs, blocked) == [0, "stalled"]
    assert "forbids debuggers" in client.result(blocked)["diagnosis"]["summary"]


def test_an_upload_lives_beside_a_newer_job_of_its_sandbox(internet, online, workspace):
    """Without cgroups, the proxy credits the bytes that it delivers to the newer one."""
    def take_slowly(sock):
        for _ in range(20):
            sock.recv(4096)
            time.sleep(WINDOW / 5)
        sock.sendall(b"done")

    internet.serve(take_slowly, 2).setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    client = online(args=PROC).client
    client.call("sandbox.open", name="box", workspace=workspace)
    params = {"sandbox": "box", "allow_hosts": ["ok.test:2"]}
    upload = start(client, """import os
while not os.path.exists("cue"): print("ready", flush=True); time.sleep(0.05)
s = socket.create_connection(("ok.test", 2)); s.sendall(bytes(100_000)); s.recv(9)""", **params)
    client.read_until(upload, "ready")
    client.read_until(client.start("echo ready; sleep 1000", **params), "ready")
    (workspace / "cue").touch()
    assert fates(client, upload) == [0]
