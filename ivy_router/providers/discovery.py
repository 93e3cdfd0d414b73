"""Reads an Ollama server's metadata: its models, their capabilities, and whether it relays them to a remote host."""

import asyncio
import re
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, replace

from ivy_router.egress.http import Encoding, HttpClient
from ivy_router.providers.errors import translate_shape_errors
from ivy_router.providers.http_provider import request_metadata
from ivy_router.providers.streaming import get_token_count
from ivy_router.state.channels import Channel
from ivy_router.state.errors import UpstreamError
from ivy_router.state.labels import Level
from ivy_router.state.messages import Json

_NUM_CTX_PATTERN = re.compile(r"^num_ctx +(\d{1,9})\b", re.MULTILINE)
# The statuses with which a server reports a route or a model that it does not have.
_ABSENT_STATUSES = frozenset({400, 404, 405, 422, 501})


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """The fields of `/api/show` that the router uses."""

    is_remote: bool = False
    capabilities: tuple[str, ...] = ()  # Such as completion, tools, vision, thinking and embedding.
    context_window: int | None = None  # The window that the model was trained with.
    num_ctx: int | None = None  # The window that its Modelfile sets.

    def has_capability(self, capability: str) -> bool:
        """Return whether the server lists `capability` for the model."""
        return capability in self.capabilities


@dataclass(frozen=True, slots=True)
class InstalledModel:
    """An entry of `/api/tags`, with the capabilities and context window from `/api/show`."""

    name: str
    size_bytes: int
    is_remote: bool
    capabilities: tuple[str, ...] = ()
    context_window: int | None = None


def is_cloud_name(model: str) -> bool:
    """Return whether Ollama relays `model` because of its name: even if it is not installed, and metadata too."""
    return model.strip().lower().endswith((":cloud", "-cloud"))


def has_remote_host(ollama_object: Json) -> bool:
    """Return whether a model entry or a chat event from Ollama is marked as relayed."""
    return bool(ollama_object.get("remote_host") or ollama_object.get("remote_model"))


def parse_model_info(show_response: Json) -> ModelInfo:
    """Parse the response of `/api/show`. Raise `UpstreamError` if it is malformed."""
    with translate_shape_errors():
        details = show_response.get("model_info") or {}
        context_window = get_token_count(details, f"{details.get('general.architecture')}.context_length")
        num_ctx_match = _NUM_CTX_PATTERN.search(show_response.get("parameters") or "")
        return ModelInfo(
            is_remote=has_remote_host(show_response),
            capabilities=tuple(map(str, show_response.get("capabilities") or ())),
            context_window=context_window or None,
            num_ctx=int(num_ctx_match[1]) if num_ctx_match else None,
        )


async def is_listed_as_remote(model: str, tags_request: Awaitable[Json]) -> bool:
    """Return whether `/api/tags` marks `model` as remote, or False if `tags_request` fails.

    This is a second check beside `/api/show`.
    """
    try:
        tags_response = await tags_request
    except UpstreamError:
        return False
    return _has_remote_entry(tags_response, model)


async def may_relay(http: HttpClient, channel: Channel, headers: Mapping[str, str]) -> bool:
    """Return whether the server of `channel` may forward requests for `channel.model` to a remote host.

    It may if the name has a cloud suffix, if `/api/show` or `/api/tags` reports the model as remote, or if either
    request fails without showing that the route is absent. `headers` authenticate the two requests.
    """
    if is_cloud_name(channel.model):
        return True

    async def fetch_metadata(path: str, encoding: Encoding) -> Json:
        try:
            return await request_metadata(http, channel, path, encoding=encoding, headers=headers)
        except UpstreamError as error:
            if error.http_status in _ABSENT_STATUSES:
                return {}
            raise

    try:
        if has_remote_host(await fetch_metadata("/api/show", "json")):
            return True
        return _has_remote_entry(await fetch_metadata("/api/tags", "query"), channel.model)
    except UpstreamError:
        return True


async def list_ollama_models(http: HttpClient, url: str) -> list[InstalledModel]:
    """Return the models installed at `url`, in the server's order. Raise `UpstreamError` if Ollama is not there."""
    root_url = url.rstrip("/").removesuffix("/v1")
    channel = Channel("ollama", "local", Level.SEALED, targets=(root_url,), provider="ollama")
    tags_response = await request_metadata(http, channel, "/api/tags")
    with translate_shape_errors():
        models = [_parse_tags_entry(entry) for entry in tags_response["models"] or ()]
    return await asyncio.gather(*(_add_model_info(http, channel, model) for model in models))


def _parse_tags_entry(entry: Json) -> InstalledModel:
    name = str(entry["name"])
    size_bytes = int(entry.get("size") or 0)
    return InstalledModel(name, size_bytes, is_remote=has_remote_host(entry) or is_cloud_name(name))


async def _add_model_info(http: HttpClient, channel: Channel, model: InstalledModel) -> InstalledModel:
    if model.is_remote:  # The metadata request could itself be relayed.
        return model
    try:
        show_response = await request_metadata(http, replace(channel, model=model.name), "/api/show", encoding="json")
        model_info = parse_model_info(show_response)
    except UpstreamError:  # One broken model must not hide the others.
        return model
    return replace(
        model,
        is_remote=model_info.is_remote,
        capabilities=model_info.capabilities,
        context_window=model_info.context_window,
    )


def _has_remote_entry(tags_response: Json, model: str) -> bool:
    with translate_shape_errors():
        return any(
            has_remote_host(entry) and _normalize_model_name(entry["name"]) == _normalize_model_name(model)
            for entry in tags_response.get("models") or ()
        )


def _normalize_model_name(name: str) -> str:
    return name.lower().removesuffix(":local").removesuffix(":latest")
