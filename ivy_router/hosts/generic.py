"""The profile of any OpenAI-compatible client."""

import re

from ivy_router.hosts.background import mark_background_request
from ivy_router.state.messages import Message, get_message_text
from ivy_router.state.request import ChatRequest
from ivy_router.state.transcript import Origin, Transcript, TranscriptPart

ORIGINS: dict[str, Origin] = {"system": "system", "developer": "system", "assistant": "model", "tool": "tool"}

# Blocks that agents add around the owner's text. They stay in the message, and only routing ignores them.
_WRAPPER_TAG = re.compile(
    r"<(system[-_]reminder|reminder|environment[-_](?:details|context)|(?:user|system)[-_]instructions"
    r"|(?:additional|runtime|memory|ide)[-_]\w+|relevant[-_]memories|context|metadata)\b[^<>]{0,200}>",
    re.IGNORECASE,
)


class GenericProfile:
    """Matches every request, and takes each message's origin from its role."""

    name = "plain"
    hides_errors = False
    keep_alive_seconds = 15.0

    def matches_request(self, request: ChatRequest) -> bool:
        """Return True."""
        return True

    def parse_transcript(self, request: ChatRequest) -> Transcript:
        """Return one part for each message of `request`."""
        parts = tuple(map(_build_part, request.messages))
        return mark_background_request(Transcript(parts, self.name, get_session_header(request)))


def get_session_header(request: ChatRequest) -> str | None:
    """Return the value of `X-Ivy-Session`, if it is set."""
    return request.headers.get("x-ivy-session") or None


def strip_wrappers(text: str) -> str:
    """Return `text` without the tagged blocks that a client added. An unclosed tag is kept."""
    segments = []
    offset = 0
    missing_closing_tags = set()
    for opening_tag in _WRAPPER_TAG.finditer(text):
        closing_tag = f"</{opening_tag[1]}>"
        if opening_tag.start() < offset or closing_tag in missing_closing_tags:
            continue
        closing_offset = text.find(closing_tag, opening_tag.end())
        if closing_offset < 0:
            missing_closing_tags.add(closing_tag)
            continue
        segments.append(text[offset : opening_tag.start()])
        offset = closing_offset + len(closing_tag)
    segments.append(text[offset:])
    return "".join(segments).strip()


def _build_part(message: Message) -> TranscriptPart:
    if origin := ORIGINS.get(message["role"]):
        return TranscriptPart(origin, message)
    return TranscriptPart("owner", message, user_text=strip_wrappers(get_message_text(message)))
