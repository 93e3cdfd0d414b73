"""Reads JSON Lines datasets, and the labelled examples that `measure` evaluates."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from ivy_router.config.directories import read_text_file
from ivy_router.state.errors import ConfigError
from ivy_router.state.messages import ChatBody, Json, Message

type FieldTypes = Mapping[str, type]

SAMPLE_PATH = Path(__file__).with_name("sample.jsonl")

# The fields of each kind of labelled example. A kind is named after the field that holds its label.
_FIELD_TYPES_BY_KIND: dict[str, FieldTypes] = {
    "private": {"text": str, "private": bool},
    "spans": {"text": str, "spans": list},
    "cloud": {"text": str, "cloud": bool},
    "miss": {"request": str, "reply": str, "text": str, "miss": bool},
}
_UNLABELLED_FIELD_TYPES: FieldTypes = {"text": str}
_ROUTING_KINDS = ("cloud", "miss")
_MIN_MISSPELLING_SIMILARITY = 0.75
_TYPE_NAMES: dict[type, str] = {str: "a string", bool: "true or false", list: "a list"}
_JSON_LINES_HINT = "Write one JSON object per line, with no array, code fence, comment or trailing comma."
_EXAMPLE_FIELDS_HINT = "Set text, alone or with private, spans or cloud; or request, reply, text and miss."


@dataclass(frozen=True, slots=True, repr=False)
class Row:
    """One object of a JSON Lines file."""

    location: str  # The path and line number, for error messages.
    fields: Json

    def validate_fields(self, field_types: FieldTypes, hint: str) -> Json:
        """Return the fields in `field_types`. Raise `ConfigError` with `hint` if one is missing or of another type."""
        for name, field_type in field_types.items():
            if not isinstance(self.fields.get(name), field_type):
                raise ConfigError(f'{self.location}: "{name}" must be {_TYPE_NAMES[field_type]}. {hint}')
        return {name: self.fields[name] for name in field_types}


@dataclass(frozen=True, slots=True, repr=False)
class Example:
    """A message to evaluate, with at most one label."""

    location: str
    kind: str  # The name of the label field, or "text" for an unlabelled example.
    fields: Json

    @property
    def body(self) -> ChatBody:
        """The chat request. A privacy example requests `cloud`, the worst case; a routing example requests `auto`."""
        messages: list[Message] = []
        if "request" in self.fields:
            messages.append({"role": "user", "content": self.fields["request"]})
        if "reply" in self.fields:
            messages.append({"role": "assistant", "content": self.fields["reply"]})
        messages.append({"role": "user", "content": self.fields["text"]})
        return {"model": "auto" if self.kind in _ROUTING_KINDS else "cloud", "messages": messages}


def read_rows(path: Path) -> Iterator[Row]:
    """Yield each non-blank line of `path`, with lower-case field names. Raise `ConfigError` for an invalid line."""
    # `splitlines` would also split at U+2028, which a JSON string may contain.
    lines = read_text_file(path).split("\n")
    if not any(line.strip() for line in lines):
        raise ConfigError(f"{path} holds no example. Write one JSON object per line.")
    for line_number, line in enumerate(lines, start=1):
        if line.strip():
            yield _parse_row(line, f"{path}, line {line_number}")


def read_examples(path: Path) -> Iterator[Example]:
    """Yield one example for each label of each row of `path`. Other fields, such as an id, are ignored."""
    for row in read_rows(path):
        kinds = [kind for kind in _FIELD_TYPES_BY_KIND if kind in row.fields] or [_infer_kind(row)]
        for kind in kinds:
            fields = row.validate_fields(_FIELD_TYPES_BY_KIND.get(kind, _UNLABELLED_FIELD_TYPES), _EXAMPLE_FIELDS_HINT)
            if not fields["text"].strip():
                raise ConfigError(f'{row.location}: "text" is empty. Fill it in, or delete the line.')
            if kind == "spans":
                fields["spans"] = [_parse_span(span, fields["text"], row.location) for span in fields["spans"]]
            yield Example(row.location, kind, fields)


def _parse_row(line: str, location: str) -> Row:
    try:
        raw_fields = json.loads(line)
        json.dumps(raw_fields, ensure_ascii=False).encode()  # Raises for an unpaired surrogate.
    except UnicodeEncodeError:
        raise ConfigError(f"{location} holds an unpaired \\u surrogate. Complete the pair, or delete it.") from None
    except ValueError, RecursionError:
        raise ConfigError(f"{location} is not valid JSON. {_JSON_LINES_HINT}") from None
    if not isinstance(raw_fields, dict):
        raise ConfigError(f"{location} is not an object. {_JSON_LINES_HINT}")
    fields = {name.strip().lower(): value for name, value in raw_fields.items()}
    if len(fields) < len(raw_fields):
        raise ConfigError(f"{location} sets a field twice, in two spellings. Keep one.")
    return Row(location, fields)


def _infer_kind(row: Row) -> str:
    """Return the kind of a row with no label field. A misspelt or omitted label must not select another metric."""
    if "request" in row.fields or "reply" in row.fields:
        return "miss"  # Validation then reports the missing label.
    for name, value in row.fields.items():
        if close_matches := get_close_matches(name, _FIELD_TYPES_BY_KIND, n=1, cutoff=_MIN_MISSPELLING_SIMILARITY):
            raise ConfigError(
                f'{row.location}: a field is nearly named "{close_matches[0]}". Correct its spelling, or rename it.'
            )
        if name == "label" and value is not None:
            raise ConfigError(f'{row.location}: "label" does not say what to measure. {_EXAMPLE_FIELDS_HINT}')
    return "text"


def _parse_span(span: object, text: str, location: str) -> Json:
    if not isinstance(span, dict) or not all(isinstance(span.get(name), str) for name in ("value", "type")):
        raise ConfigError(f'{location}: write each span as {{"value": "…", "type": "…"}}.')
    value = span["value"].strip()
    if not value or value.casefold() not in text.casefold():
        raise ConfigError(f"{location}: a span's value is not in the text, so its leak could never be detected.")
    return {"value": value, "type": span["type"].strip().upper()}
