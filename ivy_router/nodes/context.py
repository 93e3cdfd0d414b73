"""The dependencies that every node receives beside the state."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from ivy_router.config.schema import Config
from ivy_router.egress.billing import BudgetMeter, ConfigCheck, get_tracked_receipts
from ivy_router.hosts.base import HostProfile
from ivy_router.privacy.gate import Gate
from ivy_router.privacy.labeller import Labeller
from ivy_router.privacy.scanner import TextScanner
from ivy_router.providers.base import Provider
from ivy_router.routing.health import HealthTracker
from ivy_router.routing.signals import SignalExtractor
from ivy_router.state.records import LabelStore
from ivy_router.state.reply import OutputSink
from ivy_router.state.request import ChatRequest
from ivy_router.state.turn import TurnState
from ivy_router.tools.history import ToolHistory
from ivy_router.tools.policy import ToolCallValidator
from ivy_router.tools.registry import ToolRegistry
from ivy_router.workspace.engine import Workspace


@dataclass(frozen=True, slots=True, repr=False)
class Services:
    """Built for one version of the config, and shared by every run that starts under it."""

    config: Config
    get_config_error_code: ConfigCheck  # returns a code if `config` is invalid on disk or has been replaced
    hosts: tuple[HostProfile, ...]
    scanner: TextScanner
    labeller: Labeller
    label_store: LabelStore
    gate: Gate
    signals: SignalExtractor
    providers: dict[str, Provider]
    health: HealthTracker
    budget_meter: BudgetMeter
    call_validator: ToolCallValidator
    workspace: Workspace
    tools: ToolRegistry
    tool_history: ToolHistory

    def get_host_profile(self, request: ChatRequest) -> HostProfile:
        """Return the profile of the client that sent `request`."""
        return next(host for host in self.hosts if host.matches_request(request))


@dataclass(slots=True, repr=False)
class RunContext:
    """The context of one run of the graph. A `dry` run stops before any send, and spends and records nothing."""

    services: Services
    sink: OutputSink | None = None
    dry: bool = False
    # The run's result, which is also set if a node raises or is cancelled. No node reads it.
    last_state: TurnState = field(default_factory=TurnState)

    @property
    def trail(self) -> list[tuple[str, float]]:
        """Each node that has run in this turn, and its duration in seconds."""
        return [(node_name, seconds) for node_name, seconds in self.last_state.get("trail", ())]


type NodeFunction = Callable[[TurnState, RunContext], Awaitable[TurnState]]


def is_turn_budget_spent(state: TurnState, services: Services) -> bool:
    """Return whether the turn has used `budgets.cloud_calls_per_turn`.

    Each reply from an earlier request of the turn counts as one cloud call.
    """
    hidden_messages = state["loop"].hidden_messages if "loop" in state else ()
    hidden_reply_count = sum(message["role"] == "assistant" for message in hidden_messages)
    earlier_reply_count = max(state["labelling"].transcript.reply_count - hidden_reply_count, 0)
    # The receipts of the running node reach the state only when it returns.
    receipts = (*state.get("sent", ()), *get_tracked_receipts())
    channels = services.gate.channels
    cloud_call_count = sum(
        receipt.channel not in channels or "cloud_calls" in channels[receipt.channel].counters for receipt in receipts
    )
    return earlier_reply_count + cloud_call_count >= services.config.budgets.cloud_calls_per_turn
