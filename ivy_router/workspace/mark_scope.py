"""Extends each private or sealed mark from its own line to all that it covers."""

import re
from itertools import accumulate

from ivy_router.state.labels import PUBLIC, Label, get_highest_label
from ivy_router.workspace.units import Row

_LIST_ITEM = re.compile(r"[\s>]*(?:[-*+•]|\d+[.)])\s")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[\s|:-]+")


def apply_range_marks(rows: list[Row]) -> None:
    """Raise `range_label` on the rows that a whole-file mark, or a pair of start and end marks, covers.

    A range with no end runs to the end of the file. An end mark closes the latest mark above it, or else it
    covers the file from the top.
    """
    if not any(meaning.extent != "item" for row in rows for meaning in row.meanings):
        return
    ranges: list[tuple[int, int, Label]] = []
    open_ranges: list[tuple[int, Label]] = []
    latest = (0, PUBLIC)
    for index, row in enumerate(rows):
        label = row.mark or PUBLIC
        for meaning in row.meanings:
            match meaning.extent:
                case "file":
                    ranges.append((0, len(rows), label))
                case "above":
                    ranges.append((0, index + 1, label))
                case "start":
                    open_ranges.append((index, label))
                case "end":
                    start, start_label = open_ranges.pop() if open_ranges else latest
                    ranges.append((start, index + 1, get_highest_label(label, start_label)))
                case "item" if not label.public:
                    latest = (index, label)
    ranges += [(start, len(rows), label) for start, label in open_ranges]
    for label in {label for _, _, label in ranges}:
        _raise_ranges(rows, [(start, end) for start, end, range_label in ranges if range_label == label], label)


def _raise_ranges(rows: list[Row], ranges: list[tuple[int, int]], label: Label) -> None:
    depth_changes = [0] * (len(rows) + 1)
    for start, end in ranges:
        depth_changes[start] += 1
        depth_changes[end] -= 1
    for row, depth in zip(rows, accumulate(depth_changes), strict=False):
        if depth:
            row.range_label = get_highest_label(row.range_label, label)


def apply_block_marks(rows: list[Row]) -> None:
    """Give each private or sealed mark to its whole list item, paragraph or code block, and to their children.

    The children of an item are indented under it. Those of a paragraph are the list, table or code that it
    introduces, and those of a table's header are its rows.
    """
    parents: list[tuple[int, Label]] = []  # a block with at least this indent is a child
    introduction = PUBLIC
    previous: list[Row] = []
    for block in _split_blocks(rows):
        first = block[0]
        indent = _measure_indent(first)
        while parents and (first.depth or indent < parents[-1][0]):
            parents.pop()
        is_attached = not first.gap or not previous or _continues_after_gap(previous, first)
        if first.depth or _is_paragraph(first) or not is_attached:
            introduction = PUBLIC
        inherited = parents[-1][1] if parents else PUBLIC
        label = get_highest_label(inherited, introduction, *(row.mark for row in block if row.mark))
        previous = block
        if label.public or first.depth:
            continue
        for row in block:
            row.mark = label
        parents.append((indent + 1, label))
        if _is_paragraph(first) or _TABLE_RULE.fullmatch(block[-1].text):
            introduction = label


def _continues_after_gap(previous: list[Row], row: Row) -> bool:
    if _is_paragraph(previous[0]):
        return True
    return bool(_LIST_ITEM.match(previous[0].text) and _LIST_ITEM.match(row.text))


def _split_blocks(rows: list[Row]) -> list[list[Row]]:
    blocks: list[list[Row]] = []
    for row in rows:
        if blocks and _continues_block(blocks[-1], row):
            blocks[-1].append(row)
        else:
            blocks.append([row])
    return blocks


def _continues_block(block: list[Row], row: Row) -> bool:
    first = block[0]
    if first.depth or row.depth:
        return False
    if first.fenced or row.fenced:
        return first.fenced and row.fenced
    if _TABLE_RULE.fullmatch(row.text):
        return True
    if not _is_paragraph(row) or first.text.lstrip().startswith("|") or _TABLE_RULE.fullmatch(block[-1].text):
        return False
    is_inside_item = bool(_LIST_ITEM.match(first.text)) and _measure_indent(row) > _measure_indent(first)
    return not row.gap or is_inside_item


def _is_paragraph(row: Row) -> bool:
    is_table_row = row.text.lstrip().startswith("|") or " | " in row.text
    return not (row.depth or row.fenced or is_table_row or _LIST_ITEM.match(row.text))


def _measure_indent(row: Row) -> int:
    text = row.text.expandtabs(4)
    return len(text) - len(text.lstrip(" >\u00a0"))
