"""The `ollama` provider. Only Ollama's native API can forbid truncating a prompt, and relaying it to a remote host."""

import logging
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import TYPE_CHECKING, assert_never

import orjson

from ivy_router.config.credentials import Credentials
from ivy_router.config.models import ModelConfig
from ivy_router.egress.http import HttpClient, HttpResponse
from ivy_router.providers.base import ModelCapabilities
from ivy_router.providers.discovery import (
    ModelInfo,
    has_remote_host,
    is_cloud_name,
    is_listed_as_remote,
    parse_model_info,
)
from ivy_router.providers.http_provider import HttpProvider
from ivy_router.providers.payloads import (
    drop_none_values,
    get_forced_tool_name,
    get_portable_role,
    get_response_schema,
    get_stop_strings,
    parse_call_arguments,
    select_effort,
)
from ivy_router.providers.streaming import StreamParser, get_token_count, raise_on_error_event
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import (
    ChatBody,
    ContentPart,
    Effort,
    Json,
    Message,
    PartKind,
    get_call_name,
    get_content_parts,
    get_message_text,
    get_output_limit,
    get_part_kind,
    get_tool_calls,
    get_tool_name,
    is_json_requested,
)
from ivy_router.state.reply import Delta, StreamEnd, Usage

if TYPE_CHECKING:
    from ivy_router.egress.ollama import OllamaChatClient

DEFAULT_CONTEXT_WINDOW = 32768  # A model's full window can need more memory than its weights.
_LOCAL_SUFFIX = ":local"
_LOCAL_SUFFIX_VERSION = (0, 18)  # From this version, Ollama never relays a model name with `_LOCAL_SUFFIX`.
_SAMPLING_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty", "frequency_penalty")
# If either is set, every LangChain run that is not traced raises `RuntimeError`.
_LEGACY_TRACING_VARIABLES = ("LANGCHAIN_TRACING", "LANGCHAIN_HANDLER")

logger = logging.getLogger(__name__)


class OllamaStreamParser(StreamParser):
    """Parses newline-delimited JSON. If `is_local` is true, a relayed reply is an error."""

    def __init__(self, *, is_local: bool) -> None:
        super().__init__()
        self._is_local = is_local

    def _parse_line(self, line: bytes) -> None:
        if not line or line.isspace():
            return
        event = raise_on_error_event(orjson.loads(line))
        if self._is_local and has_remote_host(event):
            raise UpstreamError(ErrorCode.NOT_LOCAL)
        if message := event.get("message"):
            self._append_output(message.get("content"), message.get("thinking"))
            for call in message.get("tool_calls") or ():
                self._extend_call(self._start_call(), call["function"]["name"], call["function"].get("arguments"))
        if event.get("done") is True:
            self.has_ended = True
            self._finish_reason = "length" if event.get("done_reason") == "length" else "stop"
            self._reported_usage = Usage(
                prompt_tokens=get_token_count(event, "prompt_eval_count"),
                completion_tokens=get_token_count(event, "eval_count"),
            )


class OllamaProvider(HttpProvider):
    """A model on one or more Ollama servers. A local model is refused if a server would relay it."""

    chat_path = "/api/chat"
    allow_proxy = False

    def __init__(self, config: ModelConfig, http: HttpClient, credentials: Credentials) -> None:
        super().__init__(config, http, credentials)
        self._chat_client = _build_chat_client(config)
        self._model_info_by_server: dict[int, ModelInfo] = {}
        self._latest_model_info = ModelInfo()  # From any server, because replicas serve the same model.
        self._local_suffix_support_by_server: dict[int, bool] = {}
        self._local_model_name = config.model.removesuffix(_LOCAL_SUFFIX) + _LOCAL_SUFFIX
        self._local_body_prefix = orjson.dumps({"model": self._local_model_name}).removesuffix(b"}")

    async def get_capabilities(self, server_index: int = 0) -> ModelCapabilities:
        """Return the capabilities that `/api/show` reports, from a cache after the first call."""
        model_info = self._model_info_by_server.get(server_index) or await self._inspect_model(server_index)
        detected = ModelCapabilities(
            context_window=self._select_context_window(model_info),
            tools=model_info.has_capability("tools") or not model_info.capabilities,  # An old server lists none.
            images=model_info.has_capability("vision"),
        )
        return self._apply_config_overrides(detected)

    async def probe(self, server_index: int = 0) -> ModelCapabilities:
        """Inspect the model again, and limit the context window to the one that it was trained with."""
        model_info = await self._inspect_model(server_index)
        capabilities = await self.get_capabilities(server_index)
        return capabilities.limit_window(model_info.context_window)

    def build_payload(self, view: ChatBody, effort: Effort | None) -> Json:
        """Return the request body for `/api/chat`. Raise `UpstreamError` for media other than an inline image."""
        can_think = self._latest_model_info.has_capability("thinking")
        fields: Json = {"messages": _convert_messages(view["messages"], include_thinking=can_think)}
        if (tools := view.get("tools")) and view.get("tool_choice") != "none":
            forced_name = get_forced_tool_name(view)  # Ollama cannot force a call, so only that tool is offered.
            fields["tools"] = [tool for tool in tools if forced_name in (None, get_tool_name(tool))]
        if is_json_requested(view):
            fields["format"] = get_response_schema(view) or "json"
        if can_think and (think := self._select_think_value(view, effort)) is not None:
            fields["think"] = think
        options = drop_none_values(view, _SAMPLING_OPTIONS)
        options |= drop_none_values({"num_predict": get_output_limit(view), "stop": get_stop_strings(view) or None})
        return self._build_body(fields | {"stream": True, "shift": False}, options)

    async def stream(
        self, cleared: Cleared, *, server_index: int = 0, output_tokens: int | None = None
    ) -> AsyncGenerator[Delta | StreamEnd]:
        """Post `cleared.body` to `/api/chat` through `ChatOllama`, unless the server would relay a local model."""
        events = super().stream(cleared, server_index=server_index, output_tokens=output_tokens)
        async with self._require_local_model(cleared, server_index), aclosing(events):
            async for event in events:
                yield event

    def build_embedding_payload(self, texts: list[str]) -> Json:
        """Return the request body for `/api/embed`."""
        return self._build_body({"input": texts}, options={})

    async def embed(self, cleared: Cleared, *, server_index: int = 0) -> list[list[float]]:
        """Post `cleared.body` to `/api/embed`, unless the server would relay a local model."""
        async with self._require_local_model(cleared, server_index):
            return await self._fetch_embeddings(cleared, "/api/embed", server_index)

    def _create_parser(self) -> StreamParser:
        return OllamaStreamParser(is_local=self.config.is_local)

    def _stream_deltas(
        self,
        request: AbstractAsyncContextManager[HttpResponse],
        read_deltas: Callable[[HttpResponse], AsyncGenerator[Delta]],
    ) -> AsyncGenerator[Delta]:
        # Where the environment stops LangChain from running, the same request is sent without it.
        if self._chat_client is None or any(map(os.environ.get, _LEGACY_TRACING_VARIABLES)):
            return super()._stream_deltas(request, read_deltas)
        return self._chat_client.stream_deltas(request, read_deltas)

    def _build_body(self, fields: Json, options: Json) -> Json:
        suffix_support = self._local_suffix_support_by_server
        can_forbid_relay = bool(suffix_support) and all(suffix_support.values())
        return {
            "model": self._local_model_name if can_forbid_relay else self.config.model,
            **fields,
            "truncate": False,
            "options": options | {"num_ctx": self._select_context_window(self._latest_model_info)},
        }

    def _select_think_value(self, view: ChatBody, effort: Effort | None) -> str | bool | None:
        if "gpt-oss" in self.config.model:  # This model takes a level, and ignores true and false.
            return select_effort(view, effort, ("low", "medium", "high"))
        selected_effort = select_effort(view, effort)
        return None if selected_effort is None else selected_effort not in ("none", "minimal")

    def _select_context_window(self, model_info: ModelInfo) -> int:
        default_window = model_info.num_ctx or DEFAULT_CONTEXT_WINDOW
        return self.config.context_window or min(default_window, model_info.context_window or default_window)

    async def _inspect_model(self, server_index: int) -> ModelInfo:
        """Fetch and cache the model's metadata. Raise `UpstreamError` if the server would relay a local model."""
        self._model_info_by_server.pop(server_index, None)
        if self.config.is_local and is_cloud_name(self.config.model):
            raise UpstreamError(ErrorCode.NOT_LOCAL)
        model_info = parse_model_info(await self._fetch_metadata("/api/show", server_index, "json"))
        if self.config.is_local:
            if model_info.is_remote or await is_listed_as_remote(
                self.config.model, self._fetch_metadata("/api/tags", server_index)
            ):
                raise UpstreamError(ErrorCode.NOT_LOCAL)
            version = await self._fetch_version(server_index)
            self._local_suffix_support_by_server[server_index] = version >= _LOCAL_SUFFIX_VERSION
        self._model_info_by_server[server_index] = model_info
        self._latest_model_info = model_info
        return model_info

    async def _fetch_version(self, server_index: int) -> tuple[int, ...]:
        """Return the server's major and minor version, or an empty tuple if it reports none."""
        try:
            version_response = await self._fetch_metadata("/api/version", server_index)
        except UpstreamError:
            return ()
        numbers = re.findall(r"\d{1,6}", str(version_response.get("version")))
        return tuple(int(number) for number in numbers[:2])

    @asynccontextmanager
    async def _require_local_model(self, cleared: Cleared, server_index: int) -> AsyncIterator[None]:
        """Guard one request, because a model can become remote at any time.

        Unless `cleared.body` itself forbids relaying, the model is inspected again first.
        """
        supports_suffix = self._local_suffix_support_by_server.get(server_index, False)
        if self.config.is_local and not (supports_suffix and cleared.body.startswith(self._local_body_prefix)):
            await self._inspect_model(server_index)
        try:
            yield
        except UpstreamError as error:
            if error.code == ErrorCode.NOT_FOUND:
                await self._inspect_model(server_index)  # Distinguishes a model that is now remote from a deleted one.
            elif error.code != ErrorCode.CONTEXT_OVERFLOW:
                self._model_info_by_server.pop(server_index, None)  # The server or the model may have been replaced.
            raise


def _build_chat_client(config: ModelConfig) -> OllamaChatClient | None:
    """Return the `ChatOllama` client for `config`, or None if langchain-ollama cannot be imported.

    The `ollama` package builds a default client at import, which fails on a SOCKS proxy or an invalid `OLLAMA_HOST`.
    The import is slow, so it waits until an Ollama model is configured.
    """
    try:
        from ivy_router.egress.ollama import OllamaChatClient
    except Exception as error:
        logger.warning(
            "Importing langchain_ollama raised %s, so model %s is called without it. "
            "Check OLLAMA_HOST and the proxy variables.",
            type(error).__name__,
            config.name,
        )
        return None
    return OllamaChatClient(config.model, config.urls[0])


def _convert_messages(messages: list[Message], *, include_thinking: bool) -> list[Json]:
    tool_names_by_call_id: dict[str, str] = {}
    wire_messages = []
    for message in messages:
        wire_message: Json = {"role": get_portable_role(message), "content": get_message_text(message)}
        if images := _extract_images(message):
            wire_message["images"] = images
        for call in get_tool_calls(message):
            tool_names_by_call_id[call["id"]] = get_call_name(call)
            function = {"name": get_call_name(call), "arguments": parse_call_arguments(call)}
            wire_message.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
        if message["role"] == "tool":
            call_id = message.get("tool_call_id")
            tool_name = tool_names_by_call_id.get(call_id or "")
            wire_message |= drop_none_values({"tool_call_id": call_id, "tool_name": tool_name})
        if include_thinking and (reasoning := message.get("reasoning_content")) is not None:
            wire_message["thinking"] = reasoning
        wire_messages.append(wire_message)
    return wire_messages


def _extract_images(message: Message) -> list[str]:
    images = []
    for part in get_content_parts(message):
        kind = get_part_kind(part)
        match kind:
            case PartKind.TEXT:
                pass
            case PartKind.IMAGE:
                images.append(_get_inline_image_data(part))
            case PartKind.OTHER:
                raise UpstreamError(ErrorCode.UNSUPPORTED_CONTENT)
            case _:
                assert_never(kind)
    return images


def _get_inline_image_data(part: ContentPart) -> str:
    """Return the base64 text of a `data:` URL. Any other URL is rejected, so that nothing is read or fetched."""
    image_url = part.get("image_url")
    url = image_url.get("url") if isinstance(image_url, dict) else image_url
    if isinstance(url, str):
        header, _, data = url.partition(",")
        if header.lower().startswith("data:") and header.lower().endswith(";base64") and data:
            return data
    raise UpstreamError(ErrorCode.UNSUPPORTED_CONTENT)
