"""The interface between the graph and a model API, and the checks of a request against a model's capabilities."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace

import orjson

from ivy_router.config.models import ModelConfig
from ivy_router.state.channels import Channel
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.labels import Level
from ivy_router.state.messages import (
    ChatBody,
    Effort,
    Json,
    Message,
    TokenBound,
    Tool,
    estimate_tokens,
    get_call_arguments,
    get_message_text,
    get_tool_calls,
    has_media,
)
from ivy_router.state.reply import Delta, StreamEnd
from ivy_router.state.request_view import RequestView

_MESSAGE_OVERHEAD_CHARACTERS = 12  # For the role and the chat template's delimiters.
_ATTACHMENT_NOTICE = "[An attachment was here. This model cannot read it.]"


@dataclass(frozen=True, slots=True)
class ModelCapabilities:
    """What a model accepts."""

    context_window: int | None  # In tokens. If it is unknown, the server is left to reject a long prompt.
    tools: bool
    images: bool

    def limit_window(self, max_tokens: int | None) -> ModelCapabilities:
        """Return a copy whose context window is at most `max_tokens`. None or 0 sets no limit."""
        if not max_tokens:
            return self
        return replace(self, context_window=min(max_tokens, self.context_window or max_tokens))


class Provider(ABC):
    """One configured model. Every failure is an `UpstreamError`, which never holds the service's own text.

    A server index selects one of `config.urls`.
    """

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.channel = build_model_channel(config)

    @abstractmethod
    async def get_capabilities(self, server_index: int = 0) -> ModelCapabilities:
        """Return the model's capabilities, from a cache after the first call.

        Raises `UpstreamError` if the model is unusable: it has no key, is not installed, or is not really local.
        """

    @abstractmethod
    def build_payload(self, view: ChatBody, effort: Effort | None) -> Json:
        """Return the complete request body for `view`, with no I/O and without modifying `view`."""

    @abstractmethod
    def stream(
        self, cleared: Cleared, *, server_index: int = 0, output_tokens: int | None = None
    ) -> AsyncGenerator[Delta | StreamEnd]:
        """Send `cleared.body` unchanged, and yield deltas and then one `StreamEnd`.

        Budget is reserved for `output_tokens`. Closing the generator stops the generation.
        """

    def get_issued_signatures(self, messages: list[Message]) -> frozenset[str]:
        """Return the opaque strings that the payload for `messages` sends back to the service that issued them.

        They come from this provider's cache, never from a client. The gate needs them because a signature looks
        like a secret, and masking would invalidate it.
        """
        return frozenset()

    async def probe(self, server_index: int = 0) -> ModelCapabilities:
        """Query the server without the cache and at no cost. The context window is limited to what it reports."""
        return await self.get_capabilities(server_index)

    def build_embedding_payload(self, texts: list[str]) -> Json:
        """Return the complete request body for embedding `texts`. Call `get_capabilities` first."""
        raise UpstreamError(ErrorCode.NO_EMBEDDINGS)

    async def embed(self, cleared: Cleared, *, server_index: int = 0) -> list[list[float]]:
        """Send `cleared.body`, and return one vector for each text, in the same order."""
        raise UpstreamError(ErrorCode.NO_EMBEDDINGS)

    async def close(self) -> None:  # noqa: B027 - most providers hold no resources
        """Release the provider's threads and memory."""

    def _apply_config_overrides(self, detected: ModelCapabilities) -> ModelCapabilities:
        """Return `detected`, with each capability that the config sets overridden."""
        config = self.config
        return ModelCapabilities(
            context_window=config.context_window or detected.context_window,
            tools=detected.tools if config.tools is None else config.tools,
            images=detected.images if config.images is None else config.images,
        )


def build_model_channel(model: ModelConfig) -> Channel:
    """Return the egress channel of `model`. A local model also accepts sealed text that the owner typed."""
    return Channel(
        name=model.name,
        location=model.location,
        max_level=Level.SEALED if model.is_local else Level.PUBLIC,
        targets=model.urls,
        counters=() if model.is_local else ("cloud_calls", "cost"),
        provider=model.provider,
        model=model.model,
        price=(model.price.input, model.price.output) if model.price else None,
    )


def estimate_request_tokens(messages: list[Message], tools: list[Tool]) -> int:
    """Return a low estimate of the prompt's tokens, so that a model is skipped only if the prompt cannot fit."""
    character_count = len(orjson.dumps(tools)) if tools else 0
    for message in messages:
        character_count += _MESSAGE_OVERHEAD_CHARACTERS + len(get_message_text(message))
        for call in get_tool_calls(message):
            character_count += len(get_call_arguments(call))
    return estimate_tokens(character_count, TokenBound.LOW)


def find_capability_mismatch(
    view: RequestView, capabilities: ModelCapabilities, *, needs_images: bool
) -> ErrorCode | None:
    """Return the reason why a model with `capabilities` cannot answer `view`, or None if it can."""
    if view.tools and not capabilities.tools and view.options.get("tool_choice") != "none":
        return ErrorCode.NO_TOOLS
    if needs_images and not capabilities.images:
        return ErrorCode.NO_IMAGES
    context_window = capabilities.context_window
    if context_window is not None and estimate_request_tokens(view.messages, view.tools) >= context_window:
        return ErrorCode.CONTEXT_OVERFLOW
    return None


def adapt_view(view: RequestView, capabilities: ModelCapabilities) -> None:
    """Remove from `view` the tools and media that the model cannot accept.

    The current turn does not need them, and an image earlier in the history must not rule the model out.
    """
    if not capabilities.tools:
        view.tools = []
    if not capabilities.images:
        view.messages = [_replace_media_with_notice(message) for message in view.messages]


def _replace_media_with_notice(message: Message) -> Message:
    if not has_media(message):
        return message
    return message | {"content": f"{get_message_text(message)}\n{_ATTACHMENT_NOTICE}"}
