"""The code blocks of the README, the docs, the man pages and the examples' first comments."""

import re
import textwrap
from typing import NamedTuple

from harness import BUILD, ROOT

ROFF = {"-": "-", "e": "\\", "(aq": "'"}
MAN_LANGUAGES = {".1": "sh", ".3": "c", ".5": "toml", ".8": "sh"}


class Block(NamedTuple):
    page: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}: {self.text.splitlines()[0][:50]}"


def markdown_blocks(path):
    """An indented block is shell."""
    pattern = r"^```(\w*)\n((?s:.*?))^```|(?<=\n\n)((?: {4}.*\n)+)"
    for language, fenced, indented in re.findall(pattern, path.read_text(), re.M):
        yield (language, fenced) if fenced else ("sh", textwrap.dedent(indented))


def man_blocks(path):
    for text in re.findall(r"^\.EX\n(.*?)^\.EE", path.read_text(), re.M | re.S):
        yield MAN_LANGUAGES[path.suffix], re.sub(r"\\(-|e|\(aq)", lambda at: ROFF[at[1]], text)


def example_blocks(path):
    lines = re.findall(r"^(?: \* |// )? {4}((?:cc |\./).*\n)", path.read_text(), re.M)
    assert lines, f"{path} does not say how to run it"
    yield "sh", "".join(lines)


BLOCKS = [Block(str(path.relative_to(ROOT)), *block)
          for pattern, read in (("README.md", markdown_blocks), ("docs/*.md", markdown_blocks),
                                ("man/*", man_blocks), ("examples/*.*", example_blocks))
          for path in sorted(ROOT.glob(pattern)) for block in read(path)]


def blocks_in(language, holding=""):
    found = [block for block in BLOCKS if block.language == language and holding in block.text]
    assert found, f"no {language} block holds {holding!r}"
    return found


def the_block(page, holding):
    [block] = (block for block in BLOCKS if block.page == page and holding in block.text)
    return block


def built(suffix):
    """The Python package, "whl", or the npm package, "tgz"."""
    return max(BUILD.glob(f"sandglass-*.{suffix}"), key=lambda path: path.stat().st_mtime)
