"""Conversions of a chat request that several providers need. No function modifies its arguments."""

import re
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from hashlib import blake2b

import orjson

from ivy_router.state.messages import (
    ChatBody,
    Effort,
    Json,
    JsonSchemaFormat,
    Message,
    ToolCall,
    get_call_arguments,
    get_message_text,
    get_tool_calls,
    parse_nested_json,
)

EFFORTS: tuple[Effort, ...] = ("none", "minimal", "low", "medium", "high", "xhigh", "max")  # In ascending order.
SYSTEM_ROLES = ("system", "developer")
_PORTABLE_ID_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,40}")

# Pairs of a pattern for the start of a model name, and the efforts that such a model accepts. The first match applies.
type EffortTable = tuple[tuple[str, tuple[Effort, ...]], ...]


def find_accepted_efforts(effort_table: EffortTable, model_name: str) -> tuple[Effort, ...] | None:
    """Return the efforts that `model_name` accepts, or None if no pattern in `effort_table` matches it."""
    return next((efforts for pattern, efforts in effort_table if re.match(pattern, model_name)), None)


def select_effort(view: ChatBody, effort: Effort | None, accepted_efforts: Sequence[Effort] = EFFORTS) -> Effort | None:
    """Return the lowest of `accepted_efforts` that is at least the requested effort, or else the highest.

    `effort` overrides the `reasoning_effort` of `view`. Returns None if no effort is requested, or none is accepted.
    """
    requested_effort = effort or view.get("reasoning_effort")
    if requested_effort is None or requested_effort not in EFFORTS or not accepted_efforts:
        return None
    for candidate in EFFORTS[EFFORTS.index(requested_effort) :]:
        if candidate in accepted_efforts:
            return candidate
    return accepted_efforts[-1]


def drop_none_values(fields: Mapping[str, object], names: Sequence[str] | None = None) -> Json:
    """Return the items of `fields` that are not None, limited to `names` if it is given."""
    selected_names = fields if names is None else names
    return {name: fields[name] for name in selected_names if fields.get(name) is not None}


def get_portable_role(message: Message) -> str:
    """Return the role of `message`, with `system` in place of `developer`, which only OpenAI accepts."""
    return "system" if message["role"] == "developer" else message["role"]


def get_stop_strings(view: ChatBody) -> list[str]:
    """Return the non-empty stop strings of `view`."""
    stop = view.get("stop") or []
    stop_strings = [stop] if isinstance(stop, str) else stop
    return [stop_string for stop_string in stop_strings if stop_string]


def is_tool_forced(view: ChatBody) -> bool:
    """Return whether the reply to `view` must be a tool call."""
    if not view.get("tools"):
        return False
    return view.get("tool_choice") == "required" or get_forced_tool_name(view) is not None


def get_forced_tool_name(view: ChatBody) -> str | None:
    """Return the tool that the `tool_choice` of `view` names, if any."""
    tool_choice = view.get("tool_choice")
    return tool_choice["function"]["name"] if isinstance(tool_choice, dict) else None


def get_schema_format(view: ChatBody) -> JsonSchemaFormat:
    """Return `response_format.json_schema` of `view`, or an empty dict."""
    response_format = view.get("response_format")
    if response_format is None:
        return {}
    return response_format.get("json_schema") or {}


def get_response_schema(view: ChatBody) -> Json | None:
    """Return the JSON Schema that the reply to `view` must match, if any."""
    return get_schema_format(view).get("schema")


def build_json_instruction(view: ChatBody) -> str:
    """Return the `response_format` of `view` as prompt text, for an API that rejects the field."""
    instruction = "Answer with JSON alone, with no code fence and no other text."
    if schema := get_response_schema(view):
        instruction += f" It must fit this JSON Schema: {orjson.dumps(schema).decode()}"
    return instruction


def parse_call_arguments(call: ToolCall) -> Json:
    """Return the arguments of `call` as an object. Text that is not a JSON object is put under `arguments`."""
    raw_arguments = get_call_arguments(call) or "{}"
    arguments = parse_nested_json(raw_arguments)
    return arguments if isinstance(arguments, dict) else {"arguments": raw_arguments}


def split_system_text(messages: list[Message]) -> tuple[str, list[Message]]:
    """Return the text of the leading system messages, and the other messages.

    A later system message keeps its position, and becomes a user message in `<system>` tags.
    """
    system_texts: list[str] = []
    other_messages: list[Message] = []
    for message in messages:
        if message["role"] not in SYSTEM_ROLES:
            other_messages.append(message)
        elif other_messages:
            other_messages.append({"role": "user", "content": f"<system>\n{get_message_text(message)}\n</system>"})
        elif text := get_message_text(message):
            system_texts.append(text)
    return "\n\n".join(system_texts), other_messages


def normalize_call_ids(messages: list[Message]) -> list[Message]:
    """Return `messages` with tool call ids that every API accepts: short, alphanumeric and unique.

    An id depends only on the messages before it, so a longer history keeps the same prefix.
    """
    allocator = _CallIdAllocator()
    normalized_messages = []
    for message in messages:
        if calls := get_tool_calls(message):
            message = message | {"tool_calls": allocator.assign_call_ids(calls)}
        elif message["role"] == "tool":
            message = message | {"tool_call_id": allocator.pop_result_id(message.get("tool_call_id") or "")}
        normalized_messages.append(message)
    return normalized_messages


class _CallIdAllocator:
    """Replaces the ids of one history, and keeps each tool result paired with its call."""

    def __init__(self) -> None:
        self._used_ids: set[str] = set()
        self._rename_counts: Counter[str] = Counter()
        self._unanswered_ids: dict[str, deque[str]] = {}  # The new ids that have no result yet, by original id.

    def assign_call_ids(self, calls: list[ToolCall]) -> list[ToolCall]:
        """Return the `calls` of one message with portable ids. They supersede earlier calls with the same ids."""
        self._unanswered_ids.update((call["id"], deque()) for call in calls)
        renamed_calls: list[ToolCall] = []
        for call in calls:
            new_id = self._allocate_id(call["id"])
            self._unanswered_ids[call["id"]].append(new_id)
            renamed_calls.append(call | {"id": new_id})
        return renamed_calls

    def pop_result_id(self, original_id: str) -> str:
        """Return the new id of the first unanswered call with `original_id`, or an unused id if there is none."""
        unanswered_ids = self._unanswered_ids.get(original_id)
        return unanswered_ids.popleft() if unanswered_ids else self._allocate_id(original_id)

    def _allocate_id(self, original_id: str) -> str:
        new_id = original_id
        while new_id in self._used_ids or not _PORTABLE_ID_PATTERN.fullmatch(new_id):
            self._rename_counts[original_id] += 1
            hash_input = f"{self._rename_counts[original_id]}:{original_id}".encode()
            new_id = "call" + blake2b(hash_input, digest_size=12).hexdigest()
        self._used_ids.add(new_id)
        return new_id
