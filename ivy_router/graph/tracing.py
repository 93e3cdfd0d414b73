"""Keeps a LangChain run out of LangSmith, and leaves the caller's other callbacks unchanged.

LangChain has no supported switch for an inherited tracer, so this is the only module that sets its context variables.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackHandler, Callbacks
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers import LangChainTracer
from langchain_core.tracers.context import tracing_v2_callback_var
from langchain_core.utils.env import env_var_is_set
from langsmith import tracing_context

_LEGACY_TRACING_VARIABLES = ("LANGCHAIN_TRACING", "LANGCHAIN_HANDLER")
_END_OF_STREAM = object()


class _NullTracer(BaseCallbackHandler):
    """Ignores every event. With a legacy variable set, LangChain raises unless some tracer is installed."""

    run_inline = True


_NULL_TRACER = cast(LangChainTracer, _NullTracer())


def remove_tracers(callbacks: Callbacks) -> Callbacks:
    """Return a copy of `callbacks` without any LangSmith tracer."""
    if callbacks is None or isinstance(callbacks, list):
        return [handler for handler in callbacks or () if not isinstance(handler, LangChainTracer)]
    manager = callbacks.copy()
    for handler in (*callbacks.handlers, *callbacks.inheritable_handlers):
        if isinstance(handler, LangChainTracer):
            manager.remove_handler(handler)
    return manager


def get_thread_id(config: RunnableConfig | None) -> str | None:
    """Return LangGraph's `thread_id` from `config` or from the enclosing run."""
    thread_id = ensure_config(config).get("configurable", {}).get("thread_id")
    return None if thread_id is None else str(thread_id)


def build_untraced_config(config: RunnableConfig | None) -> RunnableConfig:
    """Merge `config` with that of the enclosing run, and remove the tracers."""
    merged_config = ensure_config(config)
    return merged_config | {"callbacks": remove_tracers(merged_config.get("callbacks"))}


@contextmanager
def disable_tracing(config: RunnableConfig | None = None) -> Iterator[None]:
    """Keep LangChain from adding a tracer inside the block. `config` replaces that of the enclosing run."""
    outer_tracer = tracing_v2_callback_var.get()
    outer_config = var_child_runnable_config.get()
    has_legacy_variable = any(map(env_var_is_set, _LEGACY_TRACING_VARIABLES))
    tracing_v2_callback_var.set(_NULL_TRACER if has_legacy_variable else None)
    var_child_runnable_config.set(outer_config if config is None else config)
    try:
        with tracing_context(enabled=False, parent=False):
            yield
    finally:  # `ContextVar.reset` would fail if a generator is closed from another task
        var_child_runnable_config.set(outer_config)
        tracing_v2_callback_var.set(outer_tracer)


@contextmanager
def limit_config_lifetime() -> Iterator[None]:
    """Replace the enclosing run's config with a copy that is emptied when the block ends.

    A pooled connection or a timer keeps the context variables of the task that created it. LangGraph's config refers
    to the whole state, so it would keep the request and its masks in memory after the turn.
    """
    config: dict[str, Any] = dict(var_child_runnable_config.get() or {})
    token = var_child_runnable_config.set(cast(RunnableConfig, config))
    try:
        yield
    finally:
        config.clear()
        var_child_runnable_config.reset(token)


def iter_untraced(items: Iterator[Any], config: RunnableConfig) -> Generator[Any]:
    """Disable tracing while each item is produced. The caller's code between two items is traced as usual."""
    with closing(cast(Generator[Any], items)):
        while True:
            with disable_tracing(config):
                item = next(items, _END_OF_STREAM)
            if item is _END_OF_STREAM:
                return
            yield item


async def aiter_untraced(items: AsyncIterator[Any], config: RunnableConfig) -> AsyncGenerator[Any]:
    """Disable tracing while each item is produced, as `iter_untraced` does."""
    async with aclosing(cast(AsyncGenerator[Any], items)):
        while True:
            with disable_tracing(config):
                item = await anext(items, _END_OF_STREAM)
            if item is _END_OF_STREAM:
                return
            yield item


class UntracedChain(Runnable[Any, Any]):
    """Wraps a chain that contains the router's model, since the chain's own run would export the whole prompt."""

    def __init__(self, chain: Runnable[Any, Any]) -> None:
        self._chain = chain

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        config = build_untraced_config(config)
        with disable_tracing(config):
            return self._chain.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        config = build_untraced_config(config)
        with disable_tracing(config):
            return await self._chain.ainvoke(input, config, **kwargs)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        config = build_untraced_config(config)
        return iter_untraced(self._chain.stream(input, config, **kwargs), config)

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        config = build_untraced_config(config)
        return aiter_untraced(self._chain.astream(input, config, **kwargs), config)
