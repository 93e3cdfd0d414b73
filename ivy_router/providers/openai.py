"""OpenAI's chat completions API: the parts that compatible services share, and the `openai` provider."""

import re
from dataclasses import replace
from http import HTTPStatus
from typing import ClassVar, NamedTuple

from ivy_router.config.credentials import Credentials
from ivy_router.config.models import DEFAULT_URLS, ModelConfig
from ivy_router.egress.http import HttpClient
from ivy_router.providers.base import ModelCapabilities
from ivy_router.providers.errors import parse_embedded_error, translate_shape_errors
from ivy_router.providers.http_provider import HttpProvider
from ivy_router.providers.payloads import (
    EffortTable,
    drop_none_values,
    find_accepted_efforts,
    get_portable_role,
    normalize_call_ids,
    select_effort,
)
from ivy_router.providers.streaming import EventStreamParser, PartialToolCall, StreamParser, get_token_count
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import (
    ChatBody,
    Effort,
    Json,
    Message,
    ToolCall,
    get_call_arguments,
    get_call_name,
    get_output_limit,
    get_tool_calls,
)
from ivy_router.state.reply import Usage

_ABORT_REASONS = ("insufficient_system_resource", "aborted", "abort", "error", "malformed_function_call")
_LENGTH_REASONS = ("length", "max_tokens", "model_length")
_FILTER_REASONS = ("content_filter", "safety", "recitation", "prohibited_content", "blocklist", "spii")

_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
# The provider sets these fields itself, so the client's values are never copied.
_RESERVED_FIELDS = ("model", "messages", "stream", "stream_options", "n", "reasoning_effort", "max_completion_tokens")
_SAMPLING_FIELDS = frozenset(
    {"temperature", "top_p", "presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "top_logprobs"}
)

_EFFORT_TABLE: EffortTable = (
    (r"gpt-[34]|chatgpt-|gpt-5[\d.]*-chat|o1-(mini|preview)", ()),
    (r"o\d", ("low", "medium", "high")),
    (r"gpt-5(-|$)", ("minimal", "low", "medium", "high")),
    (r"gpt-5\.1(-|$)", ("none", "low", "medium", "high")),
    (r"gpt-6[\d.]*-astra|gpt-6\.\d+-sol", ("low", "medium", "high", "xhigh", "max")),
    (r"gpt-\d", ("none", "low", "medium", "high", "xhigh")),
)
_REASONING_OFF_BY_DEFAULT_PATTERN = re.compile(r"gpt-5\.[1-4](-|$)")
_NO_TOOLS_WHILE_REASONING_PATTERN = re.compile(r"gpt-(5\.[46]|6)")


class _OpenCall(NamedTuple):
    upstream_id: object
    call: PartialToolCall


class ChatStreamParser(EventStreamParser):
    """Parses a chat completion, including the variants of DeepSeek, Gemini, llama.cpp and vLLM."""

    def __init__(self) -> None:
        super().__init__()
        self._open_calls: dict[object, _OpenCall] = {}  # By the `index` of their fragments.

    def _parse_event(self, event: Json) -> None:
        if reported_usage := event.get("usage"):
            self._reported_usage = _parse_usage(reported_usage)
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta") or choice.get("message"):
                reasoning = delta.get("reasoning_content") or delta.get("reasoning")
                self._append_output(delta.get("content") or delta.get("refusal"), reasoning)
                for fragment in delta.get("tool_calls") or ():
                    self._parse_call_fragment(fragment)
            if finish_reason := choice.get("finish_reason"):
                self._finish_reason = _normalize_finish_reason(finish_reason.lower())
        elif event.get("object") == "error":  # The error format of vLLM.
            raise parse_embedded_error(event)

    def _parse_document(self, document: Json) -> None:
        for index, call in enumerate(document["choices"][0]["message"].get("tool_calls") or ()):
            call["index"] = index
        self._parse_event(document)
        self._finish_reason = self._finish_reason or "stop"

    def _parse_call_fragment(self, fragment: Json) -> None:
        index = fragment.get("index")
        function = fragment.get("function") or {}
        open_call = self._open_calls.get(index)
        if open_call is None or (function.get("name") and _is_new_call(fragment, open_call)):
            open_call = _OpenCall(fragment.get("id"), self._start_call())
            self._open_calls[index] = open_call
        self._extend_call(open_call.call, function.get("name"), function.get("arguments"))
        google_content = (fragment.get("extra_content") or {}).get("google") or {}
        if signature := google_content.get("thought_signature"):
            open_call.call.replay_data = self._count_output(signature, is_billed=False)


class OpenAICompatibleProvider(HttpProvider):
    """The base class of providers that use the chat completions format."""

    chat_path = "/chat/completions"
    models_path: ClassVar[str] = "/models"

    async def probe(self, server_index: int = 0) -> ModelCapabilities:
        """Check the key against the server's model list, and read the context window from it if it is there."""
        capabilities = await self.get_capabilities(server_index)
        try:
            model_list = await self._fetch_metadata(self._get_api_prefix(server_index) + self.models_path, server_index)
        except UpstreamError as error:
            if error.http_status not in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
                raise
            return capabilities  # The model list is optional.
        with translate_shape_errors():
            model_entry: Json = next(
                (entry for entry in model_list["data"] if entry.get("id") == self.config.model), {}
            )
        max_tokens = get_token_count(model_entry, "max_model_len") or get_token_count(model_entry, "context_length")
        return capabilities.limit_window(max_tokens)

    def _create_parser(self) -> StreamParser:
        return ChatStreamParser()

    def _build_body(self, view: ChatBody, messages: list[Json], allowed_fields: tuple[str, ...] | None = None) -> Json:
        """Return a streaming request with the fields of `view`, or only its `allowed_fields`, and no effort."""
        excluded_fields = _RESERVED_FIELDS if view.get("tools") else _RESERVED_FIELDS + _TOOL_FIELDS
        body: Json = {"model": self.config.model, "messages": messages}
        for name, value in drop_none_values(view, allowed_fields).items():
            if name not in excluded_fields:
                body[name] = value
        if output_limit := get_output_limit(view):
            body["max_tokens"] = output_limit
        return body | {"stream": True, "stream_options": {"include_usage": True}}


class OpenAIProvider(OpenAICompatibleProvider):
    """OpenAI itself, or any compatible server."""

    def __init__(self, config: ModelConfig, http: HttpClient, credentials: Credentials) -> None:
        super().__init__(config, http, credentials)
        model_name = config.model.removeprefix("ft:")
        # None unless the model is one of OpenAI's.
        self._accepted_efforts = None if config.is_local else find_accepted_efforts(_EFFORT_TABLE, model_name)
        self._is_official_api = self._accepted_efforts is not None or config.urls == (DEFAULT_URLS["openai"],)
        self._reasons_by_default = not _REASONING_OFF_BY_DEFAULT_PATTERN.match(model_name)
        self._rejects_tools_while_reasoning = bool(_NO_TOOLS_WHILE_REASONING_PATTERN.match(model_name))

    async def get_capabilities(self, server_index: int = 0) -> ModelCapabilities:
        """Report no tool support for a model that rejects tools while reasoning, and cannot stop reasoning."""
        capabilities = await super().get_capabilities(server_index)
        if self._accepted_efforts and "none" not in self._accepted_efforts and self._rejects_tools_while_reasoning:
            return self._apply_config_overrides(replace(capabilities, tools=False))
        return capabilities

    def build_payload(self, view: ChatBody, effort: Effort | None) -> Json:
        """Return the request body. A local server also gets the non-standard fields of the client's messages."""
        if self.config.is_local:
            messages = [{**message, "role": get_portable_role(message)} for message in view["messages"]]
        else:
            messages = [
                build_standard_message(message, keep_developer_role=self._is_official_api)
                for message in normalize_call_ids(view["messages"])
            ]
        body = self._build_body(view, messages)
        if self._is_official_api and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        selected_effort = self._select_effort(view, effort)
        if selected_effort:
            body["reasoning_effort"] = selected_effort
        if self._will_reason(selected_effort):  # OpenAI rejects sampling settings while a model reasons.
            return {name: value for name, value in body.items() if name not in _SAMPLING_FIELDS}
        return body

    def build_embedding_payload(self, texts: list[str]) -> Json:
        """Return the request body for `/embeddings`."""
        return {"model": self.config.model, "input": texts, "encoding_format": "float"}

    async def embed(self, cleared: Cleared, *, server_index: int = 0) -> list[list[float]]:
        """Post `cleared.body` to `/embeddings`, and return the vectors."""
        return await self._fetch_embeddings(cleared, "/embeddings", server_index)

    def _select_effort(self, view: ChatBody, effort: Effort | None) -> Effort | None:
        if self._accepted_efforts is None:
            return select_effort(view, effort)
        if view.get("tools") and "none" in self._accepted_efforts and self._rejects_tools_while_reasoning:
            return "none"
        return select_effort(view, effort, self._accepted_efforts)

    def _will_reason(self, selected_effort: Effort | None) -> bool:
        """Return whether the model is one of OpenAI's reasoning models, and reasons at `selected_effort`."""
        if not self._accepted_efforts:
            return False
        return self._reasons_by_default if selected_effort is None else selected_effort != "none"


def build_standard_message(message: Message, *, keep_developer_role: bool = False) -> Json:
    """Return `message` with only the standard fields, so that no signature or reasoning is taken from a client."""
    wire_message = drop_none_values(message, ("role", "content", "name", "tool_call_id"))
    if not keep_developer_role:
        wire_message["role"] = get_portable_role(message)
    if calls := get_tool_calls(message):
        wire_message["tool_calls"] = [_build_standard_call(call) for call in calls]
    wire_message.setdefault("content", None if calls else "")
    return wire_message


def _build_standard_call(call: ToolCall) -> Json:
    function = {"name": get_call_name(call), "arguments": get_call_arguments(call) or "{}"}
    return {"id": call["id"], "type": "function", "function": function}


def _is_new_call(named_fragment: Json, open_call: _OpenCall) -> bool:
    """Return whether `named_fragment` starts a call, although it has the index of `open_call`.

    Gemini omits the index, or gives every call the same one.
    """
    if not open_call.call.name:
        return False
    if upstream_id := named_fragment.get("id"):
        return bool(upstream_id != open_call.upstream_id)
    return named_fragment.get("index") is None


def _normalize_finish_reason(finish_reason: str) -> str:
    if finish_reason.rpartition(" ")[2] in _ABORT_REASONS:
        raise UpstreamError(ErrorCode.ABORTED, retryable=True)
    if finish_reason in _LENGTH_REASONS:
        return "length"
    return "content_filter" if finish_reason.startswith(_FILTER_REASONS) else "stop"


def _parse_usage(reported_usage: Json) -> Usage:
    prompt_tokens = get_token_count(reported_usage, "prompt_tokens")
    completion_tokens = get_token_count(reported_usage, "completion_tokens")
    if prompt_tokens:  # Gemini bills thinking tokens, but counts them only in the total.
        completion_tokens = max(completion_tokens, get_token_count(reported_usage, "total_tokens") - prompt_tokens)
    cached_tokens = get_token_count(reported_usage.get("prompt_tokens_details") or {}, "cached_tokens")
    if not cached_tokens:
        cached_tokens = get_token_count(reported_usage, "prompt_cache_hit_tokens")  # DeepSeek's name for it.
    return Usage(prompt_tokens, completion_tokens, cached_tokens)
