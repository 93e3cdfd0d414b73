"""The `decide` node."""

from ivy_router.nodes.context import RunContext
from ivy_router.routing.plan import make_plan
from ivy_router.state.turn import TurnState


async def decide(state: TurnState, context: RunContext) -> TurnState:
    """Make a plan from the signals, and start at its first step."""
    plan = make_plan(state["signals"], state["situation"], context.services.config)
    return {"plan": plan, "step": 0, "setbacks": (), "attempt_failed": False, "outcome": None}
