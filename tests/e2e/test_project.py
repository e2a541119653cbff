"""The project's own checks can fail, and its pages and CI agree with the tree."""

import re
import subprocess
import sys

import pytest

from harness import ROOT
from links import dead_links

pytestmark = pytest.mark.host
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("source, spelling, header, allowed", [
    ("executor/monitor/a.c", '"policy/b.h"', "policy/b.h", True),
    ("executor/monitor/a.c", '"executor/bounds.h"', "executor/bounds.h", True),
    ("executor/monitor/a.c", '"executor/options.h"', "executor/options.h", False),
    ("executor/monitor/a.c", '"executor/session/b.h"', "executor/session/b.h", False),
    ("executor/monitor/a.c", '"../session/b.h"', "executor/session/b.h", False),
    ("executor/launcher/a.h", "<executor/monitor/b.h>", "executor/monitor/b.h", False),
    ("lib/a.c", '"tests/unit/b.h"', "tests/unit/b.h", False),
    ("tools/cli/a.c", '"policy/b.h"', "policy/b.h", False),
    ("tools/cli/a.c", '"tools/mcp/b.h"', "tools/mcp/b.h", True),
    ("tools/mcp/a.c", '"tools/cli/b.h"', "tools/cli/b.h", False),
    ("library/a.c", '"lib/b.h"', "lib/b.h", False),
])
def test_an_include_against_the_order_fails_the_lint(tmp_path, source, spelling, header, allowed):
    for name, text in ((header, ""), (source, f"#include <stdio.h>\n#include {spelling}\n")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = subprocess.run([sys.executable, ROOT / "tools/testing/includes.py", source],
                          cwd=tmp_path, text=True, capture_output=True)
    assert (done.returncode, done.stderr.partition(":")[0]) == ((0, "") if allowed else (1, source))


def test_the_workflow_runs_each_stage_of_the_checks_once():
    workflow = (ROOT / ".github/workflows/ci.yml").read_text()
    assert "schedule:" in workflow and "'make check-full' || '.ci/run'" in workflow
    quick = re.findall(r"^\w+_STAGES=\((.*)\)", (ROOT / ".ci/run").read_text(), re.M)
    full = re.findall(r"^FULL_STAGES := (.*)", (ROOT / "mk/check.mk").read_text(), re.M)
    rules = "".join(path.read_text() for path in ROOT.glob("mk/*.mk"))
    targets = " ".join(re.findall(r"^([a-z][a-z0-9 -]*):\n\t\$\(call provide", rules, re.M)).split()
    others = {"prepare", "clients", "test-unit", "test-e2e", "test-rootless", "bench",
              "bench-liveness"}
    assert sorted(" ".join(quick + full).split()) == sorted(set(targets) - others)


def test_a_job_option_is_named_in_at_most_four_source_files():
    sources = [path for folder in ("bpf", "executor", "include", "lib", "policy", "tools")
               for path in (ROOT / folder).rglob("*") if path.suffix in (".c", ".h", ".cc")]
    naming = [str(path.relative_to(ROOT)) for path in sources
              if re.search("tmp_size|tmp_bytes|TMP_SIZE|tmp-size", path.read_text())]
    assert "lib/options.h" in naming and len(naming) <= 4, naming


@pytest.mark.parametrize("name, pattern", [
    ("deploy/kubernetes.yaml", r"image: \S+:(.*)"),
    ("package.json", r'"version": "(.*)"'),
    ("tools/package/debian/changelog.in", r"\Asandglass \((.*)\)"),
    ("tools/python/pyproject.toml", r'^version = "(.*)"'),
])
def test_each_file_that_names_the_version_agrees_with_the_makefile(name, pattern):
    version = re.search("^VERSION := (.*)", (ROOT / "Makefile").read_text(), re.M)[1]
    assert set(re.findall(pattern, (ROOT / name).read_text(), re.M)) == {version}


def test_every_link_between_pages_leads_somewhere():
    assert dead_links(PAGES, ROOT) == []


@pytest.mark.parametrize("target, is_dead", [
    ("b.md", False), ("b.md#the-top-2", False), ("#own", False), ("https://a.example/b", False),
    ("c.md", True), ("b.md#own", True), ("#the-top-2", True), ("b.md#comment", True),
    ("../outside.md", True),
])
@pytest.mark.parametrize("link", ["[a]({})", "[a]: {}"])
def test_a_dead_link_is_found(tmp_path, link, target, is_dead):
    top = tmp_path / "top"
    top.mkdir()
    (tmp_path / "outside.md").touch()
    (top / "a.md").write_text(f"# Own\n\n{link.format(target)}\n")
    (top / "b.md").write_text("## The `top`, 2\n\n```sh\n# comment\n```\n")
    assert dead_links([top / "a.md"], top) == [f"a.md: {target}"] * is_dead
