"""Recognise lines that come from a starter template. They keep their label, but hold no data about the owner."""

import re
from functools import cache
from hashlib import sha256
from importlib.resources import files

from ivy_router.privacy.detectors.phrases import normalize_phrase

_PLACEHOLDER = r"[_*]\((?:optional|[^()]*\?[^()]*)\)[_*]"
_EMPTY_FIELD = re.compile(rf"[\W_]{{0,12}}(?:[\w ]{{1,30}}:\*\*\s?)?(?:{_PLACEHOLDER})?", re.IGNORECASE)
_MAX_EMPTY_FIELD_LENGTH = 400
_DIGEST_LENGTH = 16


def compute_line_digest(line: str) -> str:
    """Return the digest by which template_lines.txt lists `line`."""
    return sha256(normalize_phrase(line).encode()).hexdigest()[:_DIGEST_LENGTH]


def is_template_text(text: str) -> bool:
    """Return whether every non-blank line of `text` occurs in one of OpenClaw's starter files."""
    return all(compute_line_digest(line) in _load_template_digests() for line in text.split("\n") if line.strip())


def is_boilerplate(line: str) -> bool:
    """Return whether `line` is template text, a horizontal rule, an empty field or an unanswered question."""
    return bool(_EMPTY_FIELD.fullmatch(line.strip()[:_MAX_EMPTY_FIELD_LENGTH])) or is_template_text(line)


@cache
def _load_template_digests() -> frozenset[str]:
    lines = files(__package__).joinpath("template_lines.txt").read_text().splitlines()
    return frozenset(digest for line in lines if not line.startswith("#") for digest in line.split())
