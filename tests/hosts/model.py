"""A mock model server, in four APIs. The test plays the model: it takes each turn and answers it.

An API has tools(request), the names that a request offers; result(request, id), what the host
says came of a call, or None; and events(call), a streamed answer that makes the call, or that ends
the conversation if it is None.
"""

import contextlib
import http.server
import json
import queue
import threading
from collections import namedtuple

Call = namedtuple("Call", "id tool arguments")
LAST_WORD = "Done."


def text_of(content):
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content)


class Messages:
    """Anthropic's."""

    def tools(self, request):
        return [tool["name"] for tool in request.get("tools", [])]

    def result(self, request, call_id):
        for message in request["messages"]:
            for part in message["content"]:
                if isinstance(part, dict) and part.get("tool_use_id") == call_id:
                    return text_of(part["content"])

    def events(self, call):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORD}
        if call:
            block = {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return [
            {"type": "message_start", "message": {
                "id": f"msg_{call and call.id}", "type": "message", "role": "assistant",
                "model": "mock", "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "usage": usage,
             "delta": {"stop_reason": "tool_use" if call else "end_turn"}},
            {"type": "message_stop"}]


class Responses:
    """OpenAI's. A tool is NAMESPACE.NAME here, and a free-form one's arguments are a string."""

    def tools(self, request):
        return [f"{namespace['name']}.{tool['name']}" for item in request["input"]
                for namespace in item.get("tools", []) for tool in namespace["tools"]]

    def result(self, request, call_id):
        for item in request["input"]:
            if item.get("call_id") == call_id and "output" in item:
                return text_of(item["output"])

    def events(self, call):
        item = {"type": "message", "role": "assistant",
                "content": [{"type": "output_text", "text": LAST_WORD}]}
        if call:
            namespace, _, name = call.tool.rpartition(".")
            item = {"call_id": call.id, "name": name, "namespace": namespace}
            if isinstance(call.arguments, str):
                item.update(type="custom_tool_call", input=call.arguments)
            else:
                item.update(type="function_call", arguments=json.dumps(call.arguments))
        return [{"type": "response.created", "response": {"id": "response"}},
                {"type": "response.output_item.done", "item": item},
                {"type": "response.completed", "response": {"id": "response"}}]


class GenerateContent:
    """Gemini's."""

    def tools(self, request):
        return [function["name"] for tool in request.get("tools", [])
                for function in tool.get("functionDeclarations", [])]

    def result(self, request, call_id):
        for content in request["contents"]:
            for part in content["parts"]:
                if part.get("functionResponse", {}).get("id", "").endswith(call_id):
                    return "\n".join(map(str, part["functionResponse"]["response"].values()))

    def events(self, call):
        part = {"text": LAST_WORD}
        if call:
            part = {"functionCall": {"id": call.id, "name": call.tool, "args": call.arguments}}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]},
                                 "finishReason": "STOP"}]}]


class ChatCompletions:
    """OpenAI's older one, which most other providers copy."""

    def tools(self, request):
        return [tool["function"]["name"] for tool in request.get("tools", [])]

    def result(self, request, call_id):
        for message in request["messages"]:
            if message.get("tool_call_id") == call_id:
                return text_of(message["content"])

    def events(self, call):
        delta = {"content": LAST_WORD}
        if call:
            function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
            delta = {"tool_calls": [{"index": 0, "id": call.id, "type": "function",
                                     "function": function}]}
        return [{"choices": [{"index": 0, "delta": {"role": "assistant", **delta},
                              "finish_reason": "tool_calls" if call else "stop"}]}]


class Turn:
    """A request that offers tools, and waits for the test's answer."""

    def __init__(self, request):
        self.request = request
        self.answer = queue.SimpleQueue()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not (request.get("stream") or "alt=sse" in self.path):
            return self.send_error(404)
        call = None
        # A request without tools is the host's own business, such as a title for the session.
        if self.server.api.tools(request):
            turn = Turn(request)
            self.server.turns.put(turn)
            call = turn.answer.get()
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in self.server.api.events(call):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *args):
        pass


class Model(http.server.ThreadingHTTPServer):
    """Listens on the loopback of the calling thread's network namespace."""

    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), Handler)
        self.api = api
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.turns = queue.SimpleQueue()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
