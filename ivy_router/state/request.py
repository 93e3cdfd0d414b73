"""A chat request, which is validated once, at the entry point."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError

from ivy_router.state.embedded_json import check_embedded_json, needs_embedded_json_check
from ivy_router.state.errors import BadRequestError
from ivy_router.state.json_limits import check_body_values
from ivy_router.state.messages import (
    ChatBody,
    Message,
    get_media_parts,
    get_message_text,
    get_output_limit,
    iter_strings,
)

MAX_NESTING = 64
CHAT_BODY = TypeAdapter(ChatBody)

_MAX_COMPARED_ERRORS = 20
_CONTAINER_TYPES = (dict, list, tuple)
_NOT_PLAIN_JSON_MESSAGE = f"The request must be plain JSON, nested at most {MAX_NESTING} deep."


@dataclass(frozen=True, slots=True)
class ChatRequest:
    """A validated request body and its headers, whose names are in lower case."""

    body: ChatBody = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def requested_model(self) -> str:
        """`auto`, `local`, `cloud` or the name of a configured model."""
        return self.body.get("model", "auto")

    @property
    def messages(self) -> list[Message]:
        """The conversation, as the client sent it."""
        return self.body["messages"]

    @property
    def max_output_tokens(self) -> int | None:
        """The client's limit on the length of the reply."""
        return get_output_limit(self.body)


def parse_request(body: Any, headers: Mapping[str, str] | None = None) -> ChatRequest:
    """Validate `body` as a chat request. Raise `BadRequestError` if it is invalid or over a limit."""
    validate_body(CHAT_BODY, body, _iter_chat_texts)
    return ChatRequest(body, headers or {})


def validate_body(
    adapter: TypeAdapter[Any], body: object, iter_texts: Callable[[Any], Iterator[str]] = iter_strings
) -> None:
    """Validate `body` with `adapter`. Raise `BadRequestError`, which names the field and never its value.

    `iter_texts` yields the strings of a valid `body` in which embedded JSON is counted.
    """
    try:
        serialized_body = orjson.dumps(body)
    except orjson.JSONEncodeError:
        raise BadRequestError(_NOT_PLAIN_JSON_MESSAGE) from None
    check_body_values(serialized_body)
    _check_nesting(body)
    try:
        adapter.validate_python(body)
    except ValidationError as error:
        raise BadRequestError(_describe_validation_error(error)) from None
    if needs_embedded_json_check(serialized_body):
        check_embedded_json(iter_texts(body))


def _check_nesting(body: object) -> None:
    containers: list[Any] = [body] if isinstance(body, _CONTAINER_TYPES) else []
    for _ in range(MAX_NESTING):
        containers = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
            if isinstance(child, _CONTAINER_TYPES)
        ]
        if not containers:
            return
    raise BadRequestError(_NOT_PLAIN_JSON_MESSAGE)


def _describe_validation_error(error: ValidationError) -> str:
    """Describe the deepest error, since a union reports one for each member, and the deepest is the most precise."""
    errors = error.errors(include_input=False)[:_MAX_COMPARED_ERRORS]
    deepest_error = max(errors, key=lambda details: len(details["loc"]))
    keys = [str(key) for key in deepest_error["loc"]]
    field_path = ".".join(key for key in keys if "[" not in key and key != "str")  # Omit the names of union members.
    return f"Invalid request: {field_path or 'body'}: {deepest_error['msg']}."


def _iter_chat_texts(body: ChatBody) -> Iterator[str]:
    """Yield every string in `body`, with each message's text parts joined as the detectors join them."""
    yield from iter_strings({**body, "messages": None})
    for message in body["messages"]:
        yield from iter_strings({**message, "content": get_message_text(message)})
        yield from iter_strings(get_media_parts(message))
