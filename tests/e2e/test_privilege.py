"""Only a process with no privilege reads a caller's JSON or a job's output."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from daemon_parts import (ALICE, MIB, ROOTS_SESSION_UID, descriptors, family, new_marker, peers_of,
                          session_of, status_of, stdio_daemon)
from harness import NOBODY, as_user, wait_until

pytestmark = [pytest.mark.kernel, pytest.mark.root]

# Anything larger is the address sanitizer's shadow.
LARGEST_MAPPING = 128 * MIB


def markers_in(pid, markers):
    found = set()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and end - start <= LARGEST_MAPPING:
                with contextlib.suppress(OSError):  # such as a ring, which cannot be read this way
                    data = os.pread(memory.fileno(), end - start, start)
                    found |= {marker for marker in markers if marker.encode() in data}
    return found


def assert_has_no_privilege(pid, uid):
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            status = status_of(f"{pid}/task/{thread}")
            assert status["Uid"].split() == [str(uid or ROOTS_SESSION_UID)] * 4
            assert "0" not in status["Gid"].split() and status["Groups"] == ""
            assert {int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Amb")} == {0}
            assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
            assert int(status["Seccomp_filters"]) > int(status_of("self")["Seccomp_filters"])
    # The kernel gives root the files in /proc of a process that is not dumpable.
    assert os.stat(f"/proc/{pid}/mem").st_uid == 0


def assert_sees_only_its_spool(pid, state, uid):
    (spool,) = state.glob(f"spool*/{uid}")
    assert spool.samefile(f"/proc/{pid}/root") and spool.samefile(f"/proc/{pid}/cwd")
    for target in descriptors(pid).values():
        is_log = target.endswith("/log") or target.endswith("(deleted)")
        if is_log and "libasan" in Path(f"/proc/{pid}/maps").read_text():
            continue  # where the sanitizer's reports go
        assert not target.startswith("/") or target == "/dev/null" or Path(
            target).is_relative_to(spool)


def split_off_job(monitor):
    """For a daemon whose one job is `cat`: the daemon's own processes, and the job's pipes."""
    wait_until(lambda: {status["Name"] for status in family(monitor).values()} >= {
        "sandglass-launc", "sandglass-watch"}, "the launcher and the observer")
    processes = family(monitor)
    (job,) = [pid for pid, status in processes.items() if status["Name"] == "cat"]
    pipes = {descriptors(job)[number] for number in range(3)}
    assert len(pipes) == 3 and all(pipe.startswith("pipe:") for pipe in pipes)
    return [pid for pid in processes if pid != job], pipes


def holders(processes, pipes):
    return [pid for pid in processes if pipes & set(descriptors(pid).values())]


def assert_only_the_session_has(markers, processes, session):
    assert markers_in(session, markers) == markers
    for pid in set(processes) - {session}:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a spare may go
            assert not markers_in(pid, markers), status_of(pid)["Name"]


@pytest.fixture(params=[("shared", 0), ("shared", NOBODY), ("private", 0), ("stdio", 0),
                        ("stdio", NOBODY)], ids=lambda param: "-".join(map(str, param)))
def served(request, start_daemon, scratch, workspace):
    """A monitor's pid, its state folder, a client, and the client's uid."""
    kind, uid = request.param
    os.chown(workspace, uid, uid)
    if kind == "shared":
        daemon = start_daemon()
        assert daemon.connect(ALICE).run(["true"])["exit_code"] == 0
        yield daemon.pid, daemon.state, daemon.connect(uid), uid
        return
    with stdio_daemon(scratch / "state", workspace, *["--private"] * (kind == "private"),
                      env={"SUDO_UID": str(uid)} if uid else {}) as (process, client):
        yield process.pid, scratch / "state", client, uid


def test_only_a_confined_session_has_the_callers_json_and_the_jobs_bytes(served, workspace):
    monitor, state, client, uid = served
    printed, typed, request_id, file_name = (new_marker() for _ in range(4))
    (workspace / file_name).write_text(printed)
    job = client.start(["cat", file_name, "-"], stdin_open=True)
    client.sock.sendall(json.dumps({"jsonrpc": "2.0", "id": request_id, "method": "job.wait",
                                    "params": {"id": job, "until": []}}).encode() + b"\n")
    client.call("job.write", id=job, data=typed)
    client.read_until(job, printed + typed)

    session = session_of(monitor, uid)
    processes, pipes = split_off_job(monitor)
    wait_until(lambda: holders(processes, pipes) == [session], "only the session to have the pipes")
    sockets = {pid: peers_of(client.sock, pid) for pid in processes}
    assert sockets.pop(session)
    # With --stdio the monitor keeps its own stdin and stdout, to put their flags back.
    assert sockets.pop(monitor) == ([] if (state / "spool").exists() else [0, 1])
    assert not any(sockets.values())

    assert_has_no_privilege(session, uid)
    assert_sees_only_its_spool(session, state, uid)
    assert_only_the_session_has({printed, typed, request_id}, processes, session)
    assert markers_in(monitor, {file_name}), "the monitor does know the command"


def test_the_daemon_that_the_cli_starts_is_split_too(cli, scratch):
    marker = new_marker()
    with cli("run", "cat", popen=True, stdin=subprocess.PIPE) as run:
        print(marker, file=run.stdin, flush=True)
        assert run.stdout.readline() == marker + "\n"
        (monitor,) = [pid for pid, status in family(run.pid).items()
                      if int(status["PPid"]) == run.pid]
        session = session_of(monitor, 0)
        processes, pipes = split_off_job(monitor)
        wait_until(lambda: holders(processes, pipes) == [session], "the pipes to be handed over")
        assert_has_no_privilege(session, 0)
        assert_sees_only_its_spool(session, scratch / "state", 0)
        assert_only_the_session_has({marker}, processes, session)
    assert run.returncode == 0


def test_a_user_cannot_look_into_its_own_session(daemon):
    def can_look_into(pid):
        return [subprocess.run(command, capture_output=True, **as_user(ALICE)).returncode == 0
                for command in (["ls", f"/proc/{pid}/root/"], ["cat", f"/proc/{pid}/maps"])]

    daemon.connect(ALICE)
    assert can_look_into(session_of(daemon.pid, ALICE)) == [False, False]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, **as_user(ALICE)) as ordinary:
        assert can_look_into(ordinary.pid) == [True, True]


def test_a_named_sandboxs_init_keeps_no_uid_0_and_outlives_its_cloner(daemon, workspace):
    def named(name):
        return {pid: status for pid, status in family(daemon.pid).items() if status["Name"] == name}

    os.chown(workspace, ALICE, ALICE)
    client = daemon.connect(ALICE)
    client.call("sandbox.open", name="dev", workspace=workspace)
    namespace = client.run("touch /tmp/kept; readlink /proc/self/ns/pid", sandbox="dev")["text"]
    (init,) = named("sandglass-init").values()
    assert init["Uid"].split() == [str(ALICE)] * 4 and int(init["CapPrm"], 16) == 0
    # A stub has its cloner's name for its first moment.
    wait_until(lambda: len(named("sandglass-clone")) == 1, "the stubs to name themselves")
    (cloner, status), = named("sandglass-clone").items()
    assert namespace.startswith("pid:")
    assert os.readlink(f"/proc/{cloner}/ns/pid") != namespace.strip()
    assert status["Uid"].split()[2] == "0" and int(status["CapPrm"], 16) == 0
    os.kill(cloner, 9)
    for _ in range(3):
        assert client.run("ls /tmp/kept", sandbox="dev")["exit_code"] == 0
