"""Finds the names in `privacy.names` in any spelling or encoding, as values that can be masked in place."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto

from ivy_router.config.list_entries import split_on_commas
from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.compact_text import is_unspaced_script
from ivy_router.privacy.detectors.decoding import decode_variants
from ivy_router.privacy.detectors.keyword_matcher import KeywordMatch, KeywordMatcher
from ivy_router.privacy.detectors.lexicon import load_word_list
from ivy_router.privacy.detectors.name_patterns import is_dictionary_word
from ivy_router.state.labels import Finding

MAX_ADJACENT_LETTERS = 32
_MIN_PART_LENGTH = 3
_NAME_PART = re.compile(r"(?:[^\W_]|[\u0300-\u036f])+")
_JSON_DELIMITER = re.compile(r'"\s*[,:]\s*[\[{]*\s*"')


class _NameKind(Enum):
    DISTINCTIVE = auto()
    COMMON_WORD = auto()  # a whole name such as `Rose`: not masked in lower case
    COMMON_PART = auto()  # `Page` in `Tom Page`: masked only as a word by itself, so not in `nextPage` or `Pages`


class ConfiguredNames:
    """Matches each of `names` whole, in reverse order, and by its parts."""

    def __init__(self, names: Iterable[str]) -> None:
        self._matcher = KeywordMatcher(dict.fromkeys(entry for name in names for entry in _list_name_forms(name)))

    def find(self, text: str) -> list[Finding]:
        """Return one finding for each distinct spelling. Its value is the source text, still encoded."""
        if not self._matcher:
            return []
        values: dict[str, None] = {}
        for variant in decode_variants(text):
            for match in self._matcher.find_matches(variant):
                if _is_name(match, variant.text):
                    values[_extend_to_word(text, *variant.get_source_span(match.start, match.end))] = None
        return [Finding("name", value, "name.known") for value in values]


def _list_name_forms(entry: str) -> Iterator[tuple[str, _NameKind]]:
    for name in (entry, *split_on_commas(entry)):
        folded = fold_text(name)
        if len(folded) < 2:
            continue
        is_common = folded in load_word_list("word_names") or folded in load_word_list("ordinary")
        yield name, _NameKind.COMMON_WORD if is_common else _NameKind.DISTINCTIVE
        parts = _NAME_PART.findall(name)
        if len(parts) == 2:
            yield f"{parts[1]} {parts[0]}", _NameKind.COMMON_WORD
        if len(parts) > 1:
            yield from _list_maskable_parts(parts)


def _list_maskable_parts(parts: list[str]) -> Iterator[tuple[str, _NameKind]]:
    for part in parts:
        folded = fold_text(part)
        is_word_name = folded in load_word_list("word_names")
        if len(folded) >= _MIN_PART_LENGTH and (is_word_name or folded not in load_word_list("ordinary")):
            yield part, _NameKind.COMMON_PART if is_word_name or is_dictionary_word(folded) else _NameKind.DISTINCTIVE


def _is_name(match: KeywordMatch[_NameKind], text: str) -> bool:
    spelling = text[match.start : match.end]
    if _JSON_DELIMITER.search(spelling):  # One placeholder for two JSON strings would corrupt the document.
        return False
    if match.tag is _NameKind.DISTINCTIVE:
        return True
    if match.tag is _NameKind.COMMON_WORD:
        return not (spelling.islower() and _is_common_word(spelling, match.is_inflected))
    is_in_identifier = _is_letter(text, match.start - 1) or _is_letter(text, match.end)
    is_lower_case_word = spelling.islower() and spelling in load_word_list("word_names")
    return not (match.is_inflected or is_in_identifier or is_lower_case_word)


def _is_common_word(spelling: str, is_inflected: bool) -> bool:
    if is_inflected:
        return spelling.isalpha()
    return spelling in load_word_list("word_names") or spelling in load_word_list("ordinary")


def is_word_letter(character: str) -> bool:
    """Return whether `character` would continue an adjacent name as one word."""
    return character.isalpha() and not is_unspaced_script(character)


def _is_letter(text: str, index: int) -> bool:
    return 0 <= index < len(text) and is_word_letter(text[index])


def _extend_to_word(text: str, start: int, end: int) -> str:
    """Return the span with its adjacent letters, since the masker does not replace a short name inside a word."""
    min_start = start - MAX_ADJACENT_LETTERS
    max_end = end + MAX_ADJACENT_LETTERS
    while start > min_start and _is_letter(text, start - 1) and not text.endswith(("\\n", "\\r", "\\t"), 0, start):
        start -= 1
    while end < max_end and _is_letter(text, end):
        end += 1
    return text[start:end]
