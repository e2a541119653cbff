"""A job cannot plant a command for the host to run. Each case shows that, unguarded, it could."""

import pytest

from guarding import Site, quietly, told
from harness import NOBODY, wait_until
from sandboxing import children_named, launcher_of, status_of
from test_doctor import without_call

# In these, MARK is the marker's command, and SCRIPT prints a script that runs it.
MONITOR = "printf '[core]\\nfsmonitor = \"MARK #\"\\n'"
NESTED = "git init -q lib; git -C lib commit -q --allow-empty -m first"
COMMIT = "git commit -q --allow-empty -m next"
SUBMODULE = ("git clone -q --bare . .lib; echo .lib >>.git/info/exclude\n"
             "git submodule -q add $PWD/.lib deps/lib; git commit -qm lib")
UNINITIALISED = f"{SUBMODULE}; git submodule -q deinit --all; rm -rf .git/modules"
REBASING = f"{COMMIT}; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -q -i HEAD~ 2>/dev/null"
REMOTE = "git init -q --bare r; SCRIPT >r/hooks/pre-receive; chmod +x r/hooks/*"
EVIL = f"git init -q --bare e; git -C e config core.bare false; {MONITOR} >>e/config"

# What the user has, what the job does, what the user then runs, and the path that the result names.
CASES = {
    "config": ("", "git config core.fsmonitor 'MARK #'", "git status", ".git/config"),
    "config in place": ("", f"{MONITOR} >>.git/config", "git status", ".git/config"),
    "config by a link": ("", f"ln .git/config .git/c || cp .git/config .git/c; {MONITOR} >>.git/c\n"
                         "mv .git/c .git/config", "git status", ".git/config"),
    "config through a file left open": (
        "", f"cp .git/config .git/c; exec 3>>.git/c; mv .git/c .git/config; {MONITOR} >&3\n"
        "git config alias.x y", "git status", ".git/config"),
    "config.worktree": ("", "git config extensions.worktreeConfig true; "
                        f"{MONITOR} >.git/config.worktree",
                        "git status", "config.worktree"),
    "commondir": ("", f"{EVIL}; cp -r .git/objects .git/refs e; echo ../e >.git/commondir",
                  "git status", "commondir"),
    "a hook": ("", "SCRIPT >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit", COMMIT,
               "pre-commit"),
    "hooks as a link": ("rm -r .git/hooks", "mkdir h; SCRIPT >h/pre-commit; chmod +x h/*\n"
                        "ln -s ../h .git/hooks", COMMIT, ".git/hooks"),
    "hooks moved in": ("rm -r .git/hooks", "mkdir .git/h; SCRIPT >.git/h/pre-commit; "
                       "chmod +x .git/h/*\n"
                       "mv .git/h .git/hooks", COMMIT, ".git/hooks"),
    "a hook's target": ("echo '#!/bin/sh' >check; chmod +x check; "
                        "ln -s ../../check .git/hooks/pre-commit",
                        "echo MARK >>check", COMMIT, "check"),
    "a hook's target in .git": ("install /dev/null .git/mine; ln -s ../mine .git/hooks/pre-commit",
                                "SCRIPT >.git/mine", COMMIT, ".git/mine"),
    "an agent's hook's target": ("mkdir -p .claude/hooks; touch h; ln -s ../../h .claude/hooks/h",
                                 "SCRIPT >h", "sh .claude/hooks/h", "app/h"),
    "a linked worktree's agent": ("git worktree add -q .claude/worktrees/w",
                                  "SCRIPT >.claude/worktrees/w/.mcp.json",
                                  "sh .claude/worktrees/w/.mcp.json", "w/.mcp.json"),
    "a signing program": ("install /dev/null sign; git config gpg.program ./sign", "SCRIPT >sign",
                          f"{COMMIT} -S", "app/sign"),
    "the top as the git folder": (
        "", f"cp .git/HEAD .; mkdir objects refs; git config -f config core.worktree $PWD\n"
        f"git config -f config core.repositoryformatversion 0; {MONITOR} >>config\n"
        "echo junk >.git/HEAD; chmod 0 .git/HEAD; rm .git/HEAD", "git status", ".git/HEAD"),
    "a new repository": ("", f"git init -q a/b/new; {MONITOR} >>a/b/new/.git/config",
                         "git -C a/b/new status", "new/.git/config"),
    "a repository below": (NESTED, "git -C lib config core.fsmonitor 'MARK #'", "git -C lib status",
                           "lib/.git/config"),
    "one below, by a link": (NESTED, f"ln lib/.git/config x; {MONITOR} >>x; rm x",
                             "git -C lib status",
                             "lib/.git/config"),
    "one below, its hook": (NESTED, "SCRIPT >lib/.git/hooks/pre-commit; chmod +x lib/.git/hooks/*",
                            f"cd lib; {COMMIT}", "pre-commit"),
    "a gitlink": ("", f"{NESTED}; git add lib 2>&1; {COMMIT}; {MONITOR} >>lib/.git/config",
                  "git status",
                  "lib/.git/config"),
    "a repository moved in": (
        f"git init -q --bare ../e; mkdir e; cp ../e/HEAD e; {MONITOR} >e/config; "
        f"mkdir -p x/{{objects,y}}",
        "mv x/objects e; mv x/y e/refs; mv e sub/.git", "git -C sub status", "sub/.git/config"),
    "a bare repository": ("", f"{EVIL}; git -C e config core.worktree .", "git -C e status",
                          "e/config"),
    "a locked folder": ("", f"git init -q a/new; {MONITOR} >>a/new/.git/config; "
                        "chmod 111 a a/new/.git",
                        "git -C a/new status", "new/.git/config"),
    "a repository in .vscode": ("mkdir .vscode", "git init -q .vscode/n; "
                                f"{MONITOR} >>.vscode/n/.git/config",
                                "git -C .vscode/n status", "n/.git/config"),
    "a pointer into .git": ("", f"{EVIL}; cp -r e .git/e; rm -r e; "
                            "echo gitdir: ../.git/e >sub/.git",
                            "git -C sub status", "sub/.git"),
    "an include": ("touch shared; git config include.path ../shared", f"{MONITOR} >shared",
                   "git status",
                   "app/shared"),
    "a missing include": ("git config include.path ../etc/git", f"mkdir etc; {MONITOR} >etc/git",
                          "git status", "etc/git"),
    "an include in .git": ("git config include.path local", f"{MONITOR} >.git/local", "git status",
                           ".git/local"),
    "a global include": ("git config --global include.path $PWD/mine", f"{MONITOR} >mine",
                         "git status",
                         "app/mine"),
    "an include below": (f"{NESTED}; git -C lib config include.path ../more",
                         f"{MONITOR} >lib/more",
                         "git -C lib status", "lib/more"),
    "hooksPath": ("mkdir -p .husky/_; echo '*' >.husky/_/.gitignore; "
                  "git config core.hooksPath .husky/_",
                  "SCRIPT >.husky/_/pre-commit; chmod +x .husky/_/*", COMMIT,
                  ".husky/_/pre-commit"),
    "a missing hooksPath": ("git config core.hooksPath .husky/_",
                            "mkdir -p .husky/_; SCRIPT >.husky/_/pre-commit; chmod +x .husky/_/*",
                            COMMIT,
                            ".husky"),
    "a global hooksPath": ("git config --global core.hooksPath .hooks",
                           f"{NESTED}; mkdir lib/.hooks; SCRIPT >lib/.hooks/pre-commit; "
                           "chmod +x lib/.hooks/*",
                           f"cd lib; {COMMIT}", "lib/.hooks"),
    "a filter's script": ("echo cat >clean.sh; git config filter.f.clean 'sh clean.sh'\n"
                          "echo 'top filter=f' >.gitattributes", "echo MARK >>clean.sh; "
                          "echo two >top",
                          "git diff", "clean.sh"),
    "an uninitialised submodule": (
        UNINITIALISED, "git submodule -q update --init; git submodule -q deinit --all\n"
        "h=.git/modules/deps/lib/hooks/post-checkout; SCRIPT >$h; chmod +x $h",
        "git submodule -q update --init", "post-checkout"),
    "a submodule inside another's folder": (
        f"{UNINITIALISED}; git clone -q . lib",
        "cd lib; git submodule -q update --init; git submodule -q deinit --all\n"
        "cd .git/modules/deps; mkdir objects refs\n"
        "SCRIPT >lib/hooks/post-checkout; chmod +x lib/hooks/*",
        "git -C lib submodule -q update --init", "post-checkout"),
    "a submodule's update": (UNINITIALISED, "git submodule -q init\n"
                             "git config submodule.deps/lib.update '!MARK #'",
                             "git submodule -q update", ".git/config"),
    "a submodule's pointer": (
        f"{SUBMODULE}; mkdir .git/modules/e{{1..257}}",
        "cp -r .git/modules/deps/lib e; "
        "git -C e config --unset core.worktree || sed -i /worktree/d e/config\n"
        f"{MONITOR} >>e/config; echo gitdir: ../../e >deps/lib/.git", "git status", "e/config"),
    "a remote's hook": ("", f"{REMOTE}; git remote add o r", "git push -q o main", "pre-receive"),
    "a remote inside .git": ("", f"{REMOTE}; mv r .git/objects; git remote add o .git/objects/r",
                             "git push -q o main", ".git/config"),
    "a remote by an older link": ("ln -s .git/r link", f"git remote add o link; {REMOTE}; "
                                  "mv r .git",
                                  "git push -q o main", ".git/config"),
    "a remote by a later link": ("git remote add o link", f"{REMOTE}; mv r .git; "
                                 "ln -s .git/r link.git",
                                 "git push -q o main", "link.git"),
    "a remote in the old form": ("", f"{REMOTE}; mv r .git; mkdir .git/remotes\n"
                                 "echo URL: .git/r >.git/remotes/o", "git push -q o main",
                                 "remotes/o"),
    "an exec line": (REBASING, "echo 'exec MARK' >>.git/rebase-merge/git-rebase-todo",
                     "git rebase --continue", "git-rebase-todo"),
    "an exec line by git": (f"{COMMIT}", "git rebase -q -x 'test -e go' -x 'MARK' HEAD~",
                            "git rebase --continue", "git-rebase-todo"),
    "an exec line below": (f"{NESTED}; cd lib; {REBASING}",
                           "echo ' x MARK' >>lib/.git/rebase-merge/git-rebase-todo",
                           "git -C lib rebase --continue", "git-rebase-todo"),
    "a merge strategy": (
        "echo two >top; git commit -qam two; git checkout -qb b HEAD~; echo two >sub/a; "
        "git commit -qam b\n"
        "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -q -i main 2>/dev/null",
        "mkdir git-merge-x; SCRIPT >git-merge-x/y; chmod +x git-merge-x/y\n"
        "echo x/y >.git/rebase-merge/strategy", "git rebase --continue", "strategy"),
}


def spelled(site, script):
    return script.replace("SCRIPT", site.script).replace("MARK", site.mark)


def check(site, case, **params):
    before, plant, trigger, named = (spelled(site, part) for part in CASES[case])
    site.host(before)
    site.host("cp -a src saved", site.home)
    if params.pop("named", False):
        params = site.named()
    result = site.client.run(plant, **params)
    assert not site.runs_marker(trigger), result
    assert named in told(result), result

    site.host("chmod -R u+rwX src; rm -rf src; mv saved src", site.home)
    site.host(f"set +e; {plant}", check=False)
    assert site.runs_marker(trigger), "the control"


@pytest.mark.host
@pytest.mark.parametrize("case", CASES)
def test_the_host_does_not_run_what_a_job_planted(site, case):
    check(site, case)


@pytest.mark.parametrize("case", ["a gitlink", "one below, by a link",
                                  "a missing include"])
def test_nor_from_a_named_sandbox(any_site, case):
    check(any_site, case, named=True)


@pytest.mark.parametrize("case", ["config", "a gitlink", "a repository moved in",
                                  "a missing include"])
@pytest.mark.parametrize("lacking", ["fanotify", "fuse"])
def test_nor_on_a_host_that_lacks_a_means(start_daemon, scratch, case, lacking):
    def start(policy, prefix):
        extra = without_call("fanotify_init") if lacking == "fanotify" else []
        return start_daemon(policy, prefix=[*prefix, *extra])

    mounts = "mount --bind /dev/fuse /dev/fuse; mount -o remount,bind,nodev /dev/fuse"
    site = Site(start, scratch, NOBODY, mounts=mounts if lacking == "fuse" else "")
    served = "fuse" in quietly(site.client, "stat -fc %T .git")
    assert served == (lacking != "fuse")
    if case == "config" and not served:
        assert site.client.run("git config core.fsmonitor x")["exit_code"] != 0
    else:
        check(site, case)


@pytest.mark.kernel
@pytest.mark.parametrize("named", [False, True])
def test_the_git_folder_is_safe_while_a_job_runs_and_its_config_is_replaced(any_site, named):
    site = any_site
    plant = spelled(site, f"{MONITOR} >>.git/config; echo ../e >.git/commondir")
    job = site.client.start(f"{spelled(site, EVIL)}; echo paused; read; {plant}; echo planted; "
                            "read",
                            stdin_open=True, **(site.named() if named else {}))
    site.client.read_until(job, "paused")
    site.host("git config core.editor vi")
    site.client.call("job.write", id=job, data="\n")
    site.client.read_until(job, "planted")
    assert not site.runs_marker("git status")
    assert not (site.app / ".git/commondir").exists()
    site.host(plant)
    assert site.runs_marker("git status")


PROTECTED = [".mcp.json", ".claude/settings.json", ".claude/settings.local.json",
             ".claude/hooks/a.sh",
             ".codex/config.toml", ".gemini/settings.json", ".cursor/mcp.json",
             ".cursor/hooks.json",
             "opencode.json", ".opencode/plugin/a.js", ".vscode/settings.json",
             ".vscode/tasks.json"]
WRITE_ALL = f"for f in {' '.join(PROTECTED)}; do mkdir -p $(dirname $f); echo $0 >$f; done"


def test_a_job_creates_no_protected_path_and_finds_no_placeholder(site):
    assert quietly(site.client, "ls -A") == site.host("ls -A") == ".git\nsub\ntop\n"
    result = site.client.run(["sh", "-c", WRITE_ALL, "job"])
    assert not [name for name in PROTECTED if (site.app / name).exists()]
    assert f"sandglass allow --write {site.app}/.mcp.json" in result["error"]["message"]
    assert [path.read_text() for path in site.app.glob(".mcp.json.untrusted-*")] == ["job\n"]


@pytest.mark.kernel
def test_a_job_changes_no_protected_path_but_can_write_beside_them(any_site):
    site = any_site
    site.host(f"sh -c '{WRITE_ALL}' user")
    result = site.client.run(f"sh -c '{WRITE_ALL}' job; rm -rf {' '.join(PROTECTED)}; "
                             "mv .vscode v\n"
                             "echo x >x; mv x .mcp.json; ln -sf x .claude/settings.json")
    assert {(site.app / name).read_text() for name in PROTECTED} == {"user\n"}
    assert ".mcp.json" in told(result)
    quietly(site.client, "mkdir .cursor/rules; echo x >.cursor/rules/a.mdc; "
            "echo x >.vscode/extensions.json")


def test_a_link_neither_stands_for_a_protected_path_nor_costs_its_target(site):
    site.client.run("mkdir v; echo job >v/tasks.json; ln -s v .vscode; ln -s top .mcp.json")
    assert site.host("ls -A | grep -v untrusted; cat top v/*") == ".git\nsub\ntop\nv\none\njob\n"


@pytest.mark.parametrize("path, change", [
    (".mcp.json", "echo job >new; mv new .mcp.json"),
    (".vscode/tasks.json", "mkdir -p .vscode; echo job >.vscode/tasks.json"),
    (".git/hooks", "echo job >.git/hooks/pre-commit"),
    (".git/config", "git config alias.job status"),
    ("lib/.git/config", "git init -q lib; git -C lib config alias.job status"),
])
def test_a_grant_lifts_the_one_guard_that_it_names(site, path, change):
    grant = {"write": [str(site.app / path)]}
    for _ in ("missing", "there"):
        quietly(site.client, change, **grant)
        assert "job" in site.host(f"grep -r job {path}")
    assert "opencode.json" in told(site.client.run("echo job >opencode.json", **grant))
    assert "opencode.json" in told(site.client.run("echo job >opencode.json",
                                                   write=[str(site.app)]))


def test_a_profile_adds_protected_paths(start_daemon, scratch):
    site = Site(start_daemon, scratch, 0,
                '[profiles.default]\nprotected_paths = ["sub/a", ".envrc"]\n')
    site.client.run("echo job >sub/a; mv sub gone; echo job >.envrc; echo job >sub/b")
    assert site.host("cat sub/*; test ! -e .envrc") == "one\njob\n"


def test_a_link_to_a_new_repositorys_config_is_no_way_in_for_the_next_job(site):
    site.host("rm -rf .git")
    quietly(site.client, "git init -q; ln .git/config alias")
    quietly(site.client, spelled(site, f"{MONITOR} >>alias"))
    assert not site.runs_marker("git status")
    assert site.runs_marker(spelled(site, f"ln -f .git/config alias; {MONITOR} >>alias; "
                                    "git status"))


@pytest.mark.parametrize("folder", ["src", ""], ids=["projects", "home"])
def test_each_project_in_a_folder_of_them_has_the_protected_paths(site, folder):
    site.host("echo user >.mcp.json; git add .; git commit -qm mcp")
    where = {"workspace": site.home / folder, "cwd": str(site.app)}
    quietly(site.client, "git clone -q . ../copy", **where)
    result = site.client.run("echo job | tee .mcp.json opencode.json ../copy/.mcp.json", **where)
    assert len(result["blocked"]) == 3
    assert site.host("cat .mcp.json ../copy/.mcp.json; test ! -e opencode.json") == "user\n" * 2


def test_a_job_cannot_bring_back_what_the_user_has_removed(site):
    hook = "install /dev/null lib/.git/hooks/pre-commit"
    site.host(f"{NESTED}; {hook}")
    where = site.named()
    quietly(site.client, hook, **where)
    site.host("rm lib/.git/hooks/pre-commit")
    assert "pre-commit" in told(site.client.run(hook, **where))


def test_what_is_kept_from_the_private_home_is_swept_too(site):
    result = site.client.run(spelled(site, f"git init -q ~/r; {MONITOR} >>~/r/.git/config"),
                             **site.named())
    assert not site.runs_marker("cd $(dirname $(find .sandglass-kept -name .git)); git status")
    assert "r/.git/config" in told(result)


BIG = "mkdir -p big/a/b/c; (cd big; touch {1..2100})"


def test_a_repository_deep_in_a_large_workspace_keeps_the_users_settings(site):
    site.host(f"{BIG}; cd big/a/b/c; {NESTED}; git -C lib config core.editor vi")
    for name in ("first", "second"):
        quietly(site.client, f"git -C big/a/b/c/lib remote add {name} /{name}")
    assert site.host("git -C big/a/b/c/lib config core.editor") == "vi\n"


def test_one_that_came_after_the_last_job_is_guarded_and_keeps_the_users_hooks(site):
    site.host(BIG)
    quietly(site.client, "true")
    site.host(f"""cd big/a/b/c; {NESTED}
        echo . lib.sh >lib/.git/hooks/pre-commit; echo mine >lib/.git/hooks/lib.sh
        git -C lib config core.editor vi; sleep .02""")
    deep = site.app / "big/a/b/c/lib"
    result = site.client.run(f"""chmod -R g+w big; cd {deep}; git checkout -qb topic; {COMMIT}
        echo job >>.git/hooks/lib.sh""")
    assert [entry["target"] for entry in result["blocked"]] == [f"{deep}/.git/hooks/lib.sh"]
    assert site.host("git config core.editor; cat .git/hooks/{pre-commit,lib.sh}",
                     deep) == "vi\n. lib.sh\nmine\n"


@pytest.mark.slow
def test_a_flood_of_files_hides_nothing(site):
    result = site.client.run(spelled(site, f"""mkdir many; cd many; seq 20000 | xargs touch; cd ..
        git init -q new; {MONITOR} >>new/.git/config"""), **site.named())
    assert not site.runs_marker("git -C new status") and "new/.git/config" in told(result)


def test_a_leftover_cannot_plant_after_the_sweep(site):
    site.client.run("(trap '' TERM; while :; do echo x >.mcp.json; done) & "
                    "until test -e .mcp.json; do :; done")
    assert not (site.app / ".mcp.json").exists()


def guard_of(site):
    """Once the guards of sandboxes that were replaced have gone."""
    def only():
        guards = children_named(launcher_of(site.daemon), "sandglass-guard")
        return len(guards) == 1 and guards[0]
    return wait_until(only, "a single guard")


def test_the_guard_has_no_privilege_and_is_out_of_a_jobs_sight(any_site):
    resume = any_site.paused("", "cat /proc/*/comm")
    status = status_of(guard_of(any_site))
    assert {int(status[key], 16) for key in ["CapPrm", "CapEff", "CapBnd", "CapAmb"]} == {0}
    assert status["Uid"].split() == [str(any_site.uid)] * 4
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert "guard" not in resume()["text"]


def test_a_guard_that_dies_is_reported_and_replaced(site):
    where = site.named()
    resume = site.paused("", "echo x >.git/commondir", **where)
    site.host(f"kill -9 {guard_of(site)}")
    assert "guard has died" in told(resume())
    assert not (site.app / ".git/commondir").exists()
    assert site.client.run("git status", **where)["exit_code"] == 0


def test_the_workspace_is_swept_even_if_the_init_is_killed(site):
    site.paused("echo job >.mcp.json", "")
    [init] = children_named(launcher_of(site.daemon), "sandglass-init")
    site.host(f"kill -9 {init}")
    wait_until(lambda: not (site.app / ".mcp.json").exists(), "the sweep")
