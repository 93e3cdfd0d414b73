"""The `fallback` node. Every retry and every change of model passes it, and then `assemble` and `gate` again."""

import asyncio
from dataclasses import replace

from ivy_router.config.schema import Config
from ivy_router.nodes.context import RunContext
from ivy_router.routing.fallback import select_next_attempt
from ivy_router.routing.plan import make_plan
from ivy_router.state.turn import TurnState


async def fallback(state: TurnState, context: RunContext) -> TurnState:
    """Select the next attempt, and wait for its backoff. An index past the last step means that none is left."""
    failures = state["setbacks"]
    services = context.services
    if not failures:  # the plan has no step to try
        return {"step": len(state["plan"].steps)}
    if failures[-1].stage == "gate" and _has_turn_become_private(state):
        return _replan_as_private(state, services.config)
    step_index, delay_seconds = select_next_attempt(state["plan"], state["step"], failures, services.config)
    if not context.dry:
        services.health.record_failure(failures[-1])
        await asyncio.sleep(delay_seconds)
    return {"step": step_index, "attempt_failed": False}


def _has_turn_become_private(state: TurnState) -> bool:
    """Return whether the second stage found the turn private after the plan was made."""
    request_labels = state["labelling"]
    return state["situation"].lock.public and not request_labels.turn.public and not request_labels.error_code


def _replan_as_private(state: TurnState, config: Config) -> TurnState:
    """Make a plan with the route and the tools of a private turn, without the models that have failed."""
    routing_context = replace(state["situation"], lock=state["labelling"].turn)
    plan = make_plan(state["signals"], routing_context, config)
    failed_models = {failure.model for failure in state["setbacks"]}
    steps = tuple(step for step in plan.steps if step.model not in failed_models)
    return {"situation": routing_context, "plan": replace(plan, steps=steps), "step": 0, "attempt_failed": False}
