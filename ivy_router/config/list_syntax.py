"""Recovers the entries of the `privacy` lists that YAML folds, converts, or reads as comments.

The document is repaired in place, so a command that saves it writes the same entries as valid YAML.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, get_origin

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from ivy_router.config.list_entries import BULLET_PREFIX, BULLETS
from ivy_router.config.privacy import PrivacyConfig

_LIST_KEYS = frozenset(key for key, field in PrivacyConfig.model_fields.items() if get_origin(field.annotation) is list)
_HASHTAG_KEYS = frozenset({"keywords", "sealed_keywords", "blocked_ids"})
_PRIVACY_BLOCK = re.compile(r"^privacy:.*(?:\n(?:[^\w\n].*)?)*", re.MULTILINE)
_INVALID_BULLET = re.compile(rf"^( +)(?:\* +|[{BULLETS}] *|-(?=[^\W\d]))", re.MULTILINE)
_LEADING_WILDCARD = re.compile(r"^( +- +)(\*[^\s'#]*\w[^'#\n]*?)(?= *(?:#|$))", re.MULTILINE)
_HASHTAG_COMMENT = re.compile(r"(?<!\S)(?!#(?:TODO|FIXME|NOTE|XXX)\b)(?:#\w[\w-]*+[,; ]*+)++$")
_NULL_ENTRY = re.compile(r"\s*- +(#\w.*)")


class _SourceValue(NamedTuple):
    text: str
    line_index: int


def repair_list_bullets(text: str) -> str:
    """Return `text`, which is invalid YAML, with valid bullets in its `privacy` block. Line numbers are unchanged."""

    def repair_block(block: re.Match[str]) -> str:
        repaired = _INVALID_BULLET.sub(r"\1- ", block[0].replace("\xa0", " "))
        return repaired if re.search(r"&\w", text) else _LEADING_WILDCARD.sub(r"\1'\2'", repaired)

    return _PRIVACY_BLOCK.sub(repair_block, text)


def recover_list_entries(document: Any, text: str) -> None:
    """Rewrite each `privacy` list of `document`, which was loaded from `text`, as a list of the strings in `text`."""
    section = document.get("privacy") if isinstance(document, CommentedMap) else None
    if not isinstance(section, CommentedMap) or _LIST_KEYS.isdisjoint(section):
        return
    root = YAML().compose(text)
    section_node = next((value for key, value in root.value if key.value == "privacy"), None)
    if not isinstance(section_node, MappingNode):
        return
    lines = text.split("\n")
    key_lines = [key.start_mark.line for key, _ in (*root.value, *section_node.value)]
    for key_node, value_node in section_node.value:
        if key_node.value in _LIST_KEYS and not isinstance(value_node, MappingNode):
            end_line = min((line for line in key_lines if line > key_node.start_mark.line), default=len(lines))
            _recover_list(section, key_node, value_node, text, lines[:end_line])


def _recover_list(section: CommentedMap, key_node: Node, value_node: Node, text: str, lines: list[str]) -> None:
    """Rewrite one list. `lines` are the lines of `text` up to the end of that list."""
    key = key_node.value
    if isinstance(value_node, SequenceNode):
        entries = section[key]
        nodes = value_node.value
    elif section[key] is None:
        entries = CommentedSeq()
        nodes = []
    else:
        entries = CommentedSeq([section[key]])
        nodes = [value_node]
    if not isinstance(entries, CommentedSeq):
        return
    additions: list[_SourceValue] = []
    for index, node in enumerate(nodes):
        if values := _read_entry(node, key, text):
            (first_value, line_index), *other_values = values
            if not isinstance(entries[index], str) or entries[index] != first_value:
                _set_entry(entries, index, first_value, line_index)
            additions += other_values
    if key in _HASHTAG_KEYS:
        additions += _find_hashtag_comments(key_node, nodes, lines)
    existing = {entry for entry in entries if isinstance(entry, str)}
    for value, line_index in additions:
        if value not in existing:
            entries.append(value)
            _set_entry(entries, len(entries) - 1, value, line_index)
    if entries and entries is not section[key]:
        section[key] = entries


def _set_entry(entries: CommentedSeq, index: int, value: str, line_index: int) -> None:
    list.__setitem__(entries, index, value)  # CommentedSeq would keep the old scalar's style, such as folding.
    entries.lc.add_idx_line_col(index, [line_index, 0])


def _read_entry(node: Node, key: str, text: str) -> list[_SourceValue]:
    """Return each value that `node` represents. Return an empty list to leave `node` to validation."""
    line_index = node.start_mark.line
    if isinstance(node, MappingNode):
        phrase = _join_mapping(node)
        return [_SourceValue(phrase, line_index)] if phrase else []
    if not isinstance(node, ScalarNode):
        return []
    if not node.value:
        line_start = text.rfind("\n", 0, node.start_mark.index) + 1
        hashtag = _NULL_ENTRY.match(text, line_start)
        return [_SourceValue(hashtag[1], line_index)] if hashtag else []
    source_lines = text[node.start_mark.index : node.end_mark.index].split("\n")
    if node.style == ">" and key != "allow":
        source_lines[0] = ""
    elif node.style or len(source_lines) == 1:
        return [_SourceValue(node.value, line_index)] if node.style != ">" else []
    values = [
        _SourceValue(line.strip(), line_index + offset) for offset, line in enumerate(source_lines) if line.strip()
    ]
    if key == "allow":
        return _join_wrapped_lines(values)
    if key.endswith("paths"):  # A path with spaces can be wrapped, so the joined lines count too.
        values += [value for value in _join_wrapped_lines(values) if not re.search(" ~?/", value.text)]
    return list(dict.fromkeys(_SourceValue(BULLET_PREFIX.sub("", value) or value, index) for value, index in values))


def _join_mapping(node: MappingNode) -> str:
    """Return the phrase `Project: Heron` for that mapping, or an empty string for any other structure."""
    if len(node.value) != 1 or not all(isinstance(part, ScalarNode) for part in node.value[0]):
        return ""
    key, value = node.value[0]
    is_wrapped = bool(value.value) and value.end_mark.line != key.start_mark.line
    return "" if is_wrapped or key.value in PrivacyConfig.model_fields else f"{key.value}: {value.value}".strip()


def _join_wrapped_lines(lines: list[_SourceValue]) -> list[_SourceValue]:
    """Join each line that has no bullet to the preceding line."""
    groups: list[list[_SourceValue]] = []
    for line in lines:
        if not groups or BULLET_PREFIX.match(line.text):
            groups.append([])
        groups[-1].append(line)
    return [
        _SourceValue(" ".join(BULLET_PREFIX.sub("", line.text) for line in group), group[0].line_index)
        for group in groups
    ]


def _find_hashtag_comments(key_node: Node, nodes: list[Node], lines: list[str]) -> Iterator[_SourceValue]:
    """Yield the comments inside a list that consist of hashtags only, with their line indexes."""
    key_line = key_node.start_mark.line
    value_ends = {node.end_mark.line: node.end_mark.column for node in nodes if node.value}
    for line_index in range(key_line, len(lines)):
        line = lines[line_index]
        if line_index == key_line and nodes and key_line not in value_ends:
            continue  # a comment on the key itself
        comment = _HASHTAG_COMMENT.search(line, value_ends.get(line_index, 0))
        if comment and comment.start() > key_node.start_mark.column:
            preceding = line[value_ends.get(line_index, 0) : comment.start()]
            if "#" not in preceding:
                yield _SourceValue(comment[0].strip(), line_index)
