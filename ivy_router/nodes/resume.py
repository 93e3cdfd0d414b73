"""Recomputes the `DerivedState` keys for the first node of a resumed run.

A checkpoint can be old or edited. The labels, the payload and the clearance are therefore always computed again from
its `request`, under the current config and label store.
"""

from ivy_router.nodes.assemble import assemble, refine_labels
from ivy_router.nodes.classify import label_request
from ivy_router.nodes.context import RunContext, Services
from ivy_router.nodes.gate import clear_request, gate
from ivy_router.state.clearance import Cleared
from ivy_router.state.errors import BadRequestError
from ivy_router.state.messages import get_call_name
from ivy_router.state.turn import TurnState, apply_update


async def restore_labels(state: TurnState, context: RunContext) -> TurnState:
    """Recompute `labelling`. Raise `BadRequestError` if the checkpoint does not match the config."""
    services = context.services
    validate_checkpoint(state, services)
    request_labels = await label_request(state["request"], context)
    for failure in state.get("setbacks", ()):  # each earlier attempt refined the labels for its model
        location = services.config.models_by_name[failure.model].location
        request_labels = await refine_labels(request_labels, location, services)
    return {"labelling": request_labels, "draft": None, "cleared": None}


async def restore_draft(state: TurnState, context: RunContext) -> TurnState:
    """Recompute `labelling` and `draft`. The update holds a failure if `assemble` now fails."""
    update = await restore_labels(state, context)
    if state.get("attempt_failed"):
        return update
    return apply_update(update, await assemble(apply_update(state, update), context))


async def restore_clearance(state: TurnState, context: RunContext) -> TurnState:
    """Recompute `labelling`, `draft` and `cleared`. The update holds a failure if the gate now denies."""
    update = await restore_draft(state, context)
    return apply_update(update, await gate(apply_update(state, update), context))


async def restore_model_context(state: TurnState, context: RunContext) -> TurnState:
    """Recompute the view and the masks of the model that wrote the pending tool calls.

    That model has already answered, so no budget is checked and no failure is recorded.
    """
    if state["loop"].direct:
        validate_checkpoint(state, context.services)
        return {}
    restored = await restore_draft(state, context)
    prepared_request = restored["draft"]
    update: TurnState = {"labelling": restored["labelling"], "draft": prepared_request, "cleared": None}
    if prepared_request:
        verdict = await clear_request(prepared_request, apply_update(state, update), context.services)
        if isinstance(verdict, Cleared):
            update["cleared"] = verdict
    return update


def validate_checkpoint(state: TurnState, services: Services) -> None:
    """Raise `BadRequestError` if `state` names a model, location, route or tool that the config does not have.

    The location selects the view, so a cloud model that is planned as local would be offered the private history.
    """
    config = services.config
    steps = state["plan"].steps if "plan" in state else ()
    pending_calls = state["loop"].pending if "loop" in state else ()
    validity_by_key = {
        "plan": all(
            step.model in config.chat_models
            and step.location == config.chat_models[step.model].location
            and step.route in config.routing.routes
            for step in steps
        ),
        "setbacks": all(failure.model in config.chat_models for failure in state.get("setbacks", ())),
        "loop": all(get_call_name(call) in services.tools.names for call in pending_calls),
    }
    for key, is_valid in validity_by_key.items():
        if not is_valid:
            raise BadRequestError(f"The state key `{key}` does not match the current config. Start a new run.")
