#!/usr/bin/env python3
"""Runs a shell line through a running daemon, with the standard library alone.

    ./run.py 'make test'
"""

import json
import os
import socket
import sys
from typing import Any


class Sandglass:
    """One connection, which makes one call at a time. Closing it cancels its jobs."""

    def __init__(self) -> None:
        connection = socket.socket(socket.AF_UNIX)
        with connection:
            connection.connect(os.environ.get("SANDGLASS_SOCKET", "/run/sandglass/sandglass.sock"))
            self.stream = connection.makefile("rwb")

    def call(self, method: str, **params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self.stream.write(json.dumps(request).encode() + b"\n")
        self.stream.flush()
        for line in self.stream:
            message = json.loads(line)
            if "error" in message:
                raise RuntimeError(message["error"]["message"])
            if "result" in message:
                return message["result"]
        raise ConnectionError("the daemon closed the connection")


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit("usage: run.py 'SHELL LINE'")
    # The profile picks PATH and the like out of these. JSON can carry only those that are text.
    variables = {name: value for name, value in os.environ.items() if (name + value).isprintable()}
    result = Sandglass().call("job.run", command=sys.argv[1], workspace=os.getcwd(), stall="30s",
                              caller_env=variables)
    print(result["text"], end="")
    if result["error"]:
        print(f"{result['reason']}: {result['error']['message']}", file=sys.stderr)
    return int(result["exit_code"]) if result["reason"] == "exited" else 1


if __name__ == "__main__":
    sys.exit(main())
