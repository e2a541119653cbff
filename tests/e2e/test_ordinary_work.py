"""Everyday development under the default profile, with the real programs."""

import os
import pwd
import shutil
import socket
from pathlib import Path

import pytest

from harness import NOBODY, ROOTLESS, SYSTEM_PATH, stdout
from sandboxing import after_mounting, fails, folder_for, on_host, profile, succeeds, with_home

HELLO_C = r"""#include <stdio.h>
#include <stdlib.h>
int main(int count, char **words) { char *p = malloc(1); puts("hello"); p[count - 1] = 0; free(p); }
"""

# name: (files, script, what the output must hold)
PROJECTS = {
    "make": ({"a.c": HELLO_C, "Makefile": "a: a.c\n"}, "make -s -j2 && ./a", "hello"),
    "gdb": ({"a.c": HELLO_C},
            "gcc -g a.c && gdb -nx -batch -ex 'break main' -ex run -ex 'print count' ./a.out",
            "$1 = 1"),
    "strace": ({}, "strace -f -e trace=write sh -c '/bin/echo hi' 2>&1", r'write(1, "hi\n"'),
    "asan": ({"a.c": HELLO_C},
             "gcc -fsanitize=address a.c && ./a.out && ! ./a.out overflow 2>&1",
             "heap-buffer-overflow"),
    "python": ({"a.py": """import asyncio, multiprocessing
async def main():
    child = await asyncio.create_subprocess_exec("true")
    return await child.wait()
with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
    print(sum(pool.map(abs, [-1, -2])), manager.list([4])[0], asyncio.run(main()))
"""}, "/usr/bin/python3 a.py", "3 4 0"),
    "npm": ({"package.json": '{"name": "a", "version": "1.0.0", "scripts": {"test": "node a.js"}}',
             "a.js": "require('fs').promises.readFile('a.js').then(() => console.log('read'))"},
            "npm test --silent && npm pack --silent", "read\na-1.0.0.tgz"),
    "java": ({"A.java": """class A { public static void main(String[] a) throws Exception {
java.net.InetAddress.getLocalHost(); System.out.println(System.getProperty("user.home")); } }"""},
             'test "$(java -XX:TieredStopAtLevel=1 A.java)" = ~ && echo same', "same"),
}


@pytest.mark.host
@pytest.mark.parametrize("name", PROJECTS)
def test_a_project_builds_and_runs(caller, workspace, name):
    files, script, expected = PROJECTS[name]
    for path, text in files.items():
        (workspace / path).write_text(text)
    assert expected in succeeds(caller, script, caller_env={"PATH": os.environ["PATH"]})


@pytest.mark.host
def test_cargo_builds_and_runs(start_daemon, scratch, workspace, uid):
    """With rustup, the toolchain is lent to the test's user at its usual place in the home."""
    if ROOTLESS and not shutil.which("cargo"):
        pytest.skip("only root can run this machine's cargo")
    cargo = Path(shutil.which("cargo"))
    home, prefix = with_home(scratch, uid)
    if (cargo.parent / "rustup").exists():
        on_host("mkdir -p .cargo/bin .rustup", home, uid)
        rustup = os.environ.get("RUSTUP_HOME", cargo.parents[2] / ".rustup")
        prefix += after_mounting(f"mount --bind {cargo.parent} {home}/.cargo/bin\n"
                                 f"mount --bind {rustup} {home}/.rustup")
    os.chown(workspace, uid, uid)
    client = start_daemon(prefix=prefix).connect(uid)
    assert "Hello" in succeeds(client, "cargo init -q --name a && cargo run -q --offline",
                               caller_env={"PATH": f"{home}/.cargo/bin:{SYSTEM_PATH}"})


@pytest.mark.host
def test_the_home_shows_toolchains_and_is_otherwise_private(start_daemon, scratch, uid):
    home, prefix = with_home(scratch, uid)
    on_host("""mkdir -p .pyenv/shims .nvm/bin .cargo/bin .ssh
               for tool in .pyenv/shims/a .nvm/bin/b .cargo/bin/c; do
                   echo "echo $tool" >$tool; chmod +x $tool
               done
               touch .cargo/credentials.toml .ssh/id notes""", home, uid)
    before = on_host("find .", home)
    client = start_daemon(prefix=prefix).connect(uid)
    path = f"{home}/.pyenv/shims:{home}/.nvm/bin:{home}/.cargo/bin:{SYSTEM_PATH}"
    assert succeeds(client, "a; b; c", caller_env={"PATH": path}).split() == [
        ".pyenv/shims/a", ".nvm/bin/b", ".cargo/bin/c"]
    assert sorted(succeeds(client, "cd; touch new .cargo/new; find . -type f").split()) == [
        "./.cargo/bin/c", "./.cargo/new", "./.nvm/bin/b", "./.pyenv/shims/a", "./new"]
    assert "Read-only" in fails(client, "touch ~/.cargo/bin/c")
    assert on_host("find . -path ./.local -prune -o -print; ls .local/*", home) == \
        before + "sandglass\n"


@pytest.mark.kernel
def test_the_small_things_work(caller, uid):
    assert succeeds(caller, "whoami") == pwd.getpwuid(uid).pw_name + "\n"
    assert socket.gethostname().split(".")[0] in succeeds(caller, "hostname -f")
    assert caller.run("echo x >/dev/stderr; echo y >/dev/stdout")["text"] == "x\ny\n"
    assert succeeds(caller, "cat <(echo x) /dev/stdin", stdin="y") == "x\ny"
    assert succeeds(caller, "script -qc tty /dev/null").strip() == "/dev/pts/0"
    assert succeeds(caller, "nproc") == f"{len(os.sched_getaffinity(0))}\n"
    succeeds(caller, "for d in /tmp /var/tmp /dev/shm; do cp /bin/true $d && $d/true || exit; done")
    succeeds(caller, ["perl", "-e", """mkdir "a"; mkdir "b"; open F, ">a/f";
                                       link("a/f", "b/g") and rename("a/f", "b/f") or die $!"""])


@pytest.mark.host
def test_a_user_and_a_host_that_the_files_do_not_list_have_names(start_daemon, scratch):
    (scratch / "hosts").write_text("127.0.0.1 localhost")
    daemon = start_daemon(prefix=after_mounting(f"mount --bind {scratch}/hosts /etc/hosts"))
    names = succeeds(daemon.connect(54321), "whoami && id -gn && hostname -f && touch ~/a")
    assert names.split() == ["54321", "54321", socket.gethostname()]


def test_a_server_and_its_client_meet_on_loopback_and_on_a_socket_file(caller):
    assert succeeds(caller, ["perl", "-MIO::Socket", "-e", """
        $s = IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1:80") or die $!;
        IO::Socket::INET->new("localhost:80")->print("tcp "); print $s->accept->getline;
        $s = IO::Socket::UNIX->new(Listen => 1, Local => "socket") or die $!;
        IO::Socket::UNIX->new("socket")->print("unix"); print $s->accept->getline;
        """]) == "tcp unix"


@pytest.mark.host
def test_a_resolv_conf_linked_into_run_resolves_and_the_rest_stays_hidden(start_daemon, scratch):
    on_host("""mkdir -p etc run/resolve; cp /etc/passwd /etc/group etc
               ln -s ../run/resolve/stub.conf etc/resolv.conf
               echo nameserver 127.0.0.53 >run/resolve/stub.conf
               touch run/other run/resolve/other""", scratch)
    client = start_daemon(prefix=after_mounting(
        f"mount --bind {scratch}/run /run; mount --bind {scratch}/etc /etc")).client
    assert succeeds(client, "cat /etc/resolv.conf; find /run -type f", profile="online") == (
        "nameserver 127.0.0.53\n/run/resolve/stub.conf\n")


@pytest.mark.host
def test_files_belong_to_the_caller_and_no_placeholder_appears(start_daemon, workspace, uid):
    os.chown(workspace, uid, uid)
    policy = profile(hidden_paths=[workspace / ".env"], read_only_paths=[workspace / "a/b"])
    assert succeeds(start_daemon(policy).connect(uid), "ls -A; touch made") == ""
    assert os.listdir(workspace) == ["made"]
    made = (workspace / "made").stat()
    assert (made.st_uid, made.st_gid) == (uid, uid)


@pytest.mark.host
def test_a_workspace_works_under_the_home_behind_links_and_with_spaces(start_daemon, scratch, uid):
    home, prefix = with_home(scratch, uid)
    on_host("mkdir -p 'my work/é x' other; ln -s other/../'my work' link", home, uid)
    (scratch / "absolute").symlink_to(home / "link")
    client = start_daemon(prefix=prefix).connect(uid)
    real = home / "my work/é x"
    for number, spelled in enumerate([real, home / "link/é x", scratch / "absolute/é x"]):
        assert succeeds(client, f"touch '{spelled}/{number}'; pwd -P", workspace=spelled) == (
            f"{real}\n")
    assert sorted(os.listdir(real)) == ["0", "1", "2"]


@pytest.mark.host
def test_a_home_that_does_not_exist_works_behind_a_link(start_daemon, scratch):
    real = folder_for(0, scratch / "real")
    home, prefix = with_home(scratch, NOBODY)
    home.rmdir()
    home.symlink_to(real / "absent")
    client = start_daemon(prefix=prefix).connect(NOBODY)
    assert succeeds(client, "cd && touch a && pwd -P") == f"{real}/absent\n"
    assert os.listdir(real) == []


@pytest.mark.kernel
def test_mounts_inside_the_workspace_are_there(start_daemon, workspace):
    inner = folder_for(0, workspace / "inner")
    daemon = start_daemon(prefix=after_mounting(f"mount -t tmpfs none {inner}; touch {inner}/a"))
    assert stdout(daemon.connect(NOBODY).run("touch inner/b; ls inner")) == "a\nb\n"


@pytest.mark.host
def test_a_job_keeps_the_limit_on_open_files_that_the_daemon_started_with(start_daemon):
    client = start_daemon(prefix=["prlimit", "--nofile=777:4000"]).client
    assert succeeds(client, "ulimit -Sn; ulimit -Hn") == "777\n4000\n"
