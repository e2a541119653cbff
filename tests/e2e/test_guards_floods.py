"""While a job runs the guard tells the user's changes from the job's, also after losing events."""

import os
import signal
import time
from pathlib import Path

import pytest

from guarding import Site, told
from harness import NOBODY, SLOWDOWN
from sandboxing import inits_of

pytestmark = [pytest.mark.host, pytest.mark.root]

HOOK = "lib/.git/hooks/pre-push"
# More files than a guard keeps apart.
JOBS_FLOOD = "(cd flood; seq 100000 | xargs touch)"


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


def overflow_the_queue(site):
    room = int(Path("/proc/sys/fs/fanotify/max_queued_events").read_text())
    flood = Path(f"/proc/{site.daemon.pid}/root{site.app}/flood")
    inits = inits_of(site.daemon)
    for init in inits:
        os.kill(init, signal.SIGSTOP)
    try:
        for name in range(room + 1000):
            (flood / f"u{name}").touch()
    finally:
        for init in inits:
            os.kill(init, signal.SIGCONT)
    time.sleep(0.5 * SLOWDOWN)


def test_a_job_cannot_overwrite_the_users_new_hook_once_events_were_lost(site, where):
    resume = site.paused("", f"echo job >{HOOK}", **where)
    user_does(site, f"echo mine >{HOOK}")
    overflow_the_queue(site)
    assert HOOK in told(resume())
    assert site.host(f"cat {HOOK}") == "mine\n"


@pytest.mark.parametrize("script", [f"{JOBS_FLOOD}; echo job >{HOOK}",
                                    f"echo job >{HOOK}; {JOBS_FLOOD}"], ids=["after", "before"])
def test_a_job_cannot_hide_that_it_overwrote_the_users_new_hook_in_a_flood(site, script):
    resume = site.paused("", script)
    user_does(site, f"echo mine >{HOOK}")
    assert HOOK in told(resume())
    assert site.host(f"cat {HOOK}") == "mine\n"


@pytest.mark.parametrize("flood", ["the job's", "another's"])
def test_what_the_user_changes_before_and_after_a_flood_stays(site, where, flood):
    site.host("git init -q early")
    job = site.client.start(f"echo ready; read; {JOBS_FLOOD if 'job' in flood else ':'}\n"
                            "echo flooded; read", stdin_open=True, **where)
    site.client.read_until(job, "ready")
    user_does(site, "git -C early config alias.a b")
    site.client.call("job.write", id=job, data="\n")
    site.client.read_until(job, "flooded")
    if flood == "another's":
        overflow_the_queue(site)
    user_does(site, f"echo mine | tee {HOOK} >.mcp.json")
    site.client.call("job.write", id=job, data="\n")
    assert site.client.result(job)["blocked"] == []
    assert site.host(f"cat {HOOK} .mcp.json; git -C early config alias.a") == "mine\nmine\nb\n"


@pytest.mark.parametrize("script", [f"{JOBS_FLOOD}; rm .mcp.json", f"rm .mcp.json; {JOBS_FLOOD}"],
                         ids=["after", "before"])
def test_a_flood_does_not_hide_who_removed_a_protected_file(site, script):
    resume = site.paused("", script)
    user_does(site, "echo mine | tee .mcp.json >opencode.json")
    site.host("rm opencode.json")
    assert "put back" in told(resume())
    assert site.host("cat .mcp.json") == "mine\n"
    assert not (site.app / "opencode.json").exists()


def test_a_protected_file_that_the_user_saved_again_unchanged_is_put_back(site, where):
    resume = site.paused("", "rm .mcp.json", **where)
    user_does(site, "echo mine >.mcp.json")
    user_does(site, "cp .mcp.json new; mv new .mcp.json")
    assert "put back" in told(resume())
    assert site.host("cat .mcp.json") == "mine\n"
