"""What caches save, and what hidden patterns and finding out what was blocked cost."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tools.bench.launch import medians_ms, rpc
from tools.bench.rig import daemon
from tools.bench.table import Row
from tools.bench.work import median_seconds, run_line

ROUNDS = 3
PACKAGES, FILES_IN_PACKAGE = 50, 40
FOLDERS, FILES_IN_FOLDER = 10_000, 10
# A named sandbox lists a folder again for as long as its last change is younger than this.
SETTLED_S = 4.1
GO_PROGRAM = 'package main\n\nimport "net/http"\n\nfunc main() { _ = http.ListenAndServe }\n'


def shell(line: str) -> None:
    subprocess.run(["bash", "-ec", line], check=True, stdout=subprocess.DEVNULL)


def make_packages() -> None:
    for number in range(PACKAGES):
        package = Path(f"packs/p{number}")
        package.mkdir(parents=True)
        about = {"name": package.name, "version": "1.0.0"}
        (package / "package.json").write_text(json.dumps(about))
        for name in range(FILES_IN_PACKAGE):
            (package / f"{name}.js").write_text(f"exports.n = {name};\n" * 100)
    shell("cd packs; for p in *; do tar czf $p.tgz $p; done; echo {} >../package.json")


def fill_caches() -> None:
    Path("go.mod").write_text("module bench\n")
    Path("main.go").write_text(GO_PROGRAM)
    make_packages()
    os.environ["HOME"] = os.path.abspath("../home")
    with daemon() as served:
        run = run_line(served)
        # The packages are only ever served inside the sandbox, so outside gets a copy of its cache.
        shell(f"""{run} -c 'python3 -m http.server -d packs 8000 2>/dev/null &
                  until curl -s localhost:8000; do sleep 0.1; done; cd packs
                  npm install --prefix .. --no-audit $(printf "http://localhost:8000/%s " *.tgz)
                  cp -r ~/.npm ../.npm; kill %1; wait'; mkdir ~; mv .npm ~; rm -r packs
                  {run} -- go vet .; go vet .""")


def caches() -> Iterator[Row]:
    """`go vet` on a program that imports net/http, and `npm ci --offline` of 50 packages of 40
    files, once an earlier job has filled the caches. Medians of three turns."""
    with daemon() as served:
        for name, line in (("go vet", "go vet ."),
                           ("npm ci", "npm ci --offline --no-audit --silent")):
            inside, outside = median_seconds(ROUNDS, f"{run_line(served)} -- {line}", line)
            yield Row(f"A second `{name}`", inside, "s", "outside", outside)


def fill_folders() -> None:
    for number in range(FOLDERS):
        folder = Path(f"{number // 100}/{number}")
        folder.mkdir(parents=True)
        for name in range(FILES_IN_FOLDER):
            (folder / (".env" if number % 1000 == name == 0 else f"{name}.c")).touch()
    time.sleep(SETTLED_S)


def patterns() -> Iterator[Row]:
    """Jobs that hide `**/.env*` among 100,000 files in 10,000 folders, beside `find -name '.env*'`.
    Medians of ten."""
    hidden = {"workspace": os.getcwd(), "hidden_paths": ["**/.env*"]}
    find = ["spawn", "/usr/bin/find", ".", "-name", ".env*", "-fprint", "/dev/null", ";"]
    with daemon() as served:
        served.call("sandbox.open", name="bench", **hidden)
        named, = medians_ms(10, rpc(served, sandbox="bench"))
        fresh, peer = medians_ms(10, rpc(served, **hidden), find)
    for where, ours in (("fresh", fresh), ("named", named)):
        yield Row(f"Hiding `**/.env*`, {where} sandbox", ours, "ms", "find", peer)


def blocked() -> Iterator[Row]:
    """`sandglass run` of `false`, which is checked for blocked paths, and of `true`: 51 turns. Then
    three turns at reading all of /usr/include, with and without `--trace`."""
    with daemon() as served:
        run = run_line(served)
        work = "find /usr/include -type f -exec cat {} + >/dev/null"
        failed, succeeded = median_seconds(51, f"! {run} -- false", f"{run} -- true")
        traced, plain = median_seconds(ROUNDS, f"{run} --trace -c '{work}'", f"{run} -c '{work}'")
    yield Row("A job that fails", failed * 1000, "ms", "succeeds", succeeded * 1000)
    yield Row("Reading files with `--trace`", traced, "s", "without", plain)
