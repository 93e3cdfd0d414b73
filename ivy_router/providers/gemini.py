"""The `gemini` provider, which uses Gemini's OpenAI-compatible endpoint, and the conversion of schemas for it."""

from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import orjson

from ivy_router.config.credentials import Credentials
from ivy_router.config.models import ModelConfig
from ivy_router.egress.http import HttpClient
from ivy_router.providers.errors import SHAPE_ERRORS
from ivy_router.providers.openai import OpenAICompatibleProvider, build_standard_message
from ivy_router.providers.payloads import (
    EffortTable,
    drop_none_values,
    find_accepted_efforts,
    get_response_schema,
    get_schema_format,
    normalize_call_ids,
    select_effort,
    split_system_text,
)
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import ChatBody, Effort, Json, Message, Tool

PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"  # Documented for a call that Gemini did not make.
# Gemini responds with 400 to any other field.
_ALLOWED_FIELDS = ("tools", "tool_choice", "response_format", "temperature", "top_p", "stop")
_EFFORT_TABLE: EffortTable = (
    (r"gemma|gemini-(1|2\.0)", ()),
    (r"gemini-2\.5-flash", ("none", "low", "medium", "high")),
    (r"gemini-3-pro", ("low", "high")),
    (r"", ("low", "medium", "high")),
)

# Inlining references can grow a schema exponentially. Past either limit, a reference becomes a plain object.
MAX_INLINED_BYTES = 2**17
MAX_SCHEMA_DEPTH = 24
_COPIED_KEYWORDS = frozenset(
    {"description", "title", "default", "nullable", "pattern", "minimum", "maximum"}
    | {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
)
_SUPPORTED_FORMATS = ("date-time", "enum", "int32", "int64", "float", "double")
_NULL_SCHEMAS = ({"type": "null"}, {"nullable": True})


class GeminiProvider(OpenAICompatibleProvider):
    """Gemini, which accepts a subset of JSON Schema, and requires a signature on each step of a tool loop."""

    chat_path = "/openai/chat/completions"
    models_path = "/openai/models"

    def __init__(self, config: ModelConfig, http: HttpClient, credentials: Credentials) -> None:
        super().__init__(config, http, credentials)
        # `base_url` is often the address of the compatible endpoint, whose suffix is already in the paths above.
        self.channel = replace(self.channel, targets=tuple(url.removesuffix("/openai") for url in config.urls))
        self._accepted_efforts = find_accepted_efforts(_EFFORT_TABLE, config.model.removeprefix("models/")) or ()

    def build_payload(self, view: ChatBody, effort: Effort | None) -> Json:
        """Return the request body. Raise `UpstreamError` if a schema in `view` cannot be converted."""
        body = self._build_body(view, self._build_messages(view["messages"]), _ALLOWED_FIELDS)
        if tools := view.get("tools"):
            body["tools"] = [_convert_tool(tool) for tool in tools]
        if schema := get_response_schema(view):
            schema_format = drop_none_values(get_schema_format(view), ("name",))
            schema_format["schema"] = convert_to_gemini_schema(schema)
            body["response_format"] = {"type": "json_schema", "json_schema": schema_format}
        if selected_effort := select_effort(view, effort, self._accepted_efforts):
            body["reasoning_effort"] = selected_effort
        return body

    def _build_messages(self, messages: list[Message]) -> list[Json]:
        system_text, other_messages = split_system_text(messages)
        wire_messages: list[Json] = [{"role": "system", "content": system_text}] if system_text else []
        for message in normalize_call_ids(other_messages):
            wire_message = build_standard_message(message)
            if wire_calls := wire_message.get("tool_calls"):
                self._attach_signatures(wire_calls)
                wire_message["content"] = wire_message["content"] or None
            if wire_calls or wire_message["content"] or message["role"] == "tool":  # Gemini rejects empty text.
                wire_messages.append(wire_message)
        return wire_messages

    def _attach_signatures(self, wire_calls: list[Json]) -> None:
        """Add its cached signature to each call. The first call needs one, and otherwise gets the placeholder."""
        for index, wire_call in enumerate(wire_calls):
            default_signature = PLACEHOLDER_SIGNATURE if index == 0 else ""
            if signature := self._replay_cache.get(wire_call["id"], default_signature):
                wire_call["extra_content"] = {"google": {"thought_signature": signature}}


def convert_to_gemini_schema(schema: Json) -> Json:
    """Return `schema` in Gemini's OpenAPI subset. Raise `UpstreamError` if it is malformed."""
    try:
        return _SchemaConverter(schema).convert_schema(schema, active_references=("#",), depth=0)
    except (*SHAPE_ERRORS, RecursionError):
        raise UpstreamError(ErrorCode.UNSUPPORTED_CONTENT) from None


def _convert_tool(tool: Tool) -> Json:
    function = drop_none_values(tool["function"], ("name", "description"))
    parameters = convert_to_gemini_schema(tool["function"].get("parameters") or {})
    if parameters.get("properties") or parameters.get("anyOf"):  # Gemini rejects an object with no properties.
        function["parameters"] = parameters
    return {"type": "function", "function": function}


class _SchemaConverter:
    """Converts the subschemas of `root_schema`, and limits the total size of the references that it inlines."""

    def __init__(self, root_schema: Json) -> None:
        self._root_schema = root_schema
        self._inlined_bytes = 0

    def convert_schema(self, schema: object, active_references: tuple[str, ...], depth: int) -> Json:
        """Convert `schema`. `active_references` are those being inlined around it, which identifies recursion."""
        if not isinstance(schema, dict):
            return {}

        def convert_child(child_schema: object) -> Json:
            return self.convert_schema(child_schema, active_references, depth + 1)

        converted = self._inline_reference(schema["$ref"], active_references, depth) if "$ref" in schema else {}
        for member in schema.get("allOf") or ():
            _merge_schema(converted, convert_child(member))

        direct_keywords = {key: value for key, value in schema.items() if key in _COPIED_KEYWORDS}
        direct_keywords |= _convert_type_keywords(schema)
        if properties := schema.get("properties"):
            direct_keywords["properties"] = {name: convert_child(child) for name, child in properties.items()}
        if isinstance(schema.get("required"), list):
            direct_keywords["required"] = schema["required"]
        if "items" in schema or (direct_keywords.get("type") == "array" and "items" not in converted):
            direct_keywords["items"] = convert_child(schema.get("items")) or {"type": "string"}

        if alternatives := schema.get("anyOf") or schema.get("oneOf"):
            _merge_schema(converted, _build_union([convert_child(alternative) for alternative in alternatives]))
        _merge_schema(converted, direct_keywords)

        declared_names = converted.get("properties", ())
        if required_names := [name for name in converted.pop("required", ()) if name in declared_names]:
            converted["required"] = required_names
        return converted

    def _inline_reference(self, reference: str, active_references: tuple[str, ...], depth: int) -> Json:
        is_over_limit = self._inlined_bytes > MAX_INLINED_BYTES or depth > MAX_SCHEMA_DEPTH
        if is_over_limit or reference in active_references or reference[:2] != "#/":
            return {"type": "object"}
        try:
            target_schema = _resolve_json_pointer(self._root_schema, reference)
        except SHAPE_ERRORS:
            return {"type": "object"}
        self._inlined_bytes += len(orjson.dumps(target_schema))
        return self.convert_schema(target_schema, (*active_references, reference), depth + 1)


def _resolve_json_pointer(document: Json, pointer: str) -> object:
    target: Any = document
    for segment in unquote(pointer).split("/")[1:]:
        key = int(segment) if isinstance(target, list) else segment.replace("~1", "/").replace("~0", "~")
        target = target[key]
    return target


def _convert_type_keywords(schema: Json) -> Json:
    """Convert `type`, `const`, `enum` and `format`. Gemini's `enum` accepts only strings."""
    declared_type = schema.get("type") or []
    type_names = [declared_type] if isinstance(declared_type, str) else declared_type
    alternatives: list[Json] = []
    for type_name in type_names:
        alternative: Json = {"type": type_name}
        if type_name == "array" and len(type_names) > 1:  # An array needs `items`, even inside a union.
            alternative["items"] = {"type": "string"}
        alternatives.append(alternative)
    keywords = _build_union(alternatives)

    if "const" in schema:
        enum_values = [schema["const"]]
    else:
        enum_values = [value for value in schema.get("enum") or () if value is not None]
    if enum_values and all(isinstance(value, str) for value in enum_values):
        keywords |= {"type": "string", "enum": enum_values}
    if schema.get("format") in _SUPPORTED_FORMATS:
        keywords["format"] = schema["format"]
    return keywords


def _build_union(alternatives: list[Json]) -> Json:
    """Return a schema for any of `alternatives`, with `nullable` in place of a null type."""
    non_null_schemas = [schema for schema in alternatives if schema not in _NULL_SCHEMAS]
    non_empty_schemas = [schema for schema in non_null_schemas if schema]
    union: Json = {}
    if len(non_empty_schemas) == 1:
        union |= non_empty_schemas[0]
    elif non_empty_schemas:
        union["anyOf"] = non_empty_schemas
    if len(non_null_schemas) < len(alternatives):
        union["nullable"] = True
    return union


def _merge_schema(target: Json, source: Json) -> None:
    """Update `target` with `source`, combining their `properties` and `required`."""
    properties = target.get("properties", {}) | source.get("properties", {})
    required_names = list(dict.fromkeys([*target.get("required", ()), *source.get("required", ())]))
    target.update(source)
    if properties:
        target["properties"] = properties
    if required_names:
        target["required"] = required_names
