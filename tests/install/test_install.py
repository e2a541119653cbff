"""Sandglass works once installed, from the package or from a clone, with the build tree gone."""

import json
import os
import shutil
import subprocess

import pytest

from harness import BUILD, ROOT, environment, wait_until

PROGRAM = r"""#include <sandglass.h>
#include <stdio.h>
int main(void)
{
    struct sandglass *client = sandglass_new();
    struct sandglass_message *result;

    if (sandglass_connect(client, NULL, SANDGLASS_ALLOW_PRIVATE) < 0 ||
        sandglass_run_shell(client, "echo linked", NULL, &result) < 0)
        return puts(sandglass_error(client)), 1;
    fputs(sandglass_get_string(result, "text"), stdout);
    sandglass_free(client);
}
"""


def make(*arguments, folder=ROOT):
    subprocess.run(["make", f"-j{os.cpu_count()}", *arguments], cwd=folder, env=environment(),
                   check=True, umask=0o077)


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def check_the_main_job(machine, setup="", user=None):
    """A silent, busy job finishes, and a hung one is stopped and explained."""
    run = f"{setup}\ncd {user or '$(mktemp -d -p .)'}\nsandglass run --stall 1s"
    assert machine.run(f"{run} -c 'timeout 3 sha256sum /dev/zero; echo built'", user) == "built\n"
    result = json.loads(machine.run(f"{run} --json -c 'echo started; flock a flock a true'", user,
                                    status=123))
    assert (result["text"], result["diagnosis"]["kind"]) == ("started\n", "lock")


def check_the_library(machine, setup=""):
    (machine.folder / "program.c").write_text(PROGRAM)
    assert machine.run(f"""{setup}
        cc -o program program.c $(pkg-config --cflags --libs sandglass)
        ldd program | grep -c libsandglass.so.0
        ./program""") == "1\nlinked\n"


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_a_clone_installs_and_works_once_the_clone_is_gone(machine, scratch):
    if not (ROOT / ".git").exists():
        pytest.skip("this tree is not a git checkout")
    # The checkout may belong to the user who ran sudo, and git reads this only from a file.
    (scratch / "gitconfig").write_text("[safe]\ndirectory = *\n")
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), scratch / "clone"], check=True,
                   env=environment(GIT_CONFIG_GLOBAL=str(scratch / "gitconfig")))
    make("install", f"PREFIX={scratch}/prefix", folder=scratch / "clone")
    machine.run("make -C clone install; getent group sandglass")
    shutil.rmtree(scratch / "clone")
    check_the_library(machine)
    machine.run("rm /usr/local/bin/sandglass /usr/local/sbin/sandglassd /usr/local/lib/libsandg*")

    setup = ("export PATH=$PWD/prefix/bin:$PATH LD_LIBRARY_PATH=$PWD/prefix/lib "
             "PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig")
    check_the_main_job(machine, setup)
    check_the_library(machine, setup + " PATH=$PWD/prefix/sbin:$PWD/prefix/bin:$PATH")


def test_install_keeps_an_edited_policy_and_uninstall_leaves_only_that(scratch):
    stage = scratch / "a stage"
    arguments = [f"BUILD={BUILD}", f"DESTDIR={stage}"]
    make("install", *arguments)
    assert files_under(stage) >= {
        "etc/logrotate.d/sandglass", *(f"usr/local/{name}" for name in [
            "bin/sandglass", "sbin/sandglassd", "include/sandglass.h", "lib/libsandglass.so.0",
            "lib/systemd/system/sandglass.service", "lib/systemd/system/sandglass.socket",
            "share/man/man1/sandglass.1", "share/man/man8/sandglassd.8",
            "share/bash-completion/completions/sandglass"])}
    assert [path for path in stage.rglob("*") if not path.stat().st_mode & 0o004] == []
    policy = stage / "etc/sandglass/policy.toml"
    policy.write_text("slots = 3\n")
    make("install", *arguments)
    make("uninstall", *arguments)
    assert files_under(stage) == {"etc/sandglass/policy.toml"}
    assert policy.read_text() == "slots = 3\n"


def test_the_package_serves_root_with_no_set_up(installed):
    check_the_main_job(installed)
    check_the_library(installed)
    installed.run("sandglass policy check /etc/sandglass/policy.toml")


def test_the_package_has_a_changelog_and_the_notices_of_what_it_embeds(installed):
    docs = "/usr/share/doc/sandglass"
    version = installed.run("sandglass --version").split()[1]
    # Some images tell dpkg to leave out documentation, so these are read from the package.
    installed.run("dpkg-deb --extract sandglass.deb tree")
    assert installed.run(f"dpkg-parsechangelog -l tree{docs}/changelog.gz -S Version") \
        == version + "\n"
    notices = installed.run(f"cat tree{docs}/copyright")
    assert notices.startswith((ROOT / "LICENSE").read_text())
    for package in ("libc6", "libcap2", "libjansson4", "libstdc++6", "libtomlplusplus-dev"):
        assert installed.run(f"cat /usr/share/doc/{package}/copyright") in notices


def test_the_package_serves_the_members_of_its_group_and_no_others(installed):
    installed.add_user("member", "sandglass")
    installed.add_user("stranger")
    installed.start_daemon()
    check_the_main_job(installed, user="member")
    assert "group" in installed.run("cd stranger; sandglass run true", "stranger", status=125)

    host = installed.mcp_host(["sandglass", "mcp", "--workspace", "member"], "member")
    assert host.call("run", command="whoami")["output"] == "member\n"
    assert host.close() == 0


def test_the_package_keeps_the_policy_until_it_is_purged(installed):
    installed.run("echo 'slots = 3' >/etc/sandglass/policy.toml; sandglass run true")
    installed.run("touch /etc/sandglass/policy.d/mine.toml\n"
                  "dpkg --install sandglass.deb; apt-get --yes remove sandglass")
    assert installed.path("/etc/sandglass/policy.toml").read_text() == "slots = 3\n"
    assert installed.path("/var/lib/sandglass/audit.jsonl").exists()
    installed.run("apt-get --yes purge sandglass; getent group sandglass")
    left = installed.run("find /usr/{bin,sbin,include,lib/systemd} /etc /var/lib "
                         "-ipath '*sandglass*'")
    assert left == "/etc/sandglass\n/etc/sandglass/policy.d\n/etc/sandglass/policy.d/mine.toml\n"


def test_the_units_are_valid_and_the_socket_is_enabled(installed):
    assert installed.run("systemd-analyze verify --man=no sandglass.service sandglass.socket") == ""
    assert installed.run("systemctl --root=/ is-enabled sandglass.socket") == "enabled\n"


def test_logrotate_moves_the_audit_log_and_the_daemon_follows(installed):
    def logged(name, job):
        path = installed.path(f"/var/lib/sandglass/{name}")
        return path.exists() and job in path.read_text()

    def run_job():
        return json.loads(installed.run("sandglass run --json true"))["id"]

    installed.start_daemon()
    before = run_job()
    wait_until(lambda: logged("audit.jsonl", before), "the first line")
    installed.run("logrotate --force /etc/logrotate.d/sandglass")
    after = run_job()
    wait_until(lambda: logged("audit.jsonl", after), "the second line")
    assert logged("audit.jsonl.1", before) and not logged("audit.jsonl", before)
