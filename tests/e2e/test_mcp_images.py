"""The MCP tool `view_image`."""

import base64
import os
import subprocess

import pytest

from mcp_host import Host
from sandboxing import profile

pytestmark = pytest.mark.host

PNG = b"\x89PNG\r\n\x1a\n"
LIMIT = 7 << 19


@pytest.fixture
def serve(cli):
    hosts = []

    def start(daemon, *args, **options):
        hosts.append(Host(cli("mcp", *args, daemon=daemon, popen=True, stdin=subprocess.PIPE,
                              **options)))
        return hosts[-1]
    yield start
    for host in hosts:
        assert host.close() == 0, host.process.stderr.read()


def view(host, path):
    result = host.result(host.begin("view_image", path=path))
    assert not result["isError"] and "structuredContent" not in result, result
    _, image = result["content"]
    assert image["type"] == "image"
    return image["mimeType"], base64.b64decode(image["data"], validate=True)


def refusal(host, **arguments):
    report = host.call("view_image", **arguments)
    assert report["failed"]
    return report["text"]


def test_model_sees_what_a_job_left_in_its_private_tmp(serve, daemon, workspace, uid):
    os.chown(workspace, uid, uid)
    host = serve(daemon, uid=uid)
    for kind, start in (("png", PNG), ("jpeg", b"\xff\xd8\xff\xe0"), ("gif", b"GIF89a"),
                        ("webp", b"RIFF\x10\0\0\0WEBPVP8L")):
        data = start + bytes(range(256))
        host.call("run", command="base64 -d >/tmp/shot.txt", stdin=base64.b64encode(data).decode())
        assert view(host, "/tmp/shot.txt") == (f"image/{kind}", data)


def test_what_cannot_be_shown_is_explained(serve, daemon, workspace):
    for name, size in (("fits", LIMIT), ("over", LIMIT + 1), ("huge", 1 << 40), ("secret", 99)):
        (workspace / name).write_bytes(PNG)
        os.truncate(workspace / name, size)
    (workspace / "text.png").write_text("<svg/>")
    (workspace / "empty.png").touch()
    os.mkfifo(workspace / "fifo")
    host = serve(daemon, "--hide", "secret")
    assert len(view(host, "fits")[1]) == LIMIT
    for path, cause in (("over", "limit of 3.5 MiB"), ("huge", "limit of 3.5 MiB"),
                        ("text.png", "not a PNG"), ("empty.png", "not a PNG"), ("fifo", "FIFO"),
                        ("secret", "hidden"), ("absent", "No such file")):
        assert cause in refusal(host, path=path)
    assert 'needs the argument "path"' in refusal(host)
    assert {daemon.client.result(job["id"])["reason"]
            for job in daemon.client.call("job.list", all=True)["jobs"]
            if job["command"].endswith("huge")} == {"cancelled"}


def test_image_is_read_after_the_sandbox_has_closed_and_with_none(serve, daemon, workspace):
    (workspace / "f").write_bytes(PNG + b"x")
    host = serve(daemon)
    host.call("run", command="true")
    (sandbox,) = daemon.client.call("sandbox.list")["sandboxes"]
    daemon.client.call("sandbox.close", name=sandbox["name"])
    assert view(host, "f") == view(serve(daemon, "--profile", "unconfined"), "f")
    assert "/tmp" in " ".join(host.call("run", command="true")["notes"])


def test_policy_binds_the_tool_as_it_binds_the_shell(serve, start_daemon, workspace):
    (workspace / "f").write_bytes(PNG + b"x")
    host = serve(start_daemon(profile(tools=["node_exec"])))
    assert "view_image" not in str(host.result(host.send("tools/list")))
    assert 'tool "shell" is not in' in refusal(host, path="f")
    host = serve(start_daemon("[tools.shell]\napproval = true\n"), "--wait", "100ms")
    assert "approval" in refusal(host, path="f")
