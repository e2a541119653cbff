"""The sampler counts memory that no process maps, once, and against the job that put it there."""

import os
import signal

import pytest

from harness import NOBODY
from sandboxing import launcher_of
from test_liveness_limits import python, start  # noqa: F401 (a fixture)

pytestmark = [pytest.mark.host, pytest.mark.parametrize("sampler", ["ebpf", "proc"])]

MIB = 2**20

# Each leaves `size` bytes in memory with little in the process, and defines mapping().
FILE = """fd = {opening}
for _ in range(size >> 20): os.write(fd, bytes(1 << 20))
def mapping(): return mmap.mmap(fd, size)
"""


def file_at(path):
    return FILE.format(opening=f"os.open(os.path.expanduser({path!r}), os.O_RDWR | os.O_CREAT)")


STORES = {
    "tmp": file_at("/tmp/a") + "os.close(fd)",
    "shm": file_at("/dev/shm/a") + "os.close(fd)",
    "var tmp": file_at("/var/tmp/a") + "os.close(fd)",
    "home": file_at("~/.a") + "os.close(fd)",
    "deleted": file_at("/tmp/a") + "os.unlink('/tmp/a')",
    "fallocate": "os.posix_fallocate(os.open('/tmp/a', os.O_RDWR | os.O_CREAT), 0, size)",
    "memfd": FILE.format(opening="os.memfd_create('a')"),
    "segments": """import ctypes
libc = ctypes.CDLL(None); libc.shmat.restype = ctypes.c_void_p
for _ in range(size >> 22):
    at = libc.shmat(libc.shmget(0, ctypes.c_size_t(4 << 20), 0o600), None, 0)
    ctypes.memset(at, 1, 4 << 20); libc.shmdt(ctypes.c_void_p(at))""",
}
MAPPABLE = {"file": file_at("/tmp/a"), "memfd": STORES["memfd"]}


def storing(code, mib, then="", seconds=30):
    return python(f"size = {mib} << 20\n{code}\n{then}\n"
                  f"print('stored', flush=True); time.sleep({seconds})")


@pytest.fixture
def daemon(start):  # noqa: F811
    return start()


@pytest.fixture
def client(daemon):
    return daemon.client


@pytest.fixture
def box(client, workspace):
    client.call("sandbox.open", name="box", workspace=workspace)
    return {"sandbox": "box"}


@pytest.mark.parametrize("store", STORES)
def test_what_is_stored_counts(start, store):  # noqa: F811
    result = start().connect(NOBODY).run(storing(STORES[store], 300), memory="64M")
    assert result["reason"] == "oom_killed" and "`memory`" in result["error"]["message"], result
    assert 64 * MIB < result["usage"]["memory_peak"] < 330 * MIB


@pytest.mark.parametrize("store", MAPPABLE)
def test_it_counts_once_when_it_is_also_mapped_and_shared(client, store):
    result = client.run(storing(MAPPABLE[store], 40, "os.fork(); held = mapping(); held[::4096]",
                                seconds=2), memory="64M")
    assert result["exit_code"] == 0, result
    assert 40 * MIB < result["usage"]["memory_peak"] <= 64 * MIB


@pytest.mark.parametrize("more", ["held = b'x' * size",
                                  "held = mmap.mmap(-1, size); held[::4096]",
                                  "held = mmap.mmap(fd, size, mmap.MAP_PRIVATE)\n"
                                  "held[::4096] = bytes(size >> 12)"],
                         ids=["private", "shared", "copied"])
def test_it_is_added_to_other_memory(client, more):
    assert client.run(storing(MAPPABLE["file"], 40, more), memory="64M")["reason"] == "oom_killed"


@pytest.mark.parametrize("store", [STORES["memfd"], "held = mmap.mmap(-1, size); held[::4096]"],
                         ids=["memfd", "shared"])
def test_it_counts_once_the_main_thread_has_exited(client, store):
    code = (f"import ctypes, threading\nwork = {store!r} + '\\ntime.sleep(30)'\n"
            "threading.Timer(0.3, exec, (work, globals())).start()\n"
            "ctypes.CDLL(None).pthread_exit(0)")
    assert client.run(storing(code, 300), memory="64M")["reason"] == "oom_killed"


def test_what_was_deleted_no_longer_counts(client):
    then = "time.sleep(1.5); os.unlink('/tmp/a'); held = b'x' * size"
    assert client.run(storing(STORES["tmp"], 40, then, seconds=1), memory="64M")["exit_code"] == 0


@pytest.mark.parametrize("store", ["tmp", "memfd"])
def test_it_counts_towards_the_total(start, store):  # noqa: F811
    client = start('[totals]\nmemory = "100M"').client
    small = client.start(storing(STORES[store], 30, seconds=60))
    client.read_until(small, "stored")
    assert client.run(storing(STORES[store], 75))["reason"] == "oom_killed"
    assert client.call("job.status", id=small)["state"] == "running"


# It is busy, writes much, and maps and holds open the file that it finds in /tmp.
BYSTANDER = python("""null, until = os.open("/dev/null", os.O_WRONLY), time.monotonic() + 2
found = [os.open("/tmp/a", os.O_RDWR)] if os.path.exists("/tmp/a") else []
maps = [mmap.mmap(fd, 0) for fd in found]
[held[::4096] for held in maps]
print("ready", flush=True)
while time.monotonic() < until or not os.path.exists("done"):
    os.write(null, bytes(1 << 20)); open("/dev/shm/own", "w").write("x"); time.sleep(0.001)""")


@pytest.mark.parametrize("store", ["tmp", "fallocate"])
def test_a_job_does_not_pay_for_what_an_earlier_one_left(client, box, workspace, store):
    assert client.run(storing(STORES[store], 150, seconds=0), **box)["exit_code"] == 0
    (workspace / "done").touch()
    assert client.run(BYSTANDER, memory="64M", **box)["exit_code"] == 0
    own = STORES[store].replace("/tmp/a", "/tmp/b")
    assert client.run(storing(own, 300), memory="64M", **box)["reason"] == "oom_killed"


@pytest.mark.parametrize("neighbour", [
    "head -c 150M /dev/zero >/tmp/a",
    "fallocate -l 150M /tmp/a",
    python("open('/tmp/a', 'wb').write(bytes(150 << 20)); time.sleep(1)"),
], ids=["writes", "is gone at once", "writes in one call"])
def test_a_job_does_not_pay_for_a_neighbour(client, box, workspace, neighbour):
    job = client.start(BYSTANDER, memory="64M", **box)
    client.read_until(job, "ready")
    assert client.run(neighbour, **box)["exit_code"] == 0
    client.run(["sleep", "1.5"])
    (workspace / "done").touch()
    assert client.result(job)["exit_code"] == 0


def test_nor_for_one_that_was_there_all_along(client, box, workspace):
    writer = client.start(python("""print("ready", flush=True); input()
fd = os.open("/tmp/b", os.O_RDWR | os.O_CREAT)
for step in range(1, 31): os.posix_fallocate(fd, 0, step * 10 << 20); time.sleep(0.03)
print("stored", flush=True); input()"""), stdin_open=True, **box)
    client.read_until(writer, "ready")
    job = client.start(BYSTANDER, memory="64M", **box)
    client.read_until(job, "ready")
    client.call("job.write", id=writer, data="\n")
    client.read_until(writer, "stored")
    (workspace / "done").touch()
    assert client.result(job)["exit_code"] == 0


@pytest.mark.parametrize("new_launcher", [False, pytest.param(True, marks=pytest.mark.root)])
def test_nor_for_one_from_before_the_sandbox_was_rebuilt(daemon, client, box, workspace,
                                                         new_launcher):
    writer = client.start("echo ready; read; head -c 150M /dev/zero >/tmp/a", stdin_open=True,
                          **box)
    client.read_until(writer, "ready")
    if new_launcher:
        os.kill(launcher_of(daemon), signal.SIGKILL)
    workspace.rename(workspace.with_name("old"))
    workspace.mkdir()
    job = client.start(BYSTANDER, memory="64M", **box)
    client.read_until(job, "ready")
    client.call("job.write", id=writer, data="\n")
    assert client.result(writer)["exit_code"] == 0
    client.run(["sleep", "1.5"])
    (workspace / "done").touch()
    assert client.result(job)["exit_code"] == 0
    assert client.run("test -s /tmp/a", **box)["exit_code"] == 0


@pytest.mark.parametrize("neighbour, store", [
    ("sleep 60", STORES["tmp"]),
    ("exec 9<> <(:); while :; do read -t 0.02 -u 9; done",
     "for name in range(size >> 20): open(f'/tmp/{name}', 'wb').write(bytes(1 << 20))"),
    ("while :; do sleep 0.001; done", MAPPABLE["file"]),
], ids=["idle", "ticking", "busy"])
def test_a_neighbour_does_not_hide_what_a_job_stores(client, box, neighbour, store):
    client.read_until(client.start(f"echo ready; {neighbour}", **box), "ready")
    assert client.run(storing(store, 300), memory="64M", **box)["reason"] == "oom_killed"


@pytest.mark.parametrize("store", ["tmp", "segments"])
@pytest.mark.parametrize("first", ["", "if os.fork(): os._exit(0)\n"], ids=["main", "daemonized"])
def test_what_is_stored_in_a_named_sandbox_counts(client, box, store, first):
    job = storing(f"{first}time.sleep(0.5)\n{STORES[store]}", 300)
    assert client.run(job, memory="64M", background=True, **box)["reason"] == "oom_killed"


def test_orphans_do_not_hide_what_a_job_stores(client):
    script = "for i in $(seq 150); do head -c 2M /dev/zero >/tmp/$i; (true &); done; sleep 30"
    assert client.run(script, memory="64M")["reason"] == "oom_killed"


def test_a_job_does_not_pay_for_a_neighbours_file_that_it_only_reads(client, box, workspace):
    job = client.start(python("""print("ready", flush=True); input()
held = mmap.mmap(os.open("/tmp/a", os.O_RDONLY), 0, prot=mmap.PROT_READ)
held[::4096]; time.sleep(1.5)"""), memory="64M", stdin_open=True, **box)
    client.read_until(job, "ready")
    assert client.run("head -c 150M /dev/zero >/tmp/a", **box)["exit_code"] == 0
    client.call("job.write", id=job, data="\n")
    assert client.result(job)["exit_code"] == 0
