"""A diagnosis names the place in the job's code, and reading it leaves the job as it was.

SANDGLASS_TEST_PYTHONS, _JAVAS, _GOS and _NODES may each list further programs to try.
"""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from harness import NOBODY, ROOTLESS, SLOWDOWN, RpcError, stdout, wait_until
from mcp_host import Host

WINDOW = 1 * SLOWDOWN ** 0.5
PYTHON = "/usr/bin/python3"


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def releases(name, default):
    return [default, *os.environ.get(f"SANDGLASS_TEST_{name}S", "").split()]


def line_of(source, mark):
    return next(number for number, line in enumerate(source.splitlines(), 1) if mark in line)


def stacks_once(client, job, *wanted):
    """The job's stacks, as soon as they hold all of `wanted`."""
    seen = []

    def probe():
        seen[:] = [client.call("job.stacks", id=job)["stacks"] or ""]
        return all(text in seen[0] for text in wanted) and seen[0]
    try:
        return wait_until(probe, "the stacks")
    except AssertionError as error:
        raise AssertionError(f"{wanted} are not all in:\n{seen}") from error


def build(workspace, name, source, *command):
    (workspace / name).write_text(source)
    cache = ["env", f"GOCACHE={workspace}/cache"] if ROOTLESS else []  # that user has no home
    subprocess.run([*cache, *command, name], cwd=workspace, check=True)


def stalled(client, what, **params):
    result = client.run(what, stall=WINDOW, **params)
    assert result["reason"] == "stalled", result
    return result["diagnosis"]


PYTHON_DEADLOCK = """import queue, threading
guard = threading.Lock()
def drain(items):
    for _ in range(3):
        pass
    return (len([]),
            items.get())  # drains
def lädt():
    with guard:  # relocks
        pass
threading.Thread(target=drain, args=[queue.Queue()]).start()
with guard:
    lädt()  # calls
"""


@pytest.mark.parametrize("python", releases("PYTHON", PYTHON))
def test_a_python_stall_names_the_script_and_each_threads_line(caller, workspace, python):
    if python != PYTHON and workspace.stat().st_uid == NOBODY:
        pytest.skip("another release may lie in root's home; it is tried as root")
    (workspace / "store.py").write_text(PYTHON_DEADLOCK)
    diagnosis = stalled(caller, [python, "store.py"], **({} if python == PYTHON else
                                                         {"read": [str(Path(python).parents[1])]}))
    assert diagnosis["kind"] == "lock"
    assert re.match(r"python\S* \(pid \d+, store.py\)", diagnosis["summary"])
    assert (f"it is at store.py:{line_of(PYTHON_DEADLOCK, 'relocks')} in lädt, "
            f"from store.py:{line_of(PYTHON_DEADLOCK, 'calls')}") in diagnosis["summary"]
    assert re.search(rf"thread \d+.*: get < store.py:{line_of(PYTHON_DEADLOCK, 'drains')} in drain",
                     diagnosis["stacks"])


COROUTINES = """import asyncio
async def finished(): pass
async def consume(queue):
    await queue.get()  # awaits
async def main():
    done = finished()
    await done
    await asyncio.gather(*[consume(asyncio.Queue()) for _ in range(3)])
asyncio.run(main())
"""


@pytest.mark.parametrize("python", releases("PYTHON", PYTHON))
def test_pythons_suspended_coroutines_are_shown(client, workspace, python):
    (workspace / "app.py").write_text(COROUTINES)
    diagnosis = stalled(client, [python, "app.py"], **({} if python == PYTHON else
                                                       {"read": [str(Path(python).parents[1])]}))
    place = f"app.py:{line_of(COROUTINES, 'awaits')} in consume"
    assert place in diagnosis["summary"]
    assert f"a coroutine and 2 more: {place}" in diagnosis["stacks"]
    assert "finished" not in diagnosis["stacks"]


C_DEADLOCK = """#include <pthread.h>
pthread_mutex_t from = PTHREAD_MUTEX_INITIALIZER, to = PTHREAD_MUTEX_INITIALIZER;
pthread_barrier_t both;
static void take(pthread_mutex_t *first, pthread_mutex_t *second) {
    pthread_mutex_lock(first);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(second); /* blocks */
    pthread_mutex_unlock(second);
}
void *refund(void *unused) {
    take(&to, &from); /* refunds */
    return unused;
}
int main(void) {
    pthread_t thread;
    pthread_barrier_init(&both, 0, 2);
    pthread_create(&thread, 0, refund, 0);
    take(&from, &to); /* pays */
}
"""


@pytest.mark.parametrize("sampler, compiler", [
    slow("ebpf", "gcc -O0"), ("proc", "gcc -O0"), slow("proc", "gcc -O2 -no-pie"),
    slow("proc", "clang -O2")])
def test_a_mutex_cycle_is_named_with_each_threads_line(start_daemon, workspace, sampler, compiler):
    build(workspace, "bank.c", C_DEADLOCK, *compiler.split(), "-g", "-pthread", "-o", "bank")
    diagnosis = stalled(start_daemon(args=["--sampler", sampler]).client, ["./bank"])
    pid, other, last = re.match(
        r"bank \(pid (\d+)\) waits for a mutex held by thread (\d+), which waits for one held by "
        r"thread (\d+): a deadlock", diagnosis["summary"]).groups()
    blocks = f"pthread_mutex_lock < bank.c:{line_of(C_DEADLOCK, 'blocks')} in take"
    assert (diagnosis["kind"], last) == ("lock", pid)
    assert f"main thread: {blocks} < bank.c:{line_of(C_DEADLOCK, 'pays')} in main" in (
        diagnosis["stacks"])
    assert f"thread {other}: {blocks} < bank.c:{line_of(C_DEADLOCK, 'refunds')} in refund" in (
        diagnosis["stacks"])


@pytest.mark.parametrize("sampler", ["ebpf", "proc"])
def test_the_caller_of_a_function_with_no_frame_is_found(start_daemon, workspace, sampler):
    """On arm64 its return address is in a register, and those on the stack may be signed."""
    signed = ["-mbranch-protection=standard"] if os.uname().machine == "aarch64" else []
    build(workspace, "twice.c", """#include <fcntl.h>
#include <sys/file.h>
int lock(void) { return flock(open("twice.c", O_RDONLY), LOCK_EX); }
int again(void) { return lock() + 1; }
int main(void) { return lock() + again(); }
""", "gcc", "-g", *signed, "-o", "twice")
    assert "flock < twice.c:3 in lock < twice.c:4 in again < twice.c:5 in main" in stalled(
        start_daemon(args=["--sampler", sampler]).client, ["./twice"])["stacks"]


@pytest.mark.slow
def test_a_mutex_whose_holder_has_exited_is_named_by_symbols_alone(client, workspace):
    build(workspace, "left.cc", """#include <mutex>
#include <thread>
namespace shop { std::mutex till; void close(int) { till.lock(); } }
int main() { std::thread([] { shop::till.lock(); }).join(); shop::close(1); }
""", "g++", "-o", "left")
    diagnosis = stalled(client, ["./left"])
    assert "which has exited" in diagnosis["summary"]
    assert "left in shop::close" in diagnosis["stacks"]


@pytest.mark.slow
@pytest.mark.parametrize("level", ["0", "3"])
def test_rust_is_placed_past_its_standard_library(client, workspace, level):
    build(workspace, "till.rs", """fn settle(till: &std::sync::Mutex<i32>) {
    let _first = till.lock().unwrap();
    let _second = till.lock().unwrap();
}
fn main() { settle(&std::sync::Mutex::new(0)); }
""", "rustc", "-g", f"-Copt-level={level}")
    assert re.search(r"it is at till.rs:3 in (till::)?settle \(in [\w:]*lock\), from till.rs:5",
                     stalled(client, ["./till"])["summary"])


GO_DEADLOCK = """package main
import ("sync"; "time")
var guard sync.Mutex
func relock() {
    guard.Lock() // relocks
}
func main() {
    go func() { for range time.Tick(time.Hour) {} }()
    go func() {}()
    guard.Lock()
    for i := 0; i < 2; i++ { go relock() }
    make(chan int) <- 1 // sends
}
"""


@pytest.mark.parametrize("go", releases("GO", "go"))
@pytest.mark.parametrize("flags", [[], slow(["-trimpath"])], ids=["plain", "trimmed"])
@pytest.mark.host
def test_goroutines_are_read_from_a_stripped_program(client, workspace, go, flags):
    build(workspace, "main.go", GO_DEADLOCK, go, "build", *flags, "-ldflags=-s -w", "-o", "app")
    diagnosis = stalled(client, ["./app"])
    assert f"main.go:{line_of(GO_DEADLOCK, 'sends')} in main.main" in diagnosis["summary"]
    assert (f"a goroutine and 1 more: sync.(*Mutex).Lock < "
            f"main.go:{line_of(GO_DEADLOCK, 'relocks')} in main.relock") in diagnosis["stacks"]
    assert "func2" not in diagnosis["stacks"]


JAVA_DEADLOCK = """import java.util.concurrent.CyclicBarrier;
public class Bank {
    static final Object from = new Object(), to = new Object();
    static final CyclicBarrier both = new CyclicBarrier(2);
    static int moved;
    static void move(Object first, Object second, boolean meet) {
        synchronized (first) {
            try { if (meet) both.await(); } catch (Exception e) { }


            synchronized (second) { moved++; } // blocks
        }
    }
    public static void main(String[] arguments) {
        for (int i = 0; i < 5000; i++) move(from, to, false);
        new Thread(() -> move(to, from, true), "refunds").start(); // refunds
        move(from, to, true); // pays
    }
}
"""


@pytest.mark.parametrize("java", releases("JAVA", "java"))
@pytest.mark.parametrize("mode", [slow("-Xint"), "-Xbatch"], ids=["interpreted", "compiled"])
@pytest.mark.host
def test_java_threads_are_read_with_the_holder_of_each_monitor(client, workspace, java, mode):
    build(workspace, "Bank.java", JAVA_DEADLOCK, "javac", "--release", "11")
    job = client.start([java, mode, "-XX:TieredStopAtLevel=1", "Bank"],
                       **({} if java == "java" else {"read": [str(Path(java).parents[1])]}))
    blocks, refunds, pays = (f"Bank.java:{line_of(JAVA_DEADLOCK, '// ' + mark)} in Bank."
                             for mark in ("blocks", "refunds", "pays"))
    stacks_once(client, job, f'"refunds" < {blocks}move < {pays}main',
                f"a monitor held by main thread < {blocks}move < {refunds}lambda")
    assert client.call("job.status", id=job)["output"] == {"stdout": 0, "stderr": 0}


@pytest.mark.slow
@pytest.mark.parametrize("main, kind", [
    ("while (true) Thread.sleep(1000);", "polling"),
    ("while (true) try { new java.net.Socket(\"127.0.0.1\", 9); } "
     "catch (java.io.IOException e) { System.out.println(e); Thread.sleep(1000); }", "polling"),
    ("new Thread(() -> { synchronized (App.class) { while (true) LockSupport.park(); } }).start();"
     "Thread.sleep(200); synchronized (App.class) { }", "lock")],
    ids=["sleeps", "retries", "blocks"])
def test_a_jvm_that_wakes_each_second_is_told_by_its_stack(client, workspace, main, kind):
    build(workspace, "App.java", "import java.util.concurrent.locks.*; public class App { public "
          f"static void main(String[] arguments) throws Exception {{ {main} }} }}", "javac")
    assert client.run(["java", "App"], stall=3 * WINDOW)["diagnosis"]["kind"] == kind


def test_node_is_diagnosed_by_the_handles_that_keep_it_alive(client, workspace):
    (workspace / "test.js").write_text("""
        require("net").createServer().listen(4601, "127.0.0.1");
        require("net").createServer().listen(4602, "127.0.0.1").unref();
        require("fs").watch("test.js");
        setInterval(() => {}, 3600e3); console.log("ready")""")
    job = client.start(["node", "test.js"])
    client.read_until(job, "ready")
    stacks = stacks_once(client, job, "a server on 127.0.0.1:4601", "a watcher on test.js",
                         "a timer (setTimeout or setInterval) due in 3")
    assert re.match(r"node \(pid \d+, test.js\)", stacks)
    assert "4602" not in stacks.split("open handles")[1]


NODE_BLOCKS = """const cell = new Int32Array(new SharedArrayBuffer(4));
class Store {
    lock(name) { // locks
        Atomics.wait(cell, 0, 0);
    }
}
const save = (key) => { // saves
    new Store().lock(() => key);
};
save("a");
"""


@pytest.mark.parametrize("node", releases("NODE", "node"))
def test_a_blocking_call_in_node_is_placed_by_its_function(client, workspace, node):
    (workspace / "store.js").write_text(NODE_BLOCKS)
    job = client.start([node, "store.js"],
                       **({} if node == "node" else {"read": [str(Path(node).parents[1])]}))
    stacks_once(client, job, f"main thread: store.js:{line_of(NODE_BLOCKS, 'locks')} in lock < "
                             f"store.js:{line_of(NODE_BLOCKS, 'saves')} in save")


def test_a_python_spin_is_placed_while_it_runs(client, workspace):
    (workspace / "match.py").write_text(
        'import re\ndef check(text):\n    re.match(r"(\\w+\\s?)+$", text)\ncheck("a" * 60 + "!")\n')
    stacks_once(client, client.start([PYTHON, "match.py"]), " runs\n",
                "match < match.py:3 in check")


@pytest.mark.kernel
def test_a_native_spin_is_placed_while_it_runs(start_daemon, workspace):
    client = start_daemon(args=["--sampler", "ebpf"]).client
    build(workspace, "spin.c", "volatile int done;\nvoid await(void) { while (!done); }\n"
          "int main(void) {\n await();\n}\n", "gcc", "-g", "-o", "spin")
    stacks_once(client, client.start(["./spin"]), "spin.c:2 in await < spin.c:4 in main")


def test_reading_stacks_interrupts_no_call_and_sends_no_signal(client, workspace):
    """epoll_wait() fails with EINTR after any stop, even a debugger's."""
    build(workspace, "wait.c", """#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
int main(void) {
    struct epoll_event event = {EPOLLIN};
    sigset_t signals;
    int set = epoll_create1(0);
    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, 0);
    epoll_ctl(set, EPOLL_CTL_ADD, 0, &event);
    int ready = epoll_wait(set, &event, 1, -1);
    sigpending(&signals);
    printf("%d %d", ready, sigisemptyset(&signals));
}
""", "gcc", "-g", "-D_GNU_SOURCE", "-o", "wait")
    job = client.start(["./wait"], stdin_open=True)
    stacks_once(client, job, "epoll_wait < wait.c:11 in main")
    client.call("job.write", id=job, data="go")
    assert stdout(client.result(job)) == "1 1"


def test_a_stalled_job_still_cleans_up_on_sigterm_and_keeps_its_stacks(client, cli, daemon):
    job = client.start([PYTHON, "-c", """import signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("cleaned up")))
signal.pause()"""], stall=WINDOW, on_stall="kill")
    result = client.result(job)
    assert (result["reason"], stdout(result)) == ("stalled", "cleaned up\n")
    assert "it is at <string>:3 in <module>" in result["error"]["message"]
    assert "main thread: <string>:3" in cli("why", "--stacks", job, daemon=daemon).stdout
    assert "main thread" not in cli("why", job, daemon=daemon).stdout


def test_a_job_that_ended_by_itself_has_no_stacks(client):
    assert client.call("job.stacks", id=client.run("true")["id"])["stacks"] is None


def test_only_its_owner_and_root_may_read_a_jobs_stacks(daemon, workspace):
    os.chown(workspace, NOBODY, NOBODY)
    owner = daemon.connect(NOBODY)
    job = owner.start([PYTHON, "-c", "import time; time.sleep(600)"])
    stacks_once(owner, job, "<string>:1")
    stacks_once(daemon.client, job, "<string>:1")
    with pytest.raises(RpcError, match="no job"):
        daemon.connect(NOBODY - 1).call("job.stacks", id=job)


def test_a_process_that_forbids_debuggers_is_not_read(caller, workspace, uid):
    if uid == 0:
        pytest.skip("root may debug anything")
    job = caller.start([PYTHON, "-c", """import ctypes, sys
sys.stdin.readline()
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); print("shut", flush=True)
sys.stdin.readline()"""], stdin_open=True)
    stacks_once(caller, job, "<string>:2")
    caller.call("job.write", id=job, data="\n")
    caller.read_until(job, "shut")
    assert "<string>" not in stacks_once(
        caller, job, "forbids debuggers" if ROOTLESS else "waits for input")


@pytest.mark.slow
def test_nor_are_its_mutexes(daemon, workspace):
    source = C_DEADLOCK.replace("pthread_t thread;", "pthread_t thread; prctl(PR_SET_DUMPABLE, 0);")
    build(workspace, "bank.c", "#include <sys/prctl.h>\n" + source, "gcc", "-o", "bank")
    os.chown(workspace, NOBODY, NOBODY)
    assert "held by thread" in stalled(daemon.client, ["./bank"])["summary"]
    assert "held by thread" not in stalled(daemon.connect(NOBODY), ["./bank"])["summary"]


def test_names_in_a_stack_cannot_drive_a_terminal(client):
    diagnosis = stalled(client, [PYTHON, "-c", r"""
exec(compile("import signal; signal.pause()", "a\x1b[2J\nb\udcff.py", "exec"))"""])
    assert r"a\x1b[2J" in diagnosis["summary"]
    assert not re.search("[\0-\t\v-\x1f]", diagnosis["summary"] + diagnosis["stacks"])
    assert len(diagnosis["stacks"].splitlines()) == 2


def test_a_model_can_ask_for_the_stacks(cli, daemon):
    host = Host(cli("mcp", popen=True, stdin=subprocess.PIPE, daemon=daemon))
    program = "import time\nprint(1, flush=True); time.sleep(600)"
    job = host.call("run", argv=[PYTHON, "-c", program], background=True)["id"]
    report = host.call("wait", id=job, stacks=True)
    assert report["state"] == "running"
    assert "main thread: <string>:2 in <module>" in "\n".join(report["notes"])
    host.call("kill", id=job)
    assert host.close() == 0


@pytest.mark.parametrize("main, kind",
                         [("queue.Queue().get()", "lock"), slow("beat.join()", "polling")])
def test_a_heartbeat_is_the_cause_only_if_the_main_thread_has_joined_it(client, main, kind):
    assert kind == stalled(client, [PYTHON, "-c", f"""import queue, threading, time
def tick():
    while True: time.sleep(0.2)
beat = threading.Thread(target=tick); beat.start()
{main}"""])["kind"]


def test_a_pool_is_diagnosed_by_the_worker_that_has_work(client):
    diagnosis = stalled(client, [PYTHON, "-c", """import multiprocessing, time
def work(item):
    time.sleep(600 * item)
multiprocessing.Pool(3).map(work, [0, 1, 0])"""])
    assert diagnosis["kind"] == "sleep"
    assert "it is at <string>:3 in work" in diagnosis["summary"]


@pytest.mark.host
def test_the_reader_has_no_capability_and_only_that_process_open(client, daemon):
    """So many objects keep it at work for long enough to be seen."""
    job = client.start([PYTHON, "-c", """import asyncio
heap = [[] for _ in range(600_000)]
print("ready", flush=True); asyncio.run(asyncio.sleep(600))"""])
    client.read_until(job, "ready")

    def descendants(pid):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            yield Path("/proc", child)
            yield from descendants(child)

    def catch():
        request, until = client.send("job.stacks", id=job), time.monotonic() + 0.2 * SLOWDOWN
        seen = None
        while not seen and time.monotonic() < until:
            with contextlib.suppress(OSError):
                for process in descendants(daemon.pid):
                    if (process / "cmdline").read_bytes() == b"sandglass-stack\0":
                        seen = ([os.readlink(fd) for fd in (process / "fd").iterdir()],
                                (process / "status").read_text())
        client.answer(request)
        return seen and len(seen[0]) > 3 and seen

    files, status = wait_until(catch, "the reader")
    assert re.search(r"CapPrm:\s0{16}\nCapEff:\s0{16}", status) and "NoNewPrivs:\t1" in status
    assert sum(file.startswith("socket:") for file in files) == 2  # its stdout and stderr
    assert [file for file in files if not re.search(
        r"^socket:|^/memfd:request|^/proc/\d+/mem$|\.so|python3", file)] == []


@pytest.mark.slow
@pytest.mark.parametrize("script, kind, words", [
    (f"""{PYTHON} -c 'import queue, threading
threading.Thread(target=lambda: queue.Queue().get()).start()'""", "lock", "in _shutdown"),
    ("""echo 'require("fs").watch("."); setTimeout(() => {}, 6e5).unref()' >w.js
node w.js --all""",
     "idle", "its command is `node w.js --all`"),
    (f"""{PYTHON} -c 'import socket
server = socket.create_server(("127.0.0.1", 5100))
socket.create_connection(("127.0.0.1", 5100)).recv(1)' &
while kill -0 $!; do sleep 0.2; done""", "network", "127.0.0.1:5100"),
    (f"""{PYTHON} -c 'import socket
server, *clients = [socket.socket(socket.AF_UNIX) for _ in range(4)]
server.bind("api.sock"); server.listen(0)
for client in clients: client.connect("api.sock")'""",
     "network", "api.sock, whose backlog is full"),
], ids=["left-thread", "watcher", "watched-child", "backlog"])
def test_the_telling_wait_is_named(client, script, kind, words):
    diagnosis = client.run(script, stall=2 * WINDOW)["diagnosis"]
    assert diagnosis["kind"] == kind and words in diagnosis["summary"], diagnosis
