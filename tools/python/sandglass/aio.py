"""The client for asyncio. `make client-sources` derives sync.py from this file."""

from __future__ import annotations

import contextlib
import io
import os
import secrets
import time
import weakref
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import Future
from typing import IO, TYPE_CHECKING, Any, Literal, cast

from . import schema
from .connection import Connection, Disconnected, Error, RpcError, answer_async
from .schema import Chunk, Result, Status, Text
from .values import Command, as_bytes, command_params, given, local_grants, local_job, to_bytes

if TYPE_CHECKING:
    from typing_extensions import Unpack

PIECE_BYTES = 1 << 20
READ_LIMIT_BYTES = 256 << 20
# A daemon behind ssh or kubectl learns that we have died only once no call is open.
LONGEST_WAIT_S = 5.0
NOT_FOUND = -32001


class AsyncClient:
    """One connection, whose calls may overlap. Closing it cancels its jobs, unless detached.

    It runs `sandglass rpc`, which finds or starts a daemon; `program`, `socket`, `policy` and
    `lasting` are that command's path and flags. Or it runs `command`, such as
    ["ssh", "host", "sandglass", "rpc"], and sends no local path or variable of its own accord.
    """

    def __init__(self, *, program: str | os.PathLike[str] = "sandglass",
                 socket: str | os.PathLike[str] | None = None,
                 policy: str | os.PathLike[str] | None = None, lasting: bool = False,
                 command: Sequence[str | os.PathLike[str]] | None = None) -> None:
        self._local = command is None
        self._may_detach = lasting or not self._local
        if command is None:
            flags = given({"socket": socket, "policy": policy})
            command = [program, "rpc", *["--lasting"] * lasting,
                       *(f"--{name}={os.fspath(path)}" for name, path in flags.items())]
        elif isinstance(command, str) or not command or socket or policy or lasting:
            raise ValueError("command must be a list of words, with no socket, policy or lasting")
        # Its own session spares it the terminal's Ctrl-C, but ssh may need to ask for a password.
        self._connection = Connection(command, own_session=self._local)
        weakref.finalize(self, self._connection.close)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await answer_async(self._connection.close())

    async def call(self, method: str, /, **params: object) -> Any:
        """Any RPC method, with no defaults added."""
        return await answer_async(self._connection.send(method, params))

    async def run(self, command: Command, **options: Unpack[schema.JobOptions]) -> Result:
        """Runs a shell line or a list of arguments. An interrupted call cancels the job."""
        return await self._run("job.start", {**options, **command_params(command)})

    async def start(self, command: Command, **options: Unpack[schema.JobOptions]) -> AsyncJob:
        """The same without waiting for the end."""
        return await self._start("job.start", {**options, **command_params(command)})

    def job(self, job_id: str) -> AsyncJob:
        """A job that was started elsewhere."""
        return AsyncJob(self, job_id)

    async def open_sandbox(self, name: str | None = None,
                           **options: Unpack[schema.SandboxOptions]) -> AsyncSandbox:
        """Without a name, it gets a random one and closes with this client."""
        params = {"name": name or f"client-{secrets.token_hex(6)}", "ephemeral": not name}
        opened = await self.call("sandbox.open", **self._complete({**params, **given(options)}))
        return AsyncSandbox(self, opened["name"])

    def sandbox(self, name: str) -> AsyncSandbox:
        """A named sandbox that is open already."""
        return AsyncSandbox(self, name)

    async def diff(self, job: Result | str, **options: Unpack[schema.DiffOptions]) -> Result:
        """What a job that ran with `undo` changed. The patch is the result's stdout."""
        params = self._complete(_about(job, options))
        return cast(Result, await self.call("job.diff", **params))

    async def undo(self, job: Result | str, **options: Unpack[schema.UndoOptions]) -> Result:
        """Puts that back. The exit code is 0 if all is back, 1 if nothing is, and 2 if part is."""
        return await self._run("job.start_undo", _about(job, options))

    async def allow(self, **grants: Unpack[schema.GrantOptions]) -> schema.Grants:
        """Saves grants for a workspace's later jobs."""
        return await self._grant("grants.add", grants)

    async def revoke(self, **grants: Unpack[schema.RevokeOptions]) -> schema.Grants:
        return await self._grant("grants.remove", grants)

    async def grants(self) -> schema.Grants:
        return cast(schema.Grants, await self.call("grants.list"))

    async def _grant(self, method: str, options: Mapping[str, object]) -> schema.Grants:
        params = local_grants(options) if self._local else given(options)
        if self._local:
            params["workspace"] = os.path.realpath(params["workspace"])
        return cast(schema.Grants, await self.call(method, **params))

    def _complete(self, options: Mapping[str, object]) -> dict[str, Any]:
        if options.get("detach") and not self._may_detach:
            raise ValueError("detach needs a client with lasting=True, or the daemon may end first")
        return local_job(options) if self._local else given(options)

    def _cancel_when_started(self, started: Future[Any]) -> None:
        if not started.exception():
            self._connection.send("job.cancel", {"id": started.result()["id"]})

    async def _begin(self, method: str, options: Mapping[str, object]) -> Any:
        """Calls a method that starts a job, which is cancelled if nobody stays for its id."""
        started = self._connection.send(method, self._complete(options))
        try:
            return await answer_async(started)
        except BaseException:
            started.add_done_callback(self._cancel_when_started)
            raise

    async def _start(self, method: str, options: Mapping[str, object]) -> AsyncJob:
        status = await self._begin(method, options)
        return AsyncJob(self, status["id"], status["result"])

    async def _run(self, method: str, options: Mapping[str, object]) -> Result:
        async with await self._start(method, options) as job:
            return await job.result()


def _about(job: Result | str, options: Mapping[str, object]) -> dict[str, object]:
    if isinstance(job, str):
        return {"id": job, **options}
    return {"id": job["id"], "workspace": job["workspace"], "profile": job["profile"],
            **given(options)}


class AsyncJob:
    """As a context manager, it cancels the job on the way out."""

    def __init__(self, client: AsyncClient, job_id: str, result: Result | None = None) -> None:
        self.client, self.id, self._result = client, job_id, result

    async def __aenter__(self) -> AsyncJob:
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self._result:
            self.client._connection.send("job.cancel", {"id": self.id})

    async def _call(self, method: str, **params: object) -> Any:
        reply = await self.client.call(method, id=self.id, **params)
        self._result = self._result or reply.get("result")
        return reply

    async def result(self) -> Result:
        """Waits for the end."""
        while not self._result:
            await self.wait()
        return self._result

    async def wait(self, timeout: float | None = None,
                   until: Sequence[Literal["quiet", "suspect"]] = ()) -> schema.Waited:
        """Waits for the end, for those seconds, or for one of `until`. `woke` says which."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            left = max(deadline - time.monotonic(), 0)
            status: schema.Waited = await self._call("job.wait", until=until,
                                                     timeout=min(left, LONGEST_WAIT_S))
            if status["woke"] != "timeout" or left <= LONGEST_WAIT_S:
                return status

    async def output(self, stdout_offset: int = 0, stderr_offset: int = 0) -> AsyncIterator[Chunk]:
        """Both streams as they are written, to their end. The daemon keeps what is not yet read."""
        offsets = {"stdout_offset": stdout_offset, "stderr_offset": stderr_offset}
        while True:
            chunk: Chunk = await self._call("job.read", max_bytes=PIECE_BYTES, **offsets)
            if chunk["data"] or chunk["dropped"]:
                offsets[chunk["stream"] + "_offset"] = chunk["next_offset"]
                yield chunk
            elif chunk["eof"]:
                return
            else:
                await self._call("job.wait", until=["output"], timeout=LONGEST_WAIT_S, **offsets)

    async def write(self, data: str | bytes = b"", *, eof: bool = False) -> None:
        """Feeds a job that has `stdin_open` or `pty`, and returns once it has taken all."""
        data = as_bytes(data)
        for start in range(0, len(data) or 1, PIECE_BYTES):
            end = start + PIECE_BYTES
            await self._call("job.write", data=data[start:end], eof=eof and end >= len(data))

    async def status(self) -> Status:
        return cast(Status, await self._call("job.status"))

    async def signal(self, signal: str | int) -> Status:
        return cast(Status, await self._call("job.signal", signal=signal))

    async def extend(self, by: schema.Duration) -> Status:
        return cast(Status, await self._call("job.extend", by=by))

    async def cancel(self) -> Status:
        """Starts to stop it. result() waits until it has gone."""
        return cast(Status, await self._call("job.cancel"))


class AsyncSandbox:
    """Its jobs share /tmp, HOME and a loopback. As a context manager, it closes on the way out."""

    def __init__(self, client: AsyncClient, name: str) -> None:
        self.client, self.name = client, name

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *_: object) -> None:
        with contextlib.suppress(Disconnected):
            await self.close()

    async def close(self) -> None:
        """Returns once its jobs are cancelled and gone."""
        try:
            await self.client.call("sandbox.close", name=self.name)
        except RpcError as error:
            if error.code != NOT_FOUND:
                raise

    async def run(self, command: Command, **options: Unpack[schema.JobOptions]) -> Result:
        options["sandbox"] = self.name
        return await self.client.run(command, **options)

    async def start(self, command: Command, **options: Unpack[schema.JobOptions]) -> AsyncJob:
        options["sandbox"] = self.name
        return await self.client.start(command, **options)

    async def read_pieces(self, path: Text) -> AsyncIterator[bytes]:
        """A file of any size. `path` is absolute, under `~/`, or relative to the workspace."""
        piece = await self.client._begin("file.read", {"sandbox": self.name, "path": path})
        try:
            yield to_bytes(piece)
            while not piece["eof"]:
                piece = await self.client.call("file.read", id=piece["id"])
                yield to_bytes(piece)
        finally:
            if not piece["eof"]:
                self.client._connection.send("job.cancel", {"id": piece["id"]})

    async def read_file(self, path: Text, *, limit: int = READ_LIMIT_BYTES) -> bytes:
        """A whole file. A job chooses its size, so one of more than `limit` bytes is refused."""
        content = io.BytesIO()
        async for piece in self.read_pieces(path):
            if content.tell() + len(piece) > limit:
                raise Error(f"{os.fsdecode(path)!r} is larger than the limit of {limit} bytes")
            content.write(piece)
        return content.getvalue()

    async def write_file(self, path: Text, content: str | bytes | IO[bytes], *,
                         mode: int | None = None, parents: bool = False) -> Result:
        """Replaces the file all at once, or not at all. `parents` makes missing folders."""
        source = content if hasattr(content, "read") else io.BytesIO(as_bytes(content))
        params = {"sandbox": self.name, "path": path, "mode": mode, "parents": parents}
        begun = await self.client._begin("file.write", {**params, "more": True})
        async with self.client.job(begun["id"]) as job:
            while (piece := source.read(PIECE_BYTES)) != b"":
                await job._call("file.write", data=memoryview(piece), more=True)
            await job._call("file.write")
            return await job.result()
