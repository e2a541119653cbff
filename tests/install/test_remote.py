"""A remote machine through a real ssh and sudo, both on the overlay's own loopback."""

import json
import os
import shutil
import subprocess
import uuid

import pytest

from harness import BUILD, PATIENCE, ROOT, processes_with, wait_until
from manual import the_block

OPERATING = "docs/operating.md"

# Moves 3 MB through ssh, then leaves the shell line in argv[1] running until stdin ends.
SSH_PROGRAM = r"""#include <sandglass.h>
#include <stdio.h>
int main(int argc, char **argv)
{
    const char *ssh[] = {"ssh", "buildhost", "sudo", "sandglassd", "--stdio", NULL};
    struct sandglass *client = sandglass_new();
    struct sandglass_message *result;
    char job[200];
    size_t length = 0;

    snprintf(job, sizeof(job), "{\"command\": \"%s\"}", argv[argc - 1]);
    if (sandglass_connect_command(client, ssh) < 0 ||
        sandglass_run_shell(client, "printf $(whoami) >&2; head -c 3000000 /dev/urandom", NULL,
                            &result) < 0 ||
        sandglass_send(client, "job.run", job) < 0)
        return puts(sandglass_error(client)), 1;
    sandglass_get_bytes(result, "raw.stdout", &length);
    printf("%s %zu\n", sandglass_get_string(result, "raw.stderr.data"), length);
    fflush(stdout);
    getchar();
    sandglass_free(client);
}
"""


def start_sshd(machine, user):
    """An sshd on the machine's own loopback, which `user` reaches as `buildhost`."""
    folder = machine.folder
    if not os.path.exists("/usr/sbin/sshd"):
        shutil.copytree(BUILD / "sshd", folder / "sshd")
        machine.run("for deb in sshd/*.deb; do dpkg --fsys-tarfile $deb | "
                    "tar -xC / --keep-directory-symlink; done")
    machine.run("getent passwd sshd || useradd --system sshd; mkdir /run/sshd\n"
                "ssh-keygen -q -t ed25519 -N '' -f host_key")
    machine.run(f"""mkdir -m 700 /home/{user}/.ssh; cd /home/{user}/.ssh
        ssh-keygen -q -t ed25519 -N '' -f id_ed25519; cp id_ed25519.pub authorized_keys
        echo "127.0.0.1 $(cat {folder}/host_key.pub)" >known_hosts
        printf 'Host buildhost\\nHostName 127.0.0.1\\nBatchMode yes\\n' >config""", user)
    sshd = machine.start(f"/usr/sbin/sshd -D -e -f /dev/null -h {folder}/host_key "
                         "-o ListenAddress=127.0.0.1 -o StrictModes=no", stderr=subprocess.PIPE)
    assert "listening" in sshd.stderr.readline()


@pytest.fixture
def remote(installed):
    """The user `agent` can reach a daemon through ssh, set up as docs/operating.md says."""
    installed.add_user("agent")
    installed.add_sudo_rule(the_block(OPERATING, "NOPASSWD").text)
    start_sshd(installed, "agent")
    return installed


def test_a_remote_daemon_over_ssh_runs_jobs_as_the_user_who_logged_in(remote):
    ssh = remote.start("ssh buildhost sudo sandglassd --stdio", "agent",
                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def run(**params):
        params.update(command="whoami", workspace=f"{remote.folder}/agent")
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "job.run", "params": params}),
              file=ssh.stdin, flush=True)
        return json.loads(ssh.stdout.readline())

    assert run()["result"]["text"] == "agent\n"
    as_root = run(user="root")
    assert "error" in as_root or as_root["result"]["reason"] == "denied"
    ssh.stdin.close()
    assert ssh.wait() == 0


def test_the_library_runs_jobs_over_ssh_and_freeing_it_ends_them(remote):
    (remote.folder / "program.c").write_text(SSH_PROGRAM)
    remote.run("cc -o program program.c $(pkg-config --cflags --libs sandglass)")
    marker = f"sleep {uuid.uuid4().int % 10**9}"
    program = remote.start(f"./program '{marker}'", "agent", stdin=subprocess.PIPE,
                           stdout=subprocess.PIPE)
    assert program.stdout.readline() == "agent 3000000\n"
    wait_until(lambda: set(processes_with(marker)) - {program.pid}, "the job")
    program.stdin.close()
    assert program.wait(PATIENCE) == 0
    wait_until(lambda: not processes_with(marker), "the job to end")


def test_the_python_client_runs_jobs_over_ssh_and_its_death_ends_them(remote):
    shutil.copytree(ROOT / "tools/python/sandglass", remote.folder / "sandglass")
    marker = f"sleep {uuid.uuid4().int % 10**9}"
    (remote.folder / "program.py").write_text(f"""import sandglass
client = sandglass.Client(command=["ssh", "buildhost", "sudo", "sandglassd", "--stdio"])
box = client.open_sandbox(workspace="{remote.folder}/agent")
box.write_file("/tmp/a", bytes(range(256)) * 12000)
print(box.run("whoami; wc -c </tmp/a")["text"].split(), flush=True)
box.run("{marker}")""")
    program = remote.start("python3 -B program.py", "agent", stdout=subprocess.PIPE)
    assert program.stdout.readline() == "['agent', '3072000']\n"
    wait_until(lambda: processes_with(marker), "the job")
    program.kill()
    wait_until(lambda: not processes_with(marker), "the job to end")


def test_the_manuals_request_goes_through_ssh(remote):
    answer = remote.run(the_block(OPERATING, "ssh buildhost").text, "agent")
    assert json.loads(answer)["result"]["text"] == "agent\n"


def test_the_sudo_rule_allows_no_other_arguments(remote):
    line = "ssh buildhost sudo sandglassd --stdio"
    remote.run(line, "agent")
    assert "password is required" in remote.run(f"{line} --state-dir state", "agent", status=1)


@pytest.mark.parametrize("folder", ["my tools", "tools", "a\tb", "x --private"])
def test_the_sudo_rule_gives_no_root_however_the_daemon_is_named(installed, folder):
    installed.add_user("agent")
    rule = the_block(OPERATING, "NOPASSWD").text
    installed.add_sudo_rule(rule)
    request = {"jsonrpc": "2.0", "id": 1, "method": "job.run", "params": {"argv": ["whoami"]}}
    answer = installed.run(f"""ln -s {os.path.dirname(rule.split()[-2])} ~/'{folder}'; cd agent
        echo '{json.dumps(request)}' | sudo ~/'{folder}'/sandglassd --stdio""", "agent")
    assert json.loads(answer)["result"]["text"] == "agent\n"


def test_the_manuals_mcp_server_runs_over_ssh(remote):
    remote.run("usermod -aG sandglass agent; install -d -o agent /home/agent/app")
    remote.start_daemon()
    server = json.loads(the_block(OPERATING, '"command": "ssh"').text)
    host = remote.mcp_host([server["command"], *server["args"]], "agent")
    assert host.call("run", command="whoami; pwd")["output"] == "agent\n/home/agent/app\n"
    assert host.close() == 0
