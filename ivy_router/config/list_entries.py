"""Normalizes the entries of the `privacy` lists: bullets, quotes, and several values in one entry."""

import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from ivy_router.config.base import Phrase

BULLETS = "•◦▪▫●○■‣⁃·–—"
BULLET_PREFIX = re.compile(rf"^(?:[{BULLETS}]\s*|[-*+]\s+|-(?=[^\d\s])|\d{{1,2}}[.)]\s+)+")
_QUOTES = "\"'`“”„‟‘’‚«»‹›「」"
_TRAILING_PUNCTUATION = ".,;:!?…。"
_ENTRY_SEPARATOR = re.compile(rf"[\r\n\t;；|•◦▪●]| [-–—/] |(?<=[{_QUOTES}]) (?=[{_QUOTES}])")
_COMMA = re.compile("[,，、]")
_GROUPED_NUMBER = re.compile(r"(?<![\d,])\d{1,3}(?:,\d{3})+(?![\d,])")
_NAME_SUFFIX = re.compile(r"\W*(?:inc|ltd|llc|llp|plc|corp|co|gmbh|s\.?a|sarl|sas|jr|sr|ph\.?d|m\.?d)\W*", re.I)
_TRAILING_NOTE = re.compile(r"(?<=\S) \(([^()]*[^\W\d][^()]*)\)\W*$")
_REGULAR_EXPRESSION = re.compile(r"^\\b|\\[sdw][+*?{]|\(\?|\[\w-\w|\.[*+]\w")
_EMPTY_ENTRY_MESSAGE = "this entry has only punctuation, so it matches nothing; write a value or remove the entry"


def split_on_commas(entry: str) -> list[str]:
    """Split `entry` at commas, except in a number such as `10,000` or before a suffix such as `Inc.`."""
    protected = _GROUPED_NUMBER.sub(lambda number: number[0].replace(",", "\0"), entry)
    first_piece, *other_pieces = (piece.replace("\0", ",").strip() for piece in _COMMA.split(protected))
    return [first_piece, *(piece for piece in other_pieces if not _NAME_SUFFIX.fullmatch(piece))]


def _split_entry(entry: str) -> list[str]:
    return _ENTRY_SEPARATOR.split(re.sub(r"[^\S\r\n\t]+", " ", entry))


def _strip_decoration(value: str) -> str:
    """Remove the bullet, quotes and trailing punctuation of `value`."""
    unquoted = BULLET_PREFIX.sub("", value.strip()).lstrip(f"{_QUOTES} ")
    return unquoted.rstrip(f"{_QUOTES}{_TRAILING_PUNCTUATION} ")


def _split_note(value: str) -> list[str]:
    """Remove a trailing note in parentheses. A capitalised note is an alias, and becomes a value too."""
    note = _TRAILING_NOTE.search(value)
    if not note:
        return [value]
    head = value[: note.start()]
    return [head, note[1]] if note[1][0].isupper() else [head]


def _normalize_term(value: str) -> str:
    term = _strip_decoration(value).strip(f"[]{{}}{_QUOTES} ")
    if term.startswith("**") and term.endswith("**"):  # Markdown bold
        term = term.strip("*")
    term = re.sub(r"^\.\*|\.\*$", "*", term)
    if re.search(r"\w\W*\*\W*\w", term):
        raise ValueError("`*` is a wildcard only at the start or end of an entry; list each spelling instead")
    return term if term.strip(f"*-{BULLETS} ") else ""


def _parse_terms(entry: str, split_piece: Callable[[str], list[str]]) -> list[str]:
    if _REGULAR_EXPRESSION.search(entry):
        raise ValueError("regular expressions are not supported; write plain words, with `*` at the start or end")
    if len(entry) > 1 and not entry.strip("!?|*"):  # a marker such as `!!`
        return [entry]
    parts = [value for part in _split_entry(entry) for value in _split_note(part)]
    pieces = [piece for part in parts for piece in split_piece(part)]
    return [_normalize_term(value) for piece in pieces for value in _split_note(piece)]


def _split_keywords(value: str) -> list[str]:
    """Split at commas, between hashtags, and between long ids."""
    keywords: list[str] = []
    for piece in split_on_commas(value):
        tokens = piece.split()
        are_hashtags = all(re.fullmatch(r"[#@]\S+", token) for token in tokens)
        are_ids = all(re.fullmatch(r"(?=.*\d)\S{6,}", token) for token in tokens)
        keywords += tokens if are_hashtags or are_ids else [piece]
    return keywords


def _parse_keyword_entry(entry: str) -> list[str]:
    return _parse_terms(entry, _split_keywords)


def _parse_name_entry(entry: str) -> list[str]:
    """Keep commas: `Smith, John` is one name, and the detector also matches each side of a comma."""
    return _parse_terms(entry, lambda piece: [piece])


def _parse_path_entry(entry: str) -> list[str]:
    """Keep `entry` as written beside its pieces, since a path can contain any punctuation."""
    pieces = [piece for part in _split_entry(entry) for piece in split_on_commas(part)]
    pieces = [path for piece in pieces for path in re.split(r" (?=~?/\w)", _strip_decoration(piece))]
    paths = [_strip_decoration(_split_note(piece)[0]) for piece in (entry, *pieces)]
    is_valid = any(paths) or not entry.strip("./")
    return [entry, *paths] if is_valid else []


def _parse_tool_entry(entry: str) -> list[str]:
    pieces = (_strip_decoration(piece) for part in _split_entry(entry) for piece in split_on_commas(part))
    return [name.removesuffix("()") for piece in pieces for name in piece.split()]


def _parse_allow_entry(entry: str) -> list[str]:
    """Keep `entry` exactly. If it has a bullet or typographic quotes, add the text without them."""
    text = re.sub(rf"^[{BULLETS}]\s*", "", entry)
    quoted = re.fullmatch(r"[“„«‘](.+)[”“»’]", text)
    return [entry, quoted[1].strip() if quoted else text]


def _coerce_to_list(value: Any) -> Any:
    entries = [value] if isinstance(value, str) or type(value) is int else value
    if not isinstance(entries, list):
        return value
    return [str(entry) if type(entry) is int else entry for entry in entries]


class _ListValidators(NamedTuple):
    entry: AfterValidator
    expansion: AfterValidator


def _build_validators(parse_entry: Callable[[str], list[str]]) -> _ListValidators:
    """Return a validator for one entry, so that an error has the entry's index, and one that expands the list."""

    def validate_entry(entry: str) -> str:
        if not any(parse_entry(entry)):
            raise ValueError(_EMPTY_ENTRY_MESSAGE)
        return entry

    def expand_entries(entries: list[str]) -> list[str]:
        values = (value for entry in entries for value in parse_entry(entry) if value)
        return list(dict.fromkeys(values))

    return _ListValidators(entry=AfterValidator(validate_entry), expansion=AfterValidator(expand_entries))


_LIST_COERCION = BeforeValidator(_coerce_to_list)
_KEYWORD_VALIDATORS = _build_validators(_parse_keyword_entry)
_NAME_VALIDATORS = _build_validators(_parse_name_entry)
_PATH_VALIDATORS = _build_validators(_parse_path_entry)
_TOOL_VALIDATORS = _build_validators(_parse_tool_entry)
_ALLOW_VALIDATORS = _build_validators(_parse_allow_entry)

KeywordList = Annotated[
    list[Annotated[Phrase, _KEYWORD_VALIDATORS.entry]], _KEYWORD_VALIDATORS.expansion, _LIST_COERCION
]
NameList = Annotated[list[Annotated[Phrase, _NAME_VALIDATORS.entry]], _NAME_VALIDATORS.expansion, _LIST_COERCION]
PathList = Annotated[list[Annotated[Phrase, _PATH_VALIDATORS.entry]], _PATH_VALIDATORS.expansion, _LIST_COERCION]
ToolList = Annotated[list[Annotated[Phrase, _TOOL_VALIDATORS.entry]], _TOOL_VALIDATORS.expansion, _LIST_COERCION]
AllowList = Annotated[list[Annotated[Phrase, _ALLOW_VALIDATORS.entry]], _ALLOW_VALIDATORS.expansion, _LIST_COERCION]
