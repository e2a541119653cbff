"""One caller's jobs are as hard to watch as they can be. Another's must get the usual verdicts."""

import collections
import contextlib
import errno
import stat
import struct

import pytest

from hanging_fs import GETATTR, LOOKUP, REQUEST_HEADER, HangingFs
from harness import NOBODY, SLOWDOWN, wait_until
from rig import QUICK_GRACE, descendants, scale, seeded

pytestmark = pytest.mark.parametrize("sampler", ["ebpf", "proc"])

WINDOW_S = 2 * SLOWDOWN
BYSTANDER = NOBODY - 1
OPEN, READ, FLUSH = 14, 15, 25
ROOT_NODE = 1


def python(code, *args):
    return ["/usr/bin/python3", "-ISc",
            f"import mmap, os, socket, struct, sys, threading, time\n{code}", *map(str, args)]


@pytest.fixture
def daemon(rig, sampler):
    return rig.start(QUICK_GRACE, args=["--sampler", sampler])


@contextlib.contextmanager
def crowd(daemon, jobs, **params):
    """Runs jobs that print `ready` once they are in place, and ends them afterwards."""
    client = daemon.connect(NOBODY)
    params = {"stall": 1, "on_stall": "notify", **params}
    started = [daemon.expect(client.start(job, **params)) for job in jobs]
    for job in started:
        client.read_until(job, "ready")
    yield
    ended = [s["result"] for job in started if (s := client.call("job.status", id=job))["result"]]
    assert not ended, "the crowd did not last"
    client.close()


def check_bystander(daemon):
    """Each job needs another part of the observer. Its timeout is how long that may be delayed."""
    client = daemon.connect(BYSTANDER)
    sips = python("""fd = os.open(sys.executable, os.O_RDONLY)
for _ in range(20): os.read(fd, 10); time.sleep(float(sys.argv[1]))""", WINDOW_S / 8)
    # No process is over the limit alone, so the job's PSS has to be read.
    shares = python("os.fork(); os.fork(); held = b'x' * (30 << 20); time.sleep(1000)")
    jobs = {
        "reads in sips": (sips, {}, "exited"),
        "sleeps once": (["sleep", str(1.5 * WINDOW_S)], {}, "exited"),
        "hangs": ("mkfifo /tmp/queue; cat /tmp/queue", {}, "stalled"),
        "takes too much memory": (shares, {"memory": "80M", "stall": 100}, "oom_killed"),
        "takes too much CPU": ("while :; do :; done", {"cpu_time": 0.1}, "cpu_limit"),
    }
    requests = {name: client.send("job.run", **client.job(
        job, **{"stall": WINDOW_S, "timeout": 5 * WINDOW_S, **params}))
        for name, (job, params, _) in jobs.items()}
    results = {name: daemon.record(client.answer(request)) for name, request in requests.items()}
    assert ({name: result["reason"] for name, result in results.items()}
            == {name: reason for name, (_, _, reason) in jobs.items()})
    assert "FIFO /tmp/queue" in results["hangs"]["diagnosis"]["summary"]
    assert "observer" not in daemon.log.read_text()


@pytest.mark.hazard
def test_thousands_of_threads_that_are_slow_to_diagnose(daemon):
    # Every descriptor that a thread polls is compared with every other that the process holds.
    job = python("""import select
threading.stack_size(1 << 16)
polled = [os.pipe()[0] for _ in range(100)]
for _ in range(int(sys.argv[1])):
    threading.Thread(target=select.select, args=(polled, [], [])).start()
print("ready", flush=True)""")
    random = seeded("threads")
    with crowd(daemon, [[*job, str(random.randint(150, 250))] for _ in range(scale(12, 40))]):
        check_bystander(daemon)


@pytest.mark.hazard
def test_thousands_of_descriptors_in_jobs_that_keep_waking(daemon):
    job = python("""held = [os.pipe() for _ in range(128)]
for _ in range(63):
    if not os.fork():
        time.sleep(1000)
print("ready", flush=True)
while True: time.sleep(0.1)""")
    with crowd(daemon, [job] * scale(8, 32)):
        check_bystander(daemon)


def test_many_quiet_jobs_that_need_a_diagnosis_at_once(daemon):
    random = seeded("quiet")
    waits = ["exec sleep 1000", "mkfifo /tmp/p; exec cat /tmp/p", "kill -STOP $$"]
    with crowd(daemon, [f"echo ready; {random.choice(waits)}" for _ in range(scale(100, 240))]):
        check_bystander(daemon)


def test_floods_of_frames_that_are_dear_to_tell_apart(daemon):
    # Each write is just small enough to be read, and every other byte ends a frame.
    job = python("""print("ready", flush=True)
while True: os.write(1, b"".join(b"%c\\r" % c for c in range(48, 250)) * 40); time.sleep(0.12)""")
    with crowd(daemon, [job] * scale(16, 100), max_output="64K"):
        check_bystander(daemon)


# Until the socket has room, the kernel holds the pipe's lock, and no signal ends a wait for that.
HOLDS_A_PIPE_S_LOCK = python("""near, far = socket.socketpair()
near.send(bytes(1 << 24), socket.MSG_DONTWAIT)
reader, writer = os.pipe()
os.write(writer, bytes(4096))
print("ready", flush=True)
os.splice(reader, near.fileno(), 4096)""")


@pytest.mark.hazard
def test_jobs_that_hold_the_lock_of_a_pipe(daemon):
    count = scale(8, 16)
    with crowd(daemon, [HOLDS_A_PIPE_S_LOCK] * count):
        check_bystander(daemon)
        # The observer, one stuck child for each job, and those that are at work.
        assert sum(p.name == b"sandglass-watch" for p in descendants(daemon.pid)) <= count + 4


@pytest.mark.hazard
def test_a_job_that_cannot_be_looked_at_still_gets_its_own_verdict(daemon):
    result = daemon.run(HOLDS_A_PIPE_S_LOCK, stall=WINDOW_S, timeout=8 * WINDOW_S)
    assert (result["reason"], result["diagnosis"]["kind"]) == ("stalled", "pipe")


def test_sockets_that_linger_when_the_observer_is_the_last_to_close_them(daemon):
    # A process that exits never lingers. These exit just after a multiple of 125 ms, which is when
    # the observer borrows their sockets one after another.
    job = python("""import random
random.seed(sys.argv[1])
print("ready", flush=True)
while True:
    server = socket.create_server(("127.0.0.1", 0), backlog=256)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    delay = random.uniform(0, 0.005)
    if not os.fork():
        held = [socket.create_connection(server.getsockname()) for _ in range(200)]
        for near in held:
            near.send(bytes(8192))
            near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 30))
        for _ in range(12):
            time.sleep(0.02)
        time.sleep(delay + -time.monotonic() % 0.125)
        os._exit(0)
    os.wait()""")
    random = seeded("linger")
    with crowd(daemon, [[*job, str(random.random())] for _ in range(scale(4, 8))]):
        check_bystander(daemon)


class HangingFiles(HangingFs):
    """Each number names a file, where the request `hang_on` fails `failures` times, then hangs."""

    def __init__(self, path, hang_on, failures):
        self._hang_on = hang_on
        self._failures_left = collections.defaultdict(lambda: failures)
        super().__init__(path, hang_on_all=False)

    def _handle(self, request):
        _, opcode, unique, node, *_ = REQUEST_HEADER.unpack_from(request)
        if opcode == LOOKUP:
            node = int(request[REQUEST_HEADER.size:].rstrip(b"\0"))
        attributes = struct.pack("QQ44xII20x", node, 4096, stat.S_IFREG | 0o444, 1)
        if opcode == self._hang_on and self._failures_left[node]:
            self._failures_left[node] -= 1
            self._answer(unique, error=errno.EIO)
        elif opcode == self._hang_on:
            self.hung.set()
        elif opcode == LOOKUP:
            self._answer(unique, struct.pack("Q32x", node) + attributes)
        elif opcode == GETATTR and node != ROOT_NODE:
            self._answer(unique, bytes(16) + attributes)
        elif opcode == OPEN:
            self._answer(unique, bytes(16))
        else:
            super()._handle(request)


# A page fault that is tried again, after a read that failed, keeps its lock on the mapping. A
# thread then takes the mmap lock to change that mapping. The copies make the observer read PSS.
HOLDS_ITS_MMAP_LOCK = """import ctypes
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
held = b"x" * (30 << 20)
if not (os.fork() and os.fork()):
    time.sleep(1000)
file = os.open(f"remote/{os.getpid()}", os.O_RDONLY)
page = ctypes.c_void_p(libc.mmap(None, 4096, mmap.PROT_READ, mmap.MAP_SHARED, file, 0))
threading.Timer(0.3, libc.mprotect, (page, 4096, 0)).start()
print("ready", flush=True)
libc.strlen(page)"""
# The file is closed inside the exec, where some kernels hold the lock on most of /proc/PID.
HOLDS_ITS_EXEC_LOCK = """os.open(f"remote/{os.getpid()}", os.O_RDONLY | os.O_CLOEXEC)
print("ready", flush=True)
os.execv("/bin/true", ["true"])"""


@pytest.mark.parametrize("code, hang_on, failures", [
    pytest.param(HOLDS_ITS_MMAP_LOCK, READ, 1, id="mmap"),
    pytest.param(HOLDS_ITS_EXEC_LOCK, FLUSH, 0, id="exec"),
])
@pytest.mark.hazard
def test_jobs_that_hold_their_locks_on_a_hung_mount(rig, daemon, code, hang_on, failures):
    remote = HangingFiles(rig.workspace / "remote", hang_on, failures)
    try:
        with crowd(daemon, [python(code)] * scale(8, 16), memory="80M", profile="unconfined"):
            wait_until(remote.hung.is_set, "a request to hang")
            check_bystander(daemon)
    finally:
        remote.release()
