"""The audit log."""

import json
import os
import re
from pathlib import Path

import pytest

from daemon_parts import crash, fill, small_disk
from harness import NOBODY, ROOT, stdout, wait_until

pytestmark = pytest.mark.host


def lines_of(daemon, count):
    wait_until(lambda: len(daemon.audit()) >= count, f"{count} lines in the audit log")
    return daemon.audit()


@pytest.mark.root
def test_each_job_gets_one_line_whatever_its_end(start_daemon, workspace):
    daemon = start_daemon("""
        callers.guests = { users = ["nobody"], profiles = ["default"] }
        tools.deploy = { command = ["true"], approval = true }
        """)
    user = daemon.connect(NOBODY)
    results = [user.run("echo 12345; exit 3"), user.run(["true"], profile="online"),
               user.run(["/no/such/program"])]
    for method in ("job.approve", "job.reject", "job.cancel"):
        job = user.start(tool="deploy")
        daemon.client.call(method, id=job)
        results.append(user.result(job))
    lines = lines_of(daemon, len(results))
    assert [(line["id"], line["reason"]) for line in lines] == [
        (result["id"], result["reason"]) for result in results]

    ran, denied, _, approved = lines[:4]
    assert ran == ran | {
        "version": 1, "uid": NOBODY, "user": "nobody", "tool": "shell", "profile": "default",
        "command": "echo 12345; exit 3", "workspace": str(workspace), "rule": "callers.guests",
        "approver": None, "exit_code": 3, "output_bytes": 6, "usage": results[0]["usage"]}
    assert "no [callers] rule" in denied["rule"]
    assert approved["approver"] == 0
    assert all(line.keys() == ran.keys() for line in lines)
    assert (daemon.state / "audit.jsonl").stat().st_mode & 0o777 == 0o600


def test_the_manual_shows_every_key(daemon):
    daemon.client.run(["true"])
    shown = re.search(r"```json\n(.*?)```", (ROOT / "docs/operating.md").read_text(), re.S)[1]
    assert json.loads(shown).keys() == lines_of(daemon, 1)[0].keys()


def test_no_output_input_or_variable_is_logged(start_daemon):
    daemon = start_daemon("tools.shell = { env = { C = 'hunter3' }, env_locked = ['D'] }")
    client = daemon.client
    printed = client.run("echo $A $TZ $C; cat", env={"A": "hunter1"}, caller_env={"TZ": "hunter2"},
                         stdin="hunter4")
    assert stdout(printed) == "hunter1 hunter2 hunter3\nhunter4"
    assert client.run(["true"], env={"D": "hunter5"})["reason"] == "denied"
    stalled = client.run('read -rp "$A: "', env={"A": "hunter6"}, pty=True, stall=1)
    assert "hunter6" in stalled["error"]["message"]
    assert "hunter" not in json.dumps(lines_of(daemon, 3))


def test_a_command_cannot_forge_a_line(daemon):
    daemon.client.run(["true", '"}\n{"version": 1, "id": "forged"}\n'])
    last = daemon.client.run(["true"])["id"]
    assert [line["id"] for line in lines_of(daemon, 2)][1:] == [last]


def test_a_renamed_or_emptied_log_is_started_afresh(daemon):
    log = daemon.state / "audit.jsonl"
    for rotate in (lambda: None, lambda: log.rename(f"{log}.1"), lambda: os.truncate(log, 0)):
        rotate()
        job = daemon.client.run(["true"])["id"]
        assert [line["id"] for line in lines_of(daemon, 1)] == [job]
    assert len(Path(f"{log}.1").read_text().splitlines()) == 1


def test_half_a_line_does_not_swallow_the_next(daemon):
    (daemon.state / "half").write_text('{"version": 1, "ti')
    (daemon.state / "half").rename(daemon.state / "audit.jsonl")
    job = daemon.client.run(["true"])["id"]
    wait_until(lambda: len(daemon.audit_lines()) == 2, "a second line")
    assert [line["id"] for line in daemon.audit(1)] == [job]


@pytest.mark.root
def test_jobs_carry_on_through_a_full_disk_and_their_lines_follow(start_daemon, scratch):
    disk = scratch / "disk"
    disk.mkdir()
    # The small disk is mounted for this daemon alone.
    fill = f'mount -t tmpfs -o size=64k disk {disk} && ! cat /dev/zero >{disk}/filler && exec "$@"'
    daemon = start_daemon(f"audit_log = '{disk}/audit.jsonl'",
                          prefix=["unshare", "--mount", "sh", "-c", fill, "sh"])
    results = [daemon.client.run(["true"]) for _ in range(3)]
    wait_until(lambda: "cannot write the audit log" in daemon.log.read_text(), "the warning")
    daemon.state = Path(f"/proc/{daemon.pid}/root{disk}")
    assert daemon.audit() == []

    (daemon.state / "filler").unlink()
    results.append(daemon.client.run(["true"]))
    assert [result["exit_code"] for result in results] == [0] * 4
    assert [line["id"] for line in lines_of(daemon, 4)] == [result["id"] for result in results]


@pytest.mark.parametrize("writer", ["itself", "a successor", "a neighbour"])
@pytest.mark.root
def test_a_line_that_a_full_disk_cut_short_spoils_no_other(start_daemon, scratch, writer):
    """Whoever writes first once there is room, each job ends up with one whole line."""
    with small_disk(scratch / "disk", "64k") as (prefix, disk):
        def start(**options):
            return start_daemon(f"audit_log = '{scratch}/disk/audit.jsonl'", prefix=prefix,
                                **options)

        def complaints():
            return first.log.read_text().count("cannot write the audit log")

        log, page = disk / "audit.jsonl", os.statvfs(disk).f_bsize
        log.write_text("{}".rjust(page - 100) + "\n")
        first, neighbour = start(), start()
        jobs = []
        if writer == "a neighbour":
            jobs.append(neighbour.client.run(["true"])["id"])
            wait_until(lambda: jobs[0] in log.read_text(), "it to open the log")
            with log.open("a") as padding:
                padding.write("{}".rjust(2 * page - 100 - log.stat().st_size) + "\n")
        fill(disk)
        jobs.append(first.client.run(["true"])["id"])
        wait_until(complaints, "the complaint")
        assert not log.read_text().endswith("\n")
        if writer == "a successor":
            crash(first.process)
            first = start(folder=first.folder)
            wait_until(lambda: complaints() > 1, "the successor's complaint")
        (disk / "filler").unlink()
        for daemon in [neighbour] * (writer == "a neighbour") + [first]:
            jobs.append(daemon.client.run(["true"])["id"])
            daemon.stop()
        lines = [line for line in log.read_text().splitlines() if line.strip() != "{}"]
    whole = [json.loads(line)["id"] for line in lines if line.endswith("}}")]
    assert sorted(whole) == sorted(jobs) and len(lines) - len(whole) == (writer != "itself")


def test_a_long_queue_that_ends_at_once_loses_no_line(start_daemon):
    daemon = start_daemon("slots = 1")
    daemon.client.start(["cat"], stdin_open=True)
    client = daemon.connect()
    for _ in range(3):
        client.send("job.run_each", **client.job("#" * 4000, items=[{}] * 1000))
    wait_until(lambda: len(daemon.client.call("job.list")["jobs"]) == 3001, "a long queue")
    client.close()
    wait_until(lambda: len(daemon.client.call("job.list")["jobs"]) == 1, "the cancellations")
    assert daemon.client.call("daemon.status")["counters"]["audit_lines_lost"] == 0
    assert len(lines_of(daemon, 3000)) == 3000


def test_lines_that_were_refused_are_written_as_the_daemon_stops(start_daemon, scratch):
    log = scratch / "later/audit.jsonl"
    daemon = start_daemon(f"audit_log = '{log}'")
    job = daemon.client.run(["true"])["id"]
    wait_until(lambda: "cannot write the audit log" in daemon.log.read_text(), "the complaint")
    log.parent.mkdir()
    daemon.stop()
    assert json.loads(log.read_text())["id"] == job
