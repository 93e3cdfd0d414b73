"""The state of a turn: what a checkpoint holds, what is derived from it, and how an update is applied."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypedDict, cast

from langchain_core.messages import AnyMessage
from langgraph.graph.message import add_messages

from ivy_router.state.channels import SendReceipt, ToolRun
from ivy_router.state.clearance import Cleared
from ivy_router.state.errors import RefusedError
from ivy_router.state.labels import PUBLIC, Label
from ivy_router.state.messages import Json, Message, ToolCall
from ivy_router.state.plan import FailedAttempt, Plan, PlanStep, RoutingContext
from ivy_router.state.reply import Answerer, Reply
from ivy_router.state.request import ChatRequest
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.request_view import RequestView
from ivy_router.state.signals import Signals
from ivy_router.state.tool_calls import ToolResult

# The keys of `CheckpointState` whose reducer is `operator.add`.
ACCUMULATED_KEYS = ("sent", "failures", "tool_runs", "trail")


@dataclass(frozen=True, slots=True, repr=False)
class PreparedRequest:
    """The request of one attempt, before the gate."""

    view: RequestView
    payload: Json
    server_index: int
    min_prompt_tokens: int = 0  # reported to a host that compacts by usage, if the model read fewer


@dataclass(frozen=True, slots=True, repr=False)
class ToolLoop:
    """The calls to the router's own tools in one request. A request without such calls has no loop."""

    pending: tuple[ToolCall, ...] = ()
    done: tuple[ToolCall, ...] = ()  # the completed calls of the model's last reply
    direct: bool = False  # a client made the call, not a model
    hidden_messages: tuple[Message, ...] = ()  # the calls and their results, which the client never receives
    results: tuple[ToolResult, ...] = ()
    visible_reply: Reply | None = None  # the output that the client has received so far
    context_label: Label = PUBLIC  # the highest label in the context of the models that wrote `visible_reply`

    def add_result(self, call: ToolCall, result: ToolResult) -> ToolLoop:
        """Return the loop with the pending `call` completed by `result`."""
        message: Message = {"role": "tool", "tool_call_id": call["id"], "content": result.content}
        return replace(
            self,
            pending=tuple(pending_call for pending_call in self.pending if pending_call is not call),
            done=(*self.done, call),
            hidden_messages=(*self.hidden_messages, message),
            results=(*self.results, result),
        )


class CheckpointState(TypedDict, total=False):
    """The keys that LangGraph checkpoints and streams. A run can resume from these alone."""

    # An alternative input to `request`. Only these two keys outlive a turn.
    messages: Annotated[list[AnyMessage], add_messages]
    model: str
    reply_id: str  # the id of the message to append to `messages`; set only if `request` was built from them

    request: ChatRequest
    signals: Signals
    situation: RoutingContext
    plan: Plan
    step: int  # the index in `plan.steps` of the current attempt
    setbacks: tuple[FailedAttempt, ...]  # the failed attempts of the current plan
    attempt_failed: bool  # the last of `setbacks` has not reached `fallback` yet
    loop: ToolLoop
    outcome: Reply | RefusedError | None

    sent: Annotated[list[SendReceipt], operator.add]
    failures: Annotated[list[FailedAttempt], operator.add]  # of every plan, since each tool step starts a new one
    tool_runs: Annotated[list[ToolRun], operator.add]
    trail: Annotated[list[tuple[str, float]], operator.add]  # each node that ran, and its duration in seconds


class DerivedState(TypedDict, total=False):
    """The keys that are never checkpointed or streamed, and are recomputed when a run resumes.

    They hold the values to mask and the gate's evidence, so they must be neither stored nor editable.
    """

    labelling: RequestLabels
    draft: PreparedRequest | None
    cleared: Cleared | None


class TurnState(CheckpointState, DerivedState, total=False):
    """What a node receives. A node returns the same type, with only the keys that it updates."""


def apply_update(state: TurnState, update: TurnState) -> TurnState:
    """Return `state` with `update` applied, as the graph's reducers would apply it."""
    old_values: Mapping[str, Any] = state
    values: dict[str, Any] = {**state, **update}
    for key in ACCUMULATED_KEYS:
        if key in update and key in state:
            values[key] = old_values[key] + values[key]
    return cast(TurnState, values)


def get_current_step(state: CheckpointState) -> PlanStep:
    """Return the plan step of the current attempt."""
    return state["plan"].steps[state["step"]]


def has_current_step(state: CheckpointState) -> bool:
    """Return whether the plan has a step left to try."""
    return state["step"] < len(state["plan"].steps)


def is_turn_finished(state: CheckpointState) -> bool:
    """Return whether the turn has an outcome or, for a direct tool call, a result."""
    loop = state.get("loop")
    return bool(state.get("outcome") or (loop and loop.direct and not loop.pending))


def build_answerer(state: TurnState) -> Answerer:
    """Describe the model of the current attempt, and why it was selected."""
    step = get_current_step(state)
    plan = state["plan"]
    return Answerer(
        model=step.model,
        location=step.location,
        route=step.route,
        reason=format_reason(state),
        decision=plan.decision or plan.cause,
        confidence=state["signals"].confidence,
    )


def format_reason(state: TurnState) -> str:
    """Return the plan's reason, followed by each distinct failure."""
    return "; ".join([state["plan"].reason, *dict.fromkeys(map(str, state["setbacks"]))])


def record_failure(state: TurnState, failure: FailedAttempt) -> TurnState:
    """Return the update that ends the current attempt with `failure`."""
    return {
        "setbacks": (*state["setbacks"], failure),
        "failures": [failure],
        "attempt_failed": True,
        "draft": None,
        "cleared": None,
    }
