"""`blocked` names the paths and system calls that the sandbox refused, with remedies that work."""

import os
import shlex
import signal

import pytest

from harness import NOBODY, wait_until
from people import Person
from sandboxing import children_named, profile, status_of, succeeds

FILES = r"""
mkdir -p src/lib/.git src/lib/include remotes .ssh .cargo/bin tools/bin tools/lib 'my files'
mkdir -p src/app/sub .config/app/.git .cache/pip src/old
echo '#define U 0' >src/lib/include/util.h; echo 'exports.a = 1' >src/lib/index.js
echo x | tee Documents/a.txt 'my files/b c.txt' .config/app/rc notes.txt .ssh/id >src/app/.env
printf '#!/bin/sh\necho ran\n' >tools/bin/tool; cp /bin/sh tools/bin/shell; chmod +x tools/bin/*
ln -s Documents docs; ln -s ~/Documents/a.txt src/app/link; ln -s ~/tools/bin/tool .cargo/bin/linked
ln -s tool tools/bin/alias; ln -s ~/tools/bin/alias src/app/python
mkdir -p .cache/browsers/v1 v/bin v/lib .cache/envs; cp /bin/true .cache/browsers/v1/chrome
ln -s /bin/sh v/bin/python; touch v/pyvenv.cfg .cache/pip/wheel; cp -a v .cache/envs
cd src/app
printf '#include "../../lib/include/util.h"\nint main(void) { return U; }\n' >sub/a.c
printf 'int main(void) { return 0; }\n' >good.c
printf 'all:\n\t@$(MAKE) -C sub a\n' >Makefile
printf "#!$HOME/tools/bin/shell\n" >script; chmod +x script
echo 'cat ~/Documents/a.txt >/dev/null 2>&1' >quiet; echo 'touch ~/.cargo/bin/x 2>&-' >quiet-write
echo 'import os; open(os.path.expanduser("~/.cargo/bin/x"), "w")' >write.py
echo 'require("../lib/index")' >main.js
"""


def person(start_daemon, scratch, uid=NOBODY, policy=""):
    me = Person(start_daemon, scratch, uid, policy)
    me.does(FILES)
    return me


@pytest.fixture
def me(start_daemon, scratch):
    return person(start_daemon, scratch)


def blocked(me, what, **params):
    result = me.client.run(what, **{**me.shell(".cargo/bin"), **params})
    return [(entry["kind"], entry["target"].replace(str(me.home), "~"),
             (entry["remedy"] or "").replace(str(me.home), "~").removeprefix("sandglass allow "))
            for entry in result["blocked"]]


def succeeds_with(me, remedy, what, **params):
    flag, path = shlex.split(remedy)
    succeeds(me.client, what, **{flag[2:]: [path], **me.shell(".cargo/bin"), **params})


def on_host_only(*values):
    return pytest.param(*values, marks=pytest.mark.host)


@pytest.mark.parametrize("what, kind, target, remedy", [
    ("cat ../lib/include/util.h", "read", "~/src/lib/include/util.h", "~/src/lib"),
    ("test -f ~/Documents/a.txt", "read", "~/Documents/a.txt", "~/Documents"),
    ("wc <$HOME/notes.txt", "read", "~/notes.txt", "~/notes.txt"),
    ("cd ~/Documents", "read", "~/Documents", "~/Documents"),
    ("cd sub && test -e ../../lib/index.js", "read", "~/src/lib/index.js", "~/src/lib"),
    ("cat ~/my*/b* || cat \"$(echo ~/my) files/b c.txt\"", "read", "~/my files/b c.txt",
     "'~/my files'"),
    ("f=.config/app/rc; cat ~/$f", "read", "~/.config/app/rc", "~/.config/app/rc"),
    (["cat", "link"], "read", "~/Documents/a.txt", "~/Documents"),
    ("cat ~/docs/a.txt", "read", "~/docs/a.txt", "~/docs/a.txt"),
    (["../../tools/bin/tool"], "read", "~/tools/bin/tool", "~/tools"),
    (["linked"], "read", "~/tools/bin/tool", "~/tools"),
    ("linked --help", "read", "~/tools/bin/tool", "~/tools"),
    ("./python", "read", "~/tools/bin/alias", "~/tools"),
    ("./script", "read", "~/tools/bin/shell", "~/tools"),
    ("~/v/bin/python -c :", "read", "~/v/bin/python", "~/v"),
    ("~/.cache/envs/v/bin/python -c :", "read", "~/.cache/envs/v/bin/python", "~/.cache/envs/v"),
    ("f=.cache/browsers/v1/chrome; ~/$f", "read", "~/.cache/browsers/v1/chrome",
     "~/.cache/browsers"),
    ("cat ~/.cache/pip/wheel", "read", "~/.cache/pip/wheel", "~/.cache/pip/wheel"),
    on_host_only("make", "read", "~/src/lib/include/util.h", "~/src/lib"),
    on_host_only("node main.js", "read", "~/src/lib/index.js", "~/src/lib"),
    ("exec 2>&-; echo x >~/.cargo/bin/new", "write", "~/.cargo/bin/new", "~/.cargo/bin"),
    ("cp k.txt ~/Documents/", "write", "~/Documents", "~/Documents"),
    ("echo x >>../lib/index.js", "write", "~/src/lib/index.js", "~/src/lib"),
    ("rm ~/Documents/a.txt", "write", "~/Documents/a.txt", "~/Documents"),
    ("rmdir ../old", "write", "~/src/old", "~/src"),
    ("cat ../lib/*.js", "read", "~/src/lib", "~/src/lib"),
    ("cd .. && cat lib/index.js", "read", "~/src/lib/index.js", "~/src/lib"),
    ("mkdir ../build", "write", "~/src/build", "~/src"),
    on_host_only("python3 write.py", "write", "~/.cargo/bin/x", "~/.cargo/bin"),
])
def test_a_blocked_path_is_named_and_its_remedy_works(me, what, kind, target, remedy):
    assert blocked(me, what) == [(kind, target, f"--{kind} {remedy}")]
    succeeds_with(me, f"--{kind} {remedy}", what)


def test_no_remedy_passes_a_link_that_a_job_could_have_made(me):
    me.does("ln -s ~/Documents src/docs")
    [entry] = me.client.run("cat ../docs/a.txt")["blocked"]
    assert entry["remedy"] == f"sandglass allow --read {me.home}/Documents"
    [entry] = me.client.run("cat ../docs/a.txt", read=["~/Documents"])["blocked"]
    assert entry["remedy"] == f"sandglass allow --read {me.home}/src"
    succeeds(me.client, "cat ../docs/a.txt", read=["~/Documents", "~/src"])


def test_a_worktree_beside_the_workspace_and_a_traced_archive_are_named(me):
    me.does("cd src/app; git init -q; git add k.txt; git -c user.name=a -c user.email=b "
            "commit -qm c")
    assert ("write", "~/src/wt", "--write ~/src") in blocked(me, "git worktree add ../wt")
    assert blocked(me, "tar cf ~/Documents/o.tar k.txt", trace=True) == \
        [("write", "~/Documents/o.tar", "--write ~/Documents")]


def test_a_push_takes_one_step(me, programs):
    me.does("git init -q --bare remotes/app.git; cd src/app; git init -q; git add k.txt;"
            "git -c user.name=a -c user.email=b commit -qm c; git remote add o ~/remotes/app.git")
    failed = me.types(programs, "run", "--", "git", "push", "o", "HEAD")
    remedy = f"sandglass allow --write {me.home}/remotes/app.git"
    assert failed.returncode != 0 and remedy in failed.stderr
    assert me.types(programs, *remedy.split()[1:]).returncode == 0
    assert me.types(programs, "run", "--", "git", "push", "o", "HEAD").returncode == 0


@pytest.mark.parametrize("what", [
    "cat missing ../missing ../lib/missing.h ~/Documents/missing ~/.ssh/missing /no/such",
    "rm ../missing; echo x >../missing/x", ["no-such-program"], ["./k.txt"], "ls .. ~ /; false",
    "echo 'Permission denied: Read-only file system: /etc/group, k.txt, /tmp/x'; false",
    "cat /root/.profile /var/lib/private/x; touch /usr/x /var/x", "chmod 0 k.txt; cat k.txt",
    "mv link k.txt/x", "rm -rf ~/.cache/pip ~/.config/app ~/notes.txt; echo ~/.cache/pip; false",
    "f=.cache/pip/wheel; cat ~/$f", "cd sub; false && cp x ../dist.tgz", "echo GET /srv 404; false",
    "cat >x.sh <<'EOF'\ncp a ~/Documents/\nEOF\nfalse",
    "echo mine >~/notes.txt; cat ~/notes.txt ~/.cargo/bin; false", "cat ~/notes.txt; true",
    on_host_only("git init -q; git add .; git status; make good; python3 -m json.tool good.c"),
    on_host_only("node -e 'require(\"fs\").readFileSync(\"x/y\")'; echo x >b.c; gcc -v b.c"),
])
def test_nothing_is_named_for_what_would_fail_outside_too(me, what):
    assert blocked(me, what) == []


@pytest.mark.root
def test_a_caller_learns_nothing_of_what_it_cannot_see(me, scratch):
    (scratch / "closed").mkdir(mode=0o700)
    (scratch / "closed/file").touch()
    (scratch / "unreadable").touch(mode=0o600)
    (scratch / "open").touch()
    named = blocked(me, f"cat {scratch}/closed/file {scratch}/unreadable {scratch}/open")
    assert [target for _, target, _ in named] == [f"{scratch}/open"]


@pytest.mark.parametrize("what, target", [
    ("cat ~/.ssh/id", ".ssh/id"), ("cat .env", "src/app/.env"), ("cat link", "Documents/a.txt"),
    ("echo x >>~/.ssh/authorized_keys", ".ssh/authorized_keys")])
def test_a_hidden_path_is_named_as_such_with_no_remedy(me, what, target):
    [entry] = me.client.run(what, hidden_paths=["**/.env", "~/Doc*/*.txt"])["blocked"]
    assert (entry["target"], entry["remedy"]) == (f"{me.home}/{target}", None)
    assert "hidden on purpose" in entry["reason"]


@pytest.mark.parametrize("what, name", [
    ("echo \"unable to index file '.env'\"", ".env"), ("echo 'open(\"my key\"): no'", "my key"),
    ("grep -r absent", ".env"), ("printf '\"w%s\" ' {1..999}; echo \"'.env'\"", ".env")])
@pytest.mark.parametrize("cwd", [".", "sub"])
def test_a_hidden_file_is_named_from_output_that_has_no_slash(me, what, name, cwd):
    me.does("touch 'src/app/my key'")
    assert blocked(me, f"(cd $(dirname {me.app}/x); {what}); false", hidden_paths=[name],
                   cwd=me.app / cwd) == [("read", f"~/src/app/{name}", "")]


@pytest.mark.parametrize("path, grant, remedy", [
    ("notes.txt", None, ""), ("notes.txt", "read", ""), ("notes.txt", "write", ""),
    (".config/app/rc", None, ""), ("Documents/a.txt", "read", "--write ~/Documents"),
    ("Documents/a.txt", "write", "--write ~/Documents")])
def test_replacing_a_file_is_offered_only_what_works(me, path, grant, remedy):
    what, given = f"sed -i s/x/y/ ~/{path}", {grant: [f"~/{path}"]} if grant else {}
    assert blocked(me, what, **given) == [("write", f"~/{path}", remedy)]
    if remedy:
        succeeds(me.client, what, **{**given, "write": [*given.get("write", []), "~/Documents"]})


def test_a_read_grant_takes_nothing_from_a_write_grant_around_it(me):
    inner, outer = "~/src/lib/include", "~/src/lib"
    assert blocked(me, f"rm -r {inner}", write=[inner, outer]) == [("write", inner, "")]
    assert blocked(me, f"rm -r {inner}", read=[inner]) == [("write", inner, f"--write {outer}")]
    succeeds(me.client, f"rm -r {inner}", read=[inner], write=[outer])


def test_a_read_only_sandbox_is_offered_a_write_grant_for_one_run(me):
    what = "touch ~/Documents/new"
    assert blocked(me, what, profile="read_only") == \
        [("write", "~/Documents/new", "run it with --write ~/Documents")]
    succeeds_with(me, "--write ~/Documents", what, profile="read_only")


def test_a_built_in_job_that_fails_is_not_searched(me):
    job = me.client.run("true")["id"]
    result = me.client.call("job.diff", id=job, paths=[f"{me.home}/notes.txt"],
                            workspace=me.app)
    assert result["exit_code"] != 0 and result["blocked"] == []


@pytest.mark.parametrize("what, target, remedy", [
    ("mv sub moved", "sub", ""), ("rm -rf .git", ".git", ""),
    ("sed -i s/a/b/ .mcp.json", ".mcp.json", "--write ~/src/app/.mcp.json")])
def test_what_cannot_be_renamed_or_removed_is_named(me, what, target, remedy):
    me.does("cd src/app; git init -q; echo a >.mcp.json")
    assert ("write", f"~/src/app/{target}", remedy) in blocked(me, what, hidden_paths=["sub/a.c"])


def test_a_read_only_workspace_and_a_device_have_remedies_of_their_own(start_daemon, scratch):
    me = person(start_daemon, scratch, 0)
    assert blocked(me, "touch new", sandbox_mode="read_only") == \
        [("write", "~/src/app/new", "run it with sandbox_mode sandboxed")]
    assert blocked(me, "test -e /dev/kmsg") == \
        [("read", "/dev/kmsg", "list it in the profile's devices")]
    assert blocked(me, "cat ~/notes.txt", profile="unconfined") == []


@pytest.mark.kernel
@pytest.mark.parametrize("params", [{}, {"pty": True}, {"sandbox": "dev"}, {"merge_output": True}])
def test_the_output_is_searched_however_the_job_runs(start_daemon, scratch, uid, params):
    me = person(start_daemon, scratch, uid)
    me.client.call("sandbox.open", name="dev", workspace=me.app, **me.shell(".cargo/bin"))
    assert blocked(me, "sleep 1000 & seq 100000 >&2; f=notes.txt; cat ~/$f", **params) == \
        [("read", "~/notes.txt", "--read ~/notes.txt")]


def test_a_job_that_is_ended_is_checked_too(me):
    job = me.client.start("f=notes.txt; cat ~/$f; echo ready; sleep 1000")
    me.client.read_until(job, "ready")
    me.client.call("job.cancel", id=job)
    assert [entry["target"] for entry in me.client.result(job)["blocked"]] == \
        [f"{me.home}/notes.txt"]


def test_the_list_is_bounded_and_counts_the_rest(me):
    me.does("touch Documents/{1..50}")
    result = me.client.run("cat $(seq -f $HOME/Documents/%g 50)")
    assert (len(result["blocked"]), result["blocked_omitted"]) == (8, 42)


@pytest.mark.host
@pytest.mark.root
def test_a_stopped_session_delays_no_end(me):
    job = me.client.start("echo ready; until test -e go; do sleep .01; done; cat ~/notes.txt")
    me.client.read_until(job, "ready")
    sessions = [pid for pid in children_named(me.daemon.pid, "sandglass-sess")
                if status_of(pid)["Uid"].startswith(str(NOBODY))]
    os.kill(sessions[0], signal.SIGSTOP)
    try:
        (me.app / "go").touch()
        wait_until(lambda: [listed for listed in me.daemon.client.call("job.list", all=True)["jobs"]
                            if listed["state"] == "done"], "its end")
    finally:
        os.kill(sessions[0], signal.SIGCONT)
    assert len(me.client.result(job)["blocked"]) == 1


@pytest.mark.kernel
@pytest.mark.parametrize("named", [False, True])
def test_a_trace_finds_what_a_job_keeps_quiet_about(me, named):
    where = {"sandbox": "dev"} if named else {}
    me.client.call("sandbox.open", name="dev", workspace=me.app)
    assert blocked(me, "sh quiet; sh quiet-write", **where) == []
    assert blocked(me, "sh quiet; sh quiet-write; true", trace=True, **where) == [
        ("write", "~/.cargo/bin/x", "--write ~/.cargo/bin"),
        ("read", "~/Documents/a.txt", "--read ~/Documents")]
    assert blocked(me, "sh quiet", **where) == []


@pytest.mark.host
def test_a_trace_of_an_ordinary_build_is_empty(me):
    assert blocked(me, "git init -q && git add . && make good && ./good && mkdir -p $PWD/a/b && "
                   "python3 -c 'import json' && node -e 1 && rm -r a", trace=True) == []


@pytest.mark.kernel
@pytest.mark.parametrize("what, call, remedy", [
    ("unshare -U true", "unshare", "set nested_namespaces = true in the profile"),
    ("unshare -Um true", "unshare", "use a profile whose sandbox_mode is none"),
    ("unshare -n true", "unshare", None),
    ("hostname other", "sethostname", None),
])
def test_a_refused_system_call_is_named_and_counted(caller, what, call, remedy):
    [entry] = caller.run(f"{what}; {what}; {what}; true")["blocked"]
    assert (entry["kind"], entry["target"], entry["count"], entry["remedy"]) == \
        ("syscall", call, 3, remedy)


@pytest.mark.kernel
def test_a_program_with_a_listener_of_its_own_is_told_how_to_have_it(start_daemon):
    client = start_daemon(profile("own", report_syscalls=False)).client
    listen = ["python3", "-c", """if True:
        import ctypes, struct
        libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack("4xI", 0x7fff0000))
        allow[0] = b"\\x06"
        number = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(b"seccomp")
        program = struct.pack("HP", 1, ctypes.addressof(allow))
        assert libc.syscall(number, 1, 0, program) == 0
        assert libc.syscall(number, 1, 8, program) >= 0"""]
    [entry] = client.run(listen)["blocked"]
    assert entry["target"] == "seccomp" and "report_syscalls = false" in entry["remedy"]
    succeeds(client, listen, profile="own")


def test_a_remedy_that_the_policy_forbids_is_not_offered(start_daemon, scratch):
    me = person(start_daemon, scratch, policy=profile(grantable_read=["~/src"]) +
                '[callers.all]\nusers = ["tester"]\nprofiles = ["default"]\n')
    assert [remedy for _, _, remedy in blocked(me, "cat ../lib/index.js ~/notes.txt")] == \
        ["--read ~/src/lib", ""]
