"""What a job takes from its caller, beside the uid."""

import json
import os
import stat
import subprocess

import pytest

from harness import BUILD, NOBODY, as_user, environment
from sandboxing import folder_for

MAKE = "echo >file; mkdir folder"


def modes_in(workspace):
    return [stat.S_IMODE((workspace / name).stat().st_mode) for name in ("file", "folder")]


@pytest.mark.parametrize("mask", [0o077, 0o002])
@pytest.mark.parametrize("options", [[], ["--in", "dev"], ["--profile", "unconfined"]])
def test_a_job_has_its_callers_umask(cli, daemon, workspace, uid, mask, options):
    os.chown(workspace, uid, uid)
    for _ in range(3):  # so that a sandbox is built ahead, or open, for another umask
        assert cli("run", *options, "true", daemon=daemon, uid=uid, umask=0o022).returncode == 0
    assert cli("run", *options, "-c", MAKE, daemon=daemon, uid=uid, umask=mask).returncode == 0
    assert modes_in(workspace) == [0o666 & ~mask, 0o777 & ~mask]


def test_a_private_daemons_job_has_the_umask_and_its_own_files_do_not(cli, scratch, workspace):
    assert cli("run", "-c", MAKE, umask=0).returncode == 0
    assert modes_in(workspace) == [0o666, 0o777]
    assert not any(path.stat().st_mode & 0o022 for path in
                   [scratch / "state", *(scratch / "state").iterdir()])


@pytest.mark.root
def test_under_sudo_a_stdio_caller_cannot_ask_for_root_by_any_name(scratch, workspace):
    link = scratch / "my tools"
    link.symlink_to(BUILD)
    request = {"jsonrpc": "2.0", "id": 1, "method": "job.run",
               "params": {"argv": ["id", "-u"], "user": "root"}}
    sudo = environment(SUDO_UID=str(NOBODY), SUDO_COMMAND=f"{link}/sandglassd --stdio")

    def answer(*options):
        command = [link / "sandglassd", "--stdio", "--state-dir", scratch / "state", *options]
        return json.loads(subprocess.check_output(command, input=json.dumps(request) + "\n",
                                                  text=True, env=sudo, cwd=workspace))["result"]

    assert answer()["reason"] == "denied"
    assert answer("--private")["text"] == "0\n"


@pytest.mark.root
def test_a_stdio_callers_limit_on_files_does_not_keep_its_job_out_of_the_audit_log(scratch,
                                                                                   workspace):
    request = {"jsonrpc": "2.0", "id": 1, "method": "job.run", "params": {"argv": ["true"]}}
    subprocess.run(["prlimit", "--fsize=1:", BUILD / "sandglassd", "--stdio", "--state-dir",
                    scratch / "state"], input=json.dumps(request) + "\n", text=True, check=True,
                   env=environment(SUDO_UID=str(NOBODY)), cwd=workspace, capture_output=True)
    assert json.loads((scratch / "state/audit.jsonl").read_text())["uid"] == NOBODY


@pytest.mark.root
def test_a_client_sends_nothing_to_a_socket_that_another_user_serves(cli, scratch):
    path = folder_for(NOBODY, scratch / "theirs") / "socket"
    serve = ("import socket, sys; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); "
             "s.listen(); print(flush=True); print(s.accept()[0].recv(99))")
    with subprocess.Popen(["/usr/bin/python3", "-c", serve, path], stdout=subprocess.PIPE,
                          text=True, **as_user(NOBODY)) as listener:
        listener.stdout.readline()
        done = cli("run", "--socket", path, "true")
        assert done.returncode == 125 and "another user" in done.stderr
        assert listener.stdout.read() == "b''\n"
