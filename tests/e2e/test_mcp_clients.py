"""The official npm clients do a real task through `sandglass mcp`, in each protocol revision."""

import shutil
import subprocess

import pytest

from harness import BUILD, PATIENCE, ROOT, environment
from mcp_host import HANDSHAKE, STATELESS

pytestmark = pytest.mark.host


@pytest.mark.parametrize("client, revision", [
    ("sdk", HANDSHAKE), ("auto", STATELESS), ("legacy", HANDSHAKE)])
def test_a_host_builds_serves_meets_a_hang_and_cleans_up(client, revision, daemon, scratch,
                                                         workspace):
    modules = BUILD / "mcp-clients/node_modules"
    assert modules.is_dir(), "run `make mcp-clients` first"
    (scratch / "node_modules").symlink_to(modules)
    script = shutil.copy(ROOT / "tests/e2e/mcp_clients/host.mjs", scratch)
    done = subprocess.run([shutil.which("node"), script, client, BUILD / "sandglass", "mcp",
                           "--socket", daemon.socket, "--workspace", workspace, "--stall", "2s"],
                          env=environment(), capture_output=True, text=True, timeout=3 * PATIENCE)
    assert (done.returncode, done.stdout) == (0, revision + "\n"), done.stderr
    assert list(workspace.iterdir()) == []
    assert daemon.client.call("job.list")["jobs"] == []
    assert daemon.client.call("sandbox.list")["sandboxes"] == []
