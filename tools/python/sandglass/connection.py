"""JSON-RPC over a command's stdin and stdout.

Two threads do all reading and writing. So any thread or event loop can make calls, and neither
KeyboardInterrupt nor a cancelled task can leave half a message on the wire.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import os
import queue
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from .values import encode

# How long the command may take to exit once its socket is shut, and then after SIGTERM.
EXIT_WAIT_S = 1
TERMINATE_WAIT_S = 10
STDERR_TAIL_BYTES = 2000


class Error(Exception):
    """The base of this package's exceptions. A job that fails raises none: see its result."""


class Disconnected(Error, ConnectionError):
    """The daemon cannot be reached, or the client is closed."""


class RpcError(Error):
    """The daemon refused a call. For a file, `errno` names the cause, such as "ENOENT"."""

    def __init__(self, code: int, message: str, data: Mapping[str, Any] | None = None) -> None:
        super().__init__(code, message, data)
        self.code, self.message, self.data = code, message, data
        self.errno: str | None = data.get("errno") if data else None

    def __str__(self) -> str:
        return self.message


def _promise() -> Future[Any]:
    """A future that cannot be cancelled, so that it still gets its answer if its waiter is."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def answer(future: Future[Any]) -> Any:
    return future.result()


async def answer_async(future: Future[Any]) -> Any:
    return await asyncio.wrap_future(future)


class Connection:
    """It takes no lock, because the garbage collector may call close() in any thread."""

    def __init__(self, command: Sequence[str | os.PathLike[str]], own_session: bool) -> None:
        self._name = os.fspath(command[0])
        self._owner = os.getpid()
        self._ids = itertools.count(1)
        self._waiting: dict[int, Future[Any]] = {}
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._failure = ""
        self._gone = _promise()
        self._stderr = tempfile.TemporaryFile()
        # Unlike a pipe, a socket can be shut even if a fork of this process holds it too.
        self._socket, theirs = socket.socketpair()
        for end in (self._socket, theirs):
            end.setblocking(True)  # whatever socket.setdefaulttimeout() was given
        try:
            self._child = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno(),
                                           stderr=self._stderr, start_new_session=own_session)
        except OSError as error:
            self._socket.close()
            self._stderr.close()
            raise Disconnected(f"cannot start {self._name}: {error.strerror}") from error
        finally:
            theirs.close()
        self._writer = threading.Thread(target=self._write, name="sandglass", daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, name="sandglass", daemon=True).start()

    def send(self, method: str, params: Mapping[str, object]) -> Future[Any]:
        """Never blocks."""
        if os.getpid() != self._owner:
            raise Disconnected("a client does not survive fork(); make a new one")
        number, future = next(self._ids), _promise()
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": encode(params)}
        line = json.dumps(request, ensure_ascii=False, allow_nan=False).encode() + b"\n"
        self._waiting[number] = future
        if not self._failure:
            self._outbox.put(line)
        elif self._waiting.pop(number, None):
            future.set_exception(Disconnected(self._failure))
        return future

    def close(self) -> Future[Any]:
        """Never blocks. The future is done once the command has been reaped."""
        if os.getpid() == self._owner:
            self._failure = self._failure or "the client is closed"
            self._shut(socket.SHUT_RDWR)
        elif not self._gone.done():
            self._gone.set_result(None)
        return self._gone

    def _shut(self, how: int) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(how)

    def _write(self) -> None:
        try:
            while line := self._outbox.get():
                self._socket.sendall(line, getattr(socket, "MSG_NOSIGNAL", 0))
        except OSError:
            self._shut(socket.SHUT_RD)

    def _read(self) -> None:
        cause = ""
        try:
            with contextlib.suppress(ConnectionResetError), self._socket.makefile("rb") as lines:
                for line in lines:
                    if line.endswith(b"\n"):
                        self._take(line)
        except Exception as error:
            cause = str(error) or repr(error)
        self._finish(cause)

    def _take(self, line: bytes) -> None:
        try:
            message = json.loads(line)
            if "method" in message:
                return
            number, error = message["id"], message.get("error")
            outcome = (RpcError(error["code"], error["message"], error.get("data")) if error
                       else message["result"])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Error(f"{self._name} printed what is not JSON-RPC: {line[:200]!r}") from None
        if number is None and error:
            raise outcome
        if future := self._waiting.pop(number, None):
            (future.set_exception if error else future.set_result)(outcome)

    def _reap(self) -> int:
        """ssh passes on the end of our input but not that we have gone, so it may need a signal."""
        for seconds, stop in ((EXIT_WAIT_S, self._child.terminate),
                              (TERMINATE_WAIT_S, self._child.kill)):
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self._child.wait(seconds)
            with contextlib.suppress(PermissionError):
                stop()
        return self._child.wait()

    def _finish(self, cause: str) -> None:
        self._shut(socket.SHUT_RDWR)
        self._outbox.put(b"")
        status = self._reap()
        self._writer.join()
        with self._socket, self._stderr:
            self._stderr.seek(max(self._stderr.seek(0, os.SEEK_END) - STDERR_TAIL_BYTES, 0))
            said = self._stderr.read().decode(errors="replace").strip()
        how = f"got signal {-status}" if status < 0 else f"exited with status {status}"
        ended = (f"{self._name} {how}" if status else "it has ended") + (said and f": {said}")
        self._failure = self._failure or f"no connection to the daemon: {cause or ended}"
        for number in list(self._waiting):
            if future := self._waiting.pop(number, None):
                future.set_exception(Disconnected(self._failure))
        self._gone.set_result(None)
