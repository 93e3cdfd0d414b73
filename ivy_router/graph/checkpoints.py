"""A checkpointer that keeps values as objects. LangGraph's serializer turns tuples into lists and errors into text."""

from copy import deepcopy
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver

from ivy_router.graph.channels import DerivedValues
from ivy_router.state.clearance import Cleared


class _ReferenceSerializer:
    """Stores references, since nodes never mutate a value. The dicts are LangGraph's own, and it does mutate them."""

    def __init__(self) -> None:
        self._values: list[Any] = []

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        if isinstance(obj, Cleared | DerivedValues):
            raise TypeError(f"A {type(obj).__name__} must not be checkpointed.")
        self._values.append(deepcopy(obj) if isinstance(obj, dict) else obj)
        return "reference", b"%d" % (len(self._values) - 1)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        _, index = data
        value = self._values[int(index)]
        return deepcopy(value) if isinstance(value, dict) else value


def create_memory_saver() -> InMemorySaver:
    """Create a checkpointer whose values keep their types and their identity."""
    return InMemorySaver(serde=_ReferenceSerializer())
