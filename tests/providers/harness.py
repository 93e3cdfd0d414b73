"""A scripted model server on loopback, and helpers that call a provider without the graph."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field

import orjson
import pytest
from aiohttp import web

from ivy_router.config.budgets import BudgetsConfig
from ivy_router.config.credentials import Credentials
from ivy_router.config.models import ModelConfig
from ivy_router.egress.billing import BudgetMeter
from ivy_router.egress.http import HttpClient
from ivy_router.providers.registry import build_provider
from ivy_router.state.clearance import SEAL, Cleared
from ivy_router.state.errors import UpstreamError
from ivy_router.state.masks import MaskTable
from ivy_router.state.reply import StreamEnd
from ivy_router.store.budgets import BudgetStore
from ivy_router.store.database import Database

HELLO_MESSAGES = [{"role": "user", "content": "Hello"}]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
CLOUD_MODEL_IDS = {
    "openai": "gpt-5.5",
    "deepseek": "deepseek-flash",
    "gemini": "gemini-3.8-flash",
    "anthropic": "claude-opus-5-6",
}
EVENT_STREAM_HEADERS = {"content-type": "text/event-stream"}
JSON_HEADERS = {"content-type": "application/json; charset=utf-8"}
CHAT_PATH_SUFFIXES = ("/completions", "/messages", "/api/chat")
# Markers in `ScriptedServer.body_chunks`.
HANG = object()
DISCONNECT = object()


def encode_sse(*events):
    """Encode `events`, each JSON or raw bytes, as server-sent events."""
    return b"".join(b"data: %s\n\n" % (event if isinstance(event, bytes) else orjson.dumps(event)) for event in events)


def encode_ndjson(*events):
    return b"".join(orjson.dumps(event) + b"\n" for event in events)


def make_chat_event(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def make_call(call_id, arguments="{}", **extra_fields):
    return {"id": call_id, "type": "function", "function": {"name": "read", "arguments": arguments}, **extra_fields}


def make_tool_step(*calls):
    """Return an assistant message that makes `calls`, followed by a result for each."""
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": f"result {index}"} for index, call in enumerate(calls)
    ]
    return [{"role": "assistant", "content": None, "tool_calls": list(calls)}, *results]


def make_block_events(index, content_block, *deltas):
    """Return Anthropic's events for one content block."""
    start_event = {"type": "content_block_start", "index": index, "content_block": content_block}
    delta_events = [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    return [start_event, *delta_events, {"type": "content_block_stop", "index": index}]


def make_anthropic_events(*block_events, stop_reason="end_turn"):
    """Return Anthropic's events for a message that reports 10 input and 7 output tokens."""
    usage = {"input_tokens": 4, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 1, "output_tokens": 1}
    end_event = {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 7}}
    return [{"type": "message_start", "message": {"usage": usage}}, *block_events, end_event, {"type": "message_stop"}]


def make_reply_chunks(provider_name, text="Hi"):
    """Return a reply in the format of `provider_name` as two chunks: `text`, and the end of the stream."""
    if provider_name == "ollama":
        end_event = {"done": True, "done_reason": "stop", "prompt_eval_count": 10, "eval_count": 7}
        return [encode_ndjson({"message": {"content": text}, "done": False}), encode_ndjson(end_event)]
    if provider_name == "anthropic":
        block_events = make_block_events(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": text})
        events = make_anthropic_events(*block_events)
        return [encode_sse(*events[:-2]), encode_sse(*events[-2:])]
    usage_event = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 7}}
    return [
        encode_sse(make_chat_event(role="assistant"), make_chat_event(content=text)),
        encode_sse(make_chat_event("stop"), usage_event, b"[DONE]"),
    ]


@dataclass
class ReceivedRequest:
    path: str
    headers: dict
    body: bytes
    client_port: int


@dataclass
class ScriptedServer:
    """Serves `routes` (JSON or a status, by path), and answers a chat request with `body_chunks`."""

    url: str = ""
    status: int = 200
    headers: dict = field(default_factory=EVENT_STREAM_HEADERS.copy)
    body_chunks: list = field(default_factory=list)
    routes: dict = field(default_factory=dict)
    received: list = field(default_factory=list)
    client_disconnected: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def chat_requests(self):
        return [request for request in self.received if request.path.endswith(CHAT_PATH_SUFFIXES)]

    @property
    def last_payload(self):
        return orjson.loads(self.chat_requests[-1].body)

    def add_ollama_routes(
        self, version="0.24.0", capabilities=("completion", "tools"), context_window=131072, **show_fields
    ):
        details = {"general.architecture": "llama", "llama.context_length": context_window}
        self.routes["/api/show"] = {"capabilities": capabilities, "model_info": details, **show_fields}
        self.routes["/api/version"] = {"version": version}

    async def handle_request(self, request):
        client_port = request.transport.get_extra_info("peername")[1]
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.received.append(ReceivedRequest(request.path, headers, await request.read(), client_port))
        if request.path in self.routes:
            route = self.routes[request.path]
            return web.Response(status=route) if isinstance(route, int) else web.json_response(route)
        if not request.path.endswith(CHAT_PATH_SUFFIXES):
            return web.Response(status=404)
        response = web.StreamResponse(status=self.status, headers=self.headers)
        await response.prepare(request)
        for chunk in self.body_chunks:
            if chunk is DISCONNECT:
                request.transport.close()
            elif chunk is HANG:
                try:
                    await asyncio.Event().wait()
                finally:
                    self.client_disconnected.set()
            else:
                await response.write(chunk)
        return response


@asynccontextmanager
async def run_scripted_server():
    server = ScriptedServer()
    app = web.Application(client_max_size=2**24)
    app.router.add_route("*", "/{path:.*}", server.handle_request)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield server
    finally:
        await runner.cleanup()


class ProviderHarness:
    """Builds providers on a real transport and a real budget store."""

    def __init__(self, state_directory):
        self._database = Database(None, state_directory, 0)
        self._credentials = Credentials(state_directory)
        self._providers = []
        self.budget_store = BudgetStore(self._database, BudgetsConfig())
        self.http = HttpClient(BudgetMeter(self.budget_store))

    def build_provider(self, provider_name, **config_fields):
        config = ModelConfig.model_validate({"name": "test", "provider": provider_name, "model": "m", **config_fields})
        provider = build_provider(config, self.http, self._credentials)
        self._providers.append(provider)
        return provider

    async def close(self):
        for provider in self._providers:
            await provider.close()
        await self.http.close()
        self._database.close()


def clear_payload(provider, payload):
    """Return `payload` as `Cleared` for the channel of `provider`, without the gate."""
    return Cleared(SEAL, provider.channel, orjson.dumps(payload), MaskTable())


def start_stream(provider, messages=HELLO_MESSAGES, **body_fields):
    payload = provider.build_payload({"messages": messages, **body_fields}, None)
    return provider.stream(clear_payload(provider, payload))


@dataclass
class CollectedReply:
    text: str
    reasoning: str
    end: StreamEnd


async def send_chat(provider, messages=HELLO_MESSAGES, effort=None, server_index=0, **body_fields):
    """Call `provider` as the graph does, and return the whole reply."""
    await provider.get_capabilities(server_index)
    payload = provider.build_payload({"messages": messages, **body_fields}, effort)
    async with aclosing(provider.stream(clear_payload(provider, payload), server_index=server_index)) as events:
        *deltas, stream_end = [event async for event in events]
    text = "".join(delta.text for delta in deltas)
    return CollectedReply(text, "".join(delta.reasoning for delta in deltas), stream_end)


async def embed_texts(provider, texts):
    return await provider.embed(clear_payload(provider, provider.build_embedding_payload(texts)))


async def capture_error(awaitable):
    """Return the `UpstreamError` that `awaitable` must raise."""
    with pytest.raises(UpstreamError) as exception_info:
        await awaitable
    return exception_info.value


async def capture_error_code(awaitable):
    return (await capture_error(awaitable)).code
