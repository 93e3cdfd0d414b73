"""An `openai` model at a home address, whose server may turn out to be Ollama.

Ollama's compatible endpoint cuts a long prompt and answers 200, and neither tells nor takes a window. So such a server
is spoken to through its native API.
"""

import time
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import replace
from functools import cached_property
from urllib.parse import urlsplit

from ivy_router.config.credentials import Credentials
from ivy_router.config.models import DEFAULT_URLS, ModelConfig
from ivy_router.egress.http import Encoding, HttpClient, HttpResponse
from ivy_router.providers.base import ModelCapabilities, Provider
from ivy_router.providers.discovery import ModelInfo, is_cloud_name, is_listed_as_remote, parse_model_info
from ivy_router.providers.errors import translate_shape_errors
from ivy_router.providers.openai import OpenAIProvider
from ivy_router.providers.streaming import get_token_count
from ivy_router.state.channels import Channel
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import Json
from ivy_router.state.plan import Effort
from ivy_router.state.reply import Delta, StreamEnd
from ivy_router.state.request import ChatBody

_OLLAMA_PORT = urlsplit(DEFAULT_URLS["ollama"]).port
# How long an answer to "what server is this?" holds, if it may relay or gave no clear answer, and otherwise.
_SOON_S, _LATER_S = 1.0, 60.0


class SelfHostedProvider(OpenAIProvider):
    def __init__(self, config: ModelConfig, http: HttpClient, keys: Credentials) -> None:
        super().__init__(config, http, keys)
        self._compatible = self.channel
        self.channel = replace(self.channel, targets=tuple(url.removesuffix("/v1") for url in config.urls))
        # A model that is called a cloud one is sent no questions, unless its address gives Ollama away.
        self.watched = config.is_local or urlsplit(config.urls[0]).port == _OLLAMA_PORT
        self.ollamas: set[int] = set()
        self._cards: dict[int, ModelInfo | None] = {}  # None for a server without Ollama's `/api/show`
        self._recheck_at: dict[int, float] = {}

    @cached_property
    def _native(self) -> Provider:
        from ivy_router.providers.ollama import OllamaProvider

        fields = self.config.model_dump() | {"provider": "ollama"}
        return OllamaProvider(ModelConfig.model_validate(fields), self._http, self._keys)

    async def get_capabilities(self, server: int = 0) -> ModelCapabilities:
        abilities = await super().get_capabilities(server)
        if self.watched and server not in self.ollamas:
            await self._identify(server)
        if not self.ollamas:
            return abilities
        if server not in self.ollamas:  # a payload is built for the model, so its servers must speak one API
            raise UpstreamError(ErrorCode.MIXED_REPLICAS)
        try:
            return await self._native.get_capabilities(server)
        except UpstreamError:
            self._forget(server)  # another program may have taken the port
            raise

    async def probe(self, server: int = 0) -> ModelCapabilities:
        self._forget(server)
        await self._identify(server)
        if server in self.ollamas:
            return await self._native.probe(server)
        abilities = await super().probe(server)
        with suppress(UpstreamError), translate_shape_errors():  # only llama.cpp has this page
            settings = (await self._ask("/props", server, channel=self.channel))["default_generation_settings"]
            return abilities.limit_window(get_token_count(settings, "n_ctx"))
        card = self._cards.get(server)
        return abilities.limit_window(card.context_window if card else None)

    def build_payload(self, view: ChatBody, effort: Effort | None) -> Json:
        return self._native.build_payload(view, effort) if self.ollamas else super().build_payload(view, effort)

    def _level(self, view: ChatBody, effort: Effort | None) -> str | None:
        rejected = any(card and not card.has_capability("thinking") for card in self._cards.values())
        return None if rejected else super()._level(view, effort)

    async def stream(
        self, cleared: Cleared, *, server: int = 0, output_tokens: int | None = None
    ) -> AsyncGenerator[Delta | StreamEnd]:
        send = self._native.stream if await self._is_native(cleared, server) else super().stream
        try:
            async with aclosing(send(cleared, server=server, output_tokens=output_tokens)) as events:
                async for event in events:
                    yield event
        except UpstreamError as error:
            if error.code in (
                ErrorCode.NOT_FOUND,
                ErrorCode.UNREACHABLE,
            ):  # Ollama says nothing of a model until it is pulled
                self._forget(server)
            raise

    def build_embedding_payload(self, texts: list[str]) -> Json:
        return self._native.build_embedding_payload(texts) if self.ollamas else super().build_embedding_payload(texts)

    async def embed(self, cleared: Cleared, *, server: int = 0) -> list[list[float]]:
        send = self._native.embed if await self._is_native(cleared, server) else super().embed
        return await send(cleared, server=server)

    async def close(self) -> None:
        if "_native" in vars(self):
            await self._native.close()

    async def _is_native(self, cleared: Cleared, server: int) -> bool:
        await self.get_capabilities(server)
        if self.ollamas and cleared.payload.get("truncate") is not False:  # built before the server was recognised
            raise UpstreamError(ErrorCode.ABORTED, retryable=True)
        return bool(self.ollamas)

    def _forget(self, server: int) -> None:
        self.ollamas.discard(server)
        self._recheck_at.pop(server, None)
        self._cards.pop(server, None)

    async def _identify(self, server: int) -> None:
        """A loopback address proves nothing: Ollama relays some models."""
        if self.config.is_local and is_cloud_name(self.config.model):
            raise UpstreamError(ErrorCode.NOT_LOCAL)
        if time.monotonic() >= self._recheck_at.get(server, 0.0):
            try:
                card = await self._card(server)
                wait_s = _SOON_S if card else _LATER_S
            except UpstreamError as error:
                if error.code in (ErrorCode.UNREACHABLE, ErrorCode.NOT_LOCAL) or self._cards.get(server):
                    raise
                card, wait_s = None, _SOON_S if error.retryable else _LATER_S
            self._cards[server], self._recheck_at[server] = card, time.monotonic() + wait_s
        if self.config.is_local and (card := self._cards[server]) and card.remote:
            raise UpstreamError(ErrorCode.NOT_LOCAL)

    async def _card(self, server: int) -> ModelInfo | None:
        shown = await self._ask("/api/show", server, "json", self.channel)
        if shown.keys().isdisjoint(("capabilities", "model_info", "remote_host")):
            return None
        card = parse_model_info(shown)
        remote = card.remote or await is_listed_as_remote(
            self.config.model, self._ask("/api/tags", server, channel=self.channel)
        )
        # Other servers imitate this page, but have no Modelfile to show and may lack the native chat API.
        if str(shown.get("modelfile")).startswith('# Modelfile generated by "ollama show"') and not remote:
            self.ollamas.add(server)
        return replace(card, remote=remote)

    async def _ask(self, path: str, server: int, encoding: Encoding = "query", channel: Channel | None = None) -> Json:
        return await super()._ask(path, server, encoding, channel or self._compatible)

    def _send(
        self, cleared: Cleared, path: str, server: int, output_tokens: int | None = None
    ) -> AbstractAsyncContextManager[HttpResponse]:
        prefix = self.config.urls[server].removeprefix(self.channel.targets[server])
        return super()._send(cleared, prefix + path, server, output_tokens)
