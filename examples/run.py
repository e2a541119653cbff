#!/usr/bin/env python3
"""Runs a shell line with the Python package, which docs/clients.md says how to install.

    ./run.py 'make test'
"""

import sys

import sandglass

if len(sys.argv) != 2:
    sys.exit("usage: run.py 'SHELL LINE'")
with sandglass.Client() as client:
    result = client.run(sys.argv[1], stall="30s")
print(result["text"], end="")
if result["error"]:
    print(f"{result['reason']}: {result['error']['message']}", file=sys.stderr)
sys.exit(sandglass.exit_status(result))
