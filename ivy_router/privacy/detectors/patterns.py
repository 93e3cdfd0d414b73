"""Matches many regular expressions in one linear pass, with RE2."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import re2

_CONTEXT_BEFORE_BYTES = 160
_CONTEXT_AFTER_BYTES = 320
_MAX_RE2_MEMORY_BYTES = 16 << 20
_LONG_TEXT_BYTES = 20_000
_PATTERNS_PER_SHARD = 13


@dataclass(frozen=True, slots=True, repr=False)
class PatternMatch:
    """A match and its context. If the pattern has no groups, `groups` holds the full match."""

    groups: tuple[str, ...]
    _data: bytes
    _start: int
    _end: int

    @property
    def value(self) -> str:
        """The last group."""
        return self.groups[-1]

    @property
    def full_text(self) -> str:
        """The text that the entire pattern matched."""
        return self._data[self._start : self._end].decode()

    @property
    def before(self) -> str:
        """The default amount of text before the match."""
        return self.get_text_before(_CONTEXT_BEFORE_BYTES)

    @property
    def after(self) -> str:
        """The default amount of text after the match."""
        return self.get_text_after(_CONTEXT_AFTER_BYTES)

    def get_text_before(self, size_bytes: int) -> str:
        """Return up to `size_bytes` of the text that precedes the match."""
        return self._data[max(0, self._start - size_bytes) : self._start].decode(errors="ignore")

    def get_text_after(self, size_bytes: int) -> str:
        """Return up to `size_bytes` of the text that follows the match."""
        return self._data[self._end : self._end + size_bytes].decode(errors="ignore")


class _Prefilter:
    """An RE2 set, which reports which of `patterns` match but not where. Indices start at `first_index`."""

    def __init__(self, patterns: Sequence[str], first_index: int = 0) -> None:
        self._first_index = first_index
        self._search_set = re2.Set.SearchSet(_build_re2_options())
        # RE2 reports a failed search as "no match". The empty pattern always matches, which distinguishes the two.
        for pattern in (*patterns, ""):
            self._search_set.Add(pattern)
        self._search_set.Compile()

    def find_matching_indices(self, data: bytes) -> list[int]:
        indices = self._search_set.Match(data)
        if not indices:
            raise MemoryError("The pattern search ran out of memory.")
        return [self._first_index + index for index in sorted(indices)[:-1]]


class PatternSet[Tag]:
    """Tagged patterns in RE2 syntax, in which `\\b` and `\\w` recognize ASCII only."""

    def __init__(self, rules: Iterable[tuple[Tag, str]]) -> None:
        rules = list(rules)
        self._tags = [tag for tag, _ in rules]
        self._patterns = [pattern for _, pattern in rules]
        self._compiled_patterns = [re2.compile(pattern.encode(), _build_re2_options()) for pattern in self._patterns]
        self._prefilter = _Prefilter(self._patterns)

    @cached_property
    def _prefilter_shards(self) -> list[_Prefilter]:
        """Smaller sets for long texts, on which one large set overflows RE2's cache and blocks other searches."""
        starts = range(0, len(self._patterns), _PATTERNS_PER_SHARD)
        return [_Prefilter(self._patterns[start : start + _PATTERNS_PER_SHARD], start) for start in starts]

    def find_matches(self, text: str) -> Iterator[tuple[Tag, PatternMatch]]:
        """Yield every match in `text` with its tag, in the order of the rules."""
        data = text.encode()
        for index in self._find_matching_indices(data):
            tag = self._tags[index]
            for match in self._compiled_patterns[index].finditer(data):
                groups = match.groups(b"") or (match.group(),)
                yield tag, PatternMatch(tuple(group.decode() for group in groups), data, *match.span())

    def find_tags(self, text: str) -> set[Tag]:
        """Return the tags of the patterns that match `text`."""
        return {self._tags[index] for index in self._find_matching_indices(text.encode())}

    def _find_matching_indices(self, data: bytes) -> list[int]:
        if len(data) < _LONG_TEXT_BYTES or len(self._patterns) < 2 * _PATTERNS_PER_SHARD:
            return self._prefilter.find_matching_indices(data)
        return [index for shard in self._prefilter_shards for index in shard.find_matching_indices(data)]


def build_alternation(alternatives: str) -> str:
    """Build a non-capturing group from whitespace-separated `alternatives`, in which `~` represents a space."""
    return "(?:" + "|".join(alternatives.split()).replace("~", " ") + ")"


def _build_re2_options() -> Any:
    options = re2.Options()
    options.max_mem = _MAX_RE2_MEMORY_BYTES
    options.log_errors = False
    return options
