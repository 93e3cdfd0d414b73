"""External classifiers, consulted when the built-in one has low confidence.

An advisor receives only the owner's message, and only through the gate.
"""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Protocol

import orjson

from ivy_router.config.credentials import Credentials
from ivy_router.config.routing import AdvisorConfig
from ivy_router.config.schema import Config
from ivy_router.config.urls import get_url_host, is_loopback
from ivy_router.egress.http import HttpClient, build_status_error
from ivy_router.privacy.gate import Gate
from ivy_router.privacy.labeller import Labeller
from ivy_router.providers.base import Provider
from ivy_router.providers.discovery import may_relay
from ivy_router.routing import advisor_formats as formats
from ivy_router.routing.signals import Advisor
from ivy_router.state.channels import Channel
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.labels import Level
from ivy_router.state.messages import Json
from ivy_router.state.reply import Delta
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.signals import Signals

log = logging.getLogger("ivy_router")

MAX_REPLY_BYTES = 64 * 2**10


class AdvisorBackend(Protocol):
    """One kind of advisor. Each method raises an exception on failure."""

    async def select_channel(self) -> Channel:
        """Return the channel for which the next payload must be cleared."""

    def build_payload(self, user_text: str) -> Json:
        """Return the payload that asks for a classification of `user_text`."""

    async def fetch_signals(self, cleared: Cleared, signals: Signals) -> Signals:
        """Send `cleared`, and return `signals` updated with the reply."""


class GatedAdvisor:
    """Consults `backend` through the gate, within `timeout_seconds`."""

    def __init__(
        self, backend: AdvisorBackend, config: Config, gate: Gate, labeller: Labeller, timeout_seconds: float
    ) -> None:
        self._backend = backend
        self._gate = gate
        self._labeller = labeller
        self._timeout_seconds = timeout_seconds
        self._cloud_capable_names = {"auto", "cloud", *(model.name for model in config.resolve_models(["cloud"]))}

    async def advise(self, signals: Signals, request_labels: RequestLabels, requested_model: str) -> Signals:
        """Return the advisor's signals, or `signals` if it may not be consulted or fails."""
        # The subject of an approval or a correction is not in its own text.
        is_follow_up = signals.misses > 0 or signals.leans_on_reply
        if is_follow_up or not request_labels.transcript.user_text.strip() or _is_closed_to_advisors(request_labels):
            return signals
        try:
            return await self._consult_backend(signals, request_labels, requested_model)
        except Exception as error:  # The exception's message could quote the reply.
            cause = error.code if isinstance(error, UpstreamError) else type(error).__name__
            log.warning("The advisor gave no usable answer (%s), so routing goes on without it.", cause)
            return signals

    async def _consult_backend(self, signals: Signals, request_labels: RequestLabels, requested_model: str) -> Signals:
        start_time = time.monotonic()
        async with asyncio.timeout(self._timeout_seconds):
            channel = await self._backend.select_channel()
        remaining_seconds = self._timeout_seconds - (time.monotonic() - start_time)
        if channel.location == "cloud":
            if requested_model not in self._cloud_capable_names or "local" in signals.intents:
                return signals
            request_labels = await self._labeller.resolve_uncertain(request_labels)
            if _is_closed_to_advisors(request_labels):
                return signals
        async with asyncio.timeout(remaining_seconds):
            payload = self._backend.build_payload(request_labels.transcript.user_text)
            verdict = await self._gate.clear(payload, channel.name, request_labels)
            return await self._backend.fetch_signals(verdict, signals) if isinstance(verdict, Cleared) else signals


def build_advisor(
    config: Config,
    gate: Gate,
    labeller: Labeller,
    http: HttpClient,
    providers: Mapping[str, Provider],
    credentials: Credentials,
) -> Advisor | None:
    """Return the advisor that `config.routing.advisor` describes, if there is one."""
    settings = config.routing.advisor
    if settings is None:
        return None
    backend: AdvisorBackend
    if settings.kind == "ollama":
        backend = _LocalModelBackend(providers[settings.model or ""])
    elif settings.kind == "systemone":
        backend = _SystemOneBackend(_AdvisorServer(settings, http, credentials))
    else:
        backend = _SemanticRouterBackend(_AdvisorServer(settings, http, credentials), config.chat_models)
    return GatedAdvisor(backend, config, gate, labeller, settings.timeout_s)


def build_advisor_channels(config: Config) -> list[Channel]:
    """Return the channels that the advisor needs. An Ollama advisor uses the channel of its model."""
    settings = config.routing.advisor
    if settings is None or settings.kind == "ollama":
        return []
    channel = _build_server_channel(settings)
    if settings.kind == "systemone" and channel.location == "local":
        return [channel, _build_relay_channel(channel)]
    return [channel]


class _LocalModelBackend:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider

    async def select_channel(self) -> Channel:
        await self._provider.get_capabilities()  # This raises for a model that relays to a remote host.
        return self._provider.channel

    def build_payload(self, user_text: str) -> Json:
        return self._provider.build_payload(formats.build_model_request(user_text), "none")

    async def fetch_signals(self, cleared: Cleared, signals: Signals) -> Signals:
        async with aclosing(self._provider.stream(cleared)) as events:
            chunks = [event.text async for event in events if isinstance(event, Delta)]
        return formats.parse_model_reply(signals, orjson.loads("".join(chunks)))


class _AdvisorServer:
    def __init__(self, settings: AdvisorConfig, http: HttpClient, credentials: Credentials) -> None:
        self.channel = _build_server_channel(settings)
        self._key_name = settings.api_key_env
        self._http = http
        self._credentials = credentials

    async def is_possible_relay(self) -> bool:
        return await may_relay(self._http, self.channel, self._build_headers())

    async def post_json(self, cleared: Cleared, path: str) -> Json:
        async with self._http.send(cleared, path, headers=self._build_headers()) as response:
            if response.status != 200:
                raise build_status_error(response.status, response.headers)
            body: Json = orjson.loads(await response.read(MAX_REPLY_BYTES))
            return body

    def _build_headers(self) -> dict[str, str]:
        key = self._credentials.require_key(self._key_name)
        return {"authorization": f"Bearer {key}"} if key else {}


class _SystemOneBackend:
    def __init__(self, server: _AdvisorServer) -> None:
        self._server = server

    async def select_channel(self) -> Channel:
        """Check a loopback server before every question, because a model can become remote at any time."""
        channel = self._server.channel
        if channel.location == "local" and await self._server.is_possible_relay():
            return _build_relay_channel(channel)
        return channel

    def build_payload(self, user_text: str) -> Json:
        return formats.build_system_one_request(user_text, self._server.channel.model)

    async def fetch_signals(self, cleared: Cleared, signals: Signals) -> Signals:
        return formats.parse_system_one_reply(signals, await self._server.post_json(cleared, formats.SYSTEM_ONE_PATH))


class _SemanticRouterBackend:
    def __init__(self, server: _AdvisorServer, model_names: Collection[str]) -> None:
        self._server = server
        self._model_names = model_names
        self._paths = formats.SEMANTIC_ROUTER_PATHS

    async def select_channel(self) -> Channel:
        return self._server.channel

    def build_payload(self, user_text: str) -> Json:
        return formats.build_semantic_router_request(user_text)

    async def fetch_signals(self, cleared: Cleared, signals: Signals) -> Signals:
        preferred_path, alternative_path = self._paths
        try:
            reply = await self._server.post_json(cleared, preferred_path)
        except UpstreamError as error:
            if error.code != ErrorCode.NOT_FOUND:
                raise
            reply = await self._server.post_json(cleared, alternative_path)
            self._paths = (alternative_path, preferred_path)
        return formats.parse_semantic_router_reply(signals, reply, self._model_names)


def _is_closed_to_advisors(request_labels: RequestLabels) -> bool:
    return request_labels.error_code is not None or request_labels.turn.level is Level.SEALED


def _build_server_channel(settings: AdvisorConfig) -> Channel:
    assert settings.base_url
    url = formats.get_url_origin(settings.base_url)
    model = (settings.model or formats.SYSTEM_ONE_MODEL) if settings.kind == "systemone" else ""
    channel = Channel(f"advisor {settings.kind}", "cloud", Level.PUBLIC, (url,), model=model)
    return replace(channel, location="local", max_level=Level.PRIVATE) if is_loopback(get_url_host(url)) else channel


def _build_relay_channel(channel: Channel) -> Channel:
    """Return the cloud channel for a loopback server that forwards the text to a remote model."""
    return replace(channel, name=f"{channel.name} relay", location="cloud", max_level=Level.PUBLIC)
