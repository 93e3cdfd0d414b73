"""Maps the `provider` of a model's config to its implementation."""

from collections.abc import Callable, Mapping

from ivy_router.config.credentials import Credentials
from ivy_router.config.models import ModelConfig, ProviderName
from ivy_router.config.urls import get_url_host, is_private_network_host
from ivy_router.egress.http import HttpClient
from ivy_router.providers.anthropic import AnthropicProvider
from ivy_router.providers.base import Provider
from ivy_router.providers.deepseek import DeepSeekProvider
from ivy_router.providers.gemini import GeminiProvider
from ivy_router.providers.ollama import OllamaProvider
from ivy_router.providers.openai import OpenAIProvider
from ivy_router.providers.self_hosted import SelfHostedProvider

type ProviderFactory = Callable[[ModelConfig, HttpClient, Credentials], Provider]


def _build_openai_provider(config: ModelConfig, http: HttpClient, credentials: Credentials) -> Provider:
    if is_private_network_host(get_url_host(config.urls[0])):
        return SelfHostedProvider(config, http, credentials)
    return OpenAIProvider(config, http, credentials)


def _build_embedded_provider(config: ModelConfig, http: HttpClient, credentials: Credentials) -> Provider:
    from ivy_router.providers.embedded import EmbeddedProvider  # Deferred, because it imports a template engine.

    return EmbeddedProvider(config, http.budget_meter)


# `claude-cli` has no entry: it is a worker for delegated tasks, and never answers a turn.
PROVIDER_FACTORIES: Mapping[ProviderName, ProviderFactory] = {
    "anthropic": AnthropicProvider,
    "deepseek": DeepSeekProvider,
    "embedded": _build_embedded_provider,
    "gemini": GeminiProvider,
    "ollama": OllamaProvider,
    "openai": _build_openai_provider,
}


def build_provider(config: ModelConfig, http: HttpClient, credentials: Credentials) -> Provider:
    """Return the provider for the model in `config`, without any network request."""
    return PROVIDER_FACTORIES[config.provider](config, http, credentials)
