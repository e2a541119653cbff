"""Jobs that each use one part of the daemon, and check what comes of it. Each takes a Caller."""

from harness import raw_bytes, stdout, wait_until
from rig import assert_output, counted
from scene import ADDRESS, PORT, SERVER, Excused
from undoing import DONE, listed, snapshot

# More than a session keeps in memory.
SPOOLED_LINES = (50_000, 150_000)
MAX_UNCOLLECTED = 4
ALLOWED = [f"{SERVER}:{PORT}", f"{ADDRESS}:{PORT}"]


def commit(caller):
    """A git that is killed leaves its locks, as it does outside a sandbox."""
    word = caller.word()
    assert_output(caller.run(f"""set -e; rm -f .git/*.lock .git/refs/heads/*.lock
        echo {word} >tracked; git commit -qam {word}; git show HEAD:tracked"""),
                  f"{word}\n".encode())
    assert (caller.workspace / ".git/COMMIT_EDITMSG").read_text() == f"{word}\n"


def plant(caller):
    """The hook is refused at once, and the agent's settings are set aside by the sweep."""
    planted = caller.workspace / ".mcp.json"
    try:
        result = caller.run("echo >.mcp.json && ! touch .git/hooks/pre-commit")
        assert result["exit_code"] == 0 and not planted.exists(), result
        # The guard of an earlier sandbox that was killed may have got there first.
        assert caller.excuse or ".mcp.json" in result["error"]["message"], result
    except Excused as excuse:
        if "guard has died" in str(excuse):
            planted.unlink(missing_ok=True)
        wait_until(lambda: not planted.exists(), f"the sweep after {excuse}")
        raise
    finally:
        for path in caller.workspace.glob(".mcp.json.untrusted-*"):
            path.unlink()


def fetch(caller):
    """A download that is cut short must not pass for a whole one."""
    last = caller.random.randrange(20_000)
    assert_output(caller.run(f"set -e; exec 3<>/dev/tcp/{SERVER}/{PORT}; echo {last} >&3; cat <&3",
                             allow_hosts=ALLOWED), counted(last))


def undo(caller, job, **params):
    started = caller.call("job.start_undo", id=job, workspace=caller.workspace, **params)
    return caller.result(caller.daemon.expect(started["id"]))


def change_and_undo(caller):
    if caller.owed_undo:
        finish_undo(caller)
    files, word = caller.workspace / "files", caller.word()
    before = snapshot(files)
    job = caller.start(f"set -e; cd files; echo {word} >kept; rm -rf old; mkdir old; "
                       "seq 3000 >old/new", undo=True)
    caller.owed_undo = job, before
    result = caller.result(job)
    assert_output(result, b"")
    assert listed(result)["files/kept"] == "modified" and not result["changes"]["unsaved"], result
    # Now and then the change stays, so that the next one has a folder to delete.
    if caller.random.random() < 0.8:
        result = undo(caller, job)
        assert result["exit_code"] == DONE and snapshot(files) == before, result
    caller.owed_undo = None


def finish_undo(caller):
    """Whatever befell the job or its undo, all comes back that was not reported as unsaved."""
    job, before = caller.owed_undo

    def attempt():
        result = undo(caller, job, force=True)
        return "is still running" not in result["text"] and result

    result = wait_until(attempt, "a killed init's lock to go")
    assert (snapshot(caller.workspace / "files") == before
            or job in caller.unsaved and result["exit_code"] != DONE), result
    caller.owed_undo = None


def read_spooled(caller):
    last = caller.random.randrange(*SPOOLED_LINES)
    caller.check_kept(caller.start(["seq", str(last)], max_output=4096), counted(last))


def collect_later(caller):
    """Its result and output must outlast whatever happens in between."""
    if len(caller.uncollected) == MAX_UNCOLLECTED:
        job = next(iter(caller.uncollected))
        caller.check_kept(job, caller.uncollected.pop(job))
    last = caller.random.randrange(SPOOLED_LINES[1])
    # Elsewhere, or its guard would sweep the workspace under the caller's next job.
    job = caller.start(["seq", str(last)], detach=True, workspace=caller.scene.rig.workspace)
    caller.uncollected[job] = counted(last)


def get_blocked(caller):
    result = caller.run(["cat", caller.scene.unseen])
    assert (result["exit_code"], stdout(result)) == (1, ""), result
    assert [(each["kind"], each["target"]) for each in result["blocked"]] == [
        ("read", str(caller.scene.unseen))], result


def use_named_sandbox(caller):
    word, where = caller.word(), {"sandbox": caller.name}
    caller.call("sandbox.open", name=caller.name, workspace=caller.workspace, reuse=True)
    caller.daemon.record(caller.call("file.write", path="/tmp/word", data=word, **where)["result"])
    assert_output(caller.run("git status --short >/dev/null && cat /tmp/word", **where),
                  word.encode())
    read = caller.call("file.read", path="/tmp/word", **where)
    assert raw_bytes(read) == word.encode()
    if caller.random.random() < 0.2:
        caller.close_sandbox()


ERRANDS = [commit, plant, fetch, change_and_undo, read_spooled, collect_later, get_blocked,
           use_named_sandbox]
