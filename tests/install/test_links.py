"""The installed pages link only to what is installed with them."""

import subprocess

import pytest

from harness import BUILD, ROOT, environment
from links import dead_links


def unpack_command(way, package, stage):
    tarball = max(BUILD.glob("sandglass-*.tar.gz"), key=lambda path: path.stat().st_mtime)
    return {"make install": ["make", "--silent", "install", f"BUILD={BUILD}", f"DESTDIR={stage}"],
            "package": ["dpkg-deb", "--extract", package, stage],
            "tarball": ["tar", "-xf", tarball, "-C", stage]}[way]


@pytest.mark.parametrize("way", ["make install", "package", "tarball"])
def test_every_link_leads_to_an_installed_file(scratch, package, way):
    subprocess.run(unpack_command(way, package, scratch), cwd=ROOT, env=environment(), check=True)
    [docs] = scratch.glob("**/share/doc/sandglass")
    pages = sorted(docs.rglob("*.md"))
    assert {page.name for page in pages} >= {page.name for page in ROOT.glob("docs/*.md")}
    dead = dead_links(pages, docs)
    assert not dead, "\n".join(dead)
