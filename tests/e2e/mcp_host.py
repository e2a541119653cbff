"""A small MCP host, which speaks to `sandglass mcp` line by line."""

import json
import queue
import subprocess
import threading

from harness import PATIENCE

HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": STATELESS,
            "io.modelcontextprotocol/clientCapabilities": {}}


class Host:
    """Wraps a server process whose stdin and stdout are text pipes."""

    def __init__(self, process):
        self.process = process
        self.unclaimed = []
        self._lines = queue.SimpleQueue()
        self._last_id = 0
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def write(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def take(self, wanted):
        """Removes and returns the first message that is wanted."""
        while not (found := [message for message in self.unclaimed if wanted(message)]):
            line = self._lines.get(timeout=2 * PATIENCE)
            assert line is not None, f"the server ended: {self.process.stderr.read()}"
            self.unclaimed.append(json.loads(line))
        self.unclaimed.remove(found[0])
        return found[0]

    def send(self, method, meta=None, **params):
        self._last_id += 1
        self.write(json.dumps({"jsonrpc": "2.0", "id": self._last_id, "method": method,
                               "params": {"_meta": {**ENVELOPE, **(meta or {})}, **params}}))
        return self._last_id

    def result(self, request_id):
        message = self.take(lambda message: message.get("id") == request_id)
        assert "result" in message, message
        return message["result"]

    def begin(self, name, /, meta=None, **arguments):
        return self.send("tools/call", meta, name=name, arguments=arguments)

    def finish(self, request_id):
        """A call's structured result, with its `text` and `failed` added."""
        result = self.result(request_id)
        return {**result.get("structuredContent", {}), "text": result["content"][0]["text"],
                "failed": result["isError"]}

    def call(self, name, /, **arguments):
        return self.finish(self.begin(name, **arguments))

    def read_until(self, report, text):
        """Follows the job of `report` until it has printed `text`, and returns all of that."""
        output = report["output"]
        while text not in output:
            assert report["state"] != "done", report
            report = self.call("wait", id=report["id"], until_output=True)
            output += report["output"]
        return output

    def cancel(self, request_id):
        self.write(json.dumps({"jsonrpc": "2.0", "method": "notifications/cancelled",
                               "params": {"requestId": request_id}}))

    def close(self):
        """Ends the server as the protocol asks, and returns its exit status."""
        self.process.stdin.close()
        try:
            return self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise
