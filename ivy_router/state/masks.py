"""The placeholder format, and the table that maps one request's placeholders back to their values."""

import re
from typing import get_args

import orjson

from ivy_router.state.labels import Finding, MaskKind

HASH_DIGIT_COUNT = 10

_KIND_NAMES = [kind.upper() for kind in get_args(MaskKind)]
_KIND = "|".join(_KIND_NAMES)
_HASH = f"[0-9a-f]{{{HASH_DIGIT_COUNT}}}"
_SEPARATOR = r"(?:\\?_|-)"  # Models escape underscores for Markdown, or turn them into hyphens.

# A placeholder has no brackets, so that it is valid in code, URLs, JSON keys and tool names, and easy to copy.
PLACEHOLDER = re.compile(rf"IVY_(?:{_KIND})_{_HASH}", re.IGNORECASE)
ALTERED_PLACEHOLDER = re.compile(rf"IVY{_SEPARATOR}({_KIND}){_SEPARATOR}({_HASH})", re.IGNORECASE)
PARTIAL_PLACEHOLDER = re.compile(rf"I(?:V(?:Y(?:{_SEPARATOR}[A-Z]*(?:{_SEPARATOR}[0-9a-f]*)?)?\\?)?)?\Z", re.IGNORECASE)
PLACEHOLDER_STEM = re.compile(rf"IVY\\?_(?:{_KIND})\\?_", re.IGNORECASE)  # What remains of a garbled placeholder.
MAX_PLACEHOLDER_LENGTH = len(r"IVY\_\_") + max(map(len, _KIND_NAMES)) + HASH_DIGIT_COUNT

_WORD_WITH_STEM = re.compile(rf"{PLACEHOLDER_STEM.pattern}\w*", re.IGNORECASE)


class MaskTable:
    """The values that were masked in one request, by placeholder. No other value can be restored."""

    def __init__(self) -> None:
        self.entries: dict[str, Finding] = {}

    def __repr__(self) -> str:
        return f"MaskTable({len(self.entries)} values)"

    def restore(self, text: str, *, secrets: bool = True, in_json: bool = False) -> str:
        """Replace the known placeholders in `text` with their values.

        If `secrets` is false, the placeholders of secrets stay. If `in_json` is true, values are escaped for JSON.
        """
        if not self.entries:
            return text

        def get_replacement(match: re.Match[str]) -> str:
            finding = self.entries.get(f"IVY_{match[1].upper()}_{match[2].lower()}")
            if finding is None or (finding.kind == "secret" and not secrets):
                return match[0]
            return orjson.dumps(finding.value).decode()[1:-1] if in_json else finding.value

        return ALTERED_PLACEHOLDER.sub(get_replacement, text)

    def has_placeholder(self, text: str, sent_body: bytes) -> bool:
        """Return whether `text` holds a placeholder, intact or garbled.

        A similar word that is in `sent_body`, such as a variable named IVY_EMAIL_FROM, does not count.
        """
        if ALTERED_PLACEHOLDER.search(text):
            return True
        lowercase_text = text.lower()
        if any(placeholder[-HASH_DIGIT_COUNT:] in lowercase_text for placeholder in self.entries):
            return True
        similar_words = set(_WORD_WITH_STEM.findall(text))
        return bool(similar_words) and not similar_words.issubset(_WORD_WITH_STEM.findall(sent_body.decode()))
