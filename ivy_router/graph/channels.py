"""Converts between the values of LangGraph's channels and the `TurnState` that nodes receive."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, cast

from langgraph.channels import UntrackedValue
from langgraph.types import Overwrite
from pydantic import TypeAdapter, ValidationError

from ivy_router.state.channels import SendReceipt, ToolRun
from ivy_router.state.errors import BadRequestError
from ivy_router.state.plan import FailedAttempt, Plan, RoutingContext
from ivy_router.state.reply import Reply
from ivy_router.state.request import parse_request
from ivy_router.state.signals import Signals
from ivy_router.state.turn import ACCUMULATED_KEYS, CheckpointState, DerivedState, ToolLoop, TurnState

DERIVED_CHANNEL = "derived"
CHECKPOINT_KEYS = tuple(CheckpointState.__annotations__)
_DERIVED_KEYS = tuple(DerivedState.__annotations__)
_THREAD_KEYS = ("messages", "model")
# A serializer with an allow-list, and a server's state editor, give these values back as plain JSON.
_VALUE_TYPES: dict[str, Any] = {
    "signals": Signals,
    "situation": RoutingContext,
    "plan": Plan,
    "setbacks": tuple[FailedAttempt, ...],
    "loop": ToolLoop,
    "outcome": Reply,
    "sent": list[SendReceipt],
    "failures": list[FailedAttempt],
    "tool_runs": list[ToolRun],
}


class DerivedValues:
    """Carries the `DerivedState` keys between nodes.

    An untracked channel is never checkpointed, but debug streams and callbacks still receive each node's input and
    output, and a server serializes any dict or dataclass in them. This class is neither.
    """

    __slots__ = ("_values",)

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._values = {key: state[key] for key in _DERIVED_KEYS if key in state}

    def get_values(self) -> Mapping[str, Any]:
        """Return the values by state key."""
        return self._values

    def __repr__(self) -> str:
        return "DerivedValues()"


class GraphState(CheckpointState, total=False):
    """The graph's channels."""

    derived: Annotated[DerivedValues, UntrackedValue]


def has_derived_values(channels: Mapping[str, Any]) -> bool:
    """Return whether an earlier node of this run, and not of an interrupted one, computed the derived keys."""
    return isinstance(channels.get(DERIVED_CHANNEL), DerivedValues)


def read_channels(channels: Mapping[str, Any]) -> TurnState:
    """Return the state in `channels`. Raise `BadRequestError` if a value is JSON of the wrong shape."""
    state: dict[str, Any] = {}
    for key in CHECKPOINT_KEYS:
        value = channels.get(key)
        if value is not None:
            state[key] = _parse_value(key, value) if _is_plain_json(value) else value
    if has_derived_values(channels):
        state.update(channels[DERIVED_CHANNEL].get_values())
    return cast(TurnState, state)


def build_channel_update(update: TurnState, updated_state: TurnState) -> dict[str, Any]:
    """Return the channel writes for a node's `update`, which produced `updated_state`."""
    writes: dict[str, Any] = {key: value for key, value in update.items() if key not in _DERIVED_KEYS}
    if len(writes) != len(update):
        writes[DERIVED_CHANNEL] = DerivedValues(updated_state)
    return writes


def build_turn_reset() -> dict[str, Any]:
    """Return the channel writes that clear the state of a thread's previous turn."""
    return {
        key: Overwrite([]) if key in ACCUMULATED_KEYS else None for key in CHECKPOINT_KEYS if key not in _THREAD_KEYS
    }


def _is_plain_json(value: object) -> bool:
    if isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, dict)


def _parse_value(key: str, value: Any) -> object:
    try:
        if key == "request":
            return parse_request(value["body"], _get_adapter(dict[str, str]).validate_python(value.get("headers", {})))
        return _get_adapter(_VALUE_TYPES[key]).validate_python(value)
    except KeyError, TypeError, ValidationError:
        raise BadRequestError(f"The state key `{key}` has an invalid value of type {type(value).__name__}.") from None


@cache
def _get_adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)
