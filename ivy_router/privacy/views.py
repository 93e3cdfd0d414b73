"""Builds the view of a request that a local or a cloud model may see."""

import re
from collections.abc import Collection
from typing import cast

import orjson

from ivy_router.privacy.spans import replace_spans
from ivy_router.state.channels import WithheldPart
from ivy_router.state.codes import LabelRule
from ivy_router.state.labels import PUBLIC, Label, Level, get_highest_label
from ivy_router.state.messages import (
    ChatBody,
    Function,
    Message,
    Tool,
    ToolCall,
    get_call_arguments,
    get_call_name,
    get_message_text,
    get_tool_calls,
    get_tool_name,
)
from ivy_router.state.request_labels import RequestLabels, get_conversation_label, get_message_texts
from ivy_router.state.request_view import RequestView
from ivy_router.state.scans import Span

NOTICE_TAG = "IVY_WITHHELD"
NOTICE = f"[{NOTICE_TAG}: private, not shown]"
NOTICE_TRACE = re.compile(r"ivy\\?_withheld|private, not shown\]", re.IGNORECASE)  # The notice as a model may copy it.

_HOST_METADATA = Label(Level.PRIVATE, LabelRule.HOST_ENVELOPE)
_WITHHELD_ARGUMENTS = orjson.dumps({"withheld": NOTICE}).decode()
_ROUTER_FIELDS = ("model", "messages", "tools", "stream", "stream_options", "n")
_CLOUD_TOOL_FIELDS = ("name", "description", "parameters", "strict")
_CLOUD_FIELDS = (
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "reasoning_effort",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "seed",
    "stop",
)


def build_local_view(body: ChatBody, tools: list[Tool], request_labels: RequestLabels) -> RequestView:
    """Return the whole request, except sealed text that a host or a tool took from the workspace."""
    transcript = request_labels.transcript
    options = {name: value for name, value in body.items() if name not in _ROUTER_FIELDS and value is not None}
    # A background request stays local, but a summary is only as private as the conversation that it restates.
    is_summary = transcript.summarizes and not request_labels.error_code
    view = RequestView([], options, tools, transcript.forced_label if is_summary else request_labels.turn)

    for index, (part, label) in enumerate(zip(transcript.parts, request_labels.labels, strict=True)):
        message = part.message
        may_be_sealed = label.level is Level.SEALED or request_labels.error_code is not None
        if may_be_sealed and part.origin not in ("owner", "model"):
            text = get_message_text(message)
            if sealed_spans := _get_sealed_spans(index, text, request_labels):
                view.withheld += _describe_withheld_spans(index, sealed_spans)
                message = {**message, "content": replace_spans(text, sealed_spans, NOTICE)}
                label = Label(Level.PRIVATE, label.rule)
        view.messages.append(message)
        if not label.public:
            view.context_label = get_highest_label(view.context_label, label)
            view.private_texts += _get_private_texts(index, request_labels)

    if transcript.background_task:  # A summary represents the whole conversation, including its trimmed parts.
        conversation_label = get_conversation_label(request_labels.records.get(request_labels.scope))
        view.context_label = get_highest_label(view.context_label, conversation_label)
    return view


def build_cloud_view(body: ChatBody, tools: list[Tool], request_labels: RequestLabels) -> RequestView:
    """Return the allow-listed fields of the request, with a content-free notice in place of each private part."""
    options = {name: value for name in _CLOUD_FIELDS if (value := body.get(name)) is not None}
    view = RequestView([], options, tools)
    offered_names = set(map(get_tool_name, tools))
    for index, (part, label) in enumerate(zip(request_labels.transcript.parts, request_labels.labels, strict=True)):
        text = get_message_text(part.message)
        if part.origin == "host_metadata":
            view.withheld.append(WithheldPart(f"messages[{index}]", len(text), _HOST_METADATA))
        elif part.origin == "system" and not request_labels.error_code:
            spans = request_labels.spans.get(index, [])
            view.withheld += _describe_withheld_spans(index, spans)
            view.messages.append({"role": "system", "content": replace_spans(text, spans, NOTICE)})
        elif label.public:
            calls = [_copy_call(call) for call in get_tool_calls(part.message)]
            view.messages.append(_build_cloud_message(part.message, text, calls))
        else:
            character_count = sum(map(len, get_message_texts(part.message)))
            view.withheld.append(WithheldPart(f"messages[{index}]", character_count, label))
            calls = [_redact_call(call, offered_names) for call in get_tool_calls(part.message)]
            view.messages.append(_build_cloud_message(part.message, NOTICE, calls))
    return view


def filter_tool_fields(tool: Tool) -> Tool:
    """Return `tool` with only the fields that may be sent to the cloud."""
    fields = {name: value for name in _CLOUD_TOOL_FIELDS if (value := tool["function"].get(name)) is not None}
    return {"type": "function", "function": cast(Function, fields)}


def _get_sealed_spans(index: int, text: str, request_labels: RequestLabels) -> list[Span]:
    source_label = request_labels.analyses[index].source if request_labels.analyses else PUBLIC
    if source_label.level is Level.SEALED:
        return [(0, len(text), source_label)]
    spans = request_labels.spans.get(index, ())
    return [(start, end, label) for start, end, label in spans if label.level is Level.SEALED]


def _describe_withheld_spans(index: int, spans: list[Span]) -> list[WithheldPart]:
    return [WithheldPart(f"messages[{index}]", end - start, label) for start, end, label in spans]


def _get_private_texts(index: int, request_labels: RequestLabels) -> list[str]:
    part = request_labels.transcript.parts[index]
    if part.origin == "system" and not request_labels.error_code:
        text = get_message_text(part.message)
        return [text[start:end] for start, end, _ in request_labels.spans.get(index, ())]
    return get_message_texts(part.message)


def _build_cloud_message(original: Message, content: str, calls: list[ToolCall]) -> Message:
    """Return a message with the role of `original`. Tool calls and results keep their ids, so they stay paired."""
    message: Message = {"role": original["role"], "content": content}
    if original["role"] == "tool":
        message["tool_call_id"] = original.get("tool_call_id") or ""
    elif original["role"] == "assistant" and calls:
        message["tool_calls"] = calls
    return message


def _copy_call(call: ToolCall) -> ToolCall:
    return _build_call(call["id"], get_call_name(call), get_call_arguments(call) or "{}")


def _redact_call(call: ToolCall, offered_names: Collection[str]) -> ToolCall:
    """Return `call` without its arguments, and without its name unless the cloud is offered that tool."""
    name = get_call_name(call)
    return _build_call(call["id"], name if name in offered_names else "withheld", _WITHHELD_ARGUMENTS)


def _build_call(call_id: str, name: str, arguments: str) -> ToolCall:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
