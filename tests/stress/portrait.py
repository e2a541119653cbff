"""What a job can see of its confinement, with the numbers that differ from job to job left out."""

import re
from pathlib import Path

from harness import stdout

SELF_PORTRAIT = r"""
grep -E '^(Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp|SigBlk|SigIgn):' /proc/self/status
cut -d ' ' -f 5,6 /proc/self/mountinfo | sort
grep -c : /proc/net/dev
echo /proc/self/fd/* /dev/*
cat /proc/self/oom_score_adj /proc/self/limits
uname -n; pwd; umask
cut -d ' ' -f 5,6 /proc/$$/stat | sed "s/$$/own/g"; echo $PPID
for kind in ipc mnt net pid uts; do readlink /proc/self/ns/$kind; done
"""


def portrait(result):
    def whose(match):
        return "host" if Path(f"/proc/self/ns/{match[1]}").readlink().name == match[0] else "own"
    return re.sub(r"(\w+):\[\d+\]", whose, stdout(result))
