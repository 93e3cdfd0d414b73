"""Compiles a configured keyword to the patterns of its spellings."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.compact_text import CompactText
from ivy_router.privacy.detectors.lexicon import load_word_list

MAX_SHORT_LENGTH = 4  # A keyword of up to this many letters often occurs by coincidence, so it is matched strictly.
_MIN_INFLECTED_LENGTH = 3
_MAX_INFLECTED_WORD_COUNT = 5
_POSSESSIVE = re.compile(r"(?<=\w)['’]s\b")
_UMLAUT_DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "Ä": "Ae", "Ö": "Oe", "Ü": "Ue", "å": "aa"})


@dataclass(frozen=True, slots=True, repr=False)
class KeywordPattern:
    """One spelling of a keyword. The keys of both mappings are indexes in `letters`."""

    letters: str
    word_gaps: dict[int, str]  # what the keyword has between two words
    required_symbols: dict[int, str]  # as in `c++` and `.net`
    allows_prefix: bool
    allows_suffix: bool
    is_inflected: bool


def compile_keyword(keyword: str) -> Iterator[KeywordPattern]:
    """Yield the patterns of `keyword`, which can start or end with `*`. One with no letter or digit yields none."""
    stem = unicodedata.normalize("NFC", keyword.strip("* "))
    spellings = [
        stem,
        _POSSESSIVE.sub("", stem),
        stem.translate(_UMLAUT_DIGRAPHS),
        stem.replace(" & ", " and "),
        stem.replace(" and ", " & "),
    ]
    for spelling in dict.fromkeys(spellings):
        text = CompactText(spelling)
        if not text.letters:
            continue
        starts = [index for index, is_boundary in enumerate(text.boundaries) if is_boundary]
        base_words = [text.letters[start:end] for start, end in pairwise(starts)]
        gaps = [fold_text(text.get_gap(index)) for index in starts]
        symbols = _get_required_symbols(gaps, len(text.letters))
        for form in (base_words, *_list_inflections(base_words)):
            indexes = [len("".join(form[:word_count])) for word_count in range(len(form) + 1)]
            yield KeywordPattern(
                letters="".join(form),
                word_gaps=dict(zip(indexes[1:-1], gaps[1:-1], strict=True)),
                required_symbols={index: symbol for index, symbol in zip(indexes, symbols, strict=True) if symbol},
                allows_prefix=keyword.startswith("*"),
                allows_suffix=keyword.endswith("*"),
                is_inflected=form is not base_words,
            )


def _get_required_symbols(gaps: list[str], letter_count: int) -> list[str]:
    """Return, for each of the gaps before, between and after the words, the symbols that a match must have there."""
    prefix, *inner_gaps, suffix = (gap.strip() for gap in gaps)
    is_short = letter_count <= MAX_SHORT_LENGTH
    inner_symbols = [gap if gap == "++" or (is_short and gap.strip("_-./+'")) else "" for gap in inner_gaps]
    if letter_count >= MAX_SHORT_LENGTH:
        prefix = prefix if prefix == "." else ""
        suffix = suffix if suffix in ("+", "++", "#") else ""
    elif prefix == "#" and letter_count > 2:  # A hashtag stands for its word.
        prefix = ""
    return [prefix, *inner_symbols, suffix]


def _list_inflections(base_words: list[str]) -> Iterator[list[str]]:
    """Yield `base_words` with one word in the plural, and for a phrase also with one word in the singular."""
    is_phrase = len(base_words) > 1
    for index, word in list(enumerate(base_words))[-_MAX_INFLECTED_WORD_COUNT:]:
        if len(word) < _MIN_INFLECTED_LENGTH or not word.isalpha():
            continue
        forms = _list_plurals(word)
        if is_phrase and word.endswith("s"):
            forms += _list_singulars(word)
        for form in forms:
            # `does` is not the plural of `Doe`, nor `news` of `New`.
            if is_phrase or form not in load_word_list("false_plurals"):
                yield [*base_words[:index], form, *base_words[index + 1 :]]


def _list_plurals(word: str) -> list[str]:
    plurals = [f"{word}s"]
    if word.endswith(("s", "x", "z", "ch", "sh", "o")):
        plurals.append(f"{word}es")
    if word.endswith("y"):
        plurals.append(f"{word[:-1]}ies")
    if word.endswith(("au", "eu", "ou")):
        plurals.append(f"{word}x")
    return plurals


def _list_singulars(word: str) -> list[str]:
    return [stem for stem in (word[:-1], word[:-2], f"{word[:-3]}y") if word in _list_plurals(stem)]
