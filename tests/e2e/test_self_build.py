"""The project builds itself inside its own sandbox."""

import shutil
import subprocess

import pytest

from harness import ROOT


@pytest.mark.host
@pytest.mark.timeout(600)
@pytest.mark.slow
def test_a_fresh_copy_of_the_project_builds_in_the_sandbox(cli, workspace):
    shutil.copytree(ROOT, workspace, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns(".*", "build", "node_modules"))
    done = cli("run", "--", "make", timeout=600)
    assert (done.returncode, done.stderr) == (0, "")
    for program in ("sandglass", "sandglassd"):
        version = subprocess.check_output([workspace / "build" / program, "--version"], text=True)
        assert version.startswith(f"{program} ")
