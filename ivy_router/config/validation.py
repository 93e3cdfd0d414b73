"""Reports config validation issues by key path, and suggests corrections for misspelled names."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import LiteralString, NamedTuple

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

type KeyPath = tuple[str | int, ...]


class ValidationIssue(NamedTuple):
    """An error message, and the keys and list indexes that lead to the invalid value."""

    key_path: KeyPath
    message: str


def raise_for_issues(error_type: LiteralString, issues: Iterable[ValidationIssue]) -> None:
    """Raise one `ValidationError` that reports each of `issues` at its key path. Do nothing if there are none."""
    details = [
        InitErrorDetails(
            type=PydanticCustomError(error_type, "{message}", {"message": issue.message}),
            loc=issue.key_path,
            input=None,
        )
        for issue in issues
    ]
    if details:
        raise ValidationError.from_exception_data("Config", details, hide_input=True)


def suggest_closest(word: str, choices: Collection[str]) -> str:
    """Return a hint that names the choice closest to `word`, or lists all `choices` if none is close."""
    if matches := get_close_matches(word.lower(), choices, n=1):
        return f"did you mean `{matches[0]}`?"
    return f"choose from: {', '.join(choices) or '(none)'}"
