"""Finds the lines that carry their own mark in any text, such as a tool result that reads a file of no index."""

import re
from dataclasses import replace
from itertools import accumulate

from cachetools import LRUCache

from ivy_router.state.labels import PUBLIC, Level, get_highest_label
from ivy_router.state.scans import Span
from ivy_router.workspace.markdown import MARK_LABELS, parse_markdown_lines
from ivy_router.workspace.marks import Mark, find_evident_marks, has_opener_fragment

_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|[nrt])")
_FRONT_MATTER_START = re.compile(r"(?:[\s\ufeff]|\\++[nrt])*+---")
_LETTER = re.compile(r"[^\W\d]")
_WORD_FOLLOWS = re.compile(r"\s*[\w?]")
_CONTEXT_CHARACTERS = 40


def decode_escapes(text: str) -> str:
    """Decode JSON's `\\uXXXX` escapes at any depth of nesting, and turn its whitespace escapes into newlines."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else "\n", text) if "\\" in text else text


class MarkedLines:
    """Searches each text once, since an agent resends its history at every step."""

    def __init__(self) -> None:
        self._cache: LRUCache[tuple[int, int], list[Span]] = LRUCache(4096)

    def find(self, text: str) -> list[Span]:
        """Return the start, end and label of each line of `text` that a private or sealed mark covers."""
        key = len(text), hash(text)
        if key not in self._cache:
            self._cache[key] = _find_marked_lines(text)
        return self._cache[key]


def _has_evident_mark(text: str) -> bool:
    # Every message of every request is checked, so most texts must be rejected before they are decoded.
    if not (has_opener_fragment(text) or "\\u" in text or _FRONT_MATTER_START.match(text)):
        return False
    return bool(find_evident_marks("\n".join(decode_escapes(text).removeprefix("\ufeff").splitlines())))


def _find_marked_lines(text: str) -> list[Span]:
    """A line of JSON is decoded to several lines, and takes the highest label among them."""
    if not _has_evident_mark(text):
        return []
    lines = text.splitlines()
    starts = [0, *accumulate(map(len, text.splitlines(keepends=True)))]
    decoded = [(index, part) for index, line in enumerate(lines) for part in f"{decode_escapes(line)}\n".splitlines()]
    decoded_text = "\n".join(part for _, part in decoded)
    labels = dict.fromkeys(range(len(lines)), PUBLIC)
    for line in parse_markdown_lines(decoded_text, mark_finder=_find_marks, keep_marks=True):
        for index, _ in decoded[line.number - 1 : line.number + line.text.count("\n")]:
            labels[index] = get_highest_label(labels[index], line.label)
    return [
        (starts[index], starts[index] + len(lines[index]), MARK_LABELS[label.level])
        for index, label in labels.items()
        if not label.public
    ]


def _find_marks(text: str) -> list[Mark]:
    """A sealed line is hidden from local models too, so a sentence that only mentions that mark is just private."""
    marks = []
    for mark in find_evident_marks(text):
        before = text[max(mark.start - _CONTEXT_CHARACTERS, 0) : mark.start].rpartition("\n")[2]
        after = text[mark.end : mark.end + _CONTEXT_CHARACTERS].partition("\n")[0]
        is_mention = _LETTER.search(before) and _WORD_FOLLOWS.match(after)
        marks.append(replace(mark, meaning=replace(mark.meaning, level=Level.PRIVATE)) if is_mention else mark)
    return marks
