"""Results and audit lines outlast the daemon."""

import json
import os
import time

import pytest

from daemon_parts import (ALICE, BOB, KIB, MIB, audit_of, crash, files_with, fill,
                          leave_uncollected, listed, read_back, small_disk, stdio_daemon,
                          wait_for_output, write_sample)
from harness import RpcError, stdout, wait_until

pytestmark = pytest.mark.host

ONE_SLOT = 'slots = 1\ntools.deploy = { command = ["true"], approval = true }'
SMALL_SPOOL = 'profiles.default = { max_output = "4K", max_spool = "1M" }'
HOUR_MS = 3600 * 1000
ENDS = {"stopped": lambda daemon: daemon.stop(),
        "killed": lambda daemon: crash(daemon.process),
        "all-killed": lambda daemon: crash(daemon.process, with_sessions=True)}


@pytest.fixture
def restart(start_daemon):
    return lambda daemon, **options: start_daemon(daemon.policy.read_text(), folder=daemon.folder,
                                                  **options)


def files_of(daemon, job):
    return list(daemon.state.glob(f"spool/*/{job}.*"))


@pytest.mark.parametrize("end, uid", [("stopped", ALICE), ("killed", 0), ("all-killed", ALICE)])
def test_an_uncollected_result_survives_with_its_output_and_order(start_daemon, restart, workspace,
                                                                  uid, end):
    daemon = start_daemon(SMALL_SPOOL)
    client = daemon.connect(uid)
    printed = write_sample(workspace / "sample", 1500 * KIB)
    large = leave_uncollected(client, "cat sample")
    small = leave_uncollected(client, "echo one; echo two >&2; echo three; exit 3")
    before = listed(client)
    if end == "all-killed":  # for its first moments, a small output is only in the session
        index = daemon.state / f"spool/{uid}/{small}.index"
        wait_until(lambda: index.exists() and index.stat().st_size, "the output to be saved")
    ENDS[end](daemon)

    daemon = restart(daemon)
    client = daemon.connect(uid)
    after = listed(client)
    for key in ("reason", "command", "uid", "workspace", "usage"):
        assert [after[job][key] for job in before] == [before[job][key] for job in before]
    with pytest.raises(RpcError, match="-32001"):
        daemon.connect(BOB).result(small)
    assert read_back(client, large, printed) == (MIB // 2, len(printed) - MIB, MIB // 2)
    result = client.result(small)
    assert result["exit_code"] == 3
    assert (result["text"], stdout(result)) == ("one\ntwo\nthree\n", "one\nthree\n")
    audit_of(daemon, large, small)


def test_a_result_expires_after_24_hours_with_its_files(daemon, restart):
    alice = daemon.connect(ALICE)
    ages_ms = {leave_uncollected(alice, "echo output"): age_ms
               for age_ms in (25 * HOUR_MS, 24 * HOUR_MS - 1000, 23 * HOUR_MS)}
    expired, expiring, kept = ages_ms
    daemon.stop()
    assert all(files_of(daemon, job) for job in ages_ms)
    journal = daemon.state / "spool/journal"
    lines = [json.loads(line) for line in journal.read_text().splitlines()]
    for job in (line["job"] for line in lines if "job" in line):
        job["ended_at_ms"] = int(time.time() * 1000) - ages_ms[job["id"]]
    journal.write_text("".join(json.dumps(line) + "\n" for line in lines))

    daemon = restart(daemon)
    wait_until(lambda: not files_of(daemon, expired) and not files_of(daemon, expiring),
               "the files to go, though their owner has not connected")
    alice = daemon.connect(ALICE)
    assert list(listed(alice)) == list(listed(daemon.client)) == [kept]
    assert stdout(alice.result(kept)) == "output\n"


def test_a_daemon_that_stops_leaves_only_uncollected_output(daemon, workspace):
    alice = daemon.connect(ALICE)
    write_sample(workspace / "sample", 300 * KIB)
    collected, kept = alice.run("cat sample")["id"], leave_uncollected(alice, "cat sample")
    assert files_of(daemon, collected)
    daemon.stop()
    assert files_of(daemon, kept) and not files_of(daemon, collected)


def test_a_collected_result_and_its_files_are_gone_after_a_crash(daemon, restart, workspace):
    alice = daemon.connect(ALICE)
    write_sample(workspace / "sample", 300 * KIB)
    collected, kept = alice.run("cat sample")["id"], leave_uncollected(alice, "cat sample")
    assert files_of(daemon, collected)
    wait_until(lambda: f'"forget":"{collected}"' in (daemon.state / "spool/journal").read_text(),
               "the journal to have heard")
    crash(daemon.process, with_sessions=True)
    daemon = restart(daemon)
    wait_until(lambda: not files_of(daemon, collected), "the files to go")
    assert files_of(daemon, kept) and list(listed(daemon.client)) == [kept]


@pytest.mark.parametrize("end, uid", [("killed", ALICE), ("all-killed", os.geteuid())])
def test_after_a_crash_every_job_has_one_audit_line_and_a_result(start_daemon, restart, workspace,
                                                                 uid, end):
    daemon = start_daemon(ONE_SLOT)
    client = daemon.connect(uid)
    printed = write_sample(workspace / "sample", 300 * KIB)
    finished = client.run(["true"])["id"]
    running = client.start(["cat", "sample", "-"], stdin_open=True)
    wait_for_output(client, running, len(printed))
    jobs = [running, client.start(["true"]), client.start(tool="deploy")]
    assert [listed(client)[job]["state"] for job in jobs] == ["running", "queued",
                                                              "pending_approval"]
    ENDS[end](daemon)
    daemon = restart(daemon)
    audit_of(daemon, *jobs)
    ENDS[end](daemon)

    daemon = restart(daemon)
    client = daemon.connect(uid)
    for job, words in zip(jobs, ["while the job was running", *["before the job had started"] * 2]):
        result = client.result(job)
        assert result["reason"] == "cancelled"
        assert f"the daemon died {words}" in result["error"]["message"]
    assert read_back(client, running, printed) == (len(printed), 0, 0)
    daemon.stop()
    assert [(line["uid"], line["reason"]) for line in audit_of(daemon, finished, *jobs)] == [
        (uid, "exited"), *[(uid, "cancelled")] * 3]


@pytest.mark.parametrize("end", ["killed", "all-killed"])
def test_a_crash_in_the_middle_of_a_flood_leaves_no_wrong_bytes(start_daemon, restart, workspace,
                                                                end):
    class Repeated(bytes):
        def __getitem__(self, part):
            start = part.start % len(self)
            return (bytes(self) * 2)[start:start + part.stop - part.start]

    daemon = start_daemon(SMALL_SPOOL)
    printed = Repeated(write_sample(workspace / "sample", 3 * MIB + 1))
    job = daemon.client.start("while cat sample; do :; done")
    wait_for_output(daemon.client, job, 4 * MIB)
    ENDS[end](daemon)
    head, gap, _ = read_back(restart(daemon).client, job, printed)
    assert head == MIB // 2 and gap


def test_the_next_daemon_audits_the_jobs_of_a_killed_private_one(start_daemon, scratch, workspace):
    state = scratch / "daemon/state"
    with stdio_daemon(state, workspace, "--private") as (process, client):
        finished = client.run(["true"])["id"]
        running = client.start("echo up; cat", stdin_open=True)
        client.read_until(running, "up")
        bystander = start_daemon(folder=state.parent)
        assert listed(bystander.client) == {}, "a live daemon's jobs are its own"
        bystander.stop()
        crash(process)
    daemon = start_daemon(folder=state.parent)
    assert "the daemon died" in daemon.client.result(running)["error"]["message"]
    daemon.stop()
    assert [line["reason"] for line in audit_of(daemon, finished, running)] == ["exited",
                                                                                "cancelled"]
    assert not list(state.glob("spool.*"))


@pytest.mark.parametrize("end", ["stopped", "killed"])
@pytest.mark.root
def test_audit_lines_that_a_full_disk_refused_are_written_by_the_next_daemon(start_daemon, restart,
                                                                             scratch, end):
    with small_disk(scratch / "daemon/state", "2m") as (prefix, disk):
        daemon = start_daemon(folder=scratch / "daemon", prefix=prefix)
        fill(disk)
        jobs = []
        for code in range(2):  # the second daemon starts on the full disk
            jobs.append(daemon.client.run(f"exit {code}")["id"])
            wait_until(lambda: daemon.log.read_text().count("cannot write the audit log") > code,
                       "the complaint")
            ENDS[end](daemon)
            assert (disk / "audit.jsonl").read_text() == ""
            if code:
                (disk / "filler").unlink()
            daemon = restart(daemon, prefix=prefix)
        daemon.stop()
        daemon.state = disk
        assert [line["exit_code"] for line in audit_of(daemon, *jobs)] == [0, 1]


def test_a_journal_of_a_later_version_is_left_alone(daemon, restart):
    job = leave_uncollected(daemon.client, "echo output")
    daemon.stop()
    journal = daemon.state / "spool/journal"
    ours = journal.read_text()
    journal.write_text(ours.replace('{"version":1}', '{"version":2}'))
    before = {path: path.read_bytes() for path in files_with(daemon.state / "spool", b"")}

    daemon = restart(daemon)
    assert "from a newer Sandglass" in daemon.log.read_text()
    assert listed(daemon.client) == {}
    audit_of(daemon, leave_uncollected(daemon.client, "echo other"))
    daemon.stop()
    assert {path: path.read_bytes() for path in files_with(daemon.state / "spool", b"")} == before
    assert sorted(os.listdir(daemon.state)) == ["audit.jsonl", "spool", "spool.00000000"]
    assert all(path.is_dir() for path in (daemon.state / "spool.00000000").rglob("*"))

    journal.write_text(ours)
    assert stdout(restart(daemon).client.result(job)) == "output\n"


def test_a_damaged_line_in_the_journal_costs_no_other_result(daemon, restart):
    job = leave_uncollected(daemon.client, "echo output")
    daemon.stop()
    with (daemon.state / "spool/journal").open("a") as journal:
        journal.write('{"job":{"id":"aaaaaa","uid":"who"}}\n{"job":{"id":"bbbbbb","sta')
    client = restart(daemon).client
    assert list(listed(client)) == [job] and stdout(client.result(job)) == "output\n"


def test_a_second_daemon_on_one_state_folder_leaves_the_firsts_jobs_alone(daemon, start_daemon,
                                                                          restart, scratch,
                                                                          workspace):
    printed = write_sample(workspace / "sample", 300 * KIB)
    kept = leave_uncollected(daemon.client, "cat sample")
    running = daemon.client.start(["cat"], stdin_open=True)
    (scratch / "second").mkdir()
    (scratch / "second/state").symlink_to(daemon.state)
    second = start_daemon(folder=scratch / "second")
    assert "is another daemon's" in second.log.read_text() and listed(second.client) == {}
    seconds = leave_uncollected(second.client, "cat sample", max_output=4096)
    assert read_back(second.client, seconds, printed) == (len(printed), 0, 0)
    second.stop()
    assert [path.name for path in daemon.state.glob("spool.*")] == ["spool.00000000"]
    assert all(path.is_dir() for path in daemon.state.glob("spool.*/**/*"))

    daemon.client.call("job.write", id=running, eof=True)
    assert daemon.client.result(running)["exit_code"] == 0
    daemon.stop()
    daemon = restart(daemon)
    assert read_back(daemon.client, kept, printed) == (len(printed), 0, 0)
    assert [line["reason"] for line in audit_of(daemon, kept, running, seconds)] == ["exited"] * 3


@pytest.mark.root
def test_a_wrapped_file_whose_index_the_disk_refused_is_not_read_after_a_restart(
        start_daemon, restart, scratch, workspace):
    printed = write_sample(workspace / "sample", MIB - 100) * 2
    with small_disk(scratch / "daemon/state", "4m") as (prefix, disk):
        daemon = start_daemon(SMALL_SPOOL, folder=scratch / "daemon", prefix=prefix)
        client = daemon.client
        job = client.start("cat sample; read; cat sample", stdin_open=True)
        wait_for_output(client, job, MIB - 100)
        fill(disk)
        client.call("job.write", id=job, data="\n")
        wait_for_output(client, job, len(printed))
        assert read_back(client, job, printed)[0] == MIB // 2
        daemon.stop()
        daemon = restart(daemon, prefix=prefix)
        assert read_back(daemon.client, job, printed)[1] >= len(printed) - MIB
        daemon.stop()
