"""`Step`, a read-only view of one node's run."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from ivy_router.replay.html import render_step_html
from ivy_router.state.channels import WithheldPart
from ivy_router.state.clearance import Cleared
from ivy_router.state.errors import RefusedError
from ivy_router.state.labels import Finding, Label
from ivy_router.state.messages import Json, get_tool_calls
from ivy_router.state.plan import FailedAttempt, Location, Plan
from ivy_router.state.reply import Reply
from ivy_router.state.signals import Signals
from ivy_router.state.transcript import TranscriptPart
from ivy_router.state.turn import ACCUMULATED_KEYS, TurnState
from ivy_router.workspace.engine import WorkspaceTranscript

type StateValues = dict[str, Any]

_OMITTED_KEYS = frozenset({*ACCUMULATED_KEYS, "messages", "attempt_failed"})  # A run's steps show the same facts.
_NODES_BEFORE_GATE = ("classify", "decide", "assemble")


@dataclass(frozen=True, slots=True)
class Clearance:
    """The contents of a `Cleared`, for display. `egress` does not accept it."""

    model: str
    location: Location
    payload: Json = field(repr=False)
    masked: dict[str, Finding]


def extract_state_values(state: TurnState) -> StateValues:
    """Return a shallow copy of `state`, with a `Clearance` in place of its `Cleared`."""
    values = {key: value for key, value in state.items() if key not in _OMITTED_KEYS}
    cleared = state.get("cleared")
    if not isinstance(cleared, Cleared):
        return values
    clearance = Clearance(
        model=cleared.channel.name,
        location=cleared.channel.location,
        payload=cleared.payload,
        masked=dict(cleared.masks.entries),
    )
    return {**values, "cleared": clearance}


class Step:
    """One node's run and the state after it. Every mutable value is returned as a copy, so no run can be modified."""

    def __init__(self, number: int, node: str, state_before: StateValues, update: StateValues) -> None:
        self.number = number
        self.node = node
        self._state_before = state_before
        self._state_after = state_before | update
        self._changed_keys = [key for key, value in update.items() if value != state_before.get(key)]

    @property
    def state(self) -> StateValues:
        """The graph's state after the node."""
        return {key: self._copy_value(key) for key in self._state_after}

    @property
    def changes(self) -> StateValues:
        """The state keys that the node changed, with their new values."""
        return {key: self._copy_value(key) for key in self._changed_keys}

    @property
    def changed(self) -> list[str]:
        """The state keys that the node changed."""
        return list(self._changed_keys)

    @property
    def signals(self) -> Signals:
        """The routing signals of the turn."""
        signals: Signals = self._state_after["signals"]
        return signals

    @property
    def label(self) -> Label:
        """The privacy label of the turn."""
        label: Label = self._state_after["labelling"].turn
        return label

    @property
    def labels(self) -> list[tuple[TranscriptPart, Label]]:
        """Each part of the request with its privacy label."""
        request_labels = self._state_after["labelling"]
        return list(zip(deepcopy(request_labels.transcript.parts), request_labels.labels, strict=True))

    @property
    def plan(self) -> Plan | None:
        """The models to try, or None before `decide`."""
        return self._state_after.get("plan")

    @property
    def setbacks(self) -> tuple[FailedAttempt, ...]:
        """The failed attempts of the current plan."""
        return tuple(self._state_after.get("setbacks", ()))

    @property
    def withheld(self) -> list[WithheldPart]:
        """The parts of the request that the current model does not receive."""
        prepared_request = self._state_after.get("draft")
        return list(prepared_request.view.withheld) if prepared_request else []

    @property
    def clearance(self) -> Clearance | None:
        """What the gate cleared. None before that, and once the attempt fails or the next one is assembled."""
        if self.node in _NODES_BEFORE_GATE:
            return None
        return deepcopy(self._state_after.get("cleared"))

    @property
    def payload(self) -> Json | None:
        """The exact request body that the gate cleared."""
        clearance = self.clearance
        return clearance.payload if clearance else None

    @property
    def masked(self) -> dict[str, Finding]:
        """The masked values in `payload`, by placeholder."""
        clearance = self.clearance
        return clearance.masked if clearance else {}

    @property
    def outcome(self) -> Reply | RefusedError | None:
        """The reply or the refusal, or None if the run continues after this step."""
        outcome: Reply | RefusedError | None = self._copy_value("outcome")
        return outcome

    @property
    def summary(self) -> str:
        """A one-line description of what the node did, with no request content."""
        if len(self.setbacks) > len(self._state_before.get("setbacks", ())):
            return str(self.setbacks[-1])
        summarizers = {
            "classify": self._summarize_classify,
            "decide": self._summarize_decide,
            "assemble": self._summarize_assemble,
            "gate": self._summarize_gate,
            "call": self._summarize_call,
            "fallback": self._summarize_fallback,
            "refuse": self._summarize_refuse,
        }
        summarize = summarizers.get(self.node, self._summarize_tool)
        return summarize()

    def __repr__(self) -> str:
        return f"{self.number:>2} {self.node:<9} {self.summary}"

    def _repr_html_(self) -> str:
        return render_step_html(self)

    def _copy_value(self, key: str) -> Any:
        value = self._state_after.get(key)
        if isinstance(value, RefusedError):
            return RefusedError(str(value), value.code, value.status)
        # The workspace's indexes cannot be copied. `deepcopy` shares any object that is already in its memo.
        transcript = self._state_after["labelling"].transcript
        shared_objects = [transcript.private_lines]
        if isinstance(transcript, WorkspaceTranscript):
            shared_objects += [transcript.index, transcript.base_prompts]
        return deepcopy(value, {id(shared): shared for shared in shared_objects})

    def _summarize_classify(self) -> str:
        rule = f" ({self.label.rule})" if self.label.rule else ""
        return f"{self.label.level}{rule}; {self.signals.category}, difficulty {self.signals.difficulty:.2f}"

    def _summarize_decide(self) -> str:
        plan = self._state_after["plan"]
        models = " → ".join(plan_step.model for plan_step in plan.steps)
        return f"{models or 'no model'}: {plan.reason}"

    def _summarize_assemble(self) -> str:
        prepared_request = self._state_after["draft"]
        if not prepared_request:
            return "no model to try"
        messages = _format_count(len(prepared_request.view.messages), "message")
        withheld_parts = _format_count(len(self.withheld), "part")
        return f"{messages} for {_get_current_model(self._state_after)}, {withheld_parts} withheld"

    def _summarize_gate(self) -> str:
        clearance = self._state_after["cleared"]
        if not clearance:
            return "nothing to clear"
        masked_values = _format_count(len(clearance.masked), "value")
        return f"cleared for {clearance.model} ({clearance.location}), {masked_values} masked"

    def _summarize_call(self) -> str:
        model = _get_current_model(self._state_after)
        reply = self._state_after["outcome"]
        tool_calls = get_tool_calls(reply.message) if reply else self._state_after["loop"].pending
        tool_names = ", ".join(call["function"]["name"] for call in tool_calls)
        return f"{model} called {tool_names}" if tool_names else f"{model} answered"

    def _summarize_fallback(self) -> str:
        model = _get_current_model(self._state_after)
        if model is None:
            return "gives up"
        if model == _get_current_model(self._state_before):
            return f"{model} again"
        return f"next: {model}"

    def _summarize_refuse(self) -> str:
        outcome = self._state_after["outcome"]
        return f"refused ({outcome.code})" if isinstance(outcome, RefusedError) else "refused (as an answer)"

    def _summarize_tool(self) -> str:
        earlier_result_count = len(self._state_before["loop"].results)
        return "; ".join(
            f"no result ({result.rule})" if result.rule else f"a result from {result.service}"
            for result in self._state_after["loop"].results[earlier_result_count:]
        )


def _get_current_model(state: StateValues) -> str | None:
    """Return the model of the plan's current step, or None if the plan is exhausted."""
    plan: Plan = state["plan"]
    step_index: int = state["step"]
    return plan.steps[step_index].model if step_index < len(plan.steps) else None


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
