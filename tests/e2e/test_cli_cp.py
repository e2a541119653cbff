"""`sandglass cp`, and what a hostile sandbox can send it."""

import base64
import json
import os
import random
import signal
import socket
import struct
import subprocess

import pytest

from harness import PATIENCE, wait_until
from sandboxing import folder_for, on_host, succeeds

pytestmark = pytest.mark.host

LISTING = r"find . -printf '%p %y %m %l\n' -type f -exec sha256sum {} + | cat -v | sort"


@pytest.fixture
def here(scratch, uid):
    return folder_for(uid, scratch / "here")


@pytest.fixture
def cp(cli, daemon, caller, here, uid):
    caller.call("sandbox.open", name="dev", workspace=caller.workspace, hidden_paths=["secret"])

    def run(*args, status=0, **options):
        done = cli("cp", *args, daemon=daemon, uid=uid, cwd=here, **options)
        assert options.get("popen") or done.returncode == status, done.stderr
        return done
    return run


def test_folder_goes_in_and_comes_out_as_it_was(cp, caller, here, uid):
    on_host(r"""mkdir -p tree/{empty,a/b,locked}; cd tree; head -c 3000000 /dev/urandom >a/b/big
            echo x >$'\xff\n-'; : >nothing; echo x >run; chmod 775 run; echo x >locked/f
            chmod 400 locked/f; chmod 555 locked; ln -s /etc/passwd link; ln -s a to-folder""",
            here, uid)
    expected = on_host(LISTING, here / "tree")
    cp("tree", "dev:/tmp")
    assert succeeds(caller, f"cd /tmp/tree; {LISTING}", sandbox="dev") == expected
    assert cp("dev:/tmp/tree", "back", umask=0).stderr == ""
    assert on_host(LISTING, here / "back") == expected


def test_destination_is_read_as_cp_reads_it(cp, here, workspace, uid):
    on_host("mkdir d; echo 1 >d/f; echo 2 >g; echo 3 >a:b", here, uid)
    for args in (["g", "dev:"], ["g", "dev:h"], ["d", "dev:e"], ["d/", "dev:e"], ["d/.", "dev:"],
                 ["g", "./a:b", "dev:e"]):
        cp(*args)
    assert on_host("find . -type f | sort", workspace).split() == [
        "./e/a:b", "./e/d/f", "./e/f", "./e/g", "./f", "./g", "./h"]
    cp("dev:h", "dev:e/d", "d")
    assert on_host("cat h d/f", here / "d") == "2\n1\n"
    for args in (["g", "dev:none/"], ["d", "g", "dev:none"], ["dev:g", "none/"], ["d", "dev:g"]):
        cp(*args, status=125)
    assert not (workspace / "none").exists() and not (here / "none").exists()


def test_dash_is_stdin_or_stdout(cp):
    data = random.Random(1).randbytes(3_000_000)
    cp("-", "dev:/tmp/f", input=data, text=False)
    assert cp("dev:/tmp/f", "-", text=False).stdout == data
    assert "Is a directory" in cp("dev:/tmp", "-", status=125).stderr
    with open("/dev/full", "w") as full:
        assert "No space left" in cp("dev:/tmp/f", "-", stdout=full, status=125).stderr


def test_folder_copied_into_itself_is_copied_once(cp, workspace, uid):
    on_host("mkdir -p a/z; head -c 3000000 /dev/zero >a/f", workspace, uid)
    cp(workspace / "a", "dev:a/z")
    cp("dev:a/z", workspace / "a/z/a")
    assert on_host("find . -type f | sort", workspace).split() == ["./a/f", "./a/z/a/f",
                                                                   "./a/z/a/z/a/f"]


def test_what_is_left_out_is_named_safely_and_the_rest_arrives(cp, caller, here, workspace, uid):
    on_host(r"echo s >secret; echo x >f; chmod 6755 f; mkdir d; chmod 3777 d; mkfifo $'\e[2J\n'",
            workspace, uid)
    said = cp("dev:", "out", status=125).stderr
    assert r"./\x1b[2J\n: it is a FIFO" in said and "\x1b" not in said
    assert "secret: it is hidden on purpose" in said and "the copy lacks 2 entries" in said
    assert on_host("stat -c '%n %a' *", here / "out") == "d 755\nf 755\n"
    os.mkfifo(here / "out/fifo")
    assert "out/fifo: it is a FIFO" in cp("out", "dev:/tmp", status=125).stderr
    assert succeeds(caller, "ls /tmp/out", sandbox="dev") == "d\nf\n"


def test_links_at_the_destination_are_never_written_through(cp, here, workspace, uid):
    on_host("mkdir -p d/sub; echo new | tee d/f d/sub/f", workspace, uid)
    on_host("mkdir -p mine out; echo old >mine/f; ln -s mine/f file; ln -s mine folder;"
            "ln -s ../mine/f out/f; ln -s ../mine out/sub", here, uid)
    for args in (["dev:d/f", "file"], ["dev:d/f", "folder"], ["dev:d/.", "folder"],
                 ["dev:d/f", "out"]):
        assert "symbolic link" in cp(*args, status=125).stderr
    assert "a link is in the folder's place" in cp("dev:d/.", "out", status=125).stderr
    (here / "out/sub").unlink()
    cp("dev:d/.", "out")
    assert on_host("cat mine/* out/f", here) == "old\nnew\n"
    cp("dev:d/f", "folder/")
    assert (here / "mine/f").read_text() == "new\n"


def test_interrupted_copy_in_leaves_the_old_file(cp, workspace, uid):
    on_host("echo old >f", workspace, uid)
    with cp("-", "dev:f", popen=True, stdin=subprocess.PIPE) as process:
        wait_until(lambda: len(os.listdir(workspace)) == 2, "the temporary file")
        process.kill()
    wait_until(lambda: os.listdir(workspace) == ["f"], "its removal")
    assert (workspace / "f").read_text() == "old\n"


@pytest.mark.parametrize("args, expected", [
    (["a", "b"], "one side must be NAME:PATH"),
    (["dev:a", "dev:b"], "only one side"),
    (["-", "a", "dev:"], "cannot go with several"),
    (["dev:a", ""], "a path is empty"),
    (["absent", "dev:"], "cannot read absent: No such file"),
    (["/dev/zero", "dev:"], "it is a device"),
    (["dev:a", "b"], 'there is no sandbox "dev"'),
])
def test_mistake_gets_one_line_that_names_it(cli, daemon, args, expected):
    done = cli("cp", *args, daemon=daemon)
    assert (done.returncode, done.stderr.count("\n")) == (125, 1) and expected in done.stderr


def record(kind, payload=b"", mode=0o644):
    return kind.encode() + struct.pack(">HI", mode, len(payload)) + payload


def file(name, mode=0o644):
    return record("F", name, mode) + record("B", b"evil") + record("E")


def folder(name, *entries):
    return record("D", name, 0o7777) + b"".join(entries) + record("E")


@pytest.fixture
def sent(cli, scratch, workspace):
    """Copies dev:x to the workspace, from a stand-in for a daemon whose sandbox sends `archive`."""
    def run(archive, meanwhile=None):
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(str(scratch / "socket"))
            server.listen()
            server.settimeout(PATIENCE)
            process = cli("cp", "--socket", scratch / "socket", "dev:x", ".", popen=True)
            with server.accept()[0] as connection, connection.makefile() as lines:
                data = base64.b64encode(b"sandglass archive 1\n" + archive).decode()
                piece = {"id": "job", "data": data, "encoding": "base64", "eof": not meanwhile}
                answer = {"jsonrpc": "2.0", "id": json.loads(lines.readline())["id"]}
                connection.sendall(json.dumps({**answer, "result": piece}).encode() + b"\n")
                if meanwhile:
                    meanwhile(process)
                process.communicate(timeout=PATIENCE)
        (scratch / "socket").unlink()
        return process.returncode
    return run


def test_hostile_archive_stays_inside_the_destination(sent, scratch, workspace):
    outside = os.fsencode(scratch)
    for archive in (folder(b"x", file(b"../evil")), folder(b"x", file(outside + b"/evil")),
                    folder(b"x", folder(b"..", file(b"evil"))), folder(b"x", folder(b".")),
                    folder(b"x", record("L", b"l\0" + outside), folder(b"l", file(b"evil"))),
                    folder(b"x", file(b"a\0b")), record("L", b"x\0" + outside),
                    folder(b"x") + file(b"evil"), record("D", b"d") * 300, b"\xff" * 99):
        assert sent(archive) == 125, archive
    assert sent(folder(b"evil", record("L", b"m\0" + outside + b"/evil"), file(b"m", 0o6755))) == 0
    assert os.listdir(workspace) == ["x"]
    assert on_host("find . -name evil -o -perm /7000", scratch) == ""


def test_copy_out_that_is_cut_short_or_interrupted_leaves_the_old_file(sent, workspace):
    def interrupt(process):
        wait_until(lambda: len(os.listdir(workspace)) == 2, "the temporary file")
        process.terminate()

    (workspace / "x").write_text("old")
    half = record("F", b"x") + record("B", b"half")
    assert (sent(half), sent(half, interrupt)) == (125, -signal.SIGTERM)
    assert on_host("ls -A; cat x", workspace) == "x\nold"


def test_what_is_copied_out_is_under_the_umask(cp, caller, here):
    succeeds(caller, "mkdir -m 777 /tmp/d; install -m 777 /dev/null /tmp/d/f", sandbox="dev")
    cp("dev:/tmp/d", ".", umask=0o077)
    assert [(here / name).stat().st_mode & 0o777 for name in ("d", "d/f")] == [0o700, 0o700]
