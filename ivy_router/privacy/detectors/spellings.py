"""Finds the spellings that a text uses for names that are already known."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from ahocorasick_rs import AhoCorasick

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.lexicon import load_word_list
from ivy_router.privacy.detectors.phrases import PhraseMatcher, normalize_phrase
from ivy_router.state.labels import Finding

type _NameParts = tuple[str, ...]

_ZERO_WIDTH_CHARACTERS = r"\u0300-\u036f\u00ad\u200b-\u200d"
_WORD = re.compile(rf"\\[nrt]|%20|((?:[^\W_]|[{_ZERO_WIDTH_CHARACTERS}])+)")
_LINE_SEPARATOR = "\n\0"  # Joins lines that may not be adjacent in the source, so no spelling may contain it.
_MIN_PART_CHARS = 3


def find_known_names(text: str, names: Iterable[str]) -> list[Finding]:
    """Return a finding for each spelling in `text` of `names` or their parts."""
    return [Finding("name", spelling, "name.known") for spelling in find_name_spellings(text, frozenset(names))]


def find_name_spellings(text: str, names: frozenset[str]) -> list[str]:
    """Return the distinct substrings of `text` that equal one of `names` or a part of one, after folding."""
    if not names:
        return []
    matched_names = _build_matcher(names).find_tags(text)
    if not matched_names:
        return []
    # Comparing word by word is slow, so it is limited to the lines that contain a name.
    automaton = AhoCorasick([part for parts in matched_names for part in parts if part])
    candidate_lines = (
        line
        for line, folded_line in zip(text.split("\n"), fold_text(text).split("\n"), strict=True)
        if automaton.find_matches_as_indexes(folded_line)
    )
    return list(dict.fromkeys(_iter_spellings(_LINE_SEPARATOR.join(candidate_lines), matched_names)))


@lru_cache(maxsize=64)
def _build_matcher(names: frozenset[str]) -> PhraseMatcher[_NameParts]:
    parts_by_phrase = {}
    for name in names:
        parts = tuple(fold_text(word) for word in _WORD.findall(name) if word)
        if len(normalize_phrase(name)) > 1 and parts:
            parts_by_phrase[name] = parts
            parts_by_phrase[" ".join(parts)] = parts
            parts_by_phrase["".join(parts)] = ("".join(parts),)
        for part in filter(_is_distinctive_part, parts):
            parts_by_phrase[part] = (part,)
    return PhraseMatcher(parts_by_phrase)


def _is_distinctive_part(part: str) -> bool:
    if len(part) < _MIN_PART_CHARS:
        return False
    return part not in load_word_list("ordinary") or part in load_word_list("word_names")


def _iter_spellings(text: str, names: set[_NameParts]) -> Iterator[str]:
    """Compare the words of `text` individually, because folding the entire text would change its offsets."""
    names_by_first_part: dict[str, list[_NameParts]] = {}
    for parts in sorted(names):
        names_by_first_part.setdefault(parts[0], []).append(parts)
        if len(parts) == 1 and _is_chinese_or_japanese(parts[0]) and parts[0] in text:
            yield parts[0]
    word_matches = [match for match in _WORD.finditer(text) if match[1]]
    folded_words = [fold_text(match[1]) for match in word_matches]
    for index, folded_word in enumerate(folded_words):
        for parts in names_by_first_part.get(folded_word, ()):
            end_index = index + len(parts)
            if tuple(folded_words[index:end_index]) != parts:
                continue
            spelling = text[word_matches[index].start() : word_matches[end_index - 1].end()]
            if not _is_common_word(spelling) and _LINE_SEPARATOR not in spelling:
                yield spelling


def _is_chinese_or_japanese(word: str) -> bool:
    return "\u3040" <= word[0] <= "\u9fff"


def _is_common_word(spelling: str) -> bool:
    """Distinguish "rose" from the name "Rose"."""
    return spelling.islower() and (spelling in load_word_list("word_names") or spelling in load_word_list("ordinary"))
