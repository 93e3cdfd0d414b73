"""Recognises, by its introduction, the summary that a client substitutes for older messages."""

import re

_CONVERSATION = r"(?:conversation|chat|discussion|session|dialog(?:ue)?|messages|history|[ée]changes?)"
_DETERMINERS = r"(?:(?:the|our|this|earlier|previous|prior|past|older|running|la|notre|nos|des) ){0,2}"
_INTRODUCTION = (
    rf"(?:(?:here(?: is|'s)|this is|below is|the following is|voici) (?:an?|the|un|le) (?:\w+ )?)?"
    rf"(?:summary|recap|r[ée]sum[ée]) (?:of |de )?{_DETERMINERS}{_CONVERSATION}"
    rf"|{_DETERMINERS}(?:{_CONVERSATION}|context)[ _-](?:summary|compaction)"
    rf"|{_DETERMINERS}{_CONVERSATION} (?:so far|is being continued|(?:\w+ ){{0,4}}(?:compacted|summari[sz]ed))"
)
_LINE_INTRODUCTION = re.compile(rf"^[ \t#*\[(<=-]{{0,8}}(?:{_INTRODUCTION})", re.IGNORECASE | re.MULTILINE)
_TEXT_INTRODUCTION = re.compile(rf"\W{{0,8}}(?:{_INTRODUCTION}|summary(?: so far)?\**[:>\]\r\n])", re.IGNORECASE)
_OPENING_TAG = re.compile(r"\s*<([\w-]+)")


def is_summary(text: str) -> bool:
    """Return whether `text` starts by introducing a summary."""
    return bool(_TEXT_INTRODUCTION.match(text))


def find_summary_span(prompt: str) -> tuple[int, int] | None:
    """Return the offsets of the summary in `prompt`, if it has one.

    A summary has headings of its own, so unless a closing tag ends it, it extends to the end of `prompt`.
    """
    introduction = _TEXT_INTRODUCTION.match(prompt) or _LINE_INTRODUCTION.search(prompt)
    if introduction is None:
        return None
    if opening_tag := _OPENING_TAG.match(prompt, introduction.start()):
        closing_tag = f"</{opening_tag[1]}>"
        closing_offset = prompt.rfind(closing_tag, introduction.end())
        if closing_offset >= 0:
            return introduction.start(), closing_offset + len(closing_tag)
    return introduction.start(), len(prompt)
