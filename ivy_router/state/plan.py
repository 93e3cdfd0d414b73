"""The routing decision: its inputs, the models to try, and the attempts that failed."""

from dataclasses import dataclass
from typing import Literal, Self

from ivy_router.state.codes import ReasonCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.labels import PUBLIC, Label
from ivy_router.state.messages import Effort

Location = Literal["local", "cloud"]
Stage = Literal["assemble", "gate", "call"]

_FAILURE_PHRASES: dict[Stage, str] = {
    "assemble": "was skipped",
    "gate": "was denied by the gate",
    "call": "gave no answer",
}


@dataclass(frozen=True, slots=True)
class RoutingContext:
    """The content-free inputs of the decision, other than the signals and the config."""

    requested_model: str = "auto"
    lock: Label = PUBLIC  # Any higher label keeps the turn local.
    reply_withheld: bool = False  # The cloud would not see the previous reply.
    request_withheld: bool = False  # The cloud would not see the owner's previous message.
    models_in_cooldown: frozenset[str] = frozenset()
    last_model: str | None = None  # The model that last answered in this conversation.
    mid_turn: bool = False  # Tool steps have followed the owner's message.


@dataclass(frozen=True, slots=True)
class PlanStep:
    """One model to try. The field names appear in the output of `explain`."""

    model: str
    location: Location
    route: str
    effort: Effort | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """The models to try, in order, and the reason for that order."""

    steps: tuple[PlanStep, ...]
    cause: str  # The kind of rule that decided: one of `state.events.Cause`.
    reason: str
    score: float = 0.0
    escalation: int = 0
    decision: str | None = None  # The name of the configured decision that matched.


@dataclass(frozen=True, slots=True)
class FailedAttempt:
    """The reason why one attempt produced no answer."""

    model: str
    stage: Stage
    code: ReasonCode
    http_status: int | None = None
    retryable: bool = False
    retry_after: float | None = None
    server_index: int = 0
    output_started: bool = False  # Part of an answer has reached the client, so no other attempt may follow.
    reached_server: bool = False  # The server failed, as opposed to the router not sending.

    @classmethod
    def from_error(
        cls, error: UpstreamError, model: str, stage: Stage, server_index: int, *, output_started: bool = False
    ) -> Self:
        """Describe the `error` that the server at `server_index` of `model` caused."""
        return cls(
            model=model,
            stage=stage,
            code=error.code,
            http_status=error.http_status,
            retryable=error.retryable,
            retry_after=error.retry_after,
            server_index=server_index,
            output_started=output_started,
            reached_server=True,
        )

    def __str__(self) -> str:
        status = f" {self.http_status}" if self.http_status else ""
        return f"{self.model} {_FAILURE_PHRASES[self.stage]} ({self.code}{status})"
