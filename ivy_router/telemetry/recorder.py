"""Builds and records the event of each finished run.

Every string in an event comes from an allow-list, so an event cannot hold request content.
"""

import asyncio
import logging
import os
import sys
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, get_args

from pydantic import TypeAdapter, ValidationError

from ivy_router.config.models import MODEL_ALIASES
from ivy_router.config.schema import Config
from ivy_router.nodes.context import RunContext, Services
from ivy_router.state.channels import SendReceipt, ToolRun
from ivy_router.state.codes import ErrorCode, LabelRule, ReasonCode
from ivy_router.state.errors import ClientGoneError, ConfigError, RouterError
from ivy_router.state.events import (
    Cause,
    ConfigName,
    DecisionEvent,
    DecisionInputs,
    FailedAttemptEvent,
    MaskedKind,
    ModelSelectionEvent,
    NodeName,
    SendEvent,
    ToolRunEvent,
    TurnEvent,
    TurnOutcome,
)
from ivy_router.state.labels import MaskKind
from ivy_router.state.plan import FailedAttempt, PlanStep, RoutingContext
from ivy_router.state.reply import Reply
from ivy_router.state.signals import Signals
from ivy_router.state.turn import TurnState
from ivy_router.store.journal import Journal
from ivy_router.telemetry.statistics import TurnStatistics

MAX_RECENT_TURNS = 50
MICROSECONDS_PER_SECOND = 1e6

logger = logging.getLogger("ivy_router")


class AllowList[Value: str](dict[str, Value]):
    """Maps an allowed string to the list's own copy of it, and any other string to `other`."""

    def __init__(self, values: Iterable[Value]) -> None:
        super().__init__((value, value) for value in values)

    def __missing__(self, _: str) -> Value:
        return self["other"]


_NODE_NAMES: AllowList[NodeName] = AllowList(get_args(NodeName))
_CAUSES: AllowList[Cause] = AllowList(get_args(Cause))
_REASON_CODES: AllowList[ReasonCode] = AllowList([*LabelRule, *ErrorCode])
_MASKED_KINDS: AllowList[MaskedKind] = AllowList((*get_args(MaskKind), "sender", "other"))


class _TurnResult(NamedTuple):
    outcome: TurnOutcome
    code: ReasonCode | None = None


class EventBuilder:
    """Builds the `TurnEvent` of each run under one version of the config."""

    def __init__(self, services: Services) -> None:
        routing = services.config.routing
        names = [
            *MODEL_ALIASES,
            *services.config.models_by_name,
            *services.gate.channels,
            *routing.routes,
            *(decision.name for decision in routing.decisions),
            *(keyword_signal.name for keyword_signal in routing.signals.keywords),
            "other",
        ]
        self._config_names = AllowList(map(ConfigName, names))

    def build_event(self, context: RunContext, error: BaseException | None) -> TurnEvent:
        """Return the event of the run in `context`. `error` is the exception that interrupted the run, if any."""
        state = context.last_state
        outcome, code = _classify_result(context, error)
        reply = state.get("outcome")
        prepared_request = state.get("draft")
        withheld_parts = prepared_request.view.withheld if prepared_request else ()
        plan = state.get("plan")
        selection = None
        if plan and outcome in ("answered", "hung_up") and state["step"] < len(plan.steps):
            selection = self._build_selection_event(plan.steps[state["step"]])
        return TurnEvent(
            version=1,
            at=time.time(),
            outcome=outcome,
            code=code,
            answerer=selection,
            usage=reply.usage if isinstance(reply, Reply) and outcome == "answered" else None,
            decided=self._build_decision_event(state) if plan else None,
            withheld=_count_values(_REASON_CODES[part.label.rule] for part in withheld_parts),
            setbacks=[self._build_failure_event(failure) for failure in state.get("failures", ())],
            sent=[self._build_send_event(receipt) for receipt in state.get("sent", ())],
            tools=[self._build_tool_event(tool_run) for tool_run in state.get("tool_runs", ())],
            trail=[(_NODE_NAMES[node], int(seconds * MICROSECONDS_PER_SECOND)) for node, seconds in context.trail],
        )

    def _build_selection_event(self, step: PlanStep) -> ModelSelectionEvent:
        return ModelSelectionEvent(
            model=self._config_names[step.model],
            location=step.location,
            route=self._config_names[step.route],
            effort=step.effort,
        )

    def _build_decision_event(self, state: TurnState) -> DecisionEvent:
        plan = state["plan"]
        return DecisionEvent(
            grounds=self._build_decision_inputs(state["signals"], state["situation"]),
            first=self._build_selection_event(plan.steps[0]) if plan.steps else None,
            cause=_CAUSES[plan.cause],
            decision=self._config_names.get(plan.decision or ""),
            score=float(plan.score),
            escalation=plan.escalation,
        )

    def _build_decision_inputs(self, signals: Signals, routing_context: RoutingContext) -> DecisionInputs:
        names = self._config_names
        lock = routing_context.lock
        return DecisionInputs(
            category=signals.category,
            confidence=float(signals.confidence),
            difficulty=float(signals.difficulty),
            length=signals.length,
            misses=signals.misses,
            leans_on_reply=bool(signals.leans_on_reply),
            fresh=signals.fresh,
            intents=sorted(signals.intents),
            keywords=[names[name] for name in sorted(signals.keywords)],
            advised_model=names.get(signals.advised_model or ""),
            wish=names[routing_context.requested_model],
            level=lock.level,
            lock=None if lock.public else _REASON_CODES[lock.rule],
            reply_withheld=routing_context.reply_withheld,
            request_withheld=routing_context.request_withheld,
            resting=[names[name] for name in sorted(routing_context.models_in_cooldown)],
            last_model=names.get(routing_context.last_model or ""),
            mid_turn=routing_context.mid_turn,
        )

    def _build_failure_event(self, failure: FailedAttempt) -> FailedAttemptEvent:
        return FailedAttemptEvent(
            model=self._config_names[failure.model],
            stage=failure.stage,
            code=_REASON_CODES[failure.code],
            http_status=failure.http_status,
            spoke=failure.output_started,
        )

    def _build_send_event(self, receipt: SendReceipt) -> SendEvent:
        return SendEvent(
            channel=self._config_names[receipt.channel],
            location=receipt.location,
            size=receipt.size_bytes,
            cost=receipt.cost,
            usage=receipt.usage,
            masked=_count_values(map(_get_masked_kind, receipt.mask_rules)),
        )

    def _build_tool_event(self, tool_run: ToolRun) -> ToolRunEvent:
        names = self._config_names
        return ToolRunEvent(
            tool=_NODE_NAMES[tool_run.tool],
            channel=names.get(f"{tool_run.tool} {tool_run.channel}") or names.get(tool_run.channel),
            outcome=_REASON_CODES[tool_run.outcome],
        )


class TurnRecorder:
    """Records each turn in the recent-turn buffer, the statistics and, if it is enabled, the journal."""

    def __init__(self, config: Config, state_directory: Path, journal: bool | None) -> None:
        """`journal` is the value of the `--journal` flag, or None if the flag is absent."""
        self.started_at = time.time()
        self.recent: deque[TurnEvent] = deque(maxlen=MAX_RECENT_TURNS)
        self.statistics = TurnStatistics()
        self._state_directory = state_directory
        self._journal_flag = journal
        self.journal = Journal(state_directory) if self._is_journal_enabled(config) else None
        self._event_builder: EventBuilder | None = None
        self._event_builder_config: Config | None = None

    async def apply_config(self, config: Config) -> None:
        """Start or stop the journal according to `config`. The statistics are retained."""
        if self._is_journal_enabled(config):
            self.journal = self.journal or Journal(self._state_directory)
        elif journal := self.journal:
            self.journal = None
            await asyncio.to_thread(journal.close)

    def record_turn(self, context: RunContext) -> None:
        """Record the run in `context`. An error is logged and never raised.

        Call this while handling the run's exception, if it had one: it determines the outcome.
        """
        try:
            run_error = None if context.last_state.get("outcome") else sys.exception()
            turn = self._get_event_builder(context.services).build_event(context, run_error)
            self.recent.append(turn)
            self.statistics.add(turn)
            if self.journal:
                self.journal.append(turn)
        except Exception as error:
            logger.error("A turn could not be recorded (%s).", type(error).__name__)

    def close(self) -> None:
        """Flush and close the journal."""
        if self.journal:
            self.journal.close()

    def _get_event_builder(self, services: Services) -> EventBuilder:
        if self._event_builder is None or self._event_builder_config is not services.config:
            self._event_builder = EventBuilder(services)
            self._event_builder_config = services.config
        return self._event_builder

    def _is_journal_enabled(self, config: Config) -> bool:
        """Resolve the setting from the flag, then `IVY_ROUTER_JOURNAL`, then `config`."""
        if self._journal_flag is not None:
            return self._journal_flag
        raw_value = os.environ.get("IVY_ROUTER_JOURNAL", "").strip()
        if not raw_value:
            return config.journal.enabled
        try:
            return TypeAdapter(bool).validate_python(raw_value)
        except ValidationError:
            raise ConfigError(
                f"IVY_ROUTER_JOURNAL must be 1 or 0 (or true, false, yes, no, on, off), not {raw_value!r}."
            ) from None


def _classify_result(context: RunContext, error: BaseException | None) -> _TurnResult:
    if isinstance(error, ClientGoneError | asyncio.CancelledError):
        return _TurnResult("hung_up")
    if isinstance(error, RouterError):
        return _TurnResult("failed", _REASON_CODES[error.code])
    if error or not context.trail:
        return _TurnResult("failed", ErrorCode.OTHER)
    outcome = context.last_state.get("outcome")
    if isinstance(outcome, RouterError):
        return _TurnResult("refused", _REASON_CODES[outcome.code])
    last_node, _ = context.trail[-1]
    if last_node == "refuse":  # A host that hides errors receives its refusal as a normal reply.
        return _TurnResult("refused")
    return _TurnResult("answered" if outcome else "tool")


def _get_masked_kind(mask_rule: str) -> MaskedKind:
    """Return the kind of a rule such as `secret.jwt`, `identifier.email` or `host.path`."""
    prefix, _, suffix = mask_rule.partition(".")
    return _MASKED_KINDS.get(prefix) or _MASKED_KINDS[suffix]


def _count_values[Value: str](values: Iterable[Value]) -> dict[Value, int]:
    # A dict is several times faster than a `Counter` for the few values of a typical turn.
    counts: dict[Value, int] = {}
    for value in values:
        counts[value] = counts.get(value, 0) + 1
    return counts
