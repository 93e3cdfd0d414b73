"""A mock Ollama server, and a URL at which no server listens."""

import json
import socket
from contextlib import contextmanager

from tests.support.recorder import MockResponse, RecordingServer


@contextmanager
def reserve_closed_port():
    """Yield a loopback URL that refuses connections. The port stays bound, so that no other process can use it."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


class FakeOllama(RecordingServer):
    """A mock of Ollama's native API. `models` maps each installed model's name to its metadata."""

    def __init__(self):
        super().__init__()
        self.models = {}

    def add_model(self, name, *capabilities, context_tokens=32768, **metadata):
        """Add the model `name`, with a context window of `context_tokens` tokens and any further `metadata` fields."""
        model_info = {"general.architecture": "llama", "llama.context_length": context_tokens}
        self.models[name] = {"capabilities": capabilities or ["completion"], "model_info": model_info, **metadata}

    def respond(self, request):
        if request.path == "/api/version":
            return MockResponse({"version": "0.24.0"})
        if request.path == "/api/tags":
            return MockResponse({"models": [{"name": name, **metadata} for name, metadata in self.models.items()]})
        name = request.json["model"].removesuffix(":local")
        if name not in self.models:
            return MockResponse({"error": "not found"}, 404)
        if request.path == "/api/show":
            return MockResponse(self.models[name])
        message = {"role": "assistant", "content": f"{name} says so."}
        final_chunk = {"model": name, "message": message, "done": True, "done_reason": "stop"}
        return MockResponse(json.dumps(final_chunk).encode() + b"\n")
