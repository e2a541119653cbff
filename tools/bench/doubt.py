"""What a close look at a job in doubt costs a program outside, and the daemon."""

import time
from collections.abc import Iterator

from tools.bench.rig import daemon, drive
from tools.bench.supervision import bystander_row, our_processes, share_of_a_core, syscall_round_us
from tools.bench.table import Row

RETRY = "until echo retrying && </dev/tcp/127.0.0.1/9; do sleep 1; done 2>/dev/null"
UNTIL_LOOKED_S = 5
SAVINGS_SPENT_MS = 4000
BESIDE_MS = 10000  # longer than a look and the rest that pays for it
ALONE_MS = 3000
JOBS = 100


def doubt() -> Iterator[Row]:
    """The loop of `bystander` for 10 s beside a retry loop, once the observer has spent its first
    0.3 s, and for 3 s before and after. Then the daemon's CPU over 10 s with 100 such jobs."""
    before = syscall_round_us(ALONE_MS)
    with daemon() as served:
        served.call("job.start", command=RETRY)
        time.sleep(UNTIL_LOOKED_S)
        drive("syscalls", SAVINGS_SPENT_MS)
        beside = syscall_round_us(BESIDE_MS)
    yield bystander_row("System calls beside a job in doubt", [beside],
                        [before, syscall_round_us(ALONE_MS)])

    with daemon() as served:
        for _ in range(JOBS):
            served.call("job.start", command=RETRY)
        time.sleep(UNTIL_LOOKED_S)
        percent = share_of_a_core(served.pid, our_processes(served.pid)[0])
    yield Row(f"{JOBS} jobs in doubt", percent, "% of a core")
