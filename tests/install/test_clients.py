"""The Python and npm packages install with no network, and work where there is no checkout."""

import os
import shutil
import signal
import subprocess

import pytest

from harness import BUILD, ROOT, SYSTEM_PATH
from manual import built, the_block

PAGE = "docs/clients.md"
PACKAGED = ["LICENSE", ".gitignore", "package.json", "tools/node", "tools/python"]


@pytest.fixture
def user(installed):
    """Runs a script in the folder of a user who has both packages, and a repository, in ../from."""
    source = installed.folder / "from"
    (source / "git").mkdir(parents=True)
    subprocess.run(["cp", "-a", "--parents", *PACKAGED, source / "git"], cwd=ROOT, check=True)
    for suffix in ("whl", "tgz"):
        shutil.copy(built(suffix), source)
    shutil.copytree(BUILD / "npm-for-git/.cache", source / "cache")
    installed.add_user("me", "sandglass")
    installed.run("chown -R me: from")
    installed.start_daemon()

    def run(script):
        return installed.run(f"export HOME=/home/me FROM={source}; cd me\n{script}", "me")
    run("cd $FROM/git; git init -q; git add .\n"
        "git -c user.name=me -c user.email=me@example.test commit -qm a")
    (installed.folder / "me/Makefile").write_text("test:\n\t@echo tests pass\n")
    return run


@pytest.mark.parametrize("source", ["$FROM/*.whl",
                                    "git+file://$FROM/git#subdirectory=tools/python"])
def test_the_python_package_installs_and_runs_a_job(installed, user, source):
    (installed.folder / "me/host.py").write_text(the_block(PAGE, "result = client.run").text)
    user(f"""python3 -m venv --system-site-packages --without-pip env
        env/bin/python -m pip install --quiet --no-index --no-build-isolation {source}
        rm -rf $FROM/*""")
    assert user("env/bin/python host.py") == "exited 0 tests pass\n\n"
    assert user("ls env/lib/*/site-packages/sandglass/py.typed")


@pytest.mark.parametrize("source", ["$FROM/*.tgz", "git+file://$FROM/git"])
def test_the_npm_package_installs_alone_and_runs_a_job(installed, user, source):
    if not shutil.which("npm", path=SYSTEM_PATH):
        pytest.skip("Node is not installed for all users")
    registry = (BUILD / "npm-for-git/cached").read_text().strip()
    (installed.folder / "me/host.mjs").write_text(the_block(PAGE, "client.close()").text)
    user(f"""export npm_config_cache=$FROM/cache npm_config_offline=true
        export npm_config_registry={registry}
        echo {{}} >package.json; npm install --no-audit {source}
        rm -rf $FROM/*""")
    assert user("node host.mjs") == "exited 0 tests pass\n\n"
    assert user("ls node_modules") == "sandglass\n"
    assert user("ls node_modules/sandglass/tools/node/dist/index.d.ts")


def test_with_no_daemon_a_lasting_client_starts_one_that_the_next_client_finds(installed):
    shutil.unpack_archive(built("whl"), installed.folder, "zip")
    installed.add_user("me")

    def python(script):
        return installed.run(f"""export PYTHONPATH=$PWD HOME=/home/me; cd me
            python3 -c 'from sandglass import *; {script}'""", "me")

    pid = int(python('client = Client(lasting=True); client.open_sandbox("a").run("id -un >/tmp/a")'
                     '; print(client.call("daemon.status")["pid"])'))
    try:
        assert python('print(Client().sandbox("a").read_file("/tmp/a"))') == "b'me\\n'\n"
    finally:
        os.kill(pid, signal.SIGTERM)
