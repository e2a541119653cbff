"""A disk fills and empties again and again, while callers use every part of the daemon."""

import os
import subprocess
import time

import pytest

from errands import ERRANDS
from harness import NOBODY, wait_until
from rig import scale, seeded, wait_for_equal

CALLERS = [NOBODY, NOBODY, 0, 0]
POLICY = 'caller_spool = "64M"\n'
# Git does not always name the cause. It takes a message that it could not write for an empty one.
NO_SPACE = "No space left|fatal: |error: |Aborting commit"
UNSAVED = "'reason': 'the (store cannot be written|disk is nearly full)|now cannot be saved"


class Disk:
    """A tmpfs. It is filled by shrinking it, which takes the same time whatever its size."""

    ROOMY = {"nr_blocks": 1 << 17, "nr_inodes": 1 << 20}

    def __init__(self, rig, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        mode = 700 if "state" in path.parts else 755
        rig.mount(path, "-t", "tmpfs", "-o", f"mode={mode},{self._options(self.ROOMY)}", "small")

    @staticmethod
    def _options(sizes):
        return ",".join(f"{name}={size}" for name, size in sizes.items())

    def _resize(self, sizes):
        """The kernel refuses a size below what is in use."""
        return subprocess.run(["mount", "--options-mode=ignore", "-o",
                               f"remount,{self._options(sizes)}", self.path],
                              stderr=subprocess.DEVNULL).returncode == 0

    def fill(self, resource="nr_blocks", room=0):
        def attempt():
            now = os.statvfs(self.path)
            used = {"nr_blocks": now.f_blocks - now.f_bfree, "nr_inodes": now.f_files - now.f_ffree}
            return self._resize({resource: max(used[resource] + room, 1)})
        wait_until(attempt, "the disk to shrink")

    def empty(self):
        assert self._resize(self.ROOMY)


def complaints(scene):
    return scene.daemon.log.read_text().count("cannot write the audit log")


@pytest.mark.parametrize("name, folder, cost", [
    ("state", lambda scene: scene.folder / "state", {"dropped": True}),
    ("spool", lambda scene: scene.folder / "state/spool", {"dropped": True}),
    ("store", lambda scene: scene.homes, {"excuse": UNSAVED}),
    ("workspace", lambda scene: scene.workspaces, {"excuse": NO_SPACE}),
], ids=["state", "spool", "store", "workspace"])
def test_a_full_disk_costs_only_what_it_would_hold_and_says_so(rig, scene, name, folder, cost):
    """That is output, undo or a job's writes. It goes on until a caller has met the cost."""
    random = seeded("fill", name)
    disk = Disk(rig, folder(scene))
    scene.start(POLICY)
    for caller in scene.add_callers(name, CALLERS):
        caller.tolerate(**cost)

    def fault(progress):
        rounds = 0
        while progress() and (rounds < scale(3, 50) or not scene.excused()):
            time.sleep(random.uniform(0, 0.05))
            disk.fill(random.choice(["nr_blocks"] * 2 + ["nr_inodes"]), random.choice([0, 0, 1, 8]))
            for _ in range(random.randrange(2, 6)):
                progress()
            disk.empty()
            rounds += 1

    scene.endure(ERRANDS, fault)
    scene.finish()


def test_lines_that_a_full_audit_disk_refused_outlast_the_daemons_death(rig, scene):
    """The successor starts on the full disk, and finds a line that was cut short."""
    random = seeded("fill the audit log")
    disk = Disk(rig, rig.folder / "audit")
    start = {"policy": POLICY, "audit_log": disk.path / "audit.jsonl"}
    scene.start(**start)
    for caller in scene.add_callers("audit", CALLERS):
        caller.tolerate("the daemon died", hangups=True, dropped=True)

    def fault(progress):
        for _ in range(scale(2, 40)):
            before = complaints(scene)
            disk.fill(room=random.randrange(2))
            if not progress(lambda: complaints(scene) > before):
                return
            scene.daemon.kill()
            wait_for_equal(rig.orphans, [], "the dead daemon's processes to end")
            scene.start(**start, once_listening=disk.empty)
            progress()

    scene.endure(ERRANDS, fault)
    scene.finish()
