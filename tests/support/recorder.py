"""Loopback HTTP servers that record every request, and return the responses that a test scripts."""

import json
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ivy_router.state.messages import iter_strings

_SHUTDOWN_POLL_SECONDS = 0.01


@dataclass
class RecordedRequest:
    """One request as the server received it, with lower-case header names."""

    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        """The parsed body."""
        return json.loads(self.body)

    @property
    def is_chat(self):
        """Whether this is a Chat Completions request."""
        return self.path.endswith("/chat/completions")


@dataclass
class MockResponse:
    """A scripted response. `body` is JSON, bytes, or an iterable of bytes to stream."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    truncated: bool = False  # Close the connection without the terminating chunk.


class RecordingServer(ThreadingHTTPServer):
    """A running server that appends each request to `received`.

    To script it, pass or override `respond`, a function from `RecordedRequest` to `MockResponse`.
    """

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, respond=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        self.client_disconnected = threading.Event()
        if respond:
            self.respond = respond
        threading.Thread(target=self.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,), daemon=True).start()

    def __exit__(self, *_):
        self.close()

    def respond(self, request):
        """Return the response to `request`."""
        return MockResponse({})

    def has_received(self, text):
        """Return whether any path, header or body contained `text`, in any letter case, raw or JSON-encoded."""
        folded_text = text.casefold()
        return any(
            folded_text in request_text.casefold()
            for request in self.received
            for request_text in _iter_request_texts(request)
        )

    def close(self):
        """Stop serving and release the port."""
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Suppress the traceback, because tests disconnect clients on purpose."""


class FakeModel(RecordingServer):
    """A mock OpenAI-compatible model that streams its replies.

    `reply` is a string, an assistant message, a `MockResponse`, or a function from the request body to one of those.
    `script` is a queue of replies, one per request, that takes precedence over `reply`.
    """

    def __init__(self, name):
        super().__init__()
        self.name = name
        self.reset()

    @property
    def chat_requests(self):
        """The parsed body of each chat request."""
        return [request.json for request in self.received if request.is_chat]

    def reset(self):
        """Clear the recorded requests and restore the default behaviour."""
        self.received.clear()
        self.client_disconnected.clear()
        self.reply = f"{self.name} says so."
        self.script = []
        self.chunk_size = 7
        self.chunk_delay_seconds = 0.0
        self.usage = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}

    def fail_with_status(self, status=500, **headers):
        """Set `reply` to an error response with `status` and `headers`."""
        self.reply = make_error_response(status, **headers)

    def respond(self, request):
        if request.path.endswith("/models"):
            return MockResponse({"data": [{"id": "m"}]})
        if not request.is_chat:
            return make_error_response(404)
        reply = self.script.pop(0) if self.script else self.reply
        if callable(reply):
            reply = reply(request.json)
        if isinstance(reply, MockResponse):
            return reply
        message = {"content": reply} if isinstance(reply, str) else reply
        return make_event_stream(self._iter_events(message))

    def _split_text(self, text):
        return [text[offset : offset + self.chunk_size] for offset in range(0, len(text), self.chunk_size)]

    def _build_deltas(self, message):
        deltas = []
        for key in ("reasoning_content", "content"):
            deltas += [{key: fragment} for fragment in self._split_text(message.get(key) or "")]
        for index, call in enumerate(message.get("tool_calls", [])):
            function = call["function"]
            call_header = call | {"index": index, "function": {"name": function["name"], "arguments": ""}}
            deltas.append({"tool_calls": [call_header]})
            for fragment in self._split_text(function["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": fragment}}]})
        return deltas

    def _iter_events(self, message):
        for delta in self._build_deltas(message):
            yield make_chunk(delta)
            if self.chunk_delay_seconds:
                time.sleep(self.chunk_delay_seconds)
        yield make_chunk({}, "tool_calls" if message.get("tool_calls") else "stop")
        yield _encode_event({"choices": [], "usage": self.usage}) + b"data: [DONE]\n\n"


def make_chunk(delta, finish_reason=None):
    """Return the server-sent event for one Chat Completions chunk."""
    return _encode_event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})


def make_event_stream(events: Iterable[bytes], *, truncated=False):
    """Return a response that streams `events`. With `truncated`, the connection closes before the stream ends."""
    return MockResponse(iter(events), headers={"content-type": "text/event-stream"}, truncated=truncated)


def make_error_response(status, message="scripted failure", **headers):
    """Return an error in OpenAI's format. Underscores in the names of `headers` become hyphens."""
    response_headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return MockResponse({"error": {"message": message}}, status, response_headers)


def _encode_event(data):
    return b"data: %b\n\n" % json.dumps(data).encode()


def _iter_request_texts(request):
    """Yield the path, the headers, the body and, recursively, each string in JSON that any of them holds."""
    pending_texts = [request.path, str(request.headers), request.body.decode(errors="replace")]
    while pending_texts:
        text = pending_texts.pop()
        yield text
        if text.startswith(("{", "[")):
            with suppress(ValueError):
                pending_texts += iter_strings(json.loads(text))


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        """Suppress the access log."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = RecordedRequest(self.command, self.path, headers, body)
        self.server.received.append(request)
        try:
            self._write_response(self.server.respond(request))
        except OSError:
            self.server.client_disconnected.set()
            self.close_connection = True

    do_GET = do_POST

    def _write_response(self, response):
        body = response.body
        headers = response.headers | {"transfer-encoding": "chunked"}
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
            headers = {"content-type": "application/json"} | headers
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        chunks = [body] if isinstance(body, bytes) else body
        for chunk in chunks:
            if chunk:  # An empty chunk would terminate the body.
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.close_connection = response.truncated
        if not response.truncated:
            self.wfile.write(b"0\r\n\r\n")
