"""The journal schema: what is recorded about one run of the graph. The field names are the journal format.

No field can hold free text. Each is a number, a flag, a member of a closed set, or a name from the owner's config.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, NewType

from pydantic import Field

from ivy_router.state.codes import ReasonCode
from ivy_router.state.labels import Level, MaskKind
from ivy_router.state.messages import Effort
from ivy_router.state.plan import Location, Stage
from ivy_router.state.reply import Usage
from ivy_router.state.signals import Category, Intent

ConfigName = NewType("ConfigName", str)  # Created only by looking a string up among the config's names.

# fmt: off
NodeName = Literal[
    "classify", "decide", "assemble", "gate", "call", "fallback", "refuse",
    "delegate_work", "analyze_image", "ivy_web_search", "other",
]
Cause = Literal[
    "lock", "wish", "intent", "withheld", "disabled", "rule", "advisor", "light", "score", "escalation", "other",
]
# fmt: on
TurnOutcome = Literal["answered", "refused", "tool", "hung_up", "failed"]
MaskedKind = MaskKind | Literal["sender", "other"]


@dataclass(slots=True)
class ModelSelectionEvent:
    """A plan step that was selected."""

    model: ConfigName
    location: Location
    route: ConfigName
    effort: Effort | None


@dataclass(slots=True)
class DecisionInputs:
    """Every input of the decision, so that it can be simulated under another config."""

    category: Category
    confidence: float
    difficulty: float
    length: int
    misses: int
    leans_on_reply: bool
    fresh: bool
    intents: list[Intent]
    keywords: list[ConfigName]
    advised_model: ConfigName | None
    wish: ConfigName  # The requested model.
    level: Level
    lock: ReasonCode | None
    reply_withheld: bool
    request_withheld: bool
    resting: list[ConfigName]  # The models in cooldown.
    last_model: ConfigName | None
    mid_turn: bool


@dataclass(slots=True)
class DecisionEvent:
    """The routing decision, with its inputs in `grounds`."""

    grounds: DecisionInputs
    first: ModelSelectionEvent | None
    cause: Cause
    decision: ConfigName | None
    score: float
    escalation: int


@dataclass(slots=True)
class FailedAttemptEvent:
    """An attempt that gave no answer. At the stage `gate`, it is a denial and `code` is its rule."""

    model: ConfigName
    stage: Stage
    code: ReasonCode
    http_status: int | None
    spoke: bool  # Part of an answer had reached the client.


@dataclass(slots=True)
class SendEvent:
    """A payload that the gate cleared, and that was sent."""

    channel: ConfigName
    location: Location
    size: int
    cost: float
    usage: Usage | None
    masked: dict[MaskedKind, int]


@dataclass(slots=True)
class ToolRunEvent:
    """One run of one of the router's tools."""

    tool: NodeName
    channel: ConfigName | None
    outcome: ReasonCode


@dataclass(slots=True)
class TurnEvent:
    """One line of the journal."""

    version: Literal[1]
    at: Annotated[float, Field(ge=0, lt=1e11)]  # The Unix time at which the run ended.
    outcome: TurnOutcome
    code: ReasonCode | None  # The code of the refusal or failure.
    answerer: ModelSelectionEvent | None
    usage: Usage | None
    decided: DecisionEvent | None
    withheld: dict[ReasonCode, int]  # The number of parts that the last model was not shown, by rule.
    setbacks: list[FailedAttemptEvent]
    sent: list[SendEvent]
    tools: list[ToolRunEvent]
    trail: list[tuple[NodeName, int]]  # Each node that ran, and its duration in microseconds.

    @property
    def seconds(self) -> float:
        """The total duration of the nodes."""
        return sum(microseconds for _, microseconds in self.trail) / 1e6
