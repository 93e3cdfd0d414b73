"""Parse the `Key: value` fields of USER.md and IDENTITY.md for names and identity fields."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.lexicon import load_word_list
from ivy_router.workspace.units import Line

_FIELD = re.compile(r"[\s>*+_|-]{0,12}([^\W\d_][^:|\n*_]{0,40})[*_\s]{0,4}[:|][*_\s]{0,8}(\S.{0,300})")
_NAME_KEY = re.compile(
    r"(?:(?:full|first|last|preferred|given|family) )?name|nickname|(?:what to )?call (?:them|me|her|him)|goes by"
    r"|nom(?: complet)?|prenom|surnom|comment l.appeler"
)
_IDENTITY_KEY = re.compile(
    rf"{_NAME_KEY.pattern}|pronouns?|pronoms?|time ?zone|tz|fuseau(?: horaire)?|locale|units|unites"
    r"|(?:preferred )?(?:languages?|style|tone|editor|shell|format)|langues?|ton|os|role"
)
_RELATION_KEY = re.compile(
    r"\b(?:wife|husband|partner|spouse|(?:girl|boy)?friends?|sons?|daughters?|kids?|child(?:ren)?|mother|father|mum|mom"
    r"|dad|parents|sisters?|brothers?|boss|manager|employer|company|works? (?:at|for)|workplace|school|university"
    r"|femme|mari|epou(?:x|se)|conjointe?|compagne|compagnon|fils|filles?|enfants?|mere|pere|soeurs?|freres?|amie?s?"
    r"|employeur|entreprise|societe|ecole|college|lycee|universite)\b"
)
_CAPITALISED_WORDS = re.compile(r"(?<![\w'’-])[A-ZÀ-ÞĞİŞŁŽŠČ][\w'’&-]+(?: [A-ZÀ-ÞĞİŞŁŽŠČ][\w'’&-]+)*")
_ANNOTATION = re.compile(r"\s?[(,;—].*|[*_`\"|]")
_MAX_IDENTITY_VALUE_LENGTH = 100
_MAX_NAME_LENGTH = 40
_MAX_UNCAPITALISED_NAME_WORDS = 2


class _Field(NamedTuple):
    key: str
    value: str


def is_identity_field(line: Line) -> bool:
    """Return whether `line` is a short field such as a name, a time zone or a language. `Notes:` is not one."""
    field = _parse_field(line)
    if field is None or "\n" in line.text:
        return False
    return bool(_IDENTITY_KEY.fullmatch(field.key)) and len(field.value) <= _MAX_IDENTITY_VALUE_LENGTH


def find_primary_name(lines: Iterable[Line]) -> str:
    """Return the value of the first name field in `lines`, or an empty string if there is none."""
    for field in _iter_fields(lines):
        if _NAME_KEY.fullmatch(field.key):
            name = _ANNOTATION.sub("", field.value).strip()
            if 0 < len(name) <= _MAX_NAME_LENGTH:
                return name
    return ""


def iter_person_names(lines: Iterable[Line]) -> Iterator[str]:
    """Yield the names of the owner, relatives, employer and school that the fields in `lines` give."""
    for field in _iter_fields(lines):
        is_owner_name = bool(_NAME_KEY.fullmatch(field.key))
        if not is_owner_name and not _RELATION_KEY.search(field.key):
            continue
        for name in _extract_names(field.value):
            if len(name) > 1 and not name[0].isdigit() and (is_owner_name or not _is_common_word(name)):
                yield name


def _iter_fields(lines: Iterable[Line]) -> Iterator[_Field]:
    return (field for line in lines if (field := _parse_field(line)))


def _parse_field(line: Line) -> _Field | None:
    if line.boilerplate or line.depth:
        return None
    match = _FIELD.match(line.text)
    if match is None:
        return None
    return _Field(key=" ".join(fold_text(match[1]).split()), value=match[2])


def _extract_names(value: str) -> list[str]:
    if names := _CAPITALISED_WORDS.findall(value):
        return names
    bare_value = _ANNOTATION.sub("", value).strip(" .")
    return [bare_value] if len(bare_value.split()) <= _MAX_UNCAPITALISED_NAME_WORDS else []


def _is_common_word(name: str) -> bool:
    folded_name = fold_text(name)
    return folded_name in load_word_list("ordinary") and folded_name not in load_word_list("word_names")
