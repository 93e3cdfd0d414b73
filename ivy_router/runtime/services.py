"""Builds the services for one version of the config."""

from collections.abc import Callable
from dataclasses import dataclass

from ivy_router.config.models import ModelConfig
from ivy_router.config.schema import Config
from ivy_router.egress.billing import ConfigCheck
from ivy_router.hosts.registry import HOST_PROFILES
from ivy_router.nodes.context import Services
from ivy_router.privacy.gate import Gate
from ivy_router.privacy.labeller import Labeller
from ivy_router.privacy.scanner import TextScanner
from ivy_router.providers.base import Provider
from ivy_router.providers.registry import build_provider
from ivy_router.routing.advisors import build_advisor, build_advisor_channels
from ivy_router.routing.classifier import RequestClassifier
from ivy_router.routing.follow_ups import FollowUpClassifier
from ivy_router.routing.health import HealthTracker
from ivy_router.routing.signals import SignalExtractor
from ivy_router.runtime.config_checks import ConfigCheckedGate
from ivy_router.runtime.resources import Resources
from ivy_router.state.records import LabelStore
from ivy_router.store.budgets import RateLimiter
from ivy_router.tools.channels import build_tool_channels
from ivy_router.tools.client import ToolClient
from ivy_router.tools.history import ToolHistory
from ivy_router.tools.policy import ToolCallValidator
from ivy_router.tools.registry import ToolRegistry, ToolStub
from ivy_router.workspace.engine import Workspace


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceOverrides:
    """Replacements for the services that send or record. None keeps the real one. The gate cannot be replaced."""

    wrap_provider: Callable[[Provider], Provider] | None = None
    tool_stub: ToolStub | None = None
    label_store: LabelStore | None = None
    health: HealthTracker | None = None
    tool_history: ToolHistory | None = None
    signal_models: tuple[RequestClassifier, FollowUpClassifier] | None = None
    has_advisor: bool = True


NO_OVERRIDES = ServiceOverrides()


def build_services(
    config: Config,
    resources: Resources,
    scanner: TextScanner,
    get_config_error_code: ConfigCheck,
    previous: Services | None = None,
    overrides: ServiceOverrides = NO_OVERRIDES,
) -> Services:
    """Build the services for `config`, without I/O. They share with `previous` all state that is still valid.

    `scanner` caches scan results, so it must be a new one if the privacy config or the weights have changed.
    """
    http = resources.http
    credentials = resources.credentials
    providers = {
        model.name: _get_provider(model, resources, previous) for model in config.models if model.is_chat_model
    }
    gate = _get_gate(config, providers, scanner, get_config_error_code, previous)
    if overrides.wrap_provider:
        providers = {name: overrides.wrap_provider(provider) for name, provider in providers.items()}
    label_store = overrides.label_store or resources.label_store
    labeller = Labeller(scanner, label_store, config.privacy)
    advisor = build_advisor(config, gate, labeller, http, providers, credentials) if overrides.has_advisor else None
    signals = SignalExtractor(config.routing, advisor)
    signals.models = overrides.signal_models
    if signals.models is None and previous and previous.scanner is scanner:
        signals.models = previous.signals.models
    tool_client = ToolClient(gate, labeller, http, providers, RateLimiter(resources.database), credentials)
    return Services(
        config=config,
        get_config_error_code=get_config_error_code,
        hosts=HOST_PROFILES,
        scanner=scanner,
        labeller=labeller,
        label_store=label_store,
        gate=gate,
        signals=signals,
        providers=providers,
        health=overrides.health or _build_health_tracker(config, previous),
        budget_meter=http.budget_meter,
        call_validator=ToolCallValidator(gate, labeller, config.privacy),
        workspace=_get_workspace(config, resources, scanner, previous),
        tools=ToolRegistry(config, tool_client, overrides.tool_stub),
        tool_history=overrides.tool_history or (previous.tool_history if previous else ToolHistory()),
    )


def _get_provider(model: ModelConfig, resources: Resources, previous: Services | None) -> Provider:
    """Reuse the provider of an unchanged model, with its thinking signatures and its loaded weights."""
    if previous and previous.config.models_by_name.get(model.name) == model:
        return previous.providers[model.name]
    return build_provider(model, resources.http, resources.credentials)


def _get_gate(
    config: Config,
    providers: dict[str, Provider],
    scanner: TextScanner,
    get_config_error_code: ConfigCheck,
    previous: Services | None,
) -> Gate:
    """Reuse the gate within one version of the config, which `get_config_error_code` identifies."""
    if previous and previous.get_config_error_code is get_config_error_code:
        return previous.gate
    model_channels = [provider.channel for provider in providers.values()]
    channels = [*model_channels, *build_tool_channels(config), *build_advisor_channels(config)]
    return ConfigCheckedGate(scanner, channels, get_config_error_code)


def _get_workspace(config: Config, resources: Resources, scanner: TextScanner, previous: Services | None) -> Workspace:
    """Reuse the workspace index unless a section that it reads has changed."""
    if previous and previous.scanner is scanner:
        old_config = previous.config
        if old_config.workspace == config.workspace and old_config.context == config.context:
            return previous.workspace
    return Workspace(config, resources.state_directory, scanner)


def _build_health_tracker(config: Config, previous: Services | None) -> HealthTracker:
    """Share the servers of unchanged models by reference, to keep the updates of runs in flight on `previous`."""
    health = HealthTracker(config.models)
    for model in config.models:
        if previous and previous.config.models_by_name.get(model.name) == model:
            health.servers[model.name] = previous.health.servers[model.name]
    return health
