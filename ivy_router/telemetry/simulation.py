"""Routes recorded turns again under another config, using only the decision inputs in their events."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import NamedTuple

from ivy_router.config.models import MODEL_ALIASES
from ivy_router.config.schema import Config
from ivy_router.egress.billing import compute_cost
from ivy_router.providers.base import build_model_channel
from ivy_router.routing.fallback import select_next_attempt
from ivy_router.routing.plan import make_plan
from ivy_router.state.codes import LabelRule
from ivy_router.state.events import DecisionInputs, ModelSelectionEvent, SendEvent, TurnEvent
from ivy_router.state.labels import Label
from ivy_router.state.messages import Json
from ivy_router.state.plan import FailedAttempt, PlanStep, RoutingContext
from ivy_router.state.signals import Signals
from ivy_router.telemetry.statistics import format_local_time

LIMITATIONS = (
    "The journal holds no text, so privacy labels, intents and keyword signals keep their recorded values.",
    "A model that failed in a turn is assumed to fail again, and any other to answer with as many tokens.",
    "Budgets, context windows, the cost of tools and the effect of a different answer are not replayed.",
)


class _SimulatedSelection(NamedTuple):
    step: PlanStep | None  # None if the turn would be refused.
    reason: str


def simulate_routing(turns: Iterable[TurnEvent], config: Config) -> Json:
    """Return the report of `journal replay`: the `turns` that `config` routes differently, and the cost difference."""
    changes: list[Json] = []
    replayed_count = 0
    skipped_count = 0
    unpriced_count = 0
    total_cost_before = 0.0
    total_cost_after = 0.0
    unmatched_keywords = {signal.name for signal in config.routing.signals.keywords}
    # The tool steps of a turn share its signals, and stay on the model that would have started it.
    new_models: dict[tuple[Signals, str | None], str] = {}  # Keyed by the signals and the recorded model.

    for turn in turns:
        if turn.decided is None or turn.outcome not in ("answered", "refused"):
            skipped_count += 1
            continue
        signals = _restore_signals(turn.decided.grounds)
        routing_context = _restore_routing_context(turn.decided.grounds)
        if routing_context.mid_turn and (last_model := new_models.get((signals, routing_context.last_model))):
            routing_context = replace(routing_context, last_model=last_model)
        old_selection = turn.answerer
        new_step, reason = _simulate_selection(turn, signals, routing_context, config)
        if old_selection and new_step:
            new_models[signals, old_selection.model] = new_step.model

        cost_before = sum(send_event.cost for send_event in _get_answering_sends(turn))
        cost_after = _estimate_cost(turn, new_step, config)
        replayed_count += 1
        total_cost_before += cost_before
        total_cost_after += cost_after
        if new_step and new_step.location == "cloud" and not old_selection:
            unpriced_count += 1
        unmatched_keywords -= signals.keywords
        if not _is_same_selection(old_selection, new_step):
            changes.append(
                {
                    "at": format_local_time(turn.at),
                    "category": signals.category,
                    "reason": reason,
                    "was": asdict(old_selection) if old_selection else None,
                    "now": asdict(new_step) if new_step else None,
                    "cost": cost_after - cost_before,
                }
            )

    return {
        "replayed": replayed_count,
        "not_replayed": skipped_count,
        "cost_before": total_cost_before,
        "cost_after": total_cost_after,
        "cost_difference": total_cost_after - total_cost_before,
        "changes": changes,
        "limits": _list_limitations(unmatched_keywords, unpriced_count),
    }


def _restore_signals(inputs: DecisionInputs) -> Signals:
    return Signals(
        category=inputs.category,
        confidence=inputs.confidence,
        difficulty=inputs.difficulty,
        length=inputs.length,
        misses=inputs.misses,
        leans_on_reply=inputs.leans_on_reply,
        fresh=inputs.fresh,
        intents=frozenset(inputs.intents),
        keywords=frozenset(inputs.keywords),
        advised_model=inputs.advised_model,
    )


def _restore_routing_context(inputs: DecisionInputs) -> RoutingContext:
    return RoutingContext(
        requested_model=inputs.wish,
        lock=Label(inputs.level, inputs.lock or LabelRule.NONE),
        reply_withheld=inputs.reply_withheld,
        request_withheld=inputs.request_withheld,
        models_in_cooldown=frozenset(inputs.resting),
        last_model=inputs.last_model,
        mid_turn=inputs.mid_turn,
    )


def _simulate_selection(
    turn: TurnEvent, signals: Signals, routing_context: RoutingContext, config: Config
) -> _SimulatedSelection:
    """Select the plan step that would answer, assuming that each model that failed in `turn` fails again."""
    requested_model = routing_context.requested_model
    if requested_model not in (*MODEL_ALIASES, *config.chat_models):
        return _SimulatedSelection(None, f"the client asked for {requested_model}, which this config lacks")
    plan = make_plan(signals, routing_context, config)
    answering_model = turn.answerer.model if turn.answerer else None
    failures_by_model: dict[str, FailedAttempt] = {
        event.model: FailedAttempt(event.model, event.stage, event.code, output_started=event.spoke)
        for event in turn.setbacks
        if event.model != answering_model
    }
    step_index = 0
    while step_index < len(plan.steps):
        failure = failures_by_model.get(plan.steps[step_index].model)
        if failure is None:
            return _SimulatedSelection(plan.steps[step_index], plan.reason)
        step_index, _ = select_next_attempt(plan, step_index, [failure], config)
    return _SimulatedSelection(None, plan.reason)


def _is_same_selection(old: ModelSelectionEvent | None, new: PlanStep | None) -> bool:
    if old is None or new is None:
        return old is None and new is None
    return old.model == new.model and old.location == new.location and old.effort == new.effort


def _get_answering_sends(turn: TurnEvent) -> list[SendEvent]:
    """Return the payloads that were sent to the model that answered `turn`."""
    if turn.answerer is None:
        return []
    return [send_event for send_event in turn.sent if send_event.channel == turn.answerer.model]


def _estimate_cost(turn: TurnEvent, new_step: PlanStep | None, config: Config) -> float:
    """Return the cost of the answering model's calls in `turn` at the price of `new_step.model`."""
    if new_step is None or new_step.location == "local" or turn.answerer is None:
        return 0.0
    channel = build_model_channel(config.models_by_name[new_step.model])
    send_events = _get_answering_sends(turn)
    if new_step.model == turn.answerer.model and new_step.location == turn.answerer.location:
        return sum(compute_cost(channel, event.usage) if event.usage else event.cost for event in send_events)
    usages = [event.usage for event in send_events if event.usage]
    if not usages and turn.usage:
        usages = [turn.usage]
    # Another model would not have had the prompt in its cache.
    return sum(compute_cost(channel, replace(usage, cached_tokens=0)) for usage in usages)


def _list_limitations(unmatched_keywords: set[str], unpriced_count: int) -> list[str]:
    limitations = list(LIMITATIONS)
    if unmatched_keywords:
        names = ", ".join(f"`{name}`" for name in sorted(unmatched_keywords))
        limitations.append(
            f"No recorded turn matched the keyword signals {names}. If they are new, their effect is unknown."
        )
    if unpriced_count:
        limitations.append(
            f"{unpriced_count} refused turns would go to the cloud. They have no token count, and are not priced."
        )
    return limitations
