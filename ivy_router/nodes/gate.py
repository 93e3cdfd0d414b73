"""The `gate` node: the only source of the `Cleared` that `call` sends. It has no side effects."""

from ivy_router.nodes.context import RunContext, Services, is_turn_budget_spent
from ivy_router.state.channels import Denied
from ivy_router.state.clearance import Cleared
from ivy_router.state.errors import BudgetSpentError, StoreError
from ivy_router.state.plan import FailedAttempt
from ivy_router.state.turn import PreparedRequest, TurnState, get_current_step, record_failure


async def gate(state: TurnState, context: RunContext) -> TurnState:
    """Clear the prepared request, or record the denial."""
    prepared_request = state["draft"]
    if prepared_request is None:
        return {"cleared": None}
    services = context.services
    step = get_current_step(state)
    verdict = await clear_request(prepared_request, state, services)
    if isinstance(verdict, Denied):
        return record_failure(state, FailedAttempt(step.model, "gate", verdict.rule))
    try:
        if step.location == "cloud" and is_turn_budget_spent(state, services):
            raise BudgetSpentError("turn")
        if context.dry:  # a live run checks the daily budgets when it reserves them
            await services.budget_meter.require_budget(verdict, output_tokens=state["request"].max_output_tokens)
    except (BudgetSpentError, StoreError) as error:
        return record_failure(state, FailedAttempt(step.model, "call", error.code))
    return {"cleared": verdict}


async def clear_request(prepared_request: PreparedRequest, state: TurnState, services: Services) -> Cleared | Denied:
    """Return the gate's verdict on sending `prepared_request` to the model of the current attempt."""
    model = get_current_step(state).model
    signatures = services.providers[model].get_issued_signatures(prepared_request.view.messages)
    return await services.gate.clear(prepared_request.payload, model, state["labelling"], issued=signatures)
