"""Parse a Markdown file into lines, labelled by the file, the headings and the owner's marks, with no classifier.

Where a mark or a heading is ambiguous, the more private interpretation applies.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.spans import replace_spans
from ivy_router.privacy.system_prompt import PRIVATE_SECTION, PRIVATE_TITLE
from ivy_router.state.codes import LabelRule
from ivy_router.state.labels import PUBLIC, Label, Level, get_highest_label
from ivy_router.state.scans import Span
from ivy_router.workspace.keywords import WORD
from ivy_router.workspace.mark_scope import apply_block_marks, apply_range_marks
from ivy_router.workspace.marks import Mark, find_marks
from ivy_router.workspace.templates import is_boilerplate
from ivy_router.workspace.units import Line, Row

type MarkFinder = Callable[[str], list[Mark]]
type SpanFinder = Callable[[str], list[Span]]

MARK_LABELS = {
    Level.PUBLIC: Label(Level.PUBLIC, LabelRule.MARKED),
    Level.PRIVATE: Label(Level.PRIVATE, LabelRule.WORKSPACE_MARKED),
    Level.SEALED: Label(Level.SEALED, LabelRule.WORKSPACE_MARKED),
}
_SUPERSEDED_MARK = re.compile(r"(`[^`\n]*`)|<!--\s*superseded\s*-->", re.IGNORECASE)
_OBSERVED_COMMENT = re.compile(r"\s*<!--\s*observed:[^>]*-->\s*", re.IGNORECASE)
_SUPERSEDED = re.compile(r"<!--[^>]{0,200}\bsuperseded\b[^>]{0,200}-->|^\W{0,8}~~.*~~\W{0,8}$", re.IGNORECASE)
_COMMENT = re.compile(r"\s*<!--[^>]*-->\s*")
_HEADING = re.compile(r"\s*(?:(#{2,6})(?!#)|(#)(?:\s|$))")
_UNDERLINE = re.compile(r" {0,3}(?:=+|-{2,})\s*")
_BOLD_TITLE = re.compile(r"(?:\*\*[^*]+\*\*|__[^_]+__):?|[^\W\d][\w ]{0,30}:")
_FENCE = re.compile(r"\s*(```|~~~)[^`]*")
_LIST_ITEM = re.compile(r"\s*(?:[-*+>|]|\d+[.)])\s")
_CONTINUATION = re.compile(r"\s*[a-zà-ÿ]")
_MEMORY_TITLE = re.compile(r"\W*(?:memory|memoire)\W*")
_BOLD_TITLE_DEPTH = 7  # below the six heading levels of Markdown
_MAX_TITLE_LENGTH = 200
_MAX_JOINED_LINE_LENGTH = 2000


class _SourceLine(NamedTuple):
    number: int
    text: str
    marks: list[Mark]  # with offsets in `text`


class _PrivateItem(NamedTuple):
    """A line above the level of its section. Its children and continuation lines inherit `label`."""

    indent: int
    label: Label


@dataclass(frozen=True, slots=True)
class _Section:
    heading: Line
    default_label: Label  # A mark inside the section can lower this.
    minimum_label: Label  # Nothing lowers this.
    excludes_subsections: bool


def parse_markdown_lines(
    text: str,
    default_label: Label = PUBLIC,
    minimum_label: Label = PUBLIC,
    *,
    label_text: Callable[[str], Label] | None = None,
    span_finder: SpanFinder | None = None,
    mark_finder: MarkFinder = find_marks,
    keep_marks: bool = False,
) -> list[Line]:
    """Return the non-blank lines of `text` with their labels.

    `label_text` labels each line by its content. `span_finder` searches all lines together, and each span labels
    every line that it overlaps. A public mark overrides `default_label`, but neither these labels nor
    `minimum_label`. With `keep_marks`, a line that holds only a mark is returned too.
    """
    rows = _resolve_marks(_parse_rows(text, mark_finder), keep_marks=keep_marks)
    span_labels = _label_rows_by_spans(rows, span_finder) if span_finder else {}
    labeller = _LineLabeller(default_label, minimum_label)
    lines = []
    for index, row in enumerate(rows):
        text_label = label_text(row.text) if label_text else PUBLIC
        lines.append(labeller.build_line(row, get_highest_label(text_label, span_labels.get(index, PUBLIC))))
    return lines


def _label_rows_by_spans(rows: list[Row], span_finder: SpanFinder) -> dict[int, Label]:
    """Return the highest span label of each row that a span overlaps, by row index.

    The search runs on the text as a prompt has it, so a mark between two words of a phrase does not hide the phrase.
    """
    row_texts = ["\n" * row.gap + row.text + "\n" for row in rows]
    end_offsets = list(accumulate(map(len, row_texts)))
    labels: dict[int, Label] = {}
    for start, end, label in span_finder("".join(row_texts)):
        for index in range(bisect_right(end_offsets, start), bisect_left(end_offsets, end) + 1):
            labels[index] = get_highest_label(labels.get(index, PUBLIC), label)
    return labels


class _LineLabeller:
    """Labels the rows of one file in order, tracking the enclosing sections and the enclosing private item."""

    def __init__(self, default_label: Label, minimum_label: Label) -> None:
        self._default_label = default_label
        self._minimum_label = minimum_label
        self._sections: list[_Section] = []
        self._private_item: _PrivateItem | None = None

    def build_line(self, row: Row, content_label: Label) -> Line:
        """Return the `Line` for the next `row`, whose label is at least `content_label`."""
        indent = len(row.text) - len(row.text.lstrip())
        self._close_scopes(row, indent)
        parent = self._sections[-1] if self._sections else None
        inherited_label = self._resolve_inherited_label(row, parent)
        sealed_label = row.mark if row.mark and row.mark.level is Level.SEALED else PUBLIC
        parent_minimum_label = parent.minimum_label if parent else self._minimum_label
        minimum_label = get_highest_label(sealed_label, content_label, parent_minimum_label)
        default_label = row.mark or inherited_label
        item_label = self._private_item.label if self._private_item else PUBLIC
        line = Line(
            number=row.number,
            text=row.text,
            label=get_highest_label(minimum_label, row.range_label, default_label, item_label),
            headings=tuple(section.heading for section in self._sections),
            depth=row.depth,
            gap=row.gap,
            fenced=row.fenced,
            superseded=row.superseded or bool(parent and parent.heading.superseded),
            boilerplate=row.is_placeholder or is_boilerplate(row.text),
            marked_text=row.marked_text,
            mark_problem=row.mark_problem,
        )
        if row.depth:
            self._sections.append(_Section(line, default_label, minimum_label, row.excludes_subsections))
        elif self._private_item is None and line.label.level > inherited_label.level:
            self._private_item = _PrivateItem(indent, line.label)
        return line

    def _close_scopes(self, row: Row, indent: int) -> None:
        """Close the sections and the private item that end before `row`."""
        if row.depth:
            while self._sections and self._sections[-1].heading.depth >= row.depth:
                self._sections.pop()
            self._private_item = None
        elif self._private_item:
            is_continuation = not row.gap and _CONTINUATION.match(row.text)
            if indent <= self._private_item.indent and not is_continuation:
                self._private_item = None

    def _resolve_inherited_label(self, row: Row, parent: _Section | None) -> Label:
        label = self._default_label
        if parent and not (row.depth and parent.excludes_subsections):
            label = parent.default_label
        if row.fenced and _HEADING.match(row.text):  # The fence may be unclosed, so this may be a real heading.
            self._cancel_public_section_marks()
            label = get_highest_label(label, self._default_label)
        if row.depth and _is_private_title(row.text, self._default_label):
            label = get_highest_label(label, PRIVATE_SECTION)
        return label

    def _cancel_public_section_marks(self) -> None:
        for index, section in enumerate(self._sections):
            label = get_highest_label(section.default_label, self._default_label)
            self._sections[index] = replace(section, default_label=label, excludes_subsections=False)


def _is_private_title(text: str, default_label: Label) -> bool:
    title = " ".join(WORD.findall(fold_text(text[:_MAX_TITLE_LENGTH])))
    if default_label.public and _MEMORY_TITLE.fullmatch(title):
        return False  # In a file of instructions, this section explains how to use memory.
    return bool(PRIVATE_TITLE.fullmatch(title))


def _parse_rows(text: str, mark_finder: MarkFinder) -> list[Row]:
    # Concatenated files have a BOM in the middle, where it would hide a heading.
    text = "\n".join(unicodedata.normalize("NFC", text.replace("\ufeff", "")).splitlines()) + "\n"
    rows: list[Row] = []
    gap = 0
    open_fence = ""
    in_front_matter = False
    for source_line in _split_lines(text, mark_finder(text)):
        if not source_line.text.strip():
            gap += 1
            continue
        row = _parse_row(source_line, gap, fenced=bool(open_fence))
        gap = 0
        fence = _FENCE.fullmatch(row.text)
        if fence and open_fence in ("", fence[1]):
            open_fence = "" if open_fence else fence[1]
            row.fenced = True
        if source_line.text.strip() == "---" and (row.number == 1 or in_front_matter):
            in_front_matter = row.number == 1
            rows.append(row)  # The closing delimiter of front matter is not a heading underline.
            continue
        if in_front_matter and row.is_mark_only and row.mark and not row.mark.public:
            row.meanings = [replace(meaning, extent="file") for meaning in row.meanings]
        _append_or_merge_row(rows, row, source_line.text)
    return rows


def _append_or_merge_row(rows: list[Row], row: Row, source_text: str) -> None:
    """Merge `row` into the last of `rows` if it is a heading underline or a continuation line, or else append it."""
    if not rows or row.gap or row.fenced or not _is_prose(rows[-1]):
        rows.append(row)
        return
    previous = rows[-1]
    if _UNDERLINE.fullmatch(row.text) and not _LIST_ITEM.match(previous.text):
        previous.text += f"\n{row.text}"
        previous.depth = 1 if "=" in row.text else 2
        if row.mark and not row.mark.public:
            _raise_mark(previous, row.mark)
    elif _is_continuation(previous, row):
        previous.text += f"\n{source_text}"
    else:
        rows.append(row)


def _is_prose(row: Row) -> bool:
    return bool(row.text) and not (row.is_mark_only or row.depth or row.fenced)


def _is_continuation(previous: Row, row: Row) -> bool:
    if previous.mark or row.mark or len(previous.text) >= _MAX_JOINED_LINE_LENGTH:
        return False
    return previous.text.rstrip()[-1:] not in ".!?:>" and bool(_CONTINUATION.match(row.text))


def _split_lines(text: str, marks: list[Mark]) -> Iterator[_SourceLine]:
    """Yield the lines of `text` with their `marks`. A multi-line mark joins the lines that it spans."""
    pending_marks = deque(marks)
    number = 1
    start = 0
    while start < len(text):
        end = text.index("\n", start)
        line_marks = []
        while pending_marks and pending_marks[0].start <= end:
            mark = pending_marks.popleft()
            line_marks.append(replace(mark, start=mark.start - start, end=mark.end - start))
            if mark.end > end:
                end = text.index("\n", mark.end)
        yield _SourceLine(number, text[start:end], line_marks)
        number += text.count("\n", start, end) + 1
        start = end + 1


def _parse_row(source_line: _SourceLine, gap: int, *, fenced: bool) -> Row:
    text = source_line.text
    row = Row(source_line.number, text, gap, fenced=fenced, superseded=bool(_SUPERSEDED.search(text)))
    if source_line.marks or row.superseded:
        _extract_marks(row, source_line.marks)
    if _OBSERVED_COMMENT.fullmatch(text) and not row.mark_problem:
        row.text = ""
        row.is_placeholder = "YYYY" in text
    if not fenced:
        row.depth = _get_heading_depth(row.text)
    return row


def _get_heading_depth(text: str) -> int:
    if heading := _HEADING.match(text):
        return len(heading[1] or heading[2])
    if _BOLD_TITLE.fullmatch(text.strip()) and _is_private_title(text, PUBLIC):
        return _BOLD_TITLE_DEPTH
    return 0


def _extract_marks(row: Row, marks: list[Mark]) -> None:
    """Record `marks` in the fields of `row`, and remove them from its text."""
    text = row.text
    row.meanings = [mark.meaning for mark in marks if not (row.fenced and mark.meaning.level is Level.PUBLIC)]
    row.mark = MARK_LABELS[max(meaning.level for meaning in row.meanings)] if row.meanings else None
    row.mark_problem = next((mark.problem for mark in marks if mark.problem), None)
    row.marked_text = text if marks else ""
    row.is_mark_only = not _remove_marks(text, marks).strip(" \t>")
    # An unclear or multi-line comment may hold a note, so it stays in the text.
    removable_marks = [mark for mark in marks if mark.is_removable and not mark.problem and "\n" not in text]
    row.text = _remove_marks(text, removable_marks)


def _remove_marks(text: str, marks: list[Mark]) -> str:
    text = replace_spans(text, [(mark.start, mark.end, PUBLIC) for mark in marks], "")
    return _SUPERSEDED_MARK.sub(lambda match: match[1] or "", text).rstrip()


def _resolve_marks(rows: list[Row], *, keep_marks: bool) -> list[Row]:
    """Return the rows that hold text, each with the strictest mark that covers it."""
    apply_range_marks(rows)
    _apply_standalone_marks(rows)
    content_rows = [row for row in rows if row.text and not (row.is_mark_only or _is_comment(row))]
    if any(row.mark for row in content_rows):
        apply_block_marks(content_rows)
    if keep_marks:
        for row in rows:
            row.text = row.text or row.marked_text
    return [row for row in rows if row.text]


def _apply_standalone_marks(rows: list[Row]) -> None:
    """Apply each mark on a line of its own to the heading directly above it, or else to the next line."""
    for index, row in enumerate(rows):
        has_private_mark = row.mark is not None and not row.mark.public
        if row.text and not row.is_mark_only and not (has_private_mark and _is_comment(row)):
            continue
        previous = rows[index - 1] if index else None
        following = rows[index + 1] if index + 1 < len(rows) else None
        if following:
            following.superseded |= row.superseded
            following.is_placeholder |= row.is_placeholder
        if row.mark and not any(meaning.extent in ("end", "above") for meaning in row.meanings):
            _mark_neighbours(row, row.mark, previous, following)
        if following and has_private_mark:  # `following` must not join the paragraph above the mark.
            following.gap = max(following.gap, row.gap)


def _is_comment(row: Row) -> bool:
    """Return whether `row` is an ordinary comment on a line of its own, which passes a mark on to the next line."""
    return bool(_COMMENT.fullmatch(row.text))


def _mark_neighbours(row: Row, mark: Label, previous: Row | None, following: Row | None) -> None:
    adjacent = following if following and not following.gap else None
    opens_block = bool(row.gap and adjacent)
    precedes_heading = bool(adjacent and adjacent.depth and (row.gap or not previous))
    if previous and previous.depth and not precedes_heading and not (mark.public and opens_block):
        _raise_mark(previous, mark)
        previous.excludes_subsections = mark.public and previous.depth == 1
    elif not mark.public:
        if following:
            _raise_mark(following, mark)
        if previous and not opens_block:
            _raise_mark(previous, mark)
    elif adjacent and (precedes_heading or not adjacent.depth):
        _raise_mark(adjacent, mark)
        adjacent.excludes_subsections = adjacent.depth == 1


def _raise_mark(row: Row, mark: Label) -> None:
    if row.mark is None or mark.level > row.mark.level:
        row.mark = mark
