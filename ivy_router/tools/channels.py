"""The egress channels of the router's tools: one for each configured service and worker."""

from dataclasses import replace

from ivy_router.config.models import ModelConfig
from ivy_router.config.schema import Config
from ivy_router.config.tools import ImageService, ServiceConfig
from ivy_router.providers.base import build_model_channel
from ivy_router.state.channels import Channel
from ivy_router.state.labels import Level


def build_tool_channels(config: Config) -> list[Channel]:
    """Return the channels of all the services and workers that `config` enables."""
    services: list[ServiceConfig] = []
    if config.tools.analyze_image:
        services += config.tools.analyze_image.services
    if config.tools.ivy_web_search:
        services.append(config.tools.ivy_web_search)
    return [*map(build_service_channel, services), *map(build_worker_channel, get_worker_models(config))]


def get_worker_models(config: Config) -> list[ModelConfig]:
    """Return the workers of `delegate_work`: those that it lists, or else the local models and the Claude CLI."""
    settings = config.tools.delegate_work
    if settings is None:
        return []
    if settings.workers:
        return [config.models_by_name[name] for name in settings.workers]
    cli_models = [model for model in config.models if not model.is_chat_model]
    return [*config.resolve_models(["local"]), *cli_models]


def build_worker_channel(worker: ModelConfig) -> Channel:
    """Return the channel that carries tasks to `worker`. Even a local worker receives nothing sealed."""
    # A model's name cannot contain a space, so this name cannot collide with a model's channel.
    channel = replace(build_model_channel(worker), name=f"delegate_work {worker.name}")
    if worker.is_local:
        return replace(channel, max_level=Level.PRIVATE)
    if worker.is_chat_model:
        return channel
    return replace(channel, targets=(worker.bin,), counters=("claude_calls", "cost"))


def build_service_channel(service: ServiceConfig) -> Channel:
    """Return the cloud channel of `service`. A self-hosted SearXNG gets one too, because it forwards each query."""
    is_image_service = isinstance(service, ImageService)
    tool_name = "analyze_image" if is_image_service else "ivy_web_search"
    accepts_image = is_image_service and service.service != "danbooru"
    channel_name = f"{tool_name} {service.service}"
    channel = Channel(channel_name, "cloud", Level.PUBLIC, (service.url,), accepts_image=accepts_image)
    if service.service != "gemini":
        return channel
    price = (service.price.input, service.price.output) if service.price else None
    return replace(channel, counters=("cloud_calls", "cost"), provider="gemini", model=service.model, price=price)
