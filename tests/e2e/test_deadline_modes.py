"""Each timeout mode on real jobs, and the settings behind the global timeout."""

import json
import os
import signal

import pytest

from harness import NOBODY, RpcError, stdout, wait_until
from sandboxing import children_named

pytestmark = pytest.mark.host

TICKING = "while echo $RANDOM; do sleep 0.05; done"
INHERITING = "[tools.shell]\ntimeout = 'inherit'\n"


def timeout_ms(client):
    return client.run(["true"])["limits"]["timeout_ms"]


def test_inherit_ends_at_the_global_timeout_unless_the_call_has_its_own(start_daemon):
    client = start_daemon("tool_timeout = 1\n" + INHERITING).client
    own = client.start("sleep 1.5", timeout=99999)
    usual = client.run(TICKING)
    assert (usual["reason"], usual["limits"]["timeout_ms"]) == ("timed_out", 1000)
    assert usual["usage"]["wall_ms"] >= 1000
    own = client.result(own)
    assert (own["reason"], own["limits"]["timeout_ms"]) == ("exited", 3600_000)
    assert "timeout 99999 s was clamped to 3600 s" in own["limits"]["clamped"][0]


def test_unbounded_outlives_the_global_timeout_but_not_the_cap(start_daemon):
    client = start_daemon("tool_timeout = 1\nsandbox_cap = 2").client
    free, zero, brief = (client.start(TICKING, timeout=t) for t in (None, 0, 0.2))
    for result in (client.result(free), client.result(zero)):
        assert (result["reason"], result["limits"]["timeout_ms"]) == ("sandbox_cap", None)
    brief = client.result(brief)
    assert (brief["reason"], brief["limits"]["timeout_ms"]) == ("timed_out", 1000)
    for wrong in (-1, "soon"):
        with pytest.raises(RpcError, match="-32602.*timeout"):
            client.run(["true"], timeout=wrong)


def test_extend_grows_while_there_is_progress_and_no_further_than_its_limits(start_daemon):
    client = start_daemon("""
        tools.shell = { timeout = "extend", base_timeout = 1, max_extensions = 2 }
        tools.short = { timeout = "extend", base_timeout = 2, max_timeout = 3.5 }
        tools.long = { timeout = "extend", base_timeout = 1, max_extensions = 60 }
        """).client
    jobs = [client.start(TICKING), client.start(TICKING, tool="short"),
            client.start(["sleep", "100"], tool="long", liveness="output"),
            client.start("for i in {1..25}; do echo $i; sleep 0.05; done", tool="long")]
    counted, bounded, silent, finishing = map(client.result, jobs)
    assert (counted["reason"], counted["limits"]["extensions"]) == ("timed_out", 2)
    assert counted["usage"]["wall_ms"] >= 3000
    assert (bounded["reason"], bounded["limits"]["extensions"]) == ("timed_out", 1)
    assert silent["reason"] == "stalled"
    assert finishing["reason"] == "exited" and finishing["limits"]["extensions"] >= 1


def test_an_extend_period_without_progress_is_diagnosed_and_blames_the_timeout(start_daemon,
                                                                               workspace):
    client = start_daemon('tools.shell = { timeout = "extend", base_timeout = 8 }').client
    os.mkfifo(workspace / "fifo")
    # Time that is not observed earns an extension, so the observer has to be up already.
    earlier = client.start(TICKING)
    wait_until(lambda: client.call("job.status", id=earlier)["activity"]["tasks"], "the observer")
    jobs = [client.start(["cat", "fifo"], stall="1h", on_stall=on_stall, liveness="output")
            for on_stall in ("kill", "notify")]
    for result in map(client.result, jobs):
        assert (result["reason"], result["diagnosis"]["kind"]) == ("stalled", "pipe")
        assert result["limits"]["extensions"] == 0
        assert result["error"]["message"].endswith("give it a longer `timeout`.")


def test_a_period_is_whole_even_if_job_extend_took_most_of_it(start_daemon):
    client = start_daemon('tools.shell = { timeout = "extend", base_timeout = 3 }').client
    job = client.start("for i in {1..7}; do echo $i; sleep 1; done", liveness="output")
    client.call("job.extend", id=job, by="2980ms")
    result = client.result(job)
    assert (result["reason"], result["exit_code"]) == ("exited", 0)


@pytest.mark.parametrize("launch_ms", [1000, 2900])
def test_a_launch_that_uses_up_extend_periods_is_no_stall(start_daemon, launch_ms):
    daemon = start_daemon('tools.shell = { timeout = "extend", base_timeout = 1 }')
    client = daemon.client
    [launcher] = wait_until(lambda: children_named(daemon.pid, "sandglass-launc"), "the launcher")
    os.kill(launcher, signal.SIGSTOP)
    try:
        job = client.start("sleep 0.1; echo done")
        wait_until(lambda: client.call("job.status", id=job)["usage"]["wall_ms"] > launch_ms,
                   "the time to pass")
    finally:
        os.kill(launcher, signal.SIGCONT)
    result = client.result(job)
    assert (result["reason"], stdout(result)) == ("exited", "done\n")


def test_iterations_scale_the_timeout_and_a_call_can_only_lower_them(start_daemon):
    client = start_daemon("""
        tools.shell.timeout = "iterations"
        tools.brief = { timeout = "iterations", max_timeout = 1 }
        profiles.default.max_iterations = 30
        """).client
    for params, seconds in (({}, 360), ({"max_iterations": 21}, 252), ({"timeout": 5}, 10)):
        assert client.run(["true"], **params)["limits"]["timeout_ms"] == seconds * 1000
    assert client.run(["true"], max_iterations=31)["reason"] == "denied"
    assert client.run(TICKING, tool="brief")["reason"] == "timed_out"


def test_a_saved_timeout_applies_from_the_next_job_and_outlasts_a_crash(start_daemon):
    daemon = start_daemon(INHERITING)
    client = daemon.client
    running = client.start("echo up; cat", stdin_open=True)
    client.read_until(running, "up")
    assert client.call("settings.set", tool_timeout=45) == {
        "tool_timeout_secs": 45, "effective_timeout_secs": 45, "env_override": False,
        "min_timeout_secs": 1, "max_timeout_secs": 3600, "source": "the saved settings",
        "warning": None}
    assert timeout_ms(client) == 45_000
    assert client.call("job.status", id=running)["limits"]["timeout_ms"] == 120_000

    daemon.process.kill()
    daemon.process.wait()
    daemon.socket.unlink()  # The kernel closes it a little later, as it frees the dead ring.
    assert timeout_ms(start_daemon(INHERITING, folder=daemon.folder).client) == 45_000


def test_changes_sent_together_are_saved_in_order(daemon):
    requests = [daemon.client.send("settings.set", tool_timeout=n) for n in range(1, 6)]
    assert [daemon.client.answer(r)["tool_timeout_secs"] for r in requests] == [1, 2, 3, 4, 5]
    assert json.loads((daemon.state / "settings.json").read_text())["tool_timeout_secs"] == 5


@pytest.mark.root
def test_settings_refuse_a_value_out_of_range_and_a_plain_user(daemon):
    for wrong in (0, 3601, -5, 1.5, "soon", None, 2 ** 63 - 1):
        with pytest.raises(RpcError, match="-32602.*tool_timeout"):
            daemon.client.call("settings.set", tool_timeout=wrong)
    user = daemon.connect(NOBODY)
    with pytest.raises(RpcError, match="-32002"):
        user.call("settings.set", tool_timeout=5)
    assert user.call("settings.get")["effective_timeout_secs"] == 120


@pytest.mark.parametrize("name", ["SANDGLASS_TOOL_TIMEOUT_SECS", "OPENHUMAN_TOOL_TIMEOUT_SECS"])
@pytest.mark.parametrize("value, effective", [("600", 600), ("12x", 300)])
def test_a_valid_variable_overrides_and_an_invalid_one_warns(start_daemon, name, value, effective):
    daemon = start_daemon(INHERITING, env={name: value})
    settings = daemon.client.call("settings.set", tool_timeout=300)
    assert (settings["tool_timeout_secs"], settings["effective_timeout_secs"]) == (300, effective)
    assert settings["env_override"] == (effective == 600)
    assert timeout_ms(daemon.client) == effective * 1000
    assert (f'{name}="{value}" is ignored' in daemon.log.read_text()) == (effective == 300)


def test_the_settings_command_shows_sets_and_resets(cli, daemon):
    def settings(*args):
        return cli("settings", *args, daemon=daemon).stdout

    assert settings("set", "tool_timeout", "5m") == settings()
    assert settings() == "tool_timeout = 300 s, from the saved settings\n"
    assert json.loads(settings("get", "--json"))["tool_timeout_secs"] == 300
    assert settings("reset", "tool_timeout") == "tool_timeout = 120 s, from the policy\n"
    wrong = cli("settings", "set", "timeout", "5", daemon=daemon)
    assert wrong.returncode == 125 and 'unknown setting "timeout"' in wrong.stderr
