"""A job can commit, and cannot plant anything that git would later run outside the sandbox."""

import os

import pytest

from sandboxing import fails, folder_for, on_host, profile, succeeds, with_home

COMMIT = "echo >>file && git add file && git commit -qm change && git log -1 --format='%an <%ae>'"
AUTHOR = "A # Tester <tester@example.com>\n"
GITCONFIG = """[http]
    extraHeader = "Authorization: token"
[User]
    name = "A # Tester" ; a comment
    email = old@example.com
[include]
    path = .gitconfig.local
"""


class Project:
    """A home with a git identity and a repository, and a daemon that believes in them."""

    def __init__(self, start_daemon, scratch, uid, policy=""):
        self.uid = uid
        self.home, prefix = with_home(scratch, uid)
        (self.home / ".gitconfig").write_text(GITCONFIG)
        (self.home / ".gitconfig.local").write_text("[user]\nemail = tester@example.com\n")
        self.repo = self.home / "repo"
        self.host("git init -q repo; cd repo; mkdir sub; touch top sub/a; git add .; "
                  "git commit -qm first")
        self.client = start_daemon(policy, prefix=prefix).connect(uid, workspace=self.repo)

    def host(self, script):
        return on_host(script, self.home, self.uid)


@pytest.fixture
def project(start_daemon, scratch, uid):
    return Project(start_daemon, scratch, uid)


@pytest.fixture
def roots_project(start_daemon, scratch):
    return Project(start_daemon, scratch, 0)


@pytest.mark.host
def test_commits_carry_the_callers_identity_and_no_credential_is_shared(project):
    assert succeeds(project.client, COMMIT) == AUTHOR
    assert "token" not in succeeds(project.client, "git config --list; cat ~/.gitconfig")
    assert project.host("git -C repo log --format=%s") == "change\nfirst\n"


@pytest.mark.host
def test_a_conditional_identity_applies_only_to_its_repositories(roots_project):
    project = roots_project
    project.host("""git config --global includeIf.gitdir:~/repo/.path work
                    git config --file work user.email work@example.com; git init -q other""")
    assert succeeds(project.client, "git config user.email") == "work@example.com\n"
    assert succeeds(project.client, "git config user.email",
                    workspace=project.home / "other") == "tester@example.com\n"


@pytest.mark.host
def test_a_subfolder_can_commit_but_not_write_the_rest(project):
    sub = project.repo / "sub"
    assert succeeds(project.client, COMMIT, workspace=sub) == AUTHOR
    assert succeeds(project.client, "git status --short", workspace=sub) == ""
    for path in ("../top", "../.git/config", "../.git/hooks/pre-commit"):
        assert "Read-only" in fails(project.client, f"touch {path}", workspace=sub)


@pytest.mark.host
def test_a_linked_worktree_can_commit_and_cannot_be_redirected(project):
    project.host("git -C repo worktree add -q ../linked")
    linked, private = project.home / "linked", project.repo / ".git/worktrees/linked"
    assert succeeds(project.client, COMMIT, workspace=linked) == AUTHOR
    for path in (".git", private / "commondir", private / "gitdir", project.repo / ".git/config"):
        assert "Read-only" in fails(project.client, f"touch {path}", workspace=linked)
    fails(project.client, f"test -e {project.repo}/top", workspace=linked)
    assert "Read-only" in fails(project.client, f"touch {private}/commondir")


@pytest.mark.host
def test_a_worktree_inside_the_workspace_cannot_be_redirected(roots_project):
    roots_project.host("git -C repo worktree add -q trees/inner")
    assert succeeds(roots_project.client, f"cd trees/inner && {COMMIT}") == AUTHOR
    assert "Read-only" in fails(roots_project.client, "echo gitdir: planted >trees/inner/.git")


@pytest.mark.host
def test_a_git_file_that_a_job_writes_opens_no_other_folder(project):
    project.host("git -C repo worktree add -q ../linked; mkdir plain")
    plain, common = project.home / "plain", project.repo / ".git"
    succeeds(project.client, f"cat {common}/HEAD", workspace=project.home / "linked")
    forgeries = [
        f"echo gitdir: {common} >.git",
        f"echo gitdir: {common}/worktrees/linked >.git",
        f"ln -s {common} .git",
        f"""mkdir -p c/worktrees/w; touch c/HEAD; echo $PWD/.git >c/worktrees/w/gitdir
            echo {common} >c/worktrees/w/commondir; echo gitdir: $PWD/c/worktrees/w >.git""",
        f"mkdir .git; echo {common} >.git/commondir",
    ]
    for forgery in forgeries:
        succeeds(project.client, forgery, workspace=plain)
        fails(project.client, f"cat {common}/HEAD", workspace=plain)
        project.host("rm -r plain/.git")


@pytest.mark.host
def test_hooks_and_config_cannot_be_written_or_moved_aside(project):
    attempts = ["echo x >.git/hooks/pre-commit", "echo '#' >>.git/config", "git config a.b c",
                "mv .git/hooks .git/h", "mv .git/config .git/c", "mv .git aside"]
    for attempt in attempts:
        fails(project.client, attempt)
    succeeds(project.client, " && ".join(attempts), profile="unconfined")


def test_a_submodule_can_commit_and_its_controls_are_guarded(roots_project):
    project = roots_project
    project.host("git clone -q repo lib; cd repo; "
                 "git -c protocol.file.allow=always submodule -q add ../lib deps/lib")
    for name in ("config", "hooks/pre-commit"):
        assert "Read-only" in fails(project.client, f"touch .git/modules/deps/lib/{name}")
    fails(project.client, "mv .git/modules/deps .git/modules/aside")
    fails(project.client, "echo gitdir: ../../planted >deps/lib/.git")
    assert succeeds(project.client, COMMIT, workspace=project.repo / "deps/lib") == AUTHOR


@pytest.mark.host
def test_hundreds_of_deep_submodules_are_each_guarded(client, workspace):
    deep = "d/" * 30
    on_host(f"""git init -q .
        for i in {{1..200}}; do
            mkdir -p .git/modules/{deep}$i/hooks {deep}$i; touch {deep}$i/.git
            printf '\\tworktree = %s' $PWD/{deep}$i >.git/modules/{deep}$i/config
        done""", workspace)
    succeeds(client, f"""for i in {{1..200}}; do
            : >.git/modules/{deep}$i/index && ! test -w .git/modules/{deep}$i/config &&
                ! test -w {deep}$i/.git || exit 1
        done; ! mv d e && ! mv d/d/d d/d/e && ! mv {deep}200 {deep}moved""")


@pytest.mark.host
def test_guards_follow_links_inside_the_git_folder(roots_project):
    roots_project.host("""cd repo; mv .git/hooks hooks; ln -s ../hooks .git/hooks
                          git init -q --bare store/lib; ln -s ../store .git/modules""")
    for attempt in ("touch hooks/pre-commit", "touch store/lib/config", "rm .git/hooks"):
        fails(roots_project.client, attempt)
    assert succeeds(roots_project.client, COMMIT) == AUTHOR


def test_what_no_mount_can_guard_is_undone_and_reported(project):
    project.host("rm -r repo/.git/hooks")
    result = project.client.run("echo ../planted >.git/commondir; mkdir .git/hooks; chmod 500 .git")
    assert result["exit_code"] == 0
    for name in ("commondir", "hooks"):
        assert f".git/{name}" in result["error"]["message"]
        assert not (project.repo / ".git" / name).exists()


@pytest.mark.host
def test_a_leftover_cannot_redo_what_was_undone(roots_project):
    roots_project.client.run("(trap '' TERM; while :; do echo x >.git/commondir; done) & "
                             "until test -e .git/commondir; do :; done")
    assert not (roots_project.repo / ".git/commondir").exists()


@pytest.mark.host
def test_a_repository_of_dotfiles_or_of_someone_else_stays_out(roots_project, scratch):
    project = roots_project
    project.host("git init -q .; mkdir plain")
    fails(project.client, "test -e ~/.git", workspace=project.home / "plain")
    succeeds(project.client, "test -e ../top", workspace=project.repo / "sub")
    os.chown(project.repo / ".git", 54321, 54321)
    fails(project.client, "test -e ../top", workspace=project.repo / "sub")
    shared = folder_for(0, scratch / "shared/work").parent
    on_host("git init -q .", shared)
    succeeds(project.client, "test -e ../.git", workspace=shared / "work")
    shared.chmod(0o1777)
    fails(project.client, "test -e ../.git", workspace=shared / "work")


@pytest.mark.host
def test_a_repository_beyond_the_workspace_roots_stays_out(start_daemon, scratch):
    sub = scratch / "home/repo/sub"
    project = Project(start_daemon, scratch, 0, profile(workspace_roots=[sub]))
    fails(project.client, "test -e ../.git", workspace=sub)
