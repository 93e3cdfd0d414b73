"""Locate, read and edit OpenClaw's config, following `$include`. A setting is edited in the file that defines it."""

import json
import re
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from ivy_router.config.directories import read_text_file
from ivy_router.hosts.openclaw.directories import get_openclaw_state_directory, get_path_variable, get_variable
from ivy_router.hosts.openclaw.setup.json5_editor import (
    Json5Node,
    append_child,
    parse_json5,
    parse_syntax_tree,
    remove_child,
    replace_value,
)
from ivy_router.state.errors import ConfigError

type KeyPath = tuple[str | int, ...]

ROUTER_ID = "ivy-router"  # the id of the provider, the plugin and the search provider
EMPTY_CONFIG_TEXT = "{}\n"
_INCLUDE_KEY = "$include"
_READ_ONLY_VARIABLES = ("OPENCLAW_CONFIG_READONLY", "OPENCLAW_NIX_MODE")
# These two limits are OpenClaw's.
_MAX_FILE_BYTES = 2 * 2**20
_MAX_INCLUDE_DEPTH = 10


@dataclass(frozen=True, slots=True)
class OpenClawPaths:
    """The locations of one OpenClaw installation."""

    state_directory: Path
    config_path: Path

    @property
    def plugin_link(self) -> Path:
        """The symlink from which OpenClaw loads the plugin."""
        return self.state_directory / "extensions" / ROUTER_ID

    @property
    def record_path(self) -> Path:
        """The install record. It is next to the config, so that it does not depend on the router's state directory."""
        return self.config_path.with_name(f"{self.config_path.name}.{ROUTER_ID}-changes")


def find_openclaw_paths() -> OpenClawPaths:
    """Return OpenClaw's paths, resolved from its environment variables as OpenClaw resolves them."""
    state_directory = get_openclaw_state_directory()
    config_path = get_path_variable("OPENCLAW_CONFIG_PATH") or state_directory / "openclaw.json"
    return OpenClawPaths(state_directory, config_path)


def find_read_only_variable() -> str | None:
    """Return the name of the environment variable that declares the config externally managed, if one is set."""
    return next((name for name in _READ_ONLY_VARIABLES if get_variable(name) == "1"), None)


def format_key_path(key: KeyPath) -> str:
    """Return `key` in dotted notation."""
    return ".".join(map(str, key))


@dataclass(frozen=True, slots=True)
class _Definition:
    """One occurrence of a setting in one file."""

    path: Path
    node: Json5Node
    parent: Json5Node
    include_depth: int


class ConfigDocument:
    """The config at `root_path` and the files that it includes. Edits change `texts`, and nothing on disk.

    A value of None means that a setting is unset. Raises `ConfigError` if a file is unreadable or invalid.
    """

    def __init__(self, root_path: Path) -> None:
        self._root_path = root_path
        self.original_texts: dict[Path, str] = {}
        self.texts: dict[Path, str] = {} if root_path.exists() else {root_path: EMPTY_CONFIG_TEXT}
        if not isinstance(self.get_value(), dict):
            raise ConfigError(f"{root_path} does not hold an object. Run `openclaw doctor`.")

    @property
    def changed_texts(self) -> dict[Path, str]:
        """The new text of each edited file."""
        return {
            path: text for path, text in self.texts.items() if text != self.original_texts.get(path, EMPTY_CONFIG_TEXT)
        }

    def get_value(self, key: KeyPath = ()) -> Any:
        """Return the merged value at `key`, by default the entire config."""
        return self._merge_values(self._find_definitions(key))

    def get_source_text(self, key: KeyPath) -> str | None:
        """Return the source text of the value at `key`, or plain JSON if several definitions make it up."""
        definitions = self._find_definitions(key)
        if not definitions:
            return None
        if len(definitions) == 1:
            return self._get_node_text(definitions[0])
        return json.dumps(self._merge_values(definitions))

    def set_value(self, key: KeyPath, value: Any) -> None:
        """Set `key` to `value`, or remove it if `value` is None. The parent object must exist."""
        definitions = self._remove_definitions(key, keep_count=0 if value is None else 1)
        if value is None:
            return
        if not definitions:
            parent = self._resolve_layers(self._find_definitions(key[:-1]))[-1]
            if parent.node.kind != "object":
                parent_name = format_key_path(key[:-1])
                raise ConfigError(f"`{parent_name}` in {parent.path} is not an object. Run `openclaw doctor`.")
            self.texts[parent.path] = append_child(self.texts[parent.path], parent.node, str(key[-1]), value)
        elif isinstance(value, list) and value and value[:-1] == self._merge_values(definitions):
            # Appending the one new item preserves the comments on the others.
            array = self._resolve_layers(definitions)[-1]
            self.texts[array.path] = append_child(self.texts[array.path], array.node, None, value[-1])
        else:
            (definition,) = definitions
            self.texts[definition.path] = replace_value(self.texts[definition.path], definition.node, value)

    def _remove_definitions(self, key: KeyPath, keep_count: int) -> list[_Definition]:
        """Remove all but the last `keep_count` definitions of `key`, and return those that remain."""
        # Each removal invalidates the offsets, and can expose an earlier duplicate key.
        while len(definitions := self._find_definitions(key)) > keep_count:
            first = definitions[0]
            self.texts[first.path] = remove_child(self.texts[first.path], first.parent, first.node)
        return definitions

    def _find_definitions(self, key: KeyPath) -> list[_Definition]:
        definitions = [self._load_root(self._root_path, include_depth=0)]
        for segment in key:
            definitions = self._collect_children(self._resolve_layers(definitions)).get(segment, [])
        return definitions

    def _collect_children(self, layers: list[_Definition]) -> dict[str | int, list[_Definition]]:
        """Return the definitions of each child of `layers`. Objects are merged, and arrays are concatenated."""
        children: dict[str | int, list[_Definition]] = {}
        for layer in layers:
            node = layer.node
            entries = node.members.items() if node.kind == "object" else enumerate(node.children, len(children))
            for segment, child in entries:
                if segment != _INCLUDE_KEY:
                    children.setdefault(segment, []).append(_Definition(layer.path, child, node, layer.include_depth))
        return children

    def _resolve_layers(self, definitions: list[_Definition]) -> list[_Definition]:
        """Return the nodes that make up one value. A scalar, or a node of another kind, overrides earlier nodes."""
        layers = [layer for definition in definitions for layer in self._expand_includes(definition)]
        if not layers or layers[-1].node.kind == "scalar":
            return layers[-1:]
        kind = layers[-1].node.kind
        effective_layers = list(takewhile(lambda layer: layer.node.kind == kind, reversed(layers)))
        return effective_layers[::-1]

    def _expand_includes(self, definition: _Definition) -> list[_Definition]:
        members = definition.node.members
        if _INCLUDE_KEY not in members:
            return [definition]
        include_value = self._merge_values([replace(definition, node=members[_INCLUDE_KEY])])
        names = include_value if isinstance(include_value, list) else [include_value]
        if not all(isinstance(name, str) and "\0" not in name for name in names):
            raise ConfigError(f"`{_INCLUDE_KEY}` in {definition.path} must be a file name or a list of file names.")
        if definition.include_depth >= _MAX_INCLUDE_DEPTH:
            raise ConfigError(
                f"`{_INCLUDE_KEY}` in {definition.path} is circular, or is nested over {_MAX_INCLUDE_DEPTH} deep."
            )
        layers = []
        for name in names:
            root = self._load_root((definition.path.parent / name).resolve(), definition.include_depth + 1)
            layers += self._expand_includes(root)
        if len(members) > 1 or not layers:
            layers.append(definition)
        return layers

    def _merge_values(self, definitions: list[_Definition]) -> Any:
        layers = self._resolve_layers(definitions)
        if not layers:
            return None
        kind = layers[-1].node.kind
        if kind == "scalar":
            return parse_json5(self._get_node_text(layers[-1]))
        values = {segment: self._merge_values(children) for segment, children in self._collect_children(layers).items()}
        return values if kind == "object" else list(values.values())

    def _get_node_text(self, definition: _Definition) -> str:
        return self.texts[definition.path][definition.node.start : definition.node.end]

    def _load_root(self, path: Path, include_depth: int) -> _Definition:
        if path not in self.texts:
            self.original_texts[path] = _read_config_file(path)
            self.texts[path] = self.original_texts[path]
        node = parse_syntax_tree(self.texts[path])
        return _Definition(path, node, parent=node, include_depth=include_depth)


def _read_config_file(path: Path) -> str:
    """Validate `path` and return its text with the BOM and line endings intact, so that they are written back."""
    if path.exists() and path.stat().st_size > _MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over 2 MB, which is too large for a config.")
    try:
        parse_json5(read_text_file(path))
    except (ValueError, RecursionError) as error:
        # The parser's message quotes the text, which can hold a credential, so only the line number is reported.
        line_match = re.match(r"<string>:(\d+)", str(error))
        location = f" (line {line_match[1]})" if line_match else ""
        raise ConfigError(f"{path} is not valid JSON5{location}. Fix it, or run `openclaw doctor`.") from None
    return path.read_bytes().decode()
