"""Classifies the words of a comment: a privacy mark, a comment that may be one, or an ordinary comment."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal

from ivy_router.ml.normalization import fold_text
from ivy_router.state.labels import Level

# exact: the meaning is evident. generic: the same, but the word is also common in comments that are not marks.
Certainty = Literal["exact", "generic", "misspelled", "ambiguous"]
# item: the adjacent item or section. start and end delimit a range, and above is all that precedes the mark.
Extent = Literal["item", "file", "start", "end", "above"]

_SEALED = r"sealed|scellee?s?"
_VERBS = r"(?:shar|sen[dt]|upload|disclos|leak|publish|reveal|expos|tell|mention|partag|envo[iy]|diffus|divulg)\w*"
_OUTSIDE = r"(?:cloud|online|remote|nuage)"
_PRIVATE = "|".join(
    [
        r"private|privee?s?|confidenti[ae]l(?:le)?s?|secrete?|local(?:ly)? only|only local(?:ly)?|off the record",
        r"(?:not|non|never|pas|jamais)(?: \w+){0,3} publi(?:c|que)|nonpublic|between (?:us|you and me)|entre nous",
        rf"(?:don ?t|not|never|no|pas|jamais)(?: \w+){{0,2}} {_VERBS}(?: \w+){{0,4}}",
        rf"(?:don ?t|not|never|no|off|pas|jamais|hors)(?: \w+){{0,4}} {_OUTSIDE}(?: \w+)?",
        r"(?:keep|stays?|garder?|reste[rz]?)(?: \w+){0,3} (?:local(?:ly|ement)?|offline|(?:machine|device))",
        r"local(?:ement)? (?:uniquement|seulement)|(?:uniquement|seulement) (?:en )?local|(?:my )?eyes only",
        r"no(?:share|cloud)|localonly|donotshare|(?:don ?t|not|never|jamais) leaves?(?: \w+){1,2}",
    ]
)
_GENERIC = r"personal|personnel(?:le)?|perso|sensitive|sensible|internal|interne|restricted|classified|hidden|hide"
_GENERIC += r"|local|offline|priv|pii|nsfw|redact(?:ed)?|secrets|privacy"
_FILLERS = frozenset(
    "a all also an and are as be by c ce ceci cela de do du en est et entire everything file following from garder "
    "here highly important info information is it item keep la le line marked must ne note notes on one only page "
    "please rest s section should stay stays strictement strictly stuff svp that the these this to top tout tres very "
    "data details document doc whole fichier ligne begin start debut end fin above below block".split()
)
_CLAUSE_SEPARATOR = re.compile(r"[:;,.!?()\[\]|=/—]|\s-+\s|-{2,}")
_LOCK_EMOJI = re.compile(r"[🔒🔐]|\ud83d[\udd12\udd10]")  # decoded JSON escapes leave a surrogate pair
_WORD = re.compile(r"[^\W_]+")
_SEALED_WORD = re.compile(rf"\b(?:{_SEALED})\b")
_PRIVATE_PHRASE = re.compile(rf"\b(?:{_PRIVATE})\b")
_GENERIC_WORD = re.compile(rf"{_GENERIC}")
_LEADING_MARK = re.compile(rf"(?:{_SEALED}|private|privee?|confidenti[ae]l)\b")
_SUGGESTIVE_WORD = re.compile(r"\b(?:sensitive|personal|privately|confidentially|publi(?:c|que))\b")
_DENIAL = re.compile(r"\b(?:false|faux|no|non)\W*$")
_PUBLIC_WORDS = ("public", "publique")
_DIRECTIVE = re.compile(r"\W*(?:markdownlint|prettier|cspell|spell-?checker|vale|eslint|pragma|doctype|cdata)\b")
_TECHNICAL_TERM = re.compile(
    r"\b(?:(?:private|public|sealed|secret) (?:apis?|methods?|class(?:es)?|functions?|members?|fields?|interfaces?"
    r"|variables?|propert(?:y|ies)|constructors?|helpers?|modules?|packages?|registry|beta|domain|scann\w+|manage\w+)"
    r"|case (?:in)?sensitive)\b"
)
_SPELLINGS = {"private": Level.PRIVATE, "confidential": Level.PRIVATE, "secret": Level.PRIVATE, "sealed": Level.SEALED}
# Real words that are as close to a mark as a typo is. They count as one only in a clause of their own.
_SIMILAR_WORDS = frozenset(
    "scaled seated healed sailed seal seals sealer seed secure secrets secretary select confident confidently "
    "confidence confidentiality primate privacy privately deprivate".split()
)
_MIN_SIMILARITY = 0.8
_EXTENTS: tuple[tuple[Extent, re.Pattern[str]], ...] = (
    ("end", re.compile(r"^\s*/|^\W*(?:end|fin)\b|\b(?:ends?|fin)(?: here)?\W*$")),
    ("file", re.compile(r"\b(?:this|whole|entire|private|sealed|ce|tout le) (?:file|document|doc|page|fichier)\b")),
    ("start", re.compile(r"^\W*(?:begin|start|debut)\b|\b(?:begins?|starts?|debut)(?: here)?\W*$|\bfrom here\b")),
    ("start", re.compile(r"\b(?:everything|all|anything|rest|tout)\b.{0,20}\b(?:below|after|follows|dessous|suit)\b")),
    ("above", re.compile(r"\b(?:everything|all|anything|tout)\b.{0,20}\b(?:above|before|dessus|precede)\b")),
)


@dataclass(frozen=True, slots=True)
class Meaning:
    """The level that a comment asks for, how certain that is, and how much of the file it covers."""

    level: Level
    certainty: Certainty
    extent: Extent = "item"


def classify_comment(body: str) -> Meaning | None:
    """Return the meaning of the text between a comment's delimiters, or None for an ordinary comment.

    Only the single word `public` gives `Level.PUBLIC`. Any other comment that may be a mark is at least private.
    """
    text = " ".join(fold_text(_LOCK_EMOJI.sub(" private ", body)).split())
    if text in _PUBLIC_WORDS:
        return Meaning(Level.PUBLIC, "exact")
    if _DIRECTIVE.match(text):
        return None
    clauses = [_TECHNICAL_TERM.sub("term", " ".join(_WORD.findall(part))) for part in _CLAUSE_SEPARATOR.split(text)]
    meanings = [meaning for clause in clauses if (meaning := _classify_clause(clause))]
    if not meanings:
        return None
    level = max(meaning.level for meaning in meanings)
    certainties = {meaning.certainty for meaning in meanings if meaning.level is level}
    ranking: tuple[Certainty, ...] = ("exact", "generic", "misspelled", "ambiguous")
    certainty = next(candidate for candidate in ranking if candidate in certainties)
    if _DENIAL.search(text):
        certainty = "ambiguous"
    return Meaning(level, certainty, _find_extent(text))


def _find_extent(text: str) -> Extent:
    for extent, pattern in _EXTENTS:
        if pattern.search(text):
            return extent
    return "item"


def _classify_clause(clause: str) -> Meaning | None:
    words = [word for word in clause.split() if word not in _FILLERS]
    content = " ".join(words)
    is_sealed = bool(_SEALED_WORD.search(clause))
    typo_levels = [level for word in words if (level := _find_typo_level(word, is_alone=len(words) == 1))]
    if Level.SEALED in typo_levels and not is_sealed:
        return Meaning(Level.SEALED, "misspelled")
    if is_sealed or _PRIVATE_PHRASE.search(clause):
        remainder = _SEALED_WORD.sub("", _PRIVATE_PHRASE.sub("", clause))
        is_evident = _FILLERS.issuperset(remainder.split()) or bool(_LEADING_MARK.match(content))
        return Meaning(Level.SEALED if is_sealed else Level.PRIVATE, "exact" if is_evident else "ambiguous")
    if _GENERIC_WORD.fullmatch(content):
        return Meaning(Level.PRIVATE, "generic")
    if typo_levels:
        return Meaning(Level.PRIVATE, "misspelled")
    if _SUGGESTIVE_WORD.search(clause) or (len(words) == 1 and _find_closest(content, _PUBLIC_WORDS)):
        return Meaning(Level.PRIVATE, "ambiguous")
    return None


def _find_typo_level(word: str, *, is_alone: bool) -> Level | None:
    if word in _SIMILAR_WORDS and not is_alone:
        return None
    closest = _find_closest(word, tuple(_SPELLINGS))
    return _SPELLINGS[closest] if closest else None


@lru_cache(maxsize=4096)
def _find_closest(word: str, candidates: tuple[str, ...]) -> str | None:
    return next(iter(get_close_matches(word[:32], candidates, n=1, cutoff=_MIN_SIMILARITY)), None)
