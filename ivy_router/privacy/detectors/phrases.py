"""Finds many phrases in one pass, as whole words, ignoring case and accents."""

from collections.abc import Hashable, Iterator, Mapping

from ahocorasick_rs import AhoCorasick

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.compact_text import is_unspaced_script

_ESCAPED_WHITESPACE = ("\\n", "\\r", "\\t", "%20")


class PhraseMatcher[Tag: Hashable]:
    """Match tagged phrases. All runs of whitespace are equivalent, and punctuation (`c++`, `.net`) is literal."""

    def __init__(self, tags_by_phrase: Mapping[str, Tag]) -> None:
        tag_sets: dict[str, set[Tag]] = {}
        for phrase, tag in tags_by_phrase.items():
            if normalized_phrase := normalize_phrase(phrase):
                tag_sets.setdefault(normalized_phrase, set()).add(tag)
        self._tag_sets = list(tag_sets.values())
        self._automaton = AhoCorasick(list(tag_sets))

    def find_tags(self, text: str) -> set[Tag]:
        """Return the tags of all the phrases in `text`, including those that overlap."""
        if not self._tag_sets:
            return set()
        return {tag for tag, _, _ in self.find_spans(normalize_phrase(text))}

    def find_spans(self, normalized_text: str) -> Iterator[tuple[Tag, int, int]]:
        """Yield the tag, start and end of each match in `normalized_text`, a result of `normalize_phrase`."""
        for index, start, end in self._automaton.find_matches_as_indexes(normalized_text, overlapping=True):
            if _is_whole_word_span(normalized_text, start, end):
                for tag in self._tag_sets[index]:
                    yield tag, start, end


def normalize_phrase(text: str) -> str:
    """Fold `text` and collapse its whitespace."""
    return " ".join(fold_text(text).split())


def _is_whole_word_span(text: str, start: int, end: int) -> bool:
    """Return whether the span is between word boundaries. Escaped whitespace, as in JSON, is also a boundary."""
    starts_word = _is_word_boundary(text, start) or text.endswith(_ESCAPED_WHITESPACE, 0, start)
    return starts_word and _is_word_boundary(text, end)


def _is_word_boundary(text: str, index: int) -> bool:
    return index in (0, len(text)) or not (_is_word_character(text[index - 1]) and _is_word_character(text[index]))


def _is_word_character(character: str) -> bool:
    return character.isalnum() and not is_unspaced_script(character)
