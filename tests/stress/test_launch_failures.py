"""Each system call of a launch is made to fail in turn, from outside, by strace.

strace counts calls for each process, so a parent's nth call hides its child's. It is therefore
attached at each generation in turn.
"""

import collections
import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import NOBODY, PATIENCE, RpcError, wait_until
from portrait import SELF_PORTRAIT, portrait
from rig import SANITIZED, scale, seeded
from sandboxing import (build_ahead, children_named, inits_of, launcher_of, parked_stubs,
                        templates_of)

NOT_FOUND = -32001
# These cannot run out of memory. strace would skip them, a fault that no kernel has.
INFALLIBLE = {"exit", "exit_group", "close", "brk", "munmap", "umask", "getpid", "gettid",
              "getppid", "getuid", "geteuid", "getgid", "getegid", "rt_sigreturn", "sched_yield",
              "rt_sigprocmask", "rt_sigaction", "set_robust_list", "restart_syscall", "futex",
              "wait4"}
# ASan's runtime makes these for itself, and aborts if one fails. test_scarce_memory.py has malloc.
SANITIZERS_OWN = {"mmap", "mremap", "mprotect", "madvise"} if SANITIZED else set()


def stop_between_calls(strace, pid):
    """strace fails a call by making it number -1. Killed just then, it would leave an ENOSYS."""
    with contextlib.suppress(OSError):
        for _ in range(50):
            os.kill(strace.pid, signal.SIGSTOP)
            os.waitid(os.P_PID, strace.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            if Path(f"/proc/{pid}/syscall").read_text().split()[0] not in ("-1", "running"):
                return
            os.kill(strace.pid, signal.SIGCONT)
            time.sleep(0.001)


@contextlib.contextmanager
def traced(pid, log, *options):
    """Follows a process, and with -f what it starts, until that becomes the job's program."""
    command = ["strace", "-qq", "-b", "execve", "-o", log, "-p", str(pid), *options]

    def attached():
        # The failure may end the process at once, in the call in which it was waiting.
        with contextlib.suppress(OSError):
            return f"TracerPid:\t{strace.pid}\n" in Path(f"/proc/{pid}/status").read_text()
        return True

    with subprocess.Popen(command) as strace:
        try:
            wait_until(attached, "strace to attach")
            yield
            stop_between_calls(strace, pid)
        finally:
            # On SIGTERM it would wait for an init, which waits for it to reap a child.
            strace.kill()


def steps_in(log):
    """Each (call, n) such that some process made that call n times."""
    made = collections.Counter(re.findall(r"^(\d*) *(\w+)\(", log.read_text(), re.MULTILINE))
    return sorted({(call, nth) for (_, call), count in made.items()
                   if call not in INFALLIBLE | SANITIZERS_OWN for nth in range(1, count + 1)})


@contextlib.contextmanager
def at_the_monitor(daemon, client):
    """Its loop's thread alone. Each of these gives a pid, strace's options and the job's."""
    yield daemon.pid, [], {}


@contextlib.contextmanager
def at_the_session(daemon, client):
    yield daemon.sessions()[NOBODY], [], {}


@contextlib.contextmanager
def at_the_launcher(daemon, client):
    yield launcher_of(daemon), ["-f"], {}


@contextlib.contextmanager
def at_a_built_init(daemon, client):
    wait_until(lambda: not inits_of(daemon), "earlier sandboxes to end")
    client.call("sandbox.open", name="box", workspace=client.workspace)
    [init] = inits_of(daemon)
    yield init, ["-f"], {"sandbox": "box"}
    with contextlib.suppress(RpcError):
        client.call("sandbox.close", name="box")


@contextlib.contextmanager
def at_a_cloner(daemon, client):
    with at_a_built_init(daemon, client) as (init, options, where):
        [cloner] = wait_until(lambda: children_named(init, "sandglass-clone"), "the cloner")
        yield cloner, options, where


@contextlib.contextmanager
def at_a_parked_stub(daemon, client):
    """If that fails, the daemon builds the job another sandbox."""
    wait_until(lambda: not inits_of(daemon), "earlier sandboxes to end")
    yield build_ahead(daemon, client), [], {}


@contextlib.contextmanager
def at_a_template(daemon, client):
    """With its spares gone, the next job is cloned by one that is idle."""
    def idle():
        for stub in parked_stubs(daemon):
            with contextlib.suppress(ProcessLookupError):
                os.kill(stub, signal.SIGKILL)
        found = templates_of(daemon)
        return not inits_of(daemon) and len(found) == 1 and found[0]

    def prepare():
        daemon.client.call("policy.reload")
        for _ in range(2):
            daemon.run(["true"], client)
        with contextlib.suppress(AssertionError):
            return wait_until(idle, "one idle template", PATIENCE / 30)

    yield wait_until(prepare, "an idle template"), ["-f"], {}


def result_beside_a_failure(daemon, client, **params):
    """None if the failure fell on the connection, or closed the sandbox before the job came."""
    with contextlib.suppress(ConnectionError):
        client.send("job.run", **client.job(["sh", "-c", SELF_PORTRAIT], **params))
        answer = client.receive()
        refusal = answer and answer.get("error", {}).get("code")
        if answer and not ("sandbox" in params and refusal == NOT_FOUND):
            return daemon.record(answer["result"])


def is_served(client):
    """A failure can fall on the connection just after the answer. This needs the monitor too."""
    with contextlib.suppress(ConnectionError):
        client.send("daemon.status")
        return client.receive()


@pytest.mark.parametrize("attach, pty, must_reach", [
    (at_the_monitor, False, {"socketpair", "sendmsg"}),
    (at_the_session, True, {"recvmsg", "ioctl"}),
    (at_the_launcher, False, {"unshare", "pivot_root"}),
    (at_a_template, False, {"clone3", "move_mount", "pivot_root"}),
    (at_a_built_init, False, {"eventfd2", "sendmsg"}),
    (at_a_cloner, False, {"setresuid", "seccomp", "chdir", "dup2"}),
    (at_a_parked_stub, True, {"recvmsg", "openat", "ioctl"}),
], ids=["monitor", "session, terminal", "launcher", "template", "init", "cloner", "stub, terminal"])
def test_a_failed_step_fails_the_job_or_changes_nothing(rig, daemon, attach, pty, must_reach):
    if SANITIZED and attach not in (at_the_monitor, at_the_session):
        pytest.skip("LeakSanitizer cannot check a process that ends under strace")
    client = daemon.connect(NOBODY)
    log = rig.folder / "trace"

    def launch(*injection):
        daemon.client.call("policy.reload")
        with attach(daemon, client) as (pid, how, where), traced(pid, log, *how, *injection):
            return result_beside_a_failure(daemon, client, timeout=PATIENCE / 6, pty=pty, **where)

    expected = portrait(launch())
    steps = steps_in(log)
    assert "CapEff:\t0000000000000000" in expected and "host" not in expected.split()

    # The short form tries each call's first use, and a seeded sample of the rest.
    later = [step for step in steps if step[1] > 1]
    later = seeded("launch").sample(later, scale(min(30, len(later)), len(later)))
    wrong, reached = [], set()
    for call, nth in [step for step in steps if step[1] == 1] + later:
        result = launch("-e", f"trace={call}", "-e", f"inject={call}:error=ENOMEM:when={nth}")
        if injected := re.findall(".*INJECTED.*", log.read_text()):
            reached.add(call)
        if (not result and attach not in (at_a_built_init, at_a_cloner)) or not is_served(client):
            assert attach in (at_the_monitor, at_the_session)
            client.close()
            client = daemon.connect(NOBODY)
        if result and (result["reason"] == "timed_out" or
                       (result["reason"] == "exited" and portrait(result) != expected)):
            lines = set(portrait(result).splitlines()) ^ set(expected.splitlines())
            wrong.append((injected, result["error"], sorted(lines)[:4]))
        wait_until(lambda: daemon.run(["true"], client)["reason"] == "exited", "a good launch")
    assert not wrong, "\n".join(map(str, wrong))
    assert must_reach <= reached
