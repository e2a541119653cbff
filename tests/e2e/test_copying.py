"""Programs that copy and unpack files lose neither data, modes nor times in a job."""

import os
import stat

import pytest

from harness import NOBODY
from sandboxing import fails, on_host, succeeds

STRANGER = 4321
LONG_AGO = 1_000_000_000
MODES = {"configure": 0o755, "notes": 0o604, "folder": 0o715}
PYTHON = "/usr/bin/python3 -I"

COPY_FILE = """#include <filesystem>
int main() { std::filesystem::copy_file("from", "to"); }
"""


@pytest.mark.host
def test_libcxx_copies_a_file(caller, workspace):
    data = os.urandom(300_000)
    (workspace / "from").write_bytes(data)
    (workspace / "copy.cc").write_text(COPY_FILE)
    on_host("clang++ -std=c++17 -stdlib=libc++ copy.cc -o copy", workspace)
    succeeds(caller, ["./copy"])
    assert (workspace / "to").read_bytes() == data


@pytest.mark.parametrize("code", [
    "os.sendfile(1, source, None, 6)",
    "os.splice(source, 1, 6)",
    "r, w = os.pipe(); os.splice(source, w, 6); os.splice(r, 1, 6)",
    "a, b = socket.socketpair(); os.sendfile(a.fileno(), source, None, 6); "
    "os.splice(b.fileno(), 1, 6)",
])
def test_the_kernel_copies_from_the_current_position(client, workspace, code):
    (workspace / "from").write_text("skip copied rest")
    script = f"import os, socket; source = os.open('from', 0); os.read(source, 5); {code}"
    assert succeeds(client, ["/usr/bin/python3", "-ISc", script]) == "copied"


# name: (how the host packs `package`, how the job unpacks it into `out`)
UNPACKERS = {
    "tarfile": ("tar cf a.tar package", f"{PYTHON} -m tarfile -e a.tar out"),
    "shutil": ("tar czf a.tgz package",
               f"""{PYTHON} -c 'import shutil; shutil.unpack_archive("a.tgz", "out")'"""),
    "tar": ("tar cf a.tar package", "tar xf a.tar -C out"),
    "cp": (":", "cp -a package out"),
    "rsync": (":", "rsync -a package out"),
    "unzip": ("zip -qry a.zip package", "unzip -qX a.zip -d out"),
    "cpio": ("find package -depth | cpio -o --quiet >a.cpio", "cd out; cpio -idm <../a.cpio"),
}


@pytest.fixture
def package(workspace):
    """A folder of another user's, with old files of several modes and a symlink."""
    folder = workspace / "package"
    (folder / "folder").mkdir(parents=True)
    (folder / "link").symlink_to("notes")
    for name, mode in MODES.items():
        (folder / name).touch()
        (folder / name).chmod(mode)
        os.utime(folder / name, (LONG_AGO, LONG_AGO))
    on_host(f"chown -hR {STRANGER}:{STRANGER} package", workspace)
    return folder


@pytest.mark.parametrize("profile", ["default", "unconfined"])
@pytest.mark.parametrize("program", UNPACKERS)
@pytest.mark.root
def test_roots_job_keeps_the_modes_and_times_of_another_users_files(client, workspace, package,
                                                                    program, profile):
    pack, unpack = UNPACKERS[program]
    on_host(f"{pack}; mkdir out", workspace)
    assert succeeds(client, f"unset TAR_OPTIONS; ({unpack}) 2>&1 | grep -v ' blocks\\?$'; "
                            "exit ${PIPESTATUS[0]}", profile=profile) == ""
    for name, mode in MODES.items():
        status = (workspace / "out/package" / name).stat()
        assert (stat.S_IMODE(status.st_mode), status.st_mtime, status.st_uid) == (mode, LONG_AGO, 0)
    assert os.readlink(workspace / "out/package/link") == "notes"


@pytest.mark.host
@pytest.mark.root
def test_roots_job_installs_another_users_npm_package(client, workspace, package):
    (package / "package.json").write_text('{"name": "theirs", "version": "1.0.0"}')
    (workspace / "package.json").write_text("{}")
    on_host(f"tar czf a.tgz --owner={STRANGER} --group={STRANGER} package", workspace)
    succeeds(client, "npm install --offline --no-audit ./a.tgz",
             caller_env={"PATH": os.environ["PATH"]})
    assert os.access(workspace / "node_modules/theirs/configure", os.X_OK)


CHOWNS = {
    "chown": "os.chown(path, uid, gid)",
    "lchown": "os.lchown(path, uid, gid)",
    "fchown": "os.fchown(os.open(path, 0), uid, gid)",
    "fchownat": "os.chown(path, uid, gid, dir_fd=os.open('.', 0))",
}


def chown(call, path, uid, gid):
    script = f"import os; path, uid, gid = {path, uid, gid}; {CHOWNS[call]}"
    return ["/usr/bin/python3", "-ISc", script]


@pytest.mark.parametrize("call", CHOWNS)
@pytest.mark.root
def test_root_gives_no_file_away_and_what_an_owner_may_do_is_done(cli, daemon, workspace, call):
    def owner_after(uid, gid):
        done = cli("run", "--", *chown(call, "file", uid, gid), daemon=daemon,
                   extra_groups=[50, 60])
        assert done.returncode == 0, done.stderr
        return (workspace / "file").stat().st_uid, (workspace / "file").stat().st_gid

    (workspace / "file").touch()
    assert owner_after(STRANGER, -1) == owner_after(0, STRANGER) == (0, 0)
    assert owner_after(-1, 60) == (0, 60)
    assert owner_after(0, 50) == owner_after(0, -1) == (0, 50)
    assert owner_after(0, 0) == (0, 0)
    os.chown(workspace / "file", STRANGER, STRANGER)
    assert "not permitted" in fails(daemon.client, chown(call, "file", 0, 0))


@pytest.mark.root
def test_a_plain_user_is_still_told_that_chown_failed(daemon, workspace):
    (workspace / "file").touch()
    os.chown(workspace / "file", NOBODY, NOBODY)
    user = daemon.connect(NOBODY)
    succeeds(user, chown("chown", "file", NOBODY, NOBODY))
    assert "not permitted" in fails(user, chown("chown", "file", STRANGER, -1))


@pytest.mark.parametrize("program", UNPACKERS)
@pytest.mark.root
def test_another_users_setuid_program_does_not_become_roots(client, workspace, package, program):
    pack, unpack = UNPACKERS[program]
    (package / "configure").chmod(0o4755)
    on_host(f"{pack}; mkdir out", workspace)
    client.run(unpack)
    assert not (workspace / "out/package/configure").stat().st_mode & stat.S_ISUID


@pytest.mark.parametrize("call", ["os.chmod('f', mode)", "os.fchmod(os.open('f', 0), mode)",
                                  "os.chmod('f', mode, dir_fd=os.open('.', 0))"])
def test_only_root_is_refused_the_setuid_bit(caller, uid, call):
    succeeds(caller, f"touch f; python3 -c \"import os; mode = 0o1755; {call}\"")
    result = caller.run(["python3", "-c", f"import os; mode = 0o4755; {call}"])
    assert ("PermissionError" in result["text"], result["exit_code"]) == (not uid, int(not uid))
