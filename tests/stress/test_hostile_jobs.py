"""Jobs that fight back. Several run at once, beside a bystander whose jobs must stay right."""

import os
import threading

import pytest

from harness import (SLOWDOWN, in_own_pid_namespace, raw_bytes, stderr, stdout,
                     with_time_to_get_ready)
from rig import SANITIZED, in_parallel, scale


def fight(daemon, line, count=4, **params):
    """Returns the results of `count` jobs at once, for each of a few rounds."""
    over = threading.Event()

    def work(number):
        client = daemon.connect()
        if number == 0:
            try:
                return [daemon.record(client.answer(request)) for _ in range(scale(1, 8))
                        for request in [client.send("job.run", **client.job(line, **params))
                                        for _ in range(count)]]
            finally:
                over.set()
        while not over.wait(0.05):
            daemon.prove_alive(client)

    return in_parallel(2, work)[0]


def fight_to_the_deadline(daemon, line, was_ready, **params):
    def attempt(timeout):
        results = fight(daemon, line, timeout=timeout, **params)
        assert all(result["reason"] == "timed_out" for result in results), results
        return [was_ready(result) for result in results]

    assert all(with_time_to_get_ready(attempt, all))


@pytest.mark.parametrize("profile", ["default", "unconfined"])
@pytest.mark.parametrize("line", [
    pytest.param("trap '' TERM HUP INT; echo up; setsid sleep 1000 & sleep 1000", id="deaf"),
    pytest.param("trap '' TERM; echo up; while :; do kill -STOP $$; done", id="stops itself"),
    pytest.param("trap '' TERM; echo up; while ((SECONDS < 99)); do (:); done", id="forks"),
    # Each process starts its successor and exits, so no list of pids is ever current.
    pytest.param("""trap '' TERM; echo up; hop='[ $1 = 0 ] || sh -c "$0" "$0" $(($1 - 1)) &'
                    sh -c "$hop" "$hop" 100000; sleep 1000""",
                 id="hops between pids"),
    pytest.param("trap 'for i in {1..40}; do setsid sleep 1000 & done; wait' TERM; echo up; "
                 "sleep 1000 & wait", id="multiplies on TERM"),
])
def test_a_job_that_resists_its_deadline_is_ended_whole(daemon, line, profile):
    def was_ready(result):
        assert stdout(result) in ("", "up\n")
        return stdout(result)

    fight_to_the_deadline(daemon, line, was_ready, profile=profile)


def test_a_fork_storm_is_held_to_its_limit(daemon):
    # 255 subshells at most, so the host is safe if the limit fails. The guests get a real bomb.
    # Each waits on a pipe, and not on stdin, which bash empties for a background command.
    storm = "storm() { (($1)) && { storm $(($1 - 1)) & storm $(($1 - 1)) & }; read -ru 9; }"
    for result in fight(daemon, f"{storm}; exec 9<> <(:); storm 7", count=2, pids=50,
                        timeout=3 * SLOWDOWN):
        assert "Resource temporarily unavailable" in stderr(result) or (
            "50" in result["error"]["message"]), result


def test_a_flood_of_output_is_counted_exactly_in_bounded_memory(daemon):
    size, kept = scale(256, 1024) << 20, 1 << 20
    before = daemon.resident_kib()
    results = fight(daemon, f"yes 1234567 | head -c {size}; echo the end", max_output=kept)
    for result in results:
        raw = result["raw"]["stdout"]
        assert (raw["bytes"], raw["dropped"]) == (size + 8, size + 8 - kept)
        assert raw_bytes(raw) == b"1234567\n" * (kept // 8 - 1) + b"the end\n"
    assert SANITIZED or daemon.resident_kib() - before < (32 + 4 * len(results)) << 10


@pytest.mark.parametrize("options", [{}, {"pty": True}], ids=["pipes", "terminal"])
def test_an_endless_flood_does_not_hold_off_its_deadline(daemon, options):
    fight_to_the_deadline(daemon, "yes & yes >&2", lambda done: done["raw"]["stdout"]["dropped"],
                          max_output="64K", **options)


@pytest.mark.parametrize("folder", ["/tmp", "/var/tmp", "/dev/shm", "$HOME"])
def test_filling_temporary_space_hurts_only_the_job(daemon, folder):
    name = f"filler-{os.getpid()}"
    for result in fight(daemon, f"head -c 256M /dev/zero >{folder}/{name}", tmp_size="16M"):
        assert result["exit_code"] == 1 and "No space left on device" in stderr(result), result
    assert not os.path.exists(os.path.expandvars(f"{folder}/{name}"))


def test_a_job_that_signals_its_parent_still_gets_its_own_result(daemon):
    line = in_own_pid_namespace(
        "for n in {1..64}; do kill -$n $PPID 1; done; echo survived; exit 7")
    for result in fight(daemon, line):
        assert (result["reason"], result["exit_code"]) == ("exited", 7), result
        assert stdout(result) == "survived\n"


def test_a_job_that_kills_its_process_group_kills_only_itself(daemon):
    # A process group can span PID namespaces, so the job first checks that it leads its own.
    leads = "read -r _ _ _ _ group _ </proc/$$/stat; [ $group = $$ ] || exit"
    for result in fight(daemon, f"{leads}; sleep 1000 & kill -KILL 0"):
        assert (result["reason"], result["signal"]) == ("signaled", "SIGKILL"), result
