"""Finds configured keywords across separators, camel case, markup and line wraps, in one pass for all keywords."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from ahocorasick_rs import AhoCorasick

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.compact_text import CompactText
from ivy_router.privacy.detectors.decoding import TextVariant
from ivy_router.privacy.detectors.keyword_patterns import MAX_SHORT_LENGTH, KeywordPattern, compile_keyword

_MIN_DISTINCTIVE_LENGTH = 10  # A phrase this long, written as one word, also matches inside a longer word.
_MIN_BASE64_BYTES = 3
_MIN_GROUPED_DIGITS = 7
_MIN_FRAGMENT_LENGTH = 3
_MAX_ABBREVIATION_LENGTH = 3
_SENTENCE_END = re.compile(r"[.!?][\"')*_]*\s")
_INSIDE_WORD_GAP = re.compile(r"[*~`\[\]]*+|[-\\]\s*?\n\W*+")  # emphasis, or hyphenation at a line end
_SHORT_KEYWORD_GAP = re.compile(r"[*~`_]*+(?:[-./+']|\s*+|\s*?\n\W*+)[*~`_]*+")
_TOKEN_CONTEXT_LENGTH = 24
_MIN_RANDOM_TOKEN_LENGTH = 20
_MAX_RANDOM_WORD_LENGTH = 2.5
_TOKEN_PREFIX = re.compile(r"[A-Za-z0-9+/]*")
_CAMEL_CASE_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")


@dataclass(frozen=True, slots=True, repr=False)
class KeywordMatch[Tag]:
    """A keyword at `variant.text[start:end]`."""

    tag: Tag
    start: int
    end: int
    is_inflected: bool = False


class KeywordMatcher[Tag]:
    """Matches `keywords`, given as pairs of a keyword and the tag to report for it."""

    def __init__(self, keywords: Iterable[tuple[str, Tag]]) -> None:
        patterns_by_letters: dict[str, list[tuple[KeywordPattern, Tag]]] = {}
        self._symbol_keywords: list[tuple[re.Pattern[str], Tag]] = []
        for keyword, tag in keywords:
            patterns = list(compile_keyword(keyword))
            for pattern in patterns:
                patterns_by_letters.setdefault(pattern.letters, []).append((pattern, tag))
            if not patterns:
                self._symbol_keywords.append((re.compile(re.escape(keyword.replace("\ufe0f", ""))), tag))
        self._patterns = list(patterns_by_letters.values())
        self._automaton = AhoCorasick(list(patterns_by_letters))

    def __bool__(self) -> bool:
        return bool(self._patterns or self._symbol_keywords)

    def find_matches(self, variant: TextVariant) -> Iterator[KeywordMatch[Tag]]:
        """Yield every match in `variant`, including overlapping ones."""
        text = CompactText(variant.text)
        for index, start, end in self._automaton.find_matches_as_indexes(text.letters, overlapping=True):
            for pattern, tag in self._patterns[index]:
                if _is_match(pattern, text, start, variant.is_from_base64):
                    yield KeywordMatch(tag, *text.get_source_span(start, end), pattern.is_inflected)
        if not variant.is_from_base64:
            for symbol_pattern, tag in self._symbol_keywords:
                yield from (KeywordMatch(tag, *match.span()) for match in symbol_pattern.finditer(variant.text))


def _is_match(pattern: KeywordPattern, text: CompactText, start: int, is_from_base64: bool) -> bool:
    length = len(pattern.letters)
    end = start + length
    starts_word = pattern.allows_prefix or text.boundaries[start]
    ends_word = pattern.allows_suffix or text.boundaries[end]
    is_whole_word = starts_word and ends_word
    if not is_whole_word and (length < _MIN_DISTINCTIVE_LENGTH or not pattern.word_gaps):
        return False
    if is_from_base64 and len(pattern.letters.encode()) < _MIN_BASE64_BYTES:
        return False
    gaps = {index: gap for index in range(1, length) if (gap := fold_text(text.get_gap(start + index)))}
    if not is_whole_word and not _can_match_inside_word(pattern, gaps, is_from_base64):
        return False
    if length <= MAX_SHORT_LENGTH + 1 and _is_in_random_token(text.source, *text.get_source_span(start, end)):
        return False
    return _has_required_symbols(pattern, text, start) and _has_valid_gaps(pattern, gaps)


def _can_match_inside_word(pattern: KeywordPattern, gaps: dict[int, str], is_from_base64: bool) -> bool:
    """Accept `#projectheronlaunch`, and a phrase next to arbitrary decoded bytes, but not part of a longer number."""
    return pattern.letters.isalpha() and (is_from_base64 or not gaps)


def _has_required_symbols(pattern: KeywordPattern, text: CompactText, start: int) -> bool:
    for index, symbols in pattern.required_symbols.items():
        gap = fold_text(text.get_gap(start + index))
        if index == 0:
            is_present = gap.endswith(symbols)
        elif index == len(pattern.letters):
            is_present = gap.startswith(symbols)
        else:
            is_present = symbols in gap
        if not is_present:
            return False
    return True


def _has_valid_gaps(pattern: KeywordPattern, gaps: dict[int, str]) -> bool:
    """Return whether the text between the matched letters, `gaps` by index, leaves the keyword intact."""
    length = len(pattern.letters)
    breaks = {index: gap for index, gap in gaps.items() if not _INSIDE_WORD_GAP.fullmatch(gap)}
    edges = [0, *breaks, length]
    fragment_lengths = [end - start for start, end in pairwise(edges)]
    for (index, gap), (before, after) in zip(breaks.items(), pairwise(fragment_lengths), strict=True):
        keyword_gap = pattern.word_gaps.get(index)
        if keyword_gap is None:
            is_valid = _can_split_word(pattern.letters, index, gap, min(before, after))
        elif keyword_gap.strip() and keyword_gap.strip() in gap:
            is_valid = True
        elif length <= MAX_SHORT_LENGTH:
            is_valid = bool(_SHORT_KEYWORD_GAP.fullmatch(gap))
        else:
            is_valid = before <= _MAX_ABBREVIATION_LENGTH or not _SENTENCE_END.search(gap)
        if not is_valid:
            return False
    return True


def _can_split_word(letters: str, index: int, gap: str, fragment_length: int) -> bool:
    """Accept `night jar` for `nightjar` and `06 12 34 56` for `06123456`, but not `an n-gram` for `Ann`."""
    if letters[index - 1 : index + 1].isdigit():
        return len(letters) >= _MIN_GROUPED_DIGITS and (len(gap) <= 2 or "\n" in gap)
    if len(letters) <= MAX_SHORT_LENGTH:
        return len(letters) == MAX_SHORT_LENGTH and gap in (".", "-", "_", "__")
    if fragment_length >= _MIN_FRAGMENT_LENGTH:
        return not _SENTENCE_END.search(gap)
    # A fixed-width wrap can cut a word anywhere.
    return not gap.strip("_-./+'") or (len(letters) >= _MIN_DISTINCTIVE_LENGTH and gap.isspace())


def _is_in_random_token(source: str, start: int, end: int) -> bool:
    """Return whether the span lies in a hash or in Base64, where changes of case are not word boundaries."""
    before = _TOKEN_PREFIX.match(source[max(0, start - _TOKEN_CONTEXT_LENGTH) : start][::-1])
    after = _TOKEN_PREFIX.match(source, end, end + _TOKEN_CONTEXT_LENGTH)
    if not (before and after) or (before[0][:1] in ("", "/", "+") and after[0][:1] in ("", "/", "+")):
        return False
    token = source[start - len(before[0]) : after.end()]
    word_count = len(_CAMEL_CASE_WORD.findall(token))
    return len(token) >= _MIN_RANDOM_TOKEN_LENGTH and len(token) < word_count * _MAX_RANDOM_WORD_LENGTH
