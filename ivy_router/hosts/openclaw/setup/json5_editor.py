"""Edit JSON5 text in place, preserving comments and formatting. OpenClaw's own writer drops comments."""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import json5

type NodeKind = Literal["object", "array", "scalar"]

_COMMENT = r"//[^\r\n\u2028\u2029]*|/\*.*?\*/"
_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_TOKEN = re.compile(rf"""(?P<comment>{_COMMENT})|{_STRING}|[{{}}\[\]:,]|[^\s\ufeff{{}}\[\]:,/]+""", re.DOTALL)
_BLANK_LINE_END = re.compile(r"[ \t]*\r?\n")
_INDENT = re.compile(r"[ \t]*")
_INDENT_STEP = "  "
_CONTAINER_KINDS: dict[str, NodeKind] = {"{": "object", "[": "array"}


@dataclass(slots=True)
class Json5Node:
    """The value at `text[start:end]`."""

    kind: NodeKind
    key: str | None
    member_start: int  # the offset of its key, or `start` if it has none
    start: int
    end: int
    comma_offset: int | None = None  # of the comma after it
    children: list[Json5Node] = field(default_factory=list)

    @property
    def members(self) -> dict[str, Json5Node]:
        """The children by key. Of two with the same key, the later one applies."""
        return {child.key: child for child in self.children if child.key is not None}


@dataclass(frozen=True, slots=True)
class RawJson5:
    """The source text of a value, including its comments, which is written unchanged."""

    text: str


@lru_cache(maxsize=64)
def parse_syntax_tree(text: str) -> Json5Node:
    """Return the root node of `text`, which must be valid JSON5."""
    container = Json5Node("array", key=None, member_start=0, start=0, end=0)
    open_nodes = [container]
    key_token: re.Match[str] | None = None
    for token in _TOKEN.finditer(text):
        parent = open_nodes[-1]
        if token["comment"] or token[0] == ":":
            continue
        if token[0] == ",":
            parent.children[-1].comma_offset = token.start()
        elif token[0] in ("}", "]"):
            open_nodes.pop().end = token.end()
        elif parent.kind == "object" and key_token is None:
            key_token = token
        else:
            node = Json5Node(
                kind=_CONTAINER_KINDS.get(token[0], "scalar"),
                key=_parse_key(key_token[0]) if key_token else None,
                member_start=(key_token or token).start(),
                start=token.start(),
                end=token.end(),
            )
            parent.children.append(node)
            if node.kind != "scalar":
                open_nodes.append(node)
            key_token = None
    return container.children[0]


@lru_cache(maxsize=65536)
def parse_json5(text: str) -> Any:
    """Return the value of `text`. The result is cached, so it must not be mutated."""
    return json5.loads(text.removeprefix("\ufeff"))


def is_equivalent_text(text: str, other_text: str) -> bool:
    """Return whether two texts have the same value and comments, ignoring formatting and order."""
    if _collect_comments(text) != _collect_comments(other_text):
        return False
    return bool(parse_json5(text) == parse_json5(other_text))


def replace_value(text: str, node: Json5Node, value: Any) -> str:
    """Return `text` with `value` in place of `node`."""
    serialized_value = _serialize_value(value, _get_indent(text, node.member_start), _detect_newline(text))
    return text[: node.start] + serialized_value + text[node.end :]


def append_child(text: str, parent: Json5Node, key: str | None, value: Any) -> str:
    """Return `text` with `value` after the last child of `parent` and its comments. `key` is None for an array."""
    newline = _detect_newline(text)
    last_child = parent.children[-1] if parent.children else None
    parent_indent = _get_indent(text, parent.member_start)
    child_indent = parent_indent + _INDENT_STEP
    if last_child and "\n" in text[parent.start : last_child.member_start]:
        child_indent = _get_indent(text, last_child.member_start)

    member = _serialize_value(value, child_indent, newline)
    if key is not None:
        member = f"{json.dumps(key, ensure_ascii=False)}: {member}"

    bracket_offset = parent.end - 1
    prefix = text[:bracket_offset].rstrip()
    closing_whitespace = text[len(prefix) : bracket_offset]
    if "\n" not in closing_whitespace:
        closing_whitespace = newline + parent_indent
    if last_child and last_child.comma_offset is None:
        prefix = f"{prefix[: last_child.end]},{prefix[last_child.end :]}"
    elif last_child:
        member += ","
    return prefix + newline + child_indent + member + closing_whitespace + text[bracket_offset:]


def remove_child(text: str, parent: Json5Node, node: Json5Node) -> str:
    """Return `text` without `node`, a child of `parent`. Adjacent comments are preserved."""
    prefix = text[: node.member_start]
    suffix = text[node.end :]
    if node.comma_offset is not None:
        suffix = text[node.end : node.comma_offset] + text[node.comma_offset + 1 :]
    elif len(parent.children) > 1 and (comma_offset := parent.children[-2].comma_offset) is not None:
        prefix = prefix[:comma_offset] + prefix[comma_offset + 1 :]  # Plain JSON allows no trailing comma.
    if prefix.rstrip(" \t").endswith("\n") and (line_end := _BLANK_LINE_END.match(suffix)):
        prefix = prefix.rstrip(" \t")
        suffix = suffix[line_end.end() :]
    return prefix + suffix


def _parse_key(token: str) -> str:
    """Decode a quoted or unquoted key. An unquoted key is valid JSON5 only inside an object."""
    (key,) = parse_json5(f"{{{token}:0}}")
    return str(key)


def _collect_comments(text: str) -> list[str]:
    return sorted(token["comment"] for token in _TOKEN.finditer(text) if token["comment"])


def _serialize_value(value: Any, indent: str, newline: str) -> str:
    if isinstance(value, RawJson5):
        return value.text
    return json.dumps(value, indent=_INDENT_STEP, ensure_ascii=False).replace("\n", newline + indent)


def _detect_newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _get_indent(text: str, offset: int) -> str:
    """Return the indent of the line of `text` that contains `offset`."""
    match = _INDENT.match(text, text.rfind("\n", 0, offset) + 1)
    return match[0] if match else ""
