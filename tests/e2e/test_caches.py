"""Caches last between jobs, apart for each user and workspace, and within a bound."""

import glob
import json
import os
import shutil

import pytest

from harness import NOBODY, wait_until
from people import Person
from sandboxing import build_ahead, fails, profile, succeeds

STORE = ".local/state/sandglass"


@pytest.fixture
def person(start_daemon, scratch):
    return lambda policy="": Person(start_daemon, scratch, NOBODY, policy)


@pytest.fixture
def me(person):
    return person()


def listed(me, programs):
    return json.loads(me.types(programs, "cache", "list", "--json").stdout)["caches"]


def stored(me, name):
    """Not Path.glob(), which fails if a trim takes a folder away meanwhile."""
    caches = me.home / STORE / "caches"
    return [caches / path for path in glob.glob(f"[0-9a-f]*/*/{name}", root_dir=caches,
                                                include_hidden=True)]


def test_a_cache_lasts_and_is_apart_from_the_real_one(start_daemon, scratch, uid):
    me = Person(start_daemon, scratch, uid)
    me.does("mkdir .cache; echo real >.cache/real")
    succeeds(me.client, "set -e; test ! -e ~/.cache/real; for f in .cache .npm go/pkg; do "
             "echo $f >~/$f/x; done; mkdir -p ~/.config; echo x >~/.config/x")
    assert succeeds(me.client, "cat ~/{.cache,.npm,go/pkg}/x") == ".cache\n.npm\ngo/pkg\n"
    assert "No such file" in fails(me.client, "cat ~/.config/x")
    assert os.listdir(me.home / ".cache") == ["real"] and not (me.home / ".npm").exists()
    me.client.call("sandbox.open", name="dev", workspace=me.app)
    assert succeeds(me.client, "cat ~/.npm/x", sandbox="dev") == ".npm\n"


@pytest.mark.root
def test_no_other_workspace_or_user_or_new_clone_gets_it(me):
    me.does("mkdir src/other src/app/below; ln -s app src/alias")
    succeeds(me.client, "touch ~/.cache/x")
    succeeds(me.client, "test -e ~/.cache/x", workspace=me.home / "src/alias")
    for other in ("src/other", "src/app/below"):
        fails(me.client, "test -e ~/.cache/x", workspace=me.home / other)
    fails(me.daemon.client, "test -e ~/.cache/x", workspace=me.app)
    me.does("mv src/app src/old; mkdir src/app")
    fails(me.client, "test -e ~/.cache/x")


def test_a_user_with_no_home_has_caches_too(daemon, workspace):
    os.chown(workspace, 54321, 54321)
    client = daemon.connect(54321)
    try:
        succeeds(client, "touch ~/.cache/x")
        succeeds(client, "test -e ~/.cache/x")
    finally:
        daemon.stop()
        shutil.rmtree("/var/tmp/sandglass-54321", ignore_errors=True)


def test_a_read_only_job_and_a_profile_without_caches_leave_nothing(person):
    me = person(profile("bare", cache_paths=["!*"]) + profile("more", cache_paths=["~/.ccache"]))
    for params in ({"sandbox_mode": "read_only"}, {"profile": "read_only"}, {"profile": "bare"}):
        succeeds(me.client, "mkdir -p ~/.cache; touch ~/.cache/x", **params)
        fails(me.client, "test -e ~/.cache/x", **params)
        fails(me.client, "test -e ~/.cache/x")
    succeeds(me.client, "touch ~/.ccache/x", profile="more")
    succeeds(me.client, "test -e ~/.ccache/x", profile="more")


@pytest.mark.parametrize("has_store", [True, False])
def test_no_job_reaches_the_store(person, has_store):
    me = person(profile("wide", writable_paths=["~"], cache_paths=["!*"]))
    if has_store:
        succeeds(me.client, "touch ~/.cache/x")
    assert succeeds(me.client, f"touch ~/control; ls -A ~/{STORE}", profile="wide") == ""
    fails(me.client, f"mkdir -p ~/{STORE}/caches/planted", profile="wide")
    fails(me.client, "mv ~/.local ~/.moved", profile="wide")


def test_a_folder_that_the_policy_shows_is_the_real_one(person):
    me = person(profile(writable_paths=["~/.npm"], read_only_paths=["~/.cache/models"]))
    me.does("mkdir -p .npm .cache/models .cache/node/corepack; echo m >.cache/models/m;"
            "echo y >.cache/node/corepack/yarn")
    assert succeeds(me.client, "touch ~/.npm/x ~/.cache/x; cd ~/.cache; cat models/m node/*/yarn") \
        == "m\ny\n"
    assert (me.home / ".npm/x").exists() and not (me.home / ".cache/x").exists()


def test_an_online_job_does_not_take_the_real_downloads_from_offline_ones(me):
    me.does("mkdir -p go/pkg/mod; touch go/pkg/mod/real")
    succeeds(me.client, "mkdir -p ~/go/pkg/mod/cache; touch ~/go/pkg/mod/cache/lock",
             profile="online")
    assert succeeds(me.client, "ls ~/go/pkg/mod") == "real\n"
    [entry] = me.client.run("mkdir ~/go/pkg/mod/cache")["blocked"]
    assert "--allow-host" in entry["remedy"] and "--write" not in entry["remedy"]


@pytest.mark.parametrize("folder", ["go/pkg/mod", ".cargo/registry"])
@pytest.mark.parametrize("where", [{}, {"sandbox": "dev"}])
def test_what_one_job_fetched_is_there_for_the_next_with_no_network(me, folder, where):
    me.does(f"mkdir -p {folder}; touch {folder}/real")
    me.client.call("sandbox.open", name="dev", workspace=me.app)
    assert succeeds(me.client, f"ls ~/{folder}", **where) == "real\n"
    build_ahead(me.daemon, me.client)
    succeeds(me.client, f"mkdir -p ~/{folder}/m; echo x >~/{folder}/m/x", allow_hosts=["ok.test"])
    assert succeeds(me.client, f"cd ~/{folder}; touch lock; ls", **where) == "lock\nm\n"
    assert succeeds(me.client, f"ls ~/{folder}", read=[f"~/{folder}"]) == "real\n"
    assert os.listdir(me.home / folder) == ["real"]


def test_a_granted_file_leaves_nothing_in_the_cache(me):
    me.does("mkdir -p .cache/hf; echo m >.cache/hf/m")
    succeeds(me.client, "echo kept >~/.cache/x")
    assert succeeds(me.client, "cd ~/.cache; touch hf/lock; cat hf/m x", read=["~/.cache/hf/m"]) \
        == "m\nkept\n"
    succeeds(me.client, "test ! -e ~/.cache/hf/m")


def test_a_file_shown_at_the_top_of_a_cache_turns_it_off_and_says_so(me):
    me.does("mkdir .cache; echo m >.cache/m")
    result = me.client.run("cat ~/.cache/m", read=["~/.cache/m"])
    assert result["exit_code"] == 0 and ".cache does not last" in result["error"]["message"]
    assert succeeds(me.client, "ls -A ~/.cache") == ""


@pytest.mark.parametrize("where", [{}, {"sandbox": "dev"}])
def test_an_active_venv_in_a_cache_leaves_room_for_a_jobs_own(me, where):
    venv, make = ".cache/pypoetry/virtualenvs/p", "python3 -m venv --without-pip"
    me.does(f"{make} {venv}")
    me.client.call("sandbox.open", name="dev", workspace=me.app)
    assert succeeds(me.client, "touch ~/.cache/x; python -c 'import sys; print(sys.prefix)'",
                    **where, **me.shell(f"{venv}/bin", VIRTUAL_ENV=me.home / venv)) == \
        f"{me.home / venv}\n"
    assert succeeds(me.client, f"ls -A ~/{venv} && test -e ~/.cache/x && {make} ~/{venv}") == ""


def test_pnpm_is_told_where_its_store_is(me):
    me.client.call("sandbox.open", name="dev", workspace=me.app)
    me.does("echo {} >src/app/package.json")
    assert succeeds(me.client, "cat ~/.config/pnpm/rc", sandbox="dev") == \
        "store-dir=~/.local/share/pnpm/store\n"


@pytest.mark.parametrize("trick", ["chmod 0 ~/.cache", "mkdir ~/.cache/a; chmod 0 ~/.cache/a",
                                   "ln -s ~/src/app ~/.cache/a", "touch ~/.cache/a"])
def test_what_a_job_leaves_in_a_cache_neither_stops_nor_steers_the_next(person, trick):
    me = person(profile("deep", read_only_paths=["~/.cache/a/b"]))
    me.does("mkdir -p .cache/a/b")
    succeeds(me.client, trick)
    succeeds(me.client, "touch ~/.cache/x", profile="deep")
    assert os.listdir(me.app) == ["k.txt"]


def test_the_command_lists_and_clears(me, programs):
    me.does("mkdir src/other")
    assert listed(me, programs) == []
    succeeds(me.client, "true", workspace=me.home / "src/other")
    succeeds(me.client, "cd ~/.cache; head -c 3M /dev/zero >big; ln -s ~/src/app link;"
             "mkdir -p locked/$(printf 'd/%.0s' {1..500}); chmod 0 locked/d")
    wait_until(lambda: not any(cache["in_use"] for cache in listed(me, programs)), "their end")
    assert me.types(programs, "cache", "clear").returncode == 0
    succeeds(me.client, "test ! -e ~/.cache/big && head -c 3M /dev/zero >~/.cache/big")
    first, second = listed(me, programs)
    assert (first["workspace"], first["bytes"] >> 20) == (str(me.app), 3)
    assert second["workspace"] == str(me.home / "src/other")
    assert f"  {me.app}\n" in me.types(programs, "cache", "list").stdout
    wait_until(lambda: me.types(programs, "cache", "clear", "--all").returncode == 0, "its end")
    assert os.listdir(me.home / STORE / "caches") == [".last-trim"]
    assert (me.app / "k.txt").exists()


def test_a_cache_in_use_is_not_cleared_and_a_waiting_sandbox_gets_a_new_one(me, programs):
    me.client.call("sandbox.open", name="dev", workspace=me.app)
    job = me.client.start("touch ~/.cache/x; echo ready; sleep 1000", sandbox="dev")
    me.client.read_until(job, "ready")
    assert "is in use" in me.types(programs, "cache", "clear").stderr
    me.client.call("job.cancel", id=job)
    me.client.result(job)
    build_ahead(me.daemon, me.client)
    wait_until(lambda: me.types(programs, "cache", "clear").returncode == 0, "the job's end")
    succeeds(me.client, "test ! -e ~/.cache/x && touch ~/.cache/y", sandbox="dev")
    succeeds(me.client, "test -e ~/.cache/y")


@pytest.mark.parametrize("named", [False, True])
def test_the_longest_unused_gives_way_and_one_that_is_too_large_goes_alone(person, named):
    me = person('caller_cache = "8M"\n')

    def where(name):
        if named:
            me.client.call("sandbox.open", name=name, workspace=me.home / name, reuse=True)
        return {"sandbox": name} if named else {"workspace": me.home / name}

    me.does("mkdir a b c d")
    for name, size, gone in (("a", 3, None), ("b", 3, None), ("c", 3, "a"), ("d", 9, "d")):
        succeeds(me.client, f"head -c {size}M /dev/zero >~/.cache/{name}", **where(name))
        # Other programs can free as much of the disk meanwhile, and then it takes another job.
        wait_until(lambda: not gone or not stored(me, gone)
                   or succeeds(me.client, "true", **where(name)), "a trim")
    assert stored(me, "b") and stored(me, "c")


@pytest.mark.slow
def test_npm_installs_from_the_cache_of_an_earlier_job(me):
    me.does("""cd src/app; mkdir dep; echo '{"name": "dep", "version": "1.0.0"}' >dep/package.json
            tar czf dep.tgz dep; rm -r dep; echo {} >package.json""")
    succeeds(me.client, "python3 -m http.server 8000 & until curl -s localhost:8000; do sleep .1;"
             " done; npm install --no-audit http://localhost:8000/dep.tgz")
    succeeds(me.client, "rm -r node_modules; npm ci --offline; test -d node_modules/dep")
