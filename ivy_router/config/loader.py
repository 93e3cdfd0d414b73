"""Reads, validates and writes the config file. Each validation error is reported with its line number."""

import io
import os
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from ivy_router.config.directories import get_state_directory, read_text_file, write_file_atomically
from ivy_router.config.json_schema import convert_to_file_schema
from ivy_router.config.key_redaction import contains_api_key, redact_api_keys
from ivy_router.config.list_syntax import recover_list_entries, repair_list_bullets
from ivy_router.config.schema import Config
from ivy_router.config.validation import KeyPath, ValidationIssue, suggest_closest
from ivy_router.state.errors import ConfigError

MAX_CONFIG_VALUES = 100_000  # Bounds the exponential expansion of nested YAML aliases.
MAX_CONFIG_CHARACTERS = 2**20
_MAX_REPORTED_ISSUES = 50
_YAML_LINE_WIDTH = 4096
_QUOTED_CHOICE = re.compile("'([^']+)'")
_CREDENTIAL_KEYS = frozenset({"api_key", "apikey", "api-key", "key", "token", "password"})
_API_KEY_MESSAGE = (
    "the config must not contain an API key; name it with `api_key_env`, and store it with `ivy-router keys set`"
)


class _TooManyValuesError(Exception):
    """The document expands to more than `MAX_CONFIG_VALUES` values."""


def get_default_config_path() -> Path:
    """Return the path of `config.yaml` in the state directory."""
    return get_state_directory() / "config.yaml"


def load_config(path: Path) -> Config:
    """Read and validate the config file at `path`. Raise `ConfigError` if it is unreadable or invalid."""
    return parse_config(read_document(path), str(path))


def build_config_schema() -> dict[str, Any]:
    """Return the JSON Schema of the config file."""
    return convert_to_file_schema(Config.model_json_schema())


def read_document(path: Path) -> Any:
    """Parse the YAML file at `path`, preserving comments and line numbers. Raise `ConfigError` if that fails."""
    text = read_text_file(path)
    if len(text) > MAX_CONFIG_CHARACTERS:
        raise ConfigError(f"{path} is over 1 MB, which is too large for a config.")
    trimmed_text = "\n".join(line.rstrip("\t ") for line in text.split("\n"))  # The parser rejects a trailing tab.
    try:
        return _load_yaml(trimmed_text)
    except MarkedYAMLError as error:
        raise ConfigError(_format_syntax_error(error, path, text)) from None
    except YAMLError, RecursionError, ValueError, TypeError, LookupError, AssertionError:
        raise ConfigError(f"{path} cannot be parsed as YAML: check for control characters or deep nesting.") from None


def write_document(path: Path, document: Any) -> Config:
    """Validate `document`, write it to `path` and return its config. On `ConfigError`, the file is unchanged."""
    config = parse_config(document, str(path))
    buffer = io.BytesIO()
    _create_yaml().dump(document, buffer)
    try:
        write_file_atomically(path, buffer.getvalue())
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
    return config


def parse_config(document: Any, source: str = "config") -> Config:
    """Validate `document`. Raise `ConfigError` with one line per issue, each prefixed with `source`."""
    if not isinstance(document, dict):
        raise ConfigError(
            f"{source}: expected keys such as `models:`. `ivy-router init --force` writes an initial config."
        )
    try:
        data = _convert_to_builtin_types(document, count(1))
        # Under `privacy`, a value that resembles an API key is a keyword or an allowed false positive.
        issues = [
            ValidationIssue(key_path, _API_KEY_MESSAGE)
            for key_path in _find_api_keys(data, ())
            if key_path[0] != "privacy"
        ]
        if not issues:
            return Config.model_validate(data)
    except ValidationError as error:
        issues = [_convert_error(details) for details in error.errors()]
    except _TooManyValuesError, RecursionError:
        raise ConfigError(f"{source} contains over {MAX_CONFIG_VALUES:,} values, or refers to itself.") from None
    raise ConfigError("\n".join(_format_issue(issue, document, source) for issue in issues[:_MAX_REPORTED_ISSUES]))


def _create_yaml() -> YAML:
    yaml = YAML()
    yaml.width = _YAML_LINE_WIDTH
    yaml.preserve_quotes = True
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def _load_yaml(text: str) -> Any:
    """Parse `text`, and recover the entries of its `privacy` lists. Raise YAMLError if it is invalid."""
    try:
        document = _create_yaml().load(text)
    except MarkedYAMLError:
        repaired_text = repair_list_bullets(text)
        if repaired_text == text:
            raise
        text = repaired_text
        document = _create_yaml().load(text)
    recover_list_entries(document, text)
    return document


def _format_syntax_error(error: MarkedYAMLError, path: Path, text: str) -> str:
    """Describe `error` without `str(error)`, which quotes the source line and so could reveal an API key."""
    line_number = error.problem_mark.line + 1 if error.problem_mark else 1
    line_range = "that line"
    if isinstance(error, DuplicateKeyError):
        reason = "a key is given twice"
    else:
        reason = f"not valid YAML: {error.problem}"
        if error.context_mark and error.context_mark.line + 1 != line_number:
            line_range = f"lines {error.context_mark.line + 1} to {line_number}"
    message = (
        f"{path}:{line_number}: {redact_api_keys(reason)}. Check {line_range}, and the indentation (spaces, not tabs)."
    )
    if "\xa0" in text:
        message += " The file contains no-break spaces: replace them with ordinary spaces."
    return message


def _convert_to_builtin_types(value: Any, value_counter: Iterator[int]) -> Any:
    """Return a deep copy of `value` with built-in types in place of ruamel.yaml's subclasses."""
    if next(value_counter) > MAX_CONFIG_VALUES:
        raise _TooManyValuesError
    match value:
        case dict():
            return {str(key): _convert_to_builtin_types(item, value_counter) for key, item in value.items()}
        case list() | tuple():
            return [_convert_to_builtin_types(item, value_counter) for item in value]
        case bool() | ScalarBoolean():
            return bool(value)
        case str() | os.PathLike():
            return str(value)
        case int():
            return int(value)
        case float():
            return float(value)
        case _:
            return value


def _find_api_keys(value: Any, key_path: KeyPath) -> Iterator[KeyPath]:
    """Yield the key path of each string in `value` that contains an API key."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _find_api_keys(item, (*key_path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _find_api_keys(item, (*key_path, index))
    elif isinstance(value, str) and contains_api_key(value):
        yield key_path


def _convert_error(details: ErrorDetails) -> ValidationIssue:
    key_path = tuple(key for key in details["loc"] if key != "[key]")
    if details["type"] == "extra_forbidden":
        return _describe_unknown_key(key_path)
    return ValidationIssue(key_path, _describe_invalid_value(details))


def _describe_unknown_key(key_path: KeyPath) -> ValidationIssue:
    parent_path = key_path[:-1]
    valid_keys = _get_section_keys(parent_path)
    # Without ": ", YAML parses the value as part of the key. That value could be a credential, so it is omitted.
    key, *attached_value = re.split(r"[:= ]", str(key_path[-1]), maxsplit=1)
    if attached_value:
        key_path = (*parent_path, f"{key}…")
    if key.lower() in _CREDENTIAL_KEYS:
        return ValidationIssue(key_path, _API_KEY_MESSAGE)
    if attached_value and key in valid_keys:
        return ValidationIssue(key_path, "write a colon and a space between this key and its value")
    return ValidationIssue(key_path, f"unknown key `{key}`; {suggest_closest(key, valid_keys)}")


def _describe_invalid_value(details: ErrorDetails) -> str:
    """Return a message for a pydantic error, in terms of YAML. It omits the value, which could be a credential."""
    match details["type"], details["input"]:
        case "missing", _:
            return "this key is required"
        case error_type, None if error_type.endswith("_type"):
            return "this key has no value; give it one (`{}` for the defaults), or remove it"
        case "string_type", int() | float():
            return "put this value in quotes, so that it is parsed as a string"
        case "literal_error", str(value):
            choices = _QUOTED_CHOICE.findall(details["ctx"]["expected"])
            return f"not a known value; {suggest_closest(value, choices)}"
        case "model_type", _:
            return "expected a mapping, with each entry as `key: value`"
        case "bool_type", str():
            return "write `true` or `false`"
        case "int_type" | "float_type", str():
            return "write a plain number, without quotes"
        case "string_pattern_mismatch", _:
            return "a name consists of ASCII letters, digits and ._:/@+-"
        case _:
            return details["msg"].removeprefix("Value error, ")


def _format_issue(issue: ValidationIssue, document: Any, source: str) -> str:
    line_number = _find_line_number(document, issue.key_path)
    location = f"{source}:{line_number}" if line_number else source
    dotted_path = ".".join(map(str, issue.key_path)) or "config"
    description = redact_api_keys(f"{dotted_path}: {issue.message}")
    return f"{location}: {description}"


def _find_line_number(document: Any, key_path: KeyPath) -> int | None:
    """Return the line of the longest prefix of `key_path` that `document` contains, or None if it is unknown."""
    match key_path:
        case ("models", int(model_index), *remaining_keys):
            # The models of a DefenseClaw block are numbered after the top-level models.
            block_index = model_index - len(document.get("models") or [])
            if block_index >= 0:
                key_path = ("routing", "models", block_index, *remaining_keys)
    line_number = None
    node = document
    for key in key_path:
        if not isinstance(node, CommentedMap | CommentedSeq) or key not in (node.lc.data or {}):
            break
        if isinstance(node, CommentedMap) and key not in node:  # `lc.data` still lists a deleted key.
            break
        line_number = node.lc.data[key][0] + 1
        node = node[key]
    return line_number


def _get_section_keys(key_path: KeyPath) -> list[str]:
    """Return the valid keys of the section at `key_path`."""
    section_type: type[BaseModel] = Config
    for key in key_path:
        field = section_type.model_fields.get(str(key))
        if field and (nested_types := _find_section_types(field.annotation)):
            section_type = nested_types[0]
    return list(section_type.model_fields)


def _find_section_types(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section_type for argument in get_args(annotation) for section_type in _find_section_types(argument)]
