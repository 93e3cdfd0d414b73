"""Measures JSON without parsing it. Parsed, a document of tiny values takes about thirty times its size in memory."""

import re

from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BadRequestError

MAX_VALUES = 1_000_000
_CONTAINER_START = re.compile(r"\s*+[\[{]")


class JsonLimitError(BadRequestError):
    """JSON in a request is over a limit. The message names the limit, and never quotes the content."""

    def __init__(self, message: str) -> None:
        super().__init__(message, ErrorCode.BODY_TOO_LARGE, 413)


def is_json_candidate(text: str) -> bool:
    """Return whether `text` starts and ends as a JSON object or array does. No other string is parsed."""
    return _CONTAINER_START.match(text) is not None and text.rstrip().endswith(("]", "}"))


def count_values(document: bytes) -> int:
    """Estimate the number of values in the JSON `document`, without parsing it. Text in its strings is not counted.

    The result is exact enough to compare with `MAX_VALUES`, and may be too low for a document far above that limit.
    """
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    segments = unescaped.split(b'"', 2 * MAX_VALUES + 2)
    outside_strings = b"".join(segments[::2])
    return max(len(segments) // 2, sum(map(outside_strings.count, (b",", b"[", b"{"))))


def check_body_values(body: bytes) -> None:
    """Raise `JsonLimitError` if the serialized request `body` holds more than `MAX_VALUES` values."""
    if len(body) > MAX_VALUES and count_values(body) > MAX_VALUES:
        raise JsonLimitError(f"The body holds over {MAX_VALUES:,} JSON values.")


def check_embedded_value_count(value_count: int) -> None:
    """Raise `JsonLimitError` if `value_count`, the number of JSON values inside strings, is over `MAX_VALUES`."""
    if value_count > MAX_VALUES:
        raise JsonLimitError(
            f"The request's strings (message content, tool results, tool arguments) hold over {MAX_VALUES:,} JSON "
            "values in total. Shorten or remove the largest one, or start a new conversation."
        )
