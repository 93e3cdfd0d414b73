"""The stubs that replace, in a simulated run, every service that would send, spend or record."""

from collections import Counter
from collections.abc import AsyncGenerator, Collection
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import orjson

from ivy_router.egress.billing import BudgetMeter, build_receipt, record_receipt
from ivy_router.nodes.context import Services
from ivy_router.providers.base import Provider
from ivy_router.providers.stub import StubProvider
from ivy_router.replay.outcomes import Answers, Calls, Fails, Script, StubOutcome, get_scripted_outcome
from ivy_router.routing.health import HealthTracker
from ivy_router.runtime import RouterRuntime, ServiceOverrides
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.messages import ToolCall, generate_call_id
from ivy_router.state.records import ConversationRecord, LabelLookup, LabelRecord, LabelStore
from ivy_router.state.reply import Delta, StreamEnd
from ivy_router.state.tool_calls import ToolCallContext, ToolError, ToolResult
from ivy_router.tools.history import ToolHistory


@dataclass(slots=True, repr=False)
class SimulationState:
    """What a simulated turn changes in the services. Each step keeps a copy, so that a fork restores it too."""

    health: HealthTracker
    tool_history: ToolHistory
    call_counts: Counter[str] = field(default_factory=Counter)  # By model or tool.
    records: dict[int, LabelRecord] = field(default_factory=dict)
    conversations: dict[int, ConversationRecord] = field(default_factory=dict)

    @classmethod
    def create(cls, services: Services, previous: Self | None) -> Self:
        """Return the state at the start of a turn. `previous` is the state after the simulated turn before it."""
        if previous:
            return replace(previous, health=services.health, call_counts=Counter()).copy()
        return cls(services.health, services.tool_history).copy()

    def copy(self) -> Self:
        """Return an independent copy."""
        return replace(
            self,
            health=deepcopy(self.health),
            tool_history=self.tool_history.copy(),
            call_counts=self.call_counts.copy(),
            records=self.records.copy(),
            conversations=self.conversations.copy(),
        )

    def take_outcome(self, script: Script, name: str) -> StubOutcome:
        """Return the outcome that `script` gives for the next call to the model or tool `name`."""
        outcome = get_scripted_outcome(script, name, self.call_counts[name])
        self.call_counts[name] += 1
        return outcome


def build_simulated_services(runtime: RouterRuntime, script: Script, simulation: SimulationState) -> Services:
    """Return services with the real detectors, gate and payloads, which read the store and never write to it."""
    services = runtime.services
    overrides = ServiceOverrides(
        wrap_provider=lambda provider: _ScriptedProvider(provider, services.budget_meter, script, simulation),
        tool_stub=partial(_get_scripted_tool_result, script, simulation),
        label_store=_SimulatedLabelStore(services.label_store, simulation),
        health=simulation.health,
        tool_history=simulation.tool_history,
        has_advisor=False,
    )
    return runtime.build_services(overrides)


def build_live_services(runtime: RouterRuntime, script: Script, simulation: SimulationState) -> Services:
    """Return the real services, in which the models in `script` fail without a call and without a cooldown."""
    services = runtime.services
    if not script:
        return services

    def wrap_provider(provider: Provider) -> Provider:
        if provider.config.name not in script:
            return provider
        return _ScriptedProvider(provider, services.budget_meter, script, simulation, issues_receipts=False)

    return runtime.build_services(ServiceOverrides(wrap_provider=wrap_provider, health=simulation.health))


class _ScriptedProvider(StubProvider):
    """Replies as `script` says. Its receipts make a simulated call count against the turn's budget."""

    def __init__(
        self,
        provider: Provider,
        budget_meter: BudgetMeter,
        script: Script,
        simulation: SimulationState,
        *,
        issues_receipts: bool = True,
    ) -> None:
        super().__init__(provider)
        self._budget_meter = budget_meter
        self._script = script
        self._simulation = simulation
        self._issues_receipts = issues_receipts

    async def stream(
        self, cleared: Cleared, *, server_index: int = 0, output_tokens: int | None = None
    ) -> AsyncGenerator[Delta | StreamEnd]:
        await self._budget_meter.require_budget(cleared, output_tokens=output_tokens)
        if self._issues_receipts:
            record_receipt(build_receipt(cleared))
        match self._simulation.take_outcome(self._script, cleared.channel.name):
            case Answers(text):
                yield Delta(text)
                yield StreamEnd()
            case Calls(tool, arguments):
                call: ToolCall = {
                    "id": generate_call_id(),
                    "type": "function",
                    "function": {"name": tool, "arguments": orjson.dumps(arguments).decode()},
                }
                yield StreamEnd("tool_calls", [call])
            case Fails() as failure:
                yield Delta(failure.after)
                raise failure.error


def _get_scripted_tool_result(
    script: Script, simulation: SimulationState, tool_name: str, channel: str, call_context: ToolCallContext
) -> ToolResult:
    outcome = simulation.take_outcome(script, tool_name)
    if isinstance(outcome, Fails):
        raise ToolError(ErrorCode.FAILED, outcome.error.code, service=channel)
    assert isinstance(outcome, Answers), "`build_script` rejects Calls for a tool"
    return ToolResult(
        outcome.text, channel, generated_text=outcome.text, context_label=call_context.request_labels.turn
    )


class _SimulatedLabelStore:
    """Reads from `store` and `simulation`, and writes only to `simulation`."""

    def __init__(self, store: LabelStore, simulation: SimulationState) -> None:
        self._store = store
        self._simulation = simulation

    async def flush_pending(self) -> None:
        """Do nothing, since no write is ever queued."""

    async def look_up_labels(self, keys: Collection[int], conversation: int | None) -> LabelLookup:
        stored = await self._store.look_up_labels(keys, conversation)
        requested_keys = {*keys, conversation}
        simulated_records = {key: record for key, record in self._simulation.records.items() if key in requested_keys}
        simulated_conversation = None if conversation is None else self._simulation.conversations.get(conversation)
        return replace(
            stored,
            records=_merge_records(stored.records, simulated_records),
            conversation=simulated_conversation or stored.conversation,
        )

    async def save_labels(self, records: dict[int, LabelRecord], conversation: ConversationRecord | None) -> None:
        self._simulation.records = _merge_records(self._simulation.records, records)
        if conversation:
            self._simulation.conversations[conversation.key] = conversation


def _merge_records(old: dict[int, LabelRecord], new: dict[int, LabelRecord]) -> dict[int, LabelRecord]:
    """Merge as the store does, where a label can rise and never fall."""
    return old | {key: record for key, record in new.items() if key not in old or record.label >= old[key].label}
