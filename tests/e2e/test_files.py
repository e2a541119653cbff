"""file.read and file.write: any bytes, a job's rights, and no half-written file."""

import base64
import os
import random
import signal

import pytest

from harness import RpcError, raw_bytes, wait_until
from sandboxing import after_mounting, folder_for, on_host, profile, succeeds

MIB = 1 << 20


def pieces(client, path, **params):
    piece = client.call("file.read", **{"sandbox": "dev", "path": path, **params})
    while not piece["eof"]:
        yield piece
        piece = client.call("file.read", id=piece["id"])
    yield piece


def read(client, path, **params):
    return b"".join(map(raw_bytes, pieces(client, path, **params)))


def write(client, path, data=b"new", **params):
    target = {"sandbox": "dev", "path": path, **params}
    for at in range(0, len(data) or 1, MIB):
        answer = client.call("file.write", **target, more=at + MIB < len(data), encoding="base64",
                             data=base64.b64encode(data[at:at + MIB]).decode())
        target = {"id": answer["id"]}
    return answer["result"]


def failure(action, *args, **params):
    """The errno and the message of a transfer that must fail."""
    with pytest.raises(RpcError) as caught:
        action(*args, **params)
    assert caught.value.code == -32005, caught.value
    return caught.value.data["errno"], caught.value.message


def open_dev(client, **params):
    client.call("sandbox.open", name="dev", workspace=client.workspace, **params)
    return client


@pytest.fixture
def dev(caller):
    return open_dev(caller)


def names(folder):
    return sorted(os.listdir(folder))


def test_any_bytes_go_in_and_out_of_the_private_folders_and_the_workspace(dev, workspace, uid):
    data = bytes(range(256)) + random.Random(1).randbytes(3 * MIB)
    for path, content in (("/tmp/f", data), ("~/.f", b""), ("-f\n", "é€".encode() * MIB)):
        assert write(dev, path, content)["exit_code"] == 0
        assert read(dev, path) == content
    assert succeeds(dev, "wc -c </tmp/f; wc -c <~/.f", sandbox="dev") == f"{len(data)}\n0\n"
    assert (workspace / "-f\n").stat().st_uid == uid
    write(dev, {"base64": base64.b64encode(b"\xff").decode()})
    assert (workspace / os.fsdecode(b"\xff")).read_bytes() == b"new"


def test_file_beyond_the_limits_on_output_and_memory_is_whole_and_not_spooled(start_daemon):
    daemon = start_daemon(profile(max_output="1K", max_spool="1K", memory="32M"))
    client, data = open_dev(daemon.client), random.Random(2).randbytes(MIB) * 40
    write(client, "big", data)
    got = list(pieces(client, "big"))
    assert b"".join(map(raw_bytes, got)) == data
    assert max(len(raw_bytes(piece)) for piece in got) <= 4 * MIB
    assert client.call("job.read", id=got[0]["id"])["data"] == ""


def test_transfer_needs_no_program_in_the_sandbox(start_daemon):
    client = open_dev(start_daemon(profile(hidden_paths=["/usr/bin", "/usr/sbin"])).client)
    assert client.run(["cat"], sandbox="dev")["reason"] == "failed_to_start"
    write(client, "/tmp/f")
    assert read(client, "/tmp/f") == b"new"


def test_modes_parents_and_links(dev, workspace, uid):
    on_host("echo old >script; chmod 750 script; ln -s script link; ln -s later dangling",
            workspace, uid)
    write(dev, "link")
    write(dev, "dangling", mode=0o666)
    assert (workspace / "link").is_symlink() and read(dev, "link") == b"new"
    assert on_host("stat -c %a script later", workspace) == "750\n666\n"
    assert failure(write, dev, "a/b/c") == ("ENOENT",
                                            "cannot write a/b/c: its folder does not exist")
    write(dev, "a/b/c", parents=True)
    assert failure(write, dev, "/usr/a/b/c", parents=True)[0] == "EROFS"
    assert failure(write, dev, "a")[0] == failure(read, dev, "a")[0] == "EISDIR"
    assert failure(write, dev, "new/")[0] == "EISDIR"
    with pytest.raises(RpcError, match="mode: must be at most"):
        write(dev, "f", mode=0o4755)


def test_transfer_has_a_jobs_rights_and_says_what_stopped_it(caller, scratch, workspace, uid):
    outside = folder_for(uid, scratch / "outside/deep")
    on_host("echo s >f", outside, uid)
    on_host(f"git init -q; echo s >.env; mkdir keys; echo s >keys/k; echo old >.mcp.json;"
            f"echo old >locked; chmod 400 locked; ln -s {outside}/f link", workspace, uid)
    dev = open_dev(caller, hidden_paths=[".env", "keys"])
    for action, path, cause in (
            (read, "absent", "No such file"),
            (read, ".env", "hidden"), (write, ".env", "hidden"),
            (read, "keys/k", "hidden"), (write, "keys/k", "hidden"),
            (read, outside / "f", "out of sight"), (read, "link", "sandglass allow --read"),
            (read, "/etc/shadow", "cannot read"),
            (write, "/usr/f", "Read-only"), (write, "locked", "Permission denied"),
            (write, ".mcp.json", "sandglass allow --write"),
            (write, ".git/hooks/pre-commit", "guarded"), (write, ".git/config", "guarded")):
        assert cause in failure(action, dev, path)[1], path
    assert on_host("cat .env keys/k .mcp.json locked", workspace) == "s\ns\nold\nold\n"
    assert on_host("find . -name '*.part' -o -name pre-commit", workspace) == ""
    assert read(dev, outside / "f", read=[outside]) == b"s\n"
    assert failure(write, dev, outside / "f", read=[outside])[0] == "EROFS"
    write(dev, outside / "f", write=[outside])
    assert (outside / "f").read_text() == "new"
    assert "mounted apart" in failure(write, dev, outside / "f", write=[outside / "f"])[1]


def test_file_that_a_guard_sets_aside_afterwards_is_a_failure(dev, workspace):
    errno, message = failure(write, dev, ".vscode/tasks.json", parents=True)
    assert errno == "EROFS" and "guarded" in message
    assert not (workspace / ".vscode/tasks.json").exists()


def test_another_jobs_refusal_does_not_fail_a_write(caller, workspace, uid):
    on_host("git init -q", workspace, uid)
    dev = open_dev(caller)
    other = dev.start("touch .git/hooks/pre-commit; echo tried; sleep 1000", sandbox="dev")
    dev.read_until(other, "tried")
    assert write(dev, "f")["blocked"]


def test_read_only_sandbox_reads_and_writes_only_its_own_folders(caller, workspace, uid):
    on_host("printf old >f", workspace, uid)
    dev = open_dev(caller, sandbox_mode="read_only")
    assert failure(write, dev, "f")[0] == failure(write, dev, "g")[0] == "EROFS"
    write(dev, "/tmp/f")
    assert (read(dev, "f"), read(dev, "/tmp/f")) == (b"old", b"new")


@pytest.mark.parametrize("policy, cause", [
    (profile(tools=["node_exec"]), 'tool "shell" is not in'),
    ('[tools.shell]\ncommand = ["/bin/echo"]\n', "fixed command"),
])
def test_caller_who_may_run_only_fixed_programs_cannot_transfer(start_daemon, workspace, policy,
                                                                cause):
    (workspace / "f").write_text("old")
    dev = open_dev(start_daemon(policy).client)
    for action in (read, write):
        errno, message = failure(action, dev, "f")
        assert errno == "EACCES" and cause in message
        assert "fixed command" in failure(action, dev, "f", tool="node_exec")[1]
    assert (workspace / "f").read_text() == "old"


def test_transfer_waits_for_its_tools_approval_and_is_audited(start_daemon, workspace):
    daemon = start_daemon('[tools.shell]\napproval = true\n[approvers]\nusers = ["*"]\n')
    dev = open_dev(daemon.client)
    request = dev.send("file.write", sandbox="dev", path="f", data="new", notify=True)
    (job,) = wait_until(lambda: dev.call("job.list")["jobs"], "the job")
    assert job["state"] == "pending_approval" and names(workspace) == []
    dev.call("job.approve", id=job["id"])
    dev.answer(request)
    (line,) = wait_until(daemon.audit, "the audit line")
    assert (line["command"], line["sandbox"]) == ("sandglass file.write f", "dev")


def test_write_can_be_undone(caller, workspace, uid):
    on_host("echo old >f", workspace, uid)
    result = write(open_dev(caller, undo=True), "f")
    assert result["changes"]["paths"] == [{"path": "f", "change": "modified"}]
    assert caller.call("job.undo", id=result["id"], workspace=workspace)["exit_code"] == 0
    assert (workspace / "f").read_text() == "old\n"


@pytest.mark.parametrize("how", ["cancel", "hang up", "end of input", "bad piece", "close", "kill"])
def test_interrupted_write_leaves_the_old_file(daemon, workspace, how):
    (workspace / "f").write_text("old")
    dev, writer = open_dev(daemon.client), daemon.connect()
    job = writer.call("file.write", sandbox="dev", path="f", data="half", more=True)["id"]
    wait_until(lambda: len(names(workspace)) == 2, "the temporary file")
    if how == "bad piece":
        with pytest.raises(RpcError, match="base64"):
            writer.call("file.write", id=job, data="!", encoding="base64", more=True)
    else:
        {"cancel": lambda: dev.call("job.cancel", id=job), "hang up": writer.close,
         "end of input": lambda: dev.call("job.write", id=job, eof=True),
         "close": lambda: dev.call("sandbox.close", name="dev"),
         "kill": lambda: dev.call("job.signal", id=job, signal=signal.SIGKILL)}[how]()
    dev.result(job)
    failure(dev.call, "file.write", id=job, data="rest")
    assert (workspace / "f").read_text() == "old"
    assert how == "kill" or names(workspace) == ["f"]


def test_full_disk_is_named_and_the_old_file_stays(start_daemon, workspace):
    daemon = start_daemon(prefix=after_mounting(f"mount -t tmpfs -o size=1M none {workspace}"))
    dev = open_dev(daemon.client)
    write(dev, "f", b"old")
    assert failure(write, dev, "f", bytes(4 * MIB)) == ("ENOSPC",
                                                        "cannot write f: No space left on device")
    assert succeeds(dev, "ls -A; cat f", sandbox="dev") == "f\nold"


def test_what_is_no_file_is_refused_at_once(dev):
    succeeds(dev, "mkfifo /tmp/fifo", sandbox="dev")
    for path in ("/tmp/fifo", "/dev/zero", "/dev/stdin"):
        for action in (read, write):
            assert failure(action, dev, path)[0] == "EINVAL", path
    assert "as in /proc" in failure(read, dev, "/proc/self/status")[1]


@pytest.mark.parametrize("change", ["append", "truncate", "overwrite"])
def test_growing_file_ends_where_it_did_and_a_changed_one_fails(client, workspace, change):
    path, data = workspace / "log", b"line\n" * 2 * MIB
    path.write_bytes(data)
    os.utime(path, (0, 0))
    rest = pieces(open_dev(client), "log")
    first = raw_bytes(next(rest))
    with path.open({"append": "ab", "truncate": "wb", "overwrite": "r+b"}[change]) as file:
        file.write(b"more\n")
    if change == "append":
        assert first + b"".join(map(raw_bytes, rest)) == data
    else:
        assert "changed while" in failure(list, rest)[1]


@pytest.mark.parametrize("size", [2 * MIB + MIB // 2, 20 * MIB])
@pytest.mark.parametrize("how", ["cancel", "hang up"])
def test_abandoned_read_never_passes_for_a_whole_one(daemon, workspace, size, how):
    (workspace / "f").write_bytes(b"x" * size)
    dev, reader = open_dev(daemon.client), daemon.connect()
    job = next(pieces(reader, "f"))["id"]
    if how == "cancel":
        dev.call("job.cancel", id=job)
    else:
        reader.close()
        wait_until(lambda: dev.call("daemon.status")["gauges"]["connections"] == 1, "the close")
    dev.result(job)
    assert failure(dev.call, "file.read", id=job)[0] == "ECANCELED"


def test_mistakes_are_named(client):
    dev = open_dev(client)
    done, plain = write(dev, "f")["id"], dev.run("true")["id"]
    for method, params, code, cause in (
            ("file.read", {"sandbox": "other", "path": "f"}, -32001, 'no sandbox "other"'),
            ("file.read", {"sandbox": "dev"}, -32602, "path: is required"),
            ("file.read", {"id": done, "path": "f"}, -32602, "cannot go with"),
            ("file.read", {"id": done}, -32001, "no file.read"),
            ("file.write", {"id": plain}, -32001, "no file.write"),
            ("file.write", {"id": done, "data": "x"}, -32003, "its last piece")):
        with pytest.raises(RpcError, match=cause) as caught:
            dev.call(method, **params)
        assert caught.value.code == code
