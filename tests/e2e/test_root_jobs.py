"""Outside its workspace, root's job reads only what any user could, or what policy names."""

import pytest

from harness import stdout
from sandboxing import after_mounting, fails, profile, succeeds

pytestmark = pytest.mark.root

FILES = """cd /opt
    mkdir -m 700 closed; mkdir closed/project closed/data open
    for file in public private grouped closed/inside closed/data/named open/private; do
        echo $file >$file
    done
    chmod 600 private open/private closed/data/named; chmod 640 grouped"""
SUBMOUNTS = """mkdir /opt/mounted; mount -t tmpfs none /opt/mounted; cd /opt/mounted
    echo mounted/public >public; echo mounted/private >private; chmod 600 private
    touch ../public-file ../private-file
    mount --bind public ../public-file; mount --bind private ../private-file"""
# The first can be idmapped on most kernels. The second is the root of a container, and cannot.
KINDS = {
    "plain": "mount --bind {0}/upper /opt",
    "overlay": "mount -t tmpfs none {0}; cd {0}; mkdir lower upper work; mount -t overlay none "
               "-o lowerdir=lower,upperdir=upper,workdir=work /opt",
}


@pytest.fixture(params=KINDS)
def start(request, start_daemon, scratch):
    """start(policy) gives a daemon that sees files of each mode in /opt."""
    (scratch / "opt/upper").mkdir(parents=True)
    script = "\n".join([KINDS[request.param].format(scratch / "opt"), FILES, SUBMOUNTS])
    return lambda policy="": start_daemon(policy, prefix=after_mounting(script))


READ_ALL = "cd /opt; cat public* private* grouped */inside */*/named */private */public; true"


@pytest.mark.each_kernel
def test_roots_job_reads_only_what_anyone_can(start):
    assert succeeds(start().client, READ_ALL).split() == \
        ["public", "mounted/public", "mounted/public"]


def test_roots_job_reads_what_policy_names(start):
    client = start(profile(read_only_paths=["/opt/private", "/opt/open", "/opt/closed/data"],
                           hidden_paths=["/opt/closed/inside"])).client
    assert set(succeeds(client, READ_ALL).split()) == \
        {"public", "mounted/public", "private", "open/private", "closed/data/named"}


def test_roots_workspace_can_lie_behind_a_closed_system_folder(start):
    client = start(profile(hidden_paths=["/opt/closed/inside"])).client
    assert succeeds(client, "umask 77; echo own >file; cat file; ls ..",
                    workspace="/opt/closed/project") == "own\nproject\n"
    assert "Permission denied" in fails(client, "cat /opt/closed/inside")


def test_nothing_of_the_real_system_that_only_root_can_read_is_readable(client):
    find = "find /etc /var/lib /sys ! -type l ! -perm -o=r -readable; " \
           "find /proc -maxdepth 1 ! -type l ! -perm -o=r -readable; cat /proc/sys/vm/mmap_rnd_bits"
    assert stdout(client.run(find)) == ""
    assert stdout(client.run("cat /proc/sys/net/ipv4/tcp_fastopen_key", profile="online")) == ""
    assert "root:" in succeeds(client, "cat /etc/passwd /sys/devices/system/cpu/online /proc/stat")


def test_ssh_still_trusts_its_settings(start_daemon):
    script = "mount -t tmpfs -o mode=755 none /opt; echo 'Port 2222' >/opt/more; " \
             "mount -t tmpfs -o mode=755 none /etc/ssh; mv /opt/more /etc/ssh; " \
             "echo 'Include /etc/ssh/more' >/etc/ssh/ssh_config"
    client = start_daemon(prefix=after_mounting(script)).client
    assert "port 2222\n" in succeeds(client, "ssh -G example", profile="online")


def test_a_repository_above_the_workspace_uncovers_no_system_folder(start_daemon):
    script = """mount -t tmpfs -o mode=755 none /opt; mkdir -p /opt/site/web; git init -q /opt/site
        echo secret >/opt/site/key; git -C /opt/site add key
        chmod -R go= /opt/site/key /opt/site/.git"""
    read = "cat ../key; git show :key; true"
    client = start_daemon(prefix=after_mounting(script)).client
    assert succeeds(client, read, workspace="/opt/site/web") == ""
    policy = profile(read_only_paths=["/opt/site"])
    client = start_daemon(policy, prefix=after_mounting(script)).client
    assert succeeds(client, read, workspace="/opt/site/web") == "secret\nsecret\n"
