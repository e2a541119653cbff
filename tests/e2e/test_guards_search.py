"""The guard knows every repository before a job can write, and seldom searches twice."""

import ctypes
import os
import random

import pytest

from harness import NOBODY, SLOWDOWN, wait_until
from sandboxing import parked_stubs
from series import DEEP, MANY_FILES, TURNS, Series, person_with_repository, reusing


@pytest.fixture
def me(start_daemon, scratch):
    return person_with_repository(start_daemon, scratch, NOBODY)


@pytest.mark.host
def test_a_repository_that_the_user_made_during_an_earlier_job_is_guarded(me):
    me.does(MANY_FILES)
    series = Series(me.client)
    series.pair("touch a", "touch a")
    job = me.client.start("echo ready; until [ -e go ]; do sleep 0.05; done")
    me.client.read_until(job, "ready")
    me.does(f"cd src/app; git init -q {DEEP}; sleep 0.5; touch go")
    me.client.result(job)
    for _ in range(TURNS):
        assert series.run(f"echo planted >{DEEP}/.git/hooks/pre-commit")["blocked"]
        assert not (me.app / DEEP / ".git/hooks/pre-commit").exists()


@pytest.mark.host
@pytest.mark.parametrize("maker", ["job", "user"])
def test_the_users_hook_is_put_back_in_a_repository_that_the_last_job_found(me, maker):
    me.does(MANY_FILES)
    series = Series(me.client).warm_up()
    hook = me.app / DEEP / ".git/hooks/pre-push"
    if maker == "user":
        me.does(f"git init -q src/app/{DEEP}")
    series.run(f"sleep 0.3; touch a; [ -e {DEEP}/.git ] || git init -q {DEEP}")
    wait_until(lambda: parked_stubs(me.daemon), "a spare")
    me.does(f"echo mine >{hook}")
    series.run(f"echo job >{hook}")
    assert hook.read_text() == "mine\n"


REPOSITORY = "git init -q {0}; echo mine >{0}/.git/hooks/pre-push; git -C {0} config alias.a '!b'"
ARRIVALS = {
    "made": REPOSITORY.format(f"{DEEP}/lib"),
    "moved in": REPOSITORY.format("../lib") + f"; mv ../lib {DEEP}",
    "copied in": REPOSITORY.format("../lib") + f"; cp -r ../lib {DEEP}",
    "in a flood": "seq 20000 | (cd d1; xargs touch); " + REPOSITORY.format(f"{DEEP}/lib"),
}


def overwrite_what_is_mine(me, series, top):
    series.run(f"cd {top}/.git; echo job >hooks/pre-push; printf '[core]\\npager=job\\n' >config")
    assert me.does(f"cd src/app/{top}; cat .git/hooks/pre-push; git config alias.a") == "mine\n!b\n"


@pytest.mark.host
@pytest.mark.parametrize("arrival", ARRIVALS)
@pytest.mark.parametrize("earlier_jobs", ["one", "many"])
def test_a_repository_that_comes_between_jobs_is_put_back(me, arrival, earlier_jobs):
    me.does(MANY_FILES)
    series = Series(me.client)
    series.run("touch a")
    if earlier_jobs == "many":
        series.warm_up()
    me.does(f"cd src/app; {ARRIVALS[arrival]}")
    overwrite_what_is_mine(me, series, f"{DEEP}/lib")


@pytest.mark.host
@pytest.mark.parametrize("arrival", ARRIVALS)
def test_a_template_that_was_idle_when_a_repository_came_puts_it_back(me, arrival):
    me.does(MANY_FILES)
    series = Series(me.client).warm_up()
    jobs = [me.client.start("echo ready; until [ -e go ]; do sleep 0.05; done")
            for _ in range(TURNS)]
    for job in jobs:
        me.client.read_until(job, "ready")
    me.does("touch src/app/go")
    for job in jobs:
        me.client.result(job)
    me.does(f"cd src/app; {ARRIVALS[arrival]}")
    for _ in range(TURNS):
        overwrite_what_is_mine(me, series, f"{DEEP}/lib")


@pytest.mark.host
@pytest.mark.root
@pytest.mark.parametrize("arrival", ["made", "moved in", "copied in"])
@pytest.mark.parametrize("named", [False, True])
def test_a_repository_that_comes_while_a_job_runs_is_put_back(me, arrival, named):
    me.does(MANY_FILES)
    hook = me.app / DEEP / "lib/.git/hooks/pre-push"
    job = me.client.start(f"echo ready; until [ -e go ]; do sleep 0.05; done; echo job >{hook}",
                          **reusing(me, named).params)
    me.client.read_until(job, "ready")
    me.does(f"cd src/app; {ARRIVALS[arrival]}; sleep {SLOWDOWN}; touch go")
    me.client.result(job)
    assert hook.read_text() == "mine\n"


@pytest.mark.host
@pytest.mark.root
@pytest.mark.parametrize("shut", [lambda path: os.chown(path, 0, 0), lambda path: path.chmod(0)],
                         ids=["owner", "mode"])
@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("named", [False, True])
def test_a_repository_that_was_shut_away_is_put_back_once_it_is_opened(me, shut, known, named):
    volume = me.app / "volume"
    me.does(f"cd src/app; {REPOSITORY.format('volume/lib')}; chmod 700 volume")
    if not known:
        shut(volume)
    series = reusing(me, named)
    series.run(":")
    shut(volume)
    for _ in range(TURNS):
        series.run("touch a")
    os.chown(volume, NOBODY, -1)
    volume.chmod(0o700)
    for _ in range(TURNS):
        overwrite_what_is_mine(me, series, "volume/lib")


@pytest.mark.host
def test_a_repository_that_one_job_locks_and_the_next_opens_is_put_back(me):
    me.does(f"cd src/app; {REPOSITORY.format('volume/lib')}")
    series = reusing(me, named=True)
    series.run("touch a; chmod 0 volume")
    series.run(":")
    series.run("chmod 700 volume; echo job >volume/lib/.git/hooks/pre-push")
    assert (me.app / "volume/lib/.git/hooks/pre-push").read_text() == "mine\n"


@pytest.mark.host
def test_the_users_change_in_a_folder_that_is_locked_between_jobs_stands(me):
    hook = me.app / "volume/lib/.git/hooks/pre-push"
    me.does(f"cd src/app; {REPOSITORY.format('volume/lib')}")
    series = reusing(me, named=True)
    series.run(":")
    me.does(f"echo newer >{hook}; chmod 0 src/app/volume; sleep 0.05")
    series.run("touch a")
    (me.app / "volume").chmod(0o700)
    assert hook.read_text() == "newer\n"


@pytest.mark.host
@pytest.mark.parametrize("top", ["src", "src/app"])
@pytest.mark.parametrize("named", [False, True])
def test_a_workspace_that_was_moved_away_and_back_is_still_guarded(me, top, named):
    me.does(f"cd src/app; {REPOSITORY.format('lib')}")
    series = reusing(me, named)
    job = me.client.start("echo ready; until [ -e go ]; do sleep 0.05; done; touch a",
                          **series.params)
    me.client.read_until(job, "ready")
    me.does(f"cd src/app; mv ~/{top} ~/away; touch go")
    me.client.result(job)
    me.does(f"mv away {top}")
    for _ in range(TURNS):
        overwrite_what_is_mine(me, series, "lib")


@pytest.mark.host
@pytest.mark.parametrize("named", [False, True])
def test_a_repository_whose_git_folder_was_away_for_a_while_is_still_guarded(me, named):
    me.does("cd src/app; git init -q lib; cd lib; git config core.hooksPath .githooks\n"
            "mkdir ../store .githooks; echo mine >.githooks/pre-push\n"
            "mv .git ../store/lib.git; ln -s ../store/lib.git .git")
    series = reusing(me, named)
    for script in ("mv store away", "mv away store", "echo job >lib/.githooks/pre-push"):
        for _ in range(TURNS):
            series.run(script)
    assert (me.app / "lib/.githooks/pre-push").read_text() == "mine\n"


@pytest.mark.host
def test_an_empty_dot_git_cannot_be_filled_in_through_another_name(me):
    me.does("git init -q Documents/other")
    series = reusing(me, named=True)
    series.run("mkdir sub; : >sub/.git")
    assert series.run(f"ln sub/.git x; echo gitdir: {me.home}/Documents/other/.git >x")["blocked"]
    assert me.does("cat src/app/sub/.git 2>/dev/null || :") == ""


class Listings:
    """Counts how often an empty folder is opened. inotify merges only neighbours that are alike."""

    OPEN, CLOSE, EVENT_BYTES = 0x20, 0x10, 16

    def __init__(self, folder):
        libc = ctypes.CDLL(None)
        self.events = open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0)
        assert libc.inotify_add_watch(self.events.fileno(), bytes(folder),
                                      self.OPEN | self.CLOSE) > 0

    def count(self):
        with self.events:
            return len(self.events.read(1 << 16) or b"") // self.EVENT_BYTES // 2


GIT = "git -c user.name=a -c user.email=a@b"
EVERYDAY_WORK = [
    f"{GIT} commit -q --allow-empty -m a; {GIT} commit -q --allow-empty -m b",
    f"{GIT} rebase -qf HEAD~1",
    "echo a >d1/new; mv d1/new d1/config; mv d1/config d1/old",
    "mkdir -p out/objects; mv out d2; rm -r d2/out",
    "git init -q d3/lib; rm -rf d3/lib",
    "mkdir -p locked; chmod 0 locked",
]


@pytest.mark.host
@pytest.mark.root
@pytest.mark.parametrize("named", [False, True])
def test_everyday_work_costs_no_search_of_the_whole_workspace(me, named):
    """Each guard searches once, and again if other tests flood it with events."""
    me.does(MANY_FILES)
    watcher = Listings(me.app / DEEP)
    series, scripts = reusing(me, named), EVERYDAY_WORK * 6
    for script in scripts:
        me.does(f"cd src/app; {script}")
        result = series.run(script)
        assert result["exit_code"] == 0, result
    assert 0 < watcher.count() < (4 if named else len(scripts) // 2)


@pytest.mark.host
@pytest.mark.root
@pytest.mark.parametrize("script", ["mv out old; mv old out", "mkdir out/a; rm -r out; mkdir out"])
def test_a_folder_that_has_come_many_times_is_not_searched_as_often(me, script):
    me.does("mkdir src/app/out")
    series = reusing(me, named=True)
    for _ in range(20):
        series.run(script)
    me.does("mkdir new")
    watcher = Listings(me.home / "new")
    me.does("mv new src/app/out")
    series.run(":")
    assert 0 < watcher.count() < 4


def any_folder(chance, top):
    return chance.choice(sorted(path for path in top.rglob("*")
                                if path.is_dir() and ".git" not in path.relative_to(top).parts))


def rearrangement(chance, top, name):
    """A shell command that makes, moves, swaps or removes a folder in `top`."""
    one, other = any_folder(chance, top), any_folder(chance, top)
    choices = [f"mkdir -p {one}/{name}/a/b"]
    if one.parent != top and not other.is_relative_to(one):
        choices += [f"mv {one} {other}/{name}"] * 3 + [f"rm -rf {one}"]
        if not one.is_relative_to(other):
            choices += [f"mv {one} {top}/x; mv {other} {one}; mv {top}/x {other}"] * 2
    return chance.choice(choices)


@pytest.mark.host
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("named", [False, True])
def test_no_repository_is_lost_from_sight_as_folders_move(me, named, seed):
    chance, top = random.Random(seed), me.app / "tree"
    me.does(f"mkdir -p {top}/{{a,b,c}}/{{d,e}}")
    series = reusing(me, named)
    for step in range(20):
        for move in range(chance.randrange(4)):
            command = rearrangement(chance, top, f"n{step}-{move}")
            if chance.randrange(2):
                me.does(command)
            else:
                assert series.run(f"set -e; {command}")["exit_code"] == 0
        place = any_folder(chance, top)
        me.does(f"git init -q --template= {place}; mkdir -p {place}/.git/hooks\n"
                f"echo mine >{place}/.git/hooks/pre-push")
        hooks = list(top.rglob("pre-push"))
        series.run("".join(f"echo job >{hook}\n" for hook in hooks))
        assert [hook.read_text() for hook in hooks] == ["mine\n"] * len(hooks)
