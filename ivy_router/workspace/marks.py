"""Finds privacy marks in Markdown, with the delimiters as people type them and as editors rewrite them."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ivy_router.state.labels import Level
from ivy_router.workspace.mark_words import Meaning, classify_comment

_LESS = r"(?:\\?[<＜‹]|&(?:amp;)?(?:lt|#0*60|#x0*3c);)"
_GREATER = r"(?:\\?[>＞›]|&(?:amp;)?(?:gt|#0*62|#x0*3e);)"
_BANG = r"(?:\\?[!！]|&(?:excl|#0*33|#x0*21);)"
_DASH = r"(?:\\?[-‐‑‒–—―−]|&(?:[mn]dash|#0*45|#x0*2d);)"
_SPACE = r"[ \u00a0\u202f\u200b]?"
_OPENER = re.compile(
    r"(?=[`<＜‹&\\!←%{/\[])"  # lets the scan skip all other characters quickly
    rf"(?:`[^`\n]*`|(?P<html>{_LESS}{_SPACE}{_BANG}{_SPACE}{_DASH}{{0,9}})"
    rf"|(?P<arrow>(?:{_LESS}{_DASH}|←|!{_DASH}){_DASH}{{0,9}}{_BANG}?)"
    r"|(?P<percent>%%)|(?P<slash>\{?/\*)|(?P<brace>\{#)|(?P<reference>\[(?://|comment|_)?\]: ?(?:#|<>) ?[(\"']))",
    re.IGNORECASE,
)
# Matches inside every opener of an evident mark. Each branch starts with a literal, which `re` scans for quickly.
_OPENER_FRAGMENT = re.compile(
    "|".join(rf"{character}{_SPACE}[-‐‑‒–—―−!！&\\]" for character in "<＜‹")
    + r"|&(?i:(?:amp;)?(?:lt|#))|![-‐‑‒–—―−&\\]|←|%%|\]: ?[#<]"
)
_HTML_CLOSER = re.compile(rf"{_DASH}{{1,9}}{_BANG}?{_SPACE}{_GREATER}|{_DASH}{{0,9}}[→⟶]", re.IGNORECASE)
_STANDARD_CLOSER = re.compile(r"-{2,9}>")
_BARE_CLOSER = re.compile(_GREATER, re.IGNORECASE)
_CLOSERS = {
    "percent": re.compile("%%"),
    "slash": re.compile(r"\*/\}?"),
    "brace": re.compile(r"#\}"),
    "reference": re.compile(r"\)|[\"'][ \t]*$", re.MULTILINE),
}
# Not comments, so they count only where their words are evidently a mark: `[private]`, `#private`, `private -->`.
_TAG = re.compile(
    r"`[^`\n]*`|(?<![\w\]])(?:\[\[?([^\[\]\n]{1,40})\]\]?(?![(\[:])|\(([^()\n]{1,40})\)|<(/?[^<>\n]{1,40})>)"
    rf"|(?<!\S)#([^\W\d][\w-]{{2,20}})(?!\S)|(?<!\S)(\w{{3,20}}){_SPACE}{_DASH}{{1,9}}{_GREATER}[ \t]*$",
    re.MULTILINE,
)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^[ \t]*([\w -]{1,30}):(.*(?:\n[ \t]*- .*)*)", re.MULTILINE)
_LEVEL_KEYS = ("visibility", "privacy", "sensitivity", "confidentiality", "classification", "access", "status", "tags")
_SHARING_KEYS = ("public", "share", "cloud")
_TRUE_VALUES = ("true", "yes", "on", "1", "oui", "vrai")
_FALSE_VALUES = ("false", "no", "off", "0", "non", "faux")
_MAX_COMMENT_CHARACTERS = 4000


@dataclass(frozen=True, slots=True)
class Mark:
    """A mark at `text[start:end]`."""

    start: int
    end: int
    meaning: Meaning
    is_closed: bool = True
    is_removable: bool = True  # false for a tag or a field, which is also part of the text

    @property
    def problem(self) -> str | None:
        """What `ivy-router check` reports. It never quotes the file."""
        if self.meaning.certainty == "ambiguous":
            cause, hint = "this comment may be a privacy mark", "Reword it, or write"
        elif self.meaning.certainty == "misspelled":
            cause, hint = "this mark seems to be misspelled", "Write"
        elif not self.is_closed:
            cause, hint = "this mark has no closing `-->`", "Write"
        else:
            return None
        choices = "`<!-- private -->`, `<!-- sealed -->` or `<!-- public -->`"
        return f"{cause}, so the text counts as {self.meaning.level}. {hint} {choices}."


def find_marks(text: str) -> list[Mark]:
    """Return the marks of a workspace file in order. `text` has `\\n` line endings. Inline code holds no mark."""
    marks = sorted([*_find_comments(text), *_find_fields(text), *_find_tags(text)], key=lambda mark: mark.start)
    distinct_marks: list[Mark] = []
    for mark in marks:
        if (
            distinct_marks
            and mark.start < distinct_marks[-1].end
            and mark.meaning.level <= distinct_marks[-1].meaning.level
        ):
            continue
        distinct_marks.append(mark)
    return distinct_marks


def find_evident_marks(text: str) -> list[Mark]:
    """Return only the private and sealed marks that are unmistakable in any text, such as a web page or code."""
    marks = [
        mark
        for mark in (*_find_fields(text), *_find_comments(text, syntaxes=("html", "arrow", "percent", "reference")))
        if mark.meaning.level is not Level.PUBLIC and mark.meaning.certainty in ("exact", "misspelled")
    ]
    return sorted(marks, key=lambda mark: mark.start)


def has_opener_fragment(text: str) -> bool:
    """Return False if `text` cannot hold an evident comment mark. It is much faster than `find_evident_marks`."""
    return bool(_OPENER_FRAGMENT.search(text))


def _find_comments(text: str, syntaxes: tuple[str, ...] = ("html", "arrow", *_CLOSERS)) -> Iterator[Mark]:
    openers = [match for match in _OPENER.finditer(text) if match.lastgroup in syntaxes]
    position = 0
    for index, opener in enumerate(openers):
        if opener.start() < position:
            continue
        limit = _find_comment_limit(openers, index)
        closer = _find_closer(opener, limit)
        if closer is None and opener.lastgroup not in ("html", "percent"):
            continue
        body_end, end = closer.span() if closer else (_find_line_end(text, opener.end(), limit),) * 2
        meaning = classify_comment(html.unescape(text[opener.end() : body_end]).replace("\\", ""))
        if closer and opener.lastgroup == "percent":
            position = end  # its closer looks like an opener
        if meaning is None:
            continue
        is_well_formed = closer is not None and (opener[0], closer[0]) == ("<!--", "-->")
        if meaning.level is Level.PUBLIC and (not is_well_formed or "\n" in text[opener.end() : body_end]):
            meaning = Meaning(Level.PRIVATE, "ambiguous")
        position = end
        yield Mark(opener.start(), end, meaning, is_closed=closer is not None)


def _find_comment_limit(openers: list[re.Match[str]], index: int) -> int:
    """Return the offset by which a comment must end. An unclosed one must not take the next one's closer."""
    opener = openers[index]
    limit = min(opener.end() + _MAX_COMMENT_CHARACTERS, len(opener.string))
    for following in openers[index + 1 : index + 9]:
        if following.lastgroup == "html" or following.lastgroup == opener.lastgroup != "percent":
            return min(limit, following.start())
    return limit if index + 9 >= len(openers) else min(limit, openers[index + 9].end())


def _find_closer(opener: re.Match[str], limit: int) -> re.Match[str] | None:
    text, start = opener.string, opener.end()
    line_end = _find_line_end(text, start, limit)
    if opener.lastgroup in _CLOSERS:
        return _CLOSERS[opener.lastgroup].search(text, start, limit if opener.lastgroup == "percent" else line_end)
    closer = _STANDARD_CLOSER.search(text, start, line_end) or _HTML_CLOSER.search(text, start, line_end)
    if closer or opener.lastgroup == "arrow":
        return closer
    return _BARE_CLOSER.search(text, start, line_end) or _HTML_CLOSER.search(text, line_end, limit)


def _find_line_end(text: str, start: int, limit: int) -> int:
    index = text.find("\n", start, limit)
    return limit if index < 0 else index


def _find_tags(text: str) -> Iterator[Mark]:
    """An element such as `<private>` needs no case of its own: its end tag closes the latest mark above it."""
    for match in _TAG.finditer(text):
        meaning = classify_comment(match[match.lastindex]) if match.lastindex else None
        if meaning is None or meaning.level is Level.PUBLIC or meaning.certainty != "exact":
            continue
        yield Mark(match.start(), match.end(), meaning, is_removable=False)


def _find_fields(text: str) -> Iterator[Mark]:
    """Yield the front matter fields that mark the whole file, such as `private: true` and `tags: [private]`."""
    front_matter = _FRONT_MATTER.match(text)
    if front_matter is None:
        return
    for field in _FIELD.finditer(text, *front_matter.span(1)):
        key = field[1].strip().lower()
        value = field[2].partition(" #")[0].strip(" \t\"'").lower()
        if key in _SHARING_KEYS:
            meaning = Meaning(Level.PRIVATE, "exact") if value in _FALSE_VALUES else None
        elif value in _TRUE_VALUES:
            meaning = classify_comment(key)
        else:
            values = [item for item in re.findall(r"\w[\w -]*", value) if item.strip() != "public"]
            meaning = classify_comment(",".join(values)) if key in _LEVEL_KEYS else None
        if meaning and meaning.level is not Level.PUBLIC:
            yield Mark(field.start(), field.end(1), replace(meaning, extent="file"), is_removable=False)
