"""The Python package, against real daemons. sync.py is derived from aio.py, and has most tests."""

import asyncio
import gc
import io
import json
import os
import random
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import BUILD, NOBODY, PATIENCE, ROOT, as_user, environment, processes_with, wait_until

sys.path[:0] = [str(ROOT / "tools/python"), str(ROOT)]

import sandglass  # noqa: E402
from sandglass import exit_status, to_bytes  # noqa: E402
from tools.package import client_sources  # noqa: E402

pytestmark = pytest.mark.host
PROGRAM = BUILD / "sandglass"
NOISE = random.Random(1).randbytes(9 << 20)


@pytest.fixture
def reach(daemon, workspace, monkeypatch):
    """A client's options for the test's daemon. The workspace is the current folder."""
    monkeypatch.chdir(workspace)
    return {"program": PROGRAM, "socket": daemon.socket}


@pytest.fixture
def sg(reach):
    with sandglass.Client(**reach) as opened:
        yield opened


@pytest.fixture
def sleep():
    """A command line that no other test runs."""
    return f"sleep {uuid.uuid4().int % 10**9}"


@pytest.fixture
def host(programs, scratch, workspace):
    """host(script, ...) starts a program that has imported the package, and has no daemon."""
    subprocess.run(["cp", "-r", ROOT / "tools/python/sandglass", scratch], check=True)
    started = []

    def start(script, uid=0, **variables):
        variables = environment(PATH=f"{programs}:/usr/bin:/bin", PYTHONPATH=str(scratch),
                                SANDGLASS_STATE_DIR=str(scratch / "state"), **variables)
        started.append(subprocess.Popen(
            [sys.executable, "-Bu", "-Werror", "-"], env=variables, cwd=workspace, text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True, **as_user(uid)))
        with started[-1].stdin as source:
            source.write(f"from sandglass import *\n{script}")
        return started[-1]
    yield start
    for process in started:
        process.kill()
        process.wait()


def running(daemon):
    return daemon.client.call("job.list")["jobs"]


def test_generated_sources_are_current(client):
    for path, text in client_sources.sources(client.call("rpc.discover")).items():
        assert path.read_text() == text, "run `make client-sources`"


def test_a_job_runs_in_the_current_folder_with_the_variables_that_are_allowed(sg, workspace,
                                                                              monkeypatch):
    monkeypatch.setenv("TZ", "UTC0")
    monkeypatch.setenv("SECRET", "\udcff")
    (workspace / "sub").mkdir()
    result = sg.run("echo $TZ $SECRET $A; pwd; exit 3", env={"A": "é"}, cwd=workspace / "sub")
    assert (result["text"], result["exit_code"]) == (f"UTC0 é\n{workspace}/sub\n", 3)
    assert result["workspace"] == str(workspace)


def test_bytes_arrive_unchanged_in_both_directions(sg, workspace):
    words = ["printf", "%s|", b"\xfe", "\udcff", Path("a b"), "\u2028\r$(x)"]
    assert to_bytes(sg.run(words)["raw"]["stdout"]) == b"\xfe|\xff|a b|\xe2\x80\xa8\r$(x)|"
    assert to_bytes(sg.run(["cat"], stdin=NOISE[:99999])["raw"]["stdout"]) == NOISE[:99999]
    job = sg.start(["cat"], stdin_open=True, max_output="16M")
    job.write(NOISE, eof=True)
    assert b"".join(map(to_bytes, job.output())) == NOISE
    assert to_bytes(job.result()["raw"]["stdout"]) == NOISE


@pytest.mark.parametrize("line, options, status", [
    ("exit 3", {}, 3), ("kill -KILL $$", {}, 137), ("kill -40 $$", {}, 168),
    ("sleep 99", {"timeout": 1}, 124), ("sleep 99", {"stall": 1}, 123),
    ("true", {"network": "host"}, 125), (["/nonesuch"], {}, 127)])
def test_exit_status_is_the_clis(sg, line, options, status):
    assert exit_status(sg.run(line, **options)) == status


def test_output_comes_while_the_job_runs_and_to_the_end_of_both_streams(sg):
    job = sg.start("echo out; exec >&-; read a; echo $a >&2", stdin_open=True)
    chunks = job.output()
    assert next(chunks)["text"] == "out\n"
    assert job.wait(timeout=0.2)["woke"] == "timeout"
    threading.Timer(0.2, job.write, ["late\n"]).start()
    assert [(chunk["stream"], chunk["text"]) for chunk in chunks] == [("stderr", "late\n")]
    assert list(sg.start("true", network="host").output()) == []


def test_a_slow_reader_is_told_what_the_daemon_could_not_keep(start_daemon, workspace):
    small = start_daemon('[profiles.default]\nmax_spool = "1M"\nmax_output = "64K"\n')
    with sandglass.Client(program=PROGRAM, socket=small.socket) as sg:
        job = sg.start("head -c 5000000 /dev/zero", workspace=workspace)
        job.result()
        chunks = list(job.output())
    dropped = sum(chunk["dropped"] for chunk in chunks)
    assert dropped and dropped + sum(len(to_bytes(chunk)) for chunk in chunks) == 5000000


def test_a_background_job_is_diagnosed_steered_and_outlives_a_lasting_client(reach, sg, sleep):
    with pytest.raises(ValueError, match="lasting=True"):
        sg.start(sleep, detach=True)
    with sandglass.Client(**reach, lasting=True) as first:
        name = first.start(sleep, detach=True, stall=2, timeout=100).id
    job = sg.job(name)
    assert job.wait(until=["quiet"])["diagnosis"]["kind"]
    assert job.extend("10s")["limits"]["timeout_ms"] == 110_000
    job.signal("SIGINT")
    assert exit_status(job.result()) == 130


def test_a_refused_call_names_the_cause_and_spares_the_connection(sg):
    for options, cause in (({"tiemout": 1}, "tiemout"), ({"stdin": NOISE}, "8 MiB"),
                           ({"read": "/usr"}, "read")):
        with pytest.raises(sandglass.RpcError, match=cause):
            sg.run("true", **options)
    for options in ({"timeout": float("nan")}, {"workspace": ""}):
        with pytest.raises(ValueError):
            sg.run("true", **options)
    assert sg.run("echo on")["text"] == "on\n"


def test_calls_from_many_threads_overlap(sg):
    waiting = sg.start("read a; echo $a", stdin_open=True)
    with ThreadPoolExecutor(9) as pool:
        last = pool.submit(waiting.result)
        texts = list(pool.map(lambda n: sg.run(["cat"], stdin=f"{n}" * 200_000)["raw"], range(8)))
        waiting.write("last\n")
        assert last.result()["text"] == "last\n"
    assert [raw["stdout"]["data"] for raw in texts] == [f"{n}" * 200_000 for n in range(8)]


def test_named_sandboxes_keep_state_and_close_as_asked(reach, sg, daemon):
    with sandglass.Client(**reach) as first:
        first.open_sandbox("kept").run("echo here >/tmp/a")
        assert exit_status(first.open_sandbox().run("cat /tmp/a")) == 1
    wait_until(lambda: len(daemon.client.call("sandbox.list")["sandboxes"]) == 1, "one to close")
    with sg.sandbox("kept") as box:
        assert box.run("cat /tmp/a")["text"] == "here\n"
    box.close()
    assert daemon.client.call("sandbox.list")["sandboxes"] == []


def test_files_go_in_and_out_of_a_sandbox(sg, daemon):
    box = sg.open_sandbox()
    box.write_file("/tmp/new/noise", io.BytesIO(NOISE), parents=True)
    box.write_file(b"/tmp/\xff", "#!/bin/sh\necho é", mode=0o755)
    box.write_file("empty", b"")
    assert box.run([b"/tmp/\xff"])["text"] == "é\n"
    assert (box.read_file("/tmp/new/noise"), box.read_file(Path("empty"))) == (NOISE, b"")
    with pytest.raises(sandglass.RpcError) as missing:
        box.read_file("missing")
    assert missing.value.errno == "ENOENT"
    with pytest.raises(sandglass.Error, match="limit of 1000 bytes"):
        box.read_file("/tmp/new/noise", limit=1000)
    wait_until(lambda: not running(daemon), "the copy to be cancelled")


def test_a_source_that_fails_midway_leaves_the_old_file(sg, daemon, workspace):
    class Failing(io.BytesIO):
        def read(self, size):
            return super().read(size) or 1 / 0

    (workspace / "file").write_text("old")
    with pytest.raises(ZeroDivisionError):
        sg.open_sandbox().write_file("file", Failing(b"new"))
    wait_until(lambda: not running(daemon), "the copy to be cancelled")
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {"file": "old"}


def test_grants_apply_for_one_job_or_until_revoked(sg, scratch, workspace):
    (scratch / "lib").mkdir()
    (scratch / "lib/a").write_text("granted")
    (scratch / "link").symlink_to(workspace)

    def can_read(**options):
        return sg.run(["cat", scratch / "lib/a"], **options)["text"] == "granted"

    assert not can_read() and can_read(read=["../lib"])
    sg.allow(read=["../lib"], workspace="../link")
    assert sg.grants()["workspaces"][0]["read"] == [str(scratch / "lib")]
    assert can_read() and can_read(workspace="../link")
    sg.revoke(all=True)
    assert not can_read()


def test_changes_are_shown_and_undone_from_any_folder(reach, workspace, monkeypatch):
    (workspace / "a").write_text("old\n")
    with sandglass.Client(**reach) as sg:
        result = sg.run("echo new >a", undo=True)
        monkeypatch.chdir("/")
        assert "-old\n+new\n" in sg.diff(result)["text"]
        assert sg.undo(result)["exit_code"] == 0
    assert (workspace / "a").read_text() == "old\n"


def test_asyncio_overlaps_streams_and_cancels(reach, daemon, sleep):
    async def main():
        async with sandglass.AsyncClient(**reach) as sg, await sg.open_sandbox() as box:
            await box.run("mkfifo /tmp/f")
            both = await asyncio.gather(box.run("cat /tmp/f"), box.run("echo met >/tmp/f"))
            assert both[0]["text"] == "met\n"
            async with await box.start(f"echo up; {sleep}") as job:
                async for chunk in job.output():
                    break
            assert (chunk["text"], (await job.result())["reason"]) == ("up\n", "cancelled")

            # Once before the job's id is known, and once while it runs.
            for is_ready in (lambda: True, lambda: processes_with(sleep)):
                task = asyncio.create_task(sg.run(sleep))
                await asyncio.sleep(0)
                while not is_ready():
                    await asyncio.sleep(0.02)
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
                await box.run("true")
                wait_until(lambda: not running(daemon), "the job to be cancelled")
    asyncio.run(main())


def test_ctrl_c_cancels_the_job_and_spares_the_client(host, daemon, sleep):
    program = host(f"""import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
with Client() as sg:
    try:
        sg.run("{sleep}")
    except KeyboardInterrupt:
        print(sg.job(sg.call("job.list", all=True)["jobs"][0]["id"]).result()["reason"])
""", SANDGLASS_SOCKET=str(daemon.socket))
    wait_until(lambda: processes_with(sleep), "the job")
    os.killpg(program.pid, signal.SIGINT)
    assert (program.stdout.read(), program.wait(PATIENCE)) == ("cancelled\n", 0)


@pytest.mark.parametrize("options", ["", "command=['sh', '-c', 'sandglass rpc | cat']"],
                         ids=["local", "behind a relay that hides it"])
def test_a_host_that_is_killed_leaves_no_job(host, daemon, sleep, options):
    program = host(f"Client({options}).run('{sleep}')", SANDGLASS_SOCKET=str(daemon.socket))
    wait_until(lambda: processes_with(sleep), "the job")
    program.kill()
    wait_until(lambda: not processes_with(sleep), "the job to end")


def test_a_plain_users_jobs_run_as_that_user(host, daemon, workspace):
    os.chown(workspace, NOBODY, NOBODY)
    script = "with Client() as sg: print(sg.run('id -u')['text'], end='')"
    for who in ({"uid": NOBODY}, {"SUDO_UID": str(NOBODY)}):
        program = host(script, SANDGLASS_SOCKET=str(daemon.socket), **who)
        assert program.stdout.read() == f"{NOBODY}\n"


def test_with_no_daemon_it_starts_one_that_ends_with_it(host, scratch, sleep):
    (scratch / "policy.toml").write_text("")
    program = host(f"""with Client(policy="{scratch}/policy.toml") as sg:
    sg.open_sandbox().start("{sleep}")
    print(sg.call("daemon.status")["pid"])""")
    pid = int(program.stdout.read())
    assert program.wait(PATIENCE) == 0
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"), "the daemon to end")
    assert not processes_with(sleep)


def test_a_remote_daemon_gets_nothing_local_unasked(daemon, workspace, scratch, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    words = ["sh", "-c", 'tee "$1" | "$0" rpc --socket "$2" | cat', PROGRAM, scratch / "sent"]
    with sandglass.Client(command=[*words, daemon.socket]) as sg:
        assert sg.run("pwd", workspace=workspace)["text"] == f"{workspace}\n"
    sent = json.loads((scratch / "sent").read_text().splitlines()[0])
    assert sent["params"] == {"command": "pwd", "workspace": str(workspace)}


def test_a_daemon_that_dies_fails_every_call(sg, daemon, sleep):
    job = sg.start(sleep)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(job.result), pool.submit(list, job.output())]
        wait_until(lambda: processes_with(sleep), "the job")
        daemon.process.kill()
        daemon.process.wait()
        assert all(isinstance(call.exception(PATIENCE), sandglass.Disconnected) for call in calls)
    with pytest.raises(sandglass.Disconnected, match="no connection to the daemon"):
        sg.run("true")


@pytest.mark.parametrize("options, cause", [
    ({"program": "/nonesuch"}, "cannot start /nonesuch: No such file"),
    ({"program": PROGRAM, "socket": "/nonesuch"}, "status 125: .*no daemon at /nonesuch"),
    ({"command": ["sh", "-c", "echo Welcome; cat"]}, "not JSON-RPC: b'Welcome"),
    ({"command": ["sh", "-c", "read a; printf '{\"id'; echo lost >&2; exit 9"]}, "status 9: lost"),
])
def test_a_failure_to_connect_names_its_cause(options, cause):
    with pytest.raises(sandglass.Disconnected, match=cause), sandglass.Client(**options) as sg:
        sg.run("true")


def test_nothing_is_left_of_a_client_that_is_closed_or_dropped(reach, daemon, sleep):
    def held():
        return threading.active_count(), len(os.listdir("/proc/self/fd"))

    gc.collect()
    before = held()
    sandglass.Client(command=sleep.split()).close()
    assert not processes_with(sleep)
    sandglass.Client(**reach).start(sleep)
    gc.collect()
    wait_until(lambda: held() == before and not running(daemon), "the client to go")


def test_a_fork_cannot_use_or_close_its_parents_client(host, daemon):
    program = host("""import os, warnings
warnings.simplefilter("ignore")
with Client() as sg:
    if os.fork() == 0:
        try:
            sg.run("true")
        except Disconnected as error:
            print(error)
        raise SystemExit
    os.wait()
    print(sg.run("echo on")["text"], end="")""", SANDGLASS_SOCKET=str(daemon.socket))
    assert program.stdout.read() == "a client does not survive fork(); make a new one\non\n"
