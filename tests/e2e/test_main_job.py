"""The main job, in a form that is light enough for every guest."""

import secrets

import pytest

from harness import SLOWDOWN, processes_with, stdout


@pytest.mark.kernel
@pytest.mark.parametrize("sampler", ["ebpf", "proc"])
def test_silent_work_lives_and_a_hang_is_explained_and_killed_whole(start_daemon, sampler):
    client = start_daemon(args=["--sampler", sampler]).client
    sleeper = f"sleep 9999.{secrets.randbelow(10 ** 9)}"
    result = client.run(f"""timeout {3 * SLOWDOWN} sha256sum /dev/zero; echo built
        setsid {sleeper} & exec 8>gate; flock 8; flock gate true 8>&-""", stall=SLOWDOWN)
    assert (result["reason"], stdout(result)) == ("stalled", "built\n")
    assert result["isolation"]["sampler"] == sampler
    assert "waits for a lock on gate" in result["diagnosis"]["summary"]
    assert not processes_with(sleeper)
