"""A request as its host profile interprets it: who wrote each part, and which text the owner typed."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from ivy_router.state.labels import PUBLIC, Finding, Label
from ivy_router.state.messages import ContentPart, Message, get_media_parts, get_message_text
from ivy_router.state.scans import Span

Origin = Literal[
    "system",
    "owner",
    "background_task",  # A prompt that the host wrote for itself: compaction, heartbeat, cron.
    "host_metadata",  # The host's metadata around a message, which is never sent to the cloud.
    "summary",  # Written by a model, whatever its role says.
    "model",
    "tool",
]
RequestedLocation = Literal["auto", "local", "cloud"]


class PrivateLineFinder(Protocol):
    """Recognises the workspace's private lines in any text."""

    def find(self, text: str) -> list[Span]:
        """Return the span of each line of `text` that contains a private line, in order."""


@dataclass(slots=True)
class TranscriptPart:
    """One message, or one piece of a message that a host profile has split."""

    origin: Origin
    message: Message = field(repr=False)
    user_text: str = field(default="", repr=False)  # What the owner typed, without the host's wrappers.
    timestamp: str = ""  # The time that the host wrote before the message.
    possibly_typed: bool = False  # It looks like the host's text, but is where the owner could have typed it.
    requested: RequestedLocation | None = None  # In the current turn only: where the request's `model` runs.
    stays_local: bool = False  # The owner said "stay local" about this part's turn.
    keywords: frozenset[str] = field(default=frozenset(), repr=False)  # Of `user_text`, in the current turn only.

    @property
    def has_instruction(self) -> bool:
        """Whether the owner keeps this part local, in words or by the choice of model."""
        return self.stays_local or self.requested == "local"


@dataclass(frozen=True, slots=True, repr=False)
class HostPrompt:
    """The data extracted from a host's system prompt, which the router replaces with its own."""

    files: tuple[tuple[str, str], ...] = ()  # The name and text of each embedded workspace file.
    directory: str | None = None  # The directory in which the host keeps those files.
    clock: str = ""  # The current date and time, as a sentence.
    is_group_chat: bool = False


@dataclass(frozen=True, slots=True)
class Exchange:
    """One message of the owner's (`user_text`), with the request and the reply before it."""

    request: str
    reply: str
    user_text: str


@dataclass(frozen=True, slots=True)
class Transcript:
    """The parts of one request, with what its host profile knows about them."""

    parts: tuple[TranscriptPart, ...]
    host: str = "plain"
    session: str | None = field(default=None, repr=False)
    background_task: str | None = None  # The kind of the host's own request, or None in an owner's turn.
    dropped_text_label: Label = PUBLIC  # Of host text removed from `parts`, which an unrecorded reply may have seen.
    names: frozenset[str] = field(default=frozenset(), repr=False)  # To mask in any spelling.
    values: tuple[Finding, ...] = ()  # To mask verbatim: sender ids, the host name and its directories.
    private_lines: PrivateLineFinder | None = field(default=None, repr=False)
    host_prompt: HostPrompt | None = None
    forced_label: Label = PUBLIC  # Any higher label makes the turn private, for a reason that no text shows.

    @property
    def summarizes(self) -> bool:
        """Whether this is a background request whose reply only restates the conversation that it is given."""
        return self.background_task in ("compaction", "title", "recap")

    @property
    def turn_start(self) -> int:
        """The index of the message that this turn answers, or -1 if there is none."""
        index = len(self.parts) - 1
        while index >= 0 and self.parts[index].origin not in ("owner", "background_task"):
            index -= 1
        return index

    @property
    def requested(self) -> RequestedLocation | None:
        """Where this turn's `model` runs. None for a background request, and for a direct tool call."""
        return next((part.requested for part in reversed(self.parts) if part.requested), None)

    @property
    def user_text(self) -> str:
        """What the owner typed in this turn."""
        turn_start = self.turn_start
        return self.parts[turn_start].user_text if turn_start >= 0 else ""

    @property
    def reply_count(self) -> int:
        """The number of replies in this turn so far."""
        return sum(part.origin == "model" for part in self.parts[self.turn_start + 1 :])

    def get_exchanges(self, max_count: int) -> list[Exchange]:
        """Return the exchanges of the owner's last `max_count` messages, newest first."""
        user_texts: list[str] = []
        previous_replies: list[str] = []
        for part in reversed(self.parts):
            if part.origin == "owner":
                user_texts.append(part.user_text)
                previous_replies.append("")
                if len(user_texts) > max_count:
                    break
            elif part.origin == "model" and user_texts and not previous_replies[-1]:
                previous_replies[-1] = get_message_text(part.message)
        previous_requests = [*user_texts[1:], ""]
        return [
            Exchange(request=previous_requests[index], reply=previous_replies[index], user_text=user_text)
            for index, user_text in enumerate(user_texts[:max_count])
        ]


def replace_message_text(text: str, *messages: Message) -> Message:
    """Return a copy of the last of `messages` whose content is `text` and the media of all `messages`."""
    media_parts = [part for message in messages for part in get_media_parts(message)]
    if not media_parts:
        return {**messages[-1], "content": text}
    text_part: ContentPart = {"type": "text", "text": text}
    return {**messages[-1], "content": [text_part, *media_parts]}
