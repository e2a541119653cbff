"""Where a job's output is kept, how much of it, and who can read it."""

import mmap
import os
import subprocess
from pathlib import Path

import pytest

from daemon_parts import (ALICE, BOB, KIB, MIB, copy_descriptor, crash, descriptors, files_with,
                          fill, leave_uncollected, listed, new_marker, read_back, session_of,
                          small_disk, stdio_daemon, wait_for_output, write_sample)
from harness import RpcError, as_user, raw_bytes, stdout, wait_until

host = pytest.mark.host

IORING_OFF_SQES, SQE_BYTES, IORING_OP_WRITE = 0x10000000, 64, 23
# What a stream keeps when it cannot be on disk, unless `max_output` is more.
IN_MEMORY = 256 * KIB


def bounds(max_spool="256M", caller_spool="2G"):
    return f"""caller_spool = "{caller_spool}"
               profiles.default = {{ max_output = "4K", max_spool = "{max_spool}" }}"""


def output_on_disk(daemon, uid=0):
    files = daemon.state.glob(f"spool/{uid or os.geteuid()}/*.std*")
    return sum(path.stat().st_size for path in files)


@host
def test_both_streams_read_back_whole_and_in_order_past_max_output(start_daemon, workspace, uid):
    client = start_daemon(bounds()).connect(uid)
    out, err = (write_sample(workspace / name, 700 * KIB) for name in ("out", "err"))
    job = client.start("cat out; read; cat err >&2; read; echo a; echo b >&2; echo c",
                       stdin_open=True)
    for stream in ("stdout", "stderr"):
        wait_until(lambda: listed(client)[job]["output"][stream] == len(out), stream)
        client.call("job.write", id=job, data="\n")
    raw = client.result(job)["raw"]["stdout"]
    assert raw_bytes(raw) == out[:2 * KIB] + (out + b"a\nc\n")[-2 * KIB:]
    assert raw["dropped"] == raw["bytes"] - 4 * KIB
    assert read_back(client, job, out + b"a\nc\n") == (len(out) + 4, 0, 0)
    assert read_back(client, job, err + b"b\n", "stderr") == (len(err) + 2, 0, 0)

    offsets, both = {"stdout_offset": 0, "stderr_offset": 0}, b""
    while data := raw_bytes(chunk := client.call("job.read", id=job, max_bytes=MIB, **offsets)):
        offsets[f"{chunk['stream']}_offset"] = chunk["next_offset"]
        both += data
    assert both.split() == (out + err + b"a\nb\nc\n").split()


@host
@pytest.mark.parametrize("command", ["cat sample", "dd if=sample bs=999 status=none"])
def test_past_max_spool_the_head_and_tail_are_kept(start_daemon, workspace, command):
    daemon = start_daemon(bounds(max_spool="1M"))
    printed = write_sample(workspace / "sample", 3 * MIB + 12345)
    job = daemon.client.run(command)["id"]
    assert read_back(daemon.client, job, printed) == (MIB // 2, len(printed) - MIB, MIB // 2)
    assert output_on_disk(daemon) == MIB


@host
def test_max_spool_is_for_both_streams_together(start_daemon, workspace):
    daemon = start_daemon(bounds(max_spool="1M"))
    printed = write_sample(workspace / "sample", 2 * MIB)
    job = daemon.client.run("cat sample & cat sample >&2; wait")["id"]
    kept = [read_back(daemon.client, job, printed, stream) for stream in ("stdout", "stderr")]
    assert all(head >= 2 * KIB and tail >= 2 * KIB for head, _, tail in kept)
    assert MIB <= sum(head + tail for head, _, tail in kept) <= MIB + 4 * KIB
    assert output_on_disk(daemon) <= MIB + 4 * KIB


@host
def test_at_caller_spool_collected_jobs_give_way_and_then_the_oldest_middles(start_daemon,
                                                                             workspace):
    daemon = start_daemon(bounds(max_spool="1M", caller_spool="3M"))
    alice, bob = daemon.connect(ALICE), daemon.connect(BOB)
    printed = write_sample(workspace / "sample", 1000 * KIB)
    whole = (len(printed), 0, 0)

    def add_one():
        job = leave_uncollected(alice, "cat sample")
        assert output_on_disk(daemon, ALICE) <= 3 * MIB
        return job

    bobs = bob.run("cat sample")["id"]
    oldest, collected, newer = add_one(), alice.run("cat sample")["id"], add_one()
    assert read_back(alice, collected, printed) == whole
    fourth = add_one()
    with pytest.raises(RpcError, match="-32001"):
        alice.call("job.read", id=collected)
    assert read_back(alice, oldest, printed) == whole

    fifth = add_one()
    head, gap, tail = read_back(alice, oldest, printed)
    assert head and tail and gap > 900 * KIB
    assert alice.result(oldest)["exit_code"] == 0
    assert [read_back(alice, job, printed) for job in (newer, fourth, fifth)] == [whole] * 3
    assert read_back(bob, bobs, printed) == whole


@host
@pytest.mark.parametrize("caller_spool", [0, 2 * MIB])
def test_running_jobs_stay_within_caller_spool(start_daemon, workspace, caller_spool):
    daemon = start_daemon(bounds(caller_spool=f"{caller_spool // KIB}K"))
    client = daemon.client
    printed = write_sample(workspace / "sample", 3 * MIB)
    jobs = [client.start(["cat", "sample", "-"], stdin_open=True) for _ in range(3)]
    for job in jobs:
        wait_for_output(client, job, len(printed))
    assert caller_spool // 4 <= output_on_disk(daemon) <= caller_spool
    for job in jobs:
        client.call("job.write", id=job, eof=True)
        assert client.result(job)["exit_code"] == 0
        head, gap, tail = read_back(client, job, printed)
        assert min(head, tail) >= IN_MEMORY // 2 and head + gap + tail == len(printed)


@host
def test_a_small_output_reaches_the_disk_only_if_nobody_collects_it(daemon, workspace):
    caller = daemon.connect(ALICE)
    collected, left = new_marker(), new_marker()
    (workspace / "collected").write_text(collected * 4000)
    (workspace / "left").write_text(left)
    assert stdout(caller.run("cat collected; cat collected >&2")) == collected * 4000
    leave_uncollected(caller, "cat left")
    wait_until(lambda: files_with(daemon.state, left.encode()), "the later output to be saved")
    assert not files_with(daemon.state, collected.encode())
    daemon.stop()
    assert not files_with(daemon.state, collected.encode())


@host
@pytest.mark.root
def test_no_user_can_open_a_spool_even_in_a_state_folder_that_is_open(start_daemon, scratch,
                                                                      workspace):
    (scratch / "daemon/state").mkdir(parents=True)
    daemon = start_daemon(folder=scratch / "daemon", prefix=["sh", "-c", 'umask 0; exec "$@"', "-"])
    printed = write_sample(workspace / "sample", 300 * KIB)
    job = daemon.connect(ALICE).run("cat sample")["id"]
    (path,) = files_with(daemon.state, printed)
    (daemon.state / "control").write_text("readable")

    def can_read(uid, path):
        return subprocess.run(["cat", path], capture_output=True, **as_user(uid)).returncode == 0

    for uid in (ALICE, BOB):
        assert can_read(uid, daemon.state / "control")
        assert not can_read(uid, path) and not can_read(uid, daemon.state / "spool/journal")
    assert (path.stat().st_mode | path.parent.stat().st_mode) & 0o077 == 0
    with pytest.raises(RpcError, match="-32001"):
        daemon.connect(BOB).call("job.read", id=job)
    assert daemon.client.run(["test", "-e", str(path)])["exit_code"] == 1


@host
@pytest.mark.parametrize("killed", [False, True], ids=["exits", "killed"])
def test_a_private_daemon_leaves_no_output_behind(scratch, workspace, cli, killed):
    state = scratch / "state"
    printed = write_sample(workspace / "sample", 600 * KIB)
    with stdio_daemon(state, workspace, "--private") as (process, client):
        job = leave_uncollected(client, "cat sample", max_output=4096)
        assert read_back(client, job, printed) == (len(printed), 0, 0)
        assert any(target.startswith(f"{state}/") and target.endswith(".stdout (deleted)")
                   for target in descriptors(session_of(process.pid, 0)).values())
        if killed:
            crash(process, with_sessions=True)
    assert not files_with(state, printed[:64])
    if killed:
        assert cli("run", "true").returncode == 0
    assert [path.name for path in state.rglob("*") if not path.is_dir()] == ["audit.jsonl"]
    for _ in range(2):
        assert cli("run", "true").returncode == 0
        assert sorted(os.listdir(state)) == ["audit.jsonl", "spool.00000000"]


@host
def test_a_private_daemon_beside_another_removes_its_own_folder(scratch, workspace):
    state = scratch / "state"
    with stdio_daemon(state, workspace, "--private") as (_, first):
        assert first.run(["true"])["exit_code"] == 0
        with stdio_daemon(state, workspace, "--private") as (_, second):
            assert second.run(["true"])["exit_code"] == 0
            assert len(list(state.glob("spool.*/journal"))) == 2
        assert [path.name for path in state.glob("spool.*")] == ["spool.00000000"]
        assert (state / "spool.00000000/journal").exists()


@host
def test_with_no_usable_state_folder_jobs_run_and_output_stays_in_memory(start_daemon, scratch,
                                                                         workspace, uid):
    (scratch / "daemon").mkdir()
    (scratch / "daemon/state").write_text("a file")
    daemon = start_daemon(bounds(), folder=scratch / "daemon")
    client = daemon.connect(uid)
    printed = write_sample(workspace / "sample", MIB)
    result = client.run("cat sample")
    assert result["exit_code"] == 0
    assert read_back(client, result["id"], printed) == (IN_MEMORY // 2, MIB - IN_MEMORY,
                                                        IN_MEMORY // 2)
    assert not os.path.exists(f"/proc/{session_of(daemon.pid, uid)}/root/etc")
    assert "results will not outlast this daemon" in daemon.log.read_text()


@pytest.mark.kernel
@pytest.mark.parametrize("when", ["before-the-daemon", "before-the-job", "by-the-job", "midway"])
@pytest.mark.root
def test_a_full_disk_costs_output_but_never_a_job(start_daemon, scratch, workspace, when):
    printed = write_sample(workspace / "sample", MIB) * 2
    size = "2560k" if when == "by-the-job" else "4m"
    with small_disk(scratch / "daemon/state", size) as (prefix, disk):
        if when == "before-the-daemon":
            fill(disk)
        daemon = start_daemon(bounds(), folder=scratch / "daemon", prefix=prefix)
        client = daemon.client
        if when == "before-the-job":
            fill(disk)
        job = client.start("cat sample; read; cat sample", stdin_open=True)
        wait_for_output(client, job, MIB)
        if when == "midway":
            fill(disk)
        client.call("job.write", id=job, data="\n")
        result = client.result(job)
        assert (result["exit_code"], result["raw"]["stdout"]["bytes"]) == (0, len(printed))
        assert raw_bytes(result["raw"]["stdout"]) == printed[:2 * KIB] + printed[-2 * KIB:]
        assert read_back(client, job, printed) == (IN_MEMORY // 2, len(printed) - IN_MEMORY,
                                                   IN_MEMORY // 2)

        (disk / "filler").unlink(missing_ok=True)
        job = client.run("head -c 400K sample")["id"]
        assert read_back(client, job, printed) == (400 * KIB, 0, 0)
        daemon.stop()


def recent_ring_operations(pid):
    """The opcodes that are left in the process's submission queue."""
    (number,) = [number for number, target in descriptors(pid).items() if "io_uring" in target]
    (span,) = [fields[0] for fields in map(str.split, Path(f"/proc/{pid}/maps").open())
               if "io_uring" in fields[-1] and int(fields[2], 16) == IORING_OFF_SQES]
    start, end = (int(address, 16) for address in span.split("-"))
    ring = copy_descriptor(pid, number)
    try:
        with mmap.mmap(ring, end - start, prot=mmap.PROT_READ, offset=IORING_OFF_SQES) as queue:
            return set(queue[::SQE_BYTES])
    finally:
        os.close(ring)


@pytest.mark.kernel
def test_a_flood_moves_by_the_ring_and_not_by_system_calls(start_daemon):
    daemon = start_daemon(bounds(max_spool="2M"))
    client, session = daemon.client, session_of(daemon.pid, 0)

    def bytes_by_system_calls():
        counts = dict(map(str.split, Path(f"/proc/{session}/io").read_text().splitlines()))
        return int(counts["rchar:"]) + int(counts["wchar:"])

    assert client.run(["echo"])["exit_code"] == 0
    assert IORING_OP_WRITE not in recent_ring_operations(session)
    before = bytes_by_system_calls()
    job = client.run("dd if=/dev/zero bs=1M count=32 status=none")["id"]
    assert bytes_by_system_calls() - before < MIB
    assert IORING_OP_WRITE in recent_ring_operations(session)

    before = bytes_by_system_calls()
    client.call("job.read", id=job)
    assert bytes_by_system_calls() - before >= 64 * KIB, "pread() does count"


@pytest.mark.slow
@host
def test_by_default_a_job_keeps_256_mib(daemon, workspace):
    printed = write_sample(workspace / "sample", 10 * MIB + 1) * 26
    job = daemon.client.run("for i in {1..26}; do cat sample; done")["id"]
    assert read_back(daemon.client, job, printed) == (128 * MIB, len(printed) - 256 * MIB,
                                                      128 * MIB)
