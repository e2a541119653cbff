"""A small Internet for the network's tests: two network namespaces, joined by a veth pair.

A daemon runs in `host`, and the mock servers in `far`. Neither has a way to any real network.
"""

import contextlib
import ctypes
import http.server
import os
import socket
import ssl
import struct
import subprocess
import threading

import pytest

from harness import AS_ROOT, PATIENCE, environment
from sandboxing import after_mounting

CLONE_NEWNET = 0x40000000
HOST_V4, SERVER_V4, OTHER_V4 = "203.0.113.1", "203.0.113.10", "203.0.113.11"
PRIVATE_V4 = "10.9.0.10"
HOST_V6, SERVER_V6 = "2001:db8::1", "2001:db8::10"
NAME_SERVER = "203.0.113.53"
SILENT_V4 = "203.0.113.99"  # its packets are dropped
A, TXT, AAAA = 1, 16, 28

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Namespace:
    def __init__(self):
        with self._and_back():
            checked(libc.unshare(CLONE_NEWNET))
            self.fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)

    @staticmethod
    @contextlib.contextmanager
    def _and_back():
        with open("/proc/thread-self/ns/net") as before:
            try:
                yield
            finally:
                checked(libc.setns(before.fileno(), CLONE_NEWNET))

    @contextlib.contextmanager
    def entered(self):
        """The sockets and processes that this thread makes meanwhile are in the namespace."""
        with self._and_back():
            checked(libc.setns(self.fd, CLONE_NEWNET))
            yield

    def ip(self, commands):
        with self.entered():
            subprocess.run([*AS_ROOT, "ip", "-batch", "-"], input=commands, text=True,
                           check=True, env=environment())

    def listen(self, address, port):
        with self.entered():
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            return socket.create_server((address, port), family=family, backlog=4096)

    def connect(self, address, port):
        with self.entered():
            return socket.create_connection((address, port), PATIENCE)


def in_background(function, *args):
    def quietly():
        with contextlib.suppress(OSError):
            function(*args)
    threading.Thread(target=quietly, daemon=True).start()


def read_to_end(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


def echo(sock):
    while data := sock.recv(1 << 16):
        sock.sendall(data)


class Internet:
    """`names` maps a name to its addresses. `queries` and `requests` list what has arrived."""

    def __init__(self, folder):
        self.folder = folder
        self.host, self.far = Namespace(), Namespace()
        self.names = {"ok.test": [SERVER_V4], "other.test": [SERVER_V4], "six.test": [SERVER_V6]}
        self.queries, self.requests, self._sockets = [], [], []
        self.host.ip(f"""link set lo up
            link add wire type veth peer name wire netns /proc/{os.getpid()}/fd/{self.far.fd}
            address add {HOST_V4}/24 dev wire
            address add 10.9.0.1/24 dev wire
            address add {HOST_V6}/64 dev wire nodad
            link set wire up
            neighbour add {SILENT_V4} lladdr 02:00:00:00:00:99 dev wire""")
        self.far.ip(f"""link set lo up
            address add {SERVER_V4}/24 dev wire
            address add {OTHER_V4}/24 dev wire
            address add {NAME_SERVER}/24 dev wire
            address add {PRIVATE_V4}/24 dev wire
            address add {SERVER_V6}/64 dev wire nodad
            link set wire up""")
        self.resolv_conf, self.hosts = folder / "resolv.conf", folder / "hosts"
        self.resolv_conf.write_text(f"nameserver {NAME_SERVER}\nsearch corp.test\n")
        self.hosts.write_text("127.0.0.1 localhost\n::1 localhost\n")
        self.serve_names(NAME_SERVER, self.names)

    def close(self):
        for sock in self._sockets:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()
        os.close(self.host.fd)
        os.close(self.far.fd)

    def prefix(self):
        """Runs a program as if on the host."""
        network = f"--net=/proc/{os.getpid()}/fd/{self.host.fd}"
        return [*AS_ROOT, "nsenter", network, *after_mounting(
            f"mount --bind {self.resolv_conf} /etc/resolv.conf\n"
            f"mount --bind {self.hosts} /etc/hosts")]

    def _answer(self, query, names):
        end, labels = 12, []
        while query[end]:
            labels.append(query[end + 1:end + 1 + query[end]].decode("latin-1"))
            end += query[end] + 1
        name, kind = ".".join(labels), struct.unpack_from("!H", query, end + 1)[0]
        self.queries.append((name, kind, query[end + 5:]))
        family = socket.AF_INET if kind == A else socket.AF_INET6
        found = [socket.inet_pton(family, text) for text in names.get(name, [])
                 if (":" in text) == (kind == AAAA)]
        header = struct.pack("!5H", 0x8180 if name in names else 0x8183, 1, len(found), 0, 0)
        return query[:2] + header + query[12:end + 5] + b"".join(
            struct.pack("!HHHIH", 0xc00c, kind, 1, 0, len(each)) + each for each in found)

    def serve_names(self, address, names):
        with self.far.entered():
            sock = socket.socket(type=socket.SOCK_DGRAM)
        sock.bind((address, 53))
        self._sockets.append(sock)

        def serve():
            while (received := sock.recvfrom(4096))[0]:
                sock.sendto(self._answer(received[0], names), received[1])
        in_background(serve)

    def serve(self, handle, port, address=SERVER_V4, where=None):
        """Calls handle(socket) for each client, on a thread."""
        listener = (where or self.far).listen(address, port)
        self._sockets.append(listener)

        def one(sock):
            with sock:
                handle(sock)

        def accept():
            while True:
                in_background(one, listener.accept()[0])
        in_background(accept)
        return listener

    def certificate(self):
        """A file with the key and certificate of ok.test, other.test and six.test."""
        path = self.folder / "certificate.pem"
        if not path.exists():
            subprocess.run(
                ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                 "-nodes", "-subj", "/CN=ok.test", "-keyout", path, "-out", path, "-addext",
                 "subjectAltName=DNS:ok.test,DNS:other.test,DNS:six.test"],
                check=True, capture_output=True)
            path.chmod(0o644)
        return path

    def serve_web(self, address=SERVER_V4, ports=(80, 443), root=None, where=None):
        """Serves the files in `root`, or else a greeting. TLS is on port 443."""
        requests = self.requests

        class Handler(http.server.SimpleHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def log_message(self, *args):
                pass

            def do_GET(self):
                requests.append((self.headers["Host"], self.path))
                if root:
                    return super().do_GET()
                body = f"hello from {address}\n".encode()
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s"
                                 % (len(body), body))

        def plain(sock):
            Handler(sock, ("", 0), None, directory=root)

        def secure(sock):
            with context.wrap_socket(sock, server_side=True) as wrapped:
                plain(wrapped)

        if 443 in ports:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate())
        for port in ports:
            self.serve(secure if port == 443 else plain, port, address, where)


@pytest.fixture
def internet(scratch):
    with contextlib.closing(Internet(scratch)) as made:
        yield made


@pytest.fixture
def online(internet, start_daemon):
    """online(policy="", **options) starts a daemon on the small Internet's host."""
    return lambda policy="", **options: start_daemon(policy, prefix=internet.prefix(), **options)


def python(script, *args):
    """A job's arguments. talk() returns all that comes back, and fails() the error's name."""
    return ["/usr/bin/python3", "-Ic", """import errno, socket, sys, time
def talk(host, port, data=b''):
    with socket.create_connection((host, port)) as s:
        s.sendall(data)
        s.shutdown(socket.SHUT_WR)
        return b''.join(iter(lambda: s.recv(1 << 16), b''))
def fails(call, *args):
    try:
        return f'no failure: {call(*args)}'
    except socket.gaierror as error:
        return 'NONAME' if error.errno == socket.EAI_NONAME else str(error)
    except OSError as error:
        reset = error.errno in (errno.ECONNRESET, errno.EPIPE, errno.ENOTCONN)
        return 'RESET' if reset else errno.errorcode[error.errno]
""" + script, *map(str, args)]


def blocked_in(result):
    """The refused destinations of a result, and their remedies."""
    return {each["target"]: each["remedy"] for each in result["blocked"]
            if each["kind"] == "network"}
