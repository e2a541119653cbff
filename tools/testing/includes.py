"""Checks that the given C files include only from the folders that theirs may depend on."""

import os
import re
import sys
from collections.abc import Iterator

# The order of docs/architecture.md. In a chain, each may include from itself and those before it.
# A file belongs to the longest entry that holds it, and an entry to the last chain that has it.
BELOW = ("include", "lib", "policy", "executor/bounds.h", "executor/loop", "executor/sandbox")
SHARED = (*BELOW, "bpf", "executor/liveness", "executor/observer", "executor/protocol")
CHAINS = (
    (*SHARED, "executor/session", "executor/session/rpc", "executor/monitor", "executor"),
    (*SHARED, "executor/monitor"),
    (*BELOW, "executor/proxy"),
    (*BELOW, "executor/launcher", "executor/workspace"),
    ("include", "lib", "tools/setup", "tools/mcp", "tools/cli"),
    ("include", "lib", "tools/bench"),
    ("include", "examples"),
    ("tools/package",),
)
MAY_INCLUDE = {entry: chain[:at + 1] for chain in CHAINS for at, entry in enumerate(chain)}
# One program: the init calls into the workspace's code, which reads the init's layout.
MAY_INCLUDE["executor/launcher"] = MAY_INCLUDE["executor/workspace"]
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.*?)[">]')


def layer_of(path: str) -> str | None:
    holders = [entry for entry in MAY_INCLUDE if f"{path}/".startswith(f"{entry}/")]
    return max(holders, key=len) if holders else None


def own_header(source: str, name: str) -> str | None:
    """Where the compiler would find it, unless it is the system's or a generated one."""
    places = (os.path.join(folder, name) for folder in (os.path.dirname(source), ".", "include"))
    return next((os.path.relpath(path) for path in places if os.path.isfile(path)), None)


def faults_in(source: str) -> Iterator[str]:
    layer = layer_of(source)
    if not layer:
        yield f"{source}: its folder has no place in the order; give it one in {__file__}"
        return
    with open(source, encoding="utf-8") as lines:
        for number, line in enumerate(lines, 1):
            header = own_header(source, match[1]) if (match := INCLUDE.match(line)) else None
            if header and layer_of(header) not in MAY_INCLUDE[layer]:
                yield f"{source}:{number}: {layer} may not depend on {header}"


def main() -> int:
    faults = [fault for source in sys.argv[1:] if not source.startswith("tests/")
              for fault in faults_in(source)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
