"""A job that waits for another of its caller's shares that one's progress, and names it."""

import os
import re

import pytest

from harness import NOBODY, SLOWDOWN, wait_until

WINDOW = 1 * SLOWDOWN ** 0.5
PYTHON = "/usr/bin/python3"
# Output is the cheapest progress.
WORK = f"for step in $(seq 12); do echo step $step; sleep {WINDOW / 5}; done"

SERVER = f"""import socket, subprocess, sys
server = socket.socket(socket.AF_UNIX if sys.argv[1] == "unix" else socket.AF_INET)
server.bind("api.sock" if sys.argv[1] == "unix" else ("127.0.0.1", 5100))
server.listen()
print("ready", flush=True)
if sys.argv[2] == "starts":
    subprocess.run({WORK!r}, shell=True)
peer, _ = server.accept()
if sys.argv[2] == "works":
    subprocess.run({WORK!r}, shell=True)
if sys.argv[2] == "hangs":
    peer.recv(1)
"""
CLIENT = """import socket, sys
peer = socket.socket(socket.AF_UNIX if sys.argv[1] == "unix" else socket.AF_INET)
peer.connect("api.sock" if sys.argv[1] == "unix" else ("127.0.0.1", 5100))
peer.recv(1)
"""


def once_ready(client, what, **params):
    job = client.start(what, **params)
    client.read_until(job, "ready")
    return job


def in_sandbox(client, workspace):
    client.call("sandbox.open", name="dev", workspace=str(workspace))
    (workspace / "server.py").write_text(SERVER)
    return {"sandbox": "dev"}


def folder(workspace, name):
    (workspace / name).mkdir()
    return str(workspace / name)


@pytest.mark.parametrize("family, phase", [
    ("tcp", "works"), pytest.param("unix", "works", marks=pytest.mark.slow),
    pytest.param("tcp", "starts", marks=pytest.mark.slow)])
def test_a_client_lives_while_the_server_in_another_job_works(client, workspace, family, phase):
    shared = in_sandbox(client, workspace)
    once_ready(client, [PYTHON, "server.py", family, phase], **shared)
    result = client.run([PYTHON, "-c", CLIENT, family], stall=WINDOW, **shared)
    assert (result["reason"], result["exit_code"]) == ("exited", 0)


@pytest.mark.parametrize("family", ["tcp", "unix"])
def test_a_client_of_a_hung_server_stalls_and_names_it(client, workspace, family):
    shared = in_sandbox(client, workspace)
    server = once_ready(client, [PYTHON, "server.py", family, "hangs"], **shared)
    client.start(f"while :; do {WORK}; done", **shared)
    result = client.run([PYTHON, "-c", CLIENT, family], stall=WINDOW, **shared)
    assert (result["reason"], result["diagnosis"]["kind"]) == ("stalled", "network")
    assert re.search(rf"which is python3 \(pid \d+, server.py\) of job {server}, which waits for",
                     result["diagnosis"]["summary"])


def test_progress_passes_along_a_chain_of_locks(daemon, workspace):
    os.chown(workspace, NOBODY, NOBODY)
    caller = daemon.connect(NOBODY)
    once_ready(caller, f"flock first sh -c 'echo ready; {WORK}'")
    once_ready(caller, "flock second sh -c 'echo ready; flock first true'")
    result = caller.run("flock second true", stall=WINDOW)
    assert (result["reason"], result["exit_code"]) == ("exited", 0)


def test_two_jobs_that_wait_on_each_other_stall(client):
    script = ("exec 8>{0}; flock 8; touch has-{0}; until [ -e has-{1} ]; do sleep 0.05; done; "
              "flock {1} true")
    first = client.start(script.format("a", "b"), stall=WINDOW, on_stall="notify")
    second = client.start(script.format("b", "a"), stall=WINDOW, on_stall="notify")
    for job, other, lock in ((first, second, "b"), (second, first, "a")):
        wait_until(lambda: client.call("job.status", id=job)["stalled"], "the stall")
        assert re.search(rf"a lock on {lock}, held by .* of job {other}, .* waits for a lock on",
                         client.call("job.status", id=job)["diagnosis"]["summary"])


def test_a_loop_lives_while_a_job_beside_it_works_and_not_one_elsewhere(client, workspace):
    poll = "until [ -e built ]; do sleep 0.2; done"
    client.start(f"{WORK}; touch built")
    beside = client.start(poll, stall=WINDOW, on_stall="kill")
    elsewhere = client.start(poll, stall=WINDOW, on_stall="kill", workspace=folder(workspace, "w"))
    assert [client.result(job)["reason"] for job in (beside, elsewhere)] == ["exited", "stalled"]


@pytest.mark.root
def test_another_users_job_is_neither_named_nor_followed(daemon, workspace):
    os.chmod(workspace, 0o777)
    (workspace / "gate").touch(0o666)
    holder = once_ready(daemon.client, f"flock gate sh -c 'echo ready; while :; do {WORK}; done'")
    result = daemon.connect(NOBODY).run("flock gate true", stall=WINDOW)
    assert result["reason"] == "stalled"
    assert "a lock on gate, held outside the job" in result["diagnosis"]["summary"]
    assert holder not in str(result)


def test_files_of_two_sandboxes_are_not_confused_by_their_inode_numbers(client):
    once_ready(client, f"flock /tmp/gate sh -c 'echo ready; while :; do {WORK}; done'")
    result = client.run([PYTHON, "-c", """import fcntl
first, second = open("/tmp/gate", "w"), open("/tmp/gate")
fcntl.flock(first, fcntl.LOCK_EX); fcntl.flock(second, fcntl.LOCK_EX)"""], stall=WINDOW)
    assert result["reason"] == "stalled"
    assert "held by the same process" in result["diagnosis"]["summary"]


def test_a_retried_lock_names_its_holder(client):
    holder = once_ready(client, "flock app.db sh -c 'echo ready; exec sleep 600'")
    result = client.run([PYTHON, "-c", """import fcntl, time
file = open("app.db")
while True:
    try: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError: time.sleep(0.1)"""], stall=WINDOW)
    assert re.search(rf"with app.db open, which is locked by flock \(pid \d+\) of job {holder}",
                     result["diagnosis"]["summary"])


def test_a_peer_is_shown_with_the_title_that_it_gave_itself(client):
    result = client.run(["perl", "-MIO::Socket::INET", "-e", """
        my $server = IO::Socket::INET->new(Listen => 5, LocalAddr => "127.0.0.1:5432");
        my @clients;
        for my $title ("db: idle in transaction", "db: UPDATE waiting") {
            push @clients, IO::Socket::INET->new("127.0.0.1:5432");
            my $peer = $server->accept;
            if (!fork) { $0 = $title; <$peer>; exit }
        }
        readline $clients[1]"""], stall=WINDOW)
    assert re.search(r"a reply from 127.0.0.1:5432, which is .* in `db: UPDATE waiting`, "
                     r"beside `db: idle in transaction`", result["diagnosis"]["summary"])


def test_the_main_threads_wait_is_preferred_to_a_helpers(client):
    result = client.run([PYTHON, "-c", """import os, socket, threading
server = socket.create_server(("127.0.0.1", 5100))
peer = socket.create_connection(("127.0.0.1", 5100))
threading.Thread(target=peer.recv, args=[1]).start()
os.mkfifo("requests"); open("requests")"""], stall=WINDOW)
    assert result["diagnosis"]["kind"] == "pipe"


@pytest.mark.slow
def test_the_holder_is_named_when_each_try_is_a_new_process(start_daemon):
    client = start_daemon(args=["--sampler", "ebpf"]).client
    holder = once_ready(client, "flock gate sh -c 'echo ready; exec sleep 600'")
    result = client.run("until flock -n gate true; do sleep 0.2; done", stall=2 * WINDOW)
    assert re.search(rf"for a lock held by flock \(pid \d+\) of job {holder}",
                     result["diagnosis"]["summary"])


def test_a_deadlock_beside_a_sidecar_is_suspect_and_a_join_of_a_worker_is_not(client):
    def start(main):
        return client.start(["bash", "-c", f"""
            while :; do head -c 9 /dev/urandom >>/tmp/beat; sleep 0.2; done &
            exec {PYTHON} -c 'import os, threading, time
def work():
    while True: open("/tmp/out", "ab").write(os.urandom(4096)); time.sleep(0.1)
{main}'"""], stall=2 * WINDOW)

    joins = start("threading.Thread(target=work).start()")
    locks = start("guard = threading.Lock(); guard.acquire(); guard.acquire()")
    suspect = wait_until(lambda: client.call("job.status", id=locks)["suspect"], "the suspicion")
    assert "futex" in suspect and "<string>:4" in suspect
    assert client.call("job.status", id=joins)["suspect"] is None
