"""The root of the config schema, and the invariants that span its sections."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from ivy_router.config.base import AbsolutePath, Name, Section
from ivy_router.config.budgets import BudgetsConfig
from ivy_router.config.context import ContextConfig
from ivy_router.config.defenseclaw import convert_routing_block
from ivy_router.config.models import ModelConfig
from ivy_router.config.privacy import PrivacyConfig
from ivy_router.config.routing import RoutingConfig
from ivy_router.config.server import JournalConfig, ServerConfig
from ivy_router.config.tools import ToolsConfig
from ivy_router.config.validation import KeyPath, ValidationIssue, raise_for_issues, suggest_closest

# Each flag would let the Claude CLI read or run something that the gate has not checked, or override one of its limits.
_FORBIDDEN_CLAUDE_FLAGS = frozenset(
    """--tools --allowedTools --allowed-tools --mcp-config --add-dir --settings --setting-sources --plugin-dir
    --plugin-url --agent --agents --continue -c --resume -r --file --system-prompt-file --append-system-prompt-file
    --chrome --ide --bare --model --fallback-model --max-budget-usd --output-format --input-format
    --dangerously-skip-permissions""".split()
)


def _validate_database_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "postgresql":
        raise ValueError("expected postgresql://user@host/database; omit this key to use SQLite")
    if parts.password or "password=" in parts.query:
        raise ValueError("the URL must not contain a password; store it with `ivy-router keys set PGPASSWORD`")
    return url


class Config(Section):
    """ivy-router's config. Keys that start with `_` are comments."""

    models: list[ModelConfig] = Field(min_length=1)
    """The models, in cascade order within each location. At least one is required, here or in a pasted DefenseClaw
    block."""
    embeddings: Name | None = None
    """The local model that serves `/v1/embeddings`. It is not used for chat. Defaults to the built-in encoder."""
    routing: RoutingConfig = Field(default_factory=RoutingConfig)
    """Model selection for each turn. DefenseClaw's `routing:` block may be pasted here."""
    privacy: PrivacyConfig = Field(default_factory=PrivacyConfig)
    """Additions to the built-in privacy rules, and an allow list for their false positives."""
    budgets: BudgetsConfig = Field(default_factory=BudgetsConfig)
    """Limits on cloud usage. Once a limit is reached, local models answer."""
    tools: ToolsConfig = Field(default_factory=ToolsConfig)
    """The router's built-in tools. Each is disabled unless it is listed here."""
    workspace: AbsolutePath | None = None
    """The directory that contains the agent's Markdown files."""
    context: ContextConfig = Field(default_factory=ContextConfig)
    """Selection of the workspace text that is added to a message."""
    store: Annotated[str, AfterValidator(_validate_database_url)] | None = None
    """A PostgreSQL URL. Defaults to SQLite in the state directory."""
    journal: JournalConfig = Field(default_factory=JournalConfig)
    """The content-free record of each turn."""
    server: ServerConfig = Field(default_factory=ServerConfig)
    """The listen address and request limits of `serve`."""

    @model_validator(mode="before")
    @classmethod
    def _convert_defenseclaw_block(cls, data: Any) -> Any:
        return convert_routing_block(data) if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _validate_invariants(self) -> Self:
        raise_for_issues("invariant", _check_invariants(self))
        return self

    @cached_property
    def models_by_name(self) -> dict[str, ModelConfig]:
        """All configured models, by name."""
        return {model.name: model for model in self.models}

    @cached_property
    def chat_models(self) -> dict[str, ModelConfig]:
        """The models that can answer a turn, by name."""
        return {model.name: model for model in self.models if model.is_chat_model and model.name != self.embeddings}

    def resolve_models(self, references: list[str]) -> list[ModelConfig]:
        """Return the chat models that `references` name. `local` and `cloud` expand to all models of that location."""
        models = self.chat_models.values()
        return [model for reference in references for model in models if reference in (model.name, model.location)]


def _check_invariants(config: Config) -> Iterator[ValidationIssue]:
    yield from _check_names(config)
    yield from _check_routes(config)
    yield from _check_decisions(config)
    yield from _check_model_references(config)
    yield from _check_delegation(config)
    yield from _check_image_analysis(config)
    yield from _check_claude_arguments(config)


def _check_reference(key_path: KeyPath, name: str, kind: str, choices: Collection[str]) -> Iterator[ValidationIssue]:
    if name not in choices:
        yield ValidationIssue(key_path, f"no {kind} is named `{name}`; {suggest_closest(name, choices)}")


def _check_model_list(key_path: KeyPath, references: list[str], config: Config) -> Iterator[ValidationIssue]:
    for reference in references:
        yield from _check_reference(key_path, reference, "model", ["local", "cloud", *config.chat_models])


def _check_unique(key_path: KeyPath, names: Iterable[str]) -> Iterator[ValidationIssue]:
    seen_names = set()
    for index, name in enumerate(names):
        if name in seen_names:
            yield ValidationIssue((*key_path, index, "name"), f"the name `{name}` is used twice")
        seen_names.add(name)


def _check_names(config: Config) -> Iterator[ValidationIssue]:
    routing = config.routing
    yield from _check_unique(("models",), (model.name for model in config.models))
    yield from _check_unique(("routing", "signals", "keywords"), (signal.name for signal in routing.signals.keywords))
    yield from _check_unique(("routing", "decisions"), (decision.name for decision in routing.decisions))


def _check_routes(config: Config) -> Iterator[ValidationIssue]:
    routes = config.routing.routes
    for name, route in routes.items():
        key_path = ("routing", "routes", name)
        yield from _check_model_list((*key_path, "models"), route.models, config)
        if route.fallback:
            yield from _check_reference((*key_path, "fallback"), route.fallback, "route", routes)
        models = config.resolve_models(route.models)
        uses_cloud = "cloud" in route.models or any(not model.is_local for model in models)
        if uses_cloud and route.ceiling != "public":
            message = f"a route with a cloud model must have the ceiling `public`, got `{route.ceiling}`"
            yield ValidationIssue((*key_path, "ceiling"), message)
    if routes["private"].ceiling != "private" or routes["private"].fallback:
        message = "this route is local only: it must have the ceiling `private` and no fallback"
        yield ValidationIssue(("routing", "routes", "private"), message)
    if routes["cloud"].ceiling != "public":
        message = f"the route `cloud` must have the ceiling `public`, got `{routes['cloud'].ceiling}`"
        yield ValidationIssue(("routing", "routes", "cloud", "ceiling"), message)
    for category, name in config.routing.categories.items():
        yield from _check_reference(("routing", "categories", category), name, "route", routes)


def _check_decisions(config: Config) -> Iterator[ValidationIssue]:
    signal_names = [signal.name for signal in config.routing.signals.keywords]
    for decision_index, decision in enumerate(config.routing.decisions):
        key_path = ("routing", "decisions", decision_index)
        yield from _check_model_list((*key_path, "model_refs"), decision.model_refs, config)
        for condition_index, condition in enumerate(decision.conditions):
            if condition.type == "keyword" and condition.name:
                condition_path = (*key_path, "conditions", condition_index)
                yield from _check_reference(condition_path, condition.name, "keyword signal", signal_names)


def _check_model_references(config: Config) -> Iterator[ValidationIssue]:
    routing = config.routing
    if not config.chat_models:
        yield ValidationIssue(("models",), "add a chat model: `claude-cli` and the embeddings model cannot answer")
    for name in routing.escalation.ladder:
        yield from _check_reference(("routing", "escalation", "ladder"), name, "model", config.chat_models)
    if routing.light:
        yield from _check_reference(("routing", "light", "model"), routing.light.model, "model", config.chat_models)
    local_providers = {model.name: model.provider for model in config.models if model.is_local and model.urls}
    if config.embeddings:
        yield from _check_reference(("embeddings",), config.embeddings, "local model server", local_providers)
    advisor = routing.advisor
    if advisor and advisor.kind == "ollama" and advisor.model:
        ollama_names = [name for name, provider in local_providers.items() if provider == "ollama"]
        yield from _check_reference(("routing", "advisor", "model"), advisor.model, "local Ollama model", ollama_names)


def _check_delegation(config: Config) -> Iterator[ValidationIssue]:
    settings = config.tools.delegate_work
    if not settings:
        return
    key_path = ("tools", "delegate_work", "workers")
    eligible_names = [model.name for model in config.models if model.name != config.embeddings]
    for name in settings.workers:
        yield from _check_reference(key_path, name, "model", eligible_names)
    has_default_worker = any(model.is_local or not model.is_chat_model for model in config.models)
    if not settings.workers and not has_default_worker:
        yield ValidationIssue(key_path, "name a worker: a cloud model is used as one only if it is listed here")


def _check_image_analysis(config: Config) -> Iterator[ValidationIssue]:
    settings = config.tools.analyze_image
    if not settings:
        return
    key_path = ("tools", "analyze_image")
    service_names = [service.name for service in settings.services]
    yield from _check_unique((*key_path, "services"), service_names)
    if "danbooru" in service_names and "saucenao" not in service_names:
        message = "`danbooru` only adds tags to a match from `saucenao`; name that too"
        yield ValidationIssue((*key_path, "services"), message)
    if settings.model:
        local_names = [model.name for model in config.resolve_models(["local"])]
        yield from _check_reference((*key_path, "model"), settings.model, "local model", local_names)


def _check_claude_arguments(config: Config) -> Iterator[ValidationIssue]:
    for index, model in enumerate(config.models):
        flags = {argument.partition("=")[0] for argument in model.args}
        for flag in sorted(flags & _FORBIDDEN_CLAUDE_FLAGS):
            message = f"`{flag}` would undo the Claude CLI's fixed, safe arguments; remove it"
            yield ValidationIssue(("models", index, "args"), message)
