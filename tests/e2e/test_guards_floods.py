"""While a job runs the guard tells the user's changes from the job's, also after losing events."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from guarding import Site, told
from harness import NOBODY, SLOWDOWN
from sandboxing import inits_of

pytestmark = [pytest.mark.host, pytest.mark.root]

HOOK = "lib/.git/hooks/pre-push"
# More files than a guard keeps apart, slowly enough for the kernel's queue.
FLOOD = "(cd flood; seq 100000 | xargs -n 4000 sh -c 'touch \"$@\"; sleep 0.05' -)"


@pytest.fixture
def site(start_daemon, scratch):
    """`flood` is a file system of its own, so the guards of other tests hear nothing of it."""
    flood = scratch / "home/src/app/flood"
    made = Site(start_daemon, scratch, NOBODY,
                mounts=f"mkdir {flood}; mount -t tmpfs -o nr_inodes=0 flood {flood}")
    made.host(f"git init -q lib; echo old >{HOOK}")
    return made


@pytest.fixture(params=["fresh", "named"])
def where(request, site):
    return site.named() if request.param == "named" else {}


def user_does(site, script):
    site.host(script)
    time.sleep(0.5 * SLOWDOWN)  # the guard follows, and shows no sign of it


def jobs_flood(job):
    job.does(FLOOD)
    time.sleep(0.5 * SLOWDOWN)  # on a busy machine the kernel may still be dropping events


def users_flood(site):
    subprocess.run(FLOOD, shell=True, check=True, cwd=f"/proc/{site.daemon.pid}/root{site.app}")


@contextlib.contextmanager
def events_unread(site):
    inits = inits_of(site.daemon)
    for init in inits:
        os.kill(init, signal.SIGSTOP)
    try:
        yield
    finally:
        for init in inits:
            os.kill(init, signal.SIGCONT)
    time.sleep(0.5 * SLOWDOWN)


def overflow_the_queue(site, unseen=":"):
    """The script `unseen` runs while the queue is full, so nothing shows who ran it."""
    room = int(Path("/proc/sys/fs/fanotify/max_queued_events").read_text())
    flood = Path(f"/proc/{site.daemon.pid}/root{site.app}/flood")
    with events_unread(site):
        for name in range(room + 1000):
            (flood / f"u{name}").touch()
        site.host(unseen)


class Steps:
    """A job that runs each command when it is told to."""

    def __init__(self, site, **where):
        self.site, self.count = site, 0
        self.job = site.client.start(
            'echo step 0; while read -r line; do eval "$line"; echo step $((n += 1)); done',
            stdin_open=True, **where)
        site.client.read_until(self.job, "step 0")

    def does(self, command):
        self.count += 1
        self.site.client.call("job.write", id=self.job, data=command + "\n")
        self.site.client.read_until(self.job, f"step {self.count}")

    def ends(self):
        self.site.client.call("job.write", id=self.job, data="exit\n")
        return self.site.client.result(self.job)


@pytest.fixture(params=[jobs_flood, lambda job: overflow_the_queue(job.site)],
                ids=["the job's", "events lost"])
def flood(request):
    return request.param


def test_a_job_cannot_overwrite_the_users_new_hook_after_a_flood(site, where, flood):
    job = Steps(site, **where)
    user_does(site, f"echo mine >{HOOK}")
    flood(job)
    job.does(f"echo job >{HOOK}")
    assert HOOK in told(job.ends())
    assert site.host(f"cat {HOOK}") == "mine\n"


def test_a_job_cannot_hide_in_a_flood_that_it_overwrote_the_users_new_hook(site):
    job = Steps(site)
    user_does(site, f"echo mine >{HOOK}")
    job.does(f"echo job >{HOOK}")
    jobs_flood(job)
    assert HOOK in told(job.ends())
    assert site.host(f"cat {HOOK}") == "mine\n"


USERS_TOUCH = f"chmod -R u+w lib new; cp -al lib new ..; echo mine >>{HOOK}"
PLANT = f"git init -q new; echo job | tee {HOOK} >new/.git/hooks/pre-push"


def assert_nothing_planted(site):
    assert site.host(f"cat {HOOK}") == "old\n"
    assert not (site.app / "new/.git/hooks/pre-push").exists()


def test_a_hook_that_a_job_wrote_before_its_flood_is_not_the_users_for_a_touch(site):
    job = Steps(site)
    job.does(PLANT)
    jobs_flood(job)
    user_does(site, USERS_TOUCH)
    assert HOOK in told(job.ends())
    assert_nothing_planted(site)


def test_a_change_whose_events_were_lost_is_not_the_users_for_a_touch(site):
    job = Steps(site)
    overflow_the_queue(site, PLANT)
    user_does(site, USERS_TOUCH)
    assert HOOK in told(job.ends())
    assert_nothing_planted(site)


def test_what_the_user_changes_before_and_after_a_flood_stays(site, where, flood):
    site.host("git init -q early")
    job = Steps(site, **where)
    user_does(site, "git -C early config alias.a b")
    flood(job)
    site.host(f"echo mine | tee {HOOK} >.mcp.json")
    assert job.ends()["blocked"] == []
    assert site.host(f"cat {HOOK} .mcp.json; git -C early config alias.a") == "mine\nmine\nb\n"


def test_a_repository_that_the_user_moves_in_after_a_jobs_flood_keeps_its_hook(site):
    site.host("git init -q ../other; echo mine >../other/.git/hooks/pre-push")
    job = Steps(site)
    jobs_flood(job)
    site.host("mv ../other .; git -C other commit -q --allow-empty -m x")
    assert job.ends()["blocked"] == []


@pytest.mark.parametrize("party", ["job", "user"])
def test_the_users_hook_in_a_jobs_new_repository_outlasts_a_flood(site, party):
    job = Steps(site)
    job.does("git init -q new")
    user_does(site, "echo mine >new/.git/hooks/pre-push; git -C new config alias.a b")
    if party == "job":
        jobs_flood(job)
    else:
        users_flood(site)
    assert job.ends()["blocked"] == []


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_flood_does_not_hide_who_removed_a_protected_file(site, flood, order):
    job = Steps(site)
    user_does(site, "echo mine | tee .mcp.json >opencode.json")
    user_does(site, "rm opencode.json; mv .mcp.json off; mv off .mcp.json")
    if order == "after":
        flood(job)
    job.does("rm .mcp.json")
    if order == "before":
        flood(job)
    assert "put back" in told(job.ends())
    assert site.host("cat .mcp.json") == "mine\n"
    assert not (site.app / "opencode.json").exists()


def test_a_protected_file_is_put_back_if_its_removal_was_lost(site):
    job = Steps(site)
    user_does(site, "echo mine >.mcp.json")
    overflow_the_queue(site, "rm .mcp.json")
    assert "put back" in told(job.ends())
    assert site.host("cat .mcp.json") == "mine\n"


@pytest.mark.parametrize("removal", ["rm -r .claude", "mv .claude off"])
def test_a_protected_file_that_the_user_removed_does_not_come_back(site, flood, removal):
    job = Steps(site)
    user_does(site, "mkdir .claude; echo mine >.claude/settings.json")
    job.does("sed -i s/absent/x/ .claude/settings.json")
    user_does(site, f"echo mine >{HOOK}")
    site.host(removal)
    job.does("rm -rf off")
    flood(job)
    assert job.ends()["blocked"] == []
    assert not (site.app / ".claude").exists()


@pytest.mark.parametrize("users, jobs", [
    ("cp .claude/settings.json new; mv new .claude/settings.json", ":"),
    ("cp -r .claude new; rm -r .claude; mv new .claude", ":"),
    (":", "sed -i s/mine/job/ .claude/settings.json"),
], ids=["saved again", "new folder", "replaced by the job"])
def test_a_protected_file_is_put_back_though_it_was_replaced_first(site, where, users, jobs):
    job = Steps(site, **where)
    user_does(site, "mkdir .claude; echo mine >.claude/settings.json")
    user_does(site, users)
    job.does(f"{jobs}; rm -r .claude")
    assert "put back" in told(job.ends())
    assert site.host("cat .claude/settings.json") == "mine\n"


def test_a_protected_file_is_put_back_though_the_user_had_just_moved_it_away_and_back(site):
    job = Steps(site)
    user_does(site, "echo mine >.mcp.json")
    with events_unread(site):
        site.host("mv .mcp.json off; mv off .mcp.json")
        job.does("rm .mcp.json")
    assert "put back" in told(job.ends())
    assert site.host("cat .mcp.json") == "mine\n"


def test_a_protected_file_is_put_back_if_the_job_moves_its_folder_away(site, where):
    job = Steps(site, **where)
    user_does(site, "mkdir .claude; echo mine >.claude/settings.json")
    job.does("mv .claude off")
    assert "put back" in told(job.ends())
    assert site.host("cat .claude/settings.json") == "mine\n"
