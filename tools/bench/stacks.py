"""How long it takes to read a hung program's stacks, beside gdb."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tools.bench.rig import daemon
from tools.bench.table import Row

ROUNDS = 5
SOURCE = """#include <pthread.h>
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
void *take(void *unused) { pthread_mutex_lock(&mutex); return unused; }
int main(void) {
    take(0);
    for (pthread_t thread, i = 0; i < 16; i++) pthread_create(&thread, 0, take, 0);
    take(0);
}
"""


def stacks() -> Iterator[Row]:
    """`job.stacks` on a deadlocked C program, beside gdb's `thread apply all bt`. Medians of 5."""
    Path("hang.c").write_text(SOURCE)
    subprocess.run(["gcc", "-g", "-pthread", "-o", "hang", "hang.c"], check=True)
    ours, gdb = [], []
    with daemon() as served, subprocess.Popen(["./hang"]) as outside:
        try:
            job = served.call("job.start", argv=["./hang"], workspace=str(Path.cwd()))["id"]
            time.sleep(1)
            for _ in range(ROUNDS):
                began = time.perf_counter()
                text = served.call("job.stacks", id=job)["stacks"]
                between = time.perf_counter()
                text += subprocess.check_output(
                    ["gdb", "-batch", "-nx", "-p", str(outside.pid), "-ex", "thread apply all bt"],
                    stderr=subprocess.DEVNULL, text=True)
                ours.append(1000 * (between - began))
                gdb.append(1000 * (time.perf_counter() - between))
                if "hang.c:3 in take" not in text or "at hang.c:3" not in text:
                    raise RuntimeError(f"a stack is missing from:\n{text}")
        finally:
            outside.kill()
    yield Row("Stacks of 17 threads", statistics.median(ours), "ms", "gdb", statistics.median(gdb))
