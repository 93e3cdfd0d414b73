"""The protocol adapter interface, and the chat handler and event stream that all protocols share.

An adapter only translates between its wire format and the router's types. It performs no I/O.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar

from aiohttp import web

from ivy_router.gateway.http import RUNTIME, build_json_response, read_json, sanitize_error, sanitize_header_value
from ivy_router.state.errors import BadRequestError, ClientGoneError, RouterError
from ivy_router.state.messages import Json
from ivy_router.state.reply import Answerer, Delta, Reply
from ivy_router.state.request import ChatRequest

_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class StreamEncoder(ABC):
    """Encodes one streamed response as server-sent events, and holds any state that the protocol needs for it.

    Any method can be the first one called. `encode_end` and `encode_error` are terminal.
    """

    @abstractmethod
    def encode_delta(self, answerer: Answerer, delta: Delta) -> bytes:
        """Encode new text or reasoning. `delta` is empty while the model generates a tool call."""

    @abstractmethod
    def encode_keep_alive(self) -> bytes:
        """Encode an event that adds no content and resets the client's idle timeout."""

    @abstractmethod
    def encode_end(self, reply: Reply) -> bytes:
        """Encode the tool calls, finish reason and usage of `reply`, and the end of the stream."""

    @abstractmethod
    def encode_error(self, error: RouterError) -> bytes:
        """Encode an error that occurred after the status line was sent, and the end of the stream."""


class ProtocolAdapter(ABC):
    """Translates one inbound protocol. One instance serves all requests, so it holds no request state."""

    token_header_names: ClassVar[frozenset[str]]
    """The lower-case names of the headers that can hold the token. They are removed before `parse_request`."""

    token_header_example: ClassVar[str]
    """The header that a 401 response tells the client to send."""

    @abstractmethod
    def extract_token(self, headers: Mapping[str, str]) -> str | None:
        """Return the token in the case-insensitive `headers`, or None if there is none."""

    @abstractmethod
    def parse_request(self, body: Any, headers: Mapping[str, str]) -> ChatRequest:
        """Convert the JSON `body`, or raise `BadRequestError`. The result's `stream` field selects streaming."""

    @abstractmethod
    def encode_reply(self, reply: Reply) -> Json:
        """Return the body of a response that is not streamed."""

    @abstractmethod
    def encode_error(self, error: RouterError) -> Json:
        """Return the body of an error response, for an error that occurred before any output."""

    @abstractmethod
    def create_stream_encoder(self, chat_request: ChatRequest) -> StreamEncoder:
        """Return a new encoder for the streamed response to `chat_request`."""


_ADAPTERS_BY_PATH = web.AppKey[Mapping[str, ProtocolAdapter]]("adapters_by_path")
_DEFAULT_ADAPTER = web.AppKey[ProtocolAdapter]("default_adapter")


class EventStreamResponse(web.StreamResponse):
    """A streamed response with its encoder, so that code outside the handler can end it in the right protocol."""

    def __init__(self, encoder: StreamEncoder, headers: Mapping[str, str]) -> None:
        super().__init__(headers=headers)
        self.encoder = encoder


class KeepAliveStream:
    """The `OutputSink` of a streamed request. It writes a keep-alive event after each interval with no output.

    The response starts with the first write, so that its headers can name the model that answers. Until then,
    `response` is None. Every write raises `ClientGoneError` if the client has disconnected.
    """

    def __init__(self, request: web.Request, encoder: StreamEncoder, keep_alive_seconds: float) -> None:
        self.response: EventStreamResponse | None = None
        self._request = request
        self._encoder = encoder
        self._keep_alive_seconds = keep_alive_seconds
        self._has_recent_write = False
        self._write_lock = asyncio.Lock()
        self._keep_alive_task: asyncio.Task[None] | None = None  # The event loop holds only a weak reference.
        self._timer = self._start_timer()

    async def __call__(self, answerer: Answerer, delta: Delta) -> None:
        await self._write_events(self._encoder.encode_delta(answerer, delta), answerer)

    async def write_end(self, reply: Reply) -> web.StreamResponse:
        """End the stream with the final events of `reply`."""
        return await self._write_events(self._encoder.encode_end(reply), reply.answerer, is_last=True)

    async def write_error(self, error: RouterError) -> web.StreamResponse:
        """End the stream with `error`."""
        return await self._write_events(self._encoder.encode_error(error), is_last=True)

    def stop_keep_alive(self) -> None:
        """Write no more keep-alive events."""
        self._timer.cancel()

    def _start_timer(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(self._keep_alive_seconds, self._handle_timer)

    def _handle_timer(self) -> None:
        if not self._has_recent_write and not self._write_lock.locked():
            self._keep_alive_task = asyncio.create_task(self._write_keep_alive())
        self._has_recent_write = False
        self._timer = self._start_timer()

    async def _write_keep_alive(self) -> None:
        try:
            if not self._timer.cancelled():
                await self._write_events(self._encoder.encode_keep_alive())
        except ClientGoneError:
            self.stop_keep_alive()
        self._has_recent_write = False

    async def _write_events(
        self, events: bytes, answerer: Answerer | None = None, *, is_last: bool = False
    ) -> web.StreamResponse:
        self._has_recent_write = True
        try:
            async with self._write_lock:
                if self.response is None:
                    routing_headers = _build_routing_headers(answerer) if answerer else {}
                    self.response = EventStreamResponse(self._encoder, _STREAM_HEADERS | routing_headers)
                    await self.response.prepare(self._request)
                if is_last:
                    await self.response.write_eof(events)
                else:
                    await self.response.write(events)
        except ConnectionError:
            raise ClientGoneError from None
        return self.response


def install_adapters(
    app: web.Application, adapters_by_path: Mapping[str, ProtocolAdapter], default_adapter: ProtocolAdapter
) -> None:
    """Serve chat requests at each path of `adapters_by_path`. All other paths use `default_adapter`."""
    app[_ADAPTERS_BY_PATH] = adapters_by_path
    app[_DEFAULT_ADAPTER] = default_adapter
    app.add_routes(web.post(path, handle_chat) for path in adapters_by_path)


def get_adapter(request: web.Request) -> ProtocolAdapter:
    """Return the adapter for the path of `request`."""
    app = request.app
    return app[_ADAPTERS_BY_PATH].get(request.path, app[_DEFAULT_ADAPTER])


async def read_chat_request(request: web.Request) -> ChatRequest:
    """Parse `request` with its adapter. Raise `BadRequestError` if a header or the body is invalid."""
    adapter = get_adapter(request)
    headers = {name.lower(): value for name, value in request.headers.items()}
    for name in adapter.token_header_names:
        headers.pop(name, None)
    if not all(value.isascii() or value.isprintable() for value in headers.values()):
        raise BadRequestError("A header is not UTF-8.")
    return adapter.parse_request(await read_json(request), headers)


async def handle_chat(request: web.Request) -> web.StreamResponse:
    """Answer a chat request in the protocol of its route."""
    runtime = request.app[RUNTIME]
    adapter = get_adapter(request)
    chat_request = await read_chat_request(request)
    if not chat_request.body.get("stream"):
        reply = await runtime.answer(chat_request)
        return build_json_response(adapter.encode_reply(reply), headers=_build_routing_headers(reply.answerer))

    keep_alive_seconds = runtime.services.get_host_profile(chat_request).keep_alive_seconds
    stream = KeepAliveStream(request, adapter.create_stream_encoder(chat_request), keep_alive_seconds)
    try:
        try:
            reply = await runtime.answer(chat_request, stream)
        finally:
            stream.stop_keep_alive()
        return await stream.write_end(reply)
    except Exception as error:
        if stream.response is None:
            raise  # No status line was sent, so the middleware can still send an error response.
        with suppress(ClientGoneError):
            await stream.write_error(sanitize_error(error))
        return stream.response


def build_error_response(
    request: web.Request, error: RouterError, headers: Mapping[str, str] | None = None
) -> web.Response:
    """Return `error` in the protocol of the route of `request`."""
    # The cascade has already retried, so the official SDKs are told not to.
    response_headers = {"x-should-retry": "false", **(headers or {})}
    return build_json_response(get_adapter(request).encode_error(error), error.status, response_headers)


def _build_routing_headers(answerer: Answerer) -> dict[str, str]:
    decision_summary = f"decision={answerer.decision} model={answerer.model} confidence={answerer.confidence:.2f}"
    return {
        "X-Ivy-Route": answerer.route,
        "X-Ivy-Model": answerer.model,
        "X-Ivy-Location": answerer.location,
        "X-Ivy-Reason": sanitize_header_value(answerer.reason),
        "X-Semantic-Router": "routed",
        "X-Semantic-Router-Reason": sanitize_header_value(decision_summary),
    }
