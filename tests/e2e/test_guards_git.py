"""Everyday git works under the guards, and what the user does outside is never undone."""

import os
import time

import pytest

from guarding import quietly, told
from harness import SLOWDOWN

COMMIT = "git commit -q --allow-empty -m next"
ORIGIN = "git clone -q --bare . .origin; echo .origin >>.git/info/exclude"
SUBMODULE = f"{ORIGIN}; git submodule -q add $PWD/.origin deps/lib; git commit -qm lib"
SOUND = "git fsck --no-dangling 2>&1; git status --short"


def other_branch(change):
    return f"""git checkout -qb other; {change}
        git add -A; git commit -qm other; git checkout -q main"""


@pytest.mark.kernel
def test_remotes_upstreams_and_branch_names_are_recorded(any_site):
    any_site.host(f"{ORIGIN}; git -C .origin branch topic; git config core.editor vi")
    quietly(any_site.client, """git remote add origin $PWD/.origin; git fetch -q
        git switch -q topic
        git switch -qc config; git push -qu origin config; git branch -m config hooks/objects
        git remote set-url --push origin git@host.example:a/b; git config user.name Another""")
    assert any_site.host("git config --get-regexp 'merge|editor'; "
                         "git config user.name; " + SOUND) == (
        "core.editor vi\nbranch.topic.merge refs/heads/topic\n"
        "branch.hooks/objects.merge refs/heads/config\nAnother\n")


def test_the_rest_of_everyday_git_works(site):
    quietly(site.client, """git init -q; echo two >top; git stash -q; git stash pop -q
        git commit -qam two
        git tag v1; git checkout -qb b HEAD~; echo two >sub/a; git commit -qam b; git rebase -q main
        git checkout -q main; git cherry-pick b >/dev/null
        git revert --no-edit HEAD HEAD~ >/dev/null
        git merge -q --no-edit b; git bisect start HEAD v1~ >/dev/null; git bisect reset 2>/dev/null
        git gc -q; git clone -q . /tmp/clone; git lfs env >/dev/null; cp -a .git /tmp/copy
        diff -r .git /tmp/copy; ! ls -A .git | grep sandglass""")
    assert site.host(SOUND) == ""


def test_a_rebase_runs_its_exec_lines_inside_and_keeps_the_users(site):
    site.host(f"{COMMIT}; {COMMIT}; {COMMIT}")
    assert quietly(site.client, "git rebase -q -x 'echo ran' HEAD~2 2>/dev/null") == "ran\nran\n"
    site.host("git rebase -q -x 'test -e go' HEAD~3 2>/dev/null", check=False)
    assert site.client.run("git rebase --continue")["error"] is None
    assert site.host("grep ^exec .git/rebase-merge/git-rebase-todo") == "exec test -e go\n"


@pytest.mark.parametrize("name", ["deps/lib", "config", "deps/hooks", "logs"])
def test_submodules_can_be_added_initialised_and_removed(site, name):
    site.host(ORIGIN)
    quietly(site.client, f"git submodule -q add $PWD/.origin {name}; git commit -qm lib")
    quietly(site.client, "git submodule -q deinit --all; rm -rf .git/modules")
    quietly(site.client, f"git submodule -q update --init; cd {name}; git checkout -qb config; "
            f"{COMMIT}")
    assert site.host("git status --short; "
                     f"git -C {name} config core.symlinks || :") == f" M {name}\n"


def test_a_template_with_a_hook_does_not_stop_a_submodule(site):
    site.host(f"""{SUBMODULE}; git submodule -q deinit --all; rm -rf .git/modules
        mkdir -p ~/.template/hooks; install /dev/null ~/.template/hooks/pre-commit
        git config --global init.templateDir ~/.template""")
    result = site.client.run("git submodule -q update --init")
    assert result["exit_code"] == 0 and "left out" in told(result)


def test_sparse_checkout_works_inside_and_the_users_is_left_alone(site):
    where = site.named()
    site.host("mkdir a b; touch a/f b/f; git add .; git commit -qm more")
    quietly(site.client, "git status", **where)
    site.host("git sparse-checkout set a")
    assert quietly(site.client, "git sparse-checkout list", **where) == "a\n"
    quietly(site.client, "git sparse-checkout set b", **where)
    assert site.host("git sparse-checkout list; ls; git status --short") == "b\nb\ntop\n"


def test_a_refused_setting_is_named_with_its_remedy(site):
    before = site.host("git config core.editor vi; cat .git/config")
    for change, words in [("core.hooksPath .husky/_", "sets core.hookspath"),
                          ("--unset core.editor", "removes core.editor"),
                          ("remote.o.url 'ext::sh -c true'", "sets remote.o.url"),
                          (f"remote.o.url {site.home}/.local/state/sandglass/caches/r",
                           "sets remote"),
                          ("core.worktree ..", "sets core.worktree")]:
        result = site.client.run(f"git config {change}")
        [entry] = result["blocked"]
        assert result["exit_code"] != 0 and words in entry["reason"]
        assert entry["remedy"] == f"sandglass allow --write {site.app}/.git/config"
    assert site.host("cat .git/config; ls .git/*.lock 2>/dev/null || :") == before


def test_installing_a_hook_is_refused_with_the_reason_even_if_the_job_exits_0(site):
    result = site.client.run("echo x >.git/hooks/pre-commit; true")
    assert "git would run it" in result["error"]["message"]
    assert f"sandglass allow --write {site.app}/.git/hooks)" in result["error"]["message"]


def test_hooks_can_be_installed_again_as_they_are(site):
    """As husky does at every `npm install`."""
    install = """git config core.hooksPath .husky/_; mkdir -p .husky/_; rm -f .husky/_/husky.sh
        echo '*' >.husky/_/.gitignore; echo : >.husky/_/husky.sh
        echo 'echo hook' >.husky/_/pre-commit
        chmod 755 .husky/_/pre-commit"""
    site.host(install)
    assert quietly(site.client, f"{install}; {COMMIT}") == "hook\n"


@pytest.mark.parametrize("command", ["git worktree prune", "git gc -q --prune=now"])
def test_a_worktree_out_of_sight_is_not_pruned(site, command):
    site.host(f"""git config gc.worktreePruneExpire now; git worktree add -q ../live
        git worktree add -q ../dead
        rm -r ../dead; cd ../live; {COMMIT}; echo staged >top; git add top""")
    files = "cd .git/worktrees/live; ls -R; md5sum index; cut -c-81 logs/HEAD"
    before = site.host(files)
    quietly(site.client, command)
    assert site.host(files) == before
    assert site.host("ls .git/worktrees; git -C ../live status --short") == "live\nM  top\n"


def test_a_worktree_that_an_earlier_job_added_can_be_moved_and_removed(site):
    site.host("mkdir .hooks; install /dev/null .hooks/pre-commit; git add .; git commit -qm hooks\n"
              "git config core.hooksPath .hooks")
    assert quietly(site.client, "git worktree add -q trees/a") == ""
    assert site.host("git -C trees/a status --short") == ""
    quietly(site.client, "git worktree move trees/a trees/b")
    quietly(site.client, "git worktree remove trees/b")


def test_a_clone_can_be_moved_and_removed_by_a_later_job(site):
    quietly(site.client, "git clone -q . build/dep")
    site.host("cd build/dep; git config core.editor vi; install /dev/null .git/hooks/pre-commit")
    quietly(site.client, "cd build/dep; git switch -qc x; git push -qu origin x; cd ..; sleep .01")
    quietly(site.client, "mv build out")
    assert site.host("cd out/dep; git config core.editor; "
                     "ls .git/hooks/pre-commit").startswith("vi\n")
    quietly(site.client, "rm -rf out")


def test_a_project_with_folders_named_like_gits_is_left_alone(site):
    quietly(site.client, "mkdir -p src/{objects,refs,hooks,config}; "
            "echo x >src/hooks/pre-commit.rs")


@pytest.mark.parametrize("hidden, options", [
    ("private", ""), ("private/key", ""), ("**/key", ""),
    ("private", "git update-index --index-version 4"),
    ("private", "rm -rf .git; git init -q --object-format=sha256"),
    ("private", "git config core.splitIndex true; git config splitIndex.maxPercentChange 100\n"
     "touch f{1..200} g; git add .; git update-index --split-index; git rm -qf g; echo >f150"),
])
def test_hidden_tracked_files_are_never_recorded_as_deleted(site, hidden, options):
    site.host(f"{options}\nmkdir private; echo secret >private/key; git add .; git commit -qm key\n"
              "echo unsaved >>private/key")
    output = quietly(site.client, """git status --short; git diff --stat; echo two >top
        git stash -q
        git stash pop -q; git add -A; git commit -qam two; git reset -q --hard; git clean -fdq
        git checkout -qb b; git fsck --no-dangling; git show --stat --format=""",
                     hidden_paths=[hidden])
    assert "key" not in output and "top" in output
    assert site.host(f"{SOUND}; git ls-files -v | grep -v 'H f'; cat private/key") == (
        " M private/key\nH private/key\nH sub/a\nH top\nsecret\nunsaved\n")


def test_a_hidden_file_cannot_be_dropped_from_the_index(site):
    for attempt in ("git update-index --force-remove sub/a", "git read-tree --empty",
                    "rm .git/index"):
        result = site.client.run(attempt, hidden_paths=["sub"])
        assert result["exit_code"] != 0 and "hidden" in told(result)
    assert site.host("git status --short; git ls-tree -r --name-only HEAD") == "sub/a\ntop\n"


def test_hidden_files_are_kept_in_submodules_and_repositories_below(site):
    site.host(f"{SUBMODULE}; git clone -q . below")
    quietly(site.client, "for r in deps/lib below; do echo two >$r/top; "
            "git -C $r commit -qam two; done",
            hidden_paths=["**/a"])
    assert site.host("for r in deps/lib below; do git -C $r ls-tree -r --name-only HEAD sub; "
                     "done") == (
        "sub/a\n" * 2)


@pytest.mark.kernel
def test_files_move_across_a_folder_that_holds_a_hidden_one(any_site):
    any_site.host("echo secret >sub/.env; echo .env >.git/info/exclude")
    quietly(any_site.client, "git mv top sub/top; git mv sub/a a; ! mv sub elsewhere 2>/dev/null; "
            "! cat sub/.env 2>/dev/null", hidden_paths=["sub/.env"])
    assert any_site.host("ls -A sub") == ".env\ntop\n"


@pytest.mark.kernel
def test_a_subfolder_switches_branch_only_if_the_rest_need_not_change(site):
    sub = {"workspace": site.app / "sub"}
    site.host(other_branch("echo two >top; echo two >sub/a") + "\n"
              "git checkout -qb inner; echo three >sub/a; git commit -qam inner; "
              "git checkout -q main")
    result = site.client.run("git checkout other", **sub)
    assert result["exit_code"] != 0 and "read-only" in told(result)
    assert site.host("git status -sb; git ls-files -v") == "## main\nH sub/a\nH top\n"
    quietly(site.client, "git checkout -q inner; echo four >a; git stash -q; git stash pop -q; "
            "git commit -qam four", **sub)
    assert site.host("git status -sb; echo mine >top") == "## inner\n"
    assert quietly(site.client, "git status -s; git commit -qam mine", **sub) == " M ../top\n"
    assert site.host(SOUND) == ""


def test_a_job_that_only_reads_a_subfolders_repository_has_nothing_blocked(site):
    result = site.client.run("git status; git describe --always --dirty; git diff; false",
                             workspace=site.app / "sub")
    assert result["blocked"] == []


def test_a_subfolder_cannot_move_head_past_a_file_that_it_cannot_create(site):
    site.host(other_branch("echo new >new"))
    result = site.client.run("git checkout other", workspace=site.app / "sub")
    assert result["exit_code"] != 0 and f"{site.app}/new" in told(result)
    assert site.host("git status -sb") == "## main\n"


@pytest.mark.parametrize("path", [".mcp.json", ".vscode/tasks.json"])
def test_a_checkout_that_needs_to_change_a_protected_path_says_so(site, path):
    site.host(f"mkdir .vscode; echo one >{path}; git add .; git commit -qm one\n"
              + other_branch(f"echo two >{path}"))
    result = site.client.run("git checkout other")
    assert f"sandglass allow --write {site.app}/{path}" in result["error"]["message"]
    assert site.host(f"cat {path}; git status -sb") == "one\n## main\n"
    quietly(site.client, "git checkout -q other", write=[str(site.app / path)])
    assert site.host(f"cat {path}; git status --short") == "two\n"


@pytest.mark.parametrize("command, path", [
    ("checkout other -B", ".mcp.json"), ("rebase", ".mcp.json"), ("merge --no-edit",
                                                                  ".husky/pre-commit"),
    ("reset --hard", ".mcp.json"),
    ("rebase", ".claude/commands/new.md"), ("merge --no-edit", ".claude/commands/new.md")])
def test_git_stops_before_it_half_takes_in_a_protected_change(site, command, path):
    site.host(f"""mkdir -p .claude .husky; touch .mcp.json .claude/notes .husky/pre-commit
        git add .; git commit -qm one; git config core.hooksPath .husky/_
        {other_branch(f"mkdir -p $(dirname {path}); echo two | tee top >{path}")}
        touch mine; git add mine; git commit -qm mine""")
    result = site.client.run(f"git {command} other 2>&1 | tail")
    assert f"sandglass allow --write {site.app}/{path.split('/')[0]}" in result["error"]["message"]
    assert site.host("git status -sb; git log -1 --format=%s") == "## main\nmine\n"


def test_a_later_commit_records_nothing_of_what_was_set_aside(site):
    site.host(other_branch("mkdir -p .claude/commands; touch .claude/commands/new.md"))
    assert ".claude/commands" in told(site.client.run("git merge -q other"))
    assert quietly(site.client, """echo two >top; git add -A; git commit -qam two
        git show --name-only --format=""") == "top\n"


def test_the_users_edit_of_a_protected_file_shows_and_outlasts_a_stash(site):
    site.host("echo one >.mcp.json; git add .; git commit -qm one; echo two >.mcp.json")
    time.sleep(1)  # by then, only the old index's time says that the edit may be unseen
    result = site.client.run("""echo two >top; git stash -q; git status -s; git stash pop -q
        git checkout -qb b; git commit -qam both""")
    assert result["text"] == " M .mcp.json\n"
    assert site.host("git show HEAD:.mcp.json; git status -s; git ls-files -v .mcp.json") == (
        "two\nH .mcp.json\n")


def test_a_staged_change_outside_a_subfolder_is_why_a_reset_fails(site):
    site.host("echo two >top; git add top")
    for command in ("git stash", "git reset --hard"):
        assert "read-only" in told(site.client.run(command, workspace=site.app / "sub"))


def test_a_first_worktree_in_an_agents_folder_can_rename_folders(site):
    site.host("mkdir .claude")
    quietly(site.client, "git worktree add -q .claude/worktrees/w; "
            "git -C .claude/worktrees/w mv sub b")


def test_only_the_hooks_are_guarded_in_a_folder_that_has_other_work(site):
    site.host("mkdir scripts; touch scripts/pre-commit; git config core.hooksPath scripts")
    quietly(site.client, "echo job >scripts/build.sh")
    assert "scripts/pre-commit" in told(site.client.run("echo job >scripts/pre-commit"))


@pytest.mark.parametrize("layout, grant, unseen", [
    ("mv app real; git clone -q --shared real app", "read", "real/.git/objects"),
    ("cd app; git init -q --separate-git-dir ../store", "write", "store"),
    ("mv app/.git store; ln -s ../store app/.git", "write", "store"),
])
def test_a_job_is_told_what_of_its_repository_is_out_of_sight(site, layout, grant, unseen):
    site.host(layout, site.app.parent)
    path = site.app.parent / unseen
    assert f"sandglass allow --{grant} {path}" in told(site.client.run(COMMIT))
    quietly(site.client, f"{COMMIT}; git remote add o /o", **{grant: [str(path)]})
    assert site.client.run("git config core.pager x", **{grant: [str(path)]})["exit_code"] != 0


@pytest.mark.slow
def test_hundreds_of_submodules_and_worktrees_work_and_are_guarded(site):
    site.host(f"""{SUBMODULE}; git worktree add -q trees/w; echo trees >>.git/info/exclude
        for i in {{1..300}}; do
            mkdir -p .git/modules/m$i/hooks .git/worktrees/w$i; touch .git/modules/m$i/config
        done""")
    quietly(site.client, f"{COMMIT}; (cd deps/lib; {COMMIT}); (cd trees/w; {COMMIT})")
    assert site.client.run("""for i in {1..300}; do
        echo >.git/modules/m$i/hooks/pre-commit && exit 1
        echo .. >.git/worktrees/w$i/commondir && exit 1
        done 2>/dev/null; exit 0""")["blocked_omitted"] > 0
    assert site.host("find .git -name pre-commit -o -name commondir -size +0") == (
        ".git/worktrees/w/commondir\n")


USERS_CHANGES = """git config core.editor vi; git -C lib config core.editor vi
    install /dev/null lib/.git/hooks/pre-push; mkdir -p .claude
    echo mine >.claude/settings.local.json
    echo mine >new; mv new .mcp.json; git init -q deep/er; git -C deep/er config alias.a b"""
KEPT = """git config core.editor; git -C lib config core.editor; ls lib/.git/hooks/pre-push
    cat .claude/* .mcp.json; git -C deep/er config alias.a; find . -name '*untrusted*'"""
ALL_KEPT = "vi\nvi\nlib/.git/hooks/pre-push\nmine\nmine\nb\n"


@pytest.mark.parametrize("how", ["fresh", "named",
                                 pytest.param("beside a server", marks=pytest.mark.root)])
def test_what_the_user_changes_between_jobs_stays_and_is_guarded(site, how):
    site.host("git init -q lib; echo old >.mcp.json")
    where = {} if how == "fresh" else site.named()
    server = site.paused("", "touch late", **where) if how == "beside a server" else None
    for _ in range(3):
        quietly(site.client, "touch file", **where)
    site.host(USERS_CHANGES)
    if server:
        time.sleep(0.5 * SLOWDOWN)  # its guard follows the host too, and shows no sign of it
    work = site.client.run("for r in lib deep/er; do git -C $r remote add o /o; done", **where)
    assert (work["exit_code"], work["blocked"]) == (0, [])
    site.client.run("echo job >.mcp.json; git -C lib config core.editor job", **where)
    assert not server or server()["error"] is None
    site.host("rm lib/.git/config.untrusted-*")
    assert site.host(KEPT) == ALL_KEPT


@pytest.mark.kernel
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.root
def test_what_the_user_changes_while_a_job_runs_stays(site, named):
    site.host("git init -q lib; echo old >.mcp.json")
    resume = site.paused("touch before", "echo job >opencode.json",
                         **(site.named() if named else {}))
    site.host(USERS_CHANGES)
    assert [os.path.basename(entry["target"]) for entry in resume()["blocked"]] == ["opencode.json"]
    assert site.host(f"rm opencode.json.untrusted-*; {KEPT}") == ALL_KEPT


@pytest.mark.root
def test_a_protected_file_that_the_user_makes_during_a_job_outlasts_its_clean(site):
    resume = site.paused("", "git clean -fdq")
    site.host("mkdir .claude; echo mine | tee .mcp.json >.claude/settings.json")
    time.sleep(0.5 * SLOWDOWN)  # for the guard to follow
    assert "put back" in told(resume())
    assert site.host("cat .mcp.json .claude/settings.json") == "mine\n" * 2


@pytest.mark.root
def test_the_users_files_in_a_folder_that_a_running_job_made_stay(site):
    resume = site.paused("mkdir -p .cursor/rules; git clone -q . other", "")
    site.host("echo mine >.cursor/mcp.json; git -C other config alias.a b")
    assert resume()["error"] is None
    assert site.host("cat .cursor/mcp.json; git -C other config alias.a") == "mine\nb\n"


def test_a_job_is_told_that_git_passed_over_the_users_edit(site):
    site.host("echo one >.mcp.json; git add .; git commit -qm one; echo edited >.mcp.json")
    for command in ("git stash", "git checkout -- ."):
        assert "passed over" in told(site.client.run(command))


def test_a_repository_that_appears_is_guarded_from_the_next_job_on(site):
    site.host("rm -rf .git")
    where = site.named()
    quietly(site.client, "true", **where)
    site.host("git init -q")
    assert site.client.run("git config core.pager x", **where)["exit_code"] != 0
    quietly(site.client, "git remote add o /o", **where)


def test_a_job_and_the_host_share_gits_locks_and_see_each_others_commits(site):
    resume = site.paused("git status -s; git log -1 --format=%s",
                         "git add top; git log -1 --format=%s")
    site.host(f"{COMMIT}; touch .git/index.lock")
    text = resume()["text"]
    assert text.startswith("first\n") and text.endswith("next\n")
    assert "index.lock': File exists" in text


def test_signals_interrupt_no_call_on_a_served_folder(site):
    script = """import os, signal
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
for i in range(300):
    os.mkdir(".git/d"); os.rmdir(".git/d"); open(".git/a", "w").close()
    os.rename(".git/a", ".git/b"); os.unlink(".git/b")
signal.setitimer(signal.ITIMER_REAL, 0)"""
    assert site.client.run(["python3", "-c", script])["exit_code"] == 0
