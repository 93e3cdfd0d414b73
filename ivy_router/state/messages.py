"""The internal message format, which has the shape of OpenAI's chat completions, and its accessors."""

import secrets
from collections.abc import Callable, Iterator
from enum import Enum, IntEnum, auto
from typing import Annotated, Any, Literal, NotRequired, TypedDict, assert_never

import orjson
from pydantic import AfterValidator, ConfigDict, Field, with_config

from ivy_router.state.json_limits import (
    MAX_VALUES,
    JsonLimitError,
    check_embedded_value_count,
    count_values,
    is_json_candidate,
)

MAX_MESSAGES = 50_000

Json = dict[str, Any]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_TokenLimit = Annotated[int, Field(ge=1, le=10_000_000)]

strict_config = with_config(ConfigDict(strict=True, hide_input_in_errors=True))


@strict_config
class ContentPart(TypedDict):
    """One part of a message. A client may send any `type`, so code dispatches on `get_part_kind`."""

    type: str
    text: NotRequired[str]
    image_url: NotRequired[Any]


def _require_text_field(part: ContentPart) -> ContentPart:
    if part["type"] == "text" and "text" not in part:
        raise ValueError("a text part needs `text`")
    return part


@strict_config
class FunctionCall(TypedDict):
    """The name of a called tool, and its arguments as JSON text."""

    name: str
    arguments: NotRequired[str | None]


@strict_config
class ToolCall(TypedDict):
    """A model's call to a tool."""

    id: str
    type: NotRequired[Any]
    function: FunctionCall


@strict_config
class Message(TypedDict):
    """One message of a conversation."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: NotRequired[str | list[Annotated[ContentPart, AfterValidator(_require_text_field)]] | None]
    tool_calls: NotRequired[list[ToolCall] | None]
    tool_call_id: NotRequired[str | None]
    name: NotRequired[str | None]
    reasoning_content: NotRequired[str | None]


@strict_config
class Function(TypedDict):
    """The definition of a tool, with its parameters as a JSON Schema."""

    name: str
    description: NotRequired[str | None]
    parameters: NotRequired[dict[str, Any] | None]
    strict: NotRequired[bool | None]


@strict_config
class Tool(TypedDict):
    """A tool that is offered to a model."""

    type: NotRequired[Literal["function"]]
    function: Function


@strict_config
class FunctionName(TypedDict):
    """The name of a tool, in a `tool_choice`."""

    name: str


@strict_config
class NamedTool(TypedDict):
    """A `tool_choice` that forces one tool."""

    type: Literal["function"]
    function: FunctionName


@strict_config
class JsonSchemaFormat(TypedDict):
    """The JSON Schema that a reply must match."""

    name: NotRequired[str]
    schema: NotRequired[dict[str, Any]]


@strict_config
class ResponseFormat(TypedDict):
    """The format that a reply must have."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: NotRequired[JsonSchemaFormat]


@strict_config
class StreamOptions(TypedDict):
    """The options of a streamed response."""

    include_usage: NotRequired[bool | None]


@strict_config
class ChatBody(TypedDict):
    """The fields of a chat request that the router reads. Other fields are kept, and reach only local models."""

    messages: Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    model: NotRequired[str]
    stream: NotRequired[bool | None]
    stream_options: NotRequired[StreamOptions | None]
    tools: NotRequired[Annotated[list[Tool], Field(fail_fast=True)] | None]
    tool_choice: NotRequired[Literal["auto", "none", "required"] | NamedTool | None]
    parallel_tool_calls: NotRequired[bool | None]
    response_format: NotRequired[ResponseFormat | None]
    reasoning_effort: NotRequired[Effort | None]
    max_tokens: NotRequired[_TokenLimit | None]
    max_completion_tokens: NotRequired[_TokenLimit | None]
    temperature: NotRequired[float | None]
    top_p: NotRequired[float | None]
    presence_penalty: NotRequired[float | None]
    frequency_penalty: NotRequired[float | None]
    seed: NotRequired[int | None]
    stop: NotRequired[str | list[str] | None]
    n: NotRequired[Annotated[int, Field(ge=1, le=1)] | None]


class PartKind(Enum):
    """The kinds of content part. Every `match` on it ends in `assert_never`, so mypy finds an unhandled kind."""

    TEXT = auto()
    IMAGE = auto()
    OTHER = auto()  # Audio, a file, or a type that the router does not know.


class TokenBound(IntEnum):
    """The direction in which a token estimate errs. The value is the number of characters in a token."""

    LOW = 4
    HIGH = 3


def get_part_kind(part: ContentPart) -> PartKind:
    """Return the kind of `part`."""
    match part["type"]:
        case "text":
            return PartKind.TEXT
        case "image_url":
            return PartKind.IMAGE
        case _:
            return PartKind.OTHER


def is_readable_part(part: ContentPart) -> bool:
    """Return whether the detectors can read `part`. A part that they cannot read is private."""
    kind = get_part_kind(part)
    match kind:
        case PartKind.TEXT:
            return True
        case PartKind.IMAGE | PartKind.OTHER:
            return False
        case _:
            assert_never(kind)


def get_content_parts(message: Message) -> list[ContentPart]:
    """Return the parts of `message`, or an empty list if its content is a string or None."""
    content = message.get("content")
    return content if isinstance(content, list) else []


def get_media_parts(message: Message) -> list[ContentPart]:
    """Return the parts of `message` that the detectors cannot read."""
    return [part for part in get_content_parts(message) if not is_readable_part(part)]


def has_media(message: Message) -> bool:
    """Return whether `message` holds an image, audio, a file or an unknown part."""
    content = message.get("content")
    return isinstance(content, list) and not all(map(is_readable_part, content))


def get_message_text(message: Message) -> str:
    """Return the readable text of `message`, whether its content is a string or a list of parts."""
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if is_readable_part(part))
    return content or ""


def get_tool_calls(message: Message) -> list[ToolCall]:
    """Return the tool calls in `message`."""
    return message.get("tool_calls") or []


def get_call_name(call: ToolCall) -> str:
    """Return the name of the tool that `call` names."""
    return call["function"]["name"]


def get_call_arguments(call: ToolCall) -> str:
    """Return the arguments of `call` as JSON text, or an empty string if it has none."""
    return call["function"].get("arguments") or ""


def get_tool_name(tool: Tool) -> str:
    """Return the name of `tool`."""
    return tool["function"]["name"]


def get_output_limit(body: ChatBody) -> int | None:
    """Return the maximum number of output tokens that `body` requests, if it sets one."""
    return body.get("max_completion_tokens") or body.get("max_tokens")


def is_json_requested(body: ChatBody) -> bool:
    """Return whether the reply to `body` must be JSON."""
    response_format = body.get("response_format")
    return response_format is not None and response_format["type"] != "text"


def estimate_tokens(character_count: int, bound: TokenBound) -> int:
    """Estimate the number of tokens in `character_count` characters, erring in the direction of `bound`."""
    return character_count // bound


def parse_nested_json(text: str) -> Json | list[Any] | None:
    """Return the JSON object or array that `text` encodes, or None if it encodes neither.

    Raises `JsonLimitError` if it has too many values or levels to parse. None would make the caller treat it as
    plain text, where an escape sequence can hide a value from the detectors.
    """
    if not is_json_candidate(text):
        return None
    if len(text) > MAX_VALUES:
        check_embedded_value_count(count_values(text.encode(errors="replace")))
    try:
        parsed: Json | list[Any] = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "depth limit" in error.msg and "\\" in text:  # With no escape, the plain text hides nothing.
            raise JsonLimitError("JSON inside a string is nested over 1,024 deep, so it cannot be decoded.") from None
        return None
    return parsed


def iter_strings(value: object) -> Iterator[str]:
    """Yield every string in the JSON `value`, keys included."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            pending += reversed([*item, *item.values()])
        elif isinstance(item, list):
            pending += reversed(item)


def map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    """Return a copy of the JSON `value` with `transform` applied to every string, keys included."""
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, dict):
        return {transform(key): map_strings(item, transform) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, transform) for item in value]
    return value


def unwrap_tool_call(call: ToolCall) -> tuple[str, Any]:
    """Return the name and arguments of the tool that `call` runs, looking inside any `tool_call` wrapper."""
    name = get_call_name(call)
    raw_arguments = get_call_arguments(call) or "{}"
    parsed_arguments = parse_nested_json(raw_arguments)
    arguments: Any = raw_arguments if parsed_arguments is None else parsed_arguments
    while name == "tool_call" and isinstance(arguments, dict) and isinstance(arguments.get("id"), str):
        name = arguments["id"].strip().rpartition(":")[2]
        arguments = arguments.get("args", {})
    return name, arguments


def generate_call_id() -> str:
    """Return a unique tool call id. It is alphanumeric, because OpenClaw drops punctuation when it replays one."""
    return "call" + secrets.token_hex(12)
