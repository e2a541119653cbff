"""Runs the CLI on a pseudo-terminal, as a person would."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import struct
import termios
import time

from harness import PATIENCE


class Terminal:
    """A terminal that controls the program which start() runs on it."""

    def __init__(self, rows=24, columns=80):
        self.master, self.slave = pty.openpty()
        self.process = None
        self.screen = b""
        self._seen = 0
        self.resize(rows, columns)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def _control(self):
        fcntl.ioctl(self.slave, termios.TIOCSCTTY, 0)
        # Tests that were started in the background inherit it ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def start(self, cli, *args, **options):
        streams = {"stdin": self.slave, "stdout": self.slave, "stderr": self.slave}
        self.process = cli(*args, popen=True, start_new_session=True,
                           preexec_fn=self._control,
                           **{**streams, **options})
        return self

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def mode(self):
        return termios.tcgetattr(self.slave)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def _read(self, timeout):
        ready = select.select([self.master], [], [], timeout)[0]
        if ready:
            with contextlib.suppress(OSError):
                self.screen += os.read(self.master, 1 << 16)
                return True
        return False

    def expect(self, text):
        """Waits for `text` to appear after what the last call found."""
        deadline = time.monotonic() + PATIENCE
        while (at := self.screen.find(text.encode(), self._seen)) < 0:
            assert time.monotonic() < deadline, f"no {text!r} in {self.screen!r}"
            self._read(1)
        self._seen = at + len(text.encode())

    def finish(self):
        """Waits for the program to exit, reads all that it wrote, and returns its status."""
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None:
            assert time.monotonic() < deadline, f"still running: {self.screen!r}"
            self._read(0.02)
        while self._read(0):
            pass
        return self.process.returncode
