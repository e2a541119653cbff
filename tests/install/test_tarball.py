"""The tarball works in a root that has none of our libraries, for a user whom only NSS knows."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, PATIENCE, ROOT, environment, wait_until
from internet import echo, internet  # noqa: F401

PROGRAMS = """bash cat diff dirname env find flock getent groupadd id install mkdir mv readlink rm
    setpriv sh sha256sum timeout whoami""".split()
OUR_LIBRARIES = re.compile(
    r"lib(bpf|cap|cares|crypto|dw|elf|gcc_s|http_parser|jansson|md|seccomp|ssl|stdc\+\+|uring|z)\.")
USER, UID, TEAM = "remote", 41234, 41235
# A space, and no place where a program would look by itself.
UNPACKED = "/srv/un packed"
ENTER = """set -e
mount --bind . "$PWD"
cd "$PWD"
for folder in dev proc sys; do mount --rbind /$folder $folder; done
pivot_root . mnt
echo ready
exec cat"""
DEADLOCK = """#include <pthread.h>
pthread_mutex_t till = PTHREAD_MUTEX_INITIALIZER;
int main(void) { for (;;) pthread_mutex_lock(&till); }
"""


def tarball():
    return max(BUILD.glob("sandglass-*.tar.gz"), key=lambda path: path.stat().st_mtime)


def output_of(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE,
                          env=environment()).stdout


class BareRoot:
    """A shell, a few tools and glibc, on the small Internet's host."""

    def __init__(self, folder, network):
        self.folder = folder
        self._fill()
        assert [path for path in folder.rglob("*") if OUR_LIBRARIES.match(path.name)] == []
        shutil.copy(network.resolv_conf, folder / "etc")
        output_of("tar", "-xf", tarball(), "--strip-components=1", "-C", self.path(UNPACKED))
        with network.host.entered():
            self._started = [subprocess.Popen(
                ["unshare", "--mount", "--propagation", "private", "sh", "-c", ENTER], cwd=folder,
                env=environment(), text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)]
        assert self._started[0].stdout.readline() == "ready\n", "could not enter the root"

    def _fill(self):
        for name in ("dev", "etc", "mnt", "proc", "root", "run", "sys", "tmp", "usr/bin", "usr/lib",
                     "usr/lib64", "var/lib/extrausers", f"home/{USER}/work", UNPACKED):
            self.path(name).mkdir(parents=True)
        for name in ("bin", "lib", "lib64"):
            self.path(name).symlink_to(f"usr/{name}")
        self.path("tmp").chmod(0o1777)
        output_of("chown", "-R", f"{UID}:{UID}", self.path(f"home/{USER}"))
        programs = [shutil.which(name, path=environment()["PATH"]) for name in PROGRAMS]
        for program in programs:
            shutil.copy(program, self.path("usr/bin"))
        packaged = output_of("dpkg", "--listfiles", "libc6", "libnss-extrausers")
        wanted = re.findall(r"^/.*/lib(?:m|resolv|nss_extrausers)\.so\.\d$", packaged, re.M)
        for library in {*wanted, *re.findall(r"(/\S+) \(0x", output_of("ldd", *programs))}:
            self.path(library).parent.mkdir(exist_ok=True)
            shutil.copy(library, self.path(library))
        for name, text in {
            "etc/nsswitch.conf": "passwd: files extrausers\ngroup: files extrausers\nhosts: dns\n",
            "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
            "etc/group": "root:x:0:\n",
            "var/lib/extrausers/passwd": f"{USER}:x:{UID}:{UID}::/home/{USER}:/bin/sh\n",
            "var/lib/extrausers/group": f"{USER}:x:{UID}:\nteam:x:{TEAM}:{USER}\n",
        }.items():
            self.path(name).write_text(text)

    def path(self, name):
        return self.folder / name.lstrip("/")

    def _command(self, script, user):
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"] if user else []
        return ["nsenter", "--target", str(self._started[0].pid), "--mount", "--net", *become,
                "env", "--chdir", f"/home/{USER}/work", "bash", "-ec",
                f"PATH=$PATH:'{UNPACKED}/bin'\n{script}"]

    def run(self, script, user=None, status=0):
        done = subprocess.run(self._command(script, user), env=environment(), text=True, input="",
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                              timeout=3 * PATIENCE)
        assert done.returncode == status, done.stdout
        return done.stdout

    def start_daemon(self, line):
        self._started.append(subprocess.Popen(self._command(f"exec {line}", None),
                                              env=environment()))
        wait_until(lambda: self.run("sandglass status >/dev/null 2>&1 && echo up || :"),
                   "the daemon")

    def stop(self):
        for process in reversed(self._started):
            process.terminate()
            process.wait(PATIENCE)


@pytest.fixture
def bare(scratch, internet):  # noqa: F811
    (scratch / "root").mkdir()
    root = BareRoot(scratch / "root", internet)
    yield root
    root.stop()


def check_a_job_and_a_diagnosis(bare, run, user=None):
    assert bare.run(f"{run} --stall 1s -c 'timeout 2 sha256sum /dev/zero; whoami'", user) \
        == f"{USER}\n"
    source = bare.path(f"home/{USER}/work/till.c")
    source.write_text(DEADLOCK)
    subprocess.run(["gcc", "-g", "-o", "till", "till.c"], cwd=source.parent, check=True)
    result = json.loads(bare.run(f"{run} --stall 1s --json ./till", user, status=123))
    assert "till.c:3 in main" in result["diagnosis"]["stacks"]
    return result


def check_the_proxy(bare, network, run, user=None):
    network.serve(echo, 7)
    talk = "-c 'exec 3<>/dev/tcp/%s/7 && echo hello >&3 && read -r line <&3 && echo $line'"
    assert bare.run(f"{run} --allow-host ok.test:7 {talk % 'ok.test'}", user) == "hello\n"
    assert "--allow-host other.test" in bare.run(
        f"{run} --allow-host ok.test:7 {talk % 'other.test'}", user, status=1)


def test_root_runs_it_where_it_was_unpacked(bare, internet):  # noqa: F811
    run = f"sandglass run --user {USER}"
    assert bare.run(f"{run} id -G") == f"{UID} {TEAM}\n"
    assert check_a_job_and_a_diagnosis(bare, run)["isolation"]["sampler"] == "ebpf"
    check_the_proxy(bare, internet, run)


def test_a_plain_user_runs_it_where_it_was_unpacked(bare, internet):  # noqa: F811
    assert check_a_job_and_a_diagnosis(bare, "sandglass run", USER)["isolation"]["rootless"]
    check_the_proxy(bare, internet, "sandglass run", USER)


def test_the_static_command_finds_the_users_store_under_sudo(bare):
    sudo = f"HOME=/root SUDO_UID={UID} SUDO_GID={UID} SUDO_USER={USER} sandglass"
    job = json.loads(bare.run(f"{sudo} run --undo --json -c 'echo new >made; echo >~/.cache/a'"))
    assert "+new\n" in bare.run(f"cd /; {sudo} diff {job['id']}")
    assert f"/home/{USER}/work" in bare.run(f"{sudo} cache list")


def test_a_mistake_in_a_policy_is_named(bare):
    """toml++ throws, and the unwinder finds its tables through old_libc.c."""
    assert "bad.toml:2" in bare.run(
        "printf 'slots = 3\\n[oops' >bad.toml; sandglass policy check bad.toml", status=1)


def test_it_installs_upgrades_and_uninstalls(bare):
    install = f"umask 077; '{UNPACKED}/install.sh'"
    assert "needs root" in bare.run(install, USER, status=1)
    assert "usage" in bare.run(f"{install} --prefix /opt", status=1)
    bare.path(f"{UNPACKED}/share/dropped").touch()
    bare.run(f"{install}; getent group sandglass")
    bare.run("sandglass policy check /etc/sandglass/policy.toml")
    assert bare.path("usr/local/share/dropped").exists()
    policy = bare.path("etc/sandglass/policy.toml")
    policy.write_text('[approvers]\ngroups = ["team"]\n')
    bare.start_daemon("/usr/local/sbin/sandglassd --socket-group team")

    bare.run(f"rm '{UNPACKED}/share/dropped'; {install}")
    assert not bare.path("usr/local/share/dropped").exists()
    assert bare.run("/usr/local/bin/sandglass run whoami", USER) == f"{USER}\n"
    bare.run(f"{install} --uninstall")
    assert bare.run("find /usr/local /etc/logrotate.d ! -type d") == ""
    assert "team" in policy.read_text()
    assert "nothing is installed" in bare.run(f"{install} --uninstall", status=1)


def test_no_program_needs_more_than_the_glibc_that_the_manual_names(scratch):
    floor = re.search(r"glibc 2\.(\d+) or later", (ROOT / "docs/operating.md").read_text())[1]
    output_of("tar", "-xf", tarball(), "--strip-components=1", "-C", scratch)
    proxy = BUILD / "dist/obj/proxy.stripped"
    assert proxy.read_bytes() in (scratch / "sbin/sandglassd").read_bytes()
    needs = output_of("readelf", "--version-info", proxy, *scratch.glob("*bin/*"))
    assert max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", needs))) <= int(floor)


def test_it_has_the_notice_of_every_library_that_the_build_links():
    notices = output_of("tar", "-xOf", tarball(), "--wildcards", "*/NOTICES")
    rules = "".join((ROOT / f"mk/{name}.mk").read_text()
                    for name in ("client", "compile", "launcher", "proxy", "stacks", "tarball"))
    # Only the generator of the filters calls libseccomp.
    names = set(re.findall(r" -l(\w+)\b(?!\+)", rules)) - {"seccomp"}
    assert "crypto" in names
    for name in names:
        archive = Path(output_of("gcc", f"-print-file-name=lib{name}.a").strip()).resolve()
        package = output_of("dpkg", "--search", archive).split(":")[0]
        assert Path(f"/usr/share/doc/{package}/copyright").read_text() in notices, package
    assert Path("/usr/share/common-licenses/LGPL-2.1").read_text() in notices
