"""The `deepseek` provider."""

from ivy_router.providers.openai import OpenAICompatibleProvider, build_standard_message
from ivy_router.providers.payloads import build_json_instruction, is_tool_forced, normalize_call_ids, select_effort
from ivy_router.providers.streaming import StreamParser
from ivy_router.state.messages import (
    ChatBody,
    Effort,
    Json,
    Message,
    get_message_text,
    get_tool_calls,
    is_json_requested,
)

_ALLOWED_FIELDS = ("tools", "tool_choice", "temperature", "top_p", "stop", "presence_penalty", "frequency_penalty")
_ACCEPTED_EFFORTS: tuple[Effort, ...] = ("none", "low", "high", "max")


class DeepSeekProvider(OpenAICompatibleProvider):
    """DeepSeek, which thinks by default, and requires its earlier reasoning in each request of a tool loop."""

    def build_payload(self, view: ChatBody, effort: Effort | None) -> Json:
        """Return the request body. A forced tool call disables thinking, because DeepSeek rejects the combination."""
        selected_effort = "none" if is_tool_forced(view) else select_effort(view, effort, _ACCEPTED_EFFORTS)
        needs_reasoning = bool(view.get("tools")) and selected_effort != "none"
        messages = [
            self._build_message(message, needs_reasoning=needs_reasoning)
            for message in normalize_call_ids(view["messages"])
        ]
        body = self._build_body(view, messages, _ALLOWED_FIELDS)
        if is_json_requested(view):  # DeepSeek rejects `json_schema`, and `json_object` unless the prompt says JSON.
            body["messages"] = [{"role": "system", "content": build_json_instruction(view)}, *messages]
            body["response_format"] = {"type": "json_object"}
        if selected_effort == "none":
            body["thinking"] = {"type": "disabled"}
        elif selected_effort:
            body["reasoning_effort"] = selected_effort
        return body

    def _build_message(self, message: Message, *, needs_reasoning: bool) -> Json:
        wire_message = build_standard_message(message) | {"content": get_message_text(message)}
        if needs_reasoning and message["role"] == "assistant":
            cached_reasoning = (self._replay_cache.get(call["id"]) for call in get_tool_calls(message))
            wire_message["reasoning_content"] = next(filter(None, cached_reasoning), "")
        return wire_message

    def _cache_replay_data(self, parser: StreamParser) -> None:
        if parser.calls:
            parser.calls[0].replay_data = "".join(parser.reasoning_fragments)
        super()._cache_replay_data(parser)
