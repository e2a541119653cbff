"""What one job leaves to the next, and what a named sandbox keeps when it is built again."""

import pytest

from guarding import quietly, told

COMMIT = "git commit -q --allow-empty -m next"
UNTRUSTED = "find . -name '*.untrusted-*'"
SKILL = ".claude/skills/a/SKILL.md"


def granted(site, path):
    return {"write": [str(site.app / path)]}


@pytest.mark.parametrize("server_ends", ["afterwards", "meanwhile"])
@pytest.mark.root
def test_a_long_job_leaves_alone_what_a_later_one_was_granted(any_site, server_ends):
    site = any_site
    where = site.named()
    server = site.paused("", "", **where)
    writer = site.paused(f"mkdir -p .claude/skills/a; echo job >{SKILL}", "", **where,
                         **granted(site, ".claude/skills"))
    results = [server()] if server_ends == "meanwhile" else []
    results.append(writer())
    site.host(f"echo mine >>{SKILL}")
    results += [server()] if server_ends == "afterwards" else []
    assert [result["blocked"] for result in results] == [[], []]
    assert site.host(f"cat {SKILL}; {UNTRUSTED}") == "job\nmine\n"


@pytest.mark.root
def test_a_long_job_does_not_put_back_what_a_later_one_was_granted_to_remove(site):
    where = site.named()
    server = site.paused("", "", **where)
    site.host("echo mine >.mcp.json")
    quietly(site.client, "rm .mcp.json", **where, **granted(site, ".mcp.json"))
    assert server()["blocked"] == []
    assert not (site.app / ".mcp.json").exists()


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_long_job_gains_nothing_by_a_later_ones_grant(site, when):
    where = site.named()
    plant = "echo server >.mcp.json"
    server = site.paused(*((plant, "") if when == "before" else ("", plant)), **where)
    quietly(site.client, "true", **where, **granted(site, ".mcp.json"))
    assert ".mcp.json" in told(server())
    assert not (site.app / ".mcp.json").exists()


def test_no_job_can_reach_a_gate(site):
    assert quietly(site.client, "find / /proc/*/root/ /proc/*/cwd/ -maxdepth 3 -name .gates "
                   "2>/dev/null || :", **site.named()) == ""


@pytest.mark.root
def test_a_long_job_keeps_the_users_settings_around_a_later_ones_change(site):
    where = site.named()
    server = site.paused("", "", **where)
    site.host("echo mine >.mcp.json")
    site.client.run("true", **where)
    for name in "abc":
        site.host(f"git init -q {name}; git -C {name} config alias.before '!true'")
        quietly(site.client, f"git -C {name} remote add o https://host.example/a", **where)
        site.host(f"printf '[alias]\\nafter = !true\\n' >>{name}/.git/config")
    assert server()["blocked"] == []
    assert site.host("cat ?/.git/config").count("!true") == 6


@pytest.mark.parametrize("linked", [False, True])
def test_everyday_git_does_not_renew_a_named_sandbox(site, linked):
    if linked:
        site.host("mv app main; git -C main worktree add -q ../app", site.app.parent)
    where = site.named()
    site.paused("", "", **where)
    view = quietly(site.client, "readlink /proc/self/ns/mnt", **where)
    for command in ["git switch -qc a", COMMIT, "git remote add o https://host.example/a",
                    "git branch -m b", "git config user.name Another", "true"]:
        assert quietly(site.client, f"{command}; readlink /proc/self/ns/mnt", **where) == view
    site.host("git config core.hooksPath .hooks; git remote add p /p")
    assert "had changed" in told(site.client.run("git remote add q /q", **where))


@pytest.mark.parametrize("named", [False, True])
def test_a_later_job_goes_on_with_a_rebases_exec_lines(site, named):
    where = site.named() if named else {}
    site.host(f"{COMMIT}; {COMMIT}")
    assert site.client.run("git rebase -q -x 'echo ran; false' HEAD~2", **where)["exit_code"] == 1
    site.host("echo mine >.mcp.json; ! grep ^exec .git/rebase-merge/git-rebase-todo")
    result = site.client.run("git rebase --continue 2>/dev/null", **where)
    assert (result["exit_code"], result["text"]) == (1, "ran\n")


def upstream(change):
    return f"""git add -A; git commit -qm base; git checkout -qb other; {change}
        git add -A; git commit -qm other; git checkout -q main"""


@pytest.mark.parametrize("hook", ["pre-commit", "post-merge"])
def test_a_merge_stops_at_the_script_that_a_hook_links_to(site, hook):
    site.host(f"install /dev/null check; ln -s ../../check .git/hooks/{hook}\n"
              + upstream("echo '# two' >check"))
    result = site.client.run("git merge -q other")
    assert result["exit_code"] != 0 and f"--write {site.app}/check" in told(result)
    assert site.host("git status -s; git log -1 --format=%s") == "base\n"


def test_a_package_that_a_hook_links_into_can_be_installed_again(site):
    install = "rm -rf node_modules; install -D /dev/null node_modules/a/hook"
    site.host(f"{install}; ln -s ../../node_modules/a/hook .git/hooks/pre-commit")
    quietly(site.client, install)
    assert "a/hook" in told(site.client.run("echo job >node_modules/a/hook"))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("setup, change", [
    ("mkdir .vscode; echo one >.vscode/settings.json",
     "echo two | tee .mcp.json >.vscode/settings.json"),
    ("install /dev/null check; ln -s ../../check .git/hooks/post-merge", "echo '# two' >check"),
    ("mkdir -p .claude/skills; touch .claude/skills/b",
     f"mkdir .claude/skills/a; echo two | tee .claude/skills/b >{SKILL}"),
], ids=["settings", "hook", "skills"])
def test_a_later_commit_in_a_folder_of_projects_reverts_nothing(site, setup, change, named):
    site.host(f"{setup}\n{upstream(change)}")
    where = {"workspace": site.app.parent}
    if named:
        site.client.call("sandbox.open", name="dev", **where)
        where = {"sandbox": "dev"}
    assert "untrusted" in told(site.client.run("git -C app merge -q other", **where))
    assert quietly(site.client, """cd app; echo two >top; git add -A; git commit -qam two
        git show --name-only --format=""", **where) == "top\n"
    site.host("git checkout -q .; git clean -fdq")
    quietly(site.client, "mv app moved", **where)


@pytest.mark.parametrize("edit", ["echo mine >", "rm "])
def test_a_new_worktree_is_whole_though_the_user_has_edited_a_protected_file(site, edit):
    site.host("mkdir .vscode; echo one >.vscode/settings.json; git add .; git commit -qm one\n"
              f"echo trees >>.git/info/exclude; {edit}.vscode/settings.json")
    quietly(site.client, f"git status -s; {COMMIT}; git worktree add -q trees/a")
    assert site.host("git -C trees/a status -s; cat trees/a/.vscode/*") == "one\n"
    quietly(site.client, "git worktree remove trees/a")


@pytest.mark.parametrize("stage", [
    "git update-index --cacheinfo 100644,$(echo job | git hash-object -w --stdin),.mcp.json",
    "cp forged .git/index", "rm .git/index; cp forged .git/index"])
def test_what_a_job_staged_is_no_excuse_for_a_worktree(site, stage):
    site.host("""echo job >.mcp.json; git add .; cp .git/index forged
        echo mine >.mcp.json; git add .mcp.json; git commit -qm one""")
    quietly(site.client, f"{stage}; git commit -qm job")
    assert "a/.mcp.json" in told(site.client.run("git worktree add -q trees/a"))
    assert not (site.app / "trees/a/.mcp.json").exists()


def test_a_job_writes_none_of_lefthooks_local_files(site):
    names = "{,.,.config/}lefthook-local.{yml,yaml,json,jsonc,toml} .lefthook-local/pre-commit/a"
    site.client.run(f"mkdir -p .config .lefthook-local/pre-commit; echo job | tee {names}")
    assert site.host(f"ls {names} 2>/dev/null || :") == ""


@pytest.mark.parametrize("setup, top", [
    ("printf own >.git/info/exclude; touch own", "."), ("rm .git/info/exclude", "."),
    ("git clone -q . below", "below"), ("git worktree add -q tree", "tree")])
def test_git_passes_over_untracked_files_that_are_hidden(site, setup, top):
    site.host(f"{setup}; cd {top}; mkdir .env.d; touch .env.example .env.d/a 'sub/.env [a]* '")
    before = site.host("cat .git/info/exclude 2>&1 || :")
    assert quietly(site.client, f"""cd {top}/sub; touch new; git stash -qu; git stash pop >/dev/null
        git add -A; git clean -fdq ..; git status -s""", hidden_paths=["**/.env*"]) == "A  new\n"
    assert site.host("cat .git/info/exclude 2>&1 || :") == before
    assert site.host(f"git -C {top} status -s").count("??") == 3


@pytest.mark.parametrize("first_then, second_then", [
    ("", ""), ("git -C lib config core.pager job", ""),
    ("git -C lib config --unset core.fsmonitor", ""),
    ("", "git -C lib config core.fsmonitor job"), ("", "git -C lib config core.pager job"),
])
def test_a_job_that_started_beside_a_plant_does_not_bring_it_back(site, first_then, second_then):
    site.host("git init -q lib; git -C lib config core.editor vi")
    first = site.paused("git -C lib config core.fsmonitor job", first_then)
    second = site.paused("", second_then)
    first()
    assert ("guarded" in told(second())) == bool(second_then)
    settings = site.host("git -C lib config --local --list")
    assert "core.editor=vi" in settings and "job" not in settings
