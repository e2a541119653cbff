"""Between Python's values and the RPC's."""

from __future__ import annotations

import base64
import os
import re
import signal
from collections.abc import Mapping, Sequence
from typing import Any, Union

from .schema import Chunk, Result, Stream, Text

Command = Union[Text, Sequence[Text]]

# Python keeps the bytes of a name that is not UTF-8 as lone surrogates.
_NOT_TEXT = re.compile("[\ud800-\udfff]")
_EXIT_STATUSES = {"stalled": 123, "timed_out": 124, "sandbox_cap": 124, "cpu_limit": 124}


def to_bytes(output: Stream | Chunk) -> bytes:
    """The exact bytes of a chunk, or of a result's raw["stdout"] or raw["stderr"]."""
    data = output["data"]
    return base64.b64decode(data) if output["encoding"] == "base64" else data.encode()


def exit_status(result: Result) -> int:
    """What `sandglass run` would exit with: 0 only if the job ran to its end and succeeded."""
    if result["reason"] in ("signaled", "oom_killed", "cancelled"):
        name = result["signal"] or "SIGTERM"
        return 128 + int(getattr(signal, name, 0) or re.sub(r"\D", "", name) or 0)
    code = result["exit_code"]
    return _EXIT_STATUSES.get(result["reason"], 125 if code is None else code)


def as_bytes(data: str | bytes) -> bytes:
    return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def encode(value: object) -> object:
    """A parameter as JSON can hold it."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and _NOT_TEXT.search(value):
        value = as_bytes(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {name: encode(member) for name, member in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [encode(item) for item in value]
    return value


def command_params(command: Command) -> dict[str, object]:
    if isinstance(command, os.PathLike):
        return {"argv": [command]}
    return {"command" if isinstance(command, (str, bytes)) else "argv": command}


def given(options: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _granted(path: Text) -> str:
    """Not realpath(), which would follow a link that a job has planted. The daemon expands `~`."""
    name = os.fsdecode(path)
    return name if name.split("/")[0] in ("", "~") else os.path.abspath(name)


def local_grants(options: Mapping[str, object]) -> dict[str, Any]:
    """The options with the CLI's defaults, for a daemon on this machine."""
    params = given(options)
    for kind in ("read", "write"):
        if isinstance(params.get(kind), (list, tuple)):
            params[kind] = [_granted(path) for path in params[kind]]
    if "sandbox" not in params:
        if not params.setdefault("workspace", "."):
            raise ValueError("workspace is empty")
        params["workspace"] = os.path.abspath(params["workspace"])
        if os.geteuid() == 0 and os.environ.get("SUDO_UID"):
            params.setdefault("user", os.environ["SUDO_UID"])
    return params


def local_job(options: Mapping[str, object]) -> dict[str, Any]:
    """The same for a job or a sandbox."""
    params = local_grants(options)
    if "sandbox" not in params:
        params.setdefault("grants_of", os.path.realpath(params["workspace"]))
    params.setdefault("caller_env", [f"{name}={value}" for name, value in os.environ.items()
                                     if name and not _NOT_TEXT.search(name + value)])
    return params
