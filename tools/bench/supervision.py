"""What it costs to watch jobs: the daemon's CPU and memory, other programs' time, and lateness."""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tools.bench.rig import DRIVER, daemon, drive, percentile
from tools.bench.table import Row

FEW_JOBS, MANY_JOBS = 100, 1000
WATCH_S = 10
IDLE_S = 5
SETTLE_S = 2
BYSTANDER_ROUNDS = 10
BYSTANDER_SLICE_MS = 500
PROBES = 300
PROBE_GAP_S = 0.02
PROBE_TIMEOUT_S = 1


def field(path: Path, name: str) -> list[int]:
    match = re.search(rf"^{name}:(.*)$", path.read_text(), re.MULTILINE)
    if not match:
        raise RuntimeError(f"{path} has no {name}")
    return [int(word) for word in match[1].split() if word.isdigit()]


def our_processes(daemon_pid: int) -> tuple[list[int], list[int]]:
    """The monitor with its sessions and helpers, and our processes inside sandboxes: the inits."""
    children, depth = defaultdict(list), {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        status = Path(f"/proc/{pid}/status")
        with contextlib.suppress(OSError):
            if status.with_name("comm").read_text().startswith("sandglass"):
                depth[pid] = len(field(status, "NSpid"))
                children[field(status, "PPid")[0]].append(pid)
    family = [daemon_pid]
    observers = children_named(daemon_pid, "sandglass-watch")
    for pid in family:
        family += [] if pid in observers else children[pid]
    return ([pid for pid in family if depth[pid] == depth[daemon_pid]],
            [pid for pid in family if depth[pid] > depth[daemon_pid]])


def children_named(parent: int, name: str) -> list[int]:
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    return [int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text() == f"{name}\n"]


def cpu_seconds(pids: list[int]) -> float:
    # This is clock_getcpuclockid(), which Python lacks. /proc/PID/stat counts only whole ticks.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def cpu_of_the_living(pids: list[int]) -> dict[int, float]:
    """A sandbox that was built ahead, and never used, can end at any time."""
    used = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            used[pid] = cpu_seconds([pid])
    return used


@contextlib.contextmanager
def own_cgroup(pid: int) -> Iterator[Path]:
    """Holds it in a new cgroup, with the children that it starts meanwhile."""
    mount = subprocess.check_output(["findmnt", "-fnt", "cgroup2", "-o", "TARGET"], text=True)
    home = Path(mount.strip() + Path(f"/proc/{pid}/cgroup").read_text().split("0::")[-1].strip())
    own = home / f"bench-{pid}"
    own.mkdir()
    try:
        (own / "cgroup.procs").write_text(str(pid))
        yield own
    finally:
        while members := (own / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (home / "cgroup.procs").write_text(members[0])
        own.rmdir()


def share_of_a_core(daemon_pid: int, pids: list[int]) -> float:
    """The observer reads jobs from children that nobody waits for. Only a cgroup counts those."""
    [observer] = children_named(daemon_pid, "sandglass-watch")
    others = [pid for pid in pids if pid != observer]
    with own_cgroup(observer) as cgroup:
        before = cpu_of_the_living(others)
        time.sleep(WATCH_S)
        observed_s = int((cgroup / "cpu.stat").read_text().split()[1]) / 1e6
        others_s = sum(used - before[pid] for pid, used in cpu_of_the_living(others).items())
        return 100 * (others_s + observed_s) / WATCH_S


def memory_kib(pids: list[int]) -> int:
    """Their share of the memory that no file backs, and their page tables."""
    return sum(field(Path(f"/proc/{pid}/{file}"), name)[0] for pid in pids for file, name in
               (("smaps_rollup", "Pss_Anon"), ("smaps_rollup", "Pss_Shmem"), ("status", "VmPTE")))


def times_slept(pids: list[int]) -> Counter[str]:
    """By thread. Each time that one goes back to sleep, it has woken once."""
    return Counter({task.name: field(task / "status", "voluntary_ctxt_switches")[0]
                    for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()})


def quiet_jobs(count: int) -> Iterator[Row]:
    with daemon() as served:
        served.call("job.run", argv=["/bin/true"])
        daemon_pids = [served.pid, *children_named(served.pid, "sandglass-sess")]
        empty_kib = memory_kib(daemon_pids)
        served.start_quiet_jobs(count)
        time.sleep(SETTLE_S)
        outside, inits = our_processes(served.pid)
        ours = outside + inits
        yield Row(f"{count:,} quiet jobs", share_of_a_core(served.pid, ours), "% of a core")
        if count < MANY_JOBS:
            return
        yield Row("The same, later", share_of_a_core(served.pid, ours), "% of a core")
        daemon_kib = (memory_kib(daemon_pids) - empty_kib) / count
        init_kib = memory_kib(inits) / len(inits)
        helpers_kib = memory_kib([pid for pid in outside if pid not in daemon_pids])
    yield Row("Memory a job: daemon", daemon_kib, "KiB")
    yield Row("Memory a job: init", init_kib, "KiB")
    yield Row("Memory a job: helpers", helpers_kib / count, "KiB")


def quiet() -> Iterator[Row]:
    """100 and 1,000 sleeping jobs. CPU is that of the monitor, the session, the helpers and the
    inits over 10 s, which hold each job's first diagnosis, and for 1,000 over 10 s more. Memory is
    the proportional share of pages that no file backs, plus page tables. The kernel's own memory
    for namespaces and cgroups is not counted."""
    for count in (FEW_JOBS, MANY_JOBS):
        yield from quiet_jobs(count)


def idle() -> Iterator[Row]:
    """How often any thread of the daemon or its helpers wakes in 5 s, after a job has ended."""
    with daemon() as served:
        served.call("job.run", command="sleep 1")
        time.sleep(SETTLE_S)
        outside, inits = our_processes(served.pid)
        before = times_slept(outside + inits)
        time.sleep(IDLE_S)
        woken = times_slept(outside + inits) - before
    yield Row(f"Wake-ups in {IDLE_S} s, no jobs", woken.total(), "")


def syscall_round_us(ms: int) -> float:
    # Let the kernel finish building or freeing sandboxes first.
    time.sleep(0.3)
    rounds, ns = drive("syscalls", ms)[0]
    return ns / rounds / 1000


def bystander_row(label: str, beside: Sequence[float], alone: Sequence[float]) -> Row:
    """Each turn beside the daemon is compared with the turns alone before and after it."""
    ratios = [us / statistics.mean(alone[turn:turn + 2]) for turn, us in enumerate(beside)]
    return Row(label, statistics.median(beside), "µs", "no daemon", statistics.median(alone),
               statistics.median(ratios))


def bystander() -> Iterator[Row]:
    """A round of getppid, fstat, pipe and loopback UDP calls, outside any sandbox. Ten turns of
    0.5 s with 100 sleeping jobs, each compared with the turns around it, which have no daemon."""
    beside, alone = [], [syscall_round_us(BYSTANDER_SLICE_MS)]
    for _ in range(BYSTANDER_ROUNDS):
        with daemon() as served:
            served.start_quiet_jobs(FEW_JOBS)
            beside.append(syscall_round_us(BYSTANDER_SLICE_MS))
        alone.append(syscall_round_us(BYSTANDER_SLICE_MS))
    yield bystander_row(f"System calls beside {FEW_JOBS} jobs", beside, alone)


def lateness() -> Iterator[Row]:
    """300 jobs with a timeout of 1 s, beside 1,000 sleeping ones and `yes`. Each reports when
    SIGTERM reached it. The second counts from the sending of the request, launch included."""
    probe = shutil.copy(DRIVER, ".")
    with daemon() as served:
        served.start_quiet_jobs(MANY_JOBS)
        flood = served.call("job.start", argv=["yes"])["id"]
        due_ns = {}
        for _ in range(PROBES):
            time.sleep(PROBE_GAP_S)
            sent_ns = time.monotonic_ns()
            job = served.call("job.start", argv=[probe, "await-term"], timeout=PROBE_TIMEOUT_S)
            due_ns[job["id"]] = sent_ns + PROBE_TIMEOUT_S * 10**9
        late_ms = [(int(served.call("job.wait", id=job, until=[])["result"]["text"]) - due) / 1e6
                   for job, due in due_ns.items()]
        if served.call("job.status", id=flood)["state"] != "running":
            raise RuntimeError("the flood ended early")
    yield Row("A deadline's lateness, under load", statistics.median(late_ms), "ms")
    yield Row("The same, p99", percentile(late_ms, 0.99), "ms")
