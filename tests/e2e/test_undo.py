"""`undo`: a job's changes are listed, shown, and put back."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import test_mcp
import undoing
from harness import ROOTLESS, RpcError, environment, wait_until
from sandboxing import after_mounting, fails, inits_of, kill_all, on_host, profile, succeeds
from undoing import DONE, OWNER, PARTIAL, REFUSED, Desk, listed

desk, serve = undoing.desk, test_mcp.serve
GIT = "git -c user.name=t -c user.email=t@example.com"
PROJECT = "mkdir src; echo one >src/a.c; echo two >src/b.c; echo notes >notes; ln -s notes link"
NOTHING = {"created": 0, "modified": 0, "deleted": 0, "paths": [], "omitted": 0, "unsaved": [],
           "unsaved_omitted": 0}


def python(script):
    return ["/usr/bin/python3", "-ISc", "import ctypes, mmap, os, sys\n" + script]


def wait_for_settling(desk, job, name):
    """Until the init has recorded what the job left in `name`, by its entry's `settled_ns`."""
    def is_settled():
        journal = (desk.store / job["id"] / "journal").read_bytes()
        return any(journal[:journal.rindex(f"{desk.workspace}/{name}\0".encode())][-104:-96])
    wait_until(is_settled, "the entry to settle")


@pytest.mark.each_kernel
def test_changes_are_listed_and_put_back(start_daemon, scratch, workspace, uid):
    desk = Desk(start_daemon, scratch, workspace, uid)
    before = desk.host(PROJECT)
    job = desk.run("echo more >>src/a.c; rm notes; mkdir out; echo x >out/a.o; chmod +x src/b.c; "
                   "ln -sf src link; echo gone >temporary; rm temporary; echo x >/tmp/outside")
    assert listed(job) == {"src/a.c": "modified", "src/b.c": "modified", "link": "modified",
                           "notes": "deleted", "out/": "created", "out/a.o": "created"}
    assert [job["changes"][key] for key in ("created", "modified", "deleted")] == [2, 3, 1]
    after = desk.tree()
    undo = desk.undo(job)
    assert desk.tree() == before and listed(undo)["notes"] == "created"
    assert "nothing of job" in desk.undo(job)["text"]
    desk.undo(undo)
    assert desk.tree() == after


def test_without_undo_nothing_is_tracked(desk):
    result = desk.client.run("touch a")
    assert result["changes"] is None
    assert "nothing is stored for it" in desk.undo(result, REFUSED)["text"]


def test_a_job_that_changes_nothing_leaves_nothing_in_the_store(desk):
    desk.host(PROJECT)
    for script in ("cat notes", "mkdir -p src; echo notes >notes; : >>src/a.c; rmdir src; "
                   "mv src s; mv s src; chmod 600 src/b.c; chmod 644 src/b.c"):
        assert desk.run(script)["changes"] == NOTHING
    assert not list(desk.store.iterdir())


def test_a_profile_can_ask_for_undo_and_no_sandbox_cannot_give_it(start_daemon):
    client = start_daemon(profile(undo=True, undo_size="1M")).client
    assert client.run("true")["changes"] == NOTHING
    assert client.run("true", profile="unconfined")["changes"] is None
    denied = client.run("true", profile="unconfined", undo=True)
    assert denied["reason"] == "denied" and "undo needs a sandbox" in denied["error"]["message"]


@pytest.mark.kernel
@pytest.mark.parametrize("accident", ["git clean -fdxq; git reset -q --hard HEAD~",
                                      "rm -rf .git * .gitignore; true"])
def test_untracked_files_and_unpushed_commits_come_back(desk, accident):
    desk.host(f"{PROJECT}; echo .env >.gitignore; git init -q; git add src .gitignore; "
              f"{GIT} commit -qm one; echo more >>src/a.c; {GIT} commit -qam two; echo key >.env")
    before = desk.tree()
    job = desk.run(accident)
    assert listed(job)["notes"] == "deleted" and desk.tree() != before
    desk.undo(job)
    assert desk.tree() == before
    assert on_host("git fsck; git log --format=%s", desk.workspace, desk.uid) == "two\none\n"


def test_what_the_guards_set_aside_is_listed_and_never_comes_back_to_life(desk):
    before = desk.host("git init -q")
    job = desk.run("git remote add o /x; git init -q sub; "
                   "git -C sub config core.fsmonitor planted; echo {} >.mcp.json")
    after = desk.tree()
    assert ".mcp.json" not in after and ".mcp.json" not in listed(job)
    assert any(name.startswith(".mcp.json.untrusted-") for name in listed(job))
    undo = desk.undo(job)
    assert desk.tree() == before
    desk.undo(undo)
    assert desk.tree() == after and b"planted" not in after["sub/.git/config"][1]


def test_undo_is_no_way_around_the_guards(desk):
    desk.host("git init -q; mkdir sub")
    planter = desk.begin("cd sub; git init -q; git config core.fsmonitor planted; echo ready; read")
    remover = desk.run("rm -rf sub/.git")
    desk.end(planter)
    desk.undo(remover, PARTIAL, force=True)
    assert (desk.workspace / "sub/.git/HEAD").exists()
    assert "planted" not in (desk.workspace / "sub/.git/config").read_text()


def test_a_protected_file_that_comes_back_under_another_name_is_owned_up_to(desk):
    desk.host("echo {} >.mcp.json")
    grant = {"write": [str(desk.workspace / ".mcp.json")]}
    job = desk.run("rm .mcp.json", **grant)
    assert ".mcp.json.untrusted-" in desk.undo(job, PARTIAL)["error"]["message"]
    desk.undo(job, **grant)
    assert (desk.workspace / ".mcp.json").read_text() == "{}\n"


def test_git_s_own_work_is_undone(desk):
    before = desk.host(f"{PROJECT}; git init -q; git add src; {GIT} commit -qm one")
    desk.undo(desk.run(f"git switch -qc topic; git add -A; {GIT} commit -qm two; git gc -q"))
    assert desk.tree() == before


@pytest.mark.kernel
@pytest.mark.parametrize("script", [
    "mv notes b; echo more >>b",
    "mv src d; rm -rf d",
    "mv src d; mkdir src; echo other >src/a.c; mv d/b.c notes",
    "mv src/a.c t; mv src/b.c src/a.c; mv t src/b.c",
    "ln notes twin; echo more >>twin",
    "echo more >link",
    "tar cf notes src; tar cf new.tar src",
    "rm -r src; ln -s . src; echo x >src/a.c",
    "rm notes; mkdir notes; rm -r src; mkfifo src",
    "exec 3<notes; echo over >/proc/self/fd/3",
    "cd src; sed -i s/one/1/ ../src/a.c",
    "chmod 500 src; mv notes .; chmod 700 .; mkdir -p ro/ro; touch ro/ro/f; chmod -R a-w ro",
    "echo more >>src/a.c; chmod 000 src/b.c src",
    "chmod 555 src; rm -f src/a.c; chmod 755 src; echo more >>src/a.c",
    "cp -p notes t; echo NOTES >notes; touch -r t notes; rm t",
    python("f = open('notes', 'r+b'); m = mmap.mmap(f.fileno(), 0); f.close()\n"
           "import time; time.sleep(0.1); m[:1] = b'N'"),
    python("fd = os.open('notes', os.O_WRONLY); os.rename('notes', 'n')\n"
           "import time; time.sleep(0.1); os.ftruncate(fd, 2)"),
    python("fd = os.open('.', os.O_TMPFILE | os.O_WRONLY); os.write(fd, b'new')\n"
           "assert not ctypes.CDLL(None).linkat(-100, b'/dev/fd/%d' % fd, -100, b'new', 0x400)"),
    python("fd = os.open('notes', os.O_WRONLY); os.link('notes', 'n'); os.unlink('notes')\n"
           "os.chmod('.', 0o755); os.write(fd, b'N')"),
    python("assert not ctypes.CDLL(None).renameat2(-100, b'src', -100, b'notes', 2)"),
    python("how = (ctypes.c_uint64 * 3)(os.O_WRONLY | os.O_TRUNC, 0, 0x10)\n"
           "assert ctypes.CDLL(None).syscall(437, os.open('src', 0), b'/a.c', how, 24) > 0"),
    python("os.mkdir('run'); import socket; socket.socket(socket.AF_UNIX).bind('run/socket')"),
    python("open(b'src/\\xff\\n\\x1b[2J', 'w'); os.truncate('notes', 1)"),
])
def test_every_way_to_change_a_file_is_undone(desk, script):
    before = desk.host(PROJECT)
    job = desk.run(script)
    assert desk.tree() != before and job["changes"]["unsaved"] == []
    desk.undo(job)
    assert desk.tree() == before


@pytest.mark.parametrize("script", ["echo more >>a", "echo x >>a; echo y >>b", "rm a b",
                                    "mv a c; mv b d", "mv a c; echo more >>c", "chmod 600 a b"])
def test_hard_links_stay_linked(desk, script):
    before = desk.host("echo one >a; ln a b")
    desk.undo(desk.run(script))
    assert desk.tree() == before


@pytest.mark.parametrize("mode", ["000", "400"])
def test_a_locked_folder_that_moves_is_owned_up_to_and_loses_nothing(desk, mode):
    desk.host(f"mkdir a; echo one >a/file; chmod {mode} a")
    job = desk.run("mv a b")
    assert "cannot be read" in job["changes"]["unsaved"][0]["reason"]
    desk.undo(job, PARTIAL, force=True)
    assert [path.read_text() for path in desk.workspace.glob("*/file")] == ["one\n"]


def test_a_hard_link_that_stays_changed_is_owned_up_to(desk):
    desk.host("echo one >a; ln a b")
    job = desk.run("echo more >>a; rm a")
    assert "other hard links" in job["changes"]["unsaved"][0]["reason"]
    desk.undo(job, PARTIAL)
    assert (desk.workspace / "a").read_text() == "one\n"


def test_a_removal_that_failed_leaves_no_link_for_a_later_job_to_spoil(desk):
    before = desk.host("truncate -s 2M a")
    first = desk.run("rmdir a; mv a b")
    desk.undo(desk.run("echo more >>b"))
    desk.undo(first)
    assert desk.tree() == before


def test_a_deleted_file_that_somebody_went_on_writing_is_owned_up_to(desk):
    desk.host("truncate -s 2M log")
    with open(desk.workspace / "log", "a") as log:
        job = desk.run("rm log")
        log.write("two\n")
    assert "written to after" in desk.undo(job, PARTIAL)["text"]
    assert (desk.workspace / "log").read_text().endswith("two\n")


def test_a_changed_file_comes_back_newer_and_a_deleted_one_as_old_as_it_was(desk):
    desk.host("echo 1 | tee changed >deleted; touch -d @1000 changed deleted")
    desk.undo(desk.run("echo 2 >changed; rm deleted"))
    assert (desk.workspace / "changed").stat().st_mtime > 1000
    assert (desk.workspace / "deleted").stat().st_mtime == 1000


def test_the_host_and_its_watchers_see_a_write_at_once(desk):
    watch = python("c = ctypes.CDLL(None); fd = c.inotify_init(); c.inotify_add_watch(fd, b'.', 8)"
                   "\nprint('ready', flush=True); print(os.read(fd, 99)[16:].rstrip(b'\\0'))")
    inside = desk.begin(watch)
    with subprocess.Popen(watch, cwd=desk.workspace, stdout=subprocess.PIPE, text=True) as outside:
        outside.stdout.readline()
        job = desk.begin("echo new >file; echo ready; read")
        assert outside.stdout.readline() == "b'file'\n"
    assert (desk.workspace / "file").read_text() == "new\n"
    assert "b'file'" in desk.client.result(inside["id"])["text"]
    assert listed(desk.end(job)) == {"file": "created"}


@pytest.mark.parametrize("edit", ["echo mine >src/a.c", "echo NEW >new", "rm src/a.c",
                                  "echo mine >notes", "chmod 600 new"])
def test_a_later_edit_is_overwritten_only_by_force_and_then_can_be_had_back(desk, edit):
    before = desk.host(PROJECT)
    job = desk.run("echo job >src/a.c; echo new >new; rm notes")
    edited = desk.host(edit)
    refusal = desk.undo(job, REFUSED)
    assert f"conflict in {edit.split()[-1].lstrip('>')}" in refusal["text"]
    assert desk.tree() == edited
    forced = desk.undo(job, force=True)
    assert desk.tree() == before
    desk.undo(forced)
    assert desk.tree() == edited


def test_what_others_did_elsewhere_is_left_alone(desk):
    desk.host(PROJECT)
    job = desk.run("echo job >src/a.c; mkdir out; touch out/a.o")
    desk.host("touch src/a.c; echo mine >notes; echo mine >out/mine")
    assert "kept out/" in desk.undo(job)["text"]
    assert on_host("cat src/a.c notes; ls out", desk.workspace) == "one\nmine\nmine\n"


@pytest.mark.kernel
@pytest.mark.parametrize("then", ["true", "echo again >>notes"])
def test_an_edit_made_while_the_job_runs_is_not_taken_for_the_job_s(desk, then):
    desk.host(PROJECT)
    job = desk.begin(f"echo job >>notes; echo ready; read; {then}")
    wait_for_settling(desk, job, "notes")
    desk.host("echo mine >>notes; echo mine >other")
    assert "still running" in desk.undo(job, REFUSED)["text"]
    assert listed(desk.end(job)) == {"notes": "modified"}
    assert "conflict in notes" in desk.undo(job, REFUSED)["text"]


def test_two_jobs_that_write_one_file_at_once_conflict(desk):
    desk.host(PROJECT)
    first = desk.begin("exec 3>>notes; echo ready; read; echo first >&3")
    second = desk.run("echo second >>notes")
    desk.end(first)
    assert f"job {second['id']} changed it at the same time" in desk.undo(first, REFUSED)["text"]


def test_jobs_of_a_named_sandbox_each_have_their_own_changes(desk):
    before = desk.host(PROJECT)
    desk.client.call("sandbox.open", name="box", workspace=desk.workspace, undo=True)
    server = desk.begin("echo up >log; echo ready; read", sandbox="box")
    job = desk.client.run("rm notes; exec 3<src/a.c; echo x >/dev/fd/3", sandbox="box")
    assert listed(job) == {"notes": "deleted", "src/a.c": "modified"}
    assert listed(desk.end(server)) == {"log": "created"}
    desk.undo(job)
    desk.undo(server)
    assert desk.tree() == before


@pytest.mark.host
def test_an_undo_that_is_killed_is_finished_by_the_next(desk):
    before = desk.host("mkdir a b ro; for i in {1..150}; do echo $i | tee a/$i b/$i >ro/$i; done; "
                       "echo b >>b/1; chmod 555 ro")
    job = desk.run("mv a t; mv b a; mv t b; chmod 755 ro; rm ro/1*; chmod 555 ro; cp -r a new; "
                   "for f in ro/*; do echo job >>$f; done")
    after, killed = desk.tree(), 0
    for paths in range(100, 10000, 100):
        undo = desk.client.call("job.start_undo", id=job["id"], workspace=desk.workspace)
        journal = desk.store / undo["id"] / "journal"
        while desk.client.call("job.status", id=undo["id"])["state"] != "done":
            if journal.exists() and journal.stat().st_size > paths * 150:
                desk.client.send("job.signal", id=undo["id"], signal="SIGKILL")
                break
        result = desk.client.result(undo["id"])
        if result["reason"] == "exited":
            break
        killed += desk.tree() not in (before, after)
    assert result["exit_code"] == DONE, result["text"]
    assert killed > 0 and desk.tree() == before


def test_a_job_whose_init_is_killed_can_still_be_undone(desk):
    before = desk.host(PROJECT)
    job = desk.begin("rm -r src; exec 3>notes; echo ready; read")
    kill_all(inits_of(desk.daemon))
    assert desk.client.result(job["id"])["changes"] is None
    assert "never recorded" in desk.undo(job, REFUSED)["text"]
    desk.undo(job, force=True)
    assert desk.tree() == before


@pytest.mark.each_kernel
def test_a_file_too_large_to_copy_is_saved_if_deleted_and_listed_if_not(desk):
    desk.host("truncate -s 300M deleted moved written; echo 1 >small")
    inode = (desk.workspace / "deleted").stat().st_ino
    job = desk.run("rm deleted; mv moved elsewhere; echo >>written; echo 2 >small")
    assert inode in [path.stat().st_ino for path in (desk.store / job["id"]).iterdir()]
    assert job["changes"]["unsaved"] == [{"path": "written", "reason": "it is too large to copy"}]
    assert "not restored: written" in desk.undo(job, PARTIAL)["text"]
    assert on_host("cat small; stat -c %s deleted moved", desk.workspace).split() == [
        "1", str(300 << 20), str(300 << 20)]


def test_what_may_be_the_only_copy_of_an_unsaved_file_is_kept(desk):
    desk.host("head -c 200K /dev/urandom >data")
    job = desk.run("gzip data", undo_size="100K")
    assert [item["path"] for item in job["changes"]["unsaved"]] == ["data"]
    desk.undo(job, PARTIAL)
    assert os.listdir(desk.workspace) == ["data.gz"]


def test_a_process_that_cannot_be_read_is_owned_up_to(desk):
    job = desk.run(python("ctypes.CDLL(None).prctl(4, 0); open('unseen', 'w')"))
    assert "may not be traced" in job["changes"]["unsaved"][0]["reason"]
    assert "incomplete" in desk.undo(job, PARTIAL)["text"]


@pytest.mark.guest
def test_yama_does_not_hide_a_named_sandbox_s_orphans(desk):
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    usual = scope.read_text()
    scope.write_text("1")
    try:
        desk.client.call("sandbox.open", name="box", workspace=desk.workspace, undo=True)
        job = desk.run("mkfifo /tmp/go /tmp/done; (sh -c 'read x </tmp/go; >orphan; >/tmp/done' &);"
                       "echo >/tmp/go; cat /tmp/done; >child", sandbox="box")
    finally:
        scope.write_text(usual)
    assert listed(job) == {"child": "created", "orphan": "created"}
    assert job["changes"]["unsaved"] == []


@pytest.mark.kernel
def test_under_another_seccomp_listener_a_job_runs_and_is_told_that_it_has_no_undo(start_daemon):
    listening = python("""import struct, subprocess
libc = ctypes.CDLL(None)
libc.prctl(38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
assert libc.syscall(317, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))) > 0
sys.exit(subprocess.call(sys.argv[1:]))""")
    result = start_daemon(prefix=listening).client.run("touch a; ! unshare -m true", undo=True)
    assert result["exit_code"] == 0 and result["changes"] is None
    assert "cannot be undone" in result["error"]["message"]


def test_a_job_that_changes_its_root_is_tracked_all_the_same(start_daemon, scratch, workspace):
    desk = Desk(start_daemon, scratch, workspace, OWNER, profile(nested_namespaces=True))
    desk.host(PROJECT)
    job = desk.run(python("assert not ctypes.CDLL(None).unshare(0x10000000)\n"
                          "os.chroot('src'); os.unlink('/a.c')"))
    assert listed(job) == {"src/a.c": "deleted"}


def test_the_home_as_a_workspace_has_only_its_real_files_tracked(desk):
    desk.host(f"mkdir {desk.home}/src; echo one >{desk.home}/src/a")
    job = desk.run("echo two >src/a; echo private >.bashrc", workspace=desk.home)
    assert listed(job) == {"src/a": "modified"}
    desk.undo(job, workspace=desk.home)
    assert (desk.home / "src/a").read_text() == "one\n"


def test_the_list_is_bounded_and_counts_what_it_leaves_out(desk):
    desk.host(PROJECT)
    job = desk.run("touch f{1..300}; rm notes")
    changes = job["changes"]
    assert changes["paths"][0]["path"] == "notes"
    assert len(changes["paths"]) == 100 and changes["omitted"] == 201 and changes["created"] == 300
    assert len(desk.diff(job, list=True).splitlines()) == 301


def test_the_store_is_private_and_out_of_every_job_s_reach(start_daemon, scratch, workspace):
    desk = Desk(start_daemon, scratch, workspace, OWNER, profile(writable_paths=["~/.local"]))
    desk.host("echo secret >file")
    job = desk.run("rm file")
    assert desk.store.parent.stat().st_mode & 0o777 == 0o700
    assert (desk.store / job["id"] / "1").read_text() == "secret\n"
    for undo in (True, False):
        succeeds(desk.client, "touch ~/.local/state/control", undo=undo)
        fails(desk.client, f"cat {desk.store}/{job['id']}/1", undo=undo)
        fails(desk.client, f"mv {desk.store.parent.parent} ~/.local/moved", undo=undo)
        fails(desk.client, "ls /proc/1/fd/", undo=undo)
        assert succeeds(desk.client, "ls /proc/$$/fd; :", undo=undo).split() == ["0", "1", "2"]
    if ROOTLESS:
        return
    other = desk.daemon.connect(OWNER + 1).call("job.diff", id=job["id"], workspace=workspace)
    assert other["exit_code"] == REFUSED and "secret" not in other["text"]


def test_a_hidden_file_is_never_saved(desk):
    desk.host("echo secret >key")
    job = desk.begin("rm -f key; echo >key; touch a; echo ready; read", hidden_paths=["key"])
    assert sorted(os.listdir(desk.store / job["id"])) == ["journal", "workspace"]


def test_the_oldest_jobs_give_way_and_so_do_those_of_last_week(desk):
    desk.host("for f in a b c d; do head -c 100K /dev/zero >$f; done")
    jobs = [desk.run(f"rm {name}", undo_size="250K")["id"] for name in "abc"]
    assert sorted(os.listdir(desk.store)) == sorted(jobs[1:])
    with open(desk.store / jobs[1] / "journal", "r+b") as journal:
        journal.seek(24)
        journal.write((1).to_bytes(8, "little"))
    last = desk.run("rm d")["id"]
    assert sorted(os.listdir(desk.store)) == sorted([jobs[2], last])


def test_a_store_that_cannot_be_used_is_no_reason_not_to_run(desk):
    desk.host(f"echo 1 >file; chmod 500 {desk.home}")
    job = desk.run("rm file")
    assert listed(job) == {"file": "deleted"} and job["changes"]["unsaved"][1]["path"] == "file"
    assert "the store cannot be used" in job["error"]["message"]


def test_a_store_on_another_file_system_takes_copies(start_daemon, scratch, workspace):
    desk = Desk(start_daemon, scratch, workspace, OWNER)
    mount = after_mounting(f"mount -t tmpfs -o uid={OWNER},mode=700 none {desk.home}")
    desk.client = start_daemon(prefix=[*desk.prefix, *mount]).connect(OWNER)
    before = desk.host(PROJECT)
    desk.undo(desk.run("rm -r *"))
    assert desk.tree() == before and not desk.store.exists()


def test_a_journal_of_a_later_version_or_another_workspace_is_refused(desk, scratch):
    job = desk.run("touch a")
    assert f"workspace, {desk.workspace}" in desk.undo(job, REFUSED, workspace="/usr/lib")["text"]
    with open(desk.store / job["id"] / "journal", "r+b") as journal:
        journal.seek(8)
        journal.write(b"\x02")
    assert "of version 2" in desk.undo(job, REFUSED)["text"]
    with pytest.raises(RpcError, match="not a job's id"):
        desk.undo({"id": "../x"})


def test_undo_follows_no_symlink_out_of_its_way(desk):
    desk.host(PROJECT)
    job = desk.run("rm src/a.c")
    desk.host("mv src elsewhere; ln -s elsewhere src")
    assert "not restored: src/a.c" in desk.undo(job, PARTIAL, force=True)["text"]
    assert not (desk.workspace / "elsewhere/a.c").exists()


def test_the_diff_is_a_patch_even_after_later_jobs(desk):
    before = desk.host(PROJECT)
    job = desk.run("echo more >>src/a.c; mv src/b.c src/c.c; rm notes; echo x >'a \"b\"'; "
                   "chmod +x src/a.c; rm link; echo x >link; touch empty")
    patch, after = desk.diff(job), desk.tree()
    assert "--- a/src/a.c\n+++ b/src/a.c\n@@ -1 +1,2 @@\n one\n+more\n" in patch
    assert "notes" not in desk.diff(job, paths=["./src/"])
    desk.undo(job)
    assert desk.tree() == before
    assert "+more\n" in desk.diff(job)
    subprocess.run(["git", "apply"], cwd=desk.workspace, input=patch, text=True, check=True)
    assert desk.tree() == after


def test_a_diff_for_a_terminal_cannot_drive_it(desk):
    job = desk.run(r"printf '\e[2J\n' >$'\e[1m'")
    assert "\x1b" not in desk.diff(job, escape=True) + desk.diff(job, list=True)
    assert "+\x1b[2J" in desk.diff(job)


def test_the_commands_work_from_any_folder_and_with_no_daemon(programs, desk, scratch):
    def sandglass(*args, cwd="/", stderr=subprocess.PIPE):
        return subprocess.run([*desk.prefix, programs / "sandglass", args[0], "--user", str(OWNER),
                               *args[1:]], cwd=cwd, text=True, stdout=subprocess.PIPE,
                              stdin=subprocess.DEVNULL, stderr=stderr,
                              env=environment(SANDGLASS_STATE_DIR=str(scratch / "state")))

    before = desk.host(PROJECT)
    said = sandglass("run", "--undo", "-c", "rm notes; touch a b", cwd=desk.workspace).stderr
    job = re.fullmatch(r"sandglass: the job created 2 and deleted 1; see `sandglass diff (\w+)`, "
                       r"or `sandglass undo \1`\n", said)[1]
    assert "-notes\n" in sandglass("diff", job).stdout
    assert sandglass("diff", "--list", job, "a").stdout == "created  a\n"
    desk.host("echo mine >a")
    refused = sandglass("undo", job, stderr=subprocess.STDOUT)
    assert refused.returncode == REFUSED and "conflict in a" in refused.stdout
    forced = json.loads(sandglass("undo", "--json", "--force", job).stdout)
    assert forced["changes"]["deleted"] == 2 and desk.tree() == before


@pytest.mark.host
def test_a_model_is_told_of_changes_and_can_undo_them(desk, serve):
    before = desk.host(PROJECT)
    host = serve("--undo", daemon=desk.daemon, uid=desk.uid)
    report = host.call("run", command="rm notes; touch f{10..40}")
    assert "[In the workspace it created 31 and deleted 1: deleted notes, created f10, f11," in (
        report["text"])
    assert report["changes"]["omitted"] == 20
    desk.host("echo mine >f10")
    refused = host.call("undo", id=report["id"])
    assert refused["failed"] and "conflict in f10" in refused["text"]
    assert not host.call("undo", id=report["id"], force=True)["failed"]
    assert desk.tree() == before


@pytest.mark.host
@pytest.mark.parametrize("policy", ["", profile(undo=True)])
def test_under_mcp_the_tool_is_offered_only_with_undo(start_daemon, serve, policy):
    host = serve(daemon=start_daemon(policy))
    tools = [tool["name"] for tool in host.result(host.send("tools/list"))["tools"]]
    assert ("undo" in tools) == bool(policy)
    assert ("there is no undo" in host.call("undo", id="a")["text"]) != bool(policy)
    assert host.call("run", command="true")["changes"] == (NOTHING if policy else None)
