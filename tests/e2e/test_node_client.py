"""The npm package and its adapters. Each exported function in node_client/*.mjs is one test."""

import os
import re
import shutil
import signal
import subprocess
import uuid

import pytest

from harness import BUILD, PATIENCE, ROOT, SYSTEM_PATH, environment, processes_with, wait_until

pytestmark = pytest.mark.host
STAGE = BUILD / "node/sandglass"
CASES = [(path.name, name) for path in sorted(ROOT.glob("tests/e2e/node_client/*.mjs"))
         for name in re.findall(r"^export async function (\w+)", path.read_text(), re.M)]


@pytest.fixture
def node(daemon, workspace):
    """node(script, *args) starts a module in the workspace, where `sandglass` finds the daemon."""
    started = []

    def start(script, *args):
        variables = environment(PATH=f"{BUILD}:{SYSTEM_PATH}", SANDGLASS_SOCKET=str(daemon.socket))
        started.append(subprocess.Popen(
            [shutil.which("node"), "--input-type=module", "-", *args], env=variables, text=True,
            cwd=workspace, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True))
        with started[-1].stdin as source:
            source.write(script)
        return started[-1]
    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("file, name", CASES)
def test_case(node, daemon, file, name):
    """None closes its client: Node must exit all the same, and that must end every job."""
    program = node(f"""import {{ Client }} from "{STAGE}/tools/node/dist/index.js";
        import {{ {name} }} from "{STAGE}/tests/e2e/node_client/{file}";
        await {name}(new Client());
        console.log("ended");""")
    assert (program.wait(3 * PATIENCE), program.stdout.read()) == (0, "ended\n")
    wait_until(lambda: not daemon.client.call("job.list")["jobs"], "its jobs to end")


@pytest.mark.parametrize("ending, printed", [(signal.SIGINT, "cancelled\n"), (signal.SIGKILL, "")])
def test_ctrl_c_spares_the_client_and_a_killed_host_leaves_no_job(node, ending, printed):
    sleep = f"sleep {uuid.uuid4().int % 10**9}"
    program = node(f"""import {{ Client }} from "{STAGE}/tools/node/dist/index.js";
        const stop = new AbortController();
        process.on("SIGINT", () => stop.abort());
        const job = await new Client().start("{sleep}", {{ signal: stop.signal }});
        console.log("started");
        console.log((await job.result()).reason);""")
    assert program.stdout.readline() == "started\n"
    wait_until(lambda: processes_with(sleep), "the job")
    os.killpg(program.pid, ending)
    assert program.stdout.read() == printed
    wait_until(lambda: not processes_with(sleep), "the job to end")
