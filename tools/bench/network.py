"""What an allow-list costs a launch, a connection and a stream, with a server on loopback."""

import json
import os
import shutil
import socket
import statistics
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

from tools.bench import traffic
from tools.bench.launch import medians_ms, rpc
from tools.bench.rig import daemon
from tools.bench.table import Row

ROUNDS = 2
# The name is in a hosts file that only the daemon and the direct client see.
WITH_NAME = ["unshare", "--mount", "sh", "-ec", 'mount --bind hosts /etc/hosts; exec "$@"', "sh"]


def allowlist() -> Iterator[Row]:
    """`fresh` with an allow-list and with no network: 100 turns."""
    with daemon() as served:
        ours, peer = medians_ms(100, rpc(served, workspace=os.getcwd(), allow_hosts=[traffic.NAME]),
                                rpc(served, workspace=os.getcwd()))
    yield Row("`job.run` with an allow-list", ours, "ms", "no network", peer)


def relay() -> Iterator[Row]:
    """Two turns against a server on loopback, through the proxy and direct: 2,000 lookups and
    connections that each exchange a byte, a stream of 2 GiB, and 1,000 connections at once."""
    traffic.allow_many_files()
    Path("hosts").write_text(f"127.0.0.1 localhost\n0.0.0.0 {traffic.NAME}\n")
    client = ["/usr/bin/python3", shutil.copy(traffic.__file__, "client.py")]
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    with listener, daemon(WITH_NAME) as served:
        port = listener.getsockname()[1]
        threading.Thread(target=traffic.serve, args=[listener], daemon=True).start()
        # A sandbox's hosts file keeps only loopback's lines, and 0.0.0.0 leads to loopback too.
        hosts = [f"{traffic.NAME}:{port}", f"0.0.0.0:{port}"]
        rounds = [served.call("job.run", argv=[*client, str(port)], allow_hosts=hosts)["json"]
                  + json.loads(subprocess.check_output([*WITH_NAME, *client, str(port)]))
                  for _ in range(ROUNDS)]
    medians: list[float] = [statistics.median(column) for column in zip(*rounds)]
    ours_ms, ours_rate, _, direct_ms, direct_rate, _ = medians
    yield Row("Proxy: lookup and connection", ours_ms, "ms", "direct", direct_ms)
    yield Row("Proxy: one stream", ours_rate, "GiB/s", "direct", direct_rate)
    yield Row("Proxy: connections at once", min(each[2] for each in rounds), "")
