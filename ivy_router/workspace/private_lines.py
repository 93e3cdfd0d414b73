"""Recognise the workspace's private lines in any text, also behind a grep prefix or a line number, or inside JSON.

A line is matched by its words, ignoring case and punctuation. A long line is matched by any of its n-grams. A short
line is matched only where it stands alone, because a few words inside a sentence can be a coincidence.
"""

import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress, count, pairwise
from typing import NamedTuple

from cachetools import LRUCache

from ivy_router.ml.normalization import fold_text
from ivy_router.state.codes import LabelRule
from ivy_router.state.labels import Label, Level, get_highest_label
from ivy_router.state.scans import Span
from ivy_router.workspace.keywords import STOP_WORDS, WORD
from ivy_router.workspace.marked_text import MarkedLines, decode_escapes
from ivy_router.workspace.units import Line

type _Ngram = tuple[str, ...]

_MAX_NGRAM_WORDS = 8
_MIN_LONG_LINE_WORDS = 6
_MIN_HEADING_WORDS = 7
_MIN_LINE_LENGTH = 4
_MIN_SINGLE_WORD_LENGTH = 8
_MAX_CACHED_TEXTS = 4096
_LINE_LABELS = {level: Label(level, LabelRule.WORKSPACE_LINE) for level in Level}
_LIST_MARKER = re.compile(r"^\s*(?:[-*+>]\s+|\d+[.)]\s+|\[[ xX]\]\s+)+")
_MARKUP = re.compile(rf"{_LIST_MARKER.pattern}|(?<=\S)\s?<!--[^<>]*-->\s*$")
_SENTENCE_END = re.compile(r"(?<=[.!?:;])\s")
_LINE = re.compile(r"[^\r\n]+")
_OPENING_DELIMITER = re.compile(r"""[\n:"'|>→\]*+•#-]""")
_CLOSING_DELIMITER = re.compile(r"""[^\w\n"'|<,;]{0,20}(?:$|[\n"'|<])""")
_BULLET = re.compile(r"[*+•-]\s")
_DISTINCTIVE_TOKEN = re.compile(r"\d{3}|\d[^\W\d]|[^\W\d]\d|\w{12}")


class LineMatch(NamedTuple):
    """The line at `text[start:end]` contains a private n-gram."""

    start: int
    end: int
    ngram_hash: int
    label: Label


class _NgramMatch(NamedTuple):
    word_index: int
    word_count: int
    ngram_hash: int


@dataclass(slots=True)
class LinePatterns:
    """The n-gram hashes of one file's lines. They come from `hash`, so they are valid only in this process."""

    hashes_by_level: dict[Level, array[int]] = field(default_factory=lambda: {level: array("q") for level in Level})
    prefix_hashes: array[int] = field(default_factory=lambda: array("q"))  # the first two words of private n-grams


def build_line_patterns(lines: Iterable[Line]) -> LinePatterns:
    """Hash the n-grams of `lines`, ignoring boilerplate."""
    patterns = LinePatterns()
    for line in lines:
        if line.boilerplate:
            continue
        for ngram in chain(_iter_ngrams(line), _iter_marked_ngrams(line)):
            patterns.hashes_by_level[line.label.level].append(hash(ngram))
            if not line.label.public:
                patterns.prefix_hashes.append(hash(ngram[:2] if len(ngram) > 1 else ngram[0]))
    return patterns


class LineIndex:
    """The private lines of a set of files. Results are cached, because an agent resends its history at every step."""

    def __init__(self, file_patterns: Iterable[LinePatterns]) -> None:
        file_patterns = list(file_patterns)
        self._prefix_hashes = set(chain.from_iterable(patterns.prefix_hashes for patterns in file_patterns))
        self._labels_by_hash: dict[int, Label] = {}
        for level in (Level.PRIVATE, Level.SEALED):
            self._labels_by_hash |= dict.fromkeys(_iter_hashes(file_patterns, level), _LINE_LABELS[level])
        self._cache: LRUCache[tuple[int, int], list[LineMatch]] = LRUCache(_MAX_CACHED_TEXTS)

    def find_matches(self, text: str) -> list[LineMatch]:
        """Return one match for each private n-gram in each line of `text`."""
        if not self._labels_by_hash or len(text) < _MIN_LINE_LENGTH:
            return []
        cache_key = (len(text), hash(text))
        matches = self._cache.get(cache_key)
        if matches is None:
            # Most texts have no match, and one search of the full text is cheaper than one for each line.
            has_match = any(self._iter_ngram_matches(WORD.findall(_normalize_text(text))))
            matches = list(self._iter_line_matches(text)) if has_match else []
            self._cache[cache_key] = matches
        return matches

    def _iter_line_matches(self, text: str) -> Iterator[LineMatch]:
        for line in _LINE.finditer(text):
            normalized_line = _normalize_text(line[0])
            matches = list(self._iter_ngram_matches(WORD.findall(normalized_line)))
            if not matches:
                continue
            words = list(WORD.finditer(normalized_line))
            ngram_hashes = {
                match.ngram_hash
                for match in matches
                if match.word_count >= _MIN_LONG_LINE_WORDS or _is_standalone(match, normalized_line, words)
            }
            for ngram_hash in ngram_hashes:
                yield LineMatch(line.start(), line.end(), ngram_hash, self._labels_by_hash[ngram_hash])

    def _iter_ngram_matches(self, words: list[str]) -> Iterator[_NgramMatch]:
        for index in self._find_prefix_indices(words):
            ngram_hash = hash((words[index],))
            if ngram_hash in self._labels_by_hash:
                yield _NgramMatch(index, 1, ngram_hash)
        for index in self._find_prefix_indices(pairwise(words)):
            window = tuple(words[index : index + _MAX_NGRAM_WORDS])
            for word_count in range(2, len(window) + 1):
                ngram_hash = hash(window[:word_count])
                if ngram_hash in self._labels_by_hash:
                    yield _NgramMatch(index, word_count, ngram_hash)

    def _find_prefix_indices(self, prefixes: Iterable[str | _Ngram]) -> Iterator[int]:
        """Return the indices of the `prefixes` that start a private n-gram, with no Python bytecode for each word."""
        return compress(count(), map(self._prefix_hashes.__contains__, map(hash, prefixes)))


class PrivateLineMatcher:
    """Finds the private lines of `indexes`, and lines that carry their own mark.

    A private line that is also a public line of `main_file_patterns`, as template lines often are, does not match.
    """

    def __init__(self, indexes: Iterable[LineIndex], main_file_patterns: Iterable[LinePatterns]) -> None:
        self._indexes = list(indexes)
        self._marked_lines = MarkedLines()
        self._public_hashes = set(_iter_hashes(main_file_patterns, Level.PUBLIC))

    def find(self, text: str) -> list[Span]:
        """Return the start, end and label of each private or sealed line of `text`, in order."""
        labels: dict[tuple[int, int], Label] = {}
        for index in self._indexes:
            for start, end, ngram_hash, label in index.find_matches(text):
                if label.level is Level.SEALED:
                    labels[start, end] = label
                elif ngram_hash not in self._public_hashes:
                    labels.setdefault((start, end), label)
        for start, end, label in self._marked_lines.find(text):
            labels[start, end] = get_highest_label(labels.get((start, end), label), label)
        return [(start, end, labels[start, end]) for start, end in sorted(labels)]


def _iter_hashes(file_patterns: Iterable[LinePatterns], level: Level) -> Iterator[int]:
    return chain.from_iterable(patterns.hashes_by_level[level] for patterns in file_patterns)


def _normalize_text(text: str) -> str:
    return fold_text(decode_escapes(text))


def _iter_ngrams(line: Line) -> Iterator[_Ngram]:
    min_word_count = _MIN_HEADING_WORDS if line.depth else _MIN_LONG_LINE_WORDS
    for physical_line in line.text.split("\n"):
        text = _normalize_text(_MARKUP.sub("", physical_line))
        words = tuple(WORD.findall(text))
        if len(words) < _MIN_LONG_LINE_WORDS:
            if not line.depth and _is_distinctive(words, fenced=line.fenced):
                yield words
            continue
        sentences = (tuple(WORD.findall(sentence)) for sentence in _SENTENCE_END.split(text))
        for sequence in {words, *sentences}:
            for ngram in _split_into_ngrams(sequence):
                if len(ngram) >= min_word_count and not STOP_WORDS.issuperset(ngram):
                    yield ngram


def _split_into_ngrams(words: tuple[str, ...]) -> set[_Ngram]:
    """Return consecutive n-grams that cover `words`. The last one overlaps its predecessor to keep its full length."""
    last_start = max(len(words) - _MAX_NGRAM_WORDS, 0)
    starts = (*range(0, last_start, _MAX_NGRAM_WORDS), last_start)
    return {words[start : start + _MAX_NGRAM_WORDS] for start in starts}


def _iter_marked_ngrams(line: Line) -> Iterator[_Ngram]:
    """Yield the opening words of a line with its mark, as a tool that reads the file returns it."""
    if line.marked_text and not line.label.public:
        first_line = line.marked_text.partition("\n")[0]
        words = tuple(WORD.findall(_normalize_text(_LIST_MARKER.sub("", first_line))))
        if len(words) > 1:
            yield words[:_MAX_NGRAM_WORDS]


def _is_distinctive(words: tuple[str, ...], *, fenced: bool) -> bool:
    """Return whether a short line is specific enough to match in other text."""
    text = " ".join(words)
    if len(text) < _MIN_LINE_LENGTH or STOP_WORDS.issuperset(words):
        return False
    if _DISTINCTIVE_TOKEN.search(text):
        return True
    return not fenced and (len(words) > 1 or len(text) >= _MIN_SINGLE_WORD_LENGTH)


def _is_standalone(match: _NgramMatch, line: str, words: list[re.Match[str]]) -> bool:
    """Return whether `match` is delimited on both sides in `line`, as opposed to being part of a sentence."""
    first_word = words[match.word_index]
    last_word = words[match.word_index + match.word_count - 1]
    if not _CLOSING_DELIMITER.match(line, last_word.end()):
        return False
    previous_word = words[match.word_index - 1] if match.word_index else None
    separator_start = previous_word.end() if previous_word else 0
    separator = line[separator_start : first_word.start()]
    if match.word_count == 1 and (first_word[0].isdigit() or not _DISTINCTIVE_TOKEN.search(first_word[0])):
        return bool(_BULLET.search(separator))
    return previous_word is None or previous_word[0].isdigit() or bool(_OPENING_DELIMITER.search(separator))
