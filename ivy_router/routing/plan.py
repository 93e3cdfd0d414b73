"""The routing decision, as a pure function.

Precedence: the privacy lock, the requested model, the owner's intents, configured rules, escalation, then the score.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from ivy_router.config.models import MODEL_ALIASES
from ivy_router.config.routing import Condition, Decision, ScoreWeights
from ivy_router.config.schema import Config
from ivy_router.state.plan import Plan, PlanStep, RoutingContext
from ivy_router.state.signals import Category, Signals

_CATEGORY_SCORES: dict[Category, float] = {"code": 1.0, "knowledge": 0.8, "web_lookup": 0.3}
_MAX_SCORED_LENGTH = 1000
_MAX_ESCALATION_LEVEL = 2


class _LocalRestriction(NamedTuple):
    cause: str
    reason: str


def make_plan(signals: Signals, context: RoutingContext, config: Config) -> Plan:
    """Return the models to try for a turn, in order."""
    routing = config.routing
    escalation_level = min(signals.misses, _MAX_ESCALATION_LEVEL) if routing.mode == "context_aware" else 0
    restriction = _find_local_restriction(signals, context, config)
    planner = _Planner(signals, context, config, local_only=restriction is not None)
    plan = planner.plan_explicit_request() or planner.plan_automatically(escalation_level)

    if restriction:
        reason = restriction.reason
        if plan.cause in ("rule", "escalation"):
            reason += f"; {plan.reason}"
        plan = replace(plan, cause=restriction.cause, reason=reason)
    if escalation_level:
        effort = routing.escalation.efforts[escalation_level - 1]
        plan = replace(plan, steps=tuple(replace(step, effort=effort) for step in plan.steps))
    return replace(_reorder_by_availability(plan, context), score=planner.score, escalation=escalation_level)


def compute_score(signals: Signals, weights: ScoreWeights) -> float:
    """Return how much a cloud model would be worth for `signals`, from 0 to 1."""
    return (
        weights.difficulty * signals.difficulty
        + weights.category * _CATEGORY_SCORES.get(signals.category, 0.0)
        + weights.length * min(signals.length / _MAX_SCORED_LENGTH, 1.0)
    )


def find_matching_decision(decisions: Iterable[Decision], signals: Signals) -> Decision | None:
    """Return the matching decision with the highest priority, then the first. One with no conditions comes last."""
    matches = [decision for decision in decisions if _is_decision_matched(decision, signals)]
    return max(matches, key=lambda decision: (bool(decision.conditions), decision.priority), default=None)


def _is_decision_matched(decision: Decision, signals: Signals) -> bool:
    if not decision.conditions:
        return True
    results = (_is_condition_met(condition, signals) for condition in decision.conditions)
    return all(results) if decision.operator == "AND" else any(results)


def _is_condition_met(condition: Condition, signals: Signals) -> bool:
    if condition.type == "keyword":
        return condition.name in signals.keywords
    if condition.type == "category":
        return condition.name == signals.category
    value = signals.difficulty if condition.type == "difficulty" else signals.length
    return (condition.min is None or value >= condition.min) and (condition.max is None or value <= condition.max)


def _find_local_restriction(signals: Signals, context: RoutingContext, config: Config) -> _LocalRestriction | None:
    """Return the reason why the turn may use only local models, if there is one."""
    if not context.lock.public:
        return _LocalRestriction("lock", f"{context.lock.level} turn ({context.lock.rule}): stays local")
    requested_model = context.requested_model
    is_local_name = requested_model not in MODEL_ALIASES and config.models_by_name[requested_model].is_local
    if requested_model == "local" or is_local_name:
        return _LocalRestriction("wish", f"the client asked for {requested_model}")
    if "local" in signals.intents:
        return _LocalRestriction("intent", "the owner asked to stay local")
    # A correction needs only the owner's previous request. Any other follow-up needs the previous reply.
    needs_withheld_reply = context.reply_withheld and signals.leans_on_reply
    lacks_context = context.request_withheld if signals.misses else needs_withheld_reply
    if lacks_context:
        return _LocalRestriction("withheld", "a follow-up to a message that the cloud may not see: stays local")
    return None


def _reorder_by_availability(plan: Plan, context: RoutingContext) -> Plan:
    """Move the models in cooldown to the end, and the model that began this turn to the front."""
    pinned_model = context.last_model if context.mid_turn else None
    steps = tuple(
        sorted(plan.steps, key=lambda step: (step.model in context.models_in_cooldown, step.model != pinned_model))
    )
    if steps[:1] == plan.steps[:1]:
        return replace(plan, steps=steps)
    displaced_model = plan.steps[0].model
    if displaced_model in context.models_in_cooldown:
        return replace(plan, steps=steps, reason=f"{plan.reason}; {displaced_model} is resting after failures")
    return replace(plan, steps=steps, reason=f"{plan.reason}; {pinned_model} holds this turn")


class _Planner:
    """Orders the steps that are available to one turn."""

    def __init__(self, signals: Signals, context: RoutingContext, config: Config, *, local_only: bool) -> None:
        self._signals = signals
        self._context = context
        self._config = config
        self._routing = config.routing
        self._local_only = local_only
        self.score = compute_score(signals, config.routing.weights)
        self._route_name = self._select_route()
        self._default_steps = self._expand_route(self._route_name) or self._expand_route("local")

    def plan_explicit_request(self) -> Plan | None:
        """Return the plan for a cloud or named model that the client or the owner asked for."""
        requested_model = self._context.requested_model
        if requested_model not in ("auto", "local"):
            plan = self._plan_models([requested_model], "wish", f"the client asked for {requested_model}")
            if plan:
                return plan
        intents = self._signals.intents
        # If Claude is a worker of `delegate_work`, it takes a sub-task, and the turn itself is routed as usual.
        if "claude" in intents and not self._has_claude_worker():
            chat_models = self._config.chat_models.values()
            claude_names = [model.name for model in chat_models if "claude" in model.model.lower()]
            return self._plan_models([*claude_names, "cloud"], "intent", "the owner asked for Claude")
        if "cloud" in intents:
            return self._plan_models(["cloud"], "intent", "the owner asked for the cloud")
        return None

    def plan_automatically(self, escalation_level: int) -> Plan:
        """Return the plan from the configured rules, the advisor, the score and `escalation_level`."""
        if self._routing.mode == "disabled":
            return Plan(self._default_steps, "disabled", "routing is disabled: models are tried in order")
        decision = find_matching_decision(self._routing.decisions, self._signals)
        rule_plan = self._plan_decision(decision) if decision else None
        if decision and rule_plan and decision.conditions:
            return rule_plan
        plan = self._plan_advised_model() or rule_plan or self._plan_light_tier() or self._plan_by_score()
        return self._escalate(plan, escalation_level) if escalation_level and plan.steps else plan

    def _select_route(self) -> str:
        route_name = self._routing.categories[self._signals.category]
        if self._context.lock.public:
            return route_name
        if route_name == "local" or self._routing.routes[route_name].ceiling == "public":
            return "private"
        return route_name

    def _has_claude_worker(self) -> bool:
        delegation = self._config.tools.delegate_work
        if delegation is None:
            return False
        worker_names = delegation.workers or self._config.models_by_name
        return any(not self._config.models_by_name[name].is_chat_model for name in worker_names)

    def _plan_decision(self, decision: Decision) -> Plan | None:
        plan = self._plan_models(decision.model_refs, "rule", f"decision `{decision.name}` matched")
        return replace(plan, decision=decision.name) if plan else None

    def _plan_advised_model(self) -> Plan | None:
        model = self._signals.advised_model
        return self._plan_models([model], "advisor", f"the outside classifier chose {model}") if model else None

    def _plan_light_tier(self) -> Plan | None:
        light_tier = self._routing.light
        signals = self._signals
        is_small_talk = signals.fresh and signals.category == "chat" and self.score < self._routing.threshold
        if light_tier is None or not is_small_talk or signals.confidence < light_tier.min_confidence:
            return None
        reason = "fresh small talk goes to the light tier"
        return self._plan_models([light_tier.model], "light", reason, fallback_steps=self._default_steps)

    def _plan_by_score(self) -> Plan:
        threshold = self._routing.threshold
        summary = f"{self._signals.category}, score {self.score:.2f}"
        if self.score < threshold:
            return Plan(self._demote_light_model(self._default_steps), "score", f"{summary} is under {threshold:g}")
        if all(step.location == "local" for step in self._default_steps):
            return Plan(self._default_steps, "score", f"{summary}, and route `{self._route_name}` has no cloud model")
        cloud_first = sorted(self._default_steps, key=lambda step: step.location == "local")
        return Plan(tuple(cloud_first), "score", f"{summary} reaches {threshold:g}")

    def _demote_light_model(self, steps: tuple[PlanStep, ...]) -> tuple[PlanStep, ...]:
        """Move the light model behind the other local models, but not behind the cloud models that follow them."""
        light_model = self._routing.light.model if self._routing.light else None
        local_end = max((index for index, step in enumerate(steps) if step.location == "local"), default=0) + 1
        return (*sorted(steps[:local_end], key=lambda step: step.model == light_model), *steps[local_end:])

    def _escalate(self, plan: Plan, level: int) -> Plan:
        ladder_names = self._routing.escalation.ladder or ["local", "cloud"]
        ladder = [step.model for step in self._resolve_steps(ladder_names)]
        ranks = {model: rank for rank, model in enumerate(ladder)}
        last_model_rank = ranks.get(self._context.last_model or "", -1)
        if level == 1 and not self._context.mid_turn and last_model_rank >= 0:
            base_rank = last_model_rank
        else:
            base_rank = ranks.get(plan.steps[0].model, -1)
        # A second correction raises the effort on the model that the first one selected.
        target_rank = min(max(base_rank + 1, last_model_rank), len(ladder) - 1)
        trigger = "a miss" if level == 1 else "another miss"
        reason = f"{trigger}: escalation level {level}"
        escalated_plan = self._plan_models(ladder[target_rank:], "escalation", reason, fallback_steps=plan.steps)
        return escalated_plan or replace(plan, reason=reason)

    def _plan_models(
        self, names: list[str], cause: str, reason: str, fallback_steps: tuple[PlanStep, ...] = ()
    ) -> Plan | None:
        """Return a plan that tries `names`, then `fallback_steps` or else the local models. None if none resolves."""
        steps = self._resolve_steps(names)
        if not steps:
            return None
        steps += fallback_steps or [step for step in self._get_reachable_steps() if step.location == "local"]
        return Plan(_deduplicate_steps(steps), cause, reason)

    def _resolve_steps(self, names: list[str]) -> list[PlanStep]:
        """Return the steps for `names`. A model keeps the route by which this turn would reach it."""
        reachable_steps = self._get_reachable_steps()
        steps_by_model = {step.model: step for step in reachable_steps}
        steps: list[PlanStep] = []
        for name in names:
            if name in MODEL_ALIASES:
                steps += [step for step in reachable_steps if step.location == name]
            elif (model := self._config.chat_models.get(name)) and (model.is_local or not self._local_only):
                route_name = model.location if self._context.lock.public else "private"
                steps.append(steps_by_model.get(name) or PlanStep(name, model.location, route_name))
        return steps

    def _get_reachable_steps(self) -> tuple[PlanStep, ...]:
        return _deduplicate_steps([*self._default_steps, *self._expand_route("cloud")])

    def _expand_route(self, first_route_name: str) -> tuple[PlanStep, ...]:
        """Return the steps of a route, then those of each route that it falls back on. A private turn has none."""
        is_public = self._context.lock.public
        route_name: str | None = first_route_name if is_public or first_route_name == self._route_name else "private"
        steps: list[PlanStep] = []
        visited_names = set()
        while route_name and route_name not in visited_names:
            visited_names.add(route_name)
            route = self._routing.routes[route_name]
            for model in self._config.resolve_models(route.models):
                if model.is_local or not self._local_only:
                    steps.append(PlanStep(model.name, model.location, route_name))
            route_name = route.fallback if is_public else None
        return _deduplicate_steps(steps)


def _deduplicate_steps(steps: Iterable[PlanStep]) -> tuple[PlanStep, ...]:
    """Return the first step of each model, in order."""
    steps_by_model: dict[str, PlanStep] = {}
    for step in steps:
        steps_by_model.setdefault(step.model, step)
    return tuple(steps_by_model.values())
