"""Undo costs nobody else anything: their commits, edits, attributes and watches, or older jobs."""

import os
import struct
import subprocess

import pytest

import undoing
from harness import ROOTLESS
from sandboxing import on_host
from test_undo import GIT, PROJECT, python, wait_for_settling
from undoing import PARTIAL, REFUSED, listed

pytestmark = pytest.mark.host
desk = undoing.desk
REPOSITORY = f"{PROJECT}; git init -q; git add -A; {GIT} commit -qm one"
ACL = "system.posix_acl_access"
# The owner and uid 7 may read and write, and the group may not.
ONE_GUEST = struct.pack("<I" + "HHi" * 5, 2, 1, 6, -1, 2, 6, 7, 4, 0, -1, 16, 6, -1, 32, 0, -1)


def test_objects_stay_if_a_later_branch_may_need_them(desk):
    desk.host(REPOSITORY)
    job = desk.run(f"echo more >>notes; {GIT} commit -qam two")
    desk.host("git branch keep")
    desk.undo(job)
    assert on_host("git fsck; git log --format=%s HEAD; git log --format=%s keep", desk.workspace,
                   desk.uid).split() == ["one", "two", "one"]


def test_a_repository_that_the_job_made_and_somebody_used_is_a_conflict(desk):
    desk.host(REPOSITORY)
    job = desk.run("git clone -q . sub")
    desk.host("git -C sub branch keep")
    assert "sub/.git/: the repository has been used" in desk.undo(job, REFUSED)["text"]


def test_a_folder_that_only_moved_goes_back_whole_with_its_hooks(desk):
    before = desk.host("git init -q; git init -q sub; git -C sub config core.editor vi; "
                       "echo : >sub/.git/hooks/pre-commit; chmod +x sub/.git/hooks/pre-commit")
    inode = (desk.workspace / "sub").stat().st_ino
    desk.undo(desk.run("mv sub other"))
    assert desk.tree() == before and (desk.workspace / "sub").stat().st_ino == inode


def test_a_backup_of_a_file_that_could_not_be_saved_stays(desk):
    desk.host("head -c 200K /dev/urandom >db")
    desk.undo(desk.run("cp db db.bak; echo broken >db", undo_size="100K"), PARTIAL)
    assert (desk.workspace / "db.bak").exists()


def test_an_undo_destroys_what_it_cannot_save_only_by_force(desk):
    job = desk.run("head -c 200K /dev/urandom >made")
    assert "cannot be saved" in desk.undo(job, PARTIAL, undo_size="100K")["text"]
    assert (desk.workspace / "made").exists()
    desk.undo(job, undo_size="100K", force=True)
    assert not (desk.workspace / "made").exists()


@pytest.mark.parametrize("waiting", ["input()", "while not select.select([0], [], [], 0)[0]: "
                                                "sum(range(100000))"])
def test_a_file_that_the_job_only_opened_is_not_the_job_s(desk, waiting):
    desk.host("echo one >db")
    with open(desk.workspace / "db", "a") as held:
        job = desk.begin(python("import select; open('made', 'w'); open('db', 'r+').close()\n"
                                f"print('ready', flush=True)\n{waiting}"))
        wait_for_settling(desk, job, "db")
        held.write("mine\n")
    assert listed(desk.end(job)) == {"made": "created"}


@pytest.mark.parametrize("script", ["echo job >>f", "rm f", "sed -i s/one/job/ f"])
def test_a_file_keeps_its_acl_and_its_attributes(desk, script):
    desk.host("echo one >f")
    attributes = {ACL: ONE_GUEST, "user.key": b"value"}
    for name, value in attributes.items():
        os.setxattr(desk.workspace / "f", name, value)
    before = desk.tree()
    told = desk.undo(desk.run(script))["text"]
    assert desk.tree() == before
    if "f cannot get back its group or its ACL" in told:
        assert ROOTLESS and ">>" not in script
        del attributes[ACL]
    assert {name: os.getxattr(desk.workspace / "f", name) for name in attributes} == attributes


def test_a_file_that_was_written_in_place_keeps_its_owner_and_its_writers(desk):
    desk.host("echo one >log; chmod 666 log")
    os.chown(desk.workspace / "log", 7, 7)
    with open(desk.workspace / "log", "a") as log:
        desk.undo(desk.run("echo job >>log"))
        log.write("two\n")
    assert on_host("stat -c %u:%g log; cat log", desk.workspace) == "7:7\none\ntwo\n"


def test_a_watcher_of_a_file_hears_of_its_deletion(desk):
    desk.host("echo one >f")
    watch = python("c = ctypes.CDLL(None); fd = c.inotify_init()\n"
                   "c.inotify_add_watch(fd, b'f', 0x400); print(flush=True); os.read(fd, 99)")
    with subprocess.Popen(watch, cwd=desk.workspace, stdout=subprocess.PIPE) as watcher:
        watcher.stdout.readline()
        desk.run("rm f")
        try:
            assert watcher.wait(10) == 0
        finally:
            watcher.kill()


def test_an_undo_that_failed_in_part_is_kept_and_waives_no_conflict(desk):
    desk.host("mkdir ro; echo r >ro/r; echo m >m; head -c 150K /dev/zero >old")
    job = desk.run("rm old ro/r; head -c 150K /dev/zero >new; echo job >m", undo_size="250K")
    desk.host("chmod 555 ro")
    desk.undo(job, PARTIAL)
    desk.host("chmod 755 ro; rm m")
    assert "conflict in m" in desk.undo(job, REFUSED)["text"]
    desk.undo(job, force=True)
    assert (desk.workspace / "ro/r").read_text() == "r\n"


def test_one_call_s_small_limit_costs_no_other_job(desk):
    before = desk.host("head -c 200K /dev/zero >data")
    job = desk.run("rm data")
    desk.undo(desk.run("touch x", undo_size="64K"))
    desk.undo(job)
    assert desk.tree() == before


def test_a_moved_file_that_was_edited_since_is_owned_up_to(desk):
    desk.host("echo one >a")
    job = desk.run("mv a b")
    desk.host("echo mine >b")
    assert "keeps what was written" in desk.undo(job, PARTIAL, force=True)["text"]


@pytest.mark.root
def test_no_side_way_to_a_file_goes_unmentioned(desk):
    desk.host("mkdir -p a/b; echo one | tee a/b/f >f")
    desk.client.call("sandbox.open", name="box", workspace=desk.workspace, undo=True)
    assert listed(desk.run("echo x >/proc/self/task/$$/cwd/f", sandbox="box")) == {"f": "modified"}
    assert listed(desk.run(python(f"os.setxattr('f', {ACL!r}, {ONE_GUEST})"))) == {"f": "modified"}
    job = desk.run("top=$PWD; cd a/b; chmod 600 ..; echo x >f; chmod 755 $top/a")
    assert "cannot be read" in job["changes"]["unsaved"][0]["reason"]


def test_a_refreshed_index_is_nobody_s_change(desk):
    desk.host(REPOSITORY)
    refresh = "touch -d @$RANDOM src/a.c; git status"
    job = desk.run(f"echo job >>notes; {refresh}")
    assert ".git/index" not in listed(job)
    desk.host(f"echo m >m; git add m; {GIT} commit -qm mine")
    desk.undo(job)
    staging = desk.run("echo job >>notes; git add notes")
    desk.host(refresh)
    desk.undo(staging)
    assert on_host("git status --short", desk.workspace, desk.uid) == ""
