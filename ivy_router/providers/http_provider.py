"""The base class of providers with an HTTP API: authentication, streaming, embeddings and metadata requests."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from functools import partial
from typing import ClassVar

import orjson
from cachetools import LRUCache

from ivy_router.config.credentials import Credentials
from ivy_router.config.models import ModelConfig
from ivy_router.egress.billing import estimate_prompt_tokens
from ivy_router.egress.http import DEFAULT_CONNECT_TIMEOUT_SECONDS, Encoding, HttpClient, HttpResponse
from ivy_router.providers.base import ModelCapabilities, Provider
from ivy_router.providers.errors import require_success, translate_shape_errors
from ivy_router.providers.streaming import MAX_LINE_BYTES, StreamParser, raise_on_error_event
from ivy_router.state.channels import Channel
from ivy_router.state.clearance import Cleared, clear_metadata_request
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import Json, Message, get_tool_calls, iter_strings, parse_nested_json
from ivy_router.state.reply import Delta, StreamEnd

METADATA_TIMEOUT_SECONDS = 10.0  # In addition to the connect timeout.
MAX_REPLAY_CACHE_CHARACTERS = 8 * 2**20
_CACHE_ENTRY_OVERHEAD_CHARACTERS = 256
_DRAIN_TIMEOUT_SECONDS = 0.25


class HttpProvider(Provider):
    """A model behind an HTTP API. A subclass supplies `chat_path`, `build_payload` and `_create_parser`."""

    chat_path: ClassVar[str]
    allow_proxy: ClassVar[bool] = True

    def __init__(self, config: ModelConfig, http: HttpClient, credentials: Credentials) -> None:
        super().__init__(config)
        self._http = http
        self._credentials = credentials
        # `PartialToolCall.replay_data` by call id. Each provider has its own, so the data returns only to its issuer.
        self._replay_cache: LRUCache[str, str] = LRUCache(MAX_REPLAY_CACHE_CHARACTERS, getsizeof=_get_cache_entry_size)

    async def get_capabilities(self, server_index: int = 0) -> ModelCapabilities:
        """Check the API key, and return the configured capabilities. No request is made."""
        self._require_key()
        return self._apply_config_overrides(ModelCapabilities(None, tools=True, images=self.config.is_local))

    async def stream(
        self, cleared: Cleared, *, server_index: int = 0, output_tokens: int | None = None
    ) -> AsyncGenerator[Delta | StreamEnd]:
        """Post `cleared.body` to `chat_path`, and yield one delta for each network read that holds output."""
        parser = self._create_parser()
        request = self._prepare_request(cleared, self.chat_path, server_index, output_tokens)
        async with aclosing(self._stream_deltas(request, partial(_read_deltas, parser, cleared))) as deltas:
            async for delta in deltas:
                yield delta
        stream_end = parser.finish()
        stream_end.usage = parser.get_usage(estimate_prompt_tokens(cleared))
        self._cache_replay_data(parser)
        yield stream_end

    def get_issued_signatures(self, messages: list[Message]) -> frozenset[str]:
        """Return the cached replay data of the calls in `messages`, and the strings inside it if it is JSON."""
        signatures: set[str] = set()
        for message in messages:
            for call in get_tool_calls(message):
                if replay_data := self._replay_cache.get(call["id"]):
                    signatures.add(replay_data)
                    signatures.update(iter_strings(parse_nested_json(replay_data)))
        return frozenset(signatures)

    @abstractmethod
    def _create_parser(self) -> StreamParser:
        """Return a parser for one reply."""

    async def _stream_deltas(
        self,
        request: AbstractAsyncContextManager[HttpResponse],
        read_deltas: Callable[[HttpResponse], AsyncGenerator[Delta]],
    ) -> AsyncGenerator[Delta]:
        """Send `request`, and yield what `read_deltas` parses from the response."""
        async with request as response, aclosing(read_deltas(response)) as deltas:
            async for delta in deltas:
                yield delta

    def _cache_replay_data(self, parser: StreamParser) -> None:
        for call in parser.calls:
            if call.replay_data and _get_cache_entry_size(call.replay_data) <= self._replay_cache.maxsize:
                self._replay_cache[call.id] = call.replay_data

    def _get_api_prefix(self, server_index: int) -> str:
        """Return the path between the channel's target and the routes of the model API."""
        return ""

    def _prepare_request(
        self, cleared: Cleared, path: str, server_index: int, output_tokens: int | None = None
    ) -> AbstractAsyncContextManager[HttpResponse]:
        """Return a context manager that posts `cleared` to `path` of the model API when it is entered."""
        return self._http.send(
            cleared,
            self._get_api_prefix(server_index) + path,
            headers=self._build_headers(),
            server_index=server_index,
            connect_timeout_seconds=self.config.timeouts.connect_s,
            output_tokens=output_tokens,
            allow_proxy=self.allow_proxy,
        )

    async def _fetch_embeddings(self, cleared: Cleared, path: str, server_index: int) -> list[list[float]]:
        async with self._prepare_request(cleared, path, server_index) as response:
            await require_success(response)
            body = await response.read()
        with translate_shape_errors():
            return _parse_embeddings(body, expected_count=len(cleared.payload["input"]))

    async def _fetch_metadata(self, path: str, server_index: int, encoding: Encoding = "query") -> Json:
        """Request `path`, which is relative to the channel's target, with this model's key and timeout."""
        return await request_metadata(
            self._http,
            self.channel,
            path,
            encoding=encoding,
            server_index=server_index,
            headers=self._build_headers(),
            connect_timeout_seconds=self.config.timeouts.connect_s,
            allow_proxy=self.allow_proxy,
        )

    def _require_key(self) -> str | None:
        return self._credentials.require_key(self.config.key_variable)

    def _build_headers(self) -> dict[str, str]:
        api_key = self._require_key()
        return {"authorization": f"Bearer {api_key}"} if api_key else {}


async def request_metadata(
    http: HttpClient,
    channel: Channel,
    path: str,
    *,
    encoding: Encoding = "query",
    server_index: int = 0,
    headers: Mapping[str, str] | None = None,
    connect_timeout_seconds: float = DEFAULT_CONNECT_TIMEOUT_SECONDS,
    allow_proxy: bool = True,
) -> Json:
    """Return the JSON that a server of `channel` serves at `path`. A top-level array is returned under `data`.

    The request holds at most the model id, and costs nothing. Raises `UpstreamError` for any failure.
    """
    request = http.send(
        clear_metadata_request(channel),
        path,
        encoding=encoding,
        headers=headers,
        server_index=server_index,
        connect_timeout_seconds=connect_timeout_seconds,
        allow_proxy=allow_proxy,
    )
    try:
        async with asyncio.timeout(connect_timeout_seconds + METADATA_TIMEOUT_SECONDS), request as response:
            await require_success(response)
            body = await response.read(MAX_LINE_BYTES)
    except TimeoutError:
        raise UpstreamError(ErrorCode.TIMEOUT) from None
    with translate_shape_errors():
        metadata = orjson.loads(body)
        return {"data": metadata} if type(metadata) is list else raise_on_error_event(metadata)


async def _read_deltas(parser: StreamParser, cleared: Cleared, response: HttpResponse) -> AsyncGenerator[Delta]:
    """Feed the body of `response` to `parser`, and record the usage on its reservation however the stream ends."""
    await require_success(response)
    parser.content_type = response.content_type
    chunks = response.iter_chunks()
    try:
        async for chunk in chunks:
            if delta := parser.feed(chunk):
                yield delta
            if parser.has_ended:
                break
        if delta := parser.flush():
            yield delta
    finally:
        response.reservation.usage = parser.get_usage(estimate_prompt_tokens(cleared))
    if parser.error is None:
        await _drain_body(chunks)


async def _drain_body(chunks: AsyncIterator[bytes]) -> None:
    """Read the end of the body so that the connection can be reused. The reply is complete, so errors are ignored."""
    with suppress(Exception):
        async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
            await anext(chunks, None)


def _parse_embeddings(body: bytes, expected_count: int) -> list[list[float]]:
    """Parse Ollama's or OpenAI's response. Raise one of `SHAPE_ERRORS` unless it has `expected_count` vectors."""
    document = raise_on_error_event(orjson.loads(body))
    vectors = document.get("embeddings")
    if vectors is None:
        entries = sorted(document["data"], key=lambda entry: entry.get("index", 0))
        vectors = [entry["embedding"] for entry in entries]
    if len(vectors) != expected_count or not all(vector and type(vector) is list for vector in vectors):
        raise ValueError(f"expected {expected_count} non-empty vectors")
    return [[value + 0.0 for value in vector] for vector in vectors]  # Unlike `float`, addition rejects a string.


def _get_cache_entry_size(replay_data: str) -> int:
    return len(replay_data) + _CACHE_ENTRY_OVERHEAD_CHARACTERS
