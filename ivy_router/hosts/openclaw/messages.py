"""Parses one of OpenClaw's `user` messages into its author, its text and the metadata that the host added."""

import re
from dataclasses import dataclass

from cachetools import LRUCache, cached

from ivy_router.hosts.generic import strip_wrappers
from ivy_router.hosts.openclaw.identifiers import Identifiers, extract_identifiers
from ivy_router.state.messages import Message, get_content_parts, get_message_text, is_readable_part
from ivy_router.state.transcript import Origin

INTERNAL_CONTEXT = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>"
_INTERNAL_END = "<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"
_CONTEXT_MARKER = "⟦openclaw:ctx⟧"
_TIMESTAMP = r"\[\w{3} \d{4}-\d\d-\d\d \d\d:\d\d(?::\d\d)? [\w/:+-]{1,40}\]"
_QUEUED = r"\[Queued user message[^\]\n]{0,200}\]"
_TIMESTAMP_PREFIX = re.compile(rf"(?:{_QUEUED}\s+)?({_TIMESTAMP})(?: |\n|\Z)")

# A block that is never closed extends to the end of the message.
_METADATA_BLOCK = re.compile(
    "|".join(
        (
            rf"{INTERNAL_CONTEXT}(?s:.*?)(?:{_INTERNAL_END}|\Z)",
            rf"^Context: {_CONTEXT_MARKER}(?s:.*)",
            rf"^.*{_CONTEXT_MARKER}[ \t\r]*\n```json(?s:.*?)(?:\n```[ \t\r]*$|\Z)",
            rf"^.*{_CONTEXT_MARKER}.*(?:\n[ \t]*\S.*)*",
            r"^[\w ]{1,60}\(untrusted[^)\n]{0,40}\):[ \t\r]*\n```json(?s:.*?)(?:\n```[ \t\r]*$|\Z)",
            r"^(?:Context:\s*)?<active_memory_plugin>(?s:.*?)(?:</active_memory_plugin>|\Z)",
            r"^\[(?:Chat messages since your last reply|Recent chat messages) - for context\]"
            r"(?s:.*?)(?:^\[Current message - respond to this\]|\Z)",
            r"^\[Startup context loaded by runtime\](?s:.*END_QUOTED_NOTES|.*)",
            r"^Current message:\n\[Replying to: .*\](?:\n#\w+:)?",
            r"^Runtime: (?:name|agent|session|sessionId|host)=.*",
        )
    ),
    re.MULTILINE,
)
_SUMMARY = re.compile(
    r"The conversation history before this point was compacted|The following is a summary of a branch"
)
_BACKGROUND_PROMPT = re.compile(
    rf"^(?:{_TIMESTAMP} )?(?:"
    r"(?P<cron>\[cron:|\[OpenClaw cron)"
    r"|(?P<heartbeat>Follow the heartbeat monitor scratch|Read HEARTBEAT\.md if it exists|\[OpenClaw heartbeat)"
    r"|(?P<memory>Pre-compaction memory flush)"
    r"|(?P<subagent>\[Subagent (?:Context|Task)\]|\[Inter-session message\]|\[Internal task completion"
    r"|A background task completed\.)"
    r"|(?P<event>\[OpenClaw \w+ \w+\]|Continue the OpenClaw runtime event|A new session was started via /new"
    r"|System(?: \(untrusted\))?: \[\w{0,4} ?\d{4}-)"
    r"|(?P<retry>The previous (?:attempt|assistant turn) .{0,80}user-visible answer"
    r"|Continue the current task from the existing transcript)"
    r")",
    re.MULTILINE,
)
_BACKGROUND_MARKER = re.compile(r"\[OpenClaw (?:heartbeat poll|cron wake|exec completion|session event)\]\Z")
_MEDIA_HEADER = re.compile(r"^\[(?:Image|Video)(?: \d+/\d+)?\]$", re.MULTILINE)
_DESCRIPTION = re.compile(r"^Description:(?s:.*)", re.MULTILINE)
# These stay in the message, since any model needs them, and only routing ignores them.
_HOST_ANNOTATION = re.compile(
    rf"\[media attached[^\]\n]{{0,2000}}\]|^(?:{_QUEUED}|{_TIMESTAMP}|\[(?:Image|Video|Audio)[ \d/]*\]$|User text:$"
    r"|Delivery: (?:Final assistant text|to send a message|No visible reply).*)",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True, repr=False)
class UserMessage:
    """The pieces of one `user` message."""

    origin: Origin
    identifiers: Identifiers
    metadata: str
    timestamp: str = ""
    text: str = ""  # The message without its timestamp, metadata and image description.
    user_text: str = ""  # What the owner typed.
    background_task: str | None = None
    image_description: str = ""  # What the host had a model write about an attached image.


def extract_user_text(message: Message) -> str:
    """Return the text of a `user` message, without the markers of background runs that OpenClaw merged into it.

    OpenClaw drops a heartbeat's silent reply from the history, and then joins the heartbeat's marker and the owner's
    next message as parts of one message. With the marker, that message would count as a background request.
    """
    texts = [part["text"] for part in get_content_parts(message) if is_readable_part(part)]
    if not texts:
        return get_message_text(message)
    return "\n".join([*(_BACKGROUND_MARKER.sub("", text) for text in texts[:-1]), texts[-1]])


def _estimate_size_bytes(message: UserMessage) -> int:
    return 500 + 3 * len(message.text) + 2 * len(message.metadata)


@cached(LRUCache(2**21, getsizeof=_estimate_size_bytes))
def parse_user_message(raw_text: str) -> UserMessage:
    """Parse `raw_text`. Only the owner's messages start with a timestamp, so any other text is the host's own."""
    prefix = _TIMESTAMP_PREFIX.match(raw_text)
    timestamp = prefix[1] if prefix else ""
    body = raw_text[prefix.end() :] if prefix else raw_text
    metadata = "\n\n".join(_METADATA_BLOCK.findall(body))
    text = _METADATA_BLOCK.sub("", body).strip() if metadata else body
    identifiers = extract_identifiers(metadata, text)

    if metadata and not timestamp and not text.strip():
        return UserMessage("host_metadata", identifiers, metadata)
    if _SUMMARY.match(text):
        return UserMessage("summary", identifiers, metadata, timestamp, text)
    if background_prompt := _BACKGROUND_PROMPT.search(text):
        return UserMessage(
            "background_task", identifiers, metadata, timestamp, text, background_task=background_prompt.lastgroup
        )
    if not timestamp:  # A transcript to summarize quotes metadata blocks, which must stay in place.
        return UserMessage("background_task", identifiers, metadata="", text=body, background_task="unrecognised")

    text, image_description = _split_image_description(text)
    user_text = strip_wrappers(_HOST_ANNOTATION.sub("", text))
    return UserMessage("owner", identifiers, metadata, timestamp, text, user_text, image_description=image_description)


def _split_image_description(text: str) -> tuple[str, str]:
    header = _MEDIA_HEADER.search(text)
    description = _DESCRIPTION.search(text, header.end()) if header else None
    if description is None:
        return text, ""
    return text[: description.start()].strip(), description[0]
