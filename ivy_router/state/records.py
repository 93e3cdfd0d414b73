"""The records that the store keeps about texts and conversations, under keyed hashes."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Protocol

STICKY_TURNS = 3  # The number of turns that stay local after a private one.


class StoredLabel(IntEnum):
    """The label of a text in the store. The numbers are part of the store format, and a text's label only rises."""

    CLOUD = 0  # The cloud wrote it, so it discloses nothing to the cloud.
    PUBLIC = 1
    RESTORED = 2  # The cloud wrote it, and masked values were restored in it. Private without its source texts.
    UNCHECKED = 3  # A local model wrote it from uncertain or maskable text. Private without those source texts.
    STICKY = 4  # Private, but it does not renew the sticky counter.
    PRIVATE = 5
    SEALED = 6


class LabelRecord(NamedTuple):
    """A stored label. For `RESTORED` and `UNCHECKED`, `source_digest` identifies the texts that its writer saw."""

    label: StoredLabel
    source_digest: int = 0


@dataclass(frozen=True, slots=True)
class ConversationRecord:
    """The state of one conversation. The field names are the columns of the table `conversations`."""

    key: int
    turn_key: int = 0
    turn: int = 0
    locked_until: int = 0  # The last turn that the sticky counter keeps local.
    model: str | None = None  # The model that answered last.
    difficulty: float = 0.0  # The difficulty of the last turn.
    misses: int = 0
    missed_at: float = 0.0


@dataclass(frozen=True, slots=True)
class LabelLookup:
    """The result of `LabelStore.look_up_labels`."""

    records: dict[int, LabelRecord] = field(default_factory=dict)
    conversation: ConversationRecord | None = None
    recovery_id: int = 0  # Nonzero once the store has recovered from label loss: a missing record then proves nothing.


class LabelStore(Protocol):
    """Persistent labels and conversation records. Every method can raise `StoreError`."""

    async def flush_pending(self) -> None:
        """Write the records that an outage left unwritten."""

    async def look_up_labels(self, keys: Collection[int], conversation: int | None, /) -> LabelLookup:
        """Return the records under `keys`, and the label and state of the conversation with key `conversation`."""

    async def save_labels(self, records: dict[int, LabelRecord], conversation: ConversationRecord | None, /) -> None:
        """Raise the stored labels to `records`, and save `conversation`."""
