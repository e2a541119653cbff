"""Runs commands in Sandglass. Options and results have the names that its RPC gives them.

    with sandglass.Client() as client:
        result = client.run("make test", stall="1m")
"""

from .aio import AsyncClient, AsyncJob, AsyncSandbox
from .connection import Disconnected, Error, RpcError
from .schema import Chunk, Result, Status
from .sync import Client, Job, Sandbox
from .values import exit_status, to_bytes

__all__ = ["AsyncClient", "AsyncJob", "AsyncSandbox", "Chunk", "Client", "Disconnected", "Error",
           "Job", "Result", "RpcError", "Sandbox", "Status", "exit_status", "to_bytes"]
