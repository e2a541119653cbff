"""Writes the clients' generated sources, given the answer to rpc.discover on stdin.

They are committed, because an install from git has no daemon to ask.
"""

import json
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
NOTICE = "Generated from {} by `make client-sources`. Do not edit."
WIDTH = 100

ANSWERS = ["Result", "Waited", "Chunk", "Grants", "FilePiece", "FileWritten"]
# Each holds the parameters of a method, less those of its base and those that the client sets.
OPTIONS = {
    "Confinement": ("job.undo", "", "id force merge_output"),
    "JobOptions": ("job.start", "Confinement", "argv command"),
    "SandboxOptions": ("sandbox.open", "Confinement", "name"),
    "DiffOptions": ("job.diff", "Confinement", "id"),
    "UndoOptions": ("job.start_undo", "Confinement", "id"),
    "GrantOptions": ("grants.add", "", ""),
    "RevokeOptions": ("grants.remove", "GrantOptions", ""),
}
# The clients ask for news and output, and take no notifications.
UNSUPPORTED = ["notify", "stream", "pipes"]


class Python:
    words = {"string": "str", "integer": "int", "number": "float", "boolean": "bool",
             "null": "None", "any": "Any", "list": "list[{}]", "sequence": "Sequence[{}]",
             "map": "Mapping[str, {}]"}
    head = f'''"""{NOTICE.format("rpc.discover")}"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Union

Text = Union[str, bytes, "os.PathLike[str]"]
'''

    def literals(self, values: list[Any]) -> str:
        return f"Literal[{', '.join(json.dumps(value) if value else 'None' for value in values)}]"

    def alias(self, name: str, choices: list[str]) -> str:
        line = f"{name} = " + (f"Union[{', '.join(choices)}]" if choices[1:] else choices[0])
        return textwrap.fill(line, WIDTH, subsequent_indent=" " * (line.find("[") + 1)) + "\n"

    def record(self, name: str, base: str, members: list[tuple[str, str, str]], total: bool) -> str:
        return (f"\n\nclass {name}({base or 'TypedDict'}{'' if total else ', total=False'}):\n"
                + "".join(f"    {key}: {kind}\n" for key, kind, _ in members))


class TypeScript:
    words = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean",
             "null": "null", "any": "unknown", "list": "Array<{}>", "sequence": "ReadonlyArray<{}>",
             "map": "Readonly<Record<string, {} | undefined>>"}
    head = f"// {NOTICE.format('rpc.discover')}\n\nexport type Text = string | Uint8Array;\n"

    def literals(self, values: list[Any]) -> str:
        return " | ".join(map(json.dumps, values))

    def alias(self, name: str, choices: list[str]) -> str:
        line = f"export type {name} = {' | '.join(choices)};"
        return textwrap.fill(line, WIDTH, subsequent_indent="  ") + "\n"

    def record(self, name: str, base: str, members: list[tuple[str, str, str]], total: bool) -> str:
        mark = "" if total else "?"
        lines = "".join(f"  /** {words} */\n" * bool(words) + f"  {key}{mark}: {kind};\n"
                        for key, kind, words in members)
        return f"\nexport interface {name}{base and ' extends ' + base} {{\n{lines}}}\n"


class Types:
    """One language's declarations of OPTIONS, ANSWERS and all that they refer to."""

    def __init__(self, document: Schema, language: Python | TypeScript) -> None:
        self.language = language
        self.schemas = document["components"]["schemas"]
        self.aliases: dict[str, str] = {}
        self.records: dict[str, str] = {}
        taken: dict[str, list[str]] = {"": []}
        for name, (method, base, own) in OPTIONS.items():
            [params] = (each["params"] for each in document["methods"] if each["name"] == method)
            params = [param for param in params
                      if param["name"] not in UNSUPPORTED + taken[base] + own.split()]
            taken[name] = [param["name"] for param in params]
            members = [(param["name"], self.spell(param["schema"], "sequence"),
                        param["description"]) for param in params]
            self.records[name] = language.record(name, base, members, total=False)
        for name in ANSWERS:
            self.spell({"$ref": name}, "list")

    def spell(self, schema: Schema, array: str, name: str = "") -> str:
        return " | ".join(dict.fromkeys(self.choices(schema, array, name)))

    def choices(self, schema: Schema, array: str, name: str) -> Iterator[str]:
        """`array` is the word for one. `name` is for an object that has none of its own."""
        if "$ref" in schema:
            yield from self.named(schema["$ref"].split("/")[-1], array)
        elif "enum" in schema:
            yield self.language.literals(schema["enum"])
        elif "oneOf" in schema:
            for choice in schema["oneOf"]:
                yield from self.choices(choice, array, name)
        else:
            kinds = schema.get("type", "any")
            for kind in [kinds] if isinstance(kinds, str) else kinds:
                yield self.of_kind(kind, schema, array, name)

    def of_kind(self, kind: str, schema: Schema, array: str, name: str) -> str:
        words = self.language.words
        if kind == "array":
            return words[array].format(self.spell(schema["items"], array, name + "Entry"))
        if kind != "object":
            return words[kind]
        if "properties" not in schema:
            return words["map"].format(self.spell(schema.get("additionalProperties", {}), array))
        base = "".join(self.spell(each, array) for each in schema.get("allOf", []))
        members = [(key, self.spell(member, array, name), "")
                   for key, member in schema["properties"].items()]
        self.records.setdefault(name, self.language.record(name, base, members, total=True))
        return name

    def named(self, name: str, array: str) -> list[str]:
        if name == "String":
            return ["Text"]
        schema = self.schemas[name]
        choices = list(dict.fromkeys(self.choices(schema, array, name)))
        if "enum" not in schema and "description" not in schema or "properties" in schema:
            return choices
        self.aliases[name] = self.language.alias(name, choices)
        return [name]

    def __str__(self) -> str:
        return "".join([self.language.head, *self.aliases.values(), *self.records.values()])


def without_asyncio(source: str) -> str:
    """Arguments that were aligned with a bracket move left as far as the bracket has."""
    lines = [f'"""The blocking client. {NOTICE.format("aio.py")}"""\n']
    shift = 0
    for line in source.splitlines(keepends=True)[1:]:
        plain = re.sub(r"\basync |\bawait |\bAsync|_async\b|(?<=\b__)a(?=enter__|exit__)", "", line)
        lines.append(plain[shift:])
        depth = len(re.findall(r"[(\[{]", line)) - len(re.findall(r"[)\]}]", line))
        shift = len(line) - len(plain) if depth > 0 else shift if depth == 0 else 0
    return "".join(lines)


def sources(document: Schema) -> dict[Path, str]:
    python = ROOT / "tools/python/sandglass"
    return {python / "schema.py": str(Types(document, Python())),
            python / "sync.py": without_asyncio((python / "aio.py").read_text()),
            ROOT / "tools/node/src/schema.ts": str(Types(document, TypeScript()))}


if __name__ == "__main__":
    for path, text in sources(json.load(sys.stdin)["result"]).items():
        path.write_text(text)
