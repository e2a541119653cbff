"""One kind of process is killed again and again, while callers use every part of the daemon."""

import contextlib
import os
import signal
import time

import pytest

from errands import ERRANDS, fetch
from harness import NOBODY, cgroup_trees
from rig import descendants, scale, seeded, status_number, wait_for_equal

CALLERS = [NOBODY, NOBODY, NOBODY, 0]
LOST_SESSION = "its output was lost|held its streams was lost"
# The message names whichever step of the launch was under way.
LOST_LAUNCH = "failed_to_start|cannot open the sandbox"
LOST_INIT = f"{LOST_LAUNCH}|init was killed|init died|killed by SIGKILL|there is no sandbox"
LOST_GUARD = f"{LOST_LAUNCH}|guard has died"
LOST_DAEMON = "the daemon died"

# The names of the processes, and what their user's callers have to put up with.
VICTIMS = {
    "session": (["sess"], {"excuse": LOST_SESSION, "hangups": True, "dropped": True}),
    "proxy": (["proxy"], {"excuse": "Connection reset"}),
    "guard": (["guard"], {"excuse": LOST_GUARD}),
    "init": (["init", "pid1", "templ"], {"excuse": LOST_INIT}),
    "launcher": (["launc"], {"excuse": LOST_LAUNCH}),
}


def kill_one(daemon, names, uid, random):
    """Kills one of that user's processes that has such a name, and says whether there was one."""
    found = [process for process in descendants(daemon.pid)
             if process.name.decode().removeprefix("sandglass-") in names]
    for process in random.sample(found, len(found)):
        with contextlib.suppress(OSError):
            if status_number(process.pid, "Uid") == uid:
                os.kill(process.pid, signal.SIGKILL)
                return True
    return False


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_killed_process_costs_only_its_users_jobs_and_they_say_so(scene, victim):
    names, tolerance = VICTIMS[victim]
    # The launcher is root's and serves everyone. Any other death must spare root's jobs.
    uid = 0 if victim == "launcher" else NOBODY
    daemon, random = scene.start(), seeded("kill", victim)
    for caller in scene.add_callers(victim, CALLERS):
        if uid in (0, caller.uid):
            caller.tolerate(**tolerance)

    def was_felt():
        """Sandboxes outlive the launcher, so its death seldom costs a job."""
        return scene.excused() or "the launcher has died" in daemon.log.read_text()

    def kill(progress):
        kills = 0
        while progress() and (kills < scale(12, 300) or not was_felt()):
            for _ in range(random.randrange(1, 4)):
                time.sleep(random.uniform(0, 0.03))
                kills += kill_one(daemon, names, uid, random)

    scene.endure(ERRANDS + [fetch] * 8 * (victim == "proxy"), kill)
    scene.finish()


def test_the_journal_carries_every_kind_of_job_through_the_daemons_death(rig, scene):
    random = seeded("kill the journal's writer")
    scene.start()
    for caller in scene.add_callers("daemon", CALLERS):
        caller.tolerate(LOST_DAEMON, hangups=True, dropped=True)

    def kill(progress):
        for _ in range(scale(3, 60)):
            if not progress():
                return
            time.sleep(random.uniform(0, 0.3))
            dead = scene.daemon
            dead.kill()
            wait_for_equal(rig.orphans, [], "the dead daemon's processes to end")
            scene.start()
            wait_for_equal(lambda: cgroup_trees(dead.pid), [], "the sweep")

    scene.endure(ERRANDS, kill)
    assert scene.excused()
    scene.finish()
