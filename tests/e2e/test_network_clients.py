"""Real clients, with no proxy variable, reach an allowed name and not another."""

import io
import json
import os
import struct
import subprocess
import tarfile
import zipfile

import pytest

from harness import SYSTEM_PATH, environment, stdout
from internet import blocked_in
from sandboxing import after_mounting, on_host

pytestmark = pytest.mark.host

GO = """package main
import ("io"; "net/http"; "os")
func main() {
    response, err := http.Get(os.Args[1])
    if err != nil { panic(err) }
    io.Copy(os.Stdout, response.Body)
}"""
JAVA = """class Get { public static void main(String[] words) throws Exception {
    var request = java.net.http.HttpRequest.newBuilder(java.net.URI.create(words[0])).build();
    System.out.print(java.net.http.HttpClient.newHttpClient()
        .send(request, java.net.http.HttpResponse.BodyHandlers.ofString()).body());
}}"""


def fill_site(root):
    (root / "hello").write_text("greetings\n")
    on_host("""git init -q source; echo greetings >source/file; git -C source add file
        git -C source -c user.name=t -c user.email=t@example.test commit -qm one
        git clone -q --bare source repo.git; git -C repo.git update-server-info""", root)
    manifest = {"name": "greet", "version": "1.0.0"}
    with tarfile.open(root / "greet.tgz", "w:gz") as archive:
        for name, text in ("package.json", json.dumps(manifest)), ("file", "greetings\n"):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    (root / "greet").write_text(json.dumps({
        "name": "greet", "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**manifest, "dist": {"tarball": "https://ok.test/greet.tgz"}}}}))
    (root / "simple/greet").mkdir(parents=True)
    with zipfile.ZipFile(root / "simple/greet/greet-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greet.txt", "greetings\n")
        wheel.writestr("greet-1.0.dist-info/METADATA", "Name: greet\nVersion: 1.0\n")
        wheel.writestr("greet-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("greet-1.0.dist-info/RECORD", "")


def serve_ssh(internet, root):
    """An ssh server whose one user, git, needs no password."""
    subprocess.run(["dropbearkey", "-t", "ed25519", "-f", root / "key"], check=True,
                   capture_output=True)
    (root / "passwd").write_text(f"git::{os.geteuid()}:{os.getegid()}::{root}:/bin/sh\n")
    command = [*after_mounting(f"mount --bind {root}/passwd /etc/passwd"),
               "dropbear", "-iB", "-r", root / "key"]
    internet.serve(lambda sock: subprocess.run(command, stdin=sock, stdout=sock, env=environment()),
                   22)


def postgres(sock):
    """Enough of the protocol to answer any query with one row."""
    def send(*messages):
        sock.sendall(b"".join(kind + struct.pack("!I", len(body) + 4) + body
                              for kind, body in messages))
    while len(sock.recv(1024)) == 8:  # a request for encryption
        sock.sendall(b"N")
    send((b"R", bytes(4)), (b"Z", b"I"))
    sock.recv(1024)
    send((b"T", b"\0\1word\0" + struct.pack("!IHIhiH", 0, 0, 25, -1, -1, 0)),
         (b"D", b"\0\1\0\0\0\x09greetings"), (b"C", b"SELECT 1\0"), (b"Z", b"I"))
    sock.recv(1024)


CLIENTS = {
    "curl": "curl -sS --cacert ca.pem https://$HOST/hello",
    "git over HTTPS": "git -c http.sslCAInfo=ca.pem clone -q https://$HOST/repo.git $HOST; "
                      "cat $HOST/file",
    "git over ssh": "GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no' "
                    "git clone -q git@$HOST:repo.git $HOST; cat $HOST/file",
    "npm": "npm install --prefix $HOST --cafile ca.pem --registry https://$HOST/ --no-audit "
           "--no-update-notifier greet >&2; cat $HOST/node_modules/greet/file",
    "pip": "/usr/bin/python3 -m pip -q install --cert ca.pem -i https://$HOST/simple/ -t $HOST "
           "--retries 0 --disable-pip-version-check greet; cat $HOST/greet.txt",
    "fetch": "NODE_EXTRA_CA_CERTS=ca.pem node -e 'fetch(process.argv[1]).then(r => r.text())"
             ".then(text => process.stdout.write(text))' https://$HOST/hello",
    "Java": "[ -e Get.class ] || javac Get.java; java Get http://$HOST/hello",
    "Go": "[ -e get ] || go build get.go; SSL_CERT_FILE=ca.pem ./get https://$HOST/hello",
    "psql": "psql -h $HOST -Atc 'select 1'",
}


@pytest.fixture
def site(internet, scratch, workspace):
    root = scratch / "site"
    root.mkdir()
    fill_site(root)
    internet.serve_web(root=root)
    internet.serve(postgres, 5432)
    serve_ssh(internet, root)
    (workspace / "ca.pem").write_text(internet.certificate().read_text())
    (workspace / "get.go").write_text(GO)
    (workspace / "Get.java").write_text(JAVA)


@pytest.mark.parametrize("name", [
    pytest.param(name, marks=[pytest.mark.slow] * (name in ("Go", "Java", "npm")))
    for name in CLIENTS])
def test_a_client_reaches_the_allowed_name_alone(site, online, name):
    client = online().client

    def run(host):
        return client.run("set -e; " + CLIENTS[name], env={"HOST": host, "PATH": SYSTEM_PATH},
                          allow_hosts=["ok.test", "ok.test:22", "ok.test:5432"])
    reached, refused = run("ok.test"), run("other.test")
    assert (stdout(reached), blocked_in(reached)) == ("greetings\n", {}), reached["text"]
    assert refused["exit_code"] != 0 and list(blocked_in(refused)) == ["other.test"]


def test_npm_with_no_network_gives_up_without_retrying(online):
    result = online().client.run(
        "npm install --registry https://packages.example/ --no-update-notifier greet", timeout=60)
    assert result["reason"] == "exited" and "ENOTFOUND" in result["text"], result
    assert list(blocked_in(result)) == ["packages.example"]
