"""A chat model whose own runs are never exported to LangSmith."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig

from ivy_router.graph.tracing import (
    aiter_untraced,
    build_untraced_config,
    disable_tracing,
    get_thread_id,
    iter_untraced,
    remove_tracers,
)

type MessageBatch = list[list[BaseMessage]]


class UntracedChatModel(BaseChatModel):
    """Overrides each method in which LangChain selects the tracers of a run.

    It also passes `thread_id` to `_generate` and `_stream`, which receive no config. The two private methods
    implement `stream_events(version="v3")`, which has no public hook; a test pins them.
    """

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return super().invoke(input, config, **_add_thread_id(config, kwargs))

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        return await super().ainvoke(input, config, **_add_thread_id(config, kwargs))

    def generate(
        self, messages: MessageBatch, stop: list[str] | None = None, callbacks: Callbacks = None, **kwargs: Any
    ) -> LLMResult:
        with disable_tracing():
            return super().generate(messages, stop, remove_tracers(callbacks), **kwargs)

    async def agenerate(
        self, messages: MessageBatch, stop: list[str] | None = None, callbacks: Callbacks = None, **kwargs: Any
    ) -> LLMResult:
        with disable_tracing():
            return await super().agenerate(messages, stop, remove_tracers(callbacks), **kwargs)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        config = build_untraced_config(config)
        return iter_untraced(super().stream(input, config, **_add_thread_id(config, kwargs)), config)

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        config = build_untraced_config(config)
        return aiter_untraced(super().astream(input, config, **_add_thread_id(config, kwargs)), config)

    def _chat_model_stream_v3(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        with disable_tracing(config := build_untraced_config(config)):
            return super()._chat_model_stream_v3(input, config, **_add_thread_id(config, kwargs))

    async def _achat_model_stream_v3(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        with disable_tracing(config := build_untraced_config(config)):
            return await super()._achat_model_stream_v3(input, config, **_add_thread_id(config, kwargs))


def _add_thread_id(config: RunnableConfig | None, kwargs: dict[str, Any]) -> dict[str, Any]:
    thread_id = get_thread_id(config)
    return kwargs if thread_id is None else kwargs | {"thread_id": thread_id}
