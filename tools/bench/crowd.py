"""A caller who asks for all that it can. The benchmark times its neighbour; stress tests use it."""

import contextlib
import select
import socket
from collections.abc import Iterable

READ_BYTES = 1 << 20
WAIT_MS = 100


class Crowd:
    """Many connections, each of which repeats a request as fast as the daemon takes it."""

    def __init__(self, sockets: Iterable[socket.socket], line: bytes) -> None:
        self._line = memoryview(line)
        self._sockets = {sock.fileno(): sock for sock in sockets}
        self._sent = dict.fromkeys(self._sockets, 0)
        self._poll = select.poll()
        self.received = 0
        for sock in self._sockets.values():
            sock.setblocking(False)
            self._poll.register(sock, select.POLLIN | select.POLLOUT)

    def push(self) -> None:
        """One read and one write on each connection that is ready."""
        for fd, events in self._poll.poll(WAIT_MS):
            with contextlib.suppress(BlockingIOError):
                if events & select.POLLIN:
                    self.received += len(self._sockets[fd].recv(READ_BYTES))
                if events & select.POLLOUT:
                    self._sent[fd] += self._sockets[fd].send(self._line[self._sent[fd]:])
                    self._sent[fd] %= len(self._line)
