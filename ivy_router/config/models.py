"""The `models:` section."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from ivy_router.config.base import Name, Phrase, Seconds, Section
from ivy_router.config.urls import get_url_host, is_private_network_host, require_https
from ivy_router.state.plan import Location

ProviderName = Literal["ollama", "openai", "deepseek", "gemini", "anthropic", "claude-cli", "embedded"]
DEFAULT_EMBEDDED_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
MODEL_ALIASES = ("auto", "local", "cloud")

DEFAULT_URLS: dict[str, str] = {
    "ollama": "http://127.0.0.1:11434",
    "openai": "https://api.openai.com/v1",
    "deepseek": "https://api.deepseek.com",
    "gemini": "https://generativelanguage.googleapis.com/v1beta",
    "anthropic": "https://api.anthropic.com/v1",
}
_DEFAULT_KEY_VARIABLES = {
    "deepseek": "DEEPSEEK_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
}
_MIN_API_KEY_LENGTH = 20
_LOCAL_FIRST_TOKEN_TIMEOUT_SECONDS = 600.0
_CLOUD_FIRST_TOKEN_TIMEOUT_SECONDS = 120.0


def _validate_variable_name(name: str) -> str:
    is_uppercase_identifier = name.isidentifier() and name.isascii() and name == name.upper()
    resembles_api_key = len(name) >= _MIN_API_KEY_LENGTH and "_" not in name
    if not is_uppercase_identifier or resembles_api_key:
        raise ValueError(
            "expected the NAME of an environment variable, in uppercase; store its value with "
            "`ivy-router keys set NAME`"
        )
    return name


VariableName = Annotated[str, AfterValidator(_validate_variable_name)]


class Price(Section):
    """The token prices of a model."""

    input: float = Field(ge=0)
    """US dollars per million input tokens."""
    output: float = Field(ge=0)
    """US dollars per million output tokens."""


class Timeouts(Section):
    """The timeouts of one model call, in seconds."""

    connect_s: Seconds = 5.0
    """Timeout for opening the connection."""
    first_token_s: Seconds | None = None
    """Timeout for the first output. Defaults to 600 for a local model, whose prompt processing can take minutes, and
    to 120 for a cloud model."""
    idle_s: Seconds = 120.0
    """Timeout between two output chunks."""
    total_s: Seconds = 3600.0
    """Timeout for the complete response."""


class ModelConfig(Section):
    """One model, and the servers that run it."""

    name: Name
    """The name by which routes, rules and clients refer to this model."""
    provider: ProviderName
    """The API to use. `openai` is any compatible server, `embedded` is the built-in starter model, and `claude-cli` is
    for delegation only."""
    model: Phrase
    """The provider's model id. Required except for `embedded`, which takes a Hugging Face repository or an absolute
    directory path."""
    base_url: str | None = None
    """Defaults to the provider's standard URL. A URL without a path gets the provider's default path, such as `/v1`."""
    replicas: list[str] = Field(default_factory=list)
    """URLs of additional servers for this local model. Requests are balanced across all its servers."""
    location: Location
    """Defaults to `local` for `ollama` and `embedded`, and to `cloud` for all other providers."""
    api_key_env: VariableName | None = None
    """The environment variable that contains the API key. For a vendor's standard URL, defaults to that vendor's
    variable, such as GEMINI_API_KEY."""
    context_window: PositiveInt | None = None
    """The context window, in tokens. Defaults to the value that the server reports, if any."""
    tools: bool | None = None
    """Whether the model supports tool calls. Defaults to the value that the server reports, if any."""
    images: bool | None = None
    """Whether the model accepts images. Defaults to the value that the server reports, if any."""
    price: Price | None = None
    """The price of a model that is not in the price table."""
    timeouts: Timeouts = Field(default_factory=Timeouts)
    """Timeouts for calls to this model, in seconds."""
    bin: Phrase = "claude"
    """For `claude-cli`: the executable, as a name on PATH or an absolute path."""
    args: list[str] = Field(default_factory=list)
    """For `claude-cli`: arguments that are appended to the fixed, safe ones."""

    @model_validator(mode="before")
    @classmethod
    def _apply_provider_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        provider = data.get("provider")
        defaults = {"location": "local" if provider in ("ollama", "embedded") else "cloud"}
        if provider == "embedded":
            defaults["model"] = DEFAULT_EMBEDDED_MODEL
        return defaults | data

    @model_validator(mode="after")
    def _validate_name_and_urls(self) -> Self:
        if self.name in MODEL_ALIASES:
            raise ValueError(f"the name `{self.name}` is reserved; choose another")
        if self.provider in ("embedded", "claude-cli"):
            required_location = "local" if self.provider == "embedded" else "cloud"
            if self.base_url or self.replicas or self.location != required_location:
                raise ValueError(
                    f"`{self.provider}` takes no base_url or replicas, and its location is always `{required_location}`"
                )
            return self
        if self.replicas and not self.is_local:
            raise ValueError(f"replicas require `location: local`, got `{self.location}`")
        for url in self.urls:
            if not self.is_local:
                require_https(url)
            elif not is_private_network_host(get_url_host(url)):
                raise ValueError(
                    "a local model needs a loopback or home-network base_url; otherwise set `location: cloud`"
                )
        return self

    @property
    def is_local(self) -> bool:
        """Whether the model runs on the user's machines."""
        return self.location == "local"

    @property
    def is_chat_model(self) -> bool:
        """Whether the model can answer a turn. The Claude CLI runs only delegated tasks."""
        return self.provider != "claude-cli"

    @property
    def first_token_s(self) -> float:
        """The configured timeout for the first output, or the default for the model's location."""
        if self.timeouts.first_token_s:
            return self.timeouts.first_token_s
        return _LOCAL_FIRST_TOKEN_TIMEOUT_SECONDS if self.is_local else _CLOUD_FIRST_TOKEN_TIMEOUT_SECONDS

    @cached_property
    def urls(self) -> tuple[str, ...]:
        """The base URL of each server, without a trailing slash."""
        default_url = DEFAULT_URLS.get(self.provider)
        if default_url is None:
            return ()
        urls = [url.rstrip("/") for url in (self.base_url or default_url, *self.replicas)]
        if self.provider == "ollama":  # The native API is at the root, but users often configure the /v1 URL.
            return tuple(url.removesuffix("/v1") for url in urls)
        default_path = urlsplit(default_url).path
        return tuple(url if urlsplit(url).path else url + default_path for url in urls)

    @cached_property
    def key_variable(self) -> str | None:
        """The name of the variable that contains the API key, if any.

        A vendor's default variable applies only to the vendor's URL, so that its key is never sent to another host.
        """
        if self.api_key_env or self.is_local or self.urls != (DEFAULT_URLS.get(self.provider),):
            return self.api_key_env
        return _DEFAULT_KEY_VARIABLES.get(self.provider, "OPENAI_API_KEY")
