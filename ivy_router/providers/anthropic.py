"""The `anthropic` provider, which uses the Messages API."""

import re
from urllib.parse import quote

import orjson

from ivy_router.config.credentials import Credentials
from ivy_router.config.models import ModelConfig
from ivy_router.egress.http import HttpClient
from ivy_router.providers.base import ModelCapabilities
from ivy_router.providers.http_provider import HttpProvider
from ivy_router.providers.payloads import (
    build_json_instruction,
    drop_none_values,
    get_forced_tool_name,
    get_response_schema,
    get_schema_format,
    get_stop_strings,
    is_tool_forced,
    normalize_call_ids,
    parse_call_arguments,
    select_effort,
    split_system_text,
)
from ivy_router.providers.streaming import EventStreamParser, PartialToolCall, StreamParser, get_token_count
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import (
    ChatBody,
    Effort,
    Json,
    Message,
    Tool,
    get_call_name,
    get_message_text,
    get_output_limit,
    get_tool_calls,
    has_media,
    is_json_requested,
    iter_strings,
)
from ivy_router.state.reply import Usage

MAX_CONTENT_BLOCKS = 4096
DEFAULT_MAX_TOKENS = 16384  # The API requires a limit, and thinking counts against it.
_CLAUDE_3_MAX_TOKENS = 4096
_MAX_TEMPERATURE = 1
_API_VERSION = "2023-06-01"
_THINKING_BINDING_BETA = "thinking-binding-controls-2026-08-01"

# The first Claude version with each behaviour.
_MODEL_VERSION_PATTERN = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d)(?!\d))?")
_STRUCTURED_OUTPUT_VERSION = (4, 5)
_EFFORT_VERSION = (4, 6)
_XHIGH_EFFORT_VERSION = (4, 7)
_NO_SAMPLING_VERSION = (4, 7)
_ALWAYS_THINKING_VERSION = (5, 0)
_THINKING_BINDING_VERSION = (5, 1)
_NO_FORCED_TOOL_VERSION = (5, 1)

_UNSUPPORTED_SCHEMA_KEYWORDS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "minItems", "maxItems", "$ref"}
)
_CONTINUE_MESSAGE: Json = {"role": "user", "content": [{"type": "text", "text": "(Continue.)"}]}
_FINISH_REASONS_BY_STOP_REASON = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_INPUT_USAGE_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class AnthropicStreamParser(EventStreamParser):
    """Parses a Messages reply. The signed thinking blocks before a tool call become the call's replay data."""

    def __init__(self) -> None:
        super().__init__()
        self._calls_by_block_index: dict[object, PartialToolCall] = {}
        self._block_count = 0
        # The thinking blocks since the last tool call. Each field is a list of fragments.
        self._thinking_blocks: list[dict[str, list[str]]] = []
        self._token_counts = dict.fromkeys((*_INPUT_USAGE_FIELDS, "output_tokens"), 0)
        self._stop_reason: str | None = None

    def _parse_event(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta":
                self._parse_block_delta(event.get("index"), event["delta"])
            case "content_block_start":
                self._start_block(event.get("index"), event["content_block"])
            case "message_start":
                self._update_usage(event["message"].get("usage") or {})
            case "message_delta":
                self._update_usage(event.get("usage") or {})
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
            case "message_stop":
                self._end_message(self._stop_reason)

    def _parse_document(self, document: Json) -> None:
        for block_index, block in enumerate(document["content"]):
            self._start_block(block_index, block)
        self._update_usage(document.get("usage") or {})
        self._end_message(document["stop_reason"])

    def _start_block(self, block_index: object, block: Json) -> None:
        self._block_count += 1
        if self._block_count > MAX_CONTENT_BLOCKS:
            raise UpstreamError(ErrorCode.REPLY_TOO_LONG)
        match block["type"]:
            case "text":
                self._append_output(block.get("text"))
            case "thinking":
                self._thinking_blocks.append({"type": ["thinking"], "thinking": [], "signature": []})
                self._extend_thinking_block(block)
            case "redacted_thinking":
                data = self._count_output(block["data"], is_billed=False)
                self._thinking_blocks.append({"type": ["redacted_thinking"], "data": [data]})
            case "tool_use":
                call = self._start_call()
                self._calls_by_block_index[block_index] = call
                self._extend_call(call, block["name"], block.get("input"))
                call.replay_data = self._pop_signed_thinking()

    def _parse_block_delta(self, block_index: object, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                self._append_output(delta["text"])
            case "input_json_delta":
                self._extend_call(self._calls_by_block_index[block_index], arguments=delta["partial_json"])
            case "thinking_delta" | "signature_delta":
                self._extend_thinking_block(delta)

    def _extend_thinking_block(self, fragment: Json) -> None:
        if reasoning := fragment.get("thinking"):
            self._append_output(reasoning=reasoning)
            self._thinking_blocks[-1]["thinking"].append(reasoning)
        if signature := fragment.get("signature"):
            self._thinking_blocks[-1]["signature"].append(self._count_output(signature, is_billed=False))

    def _pop_signed_thinking(self) -> str:
        """Return the signed or redacted thinking blocks since the last call as JSON, or "" if there are none."""
        blocks = [{name: "".join(fragments) for name, fragments in block.items()} for block in self._thinking_blocks]
        self._thinking_blocks.clear()
        signed_blocks = [block for block in blocks if block.get("signature") or block.get("data")]
        return orjson.dumps(signed_blocks).decode() if signed_blocks else ""

    def _update_usage(self, reported_usage: Json) -> None:
        for name, previous_count in self._token_counts.items():
            self._token_counts[name] = get_token_count(reported_usage, name) or previous_count
        self._reported_usage = Usage(
            prompt_tokens=sum(self._token_counts[name] for name in _INPUT_USAGE_FIELDS),
            completion_tokens=self._token_counts["output_tokens"],
            cached_tokens=self._token_counts["cache_read_input_tokens"],
        )

    def _end_message(self, stop_reason: str | None) -> None:
        if stop_reason == "schema_enforcement_failed":
            raise UpstreamError(ErrorCode.ABORTED, retryable=True)
        self.has_ended = True
        if stop_reason:
            self._finish_reason = _FINISH_REASONS_BY_STOP_REASON.get(stop_reason, "stop")


class AnthropicProvider(HttpProvider):
    """Claude, whose accepted fields depend on its version. Another model gets only the basic fields."""

    chat_path = "/messages"

    def __init__(self, config: ModelConfig, http: HttpClient, credentials: Credentials) -> None:
        super().__init__(config, http, credentials)
        self._version = _parse_model_version(config.model)
        self._accepted_efforts = _list_accepted_efforts(self._version)
        self._supports_forced_tool = self._version < _NO_FORCED_TOOL_VERSION or "haiku" in config.model

    async def probe(self, server_index: int = 0) -> ModelCapabilities:
        """Check the key against the model's metadata, and read the context window from it."""
        capabilities = await self.get_capabilities(server_index)
        metadata = await self._fetch_metadata(f"/models/{quote(self.config.model, safe='')}", server_index)
        return capabilities.limit_window(get_token_count(metadata, "max_input_tokens"))

    def build_payload(self, view: ChatBody, effort: Effort | None) -> Json:
        """Return the request body. A constraint that the model cannot enforce is added to the system prompt.

        Raises `UpstreamError` if a message holds media.
        """
        system_text, messages = split_system_text(view["messages"])
        should_force_tool = is_tool_forced(view) and self._supports_forced_tool
        selected_effort = select_effort(view, effort, self._accepted_efforts)
        thinking = None if should_force_tool else self._build_thinking(selected_effort)  # The API rejects both at once.
        output_format = self._build_output_format(view)
        output_effort = None if selected_effort == "none" else selected_effort

        system_sections = [system_text] if system_text else []
        if is_json_requested(view) and output_format is None:
            system_sections.append(build_json_instruction(view))
        if is_tool_forced(view) and not should_force_tool:
            system_sections.append(_build_call_instruction(view))

        default_max_tokens = _CLAUDE_3_MAX_TOKENS if self._version[0] == 3 else DEFAULT_MAX_TOKENS
        body = drop_none_values(
            {
                "model": self.config.model,
                "max_tokens": get_output_limit(view) or default_max_tokens,
                "system": "\n\n".join(system_sections) or None,
                "messages": self._build_messages(messages, include_thinking=thinking is not None),
                "thinking": thinking,
                "output_config": drop_none_values({"effort": output_effort, "format": output_format}) or None,
                "stop_sequences": [stop for stop in get_stop_strings(view) if stop.strip()] or None,
                "stream": True,
            }
        )
        if tools := view.get("tools"):
            body["tools"] = [_convert_tool(tool) for tool in tools]
            body["tool_choice"] = _build_tool_choice(view, should_force_tool=should_force_tool)
        if self._version < _NO_SAMPLING_VERSION and thinking is None:
            body |= _build_sampling_fields(view)
        return body

    def _create_parser(self) -> StreamParser:
        return AnthropicStreamParser()

    def _build_headers(self) -> dict[str, str]:
        headers = {"anthropic-version": _API_VERSION}
        if api_key := self._require_key():
            headers["x-api-key"] = api_key
        if self._version >= _THINKING_BINDING_VERSION:
            headers["anthropic-beta"] = _THINKING_BINDING_BETA
        return headers

    def _build_thinking(self, selected_effort: Effort | None) -> Json | None:
        if self._version >= _THINKING_BINDING_VERSION:
            # These models bind a thinking block to everything before it, and agents rewrite their prompts.
            return {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        if self._version >= _ALWAYS_THINKING_VERSION or selected_effort not in (None, "none"):
            return {"type": "adaptive"}
        return None

    def _build_output_format(self, view: ChatBody) -> Json | None:
        """Return `output_config.format`, or None if the API cannot enforce the response schema of `view`.

        The API requires a schema that forbids additional properties, which a strict schema does.
        """
        schema = get_response_schema(view)
        if not schema or self._version < _STRUCTURED_OUTPUT_VERSION or not get_schema_format(view).get("strict"):
            return None
        if not _UNSUPPORTED_SCHEMA_KEYWORDS.isdisjoint(iter_strings(schema)):
            return None
        return {"type": "json_schema", "schema": schema}

    def _build_messages(self, messages: list[Message], *, include_thinking: bool) -> list[Json]:
        """Return messages that alternate in role, begin and end with the user, and have tool results first."""
        wire_messages: list[Json] = []
        for message in normalize_call_ids(messages):
            role = "assistant" if message["role"] == "assistant" else "user"
            blocks = self._build_blocks(message, include_thinking=include_thinking)
            if wire_messages and wire_messages[-1]["role"] == role:
                wire_messages[-1]["content"] += blocks
            elif blocks:
                wire_messages.append({"role": role, "content": blocks})
        for wire_message in wire_messages:
            wire_message["content"].sort(key=lambda block: block["type"] != "tool_result")
        if not wire_messages or wire_messages[0]["role"] != "user":
            wire_messages.insert(0, _CONTINUE_MESSAGE)
        if wire_messages[-1]["role"] != "user":
            wire_messages.append(_CONTINUE_MESSAGE)
        return wire_messages

    def _build_blocks(self, message: Message, *, include_thinking: bool) -> list[Json]:
        if has_media(message):
            raise UpstreamError(ErrorCode.UNSUPPORTED_CONTENT)
        text = get_message_text(message)
        if message["role"] == "tool":
            return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}]
        text_blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
        calls = get_tool_calls(message)
        if not calls:
            return text_blocks
        blocks: list[Json] = []
        for index, call in enumerate(calls):
            if include_thinking:
                blocks += orjson.loads(self._replay_cache.get(call["id"], "[]"))
            if index == 0:
                blocks += text_blocks
            arguments = parse_call_arguments(call)
            blocks.append({"type": "tool_use", "id": call["id"], "name": get_call_name(call), "input": arguments})
        return blocks


def _parse_model_version(model: str) -> tuple[int, int]:
    """Return the major and minor version in a Claude model id, or (0, 0) for another model."""
    match = _MODEL_VERSION_PATTERN.search(model)
    if match is None:
        return 0, 0
    return int(match[1]), int(match[2] or 0)


def _list_accepted_efforts(version: tuple[int, int]) -> list[Effort]:
    if version < _EFFORT_VERSION:
        return []
    efforts: list[Effort] = ["none", "low", "medium", "high", "xhigh", "max"]
    if version >= _ALWAYS_THINKING_VERSION:
        efforts.remove("none")
    if version < _XHIGH_EFFORT_VERSION:
        efforts.remove("xhigh")
    return efforts


def _convert_tool(tool: Tool) -> Json:
    input_schema = {"type": "object"} | (tool["function"].get("parameters") or {})
    return drop_none_values(tool["function"], ("name", "description")) | {"input_schema": input_schema}


def _build_tool_choice(view: ChatBody, *, should_force_tool: bool) -> Json:
    if view.get("tool_choice") == "none":
        return {"type": "none"}
    tool_choice: Json = {"type": "auto"}
    if should_force_tool:
        tool_name = get_forced_tool_name(view)
        tool_choice = {"type": "tool", "name": tool_name} if tool_name else {"type": "any"}
    if view.get("parallel_tool_calls") is False:
        tool_choice["disable_parallel_tool_use"] = True
    return tool_choice


def _build_call_instruction(view: ChatBody) -> str:
    tool_name = get_forced_tool_name(view)
    target = f"the tool `{tool_name}`" if tool_name else "one of the tools"
    return f"Answer by calling {target}, not with text."


def _build_sampling_fields(view: ChatBody) -> Json:
    """Return `temperature` or `top_p`, because the API rejects a request with both."""
    temperature = view.get("temperature")
    if temperature is not None:
        return {"temperature": min(temperature, _MAX_TEMPERATURE)}
    return drop_none_values(view, ("top_p",))
