"""Replaces secrets and identifiers with placeholders, and restores them in a streamed reply."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson
from ahocorasick_rs import AhoCorasick

from ivy_router.privacy.detectors.configured_names import MAX_ADJACENT_LETTERS, is_word_letter
from ivy_router.privacy.fingerprints import Hasher
from ivy_router.state.labels import Finding
from ivy_router.state.masks import (
    ALTERED_PLACEHOLDER,
    HASH_DIGIT_COUNT,
    MAX_PLACEHOLDER_LENGTH,
    PARTIAL_PLACEHOLDER,
    PLACEHOLDER,
    MaskTable,
)
from ivy_router.state.messages import parse_nested_json

_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s"{}\[\],:]++')
_JSON_START = re.compile(r'[\s\[]*[{\[]\s*"')
_JSON_DETECTION_LENGTH = 64  # The number of leading characters that show whether a reply is JSON.
_KEY_AND_VALUE = re.compile(r'([\w.-]+)"\s*:[\s\[]*"?([^"]+)\Z')
_MAX_KEY_AND_VALUE_LENGTH = 200
_MIN_DISTINCTIVE_NUMBER_LENGTH = 8
_WHOLE_WORD_KINDS = ("name", "org")


class _Occurrence(NamedTuple):
    start: int
    end: int
    finding: Finding


class Masker:
    """Replaces every occurrence of the values of `findings`, wherever each was first found."""

    def __init__(self, findings: Iterable[Finding], hasher: Hasher) -> None:
        self.table = MaskTable()
        self._hasher = hasher
        # Sorting makes the result independent of discovery order, and a secret wins over any other kind.
        ranked = sorted(set(findings), key=lambda finding: (finding.kind == "secret", finding.kind, finding.rule))
        self._findings = list({finding.value: finding for finding in ranked}.values())
        self._automaton = AhoCorasick([finding.value for finding in self._findings])
        self._keyed_secrets = list(_iter_keyed_secrets(self._findings))

    def mask(self, value: Any, parent_key: str = "") -> Any:
        """Return a masked copy of the JSON `value`, which its parent object holds under `parent_key`."""
        if not self._findings:
            return value
        if parent_key == "tools" and isinstance(value, list) and not self._keyed_secrets:
            return self._mask_tools(value)
        if isinstance(value, dict):
            return {self._mask_text(key): self.mask(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask(item, parent_key) for item in value]
        for key, finding in self._keyed_secrets:
            if parent_key.endswith(key) and str(value) == finding.value:
                return self._add_placeholder(finding)
        if isinstance(value, str):
            return self._mask_text(value)
        if type(value) is int:  # A card number, phone number or PIN can be a JSON number.
            masked_number = self._replace_values(str(value))
            if masked_number in self.table.entries:
                return masked_number
        return value

    def _mask_tools(self, tools: list[Any]) -> list[Any]:
        """Mask `tools`. Their many small strings seldom hold a value, which one search of each tool rules out."""
        automaton = AhoCorasick([orjson.dumps(finding.value).decode()[1:-1] for finding in self._findings])
        masked_tools = []
        for tool in tools:
            serialized_tool = orjson.dumps(tool).decode()
            # A string with a backslash may itself be JSON, and encode a value with escapes.
            may_hold_value = "\\\\" in serialized_tool or automaton.find_matches_as_indexes(serialized_tool)
            masked_tools.append(self.mask(tool) if may_hold_value else tool)
        return masked_tools

    def _mask_text(self, text: str) -> str:
        parsed = parse_nested_json(text)
        if parsed is not None and (masked := self.mask(parsed)) != parsed:
            text = serialize_with_layout(text, masked)
        return self._replace_values(text)

    def _replace_values(self, text: str) -> str:
        matches = self._automaton.find_matches_as_indexes(text, overlapping=True)
        if not matches:
            return text
        segments = []
        offset = 0
        for start, end, finding in self._merge_matches(text, matches):
            if end - start != len(finding.value):  # Values overlap, so their union is masked as one.
                finding = Finding(finding.kind, text[start:end], finding.rule)
            segments += [text[offset:start], self._add_placeholder(finding)]
            offset = end
        segments.append(text[offset:])
        return "".join(segments)

    def _merge_matches(self, text: str, matches: list[tuple[int, int, int]]) -> list[_Occurrence]:
        """Merge overlapping `matches`, and drop those that are coincidental or inside an existing placeholder."""
        placeholder_offsets = {offset for match in PLACEHOLDER.finditer(text) for offset in range(*match.span())}
        occurrences: list[_Occurrence] = []
        for finding_index, start, end in sorted(matches, key=lambda match: (match[1], -match[2])):
            finding = self._findings[finding_index]
            is_in_placeholder = start in placeholder_offsets and end - 1 in placeholder_offsets
            if is_in_placeholder or not _is_standalone(text, start, end, finding):
                continue
            if occurrences and start < occurrences[-1].end:
                previous = occurrences[-1]
                merged_finding = finding if finding.kind == "secret" else previous.finding
                occurrences[-1] = _Occurrence(previous.start, max(previous.end, end), merged_finding)
            else:
                occurrences.append(_Occurrence(start, end, finding))
        return occurrences

    def _add_placeholder(self, finding: Finding) -> str:
        digits = f"{self._hasher.compute_key('mask', finding.value):016x}"[-HASH_DIGIT_COUNT:]
        placeholder = f"IVY_{finding.kind.upper()}_{digits}"
        self.table.entries[placeholder] = finding
        return placeholder


class StreamRestorer:
    """Restores the placeholders in a streamed text, buffering only what may be the start of one."""

    def __init__(self, table: MaskTable) -> None:
        self._table = table
        self._buffer = ""
        self._prefix = ""

    def feed(self, chunk: str) -> str:
        """Return the restored text that `chunk` completes."""
        if not self._table.entries:
            return chunk
        self._prefix += chunk[: _JSON_DETECTION_LENGTH - len(self._prefix)]
        text = self._buffer + chunk
        last_placeholder_end = max((match.end() for match in ALTERED_PLACEHOLDER.finditer(text)), default=0)
        partial_match = PARTIAL_PLACEHOLDER.search(text, max(last_placeholder_end, len(text) - MAX_PLACEHOLDER_LENGTH))
        split_offset = partial_match.start() if partial_match else len(text)
        self._buffer = text[split_offset:]
        return self._table.restore(text[:split_offset], in_json=bool(_JSON_START.match(self._prefix)))

    def flush(self) -> str:
        """Return the buffered text, at the end of the stream."""
        text = self._buffer
        self._buffer = ""
        return text


def serialize_with_layout(original_text: str, changed_value: Any) -> str:
    """Serialize `changed_value` in the layout of `original_text`, since a model that edits a file must quote it.

    `changed_value` is the value of the JSON `original_text`, with some of its keys and scalars replaced.
    """
    tokens = list(_JSON_SCALAR.finditer(original_text))
    scalars = list(_iter_scalars(changed_value))
    if len(tokens) != len(scalars):  # The text repeats a key.
        return orjson.dumps(changed_value).decode()
    segments = []
    offset = 0
    for token, scalar in zip(tokens, scalars, strict=True):
        if orjson.loads(token[0]) != scalar:
            segments += [original_text[offset : token.start()], orjson.dumps(scalar).decode()]
            offset = token.end()
    segments.append(original_text[offset:])
    return "".join(segments)


def _iter_scalars(value: Any) -> Iterator[Any]:
    """Yield the keys and scalars of the JSON `value`, in document order."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _iter_scalars(item)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_scalars(item)
    else:
        yield value


def _iter_keyed_secrets(findings: Iterable[Finding]) -> Iterator[tuple[str, Finding]]:
    """Yield the key and value of each secret that was found together with its key.

    A common word is reported as `password": "root`, which no single string of the parsed JSON contains.
    """
    for finding in findings:
        if finding.kind == "secret" and (match := _KEY_AND_VALUE.search(finding.value[-_MAX_KEY_AND_VALUE_LENGTH:])):
            yield match[1], Finding("secret", match[2], finding.rule)


def _is_standalone(text: str, start: int, end: int, finding: Finding) -> bool:
    """Return False for a name inside a longer word, or a PIN inside a longer number, which are coincidences."""
    previous_character = text[start - 1 : start]
    next_character = text[end : end + 1]
    if text[max(start - 2, 0) : start] in ("\\n", "\\t", "\\r"):
        previous_character = ""
    if finding.kind in _WHOLE_WORD_KINDS:
        is_in_word = is_word_letter(previous_character) or is_word_letter(next_character)
        return not is_in_word or len(finding.value) > MAX_ADJACENT_LETTERS
    if len(finding.value) < _MIN_DISTINCTIVE_NUMBER_LENGTH and finding.value.isdigit():
        return not (previous_character.isdigit() or next_character.isdigit())
    return True
