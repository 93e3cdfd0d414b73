"""The required value of every OpenClaw setting through which a model call could bypass the router."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from ivy_router.config.credentials import Credentials
from ivy_router.config.models import ModelConfig
from ivy_router.config.schema import Config
from ivy_router.hosts.openclaw.setup.config_file import ROUTER_ID, KeyPath
from ivy_router.state.errors import ConfigError
from ivy_router.state.messages import Json

DEFAULT_CONTEXT_WINDOW = 32768
PROVIDER_KEY = ("models", "providers", ROUTER_ID)
PLUGIN_KEY = ("plugins", "entries", ROUTER_ID)
_AGENT_DEFAULTS_KEY = ("agents", "defaults")
_MEMORY_CORE_KEY = ("plugins", "entries", "memory-core")
_AUTO_MODEL = f"{ROUTER_ID}/auto"
_LOCAL_MODEL = f"{ROUTER_ID}/local"
_MAX_OUTPUT_TOKENS = 16384
_MAX_OUTPUT_FRACTION = 0.25  # of the context window
_MODEL_TITLES = {"auto": "ivy-router", "local": "ivy-router (local only)", "cloud": "ivy-router (cloud, if public)"}
_LOOPBACK_BY_WILDCARD_HOST = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_BACKGROUND_TASKS_BY_SETTING = {
    "compaction.model": "compaction",
    "compaction.memoryFlush.model": "the memory flush",
    "heartbeat.model": "the heartbeat",
    "utilityModel": "title and recap generation",
    "imageModel": "image description",
    "pdfModel": "PDF reading",
}
# When unset, each of these optional models defaults to one of the router's.
_AGENT_MODEL_PATTERNS = ("subagents.model", "decisionModel", "embeddedAgent.cyberFailover.model")
_GLOBAL_OR_AGENT_MODEL_PATTERNS = ("tools.exec.reviewer.model", "tts.summaryModel")
_GLOBAL_MODEL_PATTERNS = (
    "hooks.gmail.model",
    "hooks.mappings.*.model",
    "channels.modelByChannel.*.*",
    "plugins.entries.active-memory.config.model",
    "plugins.entries.active-memory.config.modelFallback",
)
_FOREIGN_MODEL_MESSAGE = "a model other than the router's is configured"


class RequiredSetting(NamedTuple):
    """The value that the setting at `key` must have."""

    key: KeyPath
    value: Any  # None means that the setting must be unset.
    message: str  # describes the consequence of any other value


@dataclass(frozen=True, slots=True, repr=False)
class ProviderProfile:
    """The router as OpenClaw must see it.

    `context_window` and `supports_images` are those of the local model, because any turn may have to stay local.
    They are None if unknown.
    """

    url: str
    token: str
    has_web_search: bool
    context_window: int | None
    supports_images: bool | None

    def build_model_entries(self, current_entry: Json) -> list[Json]:
        """Return the provider's `models`. `current_entry`, OpenClaw's entry for `auto`, supplies unknown values."""
        context_window = self.context_window or get_context_window(current_entry) or DEFAULT_CONTEXT_WINDOW
        supports_images = self.supports_images
        if supports_images is None:
            supports_images = current_entry.get("input") == ["text", "image"]
        return [
            {
                "id": model_id,
                "name": title,
                # `local` always accepts images. Otherwise OpenClaw would look for a vendor that does.
                "input": ["text", "image"] if supports_images or model_id == "local" else ["text"],
                "contextWindow": context_window,
                "maxTokens": min(int(context_window * _MAX_OUTPUT_FRACTION), _MAX_OUTPUT_TOKENS),
                "compat": {"sendSessionAffinityHeaders": True, "supportsUsageInStreaming": True},
            }
            for model_id, title in _MODEL_TITLES.items()
        ]


def find_local_model(config: Config) -> ModelConfig | None:
    """Return the local model that an agent's private turn tries first, or None if there is no local model."""
    models = config.resolve_models(["local"])
    for model in models:
        if model.tools is not False and model.provider != "embedded":
            return model
    return models[0] if models else None


def build_provider_profile(config: Config, credentials: Credentials) -> ProviderProfile:
    """Build the profile from `config`, with no request to a model server. Raises `ConfigError` if the port is 0."""
    if not config.server.port:
        raise ConfigError("OpenClaw needs a fixed address. Set `server.port` to a port other than 0.")
    host = _LOOPBACK_BY_WILDCARD_HOST.get(config.server.host, config.server.host)
    if ":" in host:
        host = f"[{host}]"
    model = find_local_model(config)
    return ProviderProfile(
        url=f"http://{host}:{config.server.port}/v1",
        token=credentials.get_token(),
        has_web_search=config.tools.ivy_web_search is not None,
        context_window=model.context_window if model else None,
        supports_images=model.images if model else False,
    )


def find_unmet_settings(settings: Json, profile: ProviderProfile) -> list[RequiredSetting]:
    """Return each required setting whose value in `settings`, OpenClaw's config, is different."""
    required_settings = chain(
        _iter_provider_settings(settings, profile),
        _iter_agent_settings(settings),
        _iter_optional_model_settings(settings),
        _iter_dreaming_settings(settings),
        _iter_embedding_settings(settings),
        _iter_media_settings(settings),
        _iter_plugin_settings(settings, profile),
    )
    return [required for required in required_settings if get_setting(settings, required.key) != required.value]


def get_setting(settings: Any, key: KeyPath) -> Any:
    """Return the value at `key` in `settings`, or None if it is unset."""
    value = settings
    for segment in key:
        value = _get_children(value).get(segment)
    return value


def find_keys(settings: Json, pattern: str, scope: KeyPath = ()) -> list[KeyPath]:
    """Return the keys under `scope` that are set and match the dotted `pattern`, in which `*` is any one segment."""
    values_by_key = {scope: get_setting(settings, scope)}
    for pattern_segment in pattern.split("."):
        values_by_key = {
            (*key, segment): child
            for key, value in values_by_key.items()
            for segment, child in _get_children(value).items()
            if pattern_segment in ("*", segment)
        }
    return list(values_by_key)


def find_scoped_keys(settings: Json, patterns: Iterable[str], scopes: list[KeyPath]) -> list[KeyPath]:
    """Return the keys that match one of `patterns` under one of `scopes`."""
    return [key for pattern in patterns for scope in scopes for key in find_keys(settings, pattern, scope)]


def find_agent_keys(settings: Json) -> list[KeyPath]:
    """Return the key of each agent, in both of OpenClaw's formats."""
    return find_keys(settings, "agents.entries.*") + find_keys(settings, "agents.list.*")


def get_auto_model_entry(settings: Json) -> Json:
    """Return OpenClaw's entry for the router's `auto` model, or an empty one."""
    entries = _get_items(settings, (*PROVIDER_KEY, "models"))
    return next((entry for entry in entries if get_setting(entry, ("id",)) == "auto"), {})


def get_context_window(model_entry: Json) -> int | None:
    """Return the `contextWindow` of `model_entry`, or None if it is not an integer."""
    context_window = model_entry.get("contextWindow")
    return context_window if isinstance(context_window, int) else None


def is_router_model(value: Any) -> bool:
    """Return whether `value` is a reference to one of the router's models."""
    return isinstance(value, str) and value.startswith(f"{ROUTER_ID}/")


def _get_children(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    return dict(enumerate(value)) if isinstance(value, list) else {}


def _get_items(settings: Json, key: KeyPath) -> list[Any]:
    return list(_get_children(get_setting(settings, key)).values())


def _iter_provider_settings(settings: Json, profile: ProviderProfile) -> Iterator[RequiredSetting]:
    yield RequiredSetting(("models", "mode"), "replace", "OpenClaw's built-in providers are still enabled")
    for key in find_keys(settings, "models.providers.*"):
        if key != PROVIDER_KEY:
            yield RequiredSetting(key, None, "another provider can be called directly")
    address_message = "the router's address or token is missing or out of date"
    yield RequiredSetting((*PROVIDER_KEY, "baseUrl"), profile.url, address_message)
    yield RequiredSetting((*PROVIDER_KEY, "api"), "openai-completions", address_message)
    api_key = get_setting(settings, (*PROVIDER_KEY, "apiKey"))
    is_secret_reference = isinstance(api_key, dict) or "${" in str(api_key)
    if not is_secret_reference:
        yield RequiredSetting((*PROVIDER_KEY, "apiKey"), profile.token, address_message)
    models_message = "the router's models lack session headers, or do not have the local model's context window"
    yield RequiredSetting(
        (*PROVIDER_KEY, "models"), profile.build_model_entries(get_auto_model_entry(settings)), models_message
    )


def _iter_agent_settings(settings: Json) -> Iterator[RequiredSetting]:
    agent_keys = find_agent_keys(settings)
    scopes = [_AGENT_DEFAULTS_KEY, *agent_keys]
    required_defaults = {"model", "modelPolicy.allow", *_BACKGROUND_TASKS_BY_SETTING}
    # With several agents, adding the first `heartbeat` block would start a heartbeat for each of them.
    # The router keeps heartbeat requests local in any case.
    if len(agent_keys) > 1 and not find_scoped_keys(settings, ["heartbeat"], scopes):
        required_defaults.remove("heartbeat.model")

    def is_required(name: str, scope: KeyPath) -> bool:
        """Return whether to set `name` in `scope`. An agent that does not set it inherits the default."""
        return (scope == _AGENT_DEFAULTS_KEY and name in required_defaults) or bool(find_keys(settings, name, scope))

    for scope in scopes:
        if is_required("model", scope):
            message = "turns go to a model other than the router's"
            yield from _iter_model_settings(settings, (*scope, "model"), _AUTO_MODEL, message)
        for name, task in _BACKGROUND_TASKS_BY_SETTING.items():
            if is_required(name, scope):
                message = f"{task} does not use `{_LOCAL_MODEL}`"
                yield from _iter_model_settings(settings, (*scope, *name.split(".")), _LOCAL_MODEL, message)
        if is_required("modelPolicy.allow", scope):
            allow_key = (*scope, "modelPolicy", "allow")
            allowed_models = list(filter(is_router_model, _get_items(settings, allow_key))) or [f"{ROUTER_ID}/*"]
            yield RequiredSetting(
                allow_key, allowed_models, "a session or a job may choose a model other than the router's"
            )
        for key in find_keys(settings, "models.*", scope):
            if not is_router_model(key[-1]):
                yield RequiredSetting(key, None, _FOREIGN_MODEL_MESSAGE)
    yield RequiredSetting(
        (*_AGENT_DEFAULTS_KEY, "compaction", "provider"), None, "compaction goes to another plugin's summariser"
    )


def _iter_optional_model_settings(settings: Json) -> Iterator[RequiredSetting]:
    agent_keys = find_agent_keys(settings)
    keys = find_scoped_keys(settings, _AGENT_MODEL_PATTERNS, [_AGENT_DEFAULTS_KEY, *agent_keys])
    keys += find_scoped_keys(settings, _GLOBAL_OR_AGENT_MODEL_PATTERNS, [(), *agent_keys])
    keys += find_scoped_keys(settings, _GLOBAL_MODEL_PATTERNS, [()])
    for key in keys:
        yield from _iter_model_settings(settings, key, None, _FOREIGN_MODEL_MESSAGE)


def _iter_dreaming_settings(settings: Json) -> Iterator[RequiredSetting]:
    if get_setting(settings, (*_MEMORY_CORE_KEY, "config", "dreaming", "enabled")) is False:
        return
    message = f"nightly dreaming does not use `{_LOCAL_MODEL}`"
    yield RequiredSetting((*_MEMORY_CORE_KEY, "config", "dreaming", "model"), _LOCAL_MODEL, message)
    yield RequiredSetting((*_MEMORY_CORE_KEY, "subagent", "allowModelOverride"), True, message)
    yield RequiredSetting((*_MEMORY_CORE_KEY, "subagent", "allowedModels"), [_LOCAL_MODEL], message)


def _iter_model_settings(settings: Json, key: KeyPath, model: str | None, message: str) -> Iterator[RequiredSetting]:
    """Require `model` at `key`, which holds a model name or `{primary, fallbacks}`.

    Any of the router's models is accepted, unless `model` is the local one.
    """
    if isinstance(get_setting(settings, key), dict):
        if _get_items(settings, (*key, "fallbacks")):
            yield RequiredSetting(
                (*key, "fallbacks"), None, "a fallback model gets the full prompt when the router fails"
            )
        key = (*key, "primary")
    current_model = get_setting(settings, key)
    is_disabled = current_model == "" and key[-1] in ("utilityModel", "decisionModel")
    if not is_disabled and (model == _LOCAL_MODEL or not is_router_model(current_model)):
        yield RequiredSetting(key, model, message)


def _iter_embedding_settings(settings: Json) -> Iterator[RequiredSetting]:
    message = "embeddings of notes and transcripts do not go to the router (OpenAI is OpenClaw's default)"
    for scope in ((), *find_agent_keys(settings)):
        search_key = (*scope, "memory", "search")
        provider = get_setting(settings, (*search_key, "provider"))
        if get_setting(settings, (*search_key, "fallback")) not in (None, "none", "local", ROUTER_ID):
            yield RequiredSetting((*search_key, "fallback"), "none", message)
        if provider in ("none", "local"):
            continue
        yield RequiredSetting((*search_key, "remote"), None, message)
        if provider or not scope:
            yield RequiredSetting((*search_key, "provider"), ROUTER_ID, message)
            yield RequiredSetting((*search_key, "model"), "local", message)
            yield RequiredSetting((*search_key, "outputDimensionality"), None, message)
            yield RequiredSetting((*search_key, "multimodal"), None, message)


def _iter_media_settings(settings: Json) -> Iterator[RequiredSetting]:
    """With no entry for a media type, OpenClaw uses any vendor whose key it finds. Local commands are retained."""
    models_key = ("tools", "media", "models")
    router_entry = {"provider": ROUTER_ID, "model": "local", "capabilities": ["image"]}
    entries = [
        entry for entry in _get_items(settings, models_key) if entry == router_entry or get_setting(entry, ("command",))
    ]
    if router_entry not in entries:
        entries.append(router_entry)
    yield RequiredSetting(models_key, entries, "media can be sent directly to a vendor")
    for media_type in ("image", "audio", "video"):
        type_key = ("tools", "media", media_type)
        if "/" in str(get_setting(settings, (*type_key, "preferredModel"))):
            yield from _iter_model_settings(settings, (*type_key, "preferredModel"), None, _FOREIGN_MODEL_MESSAGE)
        if not any(media_type in _get_items(entry, ("capabilities",)) for entry in entries):
            yield RequiredSetting((*type_key, "enabled"), False, f"{media_type} goes to any vendor whose key is found")


def _iter_plugin_settings(settings: Json, profile: ProviderProfile) -> Iterator[RequiredSetting]:
    disabled_message = "the plugin is not enabled"
    yield RequiredSetting((*PLUGIN_KEY, "enabled"), True, disabled_message)
    access_message = "the plugin lacks conversation access, so OpenClaw silently drops its hooks"
    yield RequiredSetting((*PLUGIN_KEY, "hooks", "allowConversationAccess"), True, access_message)
    if get_setting(settings, ("plugins", "enabled")) is False:
        yield RequiredSetting(("plugins", "enabled"), True, disabled_message)
    allowed_plugins = _get_items(settings, ("plugins", "allow"))
    if allowed_plugins and ROUTER_ID not in allowed_plugins:
        yield RequiredSetting(("plugins", "allow"), [*allowed_plugins, ROUTER_ID], disabled_message)
    denied_plugins = _get_items(settings, ("plugins", "deny"))
    if ROUTER_ID in denied_plugins:
        yield RequiredSetting(
            ("plugins", "deny"), [name for name in denied_plugins if name != ROUTER_ID], disabled_message
        )
    search_key = ("tools", "web", "search", "provider")
    if profile.has_web_search:
        yield RequiredSetting(search_key, ROUTER_ID, "`web_search` does not go through the router")
    elif get_setting(settings, search_key) == ROUTER_ID:
        yield RequiredSetting(search_key, None, "`web_search` goes to the router, whose `ivy_web_search` is disabled")
