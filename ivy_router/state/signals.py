"""The classifiers' results for the owner's message. They are content-free, so the journal can keep them."""

from dataclasses import dataclass
from typing import Literal, get_args

Category = Literal["chat", "knowledge", "code", "local_action", "web_lookup", "personal", "image"]
Intent = Literal["cloud", "claude", "search", "image_source", "anime", "delegate", "local"]

CATEGORIES: tuple[Category, ...] = get_args(Category)


@dataclass(frozen=True, slots=True)
class Classification:
    """The request classifier's result for one message."""

    category: Category
    confidence: float
    difficulty: float  # The probability that a cloud model is clearly worth using.


@dataclass(frozen=True, slots=True)
class FollowUp:
    """How a new message relates to the exchange before it."""

    miss: bool = False  # It corrects the reply, or repeats a request that was not completed.
    approval: bool = False  # It only tells the agent to proceed.
    depends_on_reply: bool = False  # It cannot be understood without the reply.


@dataclass(frozen=True, slots=True)
class Signals:
    """The routing signals of one turn. `Replay` accepts these field names in `signals=`."""

    category: Category = "chat"
    confidence: float = 0.0
    difficulty: float = 0.0
    length: int = 0  # In characters.
    misses: int = 0  # The corrections within the escalation window, or 0 if this turn is not a correction.
    leans_on_reply: bool = False  # The message cannot be understood without the previous reply.
    fresh: bool = True  # No exchange precedes the message.
    intents: frozenset[Intent] = frozenset()
    keywords: frozenset[str] = frozenset()  # The names of the keyword signals that matched.
    advised_model: str | None = None  # The model that an external classifier recommended.
