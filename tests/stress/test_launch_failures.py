"""Each system call of a launch is made to fail in turn, from outside, by strace."""

import collections
import contextlib
import re
import subprocess
from pathlib import Path

import pytest

from harness import NOBODY, PATIENCE, stdout, wait_until
from rig import SANITIZED, scale, seeded

# What a job can see of its confinement, with the numbers that differ from job to job left out.
SELF_PORTRAIT = r"""
grep -E '^(Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp|SigBlk|SigIgn):' /proc/self/status
cut -d ' ' -f 5,6 /proc/self/mountinfo
grep -c : /proc/net/dev
echo /proc/self/fd/* /dev/*
cat /proc/self/oom_score_adj /proc/self/limits
uname -n; pwd; umask
cut -d ' ' -f 5,6 /proc/$$/stat; echo $$
for kind in ipc mnt net pid uts; do readlink /proc/self/ns/$kind; done
"""
# These cannot run out of memory. strace would skip them, a fault that no kernel has.
INFALLIBLE = {"exit", "exit_group", "close", "brk", "munmap", "umask", "getpid", "gettid",
              "getppid", "getuid", "geteuid", "getgid", "getegid", "rt_sigreturn", "sched_yield",
              "rt_sigprocmask", "rt_sigaction", "set_robust_list", "restart_syscall", "futex",
              "wait4"}


@contextlib.contextmanager
def traced(daemon, log, *options):
    """Follows the launcher, and what it starts until it becomes the job's program."""
    [pid] = [helper.pid for helper in daemon.helpers()
             if b"launcher" in Path(f"/proc/{helper.pid}/cmdline").read_bytes()]
    command = ["strace", "-qq", "-f", "-b", "execve", "-o", log, "-p", str(pid), *options]

    def attached():
        # The failure may end the launcher at once, in the call in which it was waiting.
        with contextlib.suppress(OSError):
            return f"TracerPid:\t{strace.pid}\n" in Path(f"/proc/{pid}/status").read_text()
        return True

    with subprocess.Popen(command) as strace:
        try:
            wait_until(attached, "strace to attach")
            yield
        finally:
            # On SIGTERM it would wait for an init, which waits for it to reap a child.
            strace.kill()


def steps_in(log):
    """Each (call, n) such that some process made that call n times."""
    made = collections.Counter(re.findall(r"^(\d+) +(\w+)\(", log.read_text(), re.MULTILINE))
    return sorted({(call, nth) for (_, call), count in made.items() if call not in INFALLIBLE
                   for nth in range(1, count + 1)})


def portrait(result):
    def whose(match):
        return "host" if Path(f"/proc/self/ns/{match[1]}").readlink().name == match[0] else "own"
    return re.sub(r"(\w+):\[\d+\]", whose, stdout(result))


@pytest.mark.skipif(SANITIZED, reason="LeakSanitizer cannot run under strace")
@pytest.mark.parametrize("options", [{}, {"pty": True}], ids=["pipes", "terminal"])
def test_a_failed_step_fails_the_job_or_changes_nothing(rig, daemon, options):
    client = daemon.connect(NOBODY)
    log = rig.folder / "trace"

    def launch(*injection):
        daemon.client.call("policy.reload")
        with traced(daemon, log, *injection):
            return daemon.run(["sh", "-c", SELF_PORTRAIT], client, timeout=PATIENCE / 6, **options)

    expected = portrait(launch())
    steps = steps_in(log)
    assert "CapEff:\t0000000000000000" in expected and "host" not in expected.split()
    assert {"pivot_root", "execve"} <= {call for call, _ in steps}
    if options:
        steps = [step for step in steps if step[0] in ("ioctl", "open", "openat", "dup2", "dup3")]

    # The short form tries each call's first use, and a seeded sample of the rest.
    later = [step for step in steps if step[1] > 1]
    later = seeded("launch").sample(later, scale(min(30, len(later)), len(later)))
    wrong, failed = [], 0
    for call, nth in [step for step in steps if step[1] == 1] + later:
        result = launch("-e", f"trace={call}", "-e", f"inject={call}:error=ENOMEM:when={nth}")
        failed += result["reason"] == "failed_to_start"
        if result["reason"] == "timed_out" or (result["reason"] == "exited" and
                                               portrait(result) != expected):
            lines = set(portrait(result).splitlines()) ^ set(expected.splitlines())
            wrong.append((re.findall(".*INJECTED.*", log.read_text()), result["error"],
                          sorted(lines)[:4]))
        wait_until(lambda: daemon.run(["true"], client)["reason"] == "exited", "a good launch")
    assert not wrong, "\n".join(map(str, wrong))
    assert failed > 0
