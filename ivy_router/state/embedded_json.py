"""Limits the JSON that a request holds inside strings, which the detectors and the masks parse recursively."""

from collections.abc import Iterable

from ivy_router.state.json_limits import (
    MAX_VALUES,
    JsonLimitError,
    check_embedded_value_count,
    count_values,
    is_json_candidate,
)
from ivy_router.state.messages import iter_strings, parse_nested_json

# Each level of JSON inside JSON inside a string is a new copy of the text, so the levels' lengths are added up.
MAX_REENCODED_CHARACTERS = 16_000_000


def needs_embedded_json_check(body: bytes) -> bool:
    r"""Return whether the serialized request `body` is large enough, or can expand enough, to need the check.

    Every value takes at least one byte. Without `\u00XX` escapes, each level of nesting doubles the backslashes, so
    a small body has few levels.
    """
    return len(body) > MAX_VALUES or rb"\\u00" in body


def check_embedded_json(texts: Iterable[str]) -> None:
    """Raise `JsonLimitError` if the JSON in `texts` is over a limit, in total and at every level of nesting.

    All the strings of one level are counted before any of them is parsed.
    """
    value_count = 0
    reencoded_length = 0
    documents = list(filter(is_json_candidate, texts))
    while documents:
        for document in documents:
            value_count += count_values(document.encode())
            check_embedded_value_count(value_count)
        strings = (text for document in documents for text in iter_strings(parse_nested_json(document)))
        documents = list(filter(is_json_candidate, strings))
        reencoded_length += sum(map(len, documents))
        if reencoded_length > MAX_REENCODED_CHARACTERS:
            raise JsonLimitError(
                f"The request holds over {MAX_REENCODED_CHARACTERS:,} characters of JSON that is encoded more than "
                "once inside a string, counting each level. Shorten or remove that message."
            )
