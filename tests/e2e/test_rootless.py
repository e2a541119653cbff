"""What is particular to a daemon without root. `make test-rootless` runs the other tests on one."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
from pathlib import Path

import pytest

from cgroups import joining, new_cgroup
from harness import PATIENCE, environment, processes_with, wait_until
from sandboxing import (after_mounting, folder_for, inits_of, kill_all, launcher_of, profile,
                        succeeds)
from test_cgroup_place import give
from test_doctor import findings, without_call

pytestmark = [pytest.mark.root, pytest.mark.kernel]

USER, TEAM = 61901, 61902
BECOME = ["setpriv", f"--reuid={USER}", f"--regid={USER}", f"--groups={TEAM}"]
OPERATORS = "/run/sandglass/sandglass.sock"
# Whatever is installed here, the user's machine has no daemon, and a /dev/fuse for everyone.
MACHINE = """mount -t tmpfs -o mode=755 run /run
if [ -e /dev/fuse ]; then mknod -m 666 /run/fuse c 10 229; mount --bind /run/fuse /dev/fuse; fi
"""
PLACES = {"fresh": {}, "named": {"sandbox": "dev"}, "unconfined": {"profile": "unconfined"}}


def sleeper():
    return f"sleep 9999.{secrets.randbelow(10 ** 9)}"


@pytest.fixture
def state(scratch, workspace):
    os.chown(workspace, USER, USER)
    return folder_for(USER, scratch / "state")


@pytest.fixture
def user(programs, workspace, state):
    """Runs the CLI as a plain user. Afterwards, stops any daemon that it has left for itself."""
    def run(*args, scene="", prefix=(), become=BECOME, idle="1m", popen=False):
        command = [*prefix, *after_mounting(MACHINE + scene), *become, programs / "sandglass"]
        options = {"cwd": workspace, "text": True, "stdin": subprocess.DEVNULL,
                   "stdout": subprocess.PIPE, "stderr": subprocess.PIPE,
                   "env": environment(SANDGLASS_STATE_DIR=str(state), SANDGLASS_IDLE_EXIT=idle)}
        if popen:
            return subprocess.Popen([*command, *args], **options)
        return subprocess.run([*command, *args], timeout=3 * PATIENCE, **options)
    yield run
    for pid in lasting(state):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not lasting(state), "the lasting daemon to stop")


def lasting(state):
    return processes_with(f"--background --socket {state}/")


@pytest.fixture
def start_own(start_daemon, scratch, state, programs, monkeypatch):
    """Starts the user's daemon in the foreground, and gives it with the user's connection."""
    monkeypatch.setattr("harness.BUILD", programs)

    def start(policy="", prefix=()):
        daemon = start_daemon(policy, folder=folder_for(USER, scratch / "own"), uid=USER,
                              prefix=[*prefix, *after_mounting(MACHINE), *BECOME])
        daemon.client.call("sandbox.open", name="dev", workspace=daemon.workspace)
        return daemon, daemon.client
    return start


def test_with_no_daemon_a_job_runs_confined_as_the_user(user, workspace, scratch, state):
    outside = folder_for(USER, scratch / "outside")
    (outside / "secret").write_text("secret")
    done = user("run", "--json", "-c", f"id -u; grep CapEff /proc/self/status; echo in >f; "
                f"cat {outside}/secret; ls /sys/class/net; kill -0 {os.getpid()}")
    result = json.loads(done.stdout)
    assert result["raw"]["stdout"]["data"].split() == [str(USER), "CapEff:", "0" * 16, "lo"]
    assert (workspace / "f").stat().st_uid == USER
    assert result["isolation"] == {
        "sandbox_mode": "sandboxed", "network": "none", "sampler": "proc", "rootless": True,
        "killed_by": "pid_namespace", "guards": "fuse" if os.path.exists("/dev/fuse") else "mounts"}
    assert result["limits"]["enforced_by"] == "sampler"
    assert json.loads((state / "audit.jsonl").read_text())["uid"] == USER
    assert not lasting(state)


def test_isolation_tells_roots_daemon_apart_and_says_when_fuse_is_closed(user, client):
    isolation = client.run("true")["isolation"]
    assert (isolation["rootless"], isolation["killed_by"]) == (False, "cgroup")
    done = user("run", "--json", "true", scene="[ ! -e /run/fuse ] || chmod 600 /run/fuse")
    assert json.loads(done.stdout)["isolation"]["guards"] == "mounts"


def test_the_doctor_says_what_is_in_force(user):
    done = user("doctor", "--json")
    checks = findings(done)
    assert done.returncode == 0 and checks["sandbox"]["status"] == "ok", done
    for name, words in {"root": "user namespace", "cgroups": "PID namespace",
                        "limits": "cpus is refused", "ebpf": "/proc sampler"}.items():
        assert words in checks[name]["detail"]


def test_a_limit_that_nothing_enforces_is_refused(user, workspace):
    done = user("run", "--cpus", "1", "touch", "ran")
    assert done.returncode == 125 and "cpu" in done.stderr and not (workspace / "ran").exists()


def test_a_lasting_daemon_starts_for_detach_and_in_and_comes_back_with_its_results(user, state):
    assert user("run", "--in", "dev", "-c", "echo kept >/tmp/f", idle="1s").returncode == 0
    job = user("run", "--in", "dev", "--detach", "cat", "/tmp/f").stdout.strip()
    wait_until(lambda: job not in user("ps").stdout, "the job to end")
    assert len(lasting(state)) == 1
    assert user("sandbox", "close", "dev").returncode == 0
    wait_until(lambda: not lasting(state), "the idle daemon to exit")
    assert user("logs", job).stdout == "kept\n"


def test_a_lasting_daemon_exits_once_a_forgotten_sandbox_has_idled_out(user, state):
    assert user("sandbox", "open", "--idle-timeout", "2s", "dev", idle="1s").returncode == 0
    wait_until(lambda: not lasting(state), "the idle daemon to exit")


def test_clients_that_come_at_once_start_one_lasting_daemon(user, state):
    runs = [user("run", "--detach", "true", popen=True) for _ in range(6)]
    jobs = [run.communicate(timeout=3 * PATIENCE) for run in runs]
    assert [errors for _, errors in jobs] == [""] * 6 and len(lasting(state)) == 1
    listed = json.loads(user("ps", "--all", "--json").stdout)["jobs"]
    assert sorted(job["id"] for job in listed) == sorted(job.strip() for job, _ in jobs)


def test_looking_starts_no_lasting_daemon(user, state):
    assert "lasting daemon" in user("ps").stderr and not lasting(state)


def test_a_job_cannot_reach_the_state_folder(user, state):
    done = user("run", "--in", "dev", "--write", state.parent, "-c",
                f"ls -A {state}; echo {{}} >{state}/grants.{USER}.json")
    assert done.returncode == 1 and done.stdout == "" and "Read-only" in done.stderr, done


def operators_socket(mode):
    return (f"mkdir /run/sandglass; /usr/bin/python3 -ISc 'import socket; "
            f"socket.socket(socket.AF_UNIX).bind(\"{OPERATORS}\")'; chmod {mode} {OPERATORS}")


@pytest.mark.parametrize("mode, words", [(660, "join the group"), (666, "is not running")])
def test_an_operators_daemon_is_not_gone_round(user, workspace, state, mode, words):
    for command in (["run", "touch", "ran"], ["run", "--detach", "touch", "ran"], ["doctor"]):
        done = user(*command, scene=operators_socket(mode))
        assert done.returncode != 0 and words in done.stderr + done.stdout, done
    assert not (workspace / "ran").exists() and not lasting(state)


def test_a_daemon_that_is_asked_for_beside_the_operators_says_so(user):
    done = user("run", "--policy", "/dev/null", "true", scene=operators_socket(660))
    assert done.returncode == 0 and OPERATORS in done.stderr, done


FORBIDDEN = {
    "seccomp": ([*without_call("unshare"), "/usr/bin/env", *BECOME], "root", "allow unshare(2)"),
    "io_uring": ([*without_call("io_uring_setup"), "/usr/bin/env", *BECOME], "io_uring",
                 "io_uring_disabled=0"),
    # This limit belongs to a user namespace, so the machine's is not touched.
    "limit": ([*BECOME, "unshare", "--map-current-user", "--keep-caps", "sh", "-ec",
               'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"', "sh",
               "setpriv", "--inh-caps=-all"], "root", "user.max_user_namespaces"),
}


@pytest.mark.parametrize("become, check, remedy", FORBIDDEN.values(), ids=FORBIDDEN)
def test_what_is_forbidden_is_named_and_nothing_runs(user, workspace, become, check, remedy):
    for option in ([], ["--detach"]):
        done = user("run", *option, "touch", "ran", become=become)
        assert done.returncode == 125 and remedy in done.stderr, done
    assert not (workspace / "ran").exists()
    found = findings(user("doctor", "--json", become=become))[check]
    assert found["status"] == "failed" and remedy in found["detail"]


def test_it_serves_nobody_else_and_no_job(start_own, programs):
    daemon, client = start_own(profile(read_only_paths=[programs]))
    assert "only its own uid" in daemon.connect().receive()["error"]["message"]
    ask = f"{programs}/sandglass status --socket {daemon.socket}"
    for params in ({"profile": "unconfined"}, {"write": [daemon.socket]}):
        orphaned = f"( (sleep 0.1; setsid {ask}) 2>&1 & ) | cat"
        assert "inside a job" in client.run(orphaned, **params)["text"]


def test_its_user_may_reload_and_set(user):
    assert user("sandbox", "open", "dev").returncode == 0
    assert user("policy", "reload").returncode == 0
    assert user("settings", "set", "tool_timeout", "77").returncode == 0


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_with_no_cgroup_all_of_a_job_is_killed_and_no_more(start_own, place):
    _, client = start_own('grace = "0.1s"\n')
    ours, neighbours = sleeper(), sleeper()
    neighbour = client.start(f"( setsid {neighbours} & ); echo up; read", stdin_open=True, **place)
    hop = "import os, time\nfor _ in range(2000):\n    os.fork() and os._exit(0); time.sleep(0.01)"
    job = client.start(f"trap '' TERM; ( setsid {ours} & ); python3 -ISc '{hop}' '{ours}'; "
                       f"echo up; {ours}", **place)
    for each in (neighbour, job):
        client.read_until(each, "up")
    client.call("job.cancel", id=job)
    result = client.result(job)
    assert result["reason"] == "cancelled" and not processes_with(ours)
    assert result["isolation"]["killed_by"] == ("reaper" if place else "pid_namespace")
    assert processes_with(neighbours)


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_with_no_cgroup_an_orphans_cpu_time_counts(start_own, place):
    burn = "import time\nwhile time.process_time() < 0.3: pass"
    result = start_own()[1].run(f"( python3 -ISc '{burn}' & ) | cat; sleep 0.2", **place)
    assert result["usage"]["cpu_ms"] >= 290


@pytest.mark.parametrize("place", list(PLACES.values())[1:], ids=list(PLACES)[1:])
def test_a_job_gains_nothing_by_killing_or_stopping_its_reaper(start_own, place):
    _, client = start_own()
    ours, neighbours = sleeper(), sleeper()
    client.read_until(client.start(f"echo up; {neighbours}", **place), "up")
    name = "sandglass-x" if "sandbox" in place else "unconfined"
    only_the_reaper = '[ "$(cat /proc/$PPID/comm)" = sandglass-reap ] || exit 99'
    result = client.run(f"""{only_the_reaper}; setsid {ours} & copy=$PWD/{name}
        cp /bin/sleep $copy; (exec -a sleep $copy {ours.split()[1]}) &
        until grep -q {name} /proc/$!/comm; do :; done; kill -9 $PPID; {ours}""", **place)
    assert result["signal"] == "SIGKILL" and not processes_with(ours), result
    assert client.run(f"{only_the_reaper}; kill -STOP $PPID; exit 3", **place)["exit_code"] == 3
    assert processes_with(neighbours)


@pytest.mark.parametrize("victim", ["daemon", "launcher and daemon", "init"])
def test_with_no_cgroup_jobs_die_with_what_holds_them(start_own, victim):
    daemon, client = start_own()
    ours = sleeper()
    for place in PLACES.values():
        client.read_until(client.start(f"setsid {ours} & echo up; {ours}", **place), "up")
    victims = {"daemon": [daemon.pid], "launcher and daemon": [launcher_of(daemon), daemon.pid],
               "init": inits_of(daemon)}
    kill_all(victims[victim])
    wait_until(lambda: not processes_with(ours), "the jobs to die")
    if victim != "init":
        daemon.process.wait()


@pytest.fixture
def delegated():
    with new_cgroup() as cgroup:
        give(cgroup, USER)
        yield cgroup


def test_a_delegated_cgroup_is_used(delegated, user):
    done = user("run", "--json", "cat", "/proc/self/cgroup", prefix=joining(delegated))
    result = json.loads(done.stdout)
    assert result["isolation"]["killed_by"] == "cgroup" and result["isolation"]["rootless"]
    assert f"/{delegated.name}/sandglass." in result["text"]


@pytest.mark.guest
def test_a_delegated_cgroup_gives_the_kernels_limits(delegated, user):
    Path(delegated.parent, "cgroup.subtree_control").write_text("+memory +pids +cpu")
    done = user("run", "--json", "--cpus", "1", "--memory", "32M", "-c",
                "head -c 200M /dev/zero | tail", prefix=joining(delegated))
    result = json.loads(done.stdout)
    assert result["limits"]["enforced_by"] == "cgroup" and result["usage"]["oom_kills"], result


def test_a_repository_of_another_group_can_be_worked_in(start_own, workspace):
    _, client = start_own()
    subprocess.run([*BECOME, "sh", "-ec", f"""git init -q --shared; touch a b; git add a
                    chgrp -R {TEAM} .; chmod g+s . .git"""], cwd=workspace, env=environment(),
                   check=True)
    succeeds(client, "git add b; git remote add origin /nowhere; "
             "git -c user.name=a -c user.email=a@example.com commit -qm both")
    assert (workspace / ".git/index").stat().st_gid == TEAM


def test_a_socket_path_that_is_too_long_is_named(programs, scratch, workspace):
    done = subprocess.run([*after_mounting(MACHINE), programs / "sandglass", "run", "--detach",
                           "true"], env=environment(SANDGLASS_STATE_DIR=f"{scratch}/{'x' * 120}"),
                          cwd=workspace, capture_output=True, text=True)
    assert done.returncode == 125 and "SANDGLASS_STATE_DIR" in done.stderr


def test_ssh_trusts_the_settings_that_the_system_includes(user):
    scene = """mount -t tmpfs -o mode=755 none /etc/ssh; cd /etc/ssh; mkdir ssh_config.d
        echo 'Include /etc/ssh/ssh_config.d/*.conf' >ssh_config
        echo 'Port 2222' >more; ln -s ../more ssh_config.d/more.conf; cd "$OLDPWD" """
    done = user("run", "--profile", "online", "ssh", "-G", "example", scene=scene)
    assert "port 2222\n" in done.stdout, done


def test_a_state_folder_that_is_named_from_here_is_hidden_too(user, workspace):
    done = user("run", "ls", "-A", "st", become=[*BECOME, "env", "SANDGLASS_STATE_DIR=st"])
    assert (done.returncode, done.stdout) == (0, "") and (workspace / "st/audit.jsonl").exists()


@pytest.mark.parametrize("where", [[], ["--in", "dev"]])
def test_every_daemon_of_the_user_reads_the_policy_in_the_state_folder(user, state, where):
    (state / "policy.toml").write_text(profile(sandbox_mode="read_only"))
    assert "Read-only" in user("run", *where, "touch", "file").stderr


def test_a_job_cannot_replace_the_unpacked_programs(user, programs, workspace):
    subprocess.run([*BECOME, "sh", "-ec", f"""mkdir bin sbin
        cp {programs}/sandglass bin; cp {programs}/sandglassd sbin"""], cwd=workspace, check=True)
    script = "for f in bin/sandglass bin/sandglassd sbin/sandglassd bin/other; do ln -sf x $f; done"
    user("run", "-c", script, become=[*BECOME, "sh", "-c", 'exec bin/sandglass "$@"'])
    links = [path.name for path in workspace.glob("*/*") if path.is_symlink()]
    assert [name for name in links if ".untrusted-" not in name] == ["other"]
