"""A FUSE file system with one empty folder, which takes some requests and never answers them."""

import contextlib
import errno
import os
import select
import stat
import struct
import subprocess
import threading

LOOKUP, FORGET, GETATTR, STATFS, INIT, INTERRUPT, BATCH_FORGET = 1, 2, 3, 17, 26, 36, 42
# Without this, one lookup that hangs holds up every other in its folder.
PARALLEL_DIROPS = 1 << 18
REQUEST_HEADER = struct.Struct("IIQQIIII")
REQUEST_BYTES = 1 << 17


class HangingFs:
    """Looking up the name `hang` never returns; with `hang_on_all`, nothing does.

    A process whose request was taken cannot be killed until the file system is released.
    """

    def __init__(self, path, hang_on_all):
        self.hung = threading.Event()
        self._path = path
        self._hang_on_all = hang_on_all
        self._released = False
        self._device = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
        path.mkdir()
        options = f"fd={self._device},rootmode=40755,user_id=0,group_id=0,allow_other"
        subprocess.run(["mount", "-ict", "fuse", "-o", options, "hanging", path],
                       pass_fds=[self._device], check=True)
        self._server = threading.Thread(target=self._serve)
        self._server.start()

    def release(self):
        """Fails every request that is waiting, and unmounts."""
        self._released = True
        self._server.join()
        os.close(self._device)
        subprocess.run(["umount", "-cl", self._path], check=True)

    def _serve(self):
        while not self._released:
            if select.select([self._device], [], [], 0.05)[0]:
                with contextlib.suppress(BlockingIOError, FileNotFoundError):
                    self._handle(os.read(self._device, REQUEST_BYTES))

    def _handle(self, request):
        _, opcode, unique, *_ = REQUEST_HEADER.unpack_from(request)
        name = request[REQUEST_HEADER.size:].rstrip(b"\0")
        if opcode in (FORGET, BATCH_FORGET, INTERRUPT):
            return
        if opcode == INIT:
            self._answer(unique, struct.pack("IIIIHHI40x", 7, 31, 0, PARALLEL_DIROPS, 0, 0, 4096))
        elif self._hang_on_all or (opcode, name) == (LOOKUP, b"hang"):
            self.hung.set()
        elif opcode == GETATTR:
            self._answer(unique, struct.pack("16xQ52xII20x", 1, stat.S_IFDIR | 0o755, 2))
        elif opcode == STATFS:
            self._answer(unique, bytes(80))
        else:
            self._answer(unique, error=errno.ENOENT if opcode == LOOKUP else errno.ENOSYS)

    def _answer(self, unique, body=b"", error=0):
        os.write(self._device, struct.pack("IiQ", 16 + len(body), -error, unique) + body)
