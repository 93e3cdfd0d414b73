"""The `tools:` section. A tool is disabled unless it is listed there."""

from string import Formatter
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt, field_validator, model_validator

from ivy_router.config.base import AbsolutePath, Fraction, Name, Phrase, Seconds, Section, drop_comment_keys
from ivy_router.config.models import DEFAULT_URLS, Price, VariableName
from ivy_router.config.urls import get_url_host, is_loopback, is_private_network_host, require_https


class _ServiceDefaults(NamedTuple):
    base_url: str
    path: str
    key_variable: str | None = None


_SERVICE_DEFAULTS = {
    "duckduckgo": _ServiceDefaults("https://html.duckduckgo.com", "/html/"),
    "searxng": _ServiceDefaults("", "/search"),
    "gemini": _ServiceDefaults(DEFAULT_URLS["gemini"], "/models/{model}:generateContent", "GEMINI_API_KEY"),
    "saucenao": _ServiceDefaults("https://saucenao.com", "/search.php", "SAUCENAO_API_KEY"),
    "danbooru": _ServiceDefaults("https://danbooru.donmai.us", "/posts/{id}.json"),
    "trace.moe": _ServiceDefaults("https://api.trace.moe", "/search"),
}
_SERVICE_ALIASES = {"tracemoe": "trace.moe", "trace_moe": "trace.moe", "trace-moe": "trace.moe", "ddg": "duckduckgo"}


def _normalize_service_name(name: Any) -> Any:
    if not isinstance(name, str):
        return name
    return _SERVICE_ALIASES.get(name.lower(), name.lower())


def _find_placeholders(template: str) -> set[str]:
    return {name for _, name, _, _ in Formatter().parse(template) if name is not None}


def _expand_service_entry(entry: Any) -> list[Any]:
    """Convert `{NAME: SETTINGS, …}` to a list of `{name: NAME, **SETTINGS}`. Wrap any other `entry` in a list."""
    if not isinstance(entry, dict) or "name" in entry:
        return [entry]
    settings_by_name = drop_comment_keys(entry)
    if any(_normalize_service_name(name) not in _SERVICE_DEFAULTS for name in settings_by_name):
        return [entry]
    services: list[Any] = []
    for name, settings in settings_by_name.items():
        if isinstance(settings, dict | None):
            services.append({"name": name, **(settings or {})})
        else:
            services.append([name, settings])  # Validation then reports that a mapping is expected.
    return services


class ServiceConfig(Section):
    """The endpoint and credentials of an external service. A subclass identifies the service."""

    base_url: str | None = None
    """Defaults to the service's standard URL."""
    path: str | None = Field(default=None, pattern=r"^/[^\s?#]*$")
    """Overrides the default path after `base_url`. It must contain `{id}` for Danbooru, and `{model}` for Gemini."""
    api_key_env: VariableName | None = None
    """The environment variable that contains the API key. Defaults to `SAUCENAO_API_KEY` for SauceNAO, and to
    `GEMINI_API_KEY` for Gemini."""
    model: Name = "gemini-flash-latest"
    """For Gemini: the model id."""
    price: Price | None = None
    """The price of a Gemini model that is not in the price table."""
    timeout_s: Seconds = 30.0
    """Timeout for one complete request and response."""

    @model_validator(mode="after")
    def _validate_endpoint(self) -> Self:
        if not self.url:
            raise ValueError("give the base_url of your SearXNG server")
        if self.api_key_env and self.service in ("duckduckgo", "danbooru"):
            raise ValueError(f"{self.service} takes no API key; remove api_key_env")
        if _find_placeholders(self.url):
            raise ValueError("base_url must not contain a placeholder; put the template in `path`")
        if not (self.service == "searxng" and is_private_network_host(get_url_host(self.url))):
            require_https(self.url)
        default_path = _SERVICE_DEFAULTS[self.service].path
        if _find_placeholders(self.path_template) != _find_placeholders(default_path):
            raise ValueError(f"`path` must keep the placeholders of the default path, {default_path}, and add none")
        return self

    @property
    def service(self) -> str:
        """The canonical name of the service."""
        raise NotImplementedError

    @property
    def path_template(self) -> str:
        """The request path, with its placeholders."""
        return self.path or _SERVICE_DEFAULTS[self.service].path

    @property
    def url(self) -> str:
        """The normalized base URL. `base_url` can also be the full endpoint URL, or an origin without a path."""
        default_url = _SERVICE_DEFAULTS[self.service].base_url
        url = (self.base_url or default_url).rstrip("/")
        if urlsplit(url).path:
            return url.removesuffix(self.path_template.rstrip("/"))
        return url + urlsplit(default_url).path

    @property
    def key_variable(self) -> str | None:
        """The name of the variable that contains the API key, if any.

        The default variable applies only to the default host and loopback, so that its key never reaches another host.
        """
        if self.api_key_env:
            return self.api_key_env
        defaults = _SERVICE_DEFAULTS[self.service]
        host = get_url_host(self.url)
        if host == urlsplit(defaults.base_url).hostname or is_loopback(host):
            return defaults.key_variable
        return None


class SearchConfig(ServiceConfig):
    """The settings of `ivy_web_search`."""

    provider: Literal["duckduckgo", "gemini", "searxng"] = "duckduckgo"
    """The search service. Gemini counts as a cloud call. SearXNG requires `base_url`, and `json` among its formats."""
    max_results: PositiveInt = Field(default=5, le=20)
    """Maximum number of results that the model receives and the sources block lists."""
    region: Name = "wt-wt"
    """For DuckDuckGo: a region such as `fr-fr`. The default selects no region."""
    keywords: list[Phrase] = Field(default_factory=list)
    """Additional keywords in the user's message that trigger a search suggestion."""
    unsure: list[Phrase] = Field(default_factory=list)
    """Additional phrases that indicate that a model is uncertain of a fact."""

    _normalize_provider = field_validator("provider", mode="before")(_normalize_service_name)

    @property
    def service(self) -> str:
        """The canonical name of the service."""
        return self.provider


class RateWindow(Section):
    """A rate limit over a time window."""

    uses: PositiveInt
    """Maximum number of lookups in the window."""
    seconds: Seconds
    """The length of the window."""


class ImageService(ServiceConfig):
    """One external service of `analyze_image`."""

    name: Literal["saucenao", "danbooru", "trace.moe", "gemini"]
    """`danbooru` adds tags to a SauceNAO match. `gemini` describes public images instead of a local model."""
    min_similarity: Fraction | None = None
    """Minimum similarity of a match. Defaults to 0.8 for SauceNAO, and to 0.9 for trace.moe."""
    short_window: RateWindow = RateWindow(uses=4, seconds=30)
    """For SauceNAO: the short-term rate limit."""
    long_window: RateWindow = RateWindow(uses=100, seconds=86_400)
    """For SauceNAO and trace.moe: the daily quota."""

    _normalize_name = field_validator("name", mode="before")(_normalize_service_name)

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _validate_windows(self) -> Self:
        if self.short_window.seconds >= self.long_window.seconds:
            raise ValueError(
                f"short_window ({self.short_window.seconds:g} s) must be shorter than "
                f"long_window ({self.long_window.seconds:g} s)"
            )
        return self

    @property
    def service(self) -> str:
        """The canonical name of the service."""
        return self.name


class ImageConfig(Section):
    """The settings of `analyze_image`."""

    services: list[ImageService] = Field(default_factory=list)
    """The external services that may receive a public image, each as a name or `{name, base_url, …}`. Defaults to
    none."""
    model: Name | None = None
    """The local model that describes images. Defaults to the first one that accepts images."""
    folders: list[AbsolutePath] | None = None
    """The directories from which images may be read. Defaults to the workspace and OpenClaw's media directory."""
    instruction: Phrase = "Describe this image accurately and in detail. Transcribe any text that it shows."
    """The only text that is sent with an image."""
    max_megabytes: PositiveInt = 20
    """Maximum size of an image file, in megabytes."""
    max_megapixels: PositiveInt = 50
    """Maximum resolution of an image, in megapixels."""

    @field_validator("services", mode="before")
    @classmethod
    def _expand_services(cls, value: Any) -> list[Any]:
        entries = value if isinstance(value, list) else [value]
        return [service for entry in entries for service in _expand_service_entry(entry)]


class TriggerConfig(Section):
    """The conditions under which the router suggests delegation to the model."""

    explicit: bool = True
    """Suggest delegation when the user requests it, or requests Claude."""
    heavy_code: Fraction | None = 0.8
    """Suggest delegation for development tasks of at least this difficulty. `null` disables this trigger."""
    inability: bool = True
    """Suggest delegation after a local model has replied that it cannot do the task."""
    inability_phrases: list[Phrase] = Field(default_factory=list)
    """Additional phrases that indicate such a reply."""
    keywords: list[Phrase] = Field(default_factory=list)
    """Keywords in the user's message that trigger the suggestion."""


class DelegateConfig(Section):
    """The settings of `delegate_work`."""

    workers: list[Name] = Field(default_factory=list)
    """Names under `models`. The first is the default worker. Defaults to the local models, then the Claude CLI."""
    allowed_models: list[Name] = Field(default=["opus", "sonnet"])
    """The values of the `model` argument that are allowed for the Claude CLI, in addition to the worker's model."""
    triggers: TriggerConfig = Field(default_factory=TriggerConfig)
    """Conditions that suggest delegation to the model. They grant no permission."""
    max_depth: PositiveInt = 2
    """Maximum nesting depth of delegations."""
    calls_per_turn: PositiveInt = 3
    """Maximum number of delegations for one user message."""
    max_cost: float = Field(default=0.5, gt=0)
    """US dollars reserved for one Claude CLI run, and passed to it as its cost limit."""
    timeout_s: Seconds = 600.0
    """Timeout for one subtask."""


class ToolsConfig(Section):
    """The router's built-in tools."""

    delegate_work: DelegateConfig | None = None
    """Delegates one subtask to another model or to the Claude CLI."""
    analyze_image: ImageConfig | None = None
    """Describes an image file, or looks up its source."""
    ivy_web_search: SearchConfig | None = None
    """Searches the web. The router appends the list of sources."""

    @field_validator("*", mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        """Enable a tool with its defaults if `value` is empty or `true`, and disable it if `value` is `false`."""
        if value is None or value is True:
            return {}
        if value is False:
            return None
        return value

    @property
    def names(self) -> list[str]:
        """The names of the enabled tools."""
        return [name for name, settings in self if settings]
